// The counts tried divide the batch, each at least twice the last. The search starts where the
// activations should just fit, and walks on in the direction in which the step gets shorter.

#include "passes/pipeline/microbatch_search.h"

#include "passes/analysis/loops.h"
#include "passes/microbatch/microbatch.h"
#include "passes/pipeline/trial.h"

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

static bool cut(const void *count, AsPass *pass, AsFunction *function) {
  return as_function_cut(pass, function, *(const int *)count) &&
         as_function_read(function, pass, function->op);
}

static AsPlan try_count(const Counts *c, int index) {
  return as_function_try_cut(c->pass->host, c->pass->module, c->function, cut, &c->counts[index],
                             &c->options);
}

static double seconds_at(Counts *c, int index) {
  if (index >= c->length)
    return INFINITY;
  if (!c->tried[index])
    c->trials[index] = try_count(c, index);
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
  while (isinf(seconds_at(c, at)) && at < c->length - 1)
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
  AsPlanOptions whole = *options;
  whole.may_give_up |= c.length > 0;
  *plan = as_pass_search(pass, &function->graph, &whole);
  if (c.length == 0 || !plan->legal ||
      (plan->fits && (plan->crowding == 0 || takes_tangents(&function->graph))))
    return true;

  int best = walk(&c, plan->crowding);
  if (!plan->fits && !c.trials[best].fits && !options->may_give_up) {
    *plan = as_pass_search(pass, &function->graph, options);
    if (plan->fits)
      return true;
    c.options.may_give_up = false;
    c.trials[best] = try_count(&c, best);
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
