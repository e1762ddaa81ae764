#include "lib/cost/reshard.h"
#include "lib/cost/strategy.h"
#include "lib/sharding/placement_text.h"
#include "test/unit/suite.h"

static AsLayouts *layouts_on(const char *mesh_text, AsShape shape, AsDiag *diag) {
  AsMesh mesh;
  AsCluster cluster;
  CU_ASSERT(as_mesh_parse(&mesh, mesh_text, NULL, diag));
  CU_ASSERT(as_cluster_load(&cluster, "h100", diag));
  return as_machine_layouts(as_machine_create(&mesh, &cluster, &diag->arena), &shape);
}

static int layout_of(AsLayouts *layouts, const char *text) {
  AsPlacement placement;
  CU_ASSERT_PTR_NULL(as_placement_parse(&placement, text, &layouts->machine->mesh, &layouts->shape,
                                        &(AsSizes){layouts->machine->arena},
                                        layouts->machine->arena));
  return as_layouts_number(layouts, &placement);
}

static void routes_take_the_expected_hops(void) {
  const struct {
    const char *from, *to, *hops; // of a [4096, 1001] tensor
  } rows[] = {
      {"R,S(0)", "R,S(0)", ""},
      {"R,S(0)", "R,R", "all_gather(b)"},
      {"R,R", "S(1),S(0)", "slice(a,b)"},
      {"R,P(sum)", "R,R", "all_reduce(b)"},
      {"R,P(max)", "R,S(0)", "reduce_scatter(b)"},
      {"R,S(0)", "R,S(1)", "all_to_all(b)"},
      {"S(0),S(0)", "R,R", "all_gather(a,b)"},
      {"P(sum),P(sum)", "R,R", "all_reduce(a,b)"},
      // Slicing first leaves less to reduce.
      {"R,P(sum)", "S(0),R", "slice(a) all_reduce(b)"},
      // The uneven chunks of b lie within those of a, so a cannot go alone.
      {"S(1),S(1)", "R,S(1)", "all_gather(a,b) slice(b)"},
      {"R,P(max)", "R,P(sum)", "all_reduce(b) partial(b)"},
  };
  AsDiag diag = {0};
  AsLayouts *layouts = layouts_on("a=2,b=4", (AsShape){AS_F32, 2, {4096, 1001}}, &diag);
  for (int i = 0; i < AS_COUNT(rows); i++) {
    const AsRoute *route =
        as_reshard_route(layouts, layout_of(layouts, rows[i].from), layout_of(layouts, rows[i].to));
    const char *hops = "";
    for (int s = 0; s < route->hop_count; s++)
      hops = as_arena_format(
          &diag.arena, "%s%s%s(%s)", hops, s ? " " : "", as_hops[route->hops[s].kind].name,
          as_axes_format(&layouts->machine->mesh, route->hops[s].axes, &diag.arena));
    CU_ASSERT_STRING_EQUAL(hops, rows[i].hops);
  }
  as_diag_release(&diag);
}

static void bytes_count_as_in_nccl_tests(void) {
  const struct {
    const char *from, *to;
    int64_t bytes;
  } rows[] = {{"S(0)", "R", 4096}, {"P", "S(0)", 4096}, {"P", "R", 4096}, {"S(0)", "S(1)", 1024}};
  AsDiag diag = {0};
  AsLayouts *layouts = layouts_on("x=4", (AsShape){AS_F32, 2, {64, 16}}, &diag);
  for (int i = 0; i < AS_COUNT(rows); i++)
    CU_ASSERT_EQUAL(
        as_reshard_route(layouts, layout_of(layouts, rows[i].from), layout_of(layouts, rows[i].to))
            ->hops[0]
            .bytes,
        rows[i].bytes);
  as_diag_release(&diag);
}

static double sum_of(AsRouteTime time) {
  return time.traffic[0] + time.traffic[1] + time.latency[0] + time.latency[1] + time.copies +
         time.packing;
}

static void the_table_agrees_with_each_route(void) {
  const char *texts[] = {"R,R",           "S(0),S(0)",   "S(1),S(1)",      "S(0),S(1)",
                         "P(sum),S(1)",   "S(0),P(min)", "R,S(0:[4]x5)",   "S(0:4x[5]),R",
                         "P(avg),P(sum)", "R,S(0)",      "S(0),S(0:4x[5])"};
  enum { COUNT = AS_COUNT(texts) };
  AsDiag diag = {0};
  AsLayouts *layouts = layouts_on("a=2,b=3", (AsShape){AS_F32, 2, {20, 7}}, &diag);
  int numbers[COUNT];
  AsRouteTime times[COUNT * COUNT];
  for (int i = 0; i < COUNT; i++)
    numbers[i] = layout_of(layouts, texts[i]);
  as_reshard_table(layouts, numbers, COUNT, times);
  for (int i = 0; i < COUNT * COUNT; i++) {
    const AsRoute *route = as_reshard_route(layouts, numbers[i / COUNT], numbers[i % COUNT]);
    double seconds = sum_of(as_route_time(route, layouts));
    CU_ASSERT_DOUBLE_EQUAL(sum_of(times[i]), seconds, seconds * 1e-6);
    double on_links = 0;
    for (const AsHop *hop = route->hops; hop < route->hops + route->hop_count; hop++)
      on_links += hop->kind < AS_COLLECTIVE_COUNT ? hop->seconds : 0;
    CU_ASSERT_DOUBLE_EQUAL(sum_of(times[i]) - times[i].copies - times[i].packing, on_links,
                           seconds * 1e-6);
    CU_ASSERT_DOUBLE_EQUAL(route->seconds, seconds, seconds * 1e-6);
    CU_ASSERT_EQUAL(route->seconds == 0, i / COUNT == i % COUNT);
    for (const AsHop *hop = route->hops; hop < route->hops + route->hop_count; hop++)
      CU_ASSERT(as_reshard_hop(&(AsHop){0}, layouts, hop->kind, hop->axes, hop->from, hop->to));
  }
  as_diag_release(&diag);
}

