// Views form a tree over the tensor that owns the memory, whose version counts the writes to it. A
// write goes up the tree: each view's inverse puts the new value into its base. That leaves the
// other views stale, and each is taken again from its base when it is next read.

#include "dialect/aten/import/aliases.h"

#include "lib/input_limits.h"

#include <string.h>

typedef enum {
  VIEW_NONE,
  VIEW_SAME,    // the base itself
  VIEW_RESHAPE, // the same elements in the same order
  VIEW_SWAP,    // its own inverse
  VIEW_PERMUTE,
  VIEW_MOVE,
  VIEW_SLICE, // these three have a scatter op with the same arguments
  VIEW_SELECT,
  VIEW_DIAGONAL,
  VIEW_READ_ONLY, // can be taken again, but has no inverse
  VIEW_UNSURE,    // may share memory, in a way that we cannot follow
} ViewKind;

typedef struct AsPt2Alias {
  struct AsPt2Alias *base, *owner; // an owner has no base, and is its own owner
  ViewKind kind;
  const AsPt2Node *view; // takes it from its base, which is the first argument
  AsPt2Tensor *value;
  int version; // of the owner when `value` was right
  bool retired;
} Alias;

enum { MAX_VIEW_DEPTH = 1000 };

static const char clone_hint[] = "clone() the tensor before writing to it, or write out of place";

static Alias *alias_of(AsPt2Program *p, AsPt2Tensor *tensor) {
  if (!tensor->alias) {
    tensor->alias = AS_NEW(&p->arena, Alias, 1);
    *tensor->alias = (Alias){.owner = tensor->alias, .value = tensor};
  }
  return tensor->alias;
}

static int64_t element_count(const AsPt2Tensor *tensor) {
  int64_t count = 1;
  for (int d = 0; d < tensor->rank; d++)
    count *= tensor->sizes[d];
  return count;
}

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

static ViewKind conversion_kind(const AsPt2Node *node, const AsPt2Tensor *base,
                                const AsPt2Tensor *result) {
  if (is_true(node, "copy") || base->dtype != result->dtype || !same_walk(base, result) ||
      strcmp(base->device, result->device) != 0)
    return VIEW_NONE;
  // With a memory format, `to` also compares the strides of dimensions of size 1.
  bool same_strides = as_pt2_same_shape(base, result) &&
                      !memcmp(base->strides, result->strides, base->rank * sizeof *base->strides);
  return same_strides ? VIEW_SAME : VIEW_UNSURE;
}

static ViewKind dropout_kind(const AsPt2Node *node) {
  const AsPt2Arg *p = as_pt2_node_arg(node, "p");
  bool never = p && (p->kind == AS_PT2_FLOAT ? p->real == 0 : p->integer == 0);
  return never || !is_true(node, "train") ? VIEW_SAME : VIEW_NONE;
}

static ViewKind view_kind(const AsPt2Node *node, const AsPt2Tensor *base,
                          const AsPt2Tensor *result) {
  static const struct {
    ViewKind kind;
    const char *ops;
  } views[] = {
      {VIEW_READ_ONLY, "view.dtype unfold view_as_real view_as_complex imag _conj _neg_view"},
      {VIEW_SAME, "alias detach lift_fresh positive data"},
      {VIEW_RESHAPE, "view view_as _unsafe_view squeeze unsqueeze unflatten atleast_1d atleast_2d "
                     "atleast_3d"},
      {VIEW_SWAP, "t transpose swapaxes swapdims numpy_T mT matrix_T"},
      {VIEW_PERMUTE, "permute"},
      {VIEW_MOVE, "movedim moveaxis"},
      {VIEW_SLICE, "slice"},
      {VIEW_SELECT, "select"},
      {VIEW_DIAGONAL, "diagonal"},
      {VIEW_UNSURE, "as_strided _reshape_alias resolve_conj resolve_neg conj_physical pin_memory "
                    "linalg_diagonal slice_inverse to_dense _autocast_to* narrow.Tensor"},
  };
  const char *op = node->op;
  for (int i = 0; i < AS_COUNT(views); i++)
    if (as_pt2_op_in(op, views[i].ops))
      return views[i].kind;
  bool is_complex = base->dtype == AS_C64 || base->dtype == AS_C128;
  if (as_pt2_op_in(op, "reshape reshape_as flatten"))
    return same_walk(base, result) ? VIEW_RESHAPE : VIEW_NONE;
  if (as_pt2_op_in(op, "ravel"))
    return same_walk(base, result) ? VIEW_RESHAPE : VIEW_NONE;
  if (as_pt2_op_in(op, "contiguous"))
    return same_walk(base, result) ? VIEW_SAME : VIEW_NONE;
  if (as_pt2_op_in(op, "to type_as"))
    return conversion_kind(node, base, result);
  if (as_pt2_op_in(op, "dropout feature_dropout alpha_dropout feature_alpha_dropout"))
    return dropout_kind(node);
  if (as_pt2_op_in(op, "expand expand_as broadcast_to"))
    return element_count(base) == element_count(result) ? VIEW_RESHAPE : VIEW_READ_ONLY;
  if (as_pt2_op_in(op, "real conj"))
    return is_complex ? VIEW_READ_ONLY : VIEW_SAME;
  if (as_pt2_op_in(op, "mH adjoint matrix_H"))
    return is_complex ? VIEW_READ_ONLY : VIEW_SWAP;
  if (as_pt2_op_in(op, "sum_to_size"))
    return as_pt2_same_shape(base, result) ? VIEW_SAME : VIEW_NONE;
  return VIEW_NONE;
}

