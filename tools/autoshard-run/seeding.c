#include "tools/autoshard-run/seeding.h"

#include "lib/support/random.h"
#include "tools/autoshard-run/runtime/element.h"

#include <math.h>

enum { DEFAULT_INDEX_BOUND = 10 };

typedef struct {
  int64_t bound, least_size;
} Lookups;

static MlirWalkResult note_lookup(MlirOperation op, void *data) {
  Lookups *lookups = data;
  if (!as_op_is(op, "tensor.extract"))
    return MlirWalkResultAdvance;
  MlirType table = mlirValueGetType(mlirOperationGetOperand(op, 0));
  for (intptr_t dim = 0; dim + 1 < mlirOperationGetNumOperands(op); dim++) {
    MlirOperation index = as_value_op(mlirOperationGetOperand(op, dim + 1));
    int64_t size = mlirShapedTypeIsDynamicDim(table, dim) ? lookups->least_size
                                                          : mlirShapedTypeGetDimSize(table, dim);
    bool from_data = mlirOperationIsNull(index) || mlirOperationGetNumOperands(index) > 0;
    if (from_data && size > 0 && size < lookups->bound)
      lookups->bound = size;
  }
  return MlirWalkResultAdvance;
}

int64_t as_seeding_index_bound(MlirOperation module, const AsSizes *sizes) {
  Lookups lookups = {INT64_MAX, INT64_MAX};
  for (int i = 0; i < sizes->example.count; i++)
    lookups.least_size = AS_MIN(lookups.least_size, sizes->example.items[i].value);
  mlirOperationWalk(module, note_lookup, &lookups, MlirWalkPreOrder);
  return lookups.bound == INT64_MAX ? DEFAULT_INDEX_BOUND : lookups.bound;
}

typedef struct {
  AsDtype dtype;
  char *packed;
  uint64_t key;
  double least, width; // of the range that values are drawn from
} Filler;

static void fill_run(void *context, int64_t index, int64_t packed, int64_t count) {
  const Filler *f = context;
  AsDtype real = as_dtype_real(f->dtype);
  int reals = as_dtype_real_count(f->dtype);
  for (int64_t i = 0; i < count * reals; i++) {
    uint64_t state = f->key + (uint64_t)(index * reals + i);
    double value = f->least + f->width * 0x1p-53 * (double)(as_random_next(&state) >> 11);
    as_element_write(real, f->packed, packed * reals + i,
                     as_dtypes[real].is_float ? value : floor(value));
  }
}

// Matrices after the first argument are scaled as weights are, so that a deep model neither blows
// up nor magnifies rounding. Integers avoid 0, which they could not divide by.
void as_seeding_fill(const AsSeeding *seeding, int argument, const AsPart *part, char *packed) {
  const AsShape *shape = &part->within;
  uint64_t state = seeding->seed;
  state = as_random_next(&state) + (uint64_t)argument;
  Filler f = {shape->dtype, packed, as_random_next(&state)};
  if (as_dtypes[shape->dtype].is_float) {
    double scale =
        argument > 0 && shape->rank > 1 ? sqrt(3 / sqrt((double)as_shape_elements(shape))) : 1;
    f.least = seeding->positive ? 0.1 * scale : -scale;
    f.width = scale - f.least;
  } else if (shape->dtype == AS_BOOL) {
    f.width = 2;
  } else {
    int bits = 8 * AS_MIN(as_dtypes[shape->dtype].bytes, 4) - 1;
    f.least = seeding->index_bound > 2;
    f.width = (double)AS_MIN(seeding->index_bound, (int64_t)1 << bits) - f.least;
  }
  as_part_visit(part, fill_run, &f);
}
