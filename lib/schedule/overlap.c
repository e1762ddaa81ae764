// Greedy, in order of worth, so that scarce memory goes where it gains most: the gathers of each
// unit become one launch, and so do its reduce-scatters; other gradient reductions become buckets
// and are waited for late; parameter gathers are prefetched; and the other collectives take what
// slack there is around them.
//
// A bucket saves delays on a lane and costs copies on the compute stream. So where a lane is
// *crowded*, larger buckets are tried, for parameter gathers too, and the simulator decides.
//
// Before all that, some collectives are cut into pieces (splits.h), and after it, waits are filled
// with other work (fill.h). A local search then refines the final order (refine.h).
//
// A bucket that does not fit is halved, and a move that does not fit is shortened. Only a few
// launches of a sort are ever in flight: links carry one at a time, so more would just hold memory.

#include "lib/schedule/overlap.h"

#include "lib/cost/detached.h"
#include "lib/schedule/fill.h"
#include "lib/schedule/pieces.h"
#include "lib/schedule/refine.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>

enum {
  // How many launches may be in flight.
  UNIT_DEPTH = 1,
  BUCKET_DEPTH = 2,
  TENSOR_DEPTH = 4,
  ACTIVATION_DEPTH = 2,
};

typedef struct {
  AsOrder *order;
  const AsProgram *program;
  AsArena *arena;
  AsOverlapOptions options;
  double
      delays; // on a crowded lane, a bucket grows until its traffic takes so many times its delay
  bool crowded[2];      // by lane: within nodes, and across the network
  double *work_seconds; // by point: the time of the incoming ops before it
  int *work_counts;     // by point: how many of those are not light
} Overlap;

typedef struct {
  AsIndices *items;
  int count;
} Groups;

static bool is_reduction(const Overlap *o, int op) {
  return as_hops[o->program->ops[op].hop->kind].reduces && o->order->traits[op].gradient != AS_NONE;
}

// The unit that a collective gathers a parameter of, or scatters a gradient of. May be NULL.
static const void *find_unit(const Overlap *o, int op) {
  const AsTraits *traits = &o->order->traits[op];
  const AsHopInfo *info = &as_hops[o->program->ops[op].hop->kind];
  int argument = info->gathers ? traits->state : info->scatters ? traits->gradient : AS_NONE;
  if (argument == AS_NONE || argument == AS_STACKED || as_travels_alone(&o->program->ops[op]))
    return NULL;
  return o->program->arguments[argument].unit;
}

static int compare_groups(const void *left, const void *right, void *overlap) {
  const AsTraits *traits = ((const Overlap *)overlap)->order->traits;
  int a = ((const AsIndices *)left)->items[0], b = ((const AsIndices *)right)->items[0];
  return traits[a].hops != traits[b].hops ? traits[a].hops - traits[b].hops : a - b;
}

// Groups collectives that could share a launch. Those that feed others come first.
static Groups group_alike(Overlap *o, AsIndices ops, bool by_unit) {
  Groups groups = {AS_NEW(o->arena, AsIndices, ops.count)};
  AsMap numbers = {0};
  for (int i = 0; i < ops.count; i++) {
    const AsProgramOp *op = &o->program->ops[ops.items[i]];
    intptr_t key[] = {as_launch_key(op), op->backward, o->order->schedule.op_sections[ops.items[i]],
                      o->order->traits[ops.items[i]].hops,
                      by_unit ? (intptr_t)find_unit(o, ops.items[i]) : 0};
    bool added;
    AsMapEntry *entry = as_map_insert(&numbers, o->arena, key, sizeof key, &added);
    if (added)
      entry->integer = groups.count++;
    AsIndices *group = &groups.items[entry->integer];
    *AS_PUSH(o->arena, group) = ops.items[i];
  }
  if (groups.count > 0)
    qsort_r(groups.items, (size_t)groups.count, sizeof *groups.items, compare_groups, o);
  return groups;
}

static int wait_gap(const Overlap *o, int launch) {
  return as_order_gap(o->order, as_wait_task(&o->order->schedule, launch));
}

static int compare_starts(const void *left, const void *right, void *context) {
  const AsOrder *order = context;
  int a = *(const int *)left, b = *(const int *)right, *points = order->schedule.points;
  return points[a] != points[b] ? points[a] - points[b] : order->serials[a] - order->serials[b];
}

// Drops the collectives that have joined another's launch, and sorts the rest by their starts.
static void keep_launches(Overlap *o, AsIndices *ops) {
  int count = 0;
  for (int i = 0; i < ops->count; i++)
    if (o->order->schedule.leaders[ops->items[i]] == ops->items[i])
      ops->items[count++] = ops->items[i];
  ops->count = count;
  if (count > 0)
    qsort_r(ops->items, (size_t)count, sizeof(int), compare_starts, o->order);
}