static void packing_is_priced_as_it_is_copied(void) {
  const struct {
    const char *from, *to;
    double copies; // of the whole tensor
  } cases[] = {{"S(1)", "R", 0},
               {"S(2)", "R", 1},
               {"P(sum)", "S(1)", 0},
               {"P(sum)", "S(2)", 1},
               {"P(sum)", "R", 1}};
  AsDiag diag = {0};
  AsLayouts *layouts = layouts_on("a=4", (AsShape){AS_F32, 3, {1, 4096, 64}}, &diag);
  double copy = 4 * 4096 * 64 * layouts->machine->copy_seconds_per_byte;
  for (int i = 0; i < AS_COUNT(cases); i++) {
    AsRouteTime time = as_route_time(as_reshard_route(layouts, layout_of(layouts, cases[i].from),
                                                      layout_of(layouts, cases[i].to)),
                                     layouts);
    CU_ASSERT_DOUBLE_EQUAL(time.copies, cases[i].copies * copy, copy * 1e-6);
    CU_ASSERT_EQUAL(time.packing, 0);
  }
  as_diag_release(&diag);
}

// One rank on each of two nodes, so a gather sends half of the tensor through one card.
static void pieces_and_buckets_leave_some_time(void) {
  const double latency = 28e-6, dispatch = 5e-6, share = 0.15, speed = 2 * 50e9 * 0.97;
  const struct {
    int64_t bytes;
    int pieces, pieces_if_crowded;
    double of_bucket;
  } cases[] = {{1 << 30, 8, 8, 1}, {20 << 20, 8, 4, 0.8}, {2 << 20, 2, 1, 0.08}};
  for (int i = 0; i < AS_COUNT(cases); i++) {
    AsDiag diag = {0};
    AsLayouts *layouts = layouts_on("a=2,b=8", (AsShape){AS_F32, 1, {cases[i].bytes / 4}}, &diag);
    AsRouteTime time =
        as_route_time(as_reshard_route(layouts, layout_of(layouts, "S(0),R"), 0), layouts);
    double traffic = (double)cases[i].bytes / speed, exposed[2];
    for (int crowded = 0; crowded < 2; crowded++) {
      int count = crowded ? cases[i].pieces_if_crowded : cases[i].pieces;
      exposed[crowded] = latency + traffic / count +
                         (count - 1) * (dispatch + share * traffic / count + crowded * latency / 2);
    }
    CU_ASSERT_DOUBLE_EQUAL(time.exposed, exposed[0], 1e-9);
    CU_ASSERT_DOUBLE_EQUAL(time.exposed + time.crowding, exposed[1], 1e-9);
    CU_ASSERT_DOUBLE_EQUAL(time.unshared[true], latency * cases[i].of_bucket, 1e-9);
    as_diag_release(&diag);
  }
}

static void add_layout(void *context, AsPlacement placement) {
  AsLayouts *layouts = context;
  as_placement_normalize(&placement, &layouts->machine->mesh);
  as_layouts_number(layouts, &placement);
}

static void every_pair_on_four_axes_has_a_route(void) {
  AsDiag diag = {0};
  AsLayouts *layouts = layouts_on("a=2,b=3,c=2,d=2", (AsShape){AS_F32, 2, {20, 7}}, &diag);
  AsEntry choices[] = {{0},
                       as_entry_plain(&layouts->shape, 0),
                       as_entry_owned(0, 1),
                       as_entry_partial(AS_REDUCE_SUM)};
  as_placements_combine(&layouts->machine->mesh, 0, choices, AS_COUNT(choices), 256, add_layout,
                        layouts);
  int count = layouts->list.count, *numbers = AS_NEW(&diag.arena, int, count), routed = 0;
  CU_ASSERT_EQUAL(count, 256);
  for (int i = 0; i < count; i++)
    numbers[i] = i;
  AsRouteTime *times = AS_NEW(&diag.arena, AsRouteTime, count * count);
  as_reshard_table(layouts, numbers, count, times);
  for (int i = 0; i < count * count; i++)
    routed += (sum_of(times[i]) > 0) == (i / count != i % count);
  CU_ASSERT_EQUAL(routed, count * count);
  as_diag_release(&diag);
}

SUITE(CASE(routes_take_the_expected_hops), CASE(every_pair_on_four_axes_has_a_route),
      CASE(bytes_count_as_in_nccl_tests), CASE(the_table_agrees_with_each_route),
      CASE(packing_is_priced_as_it_is_copied), CASE(pieces_and_buckets_leave_some_time))
