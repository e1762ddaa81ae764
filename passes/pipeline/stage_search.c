// The search starts from a guess: microbatches of one row for each rank of the outermost other
// axis, unless ops would then be short beside their dispatch, and the count of stages that promises
// most. It then changes one of the three choices at a time, for as long as the step gets shorter.
// Quick searches cannot tell close schedules apart, so those end in a play-off of full ones.
// For a large function, a trial of a mesh ends as soon as a plan fits.

#include "passes/pipeline/stage_search.h"

#include "lib/search/bound.h"
#include "lib/support/random.h"
#include "passes/microbatch/microbatch.h"
#include "passes/pipeline/trial.h"
#include "passes/stage/stage.h"

#include <math.h>

// A change must make the step this much shorter.
#define LEAST_GAIN 1.005
// More stages must gain this much. Each send ties one rank's pace to another's, and real ranks are
// less even than simulated ones.
#define LEAST_DEPTH_GAIN 1.01

// A choice whose guess is this many times another's waits until that one has been tried.
#define FAR_BEHIND 1.2
// A quick search may miss the step of a full one by this factor.
#define TRIAL_ERROR 1.04

enum { MOST_DEPTH = 8, MOST_RANDOM_MICROBATCHES = 6, MANY_OPS = 2000 };

typedef struct {
  int microbatches, depth; // the stages of one rank
  int splits;              // whether the gradients of weights are put off
} Choice;

typedef struct {
  AsPass *pass;
  AsFunction *function;
  AsPlanOptions options; // of a trial
  AsChain chain;
  int ranks;
  int64_t batch;               // 0 if it cannot be cut
  Choice least, most;          // that the settings allow, less the microbatches that have lost
  AsCuts given;                // by the parameters' pins
  AsCuts balanced[MOST_DEPTH]; // the last that were asked for, by depth modulo that
  AsMap trials;                // their plans, by choice
  Choice best;
  AsPlan figures; // of the best
} Search;

static bool read_settings(Search *s, int microbatches) {
  AsPass *pass = s->pass;
  MlirAttribute stages = as_op_get(pass->module, AS_SETTING_STAGES);
  int schedule = as_schedule_find(
      as_attribute_string(as_op_get(pass->module, AS_SETTING_SCHEDULE), &pass->arena));
  int64_t count = as_attribute_integer(stages, 0);
  int blocks = as_chain_count_narrows(&s->chain) + 1;
  s->least = (Choice){1, 1 + (schedule == AS_INTERLEAVED), schedule == AS_ZERO_BUBBLE};
  s->most = (Choice){(int)AS_MIN(AS_MAX(s->batch, 1), AS_MAX_STAGE_TRIPS / s->ranks / MOST_DEPTH),
                     schedule == AS_1F1B ? 1 : AS_MIN(blocks / s->ranks, MOST_DEPTH),
                     schedule == AS_ZERO_BUBBLE || schedule == AS_NONE};
  s->most.depth = AS_MAX(s->most.depth, s->least.depth);
  if (microbatches)
    s->least.microbatches = s->most.microbatches = microbatches;
  if (count < 0 || count % s->ranks != 0 ||
      AS_MAX(count, s->ranks * s->least.depth) > AS_MAX_STAGES)
    as_diag_error(pass->diag, "--stages",
                  "expected a multiple of the pipeline's %d ranks, up to %d", s->ranks,
                  AS_MAX_STAGES);
  else if (count && schedule == (count == s->ranks ? AS_INTERLEAVED : AS_1F1B))
    as_diag_error(pass->diag, "--schedule", "%s gives each rank %s, which --stages does not",
                  as_schedule_names[schedule],
                  schedule == AS_1F1B ? "one stage" : "several stages");
  else if (count)
    s->least.depth = s->most.depth = (int)count / s->ranks;
  if (pass->diag->status != AS_OK)
    pass->diag->status = AS_BAD_USAGE;
  s->most.depth = AS_MIN(s->most.depth, AS_MAX_STAGES / s->ranks);
  return pass->diag->status == AS_OK;
}

// Parameters that are placed already stay where they are, so the stages follow them.
static void follow_parameters(Search *s) {
  const AsSignature *signature = &s->function->signature;
  bool *settled = AS_NEW(&s->pass->arena, bool, signature->counts[AS_ARGUMENT]);
  for (int i = 0; i < signature->counts[AS_ARGUMENT]; i++)
    settled[i] = signature->slots[AS_ARGUMENT][i].has_stage;
  s->given = as_chain_follow(&s->chain, s->ranks, settled);
  if (s->given.count > 0)
    s->least.depth = s->most.depth = (s->given.count + 1) / s->ranks;
}