// Gathers go where the first is needed, and reductions where the last is ready.
static void merge(Overlap *o, const int *members, int count) {
  if (count < 2)
    return;
  int gap = 1;
  for (int i = 0; i < count; i++) {
    int earliest = as_order_earliest(o->order, members[i]);
    gap = AS_MAX(gap, earliest);
  }
  if (!is_reduction(o, members[0]))
    gap = AS_MAX(gap, as_order_gap(o->order, members[0]));
  const int *kept = as_arena_copy(o->arena, members, (size_t)count, sizeof *members);
  if (!as_order_move(o->order, kept, count, gap, gap)) {
    merge(o, members, count / 2);
    merge(o, members + count / 2, count - count / 2);
  }
}

// Returns the first member of the first unit that was split for want of memory, or AS_NONE. A unit
// is also split where the program needs one member before another is ready.
static int merge_units(Overlap *o, AsIndices ops) {
  Groups units = group_alike(o, ops, true);
  int split = AS_NONE;
  for (int i = 0; i < units.count; i++) {
    const int *members = units.items[i].items, count = units.items[i].count;
    int overflows = o->order->overflows;
    merge(o, members, count);
    if (split == AS_NONE && o->order->overflows > overflows)
      split = members[0];
  }
  return split;
}

static bool is_crowded(const Overlap *o, const AsProgramOp *op) {
  return o->crowded[op->layouts->machine->crosses_network[op->hop->axes]];
}

// The most that a bucket with this collective may hold. By default, one that takes longer to copy
// than to launch travels alone.
static int64_t find_capacity(const Overlap *o, const AsProgramOp *op) {
  const AsMachine *machine = op->layouts->machine;
  AsCollectiveRate rate = machine->rates[op->hop->axes][op->hop->kind];
  if (as_travels_alone(op))
    return 0;
  if (o->options.fills_buckets)
    return o->options.bucket_bytes;
  double delay_seconds = rate.latency_seconds + (is_crowded(o, op) ? rate.ramp_seconds : 0);
  if (op->hop->bytes * machine->copy_seconds_per_byte > delay_seconds)
    return 0;
  double worthwhile_bytes =
      is_crowded(o, op) ? o->delays * delay_seconds / rate.seconds_per_byte : 0;
  return AS_MAX(o->options.bucket_bytes,
                (int64_t)fmin(worthwhile_bytes, (double)o->options.limit_bytes / 16));
}

// A bucket closes when it is full, or when a member is needed before the next one is ready.
static void merge_buckets(Overlap *o, const AsIndices *ops) {
  int64_t bytes = 0;
  AsIndices open = {0};
  int deadline = o->order->schedule.end_gap;
  for (int i = 0; i < ops->count; i++) {
    int index = ops->items[i];
    const AsProgramOp *op = &o->program->ops[index];
    int64_t capacity = find_capacity(o, op);
    if (op->hop->bytes > capacity || capacity == 0)
      continue;
    if (bytes + op->hop->bytes > capacity || as_order_earliest(o->order, index) > deadline) {
      merge(o, open.items, open.count);
      open.count = 0;
      bytes = 0;
      deadline = o->order->schedule.end_gap;
    }
    *AS_PUSH(o->arena, &open) = index;
    bytes += op->hop->bytes;
    int latest = as_order_latest(o->order, index);
    deadline = AS_MIN(deadline, latest);
  }
  merge(o, open.items, open.count);
}

static void merge_gathers(Overlap *o, AsIndices gathers) {
  AsIndices loose = {0};
  for (int i = 0; i < gathers.count && !o->options.fills_buckets; i++)
    if (!find_unit(o, gathers.items[i]) && is_crowded(o, &o->program->ops[gathers.items[i]]))
      *AS_PUSH(o->arena, &loose) = gathers.items[i];
  Groups sorts = group_alike(o, loose, false);
  for (int i = 0; i < sorts.count; i++)
    merge_buckets(o, &sorts.items[i]);
}

// Moves a launch's start or its wait as near to `goal` as fits. With no work to hide behind, a
// launch stays blocking.
static void stretch(Overlap *o, int launch, bool moves_start, int goal) {
  AsOrder *order = o->order;
  const AsLaunch *bucket = order->schedule.launches[launch];
  int start = as_order_gap(order, launch), wait = wait_gap(o, launch);
  int reached = moves_start ? start : wait;
  if (moves_start ? goal >= start : goal <= wait)
    return;
  for (int gap = goal; gap != reached; gap = reached + (goal - reached) / 4 * 2) {
    if (o->work_counts[gap] == o->work_counts[reached] ||
        as_order_move(order, bucket->members, bucket->member_count, moves_start ? gap : start,
                      moves_start ? wait : gap))
      reached = gap;
    else
      goal = gap;
  }
}

