#include "dialect/autoshard/flow.h"

MlirBlock as_flow_block(MlirOperation op, int region) {
  return mlirRegionGetFirstBlock(mlirOperationGetRegion(op, region));
}

MlirOperation as_flow_terminator(MlirBlock block) {
  MlirOperation last = mlirBlockGetTerminator(block);
  if (mlirOperationIsNull(last))
    AS_EACH_OP(op, block) {
      last = op;
    }
  return last;
}

static AsValues list_values(MlirOperation op, AsFlowSide side, int region, AsArena *arena) {
  AsValues values = {0};
  if (side == AS_FLOW_ARGUMENTS) {
    MlirBlock block = as_flow_block(op, region);
    for (intptr_t i = 0; i < mlirBlockGetNumArguments(block); i++)
      *AS_PUSH(arena, &values) = mlirBlockGetArgument(block, i);
  } else if (side == AS_FLOW_RESULTS) {
    for (intptr_t i = 0; i < mlirOperationGetNumResults(op); i++)
      *AS_PUSH(arena, &values) = mlirOperationGetResult(op, i);
  } else {
    MlirOperation user =
        side == AS_FLOW_YIELDS ? as_flow_terminator(as_flow_block(op, region)) : op;
    for (intptr_t i = 0; i < mlirOperationGetNumOperands(user); i++)
      *AS_PUSH(arena, &values) = mlirOperationGetOperand(user, i);
  }
  return values;
}

int as_flow_channel_count(MlirOperation op, AsFlowKind kind) {
  return (int)(mlirOperationGetNumResults(op) +
               (kind == AS_FLOW_DO_WHILE ? mlirOperationGetNumOperands(op) : 0));
}

// In an op that is not well formed, the count of controls may be negative.
AsPassage as_flow_passage(MlirOperation op, AsFlowKind kind, AsFlowSide side, int region,
                          AsArena *arena) {
  AsPassage passage = {list_values(op, side, region, arena)};
  int count = (int)mlirOperationGetNumResults(op);
  bool enters_first = side == AS_FLOW_OPERANDS || (side == AS_FLOW_ARGUMENTS && region == 0);
  if (kind == AS_FLOW_DO_WHILE && (enters_first || (side == AS_FLOW_YIELDS && region == 1))) {
    passage.first_channel = count;
    count = (int)mlirOperationGetNumOperands(op);
  } else if (kind == AS_FLOW_BRANCH
                 ? side == AS_FLOW_OPERANDS || side == AS_FLOW_ARGUMENTS
                 : kind == AS_FLOW_WHILE && side == AS_FLOW_YIELDS && region == 0) {
    count = 0;
  }
  passage.control_count = passage.values.count - count;
  return passage;
}

// Whether the passage has all its channels, with the types that they have so far.
static bool agrees(AsPassage passage, MlirType *types) {
  for (int i = AS_MAX(passage.control_count, 0); i < passage.values.count; i++) {
    MlirType *type = &types[as_passage_channel(&passage, i)];
    if (!mlirTypeIsNull(*type) && !mlirTypeEqual(*type, mlirValueGetType(passage.values.items[i])))
      return false;
    *type = mlirValueGetType(passage.values.items[i]);
  }
  return passage.control_count >= 0;
}

static bool is_straight(MlirBlock block) {
  MlirOperation terminator = as_flow_terminator(block);
  return mlirBlockIsNull(mlirBlockGetNextInRegion(block)) && !mlirOperationIsNull(terminator) &&
         mlirOperationGetNumResults(terminator) == 0 &&
         mlirOperationGetNumRegions(terminator) == 0 &&
         mlirOperationGetNumSuccessors(terminator) == 0;
}

