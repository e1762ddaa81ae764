#include "dialect/stablehlo/prepare/prepare.h"

#include "dialect/linalg/op.h"
#include "dialect/stablehlo/flow.h"
#include "dialect/stablehlo/stablehlo.h"

typedef struct {
  AsArena arena;
  AS_LIST(MlirOperation) ops;
} Walk;

static MlirWalkResult list_op(MlirOperation op, void *data) {
  Walk *walk = data;
  if (as_stablehlo_vocabulary.owns(as_op_name(op)))
    *AS_PUSH(&walk->arena, &walk->ops) = op;
  return MlirWalkResultAdvance;
}

static void list_ops(Walk *walk, MlirOperation root) {
  walk->ops.count = 0;
  mlirOperationWalk(root, list_op, walk, MlirWalkPreOrder);
}

static bool is_unprepared(MlirOperation function) {
  if (!as_op_is_function(function) || !as_function_is_straight(function) ||
      as_op_has(function, AS_ATTR_STABLEHLO) || as_op_has(function, AS_ATTR_PER_RANK))
    return false;
  AS_EACH_OP(op, as_op_body(function)) {
    if (as_stablehlo_vocabulary.owns(as_op_name(op)))
      return true;
  }
  return !mlirAttributeIsNull(as_function_get(function, AS_RESULT, 0, "jax.result_info"));
}

// These would mean something else on each rank of our plan.
static bool check_for_one_device(MlirOperation op, AsArena *arena, AsDiag *diag) {
  static const char *const prefixes[] = {"stablehlo.all_",           "stablehlo.collective_",
                                         "stablehlo.reduce_scatter", "stablehlo.partition_id",
                                         "stablehlo.replica_id",     "sdy.manual_computation",
                                         "stablehlo.infeed",         "stablehlo.outfeed",
                                         "stablehlo.send",           "stablehlo.recv"};
  for (int i = 0; i < AS_COUNT(prefixes); i++)
    if (as_ref_starts(as_op_name(op), prefixes[i])) {
      as_diag_error(diag, as_op_place(op, arena), "'%s' depends on the device that runs it",
                    as_ref_copy(as_op_name(op), arena));
      as_diag_hint(diag, "write the step as for one device, with no shard_map or pmap");
      return false;
    }
  return true;
}

static MlirOperation find_function(MlirOperation module, MlirAttribute symbol) {
  if (mlirAttributeIsNull(symbol) || !mlirAttributeIsAFlatSymbolRef(symbol))
    return (MlirOperation){NULL};
  AS_EACH_OP(op, as_op_body(module)) {
    if (as_op_is(op, "func.func") &&
        mlirStringRefEqual(mlirStringAttrGetValue(as_op_get(op, "sym_name")),
                           mlirFlatSymbolRefAttrGetValue(symbol)))
      return op;
  }
  return (MlirOperation){NULL};
}

// A composite means what its decomposition does, so it becomes a call of that.
static void decompose(MlirOperation module, MlirOperation op, AsArena *arena) {
  MlirAttribute symbol = as_op_get(op, "decomposition");
  MlirOperation callee = find_function(module, symbol);
  int inputs = (int)mlirOperationGetNumOperands(op), outputs = (int)mlirOperationGetNumResults(op);
  MlirValue *operands = AS_NEW(arena, MlirValue, inputs);
  MlirType *types = AS_NEW(arena, MlirType, inputs + outputs);
  for (int i = 0; i < inputs; i++)
    types[i] = mlirValueGetType(operands[i] = mlirOperationGetOperand(op, i));
  for (int i = 0; i < outputs; i++)
    types[inputs + i] = mlirValueGetType(mlirOperationGetResult(op, i));
  AsBuilder builder = as_builder_before(op, arena);
  if (mlirOperationIsNull(callee) || mlirOperationGetNumRegions(op) > 0 ||
      !mlirTypeEqual(as_function_type(callee),
                     mlirFunctionTypeGet(builder.context, inputs, types, outputs, types + inputs)))
    return;
  MlirNamedAttribute named = as_named(builder.context, "callee", symbol);
  MlirOperation call =
      as_builder_add(&builder, "func.call", inputs, operands, outputs, types + inputs, 1, &named);
  for (int i = 0; i < outputs; i++)
    mlirValueReplaceAllUsesOfWith(mlirOperationGetResult(op, i), mlirOperationGetResult(call, i));
  mlirOperationDestroy(op);
}

