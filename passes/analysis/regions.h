// The regions of loops and branches as runs of ops in a row, which is how the planner's graph and
// the simulator's program hold them. lib/cost/loop.h shows the form.

#pragma once

#include "dialect/autoshard/flow.h"
#include "passes/analysis/pass.h"

// The trips of a loop that neither its vocabulary nor the user has counted.
enum { AS_ASSUMED_TRIPS = 16 };

// Whether the trips of a loop are assumed.
bool as_flow_is_uncounted(MlirOperation op, const AsFlow *flow);
int64_t as_flow_trips(MlirOperation op, const AsFlow *flow);

// Numbers the next region of `op`, which stands in `outer`. `previous` is the op's region before
// this one, or NULL. `count` is that of the function's regions so far. Returns NULL on an error.
const AsLoop *as_pass_begin_region(AsPass *pass, MlirOperation op, const AsFlow *flow,
                                   const AsLoop *outer, const AsLoop *previous, int *count);

// Adds to the counts what the block comes to, with its borders.
void as_block_count(MlirBlock block, int64_t *ops, int64_t *values);

// Builds loops and branches again, as a pass meets their borders.
typedef struct {
  AsValues sent;       // since the last entry or yield
  MlirOperation ended; // the op whose last region has just been closed
} AsRegionWriter;

// Adds a copy of `source` that takes the values sent, and moves the builder into its first region.
MlirOperation as_region_writer_enter(AsRegionWriter *writer, AsBuilder *builder,
                                     MlirOperation source);
// Ends the builder's region with the values sent, and moves to the next or else out of the op.
void as_region_writer_yield(AsRegionWriter *writer, AsBuilder *builder, MlirOperation terminator);
// The copy of a block argument or a result, with this type.
MlirValue as_region_writer_receive(const AsRegionWriter *writer, const AsBuilder *builder,
                                   MlirValue source, MlirType type);
