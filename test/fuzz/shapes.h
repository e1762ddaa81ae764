// Tensor types in fuzz inputs.

#pragma once

#include "lib/sharding/shape.h"

#include <stdlib.h>

// Reads sizes as in "4x6", of float32, or of int32 after an "i". It stops at a size that would
// break a limit, so the shape is always one that a reader of graphs would accept.
static inline AsShape fuzz_shape(const char *text) {
  AsShape shape = {.dtype = *text == 'i' ? AS_I32 : AS_F32};
  int64_t room = AS_MAX_TENSOR_BYTES / 4;
  for (text += *text == 'i'; shape.rank < AS_MAX_DIMS;) {
    char *end;
    int64_t size = strtoll(text, &end, 10);
    if (end == text || size < 0 || size > room)
      break;
    shape.sizes[shape.rank++] = size;
    room /= size ? size : 1;
    text = end + (*end == 'x');
  }
  return shape;
}
