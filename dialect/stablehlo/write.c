// Turns a copy of the per-rank program into StableHLO alone. Its ops work on padded shards
// already, so what remains is their types, the hops and the signature.

#include "dialect/stablehlo/barriers.h"
#include "dialect/stablehlo/collectives.h"
#include "dialect/stablehlo/flow.h"
#include "dialect/stablehlo/stablehlo.h"
#include "lib/support/units.h"

enum { FORMAT_VERSION = 1 };

typedef struct {
  AsHloWriter hops;
  AsMachine *machine;
  MlirContext context;
  AsArena arena;
  AsDiag *diag;
  AsMap gathered; // the values that a hop has gathered, with that hop's target
} Writer;

static bool check_unowned(Writer *w, const AsLayouts *layouts, int layout, MlirLocation location) {
  return !as_layouts_owners(layouts, layout) ||
         as_diag_error(w->diag, as_location_text(location, &w->arena),
                       "StableHLO has one shape for all ranks, so no tensor can have an owner");
}

static MlirValue write_route(Writer *w, MlirValue value, AsLayouts *layouts, int from, int to) {
  const AsRoute *route = as_reshard_route(layouts, from, to);
  for (int i = 0; i < route->hop_count; i++)
    value = as_hlo_write_hop(&w->hops, value, &route->hops[i], layouts);
  return value;
}

static bool has_shard_type(const Writer *w, MlirValue value, const AsLayouts *layouts, int layout) {
  AsShape shape, shard = as_placement_local_shape(&as_layouts_get(layouts, layout)->placement,
                                                  &w->machine->mesh, &layouts->shape, NULL);
  return as_type_shape(mlirValueGetType(value), &shape) && shape.dtype == shard.dtype &&
         as_shape_same_sizes(&shape, &shard);
}

static bool refuse_type(Writer *w, MlirValue value, MlirLocation location) {
  return as_diag_error(w->diag, as_location_text(location, &w->arena),
                       "a value of type %s is not the shard that its placement says",
                       as_type_text(mlirValueGetType(value), &w->arena));
}

static void replace(MlirOperation op, MlirValue value) {
  mlirValueReplaceAllUsesOfWith(mlirOperationGetResult(op, 0), value);
  mlirOperationDestroy(op);
}

static bool write_hop(Writer *w, MlirOperation op) {
  AsHop hop;
  AsLayouts *layouts;
  MlirLocation location = mlirOperationGetLocation(op);
  MlirValue value = mlirOperationGetOperand(op, 0);
  if (!as_dialect_read_hop(&hop, &layouts, op, w->machine, w->diag) ||
      !check_unowned(w, layouts, hop.from, location) ||
      !check_unowned(w, layouts, hop.to, location))
    return false;
  if (!has_shard_type(w, value, layouts, hop.from))
    return refuse_type(w, value, location);
  w->hops.builder = as_builder_before(op, &w->arena);
  bool is_first = true;
  intptr_t key[] = {(intptr_t)value.ptr, hop.to};
  if (hop.kind == AS_ALL_GATHER)
    as_map_insert(&w->gathered, &w->arena, key, sizeof key, &is_first);
  if (!is_first)
    value = as_hlo_hide(&w->hops.builder, value);
  replace(op, as_hlo_write_hop(&w->hops, value, &hop, layouts));
  return true;
}

// Hides the operands that a recomputed op has in common with its first run.
static void hide_operands(Writer *w, MlirOperation op) {
  AsBuilder builder = as_builder_before(op, &w->arena);
  for (intptr_t i = 0; i < mlirOperationGetNumOperands(op); i++) {
    MlirValue value = mlirOperationGetOperand(op, i);
    MlirOperation maker = as_value_op(value);
    AsShape shape;
    if ((mlirOperationIsNull(maker) || !as_op_has(maker, AS_ATTR_BACKWARD)) &&
        as_type_shape(mlirValueGetType(value), &shape) && shape.rank > 0)
      mlirOperationSetOperand(op, i, as_hlo_hide(&builder, value));
  }
}

static bool write_block(Writer *w, MlirBlock block);

