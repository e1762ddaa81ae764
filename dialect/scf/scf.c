#include "dialect/scf/scf.h"

#include "dialect/autoshard/flow.h"

static bool owns(MlirStringRef op_name) {
  return as_ref_is(op_name, "scf.for") || as_ref_is(op_name, "scf.while") ||
         as_ref_is(op_name, "scf.if") || as_ref_is(op_name, "scf.index_switch");
}

static bool read_constant(MlirValue value, int64_t *constant) {
  MlirOperation op = as_value_op(value);
  if (mlirOperationIsNull(op) || !as_op_is(op, "arith.constant") ||
      !mlirAttributeIsAInteger(as_op_get(op, "value")))
    return false;
  *constant = as_attribute_integer(as_op_get(op, "value"), 0);
  return true;
}

// The trips of a counter that goes from `from` to below `to`.
static int64_t count_steps(int64_t from, int64_t to, int64_t by, bool is_unsigned) {
  int64_t distance;
  if (by <= 0 || (is_unsigned && (from < 0 || to < 0)) ||
      __builtin_sub_overflow(to, from, &distance))
    return AS_NONE;
  return distance <= 0 ? 0 : (distance - 1) / by + 1;
}

// The same, if all three are constants.
static int64_t count_trips(MlirValue start, MlirValue end, MlirValue step, bool is_unsigned) {
  int64_t from, to, by;
  return read_constant(start, &from) && read_constant(end, &to) && read_constant(step, &by)
             ? count_steps(from, to, by, is_unsigned)
             : AS_NONE;
}

// The index of `value` among the arguments of `block`, or AS_NONE.
static int find_argument(MlirValue value, MlirBlock block) {
  return mlirValueIsABlockArgument(value) && mlirBlockEqual(mlirBlockArgumentGetOwner(value), block)
             ? (int)mlirBlockArgumentGetArgNumber(value)
             : AS_NONE;
}

// Knows the form `while (i < end) i += step`.
static int64_t count_while_trips(MlirOperation op) {
  enum { SIGNED_LESS = 2, UNSIGNED_LESS = 6 }; // predicates of arith.cmpi
  MlirBlock test = as_op_body(op), body = mlirRegionGetFirstBlock(mlirOperationGetRegion(op, 1));
  MlirOperation condition = mlirBlockGetTerminator(test);
  MlirOperation compare = as_value_op(mlirOperationGetOperand(condition, 0));
  if (mlirOperationIsNull(compare) || !as_op_is(compare, "arith.cmpi"))
    return AS_NONE;
  int64_t predicate = as_attribute_integer(as_op_get(compare, "predicate"), AS_NONE);
  MlirValue counter = mlirOperationGetOperand(compare, 0);
  int index = find_argument(counter, test);
  if (index == AS_NONE || (predicate != SIGNED_LESS && predicate != UNSIGNED_LESS))
    return AS_NONE;
  MlirOperation sum = as_value_op(mlirOperationGetOperand(mlirBlockGetTerminator(body), index));
  if (mlirOperationIsNull(sum) || !as_op_is(sum, "arith.addi"))
    return AS_NONE;
  for (int side = 0; side < 2; side++) {
    int passed = find_argument(mlirOperationGetOperand(sum, side), body);
    if (passed != AS_NONE &&
        mlirValueEqual(mlirOperationGetOperand(condition, 1 + passed), counter))
      return count_trips(mlirOperationGetOperand(op, index), mlirOperationGetOperand(compare, 1),
                         mlirOperationGetOperand(sum, !side), predicate == UNSIGNED_LESS);
  }
  return AS_NONE;
}

static bool describe_flow(MlirOperation op, AsFlow *flow) {
  if (as_op_is(op, "scf.for"))
    *flow = (AsFlow){AS_FLOW_FOR,
                     count_trips(mlirOperationGetOperand(op, 0), mlirOperationGetOperand(op, 1),
                                 mlirOperationGetOperand(op, 2), as_op_has(op, "unsignedCmp"))};
  else if (as_op_is(op, "scf.while"))
    *flow = (AsFlow){AS_FLOW_DO_WHILE, count_while_trips(op)};
  else
    *flow = (AsFlow){AS_FLOW_BRANCH};
  return true;
}

// A loop whose bounds follow from the sizes is priced at its trips in the example.
static bool infer_sizes(MlirOperation op, AsInference *in) {
  AsFlow flow;
  int64_t bounds[3];
  bool counts = as_op_is(op, "scf.for") && !as_op_has(op, AS_ATTR_TRIPS) &&
                as_op_read_flow(op, &flow) && flow.trips == AS_NONE;
  for (int i = 0; counts && i < AS_COUNT(bounds); i++)
    counts = as_equations_example(
        &in->equations, as_inferred_integer(in, mlirOperationGetOperand(op, i)), &bounds[i]);
  int64_t trips =
      counts ? count_steps(bounds[0], bounds[1], bounds[2], as_op_has(op, "unsignedCmp")) : AS_NONE;
  if (trips != AS_NONE)
    as_op_set(op, AS_ATTR_TRIPS, as_integer_attribute(mlirOperationGetContext(op), trips));
  return false;
}

static AsRuleStatus describe(MlirOperation op, AsRule *rule, AsDiag *diag) {
  (void)op, (void)rule, (void)diag;
  return AS_HAS_NO_RULE;
}

const AsVocabulary as_scf_vocabulary = {
    .owns = owns, .describe = describe, .describe_flow = describe_flow, .infer_sizes = infer_sizes};
