// Lists the nodes, uses and holders of a graph. Repeated blocks need no special care here: every
// array is cached by what it derives from, so alike ops share theirs.

#include "lib/plan/model.h"

#include "lib/reshard.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// At most this many plain placements are listed for an argument or output.
enum { PLAIN_BUDGET = 1300 };

typedef struct {
  int count;
  const int32_t *layouts;
} Domain;

// An argument's node. A parameter chooses both how it is stored and how it is kept.
typedef struct {
  AsProblemNode node;
  const int32_t *stored, *kept;
} Storage;

typedef struct {
  AsModel *model;
  const AsGraph *graph;
  AsArena *arena;
  const AsSpans ***spans;
  AsMap strategies, domains, storages, carried, unions; // caches
  const int *owned;                                     // see `as_graph_spread_owners`
  int *last_uses;
  bool *stored_apart; // by value: it is pinned to a layout that its op cannot make
} Builder;

typedef AS_LIST(int32_t) Numbers;

int64_t as_model_cost(double seconds) {
  return isinf(seconds) ? AS_FORBIDDEN
                        : llround(fmin(seconds / AS_SECONDS_PER_COST, 0.1 * AS_FORBIDDEN));
}

const void *as_model_share(AsModel *model, const void *array, int count, size_t size) {
  return as_map_insert(&model->arrays, model->arena, array, count * size, NULL)->key;
}

int64_t as_graph_optimizer_bytes(const AsGraph *graph, int argument, int layout) {
  const AsLayouts *layouts = graph->values[argument].layouts;
  AsShape local = as_placement_local_shape(&as_layouts_get(layouts, layout)->placement,
                                           &graph->machine->mesh, &layouts->shape, NULL);
  return as_optimizers_state_bytes(&graph->arguments[argument].optimizers, local.dtype, local.rank,
                                   local.sizes);
}

static int add_node(Builder *b, AsProblemNode node) {
  *AS_PUSH(b->arena, &b->model->nodes) = node;
  return b->model->nodes.count - 1;
}

static AsPort add_free_node(Builder *b, Domain domain) {
  AsArena scratch = {0};
  const int64_t *costs = as_model_share(b->model, AS_NEW(&scratch, int64_t, domain.count),
                                        domain.count, sizeof *costs);
  as_arena_release(&scratch);
  return (AsPort){add_node(b, (AsProblemNode){domain.count, costs}), domain.layouts};
}

static int add_holder(Builder *b, AsPort port, int root, int source) {
  *AS_PUSH(b->arena, &b->model->holders) = (AsHolder){port, root, source};
  return b->model->holders.count - 1;
}

static int compare_numbers(const void *a, const void *b) {
  return *(const int32_t *)a - *(const int32_t *)b;
}

static Domain make_domain(Builder *b, int32_t *numbers, int count) {
  qsort(numbers, (size_t)count, sizeof *numbers, compare_numbers);
  int distinct = 0;
  for (int i = 0; i < count; i++)
    if (i == 0 || numbers[i] != numbers[i - 1])
      numbers[distinct++] = numbers[i];
  return (Domain){distinct, as_model_share(b->model, numbers, distinct, sizeof *numbers)};
}

typedef struct {
  AsLayouts *layouts;
  AsArena *arena;
  Numbers numbers;
} PlainListing;

static void add_plain(void *context, AsPlacement placement) {
  PlainListing *listing = context;
  as_placement_normalize(&placement, &listing->layouts->machine->mesh);
  *AS_PUSH(listing->arena, &listing->numbers) = as_layouts_number(listing->layouts, &placement);
}

// The pinned layout, or else all that a DTensor can hold and that are not partial.
static Domain edge_domain(Builder *b, AsLayouts *layouts, int32_t pin) {
  if (pin != AS_NONE)
    return make_domain(b, &pin, 1);
  AsMapEntry *entry = as_map_insert(&b->domains, b->arena, (void *)&layouts, sizeof(void *), NULL);
  if (!entry->pointer) {
    AsEntry choices[AS_MAX_DIMS + 1] = {0};
    for (int dim = 0; dim < layouts->shape.rank; dim++)
      choices[dim + 1] = as_entry_plain(&layouts->shape, dim);
    PlainListing listing = {layouts, b->arena};
    as_placements_combine(&layouts->machine->mesh, choices, layouts->shape.rank + 1, PLAIN_BUDGET,
                          add_plain, &listing);
    Domain domain = make_domain(b, listing.numbers.items, listing.numbers.count);
    entry->pointer = as_arena_copy(b->arena, &domain, 1, sizeof domain);
  }
  return *(Domain *)entry->pointer;
}

