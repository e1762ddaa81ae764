// Replaces every op that writes to a tensor by pure ones. Nodes are visited in order: each reads
// the present value of its operands, and a write gives its target a new one (see aliases.c). At
// the end, an argument whose value has changed becomes an "update" result.
//
// The archive holds no op schemas, so a write is known by PyTorch's naming rules, and by a list of
// the ops that break them.

#include "dialect/aten/import/aliases.h"

#include "lib/input_limits.h"

#include <string.h>

static const char functional_hint[] =
    "have PyTorch remove the writes first, with program.run_decompositions({})";

static bool refuse_write(AsPt2Program *p, const AsPt2Node *node) {
  return as_pt2_refuse(p, functional_hint, "%s writes to its arguments in an unsupported way",
                       node->op);
}

static bool is_tensor(const AsPt2Arg *arg) {
  return arg && arg->kind == AS_PT2_TENSOR;
}

// Returns the end of the op's name, where its overload starts.
static const char *overload_of(const char *op) {
  const char *name = strchr(op, '.') + 1;
  return strchrnul(op[0] == 'a' ? name : strchr(name, '.') + 1, '.');
}

static bool is_in_place(const char *op) {
  const char *end = overload_of(op);
  return end[-1] == '_' &&
         (end[-2] != '_' || as_pt2_op_in(op, "__iand__ __ior__ __ixor__ __ilshift__ __irshift__"));
}

// An ATen op takes its destinations by keyword. These are the only other tensors that it takes so.
static bool is_destination(const AsPt2Node *node, const AsPt2Arg *arg) {
  static const char *const inputs[] = {"attn_mask", "sorter",   "weight", "prepend", "append",
                                       "fweights",  "aweights", "atol",   "rtol",    "spacing"};
  if (!arg->by_keyword || (arg->kind != AS_PT2_TENSOR && arg->kind != AS_PT2_LIST))
    return false;
  if (strcmp(arg->name, "out") == 0)
    return true;
  if (arg->kind != AS_PT2_TENSOR || node->op[0] != 'a' || !*overload_of(node->op))
    return false;
  for (int i = 0; i < AS_COUNT(inputs); i++)
    if (strcmp(arg->name, inputs[i]) == 0)
      return false;
  return true;
}

static bool has_destination(const AsPt2Node *node) {
  for (int i = 0; i < node->arg_count; i++)
    if (is_destination(node, &node->args[i]))
      return true;
  return false;
}

// Whether the op writes running statistics or noise, which its name does not show.
static bool writes_state(const AsPt2Node *node) {
  if (node->arg_count < 4 || node->op[0] != 'a')
    return false;
  if (!is_tensor(as_pt2_node_arg(node, "running_mean")) &&
      !is_tensor(as_pt2_node_arg(node, "running_min")) &&
      !is_tensor(as_pt2_node_arg(node, "noise")))
    return false;
  if (strstr(node->op, "_backward") || strstr(node->op, "_functional") || strstr(node->op, "_no_"))
    return false;
  const AsPt2Arg *training = as_pt2_node_arg(node, "training");
  if (!training)
    training = as_pt2_node_arg(node, "use_input_stats");
  if (!training)
    return !as_pt2_node_arg(node, "noise");
  return training->kind != AS_PT2_BOOL || training->integer;
}

static bool may_write(const AsPt2Node *node) {
  return node->result_count == 0 || is_in_place(node->op) || has_destination(node) ||
         writes_state(node);
}

static const char *pure_name(AsPt2Program *p, const char *op) {
  static const struct {
    const char *in_place, *pure;
  } irregular[] = {
      {"aten.bernoulli_.float", "aten.bernoulli.p"},
      {"aten.float_power_.Scalar", "aten.float_power.Tensor_Scalar"},
      {"aten.float_power_.Tensor", "aten.float_power.Tensor_Tensor"},
      {"aten.floor_divide_.Tensor", "aten.floor_divide"},
      {"aten.ldexp_", "aten.ldexp.Tensor"},
      {"aten.normal_", "aten.normal_functional"},
      {"aten.pow_.Scalar", "aten.pow.Tensor_Scalar"},
      {"aten.pow_.Tensor", "aten.pow.Tensor_Tensor"},
      {"aten.transpose_", "aten.transpose.int"},
      {"aten.zero_", "aten.zeros_like"},
  };
  for (int i = 0; i < AS_COUNT(irregular); i++)
    if (strcmp(op, irregular[i].in_place) == 0)
      return irregular[i].pure;
  if (as_pt2_op_in(op, "__i*"))
    return as_arena_format(&p->arena, "aten.__%s", op + strlen("aten.__i"));
  const char *overload = overload_of(op);
  return as_arena_format(&p->arena, "%.*s%s", (int)(overload - op - 1), op, overload);
}

static bool is_complex(AsDtype dtype) {
  return dtype == AS_C64 || dtype == AS_C128;
}

// The type that PyTorch computes in, given that it can be cast to `a`.
static AsDtype promote(AsDtype a, AsDtype b) {
  if (is_complex(a))
    return b == AS_F64 || b == AS_C128 ? AS_C128 : a;
  if (a == b || b == AS_BOOL || as_dtypes[a].is_float != as_dtypes[b].is_float)
    return a;
  if (as_dtypes[a].bytes == as_dtypes[b].bytes)
    return as_dtypes[a].is_float ? AS_F32 : AS_I16; // f16 with bf16, or u8 with i8
  return as_dtypes[a].bytes > as_dtypes[b].bytes ? a : b;
}

