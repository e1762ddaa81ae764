// Decides which results of an op share memory with an operand, and how. Most views are known by
// name. For the ops that copy only when they must, the traced strides show which they did.

#include "passes/import/aliases.h"

#include "lib/support/input_limits.h"
#include "passes/import/sizes.h"

#include <string.h>

// Drops dimensions of size 1, and merges neighbours that step through memory as one dimension.
// Writes the size and the stride of each run, innermost first, and returns how many numbers that
// is.
static int list_runs(const AsPt2Tensor *tensor, uint64_t runs[2 * AS_MAX_DIMS]) {
  int count = 0;
  for (int d = tensor->rank - 1; d >= 0; d--) {
    uint64_t size = tensor->sizes[d], stride = tensor->strides[d];
    if (size == 1)
      continue;
    if (count && stride == runs[count - 2] * runs[count - 1]) {
      runs[count - 2] *= size;
    } else {
      runs[count++] = size;
      runs[count++] = stride;
    }
  }
  return count;
}

// Whether the two visit the same offsets in the same order. An op that returns a view when it can
// and a copy otherwise, such as reshape or contiguous, has copied exactly when they do not.
static bool same_walk(const AsPt2Tensor *a, const AsPt2Tensor *b) {
  uint64_t a_runs[2 * AS_MAX_DIMS], b_runs[2 * AS_MAX_DIMS];
  int count = list_runs(a, a_runs);
  return count == list_runs(b, b_runs) && memcmp(a_runs, b_runs, count * sizeof *a_runs) == 0;
}

static bool is_true(const AsPt2Node *node, const char *name) {
  const AsPt2Arg *arg = as_pt2_node_arg(node, name);
  return arg && arg->kind == AS_PT2_BOOL && arg->integer;
}

static bool same_device(const AsJson *a, const AsJson *b) {
  const AsJson *a_type = as_json_get(a, "type"), *b_type = as_json_get(b, "type");
  const AsJson *a_index = as_json_get(a, "index"), *b_index = as_json_get(b, "index");
  if (as_json_is(a_type, AS_JSON_STRING) && as_json_is(b_type, AS_JSON_STRING) &&
      strcmp(a_type->string, b_type->string) != 0)
    return false;
  return !as_json_is(a_index, AS_JSON_INTEGER) || !as_json_is(b_index, AS_JSON_INTEGER) ||
         a_index->integer == b_index->integer;
}

static AsViewKind conversion_kind(const AsPt2Node *node, const AsPt2Tensor *base,
                                  const AsPt2Tensor *result) {
  if (is_true(node, "copy") || base->dtype != result->dtype || !same_walk(base, result) ||
      !same_device(base->device, result->device))
    return AS_VIEW_NONE;
  // Given a memory format, `to` guesses the present one, and dimensions of size 1 can mislead it.
  const AsPt2Arg *format = as_pt2_node_arg(node, "memory_format");
  if (format && format->kind == AS_PT2_SYMBOL && strcmp(format->string, "preserve_format") != 0)
    for (int d = 0; d < base->rank; d++)
      if (base->sizes[d] == 1)
        return AS_VIEW_UNSURE;
  return AS_VIEW_SAME;
}

static AsViewKind dropout_kind(const AsPt2Node *node) {
  const AsPt2Arg *p = as_pt2_node_arg(node, "p");
  bool never = p && (p->kind == AS_PT2_FLOAT ? p->real == 0 : p->integer == 0);
  return never || !is_true(node, "train") ? AS_VIEW_SAME : AS_VIEW_NONE;
}

