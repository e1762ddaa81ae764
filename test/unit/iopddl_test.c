// Reading and writing the IOPDDL format.

#include "lib/solver/iopddl.h"

#include "lib/solver/solver.h"
#include "test/unit/suite.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NODES "'nodes':{'intervals':[[30,70],[40,90]],'costs':[[5,1],[5,1]],'usages':[[1,4],[2,6]]}"
#define EDGES(ends, costs) "'edges':{'nodes':[" ends "],'costs':[" costs "]}"
#define PROBLEM(fields) "{'problem':{" fields "}}"

// Single quotes stand for double ones.
static bool read_text(AsProblem *problem, const char *text, AsArena *arena, AsDiag *diag) {
  char path[] = "/tmp/iopddl_test_XXXXXX";
  int descriptor = mkstemp(path);
  FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, "w");
  if (!file)
    return false;
  for (; *text; text++)
    fputc(*text == '\'' ? '"' : *text, file);
  fclose(file);
  bool ok = as_iopddl_read(problem, path, arena, diag);
  unlink(path);
  return ok;
}

// Returns -1 if the text is refused or nothing fits.
static double optimum_of(const char *text) {
  AsArena arena = {0};
  AsDiag diag = {0};
  AsProblem problem;
  double cost = -1;
  if (read_text(&problem, text, &arena, &diag)) {
    AsSolution solution = as_solve(&problem, &(AsSolveOptions){0}, &arena);
    cost = solution.status == AS_SOLVE_FITS ? solution.cost : -1;
  }
  as_diag_release(&diag);
  as_arena_release(&arena);
  return cost;
}

static void files_mean_what_the_contest_says(void) {
  static const struct {
    const char *text;
    double optimum;
  } cases[] = {
      {PROBLEM(NODES "," EDGES("", "")), 2},
      {PROBLEM(NODES "," EDGES("", "") ",'usage_limit':null"), 2},
      {PROBLEM("'usage_limit':9," EDGES("", "") "," NODES), 6},
      {PROBLEM(NODES "," EDGES("", "") ",'usage_limit':3"), 10},
      {PROBLEM(NODES "," EDGES("", "") ",'usage_limit':2"), -1},
      // Rows belong to an edge's first node.
      {PROBLEM(NODES "," EDGES("[1,0]", "[9,0,9,9]") ",'usage_limit':6"), 6},
      {PROBLEM(NODES "," EDGES("[0,1]", "[9,0,9,9]") ",'usage_limit':6"), 15},
      {PROBLEM(NODES "," EDGES("[0,0]", "[0,50,50,7]")), 6},
      {PROBLEM(NODES "," EDGES("[0,1]", "[2.0,1e18,99999999999999999999,1000000000000000000]")),
       12},
      {PROBLEM("'name':'x','notes':{'nodes':[{'a':[-1.5]}],'b':true}," NODES "," EDGES("", "")), 2},
      // Intervals are half open, and may be empty.
      {PROBLEM("'nodes':{'intervals':[[0,5],[5,9000000000],[3,3]],'costs':[[1],[1],[1]],"
               "'usages':[[4],[4],[9]]}," EDGES("", "") ",'usage_limit':4"),
       3},
  };
  for (int i = 0; i < AS_COUNT(cases); i++)
    CU_ASSERT_EQUAL(optimum_of(cases[i].text), cases[i].optimum);
}

static void equal_arrays_are_shared(void) {
  AsArena arena = {0};
  AsDiag diag = {0};
  AsProblem problem;
  const char *text = PROBLEM(NODES "," EDGES("[0,1],[1,0]", "[1,2,3,4],[1,2,3,4]"));
  CU_ASSERT(read_text(&problem, text, &arena, &diag) &&
            problem.nodes[0].costs == problem.nodes[1].costs &&
            problem.edges[0].table == problem.edges[1].table);
  as_diag_release(&diag);
  as_arena_release(&arena);
}

