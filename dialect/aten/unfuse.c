// Going forward, a product is fused if all that uses it cuts its columns into unequal parts, and
// the largest becomes heads. Going backward, gradients of just such parts are joined again, by a
// `cat` or as a sum of padded slices. They are followed through views, and each product or sum that
// they reach takes them one by one. The new ops stand beside the old, which are left without users.

#include "dialect/aten/unfuse.h"

#include "dialect/aten/rewrite.h"
#include "dialect/autoshard/sizes.h"

enum { MOST_PARTS = 8, MOST_VIEWS = 4 };

typedef struct {
  int64_t start, size;
  MlirValue value;
  int number; // of that value in the graph, where a product's result is cut
} Part;

// Stretches of one dimension of a tensor, in order.
typedef struct {
  int count, dim;
  Part items[MOST_PARTS];
} Parts;

typedef struct {
  const AsGraph *graph;
  const MlirOperation *ops;
  MlirValue *values; // the graph's, or what has replaced them
  AsArena arena;
  AS_LIST(int) * users; // by value
  AS_LIST(Parts) fused; // how each product was cut
  const Parts **joined; // by value: what it is made of, or NULL
} Unfuser;

static const AsShape *shape_of(const Unfuser *u, int value) {
  return &u->graph->values[value].layouts->shape;
}

static int64_t width_of(const Unfuser *u, int value) {
  const AsShape *shape = shape_of(u, value);
  return shape->rank > 0 ? shape->sizes[shape->rank - 1] : 0;
}

static bool is(const Unfuser *u, int index, const char *names) {
  return !u->graph->ops[index].no_rule && !u->graph->ops[index].border &&
         !as_op_has(u->ops[index], AS_ATTR_PLACEMENT) && as_aten_is_among(u->ops[index], names);
}

static bool keeps_columns(const Unfuser *u, int index) {
  const AsOp *op = &u->graph->ops[index];
  return is(u, index, "view _unsafe_view reshape") &&
         width_of(u, op->operands[0]) == width_of(u, op->first_result);
}

static bool is_on_columns(const Unfuser *u, int index) {
  int rank = shape_of(u, u->graph->ops[index].first_result)->rank;
  return as_aten_dim(u->ops[index], "dim", 0, rank) == rank - 1 &&
         as_aten_integer(u->ops[index], "step", 1) == 1 &&
         !as_attribute_has_formula(as_op_get(u->ops[index], "start"));
}

// Fails if the part overlaps another, or is one too many.
static bool add_part(Parts *parts, Part part) {
  int at = 0;
  while (at < parts->count && parts->items[at].start + parts->items[at].size <= part.start)
    at++;
  if (parts->count == MOST_PARTS || part.size <= 0 ||
      (at < parts->count && parts->items[at].start < part.start + part.size))
    return false;
  memmove(&parts->items[at + 1], &parts->items[at], (size_t)(parts->count++ - at) * sizeof part);
  parts->items[at] = part;
  return true;
}

static int64_t find_start(MlirOperation slice, int64_t width) {
  int64_t start = as_aten_integer(slice, "start", 0);
  return start < 0 ? AS_MAX(start + width, 0) : start;
}

// The type of a value, with another size in one dimension.
static MlirType resized(const Unfuser *u, int value, int dim, int64_t size) {
  AsShape shape = *shape_of(u, value);
  shape.sizes[dim < 0 ? shape.rank - 1 : dim] = size;
  return as_type_of_coded_shape(mlirValueGetType(u->values[value]), &u->graph->machine->sizes,
                                &shape);
}

static void set_integer(MlirOperation op, const char *name, int64_t value) {
  as_op_set(op, name, as_integer_attribute(mlirOperationGetContext(op), value));
}

static MlirValue add_slice(Unfuser *u, int index, int value, int dim, Part part) {
  MlirOperation slice =
      as_aten_add_beside(u->ops[index], "aten.slice.Tensor", 1, &u->values[value], 1,
                         (MlirType[]){resized(u, value, dim, part.size)}, &u->arena);
  set_integer(slice, "dim", dim);
  set_integer(slice, "start", part.start);
  set_integer(slice, "end", part.start + part.size);
  return mlirOperationGetResult(slice, 0);
}

