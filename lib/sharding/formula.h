// Integer formulas over named sizes, such as "4*s0*(s1 - 1)". They are written as in Python, with
// + - * // %, min, max, comparisons, and, or and not.
//
// A formula is kept as a coefficient times *atoms*: names, sums that have no common divisor left,
// and other operations. Two formulas with the same text are equal at all sizes. Equal ones may
// still differ in text, as when one is multiplied out.

#pragma once

#include "lib/support/arena.h"

#include <stdbool.h>
#include <stdint.h>

typedef struct AsAtom AsAtom;

typedef struct {
  int64_t coefficient;
  int atom_count;
  const AsAtom **atoms; // sorted by text
  const char *text;
} AsFormula;

typedef enum {
  AS_FORMULA_ADD,
  AS_FORMULA_SUBTRACT,
  AS_FORMULA_MULTIPLY,
  AS_FORMULA_DIVIDE, // rounding down
  AS_FORMULA_MODULO,
  AS_FORMULA_MIN,
  AS_FORMULA_MAX,
  AS_FORMULA_EQUAL,
  AS_FORMULA_UNEQUAL,
  AS_FORMULA_AT_MOST,
  AS_FORMULA_AT_LEAST,
  AS_FORMULA_LESS,
  AS_FORMULA_GREATER,
  AS_FORMULA_AND,
  AS_FORMULA_OR,
  AS_FORMULA_OPERATION_COUNT
} AsOperation;

// These return NULL for a NULL operand, a name that Python could not take, an overflow, or a result
// that is past the stated limits.
const AsFormula *as_formula_constant(int64_t value, AsArena *arena);
const AsFormula *as_formula_name(const char *name, size_t length, AsArena *arena);
const AsFormula *as_formula_combine(AsOperation operation, const AsFormula *left,
                                    const AsFormula *right, AsArena *arena);
// One atom of a formula, as a formula.
const AsFormula *as_formula_atom(const AsFormula *formula, int index, AsArena *arena);

// Returns the formula with each name in it replaced. NULL if `replace` gives that.
typedef const AsFormula *AsReplaceName(void *context, const AsFormula *name);
const AsFormula *as_formula_replace(const AsFormula *formula, AsReplaceName *replace, void *context,
                                    AsArena *arena);

// Where every name is a size from 1 up, a formula lies within these, though it may not reach them.
typedef struct {
  double least, most;
} AsBounds;
AsBounds as_formula_bounds(const AsFormula *formula);

// Reads as much of `*cursor` as is a formula, and moves past it.
const AsFormula *as_formula_read(const char **cursor, AsArena *arena);
// Reads all of `text`.
const AsFormula *as_formula_parse(const char *text, AsArena *arena);

typedef struct {
  const char *name;
  int64_t value;
} AsNamedSize;

// Fails on a name that `sizes` lacks, a division by zero or an overflow.
bool as_formula_evaluate(const AsFormula *formula, const AsNamedSize *sizes, int size_count,
                         int64_t *value);
