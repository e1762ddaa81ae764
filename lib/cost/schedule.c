#include "lib/cost/schedule.h"

void as_schedule_join(AsSchedule *schedule, const int *members, int count, AsArena *arena) {
  AsLaunch **launch = &schedule->launches[members[0]];
  if (!*launch)
    *launch = AS_NEW(arena, AsLaunch, 1);
  **launch = as_launch_describe(schedule->program, members, count);
  for (int i = 0; i < count; i++)
    schedule->leaders[members[i]] = members[0];
}

static void add_launch(AsSchedule *schedule, int first, AsArena *arena) {
  const AsProgramOp *op = &schedule->program->ops[first];
  int count = AS_MAX(op->bucket_size, 1);
  int *members = AS_NEW(arena, int, count);
  for (int i = 0; i < count; i++)
    members[i] = first + i;
  as_schedule_join(schedule, members, count, arena);
  schedule->points[as_wait_task(schedule, first)] =
      schedule->points[op->bucket_size ? op->first_wait : first];
}

static void place_ops(AsSchedule *schedule, AsArena *arena) {
  const AsProgram *program = schedule->program;
  AS_LIST(AsSection) sections = {0};
  bool is_cut = as_program_is_cut(program);
  const AsProgramOp *last = NULL;
  int point = 0;
  for (int backward = 0; backward < 2; backward++)
    for (int index = 0; index < program->op_count; index++) {
      const AsProgramOp *op = &program->ops[index];
      if (op->backward != backward)
        continue;
      if (!last || last->loop.number != op->loop.number || (is_cut && last->backward != backward))
        *AS_PUSH(arena, &sections) = (AsSection){point + 1, .loops = op->loop.number != 0};
      schedule->points[index] = point += 2;
      schedule->op_sections[index] = sections.count - 1;
      sections.items[sections.count - 1].last_gap = point + 1;
      last = op;
    }
  schedule->sections = sections.items;
  schedule->section_count = sections.count;
  schedule->end_gap = point + 1;
}

AsSchedule as_schedule_create(const AsProgram *program, AsArena *arena) {
  int count = program->op_count;
  AsSchedule schedule = {
      program, .op_sections = AS_NEW(arena, int, count), .points = AS_NEW(arena, int, 2 * count),
      .leaders = AS_NEW(arena, int, count), .launches = AS_NEW(arena, AsLaunch *, count)};
  place_ops(&schedule, arena);
  for (int index = 0; index < count; index++) {
    const AsProgramOp *op = &program->ops[index];
    if (as_is_collective(op) && (!op->bucket_size || op->first_member == index))
      add_launch(&schedule, index, arena);
  }
  return schedule;
}
