// The autoshard dialect: its ops, and the attributes that the passes share. See docs/ir.md.

#pragma once

#include "dialect/autoshard/inputs.h"
#include "lib/cost/reshard.h"

#define AS_PREFIX "autoshard."

#define AS_OP_RESHARD "autoshard.reshard"
#define AS_OP_WAIT "autoshard.wait"
#define AS_OP_LOCAL_SIZE "autoshard.local_size"
#define AS_OP_LOCAL_OFFSET "autoshard.local_offset"
// In the lowered program.
#define AS_OP_BUFFER "autoshard.buffer"
#define AS_OP_PACK "autoshard.pack"
#define AS_OP_FLATTEN "autoshard.flatten"
#define AS_OP_LAUNCH "autoshard.launch"
#define AS_OP_UNPACK "autoshard.unpack"
#define AS_OP_UNFLATTEN "autoshard.unflatten"

// On arguments, results and ops.
#define AS_ATTR_PLACEMENT "autoshard.placement"
#define AS_ATTR_ROLE "autoshard.role"
#define AS_ATTR_NAME "autoshard.name"
#define AS_ATTR_TIED "autoshard.tied"
#define AS_ATTR_INPUT "autoshard.input"
#define AS_ATTR_OUTPUT "autoshard.output"
#define AS_ATTR_OF "autoshard.of"
#define AS_ATTR_OPTIMIZER "autoshard.optimizer"
#define AS_ATTR_WHOLE_INPUT "autoshard.whole_input"
#define AS_ATTR_MODULE "autoshard.module"
#define AS_ATTR_BACKWARD "autoshard.backward"
#define AS_ATTR_RECOMPUTED "autoshard.recomputed"
#define AS_ATTR_LOOP "autoshard.loop" // array<i64: NUMBER, TRIPS>
#define AS_ATTR_CARRIED "autoshard.carried"
// On an op, array<i64: STAGE, ACTION>. On an argument or a result, the rank of the pipeline that
// has it, or -1 for all.
#define AS_ATTR_STAGE "autoshard.stage"
// On an op whose results are tokens sorted by expert, or say how, and on a function with such ops.
// On an all_to_all, its operand says at run time how many of its rows each rank gets.
#define AS_ATTR_ROUTED "autoshard.routed"
// The same, but they all go to one rank.
#define AS_ATTR_TO_PEER "autoshard.to_peer"
// On a function.
#define AS_ATTR_COST "autoshard.cost_seconds"
#define AS_ATTR_BOUND "autoshard.bound_seconds"
// The same bound. It also says that the costs here are steps: the first release's were not.
#define AS_ATTR_STEP_BOUND "autoshard.step_bound_seconds"
// {cost_seconds, peak_bytes, fits} of the usual plans.
#define AS_ATTR_DATA_PARALLEL "autoshard.data_parallel"
#define AS_ATTR_FSDP "autoshard.fsdp"
#define AS_ATTR_ACCUMULATES "autoshard.accumulates"
#define AS_ATTR_STABLEHLO "autoshard.stablehlo" // prepared; its arguments and results stay even
#define AS_ATTR_UNFUSED "autoshard.unfused"     // its fused projections have been taken apart
#define AS_ATTR_STAGES "autoshard.stages"
#define AS_ATTR_SCHEDULE "autoshard.schedule"
#define AS_ATTR_CUTS "autoshard.cuts"
#define AS_ATTR_PER_RANK "autoshard.per_rank"
#define AS_ATTR_SCHEDULED "autoshard.scheduled"
// In the per-rank program.
#define AS_ATTR_WHOLE "autoshard.whole"
#define AS_ATTR_SECONDS "autoshard.seconds"
#define AS_ATTR_SCRATCH "autoshard.scratch_bytes"
#define AS_ATTR_LARGEST "autoshard.largest_bytes"
#define AS_ATTR_ALIASES "autoshard.aliases"
#define AS_ATTR_OVERWRITES "autoshard.overwrites" // the index of an operand
#define AS_ATTR_BUCKET "autoshard.bucket"
#define AS_ATTR_NO_RULE "autoshard.no_rule"

// Loads the dialect and those that local forms use, and allows the unregistered ops of
// vocabularies.
bool as_dialect_load(MlirContext context);

// What the user calls an argument or a result: its AS_ATTR_NAME, or else "arg0" or "out0".
const char *as_function_slot_name(MlirOperation function, AsSide side, int index, AsArena *arena);

// Reads a placement attribute. Errors name `subject`, at `location`.
bool as_dialect_read_layout(int *layout, MlirAttribute attribute, AsLayouts *layouts,
                            const char *subject, MlirLocation location, AsDiag *diag);

// The kind of hop that the op is, or AS_NONE.
int as_dialect_hop_kind(MlirOperation op);
// Reads a hop, and checks that it does take the one placement to the other.
bool as_dialect_read_hop(AsHop *hop, AsLayouts **layouts, MlirOperation op, AsMachine *machine,
                         AsDiag *diag);
// The same for the op that packs or flattens a member of a launch of this `kind` and `axis`.
bool as_dialect_read_member(AsHop *hop, AsLayouts **layouts, MlirOperation op, int kind,
                            MlirAttribute axis, AsMachine *machine, AsDiag *diag);
// Whether `op`, which makes this hop, sends its operand as it lies, in parts of uneven size.
bool as_dialect_is_exchange(const AsHop *hop, MlirOperation op);
MlirValue as_dialect_add_hop(AsBuilder *builder, const AsHop *hop, AsLayouts *layouts,
                             MlirValue input, MlirType result);

// Reads a local_size or local_offset op.
bool as_dialect_read_extent(AsLayouts **layouts, int *layout, MlirOperation op, AsMachine *machine,
                            AsDiag *diag);
