// The rule of any structured op, named or generic. Loop i is factor i. A loop can be split if each
// operand that it indexes is cut into one run of elements for each step, and if the results either
// have it too or are combined in a way that a collective can finish.
//
// The maps tell which loops reduce: those that a result lacks. That agrees with the iterator types
// wherever those are true, and is still right where they are not.

#include "dialect/linalg/body.h"
#include "dialect/linalg/op.h"

#include <assert.h>
#include <math.h>
#include <mlir-c/Dialect/Linalg.h>

typedef uint32_t Loops; // bit i is loop i
_Static_assert(AS_MAX_FACTORS <= 32, "a bit for each loop");

typedef struct {
  MlirOperation op;
  AsRule *rule;
  MlirAttribute maps;
  MlirBlock body;
  int loop_count;
  int operand_count, first_init; // captured values come after the operands
  int64_t sizes[AS_MAX_FACTORS];
  Loops whole;
  AS_LIST(AsOccurrence) bindings;
} Structure;

static MlirAffineMap map_of(MlirAttribute maps, int operand) {
  return mlirAffineMapAttrGetValue(mlirArrayAttrGetElement(maps, operand));
}

static Loops loops_in(const Structure *s, MlirAffineExpr index) {
  Loops loops = 0;
  for (int loop = 0; loop < s->loop_count; loop++)
    loops |= (Loops)(s->sizes[loop] != 1 && mlirAffineExprIsFunctionOfDim(index, loop)) << loop;
  return loops;
}

// The loops of more than one step that an operand lacks.
static Loops loops_lacked(const Structure *s, int operand) {
  MlirAffineMap map = map_of(s->maps, operand);
  Loops loops = 0;
  for (int loop = 0; loop < s->loop_count; loop++)
    loops |= (Loops)(s->sizes[loop] != 1) << loop;
  for (intptr_t dim = 0; dim < mlirAffineMapGetNumResults(map); dim++)
    loops &= ~loops_in(s, mlirAffineMapGetResult(map, dim));
  return loops;
}

// Without a rule to tell it, a size that varies is just some size over 1.
static int64_t size_of(const Structure *s, int operand, int dim) {
  if (s->rule)
    return as_rule_shape(s->rule, operand)->sizes[dim];
  MlirType type = mlirValueGetType(mlirOperationGetOperand(s->op, operand));
  return mlirShapedTypeIsDynamicDim(type, dim) ? 2 : mlirShapedTypeGetDimSize(type, dim);
}

static bool read_structure(Structure *s, MlirOperation op, AsRule *rule) {
  *s = (Structure){op, rule, .maps = mlirLinalgGetIndexingMapsAttribute(op)};
  if (mlirAttributeIsNull(s->maps) || mlirOperationGetNumResults(op) == 0)
    return false;
  s->body = as_op_body(op);
  s->operand_count = (int)mlirOperationGetNumOperands(op);
  s->first_init = s->operand_count - (int)mlirOperationGetNumResults(op);
  s->loop_count = (int)mlirAffineMapGetNumDims(map_of(s->maps, 0));
  if (s->loop_count > AS_MAX_FACTORS || mlirBlockGetNumArguments(s->body) != s->operand_count)
    return false;
  for (int operand = 0; operand < s->operand_count; operand++) {
    MlirAffineMap map = map_of(s->maps, operand);
    MlirType type = mlirValueGetType(mlirOperationGetOperand(op, operand));
    if (mlirTypeIsAShaped(type) && !mlirShapedTypeHasStaticShape(type) &&
        !(as_type_has_formulas(type) && mlirShapedTypeGetRank(type) <= AS_MAX_DIMS))
      return false;
    for (int dim = 0; dim < mlirAffineMapGetNumResults(map); dim++) {
      MlirAffineExpr index = mlirAffineMapGetResult(map, dim);
      if (mlirAffineExprIsADim(index))
        s->sizes[mlirAffineDimExprGetPosition(index)] = size_of(s, operand, dim);
    }
  }
  return true;
}

// An index that is a constant plus a multiple of each loop.
typedef struct {
  double constant, strides[AS_MAX_FACTORS];
} Sum;

