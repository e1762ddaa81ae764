#include "tools/autoshard-run/compare.h"

#include "tools/autoshard-run/runtime/element.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static const double precisions[AS_DTYPE_COUNT] = {
    [AS_BF16] = 5e-2, [AS_F16] = 1e-2, [AS_F32] = 1e-4, [AS_F64] = 1e-10};

// Tensors only carry numbers. Scalar ops, and elementwise ones, round them.
static MlirWalkResult note_rounding(MlirOperation op, void *data) {
  double *precision = data;
  MlirStringRef name = as_op_name(op);
  if (mlirOperationGetNumOperands(op) == 0 || mlirOperationGetNumResults(op) == 0 ||
      as_ref_starts(name, "tensor.") || as_ref_starts(name, "linalg."))
    return MlirWalkResultAdvance;
  MlirType type = mlirValueGetType(mlirOperationGetResult(op, 0));
  AsDtype dtype;
  if (as_type_dtype(mlirTypeIsAShaped(type) ? mlirShapedTypeGetElementType(type) : type, &dtype))
    *precision = fmax(*precision, precisions[as_dtype_real(dtype)]);
  return MlirWalkResultAdvance;
}

double as_compare_precision(MlirOperation module) {
  double precision = 0;
  mlirOperationWalk(module, note_rounding, &precision, MlirWalkPreOrder);
  return precision;
}

AsExpected as_compare_expect(const AsShape *shape, const char *data, double precision) {
  AsExpected expected = {data};
  AsDtype real = as_dtype_real(shape->dtype);
  for (int64_t i = 0; i < as_shape_elements(shape) * as_dtype_real_count(shape->dtype); i++) {
    double value = as_element_read(real, data, i);
    expected.nan_count += isnan(value) != 0;
    expected.largest = isfinite(value) ? fmax(expected.largest, fabs(value)) : expected.largest;
  }
  precision = fmax(precision, precisions[real]);
  if (as_dtypes[real].is_float)
    expected.tolerance = precision * expected.largest + fmin(precision / 100, 1e-6);
  return expected;
}

typedef struct {
  const AsExpected *expected;
  AsDtype dtype;
  const char *packed;
  double largest_gap;
  int64_t wrong_count, first_wrong;
  double got, wanted; // at the first wrong element
} Comparison;

static void compare_run(void *context, int64_t index, int64_t packed, int64_t count) {
  Comparison *c = context;
  AsDtype real = as_dtype_real(c->dtype);
  int64_t reals = as_dtype_real_count(c->dtype), bytes = as_dtypes[real].bytes;
  const char *mine = c->packed + packed * reals * bytes;
  const char *right = c->expected->data + index * reals * bytes;
  for (int64_t i = 0; i < count * reals; i++) {
    double got = as_element_read(real, mine, i), wanted = as_element_read(real, right, i);
    double gap = got == wanted || (isnan(got) && isnan(wanted)) ? 0 : fabs(got - wanted);
    c->largest_gap = fmax(c->largest_gap, gap);
    bool agrees = as_dtypes[real].is_float
                      ? gap <= c->expected->tolerance
                      : memcmp(mine + i * bytes, right + i * bytes, (size_t)bytes) == 0;
    if (!agrees && c->wrong_count++ == 0) {
      c->first_wrong = index + i / reals;
      c->got = got;
      c->wanted = wanted;
    }
  }
}

const char *as_compare_part(const AsExpected *expected, const AsPart *part, const char *packed,
                            double *error, AsArena *arena) {
  Comparison c = {expected, part->shape.dtype, packed};
  as_part_visit(part, compare_run, &c);
  if (expected->largest > 0)
    *error = fmax(*error, c.largest_gap / expected->largest);
  if (c.wrong_count == 0)
    return NULL;
  const char *place = "";
  int64_t index = c.first_wrong;
  for (int dim = part->within.rank - 1; dim >= 0; index /= part->within.sizes[dim--])
    place = as_arena_format(arena, "%s%" PRId64 "%s", dim ? ", " : "",
                            index % part->within.sizes[dim], place);
  return as_arena_format(arena,
                         "differs in %" PRId64 " of %" PRId64
                         " numbers: at [%s] it is %.9g, not %.9g (the tolerance is %.2g)",
                         c.wrong_count,
                         as_shape_elements(&part->shape) * as_dtype_real_count(c.dtype), place,
                         c.got, c.wanted, expected->tolerance);
}
