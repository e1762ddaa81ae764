// Under torch.vmap, an export records ops on one example, between marks that add and remove a batch
// dimension. Here each example stands for a batch: a tensor with a leading dimension for each vmap
// around it, outermost first, of size 1 where the value is the same for all. Common ops become one
// op on batches. Any other is repeated for each example, as in PyTorch's own fallback.

#include "passes/import/vmap.h"

#include "dialect/aten/op.h"
#include "lib/support/input_limits.h"
#include "passes/import/pure.h"

#include <string.h>

enum { MAX_REPEATS = 1024 };

static const char hint[] =
    "have PyTorch apply the transform first, with program.run_decompositions({})";

typedef struct {
  AsPt2Program *p;
  const AsPt2Node *node;
  int depth;                  // of the vmaps
  int64_t sizes[AS_MAX_DIMS]; // by vmap: 1 unless an operand varies over it
  AS_LIST(AsPt2Tensor *) operands;
  int batched_count;
} Batcher;

static int count_levels(const AsPt2Tensor *example) {
  return example->batch ? example->batch->rank - example->rank : 0;
}

static int64_t size_at(const AsPt2Tensor *example, int level) {
  return level < count_levels(example) ? example->batch->sizes[level] : 1;
}

static AsPt2Tensor make_type(Batcher *b, AsDtype dtype, int rank, const int64_t *sizes) {
  return (AsPt2Tensor){dtype, rank, as_arena_copy(&b->p->arena, sizes, rank, sizeof *sizes)};
}

// The type of a batch of `example`, with the sizes of the operands' batches.
static AsPt2Tensor batch_type(Batcher *b, const AsPt2Tensor *example) {
  int64_t sizes[AS_MAX_DIMS];
  for (int d = 0; d < b->depth + example->rank; d++)
    sizes[d] = d < b->depth ? b->sizes[d] : example->sizes[d - b->depth];
  return make_type(b, example->dtype, b->depth + example->rank, sizes);
}

static AsPt2Tensor *reshape(Batcher *b, AsPt2Tensor *value, AsPt2Tensor type) {
  if (as_pt2_same_shape(value, &type))
    return value;
  return as_pt2_append_with_list(b->p, "aten.reshape", b->node->origin, &type, value, "shape",
                                 type.sizes);
}

// The batch of `example` with `depth` leading dimensions, and with ones around its own dimensions.
static AsPt2Tensor *lift_to(Batcher *b, AsPt2Tensor *example, int depth, int before, int after) {
  int64_t sizes[AS_MAX_DIMS];
  int rank = depth + before + example->rank + after;
  for (int d = 0; d < rank; d++) {
    int own = d - depth - before;
    sizes[d] = d < depth                         ? size_at(example, d)
               : own < 0 || own >= example->rank ? 1
                                                 : example->sizes[own];
  }
  return reshape(b, example->batch ? example->batch : example,
                 make_type(b, example->dtype, rank, sizes));
}

// The batch of `example`, padded to `rank` dimensions of its own as broadcasting would pad it.
static AsPt2Tensor *lift(Batcher *b, AsPt2Tensor *example, int rank) {
  return lift_to(b, example, b->depth, AS_MAX(rank - example->rank, 0), 0);
}

static AsPt2Tensor *move_dim(Batcher *b, AsPt2Tensor *value, int from, int to) {
  int64_t dims[AS_MAX_DIMS], sizes[AS_MAX_DIMS];
  for (int d = 0, next = 0; d < value->rank; d++) {
    next += next == from;
    dims[d] = d == to ? from : next++;
    sizes[d] = value->sizes[dims[d]];
  }
  AsPt2Tensor type = make_type(b, value->dtype, value->rank, sizes);
  return as_pt2_append_with_list(b->p, "aten.permute", b->node->origin, &type, value, "dims", dims);
}

static AsPt2Arg make_list(Batcher *b, const char *name, int count) {
  return (AsPt2Arg){.name = name,
                    .kind = AS_PT2_LIST,
                    .items = AS_NEW(&b->p->arena, AsPt2Arg, count),
                    .count = count};
}

