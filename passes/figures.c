// Replays the program in order. Collectives block, so times add up. A value is freed after its last
// use, and a view keeps its base alive. Chunks never grow along an axis, so rank 0 is the fullest.

#include "passes/figures.h"

typedef struct {
  AsPass *pass;
  AsFigures *figures;
  AsTrace trace;
  AsMap buffers;   // by value
  AsMap unsharded; // places in the list, by name
} Replay;

static void assign(Replay *r, MlirValue value, int buffer) {
  as_map_insert(&r->buffers, &r->pass->arena, (const void *)&value.ptr, sizeof value, NULL)
      ->integer = buffer;
}

// The function is verified, so each value is defined before it is used.
static int buffer_of(Replay *r, MlirOperation op, intptr_t operand) {
  MlirValue value = mlirOperationGetOperand(op, operand);
  return (int)as_map_find(&r->buffers, (const void *)&value.ptr, sizeof value)->integer;
}

static bool replay_step(Replay *r, MlirOperation op) {
  AsStep step;
  AsLayouts *layouts;
  if (!as_dialect_read_step(&step, &layouts, op, r->pass->machine, r->pass->diag))
    return false;
  if (step.kind < AS_COLLECTIVE_COUNT)
    *AS_PUSH(&r->pass->arena, &r->figures->collectives) = step;
  r->figures->step_seconds += step.seconds + step.copy_seconds;
  as_trace_allocate(&r->trace, step.scratch_bytes, AS_MEMORY_BUFFERS);
  assign(r, mlirOperationGetResult(op, 0),
         as_trace_allocate_resharded(&r->trace, as_layouts_get(layouts, step.to)->bytes,
                                     buffer_of(r, op, 0)));
  return true;
}

static bool result_bytes(Replay *r, MlirOperation op, intptr_t index, int64_t *bytes) {
  MlirAttribute largest = as_op_get(op, AS_ATTR_LARGEST);
  MlirType type = mlirValueGetType(mlirOperationGetResult(op, index));
  AsShape shape;
  if (!mlirAttributeIsNull(largest) && mlirAttributeIsADenseI64Array(largest) &&
      index < mlirDenseArrayGetNumElements(largest))
    *bytes = mlirDenseI64ArrayGetElement(largest, index);
  else if (as_type_shape(type, &shape))
    *bytes = as_shape_bytes(&shape);
  else
    *bytes = mlirTypeIsAShaped(type) ? -1 : 0;
  return (*bytes >= 0 && *bytes <= AS_MAX_TENSOR_BYTES) ||
         as_diag_error(r->pass->diag, as_op_place(op, &r->pass->arena),
                       "a result of dynamic shape needs its size in " AS_ATTR_LARGEST);
}

static void count_unsharded(Replay *r, MlirOperation op) {
  AsArena *arena = &r->pass->arena;
  MlirStringRef name = as_op_name(op);
  bool added;
  AsMapEntry *entry = as_map_insert(&r->unsharded, arena, name.data, name.length, &added);
  if (added) {
    entry->integer = r->figures->unsharded_ops.count;
    AS_PUSH(arena, &r->figures->unsharded_ops)->name = entry->key;
  }
  r->figures->unsharded_ops.items[entry->integer].count++;
}

static bool replay_op(Replay *r, MlirOperation op) {
  double seconds = as_attribute_real(as_op_get(op, AS_ATTR_SECONDS), 0);
  r->figures->compute_seconds += seconds;
  r->figures->step_seconds += seconds;
  int64_t scratch_bytes = as_attribute_integer(as_op_get(op, AS_ATTR_SCRATCH), 0);
  if (scratch_bytes > 0)
    as_trace_allocate(&r->trace, AS_MIN(scratch_bytes, AS_MAX_TENSOR_BYTES), AS_MEMORY_ACTIVATIONS);
  if (!mlirAttributeIsNull(as_op_get(op, AS_ATTR_NO_RULE)))
    count_unsharded(r, op);

  bool aliases =
      !mlirAttributeIsNull(as_op_get(op, AS_ATTR_ALIASES)) && mlirOperationGetNumOperands(op) > 0;
  for (intptr_t i = 0; i < mlirOperationGetNumResults(op); i++) {
    int64_t bytes = 0;
    if (!aliases && !result_bytes(r, op, i, &bytes))
      return false;
    assign(r, mlirOperationGetResult(op, i),
           aliases ? buffer_of(r, op, 0)
                   : as_trace_allocate(&r->trace, bytes, AS_MEMORY_ACTIVATIONS));
  }
  return true;
}

static void add_arguments(Replay *r, MlirBlock body) {
  const AsSignature *signature = &r->figures->signature;
  for (int i = 0; i < signature->counts[AS_ARGUMENT]; i++) {
    const AsSlot *slot = &signature->slots[AS_ARGUMENT][i];
    AsShape local =
        as_placement_local_shape(&as_layouts_get(slot->layouts, slot->layout)->placement,
                                 &r->pass->machine->mesh, &slot->layouts->shape, NULL);
    int64_t state =
        as_optimizers_state_bytes(&slot->optimizers, local.dtype, local.rank, local.sizes);
    assign(r, mlirBlockGetArgument(body, i),
           as_trace_add_argument(&r->trace, as_shape_bytes(&local), as_role_is_state(slot->role),
                                 state));
  }
}

bool as_figures_compute(AsFigures *figures, AsPass *pass, MlirOperation function) {
  *figures = (AsFigures){0};
  if (mlirAttributeIsNull(as_op_get(function, AS_ATTR_PER_RANK))) {
    as_diag_error(pass->diag, as_op_place(function, &pass->arena),
                  "this function is not a per-rank program yet");
    as_diag_hint(pass->diag, "run --autoshard-partition first, or name no pass to run them all");
    return false;
  }
  if (!as_signature_read(&figures->signature, pass, function))
    return false;

  Replay r = {pass, figures, {&pass->arena}};
  MlirBlock body = as_op_body(function);
  add_arguments(&r, body);
  AS_EACH_OP(op, body) {
    r.trace.step++;
    for (intptr_t i = 0; i < mlirOperationGetNumOperands(op); i++)
      as_trace_use(&r.trace, buffer_of(&r, op, i));
    if (!(as_dialect_step_kind(op) >= 0 ? replay_step(&r, op) : replay_op(&r, op)))
      return false;
  }
  for (int i = 0; i < figures->signature.counts[AS_RESULT]; i++)
    as_trace_add_output(&r.trace, buffer_of(&r, mlirBlockGetTerminator(body), i),
                        figures->signature.slots[AS_RESULT][i].role == AS_GRADIENT);
  figures->memory = as_trace_peak(&r.trace);
  return true;
}
