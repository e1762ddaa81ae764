// Tries a few bindings, from the one that rules out the fewest sizes to the one that rules out the
// most. It keeps the first that gives both sides one text.

#include "lib/sharding/equations.h"

#include "lib/sharding/rule.h"

#include <inttypes.h>
#include <string.h>

// The result is kept, so that a long chain of bindings is followed once.
static const AsFormula *resolve_name(void *equations, const AsFormula *name) {
  const AsEquations *e = equations;
  AsMapEntry *entry = as_map_find(&e->bound, name->text, strlen(name->text));
  if (entry)
    entry->pointer = (void *)as_equations_resolve(e, entry->pointer);
  return entry ? entry->pointer : name;
}

const AsFormula *as_equations_resolve(const AsEquations *equations, const AsFormula *formula) {
  return as_formula_replace(formula, resolve_name, (void *)equations, equations->arena);
}

bool as_equations_example(const AsEquations *equations, const AsFormula *formula, int64_t *value) {
  return formula &&
         as_formula_evaluate(formula, equations->example.items, equations->example.count, value);
}

typedef struct {
  AsEquations *equations;
  const AsFormula *sides[2];
  AS_LIST(const AsFormula *) names; // in either side
  const AsFormula *name, *value;    // of the binding that is being tried
  bool met;                         // whether it has replaced anything
} Equation;

static const AsFormula *list_name(void *equation, const AsFormula *name) {
  Equation *q = equation;
  for (int i = 0; i < q->names.count; i++)
    if (strcmp(q->names.items[i]->text, name->text) == 0)
      return name;
  *AS_PUSH(q->equations->arena, &q->names) = name;
  return name;
}

static const AsFormula *replace_name(void *equation, const AsFormula *name) {
  Equation *q = equation;
  bool matches = strcmp(name->text, q->name->text) == 0;
  q->met |= matches;
  return matches ? q->value : name;
}

static bool try_binding(Equation *q, const AsFormula *name, const AsFormula *value) {
  AsArena *arena = q->equations->arena;
  q->name = name;
  q->value = value;
  q->met = false;
  if (!as_formula_replace(value, replace_name, q, arena) || q->met ||
      (value->atom_count == 0 && value->coefficient < 1))
    return false;
  const AsFormula *a = as_formula_replace(q->sides[0], replace_name, q, arena);
  const AsFormula *b = as_formula_replace(q->sides[1], replace_name, q, arena);
  if (!a || !b || strcmp(a->text, b->text) != 0)
    return false;
  as_map_insert(&q->equations->bound, arena, name->text, strlen(name->text), NULL)->pointer =
      (void *)value;
  return true;
}

// n == f(m), or f(n) == f(m).
static bool try_others(Equation *q, const AsFormula *name) {
  bool ok = try_binding(q, name, q->sides[0]) || try_binding(q, name, q->sides[1]);
  for (int i = 0; !ok && i < q->names.count; i++)
    ok = try_binding(q, name, q->names.items[i]);
  return ok;
}

// n == 4*(n // 4) makes n a multiple of a new name.
static bool try_multiple(Equation *q, const AsFormula *name) {
  AsEquations *e = q->equations;
  int64_t a = q->sides[0]->coefficient, b = q->sides[1]->coefficient, example;
  int64_t times = a > 0 && b > 0 ? AS_MAX(a, b) / as_gcd(a, b) : 1;
  if (times == 1 || !as_equations_example(e, name, &example) || example % times != 0)
    return false;
  const char *text = as_arena_format(e->arena, "%s_over_%" PRId64, name->text, times);
  if (!try_binding(q, name,
                   as_formula_combine(AS_FORMULA_MULTIPLY, as_formula_constant(times, e->arena),
                                      as_formula_name(text, strlen(text), e->arena), e->arena)))
    return false;
  *AS_PUSH(e->arena, &e->example) = (AsNamedSize){text, example / times};
  return true;
}

// 4*n == 256.
static bool try_example(Equation *q, const AsFormula *name) {
  int64_t example;
  return as_equations_example(q->equations, name, &example) &&
         try_binding(q, name, as_formula_constant(example, q->equations->arena));
}

// A name with no example goes first, since binding it gives it one. Then later names go first.
static bool try_names(Equation *q, bool (*try_name)(Equation *q, const AsFormula *name)) {
  int64_t example;
  for (int given = 0; given < 2; given++)
    for (int i = q->names.count - 1; i >= 0; i--)
      if (as_equations_example(q->equations, q->names.items[i], &example) == given &&
          try_name(q, q->names.items[i]))
        return true;
  return false;
}

AsEquality as_equations_equate(AsEquations *equations, const AsFormula *a, const AsFormula *b) {
  if (strcmp(a->text, b->text) == 0)
    return AS_EQUAL;
  Equation q = {equations,
                {as_equations_resolve(equations, a), as_equations_resolve(equations, b)}};
  if (!q.sides[0] || !q.sides[1])
    return AS_UNSOLVED;
  if (strcmp(q.sides[0]->text, q.sides[1]->text) == 0)
    return AS_EQUAL;
  int64_t left, right;
  if (as_equations_example(equations, q.sides[0], &left) &&
      as_equations_example(equations, q.sides[1], &right) && left != right)
    return AS_DIFFERENT;
  for (int side = 0; side < 2; side++)
    as_formula_replace(q.sides[side], list_name, &q, equations->arena);
  return try_names(&q, try_others) || try_names(&q, try_multiple) || try_names(&q, try_example)
             ? AS_EQUAL
             : AS_UNSOLVED;
}
