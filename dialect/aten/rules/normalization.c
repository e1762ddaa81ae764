// Normalisations. Softmax and batch norm also split the dimensions that they normalise over:
// ranks combine the statistics in two small all-reduces, and each then finishes its own part.

#include "dialect/aten/op.h"

enum { BATCH, CHANNEL };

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

// `wide` is the side that a conversion may have widened: the result, or the gradient that comes in.
// Statistics are in float32, so they suit no other conversion.
static bool bind_softmax(AsAtenOp *op, int statistics, int wide) {
  AsRule *rule = op->rule;
  const AsShape *shape = as_aten_result_shape(op), *first = as_aten_shape(op, 0);
  for (int i = 0; i < rule->operand_count; i++)
    if (as_aten_shape(op, i)->rank != shape->rank)
      return false;
  int dim = as_aten_dim(op->op, "dim", 0, shape->rank);
  int widening = AS_MAX(as_aten_widening(first), as_aten_widening(shape));
  bool widens =
      widening > 1 && as_dtypes[first->dtype].is_float && as_aten_shape(op, wide)->dtype == AS_F32;
  bool splits = dim >= 0 && (first->dtype == shape->dtype || widens);
  if (!as_rule_broadcast(rule, shape, dim < 0 || splits ? 0 : 1u << dim))
    return false;
  rule->flops = 4.0 * as_shape_elements(shape);
  if (splits) {
    as_aten_expect_statistics(rule, 1u << dim, statistics, 0, 1u << dim);
    rule->factors[dim].scratch = as_aten_widening(shape) > 1 ? as_aten_widening(shape) : 0;
  }
  return true;
}

static bool log_softmax(AsAtenOp *op) {
  return op->rule->operand_count == 1 && bind_softmax(op, 2, 1);
}

static bool log_softmax_backward(AsAtenOp *op) {
  return op->rule->operand_count == 2 && bind_softmax(op, 1, 0);
}

// Attention's scores have three better dimensions to split, so a fourth only slows the search.
static bool spare_scores(AsAtenOp *op) {
  int rank = as_aten_result_shape(op)->rank;
  if (rank > 3 && as_aten_dim(op->op, "dim", 0, rank) == rank - 1)
    as_rule_keep_whole(op->rule, rank - 1);
  return true;
}

static bool softmax(AsAtenOp *op) {
  return log_softmax(op) && spare_scores(op);
}

static bool softmax_backward(AsAtenOp *op) {
  return log_softmax_backward(op) && spare_scores(op);
}

// If the normalised dimension is split, calls a kernel for a part of it, and returns it as a set.
static unsigned become_softmax_part(AsAtenCall *call, const char *kernel) {
  const AsLocal *local = call->local;
  int dim = as_aten_dim(local->op, "dim", 0, as_rule_shape(local->strategy.rule, 0)->rank);
  if (dim < 0 || !as_local_is_split(local, 0, dim))
    return 0;
  as_aten_call_become(call, kernel, local->strategy.rule->operand_count);
  as_aten_call_set_dtype(call, "dtype", 0);
  return 1u << dim;
}

static void localize_softmax(AsAtenCall *call) {
  unsigned line = become_softmax_part(call, AS_ATEN_LOCAL "softmax_part");
  if (line)
    as_aten_call_set_softmax_statistics(call, line, false);
}

static void localize_log_softmax(AsAtenCall *call) {
  unsigned line = become_softmax_part(call, AS_ATEN_LOCAL "log_softmax_part");
  if (line)
    as_aten_call_set_softmax_statistics(call, line, false);
}

static void localize_softmax_backward(AsAtenCall *call) {
  unsigned line = become_softmax_part(call, AS_ATEN_LOCAL "softmax_part_backward");
  if (!line)
    return;
  AsAtenCall dot = as_aten_call_on(call, AS_ATEN_LOCAL "line_dot", call->local->operands[0]);
  as_aten_call_pass(&dot, "other", 1);
  as_aten_call_set_dims(&dot, "dims", line);
  as_aten_call_set_tensor(call, "total",
                          as_aten_call_combine(&dot, (AsAtenStatistic){0, line, .copies = 1}));
}

