// Long lists are arrays of rows, whose columns common.js names. Times in them are whole
// nanoseconds, and whatever repeats is a number in the catalog.

#include "passes/emit/report/data.h"

#include "passes/emit/report/catalog.h"
#include "passes/emit/report/overview.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

// The memory curve keeps the fullest op of each of this many stretches of the step.
enum { MEMORY_SAMPLES = 3000 };

typedef struct {
  AsPass *pass;
  AsArena *arena;
  const AsFigures *figures;
  const AsListing *listing;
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
  MlirAttribute table = as_op_get(w->listing->function, AS_ATTR_MODULES);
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
  w->modules = AS_NEW(w->arena, int, w->listing->op_count);
  for (int i = 0; i < w->listing->op_count; i++) {
    const AsListedOp *op = &w->listing->ops[i];
    const char *path = as_attribute_string(as_op_get(op->op, AS_ATTR_MODULE), w->arena);
    w->modules[i] = as_catalog_module(&w->catalog, path ? path : "");
    AsCatalogModule *module = &w->catalog.modules.items[w->modules[i]];
    module->compute_seconds += op->hop ? 0 : op->seconds;
    if (!module->class_name && path)
      module->class_name = as_attribute_string(as_op_get(op->op, AS_ATTR_CLASS), w->arena);
  }
}

static bool only_moves_data(const AsListedOp *op) {
  return (op->hop || op->is_wait || op->aliases) && op->result_count > 0;
}

// Finds which arguments and results the collectives carry.
static void trace_slots(Writer *w) {
  const AsListing *listing = w->listing;
  w->arguments = AS_NEW(w->arena, int, listing->value_count);
  w->results = AS_NEW(w->arena, int, listing->value_count);
  for (int value = 0; value < listing->value_count; value++) {
    int producer = listing->values[value].producer;
    w->arguments[value] = producer == AS_NONE ? value : AS_NONE;
    if (producer != AS_NONE && only_moves_data(&listing->ops[producer]))
      w->arguments[value] = w->arguments[*listing->ops[producer].operands];
    w->results[value] = AS_NONE;
  }
  for (int i = 0; i < listing->signature.counts[AS_RESULT]; i++)
    w->results[listing->results[i]] = i;
  for (int i = listing->op_count - 1; i >= 0; i--) {
    const AsListedOp *op = &listing->ops[i];
    if (only_moves_data(op) && w->results[op->first_result] != AS_NONE)
      w->results[*op->operands] = w->results[op->first_result];
  }
}

static void write_overview(Writer *w) {
  const AsFigures *figures = w->figures;
  const AsMesh *mesh = &w->pass->machine->mesh;
  AsOverview overview = as_overview_read(w->pass, figures);
  as_text_put(w->text, "\"device\":");
  write_string(w, w->pass->machine->cluster.device);
  write_real(w, "stepSeconds", figures->step_seconds);
  write_real(w, "computeSeconds", figures->compute_seconds);
  write_real(w, "exposedSeconds", figures->exposed_seconds);
  write_real(w, "mostActivationBytes", (double)overview.most_activation_bytes);
  write_real(w, "utilisation", overview.utilisation);
  write_real(w, "costSeconds", overview.cost_seconds);
  write_real(w, "boundSeconds", overview.bound_seconds);
  as_text_print(w->text, ",\"limitBytes\":%" PRId64 ",\"peakBytes\":%" PRId64 ",\n\"kinds\":[",
                w->pass->limit_bytes, figures->memory.peak_bytes);
  for (int kind = 0; kind < AS_MEMORY_KIND_COUNT; kind++) {
    begin_row(w);
    as_text_print(w->text, "\"%s\",%" PRId64 "]", as_memory_kind_names[kind],
                  figures->memory.bytes[kind]);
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
    const AsBaseline *baseline = &overview.baselines.items[i];
    begin_row(w);
    as_text_print(w->text, "\"%s\",%.0f,%" PRId64 "]", baseline->name,
                  nanoseconds(baseline->cost_seconds), baseline->peak_bytes);
  }
  as_text_put(w->text, "],\n\"unshardedOps\":[");
  for (int i = 0; i < figures->unsharded_ops.count; i++) {
    begin_row(w);
    write_string(w, figures->unsharded_ops.items[i].name);
    as_text_print(w->text, ",%d]", figures->unsharded_ops.items[i].count);
  }
  as_text_put(w->text, "],\n");
}

