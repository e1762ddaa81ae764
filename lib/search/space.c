// Lists the nodes, shared copies and uses of a graph. Repeated blocks need no special care here:
// every array is cached by what it derives from, so alike ops share theirs.

#include "lib/search/space.h"

#include "lib/search/edges.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// Distinct layouts of one shape, in ascending order.
typedef struct {
  int count;
  const int32_t *layouts;
} Domain;

typedef AS_LIST(int32_t) Numbers;

typedef struct {
  AsSpace *space;
  const AsGraph *graph;
  AsArena *arena;
  const AsSpans ***spans;
  AsMap strategies, domains, storages, carried, unions; // caches
  AsAxes ties;                                          // see `as_graph_tie_axes`
  const int *owned;                                     // see `as_graph_spread_owners`
  int *last_uses;
  bool *stored_apart; // by value: it is pinned to a layout that its op cannot make
} Builder;

// At most this many plain placements are listed for an argument or output.
enum { PLAIN_BUDGET = 1300 };

static int add_node(Builder *b, AsProblemNode node) {
  *AS_PUSH(b->arena, &b->space->nodes) = node;
  return b->space->nodes.count - 1;
}

// Adds a node that picks one of these layouts at no cost.
static AsPort add_free_node(Builder *b, Domain domain) {
  AsArena scratch = {0};
  const int64_t *costs = as_space_share(b->space, AS_NEW(&scratch, int64_t, domain.count),
                                        domain.count, sizeof *costs);
  as_arena_release(&scratch);
  return (AsPort){add_node(b, (AsProblemNode){domain.count, costs}), domain.layouts};
}

static int add_shared_copy(Builder *b, AsPort port, int root, int source) {
  *AS_PUSH(b->arena, &b->space->shared_copies) =
      (AsSharedCopy){port, root, source, as_space_home(b->space, root)};
  return b->space->shared_copies.count - 1;
}

static int compare_numbers(const void *a, const void *b) {
  return *(const int32_t *)a - *(const int32_t *)b;
}

// Sorts `numbers`, which may repeat.
static Domain create_domain(Builder *b, int32_t *numbers, int count) {
  qsort(numbers, (size_t)count, sizeof *numbers, compare_numbers);
  int distinct = 0;
  for (int i = 0; i < count; i++)
    if (i == 0 || numbers[i] != numbers[i - 1])
      numbers[distinct++] = numbers[i];
  return (Domain){distinct, as_space_share(b->space, numbers, distinct, sizeof *numbers)};
}

typedef struct {
  AsLayouts *layouts;
  AsArena *arena;
  bool even;
  Numbers numbers;
} PlainLayouts;

static void add_plain(void *context, AsPlacement placement) {
  PlainLayouts *plain = context;
  const AsMesh *mesh = &plain->layouts->machine->mesh;
  const AsShape *shape = &plain->layouts->shape;
  for (int dim = 0; plain->even && dim < shape->rank; dim++)
    if (shape->sizes[dim] % as_mesh_group_size(mesh, as_placement_dim_axes(&placement, dim)) != 0)
      return;
  as_placement_normalize(&placement, mesh);
  *AS_PUSH(plain->arena, &plain->numbers) = as_layouts_number(plain->layouts, &placement);
}

// The pinned layout, or else all that a DTensor can hold and that are not partial.
static Domain find_plain_domain(Builder *b, AsLayouts *layouts, int32_t pin) {
  if (pin != AS_NONE)
    return create_domain(b, &pin, 1);
  AsMapEntry *entry = as_map_insert(&b->domains, b->arena, (void *)&layouts, sizeof(void *), NULL);
  if (!entry->pointer) {
    AsEntry choices[AS_MAX_DIMS + 1] = {0};
    for (int dim = 0; dim < layouts->shape.rank; dim++)
      choices[dim + 1] = as_entry_plain(&layouts->shape, dim);
    PlainLayouts plain = {layouts, b->arena, b->graph->even_ends};
    as_placements_combine(&layouts->machine->mesh, b->ties, choices, layouts->shape.rank + 1,
                          PLAIN_BUDGET, add_plain, &plain);
    Domain domain = create_domain(b, plain.numbers.items, plain.numbers.count);
    entry->pointer = as_arena_copy(b->arena, &domain, 1, sizeof domain);
  }
  return *(Domain *)entry->pointer;
}

