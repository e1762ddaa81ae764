// Folds names that share a label into shell-style patterns, as in "layers.{0..125}.{q,k}.weight".
// A pattern stands for exactly the names that were folded into it.

#pragma once

#include "lib/support/arena.h"

typedef struct {
  const char *name;
  const char *label;
  int count;    // of names; folding adds them up
  double bytes; // likewise
} AsFoldRow;

// Each of these merges rows in place, keeps their order, and returns how many are left.

// Merges names that differ in numbers.
int as_fold_numbers(AsFoldRow *rows, int count, AsArena *arena);
// Merges names that differ in one dotted part, as long as the pattern stays within `width` bytes.
int as_fold_parts(AsFoldRow *rows, int count, int width, AsArena *arena);
