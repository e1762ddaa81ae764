// Replays the program in the order that it runs.
//
// Time: ops follow one another on a compute stream. A collective starts when the stream reaches it
// and its links are free, and the stream stands still at its wait until it ends. There are two
// queues: one for groups within a node, and one for groups that cross the network.
//
// Memory: a value is freed after its last use, and a view keeps its base alive. Chunks never grow
// along an axis, so rank 0 is the fullest.

#include "passes/figures.h"

#include "lib/cluster/spread.h"
#include "passes/schedule/cut.h"

#include <math.h>

typedef enum { UNKNOWN_QUEUE, NODE_QUEUE, NETWORK_QUEUE, QUEUE_COUNT } Queue;

// A launch between its start and its wait.
typedef struct {
  AsLaunch launch;
  int staging; // a buffer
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
  double *free_seconds = &r->free_seconds[queue_of(r, launch.axes)];
  *free_seconds = fmax(*free_seconds, r->figures->step_seconds) + launch.seconds;
  Flight flight = {launch, as_trace_allocate(&r->trace, launch.staging_bytes, AS_MEMORY_BUFFERS),
                   *free_seconds};
  r->flights[first] = as_arena_copy(arena, &flight, 1, sizeof flight);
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
  if (op->step) {
    allocate_results(r, op, 1);
    return;
  }
  r->figures->compute_seconds += op->seconds;
  if (op->scratch_bytes > 0)
    as_trace_allocate(&r->trace, op->scratch_bytes, AS_MEMORY_ACTIVATIONS);
  if (!mlirAttributeIsNull(as_op_get(op->op, AS_ATTR_NO_RULE)))
    count_unsharded(r, op->op);
  for (int value = op->first_result; !op->aliases && value < op->first_result + op->result_count;
       value++)
    r->buffers[value] =
        as_trace_allocate(&r->trace, r->listing->values[value].bytes, AS_MEMORY_ACTIVATIONS);
}

static void replay_op(Replay *r, int index) {
  const AsListedOp *op = &r->listing->ops[index];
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

bool as_figures_compute(AsFigures *figures, AsPass *pass, MlirOperation function) {
  *figures = (AsFigures){0};
  AsListing *listing = &figures->listing;
  if (!as_listing_read(listing, pass, function) || !as_cut_find(listing, pass))
    return false;
  figures->signature = listing->signature;

  Replay r = {pass, figures, listing, .trace = {&pass->arena}};
  r.buffers = AS_NEW(&pass->arena, int, listing->value_count);
  r.flights = AS_NEW(&pass->arena, Flight *, listing->op_count);
  add_arguments(&r);
  for (int backward = 0; backward < 2; backward++)
    for (int index = 0; index < listing->op_count; index++)
      if (listing->ops[index].backward == backward)
        replay_op(&r, index);
  r.trace.step++;
  for (int i = 0; i < listing->signature.counts[AS_RESULT]; i++)
    as_trace_add_output(&r.trace, buffer_of(&r, listing->results[i]),
                        listing->signature.slots[AS_RESULT][i].role == AS_GRADIENT);
  figures->memory = as_trace_peak(&r.trace);
  return true;
}
