#include "lib/cost/detached.h"

#include <stdlib.h>

// Whether a section outside the loops can hand a launch to this one: they are of one rank and one
// call of the program, and no other loop lies between them.
static bool can_host(const AsSchedule *schedule, const int *loop_ends, int section, int host) {
  const AsPipeline *pipeline = schedule->program->pipeline;
  AsLoop own = schedule->sections[section].loop, hosts = schedule->sections[host].loop;
  return hosts.number && hosts.stage > pipeline->rank_count &&
         own.stage == as_stage_first_of_rank(pipeline, hosts.stage) &&
         abs(loop_ends[section] - loop_ends[host]) == 1;
}

// By section: how often a loop has begun or ended before it.
static int *count_loop_ends(const AsSchedule *schedule, AsArena *arena) {
  int *loop_ends = AS_NEW(arena, int, schedule->section_count);
  for (int i = 1; i < schedule->section_count; i++)
    loop_ends[i] = loop_ends[i - 1] +
                   (schedule->sections[i].loop.number != schedule->sections[i - 1].loop.number);
  return loop_ends;
}

// A user of a base in the first section that has any, or AS_NONE.
static int find_first_user(const AsSchedule *schedule, AsUsers users, int base) {
  int first = AS_NONE;
  for (int i = users.starts[base + 1] - 1; i >= users.starts[base]; i--) {
    int user = users.users[i];
    if (!schedule->program->ops[user].is_wait &&
        (first == AS_NONE || schedule->op_sections[user] < schedule->op_sections[first]))
      first = user;
  }
  return first;
}

// Whether a collective takes no longer for its bytes than for its delay.
static bool wants_bucket(const AsProgramOp *op) {
  AsCollectiveRate rate = as_hop_rate(op->hop, op->layouts->machine);
  return op->hop->seconds <= 2 * (rate.latency_seconds + rate.ramp_seconds);
}

int *as_schedule_find_hosts(const AsSchedule *schedule, AsArena *arena) {
  const AsProgram *program = schedule->program;
  AsArena scratch = {0};
  int *hosts = AS_NEW(arena, int, program->op_count);
  const int *loop_ends = count_loop_ends(schedule, &scratch);
  AsUsers users = as_program_find_users(program, true, &scratch);
  bool is_cut = as_program_is_cut(program), has_units = false;
  for (int i = 0; i < program->argument_count; i++)
    has_units |= program->arguments[i].unit != NULL;
  for (int index = 0; index < program->op_count; index++) {
    const AsProgramOp *op = &program->ops[index];
    hosts[index] = AS_NONE;
    if (!as_is_collective(op) || op->loop.number)
      continue;
    int maker = program->values[op->operands[0]].producer;
    bool is_early = maker != AS_NONE && program->ops[maker].carried;
    if (is_early && (has_units || wants_bucket(op)))
      continue;
    int partner = is_early ? maker : find_first_user(schedule, users, op->first_result);
    if (partner != AS_NONE && (program->ops[partner].loop.action != AS_DO_FORWARD) == is_early &&
        (!is_cut || program->ops[partner].backward == op->backward) &&
        can_host(schedule, loop_ends, schedule->op_sections[index], schedule->op_sections[partner]))
      hosts[index] = schedule->op_sections[partner];
  }
  as_arena_release(&scratch);
  return hosts;
}

int as_schedule_join_hosts(const AsSchedule *schedule, const int *members, int count) {
  if (!schedule->hosts)
    return AS_NONE;
  int host = schedule->hosts[members[0]];
  for (int i = 1; i < count; i++)
    host = AS_MIN(host, schedule->hosts[members[i]]);
  return count > 1 && host < schedule->op_sections[members[0]] ? AS_NONE : host;
}
