#include "dialect/stablehlo/flow.h"

#include "dialect/stablehlo/op.h"

#include <math.h>

bool as_hlo_describe_flow(MlirOperation op, AsFlow *flow) {
  bool loops = as_op_is(op, "stablehlo.while");
  *flow = loops ? (AsFlow){AS_FLOW_WHILE, AS_NONE} : (AsFlow){AS_FLOW_BRANCH};
  if (!loops && !as_op_is(op, "stablehlo.case") && !as_op_is(op, "stablehlo.if"))
    return false;
  // The passes would take any more values than these for controls.
  intptr_t carried = mlirOperationGetNumResults(op);
  bool ok = mlirOperationGetNumOperands(op) == (loops ? carried : 1);
  for (int region = 0; ok && region < mlirOperationGetNumRegions(op); region++) {
    MlirBlock block = as_flow_block(op, region);
    ok = !mlirBlockIsNull(block) && !mlirOperationIsNull(as_flow_terminator(block)) &&
         as_op_is(as_flow_terminator(block), "stablehlo.return") &&
         mlirBlockGetNumArguments(block) == (loops ? carried : 0) &&
         mlirOperationGetNumOperands(as_flow_terminator(block)) ==
             (loops && region == 0 ? 1 : carried);
  }
  return ok;
}

static MlirOperation find_return(MlirOperation loop, int region) {
  return as_flow_terminator(as_flow_block(loop, region));
}

// The number of the carried value that `value` is in a region of the loop, or AS_NONE.
static int find_carried(MlirOperation loop, MlirValue value) {
  return mlirValueIsABlockArgument(value) &&
                 mlirBlockGetParentOperation(mlirBlockArgumentGetOwner(value)).ptr == loop.ptr
             ? (int)mlirBlockArgumentGetArgNumber(value)
             : AS_NONE;
}

// A constant, or a carried value that starts as one and never changes.
static bool read_invariant(MlirOperation loop, MlirValue value, double *constant) {
  int index = find_carried(loop, value);
  if (index != AS_NONE &&
      find_carried(loop, mlirOperationGetOperand(find_return(loop, 1), index)) == index)
    value = mlirOperationGetOperand(loop, index);
  return as_hlo_read_constant(value, constant);
}

static bool is_binary(MlirOperation op, const char *name) {
  return !mlirOperationIsNull(op) && as_op_is(op, name) && mlirOperationGetNumOperands(op) == 2;
}

// Knows the form `while (i < end) i += step`, which `scan` and `fori_loop` have.
static double count_trips(MlirOperation loop, AsArena *arena) {
  MlirOperation test = as_value_op(mlirOperationGetOperand(find_return(loop, 0), 0));
  if (!is_binary(test, "stablehlo.compare") ||
      strcmp(as_hlo_text(as_op_get(test, "comparison_direction"), arena),
             "comparison_direction LT") != 0)
    return NAN;
  int counter = find_carried(loop, mlirOperationGetOperand(test, 0));
  if (counter == AS_NONE)
    return NAN;
  MlirOperation sum = as_value_op(mlirOperationGetOperand(find_return(loop, 1), counter));
  double start, end, step;
  for (int side = 0; is_binary(sum, "stablehlo.add") && side < 2; side++)
    if (find_carried(loop, mlirOperationGetOperand(sum, side)) == counter &&
        read_invariant(loop, mlirOperationGetOperand(sum, !side), &step) && step > 0 &&
        read_invariant(loop, mlirOperationGetOperand(test, 1), &end) &&
        as_hlo_read_constant(mlirOperationGetOperand(loop, counter), &start))
      return fmax(0, ceil((end - start) / step));
  return NAN;
}

void as_hlo_note_trips(MlirOperation op) {
  AsFlow flow;
  if (!as_op_read_flow(op, &flow) || flow.kind != AS_FLOW_WHILE || as_op_has(op, AS_ATTR_TRIPS))
    return;
  AsArena arena = {0};
  double trips = count_trips(op, &arena);
  if (trips <= INT32_MAX)
    as_op_set(op, AS_ATTR_TRIPS, as_integer_attribute(mlirOperationGetContext(op), (int64_t)trips));
  as_arena_release(&arena);
}