static void localize_log_softmax_backward(AsAtenCall *call) {
  unsigned line = become_softmax_part(call, AS_ATEN_LOCAL "log_softmax_part_backward");
  if (line)
    as_aten_call_set_tensor(call, "total", as_aten_call_reduce(call, 0, line, AS_REDUCE_SUM));
}

// Binds `channel` to the channels of tensors of the input's rank, and to all of each vector. A
// vector that the kernel does not use is empty.
static bool bind_channels(AsRule *rule, int channel) {
  bool ok = true;
  for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++) {
    const AsShape *shape = as_rule_shape(rule, tensor);
    if (shape->rank != 1 || shape->sizes[0] != 0)
      ok &= as_rule_bind(rule, channel, tensor, shape->rank == 1 ? 0 : CHANNEL);
  }
  return ok;
}

// Gives a factor to each dimension but the channels. To split any takes `statistics` all-reduces.
static bool bind_samples(AsRule *rule, int statistics, int copies) {
  const AsShape *input = as_rule_shape(rule, 0);
  bool ok = true;
  uint32_t factors = 0;
  for (int dim = 0; dim < input->rank; dim++) {
    if (dim == CHANNEL)
      continue;
    int factor = as_rule_add_factor(rule, input->sizes[dim]);
    for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++)
      if (as_rule_shape(rule, tensor)->rank != 1)
        ok &= as_rule_bind(rule, factor, tensor, dim);
    factors |= 1u << factor;
    rule->factors[factor].scratch = statistics > 0 ? copies * as_aten_widening(input) : 0;
  }
  if (statistics > 0)
    as_aten_expect_statistics(rule, factors, statistics, 0, ~(1u << CHANNEL));
  return ok;
}

static bool start_batch_norm(AsAtenOp *op) {
  AsRule *rule = op->rule;
  if (as_aten_positional_count(op->op) == 0 || as_aten_shape(op, 0)->rank < 2)
    return false;
  rule->flops = 8.0 * as_shape_elements(as_aten_shape(op, 0));
  return bind_channels(rule, as_rule_add_factor(rule, as_aten_shape(op, 0)->sizes[CHANNEL]));
}

// Only the functional form, with five results, may update running statistics.
static bool batch_norm(AsAtenOp *op) {
  AsRule *rule = op->rule;
  bool training = as_aten_integer(op->op, "training", false), has_statistics = false;
  bool running = as_aten_operand(op->op, 3, "running_mean") >= 0 ||
                 as_aten_operand(op->op, 4, "running_var") >= 0;
  if (!start_batch_norm(op) || (training && running != (rule->result_count == 5)))
    return false;
  for (int tensor = rule->operand_count + 1; tensor < as_rule_tensor_count(rule); tensor++) {
    rule->tensors[tensor].complete = true;
    has_statistics |= as_shape_elements(as_aten_shape(op, tensor)) > 0;
  }
  // In evaluation the kernel copies statistics out, and a rank with no samples cannot run it.
  return (!training && has_statistics) || bind_samples(rule, training ? 2 : 0, 1);
}

static unsigned sample_dims(const AsLocal *local) {
  return ((1u << as_rule_shape(local->strategy.rule, 0)->rank) - 1) & ~(1u << CHANNEL);
}

// Makes the call one to a kernel that takes empty shards, and tells it the whole count of samples.
static void become_part(AsAtenCall *call, const char *kernel, int operand_count) {
  const AsShape *input = as_rule_shape(call->local->strategy.rule, 0);
  as_aten_call_become(call, kernel, operand_count);
  int64_t count = as_shape_elements(input) / AS_MAX(input->sizes[CHANNEL], 1);
  as_aten_call_set(call, "count", as_aten_call_whole(call, count));
  call->guarded = false;
}