// Repeats an op with another operand. Unless `size` is 0, that is what its result has in `dim`.
static MlirOperation repeat(Unfuser *u, int index, int operand, MlirValue value, int dim,
                            int64_t size) {
  const AsOp *op = &u->graph->ops[index];
  MlirValue *operands = AS_NEW(&u->arena, MlirValue, op->rule->operand_count);
  for (int i = 0; i < op->rule->operand_count; i++)
    operands[i] = i == operand ? value : u->values[op->operands[i]];
  AsBuilder builder = as_builder_before(u->ops[index], &u->arena);
  MlirOperation copy = as_builder_clone(&builder, u->ops[index], operands);
  if (size)
    mlirValueSetType(mlirOperationGetResult(copy, 0), resized(u, op->first_result, dim, size));
  return copy;
}

static MlirValue repeat_view(Unfuser *u, int index, Part part) {
  MlirOperation view = repeat(u, index, 0, part.value, -1, part.size);
  const char *name = as_op_has(view, "size") ? "size" : "shape";
  MlirAttribute old = as_op_get(view, name), sizes[AS_MAX_DIMS];
  int count = AS_MIN(as_attribute_count(old), AS_MAX_DIMS);
  for (int i = 0; i < count; i++)
    sizes[i] = i + 1 < count ? mlirArrayAttrGetElement(old, i)
                             : as_integer_attribute(mlirOperationGetContext(view), part.size);
  as_op_set(view, name, mlirArrayAttrGet(mlirOperationGetContext(view), count, sizes));
  return mlirOperationGetResult(view, 0);
}

static void replace(Unfuser *u, int value, MlirValue by) {
  mlirValueReplaceAllUsesOfWith(u->values[value], by);
  u->values[value] = by;
}

static bool becomes_heads(const Unfuser *u, int value) {
  for (int i = 0; i < u->users[value].count; i++) {
    int user = u->users[value].items[i];
    if (user != AS_NONE && u->graph->ops[user].rule->reshapes &&
        width_of(u, u->graph->ops[user].first_result) < width_of(u, value))
      return true;
  }
  return false;
}

// Lists the parts into which all its users cut a value.
static bool find_cuts(const Unfuser *u, int value, Parts *parts) {
  int64_t total = 0;
  for (int i = 0; i < u->users[value].count; i++) {
    int user = u->users[value].items[i];
    if (user == AS_NONE ||
        !is(u, user, "slice.Tensor narrow split_with_sizes split.sizes split.Tensor") ||
        !is_on_columns(u, user))
      return false;
    const AsOp *op = &u->graph->ops[user];
    int64_t start = find_start(u->ops[user], width_of(u, value));
    for (int part = op->first_result; part < as_op_end_of_results(op);
         start += width_of(u, part++)) {
      if (!add_part(parts, (Part){start, width_of(u, part), u->values[part], part}))
        return false;
      total += width_of(u, part);
    }
  }
  int largest = 0;
  for (int i = 0; i < parts->count; i++)
    largest = parts->items[i].size > parts->items[largest].size ? i : largest;
  return parts->count > 1 && total == width_of(u, value) &&
         parts->items[largest].size * parts->count > total &&
         becomes_heads(u, parts->items[largest].number);
}

