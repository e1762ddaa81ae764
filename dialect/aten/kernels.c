#include "dialect/aten/kernels.h"

#include "dialect/aten/op.h"

extern const char as_runtime_kernels[], as_runtime_kernels_norms[], as_runtime_kernels_indexing[],
    as_runtime_kernels_losses[], as_runtime_kernels_bags[], as_runtime_kernels_scores[],
    as_runtime_kernels_fused[], as_runtime_kernels_attention[], as_runtime_kernels_grouped[],
    as_runtime_kernels_routed[], as_runtime_kernels_ring[], as_runtime_kernels_pieces[];

enum {
  BASE = 1 << 0,
  NORMS = 1 << 1,
  SCORES = 1 << 5,
  FUSED = 1 << 6,
  ATTENTION = 1 << 7,
  GROUPED = 1 << 8
};

const AsKernelFile as_kernel_files[] = {
    {"kernels", as_runtime_kernels,
     "unless_empty seeded tensors number_op wide_dtype view_as_complex view_as_real "
     "log_sigmoid_forward log_sigmoid_backward convolution_backward collect repeatable "
     "draw_seed",
     0},
    {"kernels_norms", as_runtime_kernels_norms,
     "line_sum line_max line_exp_sum line_dot line_square_sum line_product_sum "
     "line_nans spread_nans log_of_total softmax_part softmax_part_backward "
     "log_softmax_part log_softmax_part_backward batch_norm_part "
     "batch_norm_part_backward rms_norm_backward weight_norm weight_norm_backward",
     BASE},
    {"kernels_indexing", as_runtime_kernels_indexing,
     "piece piece_scatter piece_backward embedding_rows embedding_rows_backward "
     "gather_part scatter_add_part index_select_part index_add_part index_part "
     "index_put_part",
     BASE},
    {"kernels_losses", as_runtime_kernels_losses,
     "nll_loss_classes nll_loss_classes_backward loss_of_classes target_weight "
     "divide_by_weight",
     BASE | NORMS},
    // Sizes within these depend on the indices.
    {"kernels_bags", as_runtime_kernels_bags,
     "bags bags_max bags_first_max bags_backward bags_weights_backward", BASE, ""},
    {"kernels_scores", as_runtime_kernels_scores,
     "score_blocks attend_unfused attend_unfused_backward", BASE},
    {"kernels_fused", as_runtime_kernels_fused,
     "choose_kernel choose_gpu_kernel attend_fused attend_fused_backward", BASE},
    {"kernels_attention", as_runtime_kernels_attention,
     "attention merge_attention attention_as_traced attention_backward "
     "scaled_dot_product_attention",
     BASE | SCORES | FUSED},
    // PyTorch cannot trace its own grouped product in float32.
    {"kernels_grouped", as_runtime_kernels_grouped, "grouped_mm", BASE, ""},
    // Routed tokens come with their counts.
    {"kernels_routed", as_runtime_kernels_routed,
     "count_tokens route_tokens sort_tokens send_tokens group_tokens return_tokens unsort_tokens "
     "routed_mm routed_outer repeat_tokens fold_tokens",
     BASE | GROUPED, "repeat_tokens fold_tokens"},
    // A ring keeps objects of its own.
    {"kernels_ring", as_runtime_kernels_ring,
     "ring_mirror ring_begin ring_keys ring_pass ring_attend ring_differentiate ring_sum "
     "ring_return ring_output ring_gradients",
     BASE | SCORES | FUSED | ATTENTION, ""},
    // Pieces are written in place.
    {"kernels_pieces", as_runtime_kernels_pieces,
     "take_piece join_pieces multiply_piece piece_of_product", 0, "take_piece join_pieces"},
    {0},
};

unsigned as_kernel_find(const char *name) {
  bool is_word = *name && !strchr(name, ' ');
  for (int i = 0; is_word && as_kernel_files[i].name; i++)
    if (as_aten_lists_name(as_kernel_files[i].kernels, name, strlen(name)))
      return 1u << i | as_kernel_files[i].imports;
  return 0;
}

bool as_kernel_is_traceable(const char *name) {
  unsigned files = as_kernel_find(name);
  const char *traceable = files ? as_kernel_files[31 - __builtin_clz(files)].traceable : "";
  return !traceable || as_aten_lists_name(traceable, name, strlen(name));
}
