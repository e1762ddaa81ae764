// Element types.

#pragma once

#include <stdbool.h>

typedef enum {
  AS_BOOL,
  AS_U8,
  AS_I8,
  AS_U16,
  AS_I16,
  AS_U32,
  AS_I32,
  AS_U64,
  AS_I64,
  AS_F8E4M3,
  AS_F8E5M2,
  AS_F16,
  AS_BF16,
  AS_F32,
  AS_F64,
  AS_C64,
  AS_C128,
  AS_DTYPE_COUNT
} AsDtype;

typedef struct {
  const char *mlir_name;
  const char *name; // as NumPy and PyTorch spell it
  int bytes;
  bool is_float; // complex types too
} AsDtypeInfo;

extern const AsDtypeInfo as_dtypes[AS_DTYPE_COUNT];
