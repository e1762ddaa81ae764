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
  if (reduction_of(local->op) != MEAN || !as_placement_axes(&local->placements[terms], AS_SHARD))
    return;
  as_aten_call_set_integer(call, "reduction", SUM);
  as_aten_call_finish(call);
  as_aten_call_divide(call, as_shape_elements(as_rule_shape(local->strategy.rule, terms)));
}

static const char *nll_notation(MlirOperation op, bool reduces) {
  if (as_op_is(op, "aten.nll_loss2d_forward"))
    return reduces ? "n _ _ _, n _ _, weight: _ -> , " : "n _ _ _, n _ _, weight: _ -> n _ _, ";
  return reduces ? "n c, n, weight: _ -> , " : "n _, n, weight: _ -> n, ";
}

// The second result, the total weight of the targets, is made whole at once: a mean needs it.
static bool nll_loss(AsAtenOp *op) {
  AsRule *rule = op->rule;
  bool reduces = reduction_of(op->op) != NO_REDUCTION;
  if (rule->result_count != 2 || !as_aten_read(op, nll_notation(op->op, reduces)))
    return false;
  rule->tensors[rule->operand_count + 1].complete = true;
  if (!reduces)
    return true;
  rule->all_reduced_bytes = as_shape_bytes(as_aten_result_shape(op));
  as_aten_factor(op, 'n')->all_reduces = as_aten_factor(op, 'n')->scratch = 1;
  if (as_aten_shape(op, 0)->rank == 2) {
    as_aten_factor(op, 'c')->scratch = 1;
    as_aten_factor(op, 'c')->contiguous = true;
  }
  return true;
}

static void offset_classes(AsAtenCall *call, int tensor, const char *kernel) {
  if (!as_local_is_split(call->local, tensor, 1))
    return;
  call->name = kernel;
  as_aten_call_set(call, "class_offset",
                   as_aten_call_extent(call, as_local_offset(call->local, tensor, 1)));
}

static void localize_nll_loss(AsAtenCall *call) {
  AsLocal *local = call->local;
  int64_t reduction = reduction_of(local->op);
  if (reduction == NO_REDUCTION || !as_placement_axes(&local->placements[0], AS_SHARD))
    return;
  offset_classes(call, 0, AS_ATEN_LOCAL "nll_loss_classes");
  as_aten_call_set_integer(call, "reduction", SUM);
  as_aten_call_finish(call);
  local->results[1] =
      as_local_all_reduce(local, local->results[1], local->strategy.rule->operand_count + 1, 0, 0);
  if (reduction == MEAN) {
    AsAtenCall divide = as_aten_call_on(call, "aten.div.Tensor", local->results[0]);
    *AS_PUSH(local->program->builder.arena, &divide.operands) = local->results[1];
    as_aten_call_finish(&divide);
  }
}

static bool nll_loss_backward(AsAtenOp *op) {
  op->rule->factors[op->letters['c' - 'a']].contiguous = true;
  return true;
}

static void localize_nll_loss_backward(AsAtenCall *call) {
  offset_classes(call, 1, AS_ATEN_LOCAL "nll_loss_classes_backward");
}

// The classes are dimension 1, or the only one. Targets are classes, and lack that dimension, or
// probabilities. Returns the factor of the classes, or -1.
static int bind_targets(AsAtenOp *op) {
  AsRule *rule = op->rule;
  if (as_aten_positional_count(op->op) < 2 || as_aten_shape(op, 0)->rank == 0 ||
      rule->result_count != 1)
    return -1;
  const AsShape *scores = as_aten_shape(op, 0);
  int class_dim = scores->rank > 1, result = rule->operand_count;
  bool ok = true, probabilities = as_aten_shape(op, 1)->rank == scores->rank;
  bool reduces = reduction_of(op->op) != NO_REDUCTION;
  // In float16 the sum could overflow where the mean does not.
  bool stays_whole = reduction_of(op->op) == MEAN && scores->dtype == AS_F16;
  for (int dim = 0; dim < scores->rank; dim++) {
    int factor = as_rule_add_factor(rule, scores->sizes[dim]), at = dim - (dim > class_dim);
    if (dim == class_dim || stays_whole)
      continue;
    ok &= as_rule_bind(rule, factor, 0, dim) &&
          as_rule_bind(rule, factor, 1, probabilities ? dim : at) &&
          as_rule_bind(rule, factor, result, reduces ? -1 : at);
    rule->factors[factor].scratch = reduces;
    if (reduction_of(op->op) == MEAN && !probabilities)
      as_aten_expect_statistics(rule, &rule->factors[factor], 1, 1, ~0u);
  }
  return ok ? class_dim : -1;
}

