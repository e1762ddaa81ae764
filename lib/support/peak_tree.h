// The bytes in use at each time, with quick changes over intervals and a quick peak.

#pragma once

#include "lib/support/arena.h"

#include <stdbool.h>
#include <stdint.h>

typedef struct {
  int time_count, leaf_count;
  struct AsPeakNode *nodes; // a binary tree rooted at 1, with a leaf for each time
} AsPeakTree;

AsPeakTree as_peak_tree_create(int time_count, AsArena *arena);
void as_peak_tree_set(AsPeakTree *tree, const int64_t *bytes_by_time);
// Adds `bytes`, which may be negative, at the times from `start` up to but not including `end`.
void as_peak_tree_add(AsPeakTree *tree, int start, int end, int64_t bytes);
// Lowers the bytes to `ceiling` at every time that has more.
void as_peak_tree_clip(AsPeakTree *tree, int64_t ceiling);
int64_t as_peak_tree_peak(AsPeakTree *tree);
// The first time that has the peak.
int as_peak_tree_peak_time(AsPeakTree *tree);
