// Walks through the tasks with a clock. Those on the way from one activation to the next keep their
// order. Two sorts are *put off*:
//
// - The gradient of a weight is kept in stock, and computed when the stream would stand still.
// - A launch of state or gradients waits until it would not hold up an urgent one on its lane.
//
// What depends on those is put off with them, if it is light or spare. No task runs earlier than it
// did, so what is put off costs at most the memory of its operands.

#include "lib/schedule/fill.h"

#include "lib/schedule/tasks.h"

#include <math.h>

enum { MOST_PUT_OFF = 256, MOST_IN_STOCK = 12 };
// The stock covers this many of its section's longest urgent launch.
static const double stock_launches = 2.5;

typedef struct {
  AsIndices list;
  int first;
} Queue;

// What is still to come in a section, from some task on.
typedef struct {
  double work_seconds;   // on the stream, of the tasks that are not put off
  double urgent_seconds; // on the lanes
  double longest_seconds;
  int next_urgent[2]; // by lane: the position of its start, or AS_NONE
} Outlook;

typedef enum { NOT_REACHED, PUT_OFF, DONE } State;

typedef struct {
  const AsOrder *order;
  const AsProgram *program;
  AsArena *arena;
  AsIndices given;
  int *next; // in the new order
  double patience;
  Outlook *outlooks; // by position, and after the last
  int position;
  AsClock clock;
  double urgent_end_seconds;
  AsFlight *flights;   // by launch
  int *wait_positions; // by launch
  uint8_t *states;     // by task
  // By task, from 1: the first of those that wait for it, and the next that waits for the same.
  int *watchers, *next_watchers;
  Queue put_off, stock, starts[2], waits[2];
  int put_off_count, stock_count;
  double stock_seconds;
  int64_t held_bytes;
} Filler;

static bool is_wait(const Filler *f, int task) {
  return task >= f->program->op_count;
}

static int op_of(const Filler *f, int task) {
  return as_task_op(&f->order->schedule, task);
}

static const AsLaunch *launch_of(const Filler *f, int task) {
  return f->order->schedule.launches[op_of(f, task)];
}

static bool is_stock(const Filler *f, int task) {
  const AsTraits *traits = &f->order->traits[op_of(f, task)];
  return as_is_stock(traits) && !launch_of(f, task);
}

static bool can_put_off(const Filler *f, int task) {
  const AsTraits *traits = &f->order->traits[op_of(f, task)];
  return traits->spare || traits->light || (traits->state != AS_NONE && !is_wait(f, task));
}

// The first task in the queue that has not run, or AS_NONE.
static int peek(const Filler *f, Queue *queue) {
  while (queue->first < queue->list.count && f->states[queue->list.items[queue->first]] == DONE)
    queue->first++;
  return queue->first < queue->list.count ? queue->list.items[queue->first] : AS_NONE;
}

// A task that must run before this one and has not, or AS_NONE.
static int find_blocker(const Filler *f, int task) {
  const AsSchedule *schedule = &f->order->schedule;
  if (is_wait(f, task))
    return f->states[op_of(f, task)] == DONE ? AS_NONE : op_of(f, task);
  const AsLaunch *launch = launch_of(f, task);
  for (int member = 0; member < (launch ? launch->member_count : 1); member++) {
    const AsProgramOp *op = &f->program->ops[launch ? launch->members[member] : task];
    for (int i = 0; i < op->operand_count; i++) {
      int maker = as_value_task(schedule, op->operands[i]);
      if (maker != AS_NONE && f->states[maker] != DONE)
        return maker;
    }
  }
  return AS_NONE;
}

static void offer(Filler *f, int task);

// Runs a task, after all that it needs.
static void run(Filler *f, int task) {
  for (int blocker; f->put_off_count > 0 && (blocker = find_blocker(f, task)) != AS_NONE;)
    run(f, blocker);
  if (f->states[task] == DONE)
    return;
  const AsLaunch *launch = launch_of(f, task);
  if (!launch)
    f->clock.stream_seconds += f->program->ops[task].seconds;
  else if (is_wait(f, task))
    as_clock_wait(&f->clock, launch, f->flights[op_of(f, task)]);
  else
    f->flights[task] = as_clock_start(&f->clock, launch);
  if (launch && !is_wait(f, task) && as_is_urgent(&f->order->traits[task]))
    f->urgent_end_seconds = fmax(f->urgent_end_seconds, f->flights[task].end_seconds);
  if (f->states[task] == PUT_OFF) {
    f->put_off_count--;
    f->held_bytes -= as_task_held_bytes(&f->order->schedule, task);
    f->stock_count -= is_stock(f, task);
    f->stock_seconds -= is_stock(f, task) ? f->program->ops[task].seconds : 0;
  }
  f->states[task] = DONE;
  *f->next++ = task;
  for (int watcher = f->watchers[task], next; watcher; watcher = next) {
    next = f->next_watchers[watcher - 1];
    offer(f, watcher - 1);
  }
}

