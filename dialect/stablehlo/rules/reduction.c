// Ops that combine the elements along some dimensions, and work on the others side by side.

#include "dialect/stablehlo/op.h"

#include <math.h>

static double elements(AsHloOp *op, int tensor) {
  return (double)as_shape_elements(as_rule_shape(op->rule, tensor));
}

// Whether the op adds up operand 0, starting from zero.
static bool sums(const AsHloOp *op) {
  return op->operand_count == 2 && as_ref_is(as_hlo_combiner(op->op, 0), "stablehlo.add") &&
         as_hlo_is_zero(mlirOperationGetOperand(op->op, 1));
}

// Every rank starts from the initial value, which must therefore be zero or do no harm twice.
static bool find_reduction(const AsHloOp *op, AsReduction *reduction) {
  MlirStringRef combiner = as_hlo_combiner(op->op, 0);
  AsDtype dtype = as_rule_shape(op->rule, 0)->dtype;
  if (op->operand_count != 2 || dtype != as_rule_shape(op->rule, op->result)->dtype)
    return false;
  bool is_ordered = dtype != AS_C64 && dtype != AS_C128;
  if (as_ref_is(combiner, dtype == AS_BOOL ? "stablehlo.or" : "stablehlo.maximum") && is_ordered)
    *reduction = AS_REDUCE_MAX;
  else if (as_ref_is(combiner, dtype == AS_BOOL ? "stablehlo.and" : "stablehlo.minimum") &&
           is_ordered)
    *reduction = AS_REDUCE_MIN;
  else
    *reduction = AS_REDUCE_SUM;
  return *reduction != AS_REDUCE_SUM || sums(op);
}

static void reduce(AsHloOp *op) {
  AsIntegers dims = as_hlo_list(op, "dimensions");
  int inputs = op->rule->result_count;
  AsReduction reduction;
  bool combines = find_reduction(op, &reduction);
  as_hlo_expect(op,
                op->operand_count == 2 * inputs && as_hlo_rank(op, inputs) == 0 &&
                    as_rule_shape(op->rule, inputs)->dtype == as_rule_shape(op->rule, 0)->dtype);
  op->rule->tensors[0].linear &= sums(op);
  op->rule->flops = inputs * elements(op, 0);
  for (int dim = 0, kept = 0; op->ok && dim < as_hlo_rank(op, 0); dim++) {
    if (as_integers_find(&dims, dim) != AS_NONE) {
      if (combines)
        op->rule->factors[as_hlo_factor_of(op, 0, dim)].reduction = reduction;
      continue;
    }
    int factor = as_hlo_factor(op, as_hlo_size(op, 0, dim));
    for (int i = 0; i < inputs; i++) {
      as_hlo_bind(op, factor, i, dim);
      as_hlo_bind(op, factor, op->result + i, kept);
    }
    kept++;
  }
}

static void localize_reduce(AsHloOp *op, AsLocal *local) {
  as_hlo_clone_on(local, as_hlo_masked_operands(local, local->operands[op->operand_count - 1]));
}

// Shares the dimensions in which each window is one element. Returns the elements in a window.
static double share_outside_windows(AsHloOp *op) {
  int rank = as_hlo_rank(op, 0);
  AsIntegers sizes = as_hlo_list_of(op, "window_dimensions", rank, 1);
  AsIntegers strides = as_hlo_list_of(op, "window_strides", rank, 1);
  AsIntegers dilations = as_hlo_list_of(op, "base_dilations", rank, 1);
  AsIntegers padding = as_hlo_list_of(op, "padding", 2 * rank, 0);
  double window = 1;
  for (int dim = 0; dim < rank; dim++) {
    if (sizes.items[dim] == 1 && strides.items[dim] == 1 && dilations.items[dim] == 1 &&
        padding.items[2 * dim] == 0 && padding.items[2 * dim + 1] == 0)
      as_hlo_share(op, dim);
    // XLA turns a long window, as of a cumulative sum, into a tree of short ones.
    window *= fmax(1, fmin((double)sizes.items[dim], 16));
  }
  return window;
}

static void reduce_window(AsHloOp *op) {
  op->rule->tensors[0].linear &= sums(op);
  op->rule->flops = share_outside_windows(op) * elements(op, op->result);
}

static void select_and_scatter(AsHloOp *op) {
  op->rule->flops = share_outside_windows(op) * elements(op, 1);
}

static void share_all_but(AsHloOp *op, int64_t whole) {
  op->rule->flops = elements(op, 0) * log2(2 + (double)as_hlo_size(op, 0, whole));
  for (int dim = 0; dim < as_hlo_rank(op, 0); dim++)
    if (dim != whole)
      as_hlo_share(op, dim);
}

