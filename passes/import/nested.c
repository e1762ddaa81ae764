// Inlines the graphs that higher-order ops hold. A wrapper becomes its ops. A `cond` becomes both
// of its branches and a `where` for each result, so that every rank runs the same collectives.

#include "passes/import/graph.h"

#include <string.h>

static const char loop_hint[] = "select with torch.where, or use a Python loop of fixed length";

typedef struct {
  AsPt2Scope *outer;
  AsPt2Origin origin;
  const AsJson *inputs, *results;
} Call;

static const AsJson *input_value(const Call *c, int index) {
  return index < c->inputs->count ? as_json_get(&c->inputs->items[index], "arg") : NULL;
}

// Other scalars need no passing, as each graph records its own.
static bool needs_passing(const AsPt2Scope *scope, const AsJson *name) {
  return as_json_get(name, "as_tensor") || as_json_get(name, "as_tensors") ||
         as_pt2_scope_is_dynamic(scope, name);
}

// Appends the graph that is input `position`. Its outputs are then names of `inner`.
static const AsJson *inline_graph(const Call *c, int position, const AsPt2Arg *operands, int count,
                                  AsPt2Scope *inner) {
  AsPt2Program *p = c->outer->p;
  const AsJson *graph =
      as_pt2_field(p, as_json_get(input_value(c, position), "as_graph"), "graph", AS_JSON_OBJECT);
  const AsJson *inputs = as_pt2_field(p, graph, "inputs", AS_JSON_ARRAY);
  const AsJson *outputs = as_pt2_field(p, graph, "outputs", AS_JSON_ARRAY);
  if (!inputs || !outputs || !as_pt2_scope_open(inner, p, graph))
    return NULL;
  if (inputs->count != count) {
    as_pt2_report(p, NULL, "it passes %d values to a graph of %d inputs", count, inputs->count);
    return NULL;
  }
  for (int i = 0; i < count; i++)
    if (!as_pt2_scope_bind(inner, &inputs->items[i], &operands[i]))
      return NULL;
  if (!as_pt2_read_nodes(inner, graph))
    return NULL;
  as_pt2_set_subject(p, "node", c->origin.name);
  return outputs;
}

static bool read_output(const Call *c, AsPt2Scope *inner, const AsJson *outputs, int index,
                        AsPt2Arg *value) {
  if (index >= outputs->count)
    return as_pt2_error(inner->p, "it takes %d values from a graph of %d outputs",
                        c->results->count, outputs->count);
  return as_pt2_scope_read(inner, &outputs->items[index], value);
}

static bool call_graph(const Call *c, int position, const AsPt2Arg *operands, int count) {
  AsPt2Scope inner;
  const AsJson *outputs = inline_graph(c, position, operands, count, &inner);
  for (int i = 0; outputs && i < c->results->count; i++) {
    const AsJson *result = &c->results->items[i];
    AsPt2Arg value;
    if (needs_passing(c->outer, result) && (!read_output(c, &inner, outputs, i, &value) ||
                                            !as_pt2_scope_bind(c->outer, result, &value)))
      return false;
  }
  return outputs != NULL;
}

static bool read_wrapper(const Call *c, int position, int first_operand) {
  AsPt2Arg *operands = AS_NEW(&c->outer->p->arena, AsPt2Arg, c->inputs->count);
  int count = 0;
  for (int i = first_operand; i < c->inputs->count && !as_pt2_is_keyword(&c->inputs->items[i]);
       i++, count++)
    if (needs_passing(c->outer, input_value(c, i)) &&
        !as_pt2_scope_read(c->outer, input_value(c, i), &operands[count]))
      return false;
  return call_graph(c, position, operands, count);
}

// Returns a 0-D tensor of bool.
static AsPt2Tensor *read_condition(const Call *c, AsPt2Tensor *value) {
  AsPt2Program *p = c->outer->p;
  if (!as_json_get(input_value(c, 0), "as_tensor"))
    value = as_pt2_append_number(p, value, c->origin);
  else if (value->rank > 0)
    value = as_pt2_append_with_list(p, "aten.reshape", c->origin,
                                    &(AsPt2Tensor){.dtype = value->dtype}, value, "shape", NULL);
  return as_pt2_append_cast(p, value, AS_BOOL, c->origin);
}

