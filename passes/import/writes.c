// Replaces every op that writes to a tensor by pure ones. Nodes are visited in order: each reads
// the present value of its operands, and a write gives its target a new one (see aliases.c). At
// the end, an argument whose value has changed becomes an "update" result.

#include "passes/import/aliases.h"
#include "passes/import/pure.h"

#include "lib/support/input_limits.h"

#include <string.h>

static const char functional_hint[] =
    "have PyTorch remove the writes first, with program.run_decompositions()";

static bool refuse_write(AsPt2Program *p, const AsPt2Node *node) {
  return as_pt2_refuse(p, functional_hint, "%s writes to its arguments in an unsupported way",
                       node->op);
}

static void keep(AsPt2Program *p, AsPt2Node *node) {
  *AS_PUSH(&p->arena, &p->nodes) = node;
}

// An op such as `squeeze_` changes no element: it is a view that takes over from its base.
static bool rewrite_reshaping(AsPt2Program *p, AsPt2Node *node, const AsPt2Arg *traced) {
  for (int i = 0; i < p->inputs.count; i++)
    if (p->inputs.items[i].tensor == traced[0].tensor)
      return as_pt2_error(p, "%s changes the shape of the argument '%s'", node->op,
                          p->inputs.items[i].name);
  node->op = as_pt2_pure_of_in_place(p, node->op);
  keep(p, node);
  as_pt2_alias_record(p, node, traced);
  as_pt2_alias_retire(p, traced[0].tensor);
  return true;
}

static bool rewrite_in_place(AsPt2Program *p, AsPt2Node *node, const AsPt2Arg *traced) {
  const char *op = as_pt2_pure_of_in_place(p, node->op);
  if (!op || node->result_count != 1 || node->arg_count == 0 || !as_pt2_is_tensor(traced))
    return refuse_write(p, node);
  if (as_pt2_op_in(node->op, "squeeze_ unsqueeze_ t_ transpose_ swapaxes_ swapdims_"))
    return rewrite_reshaping(p, node, traced);
  AsPt2Tensor *target = traced[0].tensor, *result = node->results[0];
  if (!as_pt2_same_shape(target, result) || target->dtype != result->dtype)
    return as_pt2_error(p, "%s returns another type than that of its target", node->op);
  as_pt2_alias_join(p, result, target);
  if (as_pt2_op_in(node->op, "detach_ requires_grad_"))
    return true;
  if (strcmp(op, "aten.bernoulli.p") == 0 && node->arg_count == 1) { // this form has no default
    AsPt2Arg args[] = {node->args[0], {.name = "p", .kind = AS_PT2_FLOAT, .real = 0.5}};
    node->arg_count = AS_COUNT(args);
    node->args = as_arena_copy(&p->arena, args, AS_COUNT(args), sizeof *args);
  }
  AsPt2Tensor type = *target;
  type.dtype = as_pt2_pure_dtype(op, node);
  AsPt2Tensor *value = as_pt2_append(p, op, node->origin, &type, node->args, node->arg_count);
  return as_pt2_alias_write(p, target, as_pt2_append_cast(p, value, target->dtype, node->origin),
                            node->origin);
}

static bool rewrite_destination(AsPt2Program *p, AsPt2Node *node, const AsPt2Arg *traced) {
  int last = node->arg_count - 1;
  if (node->result_count != 1 || !as_pt2_is_tensor(&traced[last]) ||
      strcmp(traced[last].name, "out") != 0)
    return refuse_write(p, node);
  AsPt2Tensor *target = traced[last].tensor, *result = node->results[0];
  if (!as_pt2_same_shape(target, result) || target->dtype != result->dtype)
    return as_pt2_refuse(p, "give `out` the shape of the result", "%s resizes its destination",
                         node->op);
  AsPt2Tensor type = *target;
  const char *op = as_pt2_pure_of_destination(p, node, &type.dtype);
  if (!op)
    return refuse_write(p, node);
  as_pt2_alias_join(p, result, target);
  AsPt2Tensor *value = as_pt2_append(p, op, node->origin, &type, node->args, last);
  return as_pt2_alias_write(p, target, as_pt2_append_cast(p, value, target->dtype, node->origin),
                            node->origin);
}