static void cut_product(Unfuser *u, int index) {
  const AsOp *op = &u->graph->ops[index];
  int views[MOST_VIEWS], view_count = 0, value = op->first_result;
  int weight = op->rule->row_operand, bias = weight > 1                    ? 0
                                             : op->rule->operand_count > 2 ? 2
                                                                           : AS_NONE;
  for (int *user; view_count < MOST_VIEWS && u->users[value].count == 1 &&
                  *(user = u->users[value].items) != AS_NONE && keeps_columns(u, *user);
       value = u->graph->ops[*user].first_result)
    views[view_count++] = *user;
  Parts parts = {0};
  if (as_rule_varies(op->rule, width_of(u, value)) || !find_cuts(u, value, &parts) ||
      (bias != AS_NONE && (shape_of(u, op->operands[bias])->rank != 1 ||
                           width_of(u, op->operands[bias]) != width_of(u, value))))
    return;
  *AS_PUSH(&u->arena, &u->fused) = parts;
  for (int i = 0; i < parts.count; i++) {
    Part part = parts.items[i];
    MlirValue terms =
        bias == AS_NONE ? part.value : add_slice(u, index, op->operands[bias], 0, part);
    MlirValue slice = add_slice(u, index, op->operands[weight], !is(u, index, "linear"), part);
    MlirOperation product = repeat(u, index, weight, slice, -1, part.size);
    if (bias != AS_NONE)
      mlirOperationSetOperand(product, bias, terms);
    part.value = mlirOperationGetResult(product, 0);
    for (int j = 0; j < view_count; j++)
      part.value = repeat_view(u, views[j], part);
    replace(u, part.number, part.value);
  }
}

static bool was_fused(const Unfuser *u, const Parts *parts, int value) {
  for (const Parts *known = u->fused.items; parts && known < u->fused.items + u->fused.count;
       known++) {
    const Part *last = &known->items[known->count - 1];
    bool same = known->count == parts->count &&
                last->start + last->size == shape_of(u, value)->sizes[parts->dim];
    for (int i = 0; same && i < parts->count; i++)
      same = known->items[i].size == parts->items[i].size;
    if (same)
      return true;
  }
  return false;
}

// Notes the parts of the op's result, if it joins some or passes them on.
static bool follow_parts(Unfuser *u, int index, Parts *parts) {
  const AsOp *op = &u->graph->ops[index];
  int first = op->operands[0];
  const Parts *source = u->joined[first];
  parts->dim = shape_of(u, op->first_result)->rank - 1;
  if (is(u, index, "slice_backward") && is_on_columns(u, index))
    return add_part(parts, (Part){find_start(u->ops[index], width_of(u, op->first_result)),
                                  width_of(u, first), u->values[first]});
  bool ok = is(u, index, "cat") && is_on_columns(u, index);
  for (int64_t i = 0, start = 0; ok && i < op->rule->operand_count;
       start += width_of(u, op->operands[i++]))
    ok = add_part(parts, (Part){start, width_of(u, op->operands[i]), u->values[op->operands[i]]});
  if (ok || !source)
    return ok;
  if (is(u, index, "add.Tensor") && op->rule->operand_count == 2 &&
      !as_op_has(u->ops[index], "alpha")) {
    const Parts *other = u->joined[op->operands[1]];
    ok = other && source->dim == parts->dim && other->dim == parts->dim &&
         u->graph->values[first].layouts == u->graph->values[op->operands[1]].layouts;
    *parts = *source;
    for (int i = 0; ok && i < other->count; i++)
      ok = add_part(parts, other->items[i]);
    return ok;
  }
  bool turns = is(u, index, "t") && parts->dim == 1;
  if (!was_fused(u, source, first) ||
      !(turns || (keeps_columns(u, index) && source->dim == shape_of(u, first)->rank - 1)))
    return false;
  int dim = turns ? !source->dim : parts->dim;
  *parts = *source;
  parts->dim = dim;
  for (Part *part = parts->items; part < parts->items + parts->count; part++)
    part->value = turns
                      ? mlirOperationGetResult(repeat(u, index, 0, part->value, dim, part->size), 0)
                      : repeat_view(u, index, *part);
  return true;
}

// For a product or a sum that keeps the parts apart, in `dim` of its result.
static void join_results(Unfuser *u, int index, int operand, int dim) {
  const AsOp *op = &u->graph->ops[index];
  const Parts *parts = u->joined[op->operands[operand]];
  MlirContext context = mlirOperationGetContext(u->ops[index]);
  MlirValue results[MOST_PARTS];
  MlirAttribute references[MOST_PARTS];
  for (int i = 0; i < parts->count; i++) {
    results[i] = mlirOperationGetResult(
        repeat(u, index, operand, parts->items[i].value, dim, parts->items[i].size), 0);
    references[i] = mlirIntegerAttrGet(mlirIndexTypeGet(context), i);
  }
  MlirOperation cat =
      as_aten_add_beside(u->ops[index], "aten.cat", parts->count, results, 1,
                         (MlirType[]){mlirValueGetType(u->values[op->first_result])}, &u->arena);
  as_op_set(cat, "tensors", mlirArrayAttrGet(context, parts->count, references));
  set_integer(cat, "dim", dim);
  replace(u, op->first_result, mlirOperationGetResult(cat, 0));
}

