// The input is two lines, each a formula of the sizes m, n and p. Whatever is derived from their
// text must agree with their values.

#include "lib/sharding/equations.h"
#include "lib/sharding/sizes.h"
#include "test/fuzz/fuzz.h"

#include <math.h>

enum { NAME_COUNT = 3 };
static const AsNamedSize points[][NAME_COUNT] = {{{"m", 6}, {"n", 8}, {"p", 8}},
                                                 {{"m", 1}, {"n", 1}, {"p", 1}},
                                                 {{"m", 97}, {"n", 3}, {"p", 2}}};

static bool evaluate(const AsFormula *formula, int point, int64_t *value) {
  return formula && as_formula_evaluate(formula, points[point], NAME_COUNT, value);
}

// Either may lack a value, since a rewriting can drop a division by zero, or overflow on the way.
static void check_same(const AsFormula *a, const AsFormula *b, int point) {
  int64_t left, right;
  FUZZ_CHECK(!evaluate(a, point, &left) || !evaluate(b, point, &right) || left == right);
}

static void check_alone(Fuzz *fuzz, const AsFormula *formula) {
  AsBounds bounds = as_formula_bounds(formula);
  int64_t value, code;
  for (int point = 0; point < AS_COUNT(points); point++) {
    check_same(formula, as_formula_parse(formula->text, &fuzz->arena), point);
    if (evaluate(formula, point, &value) && fabs((double)value) < 0x1p50)
      FUZZ_CHECK(bounds.least <= (double)value && (double)value <= bounds.most);
  }
  AsSizes sizes = {&fuzz->arena};
  for (int i = 0; i < NAME_COUNT; i++)
    *AS_PUSH(&fuzz->arena, &sizes.example) = points[0][i];
  if (as_sizes_encode(&sizes, formula, &code))
    return;
  FUZZ_CHECK(evaluate(formula, 0, &value) && as_example_size(&sizes, code) == value);
  FUZZ_CHECK(strcmp(as_sizes_decode(&sizes, code)->text, formula->text) == 0);
}

static void check_operations(Fuzz *fuzz, const AsFormula *a, const AsFormula *b) {
  AsArena *arena = &fuzz->arena;
  int64_t left, right;
  for (AsOperation operation = 0; operation < AS_FORMULA_OPERATION_COUNT; operation++) {
    const AsFormula *combined = as_formula_combine(operation, a, b, arena);
    for (int point = 0; point < AS_COUNT(points); point++)
      if (evaluate(a, point, &left) && evaluate(b, point, &right))
        check_same(combined,
                   as_formula_combine(operation, as_formula_constant(left, arena),
                                      as_formula_constant(right, arena), arena),
                   point);
  }
}

// A binding keeps the example.
static void check_equation(Fuzz *fuzz, const AsFormula *a, const AsFormula *b) {
  AsEquations equations = {&fuzz->arena};
  for (int i = 0; i < NAME_COUNT; i++)
    *AS_PUSH(&fuzz->arena, &equations.example) = points[0][i];
  int64_t left, right, resolved;
  AsEquality equality = as_equations_equate(&equations, a, b);
  if (!evaluate(a, 0, &left) || !evaluate(b, 0, &right))
    return;
  FUZZ_CHECK(equality == AS_UNSOLVED || (equality == AS_EQUAL) == (left == right));
  FUZZ_CHECK(!as_equations_example(&equations, as_equations_resolve(&equations, a), &resolved) ||
             resolved == left);
}

void fuzz_run(Fuzz *fuzz) {
  const AsFormula *a = as_formula_parse(fuzz_line(fuzz), &fuzz->arena);
  const AsFormula *b = as_formula_parse(fuzz_line(fuzz), &fuzz->arena);
  if (a)
    check_alone(fuzz, a);
  if (a && b) {
    check_operations(fuzz, a, b);
    check_equation(fuzz, a, b);
  }
}
