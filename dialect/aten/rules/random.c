// Ops that draw a number for each element. Each rank draws only its own part, from a seed that
// depends on where the part lies. So replicas agree, and shards are independent.

#include "dialect/aten/op.h"

static bool drops_nothing(MlirOperation op) {
  return !as_aten_integer(op, "train", true) || as_attribute_real(as_op_get(op, "p"), 1) == 0;
}

static bool native_dropout(AsAtenOp *op) {
  op->rule->random = !drops_nothing(op->op);
  return as_aten_pointwise(op);
}

// The composite op returns its operand if it drops nothing.
static bool dropout(AsAtenOp *op) {
  op->rule->effect = drops_nothing(op->op) ? AS_REARRANGES : AS_COMPUTES;
  return native_dropout(op);
}

// One draw serves all of a channel of a sample.
static bool feature_dropout(AsAtenOp *op) {
  if (drops_nothing(op->op))
    return dropout(op);
  return as_rule_broadcast(op->rule, as_aten_result_shape(op), ~0u << 2);
}

static bool noisy_relu(AsAtenOp *op) {
  op->rule->random = as_aten_integer(op->op, "training", false);
  return as_aten_pointwise(op);
}

const AsAtenRow as_aten_random_rows[] = {
    {"dropout alpha_dropout", .describe = dropout, .random = true},
    {"feature_dropout feature_alpha_dropout", .describe = feature_dropout, .random = true},
    {"native_dropout", .describe = native_dropout, .random = true},
    {"bernoulli bernoulli.Tensor poisson normal.Tensor_float normal.float_Tensor "
     "normal.Tensor_Tensor binomial _standard_gamma",
     .describe = as_aten_pointwise, .random = true},
    {"rrelu rrelu_with_noise_functional", .describe = noisy_relu},
    {"random random.from random.to bernoulli.p rand_like randn_like randint_like "
     "randint_like.low_dtype uniform "
     "normal_functional exponential geometric cauchy log_normal",
     .describe = as_aten_pointwise, .random = true, .unread = "0"},
    {"multinomial", "... _ -> ... _", .random = true},
    {0},
};