// Finds the place of a task that is put off.
static void offer(Filler *f, int task) {
  if (f->states[task] == DONE)
    return;
  int blocker = find_blocker(f, task);
  const AsLaunch *launch = launch_of(f, task);
  if (blocker != AS_NONE) {
    int *last = &f->watchers[blocker];
    while (*last)
      last = &f->next_watchers[*last - 1];
    *last = 1 + task;
    f->next_watchers[task] = 0;
  } else if (launch) {
    Queue *queue = &(is_wait(f, task) ? f->waits : f->starts)[launch->crosses_network];
    *AS_PUSH(f->arena, &queue->list) = task;
  } else if (is_stock(f, task)) {
    *AS_PUSH(f->arena, &f->stock.list) = task;
  } else {
    run(f, task);
  }
}

static void put_off(Filler *f, int task) {
  f->states[task] = PUT_OFF;
  f->put_off_count++;
  f->held_bytes += as_task_held_bytes(&f->order->schedule, task);
  f->stock_count += is_stock(f, task);
  f->stock_seconds += is_stock(f, task) ? f->program->ops[task].seconds : 0;
  *AS_PUSH(f->arena, &f->put_off.list) = task;
  offer(f, task);
}

// The lane is free of urgent launches for a while, and then the stock can hide what they lose.
static bool may_start(const Filler *f, int task) {
  const AsLaunch *launch = launch_of(f, task);
  const Outlook *now = &f->outlooks[f->position];
  int next = now->next_urgent[launch->crosses_network];
  if (next == AS_NONE || (!f->order->traits[task].spare && f->wait_positions[task] < next))
    return true;
  double due_seconds = fmax(f->clock.stream_seconds, f->urgent_end_seconds) + now->work_seconds -
                       f->outlooks[next].work_seconds +
                       fmax(0, f->stock_seconds - launch_of(f, f->given.items[next])->seconds);
  double free_seconds =
      fmax(f->clock.stream_seconds, f->clock.lane_seconds[launch->crosses_network]);
  const Queue *queue = &f->starts[launch->crosses_network];
  return free_seconds + f->patience * launch->seconds / (queue->list.count - queue->first) <=
         due_seconds;
}

static void serve_lanes(Filler *f) {
  for (int lane = 0, task; lane < 2; lane++) {
    while ((task = peek(f, &f->waits[lane])) != AS_NONE &&
           as_clock_due(&f->clock, f->flights[op_of(f, task)]) <= f->clock.stream_seconds)
      run(f, task);
    while ((task = peek(f, &f->starts[lane])) != AS_NONE && may_start(f, task))
      run(f, task);
  }
}

static void trim_stock(Filler *f) {
  const Outlook *now = &f->outlooks[f->position];
  double wanted_seconds = fmin(now->urgent_seconds, stock_launches * now->longest_seconds);
  for (int oldest; (oldest = peek(f, &f->stock)) != AS_NONE; serve_lanes(f)) {
    if (f->stock_count <= MOST_IN_STOCK && wanted_seconds > 0 &&
        f->stock_seconds - f->program->ops[oldest].seconds < wanted_seconds)
      return;
    run(f, oldest);
  }
}

// Takes the oldest op in stock that is not much too long, unless there is plenty.
static void fill_until(Filler *f, AsFlight flight) {
  bool is_scarce = f->stock_seconds < f->outlooks[f->position].urgent_seconds;
  peek(f, &f->stock);
  for (int i = f->stock.first; i < f->stock.list.count; i++) {
    int task = f->stock.list.items[i];
    double idle_seconds = as_clock_due(&f->clock, flight) - f->clock.stream_seconds;
    if (idle_seconds <= 0)
      return;
    if (f->states[task] == DONE || (is_scarce && f->program->ops[task].seconds > 3 * idle_seconds))
      continue;
    run(f, task);
    serve_lanes(f);
  }
}

// Waits come last, so that their launches have the other tasks to hide behind.
static void run_all_put_off(Filler *f) {
  while (f->put_off_count > 0) {
    int task = peek(f, &f->starts[true]);
    task = task != AS_NONE ? task : peek(f, &f->starts[false]);
    task = task != AS_NONE ? task : peek(f, &f->stock);
    run(f, task != AS_NONE ? task : peek(f, &f->put_off));
  }
}

static int section_at(const Filler *f, int position) {
  return f->order->schedule.op_sections[op_of(f, f->given.items[position])];
}

static void look_ahead(Filler *f) {
  Outlook next = {0};
  for (int position = f->given.count - 1; position >= 0; position--) {
    int task = f->given.items[position];
    if (position + 1 == f->given.count || section_at(f, position) != section_at(f, position + 1))
      next = (Outlook){.next_urgent = {AS_NONE, AS_NONE}};
    const AsLaunch *launch = launch_of(f, task);
    const AsTraits *traits = &f->order->traits[op_of(f, task)];
    if (!launch) {
      next.work_seconds += traits->spare ? 0 : f->program->ops[task].seconds;
    } else if (!is_wait(f, task)) {
      next.next_urgent[launch->crosses_network] =
          as_is_urgent(traits) ? position : next.next_urgent[launch->crosses_network];
    } else {
      f->wait_positions[op_of(f, task)] = position;
      next.work_seconds += traits->spare ? 0 : launch->unpack_seconds;
      next.urgent_seconds += as_is_urgent(traits) ? launch->seconds : 0;
      next.longest_seconds = fmax(next.longest_seconds, as_is_urgent(traits) ? launch->seconds : 0);
    }
    f->outlooks[position] = next;
  }
}

