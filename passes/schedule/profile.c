// A segment tree, with the root at 1. A node holds what was added to its whole range, and the peak
// over that range of all that was added at or below the node.

#include "passes/schedule/profile.h"

AsProfile as_profile_create(int point_count, AsArena *arena) {
  int leaves = 1;
  while (leaves < point_count)
    leaves *= 2;
  return (AsProfile){leaves, AS_NEW(arena, int64_t, 2 * leaves),
                     AS_NEW(arena, int64_t, 2 * leaves)};
}

static void add_to_node(AsProfile *profile, int node, int64_t bytes) {
  profile->added[node] += bytes;
  profile->peaks[node] += bytes;
}

static void update_node(AsProfile *profile, int node) {
  int left = 2 * node;
  profile->peaks[node] =
      profile->added[node] + AS_MAX(profile->peaks[left], profile->peaks[left + 1]);
}

void as_profile_add(AsProfile *profile, int first, int last, int64_t bytes) {
  first += profile->leaf_count;
  last += profile->leaf_count;
  for (int low = first, high = last + 1; low < high; low /= 2, high /= 2) {
    if (low % 2)
      add_to_node(profile, low++, bytes);
    if (high % 2)
      add_to_node(profile, --high, bytes);
  }
  for (first /= 2, last /= 2; first > 0; first /= 2, last /= 2) {
    update_node(profile, first);
    if (last != first)
      update_node(profile, last);
  }
}

static void clip_node(AsProfile *profile, int node, int64_t ceiling) {
  if (profile->peaks[node] <= ceiling)
    return;
  if (node >= profile->leaf_count) {
    add_to_node(profile, node, ceiling - profile->peaks[node]);
    return;
  }
  clip_node(profile, 2 * node, ceiling - profile->added[node]);
  clip_node(profile, 2 * node + 1, ceiling - profile->added[node]);
  update_node(profile, node);
}

void as_profile_clip(AsProfile *profile, int64_t ceiling) {
  clip_node(profile, 1, ceiling);
}

int64_t as_profile_peak(const AsProfile *profile) {
  return profile->peaks[1];
}
