// Reads the function in one walk.

#include "passes/analysis/rank_program.h"

#include "dialect/autoshard/send.h"
#include "passes/analysis/buckets.h"
#include "passes/analysis/cut.h"
#include "passes/analysis/launches.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/regions.h"
#include "passes/analysis/stages.h"

#include <math.h>

// Sums of sizes then cannot overflow.
static const int64_t most_total_bytes = INT64_MAX / 8;

typedef struct {
  AsPass *pass;
  AsArena *arena;
  AsRankProgram *rank;
  AsProgram *program;
  AsMap numbers;    // by value
  AsMap launches;   // lowered ones, by their wait
  int64_t *buckets; // by op: see `as_buckets_link`
  AS_LIST(int) operands;
  const AsLoop *region; // that is being read, or NULL
  int region_count;
} Reader;

static void name_value(Reader *r, int number, MlirValue value) {
  AsProgramValue *named = &r->program->values[number];
  MlirType type = mlirValueGetType(value);
  AsDtype dtype;
  named->source = value.ptr;
  if (mlirTypeIsARankedTensor(type) && as_type_dtype(mlirShapedTypeGetElementType(type), &dtype)) {
    named->is_tensor = true;
    named->rank = (uint8_t)mlirShapedTypeGetRank(type);
    named->dtype = (uint8_t)dtype;
  }
  as_map_insert(&r->numbers, r->arena, (const void *)&value.ptr, sizeof value, NULL)->integer =
      number;
}

// The function is verified, so a value without a number belongs to a nested region.
static MlirWalkResult note_operands(MlirOperation op, void *reader) {
  Reader *r = reader;
  for (intptr_t i = 0, count = mlirOperationGetNumOperands(op); i < count; i++) {
    MlirValue value = mlirOperationGetOperand(op, i);
    const AsMapEntry *entry = as_map_find(&r->numbers, (const void *)&value.ptr, sizeof value);
    if (entry)
      *AS_PUSH(r->arena, &r->operands) = (int)entry->integer;
  }
  return MlirWalkResultAdvance;
}

static int *read_operands(Reader *r, MlirOperation op) {
  r->operands.count = 0;
  mlirOperationWalk(op, note_operands, r, MlirWalkPreOrder);
  return as_arena_copy(r->arena, r->operands.items, (size_t)r->operands.count, sizeof(int));
}

// `value` is the one at `index` among those that the op defines.
static bool read_bytes(Reader *r, MlirOperation op, MlirValue value, intptr_t index,
                       int64_t *bytes) {
  MlirAttribute largest = as_op_get(op, AS_ATTR_LARGEST);
  MlirType type = mlirValueGetType(value);
  AsShape shape;
  if (!mlirAttributeIsNull(largest) && mlirAttributeIsADenseI64Array(largest) &&
      index < mlirDenseArrayGetNumElements(largest))
    *bytes = mlirDenseI64ArrayGetElement(largest, index);
  else if (index < as_attribute_count(largest))
    *bytes =
        as_attribute_example(mlirArrayAttrGetElement(largest, index), &r->pass->machine->sizes, -1);
  else if (as_type_shape(type, &shape))
    *bytes = as_shape_bytes(&shape);
  else
    *bytes = mlirTypeIsAShaped(type) ? -1 : 0;
  return (*bytes >= 0 && *bytes <= AS_MAX_TENSOR_BYTES) ||
         as_diag_error(r->pass->diag, as_op_place(op, r->arena),
                       "a result of dynamic shape needs its size in " AS_ATTR_LARGEST);
}

static bool read_hop(Reader *r, MlirOperation source) {
  AsHop *hop = AS_NEW(r->arena, AsHop, 1);
  AsLayouts *layouts;
  if (!as_dialect_read_hop(hop, &layouts, source, r->pass->machine, r->pass->diag))
    return false;
  name_value(r, as_program_add_hop(r->program, hop, layouts, read_operands(r, source)),
             mlirOperationGetResult(source, 0));
  return true;
}

