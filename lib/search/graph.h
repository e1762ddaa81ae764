// A model as the planner sees it: shapes and rules, with no op names.

#pragma once

#include "lib/cost/program.h"
#include "lib/cost/strategy.h"
#include "lib/sharding/roles.h"
#include "lib/sharding/tag.h"

typedef struct {
  AsLayouts *layouts; // and so its shape
  int op;             // that defines it; AS_NONE for an argument
  int pin;            // the layout that it must be stored in, or AS_NONE
  // If its rows are tokens sorted by expert, or it says how: 1 + the value that counts those; else
  // 0. Its ranks' rows then mean something only as they lie, so it cannot be resharded.
  int tally;
} AsValue;

typedef struct {
  const AsRule *rule; // the same for ops that are alike
  const int *operands;
  int first_result;                   // its results are consecutive values
  bool backward, recomputes, carried; // as in AsProgramOp
  bool no_rule;                       // so it may have side effects
  AsBorder border;
  // Of a send or a receive: the first op on its channel, whose strategy it shares. Of an entry: the
  // last yield.
  int partner;
  AsLoop loop;
  int to_stage; // if its rule sends
  AsTag tag;
  int scope; // a number for the module that the tag is on
} AsOp;

typedef struct {
  AsArgumentRole role;
  AsOptimizers optimizers; // none unless it has a gradient
  bool held_whole;         // by the caller, beside its shard
  const void *unit;        // see AsProgramArgument
  AsTag tag;
  int scope;
  int stage; // as in AsLoop
} AsArgument;

typedef struct {
  int value;
  AsResultRole role;
  int argument; // that it is placed like unless pinned, or AS_NONE
  int pin;
} AsOutput;

// Argument i is value i. Ops are in the order that they run.
typedef struct {
  AsMachine *machine;
  int argument_count, value_count, op_count, output_count;
  AsArgument *arguments;
  AsValue *values;
  AsOp *ops;
  AsOutput *outputs;
  bool accumulates;     // see AsProgram
  bool even_ends;       // unless pinned, arguments and outputs are cut evenly
  AsAxes local_axes;    // each rank on these runs the whole graph, on a batch of its own
  AsPipeline *pipeline; // NULL unless it has been cut into stages
} AsGraph;

// The stage that a value is in, as in AsLoop.
static inline int as_graph_stage(const AsGraph *graph, int value) {
  if (graph->values[value].op == AS_NONE)
    return graph->arguments[value].stage;
  const AsOp *op = &graph->ops[graph->values[value].op];
  return op->rule->sends ? op->to_stage : op->loop.stage;
}

// The time at which the forward pass ends: the count of the ops before the first backward one.
static inline int as_graph_turn(const AsGraph *graph) {
  int turn = 0;
  while (turn < graph->op_count && !graph->ops[turn].backward)
    turn++;
  return turn;
}

static inline bool as_graph_has_loop(const AsGraph *graph) {
  for (int i = 0; i < graph->op_count; i++)
    if (graph->ops[i].loop.number)
      return true;
  return false;
}

static inline int as_op_end_of_results(const AsOp *op) {
  return op->first_result + op->rule->result_count;
}

// The value that is tensor number `tensor` of the op's rule.
static inline int as_op_value(const AsOp *op, int tensor) {
  int operand_count = op->rule->operand_count;
  return tensor < operand_count ? op->operands[tensor] : op->first_result + tensor - operand_count;
}

// Whether the op only changes the element type of its one operand.
static inline bool as_rule_is_cast(const AsRule *rule) {
  return rule->operand_count == 1 && rule->result_count == 1 && rule->tensors[0].linear &&
         as_rule_shape(rule, 0)->dtype != as_rule_shape(rule, 1)->dtype &&
         as_shape_elements(as_rule_shape(rule, 0)) == as_shape_elements(as_rule_shape(rule, 1));
}

// Whether the op takes a part of its first operand at indices that its other operands give, as a
// scan takes a layer of its weights.
static inline bool as_op_takes_layer(const AsOp *op) {
  const AsRule *rule = op->rule;
  if (!as_loop_is_region(op->loop) || rule->operand_count < 2 || rule->result_count != 1)
    return false;
  for (int i = 1; i < rule->operand_count; i++)
    if (as_rule_shape(rule, i)->rank > 0)
      return false;
  const AsShape *stack = as_rule_shape(rule, 0), *layer = as_rule_shape(rule, rule->operand_count);
  return rule->tensors[0].linear && (rule->effect == AS_ALIASES || rule->tensors[0].unread) &&
         as_shape_elements(layer) < as_shape_elements(stack);
}

// The operand that the op's result is, but for a part that it writes in place; or AS_NONE.
static inline int as_rule_overwritten(const AsRule *rule) {
  if (rule->result_count != 1 || rule->effect != AS_COMPUTES)
    return AS_NONE;
  const AsRuleTensor *result = &rule->tensors[rule->operand_count];
  for (int i = 0; result->unread && result->shape.rank > 0 && i < rule->operand_count; i++)
    if (rule->tensors[i].unread && as_shape_same_sizes(as_rule_shape(rule, i), &result->shape))
      return i;
  return AS_NONE;
}

// Whether the op has the strategy of an earlier one on its channel.
static inline bool as_op_follows(const AsGraph *graph, int index) {
  const AsOp *op = &graph->ops[index];
  return (op->border == AS_SENDS || op->border == AS_RECEIVES) && op->partner != index;
}

// For each op, the spans of each factor of its rules, as `as_strategies_list` takes them. Equal
// sets of spans are the same pointer.
const AsSpans ***as_graph_spread_spans(const AsGraph *graph, AsArena *arena);

// For each value, the layout with owners that a pin asks of it, directly or through views, casts
// and sums of gradients; else 0. The search gives a tensor an owner only there.
const int *as_graph_spread_owners(const AsGraph *graph, AsArena *arena);

// The mesh axes that the search splits like the axis outside them. None on up to three axes.
AsAxes as_graph_tie_axes(const AsGraph *graph);
