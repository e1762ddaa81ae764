// The main loop of the search. Each round passes messages with memory priced, rounds them to a
// choice, and moves the prices by how much memory that choice uses. Such choices fall on both sides
// of the limit, so they are repaired and blended with the best one that fits.

#include "lib/solver/search.h"

#include <math.h>
#include <string.h>
#include <time.h>

enum { MAX_REPAIRS = 24, MAX_BLEND_RETRIES = 3, EAGER_ROUNDS = 20, EAGER_WORK = 200000000 };

double as_clock_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void copy_choice(const AsSearch *search, int32_t *to, const int32_t *from) {
  memmove(to, from, search->net->node_count * sizeof *to);
}

static const AsReading *measure(AsSearch *search, const int32_t *choice) {
  return as_meter_read(&search->meter, choice, &search->work);
}

void as_search_init(AsSearch *search, AsSolveContext *context, const AsBlocks *blocks,
                    int64_t limit_bytes, uint64_t seed) {
  const AsNetwork *net = as_context_network(context, blocks);
  *search = (AsSearch){
      .context = context, .net = net, .blocks = blocks, .limit_bytes = limit_bytes, .random = seed};
  AsArena *arena = &search->arena;
  int time_count = net->problem->time_count;
  search->prices = as_prices_create(time_count, arena);
  search->bound_prices = as_prices_create(time_count, arena);
  search->raised_prices = as_prices_create(time_count, arena);
  search->whole = as_region_create(net, arena);
  search->region = as_region_create(net, arena);
  search->messages = as_messages_create(net, arena);
  search->region_messages = as_messages_create(net, arena);
  search->forest = as_forest_create(net, arena);
  search->merger = as_merger_create(net, arena);
  search->peaks = as_peak_tree_create(time_count, arena);
  search->meter = as_meter_create(context, blocks, arena);
  int32_t **choices[] = {&search->best.choice, &search->relaxed, &search->trial, &search->blended,
                         &search->proposal};
  for (int i = 0; i < AS_COUNT(choices); i++)
    *choices[i] = AS_NEW(arena, int32_t, net->node_count);
  for (int i = 0; i < AS_POOL_SIZE; i++)
    search->pool[i] = AS_NEW(arena, int32_t, net->node_count);
  search->best.cost = as_network_cost(net, search->best.choice);
  search->best.peak_bytes = measure(search, search->best.choice)->peak_bytes;
}

bool as_search_succeeded(const AsSearch *search) {
  return search->best.peak_bytes <= search->limit_bytes && !as_cost_is_barred(search->best.cost);
}

// While rounds are cheap, the search aims well inside the gap that it was given.
bool as_search_would_settle(const AsSearch *search, double cost) {
  double gap = search->context->options->gap;
  if (search->context->options->effort == AS_THOROUGH && search->round_count < EAGER_ROUNDS &&
      search->work < EAGER_WORK)
    gap /= 50;
  // Single precision leaves the bound a little short even when it is tight.
  return cost <= search->bound * (1 + AS_MAX(gap, 1e-6));
}

bool as_search_is_close(const AsSearch *search) {
  return as_search_succeeded(search) && as_search_would_settle(search, search->best.cost);
}

bool as_search_is_hopeless(const AsSearch *search) {
  return search->bound > search->net->cost_ceiling;
}

bool as_search_is_late(AsSearch *search) {
  AsSolveContext *context = search->context;
  const AsSolveOptions *options = context->options;
  double seconds = as_clock_seconds() - context->start_seconds;
  if (options->progress && pthread_equal(pthread_self(), context->caller) &&
      seconds > context->reported_seconds + 0.25) {
    context->reported_seconds = seconds;
    AsSolveProgress progress = {seconds, as_search_succeeded(search) ? search->best.cost : INFINITY,
                                search->blocks ? 0 : search->bound};
    options->progress(options->context, &progress);
  }
  return options->time_limit_seconds > 0 && seconds >= options->time_limit_seconds;
}

bool as_candidate_beats(const AsCandidate *a, const AsCandidate *b, int64_t limit_bytes) {
  if (as_cost_is_barred(a->cost) != as_cost_is_barred(b->cost))
    return as_cost_is_barred(b->cost);
  int64_t peak_a = AS_MAX(a->peak_bytes, limit_bytes), peak_b = AS_MAX(b->peak_bytes, limit_bytes);
  return peak_a != peak_b && !as_cost_is_barred(a->cost) ? peak_a < peak_b : a->cost < b->cost;
}

AsCandidate as_search_offer(AsSearch *search, const int32_t *choice) {
  AsCandidate offered = {search->best.choice, as_network_cost(search->net, choice),
                         measure(search, choice)->peak_bytes};
  search->work += 30 * (int64_t)search->net->node_count;
  if (!as_candidate_beats(&search->best, &offered, search->limit_bytes)) {
    copy_choice(search, search->best.choice, choice);
    search->best = offered;
  }
  return offered;
}