// Pairs each stored layout with those that gather some of its axes, if `may_keep`.
static Storage list_storage(Builder *b, AsLayouts *layouts, Domain domain, bool may_keep) {
  AsModel *model = b->model;
  Numbers stored = {0}, kept = {0};
  AS_LIST(int64_t) costs = {0};
  bool by_axis = __builtin_popcount(as_mesh_wide_axes(&layouts->machine->mesh)) <= 4;
  for (int i = 0; i < domain.count; i++) {
    const AsLayout *layout = as_layouts_get(layouts, domain.layouts[i]);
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
      *AS_PUSH(b->arena, &costs) = as_model_cost(seconds * model->exposed_share);
    }
  }
  return (Storage){{costs.count, as_model_share(model, costs.items, costs.count, sizeof(int64_t))},
                   as_model_share(model, stored.items, stored.count, sizeof(int32_t)),
                   as_model_share(model, kept.items, kept.count, sizeof(int32_t))};
}

static void add_argument(Builder *b, int argument, bool may_keep) {
  const AsValue *value = &b->graph->values[argument];
  intptr_t key[] = {(intptr_t)value->layouts, value->pin, may_keep};
  AsMapEntry *entry = as_map_insert(&b->storages, b->arena, key, sizeof key, NULL);
  if (!entry->pointer) {
    Storage storage =
        list_storage(b, value->layouts, edge_domain(b, value->layouts, value->pin), may_keep);
    entry->pointer = as_arena_copy(b->arena, &storage, 1, sizeof storage);
  }
  const Storage *storage = entry->pointer;
  int node = add_node(b, storage->node);
  int made = add_holder(b, (AsPort){node, storage->stored}, argument, AS_NONE);
  b->model->made[argument] = made;
  b->model->kept[argument] =
      may_keep ? add_holder(b, (AsPort){node, storage->kept}, argument, made) : made;
}

typedef struct {
  AsStrategies list; // with shared arrays
  const int64_t *costs;
} OpClass;

static const AsOwned *find_owned(Builder *b, const AsOp *op) {
  for (int tensor = 0; tensor < as_rule_tensor_count(op->rule); tensor++) {
    int value = as_op_value(op, tensor);
    if (!b->owned[value])
      continue;
    AsOwned owned = {tensor,
                     as_layouts_get(b->graph->values[value].layouts, b->owned[value])->placement};
    return as_model_share(b->model, &owned, 1, sizeof owned);
  }
  return NULL;
}

static const OpClass *find_op_class(Builder *b, int index) {
  const AsRule *rule = b->graph->ops[index].rule;
  const AsOwned *owned = find_owned(b, &b->graph->ops[index]);
  const void *key[2 + 4 * AS_MAX_FACTORS] = {rule, owned};
  int length = 2;
  for (const AsRule *each = rule; each; each = each->next)
    for (int f = 0; f < each->factor_count; f++, length++)
      key[length] = b->spans[index][length - 2];
  AsMapEntry *entry = as_map_insert(&b->strategies, b->arena, key, length * sizeof *key, NULL);
  if (entry->pointer)
    return entry->pointer;

  OpClass *class = entry->pointer = AS_NEW(b->arena, OpClass, 1);
  AsStrategies *list = &class->list;
  *list = *as_strategies_list_owned(rule, b->spans[index], owned, b->graph->machine);
  for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++)
    list->layouts[tensor] =
        (int32_t *)as_model_share(b->model, list->layouts[tensor], list->count, sizeof(int32_t));
  int64_t *costs = AS_NEW(b->arena, int64_t, list->count);
  for (int s = 0; s < list->count; s++)
    costs[s] = as_model_cost(list->seconds[s]);
  class->costs = as_model_share(b->model, costs, list->count, sizeof *costs);
  return class;
}

