#include "lib/cost/simulate.h"

#include "lib/cost/detached.h"
#include "lib/sharding/owners.h"

#include <assert.h>
#include <math.h>

// The sums of a simulation so far.
typedef struct {
  double step, compute, exposed, recomputed;
} Seconds;

typedef struct {
  AsLoop loop;
  Seconds before;
  Seconds slowest; // at the end of the slowest earlier region of the same branch
} OpenLoop;

typedef struct {
  int number; // its place in the result
  AsFlight flight;
} Started;

typedef struct {
  AsSchedule schedule;
  AsSimulation result;
  AsClock clock;
  AsArena *arena;
  Started *started;       // by first member
  AsLoop loop;            // of the last task
  AS_LIST(OpenLoop) open; // that loop, after those around it
  // Of a pipeline.
  int section;          // of the last task
  Seconds before, mean; // at its start, and of all the sections before it
  AsSectionWork *work;  // by section
} Simulator;

static Seconds get_seconds(const Simulator *s) {
  return (Seconds){s->clock.stream_seconds, s->result.compute_seconds, s->result.exposed_seconds,
                   s->result.recomputed_seconds};
}

static void set_seconds(Simulator *s, Seconds seconds) {
  s->clock.stream_seconds = seconds.step;
  s->result.compute_seconds = seconds.compute;
  s->result.exposed_seconds = seconds.exposed;
  s->result.recomputed_seconds = seconds.recomputed;
}

// Adds the other trips of the innermost loop, or takes the slowest region of a branch.
static OpenLoop close_loop(Simulator *s) {
  assert(s->open.count > 0 && s->open.items);
  OpenLoop last = s->open.items[--s->open.count];
  s->loop = last.loop.outer ? *last.loop.outer : (AsLoop){0};
  double more = (double)as_loop_trips(last.loop) / as_loop_trips(s->loop) - 1;
  Seconds now = get_seconds(s);
  now.step += (now.step - last.before.step) * more;
  now.compute += (now.compute - last.before.compute) * more;
  now.exposed += (now.exposed - last.before.exposed) * more;
  now.recomputed += (now.recomputed - last.before.recomputed) * more;
  set_seconds(s, last.slowest.step > now.step ? last.slowest : now);
  return last;
}

// Borders see to it that a task is at most one level deeper or shallower than the last.
static void enter_loop(Simulator *s, const AsLoop *loop) {
  if (loop->number == s->loop.number)
    return;
  OpenLoop closed = {0};
  if (s->loop.number != (loop->outer ? loop->outer->number : 0))
    closed = close_loop(s);
  if (loop->number == s->loop.number)
    return;
  OpenLoop next = {*loop, get_seconds(s)};
  if (loop->is_branch && loop->first == closed.loop.first) {
    next = (OpenLoop){*loop, closed.before, next.before};
    set_seconds(s, closed.before);
    s->clock.lane_seconds[0] = s->clock.lane_seconds[1] = 0;
  }
  *AS_PUSH(s->arena, &s->open) = next;
  s->loop = *loop;
}

static double share_of_ranks(const AsProgram *program, AsLoop loop) {
  return loop.stage ? 1.0 / program->pipeline->rank_count : 1;
}

static void close_section(Simulator *s) {
  Seconds now = get_seconds(s);
  double runs = as_loop_trips(s->loop) * share_of_ranks(s->schedule.program, s->loop);
  s->work[s->section].seconds += now.step - s->before.step;
  s->mean.step += (now.step - s->before.step) * runs;
  s->mean.compute += (now.compute - s->before.compute) * runs;
  s->mean.exposed += (now.exposed - s->before.exposed) * runs;
  s->mean.recomputed += (now.recomputed - s->before.recomputed) * runs;
  s->before = now;
}

static void reach_op(Simulator *s, int index) {
  const AsProgram *program = s->schedule.program;
  if (!program->pipeline) {
    enter_loop(s, &program->ops[index].loop);
    return;
  }
  if (s->schedule.op_sections[index] != s->section)
    close_section(s);
  s->section = s->schedule.op_sections[index];
  s->loop = program->ops[index].loop;
}

// The timetable decides when such a launch runs.
static void detach(Simulator *s, const AsLaunch *launch) {
  bool is_early = as_launch_is_early(&s->schedule, launch);
  int first = s->schedule.sections[launch->host].nest->first_section;
  *AS_PUSH(s->arena, &s->work[is_early ? launch->host : first].starts[is_early]) = launch;
  *AS_PUSH(s->arena, &s->work[is_early ? s->section : launch->host].waits) = launch;
  double share = share_of_ranks(s->schedule.program, s->loop), now = s->clock.stream_seconds;
  s->mean.step += (launch->pack_seconds + launch->lost_seconds + launch->unpack_seconds) * share;
  s->mean.exposed += launch->lost_seconds * share;
  *AS_PUSH(s->arena, &s->result.launches) =
      (AsLaunchInterval){launch, now, now + launch->seconds, launch->lost_seconds, 1, share};
}

static void start_launch(Simulator *s, int first) {
  const AsLaunch *launch = s->schedule.launches[first];
  if (launch->host != AS_NONE) {
    detach(s, launch);
    return;
  }
  s->work[s->section].uses_lane[launch->crosses_network] = true;
  s->started[first] = (Started){s->result.launches.count, as_clock_start(&s->clock, launch)};
  double end_seconds = s->started[first].flight.end_seconds;
  *AS_PUSH(s->arena, &s->result.launches) = (AsLaunchInterval){
      launch, end_seconds - launch->seconds, end_seconds, .trips = as_loop_trips(s->loop),
      .share = share_of_ranks(s->schedule.program, s->loop)};
}

