// The step is the longest path through the jobs, along the stream and the lanes. A sweep first
// notes the *tail* at each place: how long the rest takes from each of those. It then walks forward
// with a clock, so a move is judged by running only the jobs between its two ends.
//
// Where two paths are equally long, no single move shortens both. So the first sweeps take a soft
// maximum, under which a move also gains by shortening a path that is nearly the longest. The clock
// is otherwise that of lib/cost/launch.h, and the simulator judges the result.

#include "lib/schedule/refine.h"

#include "lib/schedule/jobs.h"

#include <math.h>
#include <string.h>

// A move spans at most `REACH` jobs.
enum { REACH = 40, MOST_SWEEPS = 6 };
// These are in units of a typical activation's launch.
static const double grain = 0.5, least_gain = 0.004, first_softness = 0.8;

// Of a start. Each leaves out the clock's `lost_seconds`, so their sum is the length of a path.
typedef struct {
  double end_seconds, tail_seconds;
  double trial_seconds; // the end under the move that is being judged
} Flight;

typedef struct {
  int from, to; // places
  int sequence[REACH];
  int64_t bytes; // the most that it adds
} Move;

typedef struct {
  const AsJob *jobs;
  int count;
  int *sequence, *places; // the job at each place, and the reverse
  AsClock *tails;         // by place, and after the last
  Flight *flights;        // by job
  int64_t *free_bytes;    // by job: at least so much is left under the limit
  int *marks, mark;       // by job
  double softness, least_gain_seconds;
  AsArena *arena;
  // At the place that the sweep has reached.
  int place;
  AsClock clock;
  AsIndices flying;
  double lengths[REACH + 1]; // by the span of a move: the step without it, or 0 if not yet known
  Move best;
  double best_gain_seconds;
} Refiner;

static double soft_max(const Refiner *r, double a, double b) {
  double overlap = r->softness - fabs(a - b); // NaN if neither path exists
  return AS_MAX(a, b) + (overlap > 0 ? overlap * overlap / (4 * r->softness) : 0);
}

static void run_job(Refiner *r, AsClock *clock, int index) {
  const AsJob *job = &r->jobs[index];
  const AsLaunch *launch = job->launch;
  if (job->kind == AS_JOB_KERNELS) {
    clock->stream_seconds += job->seconds;
  } else if (job->kind == AS_JOB_WAIT) {
    const Flight *flight = &r->flights[job->partner];
    double end = r->places[job->partner] < r->place ? flight->end_seconds : flight->trial_seconds;
    clock->stream_seconds =
        soft_max(r, clock->stream_seconds, end + clock->lost_seconds) + launch->unpack_seconds;
  } else {
    double *lane = &clock->lane_seconds[launch->crosses_network];
    clock->stream_seconds += launch->pack_seconds;
    *lane = soft_max(r, *lane, clock->stream_seconds) + launch->seconds;
    clock->lost_seconds += launch->lost_seconds;
    r->flights[index].trial_seconds = *lane - clock->lost_seconds;
    clock->stream_seconds = job->kind == AS_JOB_BLOCKING
                                ? *lane + launch->unpack_seconds
                                : clock->stream_seconds + launch->lost_seconds;
  }
}

// Runs a job backward. A tail's `lost_seconds` is what the clock has at that place.
static void find_tail(Refiner *r, int place) {
  int index = r->sequence[place];
  const AsJob *job = &r->jobs[index];
  const AsLaunch *launch = job->launch;
  AsClock tail = r->tails[place + 1];
  r->places[index] = place;
  if (job->kind == AS_JOB_KERNELS) {
    tail.stream_seconds += job->seconds;
  } else if (job->kind == AS_JOB_WAIT) {
    tail.stream_seconds += launch->unpack_seconds;
    r->flights[job->partner].tail_seconds = tail.stream_seconds + tail.lost_seconds;
  } else {
    bool blocks = job->kind == AS_JOB_BLOCKING;
    double *lane = &tail.lane_seconds[launch->crosses_network];
    *lane = launch->seconds + soft_max(r, *lane,
                                       blocks ? launch->unpack_seconds + tail.stream_seconds
                                              : r->flights[index].tail_seconds - tail.lost_seconds);
    tail.stream_seconds =
        launch->pack_seconds +
        (blocks ? *lane : soft_max(r, *lane, launch->lost_seconds + tail.stream_seconds));
    tail.lost_seconds -= launch->lost_seconds;
  }
  r->tails[place] = tail;
}

