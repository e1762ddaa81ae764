// The solver proposes and the simulator judges. A *recipe* states one problem for the solver: the
// shares of each kind of time, the ops taken as recomputed, and the room to leave. Each answer is
// given just the recomputation that it needs, and is then scheduled and simulated. The tuner
// changes one part of the best recipe at a time, until it has no more ideas or has done its count
// of work.

#include "lib/search/tuner.h"

#include "lib/search/baselines.h"
#include "lib/search/bound.h"
#include "lib/search/edges.h"
#include "lib/search/recompute.h"

#include <math.h>

// Steps within this share of the shortest count as equal, and the least memory decides.
#define TIE 0.005

typedef struct {
  AsShares shares;
  const bool *recomputed;
  int64_t room_bytes; // under the limit, for prefetch and for what the solver's floor misses
  double seconds_per_byte;
} Recipe;

typedef struct {
  AsTuned tuned;
  Recipe recipe;
} Candidate;

typedef struct {
  AsSpace *space;
  const AsGraph *graph;
  const AsPlanOptions *options;
  AsArena *arena;
  const AsStretches *stretches; // NULL if the tuner does not choose what to recompute
  const bool *given;            // then it is this
  int64_t target_bytes;         // for the blocking program
  int turn, trips;              // the last time of the forward pass, and how often it comes
  int64_t work, budget;
  AsMap seen;   // choices
  AsMap usages; // a problem that has them, by what is recomputed
  AS_LIST(Candidate) fitting;
  Candidate best;        // the fastest that fits, or else the smallest
  double recipe_seconds; // of the best's own recipe, which a hint may have beaten
} Tuner;

static bool fits(const Tuner *t, const Candidate *candidate) {
  const AsMemoryUse *memory = &candidate->tuned.verdict.blocking;
  return candidate->tuned.choice && memory->peak_bytes <= t->target_bytes &&
         as_memory_fits(memory, t->options->overlap.limit_bytes);
}

static double best_seconds(const Tuner *t) {
  return fits(t, &t->best) ? t->best.tuned.verdict.step_seconds : INFINITY;
}

static double seconds_left(const Tuner *t) {
  return t->options->time_limit_seconds - (as_clock_seconds() - t->space->start_seconds);
}

// `share` of the budget, or of the time limit, may be used by now.
static bool may_go_on(const Tuner *t, double share) {
  double limit = t->options->time_limit_seconds;
  return limit > 0 ? seconds_left(t) > limit * (1 - share)
                   : (double)t->work < (double)t->budget * share;
}

static int64_t peak_of(Tuner *t, const int32_t *choice, const bool *recomputed) {
  return as_space_memory(t->space, choice, recomputed, &t->work).peak_bytes;
}

static AsVerdict judge(Tuner *t, const int32_t *choice, const bool *recomputed,
                       const AsOverlapOptions *overlap) {
  AsVerdict verdict = as_space_judge(t->space, choice, recomputed, overlap);
  t->work += verdict.work;
  return verdict;
}

static Candidate consider(Tuner *t, Candidate offered) {
  const AsVerdict *verdict = &offered.tuned.verdict;
  if (fits(t, &offered))
    *AS_PUSH(t->arena, &t->fitting) = offered;
  if (fits(t, &offered) ? verdict->step_seconds < best_seconds(t)
                        : !t->best.tuned.choice || verdict->blocking.peak_bytes <
                                                       t->best.tuned.verdict.blocking.peak_bytes)
    t->best = offered;
  if (t->options->progress)
    t->options->progress(
        t->options->progress_context,
        &(AsSolveProgress){as_clock_seconds() - t->space->start_seconds, best_seconds(t)});
  return offered;
}

static Candidate offer(Tuner *t, int32_t *choice, const bool *recomputed, const Recipe *recipe) {
  AsVerdict verdict = judge(t, choice, recomputed, &t->options->overlap);
  return consider(t, (Candidate){{choice, recomputed, verdict}, *recipe});
}

