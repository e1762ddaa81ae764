// Ops that combine elements along dimensions: reductions, scans and sorts.

#include "dialect/aten/op.h"

// The dimensions in `dim`, which may be one, a list, or nothing for all of them.
static unsigned reduced_dims(MlirOperation op, int rank) {
  unsigned mask = as_aten_dims(op, "dim", rank);
  return mask ? mask : (1u << rank) - 1;
}

static bool reduce_keeping(AsAtenOp *op, bool whole) {
  if (op->rule->operand_count != 1)
    return false;
  const AsShape *shape = as_aten_shape(op, 0);
  unsigned dims = reduced_dims(op->op, shape->rank);
  op->rule->flops = (double)as_shape_elements(shape);
  return as_aten_align(op, shape, whole ? dims : 0, dims);
}

static bool reduce(AsAtenOp *op) {
  return reduce_keeping(op, false);
}

static bool reduce_whole(AsAtenOp *op) {
  return reduce_keeping(op, true);
}

// Ranks sum, and divide by the whole count. In float16 that sum could overflow where the mean
// does not.
static bool mean(AsAtenOp *op) {
  if (!reduce_keeping(op, as_aten_result_shape(op)->dtype == AS_F16))
    return false;
  const AsShape *shape = as_aten_shape(op, 0);
  unsigned dims = reduced_dims(op->op, shape->rank);
  for (int i = 0; i < op->rule->occurrences.count; i++) {
    const AsOccurrence *at = &op->rule->occurrences.items[i];
    if (at->tensor == 0 && (dims >> at->dim & 1))
      op->rule->factors[at->factor].scratch = 1;
  }
  return true;
}

static void localize_mean(AsAtenCall *call) {
  AsLocal *local = call->local;
  const AsShape *shape = as_rule_shape(local->strategy.rule, 0);
  unsigned dims = reduced_dims(local->op, shape->rank);
  int64_t count = 1;
  bool split = false;
  for (int dim = 0; dim < shape->rank; dim++)
    if (dims >> dim & 1) {
      count *= shape->sizes[dim];
      split |= as_local_is_split(local, 0, dim);
    }
  if (!split)
    return;
  call->name = as_op_is(local->op, "aten.mean") ? "aten.sum" : "aten.sum.dim_IntList";
  as_aten_call_finish(call);
  as_aten_call_divide(call, count);
}

// For a rule that keeps nothing whole, so that factor i is dimension i.
static void expect_statistics(AsAtenOp *op, unsigned dims, int count, int scratch) {
  dims &= (1u << as_aten_shape(op, 0)->rank) - 1;
  as_aten_expect_statistics(op->rule, dims, count, 0, dims);
  for (; dims; dims &= dims - 1)
    op->rule->factors[__builtin_ctz(dims)].scratch = scratch;
}

// Some backends' maximum and minimum pass over a NaN. So ranks first agree on where there is one,
// and all give NaN there.
static bool extremum(AsAtenOp *op) {
  if (!reduce(op) || op->rule->result_count != 1)
    return false;
  const AsShape *shape = as_aten_shape(op, 0);
  unsigned dims = reduced_dims(op->op, shape->rank);
  if (as_dtypes[shape->dtype].is_float)
    expect_statistics(op, dims, 1, 1);
  return true;
}

static void localize_extremum(AsAtenCall *call) {
  AsLocal *local = call->local;
  const AsShape *shape = as_rule_shape(local->strategy.rule, 0);
  unsigned dims = reduced_dims(local->op, shape->rank);
  if (!as_dtypes[shape->dtype].is_float || !as_local_axes(local, 0, dims))
    return;
  as_aten_call_finish(call);
  AsAtenCall find = as_aten_call_on(call, AS_ATEN_LOCAL "line_nans", local->results[0]);
  as_aten_call_set_dims(&find, "new_dims",
                        as_rule_shape(local->strategy.rule, 1)->rank < shape->rank ? dims : 0);
  MlirValue nans = as_aten_call_combine(&find, (AsAtenStatistic){0, dims});
  AsAtenCall spread = as_aten_call_on(call, AS_ATEN_LOCAL "spread_nans", local->results[0]);
  as_aten_call_set_tensor(&spread, "nans", nans);
  as_aten_call_finish(&spread);
}

// Ranks agree on the peak and on the sum, and then all have the result.
static bool log_sum_exp(AsAtenOp *op) {
  if (op->rule->operand_count != 1)
    return false;
  const AsShape *shape = as_aten_shape(op, 0);
  bool whole = shape->dtype < AS_F16 || shape->dtype > AS_F64;
  if (!reduce_keeping(op, whole))
    return false;
  op->rule->tensors[1].complete = true;
  unsigned dims = reduced_dims(op->op, shape->rank);
  if (!whole)
    expect_statistics(op, dims, 2, as_aten_widening(shape));
  op->rule->tensors[0].copied = true;
  return true;
}

