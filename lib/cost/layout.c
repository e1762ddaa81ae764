#include "lib/cost/layout.h"

#include "lib/cluster/spread.h"
#include "lib/sharding/placement_text.h"

#include <assert.h>

AsMachine *as_machine_create(const AsMesh *mesh, const AsCluster *cluster, AsArena *arena) {
  AsMachine *machine = AS_NEW(arena, AsMachine, 1);
  machine->arena = arena;
  machine->mesh = *mesh;
  machine->cluster = *cluster;
  machine->sizes.arena = arena;
  // A copy reads and writes each byte.
  machine->copy_seconds_per_byte = as_cost_compute(cluster, AS_KERNEL_PLAIN, AS_F32, 0, 2e9) / 1e9;
  machine->hidden_share[false] = cluster->link.compute_share;
  machine->hidden_share[true] = cluster->card.compute_share;
  machine->slowdown = as_cost_slowdown(cluster, mesh);
  AsAxes wide = as_mesh_wide_axes(mesh);
  for (AsAxes axes = wide; axes; axes = (axes - 1) & wide) {
    machine->crosses_network[axes] = as_spread_measure(cluster, mesh, axes).group_gb_per_second > 0;
    for (int kind = 0; kind < AS_COLLECTIVE_COUNT; kind++)
      machine->rates[axes][kind] = as_cost_collective(cluster, mesh, axes, kind);
  }
  for (AsAxes axes = wide; axes; axes &= axes - 1)
    machine->peer_rates[__builtin_ctz(axes)] = as_cost_send(cluster, mesh, axes & -axes);
  if (mesh->pipeline) {
    bool far = as_spread_measure(cluster, mesh, mesh->pipeline).group_gb_per_second > 0;
    machine->send_rate = as_cost_send(cluster, mesh, mesh->pipeline);
    machine->send_loss = as_machine_loss(machine, machine->send_rate, far);
  }
  memset(machine->hop_kinds, AS_NONE, sizeof machine->hop_kinds);
  for (int kind = 0; kind < AS_HOP_KIND_COUNT; kind++)
    machine->hop_kinds[as_hops[kind].from][as_hops[kind].to] = (int8_t)kind;
  return machine;
}

AsCollectiveRate as_machine_loss(const AsMachine *machine, AsCollectiveRate rate,
                                 bool crosses_network) {
  return (AsCollectiveRate){AS_MIN(machine->cluster.op_us * 1e-6, rate.latency_seconds),
                            rate.seconds_per_byte * machine->hidden_share[crosses_network]};
}

double as_machine_kernel_seconds(const AsMachine *machine, AsKernel kernel, AsDtype dtype,
                                 double flops, double bytes) {
  if (flops == 0 && bytes == 0)
    return 0;
  const AsCluster *cluster = &machine->cluster;
  return machine->slowdown *
         (cluster->op_us * 1e-6 + as_cost_compute(cluster, kernel, dtype, flops, bytes));
}

AsLayouts *as_machine_layouts(AsMachine *machine, const AsShape *shape) {
  AsArena *arena = machine->arena;
  AsMapEntry *entry = as_map_insert(&machine->by_shape, arena, shape, sizeof *shape, NULL);
  if (!entry->pointer) {
    AsLayouts *layouts = entry->pointer = AS_NEW(arena, AsLayouts, 1);
    layouts->machine = machine;
    layouts->shape = *shape;
    layouts->example = as_example_shape(&machine->sizes, shape);
    for (int axis = 0; axis < machine->mesh.axis_count; axis++)
      *AS_PUSH(arena, &layouts->entries[axis]) = (AsEntry){0};
    as_layouts_number_of_key(layouts, (AsLayoutKey){0});
  }
  return entry->pointer;
}

