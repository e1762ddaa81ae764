// Adds StableHLO ops. Each function returns the result of its op.

#pragma once

#include "dialect/autoshard/dialect.h"

// Of a tensor of static shape and known element type.
AsShape as_hlo_shape(MlirValue value);
MlirType as_hlo_type(MlirContext context, const AsShape *shape);
MlirAttribute as_hlo_array(MlirContext context, int count, const int64_t *items);
// An attribute of StableHLO's own, from the text after "#stablehlo.".
MlirAttribute as_hlo_opaque(MlirContext context, const char *text);

// Adds "stablehlo.NAME", whose attributes the caller may then set.
MlirValue as_hlo_add(AsBuilder *builder, const char *name, int count, const MlirValue *operands,
                     const AsShape *shape);
// An elementwise op on two operands of one type.
MlirValue as_hlo_binary(AsBuilder *builder, const char *name, MlirValue left, MlirValue right);
// `direction` is "EQ", "GE" and so on.
MlirValue as_hlo_compare(AsBuilder *builder, const char *direction, MlirValue left,
                         MlirValue right);
// The result has the type of `otherwise`.
MlirValue as_hlo_select(AsBuilder *builder, MlirValue condition, MlirValue chosen,
                        MlirValue otherwise);
MlirValue as_hlo_convert(AsBuilder *builder, MlirValue value, AsDtype dtype);

// A tensor whose elements are all `value`.
MlirValue as_hlo_constant(AsBuilder *builder, const AsShape *shape, int64_t value);
// 0, 1, 2 and so on, along `dim`.
MlirValue as_hlo_iota(AsBuilder *builder, const AsShape *shape, int dim);

// These two take only the sizes from `shape`. Dimension i of `value` becomes `dims[i]`.
MlirValue as_hlo_broadcast(AsBuilder *builder, MlirValue value, const AsShape *shape,
                           const int64_t *dims);
MlirValue as_hlo_reshape(AsBuilder *builder, MlirValue value, const AsShape *shape);
// Cuts `dim` short, or pads its end with `padding`.
MlirValue as_hlo_resize(AsBuilder *builder, MlirValue value, int dim, int64_t size,
                        int64_t padding);
// Exchanges `dim` and the next dimension.
MlirValue as_hlo_swap(AsBuilder *builder, MlirValue value, int dim);

// Adds an op with a region that applies `combiner`, as "add", to two scalars.
MlirValue as_hlo_add_combining(AsBuilder *builder, const char *name, int count,
                               const MlirValue *operands, const AsShape *shape,
                               const char *combiner);
