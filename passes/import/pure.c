// The archive holds no op schemas, so a write is known by PyTorch's naming rules and by lists of
// the ops that break them. The lists were drawn up from the schemas of PyTorch 2.14.

#include "passes/import/pure.h"

#include <string.h>

// Returns the end of the op's name, where its overload starts.
static const char *overload_of(const char *op) {
  const char *name = strchr(op, '.') + 1;
  return strchrnul(op[0] == 'a' ? name : strchr(name, '.') + 1, '.');
}

bool as_pt2_is_in_place(const char *op) {
  const char *end = overload_of(op);
  return end[-1] == '_' &&
         (end[-2] != '_' || as_pt2_op_in(op, "__iand__ __ior__ __ixor__ __ilshift__ __irshift__"));
}

// An ATen op takes its destinations by keyword. These are the only other tensors that it takes so.
static bool is_destination(const AsPt2Node *node, const AsPt2Arg *arg) {
  static const char *const inputs[] = {"attn_mask", "sorter",   "weight",    "prepend",
                                       "append",    "fweights", "aweights",  "atol",
                                       "rtol",      "spacing",  "seqused_k", "alibi_slopes"};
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

bool as_pt2_has_destination(const AsPt2Node *node) {
  for (int i = 0; i < node->arg_count; i++)
    if (is_destination(node, &node->args[i]))
      return true;
  return false;
}

bool as_pt2_writes_state(const AsPt2Node *node) {
  if (node->arg_count < 4 || node->op[0] != 'a')
    return false;
  if (strstr(node->op, "_inplace"))
    return true;
  if (!as_pt2_is_tensor(as_pt2_node_arg(node, "running_mean")) &&
      !as_pt2_is_tensor(as_pt2_node_arg(node, "running_min")) &&
      !as_pt2_is_tensor(as_pt2_node_arg(node, "noise")))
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

const char *as_pt2_pure_of_in_place(AsPt2Program *p, const char *op) {
  if (op[0] != 'a' ||
      as_pt2_op_in(
          op, "_ resize* _resize* set_ as_strided_ fill_diagonal_ polygamma_ rrelu_with_noise_ "
              "shallow_copy_data_ _foreach_* _fused_* _amp_* _sobol_* _fill_mem_*"))
    return NULL;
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

static bool is_predicate(const char *op) {
  return as_pt2_op_in(
      op, "eq ne lt le gt ge not_equal less less_equal greater greater_equal logical_*");
}

AsDtype as_pt2_pure_dtype(const char *op, const AsPt2Node *node) {
  const AsPt2Tensor *self = node->args[0].tensor;
  if (is_predicate(op))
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
    if (as_pt2_is_tensor(&node->args[i]) && (node->args[i].tensor->rank > 0 || self->rank == 0))
      dtype = promote(dtype, node->args[i].tensor->dtype);
  return dtype;
}

// Whether every operand that the result takes its values from has this element type.
static bool computes_in(AsDtype dtype, const AsPt2Arg *args, int count) {
  for (const AsPt2Arg *arg = args; arg < args + count; arg++) {
    if (arg->name && (strcmp(arg->name, "condition") == 0 || strcmp(arg->name, "index") == 0))
      continue;
    if ((arg->kind == AS_PT2_TENSOR && arg->tensor->dtype != dtype) ||
        (arg->kind == AS_PT2_DTYPE && arg->dtype != dtype) ||
        (arg->kind == AS_PT2_LIST && !computes_in(dtype, arg->items, arg->count)))
      return false;
  }
  return true;
}

const char *as_pt2_pure_of_destination(AsPt2Program *p, const AsPt2Node *node, AsDtype *dtype) {
  // Ops whose result has the type of their operands. NULL is the overload without "out".
  static const struct {
    const char *ops, *overload;
    bool floats_only;
  } forms[] = {
      {"add.out sub.out mul.out div.out", ".Tensor"},
      {"div.out_mode", ".Tensor_mode"},
      {"max.out min.out", ".other"},
      {"sum.IntList_out", ".dim_IntList", .floats_only = true},
      {"mean.out", ".dim", .floats_only = true},
      {"mm bmm matmul addmm baddbmm mv addmv dot outer linear cat stack where index_select gather "
       "maximum minimum clamp clamp_min clamp_max neg remainder fmod addcmul tril triu amax amin "
       "bitwise_*"},
      {"abs exp expm1 log log1p log2 sqrt rsqrt reciprocal square sin cos tanh sigmoid erf gelu "
       "silu "
       "floor ceil pow lerp addcdiv cumsum softmax _softmax log_softmax _log_softmax",
       .floats_only = true},
  };
  const char *op = node->op, *overload = overload_of(op), *pure = NULL;
  bool known = is_predicate(op);
  if (known)
    *dtype = AS_BOOL;
  for (int i = 0; !known && i < AS_COUNT(forms); i++) {
    known = as_pt2_op_in(op, forms[i].ops) && computes_in(*dtype, node->args, node->arg_count) &&
            (!forms[i].floats_only || (as_dtypes[*dtype].is_float && !is_complex(*dtype)));
    pure = forms[i].overload;
  }
  if (!known)
    return NULL;
  if (pure)
    return as_arena_format(&p->arena, "%.*s%s", (int)(overload - op), op, pure);
  // ".out" goes, and ".Tensor_out" becomes ".Tensor".
  size_t kept = strlen(op) - strlen(".out");
  return strcmp(op + kept + 1, "out") == 0 ? as_arena_string(&p->arena, op, kept) : NULL;
}

bool as_pt2_may_write(const AsPt2Node *node) {
  return node->result_count == 0 || as_pt2_is_in_place(node->op) || as_pt2_has_destination(node) ||
         as_pt2_writes_state(node);
}
