// The text of --help.

#pragma once

#include "lib/support/arena.h"

const char *usage_text(AsArena *arena);