static void take_hint(Tuner *t, const AsTuned *hint, Recipe recipe) {
  if (hint->verdict.work > 0 && hint->verdict.blocking.peak_bytes <= t->target_bytes)
    consider(t, (Candidate){*hint, recipe});
  else if (hint->verdict.work == 0 && peak_of(t, hint->choice, NULL) <= t->target_bytes)
    offer(t, hint->choice, NULL, &recipe);
}

static AsLadder make_ladder(Tuner *t, const int32_t *choice) {
  t->work += 1000 * (int64_t)t->graph->op_count;
  return as_ladder_create(t->stretches, choice, t->arena);
}

// The lowest rung with a peak of at most `bytes`, or else of the top's. Peaks fall about evenly
// from rung to rung within a level, so this interpolates.
static int climb(Tuner *t, const AsLadder *ladder, const int32_t *choice, int64_t ground_peak,
                 int64_t bytes) {
  int low = 0, high = ladder->rung_count;
  int64_t low_peak = ground_peak,
          high_peak = peak_of(t, choice, as_ladder_rung(ladder, high, t->arena));
  bytes = AS_MAX(bytes, high_peak);
  while (low_peak > bytes && high - low > 1 + ladder->stretches->count / 64) {
    int per_level = ladder->stretches->count, rung;
    if (high - low > per_level)
      rung = (low / per_level + (high - low) / per_level / 2) * per_level;
    else
      rung = low +
             (int)ceil((high - low) * (double)(low_peak - bytes) / (double)(low_peak - high_peak));
    rung = AS_MIN(AS_MAX(rung, low + 1 + (high - low) / 16), high - 1 - (high - low) / 16);
    int64_t peak = peak_of(t, choice, as_ladder_rung(ladder, rung, t->arena));
    *(peak <= bytes ? &high : &low) = rung;
    *(peak <= bytes ? &high_peak : &low_peak) = peak;
  }
  return low_peak > bytes ? high : low;
}

// Offers a choice with what recomputation it needs to leave the recipe's room.
static Candidate fit(Tuner *t, int32_t *choice, const Recipe *recipe) {
  int64_t wanted = t->target_bytes - recipe->room_bytes;
  int64_t peak = t->stretches ? peak_of(t, choice, NULL) : 0;
  if (peak <= wanted || (peak <= t->target_bytes && !recipe->recomputed))
    return offer(t, choice, t->given, recipe);
  AsLadder ladder = make_ladder(t, choice);
  return offer(t, choice,
               as_ladder_rung(&ladder, climb(t, &ladder, choice, peak, wanted), t->arena), recipe);
}

static AsProblem state_problem(Tuner *t, const Recipe *recipe) {
  AsProblem problem = as_space_price(t->space, &recipe->shares);
  AsMapEntry *entry =
      as_map_insert(&t->usages, t->arena, (const void *)&recipe->recomputed, sizeof(void *), NULL);
  if (!entry->pointer) {
    entry->pointer = as_arena_copy(t->arena, &t->space->problem, 1, sizeof problem);
    if (recipe->recomputed)
      as_space_list_usages(t->space, recipe->recomputed, entry->pointer);
  }
  const AsProblem *listed = entry->pointer;
  problem.usages = listed->usages;
  problem.usage_count = listed->usage_count;
  problem.time_count = listed->time_count;
  problem.limit_bytes = AS_MAX(t->target_bytes - recipe->room_bytes, 0);
  if (recipe->seconds_per_byte > 0) {
    as_space_charge_memory(t->space, &problem, t->turn, recipe->seconds_per_byte);
    as_space_charge_memory(t->space, &problem, problem.time_count - 1,
                           recipe->seconds_per_byte / 4);
  }
  return problem;
}

