// The simulator on programs small enough to work out by hand.

#include "lib/cost/simulate.h"
#include "lib/support/random.h"
#include "test/unit/suite.h"

#include <math.h>

#define ASSERT_CLOSE(a, b) CU_ASSERT(fabs((a) - (b)) <= 1e-9 * fabs(b))

enum { KIB = 1024, ROOM = 64 };

// Every tensor is 64 x 64 float32, or 16 KiB, on the mesh a=2,b=8 of two nodes.
typedef struct {
  AsDiag diag;
  AsArena arena;
  AsLayouts *layouts;
  AsProgram program;
} Test;

static void begin(Test *t) {
  *t = (Test){0};
  AsMesh mesh;
  AsCluster cluster;
  CU_ASSERT(as_mesh_parse(&mesh, "a=2,b=8", NULL, &t->diag) &&
            as_cluster_load(&cluster, "h100", &t->diag));
  t->layouts = as_machine_layouts(as_machine_create(&mesh, &cluster, &t->arena),
                                  &(AsShape){AS_F32, 2, {64, 64}});
  t->program = as_program_create(ROOM, ROOM, ROOM, ROOM, &t->arena);
}

static void end(Test *t) {
  as_diag_release(&t->diag);
  as_arena_release(&t->arena);
}

static int layout(Test *t, const char *placement) {
  int number = 0;
  CU_ASSERT_PTR_NULL(as_layouts_parse(t->layouts, placement, &number, &t->arena));
  return number;
}

static int argument(Test *t, AsArgumentRole role, const char *placement, const char *optimizer) {
  AsOptimizers optimizers = {0};
  CU_ASSERT(as_optimizers_parse(&optimizers, optimizer, NULL, &t->diag));
  as_program_add_argument(&t->program, role, t->layouts, layout(t, placement), &optimizers, false);
  return t->program.value_count - 1;
}

static AsProgramOp *op_on(Test *t, int operand) {
  return as_program_add_op(&t->program, as_arena_copy(&t->arena, &operand, 1, sizeof operand), 1);
}

static int compute(Test *t, int operand, double seconds, int64_t bytes) {
  op_on(t, operand)->seconds = seconds;
  return as_program_add_value(&t->program, bytes);
}

static const AsHop *find_hop(Test *t, const char *from, const char *to) {
  const AsRoute *route = as_reshard_route(t->layouts, layout(t, from), layout(t, to));
  CU_ASSERT_EQUAL(route->hop_count, 1);
  return route->hops;
}

static int reshard(Test *t, int operand, const char *from, const char *to) {
  return as_program_add_hop(&t->program, find_hop(t, from, to), t->layouts,
                            as_arena_copy(&t->arena, &operand, 1, sizeof operand));
}

// Makes a bucket of `count` collectives from that of `first` on, and returns its first result.
static int wait_for(Test *t, int first, int count) {
  AsProgram *program = &t->program;
  int first_member = program->values[first].producer, first_wait = program->op_count;
  for (int i = 0; i < count; i++) {
    op_on(t, first + i)->is_wait = true;
    as_program_add_value(program, 0);
    AsProgramOp *ops[] = {&program->ops[first_member + i], &program->ops[first_wait + i]};
    for (int n = 0; n < AS_COUNT(ops); n++) {
      ops[n]->bucket_size = count;
      ops[n]->first_member = first_member;
      ops[n]->first_wait = first_wait;
    }
  }
  return program->value_count - count;
}

static void result(Test *t, int value, AsResultRole role, const char *placement) {
  as_program_add_result(&t->program, value, role, 0, t->layouts, layout(t, placement));
}

static AsSimulation run(Test *t) {
  return as_simulate(&t->program, true, &t->arena);
}

