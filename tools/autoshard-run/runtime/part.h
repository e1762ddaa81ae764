// Some of the elements of a row-major tensor: those whose index in each dimension is in a set.

#pragma once

#include "lib/sharding/placement.h"

typedef AS_LIST(AsRange) AsRuns; // in order, none empty

typedef struct {
  AsShape within; // the tensor
  AsShape shape;  // of the elements alone, when they are packed
  AsRuns runs[AS_MAX_DIMS];
} AsPart;

// What the rank at `coordinates` holds of a whole tensor.
AsPart as_part_held(const AsShape *shape, const AsPlacement *placement, const AsMesh *mesh,
                    const int *coordinates, AsArena *arena);
// The elements that `holder` has in common with `other`, as a part of `holder` when it is packed.
AsPart as_part_shared(const AsPart *holder, const AsPart *other, AsArena *arena);

// `count` elements in a row, from `index` on in the tensor and from `packed` on in the part.
typedef void AsRunVisitor(void *context, int64_t index, int64_t packed, int64_t count);
void as_part_visit(const AsPart *part, AsRunVisitor *visit, void *context);

// Where the part starts in the tensor, in bytes, if it is all in a row. Otherwise -1.
int64_t as_part_start(const AsPart *part);
void as_part_pack(const AsPart *part, const char *tensor, char *packed);
void as_part_unpack(const AsPart *part, char *tensor, const char *packed);