// No verifier has seen an op that is not registered.
static bool is_well_formed(MlirOperation op, AsFlowKind kind, AsArena *arena) {
  int regions = (int)mlirOperationGetNumRegions(op);
  MlirType *types = AS_NEW(arena, MlirType, as_flow_channel_count(op, kind));
  bool ok = (kind == AS_FLOW_BRANCH || regions == (kind == AS_FLOW_FOR ? 1 : 2)) &&
            agrees(as_flow_passage(op, kind, AS_FLOW_OPERANDS, 0, arena), types) &&
            agrees(as_flow_passage(op, kind, AS_FLOW_RESULTS, 0, arena), types);
  for (int region = 0; ok && region < regions; region++)
    ok = mlirBlockIsNull(as_flow_block(op, region))
             ? kind == AS_FLOW_BRANCH && region > 0 && mlirOperationGetNumResults(op) == 0
             : is_straight(as_flow_block(op, region)) &&
                   agrees(as_flow_passage(op, kind, AS_FLOW_ARGUMENTS, region, arena), types) &&
                   agrees(as_flow_passage(op, kind, AS_FLOW_YIELDS, region, arena), types);
  return ok;
}

bool as_op_read_flow(MlirOperation op, AsFlow *flow) {
  if (mlirOperationGetNumRegions(op) == 0)
    return false;
  const AsVocabulary *vocabulary = as_vocabulary_find(op);
  // The first release ran such an op whole, and marked it so in the per-rank program.
  if (!vocabulary || !vocabulary->describe_flow || as_op_has(op, AS_ATTR_NO_RULE) ||
      as_op_has(op, AS_ATTR_LOOP) || !vocabulary->describe_flow(op, flow))
    return false;
  AsArena arena = {0};
  bool ok = is_well_formed(op, flow->kind, &arena);
  as_arena_release(&arena);
  return ok;
}

MlirOperation as_builder_add_like(AsBuilder *builder, MlirOperation op, AsValues operands,
                                  AsValues results_like) {
  MlirOperationState state = mlirOperationStateGet(as_op_name(op), mlirOperationGetLocation(op));
  for (int i = 0; i < operands.count; i++)
    mlirOperationStateAddOperands(&state, 1, &operands.items[i]);
  for (int i = 0; i < results_like.count; i++)
    mlirOperationStateAddResults(&state, 1, (MlirType[]){mlirValueGetType(results_like.items[i])});
  for (intptr_t i = 0; i < mlirOperationGetNumAttributes(op); i++)
    mlirOperationStateAddAttributes(&state, 1,
                                    (MlirNamedAttribute[]){mlirOperationGetAttribute(op, i)});
  for (intptr_t i = 0; i < mlirOperationGetNumRegions(op); i++)
    mlirOperationStateAddOwnedRegions(&state, 1, (MlirRegion[]){mlirRegionCreate()});
  MlirOperation copy = mlirOperationCreate(&state);
  mlirBlockInsertOwnedOperationBefore(builder->block, builder->before, copy);
  return copy;
}

static bool visit_ops(MlirBlock block, MlirOperation end,
                      bool (*visit)(MlirOperation op, void *context), void *context) {
  for (MlirOperation op = mlirBlockGetFirstOperation(block), next; op.ptr != end.ptr; op = next) {
    next = mlirOperationGetNextInBlock(op);
    AsFlow flow;
    int regions = as_op_read_flow(op, &flow) ? (int)mlirOperationGetNumRegions(op) : 0;
    for (int region = 0; region < regions; region++) {
      MlirBlock inner = as_flow_block(op, region);
      if (!mlirBlockIsNull(inner) && !visit_ops(inner, as_flow_terminator(inner), visit, context))
        return false;
    }
    if (!visit(op, context))
      return false;
  }
  return true;
}

bool as_block_visit(MlirBlock block, bool (*visit)(MlirOperation op, void *context),
                    void *context) {
  return visit_ops(block, (MlirOperation){NULL}, visit, context);
}

// A loop that loses some of its channels.
typedef struct {
  MlirOperation op;
  AsFlowKind kind;
  AsArena *arena;
  MlirValue *invariants; // by channel: the operand that it always holds, or null
} Pruning;

// The channel of `value` if it is an argument of the region; else AS_NONE.
static int find_argument(const AsPassage *arguments, MlirBlock block, MlirValue value) {
  return mlirValueIsABlockArgument(value) && mlirBlockEqual(mlirBlockArgumentGetOwner(value), block)
             ? as_passage_channel(arguments, (int)mlirBlockArgumentGetArgNumber(value))
             : AS_NONE;
}

