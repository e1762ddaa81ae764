// Tries each coordinate that owns something, one axis after another, on the holdings that are left.

#include "lib/sharding/owners.h"

#include "lib/support/arena.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
  int32_t owners[AS_MAX_AXES];
  int64_t bytes;
} Share;

static int compare_owners(const void *left, const void *right, void *axis) {
  return ((const Share *)left)->owners[*(int *)axis] - ((const Share *)right)->owners[*(int *)axis];
}

// Returns the fullest rank, on the axes from `axis` on, and what it holds. Reorders `shares`.
static Share find_fullest(Share *shares, int count, int axis) {
  Share best = {0};
  if (axis == AS_MAX_AXES || count == 0) {
    for (int i = 0; i < count; i++)
      best.bytes += shares[i].bytes;
    return best;
  }
  qsort_r(shares, (size_t)count, sizeof *shares, compare_owners, &axis);
  int common = 0; // held at every coordinate
  while (common < count && !shares[common].owners[axis])
    common++;
  if (common == count)
    return find_fullest(shares, count, axis + 1);

  AsArena arena = {0};
  Share *held = AS_NEW(&arena, Share, count);
  for (int first = common, end = first; first < count; first = end) {
    while (end < count && shares[end].owners[axis] == shares[first].owners[axis])
      end++;
    memcpy(held, shares, common * sizeof *held);
    memcpy(held + common, shares + first, (end - first) * sizeof *held);
    Share found = find_fullest(held, common + end - first, axis + 1);
    found.owners[axis] = shares[first].owners[axis];
    best = found.bytes > best.bytes ? found : best;
  }
  as_arena_release(&arena);
  return best;
}

int64_t as_holdings_find_fullest(AsHolding *holdings, int count) {
  AsArena arena = {0};
  Share *shares = AS_NEW(&arena, Share, count);
  for (int i = 0; i < count; i++) {
    shares[i].bytes = holdings[i].bytes;
    for (int axis = 0; axis < AS_MAX_AXES; axis++)
      shares[i].owners[axis] = holdings[i].placement->axes[axis].owner;
  }
  Share fullest = find_fullest(shares, count, 0);
  for (AsHolding *holding = holdings; holding < holdings + count; holding++) {
    holding->on_fullest = true;
    for (int axis = 0; axis < AS_MAX_AXES; axis++) {
      int owner = holding->placement->axes[axis].owner;
      holding->on_fullest &= !owner || owner == fullest.owners[axis];
    }
  }
  as_arena_release(&arena);
  return fullest.bytes;
}
