// Ops that read or write at indices which are known only when running.
//
// A gather and a scatter relate three tensors alike: a table, the indices, and the slices that are
// read or written. The slices have a dimension for each dimension of the indices but the index
// vector's, and a *window* dimension for each dimension of the table that is not dropped.

#include "dialect/stablehlo/op.h"

enum { WINDOW, DROPPED, TABLE_BATCH, INDEX_BATCH, INDEXED, VECTOR, FIELD_COUNT };

typedef struct {
  AsIntegers dims[FIELD_COUNT];
  int64_t vector_dim;
  int count;   // of tables, and of slices
  int indices; // tensors of the rule
  int slices;
  bool writes;
} Access;

static Access read_access(AsHloOp *op) {
  static const char *const fields[2][FIELD_COUNT + 1] = {
      {"offset_dims", "collapsed_slice_dims", "operand_batching_dims",
       "start_indices_batching_dims", "start_index_map", "index_vector_dim"},
      {"update_window_dims", "inserted_window_dims", "input_batching_dims",
       "scatter_indices_batching_dims", "scatter_dims_to_operand_dims", "index_vector_dim"}};
  Access a = {.count = op->rule->result_count, .writes = as_op_is(op->op, "stablehlo.scatter")};
  as_hlo_fields(op, a.writes ? "scatter_dimension_numbers" : "dimension_numbers",
                a.writes ? "scatter" : "gather", fields[a.writes], a.dims);
  a.vector_dim = a.dims[VECTOR].items[0];
  a.indices = a.count;
  a.slices = a.writes ? a.count + 1 : op->result;
  int rank = as_hlo_rank(op, a.indices);
  as_hlo_expect(op, (a.writes ? op->operand_count == 2 * a.count + 1 : a.count == 1) &&
                        a.dims[TABLE_BATCH].count == a.dims[INDEX_BATCH].count);
  as_hlo_expect(op, a.dims[INDEXED].count ==
                        (a.vector_dim == rank ? 1 : as_hlo_size(op, a.indices, a.vector_dim)));
  return a;
}

static void bind_tables(AsHloOp *op, const Access *a, int factor, int64_t dim) {
  for (int i = 0; i < a->count; i++) {
    as_hlo_bind(op, factor, i, dim);
    if (a->writes)
      as_hlo_bind(op, factor, op->result + i, dim);
  }
}

static int slice_factor(AsHloOp *op, const Access *a, int64_t dim) {
  int factor = as_hlo_factor_of(op, a->slices, dim);
  for (int i = 1; i < a->count; i++)
    as_hlo_bind(op, factor, a->slices + i, dim);
  return factor;
}

// Indices that reach into one table can be split, if `splits_lookups`.
static void describe_indices(AsHloOp *op, const Access *a, bool splits_lookups) {
  for (int dim = 0, next = 0; dim < as_hlo_rank(op, a->slices); dim++) {
    if (as_integers_find(&a->dims[WINDOW], dim) != AS_NONE)
      continue;
    next += next == a->vector_dim;
    int batch = as_integers_find(&a->dims[INDEX_BATCH], next);
    if (batch != AS_NONE || splits_lookups) {
      int factor = slice_factor(op, a, dim);
      as_hlo_bind(op, factor, a->indices, next);
      if (batch != AS_NONE)
        bind_tables(op, a, factor, a->dims[TABLE_BATCH].items[batch]);
    }
    next++;
  }
}

// Whether a dimension of the table is one that an index picks a single row of.
static bool picks_rows(const Access *a, int dim) {
  return as_integers_find(&a->dims[DROPPED], dim) != AS_NONE &&
         as_integers_find(&a->dims[INDEXED], dim) != AS_NONE;
}

// A table can be split where a window covers all of it, and by the rows that indices pick.
static void describe_table(AsHloOp *op, const Access *a) {
  AsDtype index_type = as_rule_shape(op->rule, a->indices)->dtype;
  for (int dim = 0, next = 0; dim < as_hlo_rank(op, 0); dim++) {
    if (picks_rows(a, dim) && index_type != AS_U64) {
      int factor = as_hlo_factor(op, as_hlo_size(op, 0, dim));
      op->rule->factors[factor].contiguous = true;
      bind_tables(op, a, factor, dim);
    }
    if (as_integers_find(&a->dims[DROPPED], dim) != AS_NONE ||
        as_integers_find(&a->dims[TABLE_BATCH], dim) != AS_NONE ||
        !as_hlo_expect(op, next < a->dims[WINDOW].count))
      continue;
    int64_t window = a->dims[WINDOW].items[next++];
    // A gather clamps the start of such a window to 0. A scatter does not.
    if (as_hlo_size(op, a->slices, window) == as_hlo_size(op, 0, dim) &&
        (!a->writes || as_integers_find(&a->dims[INDEXED], dim) == AS_NONE))
      bind_tables(op, a, slice_factor(op, a, window), dim);
  }
}

