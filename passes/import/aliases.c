// Views form a tree over the tensor that owns the memory, whose version counts the writes to it. A
// write goes up the tree: each view's inverse puts the new value into its base. That leaves the
// other views stale, and each is taken again from its base when it is next read.

#include "passes/import/aliases.h"

#include "lib/support/input_limits.h"

#include <string.h>

typedef struct AsPt2Alias {
  struct AsPt2Alias *base, *owner; // an owner has no base, and is its own owner
  AsViewKind kind;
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

void as_pt2_alias_add(AsPt2Program *p, AsPt2Tensor *result, AsPt2Tensor *base, AsViewKind kind,
                      const AsPt2Node *view) {
  if (kind == AS_VIEW_NONE)
    return;
  if (kind == AS_VIEW_SAME && (result->dtype != base->dtype || !as_pt2_same_shape(result, base)))
    kind = AS_VIEW_UNSURE;
  // These are inverted with the base's sizes.
  if (kind == AS_VIEW_RESHAPE && base->dynamic)
    kind = AS_VIEW_UNSURE;
  Alias *parent = alias_of(p, base);
  *alias_of(p, result) = (Alias){.base = parent,
                                 .owner = parent->owner,
                                 .kind = kind,
                                 .view = view,
                                 .value = result,
                                 .version = parent->owner->version};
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
  if (depth >= MAX_VIEW_DEPTH)
    return as_pt2_error(p, "it reads through more than %d views", MAX_VIEW_DEPTH);
  const AsPt2Node *view = alias->view;
  if (alias->kind == AS_VIEW_UNSURE)
    return as_pt2_refuse(p, clone_hint,
                         "it reads '%s' (%s) after a write to memory that this may share",
                         view->origin.name, view->op);
  if (!refresh(p, alias->base, depth + 1))
    return false;
  AsPt2Tensor *base = alias->base->value;
  alias->value = alias->kind == AS_VIEW_SAME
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
  return as_pt2_append_with_list(p, "aten.permute", origin, base, value, "dims", inverse);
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
  case AS_VIEW_SAME:
    return value;
  case AS_VIEW_RESHAPE:
    return as_pt2_append_with_list(p, "aten.reshape", origin, base, value, "shape", base->sizes);
  case AS_VIEW_SWAP:
    return append_like_view(p, view->op, view, origin, base, value, NULL);
  case AS_VIEW_PERMUTE:
    return unpermute(p, view, origin, base, value);
  case AS_VIEW_MOVE:
    return move_back(p, view, origin, base, value);
  case AS_VIEW_SLICE:
    if (!base->dynamic && !base->formulas && as_pt2_same_shape(base, value))
      return value;
    return append_like_view(p, "aten.slice_scatter", view, origin, base, base, value);
  case AS_VIEW_SELECT:
    return append_like_view(p, "aten.select_scatter", view, origin, base, base, value);
  case AS_VIEW_DIAGONAL:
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
    if (depth >= MAX_VIEW_DEPTH)
      return as_pt2_error(p, "it writes through more than %d views", MAX_VIEW_DEPTH);
    value = invert(p, alias, value, origin);
    if (!value)
      return as_pt2_refuse(p, clone_hint, "a write through '%s' (%s) is not supported",
                           alias->view->origin.name, alias->view->op);
  }
}
