// Numbers for the placements of each shape, so that strategies are short arrays of integers and
// whatever is derived from a placement is derived once.

#pragma once

#include "lib/cost/optimizer.h"
#include "lib/cost/rates.h"
#include "lib/sharding/sizes.h"
#include "lib/support/map.h"

// For each mesh axis, a number for its entry; 0 is replicated.
typedef struct {
  uint16_t entries[AS_MAX_AXES];
} AsLayoutKey;

typedef struct {
  AsPlacement placement;
  AsLayoutKey key;
  bool valid;    // if not, the fields below are unset
  AsShape local; // on the fullest rank, in real numbers
  int64_t bytes; // of that
  AsAxes sharded, partial;
  AsAxes leading; // the axes on dimension 0, if they cut it plainly and evenly
  uint8_t nests[AS_MAX_AXES];
  const char *text; // made on demand
} AsLayout;

// The layouts of one shape. Number 0 is replicated.
typedef struct {
  struct AsMachine *machine;
  AsShape shape;   // coded, as placements refer to it: see lib/sharding/sizes.h
  AsShape example; // the same in real numbers
  AS_LIST(AsLayout *) list;
  AS_LIST(AsEntry) entries[AS_MAX_AXES];
  AsMap by_key;
  AsMap by_text; // for whoever reads placements
  AsMap routes;  // see reshard.h
} AsLayouts;

// Beside the kinds of entry: what some axes have in common when their entries differ.
enum { AS_MIXED = AS_PARTIAL + 1 };

// A mesh on a cluster, with everything cached about it.
typedef struct AsMachine {
  AsArena *arena;
  AsMesh mesh;
  AsCluster cluster;
  AsSizes sizes;
  AsCollectiveRate rates[1 << AS_MAX_AXES][AS_COLLECTIVE_COUNT];
  AsCollectiveRate peer_rates[AS_MAX_AXES]; // when each rank sends to one other on an axis
  bool crosses_network[1 << AS_MAX_AXES];   // whether a group over these axes leaves its node
  // The hop that takes one kind of entry to another, or AS_NONE.
  int8_t hop_kinds[AS_MIXED + 1][AS_MIXED + 1];
  AsCollectiveRate send_rate; // from one stage of the pipeline to another
  AsCollectiveRate send_loss; // what the kernels at each end lose to that
  double copy_seconds_per_byte;
  // By `crosses_network`: the share of a launch's `bytes * seconds_per_byte` that the compute
  // stream loses, even if it never waits for the launch.
  double hidden_share[2];
  double slowdown; // of kernels, for the size of the job
  AsMap by_shape;
} AsMachine;

AsMachine *as_machine_create(const AsMesh *mesh, const AsCluster *cluster, AsArena *arena);
// What kernels lose to traffic at this rate that runs beside them.
AsCollectiveRate as_machine_loss(const AsMachine *machine, AsCollectiveRate rate,
                                 bool crosses_network);
// The time of one kernel, from its dispatch. With no work, none is dispatched.
double as_machine_kernel_seconds(const AsMachine *machine, AsKernel kernel, AsDtype dtype,
                                 double flops, double bytes);
AsLayouts *as_machine_layouts(AsMachine *machine, const AsShape *shape);

int as_layouts_number(AsLayouts *layouts, const AsPlacement *placement);
// Reads a user's placement. Returns what is wrong with it, or NULL. A layout leaves out the owner
// on a pipeline's axis, since each stage sees its tensors as if it were alone.
const char *as_layouts_parse(AsLayouts *layouts, const char *text, int *number, AsArena *arena);
int as_layouts_number_of_key(AsLayouts *layouts, AsLayoutKey key);
const char *as_layouts_text(AsLayouts *layouts, int number);
// The layout's placement, with the owner on the pipeline's axis if `stage` is not 0.
AsPlacement as_layouts_in_stage(const AsLayouts *layouts, int number, int stage);
const char *as_layouts_text_in_stage(AsLayouts *layouts, int number, int stage);
// The stage that a placement's text names on the pipeline's axis, or 0.
int as_layouts_parse_stage(AsLayouts *layouts, const char *text, AsArena *arena);

// The placement of a layout that has owners; else NULL.
const AsPlacement *as_layouts_owners(const AsLayouts *layouts, int number);
// The optimizers' state on the fullest rank, for a parameter stored in a layout.
int64_t as_layouts_optimizer_bytes(const AsLayouts *layouts, int number,
                                   const AsOptimizers *optimizers);
// The time of their step there, with its collectives.
double as_layouts_optimizer_seconds(const AsLayouts *layouts, int number,
                                    const AsOptimizers *optimizers);

int64_t as_layouts_temporary_bytes(const AsLayouts *layouts, int number,
                                   const AsOptimizers *optimizers);

static inline const AsLayout *as_layouts_get(const AsLayouts *layouts, int number) {
  return layouts->list.items[number];
}