static bool same_choice(const AsSearch *search, const int32_t *a, const int32_t *b) {
  return memcmp(a, b, search->net->node_count * sizeof *a) == 0;
}

// The peak tree starts from the measured bytes, so whatever the usages leave out is held in
// reserve. If the mixture then measures more, it is led back toward `base` with the larger reserve.
void as_search_blend(AsSearch *search, const int32_t *base, const int32_t *other) {
  copy_choice(search, search->proposal, base);
  copy_choice(search, search->blended, base);
  if (same_choice(search, base, other))
    return;
  int64_t base_peak = measure(search, base)->peak_bytes;
  for (int attempt = 0; attempt <= MAX_BLEND_RETRIES; attempt++) {
    as_peak_tree_set(&search->peaks, measure(search, search->blended)->bytes_by_time);
    as_merger_merge(&search->merger, &search->whole, &search->prices, &search->peaks,
                    search->limit_bytes, search->blended, attempt ? search->proposal : other);
    search->work += 10 * (int64_t)search->net->node_count;
    if (same_choice(search, search->blended, search->proposal) ||
        as_search_offer(search, search->blended).peak_bytes <=
            AS_MAX(base_peak, search->limit_bytes))
      return;
  }
}

void as_search_sweep(AsSearch *search, int count) {
  as_messages_charge(&search->messages, &search->whole, &search->prices, NULL);
  double credit = as_prices_total(&search->prices) * (double)search->limit_bytes * (1 + 1e-12);
  for (int i = 0; i < count && (i == 0 || !as_search_is_late(search)); i++) {
    double bound = as_messages_sweep(&search->messages, &search->whole, !search->backward) - credit;
    search->backward = !search->backward;
    search->latest_bound = bound;
    search->work += search->net->sweep_work;
    if (bound > search->bound) {
      search->bound = bound;
      as_prices_scale(&search->bound_prices, &search->prices, 1);
    }
  }
}

static void polish(AsSearch *search, const AsPrices *prices, int32_t *choice) {
  as_forest_improve(&search->forest, &search->whole, prices, choice, &search->random);
  search->work += search->net->sweep_work;
}

// Raises the prices of the times that are over the limit until local changes make `choice` fit.
static void repair_choice(AsSearch *search, int32_t *choice) {
  as_prices_scale(&search->raised_prices, &search->prices, 1);
  double factor = 1.1;
  for (int round = 0; round < MAX_REPAIRS && !as_search_is_late(search); round++) {
    const AsReading *reading = measure(search, choice);
    if (reading->peak_bytes <= search->limit_bytes)
      break;
    as_prices_raise(&search->raised_prices, reading->bytes_by_time, search->limit_bytes,
                    search->unit_price, factor);
    polish(search, &search->raised_prices, choice);
    factor = AS_MIN(factor * 1.1, 4);
  }
}

static void add_to_pool(AsSearch *search, const int32_t *choice) {
  for (int i = 0; i < search->pool_count; i++)
    if (same_choice(search, search->pool[i], choice))
      return;
  int32_t *oldest = search->pool[AS_POOL_SIZE - 1];
  memmove(search->pool + 1, search->pool, (AS_POOL_SIZE - 1) * sizeof *search->pool);
  copy_choice(search, search->pool[0] = oldest, choice);
  search->pool_count = AS_MIN(search->pool_count + 1, AS_POOL_SIZE);
}

AsCandidate as_search_round(AsSearch *search, bool repair) {
  as_messages_round(&search->messages, &search->whole, search->trial);
  polish(search, &search->prices, search->trial);
  as_merger_take_profits(&search->merger, &search->whole, &search->prices, search->relaxed,
                         search->trial);
  polish(search, &search->prices, search->relaxed);
  add_to_pool(search, search->relaxed);
  as_search_blend(search, search->best.choice, search->relaxed);
  if (repair && search->unit_price > 0) {
    copy_choice(search, search->trial, search->relaxed);
    repair_choice(search, search->trial);
    as_search_offer(search, search->trial);
    as_search_blend(search, search->trial, search->relaxed);
    copy_choice(search, search->trial, search->blended);
    as_search_blend(search, search->best.choice, search->trial);
  }

  AsCandidate relaxed = as_search_offer(search, search->relaxed);
  if (search->unit_price == 0) {
    double cost = as_cost_is_barred(relaxed.cost) ? search->bound : relaxed.cost;
    search->unit_price = 0.02 * (AS_MIN(cost, 1e20) + 1) / ((double)relaxed.peak_bytes + 1);
  }
  search->round_count++;
  as_prices_adjust(&search->prices, measure(search, search->relaxed)->bytes_by_time,
                   search->limit_bytes, search->unit_price,
                   AS_MAX(2.0 / (search->round_count + 10), 0.01));
  // No price removes bytes that only `measure` sees, so prices that chase those must be called
  // back.
  if (as_search_succeeded(search) && search->latest_bound < -2 * search->best.cost)
    as_prices_scale(&search->prices, &search->bound_prices, 1);
  relaxed.choice = search->relaxed;
  return relaxed;
}
