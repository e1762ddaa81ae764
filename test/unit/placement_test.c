#include "lib/sharding/owners.h"
#include "lib/sharding/placement_text.h"
#include "lib/support/glob.h"
#include "test/unit/suite.h"

static AsMesh mesh_of(const char *text) {
  AsMesh mesh;
  AsDiag diag = {0};
  CU_ASSERT(as_mesh_parse(&mesh, text, NULL, &diag));
  as_diag_release(&diag);
  return mesh;
}

static void bad_meshes_are_refused(void) {
  const char *texts[] = {"",
                         "dp",
                         "dp=0",
                         "dp=-2",
                         "dp=2,",
                         "2=dp",
                         "dp=2,dp=2",
                         "dp=2x",
                         "d p=2",
                         "a=2048,b=1024",
                         "a=1,b=1,c=1,d=1,e=1,f=1,g=1,h=1,i=1",
                         "a=99999999999999999999"};
  for (int i = 0; i < AS_COUNT(texts); i++) {
    AsMesh mesh;
    AsDiag diag = {0};
    CU_ASSERT_FALSE(as_mesh_parse(&mesh, texts[i], NULL, &diag));
    CU_ASSERT_EQUAL(diag.messages.count, 1);
    as_diag_release(&diag);
  }
}

static void text_has_one_normal_form(void) {
  const struct {
    const char *mesh, *text, *normal; // of a [128, 6] tensor; NULL if it is refused
  } rows[] = {
      {"x=4", "S(0:[8]x16)", "S(0)"},
      {"x=3", "S(0:[8]x16)", "S(0:[8]x16)"},
      {"x=4", "S(0:8x[16])", "S(0:8x[4]x4)"},
      {"a=2,b=4", "S(0:[8]x16), S(0:[8]x16)", "S(0),S(0)"},
      {"a=2,b=2", "Shard(1), Replicate()", "S(1),R"},
      {"a=1,b=2", "S(0),p", "R,P(sum)"},
      {"a=2,b=2", "P(sum),P(avg)", "P(sum),P(avg)"},
      {"a=2,b=2", "P(sum),P(max)", NULL},
      {"a=2,b=2", "S(0:[2]x64),S(0:[4]x32)", NULL},
      {"a=3,b=3", "S(0),S(0:[8]x16)", NULL},
      {"x=2", "Shard(dim=1)", "S(1)"},
      {"a=3,b=2", "O(2),S(1)", "O(2),S(1)"},
      {"a=3,b=2", "o(2:0), O(1:1)", "O(2:0),O(1)"},
      {"a=1,b=2", "O(0),O(0)", "R,O(0)"},
      {"x=2", "O(2)", NULL},
      {"x=2", "O(-1)", NULL},
      {"x=2", "O(1:2)", NULL},
      {"x=2", "S(2)", NULL},
      {"x=2", "S(-1)", "S(1)"},
      {"x=2", "S(-2:8x[16])", "S(0:8x[2]x8)"},
      {"x=2", "S(-3)", NULL},
      {"x=2", "O(1:-2)", "O(1:0)"},
      {"a=2,b=2", "[Shard(0), Replicate()]", "S(0),R"},
      {"a=2,b=2", "(Shard(dim = -1), Partial(sum))", "S(1),P(sum)"},
      {"x=2", "(Shard(dim=0),)", "S(0)"},
      {"x=2", "Partial(reduce_op='max')", "P(max)"},
      {"x=2", "Partial(\"avg\")", "P(avg)"},
      {"x=2", "Partial('max)", NULL},
      {"x=2", "[S(0)", NULL},
      {"x=2", "[S(0))", NULL},
      {"x=2", "[S(0)],R", NULL},
      {"x=2", "S(0),", NULL},
      {"x=2", "[]", NULL},
      {"x=2", "S(0:[8]x15)", NULL},
      {"x=2", "S(0:8x16)", NULL},
      {"x=2", "R,R", NULL},
      {"x=2", "P(product)", NULL},
      {"x=2", "", NULL},
  };
  AsArena arena = {0};
  AsShape shape = {AS_F32, 2, {128, 6}};
  for (int i = 0; i < AS_COUNT(rows); i++) {
    AsMesh mesh = mesh_of(rows[i].mesh);
    AsPlacement placement;
    const char *fault =
        as_placement_parse(&placement, rows[i].text, &mesh, &shape, &(AsSizes){&arena}, &arena);
    CU_ASSERT_EQUAL(fault == NULL, rows[i].normal != NULL);
    if (!fault && rows[i].normal)
      CU_ASSERT_STRING_EQUAL(
          as_placement_format(&placement, &mesh, &shape, &(AsSizes){&arena}, &arena),
          rows[i].normal);
  }
  as_arena_release(&arena);
}

