// Each `?` of an argument gets a name, and a walk over the ops finds all other sizes from those. An
// op may bind a name, which outdates what was found before it, so the walk is repeated until none
// does. A loop is taken to keep the sizes of what it carries. If it turns out not to, that channel
// is *given up*, and all starts again.
//
// MLIR checks that the types of an op agree, formulas included. So an op that is not known in full
// keeps its bare types, with casts on both sides.

#include "passes/pipeline/sizes/infer.h"

#include "dialect/autoshard/flow.h"

#include <inttypes.h>

typedef struct {
  MlirOperation user;
  intptr_t operand;
} Use;

typedef struct {
  const void *op;
  intptr_t number;
} Channel;

// What one walk finds.
typedef struct {
  AsValues typed;          // values that take their formulas
  AsValues recast;         // results that take them through a cast
  AS_LIST(Use) bare_uses;  // that lose them through a cast
  AS_LIST(Channel) broken; // whose sizes change
  AS_LIST(MlirOperation) needless;
  MlirOperation faulty; // the first op that cannot run
  const char *fault;
} Findings;

typedef struct {
  MlirOperation function;
  const AsShape *shapes;
  bool fixes;
  const char *prefix;
  AsArena arena;
  AsInference in;
  AsMap given_up;
  int branches; // around the op that is being visited, which therefore may not run
  MlirOperation outer;
  Findings found;
} Walk;

bool as_function_is_bare(MlirOperation function) {
  if (!as_op_is_function(function) || as_op_has(function, AS_ATTR_PER_RANK))
    return false;
  for (int i = 0; i < as_function_count(function, AS_ARGUMENT); i++)
    if (as_type_is_bare(mlirFunctionTypeGetInput(as_function_type(function), i)))
      return as_function_is_straight(function);
  return false;
}

// Not a tensor whose sizes are partly unknown.
static bool is_sized(const Walk *w, MlirValue value) {
  MlirType type = mlirValueGetType(value);
  return !mlirTypeIsATensor(type) ||
         (mlirTypeIsARankedTensor(type) && mlirShapedTypeHasStaticShape(type)) ||
         as_inferred_in_full(&w->in, value);
}

static void keep_bare(Walk *w, MlirOperation user, intptr_t operand) {
  if (as_inferred_in_full(&w->in, mlirOperationGetOperand(user, operand)))
    *AS_PUSH(&w->arena, &w->found.bare_uses) = (Use){user, operand};
}

// The ops in a region that is no loop or branch keep their types. One that only reads a number out
// of a tensor takes any.
static MlirWalkResult visit_nested(MlirOperation op, void *walk) {
  Walk *w = walk;
  bool reads = as_vocabulary_find(op) && mlirOperationGetNumResults(op) == 1 &&
               mlirOperationGetNumRegions(op) == 0 &&
               as_type_is_scalar(mlirValueGetType(mlirOperationGetResult(op, 0)));
  for (intptr_t i = 0; op.ptr != w->outer.ptr && !reads && i < mlirOperationGetNumOperands(op); i++)
    keep_bare(w, op, i);
  return MlirWalkResultAdvance;
}

static const char *describe_size(Walk *w, const AsFormula *size) {
  const AsFormula *resolved = as_equations_resolve(&w->in.equations, size);
  int64_t value = 0;
  as_equations_example(&w->in.equations, resolved, &value);
  return resolved->atom_count ? as_arena_format(&w->arena, "%s = %" PRId64, resolved->text, value)
                              : resolved->text;
}

static void note_fault(Walk *w, MlirOperation op) {
  const AsInference *in = &w->in;
  if (w->found.fault)
    return;
  w->found.faulty = op;
  w->found.fault = in->refusal;
  if (in->different[0] && w->branches == 0)
    w->found.fault =
        as_arena_format(&w->arena, "needs two sizes to be equal, but --sizes makes them %s and %s",
                        describe_size(w, in->different[0]), describe_size(w, in->different[1]));
}

static void begin_op(AsInference *in) {
  in->unsolved = in->is_needless = false;
  in->different[0] = NULL;
  in->refusal = NULL;
}