// The step, if these jobs run from the sweep's place up to `to`.
static double find_length(Refiner *r, const int *sequence, int to) {
  AsClock clock = r->clock;
  double length = -INFINITY;
  for (int i = 0; i < r->flying.count; i++) {
    const Flight *flight = &r->flights[r->flying.items[i]];
    if (r->places[r->jobs[r->flying.items[i]].partner] >= to)
      length = soft_max(r, length, flight->end_seconds + flight->tail_seconds);
  }
  for (const int *index = sequence; index < sequence + to - r->place; index++) {
    run_job(r, &clock, *index);
    const Flight *flight = &r->flights[*index];
    if (r->jobs[*index].kind == AS_JOB_START && r->places[r->jobs[*index].partner] >= to)
      length = soft_max(r, length, flight->trial_seconds + flight->tail_seconds);
  }
  for (int lane = 0; lane < 2; lane++)
    length = soft_max(r, length, clock.lane_seconds[lane] + r->tails[to].lane_seconds[lane]);
  return soft_max(r, length, clock.stream_seconds + r->tails[to].stream_seconds);
}

static int64_t find_free_bytes(const Refiner *r, const Move *move) {
  int64_t bytes = INT64_MAX;
  for (int place = AS_MAX(move->from - 1, 0); place < move->to; place++)
    bytes = AS_MIN(bytes, r->free_bytes[r->sequence[place]]);
  return bytes;
}

// A later move must be clearly better, so that rounding cannot tell alike layers apart.
static void try_move(Refiner *r, const Move *move) {
  double *length = &r->lengths[move->to - move->from];
  if (*length == 0)
    *length = find_length(r, r->sequence + move->from, move->to);
  double gain_seconds = *length - find_length(r, move->sequence, move->to);
  if (gain_seconds > r->best_gain_seconds + r->least_gain_seconds &&
      move->bytes <= find_free_bytes(r, move)) {
    r->best = *move;
    r->best_gain_seconds = gain_seconds;
  }
}

static bool needs_marked(const Refiner *r, const AsJob *job) {
  for (int i = 0; i < job->needs.count; i++)
    if (r->marks[job->needs.items[i]] == r->mark)
      return true;
  return false;
}

// Tries the sweep's job at each later place before `end`, along with what needs it.
static void try_delays(Refiner *r, int end) {
  Move move = {r->place};
  int delayed[REACH], count = 0;
  r->mark++;
  for (int place = r->place; place < end; place++) {
    int index = r->sequence[place], kept = place - r->place - count;
    const AsJob *job = &r->jobs[index];
    if (place > r->place && !needs_marked(r, job)) {
      move.sequence[kept] = index;
      memcpy(move.sequence + kept + 1, delayed, count * sizeof *delayed);
      move.to = place + 1;
      try_move(r, &move);
    } else if (job->is_fixed) {
      return;
    } else {
      r->marks[delayed[count++] = index] = r->mark;
      move.bytes += job->held_bytes;
    }
  }
}

// Tries the job at `last` in the sweep's place, along with what it needs.
static void try_advance(Refiner *r, int last) {
  Move move = {r->place, last + 1};
  int count = 0;
  r->marks[r->sequence[last]] = ++r->mark;
  for (int place = last; place >= r->place; place--) {
    const AsJob *job = &r->jobs[r->sequence[place]];
    if (r->marks[r->sequence[place]] != r->mark)
      continue;
    if (job->is_fixed || place == r->place)
      return;
    count++;
    move.bytes += job->made_bytes;
    for (int i = 0; i < job->needs.count; i++)
      r->marks[job->needs.items[i]] = r->mark;
  }
  for (int place = r->place, early = 0, late = count; place <= last; place++)
    move.sequence[r->marks[r->sequence[place]] == r->mark ? early++ : late++] = r->sequence[place];
  try_move(r, &move);
}

// Makes the best move that begins at the sweep's place, if there is one.
static bool improve(Refiner *r) {
  int end = r->place + 1;
  while (end < AS_MIN(r->place + REACH, r->count) && r->jobs[end].group == r->jobs[r->place].group)
    end++;
  memset(r->lengths, 0, sizeof r->lengths);
  r->best_gain_seconds = 0;
  try_delays(r, end);
  for (int last = r->place + 1; last < end; last++)
    try_advance(r, last);
  if (r->best_gain_seconds == 0)
    return false;
  int64_t free_bytes = find_free_bytes(r, &r->best) - r->best.bytes;
  for (int place = r->best.to - 1; place >= r->place; place--) {
    r->sequence[place] = r->best.sequence[place - r->place];
    r->free_bytes[r->sequence[place]] = free_bytes;
    find_tail(r, place);
  }
  return true;
}

