// Attention over [batch, head, position, feature], with masks and grouped queries.
//
// It splits by batch, by head and by query position. Keys and values stay whole in position, so
// their gradients are partial when the queries are split. Heads split in two ways:
//
// - The query heads are (key heads, group), and a rank takes key heads along with their queries.
// - With fewer key heads than ranks, only the query heads are split. Every rank holds all the keys
//   and picks those that its queries use.
//
// With no mask and no dropout, keys and values may be split by position too, and go round a ring.
//
// Each device has its own fused kernels. The runtime's stand in for all of them, so a graph that
// was traced on one device runs on another.
//
// What a fused kernel's dropout draws depends on the shard. So where the backward op is split
// unlike the forward op, both run unfused, with draws that depend on each score's place in the
// whole.

#include "dialect/aten/ring.h"
#include "dialect/autoshard/loop.h"

#include <string.h>

enum { BATCH, HEAD, POSITION, FEATURE };
enum { POSITION_FACTOR = 1 };

// What a tensor is shaped like. OTHER is a seed or a length, which every rank holds whole.
typedef enum { OTHER, QUERY, KEY, MASK, LOGSUMEXP } Role;

static const struct {
  const char *name, *parameter; // in the op's schema, and in the runtime's kernel
  Role role;
} arguments[] = {
    {"grad_out", "grad_out", QUERY},
    {"grad_out_", "grad_out", QUERY},
    {"query", "query", QUERY},
    {"key", "key", KEY},
    {"value", "value", KEY},
    {"out", "out", QUERY},
    {"logsumexp", "logsumexp", LOGSUMEXP},
    {"attn_mask", "attn_mask", MASK},
    {"attn_bias", "attn_mask", MASK},
    {"philox_seed", "seed", OTHER},
};

static int find(MlirOperation op, const AsAtenRow *row, const char *name) {
  int position = 0;
  for (const char *at = row->arguments; *at; position++) {
    size_t length = strcspn(at, " ");
    if (length == strlen(name) && strncmp(at, name, length) == 0)
      return as_aten_operand(op, position, name);
    at += length + (at[length] == ' ');
  }
  return as_aten_named(op, name);
}

static bool is_backward(const AsAtenRow *row) {
  return strncmp(row->arguments, "grad_out", strlen("grad_out")) == 0;
}

static bool is_causal(MlirOperation op) {
  return as_aten_integer(op, "is_causal", false);
}

static bool has_dropout(MlirOperation op) {
  return as_attribute_real(as_op_get(op, "dropout_p"), 0) != 0;
}

static const Role *find_roles(const AsAtenOp *op) {
  static const Role forward[] = {QUERY, LOGSUMEXP, OTHER, OTHER},
                    backward[] = {QUERY, KEY, KEY, MASK};
  const AsRule *rule = op->rule;
  Role *roles = AS_NEW(rule->arena, Role, as_rule_tensor_count(rule));
  for (int i = 0; i < AS_COUNT(arguments); i++) {
    int operand = find(op->op, op->row, arguments[i].name);
    if (operand >= 0)
      roles[operand] = arguments[i].role;
  }
  for (int i = 0; i < rule->result_count && i < AS_COUNT(forward); i++)
    roles[rule->operand_count + i] = is_backward(op->row) ? backward[i] : forward[i];
  return roles;
}

// The last rank has the most keys to attend to. It computes two blocks, and then merges them.
static void make_causal(AsFactor *position) {
  position->contiguous = position->triangular = true;
  position->scratch = 1;
}

typedef struct {
  const Role *roles;
  const AsShape *query, *key;
  bool causal;
} Attention;

