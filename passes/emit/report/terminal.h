// Text that is safe to show on a terminal.

#pragma once

#include "lib/support/arena.h"

// Spells out, as "\x1b", each byte of a control character, of a character that reorders text and
// of bad UTF-8. If the result has over `width` characters, "..." replaces its middle.
const char *as_terminal_text(const char *text, int width, AsArena *arena);