// Carried values have the types of the operands, and results those of what is yielded.
static bool write_flow(Writer *w, MlirOperation op) {
  MlirBlock block = {NULL};
  for (intptr_t r = 0; r < mlirOperationGetNumRegions(op); r++) {
    block = mlirRegionGetFirstBlock(mlirOperationGetRegion(op, r));
    for (intptr_t i = 0; i < mlirBlockGetNumArguments(block); i++)
      mlirValueSetType(mlirBlockGetArgument(block, i),
                       mlirValueGetType(mlirOperationGetOperand(op, i)));
    if (!write_block(w, block))
      return false;
  }
  MlirOperation terminator = as_flow_terminator(block);
  for (intptr_t i = 0; i < mlirOperationGetNumResults(op); i++)
    mlirValueSetType(mlirOperationGetResult(op, i),
                     mlirValueGetType(mlirOperationGetOperand(terminator, i)));
  return true;
}

static void pad_results(MlirOperation op) {
  MlirAttribute types = as_op_get(op, AS_ATTR_PADDED);
  for (int i = 0; i < AS_MIN(as_attribute_count(types), mlirOperationGetNumResults(op)); i++)
    if (mlirAttributeIsAType(mlirArrayAttrGetElement(types, i)))
      mlirValueSetType(mlirOperationGetResult(op, i),
                       mlirTypeAttrGetValue(mlirArrayAttrGetElement(types, i)));
}

static bool write_op(Writer *w, MlirOperation op) {
  AsFlow flow;
  if (as_dialect_hop_kind(op) != AS_NONE)
    return write_hop(w, op);
  if (mlirOperationGetNumRegions(op) > 0 && as_hlo_describe_flow(op, &flow))
    return write_flow(w, op);
  intptr_t operands = mlirOperationGetNumOperands(op);
  if ((as_op_is(op, AS_OP_WAIT) || as_op_is(op, AS_HLO_OVERWRITE)) && operands > 0 &&
      mlirOperationGetNumResults(op) == 1) {
    replace(op, mlirOperationGetOperand(op, operands - 1));
    return true;
  }
  if (!as_stablehlo_vocabulary.owns(as_op_name(op)) && !as_ref_starts(as_op_name(op), "func.") &&
      !as_ref_starts(as_op_name(op), "mhlo."))
    return as_diag_error(w->diag, as_op_place(op, &w->arena), "'%s' is no op of StableHLO",
                         as_ref_copy(as_op_name(op), &w->arena));
  pad_results(op);
  if (as_op_has(op, AS_ATTR_RECOMPUTED))
    hide_operands(w, op);
  return true;
}

static bool write_block(Writer *w, MlirBlock block) {
  for (MlirOperation op = mlirBlockGetFirstOperation(block), next; !mlirOperationIsNull(op);
       op = next) {
    next = mlirOperationGetNextInBlock(op);
    if (!write_op(w, op))
      return false;
  }
  as_hlo_join_barriers(block, &w->arena);
  return true;
}

// An argument or a result.
typedef struct {
  AsLayouts *layouts; // NULL if its type cannot be split
  int planned, passed;
  MlirAttribute attributes;
} Edge;

// Finds the entries that a PartitionSpec can hold: those that cut leading digits evenly. Lists the
// axes of each dimension, outermost first.
static MlirAttribute find_spec(Writer *w, const AsPlacement *planned, int rank,
                               AsPlacement *passed) {
  const AsMesh *mesh = &w->machine->mesh;
  MlirAttribute dims[AS_MAX_DIMS];
  for (int dim = 0; dim < rank; dim++) {
    MlirAttribute names[AS_MAX_AXES];
    int count = 0;
    for (int64_t outer = 1, axis = 0; axis < mesh->axis_count; axis++) {
      AsEntry digit = as_entry_shard(dim, (AsSpan){outer, mesh->sizes[axis]});
      if (!as_entry_equal(&planned->axes[axis], &digit) ||
          (as_placement_nest(planned, (int)axis) & ((1u << axis) - 1)))
        continue;
      passed->axes[axis] = digit;
      names[count++] = as_string_attribute(w->context, mesh->names[axis]);
      outer *= mesh->sizes[axis];
      axis = -1;
    }
    dims[dim] = mlirArrayAttrGet(w->context, count, names);
  }
  return mlirArrayAttrGet(w->context, rank, dims);
}

