// Every buffer has a lifetime in points, which follows from the points of the tasks that make and
// use it. Counting derives them all. An update derives those around some ops again, by the same
// functions, and charges the difference.

#include "lib/cost/memory.h"

#include "lib/cost/detached.h"
#include "lib/cost/stage_memory.h"
#include "lib/sharding/owners.h"

const char *const as_memory_kind_names[AS_MEMORY_KIND_COUNT] = {
    [AS_MEMORY_PARAMETERS] = "parameters", [AS_MEMORY_GRADIENTS] = "gradients",
    [AS_MEMORY_OPTIMIZER] = "optimizer",   [AS_MEMORY_ACTIVATIONS] = "activations",
    [AS_MEMORY_BUFFERS] = "buffers",
};

int64_t as_memory_reserve(int64_t limit_bytes) {
  return AS_MIN(limit_bytes / 16 + (16 << 10), 256 << 20);
}

static void set_lifetime(AsMemory *memory, int index, AsLifetime now) {
  AsLifetime *old = &memory->lifetimes[index];
  if (memory->marks &&
      (old->first != now.first || old->last != now.last || old->bytes != now.bytes)) {
    as_peak_tree_add(&memory->peaks, old->first, old->last + 1, -old->bytes);
    as_peak_tree_add(&memory->peaks, now.first, now.last + 1, now.bytes);
  }
  *old = now;
}

// What owners hold is among the fixed bytes.
static void hold_value(AsMemory *memory, int base, int first, int last) {
  const AsProgramValue *value = &memory->schedule->program->values[base];
  set_lifetime(memory, base,
               (AsLifetime){first, AS_MAX(first, last), value->owners ? 0 : value->bytes});
}

static void hold_scratch(AsMemory *memory, int op, AsLifetime lifetime) {
  set_lifetime(memory, memory->schedule->program->value_count + op, lifetime);
}

// The points follow one trip, so an early launch starts when its loop has ended.
static int start_point(const AsSchedule *schedule, const AsLaunch *launch) {
  return as_launch_is_early(schedule, launch) ? schedule->sections[launch->host].nest->last_gap + 1
                                              : schedule->points[launch->members[0]];
}

// The last point at which an op needs the memory of `base`.
static int release_point(const AsSchedule *schedule, int op, int base) {
  const AsProgram *program = schedule->program;
  int producer = program->values[base].producer, end = 0;
  for (const AsNest *nest = as_op_section(schedule, op)->nest;
       nest && producer != AS_NONE && schedule->op_sections[producer] < nest->first_section;
       nest = nest->outer)
    end = nest->repeats ? nest->last_gap : end;
  if (end)
    return end;
  const AsProgramOp *user = &program->ops[op];
  if (!as_is_collective(user))
    return schedule->points[op] -
           (user->overwritten &&
            program->values[user->operands[user->overwritten - 1]].base == base);
  const AsLaunch *launch = schedule->launches[schedule->leaders[op]];
  return launch->staging.packs
             ? start_point(schedule, launch) - as_launch_is_early(schedule, launch)
             : schedule->points[as_wait_task(schedule, schedule->leaders[op])];
}

// Results that are views of the received buffer all live as long as it does.
static void hold_launch(AsMemory *memory, int leader) {
  const AsSchedule *schedule = memory->schedule;
  const AsProgramOp *ops = schedule->program->ops;
  const AsLaunch *launch = schedule->launches[leader];
  int start = start_point(schedule, launch),
      wait = schedule->points[as_wait_task(schedule, leader)];
  int last_of_all = wait;
  for (int i = 0; i < launch->member_count; i++)
    last_of_all = AS_MAX(last_of_all, memory->last_uses[ops[launch->members[i]].first_result]);
  for (int i = 0; i < launch->member_count; i++) {
    int value = ops[launch->members[i]].first_result;
    if (launch->staging.unpacks)
      hold_value(memory, value, wait, memory->last_uses[value]);
    else
      hold_value(memory, value, start, last_of_all);
    hold_scratch(memory, launch->members[i],
                 (AsLifetime){start, wait, i == 0 ? launch->staging_bytes : 0});
  }
}

static int first_point(const AsSchedule *schedule, int op) {
  return schedule->program->ops[op].carried
             ? schedule->sections[as_op_section(schedule, op)->nest->first_section].first_gap
             : schedule->points[op];
}

static void hold_results(AsMemory *memory, int index) {
  const AsProgramOp *op = &memory->schedule->program->ops[index];
  int point = memory->schedule->points[index];
  for (int value = op->first_result; value < op->first_result + op->result_count; value++)
    hold_value(memory, value, first_point(memory->schedule, index), memory->last_uses[value]);
  hold_scratch(memory, index, (AsLifetime){point, point, op->scratch_bytes});
}

