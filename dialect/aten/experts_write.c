// A sorted value becomes up to two: a *plain* one in the tokens' own order, and a *routed* one.
// Only the products, and the elementwise ops between them, work on routed values. All else is done
// to the plain ones, before they leave or after they are back, so that the least travels. The new
// ops stand beside the old, which are then left without users.

#include "dialect/aten/experts.h"
#include "dialect/aten/microbatch/microbatch.h"
#include "dialect/aten/rewrite.h"

typedef struct {
  AsSorts sorts;
  const AsGraph *graph;
  AsArena arena;
  MlirValue *values;         // the graph's, or what has replaced them
  MlirValue *plain, *routed; // by value
  MlirOperation *routes;     // by sort
  bool *stays_routed;        // by op
  int index;                 // of the op that is being rewritten
} Writer;

static bool is_rewritten(const Writer *w, int index) {
  const AsSortedOp *op = &w->sorts.ops[index];
  return op->role != AS_APART && w->sorts.ops[op->sort].offsets != AS_NONE;
}

// Whether its local form is right on any number of rows.
static bool takes_any_rows(const Writer *w, int index) {
  const AsOp *op = &w->graph->ops[index];
  for (int tensor = 0; tensor < as_rule_tensor_count(op->rule); tensor++) {
    const AsSortedValue *value = &w->sorts.values[as_op_value(op, tensor)];
    if (value->kind == AS_SORTED ? value->dim != 0 || w->sorts.values[value->rows].dim != 0
                                 : tensor >= op->rule->operand_count)
      return false;
  }
  MlirOperation source = w->sorts.sources[index];
  if (as_aten_is_among(source, "split.Tensor split_with_sizes chunk slice.Tensor"))
    return op->rule->effect == AS_ALIASES; // and so it cuts the features
  const AsAtenRow *row = as_aten_find_row(as_op_name(source));
  return row && !row->localize && !row->kernel && !op->rule->random &&
         (row->describe == as_aten_pointwise ||
          as_aten_is_among(source, "add.Tensor sub.Tensor mul.Tensor div.Tensor _to_copy clone "
                                   "masked_fill.Scalar where.self cat"));
}

static void find_routed_ops(Writer *w) {
  const AsGraph *graph = w->graph;
  const AsSortedValue *values = w->sorts.values;
  bool *feeds = AS_NEW(&w->arena, bool, graph->value_count); // a product, by its `rows`
  for (int index = graph->op_count - 1; index >= 0; index--) {
    const AsOp *op = &graph->ops[index];
    AsSortedRole role = w->sorts.ops[index].role;
    for (int i = 0; role == AS_BY_ROW && i < op->rule->result_count; i++)
      w->stays_routed[index] |= feeds[op->first_result + i] && takes_any_rows(w, index);
    for (int i = 0;
         (w->stays_routed[index] || role >= AS_MULTIPLIES) && i < op->rule->operand_count; i++)
      if (values[op->operands[i]].kind == AS_SORTED)
        feeds[values[op->operands[i]].rows] = true;
  }
  bool *is_routed = AS_NEW(&w->arena, bool, graph->value_count);
  for (int index = 0; index < graph->op_count; index++) {
    const AsOp *op = &graph->ops[index];
    bool follows = false;
    for (int i = 0; i < op->rule->operand_count; i++)
      follows |=
          values[op->operands[i]].kind == AS_SORTED && is_routed[values[op->operands[i]].rows];
    w->stays_routed[index] &= follows;
    for (int i = 0; i < op->rule->result_count; i++)
      is_routed[op->first_result + i] =
          w->stays_routed[index] || w->sorts.ops[index].role == AS_MULTIPLIES;
  }
}

static MlirType type_of(const Writer *w, int value) {
  return mlirValueGetType(w->values[value]);
}

static MlirOperation mark_routed(MlirOperation op) {
  as_op_set(op, AS_ATTR_ROUTED, mlirUnitAttrGet(mlirOperationGetContext(op)));
  return op;
}

static MlirOperation add(Writer *w, const char *name, int operand_count, const MlirValue *operands,
                         int result_count, const MlirType *types) {
  return as_aten_add_beside(w->sorts.sources[w->index],
                            as_arena_format(&w->arena, AS_ATEN_ROUTED "%s", name), operand_count,
                            operands, result_count, types, &w->arena);
}

static MlirOperation add_move(Writer *w, const char *name, int value, MlirValue rows) {
  MlirOperation route = w->routes[w->sorts.values[value].sort];
  MlirValue operands[] = {rows, mlirOperationGetResult(route, 0), mlirOperationGetResult(route, 1)};
  return add(w, name, AS_COUNT(operands), operands, 1, (MlirType[]){type_of(w, value)});
}

static MlirValue find_plain(Writer *w, int value) {
  if (w->sorts.values[value].kind != AS_SORTED)
    return w->values[value];
  if (mlirValueIsNull(w->plain[value]))
    w->plain[value] = mlirOperationGetResult(add_move(w, "combine", value, w->routed[value]), 0);
  return w->plain[value];
}