static bool ask_vocabulary(Walk *w, MlirOperation op) {
  const AsVocabulary *vocabulary = as_vocabulary_find(op);
  begin_op(&w->in);
  bool known = vocabulary && vocabulary->infer_sizes && vocabulary->infer_sizes(op, &w->in);
  if (as_op_is(op, AS_OP_RESHARD)) {
    as_infer_like(&w->in, mlirOperationGetResult(op, 0), mlirOperationGetOperand(op, 0));
    known = true;
  }
  note_fault(w, op);
  if (w->in.is_needless)
    *AS_PUSH(&w->arena, &w->found.needless) = op;
  return known && !w->in.unsolved;
}

static void visit_op(Walk *w, MlirOperation op) {
  bool known = ask_vocabulary(w, op);
  for (intptr_t i = 0; known && i < mlirOperationGetNumOperands(op); i++)
    known = is_sized(w, mlirOperationGetOperand(op, i));
  for (intptr_t i = 0; known && i < mlirOperationGetNumResults(op); i++)
    known = is_sized(w, mlirOperationGetResult(op, i));
  bool takes_formulas = known || !as_op_is_registered(op);
  for (intptr_t i = 0; !takes_formulas && i < mlirOperationGetNumOperands(op); i++)
    keep_bare(w, op, i);
  for (intptr_t i = 0; i < mlirOperationGetNumResults(op); i++) {
    AsValues *list = takes_formulas ? &w->found.typed : &w->found.recast;
    if (as_inferred_in_full(&w->in, mlirOperationGetResult(op, i)))
      *AS_PUSH(&w->arena, list) = mlirOperationGetResult(op, i);
  }
  w->outer = op;
  if (mlirOperationGetNumRegions(op) > 0)
    mlirOperationWalk(op, visit_nested, w, MlirWalkPreOrder);
}

// A loop or a branch that is being visited.
typedef struct {
  MlirOperation op;
  AsFlowKind kind;
  MlirValue *firsts; // by channel: the first value sent on it; null if none, or if it is broken
  bool *broken;
} Flow;

static bool has_sizes_of(Walk *w, MlirValue value, MlirValue first) {
  begin_op(&w->in);
  if (!mlirValueIsNull(first))
    as_infer_like(&w->in, first, value);
  return as_inferred_in_full(&w->in, value) && !w->in.unsolved;
}

static void send(Walk *w, Flow *flow, AsFlowSide side, int region) {
  AsPassage passage = as_flow_passage(flow->op, flow->kind, side, region, &w->arena);
  MlirOperation user =
      side == AS_FLOW_YIELDS ? as_flow_terminator(as_flow_block(flow->op, region)) : flow->op;
  for (int i = passage.control_count; i < passage.values.count; i++) {
    MlirValue value = passage.values.items[i];
    Channel channel = {flow->op.ptr, as_passage_channel(&passage, i)};
    MlirValue *first = &flow->firsts[channel.number];
    if (!as_type_is_bare(mlirValueGetType(value)) || flow->broken[channel.number])
      continue;
    if (as_map_find(&w->given_up, &channel, sizeof channel)) {
      keep_bare(w, user, i);
    } else if (has_sizes_of(w, value, *first)) {
      *first = value;
    } else {
      *first = (MlirValue){NULL};
      flow->broken[channel.number] = true;
      *AS_PUSH(&w->arena, &w->found.broken) = channel;
    }
  }
}

static void receive(Walk *w, const Flow *flow, AsFlowSide side, int region) {
  AsPassage passage = as_flow_passage(flow->op, flow->kind, side, region, &w->arena);
  for (int i = passage.control_count; i < passage.values.count; i++) {
    MlirValue first = flow->firsts[as_passage_channel(&passage, i)];
    if (mlirValueIsNull(first))
      continue;
    as_infer_like(&w->in, passage.values.items[i], first);
    if (as_inferred_in_full(&w->in, passage.values.items[i]))
      *AS_PUSH(&w->arena, &w->found.typed) = passage.values.items[i];
  }
}

static void visit_block(Walk *w, MlirBlock block);

static void visit_flow(Walk *w, MlirOperation op, AsFlowKind kind) {
  int count = as_flow_channel_count(op, kind);
  Flow flow = {op, kind, AS_NEW(&w->arena, MlirValue, count), AS_NEW(&w->arena, bool, count)};
  ask_vocabulary(w, op);
  send(w, &flow, AS_FLOW_OPERANDS, 0);
  w->branches += kind == AS_FLOW_BRANCH;
  for (int region = 0; region < mlirOperationGetNumRegions(op); region++) {
    if (mlirBlockIsNull(as_flow_block(op, region)))
      continue;
    receive(w, &flow, AS_FLOW_ARGUMENTS, region);
    visit_block(w, as_flow_block(op, region));
    send(w, &flow, AS_FLOW_YIELDS, region);
  }
  w->branches -= kind == AS_FLOW_BRANCH;
  receive(w, &flow, AS_FLOW_RESULTS, 0);
}