static bool add_factors(AsRule *rule, const Attention *a, bool by_query_head) {
  int64_t heads = a->query->sizes[HEAD], key_heads = a->key->sizes[HEAD];
  int batch = as_rule_add_factor(rule, a->query->sizes[BATCH]);
  int position = as_rule_add_factor(rule, a->query->sizes[POSITION]);
  int head = as_rule_add_factor(rule, by_query_head ? heads : key_heads);
  int group = as_rule_add_factor(rule, by_query_head ? 1 : heads / key_heads);
  if (a->causal)
    make_causal(&rule->factors[position]);
  rule->factors[head].contiguous = by_query_head;
  rule->factors[head].scratch = by_query_head;

  bool padded = false; // one kernel rounds the length of its logsumexp up
  for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++) {
    const AsShape *shape = as_rule_shape(rule, tensor);
    Role role = a->roles[tensor];
    rule->tensors[tensor].complete = role == OTHER || as_shape_elements(shape) == 0;
    if (rule->tensors[tensor].complete)
      continue;
    int missing = role == MASK ? 4 - shape->rank : 0;
    if (shape->rank + missing < 3 || missing < 0 ||
        !as_rule_bind(rule, batch, tensor, BATCH - missing))
      return false;
    if (role == KEY) {
      if (shape->sizes[HEAD] != key_heads || shape->sizes[BATCH] != a->query->sizes[BATCH])
        return false;
      if (!by_query_head)
        as_rule_place(rule, head, tensor, HEAD, 1);
      continue;
    }
    if (role == LOGSUMEXP && shape->sizes[POSITION] != a->query->sizes[POSITION])
      padded = true;
    else if (!as_rule_bind(rule, position, tensor, POSITION - missing))
      return false;
    if (missing > HEAD || shape->sizes[HEAD - missing] == 1)
      continue;
    if (shape->sizes[HEAD - missing] != heads)
      return false;
    as_rule_place(rule, head, tensor, HEAD - missing, 1);
    as_rule_place(rule, group, tensor, HEAD - missing, key_heads);
  }
  if (padded)
    as_rule_keep_whole(rule, position);
  return true;
}

// Adds the ring after the last alternative, if the op allows it.
static void add_ring(AsRule *rule, const Attention *a) {
  int64_t length = a->query->sizes[POSITION];
  bool suits = length == a->key->sizes[POSITION] && !as_rule_varies(rule, length);
  for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++)
    suits &= a->roles[tensor] != MASK &&
             (a->roles[tensor] == OTHER || as_rule_shape(rule, tensor)->sizes[POSITION] == length);
  if (!suits)
    return;
  AsRule *ring = as_rule_add_alternative(rule->next ? (AsRule *)rule->next : rule);
  add_factors(ring, a, false);
  ring->factors[POSITION_FACTOR].is_ring = ring->factors[POSITION_FACTOR].contiguous = true;
  for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++)
    if (a->roles[tensor] == KEY) {
      as_rule_bind(ring, POSITION_FACTOR, tensor, POSITION);
      ring->tensors[tensor].circles = true;
    }
}

static bool suits_fused_kernel(const AsShape *query, const AsShape *key, const AsShape *value) {
  return query->rank == 4 && key->rank == 4 && value->rank == 4 && as_shape_elements(query) > 0 &&
         as_shape_elements(key) > 0 && query->sizes[HEAD] % key->sizes[HEAD] == 0 &&
         key->sizes[HEAD] == value->sizes[HEAD] && key->sizes[BATCH] == query->sizes[BATCH] &&
         value->sizes[BATCH] == query->sizes[BATCH];
}

// `by_index`: dropout depends on each score's place in the whole, so every shard needs offsets.
static bool bind_attention(AsAtenOp *op, bool by_index) {
  AsRule *rule = op->rule;
  int query = find(op->op, op->row, "query"), key = find(op->op, op->row, "key"),
      value = find(op->op, op->row, "value");
  if (query < 0 || key < 0 || value < 0)
    return false;
  Attention a = {find_roles(op), as_aten_shape(op, query), as_aten_shape(op, key),
                 is_causal(op->op)};
  if (!suits_fused_kernel(a.query, a.key, as_aten_shape(op, value)))
    return false;

  rule->kernel = AS_KERNEL_ATTENTION;
  // Two products forward, and five backward. A causal mask leaves half of each.
  rule->flops = (is_backward(op->row) ? 10.0 : 4.0) * as_shape_elements(a.query) *
                a.key->sizes[POSITION] / (a.causal ? 2 : 1);
  bool grouped = a.key->sizes[HEAD] > 1 && a.key->sizes[HEAD] < a.query->sizes[HEAD];
  if (!add_factors(rule, &a, by_index && grouped))
    return false;
  for (int f = 0; by_index && f < rule->factor_count; f++)
    rule->factors[f].contiguous = true;
  if (grouped && !by_index && !add_factors(as_rule_add_alternative(rule), &a, true))
    return false;
  if (!by_index && rule->result_count > 1) // The composite op has no logsumexp to merge by.
    add_ring(rule, &a);
  return true;
}

