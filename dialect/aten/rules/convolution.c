// Ops that slide a window over the last dimensions: convolution, pooling and resampling. Those
// dimensions stay whole, since a window near the edge of a shard would need its neighbour's.

#include "dialect/aten/op.h"

// The factors of a convolution. Channels are (groups, channels within a group).
enum { SAMPLES, GROUPS, INPUTS, OUTPUTS };

// Places the groups at the head of `dim`, and `factor` after them.
static bool bind_grouped(AsRule *rule, int factor, int tensor, int dim) {
  const AsShape *shape = as_rule_shape(rule, tensor);
  int64_t groups = rule->factors[GROUPS].size;
  if (dim >= shape->rank || shape->sizes[dim] != groups * rule->factors[factor].size)
    return false;
  as_rule_place(rule, GROUPS, tensor, dim, 1);
  as_rule_place(rule, factor, tensor, dim, groups);
  return true;
}

// Each tensor's role is 'x' for an input, 'y' for an output, 'w' for a weight or 'b' for a bias,
// or its gradient. The weight of a transposed convolution has the input channels first.
static bool bind_convolution(AsAtenOp *op, const char *roles, int weight_tensor) {
  AsRule *rule = op->rule;
  const AsShape *weight = as_aten_shape(op, weight_tensor), *first = as_aten_shape(op, 0);
  int64_t groups = as_aten_integer(op->op, "groups", 1);
  bool transposed = as_aten_integer(op->op, "transposed",
                                    as_ref_starts(as_op_name(op->op), "aten.conv_transpose"));
  int channel = first->rank == weight->rank; // a composite op may have no batch
  if (weight->rank < 3 || first->rank != weight->rank - 1 + channel ||
      as_shape_elements(weight) == 0 || groups < 1 || weight->sizes[0] % groups != 0)
    return false;
  rule->kernel = AS_KERNEL_CONVOLUTION;
  int64_t leading = weight->sizes[0] / groups;
  as_rule_add_factor(rule, channel ? first->sizes[0] : 1);
  as_rule_add_factor(rule, groups);
  as_rule_add_factor(rule, transposed ? leading : weight->sizes[1]);
  as_rule_add_factor(rule, transposed ? weight->sizes[1] : leading);

  bool ok = true;
  for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++) {
    char role = roles[tensor];
    if (role == 'w')
      ok &= bind_grouped(rule, transposed ? INPUTS : OUTPUTS, tensor, 0) &&
            as_rule_bind(rule, transposed ? OUTPUTS : INPUTS, tensor, 1);
    else if (role == 'b')
      ok &= bind_grouped(rule, OUTPUTS, tensor, 0);
    else
      ok &= bind_grouped(rule, role == 'x' ? INPUTS : OUTPUTS, tensor, channel) &&
            as_rule_bind(rule, SAMPLES, tensor, channel - 1);
    // Each element on this side meets one slice of the weight.
    if (role == (transposed ? 'x' : 'y'))
      rule->flops = 2.0 * as_shape_elements(as_aten_shape(op, tensor)) * as_shape_elements(weight) /
                    weight->sizes[0];
  }
  return ok;
}

static bool convolution(AsAtenOp *op) {
  AsRule *rule = op->rule;
  bool has_bias = as_aten_operand(op->op, 2, "bias") == 2;
  if (as_aten_positional_count(op->op) < 2 || rule->operand_count != 2 + has_bias ||
      rule->result_count != 1)
    return false;
  rule->tensors[2].once = has_bias;
  return bind_convolution(op, has_bias ? "xwby" : "xwy", 1);
}

// The gradient of the bias does not depend on the input, so every shard of that gives all of it.
static bool convolution_backward(AsAtenOp *op) {
  AsRule *rule = op->rule;
  char roles[] = "yxw...";
  int last = rule->result_count - 1, products = 0;
  if (as_aten_positional_count(op->op) != 3 || rule->operand_count != 3 || last < 0 ||
      as_aten_result_position(op->op, last) > 2)
    return false;
  for (int i = 0; i <= last; i++) {
    roles[3 + i] = "xwb"[as_aten_result_position(op->op, i)];
    products += roles[3 + i] != 'b';
  }
  if (!bind_convolution(op, roles, 2))
    return false;
  rule->factors[INPUTS].complete = roles[3 + last] == 'b' ? 1u << last : 0;
  rule->flops *= products;
  return true;
}

static void localize_convolution(AsAtenCall *call) {
  as_aten_call_set(call, "groups",
                   as_aten_call_extent(call, as_local_factor_size(call->local, GROUPS)));
}

static bool windowed(AsAtenOp *op) {
  const AsShape *shape = as_aten_result_shape(op);
  int kept = shape->rank - op->row->window_dims;
  for (int i = 0; i < op->rule->operand_count; i++)
    op->rule->flops += (double)as_shape_elements(as_aten_shape(op, i));
  return kept >= 0 && as_rule_broadcast(op->rule, shape, ~0u << kept);
}

