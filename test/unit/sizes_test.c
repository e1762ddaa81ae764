// Formulas, their codes, and equations between them.

#include "lib/sharding/equations.h"
#include "lib/sharding/site.h"
#include "test/unit/suite.h"

#include <stdio.h>

static AsArena arena;
static const AsNamedSize example[] = {{"m", 6}, {"n", 8}, {"p", 8}};

static const AsFormula *parse(const char *text) {
  return as_formula_parse(text, &arena);
}

static void expect_text(const char *input, const AsFormula *formula, const char *expected) {
  const char *text = formula ? formula->text : "none";
  if (strcmp(text, expected) != 0)
    printf("\n%s gives %s, not %s\n", input, text, expected);
  CU_ASSERT_STRING_EQUAL(text, expected);
}

static void formulas_have_a_normal_form(void) {
  static const char *const cases[][2] = {
      {"n*4*m", "4*m*n"},
      {"n + n", "2*n"},
      {"4*n + 4", "4*(n + 1)"},
      {"m*n + n", "(m + 1)*n"},
      {"1 + n - 1", "n"},
      {"n - n", "0"},
      {"(n + 1)*(n - 1) + 1", "n*n"},
      {"8*n // 2", "4*n"},
      {"8*m*n // (2*n)", "4*m"},
      {"8*m*n % n", "0"},
      {"6*n // 4", "(6*n) // 4"},
      {"n // m", "n // m"},
      {"-7 // 2", "-4"},
      {"-7 % 2", "1"},
      {"max(n, n)", "n"},
      {"min(3, 2, n)", "min(2, n)"},
      {"not n", "n == 0"},
      {"", "none"},
      {"n +", "none"},
      {"n m", "none"},
      {"1 // 0", "none"},
      {"1 < n < 3", "none"},
      {"lambda", "none"},
      {"_n", "none"},
      {"9223372036854775807 + 1", "none"},
      {"4611686018427387904*n*2", "none"},
  };
  for (int i = 0; i < AS_COUNT(cases); i++)
    expect_text(cases[i][0], parse(cases[i][0]), cases[i][1]);
}

static void formulas_evaluate_as_in_python(void) {
  static const struct {
    const char *text;
    int64_t value;
  } cases[] = {
      {"2*n + m", 22},     {"(m - n - 1) // 2", -2}, {"(m - n) % 3", 1}, {"n % -3", -1},
      {"min(m, n)*n", 48}, {"m < n and n", 8},       {"m > n or 5", 5},  {"n // m*m", 6},
      {"(n == p) + 1", 2}, {"n - (m - 1)", 3},
  };
  int64_t value;
  for (int i = 0; i < AS_COUNT(cases); i++)
    CU_ASSERT(as_formula_evaluate(parse(cases[i].text), example, AS_COUNT(example), &value) &&
              value == cases[i].value);
  CU_ASSERT_FALSE(as_formula_evaluate(parse("q"), example, AS_COUNT(example), &value));
  CU_ASSERT_FALSE(as_formula_evaluate(parse("m // (n - p)"), example, AS_COUNT(example), &value));
}

static void bounds_hold_for_sizes_from_one_up(void) {
  static const struct {
    const char *text;
    double least;
  } cases[] = {{"n", 1},         {"4*m*n - 3", 1}, {"(n - 4) // 2", -2},
               {"max(n, 5)", 5}, {"n % 7", 0},     {"n < m", 0}};
  for (int i = 0; i < AS_COUNT(cases); i++)
    CU_ASSERT_EQUAL(as_formula_bounds(parse(cases[i].text)).least, cases[i].least);
  CU_ASSERT_EQUAL(as_formula_bounds(parse("3 - min(n, 2)")).most, 2);
  CU_ASSERT_EQUAL(as_formula_bounds(parse("n % 7")).most, 6);
  CU_ASSERT(as_formula_bounds(parse("n - m")).least < 0);
}

static AsSizes create_sizes(void) {
  AsSizes sizes = {&arena};
  for (int i = 0; i < AS_COUNT(example); i++)
    *AS_PUSH(&arena, &sizes.example) = example[i];
  return sizes;
}

static int64_t encode(AsSizes *sizes, const char *text) {
  int64_t code;
  return as_sizes_encode(sizes, parse(text), &code) ? AS_NONE : code;
}