static void start_early(Overlap *o, int launch, int bound) {
  int earliest = as_order_earliest(o->order, launch);
  stretch(o, launch, true, AS_MAX(earliest, bound));
}

static void wait_late(Overlap *o, int launch, int bound) {
  int latest = as_order_latest(o->order, launch);
  stretch(o, launch, false, AS_MIN(latest, bound));
}

// The gap just before the start of a later launch, so that their buffers are not held together.
static int gap_before(const Overlap *o, const AsIndices *launches, int index) {
  return index < launches->count ? as_order_gap(o->order, launches->items[index]) - 2
                                 : o->order->schedule.end_gap;
}

static int gap_after(const Overlap *o, const AsIndices *launches, int index) {
  return index >= 0 ? wait_gap(o, launches->items[index]) : 1;
}

// One sort at a time, since the late wait of one reduction delays the next of the same gradient.
static void arrange_reductions(Overlap *o, AsIndices ops, bool in_units) {
  Groups sorts = group_alike(o, ops, false);
  for (AsIndices *sort = sorts.items; sort < sorts.items + sorts.count; sort++) {
    keep_launches(o, sort);
    if (!in_units)
      merge_buckets(o, sort);
    keep_launches(o, sort);
    for (int i = 0; i < sort->count; i++)
      start_early(o, sort->items[i], 1);
    keep_launches(o, sort);
    for (int i = 0; i < sort->count; i++) {
      const AsLaunch *bucket = o->order->schedule.launches[sort->items[i]];
      bool is_large = bucket->member_count > 1 && bucket->bytes > o->options.bucket_bytes;
      int depth = in_units ? UNIT_DEPTH : is_large ? BUCKET_DEPTH : TENSOR_DEPTH;
      wait_late(o, sort->items[i], gap_before(o, sort, i + depth));
      o->order->settled[sort->items[i]] = true;
    }
  }
}

// The first user of the launch's first result if that is a collective, or else AS_NONE.
static int find_next_hop(const Overlap *o, int launch) {
  const AsUsers *users = &o->order->users;
  int value = o->program->ops[launch].first_result, first = INT_MAX;
  for (int i = users->starts[value]; i < users->starts[value + 1]; i++)
    first = AS_MIN(first, users->users[i]);
  return first < INT_MAX && as_is_collective(&o->program->ops[first]) ? first : AS_NONE;
}

// A next hop needs work of its own to hide behind. So the launch is waited for along with the one
// before it, at `previous`, or else as much earlier as that hop takes, up to half its own time.
static void make_room_for_next_hop(Overlap *o, int launch, int previous) {
  int next = find_next_hop(o, launch);
  if (next == AS_NONE)
    return;
  int start = as_order_gap(o->order, launch), wait = wait_gap(o, launch), gap = wait;
  double goal_seconds = fmax(o->work_seconds[wait] - o->program->ops[next].hop->seconds,
                             (o->work_seconds[start] + o->work_seconds[wait]) / 2);
  while (gap - 2 > start && o->work_seconds[gap] > goal_seconds)
    gap -= 2;
  if (start < previous && previous < gap)
    gap = previous;
  const AsLaunch *bucket = o->order->schedule.launches[launch];
  if (gap < wait)
    as_order_move(o->order, bucket->members, bucket->member_count, start, gap);
}

static void prefetch(Overlap *o, AsIndices gathers) {
  keep_launches(o, &gathers);
  static const int depths[] = {TENSOR_DEPTH, BUCKET_DEPTH, UNIT_DEPTH};
  AsIndices lists[AS_COUNT(depths)][2] = {0}; // by lane too
  for (int i = 0; i < gathers.count; i++) {
    int launch = gathers.items[i];
    const AsLaunch *bucket = o->order->schedule.launches[launch];
    int sort = find_unit(o, launch) ? 2 : bucket->member_count > 1;
    AsIndices *earlier =
        &lists[sort][o->program->ops[launch].layouts->machine->crosses_network[bucket->axes]];
    wait_late(o, launch, gap_before(o, &gathers, i + 1) + 2);
    start_early(o, launch, gap_after(o, earlier, earlier->count - depths[sort]));
    make_room_for_next_hop(o, launch, gap_after(o, earlier, earlier->count - 1));
    *AS_PUSH(o->arena, earlier) = launch;
  }
}

