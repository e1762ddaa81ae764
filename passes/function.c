#include "passes/function.h"

// What ops with the same name, arguments and types have in common.
typedef struct {
  const AsRule *rule;
  const AsVocabulary *vocabulary;
} Kind;

typedef struct {
  AsPass *pass;
  AsArena *arena;
  AsFunction *function;
  AsMap numbers; // of values
  AsMap kinds, types, scopes;
  AS_LIST(const void *) key;
} Reader;

static bool add_value(Reader *r, MlirValue value, int op) {
  AsGraph *graph = &r->function->graph;
  MlirType type = mlirValueGetType(value);
  AsMapEntry *known =
      as_map_insert(&r->types, r->arena, (const void *)&type.ptr, sizeof type, NULL);
  AsLayouts *layouts = known->pointer;
  if (!layouts && !as_pass_read_type(r->pass, type, mlirValueGetLocation(value), &layouts))
    return false;
  known->pointer = layouts;
  int number = graph->value_count++;
  graph->values[number] = (AsValue){layouts, op, AS_NONE};
  r->function->values[number] = value;
  as_map_insert(&r->numbers, r->arena, (const void *)&value.ptr, sizeof value, NULL)->integer =
      number;
  return true;
}

// AS_NONE for a value that is not defined at the top of the function.
static int number_of(const Reader *r, MlirValue value) {
  AsMapEntry *entry = as_map_find(&r->numbers, (const void *)&value.ptr, sizeof value);
  return entry ? (int)entry->integer : AS_NONE;
}

static AsRule *create_rule(Reader *r, MlirOperation source, const AsOp *op) {
  int operand_count = (int)mlirOperationGetNumOperands(source);
  AsRule *rule = as_rule_create(operand_count, (int)mlirOperationGetNumResults(source), r->arena);
  for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++) {
    int value =
        tensor < operand_count ? op->operands[tensor] : op->first_result + tensor - operand_count;
    rule->tensors[tensor].shape = r->function->graph.values[value].layouts->shape;
  }
  return rule;
}

static const Kind *describe(Reader *r, MlirOperation source, const AsOp *op) {
  AsRule *rule = create_rule(r, source, op);
  Kind *kind = AS_NEW(r->arena, Kind, 1);
  *kind = (Kind){rule, as_vocabulary_find(source)};
  if (as_op_is(source, AS_OP_RESHARD)) {
    rule->effect = AS_REARRANGES;
    rule->tensors[0].linear = true;
    as_rule_reshape(rule);
    return kind;
  }
  AsVerdict verdict =
      kind->vocabulary ? kind->vocabulary->describe(source, rule, r->pass->diag) : AS_HAS_NO_RULE;
  if (verdict == AS_HAS_NO_RULE)
    *kind = (Kind){create_rule(r, source, op)};
  return verdict == AS_CANNOT_RUN ? NULL : kind;
}

