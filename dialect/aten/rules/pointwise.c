// Ops that treat each element alone, after broadcasting.

#include "dialect/aten/op.h"

// A scalar added on every rank would be counted once for each.
static bool sum(AsAtenOp *op) {
  if (op->rule->operand_count == 1)
    op->rule->tensors[0].linear = false;
  return as_aten_pointwise(op);
}

// A share of a sum over zero is not a share of the quotient, and only a scalar is known not to be.
static bool quotient(AsAtenOp *op) {
  if (op->rule->operand_count != 1 || as_attribute_real(as_op_get(op->op, "other"), 1) == 0 ||
      as_aten_reference(as_op_get(op->op, "other")) >= 0)
    for (int i = 0; i < op->rule->operand_count; i++)
      op->rule->tensors[i].linear = false;
  return as_aten_pointwise(op);
}

// Without a change of type, `to` returns its operand.
static bool conversion(AsAtenOp *op) {
  if (op->rule->operand_count != 1)
    return false;
  if (as_aten_shape(op, 0)->dtype == as_aten_result_shape(op)->dtype &&
      !as_aten_integer(op->op, "copy", false) &&
      mlirAttributeIsNull(as_op_get(op->op, "memory_format")))
    op->rule->effect = AS_REARRANGES;
  return as_aten_pointwise(op);
}

#define POINTWISE .takes_empty = true, .describe

const AsAtenRow as_aten_pointwise_rows[] = {
    {"add.Tensor sub.Tensor", POINTWISE = sum, .linear = "01", .additive = true},
    {"mul.Tensor", POINTWISE = as_aten_pointwise, .linear = "01"},
    {"div.Tensor div.Scalar", POINTWISE = quotient, .linear = "0"},
    {"mul.Scalar neg clone contiguous lift_fresh_copy _to_copy positive",
     POINTWISE = as_aten_pointwise, .linear = "0"},
    {"to.dtype to.dtype_layout to.device", POINTWISE = conversion, .linear = "0"},
    // The gradient that comes in is only scaled.
    {"threshold_backward gelu_backward silu_backward tanh_backward sigmoid_backward "
     "leaky_relu_backward hardtanh_backward softplus_backward elu_backward native_dropout_backward "
     "hardshrink_backward softshrink_backward",
     POINTWISE = as_aten_pointwise, .linear = "0"},
    {"relu gelu silu tanh sigmoid leaky_relu hardtanh hardswish hardsigmoid softplus elu mish "
     "relu6 hardswish_backward hardsigmoid_backward mish_backward",
     POINTWISE = as_aten_pointwise},
    {"abs sign sgn ceil floor round trunc reciprocal sqrt rsqrt square exp exp2 expm1 log log2 "
     "log10 log1p erf erfc sin cos tan asin acos atan atan2 sinh cosh asinh acosh atanh",
     POINTWISE = as_aten_pointwise},
    {"add.Scalar sub.Scalar rsub.Scalar rsub.Tensor pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar "
     "div.Tensor_mode div.Scalar_mode floor_divide remainder.Scalar remainder.Tensor fmod.Scalar "
     "fmod.Tensor addcmul addcdiv lerp.Scalar lerp.Tensor",
     POINTWISE = as_aten_pointwise},
    {"eq.Scalar eq.Tensor ne.Scalar ne.Tensor lt.Scalar lt.Tensor le.Scalar le.Tensor gt.Scalar "
     "gt.Tensor ge.Scalar ge.Tensor isnan isinf isfinite",
     POINTWISE = as_aten_pointwise},
    {"logical_and logical_or logical_xor logical_not bitwise_not bitwise_and.Tensor "
     "bitwise_and.Scalar bitwise_or.Tensor bitwise_or.Scalar bitwise_xor.Tensor bitwise_xor.Scalar "
     "__and__.Tensor __and__.Scalar __or__.Tensor __or__.Scalar __xor__.Tensor __xor__.Scalar",
     POINTWISE = as_aten_pointwise},
    {"where.self where.Scalar where.ScalarSelf where.ScalarOther masked_fill.Scalar "
     "masked_fill.Tensor minimum maximum min.other max.other clamp clamp.Tensor clamp_min "
     "clamp_max nan_to_num fill.Tensor",
     POINTWISE = as_aten_pointwise},
    {"celu selu threshold hardshrink softshrink log_sigmoid _prelu_kernel logit logit_backward",
     POINTWISE = as_aten_pointwise},
    {"angle deg2rad rad2deg digamma lgamma erfinv i0 sinc frac signbit isneginf isposinf "
     "round.decimals special_entr special_erfcx special_expit special_i0e special_i1 special_i1e "
     "special_log_ndtr special_ndtr special_ndtri",
     POINTWISE = as_aten_pointwise},
    {"copysign.Scalar copysign.Tensor fmax fmin gcd lcm heaviside hypot logaddexp logaddexp2 "
     "nextafter ldexp.Tensor true_divide.Tensor remainder.Scalar_Tensor xlogy.Tensor "
     "xlogy.Scalar_Self xlogy.Scalar_Other special_xlog1py clamp_min.Tensor clamp_max.Tensor clip "
     "clip.Tensor isclose complex polar",
     POINTWISE = as_aten_pointwise},
    {"__lshift__.Scalar __lshift__.Tensor __rshift__.Scalar __rshift__.Tensor "
     "bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar bitwise_right_shift.Tensor "
     "bitwise_right_shift.Tensor_Scalar",
     POINTWISE = as_aten_pointwise},
    {"copy", POINTWISE = as_aten_pointwise, .linear = "1", .unread = "0"},
    {"expand_as", POINTWISE = as_aten_pointwise, .linear = "0", .unread = "1"},
    {"zeros_like ones_like full_like empty_like zero fill.Scalar", POINTWISE = as_aten_pointwise,
     .unread = "0"},
    // The mask depends on global indices, so rows and columns stay whole.
    {"tril triu", "... _ _ -> ... _ _", .linear = "0"},
    {0},
};
