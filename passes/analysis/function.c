#include "passes/analysis/function.h"

#include "passes/analysis/loops.h"
#include "passes/analysis/rule_lookup.h"

typedef struct {
  AsLayouts *layouts;
  bool opaque;
} TypeInfo;

typedef struct {
  AsPass *pass;
  AsArena *arena;
  AsFunction *function;
  AsMap numbers; // of values
  AsMap types, scopes;
  AsRuleLookup lookup;
} Reader;

static bool add_value(Reader *r, MlirValue value, int op) {
  AsGraph *graph = &r->function->graph;
  MlirType type = mlirValueGetType(value);
  AsMapEntry *known =
      as_map_insert(&r->types, r->arena, (const void *)&type.ptr, sizeof type, NULL);
  TypeInfo *info = known->pointer;
  if (!info) {
    info = known->pointer = AS_NEW(r->arena, TypeInfo, 1);
    if (!as_pass_read_type(r->pass, type, mlirValueGetLocation(value), &info->layouts,
                           &info->opaque))
      return false;
  }
  int number = graph->value_count++;
  graph->values[number] = (AsValue){info->layouts, op, info->opaque ? 0 : AS_NONE};
  r->function->values[number] = value;
  r->function->opaque[number] = info->opaque;
  as_map_insert(&r->numbers, r->arena, (const void *)&value.ptr, sizeof value, NULL)->integer =
      number;
  return true;
}

// AS_NONE for a value that is not defined at the top of the function.
static int number_of(const Reader *r, MlirValue value) {
  AsMapEntry *entry = as_map_find(&r->numbers, (const void *)&value.ptr, sizeof value);
  return entry ? (int)entry->integer : AS_NONE;
}

// An op with one result has a placement, and one with several has a list of them.
static bool read_placements(Reader *r, MlirOperation source, const AsOp *op) {
  MlirAttribute attribute = as_op_get(source, AS_ATTR_PLACEMENT);
  if (mlirAttributeIsNull(attribute))
    return true;
  int count = op->rule->result_count;
  bool is_list = mlirAttributeIsAArray(attribute);
  if ((is_list ? as_attribute_count(attribute) : 1) != count)
    return as_diag_error(r->pass->diag, as_op_place(source, r->arena),
                         "expected a placement for each of the op's %d results", count);
  for (int i = 0; i < count; i++) {
    AsValue *value = &r->function->graph.values[op->first_result + i];
    if (!as_dialect_read_layout(
            &value->pin, is_list ? mlirArrayAttrGetElement(attribute, i) : attribute,
            value->layouts, "the result", mlirOperationGetLocation(source), r->pass->diag))
      return false;
    if (r->function->opaque[op->first_result + i] &&
        !as_pass_check_whole(r->pass, value->pin,
                             mlirValueGetType(mlirOperationGetResult(source, i)),
                             mlirOperationGetLocation(source)))
      return false;
  }
  return true;
}

bool as_pass_read_tag(AsPass *pass, MlirAttribute attribute, MlirLocation location, AsTag *tag) {
  *tag = (AsTag){0};
  if (mlirAttributeIsNull(attribute))
    return true;
  bool is_list = mlirAttributeIsAArray(attribute);
  for (int i = 0; i < (is_list ? as_attribute_count(attribute) : 1); i++) {
    const char *text = as_attribute_string(
        is_list ? mlirArrayAttrGetElement(attribute, i) : attribute, &pass->arena);
    const char *fault = as_tag_parse(tag, text ? text : "", &pass->machine->mesh, &pass->arena);
    if (fault)
      return as_diag_error(pass->diag, as_location_text(location, &pass->arena), "bad tag: %s",
                           fault);
  }
  return true;
}

// Tags with no scope share the number 0.
static int number_scope(Reader *r, MlirAttribute scope) {
  if (mlirAttributeIsNull(scope))
    return 0;
  AsMapEntry *entry =
      as_map_insert(&r->scopes, r->arena, (const void *)&scope.ptr, sizeof scope, NULL);
  if (!entry->integer)
    entry->integer = (int64_t)r->scopes.count;
  return (int)entry->integer;
}

static MlirWalkResult find_hop(MlirOperation op, void *found) {
  *(bool *)found |= as_dialect_hop_kind(op) >= 0;
  return MlirWalkResultAdvance;
}

static bool read_op(Reader *r, MlirOperation source) {
  AsGraph *graph = &r->function->graph;
  bool has_hop = false;
  mlirOperationWalk(source, find_hop, &has_hop, MlirWalkPreOrder);
  const char *fault = has_hop ? "belongs in a per-rank program" : NULL;
  AsValues inputs = as_op_inputs(source, r->arena);
  if (inputs.count + mlirOperationGetNumResults(source) > AS_MAX_OP_TENSORS)
    fault = as_arena_format(r->arena, "is over the limit of %d operands and results",
                            AS_MAX_OP_TENSORS);
  int *operands = AS_NEW(r->arena, int, inputs.count);
  for (int i = 0; i < inputs.count; i++) {
    operands[i] = number_of(r, inputs.items[i]);
    if (operands[i] == AS_NONE)
      fault = "uses a value that is not defined before it";
  }
  if (fault)
    return as_diag_error(r->pass->diag, as_op_place(source, r->arena), "'%s' %s",
                         as_ref_copy(as_op_name(source), r->arena), fault);

  int index = graph->op_count++;
  AsOp *op = &graph->ops[index];
  *op = (AsOp){.operands = operands,
               .first_result = graph->value_count,
               .backward = as_op_has(source, AS_ATTR_BACKWARD),
               .recomputes = as_op_has(source, AS_ATTR_RECOMPUTED),
               .carried = as_op_has(source, AS_ATTR_CARRIED),
               .loop = as_op_loop(source)};
  for (intptr_t i = 0; i < mlirOperationGetNumResults(source); i++)
    if (!add_value(r, mlirOperationGetResult(source, i), index))
      return false;
  const AsFoundRule *found = as_rule_lookup_find(&r->lookup, source, op, inputs.count);
  if (!found)
    return false;
  op->rule = found->rule;
  op->no_rule = !found->vocabulary && !as_op_is(source, AS_OP_RESHARD);
  r->function->ops[index] =
      (AsSourceOp){source, found->vocabulary, as_op_is(source, AS_OP_RESHARD)};
  op->scope = number_scope(r, as_op_get(source, AS_ATTR_SCOPE));
  return read_placements(r, source, op) &&
         as_pass_read_tag(r->pass, as_op_get(source, AS_ATTR_TAG), mlirOperationGetLocation(source),
                          &op->tag);
}

