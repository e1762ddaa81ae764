// Recurrent layers and their cells. Each step needs all of the last, so only the batch splits.

#include "dialect/aten/op.h"

// The states are the argument `hx`, a tensor or a list, and every result but a layer's first.
static bool bind_batch(AsAtenOp *op, int sequence_dim, int state_dim) {
  AsRule *rule = op->rule;
  MlirAttribute states = as_op_get(op->op, "hx");
  int positional = as_aten_positional_count(op->op);
  if (positional == 0 || as_aten_shape(op, 0)->rank != state_dim + 2)
    return false;
  const AsShape *input = as_aten_shape(op, 0);
  int batch = as_rule_add_factor(rule, input->sizes[sequence_dim]);
  bool ok = as_rule_bind(rule, batch, 0, sequence_dim) &&
            (positional < 2 || as_rule_bind(rule, batch, 1, state_dim));
  for (int i = 0; i < as_attribute_count(states); i++) {
    int state = as_aten_reference(mlirArrayAttrGetElement(states, i));
    ok = ok && state >= 0 && as_rule_bind(rule, batch, state, state_dim);
  }
  for (int i = 0; i < rule->result_count; i++)
    ok = ok && as_rule_bind(rule, batch, rule->operand_count + i, i ? state_dim : sequence_dim);

  // Each weight meets each step of each sample.
  double steps = (double)input->sizes[0] * (double)(state_dim ? input->sizes[1] : 1);
  for (int i = 1 + AS_MAX(as_attribute_count(states), 1); i < rule->operand_count; i++)
    rule->flops += 2 * steps * (double)as_shape_elements(as_aten_shape(op, i));
  return ok;
}

static bool layer(AsAtenOp *op) {
  op->rule->random = as_aten_integer(op->op, "train", false) &&
                     as_attribute_real(as_op_get(op->op, "dropout"), 0) != 0;
  return bind_batch(op, !as_aten_integer(op->op, "batch_first", false), 1);
}

static bool cell(AsAtenOp *op) {
  return bind_batch(op, 0, 0);
}

const AsAtenRow as_aten_recurrent_rows[] = {
    {"lstm.input gru.input rnn_tanh.input rnn_relu.input", .describe = layer},
    {"lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell", .describe = cell},
    {0},
};
