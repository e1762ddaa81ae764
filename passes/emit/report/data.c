// Long lists are arrays of rows, whose columns common.js names. Times in them are whole
// nanoseconds, and whatever repeats is a number in the catalog.

#include "passes/emit/report/data.h"

#include "lib/sharding/rule.h"
#include "passes/emit/report/catalog.h"
#include "passes/emit/report/overview.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

// The memory curve keeps the fullest op of each of this many stretches of the step.
enum { MEMORY_SAMPLES = 3000 };
// A pipeline with more turns is drawn without its timetable.
enum { MOST_TURNS = 30000 };

typedef struct {
  AsPass *pass;
  AsArena *arena;
  const AsPrediction *prediction;
  const AsProgram *program;
  AsText *text;
  AsCatalog catalog;
  int *modules;   // by op
  int *arguments; // by value: the argument that it is a view or a reshard of, or AS_NONE
  int *results;   // by value: a result that is a view or a reshard of it, or AS_NONE
} Writer;

static double nanoseconds(double seconds) {
  return fmin(round(seconds * 1e9), 1e18);
}

static void write_string(Writer *w, const char *string) {
  as_text_quote(w->text, string, strlen(string));
}

static void write_real(Writer *w, const char *key, double value) {
  as_text_print(w->text, ",\"%s\":", key);
  if (isfinite(value))
    as_text_real(w->text, value);
  else
    as_text_put(w->text, "null");
}

// Opens a row of the list that is being written.
static void begin_row(Writer *w) {
  as_text_put(w->text, w->text->data[w->text->length - 1] == '[' ? "[" : ",[");
}

static void read_modules(Writer *w) {
  MlirAttribute table = as_op_get(w->prediction->rank.function, AS_ATTR_MODULES);
  for (int i = 0; i < as_attribute_count(table); i++) {
    MlirAttribute pair = mlirArrayAttrGetElement(table, i);
    if (as_attribute_count(pair) != 2)
      continue;
    int number = as_catalog_module(&w->catalog,
                                   as_attribute_string(mlirArrayAttrGetElement(pair, 0), w->arena));
    if (number != AS_NONE)
      w->catalog.modules.items[number].class_name =
          as_attribute_string(mlirArrayAttrGetElement(pair, 1), w->arena);
  }
  w->modules = AS_NEW(w->arena, int, w->program->op_count);
  for (int i = 0; i < w->program->op_count; i++) {
    const AsProgramOp *op = &w->program->ops[i];
    const char *path = as_attribute_string(as_op_get(as_source_op(op), AS_ATTR_MODULE), w->arena);
    w->modules[i] = as_catalog_module(&w->catalog, path ? path : "");
    AsCatalogModule *module = &w->catalog.modules.items[w->modules[i]];
    module->compute_seconds += op->hop ? 0 : op->seconds * as_loop_trips(op->loop);
    if (!module->class_name && path)
      module->class_name =
          as_attribute_string(as_op_get(as_source_op(op), AS_ATTR_CLASS), w->arena);
  }
}

// Finds which arguments and results the collectives carry.
static void trace_slots(Writer *w) {
  const AsProgram *program = w->program;
  w->arguments = AS_NEW(w->arena, int, program->value_count);
  w->results = AS_NEW(w->arena, int, program->value_count);
  for (int value = 0; value < program->value_count; value++) {
    int producer = program->values[value].producer;
    w->arguments[value] = producer == AS_NONE ? value : AS_NONE;
    if (producer != AS_NONE && as_only_moves_data(&program->ops[producer]))
      w->arguments[value] = w->arguments[*program->ops[producer].operands];
    w->results[value] = AS_NONE;
  }
  for (int i = 0; i < program->result_count; i++)
    w->results[program->results[i].value] = i;
  for (int i = program->op_count - 1; i >= 0; i--) {
    const AsProgramOp *op = &program->ops[i];
    if (as_only_moves_data(op) && w->results[op->first_result] != AS_NONE)
      w->results[*op->operands] = w->results[op->first_result];
  }
}

// The file that the module was read from, or "".
static const char *file_of(MlirOperation module, AsArena *arena) {
  MlirLocation location = mlirOperationGetLocation(module);
  if (mlirLocationIsAName(location))
    return as_ref_copy(mlirIdentifierStr(mlirLocationNameGetName(location)), arena);
  if (mlirLocationIsAFileLineColRange(location))
    return as_ref_copy(mlirIdentifierStr(mlirLocationFileLineColRangeGetFilename(location)), arena);
  return "";
}