static MlirValue find_routed(Writer *w, int value) {
  if (w->sorts.values[value].kind != AS_SORTED)
    return w->values[value];
  value = w->sorts.values[value].rows;
  if (mlirValueIsNull(w->routed[value]))
    w->routed[value] =
        mlirOperationGetResult(mark_routed(add_move(w, "dispatch", value, w->plain[value])), 0);
  return w->routed[value];
}

static void give(Writer *w, int value, MlirValue made, MlirValue *forms) {
  if (w->sorts.values[value].kind == AS_SORTED) {
    forms[value] = made;
    return;
  }
  mlirValueReplaceAllUsesOfWith(w->values[value], made);
  w->values[value] = made;
}

static void write_sort(Writer *w, const AsOp *op) {
  MlirValue numbers = find_plain(w, op->operands[0]);
  MlirType types[] = {type_of(w, as_op_end_of_results(op) - 1),
                      type_of(w, w->sorts.ops[w->index].offsets)};
  w->routes[w->index] = mark_routed(add(w, "route", 1, &numbers, AS_COUNT(types), types));
  w->plain[op->first_result] = numbers;
}

static void write_move(Writer *w, const AsOp *op, const AsSortedOp *move) {
  MlirValue rows = find_plain(w, move->source);
  if (move->repeats > 1) {
    MlirOperation repeat = add(w, move->role == AS_TAKES_ROWS ? "repeat" : "fold", 1, &rows, 1,
                               (MlirType[]){type_of(w, op->first_result)});
    as_op_set(repeat, "times",
              as_integer_attribute(mlirOperationGetContext(repeat), move->repeats));
    rows = mlirOperationGetResult(repeat, 0);
  }
  give(w, op->first_result, rows, w->plain);
}

static void write_product(Writer *w, const AsOp *op, const AsSortedOp *product) {
  MlirValue operands[] = {
      find_routed(w, op->operands[0]), {NULL}, mlirOperationGetResult(w->routes[product->sort], 1)};
  operands[1] = find_routed(w, op->operands[1]);
  MlirOperation made = add(w, product->role == AS_MULTIPLIES ? "mm" : "outer", AS_COUNT(operands),
                           operands, 1, (MlirType[]){type_of(w, op->first_result)});
  if (product->role == AS_MULTIPLIES)
    mark_routed(made);
  give(w, op->first_result, mlirOperationGetResult(made, 0), w->routed);
}

static void write_by_row(Writer *w, const AsOp *op) {
  bool is_routed = w->stays_routed[w->index];
  MlirValue *operands = AS_NEW(&w->arena, MlirValue, op->rule->operand_count);
  for (int i = 0; i < op->rule->operand_count; i++)
    operands[i] = (is_routed ? find_routed : find_plain)(w, op->operands[i]);
  AsBuilder builder = as_builder_before(w->sorts.sources[w->index], &w->arena);
  MlirOperation copy = as_builder_clone(&builder, w->sorts.sources[w->index], operands);
  if (is_routed)
    mark_routed(copy);
  for (int i = 0; i < op->rule->result_count; i++)
    give(w, op->first_result + i, mlirOperationGetResult(copy, i),
         is_routed ? w->routed : w->plain);
}

// Ops that only ask a sorted value for its type would keep it alive.
static void pass_types(Writer *w, const AsOp *op) {
  for (int i = 0; !op->border && i < op->rule->operand_count; i++) {
    const AsSortedValue *value = &w->sorts.values[op->operands[i]];
    if (value->kind == AS_SORTED && w->sorts.ops[value->sort].offsets != AS_NONE)
      as_op_set_input(w->sorts.sources[w->index], i, find_plain(w, op->operands[i]));
  }
}

static void rewrite(Writer *w) {
  const AsGraph *graph = w->graph;
  w->plain = AS_NEW(&w->arena, MlirValue, graph->value_count);
  w->routed = AS_NEW(&w->arena, MlirValue, graph->value_count);
  w->routes = AS_NEW(&w->arena, MlirOperation, graph->op_count);
  w->stays_routed = AS_NEW(&w->arena, bool, graph->op_count);
  find_routed_ops(w);
  for (; w->index < graph->op_count; w->index++) {
    const AsOp *op = &graph->ops[w->index];
    const AsSortedOp *known = &w->sorts.ops[w->index];
    if (!is_rewritten(w, w->index))
      pass_types(w, op);
    else if (known->role == AS_SORTS)
      write_sort(w, op);
    else if (known->role == AS_BY_ROW)
      write_by_row(w, op);
    else if (known->role >= AS_MULTIPLIES)
      write_product(w, op, known);
    else
      write_move(w, op, known);
  }
}

bool as_aten_route_tokens(MlirOperation function, const AsGraph *graph, const MlirOperation *ops,
                          const MlirValue *values) {
  Writer w = {{graph, ops}, graph};
  bool any = as_sorts_find(&w.sorts, &w.arena);
  if (any) {
    w.values = as_arena_copy(&w.arena, values, (size_t)graph->value_count, sizeof *values);
    rewrite(&w);
    as_aten_remove_unused(function, &w.arena);
    mark_routed(function);
  }
  as_arena_release(&w.arena);
  return any;
}