// Forbids the strategies that do not make a pinned result, unless that is all of them.
static const int64_t *apply_pin(Builder *b, const int64_t *costs, const int32_t *layouts, int count,
                                int value) {
  int64_t *pinned = as_arena_copy(b->arena, costs, (size_t)count, sizeof *costs);
  bool possible = false;
  for (int s = 0; s < count; s++) {
    if (layouts[s] != b->graph->values[value].pin)
      pinned[s] = AS_FORBIDDEN;
    possible |= pinned[s] < AS_FORBIDDEN;
  }
  b->stored_apart[value] = !possible;
  return possible ? as_model_share(b->model, pinned, count, sizeof *pinned) : costs;
}

// Carries the layouts that a user wants of `value` back to its root.
static const int32_t *carry_to_root(Builder *b, int value, const int32_t *layouts, int count) {
  while (value != b->model->roots[value]) {
    const AsOp *view = &b->graph->ops[b->graph->values[value].op];
    AsLayouts *from = b->graph->values[value].layouts;
    value = view->operands[0];
    intptr_t key[] = {(intptr_t)view->rule, (intptr_t)layouts, count};
    AsMapEntry *entry = as_map_insert(&b->carried, b->arena, key, sizeof key, NULL);
    if (!entry->pointer) {
      int32_t *carried = AS_NEW(b->arena, int32_t, count);
      for (int s = 0; s < count; s++) {
        AsPlacement placement =
            as_rule_carry(view->rule, &as_layouts_get(from, layouts[s])->placement, 1);
        carried[s] = as_layouts_number(b->graph->values[value].layouts, &placement);
      }
      entry->pointer = (void *)as_model_share(b->model, carried, count, sizeof *carried);
    }
    layouts = entry->pointer;
  }
  return layouts;
}

// A parameter is inside its module, and its gradient is reduced at the module's edge.
static AsAxes manual_axes(const AsGraph *graph, int root, int user) {
  const AsOp *op = &graph->ops[user];
  if (root < graph->argument_count) {
    const AsArgument *argument = &graph->arguments[root];
    return argument->scope == op->scope ? argument->tag.manual & op->tag.manual : 0;
  }
  const AsOp *source = &graph->ops[graph->values[root].op];
  return source->scope == op->scope ? source->tag.manual & op->tag.manual : 0;
}

static void add_use(Builder *b, AsUse use) {
  AsModel *model = b->model;
  use.root = model->roots[use.value];
  use.rooted = (AsPort){use.wanted.node, carry_to_root(b, use.value, use.wanted.layouts,
                                                       as_model_strategy_count(model, use.wanted))};
  use.next = AS_NONE;
  use.manual = use.output == AS_NONE ? manual_axes(b->graph, use.root, use.time - 1) : 0;
  int index = model->uses.count;
  if (model->first_uses[use.root] == AS_NONE)
    model->first_uses[use.root] = index;
  else
    model->uses.items[b->last_uses[use.root]].next = index;
  b->last_uses[use.root] = index;
  *AS_PUSH(b->arena, &model->uses) = use;
}

static void add_op(Builder *b, int index) {
  AsModel *model = b->model;
  const AsOp *op = &b->graph->ops[index];
  const OpClass *class = find_op_class(b, index);
  const AsStrategies *list = model->strategies[index] = &class->list;
  int node = model->op_nodes[index] = add_node(b, (AsProblemNode){list->count, class->costs});
  for (int tensor = 0; tensor < as_rule_tensor_count(op->rule); tensor++) {
    int value = as_op_value(op, tensor);
    AsPort port = {node, list->layouts[tensor]};
    if (tensor < op->rule->operand_count) {
      add_use(b, (AsUse){.value = value, .time = index + 1, op->backward, AS_NONE, port});
      continue;
    }
    model->made[value] = model->kept[value] = add_holder(b, port, value, AS_NONE);
    const int64_t **costs = &model->nodes.items[node].costs;
    if (b->graph->values[value].pin != AS_NONE)
      *costs = apply_pin(b, *costs, port.layouts, list->count, value);
  }
}