static void write_model(Writer *w) {
  const char *symbol = as_attribute_string(as_op_get(w->pass->module, "sym_name"), w->arena);
  const char *file = file_of(w->pass->module, w->arena), *slash = strrchr(file, '/');
  as_text_put(w->text, "\"symbol\":");
  write_string(w, symbol ? symbol : "");
  as_text_put(w->text, ",\"file\":");
  write_string(w, slash ? slash + 1 : file);
  as_text_put(w->text, ",");
}

static void write_stages(Writer *w, const AsOverview *overview) {
  as_text_put(w->text, "\"stages\":[");
  for (int i = 0; i < overview->stages.count; i++) {
    const AsStageOverview *stage = &overview->stages.items[i];
    begin_row(w);
    as_text_print(w->text, "%d,", stage->rank);
    write_string(w, stage->first_module);
    as_text_put(w->text, ",");
    write_string(w, stage->last_module);
    as_text_print(w->text, ",%.0f,%" PRId64 "]", nanoseconds(stage->seconds), stage->sent_bytes);
  }
  as_text_put(w->text, "],\n\"turns\":[");
  const AsTurnIntervals *turns = &w->prediction->simulation.turns;
  for (int i = 0; turns->count <= MOST_TURNS && i < turns->count; i++) {
    const AsTurnInterval *turn = &turns->items[i];
    begin_row(w);
    as_text_print(w->text, "%d,%.0f,%.0f,%d]", turn->rank, nanoseconds(turn->start_seconds),
                  nanoseconds(turn->end_seconds), turn->loop.number ? (int)turn->loop.action : -1);
  }
  as_text_put(w->text, "],\n\"routedAxes\":");
  write_string(w, overview->routed_axes
                      ? as_axes_format(&w->pass->machine->mesh, overview->routed_axes, w->arena)
                      : "");
  as_text_print(w->text, ",\"routedPercent\":%d,\n", AS_ROUTED_PERCENT);
}

static void write_overview(Writer *w) {
  const AsPrediction *prediction = w->prediction;
  const AsMesh *mesh = &w->pass->machine->mesh;
  AsOverview overview = as_overview_read(w->pass, prediction);
  write_stages(w, &overview);
  as_text_put(w->text, "\"device\":");
  write_string(w, w->pass->machine->cluster.device);
  write_real(w, "stepSeconds", prediction->simulation.step_seconds);
  write_real(w, "computeSeconds", prediction->simulation.compute_seconds);
  write_real(w, "exposedSeconds", prediction->simulation.exposed_seconds);
  write_real(w, "optimizerSeconds", prediction->simulation.optimizer_seconds);
  write_real(w, "bubbleSeconds", prediction->simulation.bubble_seconds);
  write_real(w, "mostActivationBytes", (double)overview.most_activation_bytes);
  write_real(w, "recomputedSeconds", prediction->simulation.recomputed_seconds);
  write_real(w, "microbatches", overview.microbatches);
  write_real(w, "assumedLoops", overview.unknowns.assumed_loops);
  write_real(w, "unsizedValues", overview.unknowns.unsized_values);
  write_real(w, "mfu", overview.mfu);
  write_real(w, "boundSeconds", overview.step_bound_seconds);
  as_text_print(w->text, ",\"limitBytes\":%" PRId64 ",\"peakBytes\":%" PRId64 ",\n\"kinds\":[",
                w->pass->limit_bytes, prediction->simulation.memory.peak_bytes);
  for (int kind = 0; kind < AS_MEMORY_KIND_COUNT; kind++) {
    begin_row(w);
    as_text_print(w->text, "\"%s\",\"%s\",%" PRId64 "]", as_memory_kind_names[kind],
                  as_memory_kind_label(kind), prediction->simulation.memory.bytes[kind]);
  }
  as_text_put(w->text, "],\n\"axes\":[");
  for (int axis = 0; axis < mesh->axis_count; axis++) {
    const AsAxisOverview *use = &overview.axes[axis];
    begin_row(w);
    as_text_print(w->text, "\"%s\",%d,\"%s\",%d,%.0f]", mesh->names[axis], mesh->sizes[axis],
                  use->strategy, use->launch_count, nanoseconds(use->seconds));
  }
  as_text_put(w->text, "],\n\"baselines\":[");
  for (int i = 0; i < overview.baselines.count; i++) {
    const AsNamedBaseline *baseline = &overview.baselines.items[i];
    begin_row(w);
    as_text_print(w->text, "\"%s\",%.0f,%" PRId64 "]", baseline->name,
                  nanoseconds(baseline->step_seconds), baseline->peak_bytes);
  }
  as_text_put(w->text, "],\n\"unshardedOps\":[");
  for (int i = 0; i < prediction->unsharded_ops.count; i++) {
    begin_row(w);
    write_string(w, prediction->unsharded_ops.items[i].name);
    as_text_print(w->text, ",%d]", prediction->unsharded_ops.items[i].count);
  }
  as_text_put(w->text, "],\n");
}