// Whether the limit is passed at some time, whatever each node chooses.
static bool is_hopeless(const AsProblem *problem) {
  AsArena arena = {0};
  int64_t *changes = AS_NEW(&arena, int64_t, problem->time_count + 1), bytes = 0;
  AsMap floors = {0};
  for (int i = 0; i < problem->usage_count; i++) {
    const AsProblemUsage *usage = &problem->usages[i];
    bool added;
    AsMapEntry *least =
        as_map_insert(&floors, &arena, (const void *)&usage->bytes, sizeof(void *), &added);
    for (int s = 0; added && s < problem->nodes[usage->node].strategy_count; s++)
      least->integer = s ? AS_MIN(least->integer, usage->bytes[s]) : usage->bytes[s];
    changes[usage->start] += least->integer;
    changes[usage->end] -= least->integer;
  }
  for (int time = 0; time < problem->time_count && bytes <= problem->limit_bytes; time++)
    bytes += changes[time];
  as_arena_release(&arena);
  return bytes > problem->limit_bytes;
}

typedef struct {
  const AsSpace *space;
  const bool *recomputed;
} Measuring;

static void measure(void *context, const int32_t *choice, int64_t *bytes_by_time) {
  const Measuring *m = context;
  as_space_memory_by_time(m->space, choice, m->recomputed, bytes_by_time);
}

// A rough search sees only the floor on memory, and a thorough one asks the simulator.
static AsSolution solve(Tuner *t, const AsProblem *problem, const bool *recomputed,
                        AsEffort effort) {
  double limit = t->options->time_limit_seconds;
  // A thorough search uses all the time that it is given, and a rough one seldom does.
  double seconds =
      effort == AS_THOROUGH ? fmax(seconds_left(t) / 2, 1e-3) : fmax(seconds_left(t), limit / 8);
  AsSolveOptions options = {effort, limit > 0 ? seconds : 0, .gap = TIE,
                            .measure = effort == AS_THOROUGH ? measure : NULL,
                            .context = &(Measuring){t->space, recomputed}};
  AsSolution solution = as_solve(problem, &options, t->arena);
  t->work += solution.work + 1500 * (int64_t)problem->node_count;
  return solution;
}

static bool is_new(Tuner *t, const int32_t *choice, const Recipe *recipe) {
  int64_t key[] = {(int64_t)as_digest_bytes(AS_DIGEST_SEED, (const char *)choice,
                                            t->space->nodes.count * sizeof *choice),
                   recipe->room_bytes, recipe->recomputed != NULL};
  bool added;
  as_map_insert(&t->seen, t->arena, key, sizeof key, &added);
  return added;
}

// Returns the step of the recipe's plan, or INFINITY if it gives nothing new that fits.
static double cook(Tuner *t, Recipe recipe, AsEffort effort) {
  for (int attempt = 0; attempt < 3; attempt++) {
    AsProblem problem = state_problem(t, &recipe);
    if (is_hopeless(&problem))
      return INFINITY;
    AsSolution solution = solve(t, &problem, recipe.recomputed, effort);
    if (solution.status == AS_SOLVE_FORBIDDEN || !is_new(t, solution.choice, &recipe))
      return INFINITY;
    Candidate candidate = fit(t, solution.choice, &recipe);
    if (fits(t, &candidate))
      return candidate.tuned.verdict.step_seconds;
    if (solution.status != AS_SOLVE_FITS)
      return INFINITY;
    int64_t missed = candidate.tuned.verdict.blocking.peak_bytes - solution.peak_bytes;
    recipe.room_bytes = AS_MAX(recipe.room_bytes + recipe.room_bytes / 2, missed + missed / 4);
  }
  return INFINITY;
}

// Whether a lane is so busy that the stream would stand still for half the step, whatever hides.
static bool is_starved(const Tuner *t, const AsVerdict *verdict) {
  return fmax(verdict->lane_seconds[0], verdict->lane_seconds[1]) >
         2.5 * as_graph_ideal_seconds(t->graph);
}