static void add_view(AsPt2Program *p, AsPt2Tensor *result, AsPt2Tensor *base, ViewKind kind,
                     const AsPt2Node *view) {
  if (kind == VIEW_NONE)
    return;
  if (kind == VIEW_SAME && (result->dtype != base->dtype || !as_pt2_same_shape(result, base)))
    kind = VIEW_UNSURE;
  Alias *parent = alias_of(p, base);
  *alias_of(p, result) = (Alias){.base = parent,
                                 .owner = parent->owner,
                                 .kind = kind,
                                 .view = view,
                                 .value = result,
                                 .version = parent->owner->version};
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

// Returns a slice or select that stands for one piece of `node`. It is not in the program.
static const AsPt2Node *piece_node(AsPt2Program *p, const AsPt2Node *node, int dim, int64_t start,
                                   const AsPt2Tensor *piece, bool is_select) {
  AsPt2Arg args[] = {node->args[0], as_pt2_int_arg("dim", dim),
                     as_pt2_int_arg(is_select ? "index" : "start", start),
                     as_pt2_int_arg("end", is_select ? 0 : start + piece->sizes[dim])};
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
  bool sure = dim >= 0;
  int64_t start = 0, length = 0;
  for (int r = 0; sure && r < node->result_count; r++) {
    sure = node->results[r]->rank == base->rank - is_select && length <= base->sizes[dim];
    length += !sure || is_select ? 1 : node->results[r]->sizes[dim];
  }
  const AsPt2Arg *first = as_pt2_node_arg(node, "start");
  if (sure && first) {
    sure = first->kind == AS_PT2_INT && first->integer <= base->sizes[dim];
    start = !sure ? 0 : first->integer < 0 ? first->integer + base->sizes[dim] : first->integer;
  } else if (sure) {
    sure = length == base->sizes[dim]; // tensor_split's pieces can overlap
  }
  for (int r = 0; r < node->result_count; r++) {
    AsPt2Tensor *piece = node->results[r];
    if (!sure) {
      add_view(p, piece, base, VIEW_UNSURE, node);
      continue;
    }
    add_view(p, piece, base, is_select ? VIEW_SELECT : VIEW_SLICE,
             piece_node(p, node, dim, start, piece, is_select));
    start += is_select ? 1 : piece->sizes[dim];
  }
}

// Result i may be a view of item i. An einsum or cartesian_prod of one operand is such a case.
static void record_list_views(AsPt2Program *p, const AsPt2Node *node, const AsPt2Arg *list) {
  if (list->count != node->result_count ||
      !as_pt2_op_in(node->op, "broadcast_tensors meshgrid atleast_* einsum cartesian_prod"))
    return;
  for (int i = 0; i < list->count; i++)
    if (list->items[i].kind == AS_PT2_TENSOR)
      add_view(p, node->results[i], list->items[i].tensor, VIEW_UNSURE, node);
}

void as_pt2_alias_record(AsPt2Program *p, const AsPt2Node *node, const AsPt2Arg *traced) {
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
    add_view(p, node->results[0], base, view_kind(node, base, node->results[0]), node);
}

void as_pt2_alias_join(AsPt2Program *p, AsPt2Tensor *result, AsPt2Tensor *tensor) {
  result->alias = alias_of(p, tensor);
}

void as_pt2_alias_retire(AsPt2Program *p, AsPt2Tensor *tensor) {
  alias_of(p, tensor)->retired = true;
}

bool as_pt2_alias_was_written(const AsPt2Tensor *tensor) {
  return tensor->alias && tensor->alias->owner->version > 0;
}

// Appends `op` with the view's arguments, where `first` and `second` (if any) replace the base.
static AsPt2Tensor *append_like_view(AsPt2Program *p, const char *op, const AsPt2Node *view,
                                     AsPt2Origin origin, const AsPt2Tensor *like,
                                     AsPt2Tensor *first, AsPt2Tensor *second) {
  int extra = second != NULL;
  AsPt2Arg *args = AS_NEW(&p->arena, AsPt2Arg, view->arg_count + extra);
  memcpy(args + extra, view->args, view->arg_count * sizeof *args);
  args[0] = as_pt2_tensor_arg("self", first);
  if (second)
    args[1] = as_pt2_tensor_arg("src", second);
  return as_pt2_append(p, op, origin, like, args, view->arg_count + extra);
}

static bool refresh(AsPt2Program *p, Alias *alias, int depth) {
  if (alias->version == alias->owner->version)
    return true;
  if (depth > MAX_VIEW_DEPTH)
    return as_pt2_error(p, "it reads through more than %d views", MAX_VIEW_DEPTH);
  const AsPt2Node *view = alias->view;
  if (alias->kind == VIEW_UNSURE)
    return as_pt2_refuse(p, clone_hint,
                         "it reads '%s' (%s) after a write to memory that this may share",
                         view->origin.name, view->op);
  if (!refresh(p, alias->base, depth + 1))
    return false;
  AsPt2Tensor *base = alias->base->value;
  alias->value = alias->kind == VIEW_SAME
                     ? base
                     : append_like_view(p, view->op, view, view->origin, alias->value, base, NULL);
  alias->version = alias->owner->version;
  return true;
}

AsPt2Tensor *as_pt2_alias_read(AsPt2Program *p, AsPt2Tensor *tensor) {
  if (!tensor->alias)
    return tensor;
  if (tensor->alias->retired) {
    as_pt2_report(p, clone_hint,
                  "it reads a tensor under its shape from before an in-place change");
    return NULL;
  }
  return refresh(p, tensor->alias, 0) ? tensor->alias->value : NULL;
}

static AsPt2Tensor *append_with_list(AsPt2Program *p, const char *op, AsPt2Origin origin,
                                     const AsPt2Tensor *like, AsPt2Tensor *value, const char *name,
                                     const int64_t *list) {
  AsPt2Arg *items = AS_NEW(&p->arena, AsPt2Arg, like->rank);
  for (int d = 0; d < like->rank; d++)
    items[d] = as_pt2_int_arg(NULL, list[d]);
  AsPt2Arg args[] = {as_pt2_tensor_arg("self", value),
                     {.name = name, .kind = AS_PT2_LIST, .items = items, .count = like->rank}};
  return as_pt2_append(p, op, origin, like, args, AS_COUNT(args));
}

static AsPt2Tensor *unpermute(AsPt2Program *p, const AsPt2Node *view, AsPt2Origin origin,
                              const AsPt2Tensor *base, AsPt2Tensor *value) {
  const AsPt2Arg *dims = as_pt2_node_arg(view, "dims");
  int rank = base->rank;
  if (!dims || dims->kind != AS_PT2_LIST || dims->count != rank)
    return NULL;
  int64_t inverse[AS_MAX_DIMS] = {0};
  for (int d = 0; d < rank; d++) {
    const AsPt2Arg *dim = &dims->items[d];
    if (dim->kind != AS_PT2_INT || dim->integer < -rank || dim->integer >= rank)
      return NULL;
    inverse[(dim->integer + rank) % rank] = d;
  }
  return append_with_list(p, "aten.permute", origin, base, value, "dims", inverse);
}

static AsPt2Tensor *move_back(AsPt2Program *p, const AsPt2Node *view, AsPt2Origin origin,
                              const AsPt2Tensor *base, AsPt2Tensor *value) {
  if (view->arg_count != 3)
    return NULL;
  AsPt2Arg args[] = {as_pt2_tensor_arg("self", value), view->args[2], view->args[1]};
  args[1].name = view->args[1].name;
  args[2].name = view->args[2].name;
  return as_pt2_append(p, view->op, origin, base, args, AS_COUNT(args));
}

// Returns the base of `alias` with `value` in the place of the view, or NULL if that is unknown.
static AsPt2Tensor *invert(AsPt2Program *p, const Alias *alias, AsPt2Tensor *value,
                           AsPt2Origin origin) {
  AsPt2Tensor *base = alias->base->value;
  const AsPt2Node *view = alias->view;
  switch (alias->kind) {
  case VIEW_SAME:
    return value;
  case VIEW_RESHAPE:
    return append_with_list(p, "aten.reshape", origin, base, value, "shape", base->sizes);
  case VIEW_SWAP:
    return append_like_view(p, view->op, view, origin, base, value, NULL);
  case VIEW_PERMUTE:
    return unpermute(p, view, origin, base, value);
  case VIEW_MOVE:
    return move_back(p, view, origin, base, value);
  case VIEW_SLICE:
    if (as_pt2_same_shape(base, value))
      return value;
    return append_like_view(p, "aten.slice_scatter", view, origin, base, base, value);
  case VIEW_SELECT:
    return append_like_view(p, "aten.select_scatter", view, origin, base, base, value);
  case VIEW_DIAGONAL:
    return append_like_view(p, "aten.diagonal_scatter", view, origin, base, base, value);
  default:
    return NULL;
  }
}

bool as_pt2_alias_write(AsPt2Program *p, AsPt2Tensor *tensor, AsPt2Tensor *value,
                        AsPt2Origin origin) {
  Alias *alias = alias_of(p, tensor);
  if (!refresh(p, alias, 0))
    return false;
  int version = alias->owner->version + 1;
  for (int depth = 0;; alias = alias->base, depth++) {
    alias->value = value;
    alias->version = version;
    if (!alias->base)
      return true;
    if (depth > MAX_VIEW_DEPTH)
      return as_pt2_error(p, "it writes through more than %d views", MAX_VIEW_DEPTH);
    value = invert(p, alias, value, origin);
    if (!value)
      return as_pt2_refuse(p, clone_hint, "a write through '%s' (%s) is not supported",
                           alias->view->origin.name, alias->view->op);
  }
}
