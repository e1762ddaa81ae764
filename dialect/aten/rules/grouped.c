// Grouped matrix products, as experts use them. The offsets cut one dimension into a run for each
// group. They stay whole, and a rank clamps them to its own groups and its own part of that
// dimension. Where the runs are rows or columns of the result, a rank gives zeros for the runs of
// other ranks' groups, so the result is partial.

#include "dialect/aten/op.h"

typedef struct {
  const char *notation;
  int group_tensor;        // has the groups as its first dimension
  int cut_tensor, cut_dim; // what the offsets cut
  char cut;
} Form;

static const Form *form_of(const AsRule *rule) {
  static const Form forms[2][2] = {
      {{"m k, k n, offs: _ -> g m n", 3, 0, 1, 'k'}, {"m k, g k n, offs: _ -> m n", 1, 0, 0, 'm'}},
      {{"g m k, k n, offs: _ -> m n", 0, 1, 1, 'n'}, {"g m k, g k n -> g m n"}},
  };
  return &forms[as_rule_shape(rule, 0)->rank > 2][as_rule_shape(rule, 1)->rank > 2];
}

static bool grouped_mm(AsAtenOp *op) {
  AsRule *rule = op->rule;
  if (as_aten_positional_count(op->op) < 2)
    return false;
  const Form *form = form_of(rule);
  if (rule->operand_count != (form->cut ? 3 : 2) || !as_aten_read(op, form->notation))
    return false;
  AsFactor *groups = as_aten_factor(op, 'g');
  rule->flops = 2.0 * as_aten_factor(op, 'm')->size * as_aten_factor(op, 'k')->size *
                as_aten_factor(op, 'n')->size * (form->cut ? 1 : groups->size);
  if (form->cut)
    groups->contiguous = as_aten_factor(op, form->cut)->contiguous = true;
  return true;
}

static void localize_grouped_mm(AsAtenCall *call) {
  const Form *form = form_of(call->local->strategy.rule);
  if (!form->cut)
    return;
  as_aten_call_set_offset(call, "group_offset", form->group_tensor, 0);
  as_aten_call_set_size(call, "group_count", form->group_tensor, 0);
  as_aten_call_set_offset(call, "run_offset", form->cut_tensor, form->cut_dim);
}

const AsAtenRow as_aten_grouped_rows[] = {
    {"_grouped_mm", .describe = grouped_mm, .linear = "01", .localize = localize_grouped_mm,
     .kernel = "grouped_mm"},
    {0},
};
