// The bytes in use at each point of a program, with their peak kept up to date.

#pragma once

#include "lib/support/arena.h"

#include <stdint.h>

typedef struct {
  int leaf_count;
  int64_t *added, *peaks; // by node
} AsProfile;

AsProfile as_profile_create(int point_count, AsArena *arena);
// Adds `bytes`, which may be negative, at the points from `first` through `last`.
void as_profile_add(AsProfile *profile, int first, int last, int64_t bytes);
// Lowers every point that is above `ceiling` to it.
void as_profile_clip(AsProfile *profile, int64_t ceiling);
int64_t as_profile_peak(const AsProfile *profile);
