// The counts tried divide the batch, each at least twice the last. The search starts where the
// activations should just fit, or at the count that suits a like mesh, and walks on in the
// direction in which the step gets shorter. A trial of a mesh ends at that count if it does well.

#include "passes/pipeline/microbatch_search.h"

#include "lib/search/bound.h"
#include "passes/analysis/loops.h"
#include "passes/microbatch/microbatch.h"
#include "passes/pipeline/trial.h"

#include <math.h>

// A cut must make the step this much shorter to be worth its complexity.
#define LEAST_GAIN 1.02
// A cut that takes this many times as long as the whole may be moving all the weights for each
// microbatch. Then the fewest that fit can be faster, though the counts between are not.
#define SUSPECT 1.5
// A count that suits a like mesh may not suit this one, if its step is this many times the
// kernels'.
#define FAR_OFF 2

enum { MOST_COUNTS = 32 };

typedef struct {
  AsPass *pass;
  const AsFunction *function;
  AsPlanOptions options;
  int length, counts[MOST_COUNTS];
  AsPlan trials[MOST_COUNTS]; // just their figures
  bool tried[MOST_COUNTS];
} Counts;

static void list_counts(Counts *c, int64_t batch) {
  for (int count = 2; count <= AS_MIN(batch, AS_MAX_TRIPS); count++)
    if (batch % count == 0 && (!c->length || count >= 2 * c->counts[c->length - 1]))
      c->counts[c->length++] = count;
}

static bool cut(const void *count, AsPass *pass, AsFunction *function) {
  return as_function_cut(pass, function, *(const int *)count) &&
         as_function_read(function, pass, function->op);
}

static AsPlan try_count(const Counts *c, int index, const AsHost *host) {
  AsPlan plan =
      as_function_try_cut(host, c->pass->module, c->function, cut, &c->counts[index], &c->options);
  plan.microbatches = c->counts[index];
  return plan;
}

typedef struct {
  Counts *counts;
  int indices[2];
} Pair;

static void try_one_of(void *pair, int index, const AsHost *host) {
  const Pair *p = pair;
  p->counts->trials[p->indices[index]] = try_count(p->counts, p->indices[index], host);
  p->counts->tried[p->indices[index]] = true;
}

static bool is_untried(const Counts *c, int index) {
  return index >= 0 && index < c->length && !c->tried[index];
}

// A core that is free meanwhile tries the count at `next`, which may be asked for later.
static double seconds_at(Counts *c, int index, int next) {
  if (index < 0 || index >= c->length)
    return INFINITY;
  const AsHost *host = c->pass->host;
  if (!c->tried[index])
    as_trials_run(host, 1 + (is_untried(c, next) && !host->ir_lock), try_one_of,
                  &(Pair){c, {index, next}});
  return c->trials[index].fits ? c->trials[index].step_seconds : INFINITY;
}

static int index_of(const Counts *c, double count) {
  int index = 0;
  while (index + 1 < c->length && c->counts[index] < count)
    index++;
  return index;
}

// The first index from `at` on that fits, or else the last.
static int find_fit(Counts *c, int at) {
  while (isinf(seconds_at(c, at, at - 1)) && at < c->length - 1)
    at = AS_MAX(at + 1, index_of(c, c->counts[at] * c->trials[at].crowding / 2));
  return at;
}

// Returns the index of the best count found, which may not fit.
static int walk(Counts *c, int first) {
  int start = find_fit(c, first), at = start;
  while (seconds_at(c, at - 1, at - 2) < seconds_at(c, at, AS_NONE))
    at--;
  while (at >= start && c->trials[at].crowding > 0 &&
         seconds_at(c, at + 1, at + 2) < seconds_at(c, at, AS_NONE) / 1.005)
    at++;
  return at;
}

static bool cut_and_search(AsPlan *plan, AsPass *pass, AsFunction *function, int count,
                           AsPlanOptions options) {
  double bound_seconds = plan->bound_seconds;
  if (!cut(&count, pass, function))
    return false;
  options.wants_bound = false;
  *plan = as_pass_search(pass, &function->graph, &options);
  plan->bound_seconds = bound_seconds;
  return true;
}

// Such a function is a call of a model in someone's script, and is cut only if it must be.
static bool takes_tangents(const AsGraph *graph) {
  for (int i = 0; i < graph->argument_count; i++)
    if (graph->arguments[i].role == AS_TANGENT)
      return true;
  return false;
}

bool as_function_search_microbatches(AsPlan *plan, AsPass *pass, AsFunction *function,
                                     const AsPlanOptions *options) {
  Counts c = {pass, function, as_trial_options(options, 4)};
  list_counts(&c, as_function_batch_size(pass, function));
  int64_t likely = as_attribute_integer(as_op_get(pass->module, AS_SETTING_LIKELY_MICROBATCHES), 0);
  if (likely > 1 && c.length > 0 && options->is_trial && options->may_give_up) {
    *plan = c.trials[find_fit(&c, index_of(&c, (double)likely))];
    if (plan->fits && plan->step_seconds < FAR_OFF * as_graph_ideal_seconds(&function->graph))
      return true;
  }
  AsPlanOptions whole = *options;
  whole.may_give_up |= c.length > 0;
  *plan = as_pass_search(pass, &function->graph, &whole);
  if (c.length == 0 || !plan->legal ||
      (plan->fits && (plan->crowding == 0 || takes_tangents(&function->graph))))
    return true;

  int best = walk(&c, index_of(&c, likely ? (double)likely : plan->crowding / 2));
  if (!likely && c.trials[best].fits &&
      c.trials[best].step_seconds > SUSPECT * plan->step_seconds) {
    int low = walk(&c, 0);
    best = seconds_at(&c, low, AS_NONE) < seconds_at(&c, best, AS_NONE) ? low : best;
  }
  if (!plan->fits && !c.trials[best].fits && !options->may_give_up) {
    *plan = as_pass_search(pass, &function->graph, options);
    if (plan->fits)
      return true;
    c.options.may_give_up = false;
    c.trials[best] = try_count(&c, best, pass->host);
  }
  const AsPlan *trial = &c.trials[best];
  bool wins = plan->fits ? trial->fits && trial->step_seconds * LEAST_GAIN < plan->step_seconds
                         : trial->legal && trial->memory.peak_bytes < plan->memory.peak_bytes;
  if (wins && (options->is_trial || !trial->fits))
    *plan = *trial;
  else if (wins)
    return cut_and_search(plan, pass, function, c.counts[best], *options);
  return true;
}