// The variance is taken about the mean, in a second pass: a difference of moments would cancel.
static void localize_batch_norm(AsAtenCall *call) {
  static const char *const vectors[] = {"weight", "bias", "running_mean", "running_var"};
  AsLocal *local = call->local;
  unsigned dims = sample_dims(local);
  if (!as_aten_integer(local->op, "training", false) || !as_local_axes(local, 0, dims))
    return;
  become_part(call, AS_ATEN_LOCAL "batch_norm_part", 1);
  MlirValue total = as_aten_call_reduce(call, 0, dims, AS_REDUCE_SUM);
  AsAtenCall squares = as_aten_call_on(call, "", local->operands[0]);
  become_part(&squares, AS_ATEN_LOCAL "line_square_sum", 1);
  as_aten_call_set_tensor(&squares, "total", total);
  as_aten_call_set_dims(&squares, "dims", dims);

  as_aten_call_set_tensor(call, "total", total);
  as_aten_call_set_tensor(call, "squares",
                          as_aten_call_combine(&squares, (AsAtenStatistic){0, dims, .copies = 1}));
  for (int i = 0; i < AS_COUNT(vectors); i++)
    as_aten_call_pass(call, vectors[i], as_aten_operand(local->op, 1 + i, vectors[i]));
  as_aten_call_set(call, "momentum", as_op_get(local->op, "momentum"));
  as_aten_call_set(call, "eps", as_op_get(local->op, "eps"));
  if (call->result_count > 1)
    as_aten_call_set_dtype(call, "saved_dtype", 1);
}

// In training, the two statistics are also the gradients of weight and bias.
static bool batch_norm_backward(AsAtenOp *op) {
  AsRule *rule = op->rule;
  bool training = as_aten_integer(op->op, "train", false);
  if (!start_batch_norm(op) || as_aten_positional_count(op->op) < 2 ||
      (training && (as_aten_operand(op->op, 5, "save_mean") < 0 ||
                    as_aten_operand(op->op, 6, "save_invstd") < 0)))
    return false;
  for (int tensor = rule->operand_count; tensor < as_rule_tensor_count(rule); tensor++)
    rule->tensors[tensor].complete = training;
  rule->tensors[0].copied = as_aten_result_position(op->op, 0) != 0;
  return bind_samples(rule, training ? 2 : 0, 1);
}

static void localize_batch_norm_backward(AsAtenCall *call) {
  AsLocal *local = call->local;
  unsigned dims = sample_dims(local);
  if (!as_aten_integer(local->op, "train", false) || !as_local_axes(local, 0, dims))
    return;
  int mean = as_aten_operand(local->op, 5, "save_mean");
  become_part(call, AS_ATEN_LOCAL "batch_norm_part_backward", 2);
  as_aten_call_set_tensor(call, "total", as_aten_call_reduce(call, 0, dims, AS_REDUCE_SUM));
  AsAtenCall products = as_aten_call_on(call, AS_ATEN_LOCAL "line_product_sum", local->operands[0]);
  as_aten_call_pass(&products, "input", 1);
  as_aten_call_pass(&products, "mean", mean);
  as_aten_call_set_dims(&products, "dims", dims);

  as_aten_call_set_tensor(call, "products",
                          as_aten_call_combine(&products, (AsAtenStatistic){0, dims, .copies = 1}));
  as_aten_call_pass(call, "weight", as_aten_operand(local->op, 2, "weight"));
  as_aten_call_pass(call, "mean", mean);
  as_aten_call_pass(call, "invstd", as_aten_operand(local->op, 6, "save_invstd"));
  as_aten_call_set(call, "output_mask", as_op_get(local->op, "output_mask"));
  as_aten_call_set_dtype(call, "last_dtype", call->result_count - 1);
}

enum { SAMPLES, GROUPS }; // the factors of a group norm

