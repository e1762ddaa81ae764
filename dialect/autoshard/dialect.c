#include "dialect/autoshard/dialect.h"

#include "dialect/autoshard/sizes.h"

#include <assert.h>
#include <mlir-c/Dialect/IRDL.h>
#include <mlir-c/RegisterEverything.h>
#include <string.h>

extern const char as_dialect_irdl[];

// Every kind of hop is an op of this form. It takes a tensor of type `whole` from one placement to
// another, over the mesh axes in `axis`.
static const char hop_irdl[] =
    "%in = irdl.base \"!builtin.tensor\"\n"
    "%out = irdl.base \"!builtin.tensor\"\n"
    "%axis = irdl.base \"#builtin.string\"\n"
    "%from = irdl.base \"#builtin.string\"\n"
    "%to = irdl.base \"#builtin.string\"\n"
    "%whole = irdl.base \"#builtin.type\"\n"
    "irdl.operands(input: %in)\n"
    "irdl.results(output: %out)\n"
    "irdl.attributes {\"axis\" = %axis, \"from\" = %from, \"to\" = %to, \"whole\" = %whole}\n";

static MlirModule parse_definition(MlirContext context) {
  const char *place = strstr(as_dialect_irdl, "// HOPS");
  AsText text = {0};
  as_text_append(&text, as_dialect_irdl, (size_t)(place - as_dialect_irdl));
  for (int kind = 0; kind < AS_HOP_KIND_COUNT; kind++)
    as_text_print(&text, "irdl.operation @%s {\n%s}\n", as_hops[kind].name, hop_irdl);
  as_text_put(&text, place);
  MlirModule definition = mlirModuleCreateParse(context, as_ref(text.data));
  as_text_release(&text);
  return definition;
}

bool as_dialect_load(MlirContext context) {
  mlirContextSetAllowUnregisteredDialects(context, true);
  if (mlirContextIsRegisteredOperation(context, as_ref(AS_OP_RESHARD)))
    return true;
  MlirDialectRegistry registry = mlirDialectRegistryCreate();
  mlirRegisterAllDialects(registry);
  mlirContextAppendDialectRegistry(context, registry);
  mlirDialectRegistryDestroy(registry);
  mlirContextGetOrLoadDialect(context, as_ref("func"));
  mlirContextGetOrLoadDialect(context, as_ref("tensor")); // which loads arith

  MlirModule definition = parse_definition(context);
  if (mlirModuleIsNull(definition))
    return false;
  bool ok = mlirLogicalResultIsSuccess(mlirLoadIRDLDialects(definition));
  mlirModuleDestroy(definition);
  return ok;
}

const char *as_function_slot_name(MlirOperation function, AsSide side, int index, AsArena *arena) {
  const char *name =
      as_attribute_string(as_function_get(function, side, index, AS_ATTR_NAME), arena);
  return name ? name : as_arena_format(arena, "%s%d", side == AS_ARGUMENT ? "arg" : "out", index);
}

bool as_dialect_read_layout(int *layout, MlirAttribute attribute, AsLayouts *layouts,
                            const char *subject, MlirLocation location, AsDiag *diag) {
  AsArena *arena = layouts->machine->arena;
  AsMapEntry *known =
      as_map_find(&layouts->by_text, (const void *)&attribute.ptr, sizeof attribute);
  if (known) {
    *layout = (int)known->integer;
    return true;
  }
  const char *text = as_attribute_string(attribute, arena);
  if (!text)
    return as_diag_error(diag, as_location_text(location, arena),
                         "%s needs a placement, a string such as \"S(0),R\"", subject);
  const char *fault = as_layouts_parse(layouts, text, layout, arena);
  if (fault) {
    as_diag_error(diag, as_location_text(location, arena), "cannot place %s as %s: %s", subject,
                  text, fault);
    as_diag_hint(diag, "give each mesh axis an entry; dimensions count from 0, and R replicates");
    return false;
  }
  as_map_insert(&layouts->by_text, arena, (const void *)&attribute.ptr, sizeof attribute, NULL)
      ->integer = *layout;
  return true;
}

int as_dialect_hop_kind(MlirOperation op) {
  MlirStringRef name = as_op_name(op);
  if (!as_ref_starts(name, AS_PREFIX))
    return AS_NONE;
  return as_hop_kind_find(name.data + strlen(AS_PREFIX), name.length - strlen(AS_PREFIX));
}

