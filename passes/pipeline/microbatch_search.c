// The counts tried divide the batch, each at least twice the last. The search starts where the
// activations should just fit, and walks on in the direction in which the step gets shorter.

#include "passes/pipeline/microbatch_search.h"

#include "passes/analysis/loops.h"
#include "passes/microbatch/microbatch.h"

#include <math.h>

// A cut must make the step this much shorter to be worth its complexity.
#define LEAST_GAIN 1.02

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

// Cuts a clone. It has a pass of its own, so that its memory is freed.
static AsPlan try_count(const Counts *c, int count, const AsPlanOptions *options) {
  AsDiag unheard = {0};
  AsHost host = {&unheard};
  AsPass pass;
  AsFunction function;
  AsPlan plan = {0};
  MlirOperation clone = mlirOperationClone(c->function->op);
  if (as_pass_begin(&pass, c->pass->module, &host) && as_function_read(&function, &pass, clone) &&
      as_function_cut(&pass, &function, count) && as_function_read(&function, &pass, clone))
    plan = as_plan_search(&function.graph, options, &pass.arena);
  as_pass_end(&pass);
  as_diag_release(&unheard);
  mlirOperationDestroy(clone);
  return (AsPlan){.legal = plan.legal,
                  .fits = plan.legal && plan.fits,
                  .step_seconds = plan.step_seconds,
                  .memory = plan.memory,
                  .crowding = plan.crowding};
}

static double seconds_at(Counts *c, int index) {
  if (index >= c->length)
    return INFINITY;
  if (!c->tried[index])
    c->trials[index] = try_count(c, c->counts[index], &c->options);
  c->tried[index] = true;
  return c->trials[index].fits ? c->trials[index].step_seconds : INFINITY;
}

static int index_of(const Counts *c, double count) {
  int index = 0;
  while (index + 1 < c->length && c->counts[index] < count)
    index++;
  return index;
}

// Returns the index of the best count found, which may not fit.
static int walk(Counts *c, double crowding) {
  int at = index_of(c, crowding / 2);
  while (isinf(seconds_at(c, at)) && at + 1 < c->length)
    at = AS_MAX(at + 1, index_of(c, c->counts[at] * c->trials[at].crowding / 2));
  int start = at;
  while (c->trials[at].crowding > 0 && seconds_at(c, at + 1) < seconds_at(c, at) / 1.005)
    at++;
  while (at > 0 && at <= start && seconds_at(c, at - 1) < seconds_at(c, at))
    at--;
  return at;
}

static bool cut_and_search(AsPlan *plan, AsPass *pass, AsFunction *function, int count,
                           AsPlanOptions options) {
  double bound_seconds = plan->bound_seconds;
  if (!as_function_cut(pass, function, count) || !as_function_read(function, pass, function->op))
    return false;
  options.wants_bound = false;
  *plan = as_plan_search(&function->graph, &options, &pass->arena);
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
  Counts c = {pass, function, *options};
  list_counts(&c, as_function_batch_size(pass, function));
  AsPlanOptions whole = *options;
  whole.may_give_up |= c.length > 0;
  *plan = as_plan_search(&function->graph, &whole, &pass->arena);
  if (c.length == 0 || !plan->legal ||
      (plan->fits && (plan->crowding == 0 || takes_tangents(&function->graph))))
    return true;

  c.options.is_trial = c.options.may_give_up = true;
  c.options.wants_baselines = c.options.wants_bound = c.options.wants_saved = false;
  c.options.time_limit_seconds /= 4;
  int best = walk(&c, plan->crowding);
  if (!plan->fits && !c.trials[best].fits && !options->may_give_up) {
    *plan = as_plan_search(&function->graph, options, &pass->arena);
    if (plan->fits)
      return true;
    c.options.may_give_up = false;
    c.trials[best] = try_count(&c, c.counts[best], &c.options);
  }
  const AsPlan *cut = &c.trials[best];
  bool wins = plan->fits ? cut->fits && cut->step_seconds * LEAST_GAIN < plan->step_seconds
                         : cut->legal && cut->memory.peak_bytes < plan->memory.peak_bytes;
  if (wins && (options->is_trial || !cut->fits))
    *plan = *cut;
  else if (wins)
    return cut_and_search(plan, pass, function, c.counts[best], *options);
  return true;
}
