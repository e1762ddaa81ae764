// Losses. A mean over split dimensions becomes a local sum over the whole count.

#include "dialect/aten/op.h"

enum { NO_REDUCTION, MEAN, SUM }; // PyTorch's numbers

static int64_t reduction_of(MlirOperation op) {
  return as_aten_integer(op, "reduction", MEAN);
}

// The tensor with an element for each term of the loss: the prediction, or its gradient.
static int terms_tensor(const AsRule *rule) {
  return as_rule_shape(rule, rule->operand_count)->rank > 0 ? rule->operand_count : 0;
}

static bool elementwise_loss(AsAtenOp *op) {
  AsRule *rule = op->rule;
  const AsShape *terms = as_aten_shape(op, terms_tensor(rule));
  for (int i = 0; i < rule->operand_count; i++)
    if (as_aten_shape(op, i)->rank > terms->rank)
      return false;
  // In float16 the sum could overflow where the mean does not.
  bool is_mean = reduction_of(op->op) == MEAN;
  if (!as_rule_broadcast(rule, terms, is_mean && terms->dtype == AS_F16 ? ~0u : 0))
    return false;
  for (int f = 0; f < rule->factor_count; f++)
    rule->factors[f].scratch = is_mean;
  return true;
}

static void localize_elementwise_loss(AsAtenCall *call) {
  AsLocal *local = call->local;
  int terms = terms_tensor(local->strategy.rule);
  bool divides = reduction_of(local->op) == MEAN && as_local_axes(local, terms, ~0u);
  if (divides)
    as_aten_call_set_integer(call, "reduction", SUM);
  as_aten_call_finish(call);
  if (divides) {
    as_aten_call_divide(call, as_shape_elements(as_rule_shape(local->strategy.rule, terms)));
  } else if (terms == 0) {
    // A reduced loss may hold on to the memory of all its terms. A copy lets that go.
    AsAtenCall copy = as_aten_call_on(call, "aten.clone", local->results[0]);
    as_aten_call_finish(&copy);
  }
}

// The classes are dimension 1, or the only one.
static int class_dim_of(const AsShape *scores) {
  return scores->rank > 1;
}

// Gives each dimension of the scores a factor, with the same number. Targets are classes, and lack
// that dimension, or probabilities. `loss` has an element for each target, unless it is reduced.
// Where the classes are split, each rank gives the terms of its own.
static bool bind_targets(AsAtenOp *op, int scores, int target, int loss, bool split_classes) {
  AsRule *rule = op->rule;
  if (as_aten_positional_count(op->op) <= target || as_aten_shape(op, scores)->rank == 0)
    return false;
  const AsShape *shape = as_aten_shape(op, scores);
  int classes = class_dim_of(shape);
  bool ok = true, probabilities = as_aten_shape(op, target)->rank == shape->rank && classes;
  bool reduces = reduction_of(op->op) != NO_REDUCTION;
  for (int dim = 0; dim < shape->rank; dim++) {
    int factor = as_rule_add_factor(rule, shape->sizes[dim]), at = dim - (dim > classes);
    if (dim == classes && !split_classes)
      continue;
    at = dim == classes ? -1 : at;
    ok &= as_rule_bind(rule, factor, scores, dim) &&
          as_rule_bind(rule, factor, target, probabilities ? dim : at) &&
          as_rule_bind(rule, factor, loss, reduces ? -1 : at) &&
          (loss != 0 || as_rule_bind(rule, factor, rule->operand_count, dim));
    rule->factors[factor].scratch = reduces && loss != 0;
  }
  rule->factors[classes].contiguous = true;
  return ok;
}

// The dimensions of the scores that count samples. `bind_targets` makes dimension i factor i.
static unsigned sample_dims(const AsShape *scores) {
  return ((1u << AS_MAX(scores->rank, 0)) - 1) & ~(1u << class_dim_of(scores));
}

// In float16 a sum could overflow where the mean does not.
static bool may_overflow(const AsAtenOp *op) {
  return reduction_of(op->op) == MEAN && as_aten_shape(op, 0)->dtype == AS_F16;
}

// The second result, the total weight of the targets, is made whole at once: a mean needs it.
static bool nll_loss(AsAtenOp *op) {
  AsRule *rule = op->rule;
  if (rule->result_count != 2 || may_overflow(op))
    return rule->result_count == 2;
  if (!bind_targets(op, 0, 1, rule->operand_count, true))
    return false;
  rule->tensors[rule->operand_count + 1].complete = true;
  if (reduction_of(op->op) != NO_REDUCTION)
    as_rule_add_collective(
        rule, (AsRuleCollective){AS_ALL_REDUCE, sample_dims(as_aten_shape(op, 0)), 1,
                                 as_shape_bytes(as_aten_shape(op, rule->operand_count + 1))});
  return true;
}

static void offset_classes(AsAtenCall *call, int scores, const char *kernel) {
  int classes = class_dim_of(as_rule_shape(call->local->strategy.rule, scores));
  if (!as_local_is_split(call->local, scores, classes))
    return;
  call->name = kernel;
  as_aten_call_set_offset(call, "class_offset", scores, classes);
}

