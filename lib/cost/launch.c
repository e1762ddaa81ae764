// A member that travels alone, and whose parts already lie end to end, is sent and received where
// it is. Anything else goes through a flat buffer with a stretch for each peer.

#include "lib/cost/launch.h"

// Libraries reduce a whole buffer in place, so that needs a copy of the operand. Two ranks can swap
// their operands instead, and each combine both.
static AsStaging choose_staging(const AsHop *hop, int count, const AsMesh *mesh) {
  const AsHopInfo *info = &as_hops[hop->kind];
  bool reduces_whole = info->reduces && !info->scatters;
  bool swaps = reduces_whole && as_mesh_group_size(mesh, hop->axes) == 2;
  bool packs = count > 1 || !hop->sends_in_order || (reduces_whole && !swaps);
  return (AsStaging){.packs = packs,
                     .in_place = packs && !info->scatters && !swaps,
                     .unpacks = info->gathers && (count > 1 || !hop->receives_in_order)};
}

bool as_staging_is_legal(AsStaging staging, const AsHop *hop, int count) {
  const AsHopInfo *info = &as_hops[hop->kind];
  return (staging.packs || (count == 1 && hop->sends_in_order)) &&
         (!staging.in_place || (staging.packs && !info->scatters)) &&
         (staging.unpacks ? info->gathers
                          : !info->gathers || (count == 1 && hop->receives_in_order));
}

// Fills in all that follows from the launch's staging and bytes, and from one of its hops.
static AsLaunch price(AsLaunch launch, const AsHop *hop, const AsMachine *machine,
                      int64_t sent_bytes, int64_t received_bytes) {
  AsStaging staging = launch.staging;
  launch.crosses_network = machine->crosses_network[launch.axes];
  launch.staging_bytes = (staging.packs && !staging.in_place ? sent_bytes : 0) +
                         (staging.unpacks ? received_bytes : 0);
  AsCollectiveRate rate = as_hop_rate(hop, machine);
  launch.seconds = as_rate_seconds(rate, launch.bytes);
  launch.lost_seconds =
      as_rate_seconds(as_machine_loss(machine, rate, launch.crosses_network), launch.bytes);
  launch.pack_seconds = staging.packs ? sent_bytes * machine->copy_seconds_per_byte : 0;
  launch.unpack_seconds = staging.unpacks ? received_bytes * machine->copy_seconds_per_byte : 0;
  return launch;
}

AsLaunch as_launch_describe(const AsProgram *program, const int *members, int count) {
  const AsProgramOp *first = &program->ops[members[0]];
  const AsMachine *machine = first->layouts->machine;
  AsStaging staging =
      first->staging ? *first->staging : choose_staging(first->hop, count, &machine->mesh);
  AsLaunch launch = {(AsHopKind)first->hop->kind, first->hop->axes, count, members, staging};
  int64_t sent_bytes = 0, received_bytes = 0;
  for (int i = 0; i < count; i++) {
    const AsProgramOp *op = &program->ops[members[i]];
    launch.bytes += op->hop->bytes;
    sent_bytes += as_layouts_get(op->layouts, op->hop->from)->bytes;
    received_bytes += as_layouts_get(op->layouts, op->hop->to)->bytes;
  }
  return price(launch, first->hop, machine, sent_bytes, received_bytes);
}

AsLaunch as_launch_describe_hop(const AsHop *hop, const AsLayouts *layouts) {
  AsLaunch launch = {(AsHopKind)hop->kind, hop->axes,
                     .staging = choose_staging(hop, 1, &layouts->machine->mesh),
                     .bytes = hop->bytes};
  return price(launch, hop, layouts->machine, as_layouts_get(layouts, hop->from)->bytes,
               as_layouts_get(layouts, hop->to)->bytes);
}

bool as_travels_alone(const AsProgramOp *op) {
  return as_hops[op->hop->kind].travels_alone || as_layouts_owners(op->layouts, op->hop->from) ||
         as_layouts_owners(op->layouts, op->hop->to);
}

int as_launch_key(const AsProgramOp *op) {
  const AsHop *hop = op->hop;
  const AsPlacement *from = &as_layouts_get(op->layouts, hop->from)->placement;
  int key = hop->kind * AS_REDUCTION_COUNT + from->axes[__builtin_ctz(hop->axes)].reduction;
  int dtype = as_hops[hop->kind].reduces ? (int)op->layouts->shape.dtype : 0; // else it moves bytes
  return (key * AS_DTYPE_COUNT + dtype) << AS_MAX_AXES | (int)hop->axes;
}
