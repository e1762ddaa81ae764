// Ops that combine elements along dimensions: reductions, scans and normalisations.

#include "dialect/aten/op.h"

// The dimensions in `dim`, which may be one, a list, or nothing for all of them.
static unsigned reduced_dims(MlirOperation op, int rank) {
  MlirAttribute dims = as_op_get(op, "dim");
  int one = as_aten_dim(op, "dim", rank, rank);
  unsigned mask = one >= 0 ? 1u << one : 0;
  for (int i = 0; rank > 0 && i < as_attribute_count(dims); i++)
    mask |= 1u << (as_attribute_integer(mlirArrayAttrGetElement(dims, i), 0) % rank + rank) % rank;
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

// Each line along `dim` is needed whole.
static bool along_dim(AsAtenOp *op) {
  if (op->rule->operand_count == 0)
    return false;
  const AsShape *shape = as_aten_shape(op, 0);
  int dim = as_aten_dim(op->op, "dim", op->row->default_dim, shape->rank);
  op->rule->flops = 4.0 * as_shape_elements(shape);
  return as_aten_align(op, shape, dim < 0 ? 0 : 1u << dim, 0);
}

// The normalised dimensions come last and stay whole. The gradients of weight and bias lack the
// others, and so are partial.
static bool layer_norm(AsAtenOp *op) {
  if (op->rule->operand_count == 0)
    return false;
  const AsShape *shape = as_aten_shape(op, 0);
  int leading = shape->rank - as_attribute_count(as_op_get(op->op, "normalized_shape"));
  op->rule->flops = 8.0 * as_shape_elements(shape);
  return leading >= 0 && leading < shape->rank &&
         as_rule_broadcast(op->rule, shape, ~0u << leading);
}

const AsAtenRow as_aten_reduction_rows[] = {
    {"sum sum.dim_IntList", .describe = reduce, .linear = "0"},
    {"mean mean.dim", .describe = mean, .linear = "0", .localize = localize_mean},
    {"amax max", .describe = reduce, .reduction = AS_REDUCE_MAX},
    {"amin min", .describe = reduce, .reduction = AS_REDUCE_MIN},
    {"argmax argmin max.dim min.dim any.dim all.dim prod.dim_int logsumexp var.correction "
     "std.correction var_mean.correction linalg_vector_norm",
     .describe = reduce_whole},
    {"softmax.int log_softmax.int _softmax _log_softmax _safe_softmax cumprod",
     .describe = along_dim},
    {"cumsum _softmax_backward_data _log_softmax_backward_data", .describe = along_dim,
     .linear = "0"},
    {"diff sort topk argsort", .describe = along_dim, .default_dim = -1},
    {"layer_norm native_layer_norm rms_norm", .describe = layer_norm},
    {"native_layer_norm_backward", .describe = layer_norm, .linear = "0"},
    {0},
};
