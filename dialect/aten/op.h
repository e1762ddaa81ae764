// The table of ATen rules, and what its functions have to work with.

#pragma once

#include "dialect/aten/aten.h"

struct AsAtenRow;

// An op whose rule is being described.
typedef struct {
  MlirOperation op;
  const struct AsAtenRow *row;
  AsRule *rule;
  int letters[26]; // the factor of each letter of the notation that was read, or -1
} AsAtenOp;

// A call being put together. In a local form, it starts as a copy of the op.
typedef struct {
  AsBuilder *builder;
  AsLocal *local; // may be NULL if only operands and attributes are set
  const struct AsAtenRow *row;
  const char *name;
  AS_LIST(MlirValue) operands;
  AS_LIST(MlirNamedAttribute) attributes;
  bool guarded;                   // ranks with an empty shard skip it
  int first_result, result_count; // which results of the op its own are shaped like
} AsAtenCall;

typedef struct AsAtenRow {
  const char *names; // without "aten.", separated by spaces
  // The factors come from the notation (see lib/sharding/rule.h), and then from the function. If
  // either fails, the op has no rule.
  const char *notation;
  bool (*describe)(AsAtenOp *op);
  const char *whole;     // if there is neither: why the op is never split
  const char *arguments; // the names that its schema starts with, for a function that needs them
  // Sets of operands, as their positions among the op's tensor arguments: "01". "*" is all.
  const char *linear, *once, *unread;
  double flops; // at each point of the space of factors
  AsEffect effect;
  AsReduction reduction; // of the factors that a result lacks
  int default_dim;       // if the op leaves out `dim`
  int window_dims;       // how many of the last dimensions a window slides over
  int row_operand;       // see AsProgramOp. The next operand is the matrix
  bool additive, random;
  bool reshapes;

  bool takes_empty;  // the kernel is right on empty shards, so it needs no guard
  bool returns_list; // even when there is one result
  // Edits the call, and may append it and more. If it sets no result, the call is appended for it.
  void (*localize)(AsAtenCall *call);
  const char *kernel; // the function of the Python runtime that stands in for it
} AsAtenRow;

// Each file under rules/ has one table, which ends in a zeroed row.
extern const AsAtenRow as_aten_pointwise_rows[], as_aten_shape_rows[], as_aten_matmul_rows[],
    as_aten_reduction_rows[], as_aten_loss_rows[], as_aten_index_rows[], as_aten_constructor_rows[],
    as_aten_attention_rows[], as_aten_random_rows[], as_aten_convolution_rows[],
    as_aten_normalization_rows[], as_aten_scatter_rows[], as_aten_bag_rows[],
    as_aten_grouped_rows[], as_aten_tiling_rows[], as_aten_piece_rows[], as_aten_algebra_rows[],
    as_aten_recurrent_rows[];

// The compiler's own ops on tokens that are sorted by expert. No model has them, so no table lists
// them.
#define AS_ATEN_ROUTED "aten.routed."
extern const AsAtenRow as_aten_routed_rows[];

typedef struct {
  const char *title;
  const AsAtenRow *rows;
} AsAtenTable;
extern const AsAtenTable as_aten_tables[]; // ends in a zeroed entry

// Whether `names`, which are separated by spaces, include this one.
bool as_aten_lists_name(const char *names, const char *name, size_t length);
// Returns NULL if no row has the op.
const AsAtenRow *as_aten_find_row(MlirStringRef op_name);

// The number of operands that no attribute refers to. They come first.
int as_aten_positional_count(MlirOperation op);
// The operand that is the argument at `position` in the schema, called `name`; or -1.
int as_aten_operand(MlirOperation op, int position, const char *name);
// Which of the schema's results is result `index`, as `output_mask` tells.
int as_aten_result_position(MlirOperation op, int index);
int64_t as_aten_integer(MlirOperation op, const char *name, int64_t fallback);
// The attribute `name` as a dimension of a tensor of `rank`, or -1 if it is out of range.
int as_aten_dim(MlirOperation op, const char *name, int fallback, int rank);
// Item `index` of a list of dimensions, or the one dimension; -1 if it is out of range.
int as_aten_dim_at(MlirAttribute dims, int index, int rank);
// The attribute `name`, one dimension or a list, as a set with bit i for dimension i.
unsigned as_aten_dims(MlirOperation op, const char *name, int rank);
// The operand that the attribute `name` refers to, or -1.
int as_aten_named(MlirOperation op, const char *name);

// The row's `row_operand`, if the op multiplies by a matrix and has its operands in that order.
int as_aten_row_operand(MlirOperation op, const AsAtenRow *row);

// The vocabulary's callbacks.
extern const AsPieceVocabulary as_aten_pieces;
bool as_aten_infer_sizes(MlirOperation op, AsInference *in);

// Reads notation into the op's rule.
bool as_aten_read(AsAtenOp *op, const char *notation);
// Gives each dimension of `shape` that is not in `whole_dims` a factor. Tensors of its rank have
// them in place. Those of lower rank lack `whole_dims`, or `dropped_dims` if that is not empty.
bool as_aten_align(AsAtenOp *op, const AsShape *shape, unsigned whole_dims, unsigned dropped_dims);