// An activation starts no earlier than it takes to hide it twice over.
static void loosen(Overlap *o, AsIndices others) {
  keep_launches(o, &others);
  for (int i = 0; i < others.count; i++) {
    int launch = others.items[i];
    if (o->program->ops[launch].piece) {
      const AsLaunch *piece = o->order->schedule.launches[launch];
      as_order_move(o->order, piece->members, 1, as_order_gap(o->order, launch),
                    as_order_latest(o->order, launch));
      continue;
    }
    wait_late(o, launch, gap_before(o, &others, i + ACTIVATION_DEPTH));
    double early_enough =
        o->work_seconds[wait_gap(o, launch)] - 2 * o->order->schedule.launches[launch]->seconds;
    int gap = as_order_gap(o->order, launch), bound = gap_after(o, &others, i - ACTIVATION_DEPTH);
    while (gap > bound && o->work_seconds[gap] > early_enough)
      gap -= 2;
    start_early(o, launch, gap);
  }
}

static void sum_work(Overlap *o) {
  int point_count = o->order->schedule.end_gap + 1;
  o->work_seconds = as_schedule_sum_work(&o->order->schedule, o->arena);
  o->work_counts = AS_NEW(o->arena, int, point_count);
  for (int op = 0; op < o->program->op_count; op++)
    o->work_counts[o->order->schedule.points[op] + 1] =
        !o->order->traits[op].light && !o->program->ops[op].hop;
  for (int point = 1; point < point_count; point++)
    o->work_counts[point] += o->work_counts[point - 1];
}

static AsOverlap *arrange(const AsProgram *program, const AsTraits *traits,
                          const AsOverlapOptions *options, double delays, const bool crowded[2],
                          AsArena *arena) {
  AsOverlap *result = AS_NEW(arena, AsOverlap, 1);
  AsOrder *order = &result->order;
  as_order_init(order, program, traits, options->limit_bytes, arena);
  result->blocking = as_memory_use(&order->memory);
  Overlap o = {order, program, arena, *options, delays, {crowded[0], crowded[1]}};
  sum_work(&o);
  AsIndices gathers = {0}, unit_gathers = {0}, reductions = {0}, unit_reductions = {0};
  AsIndices others = {0};
  for (int op = 0; op < o.program->op_count; op++) {
    if (!as_is_collective(&o.program->ops[op]) ||
        as_launch_is_early(&order->schedule, order->schedule.launches[op]))
      continue;
    bool in_unit = find_unit(&o, op) != NULL;
    AsIndices *list = order->traits[op].state != AS_NONE ? &gathers : &others;
    if (is_reduction(&o, op))
      list = in_unit ? &unit_reductions : &reductions;
    else if (in_unit)
      *AS_PUSH(o.arena, &unit_gathers) = op;
    *AS_PUSH(o.arena, list) = op;
  }
  result->split_gather = merge_units(&o, unit_gathers);
  if (result->split_gather != AS_NONE)
    result->split_unit = find_unit(&o, result->split_gather);
  merge_units(&o, unit_reductions);
  as_order_reserve(order, as_memory_reserve(options->limit_bytes));
  arrange_reductions(&o, unit_reductions, true);
  arrange_reductions(&o, reductions, false);
  merge_gathers(&o, gathers);
  prefetch(&o, gathers);
  loosen(&o, others);
  result->tasks = as_order_tasks(order);
  result->run =
      as_simulate_tasks(&order->schedule, result->tasks.items, result->tasks.count, arena);
  return result;
}

// A lane is crowded if it is busy for much of the step, and compute stands still for parameters or
// gradients. That may be on the other lane, for the next hop of what this one brought late.
static void find_crowded(const AsOverlap *overlap, bool crowded[2]) {
  const AsSimulation *run = &overlap->run;
  double idle_seconds = 0, busy_seconds[2] = {0};
  for (int i = 0; i < run->launches.count; i++) {
    const AsLaunchInterval *interval = &run->launches.items[i];
    const AsTraits *traits = &overlap->order.traits[interval->launch->members[0]];
    if (traits->state == AS_NONE && traits->gradient == AS_NONE)
      continue;
    idle_seconds += as_interval_idle_seconds(interval);
    busy_seconds[interval->launch->crosses_network] +=
        interval->launch->seconds * as_interval_runs(interval);
  }
  for (int far = 0; far < 2; far++)
    crowded[far] =
        idle_seconds > run->step_seconds / 100 && busy_seconds[far] > run->compute_seconds / 3;
}

