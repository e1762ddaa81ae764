// The sizes of each op's results, from those of its operands. Ops that take sizes as operands also
// say how to drop one that turns out to be fixed.

#include "dialect/linalg/op.h"

#include <mlir-c/AffineExpr.h>
#include <mlir-c/AffineMap.h>
#include <mlir-c/Dialect/Linalg.h>

static MlirValue operand(MlirOperation op, int index) {
  return mlirOperationGetOperand(op, index);
}

static MlirValue result(MlirOperation op) {
  return mlirOperationGetResult(op, 0);
}

static bool is_dynamic(MlirValue tensor, int dim) {
  return mlirShapedTypeIsDynamicDim(mlirValueGetType(tensor), dim);
}

static const AsFormula *plus(AsInference *in, const AsFormula *a, const AsFormula *b) {
  return as_infer_combine(in, AS_FORMULA_ADD, a, b);
}

// Entry `index` of a list that is an attribute, with an operand for each gap from `*next` on.
static const AsFormula *read_entry(AsInference *in, MlirOperation op, const char *list, int index,
                                   int *next) {
  int64_t entry = mlirDenseI64ArrayGetElement(as_op_get(op, list), index);
  return mlirShapedTypeIsDynamicSize(entry) ? as_inferred_integer(in, operand(op, (*next)++))
                                            : as_infer_constant(in, entry);
}

// The first operand of a segment.
static int find_segment(MlirOperation op, int segment) {
  int first = 0;
  for (int i = 0; i < segment; i++)
    first += mlirDenseI32ArrayGetElement(as_op_get(op, "operandSegmentSizes"), i);
  return first;
}

// Every tensor of the op has one shape.
static void infer_alike(MlirOperation op, AsInference *in) {
  for (intptr_t i = 0; i < mlirOperationGetNumResults(op); i++)
    for (int j = 0; j < mlirOperationGetNumOperands(op); j++)
      as_infer_like(in, mlirOperationGetResult(op, i), operand(op, j));
}

static bool infer_structured(MlirOperation op, AsInference *in) {
  MlirAttribute maps = mlirLinalgGetIndexingMapsAttribute(op);
  int count = (int)mlirOperationGetNumOperands(op);
  int first_init = count - (int)mlirOperationGetNumResults(op);
  if (mlirAttributeIsNull(maps) || first_init == count)
    return false;
  const AsFormula **loops =
      AS_NEW(in->arena, const AsFormula *,
             mlirAffineMapGetNumDims(mlirAffineMapAttrGetValue(mlirArrayAttrGetElement(maps, 0))));
  for (int i = 0; i < count; i++) {
    MlirAffineMap map = mlirAffineMapAttrGetValue(mlirArrayAttrGetElement(maps, i));
    for (int dim = 0; dim < mlirAffineMapGetNumResults(map); dim++) {
      const AsFormula *size = as_inferred_size(in, operand(op, i), dim);
      MlirAffineExpr index = mlirAffineMapGetResult(map, dim);
      if (mlirAffineExprIsADim(index)) {
        const AsFormula **loop = &loops[mlirAffineDimExprGetPosition(index)];
        size = *loop = as_infer_equal(in, *loop, size);
      }
      if (i >= first_init)
        as_infer_size(in, mlirOperationGetResult(op, i - first_init), dim, size);
    }
  }
  return true;
}

// The last operands of a constructor are its dynamic sizes.
static int first_size(MlirOperation op) {
  int first = (int)mlirOperationGetNumOperands(op);
  for (int dim = 0; dim < as_value_rank(result(op)); dim++)
    first -= is_dynamic(result(op), dim);
  return first;
}

static void infer_constructed(MlirOperation op, AsInference *in) {
  for (int dim = 0, next = first_size(op); dim < as_value_rank(result(op)); dim++)
    if (is_dynamic(result(op), dim))
      as_infer_size(in, result(op), dim, as_inferred_integer(in, operand(op, next++)));
}

static void infer_dim(MlirOperation op, AsInference *in) {
  const AsFormula *dim = as_inferred_integer(in, operand(op, 1));
  if (dim && dim->atom_count == 0 && dim->coefficient >= 0 && dim->coefficient < AS_MAX_DIMS)
    as_infer_integer(in, result(op), as_inferred_size(in, operand(op, 0), (int)dim->coefficient));
}

// An element of a 1-D tensor that lists integers, as a shape does.
static const AsFormula *read_element(AsInference *in, MlirValue list, int64_t index) {
  MlirOperation op = as_value_op(list);
  return !mlirOperationIsNull(op) && as_op_is(op, "tensor.from_elements") && index >= 0 &&
                 index < mlirOperationGetNumOperands(op)
             ? as_inferred_integer(in, operand(op, (int)index))
             : NULL;
}