static void find_kinds(AsMemory *memory) {
  const AsProgram *program = memory->schedule->program;
  uint8_t *kinds = memory->kinds;
  for (int value = 0; value < program->value_count; value++) {
    int producer = program->values[value].producer;
    const AsProgramOp *op = producer == AS_NONE ? NULL : &program->ops[producer];
    if (!op)
      kinds[value] = as_role_is_state(program->arguments[value].role) ? AS_MEMORY_PARAMETERS
                                                                      : AS_MEMORY_ACTIVATIONS;
    else if (op->hop && kinds[program->values[op->operands[0]].base] != AS_MEMORY_ACTIVATIONS)
      kinds[value] = AS_MEMORY_BUFFERS;
    else
      kinds[value] = AS_MEMORY_ACTIVATIONS;
  }
  for (int i = 0; i < program->result_count; i++) {
    uint8_t *kind = &kinds[program->values[program->results[i].value].base];
    if (program->results[i].role == AS_GRADIENT && *kind != AS_MEMORY_PARAMETERS)
      *kind = AS_MEMORY_GRADIENTS;
  }
}

static bool is_on(const AsProgram *program, int rank, int value) {
  return as_rank_has(program->pipeline, rank, as_program_stage(program, value));
}

static void find_fixed_bytes(AsMemory *memory, int rank) {
  const AsProgram *program = memory->schedule->program;
  int64_t *fixed = memory->fixed[rank].bytes;
  AS_LIST(AsHolding) holdings = {0};
  for (int value = 0; value < program->value_count; value++) {
    int64_t state = value < program->argument_count ? program->arguments[value].optimizer_bytes : 0;
    if ((!state && !program->values[value].owners) || !is_on(program, rank, value))
      continue;
    if (program->values[value].owners)
      *AS_PUSH(memory->arena, &holdings) =
          (AsHolding){program->values[value].owners, program->values[value].bytes + state};
    else
      fixed[AS_MEMORY_OPTIMIZER] += state;
  }
  for (int i = 0; i < program->argument_count; i++)
    fixed[AS_MEMORY_ACTIVATIONS] += program->arguments[i].caller_bytes;
  if (holdings.count == 0)
    return;
  as_holdings_find_fullest(holdings.items, holdings.count);
  for (int value = 0, next = 0; next < holdings.count; value++) {
    if (!program->values[value].owners || !is_on(program, rank, value) ||
        !holdings.items[next++].on_fullest)
      continue;
    fixed[memory->kinds[value]] += program->values[value].bytes;
    fixed[AS_MEMORY_OPTIMIZER] += holdings.items[next - 1].bytes - program->values[value].bytes;
  }
}

// The gradients of an earlier run are gone by the optimizer's step, so its temporaries take their
// place. A loop over parameters makes two for one while it still holds one for the last.
static void find_training_bytes(AsMemory *memory, int rank) {
  const AsProgram *program = memory->schedule->program;
  AsFixedMemory *fixed = &memory->fixed[rank];
  int64_t all_at_once = 0, largest = 0, second = 0;
  for (int i = 0; i < program->argument_count; i++) {
    int64_t bytes = is_on(program, rank, i) ? program->arguments[i].temporary_bytes : 0;
    all_at_once += program->values[i].owners ? 0 : bytes;
    second = AS_MAX(second, AS_MIN(largest, bytes));
    largest = AS_MAX(largest, bytes);
  }
  for (int i = 0; program->accumulates && i < program->result_count; i++) {
    const AsProgramResult *result = &program->results[i];
    if (result->role == AS_GRADIENT && program->arguments[result->argument].role == AS_PARAMETER &&
        is_on(program, rank, result->argument))
      fixed->earlier_gradient_bytes += program->values[result->argument].bytes;
  }
  fixed->bytes[AS_MEMORY_BUFFERS] += fixed->earlier_gradient_bytes;
  fixed->step_bytes = AS_MAX(all_at_once, 2 * largest + second);
}

static void find_last_uses(AsMemory *memory) {
  const AsProgram *program = memory->schedule->program;
  for (int index = 0; index < program->op_count; index++) {
    const AsProgramOp *op = &program->ops[index];
    for (int i = 0; !op->is_wait && i < op->operand_count; i++) {
      int base = program->values[op->operands[i]].base;
      int point = release_point(memory->schedule, index, base);
      memory->last_uses[base] = AS_MAX(memory->last_uses[base], point);
    }
  }
  for (int i = 0; i < program->argument_count; i++)
    memory->last_uses[i] = memory->point_count - 1;
  for (int i = 0; i < program->result_count; i++)
    memory->last_uses[program->values[program->results[i].value].base] = memory->point_count - 1;
}

