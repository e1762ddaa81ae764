// The rules that users have given for their own ops, as the module carries them.

#pragma once

#include "dialect/custom/custom.h"
#include "passes/analysis/pass.h"

// Adds the module's rules, if it has any, to `rules`.
bool as_pass_read_rules(AsPass *pass, AsUserRules *rules);