static void infer_element(MlirOperation op, AsInference *in) {
  const AsFormula *index =
      mlirOperationGetNumOperands(op) == 2 ? as_inferred_integer(in, operand(op, 1)) : NULL;
  if (index && index->atom_count == 0)
    as_infer_integer(in, result(op), read_element(in, operand(op, 0), index->coefficient));
}

static void infer_reshape(MlirOperation op, AsInference *in) {
  for (int dim = 0; dim < as_value_rank(result(op)); dim++)
    as_infer_size(in, result(op), dim, read_element(in, operand(op, 1), dim));
  as_infer_reshape(in, result(op), operand(op, 0));
}

static int group_size(MlirOperation op, int group) {
  return as_attribute_count(mlirArrayAttrGetElement(as_op_get(op, "reassociation"), group));
}

static void infer_collapse(MlirOperation op, AsInference *in) {
  for (int dim = 0, first = 0; dim < as_value_rank(result(op)); first += group_size(op, dim++))
    as_infer_size(in, result(op), dim,
                  as_inferred_elements(in, operand(op, 0), first, first + group_size(op, dim)));
}

static void infer_expand(MlirOperation op, AsInference *in) {
  for (int dim = 0, next = 1; dim < as_value_rank(result(op)); dim++)
    as_infer_size(in, result(op), dim, read_entry(in, op, "static_output_shape", dim, &next));
  for (int dim = 0, first = 0; dim < as_value_rank(operand(op, 0)); first += group_size(op, dim++))
    as_infer_elements(in, result(op), first, first + group_size(op, dim),
                      as_inferred_size(in, operand(op, 0), dim));
}

static bool inserts(MlirOperation op) {
  return as_op_is(op, "tensor.insert_slice");
}

static MlirValue part_of(MlirOperation op) {
  return inserts(op) ? operand(op, 0) : result(op);
}

static int sizes_segment(MlirOperation op) {
  return inserts(op) ? 3 : 2;
}

// The part may lack dimensions of size 1, but it has each dynamic one, in order.
static void infer_slice(MlirOperation op, AsInference *in) {
  MlirValue part = part_of(op);
  for (int dim = 0, next = find_segment(op, sizes_segment(op)); dim < as_value_rank(part); dim++) {
    const AsFormula *size =
        is_dynamic(part, dim) ? as_inferred_integer(in, operand(op, next++)) : NULL;
    if (inserts(op))
      as_infer_equal(in, as_inferred_size(in, part, dim), size);
    else
      as_infer_size(in, part, dim, size);
  }
  if (inserts(op))
    as_infer_like(in, result(op), operand(op, 1));
}

static void infer_concat(MlirOperation op, AsInference *in) {
  for (int dim = 0; dim < as_value_rank(result(op)); dim++) {
    bool joins = dim == as_attribute_integer(as_op_get(op, "dim"), 0);
    const AsFormula *size = as_inferred_size(in, operand(op, 0), dim);
    for (int i = 1; i < mlirOperationGetNumOperands(op); i++)
      size = (joins ? plus : as_infer_equal)(in, size, as_inferred_size(in, operand(op, i), dim));
    as_infer_size(in, result(op), dim, size);
  }
}

static void infer_pad(MlirOperation op, AsInference *in) {
  int low = find_segment(op, 1), high = find_segment(op, 2);
  for (int dim = 0; dim < as_value_rank(result(op)); dim++) {
    const AsFormula *padding = plus(in, read_entry(in, op, "static_low", dim, &low),
                                    read_entry(in, op, "static_high", dim, &high));
    as_infer_size(in, result(op), dim,
                  plus(in, as_inferred_size(in, operand(op, 0), dim), padding));
  }
}

