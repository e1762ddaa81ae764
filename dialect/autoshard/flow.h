// Loops and branches, whatever their vocabulary. A *channel* is all the operands, block arguments,
// yields and results of such an op that stand for one value, and so have one type and one
// placement. Result i is on channel i.

#pragma once

#include "dialect/autoshard/vocabulary.h"

// On a loop: how often it runs its body, as counted, assumed or given by the user.
#define AS_ATTR_TRIPS "autoshard.trips"

// Whether the op is a loop or a branch whose regions the passes can enter. Any other op with
// regions is one op to them.
bool as_op_read_flow(MlirOperation op, AsFlow *flow);

typedef enum { AS_FLOW_OPERANDS, AS_FLOW_ARGUMENTS, AS_FLOW_YIELDS, AS_FLOW_RESULTS } AsFlowSide;

// A list of values that enter or leave. It opens with the controls.
typedef struct {
  AsValues values;
  int control_count, first_channel;
} AsPassage;

// `region` matters only for arguments and yields, and must have a block.
AsPassage as_flow_passage(MlirOperation op, AsFlowKind kind, AsFlowSide side, int region,
                          AsArena *arena);
int as_flow_channel_count(MlirOperation op, AsFlowKind kind);

// AS_NONE for a control.
static inline int as_passage_channel(const AsPassage *passage, int index) {
  return index < passage->control_count ? AS_NONE
                                        : passage->first_channel + index - passage->control_count;
}

// Null if the region is empty.
MlirBlock as_flow_block(MlirOperation op, int region);
// The last op, which MLIR does not know for a terminator if it is unregistered.
MlirOperation as_flow_terminator(MlirBlock block);

// Adds an op with the name, the location and the attributes of `op`, and as many empty regions.
MlirOperation as_builder_add_like(AsBuilder *builder, MlirOperation op, AsValues operands,
                                  AsValues results_like);

// Visits the ops of a block and of the loops and branches in it, but not the terminators of those.
// A loop or a branch comes after its contents. The visitor may destroy the op, and stop the walk by
// returning false.
bool as_block_visit(MlirBlock block, bool (*visit)(MlirOperation op, void *context), void *context);

// Lets loops capture the values that they only pass on unchanged, as a scan does its weights. Such
// a value can then be resharded on its way in, and keeps its own placement after the loop.
void as_function_capture_invariants(MlirOperation function);
