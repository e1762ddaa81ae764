#include "lib/schedule/jobs.h"

#include <string.h>

typedef struct {
  const AsJobs *jobs;
  AsArena *arena;
  int *marks, mark; // by task: the last walk that met it
  AsIndices *needs; // receives the jobs that a walk meets, unless it is NULL
  AsIndices listed; // or else this receives the other tasks
} Walker;

// Goes back from a task through those that belong to no job.
static void walk(Walker *w, int task) {
  const AsSchedule *schedule = &w->jobs->order->schedule;
  const AsProgramOp *ops = schedule->program->ops;
  if (task != as_task_op(schedule, task))
    return;
  const AsLaunch *launch = schedule->launches[task];
  for (int member = 0; member < (launch ? launch->member_count : 1); member++) {
    const AsProgramOp *op = &ops[launch ? launch->members[member] : task];
    for (int i = 0; i < op->operand_count; i++) {
      int maker = as_value_task(schedule, op->operands[i]);
      if (maker == AS_NONE || w->marks[maker] == w->mark)
        continue;
      w->marks[maker] = w->mark;
      if (w->jobs->by_task[maker] == AS_NONE)
        walk(w, maker);
      if (!w->needs)
        *AS_PUSH(w->arena, &w->listed) = maker;
      else if (w->jobs->by_task[maker] != AS_NONE)
        *AS_PUSH(w->arena, w->needs) = w->jobs->by_task[maker];
    }
  }
}

// Programs for single ranks differ in such ops, and must all get the same order.
static bool is_idle(const AsProgramOp *op) {
  return op->seconds == 0 && op->result_count > 0 && !as_is_collective(op) && !op->no_rule &&
         !op->border && !op->sends && !op->carried;
}

static AsJob describe(const AsJobs *jobs, int place) {
  const AsSchedule *schedule = &jobs->order->schedule;
  int task = jobs->tasks.items[place], op = as_task_op(schedule, task);
  const AsTraits *traits = &jobs->order->traits[op];
  const AsLaunch *launch = schedule->launches[op];
  return (AsJob){!launch      ? AS_JOB_KERNELS
                 : task == op ? AS_JOB_START
                              : AS_JOB_WAIT,
                 !launch && !traits->spare && !traits->light,
                 .partner = task == op ? AS_NONE : jobs->by_task[op],
                 .first = place,
                 .last = place,
                 .launch = launch,
                 .seconds = launch ? 0 : schedule->program->ops[op].seconds,
                 .held_bytes = as_task_held_bytes(schedule, task),
                 .made_bytes = as_task_made_bytes(schedule, task)};
}

static bool are_fixed_kernels(const AsJob *job) {
  return job->kind == AS_JOB_KERNELS && job->is_fixed;
}

// Appends a job, or makes it part of the last. `may_block` says that nothing could hide a launch.
static void add_job(AsJobs *jobs, const AsJob *next, bool may_block, double grain_seconds) {
  AsJob *last = &jobs->items[AS_MAX(jobs->count - 1, 0)];
  if (may_block && next->kind == AS_JOB_WAIT && next->partner == jobs->count - 1) {
    last->kind = AS_JOB_BLOCKING;
    last->is_fixed = true;
    last->last = next->last;
  } else if (are_fixed_kernels(next) && are_fixed_kernels(last) && next->group == last->group &&
             last->seconds + next->seconds < grain_seconds) {
    last->seconds += next->seconds;
    last->last = next->last;
  } else {
    if (next->kind == AS_JOB_WAIT)
      jobs->items[next->partner].partner = jobs->count;
    jobs->items[jobs->count++] = *next;
  }
}

AsJobs as_jobs_find(const AsOrder *order, AsIndices tasks, double grain_seconds, AsArena *arena) {
  const AsSchedule *schedule = &order->schedule;
  int task_count = 2 * order->program->op_count;
  AsJobs jobs = {order, tasks,
                 memset(AS_NEW(arena, int, task_count), AS_NONE, task_count * sizeof(int)),
                 .items = AS_NEW(arena, AsJob, tasks.count)};
  Walker w = {&jobs, arena, AS_NEW(arena, int, task_count)};
  // The bound counts on two things before a section's first stock: none moves there, and
  // activations that block stay so. A pipeline has no such bound.
  int stocked_section = AS_NONE;
  for (int place = 0, fences = 0; place < tasks.count; place++) {
    int task = tasks.items[place], index = as_task_op(schedule, task);
    const AsProgramOp *op = &order->program->ops[index];
    const AsTraits *traits = &order->traits[index];
    if (is_idle(op))
      continue;
    AsJob next = describe(&jobs, place);
    int section = schedule->op_sections[index];
    bool precedes_stock = section != stocked_section && !order->program->pipeline;
    if (precedes_stock && !next.launch && as_is_stock(traits)) {
      stocked_section = section;
      fences++;
    }
    next.group = section + fences + (op->border != 0);
    fences += 2 * (op->border != 0);
    add_job(&jobs, &next, precedes_stock && as_is_urgent(traits), grain_seconds);
    jobs.by_task[task] = jobs.count - 1;
    w.mark = jobs.count;
    w.marks[task] = w.mark;
    w.needs = &jobs.items[jobs.count - 1].needs;
    if (task != index)
      *AS_PUSH(arena, w.needs) = next.partner;
    walk(&w, task);
  }
  return jobs;
}

static void list_task(Walker *w, int task) {
  if (w->marks[task] == w->mark)
    return;
  walk(w, task);
  w->marks[task] = w->mark;
  *AS_PUSH(w->arena, &w->listed) = task;
}

AsIndices as_jobs_list_tasks(const AsJobs *jobs, const int *sequence, AsArena *arena) {
  const AsSchedule *schedule = &jobs->order->schedule;
  const int *tasks = jobs->tasks.items;
  Walker w = {jobs, arena, AS_NEW(arena, int, 2 * schedule->program->op_count), .mark = 1};
  int place = 0; // all tasks before it are listed
  for (int i = 0; i < jobs->count; i++) {
    const AsJob *job = &jobs->items[sequence[i]];
    // What no job of a group needed comes last in it.
    if (i == 0 || jobs->items[i - 1].group != job->group) {
      int first = jobs->items[i].first, op = as_task_op(schedule, tasks[first]);
      while (place < first && (schedule->program->ops[op].border ||
                               schedule->op_sections[as_task_op(schedule, tasks[place])] !=
                                   schedule->op_sections[op]))
        list_task(&w, tasks[place++]);
    }
    for (int each = job->first; each <= job->last; each++)
      if (jobs->by_task[tasks[each]] != AS_NONE)
        list_task(&w, tasks[each]);
  }
  while (place < jobs->tasks.count)
    list_task(&w, tasks[place++]);
  return w.listed;
}