// For a product that sums over the parts.
static void add_results(Unfuser *u, int index) {
  const AsOp *op = &u->graph->ops[index];
  const Parts *parts = u->joined[op->operands[0]];
  MlirType type = mlirValueGetType(u->values[op->first_result]);
  MlirValue terms[2] = {0};
  for (int i = 0; i < parts->count; i++) {
    MlirValue slice = add_slice(u, index, op->operands[1], 0, parts->items[i]);
    MlirOperation product = repeat(u, index, 0, parts->items[i].value, 0, 0);
    mlirOperationSetOperand(product, 1, slice);
    terms[i > 0] = mlirOperationGetResult(product, 0);
    if (i > 0)
      terms[0] = mlirOperationGetResult(
          as_aten_add_beside(u->ops[index], "aten.add.Tensor", 2, terms, 1, &type, &u->arena), 0);
  }
  replace(u, op->first_result, terms[0]);
}

static void take_parts(Unfuser *u, int index) {
  const AsOp *op = &u->graph->ops[index];
  bool multiplies = is(u, index, "mm") && op->rule->operand_count == 2;
  for (int side = 0; side <= multiplies; side++) {
    const Parts *parts = u->joined[op->operands[side]];
    if (!was_fused(u, parts, op->operands[side]))
      continue;
    if (multiplies && parts->dim == side)
      join_results(u, index, side, side);
    else if (multiplies && side == 0)
      add_results(u, index);
    else if (is(u, index, "sum.dim_IntList") && parts->dim == 1 &&
             as_aten_dims(u->ops[index], "dim", 2) == 1 && shape_of(u, op->operands[0])->rank == 2)
      join_results(u, index, 0, shape_of(u, op->first_result)->rank - 1);
    return;
  }
}

bool as_aten_unfuse(MlirOperation function, const AsGraph *graph, const MlirOperation *ops,
                    const MlirValue *values) {
  Unfuser u = {graph, ops};
  u.values = as_arena_copy(&u.arena, values, (size_t)graph->value_count, sizeof *values);
  u.users = as_arena_alloc(&u.arena, (size_t)graph->value_count, sizeof *u.users);
  u.joined = AS_NEW(&u.arena, const Parts *, graph->value_count);
  for (int index = 0; index < graph->op_count; index++)
    for (int i = 0; i < graph->ops[index].rule->operand_count; i++)
      *AS_PUSH(&u.arena, &u.users[graph->ops[index].operands[i]]) = index;
  for (int i = 0; i < graph->output_count; i++)
    *AS_PUSH(&u.arena, &u.users[graph->outputs[i].value]) = AS_NONE;
  for (int index = 0; index < graph->op_count; index++) {
    const AsOp *op = &graph->ops[index];
    if (op->loop.number || op->rule->operand_count == 0 || op->rule->result_count != 1)
      continue;
    if (op->rule->row_operand && is(&u, index, "mm addmm linear") &&
        (!op->backward || op->recomputes))
      cut_product(&u, index);
    if (!op->backward || u.fused.count == 0)
      continue;
    Parts parts = {0};
    if (follow_parts(&u, index, &parts))
      u.joined[op->first_result] = as_arena_copy(&u.arena, &parts, 1, sizeof parts);
    else
      take_parts(&u, index);
  }
  bool any = u.fused.count > 0;
  if (any) {
    as_aten_remove_unused(function, &u.arena);
    as_op_set(function, AS_ATTR_UNFUSED, mlirUnitAttrGet(mlirOperationGetContext(function)));
  }
  as_arena_release(&u.arena);
  return any;
}
