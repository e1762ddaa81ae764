// Readers of the attributes that MLIR holds only as text, since no library defines their dialects.
// Each takes the text after the dialect's name, as "dot<lhs_contracting_dimensions = [1]>", and
// fails on anything that it does not know. None checks the numbers against a shape.

#pragma once

#include "lib/sharding/mesh.h"
#include "lib/sharding/rule.h"

typedef struct {
  int count;
  int64_t items[2 * AS_MAX_DIMS]; // paddings come in pairs
} AsIntegers;

// The position of `item`, or AS_NONE.
int as_integers_find(const AsIntegers *list, int64_t item);

// Reads "KIND<NAME = [1, 2], NAME = 3>" into a list for each of `names`, which end with NULL. A
// field that is left out is empty, and a number is a list of one.
bool as_syntax_read_fields(const char *text, const char *kind, const char *const *names,
                           AsIntegers *lists);

// Reads "conv<[b, 0, f]x[0, i, o]->[b, 0, f]>". For the input, the kernel and the result in turn,
// gives the dimensions of b and f, or of i and o.
bool as_syntax_read_convolution(const char *text, int64_t dims[3][2]);

// Reads Shardy's `mesh<["dp"=2, "tp"=4]>` as "dp=2,tp=4". Returns NULL on failure.
const char *as_syntax_read_mesh(const char *text, AsArena *arena);

// One tensor's annotation in Shardy.
typedef struct {
  int rank;
  AsIntegers axes[AS_MAX_DIMS]; // of the mesh, outermost first
  bool is_open;                 // some dimension may be split further
} AsAnnotation;

// Reads `sharding<@mesh, [{"dp"}, {?}]>`, or `count` of them in `sharding_per_value<[...]>`.
// Returns what is wrong, or NULL.
const char *as_syntax_read_shardings(const char *text, const AsMesh *mesh,
                                     AsAnnotation *annotations, int count, AsArena *arena);

// Shardy's rule for an op, as "op_sharding_rule<([i, jk])->([i]) {i=8, j=2, k=3} reduction={j}>".
typedef struct {
  int tensor_counts[2]; // operands and results
  int64_t sizes[AS_MAX_FACTORS];
  uint32_t summed, whole;            // bit i is factor i
  AS_LIST(AsOccurrence) occurrences; // outermost first within a dimension; `outer` is not set
} AsCarriedRule;

bool as_syntax_read_rule(const char *text, AsCarriedRule *rule, AsArena *arena);