// Whether the limit has cost so much, if anything fits, that a level of recomputation is worth more
// than the budget of work. The first is cheap, and often gains most. A time limit still holds.
static bool is_far_off(const Tuner *t, const AsTuned *unlimited, bool is_first) {
  return isinf(best_seconds(t)) ||
         (t->options->time_limit_seconds <= 0 &&
          best_seconds(t) > (is_first ? 1.03 : 1.25) * unlimited->verdict.step_seconds);
}

// Tries each way to fit: by placements alone, and with ever more recomputed.
static void vary_recomputation(Tuner *t, const AsTuned *unlimited, Recipe recipe) {
  recipe.room_bytes =
      AS_MIN(t->target_bytes / 16,
             AS_MAX(unlimited->verdict.peak_bytes - unlimited->verdict.blocking.peak_bytes,
                    t->target_bytes / 64));
  double last = cook(t, recipe, AS_ROUGH);
  if (!t->stretches || last <= unlimited->verdict.step_seconds * (1 + TIE))
    return;
  AsLadder ladder = make_ladder(t, t->best.tuned.choice ? t->best.tuned.choice : unlimited->choice);
  static const int levels[] = {1, 3, 4, AS_LADDER_LEVELS - 1};
  // A stream that is starved can recompute everything at no cost.
  int first = isfinite(last) && is_starved(t, &t->best.tuned.verdict) ? AS_COUNT(levels) - 1 : 0;
  for (int i = first;
       i < AS_COUNT(levels) && (is_far_off(t, unlimited, i == 0) || may_go_on(t, 0.5)); i++) {
    recipe.recomputed = ladder.levels[levels[i]];
    // Memory that the plan leaves free saves recomputation, so it has that price.
    recipe.seconds_per_byte =
        first ? 0 : as_ladder_seconds_per_byte(t->graph->machine, levels[i] - 1) * t->trips;
    for (AsEdgeKind kind = AS_EDGE_TIGHT; first && kind <= AS_EDGE_LOOSE; kind++)
      as_shares_set(&recipe.shares, kind, 2); // the forward pass's traffic comes again
    double seconds = cook(t, recipe, AS_ROUGH);
    if (seconds > last)
      return;
    last = seconds;
  }
}

// Recipes compete among themselves, so that they can work their way up to a hint and past it.
static bool try_recipe(Tuner *t, Recipe recipe) {
  double seconds = may_go_on(t, 0.75) ? cook(t, recipe, AS_ROUGH) : INFINITY;
  if (seconds >= t->recipe_seconds * (1 - TIE / 4))
    return false;
  t->recipe_seconds = seconds;
  t->best.recipe = recipe;
  return true;
}

// Where the network is full, time on it is worth more than any other. This try comes on top of the
// budget, so that it displaces none.
static void spare_network(Tuner *t) {
  if (t->best.tuned.verdict.lane_seconds[true] < AS_FULL_LANE * best_seconds(t))
    return;
  Recipe recipe = t->best.recipe;
  float rest = recipe.shares.kernels = 0.5F;
  for (AsEdgeKind kind = 0; kind < AS_EDGE_NARROW; kind++)
    recipe.shares.edges[kind] = (AsRouteTime){{rest, 1}, {rest, 1}, rest, rest};
  int64_t work = t->work;
  try_recipe(t, recipe);
  t->work = work;
}

enum { NEAR = 1, FAR = 2, DELAYS = 4 };

// Scales some parts of the shares of some kinds of edge. Returns whether that shortened the step.
static bool try_shares(Tuner *t, unsigned kinds, unsigned parts, double factor) {
  Recipe recipe = t->best.recipe;
  const double *hidden = t->graph->machine->hidden_share;
  bool has_network =
      t->graph->machine->crosses_network[as_mesh_wide_axes(&t->graph->machine->mesh)];
  bool changed = false;
  for (AsEdgeKind kind = 0; kind < AS_EDGE_KIND_COUNT; kind++) {
    AsRouteTime *edge = &recipe.shares.edges[kind];
    float *shares[] = {&edge->traffic[0], &edge->traffic[1], &edge->latency[0], &edge->latency[1]};
    for (int part = 0; part < AS_COUNT(shares); part++) {
      bool is_delay = part >= 2, is_far = part % 2;
      if (!(kinds >> kind & 1) || !(parts & (is_delay ? DELAYS : 1u << part)) ||
          (is_far && !has_network))
        continue;
      float next =
          (float)fmin(1, fmax(is_delay ? 0.02 : hidden[part] + 0.01, *shares[part] * factor));
      changed |= fabsf(next - *shares[part]) > 0.03F;
      *shares[part] = next;
    }
  }
  return changed && try_recipe(t, recipe);
}