static bool read_edge(Writer *w, Edge *edge, MlirOperation function, AsSide side, int index) {
  MlirLocation location = mlirOperationGetLocation(function);
  MlirAttribute whole = as_function_get(function, side, index, AS_ATTR_WHOLE);
  MlirAttribute name = as_function_get(function, side, index, AS_ATTR_NAME);
  if (mlirAttributeIsNull(name))
    name = as_string_attribute(
        w->context, as_arena_format(&w->arena, side == AS_ARGUMENT ? "arg%d" : "out%d", index));
  const char *subject = as_arena_format(&w->arena, "'%s'", as_attribute_string(name, &w->arena));
  AsShape shape = {0};
  AsPlacement passed = {0};
  MlirAttribute spec = mlirArrayAttrGet(w->context, 0, NULL);
  if (!mlirAttributeIsNull(whole) && mlirAttributeIsAType(whole) &&
      as_type_shape(mlirTypeAttrGetValue(whole), &shape)) {
    edge->layouts = as_machine_layouts(w->machine, &shape);
    if (!as_dialect_read_layout(&edge->planned,
                                as_function_get(function, side, index, AS_ATTR_PLACEMENT),
                                edge->layouts, subject, location, w->diag) ||
        !check_unowned(w, edge->layouts, edge->planned, location))
      return false;
    spec =
        find_spec(w, &as_layouts_get(edge->layouts, edge->planned)->placement, shape.rank, &passed);
    edge->passed = as_layouts_number(edge->layouts, &passed);
  }
  MlirNamedAttribute entries[] = {as_named(w->context, AS_ATTR_NAME, name),
                                  as_named(w->context, "autoshard.partition_spec", spec)};
  edge->attributes = mlirDictionaryAttrGet(w->context, AS_COUNT(entries), entries);
  return true;
}

// JAX's arrays are cut evenly. What the plan stores otherwise is passed whole on those axes.
static void warn_of_uneven(Writer *w, MlirOperation function, const Edge *edges) {
  int64_t bytes = 0;
  const Edge *largest = NULL;
  for (int i = 0; i < as_function_count(function, AS_ARGUMENT); i++) {
    const Edge *edge = &edges[i];
    if (edge->planned == edge->passed)
      continue;
    bytes += as_layouts_get(edge->layouts, edge->passed)->bytes -
             as_layouts_get(edge->layouts, edge->planned)->bytes;
    if (!largest ||
        as_shape_bytes(&edge->layouts->shape) > as_shape_bytes(&largest->layouts->shape))
      largest = edge;
  }
  if (bytes < 1 << 20)
    return;
  MlirAttribute name =
      mlirDictionaryAttrGetElementByName(largest->attributes, as_ref(AS_ATTR_NAME));
  as_diag_warning(w->diag, as_op_place(function, &w->arena),
                  "arguments such as '%s' cannot be passed as %s, so a rank holds %s more than "
                  "predicted",
                  as_attribute_string(name, &w->arena),
                  as_layouts_text(largest->layouts, largest->planned),
                  as_bytes_format(bytes, &w->arena));
  as_diag_hint(w->diag, "pin them to shards that divide evenly");
}

static void write_argument(Writer *w, MlirValue argument, const Edge *edge) {
  AsShape shape = as_placement_local_shape(&as_layouts_get(edge->layouts, edge->passed)->placement,
                                           &w->machine->mesh, &edge->layouts->shape, NULL);
  mlirValueSetType(argument, as_hlo_type(w->context, &shape));
  if (edge->planned == edge->passed)
    return;
  MlirValue stand_in = as_hlo_hide(&w->hops.builder, argument);
  mlirValueReplaceAllUsesOfWith(argument, stand_in);
  replace(as_value_op(stand_in),
          write_route(w, argument, edge->layouts, edge->passed, edge->planned));
}