// There are none if the chain is too short.
static AsCuts find_cuts(Search *s, int depth) {
  AsCuts *cuts = s->given.count > 0 ? &s->given : &s->balanced[depth % MOST_DEPTH];
  if (cuts->count != depth * s->ranks - 1)
    *cuts = as_chain_balance(&s->chain, depth * s->ranks);
  return *cuts;
}

// All that a trial needs of the search.
typedef struct {
  const AsChain *chain;
  int stage_count;
  AsStageCut stages;
} Cutting;

static Cutting describe(Search *s, Choice choice) {
  AsScheduleKind schedule = choice.splits      ? AS_ZERO_BUBBLE
                            : choice.depth > 1 ? AS_INTERLEAVED
                                               : AS_1F1B;
  return (Cutting){&s->chain,
                   choice.depth * s->ranks,
                   {find_cuts(s, choice.depth), schedule, choice.microbatches}};
}

static bool cut(const void *context, AsPass *pass, AsFunction *function) {
  const Cutting *cutting = context;
  if (cutting->stages.cuts.count > 0)
    return as_function_cut_stages(pass, function, cutting->chain, &cutting->stages);
  as_diag_error(pass->diag, as_op_place(function->op, &pass->arena),
                "cannot cut this function into %d stages: too few of its ops depend on parameters",
                cutting->stage_count);
  as_diag_hint(pass->diag, "use a shorter pipeline, and mark parameters with " AS_ATTR_ROLE);
  return false;
}

static bool is_allowed(const Search *s, Choice c) {
  return c.microbatches >= s->least.microbatches && c.microbatches <= s->most.microbatches &&
         c.depth >= s->least.depth && c.depth <= s->most.depth && c.splits >= s->least.splits &&
         c.splits <= s->most.splits;
}

enum { MOST_OFFERED = 2 };

typedef struct {
  const Search *search;
  int count;
  Choice choices[MOST_OFFERED];
  Cutting cuttings[MOST_OFFERED];
  AsPlan *plans[MOST_OFFERED];
} Offer;

static void try_choice(void *offer, int index, const AsHost *host) {
  Offer *o = offer;
  const Search *s = o->search;
  *o->plans[index] = as_function_try_cut(host, s->pass->module, s->function, cut,
                                         &o->cuttings[index], &s->options);
}

// INFINITY if there cannot be so many stages and microbatches.
static double guess_step(Search *s, int microbatches, int depth) {
  if ((int64_t)microbatches * depth * s->ranks > AS_MAX_STAGE_TRIPS)
    return INFINITY;
  AsCuts cuts = find_cuts(s, depth);
  return cuts.count > 0 ? as_cuts_guess_step(&cuts, &s->chain, microbatches) : INFINITY;
}

// Whether a choice is allowed and new, and its bubble alone does not rule it out.
static bool is_worth_trying(Search *s, Choice choice) {
  if (!is_allowed(s, choice) || as_map_find(&s->trials, &choice, sizeof choice))
    return false;
  if (choice.microbatches > s->best.microbatches || choice.splits)
    return true;
  double seconds = s->figures.fits
                       ? s->figures.step_seconds
                       : FAR_BEHIND * guess_step(s, s->best.microbatches, s->best.depth);
  return guess_step(s, choice.microbatches, choice.depth) <= seconds;
}

static bool beats_best(const Search *s, Choice choice, const AsPlan *plan) {
  const AsPlan *best = &s->figures;
  int deeper = choice.depth - s->best.depth;
  double gain = deeper == 0 ? LEAST_GAIN : deeper > 0 ? LEAST_DEPTH_GAIN : 1 / LEAST_DEPTH_GAIN;
  return plan->fits ? !best->fits || plan->step_seconds * gain < best->step_seconds
                    : plan->legal && !best->fits &&
                          (!best->legal || plan->memory.peak_bytes < best->memory.peak_bytes);
}

static bool is_close(const Search *s, const AsPlan *plan) {
  return plan->fits && plan->step_seconds <= s->figures.step_seconds * TRIAL_ERROR;
}

