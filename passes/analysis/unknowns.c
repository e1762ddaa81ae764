#include "passes/analysis/unknowns.h"

#include "passes/analysis/regions.h"

#include <string.h>

// A type with no parameters, such as a token, holds no tensor. An op may bound what its type does
// not tell.
static bool is_unsized(MlirValue opaque, AsArena *arena) {
  MlirType type = mlirValueGetType(opaque);
  MlirOperation op = as_value_op(opaque);
  return !as_type_is_scalar(type) && strchr(as_type_text(type, arena), '<') &&
         (mlirOperationIsNull(op) || !as_op_has(op, AS_ATTR_LARGEST));
}

typedef struct {
  MlirOperation outer;
  AsValues *values;
  AsArena *arena;
} Hidden;

static MlirWalkResult note_hidden(MlirOperation op, void *hidden) {
  Hidden *h = hidden;
  for (intptr_t i = 0; op.ptr != h->outer.ptr && i < mlirOperationGetNumResults(op); i++) {
    MlirType type = mlirValueGetType(mlirOperationGetResult(op, i));
    if (mlirTypeIsARankedTensor(type) && mlirShapedTypeGetRank(type) > 0)
      *AS_PUSH(h->arena, h->values) = mlirOperationGetResult(op, i);
  }
  return MlirWalkResultAdvance;
}

// They include the tensors in the regions of an op that has no rule.
static AsValues find_unsized(const AsFunction *function, AsArena *arena) {
  AsValues values = {0};
  for (int value = 0; value < function->graph.value_count; value++)
    if (function->opaque[value] && is_unsized(function->values[value], arena))
      *AS_PUSH(arena, &values) = function->values[value];
  for (const AsSourceOp *op = function->ops; op < function->ops + function->graph.op_count; op++)
    if (!op->vocabulary)
      mlirOperationWalk(op->op, note_hidden, &(Hidden){op->op, &values, arena}, MlirWalkPreOrder);
  return values;
}

// How many trips the op at `index` is taken to make, if it enters a loop whose count is a guess.
static int find_assumed_trips(const AsFunction *function, int index) {
  const AsOp *op = &function->graph.ops[index];
  AsFlow flow;
  if (op->border != AS_ENTERS || !as_op_read_flow(function->ops[index].op, &flow))
    return 0;
  if (op[1].loop.trips == AS_MAX_RUNS && op->loop.trips < AS_MAX_RUNS)
    return AS_MAX_RUNS / as_loop_trips(op->loop);
  return as_flow_is_uncounted(function->ops[index].op, &flow) ? AS_ASSUMED_TRIPS : 0;
}

void as_function_warn_of_unknowns(AsPass *pass, const AsFunction *function) {
  AsArena *arena = &pass->arena;
  for (int index = 0; index < function->graph.op_count; index++) {
    int trips = find_assumed_trips(function, index);
    if (!trips)
      continue;
    const char *place = as_op_place(function->ops[index].op, arena);
    if (function->graph.ops[index + 1].loop.trips == AS_MAX_RUNS) {
      as_diag_warning(pass->diag, place, "this loop makes too many trips, so only %d are counted",
                      trips);
      continue;
    }
    as_diag_warning(pass->diag, place, "the trips of this loop are unknown, so %d are assumed",
                    trips);
    as_diag_hint(pass->diag, "give it the attribute " AS_ATTR_TRIPS " = N");
  }
  AsValues unsized = find_unsized(function, arena);
  if (unsized.count == 0)
    return;
  as_diag_warning(
      pass->diag, as_location_text(mlirValueGetLocation(unsized.items[0]), arena),
      "cannot size this value of type %s%s, so the predicted memory and time are too low",
      as_type_text(mlirValueGetType(unsized.items[0]), arena),
      unsized.count > 1 ? as_arena_format(arena, " and %d more", unsized.count - 1) : "");
  as_diag_hint(pass->diag, "only builtin tensors whose sizes are known count, outside the regions "
                           "of ops that have no rule");
}

static void note_count(MlirOperation function, const char *name, int count) {
  as_op_set(function, name,
            count ? as_integer_attribute(mlirOperationGetContext(function), count)
                  : AS_NO_ATTRIBUTE);
}

void as_function_note_unknowns(const AsFunction *function, AsArena *arena) {
  int loops = 0;
  for (int index = 0; index < function->graph.op_count; index++)
    loops += find_assumed_trips(function, index) > 0;
  note_count(function->op, AS_ATTR_ASSUMED_LOOPS, loops);
  note_count(function->op, AS_ATTR_UNSIZED_VALUES, find_unsized(function, arena).count);
}

AsUnknowns as_function_read_unknowns(MlirOperation function) {
  return (AsUnknowns){(int)as_attribute_integer(as_op_get(function, AS_ATTR_ASSUMED_LOOPS), 0),
                      (int)as_attribute_integer(as_op_get(function, AS_ATTR_UNSIZED_VALUES), 0)};
}
