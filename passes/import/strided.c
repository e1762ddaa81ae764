// Rewrites as_strided and as_strided_scatter, which address memory, as ops on values. The traced
// strides say in which order the base lies in memory. A permutation and a reshape give that order
// as a vector, and the view is then a reshape of the vector or an index into it.

#include "passes/import/sizes.h"

#include "lib/support/input_limits.h"

#include <string.h>

typedef struct {
  AsPt2Program *p;
  AsPt2Origin origin;
} Rewriter;

// Lists the dimensions from the largest stride down. Returns false if the elements overlap or have
// gaps between them.
static bool find_memory_order(const AsPt2Tensor *tensor, int64_t order[AS_MAX_DIMS]) {
  for (int d = 0; d < tensor->rank; d++) {
    int at = d;
    for (; at > 0 && tensor->strides[order[at - 1]] < tensor->strides[d]; at--)
      order[at] = order[at - 1];
    order[at] = d;
  }
  int64_t step = as_pt2_element_count(tensor);
  for (int i = 0; i < tensor->rank; i++) {
    int64_t size = tensor->sizes[order[i]];
    step /= AS_MAX(size, 1);
    if (size > 1 && tensor->strides[order[i]] != step)
      return false;
  }
  return true;
}

static AsPt2Tensor make_type(Rewriter *r, AsDtype dtype, int rank, const int64_t *sizes) {
  return (AsPt2Tensor){dtype, rank, as_arena_copy(&r->p->arena, sizes, rank, sizeof *sizes)};
}

static AsPt2Tensor permuted_type(Rewriter *r, const AsPt2Tensor *tensor, const int64_t *dims) {
  int64_t sizes[AS_MAX_DIMS] = {0};
  for (int d = 0; d < tensor->rank; d++)
    sizes[d] = tensor->sizes[dims[d]];
  return make_type(r, tensor->dtype, tensor->rank, sizes);
}

static AsPt2Tensor *permute(Rewriter *r, AsPt2Tensor *value, const int64_t *dims) {
  AsPt2Tensor type = permuted_type(r, value, dims);
  return as_pt2_append_with_list(r->p, "aten.permute", r->origin, &type, value, "dims", dims);
}

static AsPt2Tensor *reshape(Rewriter *r, AsPt2Tensor *value, AsPt2Tensor type) {
  return as_pt2_append_with_list(r->p, "aten.reshape", r->origin, &type, value, "shape",
                                 type.sizes);
}

static AsPt2Tensor *to_memory(Rewriter *r, AsPt2Tensor *value, const int64_t *order) {
  int64_t count = as_pt2_element_count(value);
  return reshape(r, permute(r, value, order), make_type(r, value->dtype, 1, &count));
}

static void from_memory(Rewriter *r, AsPt2Tensor *memory, const AsPt2Tensor *like,
                        const int64_t *order) {
  int64_t inverse[AS_MAX_DIMS] = {0};
  for (int d = 0; d < like->rank; d++)
    inverse[order[d]] = d;
  permute(r, reshape(r, memory, permuted_type(r, like, order)), inverse);
}

static AsPt2Tensor *append_range(Rewriter *r, int64_t start, int64_t count) {
  AsPt2Tensor type = make_type(r, AS_I64, 1, &count);
  AsPt2Arg args[] = {as_pt2_int_arg("start", start),
                     as_pt2_int_arg("end", start + count),
                     {.name = "device", .kind = AS_PT2_SYMBOL, .string = "device"}};
  return as_pt2_append(r->p, "aten.arange.start", r->origin, &type, args, AS_COUNT(args));
}

// Returns the argument `indices`: where each element of the view lies in memory.
static AsPt2Arg list_positions(Rewriter *r, const AsPt2Tensor *view) {
  AsPt2Tensor *positions = append_range(r, view->offset, 1);
  if (view->rank == 0)
    positions = reshape(r, positions, (AsPt2Tensor){AS_I64});
  for (int d = 0; d < view->rank; d++) {
    int64_t sizes[AS_MAX_DIMS];
    memcpy(sizes, view->sizes, d * sizeof *sizes);
    sizes[d] = 1;
    AsPt2Tensor type = make_type(r, AS_I64, d + 1, view->sizes);
    AsPt2Arg args[] = {
        as_pt2_tensor_arg("self", reshape(r, positions, make_type(r, AS_I64, d + 1, sizes))),
        as_pt2_tensor_arg("other", append_range(r, 0, view->sizes[d])),
        as_pt2_int_arg("alpha", view->strides[d])};
    positions = as_pt2_append(r->p, "aten.add.Tensor", r->origin, &type, args, AS_COUNT(args));
  }
  AsPt2Arg *item = AS_NEW(&r->p->arena, AsPt2Arg, 1);
  *item = as_pt2_tensor_arg(NULL, positions);
  return (AsPt2Arg){.name = "indices", .kind = AS_PT2_LIST, .items = item, .count = 1};
}