static void gather(AsHloOp *op) {
  Access a = read_access(op);
  as_hlo_list_of(op, "slice_sizes", as_hlo_rank(op, 0), 0);
  if (!op->ok)
    return;
  op->rule->tensors[0].unread = true;
  describe_indices(op, &a, true);
  describe_table(op, &a);
}

// Ranks that add different slices into one table leave a partial sum.
static void scatter(AsHloOp *op) {
  Access a = read_access(op);
  if (!op->ok)
    return;
  AsRuleTensor *table = &op->rule->tensors[0], *slices = &op->rule->tensors[a.slices];
  bool adds = a.count == 1 && as_ref_is(as_hlo_combiner(op->op, 0), "stablehlo.add");
  table->once = adds && !as_hlo_is_zero(mlirOperationGetOperand(op->op, 0));
  slices->linear = adds && as_dtypes[slices->shape.dtype].is_float;
  table->linear = table->once && slices->linear;
  op->rule->flops = (double)as_shape_elements(&slices->shape);
  describe_indices(op, &a, adds);
  describe_table(op, &a);
}

static MlirValue reduce_over(AsBuilder *builder, MlirValue value, int dim, const char *combiner,
                             int64_t initial) {
  AsShape shape = as_hlo_shape(value);
  memmove(&shape.sizes[dim], &shape.sizes[dim + 1], (size_t)(--shape.rank - dim) * sizeof(int64_t));
  MlirValue operands[] = {value, as_hlo_constant(builder, &(AsShape){shape.dtype}, initial)};
  value = as_hlo_add_combining(builder, "reduce", 2, operands, &shape, combiner);
  as_hlo_set_list(as_value_op(value), "dimensions", &(AsIntegers){1, {dim}});
  return value;
}

// Counts the indices of each split row from this rank's first. One for another rank's row becomes
// -1, and is false in `held`. That has the shape of the indices, and is null if no row is split.
static MlirValue shift_indices(AsHloOp *op, AsLocal *local, const Access *a, MlirValue indices,
                               MlirValue *held) {
  AsBuilder *builder = &local->program->builder;
  AsShape shape = as_hlo_local_shape(local, a->indices);
  *held = (MlirValue){NULL};
  for (int component = 0; component < a->dims[INDEXED].count; component++) {
    int64_t dim = a->dims[INDEXED].items[component];
    if (dim < 0 || dim >= as_hlo_rank(op, 0) || !picks_rows(a, (int)dim) ||
        !as_local_is_split(local, 0, (int)dim))
      continue;
    if (mlirValueIsNull(*held)) {
      bool is_wide = as_dtypes[shape.dtype].bytes > 4 || shape.dtype == AS_U32 ||
                     as_shape_elements(as_rule_shape(op->rule, 0)) > INT32_MAX;
      shape.dtype = is_wide ? AS_I64 : AS_I32;
      indices = as_hlo_add(builder, "convert", 1, &indices, &shape);
    }
    MlirValue rows = as_hlo_convert(builder, as_hlo_local_indices(local, 0, (int)dim), shape.dtype);
    MlirValue first = as_hlo_reshape(builder, as_hlo_resize(builder, rows, 0, 1, 0), &(AsShape){0});
    first = as_hlo_broadcast(builder, first, &shape, NULL);
    MlirValue last =
        as_hlo_broadcast(builder, reduce_over(builder, rows, 0, "maximum", -1), &shape, NULL);
    MlirValue index = indices;
    if (!a->writes) {
      MlirValue bounds[] = {as_hlo_constant(builder, &shape, 0), indices,
                            as_hlo_constant(builder, &shape, as_hlo_size(op, 0, dim) - 1)};
      index = as_hlo_add(builder, "clamp", 3, bounds, &shape);
    }
    // A rank with no rows has -1 for both ends, and shifts an index of -1 into its padding.
    MlirValue inside = as_hlo_binary(builder, "and", as_hlo_compare(builder, "GE", index, first),
                                     as_hlo_compare(builder, "LE", index, last));
    MlirValue shifted =
        as_hlo_select(builder, inside, as_hlo_binary(builder, "subtract", index, first),
                      as_hlo_constant(builder, &shape, -1));
    if (a->dims[INDEXED].count > 1) {
      MlirValue is_other =
          as_hlo_compare(builder, "NE", as_hlo_iota(builder, &shape, (int)a->vector_dim),
                         as_hlo_constant(builder, &shape, component));
      shifted = as_hlo_select(builder, is_other, indices, shifted);
      inside = as_hlo_binary(builder, "or", is_other, inside);
    }
    indices = shifted;
    *held = mlirValueIsNull(*held) ? inside : as_hlo_binary(builder, "and", *held, inside);
  }
  return indices;
}