// Tries the first two of these choices that are worth it. Returns whether there were any.
static bool offer(Search *s, const Choice *choices, int count) {
  Offer o = {s};
  for (int i = 0; i < count && o.count < MOST_OFFERED; i++)
    if (is_worth_trying(s, choices[i])) {
      o.plans[o.count] = AS_NEW(&s->pass->arena, AsPlan, 1);
      as_map_insert(&s->trials, &s->pass->arena, &choices[i], sizeof(Choice), NULL)->pointer =
          o.plans[o.count];
      o.cuttings[o.count] = describe(s, choices[i]);
      o.choices[o.count++] = choices[i];
    }
  as_trials_run(s->pass->host, o.count, try_choice, &o);
  for (int i = 0; i < o.count; i++) {
    const AsPlan *plan = o.plans[i];
    if (beats_best(s, o.choices[i], plan)) {
      s->best = o.choices[i];
      s->figures = *plan;
    } else if (s->figures.fits && o.choices[i].microbatches > s->best.microbatches) {
      s->most.microbatches = o.choices[i].microbatches - 1;
    } else if (s->figures.fits && o.choices[i].microbatches < s->best.microbatches &&
               !is_close(s, plan)) {
      s->least.microbatches = o.choices[i].microbatches + 1;
    }
  }
  return o.count > 0;
}

// The nearest count that divides the batch, from `count` on in the direction of `step`.
static int find_divisor(const Search *s, int count, int step) {
  while (count > 1 && count < s->batch && s->batch % count != 0)
    count += step;
  return count;
}

// The count of microbatches at which an op takes some times its dispatch, on average.
static double count_efficient(const Search *s) {
  const AsGraph *graph = &s->function->graph;
  const double dispatches = 12;
  int count = 1;
  for (int i = 0; i < graph->op_count; i++)
    count += graph->ops[i].rule->effect == AS_COMPUTES;
  return as_graph_ideal_seconds(graph) * s->ranks / count /
         (dispatches * graph->machine->cluster.op_us * 1e-6);
}

// Of the depths from `least` to `most`, the one whose stages promise the shortest step. Some counts
// of stages divide a model's blocks much more evenly than their neighbours.
static int guess_depth(Search *s, int microbatches, int least, int most) {
  int best = least;
  double best_seconds = INFINITY;
  for (int depth = AS_MAX(least, s->least.depth);
       microbatches > 1 && least < most && depth <= AS_MIN(most, s->most.depth); depth++) {
    double seconds = guess_step(s, microbatches, depth) * pow(LEAST_DEPTH_GAIN, log2(depth));
    best = seconds < best_seconds ? depth : best;
    best_seconds = fmin(best_seconds, seconds);
  }
  return best;
}

static Choice guess(Search *s) {
  const AsMesh *mesh = &s->pass->machine->mesh;
  AsAxes wide = as_mesh_wide_axes(mesh);
  int64_t rows = s->batch / as_mesh_group_size(mesh, wide & -wide);
  rows = (int64_t)fmin((double)rows, count_efficient(s));
  int wanted = (int)AS_MIN(AS_MAX(rows, s->ranks), s->most.microbatches);
  Choice choice = {AS_MAX(find_divisor(s, wanted, -1), s->least.microbatches), 1, s->least.splits};
  choice.depth = guess_depth(s, choice.microbatches, s->least.depth, s->most.depth);
  return choice;
}

static Choice with_microbatches(const Search *s, double factor) {
  int count = find_divisor(s, (int)(s->best.microbatches * factor), factor > 1 ? 1 : -1);
  return (Choice){count, count > 1 ? s->best.depth : s->least.depth, s->best.splits};
}

// About twice the depth, or half.
static Choice with_depth(Search *s, bool more) {
  Choice choice = s->best;
  int depth = choice.depth;
  choice.depth = more ? guess_depth(s, choice.microbatches, (3 * depth + 1) / 2, 2 * depth)
                      : guess_depth(s, choice.microbatches, depth / 2, 2 * depth / 3);
  return choice;
}

static Choice with_other_schedule(const Search *s) {
  return (Choice){s->best.microbatches, s->best.depth, !s->best.splits};
}

// Tries two neighbours of the best choice. Returns whether any was left.
static bool vary(Search *s) {
  Choice choices[] = {with_microbatches(s, 0.5), with_microbatches(s, 2),    with_other_schedule(s),
                      with_depth(s, true),       with_microbatches(s, 0.25), with_depth(s, false)};
  return offer(s, choices, s->best.microbatches == 1 ? 2 : AS_COUNT(choices));
}

