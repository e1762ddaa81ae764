// What the rows of the vocabulary share. No dialect has verified a StableHLO op, so a row states
// what it expects through these functions, and an op that does not meet it has no rule.

#pragma once

#include "dialect/autoshard/flow.h"
#include "dialect/stablehlo/shards.h"
#include "dialect/stablehlo/syntax.h"

// Writes a result over its donated argument: (argument, new value) -> new value.
#define AS_HLO_OVERWRITE "xla.overwrite"
// On the barriers that one of several operands was split into.
#define AS_ATTR_BARRIER "autoshard.barrier"
// On an op of the per-rank program whose results differ in size between ranks: their padded types.
#define AS_ATTR_PADDED "autoshard.padded"

// An op that is being described or localized.
typedef struct {
  MlirOperation op;
  AsRule *rule;
  int operand_count; // without the values that its regions capture
  int result;        // the number of its first result among the rule's tensors
  bool ok;
} AsHloOp;

enum { AS_VARIADIC = -1 };

typedef struct {
  const char *name;
  int operand_count; // or AS_VARIADIC, for one or more
  void (*describe)(AsHloOp *op);
  void (*localize)(AsHloOp *op, AsLocal *local); // NULL for `as_hlo_clone`
  unsigned linear; // the operands that may be partial sums: bit i is operand i
  bool additive;   // see AsRule
} AsHloRow;

// Each ends with a row that has no name.
extern const AsHloRow as_hlo_elementwise_rows[], as_hlo_shape_rows[], as_hlo_reduction_rows[],
    as_hlo_product_rows[], as_hlo_index_rows[], as_hlo_call_rows[];

// Reading the IR. An attribute may be null.

// The text of an attribute whose dialect is not loaded, or "".
const char *as_hlo_text(MlirAttribute attribute, AsArena *arena);
// The value that this is, whatever reshards lie between.
MlirValue as_hlo_source(MlirValue value);
// Whether all the value's elements are one known number.
bool as_hlo_read_constant(MlirValue value, double *constant);
bool as_hlo_is_zero(MlirValue value);
// The name of the one op that a region applies to its two arguments, as "stablehlo.add", or "".
MlirStringRef as_hlo_combiner(MlirOperation op, int region);

// Describing. A function that fails clears `ok`, and returns something harmless.

bool as_hlo_expect(AsHloOp *op, bool condition);
int as_hlo_rank(AsHloOp *op, int tensor);
int64_t as_hlo_size(AsHloOp *op, int tensor, int64_t dim);
// An array of integers, of any length.
AsIntegers as_hlo_list(AsHloOp *op, const char *name);
// An array of `count` integers, or that many of `fallback` if it is left out.
AsIntegers as_hlo_list_of(AsHloOp *op, const char *name, int count, int64_t fallback);
// See `as_syntax_read_fields`.
void as_hlo_fields(AsHloOp *op, const char *attribute, const char *kind, const char *const *names,
                   AsIntegers *lists);

int as_hlo_factor(AsHloOp *op, int64_t size);
// Says that `factor` is the span of `dim` after `outer`.
void as_hlo_place(AsHloOp *op, int factor, int tensor, int64_t dim, int64_t outer);
// Says that `factor` is all of `dim`.
void as_hlo_bind(AsHloOp *op, int factor, int tensor, int64_t dim);
// Adds a factor that is all of `dim` in one tensor.
int as_hlo_factor_of(AsHloOp *op, int tensor, int64_t dim);
// Adds a factor that is all of `dim` in every tensor that is not a scalar.
int as_hlo_share(AsHloOp *op, int64_t dim);

// Localizing.

// The padded shape of a tensor on each rank.
AsShape as_hlo_local_shape(const AsLocal *local, int tensor);
MlirValue as_hlo_local_indices(AsLocal *local, int tensor, int dim);
// Replaces the padding of `dim` in an operand by the scalar `fill`, or by zero if that is null.
MlirValue as_hlo_mask(AsLocal *local, MlirValue value, int tensor, int dim, MlirValue fill);
// The local operands, with the padding of the factors that result 0 lacks replaced by `fill`.
MlirValue *as_hlo_masked_operands(AsLocal *local, MlirValue fill);
// Appends a copy of the op on padded types, and makes its results the op's.
MlirOperation as_hlo_clone_on(AsLocal *local, const MlirValue *operands);
// The same on operands that are masked with zeros.
MlirOperation as_hlo_clone(AsLocal *local);
void as_hlo_set_list(MlirOperation op, const char *name, const AsIntegers *list);
