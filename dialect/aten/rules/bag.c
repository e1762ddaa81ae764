// Embedding bags, split by the table's rows, by its columns or by bags.
//
// Where a bag starts depends on data, so indices, offsets and per-sample weights stay whole, and a
// rank picks the entries that fall in its own rows and bags. A mean divides by the whole bag's
// count. For a maximum over split rows, ranks agree on the value, and then on its first entry.
//
// Three more results serve the backward op. PyTorch's kernels differ in their shapes, so the
// runtime's kernel stands in even where nothing is split, and is told the shapes that were traced.

#include "dialect/aten/op.h"

enum { SUM, MEAN, MAX };                 // PyTorch's numbers
enum { ROWS, COLUMNS, BAGS };            // factors
enum { POOLED, BAG_OF, SIZES, WINNERS }; // results

static int64_t mode_of(MlirOperation op) {
  return as_aten_integer(op, "mode", SUM);
}

static bool bind_bags(AsRule *rule, int table, int pooled) {
  const AsShape *table_shape = as_rule_shape(rule, table), *shape = as_rule_shape(rule, pooled);
  if (table_shape->rank != 2 || shape->rank != 2 || table_shape->sizes[1] != shape->sizes[1])
    return false;
  as_rule_add_factor(rule, table_shape->sizes[0]);
  as_rule_add_factor(rule, shape->sizes[1]);
  as_rule_add_factor(rule, shape->sizes[0]);
  rule->factors[ROWS].contiguous = rule->factors[BAGS].contiguous = true;
  as_rule_place(rule, ROWS, table, 0, 1);
  as_rule_place(rule, COLUMNS, table, 1, 1);
  as_rule_place(rule, BAGS, pooled, 0, 1);
  as_rule_place(rule, COLUMNS, pooled, 1, 1);
  return true;
}

static bool bind_winners(AsRule *rule, int tensor) {
  return as_rule_bind(rule, BAGS, tensor, 0) && as_rule_bind(rule, COLUMNS, tensor, 1);
}

// Each entry moves one row, which is priced as work since the table is not read whole.
static void count_work(AsRule *rule, int indices) {
  enum { FLOPS_PER_ELEMENT_MOVED = 64 };
  rule->flops = (double)FLOPS_PER_ELEMENT_MOVED * as_shape_elements(as_rule_shape(rule, indices)) *
                rule->factors[COLUMNS].size;
}

static bool embedding_bag(AsAtenOp *op) {
  AsRule *rule = op->rule;
  int first = rule->operand_count;
  if (as_aten_positional_count(op->op) != 3 || rule->result_count != 4 ||
      !bind_bags(rule, 0, first))
    return false;
  count_work(rule, 1);
  bool is_max = mode_of(op->op) == MAX;
  for (int result = is_max ? POOLED : BAG_OF; result <= WINNERS; result++)
    rule->tensors[first + result].complete = true;
  if (!is_max)
    return true;
  rule->factors[ROWS].scratch = 3;
  as_rule_add_collective(rule,
                         (AsRuleCollective){AS_ALL_REDUCE, 1u << ROWS, 2,
                                            as_shape_bytes(as_aten_shape(op, first + WINNERS))});
  return bind_winners(rule, first + WINNERS);
}

// Passes what tells a kernel which entries are this rank's.
static void locate(AsAtenCall *call, int table, int pooled) {
  as_aten_call_set_integer(call, "padding_idx",
                           as_aten_integer(call->local->op, "padding_idx", -1));
  as_aten_call_set_offset(call, "row_offset", table, 0);
  as_aten_call_set_offset(call, "bag_offset", pooled, 0);
}

static AsAtenCall lookup(const AsAtenCall *call, const char *kernel) {
  AsAtenCall other = as_aten_call_of(call->local, call->row);
  int pooled = call->local->strategy.rule->operand_count;
  as_aten_call_become(&other, kernel, 3);
  locate(&other, 0, pooled);
  as_aten_call_set_size(&other, "bag_count", pooled, 0);
  return other;
}

static void localize_embedding_bag(AsAtenCall *call) {
  AsLocal *local = call->local;
  int first = local->strategy.rule->operand_count;
  AsAxes row_axes = as_local_axes(local, 0, 1);
  *call = lookup(call, AS_ATEN_LOCAL "bags");
  if (mode_of(local->op) == MAX && row_axes) {
    AsAtenCall top = lookup(call, AS_ATEN_LOCAL "bags_max");
    MlirValue peak =
        as_aten_call_combine(&top, (AsAtenStatistic){first, 0, AS_REDUCE_MAX, row_axes});
    AsAtenCall entry = lookup(call, AS_ATEN_LOCAL "bags_first_max");
    as_aten_call_set_tensor(&entry, "peak", peak);
    as_aten_call_set_tensor(call, "peak", peak);
    as_aten_call_set_tensor(
        call, "first",
        as_aten_call_combine(&entry, (AsAtenStatistic){first, 0, AS_REDUCE_MIN, row_axes, true}));
  }
  as_aten_call_set_integer(call, "mode", mode_of(local->op));
  as_aten_call_pass(call, "per_sample_weights", as_aten_named(local->op, "per_sample_weights"));
  MlirAttribute shapes[] = {as_aten_call_sizes(call, first + BAG_OF),
                            as_aten_call_sizes(call, first + SIZES),
                            as_aten_call_sizes(call, first + WINNERS)};
  as_aten_call_set(call, "shapes",
                   mlirArrayAttrGet(local->program->builder.context, AS_COUNT(shapes), shapes));
}

// Scaling by frequency needs counts over all the bags.
static bool embedding_bag_backward(AsAtenOp *op) {
  AsRule *rule = op->rule;
  if (as_aten_positional_count(op->op) != 6 || as_aten_integer(op->op, "sparse", false) ||
      as_aten_integer(op->op, "scale_grad_by_freq", false) ||
      !bind_bags(rule, rule->operand_count, 0))
    return false;
  count_work(rule, 1);
  return mode_of(op->op) != MAX || bind_winners(rule, 5);
}

static void localize_embedding_bag_backward(AsAtenCall *call) {
  AsLocal *local = call->local;
  int table = local->strategy.rule->operand_count;
  as_aten_call_become(call, AS_ATEN_LOCAL "bags_backward", 3);
  locate(call, table, 0);
  as_aten_call_set_size(call, "row_count", table, 0);
  as_aten_call_set_integer(call, "mode", mode_of(local->op));
  as_aten_call_pass(call, "winners", 5);
  as_aten_call_pass(call, "per_sample_weights", as_aten_named(local->op, "per_sample_weights"));
}

static bool weights_backward(AsAtenOp *op) {
  return as_aten_positional_count(op->op) == 5 && bind_bags(op->rule, 1, 0);
}

static void localize_weights_backward(AsAtenCall *call) {
  as_aten_call_become(call, AS_ATEN_LOCAL "bags_weights_backward", 4);
  locate(call, 1, 0);
}

const AsAtenRow as_aten_bag_rows[] = {
    {"embedding_bag embedding_bag.padding_idx _embedding_bag _embedding_bag_forward_only",
     .describe = embedding_bag, .unread = "0", .localize = localize_embedding_bag,
     .takes_empty = true},
    {"_embedding_bag_backward", .describe = embedding_bag_backward, .linear = "0",
     .localize = localize_embedding_bag_backward},
    {"_embedding_bag_per_sample_weights_backward", .describe = weights_backward, .linear = "01",
     .unread = "1", .localize = localize_weights_backward},
    {0},
};
