// A move puts a launch's start and wait at the ends of two gaps. It pulls ahead of the start what
// the operands are made by, and pushes behind the wait what uses the results, each in its old
// order. Then the memory tells whether the limit still holds, and if not, the move is taken back.
// A move costs a logarithm for each task that it touches, however far they go.

#include "lib/schedule/order.h"

#include <stdlib.h>

// A move drags at most this many tasks each way for each member, which keeps the pass linear even
// along the sum of the gradients of a weight that thousands of ops share.
enum { MOST_DRAGGED = 64 };

// A task and where it was.
typedef struct AsMoved {
  int task;
  int section, point, serial;
} AsMoved;

static bool is_launch(const AsOrder *order, int task) {
  return as_is_collective(&order->program->ops[as_task_op(&order->schedule, task)]);
}

void as_order_init(AsOrder *order, const AsProgram *program, const AsTraits *traits,
                   int64_t limit_bytes, AsArena *arena) {
  int count = program->op_count;
  *order = (AsOrder){program,
                     traits,
                     arena,
                     as_schedule_create(program, arena),
                     .limit_bytes = limit_bytes,
                     .serials = AS_NEW(arena, int, 2 * count),
                     .settled = AS_NEW(arena, bool, count),
                     .users = as_program_find_users(program, false, arena),
                     .marks = AS_NEW(arena, int, 2 * count)};
  for (int op = 0; op < count; op++)
    order->serials[as_wait_task(&order->schedule, op)] = 1;
  order->memory = as_memory_count(&order->schedule, arena);
  as_memory_follow(&order->memory);
}

// Gives the ops that a task runs.
static int list_ops(const AsOrder *order, const int *task, const int **ops) {
  if (!is_launch(order, *task)) {
    *ops = task;
    return 1;
  }
  const AsLaunch *bucket = order->schedule.launches[as_task_op(&order->schedule, *task)];
  *ops = bucket->members;
  return bucket->member_count;
}

static void visit(AsOrder *order, AsIndices *list, int task) {
  if (order->marks[task] != order->mark) {
    order->marks[task] = order->mark;
    *AS_PUSH(order->arena, list) = task;
  }
}

// Extends `pulled` by the tasks after `gap` that it depends on. Returns the first gap after those
// that cannot be pulled, or 1 if there are none.
static int pull_producers(AsOrder *order, int gap) {
  const AsProgram *program = order->program;
  int earliest = 1, most = order->pulled.count * MOST_DRAGGED;
  for (int next = 0; next < order->pulled.count; next++) {
    const AsProgramOp *op = &program->ops[order->pulled.items[next]];
    for (int i = 0; i < op->operand_count; i++) {
      int producer = program->values[op->operands[i]].producer;
      if (producer == AS_NONE)
        continue;
      int task = is_launch(order, producer)
                     ? as_wait_task(&order->schedule, order->schedule.leaders[producer])
                     : producer;
      int point = order->schedule.points[task];
      if (point > gap && order->traits[producer].light && order->pulled.count < most)
        visit(order, &order->pulled, task);
      else if (point > gap)
        earliest = AS_MAX(earliest, point | 1);
    }
  }
  return earliest;
}

static bool can_push(const AsOrder *order, int task) {
  const AsTraits *traits = &order->traits[task];
  return traits->light || (traits->gradient != AS_NONE && !order->settled[task]);
}

// Returns 0 if the user is part of the launch that moves, or feeds it.
static int push_user(AsOrder *order, int user, int gap, int most) {
  int task = is_launch(order, user) ? order->schedule.leaders[user] : user;
  int point = order->schedule.points[task];
  if (order->marks[task] == order->mark - 1)
    return 0;
  if (point < gap && !(can_push(order, task) && order->pushed.count < most))
    return as_order_gap(order, task);
  if (point <= gap)
    visit(order, &order->pushed, task);
  return order->schedule.end_gap;
}

// Extends `pushed` by the tasks up to `gap` that depend on it. Returns the last gap before those
// that cannot be pushed.
static int push_users(AsOrder *order, int gap, int most) {
  const AsUsers *users = &order->users;
  int latest = order->schedule.end_gap;
  for (int next = 0; next < order->pushed.count; next++) {
    int task = order->pushed.items[next];
    if (task < order->program->op_count && is_launch(order, task)) {
      if (order->schedule.points[as_wait_task(&order->schedule, task)] <= gap)
        visit(order, &order->pushed, as_wait_task(&order->schedule, task));
      continue;
    }
    const int *ops;
    for (int count = list_ops(order, &task, &ops); count > 0; count--, ops++) {
      const AsProgramOp *op = &order->program->ops[*ops];
      int end = users->starts[op->first_result + op->result_count];
      for (int i = users->starts[op->first_result]; i < end; i++) {
        int bound = push_user(order, users->users[i], gap, most);
        latest = AS_MIN(latest, bound);
      }
    }
  }
  return latest;
}

// `pulled` opens with the members, and takes a mark of its own.
static int find_pulled(AsOrder *order, const int *members, int count, int gap) {
  order->mark++;
  order->pulled.count = 0;
  for (int i = 0; i < count; i++)
    visit(order, &order->pulled, members[i]);
  return pull_producers(order, gap);
}

