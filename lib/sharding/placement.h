// How a tensor lies on the mesh: on each axis it is replicated, sharded or partial.
//
// A shard cuts one *span* of a dimension. Seen as [outer, size, inner], the dimension is cut on
// `size` as torch.chunk cuts it. Axes with the same span nest in mesh order.
//
// In normal form, an axis that divides its span evenly takes just the leading digit of it, of the
// axis's own size, and an axis of one rank is replicated. So "S(0)" on [128] and "S(0:[8]x16)"
// are the same placement on 4 ranks, and differ on 3.
//
// An *owned* entry, "O(k)", is a shard that cuts nothing: coordinate k holds all of the dimension,
// and the others hold none of it. Its span is the one index that stands before every other span.

#pragma once

#include "lib/sharding/mesh.h"
#include "lib/sharding/shape.h"

typedef enum { AS_REPLICATE, AS_SHARD, AS_PARTIAL } AsEntryKind;
typedef enum {
  AS_REDUCE_SUM,
  AS_REDUCE_AVG,
  AS_REDUCE_MAX,
  AS_REDUCE_MIN,
  AS_REDUCTION_COUNT
} AsReduction;

typedef struct {
  int64_t outer, size;
} AsSpan;

// Fields that do not apply are zero, so entries and placements compare as bytes.
typedef struct {
  uint8_t kind;      // an AsEntryKind
  uint8_t reduction; // an AsReduction
  int16_t dim;
  int32_t owner; // 1 + k for O(k)
  AsSpan span;
} AsEntry;

// Zeroed, it is replicated on every axis.
typedef struct {
  AsEntry axes[AS_MAX_AXES];
} AsPlacement;

// A part of a dimension.
typedef struct {
  int64_t offset, size;
} AsRange;

AsEntry as_entry_shard(int dim, AsSpan span);
// A shard of the whole dimension, as DTensor has it.
AsEntry as_entry_plain(const AsShape *shape, int dim);
AsEntry as_entry_owned(int dim, int coordinate);
AsEntry as_entry_partial(AsReduction reduction);
bool as_entry_equal(const AsEntry *a, const AsEntry *b);
// Whether two entries can be in one placement: their spans are equal or apart, and their
// reductions commute.
bool as_entry_compatible(const AsEntry *a, const AsEntry *b);

bool as_span_contains(AsSpan whole, AsSpan part);

void as_placement_normalize(AsPlacement *placement, const AsMesh *mesh);
// Whether it is in normal form, with entries that are all compatible.
bool as_placement_valid(const AsPlacement *placement, const AsMesh *mesh);
bool as_placement_equal(const AsPlacement *a, const AsPlacement *b);

AsAxes as_placement_axes(const AsPlacement *placement, AsEntryKind kind);
AsAxes as_placement_dim_axes(const AsPlacement *placement, int dim);
AsAxes as_placement_owned_axes(const AsPlacement *placement);
// The axes that shard the same span as `axis`, itself included.
AsAxes as_placement_nest(const AsPlacement *placement, int axis);
// The entries that shard `dim`, as a placement of a 1-D tensor.
AsPlacement as_placement_of_dim(const AsPlacement *placement, int dim);

// Whether `dim` is cut as nested plain shards would cut it, owned entries aside.
bool as_placement_is_plain(const AsPlacement *placement, const AsMesh *mesh, const AsShape *shape,
                           int dim);
// Whether every rank's part of `dim` is one run of indices.
bool as_placement_is_contiguous(const AsPlacement *placement, const AsMesh *mesh, int dim);

// The part of `dim`, of `size` in all, held at `coordinates`. The offset is that of its first
// index. NULL coordinates mean the largest part: that of rank 0, or of the first owner.
AsRange as_placement_range(const AsPlacement *placement, const AsMesh *mesh, int dim, int64_t size,
                           const int *coordinates);
// The smallest part of `dim` that any rank holds.
int64_t as_placement_least_size(const AsPlacement *placement, const AsMesh *mesh, int dim,
                                int64_t size);
AsShape as_placement_local_shape(const AsPlacement *placement, const AsMesh *mesh,
                                 const AsShape *shape, const int *coordinates);