static void sweep(Refiner *r) {
  r->tails[r->count] = (AsClock){.lane_seconds = {-INFINITY, -INFINITY}};
  for (int place = r->count - 1; place >= 0; place--)
    find_tail(r, place);
  r->clock = (AsClock){0, {-INFINITY, -INFINITY}, r->tails[0].lost_seconds};
  for (r->place = 0; r->place < r->count; r->place++) {
    if (improve(r))
      improve(r);
    int index = r->sequence[r->place], count = 0;
    run_job(r, &r->clock, index);
    r->flights[index].end_seconds = r->flights[index].trial_seconds;
    if (r->jobs[index].kind == AS_JOB_START)
      *AS_PUSH(r->arena, &r->flying) = index;
    for (int i = 0; i < r->flying.count; i++)
      if (r->jobs[r->flying.items[i]].partner != index)
        r->flying.items[count++] = r->flying.items[i];
    r->flying.count = count;
  }
}

// The mean time of the activations' launches, each weighted by that time.
static double find_typical_seconds(const AsOverlap *overlap) {
  double sum = 0, squares = 0;
  for (int i = 0; i < overlap->run.launches.count; i++) {
    const AsLaunchInterval *interval = &overlap->run.launches.items[i];
    double seconds = interval->launch->seconds;
    if (as_is_urgent(&overlap->order.traits[interval->launch->members[0]])) {
      sum += seconds * as_interval_runs(interval);
      squares += seconds * seconds * as_interval_runs(interval);
    }
  }
  return squares / sum;
}

// Returns the peak.
static int64_t note_free_bytes(Refiner *r, const AsJobs *jobs, AsIndices tasks, AsArena *arena) {
  const AsOrder *order = jobs->order;
  int64_t *live_bytes = AS_NEW(arena, int64_t, 2 * order->program->op_count);
  int64_t peak_bytes = as_tasks_measure(&order->schedule, tasks, live_bytes);
  for (int i = 0; i < jobs->count; i++)
    r->free_bytes[i] = order->limit_bytes;
  for (const int *task = tasks.items; task < tasks.items + tasks.count; task++) {
    int job = jobs->by_task[*task];
    if (job != AS_NONE)
      r->free_bytes[job] = AS_MIN(r->free_bytes[job], order->limit_bytes - live_bytes[*task]);
  }
  return peak_bytes;
}

void as_overlap_refine(AsOverlap *overlap, AsArena *arena) {
  if (!as_overlap_has_stalls(overlap))
    return;
  AsArena scratch = {0};
  const AsOrder *order = &overlap->order;
  double typical_seconds = find_typical_seconds(overlap);
  AsJobs jobs = as_jobs_find(order, overlap->tasks, grain * typical_seconds, &scratch);
  Refiner r = {jobs.items,
               jobs.count,
               AS_NEW(&scratch, int, jobs.count),
               AS_NEW(&scratch, int, jobs.count),
               AS_NEW(&scratch, AsClock, jobs.count + 1),
               AS_NEW(&scratch, Flight, jobs.count),
               AS_NEW(&scratch, int64_t, jobs.count),
               AS_NEW(&scratch, int, jobs.count),
               .softness = first_softness * typical_seconds,
               .least_gain_seconds = least_gain * typical_seconds,
               .arena = &scratch};
  for (int i = 0; i < jobs.count; i++)
    r.sequence[i] = i;
  int64_t limit_bytes =
      AS_MAX(order->limit_bytes, note_free_bytes(&r, &jobs, overlap->tasks, &scratch));
  AsIndices best = {AS_NEW(arena, int, overlap->tasks.count), overlap->tasks.count};
  double least_seconds = overlap->run.step_seconds, gain = 1;
  int64_t best_bytes = 0;
  for (int i = 0; i < MOST_SWEEPS && gain > AS_LEAST_ORDER_GAIN; i++, r.softness /= 2) {
    sweep(&r);
    AsArena trial = {0};
    AsIndices tasks = as_jobs_list_tasks(&jobs, r.sequence, &trial);
    int64_t peak_bytes = note_free_bytes(&r, &jobs, tasks, &trial);
    AsSimulation run = as_simulate_tasks(&order->schedule, tasks.items, tasks.count, &trial);
    gain = peak_bytes <= limit_bytes ? 1 - run.step_seconds / least_seconds : 0;
    if (gain > 0) {
      memcpy(best.items, tasks.items, tasks.count * sizeof *tasks.items);
      least_seconds = run.step_seconds;
      best_bytes = peak_bytes;
    }
    as_arena_release(&trial);
  }
  as_arena_release(&scratch);
  if (least_seconds < overlap->run.step_seconds * (1 - AS_LEAST_ORDER_GAIN)) {
    overlap->tasks = best;
    overlap->run = as_simulate_tasks(&order->schedule, best.items, best.count, arena);
    overlap->peak_bytes = best_bytes;
  }
}
