// Drops the nodes whose results nothing needs, in one walk from the outputs. A random op stays,
// because it moves the generator on for the ones after it.

#include "passes/import/program.h"

#include <string.h>

static bool is_random(const AsPt2Node *node) {
  if (as_pt2_op_in(node->op, "dropout feature_dropout alpha_dropout feature_alpha_dropout "
                             "native_dropout")) {
    const AsPt2Arg *train = as_pt2_node_arg(node, "train");
    return !train || train->kind != AS_PT2_BOOL || train->integer;
  }
  const AsPt2Arg *dropout = as_pt2_node_arg(node, "dropout_p");
  if (!dropout) // as recurrent ops name it
    dropout = as_pt2_node_arg(node, "dropout");
  if (dropout && dropout->kind == AS_PT2_FLOAT && dropout->real > 0)
    return !strstr(node->op, "_backward");
  return as_pt2_op_in(node->op, "rand* normal normal_functional uniform bernoulli multinomial "
                                "poisson binomial exponential geometric cauchy log_normal rrelu "
                                "rrelu_with_noise_functional _standard_gamma _sample_dirichlet "
                                "_fused_dropout");
}

static bool mark_used(void *context, AsPt2Tensor **tensor) {
  (void)context;
  (*tensor)->used = true;
  return true;
}

// Tracing may describe a gradient that `output_mask` turns off, and for which kernels return None.
static void drop_masked_results(AsPt2Node *node) {
  const AsPt2Arg *mask = as_pt2_node_arg(node, "output_mask");
  if (!mask || mask->kind != AS_PT2_LIST || mask->count != node->result_count)
    return;
  node->result_count = 0;
  for (int r = 0; r < mask->count; r++)
    if (mask->items[r].kind != AS_PT2_BOOL || mask->items[r].integer || node->results[r]->used)
      node->results[node->result_count++] = node->results[r];
}

void as_pt2_remove_dead_nodes(AsPt2Program *p) {
  for (int i = 0; i < p->outputs.count; i++)
    p->outputs.items[i].tensor->used = true;
  for (int i = p->nodes.count - 1; i >= 0; i--) {
    AsPt2Node *node = p->nodes.items[i];
    drop_masked_results(node);
    bool needed = false;
    for (int r = 0; r < node->result_count; r++)
      needed |= node->results[r]->used;
    if (needed || is_random(node))
      as_pt2_visit_tensors(node->args, node->arg_count, mark_used, NULL);
    else
      p->nodes.items[i] = NULL;
  }
  int kept = 0;
  for (int i = 0; i < p->nodes.count; i++)
    if (p->nodes.items[i])
      p->nodes.items[kept++] = p->nodes.items[i];
  p->nodes.count = kept;
}