static bool add_terms(const Structure *s, Sum *sum, MlirAffineExpr index, double scale) {
  if (mlirAffineExprIsADim(index)) {
    intptr_t loop = mlirAffineDimExprGetPosition(index);
    sum->strides[loop] += s->sizes[loop] == 1 ? 0 : scale;
    return true;
  }
  if (mlirAffineExprIsAConstant(index)) {
    sum->constant += scale * (double)mlirAffineConstantExprGetValue(index);
    return true;
  }
  if (!mlirAffineExprIsAAdd(index) && !mlirAffineExprIsAMul(index))
    return false;
  MlirAffineExpr left = mlirAffineBinaryOpExprGetLHS(index);
  MlirAffineExpr right = mlirAffineBinaryOpExprGetRHS(index);
  if (mlirAffineExprIsAAdd(index))
    return add_terms(s, sum, left, scale) && add_terms(s, sum, right, scale);
  return mlirAffineExprIsAConstant(right) &&
         add_terms(s, sum, left, scale * (double)mlirAffineConstantExprGetValue(right));
}

// The loop whose steps cut a dimension of `size` into equal runs, or -1. That is the loop itself
// for `d0`, and `d0` for `d0 * 2 + d1` if windows of `d1` do not overlap.
static int find_cutting_loop(const Structure *s, MlirAffineExpr index, int64_t size) {
  Sum sum = {0};
  if (s->loop_count == 0 || !add_terms(s, &sum, index, 1) || sum.constant < 0)
    return -1;
  int widest = 0;
  for (int loop = 0; loop < s->loop_count; loop++) {
    if (sum.strides[loop] < 0)
      return -1;
    widest = sum.strides[loop] > sum.strides[widest] ? loop : widest;
  }
  double reach = sum.constant;
  for (int loop = 0; loop < s->loop_count; loop++) {
    if (loop == widest || sum.strides[loop] == 0)
      continue;
    if (as_rule_varies(s->rule, s->sizes[loop]))
      return -1;
    reach += sum.strides[loop] * (double)(s->sizes[loop] - 1);
  }
  double stride = sum.strides[widest];
  if (as_rule_varies(s->rule,
                     (int64_t)fmin(stride, 0x1p62))) // it could pass for a size that varies
    return -1;
  return stride > 0 && reach < stride && stride * (double)s->sizes[widest] == (double)size ? widest
                                                                                           : -1;
}

static void bind_operand(Structure *s, int operand) {
  MlirAffineMap map = map_of(s->maps, operand);
  Loops seen = 0;
  for (int dim = 0; dim < mlirAffineMapGetNumResults(map); dim++) {
    MlirAffineExpr index = mlirAffineMapGetResult(map, dim);
    int loop = find_cutting_loop(s, index, as_rule_shape(s->rule, operand)->sizes[dim]);
    Loops loops = loops_in(s, index);
    s->whole |= (loops & seen) | (loop < 0 ? loops : loops & ~(1u << loop));
    seen |= loops;
    if (loop < 0)
      continue;
    *AS_PUSH(s->rule->arena, &s->bindings) = (AsOccurrence){operand, dim, loop};
    if (operand >= s->first_init)
      *AS_PUSH(s->rule->arena, &s->bindings) =
          (AsOccurrence){s->rule->operand_count + operand - s->first_init, dim, loop};
  }
}

// The loop that a value is the position in, or -1.
static int loop_of(MlirValue value) {
  MlirOperation op = as_value_op(value);
  return !mlirOperationIsNull(op) && as_op_is(op, "linalg.index")
             ? (int)as_attribute_integer(as_op_get(op, "dim"), -1)
             : -1;
}

typedef AS_LIST(MlirOperation) Ops;

typedef struct {
  Ops ops;
  AsArena *arena;
} Collector;

static MlirWalkResult collect(MlirOperation op, void *data) {
  Collector *collector = data;
  *AS_PUSH(collector->arena, &collector->ops) = op;
  return MlirWalkResultAdvance;
}

static Ops list_body(MlirOperation op, AsArena *arena) {
  Collector collector = {.arena = arena};
  AS_EACH_OP(each, as_op_body(op)) {
    mlirOperationWalk(each, collect, &collector, MlirWalkPreOrder);
  }
  return collector.ops;
}