static AsLayout *create_layout(const AsLayouts *layouts, AsLayoutKey key) {
  const AsMesh *mesh = &layouts->machine->mesh;
  const AsShape *shape = &layouts->shape;
  AsLayout *layout = AS_NEW(layouts->machine->arena, AsLayout, 1);
  AsPlacement *placement = &layout->placement;
  layout->key = key;
  for (int axis = 0; axis < mesh->axis_count; axis++)
    placement->axes[axis] = layouts->entries[axis].items[key.entries[axis]];
  layout->valid = as_placement_valid(placement, mesh);
  if (!layout->valid)
    return layout;

  layout->local = as_example_local_shape(&layouts->machine->sizes, placement, mesh, shape);
  layout->bytes = as_shape_bytes(&layout->local);
  layout->sharded = as_placement_axes(placement, AS_SHARD);
  layout->partial = as_placement_axes(placement, AS_PARTIAL);
  for (int axis = 0; axis < mesh->axis_count; axis++)
    layout->nests[axis] = (uint8_t)as_placement_nest(placement, axis);
  AsAxes leading = as_placement_dim_axes(placement, 0);
  if (leading && !as_placement_owned_axes(placement) &&
      layouts->example.sizes[0] % as_mesh_group_size(mesh, leading) == 0 &&
      as_placement_is_plain(placement, mesh, shape, 0))
    layout->leading = leading;
  return layout;
}

int as_layouts_number_of_key(AsLayouts *layouts, AsLayoutKey key) {
  AsArena *arena = layouts->machine->arena;
  bool added;
  AsMapEntry *entry = as_map_insert(&layouts->by_key, arena, &key, sizeof key, &added);
  if (added) {
    entry->integer = layouts->list.count;
    AsLayout *layout = create_layout(layouts, key);
    *AS_PUSH(arena, &layouts->list) = layout;
  }
  return (int)entry->integer;
}

int as_layouts_number(AsLayouts *layouts, const AsPlacement *placement) {
  AsLayoutKey key = {0};
  for (int axis = 0; axis < layouts->machine->mesh.axis_count; axis++) {
    int i = 0;
    while (i < layouts->entries[axis].count &&
           !as_entry_equal(&layouts->entries[axis].items[i], &placement->axes[axis]))
      i++;
    if (i == layouts->entries[axis].count)
      *AS_PUSH(layouts->machine->arena, &layouts->entries[axis]) = placement->axes[axis];
    assert(i <= UINT16_MAX);
    key.entries[axis] = (uint16_t)i;
  }
  return as_layouts_number_of_key(layouts, key);
}

const char *as_layouts_parse(AsLayouts *layouts, const char *text, int *number, AsArena *arena) {
  const AsMesh *mesh = &layouts->machine->mesh;
  AsPlacement placement;
  const char *fault =
      as_placement_parse(&placement, text, mesh, &layouts->shape, &layouts->machine->sizes, arena);
  if (fault)
    return fault;
  if (mesh->pipeline) {
    AsEntry *entry = &placement.axes[__builtin_ctz(mesh->pipeline)];
    if (entry->kind != AS_REPLICATE && !entry->owner)
      return "the pipeline's axis takes only R or O(k)";
    *entry = (AsEntry){0};
  }
  *number = as_layouts_number(layouts, &placement);
  // A shape's table of reshards grows with the square of its layouts.
  for (int axis = 0; axis < mesh->axis_count; axis++)
    if (as_layouts_get(layouts, *number)->key.entries[axis] > AS_MAX_SHAPE_ENTRIES)
      return as_arena_format(arena,
                             "tensors of one type can be split in at most %d ways on an axis",
                             AS_MAX_SHAPE_ENTRIES);
  return NULL;
}

const char *as_layouts_text(AsLayouts *layouts, int number) {
  AsLayout *layout = layouts->list.items[number];
  if (!layout->text)
    layout->text = as_placement_format(&layout->placement, &layouts->machine->mesh, &layouts->shape,
                                       &layouts->machine->sizes, layouts->machine->arena);
  return layout->text;
}

AsPlacement as_layouts_in_stage(const AsLayouts *layouts, int number, int stage) {
  AsPlacement placement = as_layouts_get(layouts, number)->placement;
  if (stage)
    placement.axes[__builtin_ctz(layouts->machine->mesh.pipeline)] =
        as_entry_owned(layouts->shape.rank - 1, stage - 1);
  return placement;
}

