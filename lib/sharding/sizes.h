// Sizes that vary from run to run, such as a batch `s0` and a length `s1`.
//
// Rules and placements reason about sizes only by equality and divisibility. So each atom of a
// formula is given a prime that divides no fixed size, and a size is *coded* as the product of its
// primes and its coefficient: with s0 = 101 and s1 = 103, "8*s0*s1" is 83,224. One code divides
// another only if that holds at all sizes, so whatever is derived from codes does too. A fixed size
// is its own code.
//
// Time and memory need real numbers. They are those of the *example*, the sizes to plan at.

#pragma once

#include "lib/sharding/formula.h"
#include "lib/sharding/placement.h"
#include "lib/support/map.h"

// With just an arena, no size varies.
typedef struct {
  AsArena *arena;
  AS_LIST(AsNamedSize) example;
  AS_LIST(struct AsCodedAtom) atoms;
  AS_LIST(int64_t) fixed; // that no prime may divide
  AsMap known;            // of those
  AsMap remembered;       // for whoever reads formulas
  bool is_run;            // the example is a run's own sizes, at which a dimension may be empty
} AsSizes;

// Says that the program has this fixed size or coefficient. Fails if it could be taken for a code,
// which cannot happen before the first code is made.
bool as_sizes_note_fixed(AsSizes *sizes, int64_t size);

// Returns what is wrong with the formula as a size, or NULL.
const char *as_sizes_encode(AsSizes *sizes, const AsFormula *formula, int64_t *code);
const AsFormula *as_sizes_decode(const AsSizes *sizes, int64_t code);

// Whether a condition, such as "s0 <= 512", holds in the example.
bool as_sizes_meet(const AsSizes *sizes, const char *condition);
// Gives `run` the codes of `sizes`, with `values` for its example, one for each name. Returns what
// is wrong with them, or NULL.
const char *as_sizes_of_run(AsSizes *run, const AsSizes *sizes, const AsNamedSize *values,
                            AsArena *arena);

// Whether the code stands for more than one size.
bool as_sizes_vary(const AsSizes *sizes, int64_t code);
bool as_sizes_vary_in(const AsSizes *sizes, const AsShape *shape);

// These give what codes come to in the example. The placement is fit only to take ranges of.
int64_t as_example_size(const AsSizes *sizes, int64_t code);
AsShape as_example_shape(const AsSizes *sizes, const AsShape *shape);
AsPlacement as_example_placement(const AsSizes *sizes, const AsPlacement *placement);
// The shape of the fullest rank's part.
AsShape as_example_local_shape(const AsSizes *sizes, const AsPlacement *placement,
                               const AsMesh *mesh, const AsShape *shape);

// The bytes of the fullest rank's part, at any sizes.
const AsFormula *as_sizes_local_bytes(const AsSizes *sizes, const AsPlacement *placement,
                                      const AsMesh *mesh, const AsShape *shape);
