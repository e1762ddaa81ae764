#include "passes/analysis/function.h"

#include "dialect/autoshard/send.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/regions.h"
#include "passes/analysis/rule_lookup.h"
#include "passes/analysis/stages.h"

typedef struct {
  AsLayouts *layouts;
  bool opaque;
} TypeInfo;

typedef struct {
  AsPass *pass;
  AsArena *arena;
  AsFunction *function;
  AsMap numbers; // of values
  AsMap types, scopes, border_rules;
  AsRuleLookup lookup;
  const AsLoop *region; // that is being read, or NULL
  int region_count;
  bool backward; // the outermost loop or branch around it is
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

// AS_NONE for a value that has not been read.
static int number_of(const Reader *r, MlirValue value) {
  AsMapEntry *entry = as_map_find(&r->numbers, (const void *)&value.ptr, sizeof value);
  return entry ? (int)entry->integer : AS_NONE;
}

// An op with one result has a placement, and one with several has a list of them.
static bool read_placements(Reader *r, MlirOperation source, int first_result) {
  MlirAttribute attribute = as_op_get(source, AS_ATTR_PLACEMENT);
  if (mlirAttributeIsNull(attribute))
    return true;
  int count = (int)mlirOperationGetNumResults(source);
  bool is_list = mlirAttributeIsAArray(attribute);
  if ((is_list ? as_attribute_count(attribute) : 1) != count)
    return as_diag_error(r->pass->diag, as_op_place(source, r->arena),
                         "expected a placement for each of the op's %d results", count);
  for (int i = 0; i < count; i++) {
    AsValue *value = &r->function->graph.values[first_result + i];
    if (!as_dialect_read_layout(
            &value->pin, is_list ? mlirArrayAttrGetElement(attribute, i) : attribute,
            value->layouts, "the result", mlirOperationGetLocation(source), r->pass->diag))
      return false;
    if (r->function->opaque[first_result + i] &&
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

static bool refuse(Reader *r, MlirOperation source, const char *fault) {
  return as_diag_error(r->pass->diag, as_op_place(source, r->arena), "'%s' %s",
                       as_ref_copy(as_op_name(source), r->arena), fault);
}

// Adds an op with no rule and no results yet.
static AsOp *add_op(Reader *r, MlirOperation source) {
  AsGraph *graph = &r->function->graph;
  AsOp *op = &graph->ops[graph->op_count++];
  *op = (AsOp){.first_result = graph->value_count,
               .backward = r->region ? r->backward : as_op_has(source, AS_ATTR_BACKWARD),
               .recomputes = as_op_has(source, AS_ATTR_RECOMPUTED),
               .loop = r->region ? *r->region : as_op_loop(source),
               .to_stage = AS_NONE,
               .scope = number_scope(r, as_op_get(source, AS_ATTR_SCOPE))};
  return op;
}

// The op that sorts the tokens takes none that are sorted, and counts them in its last result.
static void note_tally(AsGraph *graph, const AsOp *op, int operand_count) {
  int tally = graph->value_count;
  for (int i = 0; i < operand_count; i++)
    tally = graph->values[op->operands[i]].tally ? graph->values[op->operands[i]].tally : tally;
  for (int value = op->first_result; value < graph->value_count; value++)
    graph->values[value].tally = tally;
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
    return refuse(r, source, fault);

  int index = graph->op_count;
  AsOp *op = add_op(r, source);
  op->operands = operands;
  op->carried = as_op_has(source, AS_ATTR_CARRIED);
  for (intptr_t i = 0; i < mlirOperationGetNumResults(source); i++)
    if (!add_value(r, mlirOperationGetResult(source, i), index))
      return false;
  if (as_op_has(source, AS_ATTR_ROUTED))
    note_tally(graph, op, inputs.count);
  const AsFoundRule *found = as_rule_lookup_find(&r->lookup, source, op, inputs.count);
  if (!found)
    return false;
  op->rule = found->rule;
  if (op->rule->sends)
    op->to_stage = as_send_stage(source);
  op->no_rule = !found->vocabulary && !as_op_is(source, AS_OP_RESHARD);
  r->function->ops[index] =
      (AsSourceOp){source, found->vocabulary, as_op_is(source, AS_OP_RESHARD)};
  return read_placements(r, source, op->first_result) &&
         as_pass_read_tag(r->pass, as_op_get(source, AS_ATTR_TAG), mlirOperationGetLocation(source),
                          &op->tag);
}

// A loop or a branch that is being read.
typedef struct {
  MlirOperation op;
  AsFlow flow;
  AsTag tag;
  int *partners; // by channel: 1 + its first op, or 0
} Flow;

// A channel takes any placement. Floats may even stay partial, so that a loop which sums needs one
// reduction, after it. A counter stays whole, for other compilers to count the trips by.
static const AsRule *find_border_rule(Reader *r, AsBorder border, int value, bool is_control) {
  const AsLayouts *layouts = value == AS_NONE ? NULL : r->function->graph.values[value].layouts;
  bool is_whole = !layouts || is_control || r->function->opaque[value];
  intptr_t key[] = {border, (intptr_t)layouts, is_whole};
  AsMapEntry *entry = as_map_insert(&r->border_rules, r->arena, key, sizeof key, NULL);
  if (entry->pointer)
    return entry->pointer;
  AsRule *rule = entry->pointer =
      as_rule_create(border == AS_SENDS, border == AS_RECEIVES, r->arena);
  if (layouts)
    rule->tensors[0] = (AsRuleTensor){
        layouts->shape, .linear = !is_whole && as_dtypes[layouts->shape.dtype].is_float,
        .unread = true};
  if (!is_whole)
    as_rule_broadcast(rule, &layouts->shape, 0);
  return rule;
}

static AsOp *add_border(Reader *r, const Flow *flow, AsBorder border, MlirOperation source) {
  AsOp *op = add_op(r, flow->op);
  op->border = border;
  op->no_rule = true;
  op->tag = flow->tag;
  op->rule = find_border_rule(r, AS_ENTERS, AS_NONE, true);
  r->function->ops[op - r->function->graph.ops] =
      (AsSourceOp){source, as_vocabulary_find(flow->op)};
  return op;
}

// Adds a send or a receive for each value of the passage.
static bool read_passage(Reader *r, const Flow *flow, AsFlowSide side, int region) {
  AsGraph *graph = &r->function->graph;
  AsPassage passage = as_flow_passage(flow->op, flow->flow.kind, side, region, r->arena);
  bool sends = side == AS_FLOW_OPERANDS || side == AS_FLOW_YIELDS;
  for (int i = 0; i < passage.values.count; i++) {
    int index = graph->op_count, channel = as_passage_channel(&passage, i);
    AsOp *op = add_border(r, flow, sends ? AS_SENDS : AS_RECEIVES, flow->op);
    if (!sends && !add_value(r, passage.values.items[i], index))
      return false;
    int value = number_of(r, passage.values.items[i]);
    if (value == AS_NONE)
      return refuse(r, flow->op, "uses a value that is not defined before it");
    if (sends)
      op->operands = as_arena_copy(r->arena, &value, 1, sizeof value);
    else if (channel == AS_NONE)
      graph->values[value].pin = 0;
    if (channel != AS_NONE && !flow->partners[channel])
      flow->partners[channel] = 1 + index;
    op->partner = channel == AS_NONE ? index : flow->partners[channel] - 1;
    op->rule = find_border_rule(r, op->border, value, channel == AS_NONE);
    r->function->ops[index].side = side;
    r->function->ops[index].index = i;
  }
  return true;
}

// Block arguments are placed as the result on their channel is, or with no such result, as the
// operand. The op's borders are the graph's ops from `first_op` on.
static void pin_arguments(Reader *r, const Flow *flow, int first_op, int first_result) {
  AsGraph *graph = &r->function->graph;
  int *pins = AS_NEW(r->arena, int, graph->op_count - first_op); // by partner
  for (int channel = 0; channel < as_flow_channel_count(flow->op, flow->flow.kind); channel++) {
    int partner = flow->partners[channel] - 1;
    bool has_result = channel < mlirOperationGetNumResults(flow->op);
    pins[partner - first_op] =
        graph->values[has_result ? first_result + channel : graph->ops[partner].operands[0]].pin;
  }
  for (int index = first_op; index < graph->op_count; index++) {
    const AsOp *op = &graph->ops[index];
    if (op->border == AS_RECEIVES && r->function->ops[index].op.ptr == flow->op.ptr)
      graph->values[op->first_result].pin = pins[op->partner - first_op];
  }
}

static bool read_block(Reader *r, MlirBlock block, MlirOperation terminator);

static bool read_regions(Reader *r, const Flow *flow) {
  const AsLoop *outer = r->region, *previous = NULL;
  for (int region = 0; region < mlirOperationGetNumRegions(flow->op); region++) {
    MlirBlock block = as_flow_block(flow->op, region);
    if (mlirBlockIsNull(block))
      continue;
    MlirOperation terminator = as_flow_terminator(block);
    r->region = previous =
        as_pass_begin_region(r->pass, flow->op, &flow->flow, outer, previous, &r->region_count);
    if (!r->region || !read_passage(r, flow, AS_FLOW_ARGUMENTS, region) ||
        !read_block(r, block, terminator) || !read_passage(r, flow, AS_FLOW_YIELDS, region))
      return false;
    add_border(r, flow, AS_YIELDS, terminator);
  }
  r->region = outer;
  return true;
}

static bool read_flow(Reader *r, MlirOperation source, AsFlow described) {
  AsGraph *graph = &r->function->graph;
  Flow flow = {source, described,
               .partners = AS_NEW(r->arena, int, as_flow_channel_count(source, described.kind))};
  int first_op = graph->op_count;
  if (!r->region)
    r->backward = as_op_has(source, AS_ATTR_BACKWARD);
  if (!as_pass_read_tag(r->pass, as_op_get(source, AS_ATTR_TAG), mlirOperationGetLocation(source),
                        &flow.tag) ||
      !read_passage(r, &flow, AS_FLOW_OPERANDS, 0))
    return false;
  AsOp *entry = add_border(r, &flow, AS_ENTERS, source);
  if (!read_regions(r, &flow))
    return false;
  entry->partner = graph->op_count - 1;
  int first_result = graph->value_count;
  if (!read_passage(r, &flow, AS_FLOW_RESULTS, 0) || !read_placements(r, source, first_result))
    return false;
  if (as_op_has(source, AS_ATTR_PLACEMENT))
    pin_arguments(r, &flow, first_op, first_result);
  return true;
}

static bool read_block(Reader *r, MlirBlock block, MlirOperation terminator) {
  AS_EACH_OP(op, block) {
    AsFlow flow;
    if (op.ptr != terminator.ptr &&
        !(as_op_read_flow(op, &flow) ? read_flow(r, op, flow) : read_op(r, op)))
      return false;
  }
  return true;
}

static bool allocate_graph(Reader *r, MlirBlock body) {
  AsFunction *function = r->function;
  AsGraph *graph = &function->graph;
  *graph = (AsGraph){r->pass->machine, .argument_count = function->signature.counts[AS_ARGUMENT],
                     .output_count = function->signature.counts[AS_RESULT],
                     .accumulates = as_op_has(function->op, AS_ATTR_ACCUMULATES),
                     .even_ends = as_op_has(function->op, AS_ATTR_STABLEHLO)};
  int64_t ops = 0, values = graph->argument_count;
  as_block_count(body, &ops, &values);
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
    bytes += (double)as_shape_bytes(&graph->values[value].layouts->example);
  return bytes <= (double)AS_MAX_GRAPH_BYTES ||
         as_diag_error(r->pass->diag, as_op_place(r->function->op, r->arena),
                       "the tensors of a function come to at most 64 PiB in all");
}

static bool check_stages(AsPass *pass, const AsFunction *function) {
  const AsGraph *graph = &function->graph;
  AsStageChecker checker = {pass, graph->pipeline};
  for (int index = 0; index < graph->op_count; index++) {
    const AsOp *op = &graph->ops[index];
    if (!as_stages_check_op(&checker, function->ops[index].op, op->loop, op->to_stage))
      return false;
    for (int i = 0; graph->pipeline && i < op->rule->operand_count; i++) {
      int maker = graph->values[op->operands[i]].op;
      if (!as_stages_check_use(&checker, function->ops[index].op, op->loop, op->rule->sends,
                               as_graph_stage(graph, op->operands[i]),
                               maker != AS_NONE && graph->ops[maker].loop.number &&
                                   !graph->ops[maker].carried))
        return false;
    }
  }
  for (int i = 0; i < graph->output_count; i++)
    if (!as_stages_check_result(&checker, &function->signature.slots[AS_RESULT][i],
                                as_graph_stage(graph, graph->outputs[i].value)))
      return false;
  return true;
}

bool as_function_read(AsFunction *function, AsPass *pass, MlirOperation op) {
  *function = (AsFunction){op};
  Reader r = {pass, &pass->arena, function};
  MlirBlock body = as_op_body(op);
  if (!as_rule_lookup_begin(&r.lookup, pass, function) || !as_function_check_loops(pass, op) ||
      !as_signature_read(&function->signature, pass, op) || !allocate_graph(&r, body) ||
      !as_function_read_pipeline(&function->graph.pipeline, pass, op))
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
        (AsArgument){slot->role,
                     slot->optimizers,
                     slot->held_whole,
                     .unit = as_function_get(op, AS_ARGUMENT, i, AS_ATTR_UNIT).ptr,
                     .scope = number_scope(&r, as_function_get(op, AS_ARGUMENT, i, AS_ATTR_SCOPE)),
                     .stage = slot->stage};
    if (!as_pass_read_tag(pass, as_function_get(op, AS_ARGUMENT, i, AS_ATTR_TAG), slot->location,
                          &graph->arguments[i].tag))
      return false;
  }
  MlirOperation terminator = mlirBlockGetTerminator(body);
  if (!read_block(&r, body, terminator))
    return false;
  for (int i = 0; i < graph->output_count; i++) {
    const AsSlot *slot = &function->signature.slots[AS_RESULT][i];
    graph->outputs[i] = (AsOutput){number_of(&r, mlirOperationGetOperand(terminator, i)),
                                   slot->role, slot->of, slot->opaque ? 0 : slot->layout};
  }
  return check_total_bytes(&r) && check_stages(pass, function);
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
