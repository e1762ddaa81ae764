#include "dialect/linalg/body.h"

#include "dialect/linalg/op.h"

#include <math.h>

static bool is_one_of(MlirOperation op, const char *const *names) {
  while (*names && !as_op_is(op, *names))
    names++;
  return *names;
}

static MlirWalkResult check_pure(MlirOperation op, void *pure) {
  static const char *const others[] = {
      "linalg.yield", "linalg.index", "tensor.extract", "tensor.dim", "scf.if",
      "scf.for",      "scf.yield",    "tensor.yield",   "cf.assert",  NULL};
  *(bool *)pure &= as_linalg_is_arithmetic(op) || is_one_of(op, others);
  return MlirWalkResultAdvance;
}

bool as_body_is_pure(MlirBlock body) {
  bool pure = true;
  AS_EACH_OP(op, body) {
    mlirOperationWalk(op, check_pure, &pure, MlirWalkPreOrder);
  }
  return pure;
}

int as_body_flops(MlirBlock body) {
  int flops = 0;
  AS_EACH_OP(op, body) {
    flops += as_linalg_is_arithmetic(op) && mlirOperationGetNumOperands(op) > 0;
  }
  return flops;
}

typedef enum { NUMBERS, BOOLEANS } Domain;

// Collectives take integers as signed, and true as more than false.
static const struct {
  const char *name;
  AsReduction reduction;
  Domain domain;
  bool skips_nan;
  bool ordered; // the value so far must be its first operand
} combiners[] = {
    {"arith.addf", AS_REDUCE_SUM},
    {"arith.addi", AS_REDUCE_SUM},
    {"complex.add", AS_REDUCE_SUM},
    {"arith.subf", AS_REDUCE_SUM, .ordered = true},
    {"arith.subi", AS_REDUCE_SUM, .ordered = true},
    {"arith.maximumf", AS_REDUCE_MAX},
    {"arith.minimumf", AS_REDUCE_MIN},
    {"arith.maxnumf", AS_REDUCE_MAX, .skips_nan = true},
    {"arith.minnumf", AS_REDUCE_MIN, .skips_nan = true},
    {"arith.maxsi", AS_REDUCE_MAX},
    {"arith.minsi", AS_REDUCE_MIN},
    {"arith.ori", AS_REDUCE_MAX, BOOLEANS},
    {"arith.andi", AS_REDUCE_MIN, BOOLEANS},
};

bool as_body_combiner(MlirBlock body, AsCombiner *combiner) {
  MlirOperation yield = mlirBlockGetTerminator(body);
  MlirValue so_far = mlirBlockGetArgument(body, mlirBlockGetNumArguments(body) - 1);
  MlirValue next = mlirOperationGetOperand(yield, 0);
  MlirOperation op = as_value_op(next);
  if (mlirOperationGetNumOperands(yield) != 1 || mlirOperationIsNull(op) ||
      mlirOperationGetNumOperands(op) != 2 || as_value_use_count(so_far, 2) != 1 ||
      as_value_use_count(next, 2) != 1)
    return false;
  MlirType type = mlirValueGetType(next);
  Domain domain =
      mlirTypeIsAInteger(type) && mlirIntegerTypeGetWidth(type) == 1 ? BOOLEANS : NUMBERS;
  int position = mlirValueEqual(mlirOperationGetOperand(op, 0), so_far) ? 0 : 1;
  if (!mlirValueEqual(mlirOperationGetOperand(op, position), so_far))
    return false;
  for (int i = 0; i < AS_COUNT(combiners); i++)
    if (as_op_is(op, combiners[i].name) && combiners[i].domain == domain &&
        (position == 0 || !combiners[i].ordered)) {
      *combiner = (AsCombiner){combiners[i].reduction, mlirOperationGetOperand(op, 1 - position),
                               combiners[i].skips_nan};
      return true;
    }
  return false;
}

AsLinearity as_linalg_linearity(MlirOperation op) {
  static const char *const sums[] = {"arith.addf",  "arith.addi",  "arith.subf",
                                     "arith.subi",  "arith.negf",  "arith.extf",
                                     "complex.add", "complex.sub", NULL};
  static const char *const products[] = {"arith.mulf", "arith.muli", "complex.mul", NULL};
  return is_one_of(op, sums)       ? AS_LINEAR_TOGETHER
         : is_one_of(op, products) ? AS_LINEAR_IN_EACH
                                   : AS_NOT_LINEAR;
}

bool as_linalg_is_infinite(MlirValue value) {
  double number;
  return as_linalg_constant(value, &number) && !isfinite(number);
}

// How a value depends on the marked arguments.
typedef enum { INDEPENDENT, LINEAR, OTHER } Dependence;

static Dependence dependence_of(const AsMap *known, MlirValue value) {
  const AsMapEntry *entry = as_map_find(known, (const void *)&value.ptr, sizeof value);
  return entry ? (Dependence)entry->integer : INDEPENDENT;
}

static Dependence follow(const AsMap *known, MlirOperation op) {
  int counts[OTHER + 1] = {0};
  bool finite = true;
  for (intptr_t i = 0; i < mlirOperationGetNumOperands(op); i++) {
    counts[dependence_of(known, mlirOperationGetOperand(op, i))]++;
    finite &= !as_linalg_is_infinite(mlirOperationGetOperand(op, i));
  }
  if (counts[OTHER] || mlirOperationGetNumRegions(op) > 0)
    return OTHER;
  if (!counts[LINEAR])
    return INDEPENDENT;
  AsLinearity linearity = as_linalg_linearity(op);
  return (linearity == AS_LINEAR_TOGETHER && !counts[INDEPENDENT]) ||
                 (linearity == AS_LINEAR_IN_EACH && counts[LINEAR] == 1 && finite)
             ? LINEAR
             : OTHER;
}

bool as_body_is_linear(MlirBlock body, MlirValue value, const bool *marked) {
  AsArena arena = {0};
  AsMap known = {0};
  for (intptr_t i = 0; i < mlirBlockGetNumArguments(body); i++) {
    MlirValue argument = mlirBlockGetArgument(body, i);
    as_map_insert(&known, &arena, (const void *)&argument.ptr, sizeof argument, NULL)->integer =
        marked[i] ? LINEAR : INDEPENDENT;
  }
  bool checked = false; // a check that holds of a sum need not hold of its terms
  AS_EACH_OP(op, body) {
    Dependence dependence = follow(&known, op);
    checked |= mlirOperationGetNumResults(op) == 0 && dependence != INDEPENDENT &&
               op.ptr != mlirBlockGetTerminator(body).ptr;
    for (intptr_t i = 0; i < mlirOperationGetNumResults(op); i++) {
      MlirValue result = mlirOperationGetResult(op, i);
      as_map_insert(&known, &arena, (const void *)&result.ptr, sizeof result, NULL)->integer =
          dependence;
    }
  }
  bool linear = !checked && dependence_of(&known, value) == LINEAR;
  as_arena_release(&arena);
  return linear;
}