static void visit_block(Walk *w, MlirBlock block) {
  MlirOperation terminator = as_flow_terminator(block);
  AS_EACH_OP(op, block) {
    AsFlow flow;
    if (op.ptr == terminator.ptr)
      break;
    if (as_op_read_flow(op, &flow))
      visit_flow(w, op, flow.kind);
    else
      visit_op(w, op);
  }
}

static const char *name_of(Walk *w, int argument, int dim) {
  return as_arena_format(&w->arena, "%sarg%d_%d", w->prefix, argument, dim);
}

static MlirValue argument_of(const Walk *w, int index) {
  return mlirBlockGetArgument(as_op_body(w->function), index);
}

static bool is_bare_dim(MlirValue value, int dim) {
  return as_type_is_bare(mlirValueGetType(value)) &&
         mlirShapedTypeIsDynamicDim(mlirValueGetType(value), dim);
}

static void forget_bindings(Walk *w) {
  AsEquations *equations = &w->in.equations;
  *equations = (AsEquations){&w->arena};
  for (int i = 0; i < as_function_count(w->function, AS_ARGUMENT); i++)
    for (int dim = 0; dim < w->shapes[i].rank; dim++)
      if (is_bare_dim(argument_of(w, i), dim))
        *AS_PUSH(&w->arena, &equations->example) =
            (AsNamedSize){name_of(w, i, dim), w->shapes[i].sizes[dim]};
}

static void walk(Walk *w) {
  w->in = (AsInference){&w->arena, w->in.equations};
  w->found = (Findings){0};
  for (int i = 0; i < as_function_count(w->function, AS_ARGUMENT); i++) {
    MlirValue argument = argument_of(w, i);
    for (int dim = 0; dim < as_value_rank(argument); dim++) {
      if (!is_bare_dim(argument, dim))
        continue;
      const char *name = name_of(w, i, dim);
      const AsFormula *size = w->fixes && w->shapes[i].rank > 0
                                  ? as_formula_constant(w->shapes[i].sizes[dim], &w->arena)
                                  : as_formula_name(name, strlen(name), &w->arena);
      as_infer_size(&w->in, argument, dim, as_equations_resolve(&w->in.equations, size));
    }
    if (as_inferred_in_full(&w->in, argument))
      *AS_PUSH(&w->arena, &w->found.typed) = argument;
  }
  visit_block(w, as_op_body(w->function));
}

static void walk_until_settled(Walk *w) {
  do {
    for (int i = 0; i < w->found.broken.count; i++)
      as_map_insert(&w->given_up, &w->arena, &w->found.broken.items[i], sizeof(Channel), NULL);
    forget_bindings(w);
    size_t bound;
    do {
      bound = w->in.equations.bound.count;
      walk(w);
    } while (w->in.equations.bound.count > bound);
  } while (w->found.broken.count > 0);
}

// The type with 8 for each `?`, as the option takes a shape.
static const char *suggest_shape(MlirType type, AsArena *arena) {
  const char *text = "";
  for (int dim = 0; dim < mlirShapedTypeGetRank(type); dim++)
    text = as_arena_format(
        arena, "%s%s%" PRId64, text, dim ? "x" : "",
        mlirShapedTypeIsDynamicDim(type, dim) ? 8 : mlirShapedTypeGetDimSize(type, dim));
  return text;
}

static bool check_argument(Walk *w, int index, AsDiag *diag) {
  MlirValue argument = argument_of(w, index);
  MlirType type = mlirValueGetType(argument);
  int64_t value;
  bool known = true;
  for (int dim = 0; as_type_is_bare(type) && dim < as_value_rank(argument); dim++)
    known &=
        as_equations_example(&w->in.equations, as_inferred_size(&w->in, argument, dim), &value);
  if (known)
    return true;
  const char *name = as_function_slot_name(w->function, AS_ARGUMENT, index, &w->arena);
  as_diag_error(diag, as_location_text(mlirValueGetLocation(argument), &w->arena),
                "cannot shard a value of type %s, with no shape to plan '%s' at",
                as_type_text(type, &w->arena), name);
  as_diag_hint(diag, "give a usual shape, as in --sizes '%s=%s'; the program then takes others too",
               name, suggest_shape(type, &w->arena));
  return false;
}