// The functional form returns the output, the batch's two statistics and the two running ones.
static bool rewrite_batch_norm(AsPt2Program *p, AsPt2Node *node, const AsPt2Arg *traced) {
  enum { MEAN = 3, VARIANCE = 4, ARGS = 8, RESULTS = 5 };
  if (!as_pt2_op_in(node->op, "batch_norm native_batch_norm _native_batch_norm_legit") ||
      node->arg_count < ARGS || !as_pt2_is_tensor(&traced[MEAN]) ||
      !as_pt2_is_tensor(&traced[VARIANCE]) || node->result_count == 0 || node->result_count > MEAN)
    return refuse_write(p, node);
  AsPt2Tensor **results = AS_NEW(&p->arena, AsPt2Tensor *, RESULTS);
  for (int r = 0; r < RESULTS; r++)
    results[r] = r < node->result_count ? node->results[r]
                                        : as_pt2_tensor_like(p, traced[AS_MAX(r, MEAN)].tensor);
  node->op = "aten._native_batch_norm_legit_functional";
  node->arg_count = ARGS;
  node->results = results;
  node->result_count = RESULTS;
  keep(p, node);
  return as_pt2_alias_write(p, traced[MEAN].tensor, results[MEAN], node->origin) &&
         as_pt2_alias_write(p, traced[VARIANCE].tensor, results[VARIANCE], node->origin);
}

// Returns a copy of the arguments with the present value of each tensor, or NULL after an error.
static AsPt2Arg *read_args(AsPt2Program *p, const AsPt2Arg *traced, int count) {
  AsPt2Arg *args = as_arena_copy(&p->arena, traced, count, sizeof *args);
  for (AsPt2Arg *arg = args; arg < args + count; arg++) {
    if (arg->kind == AS_PT2_TENSOR)
      arg->tensor = as_pt2_alias_read(p, arg->tensor);
    else if (arg->kind == AS_PT2_LIST)
      arg->items = read_args(p, arg->items, arg->count);
    if (p->failed)
      return NULL;
  }
  return args;
}

static bool rewrite_node(AsPt2Program *p, AsPt2Node *node) {
  as_pt2_set_subject(p, "node", node->origin.name);
  if (p->nodes.count >= AS_MAX_OPS)
    return as_pt2_error(p, "without its writes, the graph is over the limit of %d ops", AS_MAX_OPS);
  const AsPt2Arg *traced = node->args;
  node->args = read_args(p, traced, node->arg_count);
  if (!node->args)
    return false;
  if (as_pt2_is_in_place(node->op))
    return rewrite_in_place(p, node, traced);
  if (as_pt2_has_destination(node))
    return rewrite_destination(p, node, traced);
  if (as_pt2_writes_state(node))
    return rewrite_batch_norm(p, node, traced);
  if (node->result_count == 0)
    return as_pt2_refuse(p, functional_hint,
                         "%s returns no tensor, so it must have an effect that is not supported",
                         node->op);
  keep(p, node);
  as_pt2_alias_record(p, node, traced);
  return true;
}

static bool overlaps_itself(const AsPt2Tensor *tensor) {
  for (int d = 0; d < tensor->rank; d++)
    if (tensor->strides[d] == 0 && tensor->sizes[d] > 1)
      return true;
  return false;
}

static bool read_final_values(AsPt2Program *p) {
  bool *has_update = AS_NEW(&p->arena, bool, p->inputs.count);
  as_pt2_set_subject(p, "the graph's", "outputs");
  for (int i = 0; i < p->outputs.count; i++) {
    AsPt2Output *output = &p->outputs.items[i];
    output->tensor = as_pt2_alias_read(p, output->tensor);
    if (!output->tensor)
      return false;
    if (strcmp(output->role, "update") == 0)
      has_update[output->of] = true;
  }
  for (int i = 0; i < p->inputs.count; i++) {
    const AsPt2Input *input = &p->inputs.items[i];
    if (!as_pt2_alias_was_written(input->tensor))
      continue;
    as_pt2_set_subject(p, input->role, input->name);
    if (input->shares_storage || overlaps_itself(input->tensor))
      return as_pt2_error(p, "it is written to, but its memory is shared");
    if (has_update[i])
      return as_pt2_error(p, "it is written to, and also has a new value among the outputs");
    AsPt2Tensor *value = as_pt2_alias_read(p, input->tensor);
    if (!value)
      return false;
    *AS_PUSH(&p->arena, &p->outputs) =
        (AsPt2Output){.role = "update", .tensor = value, .of = i, .output_index = -1};
  }
  return true;
}

bool as_pt2_remove_writes(AsPt2Program *p) {
  AsPt2Nodes traced = p->nodes;
  bool any = false;
  for (int i = 0; !any && i < traced.count; i++)
    any = as_pt2_may_write(traced.items[i]);
  if (!any)
    return true;
  p->nodes = (AsPt2Nodes){0};
  for (int i = 0; i < traced.count; i++)
    if (!rewrite_node(p, traced.items[i]))
      return false;
  return read_final_values(p);
}