// Names, attributes and types are unique in their context, so their addresses make a key.
static const Kind *find_kind(Reader *r, MlirOperation source, const AsOp *op) {
  r->key.count = 0;
  *AS_PUSH(r->arena, &r->key) = mlirOperationGetName(source).ptr;
  *AS_PUSH(r->arena, &r->key) = mlirOperationGetNumRegions(source) ? source.ptr : NULL;
  for (intptr_t i = 0; i < mlirOperationGetNumOperands(source); i++)
    *AS_PUSH(r->arena, &r->key) = r->function->graph.values[op->operands[i]].layouts;
  *AS_PUSH(r->arena, &r->key) = NULL;
  for (intptr_t i = 0; i < mlirOperationGetNumResults(source); i++)
    *AS_PUSH(r->arena, &r->key) = r->function->graph.values[op->first_result + i].layouts;
  for (intptr_t i = 0; i < mlirOperationGetNumAttributes(source); i++) {
    MlirNamedAttribute attribute = mlirOperationGetAttribute(source, i);
    if (as_ref_starts(mlirIdentifierStr(attribute.name), AS_PREFIX))
      continue;
    *AS_PUSH(r->arena, &r->key) = attribute.name.ptr;
    *AS_PUSH(r->arena, &r->key) = attribute.attribute.ptr;
  }
  AsMapEntry *entry = as_map_insert(&r->kinds, r->arena, (const void *)r->key.items,
                                    r->key.count * sizeof *r->key.items, NULL);
  if (!entry->pointer)
    entry->pointer = (void *)describe(r, source, op);
  return entry->pointer;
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

typedef struct {
  const Reader *reader;
  MlirOperation outer;
  const char *fault;
} Check;

static MlirWalkResult check_nested(MlirOperation op, void *data) {
  Check *check = data;
  if (as_op_is(op, "func.call"))
    check->fault = "calls a function; inline it first";
  if (as_dialect_step_kind(op) >= 0)
    check->fault = "belongs in a per-rank program";
  for (intptr_t i = 0; op.ptr != check->outer.ptr && i < mlirOperationGetNumOperands(op); i++)
    if (number_of(check->reader, mlirOperationGetOperand(op, i)) != AS_NONE)
      check->fault = "has a region that uses a tensor from outside; pass it as an operand";
  return check->fault ? MlirWalkResultInterrupt : MlirWalkResultAdvance;
}

static bool read_op(Reader *r, MlirOperation source) {
  AsGraph *graph = &r->function->graph;
  Check check = {r, source};
  mlirOperationWalk(source, check_nested, &check, MlirWalkPreOrder);
  int *operands = AS_NEW(r->arena, int, mlirOperationGetNumOperands(source));
  for (intptr_t i = 0; i < mlirOperationGetNumOperands(source); i++) {
    operands[i] = number_of(r, mlirOperationGetOperand(source, i));
    if (operands[i] == AS_NONE)
      check.fault = "uses a value that is not defined before it";
  }
  if (check.fault)
    return as_diag_error(r->pass->diag, as_op_place(source, r->arena), "'%s' %s",
                         as_ref_copy(as_op_name(source), r->arena), check.fault);

  int index = graph->op_count++;
  AsOp *op = &graph->ops[index];
  *op = (AsOp){.operands = operands,
               .first_result = graph->value_count,
               .backward = !mlirAttributeIsNull(as_op_get(source, AS_ATTR_BACKWARD))};
  for (intptr_t i = 0; i < mlirOperationGetNumResults(source); i++)
    if (!add_value(r, mlirOperationGetResult(source, i), index))
      return false;
  const Kind *kind = find_kind(r, source, op);
  if (!kind)
    return false;
  op->rule = kind->rule;
  r->function->ops[index] = (AsSourceOp){source, kind->vocabulary, as_op_is(source, AS_OP_RESHARD)};
  op->scope = number_scope(r, as_op_get(source, AS_ATTR_SCOPE));
  return read_placements(r, source, op) &&
         as_pass_read_tag(r->pass, as_op_get(source, AS_ATTR_TAG), mlirOperationGetLocation(source),
                          &op->tag);
}

static bool allocate_graph(Reader *r, MlirBlock body) {
  AsFunction *function = r->function;
  AsGraph *graph = &function->graph;
  *graph = (AsGraph){r->pass->machine, .argument_count = function->signature.counts[AS_ARGUMENT],
                     .output_count = function->signature.counts[AS_RESULT]};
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
  if (!as_signature_read(&function->signature, pass, op) || !allocate_graph(&r, body))
    return false;

  AsGraph *graph = &function->graph;
  for (int i = 0; i < graph->argument_count; i++) {
    const AsSlot *slot = &function->signature.slots[AS_ARGUMENT][i];
    if (!add_value(&r, mlirBlockGetArgument(body, i), AS_NONE))
      return false;
    graph->values[i].pin = slot->layout;
    graph->arguments[i] =
        (AsArgument){slot->role, slot->optimizers,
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
                                   slot->role, slot->of, slot->layout};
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
