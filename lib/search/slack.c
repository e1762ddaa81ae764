// This foresees what lib/schedule will be free to do, and errs on the side of freedom: the bound
// holds only if what it calls tight is never hidden.

#include "lib/search/slack.h"

#include "lib/schedule/splits.h"

#include <string.h>

AsPassKind as_slack_pass(const AsSlack *s, int op) {
  if (op == AS_NONE || s->space->graph->ops[op].rule->effect != AS_COMPUTES)
    return AS_IN_EITHER;
  if (op < s->turn)
    return s->movable[op] || s->ends_in_gradient[op] ? AS_IN_EITHER : AS_IN_FORWARD;
  const AsOp *late = &s->space->graph->ops[op];
  bool of_parameter = late->rule->result_count > 0 && s->of_parameter[late->first_result];
  return late->backward && !of_parameter ? AS_IN_BACKWARD : AS_IN_EITHER;
}

// Whether each operand is as large as the one result, or several together are. This must hold
// wherever its namesake in lib/schedule/traits.c does for a shard.
static bool keeps_size(const AsRule *rule) {
  if (rule->effect != AS_COMPUTES || rule->result_count != 1 || rule->operand_count == 0)
    return rule->effect != AS_COMPUTES;
  const AsShape *result = as_rule_shape(rule, rule->operand_count);
  int64_t total = 0;
  bool alike = true, joins = true;
  for (int i = 0; i < rule->operand_count; i++) {
    alike &= as_shape_elements(as_rule_shape(rule, i)) == as_shape_elements(result);
    joins &= rule->operand_count > 2 && as_rule_shape(rule, i)->rank == result->rank;
    total += joins ? as_shape_elements(as_rule_shape(rule, i)) : 0;
  }
  return alike || (joins && total == as_shape_elements(result));
}

// What a loop writes into a stack counts as a gradient: see AS_STACKED.
static bool fills_stack(const AsGraph *graph, int op) {
  return op != AS_NONE && as_loop_is_region(graph->ops[op].loop) &&
         as_rule_overwritten(graph->ops[op].rule) != AS_NONE;
}

// The ops that the scheduler may move: casts of parameters, and those that only finish a gradient.
static void find_movable_ops(AsSlack *s) {
  const AsSpace *space = s->space;
  const AsGraph *graph = space->graph;
  bool *needed =
      AS_NEW(s->space->arena, bool, graph->value_count); // for more than to finish a gradient
  for (int i = 0; i < graph->output_count; i++)
    needed[graph->outputs[i].value] |= graph->outputs[i].role != AS_GRADIENT;
  for (int index = graph->op_count - 1; index >= 0; index--) {
    const AsOp *op = &graph->ops[index];
    bool ends = op->rule->result_count > 0;
    for (int i = 0; i < op->rule->result_count; i++)
      ends &= !needed[op->first_result + i];
    s->ends_in_gradient[index] = ends;
    s->first_spare = ends ? index : s->first_spare;
    bool finishes = ends && (keeps_size(op->rule) || fills_stack(graph, index));
    s->movable[index] =
        finishes || (op->rule->result_count > 0 && s->of_parameter[op->first_result]);
    for (int i = 0; i < op->rule->operand_count; i++)
      needed[op->operands[i]] |=
          !finishes && !(op->border && fills_stack(graph, graph->values[op->operands[i]].op));
  }
}

static bool may_run_in_pieces(const AsRule *rule) {
  return rule->row_operand &&
         as_shape_rows(as_rule_shape(rule, rule->operand_count)) >= 2 * AS_LEAST_PIECE_ROWS;
}

// The edges on the way to `use` are tight if the op that ran last made its root. With no work on
// either side that could move, the scheduler leaves their collectives blocking, or splits them.
static AsEdgeKind find_kind(const AsSlack *s, const AsUse *use, int last_op) {
  const AsSpace *space = s->space;
  const AsOp *ops = space->graph->ops;
  int user = use->time - 1;
  if (last_op == AS_NONE || user >= s->first_spare ||
      space->graph->values[use->root].op != last_op ||
      use != as_space_first_use(space, use->root) || s->movable[last_op] || s->movable[user] ||
      (s->ends_in_gradient[user] && use->next == AS_NONE) || ops[user].border ||
      ops[last_op].border || ops[user].rule->effect != AS_COMPUTES ||
      ops[last_op].rule->effect != AS_COMPUTES || as_rule_may_communicate(ops[user].rule))
    return AS_EDGE_LOOSE;
  return may_run_in_pieces(ops[user].rule) || may_run_in_pieces(ops[last_op].rule) ? AS_EDGE_SPLIT
                                                                                   : AS_EDGE_TIGHT;
}