// The composite op also takes any number of leading dimensions, which broadcast.
static bool composite(AsAtenOp *op) {
  AsRule *rule = op->rule;
  rule->random = has_dropout(op->op);
  if (as_aten_positional_count(op->op) < 3 || rule->result_count != 1)
    return false;
  if (suits_fused_kernel(as_aten_shape(op, 0), as_aten_shape(op, 1), as_aten_shape(op, 2)))
    return bind_attention(op, false);
  if (!as_aten_read(op, as_aten_integer(op->op, "enable_gqa", false)
                            ? "... _ q _, ... _ _ _, ... _ _ _, attn_mask: ... _ q _ -> ... _ q _"
                            : "... q _, ... _ _, ... _ _, attn_mask: ... q _ -> ... q _"))
    return false;
  const AsShape *key = as_aten_shape(op, 1);
  rule->kernel = AS_KERNEL_ATTENTION;
  rule->flops = 4.0 * as_shape_elements(as_aten_result_shape(op)) * key->sizes[key->rank - 2];
  if (is_causal(op->op))
    make_causal(as_aten_factor(op, 'q'));
  return true;
}

static bool for_cpu(AsAtenOp *op) {
  return !has_dropout(op->op) && op->rule->result_count == (is_backward(op->row) ? 3 : 2) &&
         bind_attention(op, false);
}

// The backward op takes the forward op's seed, so it draws nothing of its own.
static bool for_cuda(AsAtenOp *op) {
  AsRule *rule = op->rule;
  bool backward = is_backward(op->row), drops = has_dropout(op->op);
  rule->random = drops && !backward;
  if (backward ? rule->result_count < 3 || rule->result_count > 4 ||
                     (drops && find(op->op, op->row, "philox_seed") < 0)
               : rule->result_count < 2 || as_aten_integer(op->op, "return_debug_mask", false))
    return false;
  return bind_attention(op, drops);
}

// This kernel aligns the causal diagonal with the last key, and the others with the first.
static bool flash(AsAtenOp *op) {
  return for_cuda(op) && (!is_causal(op->op) ||
                          as_aten_shape(op, find(op->op, op->row, "query"))->sizes[POSITION] ==
                              as_aten_shape(op, find(op->op, op->row, "key"))->sizes[POSITION]);
}

static void localize_attention(AsAtenCall *call) {
  AsLocal *local = call->local;
  const AsRule *rule = local->strategy.rule;
  int query = find(local->op, call->row, "query"), key = find(local->op, call->row, "key");
  const AsShape *queries = as_rule_shape(rule, query), *keys = as_rule_shape(rule, key);
  if (is_causal(local->op) && as_local_is_split(local, query, queries->rank - 2))
    as_aten_call_set_offset(call, "query_offset", query, queries->rank - 2);
  if (suits_fused_kernel(queries, keys, as_rule_shape(rule, key + 1)) && keys->sizes[HEAD] > 1 &&
      as_local_is_split(local, query, HEAD) && !as_local_is_split(local, key, HEAD) &&
      as_placement_is_contiguous(&local->placements[query], &local->program->machine->mesh, HEAD)) {
    as_aten_call_set_offset(call, "head_offset", query, HEAD);
    as_aten_call_set_integer(call, "group_size", queries->sizes[HEAD] / keys->sizes[HEAD]);
  }
}

static void localize_cuda(AsAtenCall *call);

// Of its first result, which is shaped like the queries in both passes.
static MlirAttribute find_placement(MlirOperation op) {
  MlirAttribute placements = as_op_get(op, AS_ATTR_PLACEMENT);
  return as_attribute_count(placements) ? mlirArrayAttrGetElement(placements, 0) : AS_NO_ATTRIBUTE;
}

// Whether only backward ops with the same split take the forward op's random state. An op that is
// drawn again in a later loop must draw alike there, however its backward op is split.
static bool is_split_alike(MlirOperation forward, bool *mask_grad) {
  MlirAttribute placement = find_placement(forward);
  if (mlirAttributeIsNull(placement) || as_op_has(forward, AS_ATTR_DRAW))
    return false;
  for (int i = 2; i < mlirOperationGetNumResults(forward); i++)
    for (MlirOpOperand use = mlirValueGetFirstUse(mlirOperationGetResult(forward, i));
         !mlirOpOperandIsNull(use); use = mlirOpOperandGetNextUse(use)) {
      MlirOperation user = mlirOpOperandGetOwner(use);
      const AsAtenRow *row = as_aten_find_row(as_op_name(user));
      if (!row || row->localize != localize_cuda || find_placement(user).ptr != placement.ptr)
        return false;
      *mask_grad |= mlirOperationGetNumResults(user) == 4;
    }
  return true;
}

