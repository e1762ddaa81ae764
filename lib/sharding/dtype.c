#include "lib/sharding/dtype.h"

const AsDtypeInfo as_dtypes[AS_DTYPE_COUNT] = {
    [AS_BOOL] = {"i1", "bool", 1},
    [AS_U8] = {"ui8", "uint8", 1},
    [AS_I8] = {"i8", "int8", 1},
    [AS_U16] = {"ui16", "uint16", 2},
    [AS_I16] = {"i16", "int16", 2},
    [AS_U32] = {"ui32", "uint32", 4},
    [AS_I32] = {"i32", "int32", 4},
    [AS_U64] = {"ui64", "uint64", 8},
    [AS_I64] = {"i64", "int64", 8},
    [AS_F8E4M3] = {"f8E4M3FN", "float8_e4m3fn", 1, true},
    [AS_F8E5M2] = {"f8E5M2", "float8_e5m2", 1, true},
    [AS_F16] = {"f16", "float16", 2, true},
    [AS_BF16] = {"bf16", "bfloat16", 2, true},
    [AS_F32] = {"f32", "float32", 4, true},
    [AS_F64] = {"f64", "float64", 8, true},
    [AS_C64] = {"complex<f32>", "complex64", 8, true},
    [AS_C128] = {"complex<f64>", "complex128", 16, true},
};
