#include "lib/cost/timetable.h"
#include "test/unit/suite.h"

static int stage_of(const AsPipeline *pipeline, int action) {
  int count = pipeline->stage_count;
  return action < count ? action + 1 : count - (action - count) / 2;
}

// Each action takes the microbatches in order, each after the action that it needs.
static bool can_run(AsPipeline *pipeline, int trips) {
  const AsTimetable *turns = as_pipeline_timetable(pipeline, trips);
  int stages = pipeline->stage_count, kinds = pipeline->schedule == AS_ZERO_BUBBLE ? 3 : 2;
  int *done = AS_NEW(pipeline->arena, int, as_action_count(pipeline));
  int *held = AS_NEW(pipeline->arena, int, pipeline->rank_count);
  bool ok = turns->count == kinds * stages * trips;
  for (int i = 0; ok && i < turns->count; i++) {
    AsTurn turn = turns->items[i];
    int stage = stage_of(pipeline, turn.action);
    AsActionKind kind = as_action_kind(pipeline, turn.action);
    int needed = kind == AS_DO_BACKWARD && stage < stages
                     ? as_action_number(pipeline, stage + 1, AS_DO_BACKWARD)
                     : turn.action - 1;
    int *count = &held[as_stage_rank(pipeline, stage)];
    *count += (kind == AS_DO_FORWARD) - (kind == AS_DO_BACKWARD);
    ok = turn.trip == done[turn.action]++ && (needed < 0 || done[needed] > turn.trip) &&
         *count <= as_pipeline_in_flight(pipeline, trips);
  }
  return ok;
}

static void every_timetable_can_run(void) {
  for (int ranks = 2; ranks <= 7; ranks++)
    for (int depth = 1; depth <= 4; depth++)
      for (int trips = 1; trips <= 24; trips++) {
        AsArena arena = {0};
        AsPipeline plain = {ranks, ranks * depth, depth > 1 ? AS_INTERLEAVED : AS_1F1B,
                            .arena = &arena};
        AsPipeline filled = {ranks, ranks * depth, AS_ZERO_BUBBLE, .arena = &arena};
        CU_ASSERT(can_run(&plain, trips));
        CU_ASSERT(can_run(&filled, trips));
        as_arena_release(&arena);
      }
}

static void one_stage_a_rank_holds_no_more_microbatches_than_there_are_ranks(void) {
  CU_ASSERT_EQUAL(as_pipeline_in_flight(&(AsPipeline){4, 4, AS_1F1B}, 32), 4);
  CU_ASSERT_EQUAL(as_pipeline_in_flight(&(AsPipeline){4, 4, AS_1F1B}, 3), 3);
}

SUITE(CASE(every_timetable_can_run),
      CASE(one_stage_a_rank_holds_no_more_microbatches_than_there_are_ranks))
