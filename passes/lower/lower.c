// Each bucket, and each collective that blocks, becomes one launch on a flat buffer.
// lib/cost/launch.c decides which members are copied and which are only viewed, and
// passes/analysis/launches.h shows the form that this writes.

#include "passes/lower/lower.h"

#include "lib/cost/schedule.h"
#include "passes/analysis/launches.h"
#include "passes/analysis/loops.h"

typedef struct {
  const AsProgram *program;
  const AsLaunch *launch;
  AsBuilder builder;
  bool marks_backward;
  AsLoop loop;
} Lowering;

static MlirOperation member_op(const Lowering *l, int member) {
  return as_source_op(&l->program->ops[l->launch->members[member]]);
}

// The type of a buffer that holds every member's operand or result. Members that differ in their
// element types travel as bytes.
static MlirType buffer_type(const Lowering *l, bool of_results) {
  const AsProgramOp *first = &l->program->ops[l->launch->members[0]];
  int64_t bytes = 0;
  bool mixed = false, varies = false;
  for (int i = 0; i < l->launch->member_count; i++) {
    MlirOperation op = member_op(l, i);
    MlirValue value = of_results ? mlirOperationGetResult(op, 0) : mlirOperationGetOperand(op, 0);
    AsShape shape;
    if (as_type_shape(mlirValueGetType(value), &shape))
      bytes += as_shape_bytes(&shape);
    else
      varies = true;
    mixed |=
        l->program->ops[l->launch->members[i]].layouts->shape.dtype != first->layouts->shape.dtype;
  }
  int64_t count = varies  ? mlirShapedTypeGetDynamicSize()
                  : mixed ? bytes
                          : bytes / as_dtypes[first->layouts->shape.dtype].bytes;
  MlirType element =
      mixed
          ? mlirIntegerTypeUnsignedGet(l->builder.context, 8)
          : mlirShapedTypeGetElementType(mlirTypeAttrGetValue(as_op_get(member_op(l, 0), "whole")));
  return mlirRankedTensorTypeGet(1, &count, element, mlirAttributeGetNull());
}

static MlirValue in_loop(const Lowering *l, MlirValue value) {
  if (l->loop.number || l->loop.stage)
    as_op_set_loop(as_value_op(value), l->loop);
  return value;
}

// The pack or flatten of a member says what its collective said of it.
static MlirValue add_member(Lowering *l, int member, MlirValue buffer, MlirType type) {
  MlirOperation op = member_op(l, member);
  MlirContext context = l->builder.context;
  MlirNamedAttribute attributes[] = {as_named(context, "from", as_op_get(op, "from")),
                                     as_named(context, "to", as_op_get(op, "to")),
                                     as_named(context, "whole", as_op_get(op, "whole")),
                                     as_named(context, AS_ATTR_BACKWARD, mlirUnitAttrGet(context))};
  MlirValue operands[] = {buffer, mlirOperationGetOperand(op, 0)};
  bool packs = l->launch->staging.packs;
  l->builder.location = mlirOperationGetLocation(op);
  MlirOperation added =
      as_builder_add(&l->builder, packs ? AS_OP_PACK : AS_OP_FLATTEN, 1 + packs, operands + !packs,
                     1, &type, 3 + l->marks_backward, attributes);
  as_op_set(added, AS_ATTR_ROUTED, as_op_get(op, AS_ATTR_ROUTED));
  as_op_set(added, AS_ATTR_TO_PEER, as_op_get(op, AS_ATTR_TO_PEER));
  return mlirOperationGetResult(added, 0);
}

static MlirValue add_start(Lowering *l) {
  AsStaging staging = l->launch->staging;
  MlirContext context = l->builder.context;
  MlirType received = buffer_type(l, true),
           sent = staging.in_place ? received : buffer_type(l, false);
  MlirValue buffer = {NULL};
  if (staging.packs)
    buffer = in_loop(l, as_builder_value(&l->builder, AS_OP_BUFFER, 0, NULL, sent));
  for (int i = 0; i < l->launch->member_count; i++)
    buffer = in_loop(l, add_member(l, i, buffer, sent));
  MlirNamedAttribute attributes[] = {
      as_named(context, "kind", as_string_attribute(context, as_hops[l->launch->kind].name)),
      as_named(context, "axis", as_op_get(member_op(l, 0), "axis")),
      as_named(context, AS_ATTR_IN_PLACE, mlirUnitAttrGet(context))};
  return mlirOperationGetResult(as_builder_add(&l->builder, AS_OP_LAUNCH, 1, &buffer, 1, &received,
                                               2 + staging.in_place, attributes),
                                0);
}

// `ends` are the ops that gave the members' results: their waits, or the one blocking collective.
static void add_end(Lowering *l, MlirValue pending, const AsProgramOp *ends) {
  l->builder.before = as_source_op(ends);
  MlirValue received =
      in_loop(l, as_builder_value(&l->builder, AS_OP_WAIT, 1, &pending, mlirValueGetType(pending)));
  for (int i = 0; i < l->launch->member_count; i++) {
    MlirValue old = mlirOperationGetResult(as_source_op(&ends[i]), 0);
    l->builder.location = mlirValueGetLocation(old);
    const char *name = l->launch->staging.unpacks ? AS_OP_UNPACK : AS_OP_UNFLATTEN;
    mlirValueReplaceAllUsesOfWith(
        old, in_loop(l, as_builder_value(&l->builder, name, 1, &received, mlirValueGetType(old))));
  }
}

static void lower_launch(const AsProgram *program, const AsLaunch *launch, AsArena *arena) {
  const AsProgramOp *members = &program->ops[launch->members[0]];
  const AsProgramOp *ends = members->bucket_size ? &program->ops[members->first_wait] : members;
  Lowering l = {program, launch, as_builder_before(as_source_op(members), arena), members->backward,
                members->loop};
  add_end(&l, in_loop(&l, add_start(&l)), ends);
  for (int i = 0; i < members->bucket_size; i++)
    mlirOperationDestroy(as_source_op(&ends[i]));
  for (int i = 0; i < launch->member_count; i++)
    mlirOperationDestroy(as_source_op(&members[i]));
}

bool as_pass_lower(AsPass *pass) {
  AS_EACH_OP(function, as_op_body(pass->module)) {
    if (!as_op_is_function(function))
      continue;
    AsRankProgram rank;
    if (!as_rank_program_read(&rank, pass, function))
      return false;
    AsSchedule schedule = as_schedule_create(&rank.program, &pass->arena);
    for (int op = 0; op < rank.program.op_count; op++)
      if (schedule.launches[op] && !rank.program.ops[op].staging)
        lower_launch(&rank.program, schedule.launches[op], &pass->arena);
  }
  return true;
}