static AsPt2Arg *copy_args(Batcher *b, const AsPt2Arg *args, int count) {
  AsPt2Arg *copies = as_arena_copy(&b->p->arena, args, count, sizeof *args);
  for (AsPt2Arg *copy = copies; copy < copies + count; copy++)
    if (copy->kind == AS_PT2_LIST)
      copy->items = copy_args(b, copy->items, copy->count);
  return copies;
}

// Appends the node's op on other arguments. Its results are batches, or else examples.
static AsPt2Node *append_copy(Batcher *b, AsPt2Arg *args, bool gives_batches) {
  AsPt2Node *copy = as_arena_copy(&b->p->arena, b->node, 1, sizeof *b->node);
  copy->args = args;
  copy->traced_self = NULL;
  copy->results = AS_NEW(&b->p->arena, AsPt2Tensor *, copy->result_count);
  for (int r = 0; r < copy->result_count; r++) {
    AsPt2Tensor *example = b->node->results[r];
    AsPt2Tensor type = gives_batches ? batch_type(b, example) : *example;
    copy->results[r] = as_pt2_tensor_like(b->p, &type);
    if (gives_batches)
      example->batch = copy->results[r];
  }
  *AS_PUSH(&b->p->arena, &b->p->nodes) = copy;
  return copy;
}

// The rules. Each returns false, having appended nothing, if it does not apply.

static bool is_inexact(AsDtype dtype) {
  return as_dtypes[dtype].is_float || dtype == AS_C64 || dtype == AS_C128;
}

// In type promotion a 0-D tensor yields to others of its kind, and its batch would not.
static bool promotes_by_rank(const Batcher *b) {
  for (int i = 0; i < b->operands.count; i++)
    for (int j = 0; b->operands.items[i]->rank == 0 && j < b->operands.count; j++) {
      AsDtype own = b->operands.items[i]->dtype, other = b->operands.items[j]->dtype;
      if (own != other && own != AS_BOOL && other != AS_BOOL &&
          is_inexact(own) == is_inexact(other))
        return true;
    }
  return false;
}

static bool is_pointwise(const AsPt2Node *node) {
  const AsAtenRow *found = as_aten_find_row(as_ref(node->op)), *row = as_aten_pointwise_rows;
  while (row->names && row != found)
    row++;
  const AsPt2Arg *format = as_pt2_node_arg(node, "memory_format");
  // These have a row in that table, but do not broadcast all their operands.
  return row->describe &&
         !as_pt2_op_in(
             node->op,
             "copy expand_as fill.Tensor masked_fill.Tensor prelu _prelu* log_sigmoid_*") &&
         !(format && format->kind == AS_PT2_SYMBOL && strstr(format->string, "channels"));
}

static bool batch_pointwise(Batcher *b) {
  if (!is_pointwise(b->node) || promotes_by_rank(b))
    return false;
  AsPt2Arg *args = copy_args(b, b->node->args, b->node->arg_count);
  for (AsPt2Arg *arg = args; arg < args + b->node->arg_count; arg++)
    if (as_pt2_is_tensor(arg) && arg->tensor->batch)
      arg->tensor = lift(b, arg->tensor, b->node->results[0]->rank);
  append_copy(b, args, true);
  return true;
}

static bool batch_product(Batcher *b) {
  if (!as_pt2_op_in(b->node->op, "dot mv mm bmm matmul") || b->operands.count != 2)
    return false;
  AsPt2Tensor *left = b->operands.items[0], *right = b->operands.items[1];
  int own = AS_MAX(2, AS_MAX(left->rank, right->rank)), rank = b->depth + own;
  if (left->rank == 0 || right->rank == 0 || rank > AS_MAX_DIMS)
    return false;
  // A vector is a row on the left, and a column on the right.
  bool is_column = right->rank == 1;
  left = lift(b, left, own);
  right = lift_to(b, right, b->depth, own - right->rank - is_column, is_column);
  int64_t sizes[AS_MAX_DIMS];
  for (int d = 0; d < rank; d++)
    sizes[d] =
        d == rank - 1 || (d < rank - 2 && left->sizes[d] == 1) ? right->sizes[d] : left->sizes[d];
  AsPt2Tensor *result = b->node->results[0], type = make_type(b, result->dtype, rank, sizes);
  AsPt2Arg args[] = {as_pt2_tensor_arg("self", left), as_pt2_tensor_arg("other", right)};
  AsPt2Tensor *product = as_pt2_append(b->p, "aten.matmul", b->node->origin, &type, args, 2);
  result->batch = reshape(b, product, batch_type(b, result));
  return true;
}