static void add_output(Builder *b, int index) {
  const AsOutput *output = &b->graph->outputs[index];
  const AsValue *value = &b->graph->values[output->value];
  AsPort port = output->argument != AS_NONE && output->pin == AS_NONE
                    ? b->model->holders.items[b->model->made[output->argument]].port
                    : add_free_node(b, edge_domain(b, value->layouts, output->pin));
  bool backward = value->op != AS_NONE && b->graph->ops[value->op].backward;
  add_use(b, (AsUse){.value = output->value, .time = value->op + 1, backward, index, port});
}

// Adds a holder that may take any layout that its source or one of the root's users may.
static int add_hub(Builder *b, int root, int source, AsArena *scratch) {
  AsModel *model = b->model;
  AS_LIST(intptr_t) key = {0};
  AS_LIST(AsPort) ports = {0};
  *AS_PUSH(scratch, &ports) = model->holders.items[source].port;
  // Whatever an argument's pin, a hub has the same choices, so that no pin can lower the cost.
  bool is_argument = root < b->graph->argument_count;
  *AS_PUSH(scratch, &key) = is_argument ? (intptr_t)b->graph->values[root].layouts : 0;
  for (int u = model->first_uses[root]; u != AS_NONE; u = model->uses.items[u].next)
    *AS_PUSH(scratch, &ports) = model->uses.items[u].rooted;
  for (int i = 0; i < ports.count; i++)
    *AS_PUSH(scratch, &key) = (intptr_t)ports.items[i].layouts;

  AsMapEntry *entry =
      as_map_insert(&b->unions, b->arena, key.items, key.count * sizeof *key.items, NULL);
  if (!entry->pointer) {
    Numbers numbers = {0};
    AsMap seen = {0};
    for (int i = 0; i < ports.count; i++) {
      bool added;
      as_map_insert(&seen, scratch, &key.items[i + 1], sizeof *key.items, &added);
      for (int s = 0; added && s < as_model_strategy_count(model, ports.items[i]); s++)
        *AS_PUSH(scratch, &numbers) = ports.items[i].layouts[s];
    }
    Domain plain =
        is_argument ? edge_domain(b, b->graph->values[root].layouts, AS_NONE) : (Domain){0};
    for (int s = 0; s < plain.count; s++)
      *AS_PUSH(scratch, &numbers) = plain.layouts[s];
    Domain domain = make_domain(b, numbers.items, numbers.count);
    entry->pointer = as_arena_copy(b->arena, &domain, 1, sizeof domain);
  }
  return add_holder(b, add_free_node(b, *(Domain *)entry->pointer), root, source);
}

static void add_holders(Builder *b, int root) {
  AsModel *model = b->model;
  const AsValue *value = &b->graph->values[root];
  int counts[2] = {0};
  for (int u = model->first_uses[root]; u != AS_NONE; u = model->uses.items[u].next) {
    counts[model->uses.items[u].backward]++;
    if (model->uses.items[u].manual) { // a hub could hide a collective
      counts[0] = counts[1] = 0;
      break;
    }
  }

  AsArena scratch = {0};
  int *kept = &model->kept[root];
  if (b->stored_apart[root])
    *kept =
        add_holder(b, add_free_node(b, edge_domain(b, value->layouts, value->pin)), root, *kept);
  else if (counts[0] && counts[1] && *kept == model->made[root])
    *kept = add_hub(b, root, *kept, &scratch);
  int shared[2];
  for (int phase = 0; phase < 2; phase++)
    shared[phase] = counts[phase] > 1 ? add_hub(b, root, *kept, &scratch) : *kept;
  for (int u = model->first_uses[root]; u != AS_NONE; u = model->uses.items[u].next)
    model->uses.items[u].holder = shared[model->uses.items[u].backward];
  as_arena_release(&scratch);
}

