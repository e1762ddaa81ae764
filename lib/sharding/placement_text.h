// Placements as text: one entry per mesh axis, as in "S(0),R,P(sum)". A shard of one factor of a
// dimension names the factors, with the cut one in brackets: "S(0:16x[8192])". A factor that varies
// is a formula, in parentheses unless it is in brackets: "S(0:(s0)x[s1 - 1])".
// "O(k)" leaves the last dimension empty off coordinate k, and "O(k:d)" dimension d.
// DTensor's spellings are read too, as in "[Shard(dim=-1), Replicate()]".

#pragma once

#include "lib/sharding/sizes.h"

// Reads a placement of `shape`, in normal form. Returns what is wrong with the text, or NULL.
const char *as_placement_parse(AsPlacement *placement, const char *text, const AsMesh *mesh,
                               const AsShape *shape, AsSizes *sizes, AsArena *arena);
const char *as_placement_format(const AsPlacement *placement, const AsMesh *mesh,
                                const AsShape *shape, const AsSizes *sizes, AsArena *arena);

// A tensor reshaped so that some placements of it become plain: each rank then holds a box.
typedef struct {
  int first_factor[AS_MAX_DIMS + 1]; // dimension d has the factors from first_factor[d] on
  int64_t sizes[AS_MAX_DIMS + 4 * AS_MAX_AXES];
  AsPlacement placements[2]; // `dim` counts factors, and spans mean nothing
} AsFactored;

// Factors `shape` for two placements. Fails if they cut a dimension in ways that overlap.
bool as_placement_factor(AsFactored *factored, const AsPlacement *a, const AsPlacement *b,
                         const AsMesh *mesh, const AsShape *shape);
// Writes a placement whose shards are all plain, whatever their spans.
const char *as_placement_format_plain(const AsPlacement *placement, const AsMesh *mesh,
                                      AsArena *arena);