bool as_overlap_has_stalls(const AsOverlap *overlap) {
  double seconds = 0;
  for (int i = 0; i < overlap->run.launches.count; i++) {
    const AsLaunchInterval *interval = &overlap->run.launches.items[i];
    if (as_is_urgent(&overlap->order.traits[interval->launch->members[0]]))
      seconds += as_interval_idle_seconds(interval);
  }
  return seconds > overlap->run.step_seconds * AS_LEAST_ORDER_GAIN;
}

// Guesses the step once the order is refined: most of the way to the busiest of stream and lanes.
static void fill_and_hope(AsOverlap *overlap, AsArena *arena) {
  as_overlap_fill(overlap, arena);
  const AsSimulation *run = &overlap->run;
  double floor_seconds = run->step_seconds;
  for (int i = 0; i < run->launches.count; i++) {
    const AsLaunchInterval *interval = &run->launches.items[i];
    floor_seconds -= as_interval_idle_seconds(interval);
    overlap->lane_seconds[interval->launch->crosses_network] +=
        interval->launch->seconds * as_interval_runs(interval);
  }
  floor_seconds = fmax(floor_seconds, fmax(overlap->lane_seconds[0], overlap->lane_seconds[1]));
  double share = as_overlap_has_stalls(overlap) ? 0.6 : 0;
  overlap->hoped_seconds = run->step_seconds - share * (run->step_seconds - floor_seconds);
}

static AsOverlap *arrange_buckets(const AsProgram *program, const AsTraits *traits,
                                  const AsOverlapOptions *options, AsArena *arena) {
  bool crowded[2] = {0};
  AsOverlap *best = arrange(program, traits, options, 0, crowded, arena);
  find_crowded(best, crowded);
  fill_and_hope(best, arena);
  // A full lane is crowded too, whatever waits for it.
  for (int far = 0; far < 2; far++)
    crowded[far] |= best->lane_seconds[far] > AS_FULL_LANE * best->run.step_seconds;
  int attempts = 1;
  AsOverlap *hopeful = best;
  if (!options->fills_buckets && (crowded[0] || crowded[1]))
    for (int delays = 1; delays <= AS_MOST_BUCKET_DELAYS; delays *= 3) {
      AsOverlap *next = arrange(program, traits, options, delays, crowded, arena);
      fill_and_hope(next, arena);
      attempts++;
      best = next->run.step_seconds < best->run.step_seconds ? next : best;
      if (next->hoped_seconds > hopeful->hoped_seconds && next != best)
        break;
      hopeful = next->hoped_seconds < hopeful->hoped_seconds ? next : hopeful;
    }
  best->attempts = attempts;
  best->rival = hopeful == best ? NULL : hopeful;
  return best;
}

static AsOverlap *arrange_pieces(const AsProgram *program, const AsOverlapOptions *options,
                                 AsArena *arena) {
  const AsTraits *traits = as_traits_find(program, arena);
  AsSchedule schedule = as_schedule_create(program, arena);
  AsSplits splits = as_splits_find(&schedule, traits, arena);
  if (splits.count == 0)
    return arrange_buckets(program, traits, options, arena);
  AsMemory memory = as_memory_count(&schedule, arena);
  AsMemoryUse blocking = as_memory_use(&memory);
  bool *dropped = AS_NEW(arena, bool, program->op_count);
  AsProgram *split = AS_NEW(arena, AsProgram, 1);
  *split = as_program_split(program, splits, dropped, arena);
  AsOverlap *overlap = arrange_buckets(split, as_traits_find(split, arena), options, arena);
  bool fits =
      overlap->blocking.peak_bytes <= AS_MAX(overlap->order.limit_bytes, blocking.peak_bytes);
  AsOverlap *whole =
      !fits || options->is_final ? arrange_buckets(program, traits, options, arena) : NULL;
  if (whole && (!fits || whole->run.step_seconds <= overlap->run.step_seconds))
    return whole;
  overlap->blocking = blocking;
  overlap->dropped = dropped;
  return overlap;
}

AsOverlap *as_overlap_arrange(const AsProgram *program, const AsOverlapOptions *options,
                              AsArena *arena) {
  AsOverlap *overlap = arrange_pieces(program, options, arena);
  if (!options->is_final)
    return overlap;
  as_overlap_refine(overlap, arena);
  AsOverlap *rival = overlap->rival;
  if (!rival)
    return overlap;
  as_overlap_refine(rival, arena);
  rival->blocking = overlap->blocking;
  rival->dropped = overlap->dropped;
  return rival->run.step_seconds < overlap->run.step_seconds ? rival : overlap;
}