static void parts_are_those_of_torch_chunk(void) {
  const struct {
    const char *mesh, *text;
    int64_t size, sizes[6], offsets[6];
    bool contiguous;
  } rows[] = {
      {"x=4", "S(0)", 5, {2, 2, 1, 0}, {0, 2, 4, 5}, true},
      {"x=4", "S(0)", 2, {1, 1, 0, 0}, {0, 1, 2, 2}, true},
      {"x=4", "O(2)", 5, {0, 0, 5, 0}, {5, 5, 0, 5}, true},
      {"a=2,b=3", "O(1),S(0)", 5, {0, 0, 0, 2, 2, 1}, {5, 5, 5, 0, 2, 4}, true},
      {"a=2,b=3", "O(1),O(1)", 5, {0, 0, 0, 0, 5, 0}, {5, 5, 5, 5, 0, 5}, true},
      {"x=4", "S(0:[5]x3)", 15, {6, 6, 3, 0}, {0, 6, 12, 15}, true},
      {"a=2,b=3", "S(0),S(0)", 7, {2, 2, 0, 1, 1, 1}, {0, 2, 4, 4, 5, 6}, true},
      {"a=2,b=3", "R,S(0:2x[5])", 10, {4, 4, 2, 4, 4, 2}, {0, 2, 4, 0, 2, 4}, false},
      {"a=2,b=3", "S(0:[2]x5),S(0:2x[5])", 10, {2, 2, 1, 2, 2, 1}, {0, 2, 4, 5, 7, 9}, true},
  };
  AsArena arena = {0};
  for (int i = 0; i < AS_COUNT(rows); i++) {
    AsMesh mesh = mesh_of(rows[i].mesh);
    AsPlacement placement;
    CU_ASSERT_PTR_NULL_FATAL(as_placement_parse(&placement, rows[i].text, &mesh,
                                                &(AsShape){AS_F32, 1, {rows[i].size}},
                                                &(AsSizes){&arena}, &arena));
    int64_t least = rows[i].size;
    for (int rank = 0; rank < as_mesh_group_size(&mesh, as_mesh_all_axes(&mesh)); rank++) {
      int coordinates[AS_MAX_AXES];
      as_mesh_coordinates(&mesh, rank, coordinates);
      AsRange range = as_placement_range(&placement, &mesh, 0, rows[i].size, coordinates);
      CU_ASSERT_EQUAL(range.size, rows[i].sizes[rank]);
      CU_ASSERT_EQUAL(range.offset, rows[i].offsets[rank]);
      least = AS_MIN(least, range.size);
    }
    CU_ASSERT_EQUAL(as_placement_least_size(&placement, &mesh, 0, rows[i].size), least);
    CU_ASSERT_EQUAL(as_placement_is_contiguous(&placement, &mesh, 0), rows[i].contiguous);
  }
  as_arena_release(&arena);
}

// Guards and dynamic sizes rest on the least part, and the memory count on the largest.
static void nested_parts_lie_between_the_least_and_rank_zeros(void) {
  const char *meshes[] = {"a=3,b=4", "a=4,b=3", "a=5,b=2,c=3", "a=2,b=7,c=4"};
  for (int i = 0; i < AS_COUNT(meshes); i++)
    for (int64_t size = 1; size < 200; size++) {
      AsMesh mesh = mesh_of(meshes[i]);
      AsPlacement placement = {0};
      for (int axis = 0; axis < mesh.axis_count; axis++)
        placement.axes[axis] = as_entry_shard(0, (AsSpan){1, size});
      as_placement_normalize(&placement, &mesh);
      int64_t least = size, most = 0, total = 0;
      for (int rank = 0; rank < as_mesh_group_size(&mesh, as_mesh_all_axes(&mesh)); rank++) {
        int coordinates[AS_MAX_AXES];
        as_mesh_coordinates(&mesh, rank, coordinates);
        int64_t part = as_placement_range(&placement, &mesh, 0, size, coordinates).size;
        least = AS_MIN(least, part);
        most = AS_MAX(most, part);
        total += part;
      }
      CU_ASSERT_EQUAL(total, size);
      CU_ASSERT_EQUAL(as_placement_least_size(&placement, &mesh, 0, size), least);
      CU_ASSERT_EQUAL(as_placement_range(&placement, &mesh, 0, size, NULL).size, most);
    }
}

static void the_fullest_rank_holds_only_what_it_owns(void) {
  const struct {
    const char *text;
    int64_t bytes;
    bool on_fullest;
  } rows[] = {{"O(0),O(0)", 90, false}, {"O(1),R", 40, true},     {"R,O(2)", 30, true},
              {"O(1),O(2)", 25, true},  {"O(1),O(1)", 50, false}, {"S(0),R", 7, true}};
  AsArena arena = {0};
  AsMesh mesh = mesh_of("a=2,b=3");
  AsPlacement placements[AS_COUNT(rows)];
  AsHolding holdings[AS_COUNT(rows)];
  for (int i = 0; i < AS_COUNT(rows); i++) {
    CU_ASSERT_PTR_NULL(as_placement_parse(&placements[i], rows[i].text, &mesh,
                                          &(AsShape){AS_F32, 1, {4}}, &(AsSizes){&arena}, &arena));
    holdings[i] = (AsHolding){&placements[i], rows[i].bytes};
  }
  CU_ASSERT_EQUAL(as_holdings_find_fullest(holdings, AS_COUNT(rows)), 102);
  for (int i = 0; i < AS_COUNT(rows); i++)
    CU_ASSERT_EQUAL(holdings[i].on_fullest, rows[i].on_fullest);
  as_arena_release(&arena);
}

static void a_star_matches_any_text(void) {
  CU_ASSERT(as_glob_match("*.wq.weight", "layers.0.wq.weight"));
  CU_ASSERT(as_glob_match("a*b*c", "abbbc"));
  CU_ASSERT(as_glob_match("*", ""));
  CU_ASSERT_FALSE(as_glob_match("*.wq", "layers.0.wq.weight"));
  CU_ASSERT_FALSE(as_glob_match("a?", "ab"));
  CU_ASSERT_EQUAL(as_glob_distance("*.wq.weight", "layers.0.wq.weight"), 0);
  CU_ASSERT_EQUAL(as_glob_distance("*.wq.wieght", "layers.0.wq.weight"), 2);
}

SUITE(CASE(bad_meshes_are_refused), CASE(text_has_one_normal_form),
      CASE(parts_are_those_of_torch_chunk), CASE(nested_parts_lie_between_the_least_and_rank_zeros),
      CASE(the_fullest_rank_holds_only_what_it_owns), CASE(a_star_matches_any_text))
