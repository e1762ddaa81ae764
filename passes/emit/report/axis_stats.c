// A forward op that applies a parameter to an activation shows what an axis is for. If the axis
// splits the parameter, that is tensor parallelism, or expert parallelism where it splits a stack
// of matrices. If it splits only the activation, that is data parallelism when the cut falls in
// the batch, and sequence parallelism when it does not. The batch starts as dimension 0 of each
// input, and is followed through the factors of each rule.

#include "passes/emit/report/axis_stats.h"

#include <math.h>

const char *const as_axis_use_names[AS_USE_COUNT] = {
    [AS_USE_DATA] = "data",
    [AS_USE_TENSOR] = "tensor",
    [AS_USE_EXPERT] = "expert",
    [AS_USE_TABLE] = "table",
    [AS_USE_SEQUENCE] = "sequence",
    [AS_USE_REPLICATED] = "replicated",
    [AS_USE_NORM_SEQUENCE] = "norm_sequence",
    [AS_USE_GATHERED] = "gathered",
};

typedef struct {
  bool from_input;
  int parameter; // that it is a view, a cast or a copy of, or AS_NONE
  int batch_dim; // AS_NONE if it has no batch, or the trail was lost
  AsSpan batch;
  int parameter_rank; // of one layer, if the parameter is a stack of them
} Origin;

// Ops are counted apart by what they apply. The first class that has any speaks for the function.
typedef enum { MATRIX, VECTOR, NO_PARAMETER, CLASS_COUNT } OpClass;

typedef struct {
  double total_seconds;
  double seconds[AS_MAX_AXES][AS_USE_COUNT];
} Tally;

typedef struct {
  const AsGraph *graph;
  Origin *origins;  // by value
  AsAxes *gathered; // by argument
  int64_t batch_size;
  Tally tallies[CLASS_COUNT];
  double peak_seconds, model_seconds;
} Stats;

static const AsShape *shape_of(const Stats *stats, int value) {
  return &stats->graph->values[value].layouts->shape;
}

static Stats *create_stats(const AsGraph *graph, AsArena *arena) {
  Stats *stats = AS_NEW(arena, Stats, 1);
  stats->graph = graph;
  stats->origins = AS_NEW(arena, Origin, graph->value_count);
  stats->gathered = AS_NEW(arena, AsAxes, graph->argument_count);
  for (int i = 0; i < graph->argument_count; i++) {
    AsArgumentRole role = graph->arguments[i].role;
    const AsShape *shape = shape_of(stats, i);
    Origin *origin = &stats->origins[i];
    *origin = (Origin){!as_role_is_state(role), role == AS_PARAMETER ? i : AS_NONE, AS_NONE};
    origin->parameter_rank = shape->rank;
    if (role != AS_INPUT || shape->rank == 0 || shape->sizes[0] == 0)
      continue;
    origin->batch_dim = 0;
    origin->batch = (AsSpan){1, shape->sizes[0]};
    stats->batch_size = stats->batch_size ? stats->batch_size : shape->sizes[0];
  }
  return stats;
}

// Gives the results the batch of the operand at `from`, if that factor holds it.
static void carry_batch(Stats *stats, const AsOp *op, const AsOccurrence *from) {
  const AsRule *rule = op->rule;
  const Origin *source = &stats->origins[op->operands[from->tensor]];
  if (source->batch_dim != from->dim || source->batch.size == 1 ||
      !as_span_contains((AsSpan){from->outer, rule->factors[from->factor].size}, source->batch))
    return;
  for (int i = 0; i < rule->occurrences.count; i++) {
    const AsOccurrence *to = &rule->occurrences.items[i];
    Origin *result = &stats->origins[as_op_value(op, to->tensor)];
    if (to->factor != from->factor || to->tensor < rule->operand_count ||
        result->batch_dim != AS_NONE)
      continue;
    result->batch_dim = to->dim;
    result->batch = (AsSpan){to->outer * (source->batch.outer / from->outer), source->batch.size};
  }
}

static void trace_origins(Stats *stats, const AsOp *op) {
  const AsRule *rule = op->rule;
  Origin merged = {false, AS_NONE, AS_NONE};
  for (int i = 0; i < rule->operand_count; i++) {
    const Origin *source = &stats->origins[op->operands[i]];
    merged.from_input |= source->from_input;
    if (merged.parameter == AS_NONE) {
      merged.parameter = source->parameter;
      merged.parameter_rank = source->parameter_rank - as_op_takes_layer(op);
    }
  }
  if (merged.from_input)
    merged.parameter = AS_NONE;
  for (int i = 0; i < rule->result_count; i++)
    stats->origins[op->first_result + i] = merged;
  for (int i = 0; merged.from_input && !op->backward && i < rule->occurrences.count; i++)
    if (rule->occurrences.items[i].tensor < rule->operand_count)
      carry_batch(stats, op, &rule->occurrences.items[i]);
}

