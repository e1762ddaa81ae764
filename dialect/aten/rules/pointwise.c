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

// There is one slope, or one for each channel.
static bool prelu(AsAtenOp *op) {
  AsRule *rule = op->rule;
  const AsShape *shape = as_aten_result_shape(op);
  bool ok = rule->operand_count == 2 && as_aten_shape(op, 1)->rank <= 1;
  for (int dim = 0; ok && dim < shape->rank; dim++) {
    int factor = as_rule_add_factor(rule, shape->sizes[dim]);
    ok = as_rule_bind(rule, factor, 0, dim) && as_rule_bind(rule, factor, 2, dim) &&
         (dim != 1 || as_rule_bind(rule, factor, 1, as_aten_shape(op, 1)->rank - 1));
  }
  return ok;
}

// The CPU's kernels pass a buffer from one to the other. In a trace on CUDA it is empty.
static bool log_sigmoid(AsAtenOp *op) {
  int last = as_rule_tensor_count(op->rule) - 1;
  op->rule->tensors[last].complete = as_shape_elements(as_aten_shape(op, last)) == 0;
  return as_aten_align(op, as_aten_result_shape(op), 0, 0);
}

static void localize_log_sigmoid(AsAtenCall *call) {
  call->name = AS_ATEN_LOCAL "log_sigmoid_forward";
  as_aten_call_set(call, "buffer_shape",
                   as_aten_call_sizes(call, as_rule_tensor_count(call->local->strategy.rule) - 1));
}

#define POINTWISE .takes_empty = true, .describe

const AsAtenRow as_aten_pointwise_rows[] = {
    {"add.Tensor sub.Tensor subtract.Tensor", POINTWISE = sum, .linear = "01", .additive = true},
    {"mul.Tensor multiply.Tensor", POINTWISE = as_aten_pointwise, .linear = "01"},
    {"div.Tensor div.Scalar divide.Tensor divide.Scalar true_divide.Scalar", POINTWISE = quotient,
     .linear = "0"},
    {"mul.Scalar neg clone contiguous lift_fresh_copy _to_copy positive negative multiply.Scalar "
     "_lazy_clone resolve_conj resolve_neg",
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
    {"absolute arccos arccosh arcsin arcsinh arctan arctan2 arctanh fix subtract.Scalar "
     "divide.Tensor_mode divide.Scalar_mode floor_divide.Scalar float_power.Scalar "
     "float_power.Tensor_Scalar float_power.Tensor_Tensor frexp.Tensor greater.Scalar "
     "greater.Tensor "
     "greater_equal.Scalar greater_equal.Tensor less.Scalar less.Tensor less_equal.Scalar "
     "less_equal.Tensor not_equal.Scalar not_equal.Tensor bitwise_and.Scalar_Tensor "
     "bitwise_or.Scalar_Tensor bitwise_xor.Scalar_Tensor bitwise_left_shift.Scalar_Tensor "
     "bitwise_right_shift.Scalar_Tensor",
     POINTWISE = as_aten_pointwise},
    {"real imag isreal conj _conj conj_physical _conj_physical", POINTWISE = as_aten_pointwise},
    {"igamma igammac mvlgamma polygamma special_digamma special_erf special_erfc special_erfinv "
     "special_exp2 special_expm1 special_gammainc special_gammaincc special_gammaln special_i0 "
     "special_log1p special_logit special_multigammaln special_polygamma special_psi special_round "
     "special_sinc special_xlogy special_zeta special_airy_ai special_bessel_j0 special_bessel_j1 "
     "special_bessel_y0 special_bessel_y1 special_modified_bessel_i0 special_modified_bessel_i1 "
     "special_modified_bessel_k0 special_modified_bessel_k1 special_spherical_bessel_j0",
     POINTWISE = as_aten_pointwise},
    {"_prelu_kernel_backward rrelu_with_noise_backward infinitely_differentiable_gelu_backward",
     POINTWISE = as_aten_pointwise},
    {"prelu", POINTWISE = prelu},
    {"log_sigmoid_forward", POINTWISE = log_sigmoid, .localize = localize_log_sigmoid},
    {"log_sigmoid_backward", POINTWISE = log_sigmoid, .kernel = "log_sigmoid_backward"},
    {"broadcast_tensors", POINTWISE = as_aten_pointwise, .returns_list = true},
    {"copy", POINTWISE = as_aten_pointwise, .linear = "1", .unread = "0"},
    {"expand_as", POINTWISE = as_aten_pointwise, .linear = "0", .unread = "1"},
    {"zeros_like ones_like full_like empty_like zero fill.Scalar", POINTWISE = as_aten_pointwise,
     .unread = "0"},
    // The mask depends on global indices, so rows and columns stay whole.
    {"tril triu", "... _ _ -> ... _ _", .linear = "0"},
    {0},
};