typedef struct {
  AsProblemNode node;
  const int32_t *stored, *kept;
} Storage;

// Pairs each stored layout with those that gather some of its axes, if `may_keep`.
static Storage list_storage(Builder *b, int argument, bool may_keep) {
  AsSpace *space = b->space;
  AsLayouts *layouts = b->graph->values[argument].layouts;
  Domain domain = find_plain_domain(b, layouts, b->graph->values[argument].pin);
  Numbers stored = {0}, kept = {0};
  AS_LIST(int64_t) costs = {0};
  bool by_axis = __builtin_popcount(as_mesh_wide_axes(&layouts->machine->mesh)) <= 4;
  for (int i = 0; i < domain.count; i++) {
    const AsLayout *layout = as_layouts_get(layouts, domain.layouts[i]);
    double step_seconds = as_layouts_optimizer_seconds(layouts, domain.layouts[i],
                                                       &b->graph->arguments[argument].optimizers);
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
      *AS_PUSH(b->arena, &stored) = domain.layouts[i];
      *AS_PUSH(b->arena, &kept) = gathered;
      *AS_PUSH(b->arena, &costs) = as_space_cost(step_seconds);
    }
  }
  return (Storage){{costs.count, as_space_share(space, costs.items, costs.count, sizeof(int64_t))},
                   as_space_share(space, stored.items, stored.count, sizeof(int32_t)),
                   as_space_share(space, kept.items, kept.count, sizeof(int32_t))};
}

// An argument's node chooses how it is stored. If `may_keep`, it also chooses a gathered copy to
// keep from the forward to the backward pass.
static void add_argument(Builder *b, int argument, bool may_keep) {
  const AsValue *value = &b->graph->values[argument];
  const void *optimizers =
      as_space_share(b->space, &b->graph->arguments[argument].optimizers, 1, sizeof(AsOptimizers));
  intptr_t key[] = {(intptr_t)value->layouts, value->pin, may_keep, (intptr_t)optimizers};
  AsMapEntry *entry = as_map_insert(&b->storages, b->arena, key, sizeof key, NULL);
  if (!entry->pointer) {
    Storage storage = list_storage(b, argument, may_keep);
    entry->pointer = as_arena_copy(b->arena, &storage, 1, sizeof storage);
  }
  const Storage *storage = entry->pointer;
  int node = add_node(b, storage->node);
  int made = add_shared_copy(b, (AsPort){node, storage->stored}, argument, AS_NONE);
  b->space->made[argument] = made;
  b->space->kept[argument] =
      may_keep ? add_shared_copy(b, (AsPort){node, storage->kept}, argument, made) : made;
}

// Adds a shared copy that may take any layout that its source or one of the root's users may.
static int add_resharded_copy(Builder *b, int root, int source, AsArena *scratch) {
  AsSpace *space = b->space;
  AS_LIST(intptr_t) key = {0};
  AS_LIST(AsPort) ports = {0};
  *AS_PUSH(scratch, &ports) = space->shared_copies.items[source].port;
  // Whatever an argument's pin, the copy has the same choices, so that no pin can lower the cost.
  bool is_argument = root < b->graph->argument_count;
  *AS_PUSH(scratch, &key) = is_argument ? (intptr_t)b->graph->values[root].layouts : 0;
  for (int u = space->first_uses[root]; u != AS_NONE; u = space->uses.items[u].next)
    *AS_PUSH(scratch, &ports) = space->uses.items[u].rooted;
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
      for (int s = 0; added && s < as_space_strategy_count(space, ports.items[i]); s++)
        *AS_PUSH(scratch, &numbers) = ports.items[i].layouts[s];
    }
    Domain plain =
        is_argument ? find_plain_domain(b, b->graph->values[root].layouts, AS_NONE) : (Domain){0};
    for (int s = 0; s < plain.count; s++)
      *AS_PUSH(scratch, &numbers) = plain.layouts[s];
    Domain domain = create_domain(b, numbers.items, numbers.count);
    entry->pointer = as_arena_copy(b->arena, &domain, 1, sizeof domain);
  }
  return add_shared_copy(b, add_free_node(b, *(Domain *)entry->pointer), root, source);
}