// The loop that every read of a captured tensor takes as its index in `dim`, or -1.
static int find_reading_loop(const Ops *ops, MlirValue tensor, int dim) {
  int loop = -1;
  for (int i = 0; i < ops->count; i++) {
    MlirOperation op = ops->items[i];
    for (intptr_t j = 0; j < mlirOperationGetNumOperands(op); j++) {
      if (!mlirValueEqual(mlirOperationGetOperand(op, j), tensor))
        continue;
      int read =
          as_op_is(op, "tensor.extract") ? loop_of(mlirOperationGetOperand(op, 1 + dim)) : -1;
      if (read < 0 || (loop >= 0 && read != loop))
        return -1;
      loop = read;
    }
  }
  return loop;
}

// The columns of an embedding table are split with the loop that walks along them. Its rows, which
// the data picks, stay whole.
static void bind_captures(Structure *s, const Ops *ops) {
  AsValues inputs = as_op_inputs(s->op, s->rule->arena);
  for (int input = s->operand_count; input < inputs.count; input++) {
    const AsShape *shape = as_rule_shape(s->rule, input);
    s->rule->tensors[input].unread = true;
    Loops seen = 0;
    for (int dim = 0; dim < shape->rank; dim++) {
      int loop = find_reading_loop(ops, inputs.items[input], dim);
      if (loop < 0 || shape->sizes[dim] != s->sizes[loop] || (seen >> loop & 1))
        continue;
      seen |= 1u << loop;
      *AS_PUSH(s->rule->arena, &s->bindings) = (AsOccurrence){input, dim, loop};
    }
  }
}

// Only a generic op keeps the additions to its positions when it is printed.
static void note_positions(Structure *s, const Ops *ops) {
  for (int i = 0; i < ops->count; i++) {
    int loop = mlirOperationGetNumResults(ops->items[i]) == 1
                   ? loop_of(mlirOperationGetResult(ops->items[i], 0))
                   : -1;
    if (loop < 0)
      continue;
    s->rule->factors[loop].contiguous = true;
    s->whole |= (Loops)!as_op_is(s->op, "linalg.generic") << loop;
  }
}

static bool is_read(const Structure *s, int operand) {
  return as_value_use_count(mlirBlockGetArgument(s->body, operand), 1) > 0;
}

static bool writes_once(const Structure *s, int init) {
  MlirAffineMap map = map_of(s->maps, init);
  MlirType type = mlirValueGetType(mlirOperationGetOperand(s->op, init));
  Loops seen = 0;
  for (intptr_t dim = 0; dim < mlirAffineMapGetNumResults(map); dim++) {
    MlirAffineExpr index = mlirAffineMapGetResult(map, dim);
    if ((!mlirAffineExprIsADim(index) && mlirShapedTypeGetDimSize(type, dim) != 1) ||
        (seen & loops_in(s, index)))
      return false;
    seen |= loops_in(s, index);
  }
  return loops_lacked(s, init) == 0;
}

bool as_linalg_overwrites(MlirOperation op, int result) {
  Structure s;
  return read_structure(&s, op, NULL) && !is_read(&s, s.first_init + result) &&
         writes_once(&s, s.first_init + result);
}

// Marks the first `count` operands in which `value` is linear, each alone or else all together.
static void find_linear(const Structure *s, MlirValue value, int count) {
  AsRuleTensor *tensors = s->rule->tensors;
  bool *marked = AS_NEW(s->rule->arena, bool, s->operand_count);
  bool *eligible = AS_NEW(s->rule->arena, bool, s->operand_count);
  bool any = false;
  for (int i = 0; i < count; i++) {
    eligible[i] =
        is_read(s, i) && mlirTypeIsATensor(mlirValueGetType(mlirOperationGetOperand(s->op, i)));
    marked[i] = eligible[i];
    tensors[i].linear = eligible[i] && as_body_is_linear(s->body, value, marked);
    any |= tensors[i].linear;
    marked[i] = false;
  }
  s->rule->additive = !any && as_body_is_linear(s->body, value, eligible);
  for (int i = 0; s->rule->additive && i < count; i++)
    tensors[i].linear = eligible[i];
}