// A rank with no classes still knows the weight of its targets, so then the call has no guard.
static void localize_nll_loss(AsAtenCall *call) {
  AsLocal *local = call->local;
  const AsRule *rule = local->strategy.rule;
  int64_t reduction = reduction_of(local->op);
  int classes = class_dim_of(as_rule_shape(rule, 0));
  offset_classes(call, 0, AS_ATEN_LOCAL "nll_loss_classes");
  call->guarded = !as_local_is_split(local, 0, classes);
  if (reduction == NO_REDUCTION || !as_local_axes(local, 0, ~0u))
    return;
  as_aten_call_set_integer(call, "reduction", SUM);
  as_aten_call_finish(call);
  local->results[1] =
      as_local_all_reduce(local, local->results[1], rule->operand_count + 1,
                          as_local_axes(local, 0, sample_dims(as_rule_shape(rule, 0))));
  if (reduction == MEAN) {
    AsAtenCall divide = as_aten_call_on(call, "aten.div.Tensor", local->results[0]);
    *AS_PUSH(local->program->builder.arena, &divide.operands) = local->results[1];
    as_aten_call_finish(&divide);
  }
}

static bool nll_loss_backward(AsAtenOp *op) {
  return op->rule->result_count == 1 && bind_targets(op, 1, 2, 0, true);
}

static void localize_nll_loss_backward(AsAtenCall *call) {
  offset_classes(call, 1, AS_ATEN_LOCAL "nll_loss_classes_backward");
}

static bool has_probabilities(const AsRule *rule) {
  return as_dtypes[as_rule_shape(rule, 1)->dtype].is_float;
}

static bool composite_nll_loss(AsAtenOp *op) {
  AsRule *rule = op->rule;
  if (rule->result_count != 1 || rule->operand_count < 2)
    return false;
  // Probabilities of one sample leave nothing worth splitting.
  if (may_overflow(op) || (has_probabilities(rule) && as_aten_shape(op, 0)->rank == 1))
    return true;
  if (!bind_targets(op, 0, 1, rule->operand_count, true))
    return false;
  if (reduction_of(op->op) == MEAN && !has_probabilities(rule))
    as_aten_expect_statistics(rule, sample_dims(as_aten_shape(op, 0)), 1, 1, ~0u);
  return true;
}

static bool cross_entropy(AsAtenOp *op) {
  AsRule *rule = op->rule;
  if (!composite_nll_loss(op))
    return false;
  const AsShape *scores = as_aten_shape(op, 0);
  int classes = class_dim_of(scores);
  rule->flops = 4.0 * as_shape_elements(scores);
  as_aten_expect_statistics(rule, 1u << classes, 2, 0, 1u << classes);
  rule->factors[classes].scratch = as_aten_widening(scores);
  rule->tensors[0].copied = true;
  return true;
}

static void set_target_arguments(AsAtenCall *call) {
  MlirOperation op = call->local->op;
  as_aten_call_pass(call, "weight", as_aten_operand(op, 2, "weight"));
  as_aten_call_set_integer(call, "ignore_index", -100);
  if (as_op_has(op, "ignore_index"))
    as_aten_call_set(call, "ignore_index", as_op_get(op, "ignore_index"));
}

static void localize_composite_loss(AsAtenCall *call) {
  AsLocal *local = call->local;
  const AsShape *scores = as_rule_shape(local->strategy.rule, 0);
  int classes = class_dim_of(scores);
  int64_t reduction = reduction_of(local->op);
  if (!as_local_axes(local, 0, ~0u))
    return;
  if (as_local_is_split(local, 0, classes)) {
    as_aten_call_become(call, AS_ATEN_LOCAL "loss_of_classes", 2);
    set_target_arguments(call);
    as_aten_call_set_offset(call, "class_offset", 0, classes);
    as_aten_call_set(call, "class_count", as_aten_call_whole(call, scores->sizes[classes]));
    as_aten_call_set(call, "label_smoothing", as_op_get(local->op, "label_smoothing"));
    if (as_op_is(local->op, "aten.cross_entropy_loss"))
      as_aten_call_set_softmax_statistics(call, 1u << classes, false);
  }
  as_aten_call_set_integer(call, "reduction", reduction == MEAN ? SUM : reduction);
  as_aten_call_finish(call);
  if (reduction != MEAN)
    return;
  if (has_probabilities(local->strategy.rule)) {
    as_aten_call_divide(call, as_shape_elements(scores) / AS_MAX(scores->sizes[classes], 1));
    return;
  }
  AsAtenCall weights = as_aten_call_on(call, AS_ATEN_LOCAL "target_weight", local->operands[1]);
  set_target_arguments(&weights);
  AsAtenCall divide = as_aten_call_on(call, AS_ATEN_LOCAL "divide_by_weight", local->results[0]);
  as_aten_call_set_tensor(&divide, "total",
                          as_aten_call_combine(&weights, (AsAtenStatistic){1, ~0u}));
  as_aten_call_finish(&divide);
}

const AsAtenRow as_aten_loss_rows[] = {
    {"mse_loss l1_loss smooth_l1_loss huber_loss binary_cross_entropy_with_logits "
     "binary_cross_entropy soft_margin_loss kl_div poisson_nll_loss hinge_embedding_loss "
     "margin_ranking_loss binary_cross_entropy_backward soft_margin_loss_backward "
     "mse_loss_backward smooth_l1_loss_backward huber_loss_backward",
     .describe = elementwise_loss, .localize = localize_elementwise_loss},
    {"nll_loss_forward nll_loss2d_forward", .describe = nll_loss, .unread = "0",
     .localize = localize_nll_loss},
    {"nll_loss_backward nll_loss2d_backward", .describe = nll_loss_backward, .unread = "1",
     .localize = localize_nll_loss_backward},
    {"nll_loss nll_loss_nd nll_loss2d", .describe = composite_nll_loss,
     .localize = localize_composite_loss},
    {"cross_entropy_loss", .describe = cross_entropy, .localize = localize_composite_loss},
    {0},
};