static bool allocate_graph(Reader *r, MlirBlock body) {
  AsFunction *function = r->function;
  AsGraph *graph = &function->graph;
  *graph = (AsGraph){r->pass->machine, .argument_count = function->signature.counts[AS_ARGUMENT],
                     .output_count = function->signature.counts[AS_RESULT],
                     .accumulates = as_op_has(function->op, AS_ATTR_ACCUMULATES)};
  int64_t ops = 0, values = graph->argument_count;
  AS_EACH_OP(op, body) {
    ops++;
    values += mlirOperationGetNumResults(op);
  }
  if (ops > AS_MAX_OPS)
    return as_diag_error(r->pass->diag, as_op_place(function->op, r->arena),
                         "a function has at most %d ops", AS_MAX_OPS);
  graph->arguments = AS_NEW(r->arena, AsArgument, graph->argument_count);
  graph->outputs = AS_NEW(r->arena, AsOutput, graph->output_count);
  graph->values = AS_NEW(r->arena, AsValue, values);
  graph->ops = AS_NEW(r->arena, AsOp, ops);
  function->values = AS_NEW(r->arena, MlirValue, values);
  function->opaque = AS_NEW(r->arena, bool, values);
  function->ops = AS_NEW(r->arena, AsSourceOp, ops);
  return true;
}

// Sums of bytes must stay within 64 bits, even with a few copies of every tensor.
static bool check_total_bytes(Reader *r) {
  const AsGraph *graph = &r->function->graph;
  double bytes = 0;
  for (int value = 0; value < graph->value_count; value++)
    bytes += (double)as_shape_bytes(&graph->values[value].layouts->shape);
  return bytes <= (double)AS_MAX_GRAPH_BYTES ||
         as_diag_error(r->pass->diag, as_op_place(r->function->op, r->arena),
                       "the tensors of a function come to at most 64 PiB in all");
}

bool as_function_read(AsFunction *function, AsPass *pass, MlirOperation op) {
  *function = (AsFunction){op};
  Reader r = {pass, &pass->arena, function};
  MlirBlock body = as_op_body(op);
  if (!as_rule_lookup_begin(&r.lookup, pass, function) || !as_function_check_loops(pass, op) ||
      !as_signature_read(&function->signature, pass, op) || !allocate_graph(&r, body))
    return false;

  AsGraph *graph = &function->graph;
  const char *local = as_attribute_string(as_op_get(pass->module, AS_SETTING_LOCAL_AXES), r.arena);
  if (local && !as_axes_parse(&pass->machine->mesh, local, &graph->local_axes))
    return as_diag_error(pass->diag, "--local-axes", "'%s' is not a list of the mesh's axes",
                         local);
  for (int i = 0; i < graph->argument_count; i++) {
    const AsSlot *slot = &function->signature.slots[AS_ARGUMENT][i];
    if (!add_value(&r, mlirBlockGetArgument(body, i), AS_NONE))
      return false;
    graph->values[i].pin = slot->opaque ? 0 : slot->layout;
    graph->arguments[i] =
        (AsArgument){slot->role, slot->optimizers, slot->held_whole,
                     .unit = as_function_get(op, AS_ARGUMENT, i, AS_ATTR_UNIT).ptr,
                     .scope = number_scope(&r, as_function_get(op, AS_ARGUMENT, i, AS_ATTR_SCOPE))};
    if (!as_pass_read_tag(pass, as_function_get(op, AS_ARGUMENT, i, AS_ATTR_TAG), slot->location,
                          &graph->arguments[i].tag))
      return false;
  }
  MlirOperation terminator = mlirBlockGetTerminator(body);
  AS_EACH_OP(each, body) {
    if (each.ptr != terminator.ptr && !read_op(&r, each))
      return false;
  }
  for (int i = 0; i < graph->output_count; i++) {
    const AsSlot *slot = &function->signature.slots[AS_RESULT][i];
    graph->outputs[i] = (AsOutput){number_of(&r, mlirOperationGetOperand(terminator, i)),
                                   slot->role, slot->of, slot->opaque ? 0 : slot->layout};
  }
  return check_total_bytes(&r);
}

AsBuilder as_function_begin_body(const AsFunction *function, AsPass *pass, const MlirType *types) {
  AsBuilder builder = {pass->context, mlirBlockCreate(0, NULL, NULL),
                       mlirOperationGetLocation(function->op), &pass->arena};
  for (int i = 0; i < function->graph.argument_count; i++)
    mlirBlockAddArgument(builder.block, types ? types[i] : mlirValueGetType(function->values[i]),
                         mlirValueGetLocation(function->values[i]));
  return builder;
}

void as_function_end_body(const AsFunction *function, AsBuilder *builder,
                          const MlirValue *results) {
  as_builder_clone(builder, mlirBlockGetTerminator(as_op_body(function->op)), results);
  as_function_replace_body(function->op, builder->block);
}