bool as_dialect_read_hop(AsHop *hop, AsLayouts **layouts, MlirOperation op, AsMachine *machine,
                         AsDiag *diag) {
  int kind = as_dialect_hop_kind(op);
  assert(kind >= 0);
  return as_dialect_read_member(hop, layouts, op, kind, as_op_get(op, "axis"), machine, diag);
}

bool as_dialect_read_member(AsHop *hop, AsLayouts **layouts, MlirOperation op, int kind,
                            MlirAttribute axis, AsMachine *machine, AsDiag *diag) {
  AsArena *arena = machine->arena;
  MlirLocation location = mlirOperationGetLocation(op);
  int from, to;
  AsShape shape;
  const char *fault;
  if (!as_type_coded_shape(mlirTypeAttrGetValue(as_op_get(op, "whole")), &machine->sizes, &shape,
                           &fault))
    return as_diag_error(diag, as_op_place(op, arena),
                         "'whole' must be a tensor of known shape%s%s", fault ? ": " : "",
                         fault ? fault : "");
  *layouts = as_machine_layouts(machine, &shape);
  const char *names = as_attribute_string(axis, arena);
  AsAxes axes;
  if (!as_axes_parse(&machine->mesh, names, &axes))
    return as_diag_error(diag, as_op_place(op, arena), "'%s' does not name axes of the mesh %s",
                         names, as_mesh_format(&machine->mesh, arena));
  if (!as_dialect_read_layout(&from, as_op_get(op, "from"), *layouts, "the operand", location,
                              diag) ||
      !as_dialect_read_layout(&to, as_op_get(op, "to"), *layouts, "the result", location, diag))
    return false;
  if (!as_reshard_hop(hop, *layouts, kind, axes, from, to))
    return as_diag_error(diag, as_op_place(op, arena), "%s on '%s' cannot turn %s into %s",
                         as_hops[kind].name, names, as_layouts_text(*layouts, from),
                         as_layouts_text(*layouts, to));
  hop->to_peer = kind == AS_ALL_TO_ALL && as_op_has(op, AS_ATTR_TO_PEER);
  if (hop->to_peer && (axes & (axes - 1)))
    return as_diag_error(diag, as_op_place(op, arena), AS_ATTR_TO_PEER " needs one axis, not '%s'",
                         names);
  if (hop->to_peer)
    hop->seconds = as_rate_seconds(as_hop_rate(hop, machine), hop->bytes);
  if (as_dialect_is_exchange(hop, op))
    hop->sends_in_order = hop->receives_in_order = true;
  return true;
}

bool as_dialect_is_exchange(const AsHop *hop, MlirOperation op) {
  return hop->to_peer || (hop->kind == AS_ALL_TO_ALL && as_op_has(op, AS_ATTR_ROUTED));
}

MlirValue as_dialect_add_hop(AsBuilder *builder, const AsHop *hop, AsLayouts *layouts,
                             MlirValue input, MlirType result) {
  MlirContext context = builder->context;
  const char *axes = as_axes_format(&layouts->machine->mesh, hop->axes, builder->arena);
  MlirNamedAttribute attributes[] = {
      as_named(context, "axis", as_string_attribute(context, axes)),
      as_named(context, "from", as_string_attribute(context, as_layouts_text(layouts, hop->from))),
      as_named(context, "to", as_string_attribute(context, as_layouts_text(layouts, hop->to))),
      as_named(context, "whole",
               mlirTypeAttrGet(
                   as_type_of_coded_shape(result, &layouts->machine->sizes, &layouts->shape))),
  };
  const char *name = as_arena_format(builder->arena, AS_PREFIX "%s", as_hops[hop->kind].name);
  return mlirOperationGetResult(
      as_builder_add(builder, name, 1, &input, 1, &result, AS_COUNT(attributes), attributes), 0);
}

bool as_dialect_read_extent(AsLayouts **layouts, int *layout, MlirOperation op, AsMachine *machine,
                            AsDiag *diag) {
  AsShape shape = {AS_U8, 1, {as_attribute_integer(as_op_get(op, "size"), -1)}};
  const char *formula = as_attribute_formula(as_op_get(op, "size"), machine->arena);
  if ((formula &&
       as_sizes_encode(&machine->sizes, as_formula_parse(formula, machine->arena), shape.sizes)) ||
      shape.sizes[0] < 0 || shape.sizes[0] > AS_MAX_TENSOR_BYTES)
    return as_diag_error(diag, as_op_place(op, machine->arena), "'size' is out of range");
  *layouts = as_machine_layouts(machine, &shape);
  return as_dialect_read_layout(layout, as_op_get(op, "placement"), *layouts, "the dimension",
                                mlirOperationGetLocation(op), diag);
}
