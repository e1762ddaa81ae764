// Sets apart the ops on values whose sizes depend on data, and on numbers read from tensors. Each
// gets a name that has no rule, so it runs replicated. The values are typed as 0-D tensors, which
// no plan can split, and so reach their users untouched.

#include "dialect/aten/aten.h"
#include "passes/import/program.h"

#include <string.h>

static bool is_fixed(void *context, AsPt2Tensor **tensor) {
  (void)context;
  return !(*tensor)->dynamic;
}

static bool takes_dynamic(const AsPt2Node *node) {
  return !as_pt2_visit_tensors(node->args, node->arg_count, is_fixed, NULL);
}

static bool gives_dynamic(const AsPt2Node *node) {
  for (int r = 0; r < node->result_count; r++)
    if (node->results[r]->dynamic)
      return true;
  return false;
}

static void rename_node(AsPt2Program *p, AsPt2Node *node) {
  // A kernel may return other strides than tracing saw.
  if (as_pt2_op_in(node->op, "view _unsafe_view") && as_pt2_node_arg(node, "size")) {
    node->op = "aten.reshape";
    as_pt2_node_arg(node, "size")->name = "shape";
  }
  const char *name = node->op[0] == 'a' ? node->op : strchr(node->op, '.') + 1;
  bool has_overload = strchr(name, '.') != strrchr(name, '.');
  node->op =
      as_arena_format(&p->arena, AS_ATEN_DYNAMIC "%s%s", name, has_overload ? "" : ".default");
}

static bool check_inputs(AsPt2Program *p) {
  for (int i = 0; i < p->inputs.count; i++) {
    const AsPt2Input *input = &p->inputs.items[i];
    as_pt2_set_subject(p, input->role, input->name);
    if (input->tensor->dynamic && strcmp(input->role, "tangent") != 0)
      return as_pt2_refuse(p, "export it with torch.export.Dim.DYNAMIC, or with fixed sizes",
                           "it has a size for which the archive records no example");
  }
  return true;
}

bool as_pt2_mark_dynamic_nodes(AsPt2Program *p) {
  if (!check_inputs(p))
    return false;
  const char *first = NULL;
  int count = 0;
  for (int i = 0; i < p->nodes.count; i++) {
    AsPt2Node *node = p->nodes.items[i];
    if (!takes_dynamic(node) && !gives_dynamic(node))
      continue;
    if (count++ == 0)
      first = node->op;
    if (strcmp(node->op, AS_PT2_NUMBER_OP) != 0)
      rename_node(p, node);
  }
  if (count > 0) {
    as_diag_warning(p->diag, p->path,
                    "sizes or numbers that depend on data leave %d op%s replicated, from %s on",
                    count, count == 1 ? "" : "s", first);
    as_diag_hint(p->diag, "the plan counts no time or memory for them; to shard them, use "
                          "torch.where or a padded top-k");
  }
  return true;
}