const char *as_layouts_text_in_stage(AsLayouts *layouts, int number, int stage) {
  if (!stage)
    return as_layouts_text(layouts, number);
  AsMachine *machine = layouts->machine;
  AsPlacement placement = as_layouts_in_stage(layouts, number, stage);
  return as_placement_format(&placement, &machine->mesh, &layouts->shape, &machine->sizes,
                             machine->arena);
}

int as_layouts_parse_stage(AsLayouts *layouts, const char *text, AsArena *arena) {
  const AsMesh *mesh = &layouts->machine->mesh;
  AsPlacement placement;
  if (!mesh->pipeline || !text ||
      as_placement_parse(&placement, text, mesh, &layouts->shape, &layouts->machine->sizes, arena))
    return 0;
  return placement.axes[__builtin_ctz(mesh->pipeline)].owner;
}

const AsPlacement *as_layouts_owners(const AsLayouts *layouts, int number) {
  const AsPlacement *placement = &as_layouts_get(layouts, number)->placement;
  return as_placement_owned_axes(placement) ? placement : NULL;
}

int64_t as_layouts_optimizer_bytes(const AsLayouts *layouts, int number,
                                   const AsOptimizers *optimizers) {
  AsShape local = as_placement_local_shape(&as_layouts_get(layouts, number)->placement,
                                           &layouts->machine->mesh, &layouts->shape, NULL);
  return as_optimizers_state_bytes(optimizers, local.dtype, local.rank, local.sizes);
}

// The memory traffic of a step of torch.optim, which is a row of elementwise kernels. The update
// passes three times over the weights. Adam's other kernels make 17 passes for its two buffers, and
// the other optimizers are taken to be like it. Fused, the step reads and writes each tensor once.
static double optimizer_traffic_bytes(const AsOptimizers *optimizers, const AsShape *local,
                                      bool is_fused) {
  AsOptimizers plain = *optimizers;
  plain.master_weights = false;
  double state = (double)as_optimizers_state_bytes(&plain, local->dtype, local->rank, local->sizes);
  double master =
      (double)as_optimizers_state_bytes(optimizers, local->dtype, local->rank, local->sizes) -
      state;
  double weights = (double)as_shape_bytes(local);
  if (is_fused)
    return 2 * (state + master) + (master > 0 ? 2 : 3) * weights;
  // With master weights, the gradient is widened before the update and the weights narrowed after.
  return 8.5 * state + (master > 0 ? 5 * master + 2 * weights : 3 * weights);
}

double as_layouts_optimizer_seconds(const AsLayouts *layouts, int number,
                                    const AsOptimizers *optimizers) {
  int count = 0;
  for (int i = 1; i < AS_COUNT(optimizers->counts); i++) // the first is "none"
    count += optimizers->counts[i];
  if (count == 0)
    return 0;
  const AsMachine *machine = layouts->machine;
  const AsPlacement *placement = &as_layouts_get(layouts, number)->placement;
  AsShape local = as_placement_local_shape(placement, &machine->mesh, &layouts->shape, NULL);
  double traffic_bytes = optimizer_traffic_bytes(optimizers, &local, machine->cluster.is_fused);
  double seconds = as_machine_kernel_seconds(machine, AS_KERNEL_PLAIN, local.dtype, 0,
                                             traffic_bytes / machine->cluster.update_speed);
  for (int dim = 0; dim < local.rank; dim++) {
    AsAxes axes = as_placement_dim_axes(placement, dim) & ~as_placement_owned_axes(placement);
    int64_t bytes = as_optimizers_summed_bytes(optimizers, local.rank, local.sizes, dim);
    if (axes && bytes)
      seconds += as_rate_seconds(machine->rates[axes][AS_ALL_REDUCE], bytes);
  }
  return seconds;
}

int64_t as_layouts_temporary_bytes(const AsLayouts *layouts, int number,
                                   const AsOptimizers *optimizers) {
  AsShape local = as_placement_local_shape(&as_layouts_get(layouts, number)->placement,
                                           &layouts->machine->mesh, &layouts->shape, NULL);
  return as_optimizers_temporary_bytes(optimizers, &local);
}
