// Each pass of keys to the next rank is an all-to-all with one receiver. It stands before the step
// that uses the same keys, so the scheduler can hide it behind that step. Going backward, the sums
// of the keys' gradients follow one step behind.
//
// Values within the form are the runtime's own objects (_runtime/kernels_ring.py). Their types tell
// only their bytes.

#include "dialect/aten/ring.h"

// Sets of the op's tensors, by what they are to the ring.
enum { QUERIES = 1, KEYS = 2, QUERY_RESULTS = 4, KEY_RESULTS = 8 };

// The bytes that a value has on the fullest rank: some sets as they are, and some widened.
typedef struct {
  unsigned plain, wide;
  int divisor;
} Size;

typedef struct {
  AsAtenCall *call;
  AsLocal *local;
  AsArena *arena;
  MlirType type;
  AsAxes axis;
  bool causal;
} Ring;

static unsigned set_of(const AsRule *rule, int tensor) {
  unsigned set = rule->tensors[tensor].circles ? KEYS : QUERIES;
  return rule->tensors[tensor].complete ? 0 : tensor < rule->operand_count ? set : set << 2;
}

static int weight_of(const AsRule *rule, Size size, int tensor) {
  unsigned set = set_of(rule, tensor);
  return !!(size.plain & set) +
         (size.wide & set ? as_aten_widening(as_rule_shape(rule, tensor)) : 0);
}

// NULL if the formula would be too long.
static const AsFormula *count_bytes(const Ring *r, Size size) {
  const AsRule *rule = r->local->strategy.rule;
  const AsFormula *sum = as_formula_constant(0, r->arena);
  for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++)
    for (int i = 0; sum && i < weight_of(rule, size, tensor); i++)
      sum = as_formula_combine(AS_FORMULA_ADD, sum, as_local_bytes(r->local, tensor), r->arena);
  return sum && size.divisor
             ? as_formula_combine(AS_FORMULA_DIVIDE, sum,
                                  as_formula_constant(size.divisor, r->arena), r->arena)
             : sum;
}

static int64_t count_example_bytes(const Ring *r, Size size) {
  const AsMachine *machine = r->local->program->machine;
  const AsRule *rule = r->local->strategy.rule;
  int64_t bytes = 0;
  for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++) {
    AsShape part = as_example_local_shape(&machine->sizes, &r->local->placements[tensor],
                                          &machine->mesh, as_rule_shape(rule, tensor));
    bytes += weight_of(rule, size, tensor) * as_shape_bytes(&part);
  }
  return bytes / AS_MAX(size.divisor, 1);
}

static AsAtenCall begin(const Ring *r, const char *kernel, MlirValue first, MlirValue second) {
  AsAtenCall call =
      as_aten_call_on(r->call, as_arena_format(r->arena, AS_ATEN_LOCAL "%s", kernel), first);
  if (!mlirValueIsNull(second))
    *AS_PUSH(r->arena, &call.operands) = second;
  return call;
}

static MlirValue add(const Ring *r, AsAtenCall *call, Size size) {
  return as_aten_call_add(call, r->type, count_bytes(r, size));
}

// Appends a kernel that makes a parcel, and gives what other ranks send for it.
static MlirValue exchange(const Ring *r, AsAtenCall *call, Size size) {
  return as_local_exchange(r->local, add(r, call, size), r->type, r->axis,
                           count_example_bytes(r, size), AS_ATTR_TO_PEER);
}

// A call on the op's operands, and what the mirror has sent of its own.
static AsAtenCall begin_on_operands(const Ring *r, const char *kernel, MlirValue mirrored) {
  AsLocal *local = r->local;
  const AsRule *rule = local->strategy.rule;
  AsAtenCall call = begin(r, kernel, local->operands[0], (MlirValue){NULL});
  for (int i = 1; i < rule->operand_count; i++)
    if (set_of(rule, i))
      *AS_PUSH(r->arena, &call.operands) = local->operands[i];
  if (!mlirValueIsNull(mirrored))
    as_aten_call_set_tensor(&call, "mirrored", mirrored);
  int axis = __builtin_ctz(r->axis), ranks = local->program->machine->mesh.sizes[axis];
  int64_t length = rule->factors[as_rule_ring(rule)].size,
          units = local->strategy.splits.axes[axis].span.size;
  as_aten_call_set(&call, "rank", as_aten_call_extent(&call, as_local_coordinate(local, axis)));
  as_aten_call_set_integer(&call, "ranks", ranks);
  as_aten_call_set_integer(&call, "length", length);
  as_aten_call_set_integer(&call, "chunk", (units + ranks - 1) / ranks * (length / units));
  as_aten_call_set_integer(&call, "is_causal", r->causal);
  return call;
}

void as_aten_call_ring(AsAtenCall *call, bool backward, bool causal) {
  AsLocal *local = call->local;
  MlirContext context = local->program->builder.context;
  const MlirValue none = {NULL};
  int64_t any = mlirShapedTypeGetDynamicSize();
  Ring r = {
      call,
      local,
      local->program->builder.arena,
      mlirRankedTensorTypeGet(1, &any, mlirIntegerTypeUnsignedGet(context, 8), AS_NO_ATTRIBUTE),
      as_placement_dim_axes(&local->strategy.splits, as_rule_ring(local->strategy.rule)),
      causal};
  const unsigned results = QUERY_RESULTS | KEY_RESULTS;
  const Size held = {QUERIES | results, results};

  MlirValue mirrored = none, sums = none;
  AsAtenCall step;
  if (causal) {
    step = begin_on_operands(&r, "ring_mirror", none);
    mirrored = exchange(&r, &step, (Size){QUERIES | KEYS, 0, 2});
  }
  step = begin_on_operands(&r, "ring_begin", mirrored);
  as_aten_call_set(&step, "scale", as_op_get(local->op, "scale"));
  MlirValue state = add(&r, &step, held);
  step = begin_on_operands(&r, "ring_keys", mirrored);
  MlirValue keys = add(&r, &step, (Size){KEYS});

  int ranks = as_mesh_group_size(&local->program->machine->mesh, r.axis);
  for (int i = 0; i < ranks; i++) {
    MlirValue next = none;
    if (i + 1 < ranks) {
      step = begin(&r, "ring_pass", keys, state);
      as_aten_call_set(&step, AS_ATTR_ALIASES, mlirUnitAttrGet(context));
      next = exchange(&r, &step, (Size){KEYS});
    }
    step = begin(&r, backward ? "ring_differentiate" : "ring_attend", state, keys);
    as_aten_call_set_real(&step, AS_ATTR_SECONDS, 0);
    as_aten_call_set_integer(&step, AS_ATTR_OVERWRITES, 0);
    state = add(&r, &step, held);
    if (backward) {
      step = begin(&r, "ring_sum", state, sums);
      sums = exchange(&r, &step, (Size){0, KEY_RESULTS});
    }
    keys = next;
  }

  if (causal) {
    step = begin(&r, "ring_return", state, sums);
    mirrored = exchange(&r, &step, (Size){results, 0, 2});
  }
  AsAtenCall last = begin(&r, backward ? "ring_gradients" : "ring_output", state, sums);
  if (causal)
    as_aten_call_set_tensor(&last, "mirrored", mirrored);
  last.result_count = call->result_count;
  *call = last;
}
