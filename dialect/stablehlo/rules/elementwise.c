// Ops that work element by element, and those that make a tensor from nothing.

#include "dialect/stablehlo/op.h"

#include <math.h>

static void elementwise(AsHloOp *op) {
  const AsShape *shape = as_rule_shape(op->rule, op->result);
  for (int dim = 0; dim < shape->rank; dim++)
    as_hlo_share(op, dim);
  op->rule->flops = (double)as_shape_elements(shape);
}

// Terms of both signs times an infinity would sum to NaN.
static void multiply(AsHloOp *op) {
  elementwise(op);
  double constant;
  for (int i = 0; i < 2; i++)
    if (as_hlo_read_constant(mlirOperationGetOperand(op->op, i), &constant) && isinf(constant))
      op->rule->tensors[1 - i].linear = false;
}

static void divide(AsHloOp *op) {
  elementwise(op);
  op->rule->tensors[0].linear &= !as_hlo_is_zero(mlirOperationGetOperand(op->op, 1));
}

// The narrower type has one more dimension, for the pieces of an element.
static void bitcast(AsHloOp *op) {
  for (int dim = 0; dim < AS_MIN(as_hlo_rank(op, 0), as_hlo_rank(op, op->result)); dim++)
    as_hlo_share(op, dim);
}

// A literal is stored in the program. Only one whose elements are all alike can be split.
static void constant(AsHloOp *op) {
  MlirAttribute value = as_op_get(op->op, "value");
  op->rule->tensors[op->result].unread = true;
  if (as_hlo_expect(op, !mlirAttributeIsNull(value)) && mlirAttributeIsADenseElements(value) &&
      mlirTypeEqual(mlirAttributeGetType(value),
                    mlirValueGetType(mlirOperationGetResult(op->op, 0))) &&
      mlirDenseElementsAttrIsSplat(value) &&
      !mlirTypeIsAComplex(mlirShapedTypeGetElementType(mlirAttributeGetType(value))))
    for (int dim = 0; dim < as_hlo_rank(op, op->result); dim++)
      as_hlo_share(op, dim);
}

static void localize_constant(AsHloOp *op, AsLocal *local) {
  MlirOperation copy = as_hlo_clone(local);
  if (as_placement_axes(&local->placements[op->result], AS_SHARD))
    as_op_set(copy, "value",
              mlirDenseElementsAttrSplatGet(
                  mlirValueGetType(local->results[0]),
                  mlirDenseElementsAttrGetSplatValue(as_op_get(op->op, "value"))));
}

static int64_t iota_dim(const AsHloOp *op) {
  return as_attribute_integer(as_op_get(op->op, "iota_dimension"), AS_NONE);
}

static void iota(AsHloOp *op) {
  as_hlo_size(op, op->result, iota_dim(op));
  elementwise(op);
}

static void localize_iota(AsHloOp *op, AsLocal *local) {
  AsBuilder *builder = &local->program->builder;
  int64_t dim = iota_dim(op);
  if (!as_local_is_split(local, op->result, (int)dim)) {
    as_hlo_clone(local);
    return;
  }
  AsShape shape = as_hlo_local_shape(local, op->result);
  MlirValue indices = as_hlo_local_indices(local, op->result, (int)dim);
  local->results[0] =
      as_hlo_broadcast(builder, as_hlo_convert(builder, indices, shape.dtype), &shape, &dim);
}

// Every rank draws all the bits from the same state, and keeps its part.
static void random_bits(AsHloOp *op) {
  op->rule->flops =
      (double)as_shape_elements(as_rule_shape(op->rule, as_rule_tensor_count(op->rule) - 1));
}

static void draw(AsHloOp *op) {
  op->rule->random = true;
  random_bits(op);
}

// Each device has a generator of its own, so all take what the first one draws.
static void localize_draw(AsHloOp *op, AsLocal *local) {
  AsMachine *machine = local->program->machine;
  AsLayouts *layouts = as_machine_layouts(machine, as_rule_shape(op->rule, op->result));
  AsPlacement partial = {0};
  for (AsAxes axes = as_mesh_wide_axes(&machine->mesh); axes; axes &= axes - 1)
    partial.axes[__builtin_ctz(axes)] = as_entry_partial(AS_REDUCE_SUM);
  int first_only = as_layouts_number(layouts, &partial);
  MlirValue value = mlirOperationGetResult(as_hlo_clone(local), 0);
  value = as_program_builder_reshard(local->program, value, layouts, 0, first_only);
  local->results[0] = as_program_builder_reshard(local->program, value, layouts, first_only, 0);
}

