// Each rank first runs some forward actions, then a forward and a backward one in turn, and then
// the backward ones that are left. With several stages on a rank, microbatches go through them in
// *rounds* of at least one for each rank, so that the first is back when the last has left. To fill
// the bubble, rank r runs the weights' gradients r backward actions late.
//
// The ranks' orders are merged by when each turn would end if all stages took equally long.

#include "lib/cost/timetable.h"

#include <assert.h>
#include <stdlib.h>

const char *const as_schedule_names[AS_SCHEDULE_KINDS] = {
    [AS_1F1B] = "1f1b", [AS_INTERLEAVED] = "interleaved", [AS_ZERO_BUBBLE] = "zero-bubble"};

int as_schedule_find(const char *name) {
  for (int kind = 0; name && kind < AS_SCHEDULE_KINDS; kind++)
    if (strcmp(name, as_schedule_names[kind]) == 0)
      return kind;
  return AS_NONE;
}

static int count_rounds(const AsPipeline *pipeline, int trips) {
  return AS_MAX(trips / pipeline->rank_count, 1);
}

// Interleaved stages run twice as far ahead, which hides the time of their sends.
static int count_warmup(const AsPipeline *pipeline, int trips, int rank) {
  int depth = pipeline->stage_count / pipeline->rank_count, rounds = count_rounds(pipeline, trips);
  int later = pipeline->rank_count - 1 - rank, largest_round = (trips + rounds - 1) / rounds;
  return AS_MIN(depth > 1 ? (depth - 1) * largest_round + 2 * later : later, depth * trips);
}

int as_pipeline_in_flight(const AsPipeline *pipeline, int trips) {
  return AS_MIN(count_warmup(pipeline, trips, 0) + 1,
                pipeline->stage_count / pipeline->rank_count * trips);
}

// A rank's turns of one kind, in order.
static AsTurn *list_kind(const AsPipeline *pipeline, int trips, int rank, AsActionKind kind,
                         AsArena *arena) {
  int depth = pipeline->stage_count / pipeline->rank_count, rounds = count_rounds(pipeline, trips);
  AsTurn *turns = AS_NEW(arena, AsTurn, depth * trips), *next = turns;
  for (int round = 0, first = 0, end; round < rounds; round++, first = end) {
    end = first + trips / rounds + (round < trips % rounds);
    for (int i = 0; i < depth; i++) {
      int stage = 1 + rank + (kind == AS_DO_FORWARD ? i : depth - 1 - i) * pipeline->rank_count;
      for (int trip = first; trip < end; trip++)
        *next++ = (AsTurn){as_action_number(pipeline, stage, kind), trip};
    }
  }
  return turns;
}

static AsTimetable list_rank(const AsPipeline *pipeline, int trips, int rank, AsArena *arena) {
  int count = pipeline->stage_count / pipeline->rank_count * trips;
  const int lags[AS_ACTION_KINDS] = {[AS_DO_BACKWARD] = count_warmup(pipeline, trips, rank),
                                     [AS_DO_WEIGHTS] =
                                         count_warmup(pipeline, trips, rank) + AS_MIN(rank, count)};
  int kinds = pipeline->schedule == AS_ZERO_BUBBLE ? AS_ACTION_KINDS : AS_DO_WEIGHTS;
  const AsTurn *turns[AS_ACTION_KINDS];
  for (int kind = 0; kind < kinds; kind++)
    turns[kind] = list_kind(pipeline, trips, rank, kind, arena);
  AsTimetable order = {0};
  for (int step = 0; step < count + lags[kinds - 1]; step++)
    for (int kind = 0; kind < kinds; kind++)
      if (step >= lags[kind] && step - lags[kind] < count)
        *AS_PUSH(arena, &order) = turns[kind][step - lags[kind]];
  return order;
}

// The action whose end this one waits for, or AS_NONE.
static int find_previous(const AsPipeline *pipeline, int action) {
  bool skips_weights =
      action > pipeline->stage_count && as_action_kind(pipeline, action) == AS_DO_BACKWARD;
  return action - 1 - skips_weights;
}

typedef struct {
  AsTurn turn;
  int end, rank;
} Timed;

static int compare_timed(const void *left, const void *right) {
  const Timed *a = left, *b = right;
  return a->end != b->end ? a->end - b->end : a->rank - b->rank;
}

static AsTimetable merge_ranks(const AsPipeline *pipeline, int trips) {
  AsArena scratch = {0};
  AsTimetable *orders = AS_NEW(&scratch, AsTimetable, pipeline->rank_count);
  for (int rank = 0; rank < pipeline->rank_count; rank++)
    orders[rank] = list_rank(pipeline, trips, rank, &scratch);
  int *done = AS_NEW(&scratch, int, pipeline->rank_count);
  int *clocks = AS_NEW(&scratch, int, pipeline->rank_count);
  int *ends = AS_NEW(&scratch, int, as_action_count(pipeline) * trips);
  int total = orders[0].count * pipeline->rank_count, count = 0;
  Timed *timed = AS_NEW(&scratch, Timed, total);
  while (count < total) {
    int before = count;
    for (int rank = 0; rank < pipeline->rank_count; rank++)
      for (; done[rank] < orders[rank].count; done[rank]++) {
        AsTurn turn = orders[rank].items[done[rank]];
        int previous = find_previous(pipeline, turn.action);
        int ready = previous == AS_NONE ? 0 : ends[previous * trips + turn.trip];
        if (previous != AS_NONE && !ready)
          break;
        bool is_long = pipeline->schedule != AS_ZERO_BUBBLE && turn.action >= pipeline->stage_count;
        clocks[rank] = AS_MAX(clocks[rank], ready) + 1 + is_long;
        ends[turn.action * trips + turn.trip] = clocks[rank];
        timed[count++] = (Timed){turn, clocks[rank], rank};
      }
    assert(count > before);
  }
  qsort(timed, (size_t)total, sizeof *timed, compare_timed);
  AsTimetable timetable = {AS_NEW(pipeline->arena, AsTurn, total), total, total};
  for (int i = 0; i < total; i++)
    timetable.items[i] = timed[i].turn;
  as_arena_release(&scratch);
  return timetable;
}

const AsTimetable *as_pipeline_timetable(AsPipeline *pipeline, int trips) {
  AsMapEntry *entry =
      as_map_insert(&pipeline->timetables, pipeline->arena, &trips, sizeof trips, NULL);
  if (!entry->pointer) {
    AsTimetable timetable = merge_ranks(pipeline, trips);
    entry->pointer = as_arena_copy(pipeline->arena, &timetable, 1, sizeof timetable);
  }
  return entry->pointer;
}
