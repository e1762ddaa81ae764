// An annotation pins the argument or the op that makes its value. If it is only for the value's
// users, or that place is taken, it becomes a reshard. It also pins a result that it is returned
// as.

#include "dialect/linalg/annotations.h"

#include "dialect/autoshard/flow.h"
#include "lib/sharding/placement_text.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct {
  MlirOperation module, function;
  AsMesh mesh;
  AsSizes *sizes;
  AsArena arena;
  AsDiag *diag;
} Pinning;

const char *as_module_find_grid(MlirOperation module, AsArena *arena) {
  AS_EACH_OP(op, as_op_body(module)) {
    MlirAttribute sizes = as_op_is(op, "shard.grid") ? as_op_get(op, "shape") : AS_NO_ATTRIBUTE;
    if (mlirAttributeIsNull(sizes) || !mlirAttributeIsADenseI64Array(sizes))
      continue;
    const char *text = NULL;
    for (int axis = 0; axis < mlirDenseArrayGetNumElements(sizes); axis++) {
      int64_t size = mlirDenseI64ArrayGetElement(sizes, axis);
      if (size < 0)
        return NULL;
      text = as_arena_format(arena, "%s%sgrid%d=%" PRId64, text ? text : "", text ? "," : "", axis,
                             size);
    }
    return text;
  }
  return NULL;
}

static bool is_mesh(const Pinning *p, MlirAttribute symbol) {
  AS_EACH_OP(op, as_op_body(p->module)) {
    if (!as_op_is(op, "shard.grid") ||
        !mlirStringRefEqual(mlirStringAttrGetValue(as_op_get(op, "sym_name")),
                            mlirFlatSymbolRefAttrGetValue(symbol)))
      continue;
    MlirAttribute sizes = as_op_get(op, "shape");
    bool same = mlirDenseArrayGetNumElements(sizes) == p->mesh.axis_count;
    for (int axis = 0; same && axis < p->mesh.axis_count; axis++) {
      int64_t size = mlirDenseI64ArrayGetElement(sizes, axis);
      same = size < 0 || size == p->mesh.sizes[axis];
    }
    return same;
  }
  return false;
}

// Reads the axes of one dimension, up to "]". The first is the outermost. In the mesh's own order
// they may split it unevenly; in any other, each must take a whole factor of it.
static bool place_dim(AsPlacement *placement, const Pinning *p, const AsShape *shape, int dim,
                      char *text) {
  AsPlacement factored = *placement;
  int64_t outer = 1;
  bool in_order = true;
  for (long axis, last = -1; *text != ']'; last = axis, text += *text == ',') {
    axis = strtol(text, &text, 10);
    if (dim >= shape->rank || axis < 0 || axis >= p->mesh.axis_count)
      return false;
    in_order &= axis > last;
    placement->axes[axis] = as_entry_plain(shape, dim);
    factored.axes[axis] = as_entry_shard(dim, (AsSpan){outer, p->mesh.sizes[axis]});
    outer *= p->mesh.sizes[axis];
  }
  if (!in_order)
    *placement = factored;
  return in_order || (shape->sizes[dim] > 0 && shape->sizes[dim] % outer == 0);
}

static bool has_items(MlirAttribute array) {
  return !mlirAttributeIsNull(array) && mlirDenseArrayGetNumElements(array) > 0;
}

// Returns what is wrong with the annotation, or NULL.
static const char *read_pin(Pinning *p, MlirOperation op, MlirAttribute *pin) {
  MlirOperation sharding = as_value_op(mlirOperationGetOperand(op, 1));
  AsShape shape;
  if (mlirOperationIsNull(sharding) || !as_op_is(sharding, "shard.sharding"))
    return "its sharding must come from a shard.sharding";
  const char *fault;
  if (!as_type_coded_shape(mlirValueGetType(mlirOperationGetResult(op, 0)), p->sizes, &shape,
                           &fault))
    return fault
               ? fault
               : "its tensor must be of static shape, or of sizes that follow from the arguments'";
  if (!is_mesh(p, as_op_get(sharding, "grid")))
    return as_arena_format(&p->arena, "its grid has other sizes than the mesh %s",
                           as_mesh_format(&p->mesh, &p->arena));
  if (has_items(as_op_get(sharding, "static_halo_sizes")) ||
      has_items(as_op_get(sharding, "static_sharded_dims_offsets")))
    return "a placement has neither halos nor offsets of its own";

  // The C API reads this attribute only as text, such as "#shard<axisarray[[], [0, 1]]>".
  AsText text = {0};
  mlirAttributePrint(as_op_get(sharding, "split_axes"), as_ref_append, &text);
  AsPlacement placement = {0};
  bool ok = true;
  char *list = strchr(text.data, '[');
  for (int dim = 0; ok && (list = strchr(list + 1, '[')); dim++)
    ok = place_dim(&placement, p, &shape, dim, list + 1);
  as_text_release(&text);
  if (!ok)
    return "its axes must be the grid's, and divide their dimension unless they are in order";
  as_placement_normalize(&placement, &p->mesh);
  *pin =
      as_string_attribute(mlirOperationGetContext(op),
                          as_placement_format(&placement, &p->mesh, &shape, p->sizes, &p->arena));
  return NULL;
}

