// Which ops pass on a factor that their operands have been scaled by. Rules say less: a partial sum
// must also survive rounding and infinities, and is only worth passing through some ops.

#include "dialect/aten/microbatch/microbatch.h"

static bool is_zero_attribute(MlirOperation op, const char *name) {
  return as_attribute_real(as_op_get(op, name), 1) == 0;
}

bool as_aten_is_zero(MlirValue value) {
  MlirOperation op = as_value_op(value);
  return as_aten_is_among(op, "zeros new_zeros zeros_like zero") ||
         (as_aten_is_among(op, "scalar_tensor") && is_zero_attribute(op, "s")) ||
         (as_aten_is_among(op, "full new_full full_like") && is_zero_attribute(op, "fill_value"));
}

// A function of PyTorch's backward pass takes the gradient first.
static bool is_backward_kernel(MlirOperation op) {
  MlirStringRef name = as_op_name(op);
  return as_ref_starts(name, "aten.") &&
         memmem(name.data, name.length, "_backward", strlen("_backward"));
}

// Whether the op adds this operand's elements to the others', or picks among them.
static bool is_term(MlirOperation op, const AsRule *rule, int operand) {
  if (as_aten_is_among(op, "where.self"))
    return operand > 0;
  if (as_aten_is_among(op, "masked_fill.Tensor"))
    return operand != 1;
  if (as_aten_is_among(op, "scatter.src scatter_add index_put _unsafe_index_put index_add "
                           "index_copy"))
    return as_dtypes[as_rule_shape(rule, operand)->dtype].is_float;
  return rule->additive && rule->tensors[operand].linear;
}

static bool is_factor(MlirOperation op, const AsRule *rule, int operand) {
  if (operand == 0 && (is_backward_kernel(op) || as_aten_is_among(op, "div.Tensor") ||
                       (as_aten_is_among(op, "masked_fill.Scalar scatter.value") &&
                        is_zero_attribute(op, "value")) ||
                       (as_aten_is_among(op, "constant_pad_nd") &&
                        (!as_op_has(op, "value") || is_zero_attribute(op, "value")))))
    return true;
  return !rule->additive && rule->tensors[operand].linear;
}

bool as_aten_passes_scale(MlirOperation op, const AsRule *rule, const bool *scaled) {
  int terms = 0, factors = 0;
  bool has_offset = false; // a term that is neither scaled nor zero
  for (int i = 0; i < rule->operand_count; i++) {
    bool term = is_term(op, rule, i) || rule->tensors[i].once;
    if (!scaled[i])
      has_offset |= term && !as_aten_is_zero(mlirOperationGetOperand(op, i));
    else if (is_term(op, rule, i))
      terms++;
    else if (is_factor(op, rule, i))
      factors++;
    else
      return false;
  }
  return !has_offset && factors + (terms > 0) == 1;
}
