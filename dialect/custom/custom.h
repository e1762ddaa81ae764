// Ops of any dialect that a user has given a rule for. A rank runs the op itself on its shards.

#pragma once

#include "dialect/autoshard/vocabulary.h"
#include "lib/sharding/rule_file.h"

// Like a vocabulary's `describe`. If the user has no rule for the op, `rule` is left untouched.
AsRuleStatus as_custom_describe(const AsUserRules *rules, MlirOperation op, AsRule *rule,
                                AsDiag *diag);

// Gives the ops that were described their local form. It owns no op.
extern const AsVocabulary as_custom_vocabulary;
