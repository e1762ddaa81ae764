// Mirrors what python/autoshard/_runtime/mesh.py allocates. A tensor that travels alone and whose
// pieces already lie end to end is sent and received in place. Anything else is packed in a flat
// buffer, one stretch for each peer. A blocking hop never needs more than the search allowed it.

#include "passes/analysis/launch.h"

// Whether the pieces that `cut` makes of a shard of `whole` lie end to end, in rank order.
static bool is_in_order(const AsListedOp *op, int cut, int whole) {
  AsAxes axes = op->hop->axes;
  if (op->hop->scratch_bytes == 0)
    return true;
  const AsPlacement *pieces = &as_layouts_get(op->layouts, cut)->placement;
  const AsPlacement *shard = &as_layouts_get(op->layouts, whole)->placement;
  return __builtin_popcount(axes) == 1 && (as_placement_dim_axes(pieces, 0) & axes) &&
         !(as_placement_dim_axes(shard, 0) & axes) &&
         as_placement_is_contiguous(pieces, &op->layouts->machine->mesh, 0);
}

AsLaunch as_launch_describe(const AsListing *listing, const int *members, int count) {
  const AsListedOp *first = &listing->ops[members[0]];
  const AsHop *hop = first->hop;
  const AsMachine *machine = first->layouts->machine;
  AsLaunch launch = {.kind = (AsCollective)hop->kind, .axes = hop->axes, .tensor_count = count};
  int64_t sent_bytes = 0, received_bytes = 0;
  for (int i = 0; i < count; i++) {
    const AsListedOp *op = &listing->ops[members[i]];
    launch.bytes += op->hop->bytes;
    sent_bytes += as_layouts_get(op->layouts, op->hop->from)->bytes;
    received_bytes += as_layouts_get(op->layouts, op->hop->to)->bytes;
  }
  AsCollectiveRate rate = machine->rates[hop->axes][hop->kind];
  launch.seconds = rate.latency_seconds + launch.bytes * rate.seconds_per_byte;

  bool alone = count == 1;
  // An all-reduce works in place on a copy, except that two ranks swap their operands.
  bool swaps = hop->kind == AS_ALL_REDUCE && as_mesh_group_size(&machine->mesh, hop->axes) == 2;
  bool packs = (hop->kind == AS_REDUCE_SCATTER || hop->kind == AS_ALL_TO_ALL || swaps) &&
               !(alone && is_in_order(first, hop->to, hop->from));
  launch.late_results = (hop->kind == AS_ALL_GATHER || hop->kind == AS_ALL_TO_ALL) &&
                        !(alone && is_in_order(first, hop->from, hop->to));
  launch.staging_bytes = (packs ? sent_bytes : 0) + (launch.late_results ? received_bytes : 0);
  launch.holds_operands = alone && !packs && (hop->kind != AS_ALL_REDUCE || swaps);
  if (!alone || launch.staging_bytes)
    launch.copy_seconds = (sent_bytes + received_bytes) * machine->copy_seconds_per_byte;
  return launch;
}