// The arguments and then the results, so that a tensor's number follows from its index.
static void write_tensors(Writer *w) {
  const AsSignature *signature = &w->prediction->rank.signature;
  as_text_put(w->text, "\"tensors\":[");
  for (AsSide side = AS_ARGUMENT; side <= AS_RESULT; side++) {
    for (int i = 0; i < signature->counts[side]; i++) {
      const AsSlot *slot = &signature->slots[side][i];
      const char *placement = as_attribute_string(
          as_function_get(w->prediction->rank.function, side, i, AS_ATTR_PLACEMENT), w->arena);
      begin_row(w);
      for (int n = 0; n < slot->names.count; n++) {
        as_text_put(w->text, n ? "," : "[");
        write_string(w, slot->names.items[n]);
      }
      as_text_print(w->text, "],%d,%d,%d,%d]", as_catalog_string(&w->catalog, slot->role_name),
                    as_catalog_string(&w->catalog, placement),
                    as_catalog_layout(&w->catalog, slot->layouts, slot->layout),
                    side == AS_RESULT ? slot->of : AS_NONE);
    }
  }
  as_text_put(w->text, "],\n");
}

static bool is_backward(const AsProgramOp *op) {
  return op->backward || as_op_has(as_source_op(op), AS_ATTR_BACKWARD);
}

// Ops in a row that share a module and a pass are one interval. Reshards between them leave a gap.
static void write_compute(Writer *w) {
  const AsOpInterval *intervals = w->prediction->simulation.timeline;
  as_text_put(w->text, "\"compute\":[");
  for (int first = 0, next; first < w->program->op_count; first = next) {
    const AsProgramOp *op = &w->program->ops[intervals[first].op];
    int module = w->modules[intervals[first].op];
    next = first + 1;
    if (op->hop || op->seconds == 0)
      continue;
    for (; next < w->program->op_count; next++) {
      const AsProgramOp *other = &w->program->ops[intervals[next].op];
      if (intervals[next].end_seconds > intervals[next].start_seconds &&
          (other->hop || other->is_wait || is_backward(other) != is_backward(op) ||
           w->modules[intervals[next].op] != module))
        break;
    }
    double start = nanoseconds(intervals[first].start_seconds);
    begin_row(w);
    as_text_print(w->text, "%.0f,%.0f,%d,%d]", start,
                  nanoseconds(intervals[next - 1].end_seconds) - start, module, is_backward(op));
  }
  as_text_put(w->text, "],\n");
}

static int64_t live_bytes(const AsOpInterval *interval) {
  int64_t bytes = 0;
  for (int kind = 0; kind < AS_MEMORY_KIND_COUNT; kind++)
    bytes += interval->bytes[kind];
  return bytes;
}

static void write_memory(Writer *w) {
  const AsOpInterval *intervals = w->prediction->simulation.timeline;
  double stretch_seconds = w->prediction->simulation.step_seconds / MEMORY_SAMPLES;
  as_text_put(w->text, "\"memory\":[");
  for (int first = 0, next; first < w->program->op_count; first = next) {
    const AsOpInterval *fullest = &intervals[first];
    for (next = first + 1;
         next < w->program->op_count &&
         intervals[next].start_seconds <= intervals[first].start_seconds + stretch_seconds;
         next++)
      fullest = live_bytes(&intervals[next]) > live_bytes(fullest) ? &intervals[next] : fullest;
    begin_row(w);
    as_text_print(w->text, "%.0f", nanoseconds(intervals[first].start_seconds));
    for (int kind = 0; kind < AS_MEMORY_KIND_COUNT; kind++)
      as_text_print(w->text, ",%" PRId64, fullest->bytes[kind]);
    as_text_put(w->text, "]");
  }
  as_text_put(w->text, "],\n");
}

// The number of the argument or result that a hop moves, or AS_NONE.
static int tensor_of(const Writer *w, const AsProgramOp *op) {
  int argument = w->arguments[op->first_result], result = w->results[op->first_result];
  return argument != AS_NONE || result == AS_NONE
             ? argument
             : w->prediction->rank.signature.counts[AS_ARGUMENT] + result;
}