// The groups are the leading digit of the channels, and the second dimension of the statistics.
static bool bind_groups(AsAtenOp *op, int64_t groups) {
  AsRule *rule = op->rule;
  const AsShape *input = as_aten_shape(op, 0);
  rule->flops = 8.0 * as_shape_elements(input);
  as_rule_add_factor(rule, input->sizes[BATCH]);
  as_rule_add_factor(rule, groups);
  for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++) {
    const AsShape *shape = as_aten_shape(op, tensor);
    int channel = shape->rank > 1 ? CHANNEL : 0;
    if (shape->rank == 0 || groups < 1 || shape->sizes[channel] % groups != 0 ||
        !as_rule_bind(rule, SAMPLES, tensor, channel - 1))
      return false;
    as_rule_place(rule, GROUPS, tensor, channel, 1);
  }
  return true;
}

static const char *groups_name(MlirOperation op) {
  return as_op_is(op, "aten.group_norm") ? "num_groups" : "group";
}

static bool group_norm(AsAtenOp *op) {
  return op->rule->operand_count > 0 && as_aten_shape(op, 0)->rank >= 2 &&
         bind_groups(op, as_aten_integer(op->op, groups_name(op->op), 0));
}

static void localize_group_norm(AsAtenCall *call) {
  AsLocal *local = call->local;
  as_aten_call_set(call, groups_name(local->op),
                   as_aten_call_extent(call, as_local_factor_size(local, GROUPS)));
  if (as_op_is(local->op, "aten.group_norm"))
    return;
  as_aten_call_set_size(call, "N", 0, BATCH);
  as_aten_call_set_size(call, "C", 0, CHANNEL);
}

// With its input's statistics, it would write to any running ones.
static bool instance_norm(AsAtenOp *op) {
  return op->rule->operand_count > 0 && as_aten_shape(op, 0)->rank >= 2 &&
         (as_aten_operand(op->op, 3, "running_mean") < 0 ||
          !as_aten_integer(op->op, "use_input_stats", true)) &&
         bind_groups(op, as_aten_shape(op, 0)->sizes[CHANNEL]);
}

// There is a norm for each index of `dim`.
static bool weight_norm(AsAtenOp *op) {
  AsRule *rule = op->rule;
  int64_t dim = as_aten_integer(op->op, "dim", 0);
  if (rule->operand_count == 0 || dim < 0 || dim >= as_aten_shape(op, 0)->rank)
    return dim == -1; // one norm of everything
  int factor = as_rule_add_factor(rule, as_aten_shape(op, 0)->sizes[dim]);
  for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++)
    if (as_aten_shape(op, tensor)->rank != as_aten_shape(op, 0)->rank ||
        !as_rule_bind(rule, factor, tensor, (int)dim))
      return false;
  return true;
}

const AsAtenRow as_aten_normalization_rows[] = {
    {"layer_norm native_layer_norm rms_norm _fused_rms_norm", .describe = layer_norm},
    {"native_layer_norm_backward", .describe = layer_norm, .linear = "0"},
    {"_fused_rms_norm_backward", .describe = layer_norm, .linear = "0",
     .kernel = "rms_norm_backward"},
    {"softmax.int _softmax special_softmax", .describe = softmax, .localize = localize_softmax},
    {"_softmax_backward_data", .describe = softmax_backward, .linear = "0",
     .localize = localize_softmax_backward},
    {"log_softmax.int _log_softmax special_log_softmax", .describe = log_softmax,
     .localize = localize_log_softmax},
    {"_log_softmax_backward_data", .describe = log_softmax_backward, .linear = "0",
     .localize = localize_log_softmax_backward},
    {"_weight_norm", .describe = weight_norm},
    {"_weight_norm_interface", .describe = weight_norm, .kernel = "weight_norm"},
    {"_weight_norm_interface_backward", .describe = weight_norm, .kernel = "weight_norm_backward"},
    {"batch_norm native_batch_norm _native_batch_norm_legit_functional "
     "_native_batch_norm_legit.no_stats _native_batch_norm_legit_no_training",
     .describe = batch_norm, .localize = localize_batch_norm},
    {"native_batch_norm_backward", .describe = batch_norm_backward,
     .localize = localize_batch_norm_backward},
    {"group_norm native_group_norm native_group_norm_backward", .describe = group_norm,
     .localize = localize_group_norm},
    {"instance_norm", .describe = instance_norm},
    {0},
};
