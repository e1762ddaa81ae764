// In a loop, an action starts when its rank is free and what it uses has come. Its own sends leave
// when it ends, one after another, while the rank goes on. They slow the kernels at both ends.
// Outside a loop, both ends of a send wait for it.

#include "lib/cost/stage_times.h"

#include <math.h>

typedef struct {
  const AsSchedule *schedule;
  AsPipeline *pipeline;
  const double *seconds;
  double *clocks; // by rank
  AsTurnIntervals *turns;
  AsArena *arena;
} Timer;

static void run_section(Timer *t, int section, int rank, double ready_seconds) {
  double start_seconds = fmax(t->clocks[rank], ready_seconds);
  t->clocks[rank] = start_seconds + t->seconds[section];
  if (t->turns && t->seconds[section] > 0)
    *AS_PUSH(t->arena, t->turns) =
        (AsTurnInterval){rank, t->schedule->sections[section].loop, start_seconds, t->clocks[rank]};
}

static void run_outside(Timer *t, int index) {
  const AsSection *section = &t->schedule->sections[index];
  for (int rank = 0; rank < t->pipeline->rank_count; rank++)
    if (as_rank_has(t->pipeline, rank, section->loop.stage))
      run_section(t, index, rank, 0);
  for (int i = 0; i < section->sends.count; i++) {
    const AsSend *send = &section->sends.items[i];
    int from = as_stage_rank(t->pipeline, send->from_stage);
    for (int to = 0; to < t->pipeline->rank_count; to++)
      if (to != from && as_rank_has(t->pipeline, to, send->to_stage))
        t->clocks[from] = t->clocks[to] = fmax(t->clocks[from], t->clocks[to]) +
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
  for (const AsTurn *turn = timetable->items; turn < timetable->items + timetable->count; turn++) {
    int index = actions[turn->action];
    if (index == AS_NONE)
      continue;
    int rank = as_stage_rank(t->pipeline, sections[index].loop.stage);
    run_section(t, index, rank, arrivals[(index - first) * trips + turn->trip]);
    double lost_seconds = 0;
    for (int i = 0; i < sections[index].sends.count; i++) {
      const AsSend *send = &sections[index].sends.items[i];
      if (send->to_section == AS_NONE || as_rank_has(t->pipeline, rank, send->to_stage))
        continue;
      links[rank] =
          fmax(links[rank], t->clocks[rank]) + as_rate_seconds(t->pipeline->send_rate, send->bytes);
      double *arrival = &arrivals[(send->to_section - first) * trips + turn->trip];
      *arrival = fmax(*arrival, links[rank]);
      double lost = as_rate_seconds(t->pipeline->send_loss, send->bytes);
      t->clocks[as_stage_rank(t->pipeline, sections[send->to_section].loop.stage)] += lost;
      lost_seconds += lost;
    }
    t->clocks[rank] += lost_seconds;
  }
  as_arena_release(&arena);
  return end;
}

double as_stages_finish(const AsSchedule *schedule, const double *seconds, AsTurnIntervals *turns,
                        AsArena *arena) {
  AsPipeline *pipeline = schedule->program->pipeline;
  Timer t = {schedule, pipeline, seconds, AS_NEW(arena, double, pipeline->rank_count),
             turns,    arena};
  for (int index = 0; index < schedule->section_count;)
    if (schedule->sections[index].loop.number)
      index = run_loop(&t, index);
    else
      run_outside(&t, index++);
  double end_seconds = 0;
  for (int rank = 0; rank < pipeline->rank_count; rank++)
    end_seconds = fmax(end_seconds, t.clocks[rank]);
  return end_seconds;
}