// The largest operand that comes from an input, or else from a parameter. AS_NONE if none does.
static int largest_operand(const Stats *stats, const AsOp *op, bool from_input) {
  int best = AS_NONE;
  for (int i = 0; i < op->rule->operand_count; i++) {
    const Origin *origin = &stats->origins[op->operands[i]];
    if ((from_input ? origin->from_input : origin->parameter != AS_NONE) &&
        (best == AS_NONE || as_shape_elements(as_rule_shape(op->rule, i)) >
                                as_shape_elements(as_rule_shape(op->rule, best))))
      best = i;
  }
  return best;
}

// A convolution's weight may be 3-D too, but its window is no factor.
static bool is_stack_of_matrices(const Stats *stats, const AsOp *op, int weight) {
  unsigned dims = 0;
  for (int i = 0; i < op->rule->occurrences.count; i++)
    if (op->rule->occurrences.items[i].tensor == weight)
      dims |= 1u << op->rule->occurrences.items[i].dim;
  return as_rule_shape(op->rule, weight)->rank == 3 && (dims & 6) == 6 &&
         stats->origins[op->operands[weight]].parameter_rank == 3;
}

// Whether a cut of an activation starts within its batch. Where the trail was lost, as after
// routing tokens, the batch is taken to lead.
static bool cuts_batch(const Stats *stats, int value, const AsEntry *entry) {
  const Origin *origin = &stats->origins[value];
  bool known = origin->batch_dim != AS_NONE;
  AsSpan batch = known ? origin->batch : (AsSpan){1, stats->batch_size};
  return entry->dim == (known ? origin->batch_dim : 0) && entry->span.outer >= batch.outer &&
         entry->span.outer < batch.outer * batch.size;
}

static AsAxisUse classify(const Stats *stats, const AsOp *op, const AsPlacement *placements,
                          int activation, int weight, int axis) {
  if (weight != AS_NONE && placements[weight].axes[axis].owner)
    return AS_USE_TABLE;
  if (weight != AS_NONE && placements[weight].axes[axis].kind == AS_SHARD)
    return placements[weight].axes[axis].dim == 0 && is_stack_of_matrices(stats, op, weight)
               ? AS_USE_EXPERT
               : AS_USE_TENSOR;
  const AsEntry *entry = &placements[activation].axes[axis];
  if (entry->kind == AS_SHARD && cuts_batch(stats, op->operands[activation], entry))
    return AS_USE_DATA;
  if (entry->kind == AS_SHARD && weight != AS_NONE)
    return AS_USE_SEQUENCE;
  for (int tensor = 0; tensor < as_rule_tensor_count(op->rule); tensor++)
    if (placements[tensor].axes[axis].kind == AS_SHARD)
      return AS_USE_TENSOR;
  return AS_USE_REPLICATED;
}

static void note_gathers(Stats *stats, const AsOp *op, const AsPlacement *placements) {
  for (int i = 0; i < op->rule->operand_count; i++) {
    int parameter = stats->origins[op->operands[i]].parameter;
    if (parameter == AS_NONE)
      continue;
    const AsValue *stored = &stats->graph->values[parameter];
    stats->gathered[parameter] |= as_layouts_get(stored->layouts, stored->pin)->sharded &
                                  as_placement_axes(&placements[i], AS_REPLICATE);
  }
}

