#include "passes/analysis/launches.h"

#include "passes/analysis/buckets.h"

bool as_op_is_lowered(MlirOperation op) {
  static const char *const names[] = {AS_OP_BUFFER, AS_OP_PACK,   AS_OP_FLATTEN,
                                      AS_OP_LAUNCH, AS_OP_UNPACK, AS_OP_UNFLATTEN};
  for (int i = 0; i < AS_COUNT(names); i++)
    if (as_op_is(op, names[i]))
      return true;
  return false;
}

static bool takes_result_of(MlirOperation user, const char *name, MlirOperation op) {
  return as_op_is(user, name) &&
         mlirValueEqual(mlirOperationGetOperand(user, 0), mlirOperationGetResult(op, 0));
}

static bool has_uses(MlirOperation op, int count) {
  return as_value_use_count(mlirOperationGetResult(op, 0), count + 1) == count;
}

static bool read_start(AsLoweredLaunch *launch, AsArena *arena, MlirOperation op) {
  launch->staging.packs = as_op_is(op, AS_OP_BUFFER);
  if (as_op_is(op, AS_OP_FLATTEN))
    AS_PUSH(arena, &launch->members)->start = op;
  while (launch->staging.packs && has_uses(op, 1) &&
         takes_result_of(mlirOperationGetNextInBlock(op), AS_OP_PACK, op))
    AS_PUSH(arena, &launch->members)->start = op = mlirOperationGetNextInBlock(op);
  launch->op = mlirOperationGetNextInBlock(op);
  return launch->members.count > 0 && has_uses(op, 1) &&
         takes_result_of(launch->op, AS_OP_LAUNCH, op) && has_uses(launch->op, 1);
}

static bool read_end(AsLoweredLaunch *launch) {
  MlirOperation op = launch->wait =
      mlirOpOperandGetOwner(mlirValueGetFirstUse(mlirOperationGetResult(launch->op, 0)));
  if (!as_op_is(op, AS_OP_WAIT) ||
      !mlirBlockEqual(mlirOperationGetBlock(op), mlirOperationGetBlock(launch->op)) ||
      !has_uses(op, launch->members.count))
    return false;
  launch->staging.unpacks = as_op_is(mlirOperationGetNextInBlock(op), AS_OP_UNPACK);
  for (int i = 0; i < launch->members.count; i++) {
    launch->members.items[i].end = op = mlirOperationGetNextInBlock(op);
    if (!takes_result_of(op, launch->staging.unpacks ? AS_OP_UNPACK : AS_OP_UNFLATTEN,
                         launch->wait))
      return false;
  }
  return true;
}

bool as_lowered_launch_read(AsLoweredLaunch *launch, AsPass *pass, MlirOperation first) {
  *launch = (AsLoweredLaunch){0};
  if (!read_start(launch, &pass->arena, first))
    return as_reject_scheduled(
        pass, first,
        "expected a buffer and its packs, or a flatten, and then their launch, in a row");
  if (!read_end(launch))
    return as_reject_scheduled(
        pass, launch->op,
        "a launch needs a wait, and after it an unpack for each member or an unflatten for each");
  launch->staging.in_place = as_op_has(launch->op, AS_ATTR_IN_PLACE);
  launch->blocks =
      launch->members.count == 1 && mlirOperationGetNextInBlock(launch->op).ptr == launch->wait.ptr;

  MlirStringRef name = mlirStringAttrGetValue(as_op_get(launch->op, "kind"));
  int kind = as_hop_kind_find(name.data, name.length);
  if (kind == AS_NONE || kind >= AS_COLLECTIVE_COUNT)
    return as_reject_scheduled(pass, launch->op, "the kind of this launch is no collective");
  for (int i = 0; i < launch->members.count; i++) {
    AsLoweredMember *member = &launch->members.items[i];
    if (!as_dialect_read_member(&member->hop, &member->layouts, member->start, kind,
                                as_op_get(launch->op, "axis"), pass->machine, pass->diag))
      return false;
    if (!as_staging_is_legal(launch->staging, &member->hop, launch->members.count))
      return as_reject_scheduled(pass, launch->op,
                                 "this launch would misplace its members with these buffers");
  }
  return true;
}
