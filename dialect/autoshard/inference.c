#include "dialect/autoshard/inference.h"

bool as_type_is_bare(MlirType type) {
  AsDtype dtype;
  return mlirTypeIsARankedTensor(type) && !mlirShapedTypeHasStaticShape(type) &&
         mlirAttributeIsNull(mlirRankedTensorTypeGetEncoding(type)) &&
         mlirShapedTypeGetRank(type) <= AS_MAX_DIMS &&
         as_type_dtype(mlirShapedTypeGetElementType(type), &dtype);
}

static const AsFormula *find(const AsInference *in, MlirValue value, int index) {
  const AsMapEntry *entry = as_map_find(&in->known, (const void *)&value.ptr, sizeof value);
  return entry ? ((const AsFormula **)entry->pointer)[index] : NULL;
}

static void keep(AsInference *in, MlirValue value, int index, const AsFormula *formula) {
  AsMapEntry *entry =
      as_map_insert(&in->known, in->arena, (const void *)&value.ptr, sizeof value, NULL);
  if (!entry->pointer)
    entry->pointer = (void *)AS_NEW(in->arena, const AsFormula *, AS_MAX_DIMS);
  ((const AsFormula **)entry->pointer)[index] = formula;
}

const AsFormula *as_inferred_size(const AsInference *in, MlirValue tensor, int dim) {
  MlirType type = mlirValueGetType(tensor);
  if (dim < 0 || dim >= AS_MIN(as_value_rank(tensor), AS_MAX_DIMS))
    return NULL;
  return mlirShapedTypeIsDynamicDim(type, dim) && !as_type_has_formulas(type)
             ? find(in, tensor, dim)
             : as_type_formula(type, dim, in->arena);
}

const AsFormula *as_inferred_elements(const AsInference *in, MlirValue tensor, int first, int end) {
  const AsFormula *product = as_formula_constant(1, in->arena);
  for (int dim = first; dim < end; dim++)
    product = as_formula_combine(AS_FORMULA_MULTIPLY, product, as_inferred_size(in, tensor, dim),
                                 in->arena);
  return product;
}

const AsFormula *as_inferred_integer(const AsInference *in, MlirValue scalar) {
  return as_type_is_scalar(mlirValueGetType(scalar)) ? find(in, scalar, 0) : NULL;
}

bool as_inferred_in_full(const AsInference *in, MlirValue value) {
  bool all = as_type_is_bare(mlirValueGetType(value));
  for (int dim = 0; all && dim < as_value_rank(value); dim++)
    all = as_inferred_size(in, value, dim);
  return all;
}

// A size has a code only if none of its factors is under 1 in the example.
static bool can_be_coded(const AsInference *in, const AsFormula *size) {
  bool ok = size->coefficient >= 0;
  int64_t value;
  for (int i = 0; ok && i < size->atom_count; i++)
    ok = !as_equations_example(&in->equations, as_formula_atom(size, i, in->arena), &value) ||
         value >= 1;
  return ok;
}

void as_infer_size(AsInference *in, MlirValue tensor, int dim, const AsFormula *size) {
  const AsFormula *known = as_inferred_size(in, tensor, dim);
  if (known)
    as_infer_equal(in, known, size);
  else if (size && dim < as_value_rank(tensor) && as_type_is_bare(mlirValueGetType(tensor)) &&
           can_be_coded(in, size))
    keep(in, tensor, dim, size);
}

void as_infer_like(AsInference *in, MlirValue tensor, MlirValue other) {
  for (int dim = 0; dim < as_value_rank(tensor); dim++)
    as_infer_size(in, tensor, dim, as_inferred_size(in, other, dim));
}

void as_infer_integer(AsInference *in, MlirValue scalar, const AsFormula *formula) {
  if (formula && as_type_is_scalar(mlirValueGetType(scalar)))
    keep(in, scalar, 0, formula);
}

void as_infer_elements(AsInference *in, MlirValue tensor, int first, int end,
                       const AsFormula *count) {
  for (int dim = first; dim < end; dim++) {
    if (as_inferred_size(in, tensor, dim))
      continue;
    const AsFormula *others =
        as_infer_combine(in, AS_FORMULA_MULTIPLY, as_inferred_elements(in, tensor, first, dim),
                         as_inferred_elements(in, tensor, dim + 1, end));
    as_infer_size(in, tensor, dim, as_infer_combine(in, AS_FORMULA_DIVIDE, count, others));
  }
  as_infer_equal(in, count, as_inferred_elements(in, tensor, first, end));
}

void as_infer_reshape(AsInference *in, MlirValue tensor, MlirValue other) {
  if (as_value_rank(tensor) != AS_NONE && as_value_rank(other) != AS_NONE)
    as_infer_elements(in, tensor, 0, as_value_rank(tensor),
                      as_inferred_elements(in, other, 0, as_value_rank(other)));
}

const AsFormula *as_infer_equal(AsInference *in, const AsFormula *a, const AsFormula *b) {
  AsEquality equality = a && b ? as_equations_equate(&in->equations, a, b) : AS_EQUAL;
  in->unsolved |= equality != AS_EQUAL;
  if (equality == AS_DIFFERENT && !in->different[0]) {
    in->different[0] = a;
    in->different[1] = b;
  }
  return a ? a : b;
}

bool as_infer_assume(AsInference *in, const AsFormula *condition) {
  int64_t holds;
  if (!condition || (as_equations_example(&in->equations, condition, &holds) && !holds))
    return false;
  bool is_new = condition->atom_count > 0;
  for (int i = 0; is_new && i < in->conditions.count; i++)
    is_new = strcmp(in->conditions.items[i]->text, condition->text) != 0;
  if (is_new)
    *AS_PUSH(in->arena, &in->conditions) = condition;
  return true;
}

const AsFormula *as_infer_constant(AsInference *in, int64_t value) {
  return as_formula_constant(value, in->arena);
}

static bool compares(AsOperation operation) {
  return operation >= AS_FORMULA_EQUAL && operation <= AS_FORMULA_GREATER;
}

const AsFormula *as_infer_combine(AsInference *in, AsOperation operation, const AsFormula *a,
                                  const AsFormula *b) {
  bool picks = operation == AS_FORMULA_MIN || operation == AS_FORMULA_MAX;
  const AsFormula *difference = picks || compares(operation)
                                    ? as_formula_combine(AS_FORMULA_SUBTRACT, a, b, in->arena)
                                    : NULL;
  if (!difference)
    return as_formula_combine(operation, a, b, in->arena);
  AsBounds bounds = as_formula_bounds(difference);
  if (picks && (bounds.least >= 0 || bounds.most <= 0))
    return (bounds.least >= 0) == (operation == AS_FORMULA_MAX) ? a : b;
  // The outcome depends only on the sign of the difference.
  const bool possible[] = {bounds.least < 0, bounds.least <= 0 && bounds.most >= 0,
                           bounds.most > 0};
  bool outcomes[2] = {false};
  for (int sign = -1; !picks && sign <= 1; sign++)
    outcomes[as_formula_combine(operation, as_infer_constant(in, sign), as_infer_constant(in, 0),
                                in->arena)
                 ->coefficient] |= possible[sign + 1];
  return outcomes[false] != outcomes[true] ? as_infer_constant(in, outcomes[true])
                                           : as_formula_combine(operation, a, b, in->arena);
}