static void choose(Search *s, bool is_trial) {
  s->best = guess(s);
  if (!is_trial && memcmp(&s->least, &s->most, sizeof s->least) == 0)
    return;
  offer(s, (Choice[]){s->best, with_microbatches(s, 0.5), with_microbatches(s, 2)},
        is_trial ? 1 : 3);
  while (!s->figures.fits && offer(s, (Choice[]){with_microbatches(s, 2)}, 1))
    continue;
  if ((is_trial && s->function->graph.op_count > MANY_OPS) || s->most.microbatches == 1)
    return;
  while (vary(s))
    continue;
}

// The full search of the function itself, and beside it that of a copy with the other schedule.
typedef struct {
  Search *search;
  const AsPlanOptions *options;
  AsFunction uncut;
  Cutting cuttings[2];
  AsPlan plans[2];
  bool is_cut;
} Final;

static void search_fully(void *final, int index, const AsHost *host) {
  Final *f = final;
  AsPass *pass = f->search->pass;
  if (index > 0) {
    AsPlanOptions options = *f->options;
    options.may_give_up = true;
    options.wants_saved = false;
    f->plans[1] =
        as_function_try_cut(host, pass->module, &f->uncut, cut, &f->cuttings[1], &options);
    return;
  }
  const AsHost *own = pass->host;
  pass->host = host;
  f->is_cut = cut(f->cuttings, pass, f->search->function);
  if (f->is_cut)
    f->plans[0] = as_pass_search(pass, &f->search->function->graph, f->options);
  pass->host = own;
}

// Returns whether the other schedule has won. The function is then as it was before its cut.
static bool play_off(Final *f) {
  Search *s = f->search;
  f->uncut.op = mlirOperationClone(s->function->op);
  f->cuttings[1] = describe(s, with_other_schedule(s));
  as_trials_run(s->pass->host, 2, search_fully, f);
  s->figures = f->plans[0];
  bool wins = f->is_cut && f->plans[1].fits && beats_best(s, s->best, &f->plans[1]);
  if (wins)
    as_op_restore(s->function->op, f->uncut.op);
  else
    mlirOperationDestroy(f->uncut.op);
  return wins;
}

static bool finish(AsPlan *plan, Search *s, Cutting cutting, const AsPlanOptions *options) {
  Final f = {s, options, .cuttings = {cutting}};
  Choice other = with_other_schedule(s);
  const AsMapEntry *trial = as_map_find(&s->trials, &other, sizeof other);
  if (options->is_trial || !trial || !is_close(s, trial->pointer)) {
    search_fully(&f, 0, s->pass->host);
  } else if (play_off(&f)) {
    if (!as_function_read(s->function, s->pass, s->function->op))
      return false;
    f.cuttings[0] = f.cuttings[1];
    search_fully(&f, 0, s->pass->host);
  }
  *plan = f.plans[0];
  return f.is_cut;
}

static int draw_between(uint64_t *seed, int least, int most) {
  return least + as_random_below(seed, AS_MAX(most, least) - least + 1);
}

bool as_function_search_stages(AsPlan *plan, AsPass *pass, AsFunction *function, int microbatches,
                               const AsPlanOptions *options) {
  const AsMesh *mesh = &pass->machine->mesh;
  Search s = {pass, function, as_trial_options(options, 8),
              .ranks = as_mesh_group_size(mesh, mesh->pipeline),
              as_function_batch_size(pass, function)};
  if (!as_function_find_chain(&s.chain, pass, function) || !read_settings(&s, microbatches))
    return false;
  follow_parameters(&s);
  uint64_t seed = options->seed;
  if (options->random) {
    s.best.microbatches = draw_between(&seed, s.least.microbatches,
                                       AS_MIN(s.most.microbatches, MOST_RANDOM_MICROBATCHES));
    s.best.depth = draw_between(&seed, s.least.depth, AS_MIN(s.most.depth, 3));
    s.best.splits = draw_between(&seed, s.least.splits, s.most.splits);
  } else {
    choose(&s, options->is_trial);
  }
  if (options->is_trial && s.figures.legal && (s.figures.fits || options->may_give_up)) {
    *plan = s.figures;
    return true;
  }
  double bound_seconds = as_graph_ideal_seconds(&function->graph);
  Cutting cutting = describe(&s, s.best);
  if (options->random && s.given.count == 0)
    cutting.stages.cuts = as_chain_draw(&s.chain, cutting.stage_count, &seed);
  if (!finish(plan, &s, cutting, options))
    return false;
  plan->bound_seconds = bound_seconds;
  return true;
}
