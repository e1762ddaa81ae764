// Matrix products, convolutions and linear algebra.

#include "dialect/stablehlo/op.h"

enum { LHS_BATCH, RHS_BATCH, LHS_SUMMED, RHS_SUMMED, RAGGED, GROUP, DOT_FIELD_COUNT };
static const char *const dot_fields[DOT_FIELD_COUNT + 1] = {
    "lhs_batching_dimensions",    "rhs_batching_dimensions", "lhs_contracting_dimensions",
    "rhs_contracting_dimensions", "lhs_ragged_dimensions",   "rhs_group_dimensions"};

// The result has the batch, and then the other dimensions of each side, from `next` on.
static void contract(AsHloOp *op, const AsIntegers *dims, int next) {
  as_hlo_expect(op, dims[LHS_BATCH].count == dims[RHS_BATCH].count &&
                        dims[LHS_SUMMED].count == dims[RHS_SUMMED].count);
  for (int i = 0; i < dims[LHS_BATCH].count; i++) {
    int factor = as_hlo_factor_of(op, op->result, next++);
    as_hlo_bind(op, factor, 0, dims[LHS_BATCH].items[i]);
    as_hlo_bind(op, factor, 1, dims[RHS_BATCH].items[i]);
  }
  for (int side = 0; side < 2; side++)
    for (int dim = 0; dim < as_hlo_rank(op, side); dim++)
      if (as_integers_find(&dims[LHS_BATCH + side], dim) == AS_NONE &&
          as_integers_find(&dims[LHS_SUMMED + side], dim) == AS_NONE &&
          (side == 0 || as_integers_find(&dims[GROUP], dim) == AS_NONE))
        as_hlo_bind(op, as_hlo_factor_of(op, op->result, next++), side, dim);
  for (int i = 0; i < dims[LHS_SUMMED].count; i++)
    as_hlo_bind(op, as_hlo_factor_of(op, 0, dims[LHS_SUMMED].items[i]), 1,
                dims[RHS_SUMMED].items[i]);
  op->rule->flops = 2;
  for (int factor = 0; factor < op->rule->factor_count; factor++)
    op->rule->flops *= (double)op->rule->factors[factor].size;
}

static void dot_general(AsHloOp *op) {
  AsIntegers dims[DOT_FIELD_COUNT];
  as_hlo_fields(op, "dot_dimension_numbers", "dot", dot_fields, dims);
  contract(op, dims, 0);
}

static void dot(AsHloOp *op) {
  AsIntegers dims[DOT_FIELD_COUNT] = {[LHS_SUMMED] = {1, {as_hlo_rank(op, 0) - 1}},
                                      [RHS_SUMMED] = {1, {0}}};
  contract(op, dims, 0);
}

// Reads the forms that have one list of group sizes. Returns the dimension that it divides.
static int64_t read_ragged_dot(AsHloOp *op, AsIntegers *dims) {
  as_hlo_fields(op, "ragged_dot_dimension_numbers", "ragged_dot", dot_fields, dims);
  as_hlo_expect(op,
                dims[RAGGED].count == 1 && dims[LHS_BATCH].count == 0 && as_hlo_rank(op, 2) == 1);
  return dims[RAGGED].items[0];
}

// Where the groups divide a contracted dimension, the result has a leading dimension of groups.
static void ragged_dot(AsHloOp *op) {
  AsIntegers dims[DOT_FIELD_COUNT];
  int64_t ragged = read_ragged_dot(op, dims);
  contract(op, dims, as_integers_find(&dims[LHS_SUMMED], ragged) != AS_NONE);
  as_hlo_size(op, 0, ragged);
  for (int i = 0; i < op->rule->occurrences.count; i++) {
    const AsOccurrence *at = &op->rule->occurrences.items[i];
    op->rule->factors[at->factor].contiguous |= at->tensor == 0 && at->dim == ragged;
  }
}

// Counts the rows of each group that this rank holds: those of index i with start <= i < end.
static MlirValue count_local_rows(AsLocal *local, int dim) {
  AsBuilder *builder = &local->program->builder;
  MlirValue indices = as_hlo_local_indices(local, 0, dim);
  AsShape groups = as_hlo_local_shape(local, 2), rows = as_hlo_shape(indices);
  MlirValue sizes = as_hlo_convert(builder, local->operands[2], rows.dtype);
  AsShape counts = as_hlo_shape(sizes), table = {rows.dtype, 2, {groups.sizes[0], rows.sizes[0]}};
  MlirValue zero = as_hlo_constant(builder, &(AsShape){rows.dtype}, 0);

  MlirValue ends =
      as_hlo_add_combining(builder, "reduce_window", 2, (MlirValue[]){sizes, zero}, &counts, "add");
  as_hlo_set_list(as_value_op(ends), "window_dimensions", &(AsIntegers){1, {groups.sizes[0]}});
  as_op_set(
      as_value_op(ends), "padding",
      mlirDenseElementsAttrInt64Get(as_hlo_type(builder->context, &(AsShape){AS_I64, 2, {1, 2}}), 2,
                                    (int64_t[]){groups.sizes[0] - 1, 0}));
  MlirValue starts = as_hlo_binary(builder, "subtract", ends, sizes);

  indices = as_hlo_broadcast(builder, indices, &table, &(int64_t){1});
  MlirValue inside =
      as_hlo_binary(builder, "and",
                    as_hlo_compare(builder, "GE", indices,
                                   as_hlo_broadcast(builder, starts, &table, &(int64_t){0})),
                    as_hlo_compare(builder, "LT", indices,
                                   as_hlo_broadcast(builder, ends, &table, &(int64_t){0})));
  MlirValue operands[] = {as_hlo_convert(builder, inside, rows.dtype), zero};
  MlirValue held = as_hlo_add_combining(builder, "reduce", 2, operands, &counts, "add");
  as_hlo_set_list(as_value_op(held), "dimensions", &(AsIntegers){1, {1}});
  return as_hlo_convert(builder, held, groups.dtype);
}