// Indices broadcast against each other, and give the result its first dimensions.
static bool batch_index(Batcher *b) {
  const AsPt2Node *node = b->node;
  if (!as_pt2_op_in(node->op, "index.Tensor") || node->arg_count != 2 ||
      b->operands.items[0]->batch || node->args[1].kind != AS_PT2_LIST ||
      node->args[1].count != b->operands.count - 1)
    return false;
  int rank = 0;
  for (int i = 1; i < b->operands.count; i++) {
    if (b->operands.items[i]->dtype == AS_BOOL || b->operands.items[i]->dtype == AS_U8)
      return false;
    rank = AS_MAX(rank, b->operands.items[i]->rank);
  }
  AsPt2Arg *args = copy_args(b, node->args, node->arg_count);
  for (int i = 0; i < args[1].count; i++)
    args[1].items[i].tensor = lift(b, b->operands.items[i + 1], rank);
  append_copy(b, args, true);
  return true;
}

// Moves dimensions past those of the batch. One that is negative counts from the end, and stays.
static bool shift_dims(AsPt2Arg *arg, int depth) {
  if (arg->kind == AS_PT2_LIST) {
    for (int i = 0; i < arg->count; i++)
      if (!shift_dims(&arg->items[i], depth))
        return false;
    return arg->count > 0;
  }
  if (arg->kind != AS_PT2_INT || arg->integer >= AS_MAX_DIMS)
    return false;
  arg->integer += arg->integer >= 0 ? depth : 0;
  return true;
}

// For ops that work along the dimensions that they name, or along the last ones.
static bool batch_along_dims(Batcher *b) {
  const AsPt2Node *node = b->node;
  AsPt2Arg *args = copy_args(b, node->args, node->arg_count);
  int named = 0;
  for (AsPt2Arg *arg = args + 1; arg < args + node->arg_count; arg++) {
    if (!as_aten_lists_name("dim dim0 dim1", arg->name, strlen(arg->name)))
      continue;
    if (!shift_dims(arg, b->depth))
      return false;
    named++;
  }
  bool applies =
      named ? b->operands.count == 1 && args->tensor->rank > 0 &&
                  as_pt2_op_in(
                      node->op,
                      "sum mean amax amin max min argmax argmin any all prod var std logsumexp "
                      "linalg_vector_norm softmax log_softmax _softmax _log_softmax cumsum cumprod "
                      "sort topk select slice narrow transpose split split_with_sizes chunk unbind")
            : as_pt2_op_in(node->op, "linear layer_norm rms_norm tril triu");
  if (!applies)
    return false;
  args->tensor = lift(b, args->tensor, 0);
  append_copy(b, args, true);
  return true;
}

// For ops whose first operand alone is an example.
static bool batch_unary(Batcher *b) {
  const AsPt2Node *node = b->node;
  if (b->batched_count != 1 || !as_pt2_is_tensor(node->args) || !node->args->tensor->batch)
    return false;
  AsPt2Tensor *self = node->args->tensor, *result = node->results[0];
  AsPt2Tensor type = batch_type(b, result);
  if (node->result_count == 1 && self->dtype == result->dtype &&
      as_pt2_op_in(node->op,
                   "view reshape _unsafe_view flatten unflatten squeeze unsqueeze alias detach")) {
    result->batch = reshape(b, self->batch, type);
  } else if (node->result_count == 1 && as_pt2_op_in(node->op, "new_ones new_zeros new_full")) {
    AsPt2Arg *args = copy_args(b, node->args, node->arg_count);
    args->tensor = self->batch;
    append_copy(b, args, false)->results[0] = result; // only the operand's type counts
  } else if (node->result_count == 1 && result->rank == 0 && self->rank > 0 &&
             (strcmp(node->op, "aten.sum") == 0 || strcmp(node->op, "aten.mean") == 0)) {
    AsPt2Arg args[] = {
        as_pt2_tensor_arg("self",
                          as_pt2_append_cast(b->p, lift(b, self, 0), result->dtype, node->origin)),
        make_list(b, "dim", self->rank),
        {.name = "dtype", .kind = AS_PT2_DTYPE, .by_keyword = true, .dtype = result->dtype}};
    for (int d = 0; d < self->rank; d++)
      args[1].items[d] = as_pt2_int_arg(NULL, b->depth + d);
    const char *op = as_pt2_op_in(node->op, "sum") ? "aten.sum.dim_IntList" : "aten.mean.dim";
    result->batch = as_pt2_append(b->p, op, node->origin, &type, args, AS_COUNT(args));
  } else {
    return batch_along_dims(b);
  }
  return true;
}

