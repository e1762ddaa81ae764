#include "dialect/stablehlo/barriers.h"

#include <assert.h>

#define BARRIER "stablehlo.optimization_barrier"

typedef AS_LIST(MlirOperation) Ops;

MlirValue as_hlo_hide(AsBuilder *builder, MlirValue value) {
  return as_builder_value(builder, BARRIER, 1, &value, mlirValueGetType(value));
}

static bool contains(const AsMap *set, MlirOperation op) {
  return as_map_find(set, (const void *)&op.ptr, sizeof op) != NULL;
}

static bool depends_on(MlirOperation op, const AsMap *set, AsArena *arena) {
  AsValues inputs = as_op_inputs(op, arena);
  for (int i = 0; i < inputs.count; i++)
    if (contains(set, as_value_op(inputs.items[i])))
      return true;
  return false;
}

// The joint barrier stands where the last part did, so the users of the others move after it.
static void join(const Ops *parts, AsArena *arena) {
  assert(parts->count > 0);
  MlirOperation last = parts->items[parts->count - 1];
  AsMap waiting = {0};
  Ops joined = {0}, users = {0};
  int next = 0;
  for (MlirOperation op = parts->items[0]; next < parts->count;
       op = mlirOperationGetNextInBlock(op)) {
    bool is_part = op.ptr == parts->items[next].ptr, is_user = depends_on(op, &waiting, arena);
    next += is_part;
    if (!is_part && !is_user)
      continue;
    as_map_insert(&waiting, arena, (const void *)&op.ptr, sizeof op, NULL);
    Ops *list = is_user ? &users : &joined;
    *AS_PUSH(arena, list) = op;
  }
  MlirValue *operands = AS_NEW(arena, MlirValue, joined.count);
  MlirType *types = AS_NEW(arena, MlirType, joined.count);
  for (int i = 0; i < joined.count; i++)
    types[i] = mlirValueGetType(operands[i] = mlirOperationGetOperand(joined.items[i], 0));
  AsBuilder builder = as_builder_before(mlirOperationGetNextInBlock(last), arena);
  MlirOperation barrier =
      as_builder_add(&builder, BARRIER, joined.count, operands, joined.count, types, 0, NULL);
  for (int i = 0; i < users.count; i++)
    mlirOperationMoveBefore(users.items[i], builder.before);
  for (int i = 0; i < joined.count; i++) {
    mlirValueReplaceAllUsesOfWith(mlirOperationGetResult(joined.items[i], 0),
                                  mlirOperationGetResult(barrier, i));
    mlirOperationDestroy(joined.items[i]);
  }
}

// The parts that still have this number, in the order in which they now stand.
static Ops list_parts(MlirOperation first, int count, AsArena *arena) {
  Ops parts = {0};
  MlirAttribute number = as_op_get(first, AS_ATTR_BARRIER);
  for (MlirOperation op = first; parts.count < count; op = mlirOperationGetNextInBlock(op))
    if (as_op_get(op, AS_ATTR_BARRIER).ptr == number.ptr)
      *AS_PUSH(arena, &parts) = op;
  return parts;
}

void as_hlo_join_barriers(MlirBlock block, AsArena *arena) {
  AsMap counts = {0};
  AS_EACH_OP(op, block) {
    MlirAttribute number = as_op_get(op, AS_ATTR_BARRIER);
    if (mlirAttributeIsNull(number))
      continue;
    if (as_op_is(op, BARRIER) && !as_op_has(op, AS_ATTR_RECOMPUTED) &&
        mlirOperationGetNumOperands(op) == 1 && mlirOperationGetNumResults(op) == 1)
      as_map_insert(&counts, arena, (const void *)&number.ptr, sizeof number, NULL)->integer++;
    else
      as_op_set(op, AS_ATTR_BARRIER, AS_NO_ATTRIBUTE);
  }
  MlirOperation done = {NULL}; // the last op that is known to stay where it is
  for (MlirOperation op = mlirBlockGetFirstOperation(block); !mlirOperationIsNull(op);
       op = mlirOperationIsNull(done) ? mlirBlockGetFirstOperation(block)
                                      : mlirOperationGetNextInBlock(done)) {
    MlirAttribute number = as_op_get(op, AS_ATTR_BARRIER);
    if (mlirAttributeIsNull(number)) {
      done = op;
      continue;
    }
    int count = (int)as_map_find(&counts, (const void *)&number.ptr, sizeof number)->integer;
    Ops parts = list_parts(op, count, arena);
    for (int i = 0; i < count; i++)
      as_op_set(parts.items[i], AS_ATTR_BARRIER, AS_NO_ATTRIBUTE);
    join(&parts, arena);
  }
}