static void localize_input_size(AsAtenCall *call) {
  as_aten_call_set(call, "input_size",
                   as_aten_call_sizes(call, call->local->strategy.rule->operand_count));
}

static bool grid_sampler(AsAtenOp *op) {
  return as_aten_read(op, as_aten_result_shape(op)->rank == 4
                              ? "n c _ _, n h w _ -> n c h w"
                              : "n c _ _ _, n d h w _ -> n c d h w");
}

// The size is that of the image, whose channels play no part.
static void localize_affine_grid(AsAtenCall *call) {
  AsLocal *local = call->local;
  MlirContext context = local->program->builder.context;
  MlirAttribute sizes[] = {as_aten_call_extent(call, as_local_size(local, 1, 0)),
                           as_integer_attribute(context, 1),
                           as_aten_call_extent(call, as_local_size(local, 1, 1)),
                           as_aten_call_extent(call, as_local_size(local, 1, 2))};
  as_aten_call_set(call, "size", mlirArrayAttrGet(context, AS_COUNT(sizes), sizes));
}

const AsAtenRow as_aten_convolution_rows[] = {
    {"convolution _convolution conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding "
     "conv_transpose1d conv_transpose2d.input conv_transpose3d.input",
     .describe = convolution, .linear = "01", .localize = localize_convolution},
    {"convolution_backward", .describe = convolution_backward, .linear = "0",
     .localize = localize_convolution, .takes_empty = true, .kernel = "convolution_backward"},
    {"max_pool1d max_pool1d_with_indices avg_pool1d adaptive_avg_pool1d adaptive_max_pool1d "
     "reflection_pad1d reflection_pad1d_backward replication_pad1d replication_pad1d_backward "
     "upsample_nearest1d upsample_nearest1d.vec upsample_linear1d upsample_linear1d.vec "
     "_upsample_nearest_exact1d _upsample_nearest_exact1d.vec",
     .describe = windowed, .window_dims = 1},
    {"max_pool2d max_pool2d_with_indices max_pool2d_with_indices_backward avg_pool2d "
     "avg_pool2d_backward adaptive_avg_pool2d _adaptive_avg_pool2d _adaptive_avg_pool2d_backward "
     "adaptive_max_pool2d adaptive_max_pool2d_backward reflection_pad2d reflection_pad2d_backward "
     "replication_pad2d replication_pad2d_backward upsample_nearest2d upsample_nearest2d.vec "
     "upsample_bilinear2d upsample_bilinear2d.vec upsample_bicubic2d upsample_bicubic2d.vec "
     "_upsample_nearest_exact2d _upsample_nearest_exact2d.vec _upsample_bilinear2d_aa "
     "_upsample_bilinear2d_aa.vec _upsample_bicubic2d_aa _upsample_bicubic2d_aa.vec max_unpool2d",
     .describe = windowed, .window_dims = 2},
    {"max_pool3d max_pool3d_with_indices max_pool3d_with_indices_backward avg_pool3d "
     "avg_pool3d_backward adaptive_avg_pool3d _adaptive_avg_pool3d _adaptive_avg_pool3d_backward "
     "reflection_pad3d reflection_pad3d_backward replication_pad3d replication_pad3d_backward "
     "upsample_nearest3d upsample_nearest3d.vec upsample_trilinear3d upsample_trilinear3d.vec "
     "_upsample_nearest_exact3d _upsample_nearest_exact3d.vec adaptive_max_pool3d "
     "adaptive_max_pool3d_backward max_unpool3d",
     .describe = windowed, .window_dims = 3},
    {"upsample_nearest1d_backward upsample_linear1d_backward _upsample_nearest_exact1d_backward",
     .describe = windowed, .window_dims = 1, .localize = localize_input_size},
    {"upsample_nearest2d_backward upsample_bilinear2d_backward upsample_bicubic2d_backward "
     "_upsample_nearest_exact2d_backward _upsample_bilinear2d_aa_backward "
     "_upsample_bicubic2d_aa_backward",
     .describe = windowed, .window_dims = 2, .localize = localize_input_size},
    {"upsample_nearest3d_backward upsample_trilinear3d_backward _upsample_nearest_exact3d_backward",
     .describe = windowed, .window_dims = 3, .localize = localize_input_size},
    {"pixel_shuffle pixel_unshuffle", "... _ _ _ -> ... _ _ _", .linear = "0"},
    {"im2col", "... _ _ _ -> ... _ _", .linear = "0"},
    {"col2im", "... _ _ -> ... _ _ _", .linear = "0"},
    {"grid_sampler grid_sampler_2d grid_sampler_3d", .describe = grid_sampler},
    {"grid_sampler_3d_backward", "n c d h w, n c _ _ _, n d h w _ -> n c _ _ _, n d h w _"},
    {"affine_grid_generator", "n _ _ -> n _ _ _", .localize = localize_affine_grid},
    {"grid_sampler_2d_backward", "n c h w, n c _ _, n h w _ -> n c _ _, n h w _"},
    {0},
};