// The line that the op comes from, or else the name of its node in the archive.
static const char *source_of(MlirOperation op, AsArena *arena) {
  MlirLocation outer = mlirOperationGetLocation(op), inner = outer;
  while (mlirLocationIsAName(inner))
    inner = mlirLocationNameGetChildLoc(inner);
  if (mlirLocationIsAFileLineColRange(inner))
    return as_arena_format(
        arena, "%s:%d",
        as_ref_copy(mlirIdentifierStr(mlirLocationFileLineColRangeGetFilename(inner)), arena),
        mlirLocationFileLineColRangeGetStartLine(inner));
  const char *place = as_location_text(inner, arena);
  if (place || !mlirLocationIsAName(outer))
    return place;
  return as_arena_format(arena, "node %s",
                         as_ref_copy(mlirIdentifierStr(mlirLocationNameGetName(outer)), arena));
}

// A bucket is described by its first member.
static void write_collective(Writer *w, const AsLaunchInterval *interval, int served) {
  AsCatalog *catalog = &w->catalog;
  const AsLaunch *launch = interval->launch;
  const AsProgramOp *op = &w->program->ops[launch->members[0]];
  MlirOperation cause = as_source_op(&w->program->ops[served]);
  begin_row(w);
  as_text_print(w->text, "%d", as_catalog_string(catalog, as_hops[launch->kind].name));
  as_text_print(
      w->text, ",%d,%" PRId64 ",%d,%d,%d",
      as_catalog_string(catalog, as_axes_format(&w->pass->machine->mesh, launch->axes, w->arena)),
      launch->bytes, launch->member_count, interval->launch->crosses_network,
      is_backward(&w->program->ops[served]));
  as_text_print(w->text, ",%.0f,%.0f,%.0f", nanoseconds(interval->start_seconds),
                nanoseconds(launch->seconds), nanoseconds(interval->exposed_seconds));
  as_text_print(w->text, ",%d,%d", w->modules[served],
                as_catalog_string(catalog, as_ref_copy(as_op_name(cause), w->arena)));
  as_text_print(w->text, ",%d,%d", as_catalog_string(catalog, source_of(cause, w->arena)),
                tensor_of(w, op));
  as_text_print(w->text, ",%d", as_catalog_layout(catalog, op->layouts, op->hop->from));
  as_text_print(w->text, ",%d,%d]", as_catalog_layout(catalog, op->layouts, op->hop->to),
                interval->trips);
}

// For each op, the first op to compute with its result. If none does, as for a gradient, the op
// that computed its operand. AS_NONE if there is neither.
static const int *find_served_ops(const AsProgram *program, AsArena *arena) {
  int *served = AS_NEW(arena, int, program->op_count);
  for (int index = 0; index < program->op_count; index++) {
    const AsProgramOp *op = &program->ops[index];
    int source = as_only_moves_data(op) ? program->values[op->operands[0]].producer : index;
    served[index] = source == index || source == AS_NONE ? source : served[source];
  }
  // So far each has its producer, which is earlier. Users are later, and the first is written last.
  for (int index = program->op_count - 1; index >= 0; index--) {
    const AsProgramOp *op = &program->ops[index];
    for (int i = 0; served[index] >= index && i < op->operand_count; i++) {
      int producer = program->values[op->operands[i]].producer;
      if (producer != AS_NONE && as_only_moves_data(&program->ops[producer]))
        served[producer] = served[index];
    }
  }
  return served;
}

static void write_collectives(Writer *w) {
  const AsSimulation *simulation = &w->prediction->simulation;
  const int *served = find_served_ops(w->program, w->arena);
  as_text_put(w->text, "\"collectives\":[");
  for (int i = 0; i < simulation->launches.count; i++) {
    int first = simulation->launches.items[i].launch->members[0];
    write_collective(w, &simulation->launches.items[i],
                     served[first] == AS_NONE ? first : served[first]);
  }
  as_text_put(w->text, "],\n");
}

void as_report_data(AsPass *pass, const AsPrediction *prediction, AsText *text) {
  Writer w = {pass, &pass->arena, prediction, &prediction->rank.program, text, {&pass->arena}};
  read_modules(&w);
  trace_slots(&w);
  as_text_put(text, "{");
  write_model(&w);
  write_overview(&w);
  write_tensors(&w);
  write_compute(&w);
  write_memory(&w);
  write_collectives(&w);
  as_catalog_write(&w.catalog, text);
  as_text_put(text, "}");
}
