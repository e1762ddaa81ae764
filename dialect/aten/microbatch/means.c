// Means over the batch, and the losses that take them.
//
// Where every element counts, a trip takes its own mean, and weighs it by its share of the rows.
// Where labels decide what counts, the count is taken from all the labels before the loop.

#include "dialect/aten/microbatch/microbatch.h"

enum { NO_REDUCTION, MEAN }; // PyTorch's numbers

static int64_t reduction_of(MlirOperation op) {
  return as_aten_integer(op, "reduction", MEAN);
}

// Rules keep a mean in float16 whole, lest ranks overflow in its sum. Trips sum in float32.
static bool follow_widened(AsMicroOp *op, int tensor, AsMicroForm rows, unsigned allowed) {
  const AsRule *rule = op->rule;
  bool has_half = false;
  for (int i = 0; i < as_rule_tensor_count(rule); i++)
    has_half |= as_rule_shape(rule, i)->dtype == AS_F16;
  if (has_half) {
    AsRule *wide = as_rule_create(rule->operand_count, rule->result_count, rule->arena);
    for (int i = 0; i < as_rule_tensor_count(rule); i++) {
      wide->tensors[i].shape = *as_rule_shape(rule, i);
      wide->tensors[i].shape.dtype = as_micro_sum_dtype(wide->tensors[i].shape.dtype);
    }
    AsDiag diag = {0};
    if (as_aten_vocabulary.describe(op->op, wide, &diag) == AS_HAS_RULE)
      rule = wide;
    as_diag_release(&diag);
  }
  return as_micro_follow_rule(op, rule, tensor, rows, allowed);
}

static AsShape widened(const AsShape *shape) {
  AsShape wide = *shape;
  wide.dtype = as_micro_sum_dtype(shape->dtype);
  return wide;
}

static bool follow_mean(AsMicroOp *op, int tensor, AsMicroForm rows) {
  if (!follow_widened(op, tensor, rows, 0))
    return false;
  op->widens = op->forms[op->rule->operand_count].kind == AS_MICRO_TERM;
  return true;
}

static void write_share(const AsMicroCall *call) {
  as_aten_micro_copy(call, 0, NULL);
  AsShape shape =
      call->op->widens ? widened(as_aten_micro_result(call)) : *as_aten_micro_result(call);
  MlirValue mean = as_aten_micro_convert(call->builder, call->results[0], &shape);
  double share = (double)call->rows / (double)call->op->batch_size;
  call->results[0] = as_aten_micro_op(call->builder, "aten.mul.Scalar", 1, &mean, &shape, "other",
                                      as_real_attribute(as_aten_micro_context(call), share));
}

static void write_mean(const AsMicroCall *call) {
  if (call->op->widens)
    write_share(call);
  else
    as_aten_micro_copy(call, 0, NULL);
}

static bool follow_elementwise_loss(AsMicroOp *op, int tensor, AsMicroForm rows) {
  if (reduction_of(op->op) != MEAN)
    return follow_widened(op, tensor, rows, 0);
  // The count is that of the prediction, which a backward op takes second.
  return follow_mean(op, tensor, rows) &&
         (op->widens || (op->rule->operand_count > 1 && op->forms[1].kind == AS_MICRO_ROWS));
}

// The backward op of a mean divides by the microbatch's count too.
static void write_elementwise_loss(const AsMicroCall *call) {
  if (reduction_of(call->op->op) == MEAN)
    write_share(call);
  else
    as_aten_micro_copy(call, 0, NULL);
}

static int class_weights(MlirOperation op) {
  return as_aten_operand(op, 2, "weight");
}

// The second result is the total weight of the targets.
static bool follow_nll_loss(AsMicroOp *op, int tensor, AsMicroForm rows) {
  if (!follow_widened(op, tensor, rows, AS_MICRO_COLLECTIVES))
    return false;
  bool is_mean = op->widens = reduction_of(op->op) == MEAN;
  op->forms[op->rule->operand_count + 1].kind = is_mean ? AS_MICRO_COUNT : AS_MICRO_TERM;
  if (is_mean)
    op->counted = 1u << 1 | (class_weights(op->op) == 2 ? 1u << 2 : 0);
  return op->rule->operand_count == 2 + (class_weights(op->op) == 2) ||
         as_micro_refuse(op, "has other operands than scores, targets and weights");
}

static MlirValue sum_as(AsMicroBuilder *builder, MlirValue value, AsDtype dtype) {
  AsShape shape = {dtype};
  MlirType element = mlirShapedTypeGetElementType(as_micro_type(builder->builder.context, &shape));
  return as_aten_micro_op(builder, "aten.sum", 1, &value, &shape, "dtype",
                          mlirTypeAttrGet(element));
}

