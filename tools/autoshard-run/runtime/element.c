#include "tools/autoshard-run/runtime/element.h"

#include <assert.h>
#include <math.h>
#include <string.h>

// The types that C computes with: the AsDtype, the C type, and one in which sums may wrap.
#define EACH_C_TYPE(X)                                                                             \
  X(AS_BOOL, bool, bool)                                                                           \
  X(AS_U8, uint8_t, uint8_t)                                                                       \
  X(AS_I8, int8_t, uint8_t)                                                                        \
  X(AS_U16, uint16_t, uint16_t)                                                                    \
  X(AS_I16, int16_t, uint16_t)                                                                     \
  X(AS_U32, uint32_t, uint32_t)                                                                    \
  X(AS_I32, int32_t, uint32_t)                                                                     \
  X(AS_U64, uint64_t, uint64_t)                                                                    \
  X(AS_I64, int64_t, uint64_t)                                                                     \
  X(AS_F16, _Float16, _Float16)                                                                    \
  X(AS_F32, float, float)                                                                          \
  X(AS_F64, double, double)

bool as_dtype_is_native(AsDtype dtype) {
  return dtype != AS_F8E4M3 && dtype != AS_F8E5M2;
}

AsDtype as_dtype_real(AsDtype dtype) {
  return dtype == AS_C64 ? AS_F32 : dtype == AS_C128 ? AS_F64 : dtype;
}

int as_dtype_real_count(AsDtype dtype) {
  return as_dtype_real(dtype) == dtype ? 1 : 2;
}

// A bfloat16 is the upper half of a float.
static float widen(uint16_t half) {
  uint32_t bits = (uint32_t)half << 16;
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static uint16_t narrow(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return isnan(value) ? 0x7fc0 : (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types

double as_element_read(AsDtype dtype, const char *data, int64_t index) {
#define READ(name, Type, Sum)                                                                      \
  if (dtype == name)                                                                               \
    return (double)((const Type *)data)[index];
  EACH_C_TYPE(READ)
  assert(dtype == AS_BF16);
  return widen(((const uint16_t *)data)[index]);
}

void as_element_write(AsDtype dtype, char *data, int64_t index, double value) {
#define WRITE(name, Type, Sum)                                                                     \
  if (dtype == name)                                                                               \
    ((Type *)data)[index] = (Type)value;
  EACH_C_TYPE(WRITE)
  if (dtype == AS_BF16)
    ((uint16_t *)data)[index] = narrow((float)value);
}

static void add(AsDtype dtype, char *totals, const char *terms, int64_t count) {
#define ADD(name, Type, Sum)                                                                       \
  for (int64_t i = 0; dtype == name && i < count; i++)                                             \
    ((Sum *)totals)[i] += ((const Sum *)terms)[i];
  EACH_C_TYPE(ADD)
  for (int64_t i = 0; dtype == AS_BF16 && i < count; i++)
    as_element_write(dtype, totals, i,
                     as_element_read(dtype, totals, i) + as_element_read(dtype, terms, i));
}

static bool is_less(AsDtype dtype, const char *a, const char *b, int64_t index) {
#define LESS(name, Type, Sum)                                                                      \
  if (dtype == name)                                                                               \
    return ((const Type *)a)[index] < ((const Type *)b)[index];
  EACH_C_TYPE(LESS)
  return as_element_read(dtype, a, index) < as_element_read(dtype, b, index);
}

// NOLINTEND(bugprone-macro-parentheses)

void as_elements_combine(AsDtype dtype, AsReduction reduction, char *totals, const char *terms,
                         int64_t count) {
  count *= as_dtype_real_count(dtype);
  dtype = as_dtype_real(dtype);
  if (reduction == AS_REDUCE_SUM || reduction == AS_REDUCE_AVG) {
    add(dtype, totals, terms, count);
    return;
  }
  int64_t bytes = as_dtypes[dtype].bytes;
  for (int64_t i = 0; i < count; i++)
    if (isnan(as_element_read(dtype, terms, i)) ||
        (reduction == AS_REDUCE_MAX ? is_less(dtype, totals, terms, i)
                                    : is_less(dtype, terms, totals, i)))
      memcpy(totals + i * bytes, terms + i * bytes, (size_t)bytes);
}

void as_elements_divide(AsDtype dtype, char *data, int64_t count, int divisor) {
  AsDtype real = as_dtype_real(dtype);
  for (int64_t i = 0; i < count * as_dtype_real_count(dtype); i++)
    as_element_write(real, data, i, as_element_read(real, data, i) / divisor);
}