static void a_value_lives_through_the_last_use_of_its_views(void) {
  for (int viewed = 0; viewed < 2; viewed++) {
    Test t;
    begin(&t);
    int x = argument(&t, AS_INPUT, "R,R", "none"), large = compute(&t, x, 1, 100 * KIB);
    op_on(&t, large)->aliases = true;
    int view = as_program_add_value(&t.program, 0);
    int other = compute(&t, x, 2, 30 * KIB);
    t.program.ops[2].scratch_bytes = 5 * KIB;
    result(&t, compute(&t, viewed ? view : other, 4, KIB), AS_OUTPUT, "R,R");
    AsSimulation s = run(&t);
    CU_ASSERT_EQUAL(s.memory.peak_bytes, (viewed ? 16 + 100 + 30 + 5 : 16 + 100) * KIB);
    CU_ASSERT_EQUAL(s.memory.bytes[AS_MEMORY_ACTIVATIONS], s.memory.peak_bytes);
    CU_ASSERT(s.step_seconds == 7 && s.compute_seconds == 7 && s.timeline[3].start_seconds == 3);
    end(&t);
  }
}

static void the_parts_of_the_peak_are_told_apart(void) {
  Test t;
  begin(&t);
  int w = argument(&t, AS_PARAMETER, "R,S(0)", "momentum");
  int partial = compute(&t, reshard(&t, w, "R,S(0)", "R,R"), 1, 16 * KIB);
  result(&t, reshard(&t, partial, "R,P(sum)", "R,S(0)"), AS_GRADIENT, "R,S(0)");
  AsMemoryUse use = run(&t).memory;
  const int64_t expected[] = {2 * KIB, 2 * KIB, 2 * KIB, 14 * KIB, 16 * KIB};
  CU_ASSERT_EQUAL(use.peak_bytes, 36 * KIB);
  CU_ASSERT(memcmp(use.bytes, expected, sizeof expected) == 0);
  end(&t);
}

static void a_loop_repeats_its_time_and_holds_what_it_reads_and_carries(void) {
  Test t;
  begin(&t);
  int outer = compute(&t, argument(&t, AS_INPUT, "R,R", "none"), 1, 100 * KIB);
  int large = compute(&t, compute(&t, outer, 2, KIB), 4, 50 * KIB);
  result(&t, compute(&t, compute(&t, large, 8, KIB), 16, 7 * KIB), AS_OUTPUT, "R,R");
  for (int op = 1; op < t.program.op_count; op++)
    t.program.ops[op].loop = (AsLoop){1, 3};
  t.program.ops[2].recomputes = t.program.ops[4].carried = true;
  AsSimulation s = run(&t);
  CU_ASSERT(s.step_seconds == 1 + 3 * 30 && s.recomputed_seconds == 3 * 4);
  CU_ASSERT_EQUAL(s.memory.peak_bytes, (16 + 100 + 1 + 50 + 7) * KIB);
  end(&t);
}

// Appends an op of `loop` on one operand, and returns its result.
static int compute_in(Test *t, const AsLoop *loop, int operand, double seconds, int64_t bytes) {
  int value = compute(t, operand, seconds, bytes);
  t->program.ops[t->program.op_count - 1].loop = *loop;
  return value;
}

static void nested_trips_multiply_and_a_branch_takes_its_slowest_region(void) {
  const AsLoop outer = {-1, 3, .first = -1}, inner = {-2, 15, &outer, -2};
  const AsLoop slow = {-3, 3, &outer, -3, true}, quick = {-4, 3, &outer, -3, true};
  Test t;
  begin(&t);
  int captured = compute(&t, argument(&t, AS_INPUT, "R,R", "none"), 1, 100 * KIB);
  compute_in(&t, &outer, 0, 2, 0);
  compute_in(&t, &inner, captured, 4, 0);
  compute_in(&t, &outer, 0, 8, 0);
  compute_in(&t, &slow, 0, 32, 0);
  compute_in(&t, &quick, 0, 16, 50 * KIB);
  compute_in(&t, &outer, 0, 0, 0);
  compute(&t, 0, 0, 120 * KIB);
  AsSimulation s = run(&t);
  CU_ASSERT(s.step_seconds == 1 + 3 * (2 + 5 * 4 + 8 + 32));
  // What the inner loop reads lives to the end of the outer one, and no longer.
  CU_ASSERT_EQUAL(s.memory.peak_bytes, (16 + 100 + 50) * KIB);
  end(&t);
}

