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

// The second result, the total weight of the targets, is made whole at once: a mean needs it.
static bool nll_loss(AsAtenOp *op) {
  AsRule *rule = op->rule;
  bool reduces = reduction_of(op->op) != NO_REDUCTION;
  if (rule->result_count != 2 ||
      !as_aten_read(op, reduces ? "n c, n, weight: _ -> , " : "n _, n, weight: _ -> n, "))
    return false;
  rule->tensors[rule->operand_count + 1].complete = true;
  if (!reduces)
    return true;
  rule->all_reduced_bytes = as_shape_bytes(as_aten_result_shape(op));
  AsFactor *rows = &rule->factors[op->letters['n' - 'a']];
  AsFactor *classes = &rule->factors[op->letters['c' - 'a']];
  rows->all_reduces = rows->scratch = classes->scratch = 1;
  classes->contiguous = true;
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

const AsAtenRow as_aten_loss_rows[] = {
    {"mse_loss l1_loss smooth_l1_loss huber_loss binary_cross_entropy_with_logits "
     "mse_loss_backward smooth_l1_loss_backward huber_loss_backward",
     .describe = elementwise_loss, .localize = localize_elementwise_loss},
    {"nll_loss_forward", .describe = nll_loss, .unread = "0", .localize = localize_nll_loss,
     .takes_empty = true},
    {"nll_loss_backward", "grad_output: n, n c, n, weight: _, total_weight: -> n c",
     nll_loss_backward, .unread = "1", .localize = localize_nll_loss_backward},
    {0},
};
