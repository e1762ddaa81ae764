#include "passes/analysis/signature.h"

#include <string.h>

static const char *const role_names[2][AS_ARGUMENT_ROLES] = {
    [AS_ARGUMENT] = {[AS_INPUT] = "input",
                     [AS_PARAMETER] = "parameter",
                     [AS_BUFFER] = "buffer",
                     [AS_CONSTANT] = "constant",
                     [AS_TANGENT] = "tangent"},
    [AS_RESULT] = {[AS_OUTPUT] = "output",
                   [AS_LOSS] = "loss",
                   [AS_GRADIENT] = "gradient",
                   [AS_UPDATE] = "update"},
};
_Static_assert(AS_ARGUMENT_ROLES - AS_RESULT_ROLES >= 0, "role_names is wide enough");

static bool refuse_type(AsPass *pass, MlirType type, MlirLocation location) {
  as_diag_error(pass->diag, as_location_text(location, &pass->arena),
                "cannot shard a value of type %s", as_type_text(type, &pass->arena));
  as_diag_hint(pass->diag,
               "tensors must be ranked, at most %d-D and 1 PiB, with a formula for each `?` if the "
               "module names sizes",
               AS_MAX_DIMS);
  return false;
}

static bool is_static_tensor(MlirType type) {
  return mlirTypeIsARankedTensor(type) && mlirShapedTypeHasStaticShape(type);
}

bool as_pass_read_type(AsPass *pass, MlirType type, MlirLocation location, AsLayouts **layouts,
                       bool *opaque) {
  AsShape shape;
  AsDtype dtype = AS_U8;
  const char *fault;
  *opaque = !as_type_coded_shape(type, &pass->machine->sizes, &shape, &fault);
  if (fault)
    return as_diag_error(pass->diag, as_location_text(location, &pass->arena),
                         "cannot shard a value of type %s: %s", as_type_text(type, &pass->arena),
                         fault);
  if (*opaque) {
    bool known =
        as_type_dtype(mlirTypeIsAShaped(type) ? mlirShapedTypeGetElementType(type) : type, &dtype);
    if (known && is_static_tensor(type) &&
        mlirAttributeIsNull(mlirRankedTensorTypeGetEncoding(type)))
      return refuse_type(pass, type, location); // it is past the limits
    shape =
        (AsShape){dtype, .rank = !known && !mlirTypeIsAShaped(type) && !as_type_is_scalar(type)};
  }
  *layouts = as_machine_layouts(pass->machine, &shape);
  return true;
}

bool as_pass_check_whole(AsPass *pass, int layout, MlirType type, MlirLocation location) {
  return layout == AS_NONE || layout == 0 ||
         as_diag_error(pass->diag, as_location_text(location, &pass->arena),
                       "a value of type %s can only be replicated",
                       as_type_text(type, &pass->arena));
}

static void read_names(AsSlot *slot, AsArena *arena, MlirOperation function, AsSide side, int i) {
  *AS_PUSH(arena, &slot->names) = as_function_slot_name(function, side, i, arena);
  MlirAttribute tied = as_function_get(function, side, i, AS_ATTR_TIED);
  for (int j = 0; j < as_attribute_count(tied); j++) {
    const char *name = as_attribute_string(mlirArrayAttrGetElement(tied, j), arena);
    if (name)
      *AS_PUSH(arena, &slot->names) = name;
  }
}

// Until the function has its stages, a pin may name one.
static bool read_stage(AsSlot *slot, AsPass *pass, MlirAttribute stage, MlirAttribute pin) {
  const AsMesh *mesh = &pass->machine->mesh;
  if (!mesh->pipeline)
    return true;
  int pinned =
      as_layouts_parse_stage(slot->layouts, as_attribute_string(pin, &pass->arena), &pass->arena);
  int64_t rank = mlirAttributeIsNull(stage) ? pinned - 1 : as_attribute_integer(stage, INT64_MAX);
  bool may_own = !slot->opaque && slot->layouts->shape.rank > 0;
  if (rank < AS_NONE || rank >= (may_own ? as_mesh_group_size(mesh, mesh->pipeline) : 0))
    return as_diag_error(pass->diag, as_location_text(slot->location, &pass->arena),
                         "'%s' cannot be in that stage", slot->names.items[0]);
  slot->stage = (int)rank + 1;
  slot->has_stage = pinned || !may_own || !mlirAttributeIsNull(stage);
  return true;
}

