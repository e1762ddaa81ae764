// Ops that make a tensor from nothing. Each rank makes only its own part.

#include "dialect/aten/op.h"

static bool filled(AsAtenOp *op) {
  const AsShape *shape = as_aten_result_shape(op);
  for (int dim = 0; dim < shape->rank; dim++)
    as_rule_place(op->rule, as_rule_add_factor(op->rule, shape->sizes[dim]),
                  op->rule->operand_count, dim, 1);
  return true;
}

// Operand `lender` gives only its type, so gathering it would be a waste. Either it splits and the
// result does not, or the reverse, or both split on the leading digit that their sizes share.
static bool lent_by(AsAtenOp *op, int lender) {
  AsRule *rule = op->rule;
  if (rule->operand_count != lender + 1 || rule->result_count != 1)
    return false;
  const AsShape *shape = as_aten_result_shape(op), *lent = as_aten_shape(op, lender);
  AsRule *both = as_rule_add_alternative(rule);
  for (int dim = 0; dim < shape->rank; dim++) {
    int at = dim + lent->rank - shape->rank;
    int64_t shared =
        at < 0 || shape->sizes[dim] == 0 ? 1 : as_gcd(shape->sizes[dim], lent->sizes[at]);
    int alone = as_rule_add_factor(rule, shape->sizes[dim]);
    int paired = as_rule_add_factor(both, shared > 1 ? shared : shape->sizes[dim]);
    both->factors[paired].passive = true;
    if (shared > 1)
      as_rule_place(both, paired, lender, at, 1);
    for (int tensor = 0; tensor <= rule->operand_count; tensor++) {
      if (tensor == lender)
        continue;
      if (as_aten_shape(op, tensor)->rank != shape->rank ||
          as_aten_shape(op, tensor)->sizes[dim] != shape->sizes[dim])
        return false;
      as_rule_place(rule, alone, tensor, dim, 1);
      as_rule_place(both, paired, tensor, dim, 1);
    }
  }
  for (int dim = 0; dim < lent->rank; dim++) {
    int factor = as_rule_add_factor(rule, lent->sizes[dim]);
    rule->factors[factor].complete = 1;
    as_rule_place(rule, factor, lender, dim, 1);
  }
  return true;
}

static bool filled_like(AsAtenOp *op) {
  return lent_by(op, 0);
}

static bool type_as(AsAtenOp *op) {
  return lent_by(op, 1);
}

static void place_on_device(AsAtenCall *call) {
  const AsLocal *local = call->local;
  as_aten_call_set(call, "device",
                   mlirFlatSymbolRefAttrGet(local->program->builder.context, as_ref("device")));
  as_aten_call_set(call, "dtype",
                   mlirTypeAttrGet(mlirShapedTypeGetElementType(local->result_types[0])));
}

static void localize_filled(AsAtenCall *call) {
  as_aten_call_set(call, "size",
                   as_aten_call_sizes(call, call->local->strategy.rule->operand_count));
  place_on_device(call);
}

// Nothing in a per-rank program depends on strides.
static void localize_strided(AsAtenCall *call) {
  as_aten_call_become(call, "aten.empty.memory_format", 0);
  localize_filled(call);
}

static bool is_integer_or_absent(MlirAttribute attribute) {
  return mlirAttributeIsNull(attribute) || mlirAttributeIsAInteger(attribute);
}

// A range of floats rounds in a way that depends on where it starts, so it stays whole.
static bool arange(AsAtenOp *op) {
  const AsShape *shape = as_aten_result_shape(op);
  if (op->rule->operand_count != 0 || shape->rank != 1)
    return false;
  if ((shape->dtype == AS_I64 || shape->dtype == AS_I32) &&
      is_integer_or_absent(as_op_get(op->op, "start")) &&
      is_integer_or_absent(as_op_get(op->op, "step")) && filled(op)) {
    op->rule->factors[0].contiguous = true;
    op->rule->factors[0].scratch = 1;
  }
  return true;
}

static void apply(const AsAtenCall *call, const char *name, AsExtent other) {
  AsAtenCall next = as_aten_call_on(call, name, call->local->results[0]);
  as_aten_call_set(&next, "other", as_aten_call_extent(&next, other));
  as_aten_call_finish(&next);
}

static void localize_arange(AsAtenCall *call) {
  AsLocal *local = call->local;
  if (!as_local_is_split(local, 0, 0)) {
    place_on_device(call);
    return;
  }
  as_aten_call_become(call, "aten.arange", 0);
  as_aten_call_set(call, "end", as_aten_call_extent(call, as_local_size(local, 0, 0)));
  place_on_device(call);
  as_aten_call_finish(call);
  apply(call, "aten.add.Scalar", as_local_offset(local, 0, 0));
  int64_t step = as_aten_integer(local->op, "step", 1),
          start = as_aten_integer(local->op, "start", 0);
  if (step != 1)
    apply(call, "aten.mul.Scalar", (AsExtent){.constant = step});
  if (start != 0)
    apply(call, "aten.add.Scalar", (AsExtent){.constant = start});
}

const AsAtenRow as_aten_constructor_rows[] = {
    {"zeros ones full empty.memory_format", .describe = filled, .localize = localize_filled,
     .takes_empty = true},
    {"rand randn randint randint.low normal.float_float", .describe = filled, .random = true,
     .localize = localize_filled, .takes_empty = true},
    {"new_ones new_full", .describe = filled_like, .unread = "0", .localize = localize_filled,
     .takes_empty = true},
    // Zeros are a partial sum of zeros, so a partial operand need not be reduced.
    {"new_zeros new_empty", .describe = filled_like, .linear = "0", .unread = "0",
     .localize = localize_filled, .takes_empty = true},
    {"empty_strided", .describe = filled, .localize = localize_strided, .takes_empty = true},
    {"new_empty_strided", .describe = filled_like, .linear = "0", .unread = "0",
     .localize = localize_strided, .takes_empty = true},
    {"type_as to.other", .describe = type_as, .linear = "0", .unread = "1", .takes_empty = true},
    {"scalar_tensor", .whole = "it has no dimensions", .localize = place_on_device},
    {"eye eye.m linspace logspace tril_indices triu_indices fft_fftfreq fft_rfftfreq hann_window "
     "hann_window.periodic hamming_window hamming_window.periodic",
     .whole = "its kernel cannot start in the middle", .localize = place_on_device},
    {"randperm", .whole = "each draw depends on the others", .random = true,
     .localize = place_on_device},
    {"arange arange.start arange.start_step", .describe = arange, .localize = localize_arange,
     .takes_empty = true},
    {0},
};