static void vary_shares(Tuner *t) {
  enum {
    GATHERS = 1 << AS_EDGE_PARAMETER,
    SUMS = 1 << AS_EDGE_GRADIENT,
    STATE = GATHERS | SUMS,
    LOOSE = 1 << AS_EDGE_SPLIT | 1 << AS_EDGE_LOOSE,
    COVERED = 1 << AS_EDGE_COVERED
  };
  static const struct {
    unsigned kinds, parts;
    double factor;
  } moves[] = {
      {STATE, NEAR | FAR | DELAYS, 0.1},
      {STATE, NEAR | DELAYS, 0.2},
      {LOOSE | COVERED, NEAR | DELAYS, 0.4},
      {STATE, FAR, 0.5},
      {STATE, FAR, 2},
      {STATE, NEAR, 3},
      {LOOSE, NEAR | FAR | DELAYS, 0.4},
      {COVERED, NEAR | FAR | DELAYS, 2},
      {COVERED, NEAR | FAR | DELAYS, 0.4},
      {STATE, NEAR | FAR | DELAYS, 10},
      {STATE, DELAYS, 4},
      {GATHERS, NEAR | FAR | DELAYS, 3},
      {SUMS, NEAR | FAR | DELAYS, 3},
      {GATHERS, NEAR | FAR | DELAYS, 0.3},
      {SUMS, NEAR | FAR | DELAYS, 0.3},
  };
  for (int i = 0, failures = 0; failures < AS_COUNT(moves); i = (i + 1) % AS_COUNT(moves))
    failures = try_shares(t, moves[i].kinds, moves[i].parts, moves[i].factor) ? 0 : failures + 1;
}

// Offers the best plan with another strategy for a parameter, and for all that are like it.
static void try_storage(Tuner *t, int argument, int strategy) {
  const AsSpace *space = t->space;
  Candidate best = t->best;
  AsPort port = as_space_made(space, argument);
  if (best.tuned.choice[port.node] == strategy || !may_go_on(t, 0.85))
    return;
  int32_t *choice =
      as_arena_copy(t->arena, best.tuned.choice, (size_t)space->nodes.count, sizeof *choice);
  for (int other = argument; other < t->graph->argument_count; other++)
    if (t->graph->values[other].layouts == t->graph->values[argument].layouts &&
        as_space_made(space, other).layouts == port.layouts)
      choice[as_space_made(space, other).node] = strategy;
  if (isfinite(as_problem_cost(&space->problem, choice)) && is_new(t, choice, &best.recipe))
    offer(t, choice, best.tuned.recomputed, &best.recipe);
}

// The solver cannot see which gathers would share a bucket, or have nothing before them to hide
// behind. So each sort of large parameter is also tried whole, and fully sharded.
static void vary_storage(Tuner *t) {
  const AsGraph *graph = t->graph;
  AsMap sorts = {0};
  for (int i = 0; i < graph->argument_count; i++) {
    AsLayouts *layouts = graph->values[i].layouts;
    if (graph->arguments[i].role != AS_PARAMETER || layouts->shape.rank < 2)
      continue;
    const void *key[] = {layouts, as_space_made(t->space, i).layouts};
    bool added;
    as_map_insert(&sorts, t->arena, (const void *)key, sizeof key, &added);
    if (!added)
      continue;
    try_storage(t, i, 0);
    try_storage(t, i, as_space_full_shard(t->space, i, true));
  }
}

