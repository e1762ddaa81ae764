// The min-plus product of a vector and a matrix, where the solver spends most of its time. Rows
// that cannot beat the best row anywhere are skipped. The rest are combined in strips of columns
// that stay in registers, with one copy of the code for each width of vector unit.

#include "lib/solver/network.h"

#if defined(__x86_64__) && defined(__GLIBC__)
#define FOR_EACH_VECTOR_UNIT __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define FOR_EACH_VECTOR_UNIT
#endif

// Inlined with constant `lanes` and `vectors`, so that its loops become single instructions.
static inline __attribute__((always_inline)) void
combine_strip(const AsMatrix *matrix, const float *in, const int *rows, int row_count, int column,
              int lanes, int vectors, float *restrict out) {
  float least[4][2 * AS_LANES];
#pragma GCC unroll 4
  for (int v = 0; v < vectors; v++)
    for (int j = 0; j < lanes; j++)
      least[v][j] = __builtin_inff();
  for (int i = 0; i < row_count; i++) {
    const float *costs = matrix->costs + (size_t)rows[i] * matrix->stride + column;
    float base = in[rows[i]];
#pragma GCC unroll 4
    for (int v = 0; v < vectors; v++)
      for (int j = 0; j < lanes; j++) {
        float sum = base + costs[v * lanes + j];
        least[v][j] = AS_MIN(least[v][j], sum);
      }
  }
#pragma GCC unroll 4
  for (int v = 0; v < vectors; v++)
    for (int j = 0; j < lanes; j++)
      out[column + v * lanes + j] = least[v][j];
}

FOR_EACH_VECTOR_UNIT static void combine_rows(const AsMatrix *matrix, const float *in,
                                              const int *rows, int row_count, float *out) {
  int column = 0;
  for (; column + 8 * AS_LANES <= matrix->stride; column += 8 * AS_LANES)
    combine_strip(matrix, in, rows, row_count, column, 2 * AS_LANES, 4, out);
  for (; column + 4 * AS_LANES <= matrix->stride; column += 4 * AS_LANES)
    combine_strip(matrix, in, rows, row_count, column, 2 * AS_LANES, 2, out);
  for (; column + 2 * AS_LANES <= matrix->stride; column += 2 * AS_LANES)
    combine_strip(matrix, in, rows, row_count, column, 2 * AS_LANES, 1, out);
  if (column < matrix->stride)
    combine_strip(matrix, in, rows, row_count, column, AS_LANES, 1, out);
}

void as_matrix_min_plus(const AsMatrix *matrix, const float *in, float *out, int *rows) {
  float ceiling = __builtin_inff();
  for (int i = 0; i < matrix->row_count; i++)
    ceiling = AS_MIN(ceiling, in[i] + matrix->row_max[i]);
  int row_count = 0;
  for (int i = 0; i < matrix->row_count; i++) {
    rows[row_count] = i;
    row_count += in[i] <= ceiling;
  }
  combine_rows(matrix, in, rows, row_count, out);
}