typedef struct {
  Batcher *b;
  int64_t number; // of an example, among all those of the result
} Choice;

static bool choose_example(void *context, AsPt2Tensor **tensor) {
  const Choice *choice = context;
  Batcher *b = choice->b;
  AsPt2Tensor *value = (*tensor)->batch;
  int64_t number = choice->number, indices[AS_MAX_DIMS] = {0};
  for (int level = b->depth - 1; level >= 0; level--) {
    indices[level] = size_at(*tensor, level) == 1 ? 0 : number % b->sizes[level];
    number /= b->sizes[level];
  }
  for (int level = 0; level < count_levels(*tensor); level++) {
    AsPt2Tensor type = make_type(b, value->dtype, value->rank - 1, value->sizes + 1);
    AsPt2Arg args[] = {as_pt2_tensor_arg("self", value), as_pt2_int_arg("dim", 0),
                       as_pt2_int_arg("index", indices[level])};
    value = as_pt2_append(b->p, "aten.select.int", b->node->origin, &type, args, AS_COUNT(args));
  }
  *tensor = value ? value : *tensor;
  return true;
}

static bool repeat_for_each(Batcher *b) {
  AsPt2Program *p = b->p;
  const AsPt2Node *node = b->node;
  int64_t count = as_pt2_element_count(&(AsPt2Tensor){.rank = b->depth, .sizes = b->sizes});
  if (count < 1 || count > MAX_REPEATS ||
      p->nodes.count + count * ((int64_t)b->batched_count * b->depth + node->result_count) >
          AS_MAX_OPS)
    return as_pt2_refuse(p, hint,
                         "under vmap, %s is repeated for each example, and can be for 1 to %d",
                         node->op, MAX_REPEATS);
  AsPt2Node **copies = AS_NEW(&p->arena, AsPt2Node *, count);
  for (int64_t number = 0; number < count; number++) {
    AsPt2Arg *args = copy_args(b, node->args, node->arg_count);
    as_pt2_visit_tensors(args, node->arg_count, choose_example, &(Choice){b, number});
    copies[number] = append_copy(b, args, false);
  }
  for (int r = 0; r < node->result_count; r++) {
    AsPt2Tensor *result = node->results[r];
    AsPt2Tensor type = batch_type(&(Batcher){p, .depth = 1, .sizes = {count}}, result);
    AsPt2Arg list = make_list(b, "tensors", (int)count);
    for (int i = 0; i < count; i++)
      list.items[i] = as_pt2_tensor_arg(NULL, copies[i]->results[r]);
    result->batch = reshape(b, as_pt2_append(p, "aten.stack", node->origin, &type, &list, 1),
                            batch_type(b, result));
  }
  return true;
}

// Checks that a tensor's batch is within the limits, whichever vmaps it varies over.
static bool check_example(const Batcher *b, const AsPt2Tensor *example) {
  AsPt2Program *p = b->p;
  if (example->dynamic)
    return as_pt2_error(p, "under vmap, no size may depend on data");
  if (b->depth + example->rank > AS_MAX_DIMS)
    return as_pt2_error(p, "with its batch, a tensor is over the limit of %d dimensions",
                        AS_MAX_DIMS);
  int64_t bytes = as_dtypes[example->dtype].bytes;
  for (int d = 0; d < b->depth + example->rank; d++) {
    int64_t size = d < b->depth ? b->sizes[d] : example->sizes[d - b->depth];
    if (__builtin_mul_overflow(bytes, AS_MAX(size, 1), &bytes) || bytes > AS_MAX_TENSOR_BYTES)
      return as_pt2_error(p, "with its batch, a tensor is over the limit of 1 PiB");
  }
  return true;
}

