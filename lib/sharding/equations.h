// Solves equations between sizes, such as "m == n + 1", by *binding* a name to a formula of the
// others. What is left are the sizes that vary independently.

#pragma once

#include "lib/sharding/formula.h"
#include "lib/support/map.h"

typedef struct {
  AsArena *arena;
  AS_LIST(AsNamedSize) example; // of the names that have one, bound or not
  AsMap bound;                  // formulas, by name
} AsEquations;

typedef enum {
  AS_EQUAL,     // at all sizes, now that any name is bound
  AS_UNSOLVED,  // no binding was found
  AS_DIFFERENT, // in the example
} AsEquality;

AsEquality as_equations_equate(AsEquations *equations, const AsFormula *a, const AsFormula *b);
// The formula with no bound name left in it. NULL for NULL, or past the limits of a formula.
const AsFormula *as_equations_resolve(const AsEquations *equations, const AsFormula *formula);
// Fails if a name in it has no example.
bool as_equations_example(const AsEquations *equations, const AsFormula *formula, int64_t *value);