static bool check_findings(Walk *w, AsDiag *diag) {
  if (w->found.fault)
    return as_diag_error(diag, as_op_place(w->found.faulty, &w->arena), "'%s' %s",
                         as_ref_copy(as_op_name(w->found.faulty), &w->arena), w->found.fault);
  for (int i = 0; i < as_function_count(w->function, AS_ARGUMENT); i++)
    if (!check_argument(w, i, diag))
      return false;
  return true;
}

static bool write_names(Walk *w, AsDiag *diag) {
  MlirOperation module = mlirOperationGetParentOperation(w->function);
  MlirContext context = mlirOperationGetContext(module);
  AsSizes sizes = {&w->arena};
  if (!as_module_read_sizes(module, &sizes, diag))
    return false;
  const AsEquations *equations = &w->in.equations;
  for (int i = 0; !w->fixes && i < equations->example.count; i++) {
    AsNamedSize size = equations->example.items[i];
    if (!as_map_find(&equations->bound, size.name, strlen(size.name)))
      *AS_PUSH(&w->arena, &sizes.example) = size;
  }
  if (sizes.example.count > AS_MAX_NAMED_SIZES) {
    as_diag_error(diag, as_op_place(w->function, &w->arena),
                  "at most %d sizes can vary independently, and here %d do", AS_MAX_NAMED_SIZES,
                  sizes.example.count);
    as_diag_hint(diag, "give weights static shapes, or add --sizes fixed");
    return false;
  }
  if (sizes.example.count > 0)
    as_op_set(module, AS_ATTR_SIZES,
              as_named_sizes_attribute(context, sizes.example.items, sizes.example.count));

  MlirAttribute old = as_op_get(module, AS_ATTR_CONDITIONS);
  int before = as_attribute_count(old), count = before + w->in.conditions.count;
  MlirAttribute *conditions = AS_NEW(&w->arena, MlirAttribute, count);
  for (int i = 0; i < count; i++)
    conditions[i] = i < before
                        ? mlirArrayAttrGetElement(old, i)
                        : as_string_attribute(context, w->in.conditions.items[i - before]->text);
  if (count > 0)
    as_op_set(module, AS_ATTR_CONDITIONS, mlirArrayAttrGet(context, count, conditions));
  return true;
}

static MlirType type_with_formulas(Walk *w, MlirValue value) {
  const AsFormula *formulas[AS_MAX_DIMS];
  for (int dim = 0; dim < as_value_rank(value); dim++)
    formulas[dim] = as_inferred_size(&w->in, value, dim);
  return as_type_with_formulas(mlirValueGetType(value), formulas);
}

static void write_types(Walk *w) {
  const Findings *found = &w->found;
  for (int i = 0; i < found->bare_uses.count; i++) {
    Use use = found->bare_uses.items[i];
    AsBuilder builder = as_builder_before(use.user, &w->arena);
    MlirValue value = mlirOperationGetOperand(use.user, use.operand);
    mlirOperationSetOperand(use.user, use.operand,
                            as_builder_cast(&builder, value, mlirValueGetType(value)));
  }
  for (int i = 0; i < found->recast.count; i++) {
    MlirValue value = found->recast.items[i];
    AsBuilder builder = as_builder_before(as_value_op(value), &w->arena);
    builder.before = mlirOperationGetNextInBlock(builder.before);
    MlirValue cast = as_builder_cast(&builder, value, type_with_formulas(w, value));
    mlirValueReplaceAllUsesOfWith(value, cast);
    mlirOperationSetOperand(as_value_op(cast), 0, value);
  }
  for (int i = 0; i < found->typed.count; i++)
    mlirValueSetType(found->typed.items[i], type_with_formulas(w, found->typed.items[i]));
  for (int i = 0; i < found->needless.count; i++)
    mlirOperationDestroy(found->needless.items[i]);
  as_function_update_type(w->function);
}

bool as_function_infer_sizes(MlirOperation function, const AsShape *shapes, bool fixes,
                             const char *prefix, AsDiag *diag) {
  Walk w = {function, shapes, fixes, prefix};
  walk_until_settled(&w);
  bool ok = check_findings(&w, diag) && write_names(&w, diag);
  if (ok)
    write_types(&w);
  as_arena_release(&w.arena);
  return ok;
}
