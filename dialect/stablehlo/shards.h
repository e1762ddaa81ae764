// XLA runs one program of static shapes on every rank, so uneven shards are padded to the largest.
// Each axis in turn pads the span that it cuts to a multiple of its size, and takes an equal part.
// Padding holds anything, even NaN, so an op that combines elements across it masks it first.

#pragma once

#include "dialect/stablehlo/build.h"

// A tensor, and the spans that are cut on some rank. In the middle of an all-to-all one mesh axis
// cuts two spans, which a placement cannot say.
typedef struct {
  AsShape whole;
  int count;
  struct {
    AsEntry entry;
    int ranks;
  } cuts[2 * AS_MAX_AXES];
} AsShard;

// The shard that the entries of `placement` on `axes` leave.
AsShard as_shard_create(const AsShape *whole, const AsPlacement *placement, AsAxes axes,
                        const AsMesh *mesh);
// Cuts it further.
AsShard as_shard_cut(AsShard shard, const AsPlacement *placement, AsAxes axes, const AsMesh *mesh);
AsShape as_shard_shape(const AsShard *shard);

// Turns the elements of `from` into a matrix, with a row for each part that the further cuts of
// `to` leave. Rows are in the order of the ranks.
MlirValue as_shard_split(AsBuilder *builder, MlirValue value, const AsShard *from,
                         const AsShard *to, int64_t padding);
// The reverse: joins parts that are shards like `from` into one like `to`.
MlirValue as_shard_join(AsBuilder *builder, MlirValue parts, const AsShard *from,
                        const AsShard *to);

// This rank's number among those that differ from it only on `axes`, as a scalar.
MlirValue as_shard_position(AsBuilder *builder, AsAxes axes, const AsMesh *mesh);
// This rank's part of `value`, which is a shard like `from`.
MlirValue as_shard_take(AsBuilder *builder, MlirValue value, const AsShard *from,
                        const AsPlacement *placement, AsAxes axes, const AsMesh *mesh,
                        int64_t padding);
// For each index of this rank's part of `dim`: its index in the whole, or -1 if it is padding.
MlirValue as_shard_indices(AsBuilder *builder, const AsShape *whole, const AsPlacement *placement,
                           int dim, const AsMesh *mesh);