static bool write_function(Writer *w, MlirOperation function) {
  static const char *const attribute_lists[] = {"arg_attrs", "res_attrs"};
  Edge *edges[2];
  for (AsSide side = AS_ARGUMENT; side <= AS_RESULT; side++) {
    int count = as_function_count(function, side);
    MlirAttribute *attributes = AS_NEW(&w->arena, MlirAttribute, count);
    edges[side] = AS_NEW(&w->arena, Edge, count);
    for (int i = 0; i < count; i++) {
      if (!read_edge(w, &edges[side][i], function, side, i))
        return false;
      attributes[i] = edges[side][i].attributes;
    }
    as_op_set(function, attribute_lists[side], mlirArrayAttrGet(w->context, count, attributes));
  }
  warn_of_uneven(w, function, edges[AS_ARGUMENT]);

  MlirBlock body = as_op_body(function);
  MlirOperation terminator = mlirBlockGetTerminator(body);
  w->hops.builder = as_builder_before(mlirBlockGetFirstOperation(body), &w->arena);
  for (intptr_t i = 0; i < mlirBlockGetNumArguments(body); i++)
    if (edges[AS_ARGUMENT][i].layouts)
      write_argument(w, mlirBlockGetArgument(body, i), &edges[AS_ARGUMENT][i]);
  if (!write_block(w, body))
    return false;
  w->hops.builder = as_builder_before(terminator, &w->arena);
  for (intptr_t i = 0; i < mlirOperationGetNumOperands(terminator); i++) {
    const Edge *edge = &edges[AS_RESULT][i];
    MlirValue value = mlirOperationGetOperand(terminator, i);
    if (!edge->layouts)
      continue;
    if (!has_shard_type(w, value, edge->layouts, edge->planned))
      return refuse_type(w, value, w->hops.builder.location);
    mlirOperationSetOperand(terminator, i,
                            write_route(w, value, edge->layouts, edge->planned, edge->passed));
  }
  mlirBlockDetach(body);
  mlirRegionAppendOwnedBlock(mlirOperationGetRegion(function, 0), mlirBlockCreate(0, NULL, NULL));
  as_function_replace_body(function, body);
  return true;
}

// Removes our attributes, and the annotations of the whole program.
static MlirWalkResult strip(MlirOperation op, void *unused) {
  (void)unused;
  for (intptr_t i = mlirOperationGetNumDiscardableAttributes(op) - 1; i >= 0; i--) {
    MlirStringRef name = mlirIdentifierStr(mlirOperationGetDiscardableAttribute(op, i).name);
    if (as_ref_starts(name, AS_PREFIX) || as_ref_starts(name, "sdy.") ||
        as_ref_is(name, "mhlo.sharding"))
      mlirOperationRemoveDiscardableAttributeByName(op, name);
  }
  return MlirWalkResultAdvance;
}

static void print_module(Writer *w, MlirOperation module, AsText *text) {
  const AsMesh *mesh = &w->machine->mesh;
  mlirOperationWalk(module, strip, NULL, MlirWalkPreOrder);
  as_op_set(module, "autoshard.stablehlo_version",
            as_integer_attribute(w->context, FORMAT_VERSION));
  as_op_set(module, "autoshard.mesh",
            as_string_attribute(w->context, as_mesh_format(mesh, &w->arena)));
  as_op_set(module, "mhlo.num_partitions",
            mlirIntegerAttrGet(mlirIntegerTypeGet(w->context, 32),
                               as_mesh_group_size(mesh, as_mesh_all_axes(mesh))));
  MlirOpPrintingFlags flags = mlirOpPrintingFlagsCreate();
  mlirOpPrintingFlagsPrintGenericOpForm(flags);
  mlirOpPrintingFlagsEnableDebugInfo(flags, true, false);
  mlirOperationPrintWithFlags(module, flags, as_ref_append, text);
  mlirOpPrintingFlagsDestroy(flags);
}

bool as_stablehlo_write(MlirOperation module, MlirOperation function, AsMachine *machine,
                        AsText *text, AsDiag *diag) {
  Writer w = {.machine = machine, .context = mlirOperationGetContext(module), .diag = diag};
  MlirOperation copy = mlirOperationClone(module);
  bool ok = true;
  for (MlirOperation op = mlirBlockGetFirstOperation(as_op_body(copy)), next;
       ok && !mlirOperationIsNull(op); op = next) {
    next = mlirOperationGetNextInBlock(op);
    if (as_op_is(op, "func.func") &&
        mlirAttributeEqual(as_op_get(op, "sym_name"), as_op_get(function, "sym_name"))) {
      as_op_set(op, "sym_name", as_string_attribute(w.context, "main"));
      ok = write_function(&w, op);
    } else if (as_op_is(op, "sdy.mesh") || as_op_is_function(op)) {
      mlirOperationDestroy(op);
    }
  }
  if (ok)
    print_module(&w, copy, text);
  mlirOperationDestroy(copy);
  as_arena_release(&w.arena);
  return ok;
}