// Drops the operands, from `first` on, that give those `?` of `tensor` that are to be fixed. Their
// numbers go into the gaps of the attribute `list`, unless that is NULL. Returns how many it
// dropped.
static int drop_sizes(MlirOperation op, const AsSizes *fixed, MlirValue tensor, int first,
                      const char *list) {
  MlirType type = mlirValueGetType(tensor);
  if (!as_type_has_formulas(type))
    return 0;
  AsArena *arena = fixed->arena;
  int count = list ? (int)mlirDenseArrayGetNumElements(as_op_get(op, list)) : 0;
  int64_t *entries = AS_NEW(arena, int64_t, count), size;
  for (int i = 0; i < count; i++)
    entries[i] = mlirDenseI64ArrayGetElement(as_op_get(op, list), i);
  AsValues kept = {0};
  int next = 0;
  while (next < first)
    *AS_PUSH(arena, &kept) = operand(op, next++);
  for (int dim = 0, gap = 0; dim < as_value_rank(tensor); dim++) {
    if (!is_dynamic(tensor, dim))
      continue;
    while (gap < count && !mlirShapedTypeIsDynamicSize(entries[gap]))
      gap++;
    if (!as_formula_evaluate(as_type_formula(type, dim, arena), fixed->example.items,
                             fixed->example.count, &size))
      *AS_PUSH(arena, &kept) = operand(op, next);
    else if (gap < count)
      entries[gap] = size;
    next++, gap++;
  }
  int dropped = next - kept.count;
  while (next < mlirOperationGetNumOperands(op))
    *AS_PUSH(arena, &kept) = operand(op, next++);
  mlirOperationSetOperands(op, kept.count, kept.items);
  if (list)
    as_op_set(op, list, mlirDenseI64ArrayGet(mlirOperationGetContext(op), count, entries));
  return dropped;
}

static void fix_constructed(MlirOperation op, const AsSizes *fixed) {
  drop_sizes(op, fixed, result(op), first_size(op), NULL);
}

static void fix_expand(MlirOperation op, const AsSizes *fixed) {
  drop_sizes(op, fixed, result(op), 1, "static_output_shape");
}

static void fix_slice(MlirOperation op, const AsSizes *fixed) {
  int sizes = sizes_segment(op), count = sizes + 2;
  int32_t segments[5];
  for (int i = 0; i < count; i++)
    segments[i] = find_segment(op, i + 1) - find_segment(op, i);
  segments[sizes] -= drop_sizes(op, fixed, part_of(op), find_segment(op, sizes), "static_sizes");
  as_op_set(op, "operandSegmentSizes",
            mlirDenseI32ArrayGet(mlirOperationGetContext(op), count, segments));
}

typedef struct {
  const char *name;
  void (*infer)(MlirOperation op, AsInference *in);
  void (*fix)(MlirOperation op, const AsSizes *fixed);
} Row;

static const Row rows[] = {
    {"linalg.softmax", infer_alike},
    {"shard.shard", infer_alike},
    {"tensor.bitcast", infer_alike},
    {"tensor.cast", infer_alike},
    {"tensor.insert", infer_alike},
    {"tensor.empty", infer_constructed, fix_constructed},
    {"tensor.splat", infer_constructed, fix_constructed},
    {"tensor.generate", infer_constructed, fix_constructed},
    {"tensor.dim", infer_dim},
    {"tensor.extract", infer_element},
    {"tensor.reshape", infer_reshape},
    {"tensor.collapse_shape", infer_collapse},
    {"tensor.expand_shape", infer_expand, fix_expand},
    {"tensor.extract_slice", infer_slice, fix_slice},
    {"tensor.insert_slice", infer_slice, fix_slice},
    {"tensor.concat", infer_concat},
    {"tensor.pad", infer_pad},
};

static const Row *find_row(MlirOperation op) {
  for (int i = 0; i < AS_COUNT(rows); i++)
    if (as_op_is(op, rows[i].name))
      return &rows[i];
  return NULL;
}

// An assertion about sizes that always runs becomes a condition of the program.
static void infer_assertion(MlirOperation op, AsInference *in) {
  const AsFormula *condition = as_inferred_integer(in, operand(op, 0));
  bool always = as_op_is(mlirOperationGetParentOperation(op), "func.func");
  if (!condition || (!always && condition->atom_count > 0))
    return;
  in->is_needless = as_infer_assume(in, condition);
  if (always && !in->is_needless)
    in->refusal = as_arena_format(in->arena, "fails at the sizes to plan at: %s",
                                  as_attribute_string(as_op_get(op, "msg"), in->arena));
}

bool as_linalg_infer_sizes(MlirOperation op, AsInference *in) {
  if (as_op_is(op, "cf.assert") && as_op_is_registered(op))
    infer_assertion(op, in);
  if (!as_op_is_registered(op) || mlirOperationGetNumResults(op) == 0)
    return false;
  const Row *row = find_row(op);
  if (row)
    row->infer(op, in);
  else if (!as_linalg_is_arithmetic(op))
    return infer_structured(op, in);
  else if (as_value_rank(result(op)) >= 0)
    infer_alike(op, in);
  else
    as_infer_integer(in, result(op), as_linalg_integer_formula(in, op));
  return true;
}

void as_linalg_fix_sizes(MlirOperation op, const AsSizes *fixed) {
  const Row *row = as_op_is_registered(op) ? find_row(op) : NULL;
  if (row && row->fix)
    row->fix(op, fixed);
}
