// The table of ATen rules, and what its functions have to work with.

#pragma once

#include "dialect/local.h"

struct AsAtenRow;

// An op whose rule is being described.
typedef struct {
  MlirOperation op;
  const struct AsAtenRow *row;
  AsRule *rule;
  int letters[26]; // the factor of each letter of the notation that was read, or -1
} AsAtenOp;

// A call of the local form being put together. It starts as a copy of the op.
typedef struct {
  AsLocal *local;
  const struct AsAtenRow *row;
  const char *name;
  AS_LIST(MlirValue) operands;
  AS_LIST(MlirNamedAttribute) attributes;
  int first_result, result_count; // which results of the op its own are shaped like
} AsAtenCall;

typedef struct AsAtenRow {
  const char *names; // without "aten.", separated by spaces
  // The factors come from the notation (see lib/rule.h), and then from the function. If either
  // fails, the op has no rule.
  const char *notation;
  bool (*describe)(AsAtenOp *op);
  // Sets of operands, as their positions among the op's tensor arguments: "01". "*" is all.
  const char *linear, *once, *unread;
  bool additive;
  AsEffect effect;
  double flops;          // at each point of the space of factors
  AsReduction reduction; // of the factors that a result lacks
  int default_dim;       // if the op leaves out `dim`

  // Edits the call, and may append it and more. If it sets no result, the call is appended for it.
  void (*localize)(AsAtenCall *call);
  bool takes_empty;   // the kernel is right on empty shards, so it needs no guard
  bool returns_list;  // even when there is one result
  const char *kernel; // the function of the Python runtime that stands in for it
} AsAtenRow;

// Each file under rules/ has one table, which ends in a zeroed row.
extern const AsAtenRow as_aten_pointwise_rows[], as_aten_shape_rows[], as_aten_matmul_rows[],
    as_aten_reduction_rows[], as_aten_loss_rows[], as_aten_index_rows[], as_aten_constructor_rows[],
    as_aten_attention_rows[];

typedef struct {
  const char *title;
  const AsAtenRow *rows;
} AsAtenTable;
extern const AsAtenTable as_aten_tables[]; // ends in a zeroed entry

// Returns NULL if no row has the op.
const AsAtenRow *as_aten_find_row(MlirStringRef op_name);

// The operand that an attribute refers to, or -1.
int as_aten_reference(MlirAttribute attribute);
// The number of operands that no attribute refers to. They come first.
int as_aten_positional_count(MlirOperation op);
// The operand that is the argument at `position` in the schema, called `name`; or -1.
int as_aten_operand(MlirOperation op, int position, const char *name);
// Which of the schema's results is result `index`, as `output_mask` tells.
int as_aten_result_position(MlirOperation op, int index);
int64_t as_aten_integer(MlirOperation op, const char *name, int64_t fallback);
// The attribute `name` as a dimension of a tensor of `rank`, or -1 if it is out of range.
int as_aten_dim(MlirOperation op, const char *name, int fallback, int rank);

// Reads notation into the op's rule.
bool as_aten_read(AsAtenOp *op, const char *notation);
// Gives each dimension of `shape` that is not in `whole_dims` a factor. Tensors of its rank have
// them in place. Those of lower rank lack `whole_dims`, or `dropped_dims` if that is not empty.
bool as_aten_align(AsAtenOp *op, const AsShape *shape, unsigned whole_dims, unsigned dropped_dims);

static inline const AsShape *as_aten_shape(const AsAtenOp *op, int tensor) {
  return as_rule_shape(op->rule, tensor);
}

static inline const AsShape *as_aten_result_shape(const AsAtenOp *op) {
  return as_rule_shape(op->rule, op->rule->operand_count);
}

AsAtenCall as_aten_call_of(AsLocal *local, const AsAtenRow *row);
// Another op on one value, with a result shaped like the op's first.
AsAtenCall as_aten_call_on(const AsAtenCall *call, const char *name, MlirValue operand);
// Renames the call and drops its arguments, but for its first `operand_count` operands.
void as_aten_call_become(AsAtenCall *call, const char *name, int operand_count);
// A null attribute removes the argument.
void as_aten_call_set(AsAtenCall *call, const char *name, MlirAttribute attribute);
void as_aten_call_set_integer(AsAtenCall *call, const char *name, int64_t value);
MlirAttribute as_aten_call_extent(AsAtenCall *call, AsExtent extent);
// The local sizes of a tensor of the op, as a list.
MlirAttribute as_aten_call_sizes(AsAtenCall *call, int tensor);
// Appends the call, and makes its results the op's.
void as_aten_call_finish(AsAtenCall *call);
// Divides the op's first result, once the call is finished.
void as_aten_call_divide(const AsAtenCall *call, int64_t divisor);

// Calls to the Python runtime's own kernels are named under this prefix.
#define AS_ATEN_LOCAL "aten.local."
// On a call that ranks with an empty shard skip: the local sizes that may be zero, and what such a
// rank takes for each result, as [shape, fill].
#define AS_ATEN_GUARD "autoshard.unless_empty"
#define AS_ATEN_FILLS "autoshard.empty_results"