// Passes `place`: the offset and the whole size of the queries' batch, heads and positions.
static void place_dropout(AsAtenCall *call) {
  AsLocal *local = call->local;
  MlirContext context = local->program->builder.context;
  int query = find(local->op, call->row, "query");
  MlirAttribute place[FEATURE];
  for (int dim = 0; dim < FEATURE; dim++) {
    MlirAttribute pair[] = {
        as_aten_call_extent(call, as_local_offset(local, query, dim)),
        as_aten_call_whole(call, as_rule_shape(local->strategy.rule, query)->sizes[dim])};
    place[dim] = mlirArrayAttrGet(context, AS_COUNT(pair), pair);
  }
  as_aten_call_set(call, "place", mlirArrayAttrGet(context, AS_COUNT(place), place));
  as_aten_call_set(call, "dropout_p", as_op_get(local->op, "dropout_p"));
  if (is_backward(call->row))
    return;
  as_aten_call_set(call, AS_ATEN_SEEDED, mlirArrayAttrGet(context, 0, NULL)); // one for all ranks
  bool mask_grad = false; // which not every kernel can give
  if (is_split_alike(local->op, &mask_grad))
    as_aten_call_set_integer(call, "split_alike", true);
  if (mask_grad)
    as_aten_call_set_integer(call, "mask_grad", true);
}

// Passes `others`: the local shape and the type of each result after the first.
static void describe_results(AsAtenCall *call) {
  AsLocal *local = call->local;
  AsBuilder *builder = &local->program->builder;
  MlirAttribute *others = AS_NEW(builder->arena, MlirAttribute, call->result_count);
  for (int i = 1; i < call->result_count; i++) {
    MlirAttribute pair[] = {as_aten_call_sizes(call, local->strategy.rule->operand_count + i),
                            mlirTypeAttrGet(mlirShapedTypeGetElementType(local->result_types[i]))};
    others[i - 1] = mlirArrayAttrGet(builder->context, AS_COUNT(pair), pair);
  }
  as_aten_call_set(call, "others",
                   mlirArrayAttrGet(builder->context, call->result_count - 1, others));
}

// Returns false unless the op runs as a ring.
static bool localize_ring(AsAtenCall *call) {
  if (as_rule_ring(call->local->strategy.rule) == AS_NONE)
    return false;
  bool backward = is_backward(call->row);
  as_aten_call_ring(call, backward, is_causal(call->local->op));
  if (!backward)
    describe_results(call);
  return true;
}

static void localize_cpu(AsAtenCall *call) {
  if (!localize_ring(call))
    localize_attention(call);
}

static void localize_cuda(AsAtenCall *call) {
  if (localize_ring(call))
    return;
  MlirOperation op = call->local->op;
  bool backward = is_backward(call->row);
  as_aten_call_become(
      call, backward ? AS_ATEN_LOCAL "attention_backward" : AS_ATEN_LOCAL "attention_as_traced", 0);
  for (int i = 0; i < AS_COUNT(arguments); i++)
    as_aten_call_pass(call, arguments[i].parameter, find(op, call->row, arguments[i].name));
  as_aten_call_set(call, "is_causal", as_op_get(op, "is_causal"));
  as_aten_call_set(call, "scale", as_op_get(op, "scale"));
  localize_attention(call);
  if (has_dropout(op))
    place_dropout(call);
  if (!backward)
    describe_results(call);
  else if (call->result_count == 4)
    as_aten_call_set_integer(call, "mask_grad", true);
}

#define CUDA .localize = localize_cuda, .takes_empty = true, .describe

const AsAtenRow as_aten_attention_rows[] = {
    {"scaled_dot_product_attention", .describe = composite, .localize = localize_attention,
     .arguments = "query key value attn_mask", .kernel = "scaled_dot_product_attention"},
    {"_scaled_dot_product_flash_attention_for_cpu", .describe = for_cpu, .localize = localize_cpu,
     .arguments = "query key value", .kernel = "attention"},
    {"_scaled_dot_product_flash_attention_for_cpu_backward", .describe = for_cpu,
     .localize = localize_cpu, .arguments = "grad_out query key value out logsumexp",
     .kernel = "attention_backward"},
    {"_scaled_dot_product_flash_attention", CUDA = flash, .arguments = "query key value"},
    {"_scaled_dot_product_flash_attention_backward", CUDA = flash,
     .arguments = "grad_out query key value out logsumexp"},
    {"_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention", CUDA = for_cuda,
     .arguments = "query key value attn_bias"},
    {"_scaled_dot_product_efficient_attention_backward", CUDA = for_cuda,
     .arguments = "grad_out_ query key value attn_bias out logsumexp philox_seed"},
    {"_scaled_dot_product_cudnn_attention_backward", CUDA = for_cuda,
     .arguments = "grad_out query key value out logsumexp philox_seed philox_offset attn_bias"},
    {0},
};