static void reach(Filler *f, int task, int64_t room_bytes) {
  const AsLaunch *launch = launch_of(f, task);
  const AsProgramOp *op = &f->program->ops[op_of(f, task)];
  if (op->border)
    run_all_put_off(f);
  // A launch that started now would slow the kernels after this wait, and not the wait itself.
  bool only_waits =
      is_wait(f, task) && as_is_urgent(&f->order->traits[op_of(f, task)]) && f->stock_count == 0;
  if ((launch || op->seconds > 0) && !only_waits) {
    serve_lanes(f);
    trim_stock(f);
  }
  while (f->put_off_count > MOST_PUT_OFF || f->held_bytes > AS_MAX(room_bytes, 0))
    run(f, peek(f, &f->put_off));
  if (can_put_off(f, task) &&
      (launch || is_stock(f, task) || (f->put_off_count > 0 && find_blocker(f, task) != AS_NONE))) {
    put_off(f, task);
    return;
  }
  if (is_wait(f, task)) {
    run(f, op_of(f, task));
    fill_until(f, f->flights[op_of(f, task)]);
  }
  run(f, task);
}

// A launch that can wait starts before an urgent one on its lane only if `patience` of it would be
// over by then, or less of it the more there are that wait. `profile` is the memory at each point.
static AsIndices reorder(const AsOrder *order, AsIndices tasks, const int64_t *profile,
                         double patience, AsArena *arena) {
  AsArena scratch = {0};
  int count = order->program->op_count;
  AsIndices result = {AS_NEW(arena, int, tasks.count), tasks.count, tasks.count};
  Filler f = {order,
              order->program,
              &scratch,
              tasks,
              result.items,
              patience,
              AS_NEW(&scratch, Outlook, tasks.count),
              .flights = AS_NEW(&scratch, AsFlight, count),
              .wait_positions = AS_NEW(&scratch, int, count),
              .states = AS_NEW(&scratch, uint8_t, 2 * count),
              .watchers = AS_NEW(&scratch, int, 2 * count),
              .next_watchers = AS_NEW(&scratch, int, 2 * count)};
  look_ahead(&f);
  for (; f.position < tasks.count; f.position++) {
    int task = tasks.items[f.position];
    reach(&f, task, order->limit_bytes - profile[order->schedule.points[task]]);
    if (f.position + 1 == tasks.count ||
        section_at(&f, f.position) != section_at(&f, f.position + 1))
      run_all_put_off(&f);
  }
  as_arena_release(&scratch);
  return result;
}

// Whether urgent launches and others both keep one lane busy for a tenth of the step.
static bool shares_a_lane(const AsOverlap *overlap) {
  double seconds[2][2] = {0};
  for (int i = 0; i < overlap->run.launches.count; i++) {
    const AsLaunchInterval *interval = &overlap->run.launches.items[i];
    const AsLaunch *launch = interval->launch;
    seconds[launch->crosses_network][as_is_urgent(&overlap->order.traits[launch->members[0]])] +=
        launch->seconds * as_interval_runs(interval);
  }
  return fmax(fmin(seconds[0][0], seconds[0][1]), fmin(seconds[1][0], seconds[1][1])) >
         overlap->run.step_seconds / 10;
}

void as_overlap_fill(AsOverlap *overlap, AsArena *arena) {
  const AsOrder *order = &overlap->order;
  const int64_t *profile = as_memory_profile(&order->memory, AS_NONE);
  for (int point = 0; point < order->memory.point_count; point++)
    overlap->peak_bytes = AS_MAX(overlap->peak_bytes, profile[point]);
  if (!as_overlap_has_stalls(overlap))
    return;
  AsIndices best = {0};
  AsSimulation run = overlap->run;
  static const double patiences[] = {1, 0.5};
  for (int i = 0; i < AS_COUNT(patiences) && (i == 0 || shares_a_lane(overlap)); i++) {
    AsIndices tasks = reorder(order, overlap->tasks, profile, patiences[i], arena);
    AsSimulation next = as_simulate_tasks(&order->schedule, tasks.items, tasks.count, arena);
    if (next.step_seconds < run.step_seconds * (1 - AS_LEAST_ORDER_GAIN)) {
      best = tasks;
      run = next;
    }
  }
  int64_t peak_bytes = best.items ? as_tasks_measure(&order->schedule, best, NULL) : 0;
  if (best.items && peak_bytes <= AS_MAX(order->limit_bytes, overlap->peak_bytes)) {
    overlap->tasks = best;
    overlap->run = run;
    overlap->peak_bytes = peak_bytes;
  }
}