static void wait_for_launch(Simulator *s, int first) {
  if (s->schedule.launches[first]->host != AS_NONE)
    return;
  assert(s->result.launches.items); // since it has started
  AsLaunchInterval *interval = &s->result.launches.items[s->started[first].number];
  interval->exposed_seconds = interval->launch->lost_seconds +
                              as_clock_wait(&s->clock, interval->launch, s->started[first].flight);
  s->result.exposed_seconds += interval->exposed_seconds;
}

static void run_op(Simulator *s, int index) {
  const AsProgramOp *op = &s->schedule.program->ops[index];
  if (op->bucket_size) {
    if (index == op->first_member)
      start_launch(s, index);
    else if (index == op->first_wait)
      wait_for_launch(s, op->first_member);
  } else if (as_is_collective(op)) {
    start_launch(s, index);
    wait_for_launch(s, index);
  } else {
    s->clock.stream_seconds += op->seconds;
    s->result.compute_seconds += op->hop ? 0 : op->seconds;
    s->result.recomputed_seconds += op->recomputes ? op->seconds : 0;
  }
}

// Owners update their parameters side by side, so only the one with the most counts.
static double sum_optimizer_seconds(const AsProgram *program, int rank) {
  AsArena scratch = {0};
  AS_LIST(AsHolding) holdings = {0};
  for (int i = 0; i < program->argument_count; i++)
    if (program->values[i].owners &&
        as_rank_has(program->pipeline, rank, program->arguments[i].stage))
      *AS_PUSH(&scratch, &holdings) =
          (AsHolding){program->values[i].owners,
                      program->arguments[i].optimizer_seconds > 0 ? program->values[i].bytes : 0};
  if (holdings.count > 0)
    as_holdings_find_fullest(holdings.items, holdings.count);
  double seconds = 0;
  for (int i = 0, owned = 0; i < program->argument_count; i++)
    if (as_rank_has(program->pipeline, rank, program->arguments[i].stage) &&
        (!program->values[i].owners || holdings.items[owned++].on_fullest))
      seconds += program->arguments[i].optimizer_seconds;
  as_arena_release(&scratch);
  return seconds;
}

static void finish(Simulator *s, bool with_turns) {
  const AsProgram *program = s->schedule.program;
  AsSimulation *run = &s->result;
  if (program->pipeline) {
    close_section(s);
    set_seconds(s, s->mean);
    run->step_seconds =
        as_stages_finish(&s->schedule, s->work, with_turns ? &run->turns : NULL, s->arena);
    run->bubble_seconds = fmax(0, run->step_seconds - s->mean.step);
  } else {
    enter_loop(s, &(AsLoop){0});
    run->step_seconds = s->clock.stream_seconds;
  }
  for (int rank = 0; rank < (program->pipeline ? program->pipeline->rank_count : 1); rank++)
    run->optimizer_seconds = fmax(run->optimizer_seconds, sum_optimizer_seconds(program, rank));
  run->step_seconds += run->optimizer_seconds;
}

static void note_live_bytes(AsOpInterval *timeline, const AsMemory *memory) {
  for (int kind = 0; kind < AS_MEMORY_KIND_COUNT; kind++) {
    const int64_t *profile = as_memory_profile(memory, kind);
    for (int i = 0; i < memory->schedule->program->op_count; i++)
      timeline[i].bytes[kind] = profile[memory->schedule->points[timeline[i].op]];
  }
}

AsSimulation as_simulate(const AsProgram *program, bool with_timeline, AsArena *arena) {
  AsArena scratch = {0};
  Simulator s = {as_schedule_create(program, arena), .arena = arena,
                 .started = AS_NEW(&scratch, Started, program->op_count)};
  s.work = AS_NEW(&scratch, AsSectionWork, s.schedule.section_count + 1);
  AsOpInterval *timeline = with_timeline ? AS_NEW(arena, AsOpInterval, program->op_count) : NULL;
  double reached_seconds = 0; // which the next region of a branch goes back from
  for (int backward = 0, count = 0; backward < 2; backward++)
    for (int index = 0; index < program->op_count; index++) {
      if (program->ops[index].backward != backward)
        continue;
      reach_op(&s, index);
      double start_seconds = fmax(reached_seconds, s.clock.stream_seconds);
      run_op(&s, index);
      reached_seconds = fmax(reached_seconds, s.clock.stream_seconds);
      if (timeline)
        timeline[count++] = (AsOpInterval){index, start_seconds, reached_seconds};
    }
  finish(&s, with_timeline);
  AsMemory memory = as_memory_count(&s.schedule, &scratch);
  s.result.memory = as_memory_use(&memory);
  s.result.timeline = timeline;
  if (timeline)
    note_live_bytes(timeline, &memory);
  as_arena_release(&scratch);
  return s.result;
}

AsSimulation as_simulate_tasks(const AsSchedule *schedule, const int *tasks, int count,
                               AsArena *arena) {
  const AsProgram *program = schedule->program;
  Simulator s = {*schedule, .arena = arena, .started = AS_NEW(arena, Started, program->op_count),
                 .work = AS_NEW(arena, AsSectionWork, schedule->section_count + 1)};
  for (const int *task = tasks; task < tasks + count; task++) {
    int index = as_task_op(schedule, *task);
    reach_op(&s, index);
    if (*task != index)
      wait_for_launch(&s, index);
    else if (as_is_collective(&program->ops[index]))
      start_launch(&s, index);
    else
      run_op(&s, index);
  }
  finish(&s, false);
  return s.result;
}