static AsViewKind view_kind(const AsPt2Node *node, const AsPt2Tensor *base,
                            const AsPt2Tensor *result) {
  static const struct {
    AsViewKind kind;
    const char *ops;
  } views[] = {
      {AS_VIEW_READ_ONLY, "view.dtype unfold view_as_real view_as_complex imag _conj _neg_view"},
      {AS_VIEW_SAME, "alias detach lift_fresh positive data"},
      {AS_VIEW_RESHAPE,
       "view view_as _unsafe_view squeeze unsqueeze unflatten atleast_1d atleast_2d "
       "atleast_3d"},
      {AS_VIEW_SWAP, "t transpose swapaxes swapdims numpy_T mT matrix_T"},
      {AS_VIEW_PERMUTE, "permute"},
      {AS_VIEW_MOVE, "movedim moveaxis"},
      {AS_VIEW_SLICE, "slice"},
      {AS_VIEW_SELECT, "select"},
      {AS_VIEW_DIAGONAL, "diagonal"},
      {AS_VIEW_UNSURE,
       "as_strided _reshape_alias resolve_conj resolve_neg conj_physical pin_memory "
       "linalg_diagonal slice_inverse to_dense _autocast_to* _fw_primal _make_dual"},
  };
  const char *op = node->op;
  if (result->read_only)
    return AS_VIEW_READ_ONLY;
  if (strncmp(op, "torch.prims.", strlen("torch.prims.")) == 0)
    return AS_VIEW_UNSURE;
  for (int i = 0; i < AS_COUNT(views); i++)
    if (as_pt2_op_in(op, views[i].ops))
      return views[i].kind;
  if ((base->dynamic || result->dynamic) &&
      as_pt2_op_in(op, "reshape* flatten ravel contiguous to type_as expand* broadcast_to "
                       "sum_to_size"))
    return base->dtype == result->dtype ? AS_VIEW_UNSURE : AS_VIEW_NONE;
  bool is_complex = base->dtype == AS_C64 || base->dtype == AS_C128;
  if (as_pt2_op_in(op, "reshape reshape_as flatten ravel"))
    return same_walk(base, result) ? AS_VIEW_RESHAPE : AS_VIEW_NONE;
  if (as_pt2_op_in(op, "contiguous"))
    return same_walk(base, result) ? AS_VIEW_SAME : AS_VIEW_NONE;
  if (as_pt2_op_in(op, "to type_as"))
    return conversion_kind(node, base, result);
  if (as_pt2_op_in(op, "dropout feature_dropout alpha_dropout feature_alpha_dropout"))
    return dropout_kind(node);
  if (as_pt2_op_in(op, "expand expand_as broadcast_to"))
    return as_pt2_element_count(base) == as_pt2_element_count(result) ? AS_VIEW_RESHAPE
                                                                      : AS_VIEW_READ_ONLY;
  if (as_pt2_op_in(op, "real conj"))
    return is_complex ? AS_VIEW_READ_ONLY : AS_VIEW_SAME;
  if (as_pt2_op_in(op, "mH adjoint matrix_H"))
    return is_complex ? AS_VIEW_READ_ONLY : AS_VIEW_SWAP;
  if (as_pt2_op_in(op, "sum_to_size"))
    return as_pt2_same_shape(base, result) ? AS_VIEW_SAME : AS_VIEW_NONE;
  return AS_VIEW_NONE;
}

// Returns the dimension that an op cuts along, or -1 if its arguments make no sense.
static int cut_dimension(const AsPt2Node *node, int rank) {
  const AsPt2Arg *arg = as_pt2_node_arg(node, "dim");
  int64_t dim = !arg ? 0 : arg->kind == AS_PT2_INT ? arg->integer : rank;
  if (as_pt2_op_in(node->op, "hsplit"))
    dim = rank > 1;
  if (as_pt2_op_in(node->op, "dsplit"))
    dim = 2;
  return dim < -rank || dim >= rank ? -1 : (int)(dim < 0 ? dim + rank : dim);
}

// An integer argument, moved on by the size of a dimension.
static AsPt2Arg add_size(AsPt2Program *p, AsPt2Arg arg, const AsPt2Tensor *tensor, int dim) {
  if (arg.formula || (tensor->formulas && tensor->formulas[dim])) {
    arg.formula = as_formula_combine(
        AS_FORMULA_ADD, arg.formula ? arg.formula : as_formula_constant(arg.integer, &p->arena),
        as_pt2_dim_formula(p, tensor, dim), &p->arena);
    if (!arg.formula)
      as_pt2_fix_sizes(p, "the formula of a size is too long");
  }
  arg.integer += tensor->sizes[dim];
  return arg;
}

