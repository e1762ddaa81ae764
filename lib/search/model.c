// Lists the nodes and uses of a graph. Repeated blocks need no special care here: every
// array is cached by what it derives from, so alike ops share theirs.

#include "lib/search/builder.h"

#include <math.h>
#include <string.h>

// Each use repeats the views from its root, so a longer chain of them starts a new root.
enum { MOST_VIEWS = 16 };

int64_t as_model_cost(double seconds) {
  return isinf(seconds) ? AS_FORBIDDEN
                        : llround(fmin(seconds / AS_SECONDS_PER_COST, 0.1 * AS_FORBIDDEN));
}

const void *as_model_share(AsModel *model, const void *array, int count, size_t size) {
  return as_map_insert(&model->arrays, model->arena, array, count * size, NULL)->key;
}

typedef struct {
  AsStrategies list; // with shared arrays
  const int64_t *costs;
} OpClass;

static const AsOwned *find_owned(AsModelBuilder *b, const AsOp *op) {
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

static const OpClass *find_op_class(AsModelBuilder *b, int index) {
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
  *list = *as_strategies_list_for(rule, b->spans[index], owned, b->ties, b->graph->machine);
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
static const int64_t *apply_pin(AsModelBuilder *b, const int64_t *costs, const int32_t *layouts,
                                int count, int value) {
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
static const int32_t *carry_to_root(AsModelBuilder *b, int value, const int32_t *layouts,
                                    int count) {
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

static void add_use(AsModelBuilder *b, AsUse use) {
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

static void add_op(AsModelBuilder *b, int index) {
  AsModel *model = b->model;
  const AsOp *op = &b->graph->ops[index];
  const OpClass *class = find_op_class(b, index);
  const AsStrategies *list = model->strategies[index] = &class->list;
  int node = model->op_nodes[index] =
      as_model_add_node(b, (AsProblemNode){list->count, class->costs});
  for (int tensor = 0; tensor < as_rule_tensor_count(op->rule); tensor++) {
    int value = as_op_value(op, tensor);
    AsPort port = {node, list->layouts[tensor]};
    if (tensor < op->rule->operand_count) {
      add_use(b, (AsUse){.value = value, .time = index + 1, op->backward, AS_NONE, port});
      continue;
    }
    model->made[value] = model->kept[value] = as_model_add_holder(b, port, value, AS_NONE);
    const int64_t **costs = &model->nodes.items[node].costs;
    if (b->graph->values[value].pin != AS_NONE)
      *costs = apply_pin(b, *costs, port.layouts, list->count, value);
  }
}

static void add_output(AsModelBuilder *b, int index) {
  const AsOutput *output = &b->graph->outputs[index];
  const AsValue *value = &b->graph->values[output->value];
  AsPort port = output->argument != AS_NONE && output->pin == AS_NONE
                    ? b->model->holders.items[b->model->made[output->argument]].port
                    : as_model_add_free_node(b, as_domain_of_edge(b, value->layouts, output->pin));
  bool backward = value->op != AS_NONE && b->graph->ops[value->op].backward;
  add_use(b, (AsUse){.value = output->value, .time = value->op + 1, backward, index, port});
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
static uint8_t *find_roots(AsModelBuilder *b) {
  const AsGraph *graph = b->graph;
  uint8_t *passes = AS_NEW(b->arena, uint8_t, graph->value_count);
  uint8_t *depths = AS_NEW(b->arena, uint8_t, graph->value_count);
  int *roots = b->model->roots;
  int *parameters = b->model->parameters;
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
        passes[roots[op->operands[i]]] |= 1 << op->backward;
    }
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
  AsModelBuilder b = {model,
                      graph,
                      arena,
                      as_graph_spread_spans(graph, arena),
                      .ties = as_graph_tie_axes(graph),
                      .owned = as_graph_spread_owners(graph, arena),
                      .last_uses = new_indices(arena, graph->value_count),
                      .stored_apart = AS_NEW(arena, bool, graph->value_count)};

  const uint8_t *passes = find_roots(&b);
  for (int i = 0; i < graph->argument_count; i++)
    as_model_add_argument(&b, i, graph->arguments[i].role == AS_PARAMETER && passes[i] == 3);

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
      as_model_add_holders(&b, value);
  as_model_apply_tags(model);
  return model;
}
