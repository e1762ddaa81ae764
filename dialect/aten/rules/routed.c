// Ops on tokens that are sorted by expert. dialect/aten/experts.h puts them in a model's place.
//
//     order, tally = route(ids)              sorts each rank's tokens by their experts' numbers
//     rows = dispatch(x, order, tally)       brings them into that order, and to those ranks
//     rows = mm(rows, weights, tally)        multiplies each by its expert's matrix
//     sums = outer(rows, rows, tally)        is the gradient of those matrices
//     x = combine(rows, order, tally)        brings them back
//
// `repeat` makes a token of each row for each of its experts, and `fold` sums those again. Since a
// rank sorts only the tokens that it has, every op is parallel over them.

#include "dialect/aten/op.h"

// Binds the tokens to dimension 0 of some tensors, and the experts to that of others and of the
// tally.
static bool bind(AsRule *rule, int operand_count, int result_count, unsigned tokens,
                 unsigned experts, int tally) {
  if (rule->operand_count != operand_count || rule->result_count != result_count)
    return false;
  for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++)
    if (as_rule_shape(rule, tensor)->rank == 0)
      return false;
  const AsShape *counts = as_rule_shape(rule, tally);
  as_rule_add_factor(rule, as_rule_shape(rule, 0)->sizes[0]);
  as_rule_add_factor(rule, counts->sizes[0]);
  rule->may_route = rule->tensors[tally].tally = true;
  bool ok = counts->rank == 1 && !as_rule_varies(rule, counts->sizes[0]);
  for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++)
    if ((tokens | experts | 1u << tally) >> tensor & 1)
      ok &=
          as_rule_bind(rule, tokens >> tensor & 1 ? AS_TOKEN_FACTOR : AS_EXPERT_FACTOR, tensor, 0);
  return ok;
}

// Gives two dimensions a factor.
static bool join(AsRule *rule, int tensor, int dim, int other, int other_dim) {
  if (dim >= as_rule_shape(rule, tensor)->rank || other_dim >= as_rule_shape(rule, other)->rank)
    return false;
  int factor = as_rule_add_factor(rule, as_rule_shape(rule, tensor)->sizes[dim]);
  return as_rule_bind(rule, factor, tensor, dim) && as_rule_bind(rule, factor, other, other_dim);
}

static bool join_features(AsRule *rule, int result) {
  bool ok = as_rule_shape(rule, 0)->rank == as_rule_shape(rule, result)->rank;
  for (int dim = 1; ok && dim < as_rule_shape(rule, 0)->rank; dim++)
    ok = join(rule, 0, dim, result, dim);
  return ok;
}

static bool route(AsAtenOp *op) {
  op->rule->exchanges = true;
  return bind(op->rule, 1, 2, 0x3, 0, 2) && as_aten_shape(op, 0)->rank == 1;
}

static bool move(AsAtenOp *op) {
  op->rule->exchanges = true;
  return bind(op->rule, 3, 1, 0xb, 0, 2) && join_features(op->rule, 3);
}

static bool mm(AsAtenOp *op) {
  AsRule *rule = op->rule;
  if (!bind(rule, 3, 1, 0x9, 0x2, 2) || !join(rule, 0, 1, 1, 1) || !join(rule, 1, 2, 3, 1))
    return false;
  rule->flops = 2.0 * as_shape_elements(as_aten_shape(op, 0)) * as_aten_shape(op, 1)->sizes[2];
  return true;
}

static bool outer(AsAtenOp *op) {
  AsRule *rule = op->rule;
  if (!bind(rule, 3, 1, 0x3, 0x8, 2) || !join(rule, 0, 1, 3, 1) || !join(rule, 1, 1, 3, 2))
    return false;
  rule->flops = 2.0 * as_shape_elements(as_aten_shape(op, 0)) * as_aten_shape(op, 1)->sizes[1];
  return true;
}

static bool repeat_or_fold(AsAtenOp *op) {
  AsRule *rule = op->rule;
  if (rule->operand_count != 1 || rule->result_count != 1 || as_aten_shape(op, 0)->rank == 0)
    return false;
  int64_t rows = AS_MIN(as_aten_shape(op, 0)->sizes[0], as_aten_shape(op, 1)->sizes[0]);
  int factor = as_rule_add_factor(rule, rows);
  for (int tensor = 0; tensor < 2; tensor++)
    as_rule_place(rule, factor, tensor, 0, 1);
  return join_features(rule, 1) && rows > 0 && as_aten_shape(op, 0)->sizes[0] % rows == 0 &&
         as_aten_shape(op, 1)->sizes[0] % rows == 0;
}

