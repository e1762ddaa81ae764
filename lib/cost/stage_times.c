// In a loop, an action starts when its rank is free and what it uses has come. Its own sends leave
// when it ends, one after another, while the rank goes on. They slow the kernels at both ends.
// Outside a loop, both ends of a send wait for it. A detached launch holds its lane while other
// turns run, and a section with launches of its own on that lane waits for it.

#include "lib/cost/stage_times.h"

#include <math.h>

typedef struct {
  const AsSchedule *schedule;
  AsPipeline *pipeline;
  const AsSectionWork *work;
  AsClock *clocks;     // by rank; only detached launches count toward the lanes
  double *end_seconds; // of those, by first member
  AsTurnIntervals *turns;
  AsArena *arena;
} Timer;

static double *clock_of(const Timer *t, int rank) {
  return &t->clocks[rank].stream_seconds;
}

// Kernels lose to a detached launch within the loop, so at its host.
static void start_detached(const Timer *t, int section, bool early) {
  for (int i = 0; i < t->work[section].starts[early].count; i++) {
    AsLaunch launch = *t->work[section].starts[early].items[i];
    int rank = as_stage_rank(t->pipeline, t->schedule->sections[launch.host].loop.stage);
    launch.lost_seconds *= early;
    t->end_seconds[launch.members[0]] = as_clock_start(&t->clocks[rank], &launch).end_seconds;
  }
}

static void wait_for_detached(const Timer *t, int section, int rank) {
  for (int i = 0; i < t->work[section].waits.count; i++) {
    const AsLaunch *launch = t->work[section].waits.items[i];
    *clock_of(t, rank) =
        fmax(*clock_of(t, rank) + (launch->host == section ? launch->lost_seconds : 0),
             t->end_seconds[launch->members[0]]) +
        launch->unpack_seconds;
  }
}

static void run_section(Timer *t, int section, int rank, double ready_seconds) {
  for (int lane = 0; lane < 2; lane++)
    if (t->work[section].uses_lane[lane])
      ready_seconds = fmax(ready_seconds, t->clocks[rank].lane_seconds[lane]);
  double start_seconds = fmax(*clock_of(t, rank), ready_seconds);
  double end_seconds = *clock_of(t, rank) = start_seconds + t->work[section].seconds;
  if (t->turns && end_seconds > start_seconds)
    *AS_PUSH(t->arena, t->turns) =
        (AsTurnInterval){rank, t->schedule->sections[section].loop, start_seconds, end_seconds};
}

static void run_outside(Timer *t, int index) {
  const AsSection *section = &t->schedule->sections[index];
  for (int rank = 0; rank < t->pipeline->rank_count; rank++)
    if (as_rank_has(t->pipeline, rank, section->loop.stage)) {
      wait_for_detached(t, index, rank);
      run_section(t, index, rank, 0);
    }
  for (int i = 0; i < section->sends.count; i++) {
    const AsSend *send = &section->sends.items[i];
    int from = as_stage_rank(t->pipeline, send->from_stage);
    for (int to = 0; to < t->pipeline->rank_count; to++)
      if (to != from && as_rank_has(t->pipeline, to, send->to_stage))
        *clock_of(t, from) = *clock_of(t, to) =
            fmax(*clock_of(t, from), *clock_of(t, to)) +
            as_rate_seconds(t->pipeline->send_rate, send->bytes);
  }
}

// Returns the section after the loop.
static int run_loop(Timer *t, int first) {
  AsArena arena = {0};
  const AsSection *sections = t->schedule->sections;
  int end, trips = sections[first].loop.trips;
  const int *actions = as_schedule_find_actions(t->schedule, first, &end, &arena);
  double *arrivals = AS_NEW(&arena, double, (end - first) * trips);
  double *links = AS_NEW(&arena, double, t->pipeline->rank_count); // when each is free
  const AsTimetable *timetable = as_pipeline_timetable(t->pipeline, trips);
  start_detached(t, first, false);
  for (const AsTurn *turn = timetable->items; turn < timetable->items + timetable->count; turn++) {
    int index = actions[turn->action];
    if (index == AS_NONE)
      continue;
    int rank = as_stage_rank(t->pipeline, sections[index].loop.stage);
    if (turn->trip == 0)
      wait_for_detached(t, index, rank);
    run_section(t, index, rank, arrivals[(index - first) * trips + turn->trip]);
    double lost_seconds = 0;
    for (int i = 0; i < sections[index].sends.count; i++) {
      const AsSend *send = &sections[index].sends.items[i];
      if (send->to_section == AS_NONE || as_rank_has(t->pipeline, rank, send->to_stage))
        continue;
      links[rank] = fmax(links[rank], *clock_of(t, rank)) +
                    as_rate_seconds(t->pipeline->send_rate, send->bytes);
      double *arrival = &arrivals[(send->to_section - first) * trips + turn->trip];
      *arrival = fmax(*arrival, links[rank]);
      double lost = as_rate_seconds(t->pipeline->send_loss, send->bytes);
      *clock_of(t, as_stage_rank(t->pipeline, sections[send->to_section].loop.stage)) += lost;
      lost_seconds += lost;
    }
    *clock_of(t, rank) += lost_seconds;
    if (turn->trip == trips - 1)
      start_detached(t, index, true);
  }
  as_arena_release(&arena);
  return end;
}

double as_stages_finish(const AsSchedule *schedule, const AsSectionWork *work,
                        AsTurnIntervals *turns, AsArena *arena) {
  AsPipeline *pipeline = schedule->program->pipeline;
  Timer t = {schedule,
             pipeline,
             work,
             AS_NEW(arena, AsClock, pipeline->rank_count),
             AS_NEW(arena, double, schedule->hosts ? schedule->program->op_count : 0),
             turns,
             arena};
  for (int index = 0; index < schedule->section_count;)
    if (schedule->sections[index].loop.number)
      index = run_loop(&t, index);
    else
      run_outside(&t, index++);
  double end_seconds = 0;
  for (int rank = 0; rank < pipeline->rank_count; rank++)
    end_seconds = fmax(end_seconds, *clock_of(&t, rank));
  return end_seconds;
}
