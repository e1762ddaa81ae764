// The type of a whole tensor.

#pragma once

#include "lib/sharding/dtype.h"
#include "lib/support/input_limits.h"

#include <string.h>

// Unused sizes are zero, so shapes compare and hash as bytes.
typedef struct {
  AsDtype dtype;
  int rank;
  int64_t sizes[AS_MAX_DIMS];
} AsShape;

static inline int64_t as_shape_elements(const AsShape *shape) {
  int64_t elements = 1;
  for (int dim = 0; dim < shape->rank; dim++)
    elements *= shape->sizes[dim];
  return elements;
}

static inline bool as_shape_same_sizes(const AsShape *a, const AsShape *b) {
  return a->rank == b->rank && memcmp(a->sizes, b->sizes, sizeof a->sizes) == 0;
}

// Whether no size is negative, and the tensor is within the limit even if it were not empty.
static inline bool as_shape_is_valid(const AsShape *shape) {
  int64_t bytes = as_dtypes[shape->dtype].bytes;
  for (int dim = 0; dim < shape->rank; dim++) {
    if (shape->sizes[dim] < 0 || shape->sizes[dim] > AS_MAX_TENSOR_BYTES / bytes)
      return false;
    bytes *= shape->sizes[dim] ? shape->sizes[dim] : 1;
  }
  return true;
}

static inline int64_t as_shape_bytes(const AsShape *shape) {
  return as_shape_elements(shape) * as_dtypes[shape->dtype].bytes;
}

// The product of all sizes but the last.
static inline int64_t as_shape_rows(const AsShape *shape) {
  int64_t rows = 1;
  for (int dim = 0; dim + 1 < shape->rank; dim++)
    rows *= shape->sizes[dim];
  return rows;
}
