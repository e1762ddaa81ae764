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

AsSchedule as_schedule_create(const AsProgram *program, AsArena *arena) {
  int count = program->op_count, point = 0;
  AsSchedule schedule = {program, .points = AS_NEW(arena, int, 2 * count),
                         .leaders = AS_NEW(arena, int, count),
                         .launches = AS_NEW(arena, AsLaunch *, count)};
  for (int backward = 0; backward < 2; backward++) {
    schedule.cut_gap = point + 1;
    for (int op = 0; op < count; op++)
      if (program->ops[op].backward == backward)
        schedule.points[op] = point += 2;
  }
  schedule.end_gap = point + 1;
  for (int index = 0; index < count; index++) {
    const AsProgramOp *op = &program->ops[index];
    if (as_is_collective(op) && (!op->bucket_size || op->first_member == index))
      add_launch(&schedule, index, arena);
  }
  return schedule;
}