// At most one use of an op is not loose, since two reshards might overlap each other.
static void find_tight(const AsSlack *s) {
  const AsSpace *space = s->space;
  memset(s->use_kinds, AS_EDGE_LOOSE, (size_t)space->uses.count);
  memset(s->copy_kinds, AS_EDGE_LOOSE, (size_t)space->shared_copies.count);
  int last_op = AS_NONE, op = AS_NONE;
  for (int i = 0; i < space->uses.count; i++) {
    const AsUse *use = &space->uses.items[i];
    if (use->output != AS_NONE)
      continue;
    if (use->time - 1 != op) {
      op = last_op = use->time - 1;
      do
        last_op--;
      while (last_op != AS_NONE && !space->strategies[last_op]);
    }
    s->use_kinds[i] = find_kind(s, use, last_op);
    if (s->use_kinds[i] == AS_EDGE_LOOSE)
      continue;
    for (int copy = use->shared_copy; copy != AS_NONE;
         copy = space->shared_copies.items[copy].source)
      s->copy_kinds[copy] = s->use_kinds[i];
    last_op = AS_NONE;
  }
}

static bool is_yet_to_widen(const AsSlack *s, int root) {
  const AsUse *use = as_space_first_use(s->space, root);
  if (!use || use->output != AS_NONE || !s->ends_in_gradient[use->time - 1])
    return false;
  const AsOp *user = &s->space->graph->ops[use->time - 1];
  return !user->carried && as_rule_is_cast(user->rule) &&
         as_shape_bytes(as_rule_shape(user->rule, 0)) <
             as_shape_bytes(as_rule_shape(user->rule, 1));
}

AsEdgeKind as_slack_kind(const AsSlack *s, const AsUse *use, AsEdgeKind kind, bool of_gradient,
                         bool hoisted) {
  int root = use->root;
  int op = s->space->graph->values[root].op;
  bool of_parameter = s->of_parameter[root];
  if (is_yet_to_widen(s, root))
    return AS_EDGE_NARROW;
  if (of_parameter || of_gradient || (op != AS_NONE && s->ends_in_gradient[op]))
    return hoisted ? AS_EDGE_HOISTED : of_parameter ? AS_EDGE_PARAMETER : AS_EDGE_GRADIENT;
  const AsPipeline *pipeline = s->space->graph->pipeline;
  if (use->time > s->first_spare && use->backward &&
      !(pipeline && pipeline->schedule == AS_ZERO_BUBBLE))
    return AS_EDGE_COVERED;
  return kind;
}

static bool *find_parameters(const AsSpace *space) {
  const AsGraph *graph = space->graph;
  bool *found = AS_NEW(space->arena, bool, graph->value_count);
  for (int value = 0; value < graph->value_count; value++) {
    const AsOp *op = value < graph->argument_count ? NULL : &graph->ops[graph->values[value].op];
    found[value] = space->parameters[value] != AS_NONE ||
                   (op && op->rule->effect != AS_COMPUTES && op->rule->operand_count > 0 &&
                    found[op->operands[0]]);
  }
  return found;
}

AsSlack as_space_find_slack(const AsSpace *space) {
  const AsGraph *graph = space->graph;
  AsSlack slack = {space,
                   AS_NEW(space->arena, bool, graph->op_count),
                   AS_NEW(space->arena, bool, graph->op_count),
                   find_parameters(space),
                   AS_NEW(space->arena, uint8_t, space->uses.count),
                   AS_NEW(space->arena, uint8_t, space->shared_copies.count),
                   as_graph_turn(graph),
                   graph->op_count};
  find_movable_ops(&slack);
  find_tight(&slack);
  return slack;
}
