// Folds lines that differ only in a piece of their names: "layers.0.w", "layers.1.w" and
// "layers.2.w" become "layers.{0..2}.w". A folded name stands for exactly the names that went into
// it.

#pragma once

#include "lib/support/arena.h"

#include <stdbool.h>

typedef struct {
  const char *name;     // escaped if it is to be read back, so that any brace in it is a fold's
  const char *body;     // lines fold only if theirs are equal
  AS_LIST(int) members; // the numbers of the lines added that it stands for; the first is the least
} AsLine;

typedef AS_LIST(AsLine) AsLines;

void as_lines_add(AsLines *lines, const char *name, const char *body, AsArena *arena);

// Each of these puts a folded line in the place of its first.

// Folds repeated blocks: three or more lines, on a number between any of ".#\n" or the name's ends.
void as_lines_fold(AsLines *lines, AsArena *arena);
// For a screen: folds any two lines on any number, as in "fc{1..2}".
void as_lines_fold_numbers(AsLines *lines, AsArena *arena);
// Also for a screen: folds on a dotted part, as in "{q,k}.weight", while the name is within
// `width`.
void as_lines_fold_parts(AsLines *lines, int width, AsArena *arena);

// The glob that has "*" for each set of numbers.
const char *as_fold_glob(const char *folded, AsArena *arena);

// Whether every brace opens a set such as {0..3,7}, in rising order.
bool as_fold_is_valid(const char *folded);
// Calls `visit` with each name that a valid folded name stands for, until it fails.
bool as_fold_expand(const char *folded, bool (*visit)(void *context, const char *name),
                    void *context, AsArena *arena);

// Writes "\xNN" for backslashes, opening braces, control characters but those in `kept`, and bytes
// that are not a character of XML.
const char *as_name_escape(const char *name, const char *kept, AsArena *arena);
const char *as_name_unescape(const char *name, AsArena *arena);
