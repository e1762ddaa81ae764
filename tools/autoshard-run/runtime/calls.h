// The functions that code from `autoshard-to-calls` calls; lib/sharding/site.h names them. Only one
// thread of a process may. The first call starts MPI, unless the program has.

#pragma once

#include "lib/sharding/shape.h"

// A memref as MLIR lays it out for C. An unranked one is passed as its rank and this address.
typedef struct {
  char *allocated, *data;
  int64_t offset;
  int64_t extents[2 * AS_MAX_DIMS]; // the sizes, then the strides
} AsMemref;

// The elements of a memref. Ends the job if it has another shape, or is not contiguous.
char *as_memref_contents(int64_t rank, const AsMemref *memref, const AsShape *shape);

void as_runtime_hop(int64_t site_rank, const AsMemref *site, int64_t operand_rank,
                    const AsMemref *operand, int64_t result_rank, const AsMemref *result);
int64_t autoshard_local_size(int64_t site_rank, const AsMemref *site, int64_t dim);
int64_t autoshard_local_offset(int64_t site_rank, const AsMemref *site, int64_t dim);
void autoshard_set_size(int64_t name_rank, const AsMemref *name, int64_t value);
int64_t autoshard_evaluate(int64_t formula_rank, const AsMemref *formula);
void autoshard_check(int64_t formula_rank, const AsMemref *formula);
void autoshard_check_size(int64_t site_rank, const AsMemref *site, int64_t dim, int64_t size);