static void a_write_in_place_needs_memory_only_if_the_old_value_lives_on(void) {
  for (int lives_on = 0; lives_on < 2; lives_on++) {
    Test t;
    begin(&t);
    int stack = compute(&t, argument(&t, AS_INPUT, "R,R", "none"), 1, 100 * KIB);
    int updated = compute(&t, stack, 1, 100 * KIB);
    t.program.ops[1].overwritten = 1;
    compute(&t, lives_on ? stack : updated, 1, 0);
    CU_ASSERT_EQUAL(run(&t).memory.peak_bytes, (lives_on ? 216 : 116) * KIB);
    end(&t);
  }
}

static void earlier_gradients_and_the_optimizers_temporaries_share_their_room(void) {
  const struct {
    const char *optimizer;
    bool accumulates;
    int64_t peak_bytes, caller_bytes;
  } cases[] = {{"adam+fused", false, 64 * KIB + 4, 0},
               {"adam+fused", true, 80 * KIB + 4, 16 * KIB},
               {"adam", false, 96 * KIB + 4, 0},
               {"adam", true, 96 * KIB + 4, 0}};
  for (int i = 0; i < AS_COUNT(cases); i++) {
    Test t;
    begin(&t);
    int w = argument(&t, AS_PARAMETER, "R,R", cases[i].optimizer);
    result(&t, compute(&t, w, 1, 16 * KIB), AS_GRADIENT, "R,R");
    t.program.accumulates = cases[i].accumulates;
    AsMemoryUse use = run(&t).memory;
    CU_ASSERT(use.peak_bytes == cases[i].peak_bytes && use.caller_bytes == cases[i].caller_bytes);
    CU_ASSERT_EQUAL(use.bytes[AS_MEMORY_BUFFERS], use.peak_bytes - 64 * KIB - 4);
    end(&t);
  }
}

static void only_the_fullest_owner_counts(void) {
  Test t;
  begin(&t);
  const char *const owners[] = {"R,O(0)", "R,O(1)", "R,O(1)"};
  for (int i = 0; i < AS_COUNT(owners); i++)
    argument(&t, AS_PARAMETER, owners[i], "momentum");
  AsMemoryUse use = run(&t).memory;
  CU_ASSERT(use.peak_bytes == 64 * KIB && use.bytes[AS_MEMORY_OPTIMIZER] == 32 * KIB);
  end(&t);
}

static void the_callers_whole_input_counts_but_cannot_fail_a_plan(void) {
  Test t;
  begin(&t);
  as_program_add_argument(&t.program, AS_INPUT, t.layouts, layout(&t, "R,S(0)"), &(AsOptimizers){0},
                          true);
  as_program_add_argument(&t.program, AS_INPUT, t.layouts, 0, &(AsOptimizers){0}, true);
  AsMemoryUse use = run(&t).memory;
  CU_ASSERT_EQUAL(use.peak_bytes, (16 + 2 + 16) * KIB);
  CU_ASSERT(as_memory_fits(&use, 18 * KIB) && !as_memory_fits(&use, 18 * KIB - 1));
  end(&t);
}

