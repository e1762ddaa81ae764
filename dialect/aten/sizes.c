// The sizes of an op's results, in IR that was written with bare `?`. A rule needs whole shapes, so
// it is tried on made-up numbers for the sizes that are open. Two dimensions are then equal if one
// factor covers both, and the rule fails once either is changed alone.

#include "dialect/aten/op.h"

// It is even, so that it can be halved, and otherwise unlike any usual size.
enum { MADE_UP = 2 * 53, MOST_TRIALS = 1024 };

typedef struct {
  int tensor, dim;
} Dim;

typedef struct {
  MlirOperation op;
  AsInference *in;
  int operand_count, tensor_count;
  AsShape *shapes;
  AS_LIST(Dim) open;
  AS_LIST(int64_t) numbers; // that an open size may be
} Trial;

static MlirValue value_of(const Trial *t, int tensor) {
  return tensor < t->operand_count ? mlirOperationGetOperand(t->op, tensor)
                                   : mlirOperationGetResult(t->op, tensor - t->operand_count);
}

static void add_number(Trial *t, int64_t number) {
  for (int i = 0; i < t->numbers.count; i++)
    if (t->numbers.items[i] == number)
      return;
  if (number > 1)
    *AS_PUSH(t->in->arena, &t->numbers) = number;
}

static bool read_shapes(Trial *t) {
  add_number(t, MADE_UP);
  for (int tensor = 0; tensor < t->tensor_count; tensor++) {
    MlirValue value = value_of(t, tensor);
    AsShape *shape = &t->shapes[tensor];
    MlirType type = mlirValueGetType(value);
    if (!as_type_shape(type, shape) && !as_type_is_bare(type))
      return false;
    shape->rank = as_value_rank(value);
    as_type_dtype(mlirShapedTypeGetElementType(type), &shape->dtype);
    for (int dim = 0; dim < shape->rank; dim++) {
      const AsFormula *size = as_inferred_size(t->in, value, dim);
      if (size && size->atom_count == 0)
        add_number(t, shape->sizes[dim] = size->coefficient);
      else
        *AS_PUSH(t->in->arena, &t->open) = (Dim){tensor, dim};
    }
  }
  return true;
}

// NULL if the op has no rule for the shapes.
static const AsRule *find_rule(const Trial *t, AsArena *arena) {
  AsRule *rule = as_rule_create(t->operand_count, t->tensor_count - t->operand_count, arena);
  for (int tensor = 0; tensor < t->tensor_count; tensor++) {
    if (!as_shape_is_valid(&t->shapes[tensor]))
      return NULL;
    rule->tensors[tensor].shape = t->shapes[tensor];
  }
  AsDiag unheard = {0};
  bool found = as_aten_vocabulary.describe(t->op, rule, &unheard) == AS_HAS_RULE;
  as_diag_release(&unheard);
  return found ? rule : NULL;
}

static bool is_forced(Trial *t, const AsOccurrence *at, AsArena *arena) {
  int64_t *size = &t->shapes[at->tensor].sizes[at->dim], given = *size;
  const int64_t others[] = {given + 1, given * 2, AS_MAX(given / 2, 3)};
  bool forced = true;
  for (int i = 0; forced && i < AS_COUNT(others); i++) {
    *size = others[i];
    forced = *size == given || !find_rule(t, arena);
  }
  *size = given;
  return forced;
}

static void follow_factors(Trial *t, const AsRule *rule, AsArena *arena) {
  const AsFormula *sizes[AS_MAX_FACTORS] = {0};
  for (int results = 0; results < 2; results++)
    for (int i = 0; i < rule->occurrences.count; i++) {
      const AsOccurrence *at = &rule->occurrences.items[i];
      MlirValue value = value_of(t, at->tensor);
      if ((at->tensor >= t->operand_count) != results ||
          rule->factors[at->factor].size != t->shapes[at->tensor].sizes[at->dim] ||
          !is_forced(t, at, arena))
        continue;
      if (results)
        as_infer_size(t->in, value, at->dim, sizes[at->factor]);
      else
        sizes[at->factor] =
            as_infer_equal(t->in, sizes[at->factor], as_inferred_size(t->in, value, at->dim));
    }
}

// Each trial's number has a digit for each open size.
static void try_rule(Trial *t) {
  bool found = false;
  for (int trial = 0; !found && t->open.count > 0 && trial < MOST_TRIALS; trial++) {
    int digits = trial;
    for (int i = t->open.count - 1; i >= 0; i--, digits /= t->numbers.count)
      t->shapes[t->open.items[i].tensor].sizes[t->open.items[i].dim] =
          t->numbers.items[digits % t->numbers.count];
    AsArena arena = {0};
    const AsRule *rule = digits ? NULL : find_rule(t, &arena);
    if (rule)
      follow_factors(t, rule, &arena);
    found = rule || digits;
    as_arena_release(&arena);
  }
}

// Rules take such sizes from the type, and would take a wrong one. Returns whether the op lists the
// sizes of its result.
static bool read_arguments(MlirOperation op, AsInference *in) {
  MlirValue result = mlirOperationGetResult(op, 0);
  unsigned reduced = as_aten_dims(op, "dim", AS_MIN(AS_MAX(as_value_rank(result), 0), AS_MAX_DIMS));
  for (intptr_t i = 0; as_aten_integer(op, "keepdim", false) && i < mlirOperationGetNumResults(op);
       i++)
    for (int dim = 0; dim < AS_MIN(as_value_rank(result), AS_MAX_DIMS); dim++)
      if (!reduced || (reduced >> dim & 1))
        as_infer_size(in, mlirOperationGetResult(op, i), dim, as_infer_constant(in, 1));
  MlirAttribute list = as_op_get(op, as_op_has(op, "size") ? "size" : "shape");
  if (as_attribute_count(list) == 0 || as_attribute_count(list) != as_value_rank(result))
    return false;
  for (int dim = 0; dim < as_value_rank(result); dim++) {
    int64_t size = as_attribute_integer(mlirArrayAttrGetElement(list, dim), -1);
    as_infer_size(in, result, dim, size < 0 ? NULL : as_infer_constant(in, size));
  }
  return true;
}

bool as_aten_infer_sizes(MlirOperation op, AsInference *in) {
  const AsAtenRow *row = as_aten_find_row(as_op_name(op));
  int operands = (int)mlirOperationGetNumOperands(op),
      results = (int)mlirOperationGetNumResults(op);
  if (!row || results == 0)
    return false;
  bool rearranges = row->effect == AS_REARRANGES && operands == 1;
  Trial t = {op, in, operands, operands + results, AS_NEW(in->arena, AsShape, operands + results)};
  if (!(read_arguments(op, in) && rearranges) && read_shapes(&t))
    try_rule(&t);
  if (rearranges)
    as_infer_reshape(in, mlirOperationGetResult(op, 0), mlirOperationGetOperand(op, 0));
  return true;
}