// Gives the op a factor for each dimension of its first result, with the operands broadcast.
bool as_aten_pointwise(AsAtenOp *op);
// Adds the factors of indexing operand 0 by the list `indices`. Tensor `values` holds the elements
// that are picked: it is the result, or an operand that broadcasts. The indices and the dimensions
// that they point into split only if the op reads or adds.
bool as_aten_bind_indices(AsAtenOp *op, int values, bool reads_or_adds);
// Lets a dimension of operand 0 that an index points into split, along with the result unless that
// is `values`. A rank then serves the indices that fall in its part. Since every rank handles all
// the values, they must be fewer than the elements that would be gathered otherwise.
void as_aten_split_indexed(AsAtenOp *op, int dim, int values);
// The factor of a letter in the notation that was read.
AsFactor *as_aten_factor(const AsAtenOp *op, char letter);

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
void as_aten_call_set_real(AsAtenCall *call, const char *name, double value);
void as_aten_call_set_tensor(AsAtenCall *call, const char *name, MlirValue value);
// Passes an operand of the op, unless `operand` is -1.
void as_aten_call_pass(AsAtenCall *call, const char *name, int operand);
// Passes where this rank's part of a dimension starts.
void as_aten_call_set_offset(AsAtenCall *call, const char *name, int tensor, int dim);
void as_aten_call_set_size(AsAtenCall *call, const char *name, int tensor, int dim);
// A size of a whole tensor, or a product of such, as an argument.
MlirAttribute as_aten_call_whole(AsAtenCall *call, int64_t size);
void as_aten_call_set_dims(AsAtenCall *call, const char *name, unsigned dims);
// Passes the element type of a result of the op.
void as_aten_call_set_dtype(AsAtenCall *call, const char *name, int result);
MlirAttribute as_aten_call_extent(AsAtenCall *call, AsExtent extent);
// The local sizes of a tensor of the op, as a list.
MlirAttribute as_aten_call_sizes(AsAtenCall *call, int tensor);
// Appends the call, and makes its results the op's.
void as_aten_call_finish(AsAtenCall *call);
// Appends the call as a step of the local form, with one result of its own. `bytes` is its size on
// the fullest rank, or NULL if the type tells that.
MlirValue as_aten_call_add(AsAtenCall *call, MlirType type, const AsFormula *bytes);
// Divides the op's first result by a product of whole sizes, once the call is finished.
void as_aten_call_divide(const AsAtenCall *call, int64_t divisor);
// If the op's `dim` is split in operand 0, calls a kernel that takes the part's `offset` instead.
void as_aten_call_offset_index(AsAtenCall *call, const char *kernel);
// The same for an op with a list of `indices`.
void as_aten_call_offset_indices(AsAtenCall *call, const char *kernel);
// The local form of a backward op that takes its result's shape as `input_sizes`.
void as_aten_localize_input_sizes(AsAtenCall *call);

// A value within a local form that ranks combine, such as the sum of a line that they share. It is
// shaped like `tensor` with each of `dims` at size 1, in float32 or wider.
typedef struct {
  int tensor;
  unsigned dims;
  AsReduction reduction;
  AsAxes axes;   // to combine it over, beside those that split `dims`
  bool is_index; // it is int64 instead
  int copies;    // of `tensor`, widened, that the kernel holds while it runs
} AsAtenStatistic;

// Says that where any of `factors` is split, the local form combines `count` statistics over `dims`
// of `tensor`. Bit i of the set is factor i.
void as_aten_expect_statistics(AsRule *rule, uint32_t factors, int count, int tensor,
                               unsigned dims);
// How many times larger a tensor is in the type of its statistics.
int as_aten_widening(const AsShape *shape);
// Appends the call, which gives this rank's term, and an all-reduce. Returns the combined value.
MlirValue as_aten_call_combine(AsAtenCall *call, AsAtenStatistic statistic);
// The sum or, for AS_REDUCE_MAX, the maximum of an operand over `dims`, across ranks.
MlirValue as_aten_call_reduce(const AsAtenCall *call, int operand, unsigned dims,
                              AsReduction reduction);
// Passes `peak` and `total`: the maximum of operand 0 over `dims`, and the sum of exp(x - peak).
// With `finite`, 0 stands in for an infinite peak in that sum.
void as_aten_call_set_softmax_statistics(AsAtenCall *call, unsigned dims, bool finite);

// Calls to the Python runtime's own kernels are named under this prefix.
#define AS_ATEN_LOCAL "aten.local."
// On a call that ranks with an empty shard skip: the local sizes that may be zero, and what such a
// rank takes for each result, as [shape, fill].
#define AS_ATEN_GUARD "autoshard.unless_empty"
#define AS_ATEN_FILLS "autoshard.empty_results"
// On a random call: the offsets of its first result's shard, which go into its seed.
#define AS_ATEN_SEEDED "autoshard.shard_position"