static bool read_slot(AsSlot *slot, AsPass *pass, MlirOperation function, AsSide side, int i) {
  AsArena *arena = &pass->arena;
  MlirBlock body = as_op_body(function);
  MlirOperation terminator = mlirBlockGetTerminator(body);
  MlirValue value =
      side == AS_ARGUMENT ? mlirBlockGetArgument(body, i) : mlirOperationGetOperand(terminator, i);
  *slot = (AsSlot){.layout = AS_NONE, .of = AS_NONE};
  slot->location =
      side == AS_ARGUMENT ? mlirValueGetLocation(value) : mlirOperationGetLocation(terminator);
  read_names(slot, arena, function, side, i);
  const char *subject = as_arena_format(arena, "'%s'", slot->names.items[0]);

  const char *role = as_attribute_string(as_function_get(function, side, i, AS_ATTR_ROLE), arena);
  int role_count = side == AS_ARGUMENT ? AS_ARGUMENT_ROLES : AS_RESULT_ROLES;
  while (role && slot->role < role_count && strcmp(role, role_names[side][slot->role]) != 0)
    slot->role++;
  if (slot->role == role_count)
    return as_diag_error(pass->diag, as_location_text(slot->location, arena),
                         "%s has the unknown role '%s'", subject, role);
  slot->role_name = role_names[side][slot->role];
  slot->held_whole = !mlirAttributeIsNull(as_function_get(function, side, i, AS_ATTR_WHOLE_INPUT));

  MlirAttribute whole = as_function_get(function, side, i, AS_ATTR_WHOLE);
  bool is_local = !mlirAttributeIsNull(whole) && mlirAttributeIsAType(whole);
  MlirAttribute placement = as_function_get(function, side, i, AS_ATTR_PLACEMENT);
  bool per_rank = as_op_has(function, AS_ATTR_PER_RANK);
  MlirType type = slot->type = is_local ? mlirTypeAttrGetValue(whole) : mlirValueGetType(value);
  if (side == AS_ARGUMENT && mlirTypeIsATensor(type) && !is_static_tensor(type) &&
      !as_type_has_formulas(type))
    return refuse_type(pass, type, slot->location);
  if (!as_pass_read_type(pass, type, slot->location, &slot->layouts, &slot->opaque) ||
      !read_stage(slot, pass, as_function_get(function, side, i, AS_ATTR_STAGE), placement))
    return false;
  if (mlirAttributeIsNull(placement) && (!per_rank || slot->opaque)) {
    slot->layout = per_rank ? 0 : AS_NONE;
    return true;
  }
  return as_dialect_read_layout(&slot->layout, placement, slot->layouts, subject, slot->location,
                                pass->diag) &&
         (!slot->opaque || as_pass_check_whole(pass, slot->layout, type, slot->location));
}

static bool link_result(AsSignature *signature, AsPass *pass, MlirOperation function, int i) {
  AsSlot *result = &signature->slots[AS_RESULT][i];
  int64_t of = as_attribute_integer(as_function_get(function, AS_RESULT, i, AS_ATTR_OF), AS_NONE);
  if (of == AS_NONE && result->role != AS_GRADIENT && result->role != AS_UPDATE)
    return true;
  AsSlot *argument =
      of >= 0 && of < signature->counts[AS_ARGUMENT] ? &signature->slots[AS_ARGUMENT][of] : NULL;
  if (!argument || argument->layouts != result->layouts)
    return as_diag_error(pass->diag, as_location_text(result->location, &pass->arena),
                         "the %s '%s' needs " AS_ATTR_OF ", the index of an argument of its type",
                         result->role_name, result->names.items[0]);
  result->of = (int)of;
  if (result->role != AS_GRADIENT || argument->role != AS_PARAMETER)
    return true;
  argument->trained = true;
  const char *optimizer = as_attribute_string(
      as_function_get(function, AS_ARGUMENT, (int)of, AS_ATTR_OPTIMIZER), &pass->arena);
  return as_optimizers_parse(&argument->optimizers, optimizer ? optimizer : "adam",
                             as_location_text(argument->location, &pass->arena), pass->diag);
}

bool as_signature_read(AsSignature *signature, AsPass *pass, MlirOperation function) {
  if (!as_function_is_straight(function))
    return as_diag_error(pass->diag, as_op_place(function, &pass->arena),
                         "a function must be one block that ends in a return");
  for (AsSide side = AS_ARGUMENT; side <= AS_RESULT; side++) {
    signature->counts[side] = as_function_count(function, side);
    signature->slots[side] = AS_NEW(&pass->arena, AsSlot, signature->counts[side]);
    for (int i = 0; i < signature->counts[side]; i++)
      if (!read_slot(&signature->slots[side][i], pass, function, side, i))
        return false;
  }
  for (int i = 0; i < signature->counts[AS_RESULT]; i++)
    if (!link_result(signature, pass, function, i))
      return false;
  return true;
}