AsMemory as_memory_count(const AsSchedule *schedule, AsArena *arena) {
  const AsProgram *program = schedule->program;
  int rank_count = program->pipeline ? program->pipeline->rank_count : 1;
  AsMemory memory = {schedule,
                     arena,
                     schedule->end_gap + 2,
                     AS_NEW(arena, AsFixedMemory, rank_count),
                     .kinds = AS_NEW(arena, uint8_t, program->value_count),
                     .last_uses = AS_NEW(arena, int, program->value_count),
                     .lifetimes =
                         AS_NEW(arena, AsLifetime, program->value_count + program->op_count)};
  find_kinds(&memory);
  for (int rank = 0; rank < rank_count; rank++) {
    find_fixed_bytes(&memory, rank);
    find_training_bytes(&memory, rank);
  }
  find_last_uses(&memory);
  for (int i = 0; i < program->argument_count; i++)
    hold_value(&memory, i, 0, memory.last_uses[i]);
  for (int op = 0; op < program->op_count; op++)
    if (!as_is_collective(&program->ops[op]))
      hold_results(&memory, op);
    else if (schedule->leaders[op] == op)
      hold_launch(&memory, op);
  return memory;
}

static AsMemoryKind kind_of(const AsMemory *memory, int lifetime) {
  const AsProgram *program = memory->schedule->program;
  if (lifetime < program->value_count)
    return (AsMemoryKind)memory->kinds[lifetime];
  return program->ops[lifetime - program->value_count].hop ? AS_MEMORY_BUFFERS
                                                           : AS_MEMORY_ACTIVATIONS;
}

static int64_t added_by_step(const AsFixedMemory *fixed) {
  return AS_MAX(fixed->step_bytes - fixed->earlier_gradient_bytes, 0);
}

static AsRankBytes sum_fixed(const AsFixedMemory *fixed, int kind) {
  AsRankBytes sum = {.at_step =
                         kind == AS_NONE || kind == AS_MEMORY_BUFFERS ? added_by_step(fixed) : 0};
  for (int each = 0; each < AS_MEMORY_KIND_COUNT; each++)
    sum.always += kind == AS_NONE || kind == each ? fixed->bytes[each] : 0;
  return sum;
}

static bool counts_as(const AsMemory *memory, int lifetime, int kind) {
  return memory->lifetimes[lifetime].bytes &&
         (kind == AS_NONE || (int)kind_of(memory, lifetime) == kind);
}

static AsStageProfile find_stage_profile(const AsMemory *memory, int kind) {
  const AsProgram *program = memory->schedule->program;
  int count = program->value_count + program->op_count;
  bool *counted = AS_NEW(memory->arena, bool, count);
  for (int i = 0; i < count; i++)
    counted[i] = counts_as(memory, i, kind);
  AsRankBytes *fixed = AS_NEW(memory->arena, AsRankBytes, program->pipeline->rank_count);
  for (int rank = 0; rank < program->pipeline->rank_count; rank++)
    fixed[rank] = sum_fixed(&memory->fixed[rank], kind);
  return as_stage_profile(memory, counted, fixed, kind == AS_NONE || kind == AS_MEMORY_BUFFERS);
}

int64_t *as_memory_profile(const AsMemory *memory, int kind) {
  const AsProgram *program = memory->schedule->program;
  if (program->pipeline)
    return find_stage_profile(memory, kind).bytes;
  int64_t *bytes = AS_NEW(memory->arena, int64_t, memory->point_count + 1);
  AsRankBytes fixed = sum_fixed(memory->fixed, kind);
  bytes[0] = fixed.always;
  for (int i = 0; i < program->value_count + program->op_count; i++) {
    const AsLifetime *lifetime = &memory->lifetimes[i];
    if (counts_as(memory, i, kind)) {
      bytes[lifetime->first] += lifetime->bytes;
      bytes[lifetime->last + 1] -= lifetime->bytes;
    }
  }
  bytes[memory->point_count - 1] += fixed.at_step;
  for (int point = 1; point < memory->point_count; point++)
    bytes[point] += bytes[point - 1];
  return bytes;
}