static bool in_one_phase(const AsUse *a, const AsUse *b) {
  return a->backward == b->backward && a->loop.number == b->loop.number &&
         (!a->loop.number || a->loop.stage == b->loop.stage);
}

// Gives the uses in the phase of `first` a copy to share, if there are several. The forward copies
// of all loops have one node, in `ports`, and so have the backward ones.
static void add_phase_copy(Builder *b, AsUse *first, AsPort ports[2], AsArena *scratch) {
  AsSpace *space = b->space;
  int count = 0, shared = space->kept[first->root];
  for (AsUse *use = first; use; use = as_space_next_use(space, use))
    count += in_one_phase(use, first);
  if (count > 1) {
    AsPort *port = &ports[first->backward];
    shared = port->layouts ? add_shared_copy(b, *port, first->root, shared)
                           : add_resharded_copy(b, first->root, shared, scratch);
    *port = space->shared_copies.items[shared].port;
    space->shared_copies.items[shared].loop = first->loop;
  }
  for (AsUse *use = first; use; use = as_space_next_use(space, use))
    if (in_one_phase(use, first))
      use->shared_copy = shared;
}

// Gives each use of a root the shared copy that it reads.
static void add_shared_copies(Builder *b, int root) {
  AsSpace *space = b->space;
  const AsValue *value = &b->graph->values[root];
  AsUse *first = as_space_first_use(space, root);
  bool manual = value->tally; // or a shared reshard would hide a collective from the tag
  bool outlasts_phase = false;
  for (AsUse *use = first; use; use = as_space_next_use(space, use)) {
    manual |= use->manual != 0;
    outlasts_phase |=
        !in_one_phase(use, first) || use->loop.number != as_space_home(space, root).number;
  }

  AsArena scratch = {0};
  AsPort ports[2] = {0};
  int *kept = &space->kept[root];
  if (b->stored_apart[root] && !value->tally)
    *kept = add_shared_copy(b, add_free_node(b, find_plain_domain(b, value->layouts, value->pin)),
                            root, *kept);
  else if (outlasts_phase && !manual && *kept == space->made[root])
    *kept = add_resharded_copy(b, root, *kept, &scratch);
  for (AsUse *use = first; use; use = as_space_next_use(space, use))
    if (manual)
      use->shared_copy = *kept;
    else if (use->shared_copy == AS_NONE)
      add_phase_copy(b, use, ports, &scratch);
  as_arena_release(&scratch);
}

// Each use repeats the views from its root, so a longer chain of them starts a new root.
enum { MOST_VIEWS = 16 };

int64_t as_space_cost(double seconds) {
  return isinf(seconds) ? AS_FORBIDDEN
                        : llround(fmin(seconds / AS_SECONDS_PER_COST, 0.1 * AS_FORBIDDEN));
}

const void *as_space_share(AsSpace *space, const void *array, int count, size_t size) {
  return as_map_insert(&space->arrays, space->arena, array, count * size, NULL)->key;
}

typedef struct {
  AsStrategies list;    // with shared arrays
  const int64_t *costs; // all 0
} OpClass;

static const AsOwned *find_owned(Builder *b, const AsOp *op) {
  for (int tensor = 0; tensor < as_rule_tensor_count(op->rule); tensor++) {
    int value = as_op_value(op, tensor);
    if (!b->owned[value])
      continue;
    AsOwned owned = {tensor,
                     as_layouts_get(b->graph->values[value].layouts, b->owned[value])->placement};
    return as_space_share(b->space, &owned, 1, sizeof owned);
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
  *list = *as_strategies_list(rule, b->spans[index], owned, b->ties, b->graph->machine);
  for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++)
    list->layouts[tensor] =
        (int32_t *)as_space_share(b->space, list->layouts[tensor], list->count, sizeof(int32_t));
  int64_t *costs = AS_NEW(b->arena, int64_t, list->count);
  class->costs = as_space_share(b->space, costs, list->count, sizeof *costs);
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
  return possible ? as_space_share(b->space, pinned, count, sizeof *pinned) : costs;
}