static void compute_hides_a_launch_as_far_as_it_lasts(void) {
  const double shares[] = {0, 0.25, 3};
  for (int i = 0; i < AS_COUNT(shares); i++) {
    Test t;
    begin(&t);
    double seconds = find_hop(&t, "R,S(0)", "R,R")->seconds;
    double lost = 5e-6 + 0.2 * 16 * KIB * 7 / 8 / (450e9 * 0.78);
    int w = argument(&t, AS_PARAMETER, "R,S(0)", "none"), pending = reshard(&t, w, "R,S(0)", "R,R");
    compute(&t, w, shares[i] * seconds, 0);
    wait_for(&t, pending, 1);
    AsSimulation s = run(&t);
    ASSERT_CLOSE(s.step_seconds, fmax(seconds, shares[i] * seconds + lost));
    ASSERT_CLOSE(s.exposed_seconds, fmax(lost, (1 - shares[i]) * seconds));
    end(&t);
  }
}

static void the_optimizer_steps_once_on_the_busiest_rank(void) {
  Test t;
  begin(&t);
  argument(&t, AS_PARAMETER, "R,S(0)", "sgd");
  argument(&t, AS_PARAMETER, "R,R", "none");
  argument(&t, AS_PARAMETER, "R,O(0)", "momentum");
  argument(&t, AS_PARAMETER, "R,O(1)", "momentum");
  AsSimulation s = run(&t);
  double bytes = 3 * 2 * KIB + (3 + 8.5) * 16 * KIB;
  ASSERT_CLOSE(s.optimizer_seconds, 1.01 * (2 * 5e-6 + bytes / (3350e9 * 0.7 * 1.2)));
  ASSERT_CLOSE(s.step_seconds, s.optimizer_seconds);
  end(&t);
}

static void launches_queue_unless_only_one_crosses_the_network(void) {
  for (int far = 0; far < 2; far++) {
    Test t;
    begin(&t);
    const char *other = far ? "S(0),R" : "R,S(0)";
    int a = argument(&t, AS_PARAMETER, "R,S(0)", "none"),
        b = argument(&t, AS_PARAMETER, other, "none");
    a = reshard(&t, a, "R,S(0)", "R,R");
    b = reshard(&t, b, other, "R,R");
    wait_for(&t, a, 1);
    wait_for(&t, b, 1);
    AsSimulation s = run(&t);
    double first = s.launches.items[0].launch->seconds,
           second = s.launches.items[1].launch->seconds;
    CU_ASSERT_EQUAL(s.launches.items[1].launch->crosses_network, far);
    double lost = s.launches.items[0].launch->lost_seconds;
    CU_ASSERT(!far || second > first);
    ASSERT_CLOSE(s.step_seconds, (far ? lost : first) + second);
    end(&t);
  }
}

static void a_stall_does_not_pay_for_the_traffic_after_it(void) {
  for (int far = 0; far < 2; far++) {
    Test t;
    begin(&t);
    const char *other = far ? "S(0),R" : "R,S(0)";
    int x = argument(&t, AS_INPUT, "R,S(0)", "none"), w = argument(&t, AS_PARAMETER, other, "none");
    x = reshard(&t, x, "R,S(0)", "R,R");
    w = reshard(&t, w, other, "R,R");
    compute(&t, wait_for(&t, x, 1), 1e-3, 0);
    wait_for(&t, w, 1);
    AsSimulation s = run(&t);
    ASSERT_CLOSE(s.exposed_seconds,
                 s.launches.items[0].launch->seconds + s.launches.items[1].launch->lost_seconds);
    ASSERT_CLOSE(s.step_seconds, 1e-3 + s.exposed_seconds);
    end(&t);
  }
}

static void a_bucket_pays_one_latency_and_its_copies(void) {
  Test t;
  begin(&t);
  int w = argument(&t, AS_PARAMETER, "R,S(0)", "none"), first = reshard(&t, w, "R,S(0)", "R,R");
  reshard(&t, w, "R,S(0)", "R,R");
  wait_for(&t, first, 2);
  AsSimulation s = run(&t);
  const AsMachine *machine = t.layouts->machine;
  CU_ASSERT(s.launches.count == 1 && s.launches.items[0].launch->bytes == 32 * KIB);
  ASSERT_CLOSE(s.step_seconds, as_rate_seconds(machine->rates[2][AS_ALL_GATHER], 32 * KIB) +
                                   (4 + 32) * KIB * machine->copy_seconds_per_byte);
  CU_ASSERT_EQUAL(s.memory.peak_bytes, (2 + 32 + 32) * KIB);
  end(&t);
}