// Returns the element type of the pure form of an in-place op, which may be wider than its target.
static AsDtype pure_dtype(const char *op, const AsPt2Node *node) {
  const AsPt2Tensor *self = node->args[0].tensor;
  if (as_pt2_op_in(op, "eq ne lt le gt ge not_equal less less_equal greater greater_equal "
                       "logical_*"))
    return AS_BOOL;
  if (as_pt2_op_in(op, "cumsum cumprod")) {
    const AsPt2Arg *dtype = as_pt2_node_arg(node, "dtype");
    bool given = dtype && dtype->kind == AS_PT2_DTYPE;
    return given || as_dtypes[self->dtype].is_float ? self->dtype : AS_I64;
  }
  AsDtype dtype = self->dtype;
  if (as_pt2_op_in(op, "copy fill index* _index* scatter* masked_* put bernoulli embedding_renorm"))
    return dtype;
  for (int i = 1; i < node->arg_count; i++)
    if (is_tensor(&node->args[i]) && (node->args[i].tensor->rank > 0 || self->rank == 0))
      dtype = promote(dtype, node->args[i].tensor->dtype);
  return dtype;
}

static AsPt2Tensor *cast(AsPt2Program *p, AsPt2Tensor *value, const AsPt2Tensor *like,
                         AsPt2Origin origin) {
  if (value->dtype == like->dtype)
    return value;
  AsPt2Arg args[] = {as_pt2_tensor_arg("self", value),
                     {.name = "dtype", .kind = AS_PT2_DTYPE, .dtype = like->dtype}};
  return as_pt2_append(p, "aten._to_copy", origin, like, args, AS_COUNT(args));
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
  node->op = pure_name(p, node->op);
  keep(p, node);
  as_pt2_alias_record(p, node, traced);
  as_pt2_alias_retire(p, traced[0].tensor);
  return true;
}

static bool rewrite_in_place(AsPt2Program *p, AsPt2Node *node, const AsPt2Arg *traced) {
  if (node->op[0] != 'a' || node->result_count != 1 || node->arg_count == 0 || !is_tensor(traced) ||
      as_pt2_op_in(node->op, "resize* _resize* set_ as_strided_ fill_diagonal_ polygamma_"))
    return refuse_write(p, node);
  if (as_pt2_op_in(node->op, "squeeze_ unsqueeze_ t_ transpose_ swapaxes_ swapdims_"))
    return rewrite_reshaping(p, node, traced);
  AsPt2Tensor *target = traced[0].tensor, *result = node->results[0];
  if (!as_pt2_same_shape(target, result) || target->dtype != result->dtype)
    return as_pt2_error(p, "%s returns another type than that of its target", node->op);
  as_pt2_alias_join(p, result, target);
  if (as_pt2_op_in(node->op, "detach_ requires_grad_"))
    return true;
  const char *op = pure_name(p, node->op);
  AsPt2Tensor type = {.dtype = pure_dtype(op, node), .rank = target->rank, .sizes = target->sizes};
  AsPt2Tensor *value = as_pt2_append(p, op, node->origin, &type, node->args, node->arg_count);
  return as_pt2_alias_write(p, target, cast(p, value, target, node->origin), node->origin);
}

static bool rewrite_destination(AsPt2Program *p, AsPt2Node *node, const AsPt2Arg *traced) {
  (void)traced;
  return refuse_write(p, node);
}

// The functional form returns the output, the batch's two statistics and the two running ones.
static bool rewrite_batch_norm(AsPt2Program *p, AsPt2Node *node, const AsPt2Arg *traced) {
  enum { MEAN = 3, VARIANCE = 4, ARGS = 8, RESULTS = 5 };
  if (!as_pt2_op_in(node->op, "batch_norm native_batch_norm _native_batch_norm_legit") ||
      node->arg_count < ARGS || !is_tensor(&traced[MEAN]) || !is_tensor(&traced[VARIANCE]) ||
      node->result_count == 0 || node->result_count > MEAN)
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
  if (is_in_place(node->op))
    return rewrite_in_place(p, node, traced);
  if (has_destination(node))
    return rewrite_destination(p, node, traced);
  if (writes_state(node))
    return rewrite_batch_norm(p, node, traced);
  if (node->result_count == 0)
    return as_pt2_refuse(p, functional_hint,
                         "%s returns no tensor, so it must have an effect that is not supported",
                         node->op);
  // The pure value need not lie in memory as the written tensor did.
  if (as_pt2_op_in(node->op, "as_strided*") && node->arg_count > 0 && is_tensor(traced) &&
      as_pt2_alias_was_written(traced[0].tensor))
    return as_pt2_error(p, "%s of a tensor that was written to is not supported", node->op);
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
    any = may_write(traced.items[i]);
  if (!any)
    return true;
  p->nodes = (AsPt2Nodes){0};
  for (int i = 0; i < traced.count; i++)
    if (!rewrite_node(p, traced.items[i]))
      return false;
  return read_final_values(p);
}