static bool add_operand(void *context, AsPt2Tensor **tensor) {
  Batcher *b = context;
  *AS_PUSH(&b->p->arena, &b->operands) = *tensor;
  b->batched_count += (*tensor)->batch != NULL;
  for (int level = 0; level < count_levels(*tensor); level++) {
    int64_t size = size_at(*tensor, level);
    if (level >= b->depth || (size != 1 && size != b->p->vmaps.items[level]))
      return as_pt2_error(b->p, "it uses a tensor of a vmap that has ended");
    b->sizes[level] = size == 1 ? b->sizes[level] : size;
  }
  return true;
}

static bool begin_node(Batcher *b, AsPt2Program *p, const AsPt2Node *node) {
  *b = (Batcher){p, node, p->vmaps.count};
  for (int level = 0; level < b->depth; level++)
    b->sizes[level] = 1;
  return as_pt2_visit_tensors(node->args, node->arg_count, add_operand, b);
}

static AsPt2Tensor *viewed_by(AsPt2Tensor *example) {
  return example->batch ? example->may_view : example;
}

bool as_pt2_vmap_append(AsPt2Program *p, AsPt2Node *node) {
  Batcher b = {0};
  if (p->vmaps.count > 0 && as_pt2_may_write(node))
    return as_pt2_refuse(p, hint, "%s writes to a tensor under vmap", node->op);
  if (p->vmaps.count > 0 && !begin_node(&b, p, node))
    return false;
  if (b.batched_count == 0) {
    *AS_PUSH(&p->arena, &p->nodes) = node;
    return true;
  }
  if (as_pt2_op_in(node->op, "as_strided* broadcast_tensors meshgrid atleast_*"))
    return as_pt2_refuse(p, hint, "%s is not supported under vmap", node->op);
  for (int i = 0; i < b.operands.count + node->result_count; i++)
    if (!check_example(&b, i < node->result_count ? node->results[i]
                                                  : b.operands.items[i - node->result_count]))
      return false;
  if (node->result_count == 1 && (batch_product(&b) || batch_index(&b)))
    return true;
  bool is_new =
      is_pointwise(node)
          ? !as_pt2_op_in(node->op, "to contiguous positive real imag conj* _conj resolve_*")
          : as_pt2_op_in(node->op, "sum mean linear new_*");
  for (int r = 0; !is_new && r < node->result_count; r++)
    node->results[r]->may_view = viewed_by(b.operands.items[0]);
  return batch_pointwise(&b) || batch_unary(&b) || repeat_for_each(&b);
}

// Whether the node takes a tensor and `count` integers, of which `level` is the innermost vmap's.
static bool is_batch_mark(const Batcher *b, int count, int level) {
  const AsPt2Node *node = b->node;
  bool ok = node->arg_count == 1 + count && as_pt2_is_tensor(node->args) && node->result_count == 1;
  for (int i = 1; ok && i <= count; i++)
    ok = node->args[i].kind == AS_PT2_INT;
  return ok && b->depth > 0 && node->args[level].integer == b->depth;
}

// The position in a batch of dimension `dim` of a tensor that is one vmap further out, or -1.
static int find_position(const Batcher *b, int64_t dim, const AsPt2Tensor *outer,
                         const AsPt2Tensor *inner) {
  if (dim < -outer->rank || dim >= outer->rank || outer->rank != inner->rank + 1)
    return -1;
  return b->depth - 1 + (int)(dim < 0 ? dim + outer->rank : dim);
}

static bool refuse_mark(const Batcher *b) {
  return as_pt2_error(b->p, "the arguments of %s are malformed", b->node->op);
}