static void a_member_alone_is_copied_only_if_it_must_be(void) {
  static const struct {
    const char *from, *to;
    AsStaging staging;
    int staging_kib;
  } cases[] = {
      {"R,S(0)", "R,R"},
      {"S(0),S(0)", "R,R"},
      {"R,O(3)", "R,R"},
      {"R,S(1)", "R,R", {.unpacks = true}, 16},
      {"R,S(0:4x[16])", "R,R", {.unpacks = true}, 16},
      {"R,P(sum)", "R,S(0)"},
      {"R,P(sum)", "R,S(1)", {.packs = true}, 16},
      {"R,P(sum)", "R,R", {.packs = true, .in_place = true}},
      {"P(sum),R", "R,R"},
      {"R,S(0)", "R,S(1)", {.packs = true}, 2},
      {"R,S(1)", "R,S(0)", {.unpacks = true}, 2},
  };
  for (int i = 0; i < AS_COUNT(cases); i++) {
    Test t;
    begin(&t);
    AsHop hop;
    int from = layout(&t, cases[i].from), to = layout(&t, cases[i].to), kind = 0,
        x = argument(&t, AS_INPUT, cases[i].from, "none");
    AsAxes axes = (cases[i].from[0] != cases[i].to[0]) |
                  2 * (strcmp(strchr(cases[i].from, ','), strchr(cases[i].to, ',')) != 0);
    while (kind < AS_COLLECTIVE_COUNT && !as_reshard_hop(&hop, t.layouts, kind, axes, from, to))
      kind++;
    CU_ASSERT_FATAL(kind < AS_COLLECTIVE_COUNT);
    as_program_add_hop(&t.program, &hop, t.layouts, &x);
    AsLaunch launch = as_launch_describe(&t.program, &(int){0}, 1);
    CU_ASSERT(memcmp(&launch.staging, &cases[i].staging, sizeof(AsStaging)) == 0);
    CU_ASSERT_EQUAL(launch.staging_bytes, cases[i].staging_kib * KIB);
    CU_ASSERT(as_staging_is_legal(launch.staging, &hop, 1));
    CU_ASSERT_EQUAL(as_staging_is_legal((AsStaging){0}, &hop, 1), cases[i].staging_kib == 0);
    end(&t);
  }
}

// Launches start earlier, end later and join, and the memory that follows must equal a new count.
static void following_moves_agrees_with_counting_again(void) {
  enum { COUNT = 8 };
  Test t;
  begin(&t);
  int w = argument(&t, AS_PARAMETER, "R,S(0)", "adam"), members[COUNT];
  for (int i = 0; i < COUNT; i++) {
    members[i] = t.program.op_count;
    compute(&t, reshard(&t, w, "R,S(0)", "R,R"), 1, (i + 1) * KIB);
  }
  AsSchedule schedule = as_schedule_create(&t.program, &t.arena);
  AsMemory memory = as_memory_count(&schedule, &t.arena);
  as_memory_follow(&memory);
  int64_t first_peak = as_peak_tree_peak(&memory.peaks);
  uint64_t seed = 1;
  for (int first = 0, count; first < COUNT; first += count) {
    count = AS_MIN(1 + first % 3, COUNT - first);
    int op = members[first], gap = schedule.points[op] + 1;
    as_schedule_join(&schedule, members + first, count, &t.arena);
    schedule.points[op] = 1 + 2 * as_random_below(&seed, gap / 2);
    schedule.points[as_wait_task(&schedule, op)] = gap;
    as_memory_update(&memory, members + first, count);
    AsMemory again = as_memory_count(&schedule, &t.arena);
    CU_ASSERT_EQUAL(as_peak_tree_peak(&memory.peaks), as_memory_use(&again).peak_bytes);
  }
  CU_ASSERT(as_peak_tree_peak(&memory.peaks) > first_peak);
  as_peak_tree_clip(&memory.peaks, first_peak);
  CU_ASSERT_EQUAL(as_peak_tree_peak(&memory.peaks), first_peak);
  end(&t);
}