// Every rank starts from the initial value. That does no harm to a maximum, or to a sum that starts
// from zero. Any other sum must get it once.
static void read_combiner(Structure *s) {
  int init = s->first_init;
  double start;
  bool known = as_linalg_constant(mlirOperationGetOperand(s->op, init), &start);
  AsCombiner combiner;
  if (!as_body_combiner(s->body, &combiner) || (combiner.skips_nan && (!known || isnan(start)))) {
    for (int operand = init; operand < s->operand_count; operand++)
      s->whole |= loops_lacked(s, operand);
    if (s->rule->result_count == 1 && writes_once(s, init))
      find_linear(s, mlirOperationGetOperand(mlirBlockGetTerminator(s->body), 0), s->operand_count);
    return;
  }
  for (int loop = 0; loop < s->loop_count; loop++)
    s->rule->factors[loop].reduction = combiner.reduction;
  if (combiner.reduction == AS_REDUCE_SUM) {
    s->rule->tensors[init].once = !known || start != 0;
    find_linear(s, combiner.term, init);
  }
}

static bool describe(MlirOperation op, AsRule *rule) {
  Structure s;
  if (!read_structure(&s, op, rule) || !as_body_is_pure(s.body))
    return false;
  rule->flops = as_body_flops(s.body);
  for (int loop = 0; loop < s.loop_count; loop++) {
    as_rule_add_factor(rule, s.sizes[loop]);
    rule->flops *= (double)s.sizes[loop];
  }
  for (int operand = 0; operand < s.operand_count; operand++) {
    rule->tensors[operand].unread = operand >= s.first_init || !is_read(&s, operand);
    bind_operand(&s, operand);
  }
  Ops ops = list_body(op, rule->arena);
  bind_captures(&s, &ops);
  note_positions(&s, &ops);
  read_combiner(&s);
  for (int i = 0; i < s.bindings.count; i++) {
    const AsOccurrence *at = &s.bindings.items[i];
    if (!(s.whole >> at->factor & 1))
      as_rule_place(rule, at->factor, at->tensor, at->dim, 1);
  }
  return true;
}

// Whether operand `index` of a body op is an index into a dimension that is split here.
static bool indexes_shard(const AsLocal *local, const AsValues *inputs, MlirOperation op,
                          int index) {
  if (!as_op_is(op, "tensor.extract"))
    return false;
  for (int input = (int)mlirOperationGetNumOperands(local->op); input < inputs->count; input++)
    if (mlirValueEqual(inputs->items[input], mlirOperationGetOperand(op, 0)))
      return as_local_is_split(local, input, index - 1);
  return false;
}

// linalg.index counts from this rank's first step, so its users get the offset added.
static void localize(AsLocal *local) {
  AsBuilder *builder = &local->program->builder;
  Ops whole = list_body(local->op, builder->arena);
  MlirValue offsets[AS_MAX_FACTORS] = {0};
  for (int loop = 0; loop < local->strategy.rule->factor_count; loop++) {
    if (local->strategy.rule->factors[loop].contiguous &&
        as_placement_dim_axes(&local->strategy.splits, loop))
      offsets[loop] = as_linalg_index(builder, as_local_factor_offset(local, loop));
  }

  AsValues inputs = as_op_inputs(local->op, builder->arena);
  Ops copied = list_body(as_local_clone(local), builder->arena);
  assert(copied.count == whole.count);
  for (int i = 0; i < whole.count; i++) {
    MlirOperation user = copied.items[i];
    for (int j = 0; j < mlirOperationGetNumOperands(user); j++) {
      MlirValue position = mlirOperationGetOperand(user, j);
      int loop = loop_of(position);
      if (loop < 0 || mlirValueIsNull(offsets[loop]) ||
          indexes_shard(local, &inputs, whole.items[i], j))
        continue;
      AsBuilder inner = as_builder_before(user, builder->arena);
      MlirValue terms[] = {position, offsets[loop]};
      mlirOperationSetOperand(
          user, j, as_builder_value(&inner, "arith.addi", 2, terms, mlirValueGetType(position)));
    }
  }
}

const AsLinalgRow as_linalg_structured_row = {.describe = describe, .localize = localize};
