// Finds mixtures of experts by their structure, and writes them in ops that are parallel over
// tokens.

#pragma once

#include "dialect/autoshard/dialect.h"
#include "lib/search/graph.h"

// `ops` and `values` are those of the graph. Returns whether it has changed the function, which
// must then be read again.
bool as_aten_route_tokens(MlirOperation function, const AsGraph *graph, const MlirOperation *ops,
                          const MlirValue *values);

// The rest is shared by experts_find.c and experts_write.c.

// What a value has to do with a sort of the experts' numbers.
typedef enum {
  AS_UNSORTED,
  AS_SORTED,       // one of its dimensions is in that order
  AS_SORT_INDICES, // the order, perhaps divided by the experts of each token
  AS_SORT_INVERSE,
  AS_SORT_COUNTS,  // of each expert's tokens
  AS_SORT_OFFSETS, // where each expert's tokens end
} AsSortedKind;

typedef struct {
  AsSortedKind kind;
  int sort; // the op
  int dim;  // if it is sorted
  int rows; // and then the value with its rows as dimension 0 that it is a view of, or itself
  int64_t divisor; // of indices
  bool is_numbers; // it is the sorted numbers, in some type
} AsSortedValue;

typedef enum {
  AS_APART,
  AS_SORTS,
  AS_TAKES_ROWS, // its result is operand `source` in sorted order, with each row `repeats` times
  AS_PUTS_ROWS,  // the reverse
  AS_BY_ROW,     // it treats each row alike, or does not care for their order
  AS_MULTIPLIES, // each row by its expert's matrix
  AS_SUMS_OUTER, // the gradient of those matrices
} AsSortedRole;

typedef struct {
  AsSortedRole role;
  int sort, source;
  int64_t repeats;
  // Of a sort: the offsets that its products take, or AS_NONE if it has none or is not understood.
  int offsets;
} AsSortedOp;

typedef struct {
  const AsGraph *graph;
  const MlirOperation *sources;
  AsSortedValue *values;
  AsSortedOp *ops;
} AsSorts;

// Returns whether any sort can be rewritten.
bool as_sorts_find(AsSorts *sorts, AsArena *arena);
