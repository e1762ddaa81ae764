#include "passes/analysis/loops.h"

#include "dialect/autoshard/flow.h"
#include "dialect/autoshard/loop.h"

static bool is_pair(MlirAttribute attribute) {
  return !mlirAttributeIsNull(attribute) && mlirAttributeIsADenseI64Array(attribute) &&
         mlirDenseArrayGetNumElements(attribute) == 2;
}

static bool is_stage(MlirAttribute attribute) {
  return is_pair(attribute) &&
         (uint64_t)mlirDenseI64ArrayGetElement(attribute, 0) < AS_MAX_STAGES &&
         (uint64_t)mlirDenseI64ArrayGetElement(attribute, 1) < AS_ACTION_KINDS;
}

static bool is_loop(MlirAttribute attribute) {
  if (!is_pair(attribute))
    return false;
  int64_t number = mlirDenseI64ArrayGetElement(attribute, 0);
  int64_t trips = mlirDenseI64ArrayGetElement(attribute, 1);
  return number >= 1 && number <= INT32_MAX && trips >= 1 && trips <= AS_MAX_TRIPS;
}

// Whether the op has a user in its loop, or with `inside` false, one that is not.
static bool is_read(MlirOperation op, MlirAttribute loop, MlirBlock body, bool inside) {
  for (intptr_t i = 0; i < mlirOperationGetNumResults(op); i++)
    for (MlirOpOperand use = mlirValueGetFirstUse(mlirOperationGetResult(op, i));
         !mlirOpOperandIsNull(use); use = mlirOpOperandGetNextUse(use)) {
      MlirOperation user = mlirOpOperandGetOwner(use);
      while (!mlirBlockEqual(mlirOperationGetBlock(user), body))
        user = mlirOperationGetParentOperation(user);
      if ((as_op_get(user, AS_ATTR_LOOP).ptr == loop.ptr) == inside)
        return true;
    }
  return false;
}

static bool check_nested(MlirOperation op, void *context) {
  AsPass *pass = context;
  const char *fault = as_op_has(op, AS_ATTR_LOOP) ? "a loop over microbatches cannot be in a region"
                                                  : as_loop_find_fault(op, 0);
  return !fault || as_diag_error(pass->diag, as_op_place(op, &pass->arena), "%s", fault);
}

bool as_function_check_loops(AsPass *pass, MlirOperation function) {
  MlirBlock body = as_op_body(function);
  MlirAttribute previous = AS_NO_ATTRIBUTE;
  int last_number = 0;
  AS_EACH_OP(op, body) {
    MlirAttribute loop = as_op_get(op, AS_ATTR_LOOP);
    const char *fault = NULL;
    bool carried = as_op_has(op, AS_ATTR_CARRIED);
    if (!mlirAttributeIsNull(loop)) {
      if (!is_loop(loop))
        fault = "expected array<i64: NUMBER, TRIPS> in " AS_ATTR_LOOP ", both from 1 up";
      else if (loop.ptr != previous.ptr && as_op_loop(op).number <= last_number)
        fault = "the ops of a loop must stand in a row, and loops be numbered in order";
      else if (is_read(op, loop, body, carried))
        fault = carried ? "this value is carried, so it can be read only after its loop"
                        : "this value is read after its loop, but is not carried through it";
      else
        last_number = as_op_loop(op).number;
    }
    if (as_op_has(op, AS_ATTR_STAGE) && !is_stage(as_op_get(op, AS_ATTR_STAGE)))
      fault = "expected array<i64: STAGE, ACTION> in " AS_ATTR_STAGE ", both from 0 up";
    if (!fault)
      fault = as_loop_find_fault(op, as_op_loop(op).trips);
    if (fault)
      return as_diag_error(pass->diag, as_op_place(op, &pass->arena), "%s", fault);
    previous = loop;
    AsFlow flow;
    for (int region = 0; region < mlirOperationGetNumRegions(op); region++)
      if (!mlirBlockIsNull(as_flow_block(op, region)) && as_op_read_flow(op, &flow) &&
          !as_block_visit(as_flow_block(op, region), check_nested, pass))
        return false;
  }
  return true;
}

bool as_module_needs_version_2(MlirOperation module) {
  AS_EACH_OP(function, as_op_body(module)) {
    if (!as_op_is_function(function))
      continue;
    if (as_op_has(function, AS_ATTR_STAGES) || as_op_has(function, AS_ATTR_ROUTED))
      return true;
    AS_EACH_OP(op, as_op_body(function)) {
      AsFlow flow;
      if (as_op_has(op, AS_ATTR_LOOP) || as_op_read_flow(op, &flow))
        return true;
    }
  }
  return as_op_has(module, AS_ATTR_SIZES);
}

AsLoop as_op_loop(MlirOperation op) {
  MlirAttribute mark = as_op_get(op, AS_ATTR_LOOP), stage = as_op_get(op, AS_ATTR_STAGE);
  AsLoop loop = {0};
  if (!mlirAttributeIsNull(mark))
    loop = (AsLoop){(int)mlirDenseI64ArrayGetElement(mark, 0),
                    (int)mlirDenseI64ArrayGetElement(mark, 1)};
  if (is_stage(stage)) {
    loop.stage = (int)mlirDenseI64ArrayGetElement(stage, 0) + 1;
    loop.action = (AsActionKind)mlirDenseI64ArrayGetElement(stage, 1);
  }
  return loop;
}

void as_op_set_loop(MlirOperation op, AsLoop loop) {
  MlirContext context = mlirOperationGetContext(op);
  as_op_set(op, AS_ATTR_LOOP,
            loop.number > 0 ? mlirDenseI64ArrayGet(context, 2, (int64_t[]){loop.number, loop.trips})
                            : AS_NO_ATTRIBUTE);
  as_op_set(op, AS_ATTR_STAGE,
            loop.stage ? mlirDenseI64ArrayGet(context, 2, (int64_t[]){loop.stage - 1, loop.action})
                       : AS_NO_ATTRIBUTE);
}