// Parameter gathers and gradient reductions hide behind compute as long as there is more compute.
// Both sides are estimated for full sharding, so the share depends on neither pins nor the plan.
static double estimate_exposed_share(const AsGraph *graph) {
  const AsMachine *machine = graph->machine;
  AsAxes wide = as_mesh_wide_axes(&machine->mesh);
  AsCollectiveRate rate = machine->rates[wide][AS_ALL_GATHER];
  double compute = 0, traffic = 0;
  int passes = 1;
  for (int i = 0; i < graph->op_count; i++) {
    compute += as_strategy_work(&(AsStrategy){graph->ops[i].rule}, machine).kernel_seconds;
    passes = graph->ops[i].backward ? 3 : passes; // two gathers and a reduction
  }
  compute /= as_mesh_group_size(&machine->mesh, wide);
  for (int i = 0; i < graph->argument_count; i++)
    if (graph->arguments[i].role == AS_PARAMETER)
      traffic += passes * (rate.latency_seconds + as_shape_bytes(&graph->values[i].layouts->shape) *
                                                      rate.seconds_per_byte);
  const double least = 0.1; // hidden traffic still takes cores and bandwidth from kernels
  return traffic > 0 ? least + (1 - least) / (1 + pow(compute / traffic, 2)) : 1;
}

// Sets each value's root and parameter. Returns for each root the passes that use it, as bits.
static uint8_t *find_roots(Builder *b) {
  const AsGraph *graph = b->graph;
  uint8_t *passes = AS_NEW(b->arena, uint8_t, graph->value_count);
  int *roots = b->model->roots;
  int *parameters = b->model->parameters;
  for (int value = 0; value < graph->value_count; value++) {
    roots[value] = value;
    if (value < graph->argument_count && graph->arguments[value].role == AS_PARAMETER)
      parameters[value] = value;
  }
  for (const AsOp *op = graph->ops; op < graph->ops + graph->op_count; op++) {
    if (op->rule->effect == AS_REARRANGES && graph->values[op->first_result].pin == AS_NONE)
      roots[op->first_result] = roots[op->operands[0]];
    else
      for (int i = 0; i < op->rule->operand_count; i++)
        passes[roots[op->operands[i]]] |= 1 << op->backward;
    if (as_rule_is_cast(op->rule))
      parameters[op->first_result] = parameters[roots[op->operands[0]]];
  }
  return passes;
}

static int *new_indices(AsArena *arena, int count) {
  return memset(AS_NEW(arena, int, count), AS_NONE, count * sizeof(int));
}

AsModel *as_model_create(const AsGraph *graph, AsArena *arena) {
  AsModel *model = AS_NEW(arena, AsModel, 1);
  *model = (AsModel){.graph = graph,
                     .arena = arena,
                     .roots = new_indices(arena, graph->value_count),
                     .made = new_indices(arena, graph->value_count),
                     .kept = new_indices(arena, graph->value_count),
                     .first_uses = new_indices(arena, graph->value_count),
                     .parameters = new_indices(arena, graph->value_count),
                     .op_nodes = new_indices(arena, graph->op_count),
                     .strategies = AS_NEW(arena, const AsStrategies *, graph->op_count),
                     .exposed_share = estimate_exposed_share(graph)};
  Builder b = {model,
               graph,
               arena,
               as_graph_spread_spans(graph, arena),
               .owned = as_graph_spread_owners(graph, arena),
               .last_uses = new_indices(arena, graph->value_count),
               .stored_apart = AS_NEW(arena, bool, graph->value_count)};

  const uint8_t *passes = find_roots(&b);
  for (int i = 0; i < graph->argument_count; i++)
    add_argument(&b, i, graph->arguments[i].role == AS_PARAMETER && passes[i] == 3);

  int *first_outputs = new_indices(arena, graph->op_count + 1); // by time
  int *next_outputs = new_indices(arena, graph->output_count);
  for (int i = graph->output_count - 1; i >= 0; i--) {
    int time = graph->values[graph->outputs[i].value].op + 1;
    next_outputs[i] = first_outputs[time];
    first_outputs[time] = i;
  }
  for (int time = 0; time <= graph->op_count; time++) {
    const AsOp *op = time ? &graph->ops[time - 1] : NULL;
    if (op &&
        (op->rule->effect != AS_REARRANGES || model->roots[op->first_result] == op->first_result))
      add_op(&b, time - 1);
    for (int i = first_outputs[time]; i != AS_NONE; i = next_outputs[i])
      add_output(&b, i);
  }
  for (int value = 0; value < graph->value_count; value++)
    if (model->roots[value] == value)
      add_holders(&b, value);
  as_model_apply_tags(model);
  return model;
}