static void errors_give_place_and_cause(void) {
  static const struct {
    const char *text, *message;
  } cases[] = {
      {"", ":1:1: parse error: premature EOF"},
      {"{'problem':\n {'nodes' 3}}", ":2:11: parse error"},
      {"[]", ":1:1: the file must be an object"},
      {"{}", "problem.nodes.intervals is missing"},
      {PROBLEM(NODES), "problem.edges.nodes is missing"},
      {PROBLEM(NODES "," NODES), "problem.nodes is given twice"},
      {PROBLEM("'usage_limit':'1G'"), "problem.usage_limit must be a number"},
      {PROBLEM("'nodes':{'costs':[1]}"), "problem.nodes.costs must be an array of arrays"},
      {PROBLEM("'nodes':{'costs':[[1],[[2]]]}"), "problem.nodes.costs[1] must hold only numbers"},
      {PROBLEM("'nodes':{'costs':[[-1]]}"), "problem.nodes.costs[0] holds -1, not a whole number"},
      {PROBLEM("'nodes':{'usages':[[0.5]]}"), "problem.nodes.usages[0] holds 0.5"},
      {PROBLEM(NODES "," EDGES("[0,1]", "")), "problem.edges.costs has 0 entries"},
      {PROBLEM(NODES "," EDGES("[0,1]", "[1,2,3]")), "costs[0] has 3 numbers, but needs 4"},
      {PROBLEM(NODES "," EDGES("[0]", "[1,2]")), "nodes[0] has 1 numbers, but needs 2"},
      {PROBLEM(NODES "," EDGES("[0,2]", "[1,2]")), "names node 2, but there are 2 nodes"},
      {PROBLEM("'nodes':{'intervals':[[0,1]],'costs':[[]],'usages':[[]]}," EDGES("", "")),
       "a node needs a strategy"},
      {PROBLEM("'nodes':{'intervals':[[0,1]],'costs':[[0]],'usages':[[9e18]]}," EDGES("", "")),
       "sum of usages past 2^61"},
  };
  for (int i = 0; i < AS_COUNT(cases); i++) {
    AsArena arena = {0};
    AsDiag diag = {0};
    AsProblem problem;
    CU_ASSERT(!read_text(&problem, cases[i].text, &arena, &diag));
    const AsMessage *message = diag.messages.items;
    CU_ASSERT(message && strstr(as_arena_format(&arena, "%s: %s", message->place, message->text),
                                cases[i].message));
    as_diag_release(&diag);
    as_arena_release(&arena);
  }
}

static void written_problems_keep_their_optimum(void) {
  const AsProblemNode nodes[] = {{3, (int64_t[]){9, 4, 0}}, {2, (int64_t[]){3, 0}}};
  const AsCostTable table = {2, 2, (int64_t[]){0, 20, 1, 0}};
  const AsProblemEdge edge = {0, 1, &table, (int32_t[]){0, 1, 1}};
  const AsProblemUsage usages[] = {{0, 0, 1, (int64_t[]){1, 1, 1}},
                                   {0, 1, 3, (int64_t[]){1, 2, 4}},
                                   {1, 2, 3, (int64_t[]){1, 3}}};
  const struct {
    int64_t limit_bytes;
    double optimum;
  } cases[] = {{AS_NO_LIMIT, 0}, {5, 4}, {3, 8}, {2, 12}, {1, -1}};
  for (int i = 0; i < AS_COUNT(cases); i++) {
    char *text = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&text, &length);
    as_iopddl_write(&(AsProblem){2, 1, 3, 3, nodes, &edge, usages, cases[i].limit_bytes},
                    "a \"name\"\n", stream);
    fclose(stream);
    CU_ASSERT_EQUAL(optimum_of(text), cases[i].optimum);
    free(text);
  }
}

SUITE(CASE(files_mean_what_the_contest_says), CASE(equal_arrays_are_shared),
      CASE(errors_give_place_and_cause), CASE(written_problems_keep_their_optimum))
