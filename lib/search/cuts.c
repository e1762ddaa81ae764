// A dynamic program minimises the sum of the stages' squared errors, which balances every rank's
// stages and not just the slowest, plus the time of the sends. In a long chain it looks only at
// *narrow* cuts, where less crosses than on either side.

#include "lib/search/cuts.h"

#include "lib/support/random.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_CANDIDATES = 2048 };

static bool has_work_around(const AsChain *chain, int cut) {
  return chain->seconds_before[cut] > 0 &&
         chain->seconds_before[cut] < chain->seconds_before[chain->length];
}

static int compare_widths(const void *left, const void *right, void *chain) {
  const double *bytes = ((const AsChain *)chain)->crossing_bytes;
  int a = *(const int *)left, b = *(const int *)right;
  return bytes[a] != bytes[b] ? (bytes[a] < bytes[b] ? -1 : 1) : a - b;
}

// Those with work between them. Of a run that is equally wide, `only_narrow` takes the first.
static AsCuts list_candidates(const AsChain *chain, bool only_narrow) {
  const double *bytes = chain->crossing_bytes;
  AsCuts cuts = {0};
  double before = INFINITY;
  for (int cut = 1, next; cut < chain->length; cut = next) {
    for (next = cut + 1; next < chain->length &&
                         (only_narrow ? bytes[next] == bytes[cut]
                                      : chain->seconds_before[next] == chain->seconds_before[cut] &&
                                            isfinite(bytes[cut]));)
      next++;
    if (!has_work_around(chain, cut))
      continue;
    bool is_narrow =
        bytes[cut] <= before && (bytes[cut] < bytes[next] || !has_work_around(chain, next));
    if (isfinite(bytes[cut]) && (is_narrow || !only_narrow))
      *AS_PUSH(chain->arena, &cuts) = cut;
    before = bytes[cut];
  }
  return cuts;
}

int as_chain_count_narrows(const AsChain *chain) {
  AsCuts cuts = list_candidates(chain, true);
  if (cuts.count == 0)
    return 0;
  qsort_r(cuts.items, (size_t)cuts.count, sizeof(int), compare_widths, (void *)chain);
  double widest = 1.25 * chain->crossing_bytes[cuts.items[cuts.count / 8]];
  int count = 0;
  while (count < cuts.count && chain->crossing_bytes[cuts.items[count]] <= widest)
    count++;
  return count;
}

static AsCuts choose_candidates(const AsChain *chain, int stage_count) {
  AsCuts cuts = list_candidates(chain, false);
  if (cuts.count > MOST_CANDIDATES) {
    AsCuts narrow = list_candidates(chain, true);
    cuts = narrow.count >= 2 * stage_count ? narrow : cuts;
  }
  int most = AS_MAX(MOST_CANDIDATES, 2 * stage_count);
  if (cuts.count <= most)
    return cuts;
  AsCuts thinned = {0};
  for (int64_t i = 0; i < most; i++) {
    int *first = cuts.items + i * cuts.count / most,
        *end = cuts.items + (i + 1) * cuts.count / most;
    qsort_r(first, (size_t)(end - first), sizeof(int), compare_widths, (void *)chain);
    *AS_PUSH(chain->arena, &thinned) = *first;
  }
  return thinned;
}

AsCuts as_chain_balance(const AsChain *chain, int stage_count) {
  AsCuts candidates = choose_candidates(chain, stage_count);
  if (candidates.count < stage_count - 1)
    return (AsCuts){0};
  *AS_PUSH(chain->arena, &candidates) = chain->length;
  AsArena arena = {0};
  int count = candidates.count;
  const double *before = chain->seconds_before;
  double mean = before[chain->length] / stage_count;
  double *costs = AS_NEW(&arena, double, count); // of the stages up to a candidate
  int *previous = AS_NEW(&arena, int, (size_t)stage_count *count); // by stage and candidate
  for (int stage = 0; stage < stage_count; stage++)
    for (int i = count - 1; i >= stage; i--) {
      int cut = candidates.items[i];
      double least = stage ? INFINITY : pow(before[cut] - mean, 2) / mean;
      for (int j = i - 1; stage && j >= stage - 1; j--) {
        double error = before[cut] - before[candidates.items[j]] - mean;
        if (error > 0 && error * error / mean > least)
          break;
        if (costs[j] + error * error / mean < least) {
          least = costs[j] + error * error / mean;
          previous[stage * count + i] = j;
        }
      }
      costs[i] =
          least + chain->crossing_bytes[cut] * chain->graph->machine->send_rate.seconds_per_byte;
    }
  AsCuts cuts = {AS_NEW(chain->arena, int, stage_count - 1), stage_count - 1, stage_count - 1};
  for (int stage = stage_count - 1, i = count - 1; stage > 0; stage--) {
    i = previous[stage * count + i];
    cuts.items[stage - 1] = candidates.items[i];
  }
  as_arena_release(&arena);
  return cuts;
}