// `pushed` opens with the members' waits, and takes the next mark.
static int find_pushed(AsOrder *order, const int *members, int count, int gap, int *wait_count) {
  order->mark++;
  order->pushed.count = 0;
  for (int i = 0; i < count; i++)
    visit(order, &order->pushed,
          as_wait_task(&order->schedule, order->schedule.leaders[members[i]]));
  *wait_count = order->pushed.count;
  return push_users(order, gap, count * MOST_DRAGGED);
}

int as_order_earliest(AsOrder *order, int launch) {
  const AsLaunch *bucket = order->schedule.launches[launch];
  int first = as_op_section(&order->schedule, launch)->first_gap;
  int earliest = find_pulled(order, bucket->members, bucket->member_count, first);
  return AS_MAX(first, earliest);
}

int as_order_latest(AsOrder *order, int launch) {
  int last = as_op_section(&order->schedule, launch)->last_gap;
  const AsLaunch *bucket = order->schedule.launches[launch];
  order->mark++; // nothing is pulled
  int wait_count;
  int latest = find_pushed(order, bucket->members, bucket->member_count, last, &wait_count);
  return AS_MIN(last, latest);
}

static int compare_moved(const void *left, const void *right) {
  const AsMoved *a = left, *b = right;
  if (a->section != b->section)
    return a->section - b->section;
  return a->point != b->point ? a->point - b->point : a->serial - b->serial;
}

static void note_time(AsOrder *order, int task) {
  int section = order->schedule.op_sections[as_task_op(&order->schedule, task)];
  *AS_PUSH(order->arena, &order->moved) =
      (AsMoved){task, section, order->schedule.points[task], order->serials[task]};
}

// Puts tasks at the end of a gap, in the order that they had.
static void append(AsOrder *order, const int *tasks, int count, int gap) {
  if (count == 0)
    return;
  for (int i = 0; i < count; i++)
    note_time(order, tasks[i]);
  AsMoved *moved = order->moved.items + order->moved.count - count;
  qsort(moved, (size_t)count, sizeof *moved, compare_moved);
  for (int i = 0; i < count; i++) {
    order->schedule.points[moved[i].task] = gap;
    order->serials[moved[i].task] = ++order->serial;
  }
}

static void update_memory(AsOrder *order, const int *members, int member_count) {
  order->changed.count = 0;
  for (int i = 0; i < member_count; i++)
    *AS_PUSH(order->arena, &order->changed) = members[i];
  for (int i = 0; i < order->moved.count; i++) {
    const int *ops;
    for (int count = list_ops(order, &order->moved.items[i].task, &ops); count > 0; count--)
      *AS_PUSH(order->arena, &order->changed) = *ops++;
  }
  as_memory_update(&order->memory, order->changed.items, order->changed.count);
}

bool as_order_move(AsOrder *order, const int *members, int count, int start_gap, int wait_gap) {
  int leader = members[0], wait = as_wait_task(&order->schedule, leader), wait_count;
  if (find_pulled(order, members, count, start_gap) > start_gap ||
      find_pushed(order, members, count, wait_gap, &wait_count) < wait_gap)
    return false;

  order->moved.count = 0;
  append(order, order->pulled.items + count, order->pulled.count - count, start_gap);
  append(order, &leader, 1, start_gap);
  append(order, &wait, 1, wait_gap);
  append(order, order->pushed.items + wait_count, order->pushed.count - wait_count, wait_gap);
  bool merges = wait_count > 1;
  if (merges)
    as_schedule_join(&order->schedule, members, count, order->arena);
  update_memory(order, members, count);
  if (as_peak_tree_peak(&order->memory.peaks) <= order->limit_bytes)
    return true;

  order->overflows++;
  for (int i = 0; i < order->moved.count; i++) {
    const AsMoved *moved = &order->moved.items[i];
    order->schedule.points[moved->task] = moved->point;
    order->serials[moved->task] = moved->serial;
  }
  for (int i = 0; merges && i < count; i++)
    as_schedule_join(&order->schedule, &members[i], 1, order->arena);
  update_memory(order, members, count);
  return false;
}

void as_order_reserve(AsOrder *order, int64_t bytes) {
  order->limit_bytes -= bytes;
  as_peak_tree_clip(&order->memory.peaks, order->limit_bytes);
}

AsIndices as_order_tasks(AsOrder *order) {
  order->moved.count = 0;
  for (int op = 0; op < order->program->op_count; op++) {
    if (is_launch(order, op) && order->schedule.leaders[op] != op)
      continue;
    note_time(order, op);
    if (is_launch(order, op))
      note_time(order, as_wait_task(&order->schedule, op));
  }
  AsIndices tasks = {0};
  if (order->moved.count > 0)
    qsort(order->moved.items, (size_t)order->moved.count, sizeof(AsMoved), compare_moved);
  for (int i = 0; i < order->moved.count; i++)
    *AS_PUSH(order->arena, &tasks) = order->moved.items[i].task;
  return tasks;
}
