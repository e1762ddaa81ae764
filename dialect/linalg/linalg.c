// Finds the row of an op, and has the rows of ops that work element by element.

#include "dialect/linalg/linalg.h"

#include "dialect/linalg/body.h"
#include "dialect/linalg/op.h"

bool as_linalg_is_arithmetic(MlirOperation op) {
  static const char *const prefixes[] = {"arith.",       "math.",      "complex.",   "index.",
                                         "affine.apply", "affine.min", "affine.max", "ub.poison"};
  for (int i = 0; i < AS_COUNT(prefixes); i++)
    if (as_ref_starts(as_op_name(op), prefixes[i]))
      return true;
  return false;
}

static bool has_tensor_result(MlirOperation op) {
  return mlirOperationGetNumResults(op) > 0 &&
         mlirTypeIsATensor(mlirValueGetType(mlirOperationGetResult(op, 0)));
}

// Every rank computes a scalar, from whole operands.
static bool scalar(MlirOperation op, AsRule *rule) {
  (void)op;
  for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++)
    rule->tensors[tensor].unread = rule->tensors[tensor].complete = true;
  return true;
}

static bool elementwise(MlirOperation op, AsRule *rule) {
  AsLinearity linearity = as_linalg_linearity(op);
  rule->additive = linearity == AS_LINEAR_TOGETHER;
  for (int i = 0; i < rule->operand_count; i++)
    rule->tensors[i].linear =
        rule->additive || (linearity == AS_LINEAR_IN_EACH &&
                           !as_linalg_is_infinite(mlirOperationGetOperand(op, 1 - i)));
  const AsShape *shape = as_rule_shape(rule, rule->operand_count);
  rule->flops = (double)as_shape_elements(shape);
  return as_rule_broadcast(rule, shape, 0);
}

static bool softmax(MlirOperation op, AsRule *rule) {
  const AsShape *shape = as_rule_shape(rule, 0);
  rule->tensors[1].unread = true;
  rule->flops = 5.0 * (double)as_shape_elements(shape);
  return as_rule_broadcast(rule, shape, 1u << as_attribute_integer(as_op_get(op, "dimension"), 0));
}

static const AsLinalgRow plain_rows[] = {
    {"linalg.softmax", softmax},
    {"tensor.bitcast", elementwise},
    {"tensor.extract", scalar},
    {"tensor.from_elements", scalar},
    {0},
};

static const AsLinalgRow *find_row(MlirOperation op) {
  static const AsLinalgRow scalar_row = {.describe = scalar},
                           elementwise_row = {.describe = elementwise};
  const AsLinalgRow *const tables[] = {plain_rows, as_linalg_constructor_rows,
                                       as_linalg_shape_rows};
  bool is_arithmetic = as_linalg_is_arithmetic(op);
  if (is_arithmetic && !has_tensor_result(op))
    return &scalar_row;
  for (int i = 0; i < AS_COUNT(tables); i++)
    for (const AsLinalgRow *row = tables[i]; row->name; row++)
      if (as_op_is(op, row->name))
        return row;
  return is_arithmetic ? &elementwise_row : &as_linalg_structured_row;
}

// An op that no dialect defines has not been verified, whatever its name.
static AsRuleStatus describe(MlirOperation op, AsRule *rule, AsDiag *diag) {
  (void)diag;
  return as_op_is_registered(op) && rule->result_count > 0 && find_row(op)->describe(op, rule)
             ? AS_HAS_RULE
             : AS_HAS_NO_RULE;
}

static void localize(AsLocal *local) {
  const AsLinalgRow *row = find_row(local->op);
  if (row->localize)
    row->localize(local);
  else
    as_local_clone(local);
}

static bool prepare(MlirOperation module, AsDiag *diag) {
  if (!as_linalg_inline_calls(module, diag))
    return false;
  AS_EACH_OP(op, as_op_body(module)) {
    if (!as_op_is_function(op) || as_op_has(op, AS_ATTR_PER_RANK))
      continue;
    as_linalg_separate_initial_values(op);
    if (!as_op_has(op, AS_ATTR_COST))
      as_linalg_read_sizes_early(op);
  }
  return true;
}

static bool owns(MlirStringRef op_name) {
  static const char *const dialects[] = {"linalg.",  "tensor.", "arith.",  "math.",
                                         "complex.", "index.",  "affine.", "ub."};
  for (int i = 0; i < AS_COUNT(dialects); i++)
    if (as_ref_starts(op_name, dialects[i]))
      return true;
  return as_ref_is(op_name, "shard.shard") || as_ref_is(op_name, "cf.assert"); // for their sizes
}

const AsVocabulary as_linalg_vocabulary = {owns,
                                           describe,
                                           localize,
                                           .prepare = prepare,
                                           .infer_sizes = as_linalg_infer_sizes,
                                           .fix_sizes = as_linalg_fix_sizes,
                                           .takes_scalars = true,
                                           .looks_around = true};
