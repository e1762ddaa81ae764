// Replays the program in the order that it runs.
//
// Time: ops follow one another on a compute stream. A collective starts when the stream reaches it
// and its links are free, and the stream stands still at its wait until it ends. There are two
// queues: one for groups within a node, and one for groups that cross the network.
//
// Memory: a value is freed after its last use, and a view keeps its base alive. Each value counts
// with its largest shard, and lib/cost/memory.h says what counts of the tensors that have owners.

#include "passes/analysis/predict.h"

#include "lib/cluster/spread.h"
#include "passes/analysis/cut.h"

#include <math.h>

typedef enum { UNKNOWN_QUEUE, NODE_QUEUE, NETWORK_QUEUE, QUEUE_COUNT } Queue;

// A launch between its start and its wait.
typedef struct {
  AsLaunch launch;
  int staging; // a buffer
  int number;  // among the launches
  double end_seconds;
} Flight;

typedef struct {
  AsPass *pass;
  AsFigures *figures;
  const AsListing *listing;
  AsTrace trace;
  int *buffers;     // by value that is a base
  Flight **flights; // by first member
  AsMap unsharded;  // places in the list, by name
  Queue queues[1 << AS_MAX_AXES];
  double free_seconds[QUEUE_COUNT];
  AsTimeline *timeline; // may be NULL
} Replay;

static int buffer_of(const Replay *r, int value) {
  return r->buffers[r->listing->values[value].base];
}

static void use_operands(Replay *r, const AsListedOp *op) {
  for (int i = 0; i < op->operand_count; i++)
    as_trace_use(&r->trace, buffer_of(r, op->operands[i]));
}

static Queue queue_of(Replay *r, AsAxes axes) {
  const AsMachine *machine = r->pass->machine;
  if (r->queues[axes] == UNKNOWN_QUEUE) {
    AsSpread spread = as_spread_measure(&machine->cluster, &machine->mesh, axes);
    r->queues[axes] = spread.group_gb_per_second > 0 ? NETWORK_QUEUE : NODE_QUEUE;
  }
  return r->queues[axes];
}

// The results of `count` steps in a row share one new buffer.
static void allocate_results(Replay *r, const AsListedOp *steps, int count) {
  int64_t bytes = 0;
  for (int i = 0; i < count; i++)
    bytes += r->listing->values[steps[i].first_result].bytes;
  int buffer = as_trace_allocate_resharded(&r->trace, bytes, buffer_of(r, steps->operands[0]));
  for (int i = 0; i < count; i++)
    r->buffers[steps[i].first_result] = buffer;
}

static void start_launch(Replay *r, int first, int count) {
  AsArena *arena = &r->pass->arena;
  const AsListedOp *ops = r->listing->ops + first;
  int *members = AS_NEW(arena, int, count);
  for (int i = 0; i < count; i++) {
    members[i] = first + i;
    use_operands(r, &ops[i]);
  }
  AsLaunch launch = as_launch_describe(r->listing, members, count);
  *AS_PUSH(arena, &r->figures->collectives) = launch;
  if (!launch.late_results) {
    allocate_results(r, ops, count);
    r->figures->step_seconds += launch.copy_seconds;
  }
  Queue queue = queue_of(r, launch.axes);
  double start_seconds = fmax(r->free_seconds[queue], r->figures->step_seconds);
  Flight flight = {launch, as_trace_allocate(&r->trace, launch.staging_bytes, AS_MEMORY_BUFFERS),
                   r->figures->collectives.count - 1, start_seconds + launch.seconds};
  r->flights[first] = as_arena_copy(arena, &flight, 1, sizeof flight);
  r->free_seconds[queue] = flight.end_seconds;
  if (r->timeline)
    *AS_PUSH(arena, &r->timeline->launches) = (AsLaunchInterval){
        start_seconds, flight.end_seconds, .crosses_network = queue == NETWORK_QUEUE, .op = first};
}

static void end_launch(Replay *r, int first) {
  AsFigures *figures = r->figures;
  const Flight *flight = r->flights[first];
  const AsLaunch *launch = &flight->launch;
  const AsListedOp *ops = r->listing->ops + first;
  as_trace_use(&r->trace, flight->staging);
  for (int i = 0; i < launch->tensor_count; i++) {
    if (launch->holds_operands)
      use_operands(r, &ops[i]);
    if (launch->late_results)
      allocate_results(r, &ops[i], 1);
    as_trace_use(&r->trace, buffer_of(r, ops[i].first_result));
  }
  double idle_seconds = fmax(0, flight->end_seconds - figures->step_seconds);
  figures->exposed_seconds += idle_seconds;
  if (r->timeline)
    r->timeline->launches.items[flight->number].exposed_seconds = idle_seconds;
  figures->step_seconds += idle_seconds + (launch->late_results ? launch->copy_seconds : 0);
}

static void count_unsharded(Replay *r, MlirOperation op) {
  AsArena *arena = &r->pass->arena;
  MlirStringRef name = as_op_name(op);
  bool added;
  AsMapEntry *entry = as_map_insert(&r->unsharded, arena, name.data, name.length, &added);
  if (added) {
    entry->integer = r->figures->unsharded_ops.count;
    AS_PUSH(arena, &r->figures->unsharded_ops)->name = entry->key;
  }
  r->figures->unsharded_ops.items[entry->integer].count++;
}

