// Shardy's annotations are pins. An axis that one does not name is replicated, unless it names none
// and leaves a dimension open, when it pins nothing.

#include "dialect/stablehlo/prepare/prepare.h"
#include "dialect/stablehlo/stablehlo.h"
#include "lib/sharding/placement_text.h"

#define SHARDING "sdy.sharding"

typedef struct {
  AsMesh mesh;
  AsArena *arena;
  AsDiag *diag;
  bool ok;
} Pinning;

const char *as_stablehlo_find_mesh(MlirOperation module, AsArena *arena) {
  AS_EACH_OP(op, as_op_body(module)) {
    const char *mesh = as_op_is(op, "sdy.mesh")
                           ? as_syntax_read_mesh(as_hlo_text(as_op_get(op, "mesh"), arena), arena)
                           : NULL;
    if (mesh && *mesh)
      return mesh;
  }
  return NULL;
}

// Axes that divide a dimension take its digits in their order. Others nest in the mesh's order.
static void place_dim(AsPlacement *placement, const AsIntegers *axes, const AsMesh *mesh,
                      const AsShape *shape, int dim) {
  int64_t outer = 1;
  for (int i = 0; i < axes->count; i++) {
    int ranks = mesh->sizes[axes->items[i]];
    placement->axes[axes->items[i]] = as_entry_shard(dim, (AsSpan){outer, ranks});
    outer *= ranks;
  }
  for (int i = 0; (shape->sizes[dim] % outer != 0 || !shape->sizes[dim]) && i < axes->count; i++)
    placement->axes[axes->items[i]] = as_entry_plain(shape, dim);
}

static MlirAttribute find_pin(Pinning *p, const AsAnnotation *annotation, MlirType type) {
  AsShape shape;
  AsPlacement placement = {0};
  if (!as_type_shape(type, &shape) || shape.rank != annotation->rank)
    return AS_NO_ATTRIBUTE;
  for (int dim = 0; dim < shape.rank; dim++)
    place_dim(&placement, &annotation->axes[dim], &p->mesh, &shape, dim);
  if (annotation->is_open && !as_placement_axes(&placement, AS_SHARD))
    return AS_NO_ATTRIBUTE;
  as_placement_normalize(&placement, &p->mesh);
  return as_string_attribute(
      mlirTypeGetContext(type),
      as_placement_format(&placement, &p->mesh, &shape, &(AsSizes){p->arena}, p->arena));
}

// JAX keeps the data of a random key whole by an annotation on a mesh with no axes.
static bool read_annotations(Pinning *p, MlirAttribute attribute, AsAnnotation *annotations,
                             int count, MlirLocation location) {
  const char *text = as_hlo_text(attribute, p->arena);
  if (!p->ok || !*text || strstr(text, "<@empty_mesh,") || strstr(text, "<@maximal_mesh"))
    return false;
  const char *fault = as_syntax_read_shardings(text, &p->mesh, annotations, count, p->arena);
  if (fault) {
    as_diag_error(p->diag, as_location_text(location, p->arena), "cannot pin #sdy.%.200s: %s", text,
                  fault);
    p->ok = false;
  }
  return p->ok;
}

static void pin_side(Pinning *p, MlirOperation function, AsSide side) {
  MlirBlock body = as_op_body(function);
  int count = as_function_count(function, side);
  MlirAttribute *pins = AS_NEW(p->arena, MlirAttribute, count);
  for (int i = 0; i < count; i++) {
    MlirValue value = side == AS_ARGUMENT
                          ? mlirBlockGetArgument(body, i)
                          : mlirOperationGetOperand(mlirBlockGetTerminator(body), i);
    AsAnnotation annotation;
    pins[i] = as_function_get(function, side, i, AS_ATTR_PLACEMENT);
    if (mlirAttributeIsNull(pins[i]) &&
        read_annotations(p, as_function_get(function, side, i, SHARDING), &annotation, 1,
                         mlirValueGetLocation(value)))
      pins[i] = find_pin(p, &annotation, mlirValueGetType(value));
  }
  as_function_set(function, side, AS_ATTR_PLACEMENT, pins);
}

// An op is pinned only if all its results are.
static MlirWalkResult pin_op(MlirOperation op, void *pinning) {
  Pinning *p = pinning;
  int count = (int)mlirOperationGetNumResults(op);
  MlirAttribute attribute =
      as_op_get(op, as_ref_starts(as_op_name(op), "sdy.") ? "sharding" : SHARDING);
  if (mlirAttributeIsNull(attribute) || count == 0 || as_op_has(op, AS_ATTR_PLACEMENT))
    return MlirWalkResultAdvance;
  AsArena scratch = {0};
  AsAnnotation *annotations = AS_NEW(&scratch, AsAnnotation, count);
  MlirAttribute *pins = AS_NEW(&scratch, MlirAttribute, count);
  bool is_pinned = read_annotations(p, attribute, annotations, count, mlirOperationGetLocation(op));
  for (int i = 0; is_pinned && i < count; i++) {
    pins[i] = find_pin(p, &annotations[i], mlirValueGetType(mlirOperationGetResult(op, i)));
    is_pinned = !mlirAttributeIsNull(pins[i]);
  }
  if (is_pinned)
    as_op_set(op, AS_ATTR_PLACEMENT,
              count == 1 ? pins[0] : mlirArrayAttrGet(mlirOperationGetContext(op), count, pins));
  as_arena_release(&scratch);
  return MlirWalkResultAdvance;
}

bool as_hlo_pin(MlirOperation module, MlirOperation function, AsArena *arena, AsDiag *diag) {
  Pinning p = {.arena = arena, .diag = diag};
  const char *mesh = as_attribute_string(as_op_get(module, "autoshard.mesh"), arena);
  p.ok = as_mesh_parse(&p.mesh, mesh ? mesh : "", as_op_place(module, arena), diag);
  pin_side(&p, function, AS_ARGUMENT);
  pin_side(&p, function, AS_RESULT);
  mlirOperationWalk(function, pin_op, &p, MlirWalkPreOrder);
  return p.ok;
}