AsMemoryUse as_memory_use(const AsMemory *memory) {
  const AsProgram *program = memory->schedule->program;
  AsStageProfile staged = program->pipeline ? find_stage_profile(memory, AS_NONE)
                                            : (AsStageProfile){as_memory_profile(memory, AS_NONE)};
  const int64_t *profile = staged.bytes;
  int peak = 0;
  for (int point = 1; point < memory->point_count; point++)
    peak = profile[point] > profile[peak] ? point : peak;

  AsMemoryUse use = {.peak_bytes = profile[peak], .rank = staged.ranks ? staged.ranks[peak] : 0};
  const AsFixedMemory *fixed = &memory->fixed[use.rank];
  memcpy(use.bytes, fixed->bytes, sizeof use.bytes);
  for (int i = 0; i < program->value_count + program->op_count; i++) {
    const AsLifetime *lifetime = &memory->lifetimes[i];
    AsMemoryKind kind = kind_of(memory, i);
    if ((kind < AS_MEMORY_ACTIVATIONS || (lifetime->first <= peak && peak <= lifetime->last)) &&
        (!program->pipeline ||
         as_rank_has(program->pipeline, use.rank, as_lifetime_stage(program, i))))
      use.bytes[kind] += lifetime->bytes;
  }
  if (peak == memory->point_count - 1)
    use.bytes[AS_MEMORY_BUFFERS] += added_by_step(fixed);
  int64_t rest = use.peak_bytes - use.bytes[AS_MEMORY_PARAMETERS] - use.bytes[AS_MEMORY_GRADIENTS] -
                 use.bytes[AS_MEMORY_OPTIMIZER];
  use.bytes[AS_MEMORY_BUFFERS] = AS_MIN(use.bytes[AS_MEMORY_BUFFERS], rest);
  use.bytes[AS_MEMORY_ACTIVATIONS] = rest - use.bytes[AS_MEMORY_BUFFERS];
  for (int i = 0; i < program->argument_count; i++)
    use.caller_bytes += program->arguments[i].caller_bytes;
  int64_t lasting = 0, scratch = 0;
  for (int point = 0; point + 1 < memory->point_count; point++)
    lasting = AS_MAX(lasting, profile[point]);
  for (int op = 0; op < program->op_count; op++)
    scratch = AS_MAX(scratch, program->ops[op].scratch_bytes);
  use.transient_bytes = use.peak_bytes - lasting + scratch;
  // Without the earlier gradients, the optimizer's step might be the peak.
  int64_t at_step = profile[memory->point_count - 1] -
                    AS_MAX(fixed->earlier_gradient_bytes - fixed->step_bytes, 0);
  int64_t earlier_bytes = fixed->earlier_gradient_bytes; // that every rank could do without
  for (int rank = 0; program->pipeline && rank < program->pipeline->rank_count; rank++)
    earlier_bytes = AS_MIN(earlier_bytes, memory->fixed[rank].earlier_gradient_bytes);
  use.caller_bytes += AS_MIN(earlier_bytes, use.peak_bytes - at_step);
  return use;
}

void as_memory_follow(AsMemory *memory) {
  const AsProgram *program = memory->schedule->program;
  memory->peaks = as_peak_tree_create(memory->point_count, memory->arena);
  as_peak_tree_set(&memory->peaks, as_memory_profile(memory, AS_NONE));
  memory->users = as_program_find_users(program, true, memory->arena);
  memory->marks = AS_NEW(memory->arena, int, program->value_count);
}

static void find_last_use(AsMemory *memory, int base) {
  int *last = &memory->last_uses[base];
  memory->marks[base] = memory->mark;
  if (*last == memory->point_count - 1)
    return; // an argument or a result
  *last = 0;
  for (int i = memory->users.starts[base]; i < memory->users.starts[base + 1]; i++) {
    int point = release_point(memory->schedule, memory->users.users[i], base);
    *last = AS_MAX(*last, point);
  }
}

// The members of a launch are updated together, so that a bucket of n costs n and not its square.
static void update_value(AsMemory *memory, int value) {
  const AsSchedule *schedule = memory->schedule;
  const AsProgram *program = schedule->program;
  int base = program->values[value].base, producer = program->values[base].producer;
  if (memory->marks[base] == memory->mark || producer == AS_NONE)
    return;
  if (!as_is_collective(&program->ops[producer])) {
    find_last_use(memory, base);
    hold_value(memory, base, first_point(schedule, producer), memory->last_uses[base]);
    return;
  }
  const AsLaunch *launch = schedule->launches[schedule->leaders[producer]];
  for (int i = 0; i < launch->member_count; i++)
    find_last_use(memory, program->ops[launch->members[i]].first_result);
  hold_launch(memory, launch->members[0]);
}

void as_memory_update(AsMemory *memory, const int *ops, int count) {
  memory->mark++;
  for (const int *index = ops; index < ops + count; index++) {
    const AsProgramOp *op = &memory->schedule->program->ops[*index];
    for (int i = 0; i < op->operand_count; i++)
      update_value(memory, op->operands[i]);
    for (int i = 0; i < op->result_count; i++)
      update_value(memory, op->first_result + i);
    int point = memory->schedule->points[*index];
    if (!as_is_collective(op))
      hold_scratch(memory, *index, (AsLifetime){point, point, op->scratch_bytes});
  }
}