static bool read_local_op(Reader *r, MlirOperation source) {
  const int *operands = read_operands(r, source);
  AsProgramOp *op = as_program_add_op(r->program, operands, r->operands.count);
  op->is_wait = as_op_is(source, AS_OP_WAIT);
  op->is_size = as_op_is(source, AS_OP_LOCAL_SIZE) || as_op_is(source, AS_OP_LOCAL_OFFSET) ||
                as_op_is(source, AS_OP_SIZE);
  op->no_rule = as_op_has(source, AS_ATTR_NO_RULE);
  op->recomputes = as_op_has(source, AS_ATTR_RECOMPUTED);
  op->carried = as_op_has(source, AS_ATTR_CARRIED);
  op->sends = as_op_is(source, AS_OP_SEND);
  op->to_stage = op->sends ? as_send_stage(source) : 0;
  op->aliases = !op->sends && op->operand_count > 0 && as_op_has(source, AS_ATTR_ALIASES);
  int64_t overwritten = as_attribute_integer(as_op_get(source, AS_ATTR_OVERWRITES), AS_NONE);
  op->overwritten = overwritten >= 0 && overwritten < op->operand_count ? 1 + (int)overwritten : 0;
  op->seconds = as_attribute_real(as_op_get(source, AS_ATTR_SECONDS), 0);
  op->scratch_bytes =
      as_attribute_example(as_op_get(source, AS_ATTR_SCRATCH), &r->pass->machine->sizes, 0);
  if (!isfinite(op->seconds) || op->seconds < 0 || op->scratch_bytes < 0 ||
      op->scratch_bytes > AS_MAX_TENSOR_BYTES)
    return as_diag_error(r->pass->diag, as_op_place(source, r->arena),
                         AS_ATTR_SECONDS " or " AS_ATTR_SCRATCH " is out of range");
  for (intptr_t i = 0; i < mlirOperationGetNumResults(source); i++) {
    int64_t bytes = 0;
    if (!op->aliases && !op->is_wait &&
        !read_bytes(r, source, mlirOperationGetResult(source, i), i, &bytes))
      return false;
    name_value(r, as_program_add_value(r->program, bytes), mlirOperationGetResult(source, i));
  }
  return true;
}

static bool read_op(Reader *r, MlirOperation source) {
  int index = r->program->op_count;
  if (!(as_dialect_hop_kind(source) != AS_NONE ? read_hop(r, source) : read_local_op(r, source)))
    return false;
  r->program->ops[index].source = source.ptr;
  MlirAttribute bucket = as_op_get(source, AS_ATTR_BUCKET);
  r->buckets[index] = as_attribute_integer(bucket, AS_NONE);
  return mlirAttributeIsNull(bucket) ||
         (as_is_collective(&r->program->ops[index]) && r->buckets[index] >= 0) ||
         as_reject_scheduled(r->pass, source,
                             AS_ATTR_BUCKET " must be a number from 0 up, on a collective");
}

// Reads the ops of a launch up to `launch` itself, or through its end if it blocks.
static bool read_launch(Reader *r, MlirOperation *source) {
  AsLoweredLaunch *launch = AS_NEW(r->arena, AsLoweredLaunch, 1);
  if (!as_lowered_launch_read(launch, r->pass, *source))
    return false;
  AsProgram *program = r->program;
  launch->first_op = program->op_count;
  for (int i = 0; i < launch->members.count; i++) {
    const AsLoweredMember *member = &launch->members.items[i];
    // A pack's buffer has no number, so this finds just the member.
    const int *operand = read_operands(r, member->start);
    if (r->operands.count != 1)
      return as_reject_scheduled(r->pass, member->start, "a member of a launch cannot be a buffer");
    int value = as_program_add_hop(program, &member->hop, member->layouts, operand);
    program->ops[program->op_count - 1].source = member->start.ptr;
    program->ops[program->op_count - 1].staging = &launch->staging;
    r->buckets[program->op_count - 1] = launch->blocks ? AS_NONE : AS_NONE - 1 - launch->first_op;
    program->values[value].source = mlirOperationGetResult(member->end, 0).ptr;
    if (launch->blocks)
      name_value(r, value, mlirOperationGetResult(member->end, 0));
  }
  as_map_insert(&r->launches, r->arena, (const void *)&launch->wait.ptr, sizeof launch->wait, NULL)
      ->pointer = launch;
  r->rank->scheduled = true;
  *source = launch->blocks ? launch->members.items[0].end : launch->op;
  return true;
}