static int act(Test *t, int operand, int stage, AsActionKind action) {
  int result = compute(t, operand, 1, 0);
  t->program.ops[t->program.op_count - 1].loop =
      (AsLoop){1, .trips = 2, .stage = stage, .action = action};
  return result;
}

// One rank has two stages, and one of them has a weight. Returns the share of its gather's and its
// reduction's time that the stream stands still for.
static double time_exposed(int stage_with_weight) {
  Test t;
  begin(&t);
  t.layouts = as_machine_layouts(t.layouts->machine, &(AsShape){AS_F32, 2, {4096, 4096}});
  AsPipeline pipeline = {1, 2, AS_INTERLEAVED, .arena = &t.arena};
  t.program.pipeline = &pipeline;
  int x = argument(&t, AS_INPUT, "R,R", "none"),
      stored = argument(&t, AS_PARAMETER, "S(0),R", "none");
  int weight = reshard(&t, stored, "S(0),R", "R,R"), sum = AS_NONE;
  for (int stage = 1; stage <= 2; stage++)
    act(&t, stage == stage_with_weight ? weight : x, stage, AS_DO_FORWARD);
  for (int stage = 2; stage >= 1; stage--) {
    int result = act(&t, x, stage, AS_DO_BACKWARD);
    sum = stage == stage_with_weight ? result : sum;
  }
  t.program.ops[t.program.values[sum].producer].carried = true;
  reshard(&t, sum, "P(sum),R", "S(0),R");
  t.program.ops[0].loop.stage = t.program.ops[t.program.op_count - 1].loop.stage = 1;
  AsSimulation run = as_simulate(&t.program, false, &t.arena);
  double seconds = run.step_seconds - 8 - run.optimizer_seconds, traffic = 0;
  for (int i = 0; i < run.launches.count; i++) {
    const AsLaunch *launch = run.launches.items[i].launch;
    seconds -= launch->lost_seconds;
    traffic += launch->seconds - launch->lost_seconds;
  }
  end(&t);
  return seconds / traffic;
}

static void only_the_first_stage_of_a_rank_waits_for_its_weights(void) {
  CU_ASSERT(fabs(time_exposed(1) - 1) < 1e-6);
  CU_ASSERT(fabs(time_exposed(2)) < 1e-6);
}

SUITE(CASE(only_the_first_stage_of_a_rank_waits_for_its_weights),
      CASE(a_value_lives_through_the_last_use_of_its_views),
      CASE(the_parts_of_the_peak_are_told_apart), CASE(only_the_fullest_owner_counts),
      CASE(the_callers_whole_input_counts_but_cannot_fail_a_plan),
      CASE(compute_hides_a_launch_as_far_as_it_lasts),
      CASE(the_optimizer_steps_once_on_the_busiest_rank),
      CASE(launches_queue_unless_only_one_crosses_the_network),
      CASE(a_stall_does_not_pay_for_the_traffic_after_it),
      CASE(a_loop_repeats_its_time_and_holds_what_it_reads_and_carries),
      CASE(nested_trips_multiply_and_a_branch_takes_its_slowest_region),
      CASE(a_write_in_place_needs_memory_only_if_the_old_value_lives_on),
      CASE(earlier_gradients_and_the_optimizers_temporaries_share_their_room),
      CASE(a_bucket_pays_one_latency_and_its_copies),
      CASE(a_member_alone_is_copied_only_if_it_must_be),
      CASE(following_moves_agrees_with_counting_again))