// The arguments and then the results, so that a tensor's number follows from its index.
static void write_tensors(Writer *w) {
  const AsSignature *signature = &w->listing->signature;
  as_text_put(w->text, "\"tensors\":[");
  for (AsSide side = AS_ARGUMENT; side <= AS_RESULT; side++) {
    for (int i = 0; i < signature->counts[side]; i++) {
      const AsSlot *slot = &signature->slots[side][i];
      const char *placement = as_attribute_string(
          as_function_get(w->listing->function, side, i, AS_ATTR_PLACEMENT), w->arena);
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

static bool is_backward(const AsListedOp *op) {
  return op->backward || as_op_has(op->op, AS_ATTR_BACKWARD);
}

// Ops in a row that share a module and a pass are one interval. Reshards between them leave a gap.
static void write_compute(Writer *w) {
  const AsOpInterval *intervals = w->figures->timeline.ops;
  as_text_put(w->text, "\"compute\":[");
  for (int first = 0, next; first < w->listing->op_count; first = next) {
    const AsListedOp *op = &w->listing->ops[intervals[first].op];
    int module = w->modules[intervals[first].op];
    next = first + 1;
    if (op->hop || op->seconds == 0)
      continue;
    for (; next < w->listing->op_count; next++) {
      const AsListedOp *other = &w->listing->ops[intervals[next].op];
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
  const AsOpInterval *intervals = w->figures->timeline.ops;
  double stretch_seconds = w->figures->step_seconds / MEMORY_SAMPLES;
  as_text_put(w->text, "\"memory\":[");
  for (int first = 0, next; first < w->listing->op_count; first = next) {
    const AsOpInterval *fullest = &intervals[first];
    for (next = first + 1;
         next < w->listing->op_count &&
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

// The number of the argument or result that a step moves, or AS_NONE.
static int tensor_of(const Writer *w, const AsListedOp *op) {
  int argument = w->arguments[op->first_result], result = w->results[op->first_result];
  return argument != AS_NONE || result == AS_NONE
             ? argument
             : w->listing->signature.counts[AS_ARGUMENT] + result;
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
static void write_collective(Writer *w, const AsLaunch *launch, const AsLaunchInterval *interval) {
  AsCatalog *catalog = &w->catalog;
  const AsListedOp *op = &w->listing->ops[interval->op];
  int served = interval->served_op == AS_NONE ? interval->op : interval->served_op;
  MlirOperation cause = w->listing->ops[served].op;
  begin_row(w);
  as_text_print(w->text, "%d", as_catalog_string(catalog, as_hop_names[launch->kind]));
  as_text_print(
      w->text, ",%d,%" PRId64 ",%d,%d,%d",
      as_catalog_string(catalog, as_axes_format(&w->pass->machine->mesh, launch->axes, w->arena)),
      launch->bytes, launch->tensor_count, interval->crosses_network,
      is_backward(&w->listing->ops[served]));
  as_text_print(w->text, ",%.0f,%.0f,%.0f", nanoseconds(interval->start_seconds),
                nanoseconds(launch->seconds), nanoseconds(interval->exposed_seconds));
  as_text_print(w->text, ",%d,%d", w->modules[served],
                as_catalog_string(catalog, as_ref_copy(as_op_name(cause), w->arena)));
  as_text_print(w->text, ",%d,%d", as_catalog_string(catalog, source_of(cause, w->arena)),
                tensor_of(w, op));
  as_text_print(w->text, ",%d", as_catalog_layout(catalog, op->layouts, op->hop->from));
  as_text_print(w->text, ",%d]", as_catalog_layout(catalog, op->layouts, op->hop->to));
}

static void write_collectives(Writer *w) {
  const AsTimeline *timeline = &w->figures->timeline;
  as_text_put(w->text, "\"collectives\":[");
  for (int i = 0; i < timeline->launches.count; i++)
    write_collective(w, &w->figures->collectives.items[i], &timeline->launches.items[i]);
  as_text_put(w->text, "],\n");
}

void as_report_data(AsPass *pass, const AsFigures *figures, AsText *text) {
  Writer w = {pass, &pass->arena, figures, &figures->listing, text, {&pass->arena}};
  read_modules(&w);
  trace_slots(&w);
  as_text_put(text, "{");
  write_overview(&w);
  write_tensors(&w);
  write_compute(&w);
  write_memory(&w);
  write_collectives(&w);
  as_catalog_write(&w.catalog, text);
  as_text_put(text, "}");
}