static void localize_log_sum_exp(AsAtenCall *call) {
  AsLocal *local = call->local;
  unsigned dims = reduced_dims(local->op, as_rule_shape(local->strategy.rule, 0)->rank);
  if (!as_local_axes(local, 0, dims))
    return;
  as_aten_call_become(call, AS_ATEN_LOCAL "log_of_total", 0);
  call->guarded = false;
  as_aten_call_set_softmax_statistics(call, dims, true);
  as_aten_call_set(call, "shape", as_aten_call_sizes(call, 1));
  as_aten_call_set_dtype(call, "dtype", 0);
}

// With equal bounds, the range of the bins comes from the data. Narrow floats cannot count far.
static bool histogram(AsAtenOp *op) {
  if (op->rule->operand_count != 1)
    return false;
  const AsShape *shape = as_aten_shape(op, 0);
  bool splits =
      as_dtypes[shape->dtype].bytes >= 4 && as_attribute_real(as_op_get(op->op, "min"), 0) !=
                                                as_attribute_real(as_op_get(op->op, "max"), 0);
  for (int dim = 0; splits && dim < shape->rank; dim++)
    as_rule_place(op->rule, as_rule_add_factor(op->rule, shape->sizes[dim]), 0, dim, 1);
  return true;
}

// Each line along `dim` is needed whole.
static bool along_dim(AsAtenOp *op) {
  if (op->rule->operand_count == 0)
    return false;
  const AsShape *shape = as_aten_shape(op, 0);
  int dim = as_aten_dim(op->op, "dim", op->row->default_dim, shape->rank);
  op->rule->flops = 4.0 * as_shape_elements(shape);
  return as_aten_align(op, shape, dim < 0 ? 0 : 1u << dim, 0);
}

// The same, for operands of one rank that broadcast against each other.
static bool along_dim_of_pair(AsAtenOp *op) {
  if (op->rule->operand_count != 2 || as_aten_shape(op, 0)->rank != as_aten_shape(op, 1)->rank)
    return false;
  AsShape shape = *as_aten_shape(op, 0);
  for (int dim = 0; dim < shape.rank; dim++)
    shape.sizes[dim] = shape.sizes[dim] == 1 ? as_aten_shape(op, 1)->sizes[dim] : shape.sizes[dim];
  int dim = as_aten_dim(op->op, "dim", op->row->default_dim, shape.rank);
  op->rule->flops = 4.0 * as_shape_elements(&shape);
  return dim >= 0 && as_aten_align(op, &shape, 1u << dim, 0);
}

const AsAtenRow as_aten_reduction_rows[] = {
    {"sum sum.dim_IntList", .describe = reduce, .linear = "0"},
    {"nansum count_nonzero count_nonzero.dim_IntList", .describe = reduce},
    {"logsumexp special_logsumexp", .describe = log_sum_exp, .localize = localize_log_sum_exp},
    {"mean mean.dim", .describe = mean, .linear = "0", .localize = localize_mean},
    {"any any.dim any.dims", .describe = reduce, .reduction = AS_REDUCE_MAX},
    {"all all.dim all.dims", .describe = reduce, .reduction = AS_REDUCE_MIN},
    {"histc", .describe = histogram},
    {"amax max", .describe = extremum, .localize = localize_extremum, .reduction = AS_REDUCE_MAX},
    {"amin min", .describe = extremum, .localize = localize_extremum, .reduction = AS_REDUCE_MIN},
    {"argmax argmin max.dim min.dim aminmax median.dim nanmedian.dim nanmean prod.dim_int var.dim "
     "var.correction std.dim std.correction var_mean.dim var_mean.correction std_mean.dim "
     "std_mean.correction norm.ScalarOpt_dim norm.ScalarOpt_dim_dtype linalg_vector_norm "
     "linalg_norm",
     .describe = reduce_whole},
    {"prod var std var_mean std_mean median nanmedian norm.Scalar dist",
     .whole = "it is no sum, maximum or minimum of what each shard gives"},
    {"_safe_softmax cumprod cummax cummin logcumsumexp msort", .describe = along_dim},
    {"cumsum", .describe = along_dim, .linear = "0"},
    {"diff sort sort.stable topk argsort argsort.stable kthvalue mode glu glu_backward",
     .describe = along_dim, .default_dim = -1},
    {"cosine_similarity", .describe = along_dim_of_pair, .default_dim = 1},
    {"linalg_vecdot linalg_cross pairwise_distance", .describe = along_dim_of_pair,
     .default_dim = -1},
    {0},
};