// Carries the layouts that a user wants of `value` back to its root.
static const int32_t *carry_to_root(Builder *b, int value, const int32_t *layouts, int count) {
  while (value != b->space->roots[value]) {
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
      entry->pointer = (void *)as_space_share(b->space, carried, count, sizeof *carried);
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
  AsSpace *space = b->space;
  use.root = space->roots[use.value];
  use.rooted = (AsPort){use.wanted.node, carry_to_root(b, use.value, use.wanted.layouts,
                                                       as_space_strategy_count(space, use.wanted))};
  use.next = use.shared_copy = AS_NONE;
  use.manual = use.output == AS_NONE ? manual_axes(b->graph, use.root, use.time - 1) : 0;
  int index = space->uses.count;
  if (space->first_uses[use.root] == AS_NONE)
    space->first_uses[use.root] = index;
  else
    space->uses.items[b->last_uses[use.root]].next = index;
  b->last_uses[use.root] = index;
  *AS_PUSH(b->arena, &space->uses) = use;
}

static void add_op(Builder *b, int index) {
  AsSpace *space = b->space;
  const AsOp *op = &b->graph->ops[index];
  bool follows = as_op_follows(b->graph, index);
  const OpClass *class = find_op_class(b, follows ? op->partner : index);
  const AsStrategies *list = space->strategies[index] = &class->list;
  int node = space->op_nodes[index] = follows
                                          ? space->op_nodes[op->partner]
                                          : add_node(b, (AsProblemNode){list->count, class->costs});
  for (int tensor = 0; tensor < as_rule_tensor_count(op->rule); tensor++) {
    int value = as_op_value(op, tensor);
    AsPort port = {node, list->layouts[tensor]};
    if (tensor < op->rule->operand_count) {
      add_use(b, (AsUse){.value = value, .time = index + 1, op->backward, op->loop, AS_NONE, port});
      continue;
    }
    space->made[value] = space->kept[value] = add_shared_copy(b, port, value, AS_NONE);
    const int64_t **costs = &space->nodes.items[node].costs;
    if (b->graph->values[value].pin != AS_NONE)
      *costs = apply_pin(b, *costs, port.layouts, list->count, value);
  }
}

static void add_output(Builder *b, int index, int time) {
  const AsOutput *output = &b->graph->outputs[index];
  const AsValue *value = &b->graph->values[output->value];
  AsPort port = output->argument != AS_NONE && output->pin == AS_NONE
                    ? b->space->shared_copies.items[b->space->made[output->argument]].port
                    : add_free_node(b, find_plain_domain(b, value->layouts, output->pin));
  bool backward = value->op != AS_NONE && b->graph->ops[value->op].backward;
  add_use(b, (AsUse){.value = output->value, .time = time, backward, {0}, index, port});
}

// Sets each value's root and parameter. Returns for each root the passes that use it, as bits.
// A use in a loop counts as both, since a copy may as well be kept for the next trip.
static uint8_t *find_roots(Builder *b) {
  const AsGraph *graph = b->graph;
  uint8_t *passes = AS_NEW(b->arena, uint8_t, graph->value_count);
  uint8_t *depths = AS_NEW(b->arena, uint8_t, graph->value_count);
  int *roots = b->space->roots;
  int *parameters = b->space->parameters;
  for (int value = 0; value < graph->value_count; value++) {
    roots[value] = value;
    if (value < graph->argument_count && graph->arguments[value].role == AS_PARAMETER)
      parameters[value] = value;
  }
  for (const AsOp *op = graph->ops; op < graph->ops + graph->op_count; op++) {
    if (op->rule->effect == AS_REARRANGES && graph->values[op->first_result].pin == AS_NONE &&
        depths[op->operands[0]] < MOST_VIEWS) {
      roots[op->first_result] = roots[op->operands[0]];
      depths[op->first_result] = depths[op->operands[0]] + 1;
    } else {
      for (int i = 0; i < op->rule->operand_count; i++)
        passes[roots[op->operands[i]]] |= op->loop.number ? 3 : 1 << op->backward;
    }
    if (as_rule_is_cast(op->rule) || as_op_takes_layer(op))
      parameters[op->first_result] = parameters[roots[op->operands[0]]];
  }
  return passes;
}

static int *new_indices(AsArena *arena, int count) {
  return memset(AS_NEW(arena, int, count), AS_NONE, count * sizeof(int));
}

static void find_loops(AsSpace *space) {
  const AsOp *ops = space->graph->ops;
  int count = space->graph->op_count;
  int *starts = space->loop_starts = AS_NEW(space->arena, int, count + 1);
  int *ends = space->loop_ends = AS_NEW(space->arena, int, count + 1);
  for (int time = 1; time <= count; time++) {
    const AsOp *op = &ops[time - 1], *last = &ops[AS_MAX(time - 2, 0)];
    bool together = op->loop.number || (op->border == AS_RECEIVES && last->border == AS_RECEIVES);
    starts[time] =
        together && time > 1 && last->loop.number == op->loop.number ? starts[time - 1] : time;
  }
  for (int time = count; time > 0; time--)
    ends[time] = time < count && starts[time + 1] == starts[time] ? ends[time + 1] : time;
}

AsSpace *as_space_create(const AsGraph *graph, int64_t limit_bytes, AsArena *arena) {
  AsSpace *space = AS_NEW(arena, AsSpace, 1);
  *space = (AsSpace){.graph = graph,
                     .arena = arena,
                     .start_seconds = as_clock_seconds(),
                     .roots = new_indices(arena, graph->value_count),
                     .made = new_indices(arena, graph->value_count),
                     .kept = new_indices(arena, graph->value_count),
                     .first_uses = new_indices(arena, graph->value_count),
                     .parameters = new_indices(arena, graph->value_count),
                     .op_nodes = new_indices(arena, graph->op_count),
                     .strategies = AS_NEW(arena, const AsStrategies *, graph->op_count)};
  Builder b = {space,
               graph,
               arena,
               as_graph_spread_spans(graph, arena),
               .ties = as_graph_tie_axes(graph),
               .owned = as_graph_spread_owners(graph, arena),
               .last_uses = new_indices(arena, graph->value_count),
               .stored_apart = AS_NEW(arena, bool, graph->value_count)};

  find_loops(space);
  const uint8_t *passes = find_roots(&b);
  for (int i = 0; i < graph->argument_count; i++)
    add_argument(&b, i, graph->arguments[i].role == AS_PARAMETER && passes[i] == 3);

  int *first_outputs = new_indices(arena, graph->op_count + 1); // by time
  int *next_outputs = new_indices(arena, graph->output_count);
  for (int i = graph->output_count - 1; i >= 0; i--) {
    int time = space->loop_ends[graph->values[graph->outputs[i].value].op + 1];
    next_outputs[i] = first_outputs[time];
    first_outputs[time] = i;
  }
  for (int time = 0; time <= graph->op_count; time++) {
    const AsOp *op = time ? &graph->ops[time - 1] : NULL;
    if (op &&
        (op->rule->effect != AS_REARRANGES || space->roots[op->first_result] == op->first_result))
      add_op(&b, time - 1);
    for (int i = first_outputs[time]; i != AS_NONE; i = next_outputs[i])
      add_output(&b, i, time);
  }
  for (int value = 0; value < graph->value_count; value++)
    if (space->roots[value] == value)
      add_shared_copies(&b, value);
  as_space_apply_tags(space);
  as_space_list_edges(space);
  AsShares shares = as_space_usual_shares(space);
  space->problem = as_space_price(space, &shares);
  space->problem.limit_bytes = limit_bytes;
  as_space_list_usages(space, NULL, &space->problem);
  return space;
}
