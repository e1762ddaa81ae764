// Arithmetic on elements in memory, of any type but the 8-bit floats.

#pragma once

#include "lib/sharding/placement.h"

bool as_dtype_is_native(AsDtype dtype);
// A complex element is two reals of half its size. This gives their type, or else `dtype` itself.
AsDtype as_dtype_real(AsDtype dtype);
// The reals in one element.
int as_dtype_real_count(AsDtype dtype);

// These take a type that is not complex.
double as_element_read(AsDtype dtype, const char *data, int64_t index);
void as_element_write(AsDtype dtype, char *data, int64_t index, double value);

// Folds `count` terms into `totals`. An average is only summed. NaN wins a maximum or a minimum.
void as_elements_combine(AsDtype dtype, AsReduction reduction, char *totals, const char *terms,
                         int64_t count);
void as_elements_divide(AsDtype dtype, char *data, int64_t count, int divisor);
