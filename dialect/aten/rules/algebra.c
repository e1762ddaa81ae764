// Fourier transforms and factorisations. Each signal or matrix is needed whole, so only the
// dimensions that count them split.

#include "dialect/aten/op.h"

// With no `dim`, a transform is over the last dimensions, or over all.
static bool transform(AsAtenOp *op) {
  const AsShape *shape = as_aten_result_shape(op);
  unsigned dims = as_aten_dims(op->op, "dim", shape->rank);
  int last = op->row->window_dims ? op->row->window_dims : shape->rank;
  op->rule->flops = 32.0 * as_shape_elements(shape);
  return op->rule->operand_count == 1 && as_aten_shape(op, 0)->rank == shape->rank &&
         last <= shape->rank &&
         as_rule_broadcast(op->rule, shape, dims ? dims : ~0u << (shape->rank - last));
}

// Operands of different ranks are read as matrices or as vectors, by their sizes.
static bool solve(AsAtenOp *op) {
  return op->rule->operand_count == 2 && as_aten_shape(op, 0)->rank == as_aten_shape(op, 1)->rank;
}

const AsAtenRow as_aten_algebra_rows[] = {
    {"_fft_c2c _fft_c2r _fft_r2c fft_fftn fft_ifftn fft_rfftn fft_irfftn fft_hfftn fft_ihfftn "
     "fft_fftshift fft_ifftshift",
     .describe = transform},
    {"fft_fft fft_ifft fft_rfft fft_irfft fft_hfft fft_ihfft", .describe = transform,
     .window_dims = 1},
    {"fft_fft2 fft_ifft2 fft_rfft2 fft_irfft2 fft_hfft2 fft_ihfft2", .describe = transform,
     .window_dims = 2},
    {"linalg_cholesky cholesky_inverse linalg_inv linalg_matrix_exp matrix_exp linalg_matrix_power "
     "matrix_power linalg_qr",
     "... _ _ -> ... _ _, ... _ _"},
    {"linalg_cholesky_ex linalg_inv_ex", "... _ _ -> ... _ _, ..."},
    {"linalg_det logdet linalg_slogdet", "... _ _ -> ..., ..."},
    {"linalg_eigh linalg_eigvalsh linalg_svdvals", "... _ _ -> ... _, ... _ _"},
    {"linalg_svd", "... _ _ -> ... _ _, ... _, ... _ _"},
    {"linalg_solve linalg_solve_triangular cholesky_solve", "... _ _, ... _ _ -> ... _ _", solve},
    {"_pdist_forward pdist", .whole = "each row meets every other"},
    {0},
};
