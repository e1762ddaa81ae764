#include "lib/schedule/tasks.h"

int64_t as_task_held_bytes(const AsSchedule *schedule, int task) {
  const AsProgram *program = schedule->program;
  int index = as_task_op(schedule, task);
  const AsLaunch *launch = schedule->launches[index];
  const AsProgramOp *op = &program->ops[index];
  if (op->aliases)
    return 0;
  int64_t bytes = !launch ? op->scratch_bytes : task != index ? launch->staging_bytes : 0;
  for (int member = 0; member < (launch ? launch->member_count : 1); member++) {
    op = launch ? &program->ops[launch->members[member]] : op;
    for (int i = 0; i < op->operand_count; i++) {
      int base = program->values[op->operands[i]].base;
      bytes += base < program->argument_count ? 0 : program->values[base].bytes;
    }
  }
  return bytes;
}

int64_t as_task_made_bytes(const AsSchedule *schedule, int task) {
  const AsProgram *program = schedule->program;
  int index = as_task_op(schedule, task);
  const AsLaunch *launch = schedule->launches[index];
  const AsProgramOp *op = &program->ops[index];
  int64_t bytes = !launch ? op->scratch_bytes : task == index ? launch->staging_bytes : 0;
  if (op->aliases || (launch && launch->staging.unpacks == (task == index)))
    return bytes;
  for (int member = 0; member < (launch ? launch->member_count : 1); member++) {
    op = launch ? &program->ops[launch->members[member]] : op;
    for (int i = 0; i < op->result_count; i++)
      bytes += program->values[op->first_result + i].bytes;
  }
  return bytes;
}

// Each op takes the next point of its section, and a wait the gap after the last.
int64_t as_tasks_measure(const AsSchedule *schedule, AsIndices tasks, int64_t *live_bytes) {
  AsArena arena = {0};
  AsSchedule moved = *schedule;
  moved.points = AS_NEW(&arena, int, 2 * schedule->program->op_count);
  int gap = 1;
  for (int i = 0; i < tasks.count; i++) {
    int task = tasks.items[i], op = as_task_op(schedule, task);
    gap = AS_MAX(gap, as_op_section(schedule, op)->first_gap);
    moved.points[task] = gap + (task == op);
    gap += 2 * (task == op);
  }
  AsMemory memory = as_memory_count(&moved, &arena);
  const int64_t *profile = as_memory_profile(&memory, AS_NONE);
  int64_t peak_bytes = 0;
  for (int point = 0; point < memory.point_count; point++)
    peak_bytes = AS_MAX(peak_bytes, profile[point]);
  for (int i = 0; live_bytes && i < tasks.count; i++)
    live_bytes[tasks.items[i]] = profile[moved.points[tasks.items[i]]];
  as_arena_release(&arena);
  return peak_bytes;
}