// `placements` are those of each tensor as the op runs, or NULL for a reshard.
static void count_op(Stats *stats, const AsOp *op, const AsPlacement *placements) {
  if (!placements) {
    stats->origins[op->first_result] = stats->origins[op->operands[0]];
    return;
  }
  if (op->border) {
    // A channel is taken for the first value that is sent on it.
    const AsOp *first = &stats->graph->ops[op->partner];
    if (op->border == AS_RECEIVES)
      stats->origins[op->first_result] = first->border == AS_SENDS
                                             ? stats->origins[first->operands[0]]
                                             : (Origin){false, AS_NONE, AS_NONE};
    return;
  }
  trace_origins(stats, op);
  const AsRule *rule = op->rule;
  if (rule->effect != AS_COMPUTES || rule->result_count == 0)
    return;
  const AsMachine *machine = stats->graph->machine;
  AsDtype dtype = as_rule_shape(rule, 0)->dtype;
  double at_peak = rule->flops / as_cost_peak_flops_per_second(&machine->cluster, dtype) *
                   as_loop_trips(op->loop);
  stats->peak_seconds += at_peak;
  // Of the five products of attention's backward kernel, one recomputes the scores.
  if (!op->recomputes)
    stats->model_seconds +=
        at_peak * (op->backward && rule->kernel == AS_KERNEL_ATTENTION ? 0.8 : 1);

  int weight = largest_operand(stats, op, false), activation = largest_operand(stats, op, true);
  if (op->backward || activation == AS_NONE)
    return;
  note_gathers(stats, op, placements);
  // Where nothing is marked as a parameter, the first operand stands for the activation.
  if (weight == AS_NONE && stats->origins[op->operands[0]].from_input)
    activation = 0;
  OpClass class = NO_PARAMETER;
  if (weight != AS_NONE)
    class = stats->origins[op->operands[weight]].parameter_rank > 1 ? MATRIX : VECTOR;
  Tally *tally = &stats->tallies[class];
  double seconds = as_cost_compute(
      &machine->cluster, rule->kernel, dtype, rule->flops,
      (double)as_shape_bytes(&stats->graph->values[op->first_result].layouts->example));
  seconds *= as_loop_is_region(op->loop) ? op->loop.trips : 1;
  tally->total_seconds += seconds;
  for (int axis = 0; axis < machine->mesh.axis_count; axis++)
    tally->seconds[axis][classify(stats, op, placements, activation, weight, axis)] += seconds;
}

static double share_of(const Tally *tally, int axis, AsAxisUse use) {
  return tally->total_seconds > 0 ? tally->seconds[axis][use] / tally->total_seconds : 0;
}

static double gathered_share(const Stats *stats, int axis) {
  double total = 0, gathered = 0;
  for (int i = 0; i < stats->graph->argument_count; i++) {
    double bytes =
        stats->origins[i].parameter == i ? (double)as_shape_bytes(shape_of(stats, i)) : 0;
    total += bytes;
    gathered += stats->gathered[i] >> axis & 1 ? bytes : 0;
  }
  return total > 0 ? gathered / total : 0;
}

static MlirAttribute describe_axis(const Stats *stats, MlirContext context, int axis) {
  const Tally *tally = stats->tallies;
  while (tally->total_seconds == 0 && tally < &stats->tallies[NO_PARAMETER])
    tally++;
  double shares[AS_USE_COUNT];
  for (AsAxisUse use = 0; use <= AS_USE_REPLICATED; use++)
    shares[use] = share_of(tally, axis, use);
  shares[AS_USE_NORM_SEQUENCE] = share_of(&stats->tallies[VECTOR], axis, AS_USE_SEQUENCE);
  shares[AS_USE_GATHERED] = gathered_share(stats, axis);

  MlirNamedAttribute entries[AS_USE_COUNT];
  int count = 0;
  for (AsAxisUse use = 0; use < AS_USE_COUNT; use++) {
    double share = round(shares[use] * 100) / 100;
    if (share > 0)
      entries[count++] =
          as_named(context, as_axis_use_names[use], as_real_attribute(context, share));
  }
  return mlirDictionaryAttrGet(context, count, entries);
}

void as_axis_stats_write(const AsPlacedFunction *placed, AsArena *arena) {
  Stats *stats = create_stats(&placed->function.graph, arena);
  for (int i = 0; i < stats->graph->op_count; i++)
    count_op(stats, &stats->graph->ops[i],
             placed->strategies[i] ? placed->strategies[i]->placements : NULL);
  MlirOperation function = placed->function.op;
  MlirContext context = mlirOperationGetContext(function);
  int axis_count = stats->graph->machine->mesh.axis_count;
  MlirAttribute axes[AS_MAX_AXES];
  for (int axis = 0; axis < axis_count; axis++)
    axes[axis] = describe_axis(stats, context, axis);
  as_op_set(function, AS_ATTR_AXIS_USES, mlirArrayAttrGet(context, axis_count, axes));
  as_op_set(function, AS_ATTR_PEAK_SECONDS, as_real_attribute(context, stats->peak_seconds));
  as_op_set(function, AS_ATTR_MODEL_SECONDS, as_real_attribute(context, stats->model_seconds));
}