static void read_launch_end(Reader *r, const AsLoweredLaunch *launch, MlirOperation *source) {
  for (int i = 0; i < launch->members.count; i++) {
    *source = launch->members.items[i].end;
    r->buckets[r->program->op_count] = AS_NONE;
    AsProgramOp *wait =
        as_program_add_op(r->program, &r->program->ops[launch->first_op + i].first_result, 1);
    wait->is_wait = true;
    wait->source = source->ptr;
    name_value(r, as_program_add_value(r->program, 0), mlirOperationGetResult(*source, 0));
  }
}

// An entry or a yield takes the operands of `source`, and not what its regions capture.
static void add_border(Reader *r, AsBorder border, MlirOperation source) {
  r->operands.count = 0;
  if (border != AS_RECEIVES)
    note_operands(source, r);
  r->buckets[r->program->op_count] = AS_NONE;
  AsProgramOp *op = as_program_add_op(
      r->program,
      as_arena_copy(r->arena, r->operands.items, (size_t)r->operands.count, sizeof(int)),
      r->operands.count);
  op->border = border;
  op->no_rule = true;
  op->source = source.ptr;
  op->loop = r->region ? *r->region : (AsLoop){0};
}

// `received` counts the values that the op has defined so far.
static bool read_received(Reader *r, MlirOperation source, AsPassage passage, int *received) {
  if (passage.values.count > 0)
    add_border(r, AS_RECEIVES, source);
  for (int i = 0; i < passage.values.count; i++) {
    int64_t bytes;
    if (!read_bytes(r, source, passage.values.items[i], (*received)++, &bytes))
      return false;
    name_value(r, as_program_add_value(r->program, bytes), passage.values.items[i]);
  }
  return true;
}

static bool read_block(Reader *r, MlirBlock block, MlirOperation terminator);

static bool read_flow(Reader *r, MlirOperation source, const AsFlow *flow) {
  const AsLoop *outer = r->region, *previous = NULL;
  int received = 0;
  add_border(r, AS_ENTERS, source);
  for (int region = 0; region < mlirOperationGetNumRegions(source); region++) {
    MlirBlock block = as_flow_block(source, region);
    if (mlirBlockIsNull(block))
      continue;
    MlirOperation terminator = as_flow_terminator(block);
    r->region = previous =
        as_pass_begin_region(r->pass, source, flow, outer, previous, &r->region_count);
    AsPassage arguments = as_flow_passage(source, flow->kind, AS_FLOW_ARGUMENTS, region, r->arena);
    if (!r->region || !read_received(r, source, arguments, &received) ||
        !read_block(r, block, terminator))
      return false;
    add_border(r, AS_YIELDS, terminator);
  }
  r->region = outer;
  return read_received(r, source, as_flow_passage(source, flow->kind, AS_FLOW_RESULTS, 0, r->arena),
                       &received);
}

static bool read_block(Reader *r, MlirBlock block, MlirOperation terminator) {
  for (MlirOperation op = mlirBlockGetFirstOperation(block); op.ptr != terminator.ptr;
       op = mlirOperationGetNextInBlock(op)) {
    AsFlow flow;
    if (as_op_read_flow(op, &flow)) {
      if (!read_flow(r, op, &flow))
        return false;
      continue;
    }
    AsProgramOp *read = &r->program->ops[r->program->op_count];
    bool ours = as_ref_starts(as_op_name(op), AS_PREFIX);
    const AsMapEntry *ended =
        ours ? as_map_find(&r->launches, (const void *)&op.ptr, sizeof op) : NULL;
    if (ended)
      read_launch_end(r, ended->pointer, &op);
    else if (!(ours && as_op_is_lowered(op) ? read_launch(r, &op) : read_op(r, op)))
      return false;
    for (; read < r->program->ops + r->program->op_count; read++)
      read->loop = r->region ? *r->region : as_op_loop(as_source_op(read));
  }
  return true;
}

