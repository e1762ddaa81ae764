// The node of an argument, which chooses how it is stored and how it is kept between the passes.

#include "lib/search/builder.h"

#include "lib/cost/reshard.h"

typedef struct {
  AsProblemNode node;
  const int32_t *stored, *kept;
} Storage;

int64_t as_graph_optimizer_bytes(const AsGraph *graph, int argument, int layout) {
  const AsLayouts *layouts = graph->values[argument].layouts;
  AsShape local = as_placement_local_shape(&as_layouts_get(layouts, layout)->placement,
                                           &graph->machine->mesh, &layouts->shape, NULL);
  return as_optimizers_state_bytes(&graph->arguments[argument].optimizers, local.dtype, local.rank,
                                   local.sizes);
}

// The time that an optimizer's step spends in collectives, for a parameter stored in `layout`.
static double optimizer_seconds(const AsOptimizers *optimizers, const AsLayouts *layouts,
                                const AsLayout *layout) {
  const AsMachine *machine = layouts->machine;
  const AsPlacement *placement = &layout->placement;
  AsShape local = as_placement_local_shape(placement, &machine->mesh, &layouts->shape, NULL);
  double seconds = 0;
  for (int dim = 0; dim < local.rank; dim++) {
    AsAxes axes = as_placement_dim_axes(placement, dim) & ~as_placement_owned_axes(placement);
    int64_t bytes = as_optimizers_summed_bytes(optimizers, local.rank, local.sizes, dim);
    AsCollectiveRate rate = machine->rates[axes][AS_ALL_REDUCE];
    if (axes && bytes)
      seconds += rate.latency_seconds + bytes * rate.seconds_per_byte;
  }
  return seconds;
}

// Pairs each stored layout with those that gather some of its axes, if `may_keep`.
static Storage list_storage(AsModelBuilder *b, int argument, bool may_keep) {
  AsModel *model = b->model;
  AsLayouts *layouts = b->graph->values[argument].layouts;
  AsDomain domain = as_domain_of_edge(b, layouts, b->graph->values[argument].pin);
  AsNumbers stored = {0}, kept = {0};
  AS_LIST(int64_t) costs = {0};
  bool by_axis = __builtin_popcount(as_mesh_wide_axes(&layouts->machine->mesh)) <= 4;
  for (int i = 0; i < domain.count; i++) {
    const AsLayout *layout = as_layouts_get(layouts, domain.layouts[i]);
    double step_seconds =
        optimizer_seconds(&b->graph->arguments[argument].optimizers, layouts, layout);
    AsAxes sharded = may_keep ? layout->sharded : 0;
    for (AsAxes axes = 0; axes <= sharded; axes++) {
      if ((axes & ~sharded) || (!by_axis && axes && axes != sharded))
        continue;
      AsLayoutKey key = layout->key;
      for (AsAxes left = axes; left; left &= left - 1)
        key.entries[__builtin_ctz(left)] = 0;
      int gathered = as_layouts_number_of_key(layouts, key);
      if (!as_layouts_get(layouts, gathered)->valid)
        continue;
      double seconds = as_reshard_route(layouts, domain.layouts[i], gathered)->seconds;
      *AS_PUSH(b->arena, &stored) = domain.layouts[i];
      *AS_PUSH(b->arena, &kept) = gathered;
      *AS_PUSH(b->arena, &costs) = as_model_cost(seconds * model->exposed_share + step_seconds);
    }
  }
  return (Storage){{costs.count, as_model_share(model, costs.items, costs.count, sizeof(int64_t))},
                   as_model_share(model, stored.items, stored.count, sizeof(int32_t)),
                   as_model_share(model, kept.items, kept.count, sizeof(int32_t))};
}

void as_model_add_argument(AsModelBuilder *b, int argument, bool may_keep) {
  const AsValue *value = &b->graph->values[argument];
  const void *optimizers =
      as_model_share(b->model, &b->graph->arguments[argument].optimizers, 1, sizeof(AsOptimizers));
  intptr_t key[] = {(intptr_t)value->layouts, value->pin, may_keep, (intptr_t)optimizers};
  AsMapEntry *entry = as_map_insert(&b->storages, b->arena, key, sizeof key, NULL);
  if (!entry->pointer) {
    Storage storage = list_storage(b, argument, may_keep);
    entry->pointer = as_arena_copy(b->arena, &storage, 1, sizeof storage);
  }
  const Storage *storage = entry->pointer;
  int node = as_model_add_node(b, storage->node);
  int made = as_model_add_holder(b, (AsPort){node, storage->stored}, argument, AS_NONE);
  b->model->made[argument] = made;
  b->model->kept[argument] =
      may_keep ? as_model_add_holder(b, (AsPort){node, storage->kept}, argument, made) : made;
}