// Returns whether the slot now has this pin.
static bool pin_slot(Pinning *p, AsSide side, intptr_t index, MlirAttribute pin) {
  int count = as_function_count(p->function, side);
  MlirAttribute *pins = AS_NEW(&p->arena, MlirAttribute, count);
  for (int i = 0; i < count; i++)
    pins[i] = as_function_get(p->function, side, i, AS_ATTR_PLACEMENT);
  if (mlirAttributeIsNull(pins[index]))
    pins[index] = pin;
  as_function_set(p->function, side, AS_ATTR_PLACEMENT, pins);
  return mlirAttributeEqual(pins[index], pin);
}

static bool pin_source(Pinning *p, MlirValue value, MlirAttribute pin) {
  MlirOperation op = as_value_op(value);
  if (mlirOperationIsNull(op))
    return mlirBlockEqual(mlirBlockArgumentGetOwner(value), as_op_body(p->function)) &&
           pin_slot(p, AS_ARGUMENT, mlirBlockArgumentGetArgNumber(value), pin);
  if (mlirOperationGetNumResults(op) > 1 || as_op_has(op, AS_ATTR_PLACEMENT))
    return false;
  as_op_set(op, AS_ATTR_PLACEMENT, pin);
  return true;
}

static bool pin_annotation(MlirOperation op, void *pinning) {
  Pinning *p = pinning;
  if (!as_op_is(op, "shard.shard"))
    return true;
  MlirAttribute pin = AS_NO_ATTRIBUTE;
  const char *fault = read_pin(p, op, &pin);
  if (fault)
    return as_diag_error(p->diag, as_op_place(op, &p->arena), "cannot pin this annotation: %s",
                         fault);
  MlirValue value = mlirOperationGetOperand(op, 0), result = mlirOperationGetResult(op, 0);
  for (MlirOpOperand use = mlirValueGetFirstUse(result); !mlirOpOperandIsNull(use);
       use = mlirOpOperandGetNextUse(use))
    if (as_op_is(mlirOpOperandGetOwner(use), "func.return"))
      pin_slot(p, AS_RESULT, mlirOpOperandGetOperandNumber(use), pin);
  if (as_op_has(op, "annotate_for_users") || !pin_source(p, value, pin)) {
    AsBuilder builder = as_builder_before(op, &p->arena);
    value = as_builder_value(&builder, AS_OP_RESHARD, 1, &value, mlirValueGetType(value));
    as_op_set(as_value_op(value), AS_ATTR_PLACEMENT, pin);
  }
  mlirValueReplaceAllUsesOfWith(result, value);
  mlirOperationDestroy(op);
  return true;
}

static bool erase_unused_sharding(MlirOperation op, void *context) {
  (void)context;
  if (as_op_is(op, "shard.sharding") && as_value_use_count(mlirOperationGetResult(op, 0), 1) == 0)
    mlirOperationDestroy(op);
  return true;
}

bool as_module_pin_annotations(MlirOperation module, const char *mesh, AsSizes *sizes,
                               AsDiag *diag) {
  bool has_grid = false;
  AS_EACH_OP(op, as_op_body(module)) {
    has_grid |= as_op_is(op, "shard.grid");
  }
  // Ops that no dialect defines have not been verified.
  if (!has_grid ||
      !mlirContextIsRegisteredOperation(mlirOperationGetContext(module), as_ref("shard.shard")))
    return true;
  Pinning p = {module, .sizes = sizes, .diag = diag};
  bool ok = as_mesh_parse(&p.mesh, mesh, as_op_place(module, &p.arena), diag);
  AS_EACH_OP(function, as_op_body(module)) {
    p.function = function;
    if (ok && as_op_is_function(function) && !as_op_has(function, AS_ATTR_PER_RANK))
      ok = as_block_visit(as_op_body(function), pin_annotation, &p) &&
           as_block_visit(as_op_body(function), erase_unused_sharding, NULL);
  }
  as_arena_release(&p.arena);
  return ok;
}
