// Builds the per-rank program: local types, sizes that depend on the rank, and reshards. The
// partition pass drives it, and a vocabulary uses it to give an op its local form.

#pragma once

#include "dialect/autoshard/dialect.h"
#include "dialect/autoshard/sizes.h"
#include "lib/cost/strategy.h"

typedef struct {
  AsBuilder builder;
  AsMachine *machine;
  const int *coordinates; // of the one rank that the program is for; NULL if it is for all
  AsMap extents;
} AsProgramBuilder;

// An integer that may depend on the rank, or on the sizes of a run.
typedef struct {
  MlirValue value; // of type index; null if it is `constant`
  int64_t constant;
} AsExtent;

// The type of this rank's part of a tensor. `like` gives the element type.
MlirType as_program_builder_type(const AsProgramBuilder *program, MlirType like,
                                 const AsLayouts *layouts, int layout);
// A size of a rule's shape, or a product of such. It may be a code, so it is no number to pass on.
AsExtent as_program_builder_size(AsProgramBuilder *program, int64_t size);
// Appends the cheapest hops between two layouts.
MlirValue as_program_builder_reshard(AsProgramBuilder *program, MlirValue value, AsLayouts *layouts,
                                     int from, int to);

// One op on its way into the per-rank program.
typedef struct {
  AsProgramBuilder *program;
  MlirOperation op; // of the whole program
  AsStrategy strategy;
  const AsPlacement *placements; // of each tensor of the rule
  const MlirValue *operands;     // local: every input, captured ones too
  const MlirType *result_types;  // local
  MlirValue *results;            // for the vocabulary to fill in
  bool is_routed;                // so that its results have as many rows as this rank is sent
} AsLocal;

bool as_local_is_split(const AsLocal *local, int tensor, int dim);
// Whether the dimension is empty on some rank that runs the program, though not as a whole.
bool as_local_may_be_empty(const AsLocal *local, int tensor, int dim);
AsExtent as_local_size(AsLocal *local, int tensor, int dim);
AsExtent as_local_offset(AsLocal *local, int tensor, int dim);
AsExtent as_local_factor_size(AsLocal *local, int factor);
AsExtent as_local_factor_offset(AsLocal *local, int factor);
// This rank's coordinate on an axis.
AsExtent as_local_coordinate(AsLocal *local, int axis);
// The axes that split any of `dims`, a set with bit i for dimension i.
AsAxes as_local_axes(const AsLocal *local, int tensor, unsigned dims);
// Sums a local `value` of `tensor` over `axes`.
MlirValue as_local_all_reduce(AsLocal *local, MlirValue value, int tensor, AsAxes axes);
// Appends an all-to-all of about so many elements a rank, with a result of this `type`. `mark` is
// AS_ATTR_ROUTED or AS_ATTR_TO_PEER, or NULL if the operand has an equal part for each rank of the
// group, as [1, ranks, part].
MlirValue as_local_exchange(AsLocal *local, MlirValue value, MlirType type, AsAxes axes,
                            int64_t elements, const char *mark);
// Appends a copy of the op on local inputs and types, and makes its results the op's.
MlirOperation as_local_clone(AsLocal *local);
// Notes on an op of the local form that its results have the sizes of the rule's, from `first` on.
void as_local_describe(const AsLocal *local, MlirOperation op, int first);
// The bytes of a tensor on the fullest rank.
const AsFormula *as_local_bytes(const AsLocal *local, int tensor);
// The values of AS_ATTR_LARGEST and AS_ATTR_SCRATCH.
MlirAttribute as_largest_attribute(MlirContext context, const AsFormula *const *bytes, int count,
                                   AsArena *arena);
MlirAttribute as_local_scratch_attribute(const AsLocal *local, int64_t example_bytes);
// Replaces an op of the local form, if formulas are among its arguments, by one that takes them as
// operands.
void as_local_pass_formulas(AsLocal *local, MlirOperation op);