static void replay_local(Replay *r, const AsListedOp *op) {
  use_operands(r, op);
  r->figures->step_seconds += op->seconds;
  if (op->hop) {
    allocate_results(r, op, 1);
    return;
  }
  r->figures->compute_seconds += op->seconds;
  if (op->scratch_bytes > 0)
    as_trace_allocate(&r->trace, op->scratch_bytes, AS_MEMORY_ACTIVATIONS);
  if (as_op_has(op->op, AS_ATTR_NO_RULE))
    count_unsharded(r, op->op);
  for (int value = op->first_result; !op->aliases && value < op->first_result + op->result_count;
       value++)
    r->buffers[value] =
        as_trace_allocate(&r->trace, r->listing->values[value].bytes, AS_MEMORY_ACTIVATIONS);
}

static void replay_op(Replay *r, int index) {
  const AsListedOp *op = &r->listing->ops[index];
  double start_seconds = r->figures->step_seconds;
  r->trace.step++;
  if (op->bucket_size) {
    if (index == op->first_member)
      start_launch(r, index, op->bucket_size);
    else if (index == op->first_wait)
      end_launch(r, op->first_member);
  } else if (as_listed_is_collective(op)) {
    start_launch(r, index, 1);
    end_launch(r, index);
  } else {
    replay_local(r, op);
  }
  if (r->timeline)
    r->timeline->ops[r->trace.step - 1] =
        (AsOpInterval){index, start_seconds, r->figures->step_seconds};
}

static void add_arguments(Replay *r) {
  const AsSignature *signature = &r->listing->signature;
  for (int i = 0; i < signature->counts[AS_ARGUMENT]; i++) {
    const AsSlot *slot = &signature->slots[AS_ARGUMENT][i];
    AsShape local =
        as_placement_local_shape(&as_layouts_get(slot->layouts, slot->layout)->placement,
                                 &r->pass->machine->mesh, &slot->layouts->shape, NULL);
    int64_t state =
        as_optimizers_state_bytes(&slot->optimizers, local.dtype, local.rank, local.sizes);
    r->buffers[i] = as_trace_add_argument(&r->trace, r->listing->values[i].bytes,
                                          as_role_is_state(slot->role), state);
  }
}

static bool only_moves_data(const AsListedOp *op) {
  return op->hop || op->is_wait || op->aliases;
}

static void find_served_ops(Replay *r) {
  const AsListing *listing = r->listing;
  int *served = AS_NEW(&r->pass->arena, int, listing->op_count);
  for (int index = 0; index < listing->op_count; index++) {
    const AsListedOp *op = &listing->ops[index];
    int source = only_moves_data(op) ? listing->values[op->operands[0]].producer : index;
    served[index] = source == index || source == AS_NONE ? source : served[source];
  }
  // So far each has its producer, which is earlier. Users are later, and the first is written last.
  for (int index = listing->op_count - 1; index >= 0; index--) {
    const AsListedOp *op = &listing->ops[index];
    for (int i = 0; served[index] >= index && i < op->operand_count; i++) {
      int producer = listing->values[op->operands[i]].producer;
      if (producer != AS_NONE && only_moves_data(&listing->ops[producer]))
        served[producer] = served[index];
    }
  }
  for (int i = 0; i < r->timeline->launches.count; i++)
    r->timeline->launches.items[i].served_op = served[r->timeline->launches.items[i].op];
}

static void note_live_bytes(Replay *r) {
  for (int kind = 0; kind < AS_MEMORY_KIND_COUNT; kind++) {
    const int64_t *profile = as_trace_kind_profile(&r->trace, kind);
    for (int i = 0; i < r->listing->op_count; i++)
      r->timeline->ops[i].bytes[kind] = profile[i + 1];
  }
}

static bool compute(AsFigures *figures, AsPass *pass, MlirOperation function, bool with_timeline) {
  *figures = (AsFigures){0};
  AsListing *listing = &figures->listing;
  if (!as_listing_read(listing, pass, function) || !as_cut_find(listing, pass))
    return false;
  figures->signature = listing->signature;

  Replay r = {pass, figures, listing, .trace = {&pass->arena}};
  r.buffers = AS_NEW(&pass->arena, int, listing->value_count);
  r.flights = AS_NEW(&pass->arena, Flight *, listing->op_count);
  if (with_timeline) {
    r.timeline = &figures->timeline;
    r.timeline->ops = AS_NEW(&pass->arena, AsOpInterval, listing->op_count);
  }
  add_arguments(&r);
  for (int backward = 0; backward < 2; backward++)
    for (int index = 0; index < listing->op_count; index++)
      if (listing->ops[index].backward == backward)
        replay_op(&r, index);
  r.trace.step++;
  for (int i = 0; i < listing->signature.counts[AS_RESULT]; i++)
    as_trace_add_output(&r.trace, buffer_of(&r, listing->results[i]),
                        listing->signature.slots[AS_RESULT][i].role == AS_GRADIENT);
  for (int value = 0; value < listing->value_count; value++)
    if (listing->values[value].owners)
      as_trace_own(&r.trace, r.buffers[value], listing->values[value].owners);
  as_trace_settle_owners(&r.trace);
  figures->fixed_bytes = as_trace_fixed_bytes(&r.trace);
  figures->memory = as_trace_peak(&r.trace);
  if (with_timeline) {
    find_served_ops(&r);
    note_live_bytes(&r);
  }
  return true;
}

bool as_figures_compute(AsFigures *figures, AsPass *pass, MlirOperation function) {
  return compute(figures, pass, function, false);
}

bool as_figures_compute_timeline(AsFigures *figures, AsPass *pass, MlirOperation function) {
  return compute(figures, pass, function, true);
}