static void codes_divide_only_as_formulas_do(void) {
  AsSizes sizes = create_sizes();
  CU_ASSERT(as_sizes_note_fixed(&sizes, 202));
  CU_ASSERT_EQUAL(encode(&sizes, "202"), 202);
  CU_ASSERT_EQUAL(encode(&sizes, "n"), 103);
  CU_ASSERT_EQUAL(encode(&sizes, "p"), 107);
  CU_ASSERT_EQUAL(encode(&sizes, "4*n*(m + 1)"), 4 * 103 * 109);
  CU_ASSERT_FALSE(as_sizes_vary(&sizes, 202));
  CU_ASSERT(as_sizes_vary(&sizes, 206));
  CU_ASSERT_EQUAL(as_example_size(&sizes, 44908), 4 * 8 * 7);
  expect_text("a code", as_sizes_decode(&sizes, 44908), "4*(m + 1)*n");

  CU_ASSERT_EQUAL(encode(&sizes, "206"), AS_NONE); // it was not noted in time
  CU_ASSERT_EQUAL(encode(&sizes, "n - p"), AS_NONE);
  CU_ASSERT_EQUAL(encode(&sizes, "-n"), AS_NONE);
  CU_ASSERT_EQUAL(encode(&sizes, "q"), AS_NONE);
}

static void a_run_may_have_empty_dimensions(void) {
  AsSizes sizes = create_sizes(), run;
  int64_t code = encode(&sizes, "m*(n - 2)");
  CU_ASSERT_PTR_NULL(
      as_sizes_of_run(&run, &sizes, (AsNamedSize[]){{"m", 5}, {"n", 2}, {"p", 1}}, &arena));
  CU_ASSERT_EQUAL(as_example_size(&run, code), 0);
  CU_ASSERT(as_sizes_meet(&run, "n < m") && !as_sizes_meet(&sizes, "n < m"));
  CU_ASSERT_PTR_NOT_NULL(
      as_sizes_of_run(&run, &sizes, (AsNamedSize[]){{"m", 5}, {"n", 1}, {"p", 1}}, &arena));
}

// Rank 0 of four holds 2 of 6 rows, in each of 8 repeats.
static void a_site_comes_to_real_sizes(void) {
  AsSite site;
  AsDiag diag = {0};
  CU_ASSERT_FATAL(as_site_parse(&site, "1;x=4;slice;x;f32;(m*n) 101;R;S(0:(n)x[m])", example,
                                AS_COUNT(example), &diag));
  CU_ASSERT(site.shape.sizes[0] == 48 && site.shape.sizes[1] == 101);
  CU_ASSERT_EQUAL(as_placement_range(&site.to, &site.mesh, 0, 48, (int[]){0}).size, 16);
  CU_ASSERT_EQUAL(as_placement_range(&site.to, &site.mesh, 0, 48, (int[]){3}).size, 0);
  CU_ASSERT_FALSE(as_site_parse(&site, "1;x=4;slice;x;f32;(m);R;S(0)", NULL, 0, &diag));
  as_diag_release(&diag);
}

static void equations_bind_a_name(void) {
  static const struct {
    const char *left, *right;
    AsEquality equality;
    const char *name, *becomes;
  } cases[] = {
      {"n", "p", AS_EQUAL, "p", "n"},
      {"q", "m*n", AS_EQUAL, "q", "m*n"},
      {"m + 2", "n", AS_EQUAL, "n", "m + 2"},
      {"2*n + 1", "2*p + 1", AS_EQUAL, "p", "n"},
      {"max(n, p)", "n", AS_EQUAL, "p", "n"},
      {"n", "4*(n // 4)", AS_EQUAL, "n", "4*n_over_4"},
      {"4*n", "32", AS_EQUAL, "n", "8"},
      {"m", "n", AS_DIFFERENT, "n", "n"},
      {"m", "4*(m // 4)", AS_DIFFERENT, "m", "m"},
      {"4*m", "3*n", AS_UNSOLVED, "n", "n"},
      {"q", "0", AS_UNSOLVED, "q", "q"},
  };
  for (int i = 0; i < AS_COUNT(cases); i++) {
    AsEquations equations = {&arena};
    for (int j = 0; j < AS_COUNT(example); j++)
      *AS_PUSH(&arena, &equations.example) = example[j];
    CU_ASSERT_EQUAL(as_equations_equate(&equations, parse(cases[i].left), parse(cases[i].right)),
                    cases[i].equality);
    expect_text(cases[i].left, as_equations_resolve(&equations, parse(cases[i].name)),
                cases[i].becomes);
  }
}

SUITE(CASE(formulas_have_a_normal_form), CASE(formulas_evaluate_as_in_python),
      CASE(bounds_hold_for_sizes_from_one_up), CASE(codes_divide_only_as_formulas_do),
      CASE(a_run_may_have_empty_dimensions), CASE(a_site_comes_to_real_sizes),
      CASE(equations_bind_a_name))