static void vary_room(Tuner *t) {
  Recipe recipe = t->best.recipe;
  const AsVerdict *verdict = &t->best.tuned.verdict;
  if (verdict->peak_bytes < t->target_bytes - t->target_bytes / 8)
    return;
  recipe.room_bytes = AS_MAX(recipe.room_bytes * 3, t->target_bytes / 32);
  if (may_go_on(t, 0.85))
    cook(t, recipe, AS_ROUGH);
}

static const Candidate *find_leanest(const Tuner *t) {
  const Candidate *leanest = &t->best;
  for (const Candidate *each = t->fitting.items; each < t->fitting.items + t->fitting.count; each++)
    if (each->tuned.verdict.step_seconds <= best_seconds(t) * (1 + TIE) &&
        each->tuned.verdict.peak_bytes < leanest->tuned.verdict.peak_bytes)
      leanest = each;
  return leanest;
}

// Puts a rising price on memory, as long as that costs next to no time.
static void economize(Tuner *t) {
  Recipe recipe = t->best.recipe;
  recipe.seconds_per_byte =
      fmax(recipe.seconds_per_byte / 2,
           TIE * best_seconds(t) / (double)(t->best.tuned.verdict.peak_bytes + 1));
  for (int i = 0; i < 4 && (i == 0 || may_go_on(t, 1)); i++) {
    recipe.seconds_per_byte *= 4;
    double seconds = cook(t, recipe, AS_ROUGH);
    if (isfinite(seconds) && seconds > best_seconds(t) * (1 + TIE))
      break;
  }
  Candidate lean = *find_leanest(t);
  if (!t->stretches || lean.tuned.recomputed)
    return;
  double spare = best_seconds(t) * (1 + TIE) - lean.tuned.verdict.step_seconds;
  AsLadder ladder = make_ladder(t, lean.tuned.choice);
  int rung = as_ladder_reach(&ladder, spare * 0.9);
  const bool *recomputed = as_ladder_rung(&ladder, rung, t->arena);
  if (rung > 0 && (double)peak_of(t, lean.tuned.choice, recomputed) <
                      0.98 * (double)lean.tuned.verdict.blocking.peak_bytes)
    offer(t, lean.tuned.choice, recomputed, &lean.recipe);
}

// Looks for the smallest peak without reading the limit, so that this peak, given back as the
// limit, is found again.
static void squeeze(Tuner *t, const int32_t *unlimited, Recipe recipe) {
  if (t->stretches)
    recipe.recomputed = make_ladder(t, unlimited).levels[AS_LADDER_LEVELS - 1];
  AsProblem problem = state_problem(t, &recipe);
  problem.limit_bytes = 0;
  int32_t *choice = solve(t, &problem, recipe.recomputed, AS_THOROUGH).choice;
  if (isfinite(as_problem_cost(&problem, choice)))
    offer(t, choice, recipe.recomputed, &recipe);
}

// By what factor the activations of the plan that has no limit are too many.
static double find_crowding(const Tuner *t, const AsTuned *unlimited) {
  if (best_seconds(t) <= unlimited->verdict.step_seconds * 1.02)
    return 0;
  const AsMemoryUse *wanted = &unlimited->verdict.blocking, *had = &t->best.tuned.verdict.blocking;
  int64_t rest = wanted->peak_bytes - wanted->bytes[AS_MEMORY_ACTIVATIONS];
  if (rest >= t->target_bytes && best_seconds(t) > 50 * t->best.tuned.verdict.recomputed_seconds &&
      fits(t, &t->best))
    return 0;
  if (rest >= t->target_bytes)
    rest = had->bytes[AS_MEMORY_PARAMETERS] + had->bytes[AS_MEMORY_GRADIENTS] +
           had->bytes[AS_MEMORY_OPTIMIZER];
  return fmax(2, (double)wanted->bytes[AS_MEMORY_ACTIVATIONS] /
                     fmax((double)(t->target_bytes - rest), (double)t->target_bytes / 4));
}