// Its arguments are the tensor, the dimension and the level.
static bool add_batch_dim(Batcher *b) {
  if (!is_batch_mark(b, 2, 2))
    return refuse_mark(b);
  AsPt2Tensor *outer = b->node->args->tensor, *inner = b->node->results[0];
  int position = find_position(b, b->node->args[1].integer, outer, inner);
  if (position < 0 || count_levels(outer) == b->depth)
    return refuse_mark(b);
  b->sizes[b->depth - 1] = b->p->vmaps.items[b->depth - 1];
  if (!check_example(b, inner))
    return false;
  AsPt2Tensor type = batch_type(b, inner);
  inner->batch = move_dim(b, lift_to(b, outer, b->depth - 1, 0, 0), position, b->depth - 1);
  inner->may_view = viewed_by(outer);
  return (!outer->dynamic && as_pt2_same_shape(inner->batch, &type)) || refuse_mark(b);
}

// Its arguments are the tensor, the level, the size of the batch and the dimension.
static bool remove_batch_dim(Batcher *b) {
  if (!is_batch_mark(b, 3, 1))
    return refuse_mark(b);
  AsPt2Tensor *inner = b->node->args->tensor, *outer = b->node->results[0];
  int position = find_position(b, b->node->args[3].integer, outer, inner);
  if (position < 0)
    return refuse_mark(b);
  b->sizes[b->depth - 1] = b->p->vmaps.items[b->depth - 1];
  if (!check_example(b, inner))
    return false;
  AsPt2Tensor *value = lift(b, inner, 0), type = batch_type(b, inner);
  if (!as_pt2_same_shape(value, &type))
    value = as_pt2_append_with_list(b->p, "aten.expand", b->node->origin, &type, value, "size",
                                    type.sizes);
  value = move_dim(b, value, b->depth - 1, position);
  outer->may_view = viewed_by(inner);
  if (b->depth > 1)
    outer->batch = value;
  else
    b->p->nodes.items[b->p->nodes.count - 1]->results[0] = outer;
  return true;
}

// Its arguments are the size of the batch and what random ops may do.
static bool enter_vmap(Batcher *b) {
  const AsPt2Arg *args = b->node->args;
  if (b->node->arg_count != 2 || args[0].kind != AS_PT2_INT || args[0].integer < 0 ||
      args[1].kind != AS_PT2_STRING)
    return refuse_mark(b);
  if (strcmp(args[1].string, "error") != 0)
    return as_pt2_refuse(b->p, hint, "vmap with randomness='%s' is not supported", args[1].string);
  if (b->depth == AS_MAX_DIMS)
    return as_pt2_error(b->p, "vmaps are nested more than %d deep", AS_MAX_DIMS);
  *AS_PUSH(&b->p->arena, &b->p->vmaps) = args[0].integer;
  return true;
}

bool as_pt2_vmap_mark(AsPt2Program *p, const AsPt2Node *node) {
  Batcher b;
  if (!begin_node(&b, p, node))
    return false;
  if (strcmp(node->op, "_add_batch_dim") == 0)
    return add_batch_dim(&b);
  if (strcmp(node->op, "_remove_batch_dim") == 0)
    return remove_batch_dim(&b);
  if (node->result_count == 0 && strcmp(node->op, "_vmap_increment_nesting") == 0)
    return enter_vmap(&b);
  if (node->result_count == 0 && strcmp(node->op, "_vmap_decrement_nesting") == 0)
    return p->vmaps.count-- > 0 || refuse_mark(&b);
  return (node->result_count == 0 && strcmp(node->op, "lazy_load_decompositions") == 0) ||
         as_pt2_refuse(
             p, hint, "vmap is the only function transform that is supported, and %s is of another",
             node->op);
}

static bool is_whole(void *context, AsPt2Tensor **tensor) {
  return !(*tensor)->batch ||
         as_pt2_refuse(context, hint,
                       "one example of a vmap is used in a cond, or outside the vmap");
}

bool as_pt2_vmap_check(AsPt2Program *p) {
  if (!as_pt2_visit_tensors(p->graph_outputs, p->graph_output_count, is_whole, p))
    return false;
  for (int i = 0; i < p->nodes.count; i++) {
    const AsPt2Node *node = p->nodes.items[i];
    as_pt2_set_subject(p, "node", node->origin.name);
    if (!as_pt2_visit_tensors(node->args, node->arg_count, is_whole, p))
      return false;
  }
  return true;
}