// An ignored target looks up class 0, whose weight is then dropped.
static MlirValue count_targets(const AsMicroCall *call) {
  AsMicroBuilder *builder = call->builder;
  MlirContext context = as_aten_micro_context(call);
  MlirValue targets = call->operands[1];
  AsShape shape = as_micro_shape(targets), total = widened(as_aten_micro_result(call));
  shape.dtype = AS_I64;
  targets = as_aten_micro_convert(builder, targets, &shape);
  AsShape mask = shape, flat = {AS_I64, 1, {as_shape_elements(&shape)}};
  mask.dtype = AS_BOOL;
  MlirAttribute ignored =
      as_integer_attribute(context, as_aten_integer(call->op->op, "ignore_index", -100));
  MlirValue counts =
      as_aten_micro_op(builder, "aten.ne.Scalar", 1, &targets, &mask, "other", ignored);
  if (class_weights(call->op->op) != 2)
    return as_aten_micro_convert(builder, sum_as(builder, counts, AS_I64), &total);

  MlirValue classes = as_aten_micro_op(
      builder, "aten.mul.Tensor", 2, (MlirValue[]){targets, counts}, &shape, NULL, AS_NO_ATTRIBUTE);
  MlirValue lookup[] = {call->operands[2], as_aten_micro_reshape(builder, classes, &flat)};
  MlirAttribute index = mlirIntegerAttrGet(mlirIndexTypeGet(context), 1);
  flat.dtype = shape.dtype = as_micro_shape(call->operands[2]).dtype;
  MlirValue weights = as_aten_micro_op(builder, "aten.index.Tensor", 2, lookup, &flat, "indices",
                                       mlirArrayAttrGet(context, 1, &index));
  MlirValue pair[] = {as_aten_micro_reshape(builder, weights, &shape), counts};
  return sum_as(
      builder, as_aten_micro_op(builder, "aten.mul.Tensor", 2, pair, &shape, NULL, AS_NO_ATTRIBUTE),
      total.dtype);
}

// A microbatch may have no target that counts, so its own mean could be 0 / 0. A product, unlike
// a quotient, lets the ranks' sums stay partial until after the loop.
static void write_nll_loss(const AsMicroCall *call) {
  if (!call->op->widens) {
    as_aten_micro_copy(call, 0, NULL);
    return;
  }
  MlirContext context = as_aten_micro_context(call);
  int result = call->op->rule->operand_count;
  AsShape *shapes =
      as_arena_copy(call->builder->builder.arena, call->shapes, (size_t)result + 2, sizeof *shapes);
  shapes[result] = call->shapes[1];
  shapes[result].dtype = call->shapes[result].dtype;
  AsMicroCall terms = *call;
  terms.shapes = shapes;
  MlirNamedAttribute each =
      as_named(context, "reduction", as_integer_attribute(context, NO_REDUCTION));
  as_aten_micro_copy(&terms, 1, &each);
  AsShape loss = widened(as_aten_micro_result(call));
  MlirValue sum = sum_as(call->builder, call->results[0], loss.dtype);
  MlirValue pair[] = {sum, as_aten_micro_op(call->builder, "aten.reciprocal", 1, &call->count,
                                            &loss, NULL, AS_NO_ATTRIBUTE)};
  call->results[0] =
      as_aten_micro_op(call->builder, "aten.mul.Tensor", 2, pair, &loss, NULL, AS_NO_ATTRIBUTE);
}

// Only a mean reads the total weight, and that is the whole batch's.
static bool follow_nll_loss_backward(AsMicroOp *op, int tensor, AsMicroForm rows) {
  int total = as_aten_named(op->op, "total_weight");
  if (!as_aten_follow_rule(op, op->rule, tensor, rows, 0))
    return false;
  if (total >= 0 && reduction_of(op->op) != MEAN)
    op->forms[total].kind = AS_MICRO_UNREAD;
  return true;
}

static void write_nll_loss_backward(const AsMicroCall *call) {
  int count = call->op->rule->operand_count;
  MlirValue *operands =
      as_arena_copy(call->builder->builder.arena, call->operands, (size_t)count, sizeof *operands);
  for (int i = 0; i < count; i++)
    if (call->op->forms[i].kind == AS_MICRO_UNREAD)
      operands[i] =
          as_aten_micro_make(call->builder, "aten.ones", &call->shapes[i], NULL, AS_NO_ATTRIBUTE);
  AsMicroCall filled = *call;
  filled.operands = operands;
  as_aten_micro_copy(&filled, 0, NULL);
}

const AsAtenMethod as_aten_mean_methods[] = {
    {"mean mean.dim", follow_mean, write_mean},
    {"mse_loss l1_loss smooth_l1_loss huber_loss binary_cross_entropy_with_logits "
     "binary_cross_entropy soft_margin_loss binary_cross_entropy_backward "
     "soft_margin_loss_backward mse_loss_backward smooth_l1_loss_backward huber_loss_backward",
     follow_elementwise_loss, write_elementwise_loss},
    {"nll_loss_forward nll_loss2d_forward", follow_nll_loss, write_nll_loss, count_targets},
    {"nll_loss_backward nll_loss2d_backward", follow_nll_loss_backward, write_nll_loss_backward},
    {0},
};
