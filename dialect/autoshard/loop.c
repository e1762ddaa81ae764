// `take` and `collect` go between a tensor that has a dimension for the trips and one that lacks
// it. That dimension stays whole. `accumulate` is linear, so terms may stay partial until the end.

#include "dialect/autoshard/loop.h"

static bool owns(MlirStringRef op_name) {
  return as_ref_is(op_name, AS_OP_TAKE) || as_ref_is(op_name, AS_OP_ACCUMULATE) ||
         as_ref_is(op_name, AS_OP_COLLECT);
}

static int64_t trip_dim(MlirOperation op) {
  return as_attribute_integer(as_op_get(op, "dim"), AS_NONE);
}

// Whether `stacked` is `plain` with a dimension of `trips` at `dim`, if that is not AS_NONE.
static bool stacks(MlirType stacked, MlirType plain, int64_t dim, int trips) {
  if (!mlirTypeIsARankedTensor(stacked) || !mlirTypeIsARankedTensor(plain))
    return false;
  int64_t rank = mlirShapedTypeGetRank(stacked);
  if (rank != mlirShapedTypeGetRank(plain) + (dim != AS_NONE) || dim >= rank)
    return false;
  for (int64_t i = 0, at = 0; i < rank; i++)
    if (mlirShapedTypeGetDimSize(stacked, i) !=
        (i == dim ? trips : mlirShapedTypeGetDimSize(plain, at++)))
      return false;
  return true;
}

static bool can_accumulate(MlirType sum, MlirType term) {
  AsDtype sum_dtype, term_dtype;
  return stacks(sum, term, AS_NONE, 0) &&
         as_type_dtype(mlirShapedTypeGetElementType(sum), &sum_dtype) &&
         as_type_dtype(mlirShapedTypeGetElementType(term), &term_dtype) && term_dtype != AS_BOOL &&
         (sum_dtype == term_dtype || sum_dtype == as_micro_sum_dtype(term_dtype));
}

const char *as_loop_find_fault(MlirOperation op, int trips) {
  bool carried = as_op_has(op, AS_ATTR_CARRIED), takes = as_op_is(op, AS_OP_TAKE);
  if (carried != (owns(as_op_name(op)) && !takes))
    return AS_ATTR_CARRIED " belongs on each accumulate and collect, and on nothing else";
  if (!trips && (carried || takes || as_op_has(op, AS_ATTR_DRAW)))
    return "this op has a meaning only in a loop";
  if (!carried && !takes)
    return NULL;
  MlirType from = mlirValueGetType(mlirOperationGetOperand(op, 0)),
           to = mlirValueGetType(mlirOperationGetResult(op, 0));
  if (as_op_is(op, AS_OP_ACCUMULATE))
    return can_accumulate(to, from)
               ? NULL
               : "a sum has the shape and the type of its terms, or float32 for 16-bit floats";
  return trip_dim(op) >= 0 && stacks(takes ? from : to, takes ? to : from, trip_dim(op), trips) &&
                 mlirTypeEqual(mlirShapedTypeGetElementType(from), mlirShapedTypeGetElementType(to))
             ? NULL
             : "the two types must differ only by 'dim', whose size is the loop's trips";
}

// `as_loop_find_fault` has checked the shapes.
static AsRuleStatus describe(MlirOperation op, AsRule *rule, AsDiag *diag) {
  (void)diag;
  bool takes = as_op_is(op, AS_OP_TAKE), sums = as_op_is(op, AS_OP_ACCUMULATE);
  int plain = takes, stacked = !takes;
  const AsShape *shape = as_rule_shape(rule, plain);
  for (int dim = 0; dim < shape->rank; dim++) {
    int factor = as_rule_add_factor(rule, shape->sizes[dim]);
    as_rule_place(rule, factor, plain, dim, 1);
    as_rule_place(rule, factor, stacked, dim + (!sums && dim >= trip_dim(op)), 1);
  }
  rule->tensors[0].linear = true;
  rule->additive = sums;
  rule->effect = takes ? AS_ALIASES : AS_COMPUTES;
  rule->tensors[1].unread = !takes && !sums; // a trip writes only its own slice
  rule->flops = sums ? (double)as_shape_elements(shape) : 0;
  return AS_HAS_RULE;
}

static void localize(AsLocal *local) {
  as_local_clone(local);
}

// The first trip makes the carried tensor, and the others write into it.
static bool write_python(MlirOperation op, AsPythonStatement *s) {
  const char *operand = s->operands[0], *result = s->results[0];
  MlirType type = mlirValueGetType(mlirOperationGetResult(op, 0));
  int dim = (int)trip_dim(op);
  AsDtype dtype;
  if (as_op_is(op, AS_OP_TAKE))
    as_text_print(s->text, "%s = %s.select(%d, " AS_PYTHON_TRIP ")", result, operand, dim);
  else if (as_op_is(op, AS_OP_COLLECT))
    as_text_print(
        s->text, "%s = collect(%s if " AS_PYTHON_TRIP " else None, %s, %d, " AS_PYTHON_TRIP ", %d)",
        result, result, operand, dim, (int)mlirShapedTypeGetDimSize(type, dim));
  else if (as_type_dtype(mlirShapedTypeGetElementType(type), &dtype))
    as_text_print(s->text, "%s = %s.add_(%s) if " AS_PYTHON_TRIP " else %s.to(torch.%s, copy=True)",
                  result, result, operand, operand, as_dtypes[dtype].name);
  return true;
}

const AsVocabulary as_loop_vocabulary = {
    .owns = owns, .describe = describe, .localize = localize, .write_python = write_python};