static bool composite_nll_loss(AsAtenOp *op) {
  return bind_targets(op) >= 0;
}

// Each rank gives the terms of the targets among its classes.
static bool cross_entropy(AsAtenOp *op) {
  AsRule *rule = op->rule;
  int classes = bind_targets(op);
  if (classes < 0)
    return false;
  const AsShape *scores = as_aten_shape(op, 0);
  rule->flops = 4.0 * as_shape_elements(scores);
  if (as_aten_shape(op, 1)->rank == scores->rank || scores->dtype == AS_F16 ||
      as_attribute_real(as_op_get(op->op, "label_smoothing"), 0) != 0)
    return true;
  as_rule_place(rule, classes, 0, classes, 1);
  as_aten_expect_statistics(rule, &rule->factors[classes], 3, 0, 1u << classes);
  rule->factors[classes].contiguous = true;
  rule->factors[classes].scratch = as_aten_widening(scores);
  rule->tensors[0].copied = true;
  return true;
}

static void set_target_arguments(AsAtenCall *call) {
  MlirOperation op = call->local->op;
  as_aten_call_pass(call, "weight", as_aten_operand(op, 2, "weight"));
  as_aten_call_set_integer(call, "ignore_index", as_aten_integer(op, "ignore_index", -100));
}

static void localize_composite_loss(AsAtenCall *call) {
  AsLocal *local = call->local;
  const AsShape *scores = as_rule_shape(local->strategy.rule, 0);
  int class_dim = scores->rank > 1;
  int64_t reduction = reduction_of(local->op);
  if (!as_local_axes(local, 0, ~0u))
    return;
  if (as_local_is_split(local, 0, class_dim)) {
    as_aten_call_become(call, AS_ATEN_LOCAL "cross_entropy_classes", 2);
    set_target_arguments(call);
    as_aten_call_set_softmax_statistics(call, 1u << class_dim);
    as_aten_call_set_offset(call, "class_offset", 0, class_dim);
  }
  as_aten_call_set_integer(call, "reduction", reduction == MEAN ? SUM : reduction);
  as_aten_call_finish(call);
  if (reduction != MEAN)
    return;
  if (as_rule_shape(local->strategy.rule, 1)->rank == scores->rank) {
    as_aten_call_divide(call, as_shape_elements(scores) / AS_MAX(scores->sizes[class_dim], 1));
    return;
  }
  AsAtenCall weigh = as_aten_call_on(call, AS_ATEN_LOCAL "target_weight", local->operands[1]);
  set_target_arguments(&weigh);
  AsAtenCall divide = as_aten_call_on(call, AS_ATEN_LOCAL "divide_by_weight", local->results[0]);
  as_aten_call_set_tensor(&divide, "total",
                          as_aten_call_combine(&weigh, (AsAtenStatistic){1, ~0u}));
  as_aten_call_finish(&divide);
}

const AsAtenRow as_aten_loss_rows[] = {
    {"mse_loss l1_loss smooth_l1_loss huber_loss binary_cross_entropy_with_logits "
     "binary_cross_entropy binary_cross_entropy_backward soft_margin_loss "
     "soft_margin_loss_backward "
     "mse_loss_backward smooth_l1_loss_backward huber_loss_backward",
     .describe = elementwise_loss, .localize = localize_elementwise_loss},
    {"nll_loss_forward nll_loss2d_forward", .describe = nll_loss, .unread = "0",
     .localize = localize_nll_loss, .takes_empty = true},
    {"nll_loss_backward", "grad_output: n, n c, n, weight: _, total_weight: -> n c",
     nll_loss_backward, .unread = "1", .localize = localize_nll_loss_backward},
    {"nll_loss nll_loss_nd", .describe = composite_nll_loss, .localize = localize_composite_loss},
    {"cross_entropy_loss", .describe = cross_entropy, .localize = localize_composite_loss},
    {"nll_loss2d_backward",
     "grad_output: n h w, n _ h w, n h w, weight: _, total_weight: -> n _ h w", .unread = "1"},
    {0},
};