// Gives up the reserve, and then the room for what the caller holds, only if no plan fits beside
// them.
static void insist(Tuner *t, const int32_t *unlimited, Recipe recipe) {
  int64_t limit = t->options->overlap.limit_bytes,
          caller_bytes = t->best.tuned.verdict.blocking.caller_bytes;
  const int64_t targets[] = {t->target_bytes, limit,
                             limit + AS_MIN(caller_bytes, AS_NO_LIMIT - limit)};
  squeeze(t, unlimited, recipe);
  for (int i = 0; i < AS_COUNT(targets) && !fits(t, &t->best); i++)
    t->target_bytes = targets[i];
  if (fits(t, &t->best))
    cook(t, t->best.recipe, AS_THOROUGH);
}

AsTuned as_space_tune(AsSpace *space, const AsPlanOptions *options, const AsTuned *hints,
                      int hint_count) {
  const AsGraph *graph = space->graph;
  Tuner t = {space,
             graph,
             options,
             space->arena,
             .target_bytes = AS_MAX(options->overlap.limit_bytes - options->reserve_bytes, 1),
             .budget =
                 (200000000 + 50000 * (int64_t)graph->op_count) / (options->is_trial ? 8 : 1)};
  t.turn = as_graph_turn(graph);
  t.trips = t.turn ? as_loop_trips(graph->ops[t.turn - 1].loop) : 1;
  if (options->saved)
    t.given = as_space_check_recomputed(space, options->saved->recomputed, t.arena);
  else if (options->may_recompute)
    t.stretches = as_space_find_stretches(space, t.arena);

  Recipe recipe = {as_space_usual_shares(space), t.given};
  AsProblem problem = state_problem(&t, &recipe);
  problem.limit_bytes = AS_NO_LIMIT;
  problem.usage_count = 0;
  AsSolution first = solve(&t, &problem, NULL, AS_ROUGH);
  if (first.status == AS_SOLVE_FORBIDDEN)
    first = solve(&t, &problem, NULL, AS_THOROUGH);
  AsTuned unlimited = {first.choice, t.given};
  if (first.status == AS_SOLVE_FORBIDDEN)
    return unlimited;
  AsOverlapOptions roomy = options->overlap;
  roomy.limit_bytes = AS_NO_LIMIT;
  unlimited.verdict = judge(&t, first.choice, t.given, &roomy);
  if (unlimited.verdict.blocking.peak_bytes <= t.target_bytes && is_new(&t, first.choice, &recipe))
    offer(&t, first.choice, t.given, &recipe);
  if (is_starved(&t, &unlimited.verdict)) {
    as_shares_set(&recipe.shares, AS_EDGE_COVERED, 1);
    if (unlimited.verdict.peak_bytes <= t.target_bytes)
      cook(&t, recipe, AS_ROUGH);
  }
  if (unlimited.verdict.peak_bytes > t.target_bytes)
    vary_recomputation(&t, &unlimited, recipe);
  t.recipe_seconds = best_seconds(&t);
  for (int i = 0; i < hint_count; i++)
    if (hints[i].choice)
      take_hint(&t, &hints[i], fits(&t, &t.best) ? t.best.recipe : recipe);
  if (!t.best.tuned.choice)
    t.best = (Candidate){unlimited, recipe};
  if (!fits(&t, &t.best) && !options->may_give_up)
    insist(&t, first.choice, recipe);
  if (fits(&t, &t.best)) {
    t.recipe_seconds = isinf(t.recipe_seconds) ? best_seconds(&t) : t.recipe_seconds;
    spare_network(&t);
    vary_shares(&t);
    vary_room(&t);
    vary_storage(&t);
    if (may_go_on(&t, 0.3))
      cook(&t, t.best.recipe, AS_THOROUGH);
    if (!options->is_trial)
      economize(&t);
  }
  AsTuned tuned = find_leanest(&t)->tuned;
  tuned.crowding = find_crowding(&t, &unlimited);
  return tuned;
}