// Padded and shifted indices are neither sorted nor unique.
static MlirOperation clone_access(AsLocal *local, const MlirValue *operands) {
  MlirOperation copy = as_hlo_clone_on(local, operands);
  const char *const promises[] = {"indices_are_sorted", "unique_indices"};
  for (int i = 0; i < AS_COUNT(promises); i++)
    if (as_op_has(copy, promises[i]) && as_placement_axes(&local->strategy.splits, AS_SHARD))
      as_op_set(copy, promises[i], mlirBoolAttrGet(local->program->builder.context, false));
  return copy;
}

// Sets the sizes of the slice in the dimensions that are split, where it covers the table.
static void set_slice_sizes(AsHloOp *op, AsLocal *local, MlirOperation copy) {
  AsShape table = as_hlo_local_shape(local, 0);
  AsIntegers sizes = as_hlo_list_of(op, "slice_sizes", table.rank, 0);
  for (int dim = 0; dim < table.rank; dim++)
    sizes.items[dim] = AS_MIN(sizes.items[dim], table.sizes[dim]);
  as_hlo_set_list(copy, "slice_sizes", &sizes);
}

static void localize_gather(AsHloOp *op, AsLocal *local) {
  AsBuilder *builder = &local->program->builder;
  Access a = read_access(op);
  MlirValue held, *operands = as_arena_copy(builder->arena, local->operands,
                                            (size_t)op->rule->operand_count, sizeof *operands);
  operands[1] = shift_indices(op, local, &a, operands[1], &held);
  set_slice_sizes(op, local, clone_access(local, operands));
  if (mlirValueIsNull(held))
    return;
  if (a.vector_dim < as_hlo_rank(op, a.indices))
    held = reduce_over(builder, held, (int)a.vector_dim, "and", 1);
  AsShape shape = as_hlo_local_shape(local, op->result);
  int64_t dims[AS_MAX_DIMS] = {0};
  for (int dim = 0, next = 0; dim < shape.rank; dim++)
    if (as_integers_find(&a.dims[WINDOW], dim) == AS_NONE)
      dims[next++] = dim;
  local->results[0] = as_hlo_select(builder, as_hlo_broadcast(builder, held, &shape, dims),
                                    local->results[0], as_hlo_constant(builder, &shape, 0));
}

// A scatter skips the slices whose index is out of range.
static void localize_scatter(AsHloOp *op, AsLocal *local) {
  Access a = read_access(op);
  MlirValue held, *operands = as_hlo_masked_operands(local, (MlirValue){NULL});
  operands[a.indices] = shift_indices(op, local, &a, operands[a.indices], &held);
  clone_access(local, operands);
}

// The start of a slice is clamped, so it is 0 in a dimension that the slice covers.
static void share_covered(AsHloOp *op, int part) {
  for (int dim = 0; dim < as_hlo_rank(op, 0); dim++)
    if (as_hlo_size(op, part, dim) == as_hlo_size(op, 0, dim))
      as_hlo_share(op, dim);
  op->rule->tensors[0].unread = true;
}

static void dynamic_slice(AsHloOp *op) {
  as_hlo_list_of(op, "slice_sizes", as_hlo_rank(op, 0), 0);
  share_covered(op, op->result);
}

static void localize_dynamic_slice(AsHloOp *op, AsLocal *local) {
  set_slice_sizes(op, local, as_hlo_clone(local));
}

static void dynamic_update_slice(AsHloOp *op) {
  as_hlo_expect(op, op->operand_count >= 2);
  share_covered(op, 1);
  op->rule->tensors[op->result].unread = true;
}

const AsHloRow as_hlo_index_rows[] = {
    {"stablehlo.gather", 2, gather, localize_gather, .linear = 1},
    {"stablehlo.scatter", AS_VARIADIC, scatter, localize_scatter, .additive = true},
    {"stablehlo.dynamic_slice", AS_VARIADIC, dynamic_slice, localize_dynamic_slice, .linear = 1},
    {"stablehlo.dynamic_update_slice", AS_VARIADIC, dynamic_update_slice, .linear = 3,
     .additive = true},
    {0},
};