static void localize_ragged_dot(AsHloOp *op, AsLocal *local) {
  AsIntegers dims[DOT_FIELD_COUNT];
  int ragged = (int)read_ragged_dot(op, dims);
  MlirValue *operands = as_hlo_masked_operands(local, (MlirValue){NULL});
  if (as_local_is_split(local, 0, ragged))
    operands[2] = count_local_rows(local, ragged);
  as_hlo_clone_on(local, operands);
}

// The groups of a convolution are the leading digit of the result's features, and of either the
// input's features or its batch.
enum { BATCH, FEATURE, KERNEL_IN = 0, KERNEL_OUT = 1, GROUP_FACTOR = 0 };
static const char *const group_counts[] = {[BATCH] = "batch_group_count",
                                           [FEATURE] = "feature_group_count"};

static int64_t group_count(const AsHloOp *op, int kind) {
  return as_attribute_integer(as_op_get(op->op, group_counts[kind]), 1);
}

static bool read_layouts(AsHloOp *op, int64_t dims[3][2]) {
  const char *text = as_hlo_text(as_op_get(op->op, "dimension_numbers"), op->rule->arena);
  return as_hlo_expect(op, as_syntax_read_convolution(text, dims));
}

static void convolution(AsHloOp *op) {
  int64_t dims[3][2], counts[] = {group_count(op, BATCH), group_count(op, FEATURE)};
  if (!read_layouts(op, dims) || !as_hlo_expect(op, AS_MIN(counts[0], counts[1]) == 1))
    return;
  const int64_t *input = dims[0], *kernel = dims[1], *result = dims[2];
  int grouped = counts[BATCH] > 1 ? BATCH : FEATURE;
  int64_t groups = counts[grouped], features = as_hlo_size(op, 1, kernel[KERNEL_OUT]);
  int group = as_hlo_factor(op, groups), out = as_hlo_factor(op, features / groups);
  as_hlo_place(op, group, 0, input[grouped], 1);
  as_hlo_place(op, group, 1, kernel[KERNEL_OUT], 1);
  as_hlo_place(op, group, op->result, result[FEATURE], 1);
  as_hlo_place(op, out, 1, kernel[KERNEL_OUT], groups);
  as_hlo_place(op, out, op->result, result[FEATURE], groups);
  as_hlo_place(op, as_hlo_factor_of(op, op->result, result[BATCH]), 0, input[BATCH], counts[BATCH]);
  as_hlo_place(op, as_hlo_factor_of(op, 1, kernel[KERNEL_IN]), 0, input[FEATURE], counts[FEATURE]);
  op->rule->kernel = AS_KERNEL_CONVOLUTION;
  op->rule->flops = 2 * (double)as_shape_elements(as_rule_shape(op->rule, op->result)) *
                    (double)as_shape_elements(as_rule_shape(op->rule, 1)) /
                    (double)AS_MAX(features, 1);
}

// XLA may run the groups as one convolution with zeros between them, so padded groups are masked.
static void localize_convolution(AsHloOp *op, AsLocal *local) {
  MlirValue *operands = as_hlo_masked_operands(local, (MlirValue){NULL});
  int64_t dims[3][2];
  int grouped = group_count(op, BATCH) > 1 ? BATCH : FEATURE;
  AsRange groups = as_placement_range(&local->strategy.splits, &local->program->machine->mesh,
                                      GROUP_FACTOR, group_count(op, grouped), NULL);
  if (groups.size < group_count(op, grouped) && read_layouts(op, dims))
    operands[0] = as_hlo_mask(local, operands[0], 0, (int)dims[0][grouped], (MlirValue){NULL});
  as_op_set(as_hlo_clone_on(local, operands), group_counts[grouped],
            as_integer_attribute(local->program->builder.context, groups.size));
}

static void square_matrices(AsHloOp *op) {
  int rank = as_hlo_rank(op, 0);
  for (int dim = 0; dim < rank - 2; dim++)
    as_hlo_share(op, dim);
  op->rule->flops = (double)as_shape_elements(as_rule_shape(op->rule, op->result)) *
                    (double)as_hlo_size(op, 0, rank - 1);
}

// Each right-hand side is solved for apart.
static void triangular_solve(AsHloOp *op) {
  square_matrices(op);
  int64_t is_left = as_attribute_integer(as_op_get(op->op, "left_side"), AS_NONE);
  int sides = as_hlo_rank(op, 1) - (is_left ? 1 : 2);
  as_hlo_expect(op, is_left != AS_NONE);
  as_hlo_bind(op, as_hlo_factor_of(op, 1, sides), op->result, sides);
}

const AsHloRow as_hlo_product_rows[] = {
    {"stablehlo.dot_general", 2, dot_general, .linear = 3},
    {"stablehlo.dot", 2, dot, .linear = 3},
    {"stablehlo.convolution", 2, convolution, localize_convolution, .linear = 3},
    {"stablehlo.cholesky", 1, square_matrices},
    {"stablehlo.triangular_solve", 2, triangular_solve, .linear = 2},
    {"chlo.ragged_dot", 3, ragged_dot, localize_ragged_dot, .linear = 3},
    {0},
};