const AsHloRow as_hlo_elementwise_rows[] = {
    {"stablehlo.add", 2, elementwise, .linear = 3, .additive = true},
    {"stablehlo.subtract", 2, elementwise, .linear = 3, .additive = true},
    {"stablehlo.select", 3, elementwise, .linear = 6, .additive = true},
    {"stablehlo.multiply", 2, multiply, .linear = 3},
    {"stablehlo.divide", 2, divide, .linear = 1},
    {"stablehlo.negate", 1, elementwise, .linear = 1},
    {"stablehlo.convert", 1, elementwise, .linear = 1},
    {"stablehlo.bitcast_convert", 1, bitcast},
    {"stablehlo.constant", 0, constant, localize_constant},
    {"stablehlo.iota", 0, iota, localize_iota},
    {"stablehlo.rng_bit_generator", 1, random_bits},
    {"stablehlo.rng", 3, draw, localize_draw},
    {"stablehlo.map", AS_VARIADIC, elementwise},
    {"stablehlo.abs", 1, elementwise},
    {"stablehlo.cbrt", 1, elementwise},
    {"stablehlo.ceil", 1, elementwise},
    {"stablehlo.cosine", 1, elementwise},
    {"stablehlo.count_leading_zeros", 1, elementwise},
    {"stablehlo.exp2", 1, elementwise},
    {"stablehlo.exponential", 1, elementwise},
    {"stablehlo.exponential_minus_one", 1, elementwise},
    {"stablehlo.floor", 1, elementwise},
    {"stablehlo.imag", 1, elementwise},
    {"stablehlo.is_finite", 1, elementwise},
    {"stablehlo.log", 1, elementwise},
    {"stablehlo.log2", 1, elementwise},
    {"stablehlo.log_plus_one", 1, elementwise},
    {"stablehlo.logistic", 1, elementwise},
    {"stablehlo.not", 1, elementwise},
    {"stablehlo.popcnt", 1, elementwise},
    {"stablehlo.real", 1, elementwise},
    {"stablehlo.reduce_precision", 1, elementwise},
    {"stablehlo.round_nearest_afz", 1, elementwise},
    {"stablehlo.round_nearest_even", 1, elementwise},
    {"stablehlo.rsqrt", 1, elementwise},
    {"stablehlo.sign", 1, elementwise},
    {"stablehlo.sine", 1, elementwise},
    {"stablehlo.sqrt", 1, elementwise},
    {"stablehlo.tan", 1, elementwise},
    {"stablehlo.tanh", 1, elementwise},
    {"stablehlo.and", 2, elementwise},
    {"stablehlo.atan2", 2, elementwise},
    {"stablehlo.compare", 2, elementwise},
    {"stablehlo.complex", 2, elementwise},
    {"stablehlo.maximum", 2, elementwise},
    {"stablehlo.minimum", 2, elementwise},
    {"stablehlo.or", 2, elementwise},
    {"stablehlo.power", 2, elementwise},
    {"stablehlo.remainder", 2, elementwise},
    {"stablehlo.shift_left", 2, elementwise},
    {"stablehlo.shift_right_arithmetic", 2, elementwise},
    {"stablehlo.shift_right_logical", 2, elementwise},
    {"stablehlo.xor", 2, elementwise},
    {"stablehlo.clamp", 3, elementwise},
    {"stablehlo.fma", 3, elementwise},
    {"chlo.acos", 1, elementwise},
    {"chlo.acosh", 1, elementwise},
    {"chlo.asin", 1, elementwise},
    {"chlo.asinh", 1, elementwise},
    {"chlo.atan", 1, elementwise},
    {"chlo.atanh", 1, elementwise},
    {"chlo.bessel_i1e", 1, elementwise},
    {"chlo.conj", 1, elementwise},
    {"chlo.cosh", 1, elementwise},
    {"chlo.digamma", 1, elementwise},
    {"chlo.erf", 1, elementwise},
    {"chlo.erf_inv", 1, elementwise},
    {"chlo.erfc", 1, elementwise},
    {"chlo.is_inf", 1, elementwise},
    {"chlo.is_neg_inf", 1, elementwise},
    {"chlo.is_pos_inf", 1, elementwise},
    {"chlo.lgamma", 1, elementwise},
    {"chlo.sinh", 1, elementwise},
    {"chlo.square", 1, elementwise},
    {"chlo.tan", 1, elementwise},
    {"chlo.mulhi", 2, elementwise},
    {"chlo.next_after", 2, elementwise},
    {"chlo.polygamma", 2, elementwise},
    {"chlo.zeta", 2, elementwise},
    {0},
};