static bool read_body(Reader *r, MlirBlock body) {
  MlirOperation terminator = mlirBlockGetTerminator(body);
  if (!read_block(r, body, terminator))
    return false;
  const int *results = read_operands(r, terminator);
  for (int i = 0; i < r->rank->signature.counts[AS_RESULT]; i++) {
    const AsSlot *slot = &r->rank->signature.slots[AS_RESULT][i];
    as_program_add_result(r->program, results[i], slot->role, slot->of, slot->layouts,
                          slot->layout);
  }
  return true;
}

static bool check_total_bytes(const AsRankProgram *rank, AsPass *pass) {
  const AsProgram *program = &rank->program;
  int64_t total = 0;
  for (int i = 0; i < program->value_count && total <= most_total_bytes; i++)
    total += program->values[i].bytes;
  for (int i = 0; i < program->op_count && total <= most_total_bytes; i++)
    total += program->ops[i].hop ? program->ops[i].hop->bytes : program->ops[i].scratch_bytes;
  return total <= most_total_bytes ||
         as_diag_error(pass->diag, as_op_place(rank->function, &pass->arena),
                       "the values of this function add up to more than 1 EiB");
}

static bool check_stages(const AsRankProgram *rank, AsPass *pass) {
  const AsProgram *program = &rank->program;
  AsStageChecker checker = {pass, program->pipeline};
  for (const AsProgramOp *op = program->ops; op < program->ops + program->op_count; op++) {
    if (!as_stages_check_op(&checker, as_source_op(op), op->loop,
                            op->sends ? op->to_stage : AS_NONE))
      return false;
    for (int i = 0; program->pipeline && i < op->operand_count; i++) {
      int maker = program->values[op->operands[i]].producer;
      if (!as_stages_check_use(&checker, as_source_op(op), op->loop, op->sends,
                               as_program_stage(program, op->operands[i]),
                               maker != AS_NONE && program->ops[maker].loop.number &&
                                   !program->ops[maker].carried))
        return false;
    }
  }
  for (int i = 0; i < program->result_count; i++)
    if (!as_stages_check_result(&checker, &rank->signature.slots[AS_RESULT][i],
                                as_program_stage(program, program->results[i].value)))
      return false;
  return true;
}

bool as_rank_program_read(AsRankProgram *rank, AsPass *pass, MlirOperation function) {
  *rank = (AsRankProgram){function, .scheduled = as_op_has(function, AS_ATTR_SCHEDULED)};
  if (!as_op_has(function, AS_ATTR_PER_RANK)) {
    as_diag_error(pass->diag, as_op_place(function, &pass->arena),
                  "this function is not a per-rank program yet");
    as_diag_hint(pass->diag, "run --autoshard-partition first, or name no pass to run them all");
    return false;
  }
  if (!as_signature_read(&rank->signature, pass, function) ||
      !as_function_check_loops(pass, function))
    return false;

  const int *counts = rank->signature.counts;
  MlirBlock body = as_op_body(function);
  int64_t op_count = 0, value_count = counts[AS_ARGUMENT];
  as_block_count(body, &op_count, &value_count);
  rank->program = as_program_create(counts[AS_ARGUMENT], (int)op_count, (int)value_count,
                                    counts[AS_RESULT], &pass->arena);
  Reader r = {pass, &pass->arena, rank, &rank->program,
              .buckets = AS_NEW(&pass->arena, int64_t, op_count)};
  for (int i = 0; i < counts[AS_ARGUMENT]; i++) {
    const AsSlot *slot = &rank->signature.slots[AS_ARGUMENT][i];
    as_program_add_argument(r.program, slot->role, slot->layouts, slot->layout, &slot->optimizers,
                            slot->held_whole);
    r.program->arguments[i].unit = as_function_get(function, AS_ARGUMENT, i, AS_ATTR_UNIT).ptr;
    r.program->arguments[i].stage = slot->stage;
    name_value(&r, i, mlirBlockGetArgument(body, i));
  }
  return as_function_read_pipeline(&rank->program.pipeline, pass, function) &&
         read_body(&r, body) && check_total_bytes(rank, pass) && check_stages(rank, pass) &&
         as_buckets_link(rank, r.buckets, pass) && as_cut_find(rank, pass);
}
