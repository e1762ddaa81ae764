#include "passes/pipeline/api/registered.h"

#include "dialect/autoshard/dialect.h"
#include "passes/pipeline/pipeline.h"

#include <string.h>

typedef struct {
  MlirOperation module;
  AsEmit emit;
} Run;

static void emit_messages(void *context, const AsDiag *diag) {
  const Run *run = context;
  AsArena arena = {0};
  const char *module_place = as_op_place(run->module, &arena);
  for (int i = 0; i < diag->messages.count; i++) {
    const AsMessage *message = &diag->messages.items[i];
    MlirLocation location = mlirOperationGetLocation(run->module);
    AsText text = {0};
    AsPosition position;
    if (as_place_position(message->place, &position, &arena))
      location = mlirLocationFileLineColGet(mlirOperationGetContext(run->module),
                                            as_ref(position.file), position.line, position.column);
    else if (message->place && (!module_place || strcmp(message->place, module_place) != 0))
      as_text_print(&text, "%s: ", message->place);
    as_text_print(&text, "%s%s", message->text, as_message_hints(message, &arena));
    run->emit(location,
              message->severity == AS_ERROR     ? AUTOSHARD_ERROR
              : message->severity == AS_WARNING ? AUTOSHARD_WARNING
                                                : AUTOSHARD_NOTE,
              text.data);
    as_text_release(&text);
  }
  as_arena_release(&arena);
}

typedef struct {
  const char *from, *to; // prefixes
  int count;
} Renaming;

static MlirWalkResult rename_op(MlirOperation op, void *data) {
  Renaming *renaming = data;
  if (!as_ref_starts(as_op_name(op), renaming->from))
    return MlirWalkResultAdvance;
  AsArena arena = {0};
  const char *rest = as_ref_copy(as_op_name(op), &arena) + strlen(renaming->from);
  MlirOperationState state = mlirOperationStateGet(
      as_ref(as_arena_format(&arena, "%s%s", renaming->to, rest)), mlirOperationGetLocation(op));
  for (intptr_t i = 0; i < mlirOperationGetNumOperands(op); i++)
    mlirOperationStateAddOperands(&state, 1, (MlirValue[]){mlirOperationGetOperand(op, i)});
  for (intptr_t i = 0; i < mlirOperationGetNumResults(op); i++)
    mlirOperationStateAddResults(&state, 1,
                                 (MlirType[]){mlirValueGetType(mlirOperationGetResult(op, i))});
  for (intptr_t i = 0; i < mlirOperationGetNumAttributes(op); i++)
    mlirOperationStateAddAttributes(&state, 1,
                                    (MlirNamedAttribute[]){mlirOperationGetAttribute(op, i)});
  MlirOperation copy = mlirOperationCreate(&state);
  mlirBlockInsertOwnedOperationBefore(mlirOperationGetBlock(op), op, copy);
  for (intptr_t i = 0; i < mlirOperationGetNumResults(op); i++)
    mlirValueReplaceAllUsesOfWith(mlirOperationGetResult(op, i), mlirOperationGetResult(copy, i));
  mlirOperationDestroy(op);
  as_arena_release(&arena);
  renaming->count++;
  return MlirWalkResultAdvance;
}

static int rename_ops(MlirOperation module, const char *from, const char *to) {
  Renaming renaming = {from, to};
  mlirOperationWalk(module, rename_op, &renaming, MlirWalkPostOrder);
  return renaming.count;
}

// With only the pass plugin, mlir-opt has parsed any of our ops as unregistered ones. Registering a
// name frees what such ops point to, so they go under other names meanwhile.
static bool load_dialect_late(MlirOperation module, AsEmit emit) {
  static const char aside[] = "autoshard_aside.";
  MlirContext context = mlirOperationGetContext(module);
  if (mlirContextIsRegisteredOperation(context, as_ref(AS_OP_RESHARD)))
    return true;
  if (!mlirOperationIsNull(mlirOperationGetParentOperation(module))) {
    emit(mlirOperationGetLocation(module), AUTOSHARD_ERROR,
         "a pass on a nested module cannot load the autoshard dialect\n"
         "  hint: give the plugin to --load-dialect-plugin too");
    return false;
  }
  rename_ops(module, AS_PREFIX, aside);
  return as_dialect_load(context) &&
         (rename_ops(module, aside, AS_PREFIX) == 0 || mlirOperationVerify(module));
}

bool as_registered_run(int stage, const char *arguments, MlirOperation module, AsEmit emit) {
  AsClient client = {.receive = emit_messages, .context = &(Run){module, emit}};
  return load_dialect_late(module, emit) &&
         as_pipeline_run_pass((AsStage)stage, arguments, module, &client);
}