// A function that a custom call applies, such as a comparison, is no model.
static void mark_called(MlirOperation module, MlirOperation op) {
  MlirAttribute symbols = as_op_get(op, "called_computations");
  for (int i = 0; i < as_attribute_count(symbols); i++) {
    MlirOperation callee = find_function(module, mlirArrayAttrGetElement(symbols, i));
    if (!mlirOperationIsNull(callee))
      as_op_set(callee, AS_ATTR_CALLEE, mlirUnitAttrGet(mlirOperationGetContext(op)));
  }
}

// Each operand of a barrier is placed on its own. The writer joins them again.
static void split_barrier(MlirOperation op, int number, AsArena *arena) {
  intptr_t count = mlirOperationGetNumOperands(op);
  if (count < 2 || count != mlirOperationGetNumResults(op) || mlirOperationGetNumRegions(op) > 0)
    return;
  AsBuilder builder = as_builder_before(op, arena);
  for (intptr_t i = 0; i < count; i++) {
    MlirValue operand = mlirOperationGetOperand(op, i), result = mlirOperationGetResult(op, i);
    MlirValue part = as_builder_value(&builder, "stablehlo.optimization_barrier", 1, &operand,
                                      mlirValueGetType(result));
    as_op_set(as_value_op(part), AS_ATTR_BARRIER, as_integer_attribute(builder.context, number));
    mlirValueReplaceAllUsesOfWith(result, part);
  }
  mlirOperationDestroy(op);
}

static bool prepare_function(MlirOperation module, MlirOperation function, Walk *walk,
                             AsDiag *diag) {
  as_function_capture_invariants(function);
  list_ops(walk, function);
  for (int i = 0; i < walk->ops.count; i++)
    if (!check_for_one_device(walk->ops.items[i], &walk->arena, diag))
      return false;
  if (!as_hlo_pin(module, function, &walk->arena, diag))
    return false;
  for (int i = 0; i < walk->ops.count; i++) {
    MlirOperation op = walk->ops.items[i];
    as_hlo_note_trips(op);
    if (as_op_is(op, "stablehlo.optimization_barrier") && !as_op_has(op, AS_ATTR_PLACEMENT))
      split_barrier(op, i, &walk->arena);
    else if (as_op_is(op, "sdy.sharding_group") && mlirOperationGetNumResults(op) == 0 &&
             mlirOperationGetNumRegions(op) == 0)
      mlirOperationDestroy(op);
  }
  AsHloNames names;
  MlirOperation backward = as_hlo_name(function, &names, &walk->arena);
  as_hlo_pair_state(function, &names, backward, &walk->arena);
  as_op_set(function, AS_ATTR_STABLEHLO, mlirUnitAttrGet(mlirOperationGetContext(module)));
  return true;
}

bool as_hlo_prepare(MlirOperation module, AsDiag *diag) {
  bool any = false;
  AS_EACH_OP(op, as_op_body(module)) {
    any = any || is_unprepared(op);
  }
  if (!any)
    return true;
  Walk walk = {0};
  list_ops(&walk, module);
  for (int i = 0; i < walk.ops.count; i++)
    if (as_op_is(walk.ops.items[i], "stablehlo.composite"))
      decompose(module, walk.ops.items[i], &walk.arena);
    else
      mark_called(module, walk.ops.items[i]);
  bool ok = as_linalg_inline_calls(module, diag);
  AS_EACH_OP(op, as_op_body(module)) {
    ok = ok && (!is_unprepared(op) || prepare_function(module, op, &walk, diag));
  }
  as_arena_release(&walk.arena);
  return ok;
}