static MlirType tensor_type(MlirType element, int count, const int64_t *sizes) {
  return mlirRankedTensorTypeGet(count, sizes, element, mlirAttributeGetNull());
}

// Ranks first tell each other how many tokens they have for each expert, and for none.
static void localize_route(AsAtenCall *call) {
  AsLocal *local = call->local;
  AsAxes axes = local->strategy.routed;
  int64_t experts = local->strategy.rule->factors[AS_EXPERT_FACTOR].size;
  int64_t ranks = as_mesh_group_size(&local->program->machine->mesh, axes);
  as_aten_call_become(call, AS_ATEN_LOCAL "route_tokens", 1);
  as_aten_call_set_integer(call, "experts", experts);
  if (!axes)
    return;
  MlirType i64 = mlirIntegerTypeGet(local->program->builder.context, 64);
  AsAtenCall count = as_aten_call_on(call, AS_ATEN_LOCAL "count_tokens", local->operands[0]);
  as_aten_call_set_integer(&count, "experts", experts);
  as_aten_call_set_integer(&count, "ranks", ranks);
  MlirValue sent = as_aten_call_add(
      &count, tensor_type(i64, 3, (int64_t[]){1, ranks, experts / ranks + 1}), NULL);
  as_aten_call_set_tensor(call, "sent", sent);
  as_aten_call_set_tensor(
      call, "received",
      as_local_exchange(local, sent,
                        tensor_type(i64, 3, (int64_t[]){ranks, 1, experts / ranks + 1}), axes,
                        experts + ranks, NULL));
}

// The call's first operand becomes what the other ranks send for it, once `kernel` has packed it.
static void exchange(AsAtenCall *call, const char *kernel) {
  AsLocal *local = call->local;
  const AsMachine *machine = local->program->machine;
  AsAtenCall pack = as_aten_call_of(local, call->row);
  as_aten_call_become(&pack, kernel, pack.operands.count);
  AsLocal routed = *local;
  routed.is_routed = true;
  MlirType type = local->is_routed ? local->result_types[0] : mlirValueGetType(local->operands[0]);
  MlirValue parcel = as_aten_call_add(&pack, type, as_local_bytes(&routed, 3));
  AsShape even = as_example_local_shape(&machine->sizes, local->placements, &machine->mesh,
                                        as_rule_shape(local->strategy.rule, 0));
  call->operands.items[0] =
      as_local_exchange(local, parcel, type, local->strategy.routed,
                        as_routed_share(as_shape_elements(&even)), AS_ATTR_ROUTED);
}

static void localize_dispatch(AsAtenCall *call) {
  bool travels = call->local->strategy.routed;
  as_aten_call_become(call, travels ? AS_ATEN_LOCAL "group_tokens" : AS_ATEN_LOCAL "sort_tokens",
                      3);
  if (travels)
    exchange(call, AS_ATEN_LOCAL "send_tokens");
}

static void localize_combine(AsAtenCall *call) {
  as_aten_call_become(call, AS_ATEN_LOCAL "unsort_tokens", 2);
  if (call->local->strategy.routed)
    exchange(call, AS_ATEN_LOCAL "return_tokens");
}

#define ROUTED .takes_empty = true, .describe

const AsAtenRow as_aten_routed_rows[] = {
    {"routed.route", ROUTED = route, .localize = localize_route},
    {"routed.dispatch", ROUTED = move, .linear = "0", .localize = localize_dispatch},
    {"routed.combine", ROUTED = move, .linear = "0", .localize = localize_combine},
    {"routed.mm", ROUTED = mm, .linear = "01", .kernel = "routed_mm"},
    {"routed.outer", ROUTED = outer, .linear = "01", .kernel = "routed_outer"},
    {"routed.repeat", ROUTED = repeat_or_fold, .linear = "0", .kernel = "repeat_tokens"},
    {"routed.fold", ROUTED = repeat_or_fold, .linear = "0", .kernel = "fold_tokens"},
    {0},
};