// A write in the branch that is not taken must not be seen, so any write to an operand is refused.
static void protect_operands(const Call *c, const AsPt2Arg *operands) {
  for (AsPt2Arg *operand = operands->items; operand < operands->items + operands->count;
       operand++) {
    const AsPt2Tensor *traced = as_pt2_is_tensor(operand) ? operand->tensor : NULL;
    if (!traced || !traced->strides)
      continue;
    operand->name = "self";
    operand->tensor = as_pt2_append(c->outer->p, "aten.alias", c->origin, traced, operand, 1);
    operand->tensor->strides = traced->strides;
    operand->tensor->offset = traced->offset;
    operand->tensor->read_only = true;
  }
}

// `args` are the condition and the two branches' values.
static bool select_result(const Call *c, const AsJson *name, AsPt2Arg *args) {
  AsPt2Program *p = c->outer->p;
  if (!as_pt2_is_tensor(&args[1]) || !as_pt2_is_tensor(&args[2]) || args[1].tensor->dynamic ||
      !as_pt2_same_shape(args[1].tensor, args[2].tensor) || !as_json_get(name, "as_tensor"))
    return as_pt2_refuse(p, "pad them to one shape",
                         "the branches of a cond must return tensors of the same fixed sizes");
  AsPt2Arg result;
  if (!as_pt2_scope_define(c->outer, name, &result))
    return false;
  as_pt2_append(p, "aten.where.self", c->origin, result.tensor, args, 3);
  p->nodes.items[p->nodes.count - 1]->results[0] = result.tensor;
  return true;
}

static bool read_cond(const Call *c) {
  enum { IF_TRUE = 1, IF_FALSE = 2, OPERANDS = 3 };
  AsPt2Program *p = c->outer->p;
  AsPt2Arg condition, operands;
  if (!as_pt2_scope_read(c->outer, input_value(c, 0), &condition) ||
      !as_pt2_scope_read(c->outer, input_value(c, OPERANDS), &operands))
    return false;
  if (operands.kind != AS_PT2_LIST ||
      (condition.kind != AS_PT2_BOOL && !as_pt2_is_tensor(&condition)))
    return as_pt2_error(p, "a cond takes a condition, two graphs and a list");
  if (condition.kind == AS_PT2_BOOL)
    return call_graph(c, condition.integer ? IF_TRUE : IF_FALSE, operands.items, operands.count);

  AsPt2Arg args[] = {as_pt2_tensor_arg("condition", read_condition(c, condition.tensor)),
                     {.name = "self"},
                     {.name = "other"}};
  protect_operands(c, &operands);
  AsPt2Scope if_true, if_false;
  const AsJson *trues = inline_graph(c, IF_TRUE, operands.items, operands.count, &if_true);
  const AsJson *falses =
      trues ? inline_graph(c, IF_FALSE, operands.items, operands.count, &if_false) : NULL;
  for (int i = 0; falses && i < c->results->count; i++) {
    const AsJson *result = &c->results->items[i];
    if (needs_passing(c->outer, result) &&
        (!read_output(c, &if_true, trues, i, &args[IF_TRUE]) ||
         !read_output(c, &if_false, falses, i, &args[IF_FALSE]) || !select_result(c, result, args)))
      return false;
  }
  return falses != NULL;
}

bool as_pt2_read_higher_order(AsPt2Scope *scope, const char *op, AsPt2Origin origin,
                              const AsJson *inputs, const AsJson *outputs) {
  static const struct {
    const char *op;
    int graph, first_operand; // positions among the arguments
  } wrappers[] = {
      {"wrap_with_set_grad_enabled", 1, 2}, {"wrap_with_autocast", 4, 5}, {"wrap", 0, 1},
      {"tag_activation_checkpoint", 0, 1},  {"invoke_subgraph", 0, 2},
  };
  AsPt2Program *p = scope->p;
  Call c = {scope, origin, inputs, outputs};
  if (strcmp(op, "wrap_with_autocast") == 0) {
    const AsJson *enabled = as_json_get(input_value(&c, 2), "as_bool");
    if (!as_json_is(enabled, AS_JSON_BOOL) || enabled->boolean)
      return as_pt2_refuse(p, "make them explicit with program.run_decompositions({})",
                           "the casts of an autocast region are not in the graph");
  }
  for (int i = 0; i < AS_COUNT(wrappers); i++)
    if (strcmp(op, wrappers[i].op) == 0)
      return read_wrapper(&c, wrappers[i].graph, wrappers[i].first_operand);
  if (strcmp(op, "cond") == 0)
    return read_cond(&c);
  if (strstr(op, "while_loop") || strstr(op, "scan") || strstr(op, "map"))
    return as_pt2_refuse(p, loop_hint, "loops (%s) are not supported", op);
  return as_pt2_error(p, "the higher-order op '%s' is not supported", op);
}