// Returns a slice or select that stands for one piece of `node`. It is not in the program.
static const AsPt2Node *piece_node(AsPt2Program *p, const AsPt2Node *node, int dim, AsPt2Arg start,
                                   AsPt2Arg end, bool is_select) {
  start.name = is_select ? "index" : "start";
  end.name = "end";
  AsPt2Arg args[] = {node->args[0], as_pt2_int_arg("dim", dim), start, end};
  AsPt2Node view = {.op = is_select ? "aten.select.int" : "aten.slice.Tensor",
                    .origin = node->origin,
                    .args = as_arena_copy(&p->arena, args, AS_COUNT(args), sizeof *args),
                    .arg_count = AS_COUNT(args) - is_select};
  return as_arena_copy(&p->arena, &view, 1, sizeof view);
}

// The results lie one after another along a dimension: from `start` for narrow, else end to end.
static void record_pieces(AsPt2Program *p, const AsPt2Node *node, AsPt2Tensor *base) {
  bool is_select = as_pt2_op_in(node->op, "unbind");
  int dim = cut_dimension(node, base->rank);
  bool sure = dim >= 0 && !base->dynamic;
  AsPt2Arg start = as_pt2_int_arg(NULL, 0);
  int64_t length = 0;
  for (int r = 0; sure && r < node->result_count; r++) {
    sure = node->results[r]->rank == base->rank - is_select && !node->results[r]->dynamic &&
           length <= base->sizes[dim];
    length += !sure || is_select ? 1 : node->results[r]->sizes[dim];
  }
  const AsPt2Arg *first = as_pt2_node_arg(node, "start");
  if (sure && first) {
    sure = first->kind == AS_PT2_INT && first->integer <= base->sizes[dim];
    start = sure && first->integer < 0 ? add_size(p, *first, base, dim) : *first;
  } else if (sure) {
    sure = length == base->sizes[dim]; // tensor_split's pieces can overlap
  }
  for (int r = 0; r < node->result_count; r++) {
    AsPt2Tensor *piece = node->results[r];
    if (!sure) {
      as_pt2_alias_add(p, piece, base, AS_VIEW_UNSURE, node);
      continue;
    }
    AsPt2Arg end =
        is_select ? as_pt2_int_arg(NULL, start.integer + 1) : add_size(p, start, piece, dim);
    as_pt2_alias_add(p, piece, base, is_select ? AS_VIEW_SELECT : AS_VIEW_SLICE,
                     piece_node(p, node, dim, start, end, is_select));
    start = end;
  }
}

// Result i may be a view of item i. An einsum or cartesian_prod of one operand is such a case.
static void record_list_views(AsPt2Program *p, const AsPt2Node *node, const AsPt2Arg *list) {
  if (list->count != node->result_count ||
      !as_pt2_op_in(node->op, "broadcast_tensors meshgrid atleast_* einsum cartesian_prod"))
    return;
  for (int i = 0; i < list->count; i++)
    if (list->items[i].kind == AS_PT2_TENSOR)
      as_pt2_alias_add(p, node->results[i], list->items[i].tensor, AS_VIEW_UNSURE, node);
}

void as_pt2_alias_record(AsPt2Program *p, const AsPt2Node *node, const AsPt2Arg *traced) {
  if (node->result_count == 1 && node->results[0]->may_view)
    as_pt2_alias_add(p, node->results[0], node->results[0]->may_view, AS_VIEW_UNSURE, node);
  for (int i = 0; i < AS_MIN(node->arg_count, 2); i++)
    if (traced[i].kind == AS_PT2_LIST)
      record_list_views(p, node, &traced[i]);
  if (node->arg_count == 0 || traced[0].kind != AS_PT2_TENSOR || !traced[0].tensor->strides)
    return;
  AsPt2Tensor *base = traced[0].tensor;
  if (as_pt2_op_in(node->op,
                   "split split_with_sizes chunk unbind narrow tensor_split hsplit vsplit "
                   "dsplit unsafe_split unsafe_split_with_sizes unsafe_chunk"))
    record_pieces(p, node, base);
  else if (node->result_count == 1 && node->results[0]->strides)
    as_pt2_alias_add(p, node->results[0], base, view_kind(node, base, node->results[0]), node);
}