// For each channel that a region yields, the channel that it got the same value on, or AS_NONE.
static void find_sources(const Pruning *p, int region, int *sources) {
  AsPassage arguments = as_flow_passage(p->op, p->kind, AS_FLOW_ARGUMENTS, region, p->arena);
  AsPassage yields = as_flow_passage(p->op, p->kind, AS_FLOW_YIELDS, region, p->arena);
  for (int i = yields.control_count; i < yields.values.count; i++)
    sources[as_passage_channel(&yields, i)] =
        find_argument(&arguments, as_flow_block(p->op, region), yields.values.items[i]);
}

static bool find_invariants(Pruning *p) {
  int count = as_flow_channel_count(p->op, p->kind), *sources = AS_NEW(p->arena, int, count);
  p->invariants = AS_NEW(p->arena, MlirValue, count);
  for (int region = 0; region < mlirOperationGetNumRegions(p->op); region++)
    find_sources(p, region, sources);
  AsPassage operands = as_flow_passage(p->op, p->kind, AS_FLOW_OPERANDS, 0, p->arena);
  bool any = false;
  for (int i = operands.control_count; i < operands.values.count; i++) {
    int channel = as_passage_channel(&operands, i), source = sources[channel];
    if (source == AS_NONE || (p->kind == AS_FLOW_DO_WHILE ? sources[source] : source) != channel)
      continue;
    p->invariants[channel] = p->invariants[source] = operands.values.items[i];
    any = true;
  }
  return any;
}

static MlirValue find_invariant(const Pruning *p, const AsPassage *passage, int index) {
  int channel = as_passage_channel(passage, index);
  return channel == AS_NONE ? (MlirValue){NULL} : p->invariants[channel];
}

// Returns the values of a passage that stay. Those that the op defines give way to the invariants.
static AsValues prune(const Pruning *p, AsFlowSide side, int region) {
  AsPassage passage = as_flow_passage(p->op, p->kind, side, region, p->arena);
  AsValues kept = {0};
  for (int i = 0; i < passage.values.count; i++) {
    MlirValue invariant = find_invariant(p, &passage, i);
    if (mlirValueIsNull(invariant)) {
      *AS_PUSH(p->arena, &kept) = passage.values.items[i];
    } else if (side == AS_FLOW_ARGUMENTS || side == AS_FLOW_RESULTS) {
      mlirValueReplaceAllUsesOfWith(passage.values.items[i], invariant);
      if (side == AS_FLOW_ARGUMENTS)
        mlirBlockEraseArgument(as_flow_block(p->op, region), (unsigned)kept.count);
    }
  }
  return kept;
}

static void rebuild(const Pruning *p) {
  AsBuilder builder = as_builder_before(p->op, p->arena);
  AsValues results = prune(p, AS_FLOW_RESULTS, 0);
  MlirOperation copy = as_builder_add_like(&builder, p->op, prune(p, AS_FLOW_OPERANDS, 0), results);
  for (int region = 0; region < mlirOperationGetNumRegions(copy); region++) {
    prune(p, AS_FLOW_ARGUMENTS, region);
    AsValues yields = prune(p, AS_FLOW_YIELDS, region);
    mlirOperationSetOperands(as_flow_terminator(as_flow_block(p->op, region)), yields.count,
                             yields.items);
    mlirRegionTakeBody(mlirOperationGetRegion(copy, region), mlirOperationGetRegion(p->op, region));
  }
  for (int i = 0; i < results.count; i++)
    mlirValueReplaceAllUsesOfWith(results.items[i], mlirOperationGetResult(copy, i));
  mlirOperationDestroy(p->op);
}

static bool capture_invariants(MlirOperation op, void *arena) {
  AsFlow flow;
  if (!as_op_read_flow(op, &flow) || flow.kind == AS_FLOW_BRANCH ||
      as_op_has(op, AS_ATTR_PLACEMENT))
    return true;
  Pruning p = {op, flow.kind, arena};
  if (find_invariants(&p))
    rebuild(&p);
  return true;
}

void as_function_capture_invariants(MlirOperation function) {
  AsArena arena = {0};
  as_block_visit(as_op_body(function), capture_invariants, &arena);
  as_arena_release(&arena);
}