static void sort(AsHloOp *op) {
  int64_t dim = as_attribute_integer(as_op_get(op->op, "dimension"), -1);
  share_all_but(op, dim < 0 ? dim + as_hlo_rank(op, 0) : dim);
}

static void top_k(AsHloOp *op) {
  share_all_but(op, as_hlo_rank(op, 0) - 1);
}

// The body of a cumulative op combines whole slices. It can be split if it is a single binary op.
static MlirOperation find_scan_step(AsHloOp *op) {
  static const char *const steps[] = {"stablehlo.add", "stablehlo.multiply", "stablehlo.maximum",
                                      "stablehlo.minimum"};
  MlirOperation none = {NULL};
  if (op->rule->result_count != 2 || mlirOperationGetNumRegions(op->op) != 1 || op->result != 2 ||
      mlirBlockIsNull(as_op_body(op->op)))
    return none;
  MlirOperation step = mlirBlockGetFirstOperation(as_op_body(op->op));
  if (mlirOperationIsNull(step) || mlirOperationGetNumResults(step) != 1)
    return none;
  MlirOperation last = mlirOperationGetNextInBlock(step);
  for (int i = 0; i < AS_COUNT(steps); i++)
    if (as_op_is(step, steps[i]) && !mlirOperationIsNull(last) &&
        as_op_is(last, "stablehlo.return"))
      return step;
  return none;
}

static void scan(AsHloOp *op) {
  int64_t along = as_attribute_integer(as_op_get(op->op, "dimension"), AS_NONE);
  as_hlo_size(op, 0, along);
  as_hlo_expect(op, !mlirOperationIsNull(find_scan_step(op)));
  op->rule->flops = elements(op, 0);
  for (int dim = 0; dim < as_hlo_rank(op, 0); dim++) {
    if (dim == along)
      continue;
    int factor = as_hlo_factor_of(op, 0, dim);
    as_hlo_bind(op, factor, 1, dim - (dim > along));
    as_hlo_bind(op, factor, op->result, dim);
    as_hlo_bind(op, factor, op->result + 1, dim - (dim > along));
  }
}

static void localize_scan(AsHloOp *op, AsLocal *local) {
  (void)op;
  MlirBlock body = as_op_body(as_hlo_clone(local));
  MlirType slice = mlirValueGetType(local->results[1]);
  for (intptr_t i = 0; i < mlirBlockGetNumArguments(body); i++)
    mlirValueSetType(mlirBlockGetArgument(body, i), slice);
  mlirValueSetType(mlirOperationGetResult(mlirBlockGetFirstOperation(body), 0), slice);
}

static void fft(AsHloOp *op) {
  int batch = as_hlo_rank(op, 0) - as_hlo_list(op, "fft_length").count;
  op->rule->flops = 5 * elements(op, 0) * log2(2 + elements(op, 0));
  for (int dim = 0; dim < batch; dim++)
    as_hlo_share(op, dim);
}

// Features are normalised apart. The other dimensions can be split only with given statistics.
static void batch_norm(AsHloOp *op) {
  int64_t feature = as_attribute_integer(as_op_get(op->op, "feature_index"), AS_NONE);
  int factor = as_hlo_factor(op, as_hlo_size(op, 0, feature));
  for (int tensor = 0; tensor < as_rule_tensor_count(op->rule); tensor++)
    as_hlo_bind(op, factor, tensor, as_hlo_rank(op, tensor) == 1 ? 0 : feature);
  op->rule->flops = 8 * elements(op, 0);
}

static void batch_norm_inference(AsHloOp *op) {
  batch_norm(op);
  for (int dim = 0; dim < as_hlo_rank(op, 0); dim++)
    if (dim != as_attribute_integer(as_op_get(op->op, "feature_index"), AS_NONE))
      as_hlo_bind(op, as_hlo_factor_of(op, 0, dim), op->result, dim);
}

const AsHloRow as_hlo_reduction_rows[] = {
    {"stablehlo.reduce", AS_VARIADIC, reduce, localize_reduce, .linear = 1},
    {"stablehlo.reduce_window", AS_VARIADIC, reduce_window, .linear = 1},
    {"stablehlo.select_and_scatter", 3, select_and_scatter},
    {"stablehlo.sort", AS_VARIADIC, sort},
    {"stablehlo.fft", 1, fft},
    {"stablehlo.batch_norm_training", 3, batch_norm},
    {"stablehlo.batch_norm_grad", 5, batch_norm},
    {"stablehlo.batch_norm_inference", 5, batch_norm_inference},
    {"chlo.top_k", 1, top_k},
    {"chlo.scan", 2, scan, localize_scan},
    {0},
};