double as_cuts_guess_step(const AsCuts *cuts, const AsChain *chain, int microbatches) {
  const double forward_share = 1 / 3.0;
  const AsMachine *machine = chain->graph->machine;
  const AsMesh *mesh = &machine->mesh;
  AsArena arena = {0};
  AsPipeline pipeline = {as_mesh_group_size(mesh, mesh->pipeline), cuts->count + 1, AS_INTERLEAVED,
                         .arena = &arena};
  double parts = (double)microbatches * as_mesh_group_size(mesh, as_mesh_wide_axes(mesh));
  double *clocks = AS_NEW(&arena, double, pipeline.rank_count);
  double *arrivals = AS_NEW(&arena, double, microbatches), step_seconds = 0;
  const AsTimetable *timetable = as_pipeline_timetable(&pipeline, microbatches);
  for (const AsTurn *turn = timetable->items; turn < timetable->items + timetable->count; turn++) {
    bool forward = as_action_kind(&pipeline, turn->action) == AS_DO_FORWARD;
    int stage = as_action_stage(&pipeline, turn->action);
    int first = stage > 1 ? cuts->items[stage - 2] : 0;
    int end = stage <= cuts->count ? cuts->items[stage - 1] : chain->length;
    int64_t bytes = (int64_t)fmin(chain->crossing_bytes[forward ? end : first] / parts, 1e18);
    double *clock = &clocks[as_stage_rank(&pipeline, stage)];
    *clock = fmax(*clock, arrivals[turn->trip]) + 2 * as_rate_seconds(machine->send_loss, bytes) +
             (chain->seconds_before[end] - chain->seconds_before[first]) / parts *
                 (forward ? forward_share : 1 - forward_share);
    arrivals[turn->trip] = *clock + as_rate_seconds(machine->send_rate, bytes);
    step_seconds = fmax(step_seconds, *clock);
  }
  as_arena_release(&arena);
  return step_seconds;
}

AsCuts as_chain_draw(const AsChain *chain, int stage_count, uint64_t *seed) {
  AsCuts candidates = list_candidates(chain, false), cuts = {0};
  for (int i = 0; candidates.count >= stage_count - 1 && i < candidates.count; i++)
    if (as_random_below(seed, candidates.count - i) < stage_count - 1 - cuts.count)
      *AS_PUSH(chain->arena, &cuts) = candidates.items[i];
  return cuts;
}

static int compare_first_uses(const void *left, const void *right, void *chain) {
  const int *uses = ((const AsChain *)chain)->first_uses;
  int a = *(const int *)left, b = *(const int *)right;
  return uses[a] != uses[b] ? uses[a] - uses[b] : a - b;
}

// The narrowest cut after one position and up to another, or AS_NONE.
static int find_narrowest(const AsChain *chain, int after, int last) {
  int best = AS_NONE;
  for (int cut = after + 1; cut <= last; cut++)
    if (chain->crossing_bytes[cut] < (best == AS_NONE ? INFINITY : chain->crossing_bytes[best]))
      best = cut;
  return best;
}

AsCuts as_chain_follow(const AsChain *chain, int rank_count, const bool *settled) {
  const AsGraph *graph = chain->graph;
  AS_LIST(int) owned = {0};
  for (int i = 0; i < graph->argument_count; i++) {
    if (chain->first_uses[i] != AS_NONE && !settled[i])
      return (AsCuts){0};
    if (chain->first_uses[i] != AS_NONE && graph->arguments[i].stage)
      *AS_PUSH(chain->arena, &owned) = i;
  }
  if (owned.count > 0)
    qsort_r(owned.items, (size_t)owned.count, sizeof(int), compare_first_uses, (void *)chain);
  AsCuts cuts = {0};
  for (int i = 0, last = AS_NONE; i < owned.count; last = chain->first_uses[owned.items[i++]]) {
    int cut = find_narrowest(chain, last, chain->first_uses[owned.items[i]]);
    while (cut != AS_NONE && cuts.count + rank_count < AS_MAX_STAGES &&
           cuts.count % rank_count != graph->arguments[owned.items[i]].stage - 1)
      *AS_PUSH(chain->arena, &cuts) = cut;
  }
  while (cuts.count == 0 || (cuts.count + 1) % rank_count != 0)
    *AS_PUSH(chain->arena, &cuts) = chain->length;
  return cuts;
}

int as_cuts_stage(const AsCuts *cuts, int position) {
  int low = 0, high = cuts->count;
  while (low < high) {
    int middle = low + (high - low) / 2;
    if (cuts->items[middle] <= position)
      low = middle + 1;
    else
      high = middle;
  }
  return low + 1;
}