// Gives `view` its strides, and its offset from the base's first element. Returns false unless it
// stays within the base.
static bool read_view(AsPt2Program *p, const AsPt2Node *node, AsPt2Tensor *view) {
  const AsPt2Tensor *base = node->traced_self;
  const AsPt2Arg *stride = as_pt2_node_arg(node, "stride");
  const AsPt2Arg *offset = as_pt2_node_arg(node, "storage_offset");
  if (!stride || stride->kind != AS_PT2_LIST || stride->count != view->rank || view->dynamic)
    return false;
  view->offset = 0;
  if (offset && offset->kind != AS_PT2_NONE) {
    if (offset->kind != AS_PT2_INT || base->offset < 0 || offset->integer < base->offset)
      return false;
    view->offset = offset->integer - base->offset;
  }
  int64_t *strides = AS_NEW(&p->arena, int64_t, view->rank), last = view->offset, span;
  for (int d = 0; d < view->rank; d++) {
    if (stride->items[d].kind != AS_PT2_INT || stride->items[d].integer < 0)
      return false;
    strides[d] = stride->items[d].integer;
    if (__builtin_mul_overflow(AS_MAX(view->sizes[d] - 1, 0), strides[d], &span) ||
        __builtin_add_overflow(last, span, &last))
      return false;
  }
  view->strides = strides;
  return last < as_pt2_element_count(base);
}

static bool rewrite(AsPt2Program *p, const AsPt2Node *node) {
  Rewriter r = {p, node->origin};
  bool scatters = as_pt2_op_in(node->op, "as_strided_scatter");
  const AsPt2Tensor *base = node->traced_self;
  if (!base || !base->strides || node->result_count != 1 ||
      (scatters && (node->arg_count < 2 || !as_pt2_is_tensor(&node->args[1]))))
    return as_pt2_error(p, "the arguments of %s are malformed", node->op);
  AsPt2Tensor view = *(scatters ? node->args[1].tensor : node->results[0]);
  int64_t order[AS_MAX_DIMS] = {0}, view_order[AS_MAX_DIMS] = {0};
  if (base->dynamic || !find_memory_order(base, order) || !read_view(p, node, &view))
    return as_pt2_refuse(p, "call contiguous() on it first, or use view, slice, permute or unfold",
                         "%s must stay within a tensor that has fixed sizes and no gaps", node->op);

  if (base->formulas || view.formulas)
    as_pt2_fix_sizes(p, "it uses as_strided");
  AsPt2Tensor *memory = to_memory(&r, node->args[0].tensor, order);
  if (scatters) {
    AsPt2Arg args[] = {as_pt2_tensor_arg("self", memory), list_positions(&r, &view),
                       as_pt2_tensor_arg("values", node->args[1].tensor)};
    memory = as_pt2_append(p, "aten.index_put", r.origin, memory, args, AS_COUNT(args));
    from_memory(&r, memory, base, order);
  } else if (as_pt2_element_count(&view) == memory->sizes[0] &&
             find_memory_order(&view, view_order)) {
    from_memory(&r, memory, &view, view_order);
  } else {
    AsPt2Arg args[] = {as_pt2_tensor_arg("self", memory), list_positions(&r, &view)};
    as_pt2_append(p, "aten.index.Tensor", r.origin, &view, args, AS_COUNT(args));
  }
  p->nodes.items[p->nodes.count - 1]->results = node->results;
  return true;
}

bool as_pt2_remove_strided_views(AsPt2Program *p) {
  AsPt2Nodes old = p->nodes;
  p->nodes = (AsPt2Nodes){0};
  for (int i = 0; i < old.count; i++) {
    AsPt2Node *node = old.items[i];
    as_pt2_set_subject(p, "node", node->origin.name);
    if (!as_pt2_op_in(node->op, "as_strided as_strided_copy as_strided_scatter"))
      *AS_PUSH(&p->arena, &p->nodes) = node;
    else if (!rewrite(p, node))
      return false;
  }
  return true;
}
