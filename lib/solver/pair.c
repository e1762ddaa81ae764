// Searches without a clock, so that the result depends on the problem alone. Two searches go in
// rounds: one passes messages and moves prices, while the other spends as much work on regions of
// the best choice. They touch nothing of each other's between meetings, so it makes no difference
// whether they run side by side or one after the other.

#include "lib/solver/stages.h"

#include <string.h>

enum { ROUNDS_PER_STEP = 2, MAX_ROUNDS = 200, SQUEEZE_ROUND = 24, IDLE_ROUNDS = 32 };

// Within twice the wanted gap, the search gives up after this much work without progress.
enum { IDLE_WORK = 300000000 };

// A unit of work takes about a nanosecond.
static int64_t work_budget(const AsNetwork *net) {
  return AS_MIN(400000000 + 500000 * (int64_t)net->node_count, INT64_C(2500000000));
}

typedef struct {
  AsSearch search;
  int64_t step_work;
} Improver;

static void *improve(void *argument) {
  Improver *improver = argument;
  AsSearch *search = &improver->search;
  int64_t last_work = search->work + improver->step_work;
  do
    as_search_improve(search);
  while (search->work < last_work);
  return NULL;
}

static void brief(AsSearch *improver, const AsSearch *leader) {
  const AsNetwork *net = leader->net;
  as_search_offer(improver, leader->best.choice);
  as_prices_scale(&improver->prices, &leader->prices, 1);
  memcpy(improver->messages.received, leader->messages.received,
         net->message_floats * sizeof(float));
  improver->pool_count = leader->pool_count;
  for (int i = 0; i < leader->pool_count; i++)
    memcpy(improver->pool[i], leader->pool[i], net->node_count * sizeof(int32_t));
}

static bool is_done(const AsSearch *search) {
  return as_search_is_close(search) || as_search_is_hopeless(search);
}

static void lead(AsSearch *search) {
  for (int round = 0; round < ROUNDS_PER_STEP && !is_done(search); round++) {
    as_search_sweep(search, 4);
    if (!is_done(search))
      as_search_round(search, search->round_count % 4 == 3);
  }
  if (search->round_count >= SQUEEZE_ROUND && !as_search_succeeded(search))
    as_search_squeeze(search);
}

static void run_round(AsSearch *search, Improver *improver) {
  brief(&improver->search, search);
  pthread_t thread;
  bool beside = search->context->options->thread_count != 1 &&
                pthread_create(&thread, NULL, improve, improver) == 0;
  int64_t first_work = search->work;
  lead(search);
  if (beside)
    pthread_join(thread, NULL);
  else
    improve(improver);
  improver->step_work = search->work - first_work;
  as_search_blend(search, search->best.choice, improver->search.best.choice);
  as_search_offer(search, improver->search.best.choice);
}

// What the search must beat to count as making progress.
typedef struct {
  AsCandidate best;
  double bound;
  int64_t work;
} Mark;

static Mark mark_progress(const AsSearch *search) {
  double gain = 1 + AS_MAX(search->context->options->gap / 4, 1e-5);
  return (Mark){{NULL, search->best.cost / gain, search->best.peak_bytes},
                search->bound * gain,
                search->work};
}

void as_search_in_pair(AsSearch *search) {
  // Lifted messages often close the gap in a sweep or two.
  for (int i = 0; i < 3 && search->context->blocks && !is_done(search); i++)
    as_search_sweep(search, 1);
  if (!is_done(search))
    lead(search);
  if (is_done(search))
    return;

  Improver improver = {.step_work = 8 * search->net->sweep_work};
  as_search_init(&improver.search, search->context, NULL, search->limit_bytes, 1);
  Mark mark = mark_progress(search);
  for (int idle = 0; idle < IDLE_ROUNDS; idle += ROUNDS_PER_STEP) {
    run_round(search, &improver);
    if (is_done(search) || search->round_count >= MAX_ROUNDS ||
        search->work > work_budget(search->net))
      break;
    if (as_candidate_beats(&search->best, &mark.best, search->limit_bytes) ||
        (as_search_succeeded(search) && search->bound > mark.bound)) {
      mark = mark_progress(search);
      idle = 0;
    } else if (search->work > mark.work + IDLE_WORK && as_search_succeeded(search) &&
               as_search_would_settle(search, (search->best.cost + search->bound) / 2)) {
      break;
    }
  }
  as_arena_release(&improver.search.arena);
}
