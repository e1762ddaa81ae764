// The meshes tried are one axis over all devices; two, with an inner axis that divides a node or is
// a few whole nodes; and three, with a node innermost. Each is judged by the step of a quick
// search, which chooses recomputation and microbatches too. A pipeline is one more axis, outermost.
//
// A small module tries every mesh without a pipeline. Else the search starts with a node innermost,
// and moves to a neighbouring mesh for as long as that is faster.

#include "passes/pipeline/mesh_search.h"

#include "lib/support/units.h"
#include "passes/pipeline/microbatch_search.h"
#include "passes/pipeline/planning.h"
#include "passes/pipeline/trial.h"

#include <stdlib.h>

// The widest inner axis, and the widest middle one, in nodes.
enum { MAX_INNER_NODES = 4, MAX_MIDDLE_NODES = 4 };
enum { USUAL_PIPELINE_RANKS = 16, MAX_PIPELINE_RANKS = 32 };
// A middle axis makes the search of a large module several times longer, and must gain this much.
#define MIDDLE_GAIN 1.005
// A step that is this many times another's is behind it, or far behind it.
#define BEHIND 1.05
#define FAR_BEHIND 1.2
// A module with more ops is large.
enum { MANY_OPS = 10000 };

typedef struct {
  const char *mesh, *pipeline;
  int order;
  int stages, middle, inner; // the sizes of its axes but for the one over the batch
  AsDiag diag;               // whose status tells how the trial ended
  int likely_microbatches;   // or 0
  AsTrialFigures figures;
  double score; // its step, as trials are compared
} Trial;

typedef struct {
  MlirOperation module;
  const AsHost *host;
  AsArena arena;
  bool insists, is_large;
  const char *pipeline; // the setting, or NULL
  AS_LIST(Trial) trials;
  int done_count; // of those, that have run
} Choosing;

static void set_mesh(MlirOperation module, const Trial *trial) {
  MlirContext context = mlirOperationGetContext(module);
  as_op_set(module, AS_SETTING_MESH, as_string_attribute(context, trial->mesh));
  as_op_set(module, AS_SETTING_PIPELINE,
            trial->pipeline ? as_string_attribute(context, trial->pipeline) : AS_NO_ATTRIBUTE);
  as_op_set(module, AS_SETTING_LIKELY_MICROBATCHES,
            trial->likely_microbatches ? as_integer_attribute(context, trial->likely_microbatches)
                                       : AS_NO_ATTRIBUTE);
}

static void run_trial(void *choosing, int index, const AsHost *lent) {
  const Choosing *c = choosing;
  Trial *trial = &c->trials.items[c->done_count + index];
  AsHost host = *lent;
  host.diag = &trial->diag;
  MlirOperation copy = mlirOperationClone(c->module);
  set_mesh(copy, trial);
  as_op_set(copy, AS_SETTING_DEVICES, AS_NO_ATTRIBUTE);
  as_op_set(copy, AS_SETTING_EXPLAIN, AS_NO_ATTRIBUTE);
  as_op_set(copy, AS_SETTING_SAVE_PLAN, AS_NO_ATTRIBUTE);
  AsPass pass;
  if (as_pass_begin(&pass, copy, &host))
    as_pass_try_plan(&pass, c->insists, &trial->figures);
  trial->score = trial->figures.step_seconds * (c->is_large && trial->middle > 1 ? MIDDLE_GAIN : 1);
  as_pass_end(&pass);
  mlirOperationDestroy(copy);
}

static void add_trial(Choosing *c, Trial trial) {
  trial.order = c->trials.count;
  *AS_PUSH(&c->arena, &c->trials) = trial;
}

static void run_trials(Choosing *c) {
  as_trials_run(c->host, c->trials.count - c->done_count, run_trial, c);
  c->done_count = c->trials.count;
}

static bool is_auto(const char *pipeline) {
  return pipeline && strcmp(pipeline, "auto") == 0;
}

// Returns false, and adds nothing, if there is no such mesh or it has been added.
static bool add_mesh(Choosing *c, int devices, int stages, int middle, int inner) {
  bool is_new = devices % (stages * middle * inner) == 0;
  for (const Trial *old = c->trials.items; old < c->trials.items + c->trials.count; old++)
    is_new &= old->stages != stages || old->middle != middle || old->inner != inner;
  if (!is_new)
    return false;
  Trial trial = {.stages = stages, middle, inner};
  trial.pipeline = stages == 1 ? NULL : is_auto(c->pipeline) ? "pp" : c->pipeline;
  AsArena *arena = &c->arena;
  trial.mesh = as_arena_format(
      arena, "%sdp=%d%s%s",
      stages > 1 ? as_arena_format(arena, "%s=%d,", trial.pipeline, stages) : "",
      devices / stages / middle / inner, middle > 1 ? as_arena_format(arena, ",cp=%d", middle) : "",
      inner > 1 ? as_arena_format(arena, ",tp=%d", inner) : "");
  add_trial(c, trial);
  return true;
}

static bool is_large(MlirOperation module) {
  int count = 0;
  AS_EACH_OP(function, as_op_body(module)) {
    if (!as_op_is_function(function))
      continue;
    AS_EACH_OP(op, as_op_body(function)) {
      count++;
    }
  }
  return count > MANY_OPS;
}

static const Trial *find_best(const Choosing *c, bool of_pipelines, int most_middle) {
  const Trial *best = NULL;
  for (const Trial *trial = c->trials.items; trial < c->trials.items + c->done_count; trial++)
    if (trial->diag.status == AS_OK && (trial->stages > 1) == of_pipelines &&
        trial->middle <= most_middle && (!best || trial->score < best->score))
      best = trial;
  return best;
}

static bool suits_nodes(int inner, int devices, int node) {
  return inner < devices && inner <= node * MAX_INNER_NODES &&
         (devices <= node || node % inner == 0 || inner % node == 0);
}

typedef enum { STAGES, MIDDLE, INNER } Axis;

// Takes the best mesh with a pipeline, or the best without, to the next size of one axis.
typedef struct {
  Axis axis;
  bool of_pipelines, grows;
} Move;

static bool add_neighbour(Choosing *c, const Trial *best, Move move, int devices, int node) {
  int sizes[] = {best->stages, best->middle, best->inner}, *size = &sizes[move.axis];
  int rest = devices / (best->stages * best->middle * best->inner) * *size;
  // A pipeline's small microbatches may leave far too few rows for one axis.
  int factor = move.axis == MIDDLE && move.of_pipelines ? MAX_MIDDLE_NODES : 2;
  *size = move.grows ? *size * factor : *size / factor;
  while (*size > 0 && *size <= rest &&
         (rest % *size != 0 || (move.axis == INNER && !suits_nodes(*size, devices, node))))
    *size += move.grows ? 1 : -1;
  bool suits = move.of_pipelines
                   ? sizes[STAGES] > 1 && sizes[STAGES] <= MAX_PIPELINE_RANKS &&
                         sizes[INNER] <= node && (sizes[MIDDLE] == 1 || sizes[INNER] > 1)
                   : sizes[MIDDLE] == 1 || (sizes[INNER] == node && node > 1 && *size < rest);
  return suits && *size > 0 && add_mesh(c, devices, sizes[STAGES], sizes[MIDDLE], sizes[INNER]);
}

static int size_of(const Trial *trial, Axis axis) {
  return (int[]){trial->stages, trial->middle, trial->inner}[axis];
}

// The mesh to make a move from, or NULL if that is too far behind. Adding an axis is dear, so
// it must be closer for that.
static const Trial *find_start(const Choosing *c, Move move) {
  const Trial *best = find_best(c, move.of_pipelines, AS_MAX_RANKS);
  bool adds_axis = best && move.axis == MIDDLE && best->middle == 1;
  const Trial *rival = find_best(c, !move.of_pipelines, adds_axis ? 1 : AS_MAX_RANKS);
  return best && rival && best->score > rival->score * (adds_axis ? BEHIND : FAR_BEHIND) ? NULL
                                                                                         : best;
}

// A move that has lost much is not made again from that size.
static void climb(Choosing *c, int devices, int node) {
  static const Move moves[] = {{STAGES, true},       {STAGES, true, true}, {INNER, true},
                               {INNER, true, true},  {INNER, false},       {INNER, false, true},
                               {MIDDLE, true, true}, {MIDDLE, false, true}};
  int lost_from[AS_COUNT(moves)] = {0};
  for (bool goes_on = true; goes_on;) {
    int made[2], count = 0;
    Trial starts[2];
    for (int i = 0; i < AS_COUNT(moves) && c->trials.count - c->done_count < AS_COUNT(made); i++) {
      const Trial *start = find_start(c, moves[i]);
      if (!start || lost_from[i] == size_of(start, moves[i].axis))
        continue;
      made[count] = i;
      starts[count] = *start;
      if (!add_neighbour(c, &starts[count], moves[i], devices, node))
        continue;
      if (c->is_large && !moves[i].of_pipelines)
        c->trials.items[c->trials.count - 1].likely_microbatches =
            starts[count].figures.microbatches;
      count++;
    }
    goes_on = c->trials.count > c->done_count;
    run_trials(c);
    for (int i = 0; i < count; i++) {
      const Trial *trial = &c->trials.items[c->trials.count - count + i];
      if (trial->diag.status != AS_OK ||
          trial->figures.step_seconds > starts[i].figures.step_seconds * FAR_BEHIND)
        lost_from[made[i]] = size_of(&starts[i], moves[made[i]].axis);
    }
  }
}

static void try_all_flat_meshes(Choosing *c, int devices, int node) {
  int flat = c->trials.count;
  add_mesh(c, devices, 1, 1, 1);
  for (int inner = 2; inner <= node * MAX_INNER_NODES; inner++)
    if (suits_nodes(inner, devices, node))
      add_mesh(c, devices, 1, 1, inner);
  for (int middle = 2; node > 1 && middle <= MAX_MIDDLE_NODES; middle++)
    if (devices > middle * node)
      add_mesh(c, devices, 1, middle, node);
  run_trials(c);
  // If pins or tags need two axes, the mesh of one may still serve under two names.
  AsStatus status = c->trials.items[flat].diag.status;
  if (status != AS_OK && status != AS_NO_FIT)
    add_mesh(c, devices, 1, 1, devices);
  run_trials(c);
}

// Adds the next pipeline to start from: the longest up to a usual length, and then longer ones.
static bool add_pipeline(Choosing *c, int devices, int inner) {
  int rest = devices / inner;
  for (int i = 0; i < MAX_PIPELINE_RANKS; i++) {
    int stages = i < USUAL_PIPELINE_RANKS ? USUAL_PIPELINE_RANKS - i : i + 1;
    if (stages > 1 && (2 * stages <= rest || stages == 2 || rest % 2) &&
        add_mesh(c, devices, stages, 1, inner))
      return true;
  }
  return inner > 1 && add_pipeline(c, devices, 1);
}

// A pipeline needs a microbatch for each of its ranks. If that leaves less than a row for each rank
// of `dp`, a middle axis takes the others, to split the rows.
static void add_middle_for_rows(Choosing *c, int devices) {
  const Trial *best = find_best(c, true, 1);
  if (!best || best->inner == 1 || best->figures.batch < best->stages)
    return;
  int outer = devices / best->stages / best->inner, middle = 1;
  while (outer % middle != 0 || outer / middle * best->stages > best->figures.batch)
    middle++;
  add_mesh(c, devices, best->stages, middle, best->inner);
}

static void try_meshes(Choosing *c, int devices, int node) {
  int inner = devices > node && devices % node == 0 ? node : 1;
  bool takes_flat = !c->pipeline || is_auto(c->pipeline) || devices == 1;
  if (c->pipeline)
    add_pipeline(c, devices, inner);
  if (takes_flat && inner > 1 && c->is_large)
    add_mesh(c, devices, 1, 1, inner);
  run_trials(c);
  if (takes_flat && !find_best(c, false, AS_MAX_RANKS))
    try_all_flat_meshes(c, devices, node);
  while (c->pipeline && !find_best(c, true, AS_MAX_RANKS) && add_pipeline(c, devices, inner))
    run_trials(c);
  add_middle_for_rows(c, devices);
  climb(c, devices, node);
}

// With a mesh given, the pipeline may be on any of its axes, or on none.
static void try_axes(Choosing *c, const AsMesh *mesh) {
  Trial trial = {as_mesh_format(mesh, &c->arena)};
  add_trial(c, trial);
  for (AsAxes axes = as_mesh_wide_axes(mesh); axes; axes &= axes - 1) {
    trial.pipeline = as_axes_format(mesh, axes & -axes, &c->arena);
    add_trial(c, trial);
  }
}

static int standing(const Trial *trial) {
  return trial->diag.status == AS_OK ? 0 : trial->diag.status == AS_NO_FIT ? 1 : 2;
}

static int compare_trials(const void *left, const void *right) {
  const Trial *a = left, *b = right;
  if (standing(a) != standing(b))
    return standing(a) - standing(b);
  if (a->score != b->score)
    return a->score < b->score ? -1 : 1;
  return a->order - b->order;
}

static void rank_meshes(Choosing *c, const AsMesh *given, int devices, int node) {
  if (given)
    try_axes(c, given);
  else
    try_meshes(c, devices, node);
  if (c->trials.count == 0)
    add_mesh(c, devices, devices, 1, 1);
  run_trials(c);
  qsort(c->trials.items, (size_t)c->trials.count, sizeof(Trial), compare_trials);
}

static void forget_trials(Choosing *c) {
  c->done_count = 0;
  while (c->trials.count > 0)
    as_diag_release(&c->trials.items[--c->trials.count].diag);
}

static const AsMessage *find_error(const Trial *trial) {
  const AsMessage *message = trial->diag.messages.items;
  while (message->severity != AS_ERROR)
    message++;
  return message;
}

static const char *name_trial(Choosing *c, const Trial *trial) {
  return trial->pipeline && !trial->stages
             ? as_arena_format(&c->arena, "stages on %s", trial->pipeline)
             : trial->mesh;
}

static void note_ranking(Choosing *c, const char *option, int devices, const Trial *best) {
  AsText text = {0};
  as_text_print(&text, "meshes of %d device%s, by step time\n  %-22s %12s %11s", devices,
                devices == 1 ? "" : "s", "mesh", "step", "peak");
  for (int i = 0; i < c->trials.count; i++) {
    const Trial *trial = &c->trials.items[i];
    as_text_print(&text, "\n  %-22s ", name_trial(c, trial));
    if (standing(trial) == 0)
      as_text_print(&text, "%10.4g s %11s%s", trial->figures.step_seconds,
                    as_bytes_format(trial->figures.peak_bytes, &c->arena),
                    trial == best ? "  chosen" : "");
    else
      as_text_print(&text, "%s%s",
                    standing(trial) == 1 ? "" : "left out: ", find_error(trial)->text);
  }
  as_diag_note(c->host->diag, option, "%s", text.data);
  as_text_release(&text);
}

static bool report_failure(Choosing *c, int devices, const Trial *trial) {
  AsDiag *diag = c->host->diag;
  const AsMessage *error = find_error(trial);
  as_diag_error(diag, error->place, "no mesh of %d devices will do; on %s, %s", devices,
                trial->mesh, error->text);
  if (error->hint)
    as_diag_hint(diag, "%s", error->hint);
  if (standing(trial) == 2 && trial->stages)
    as_diag_hint(diag, "--devices names its axes dp; dp,tp; or dp,cp,tp. For others, use --mesh");
  diag->status = trial->diag.status;
  return false;
}

// Reads the mesh and the cluster as the passes will, which checks that it has so many devices.
static bool read_machine(Choosing *c, const char *mesh_text, AsMesh *mesh, int *node) {
  MlirAttribute old = as_op_get(c->module, AS_SETTING_MESH),
                pipeline = as_op_get(c->module, AS_SETTING_PIPELINE);
  if (mesh_text)
    set_mesh(c->module, &(Trial){mesh_text});
  AsPass pass;
  bool ok = as_pass_begin(&pass, c->module, c->host);
  *node = ok ? pass.machine->cluster.devices_per_node : 0;
  *mesh = ok ? pass.machine->mesh : (AsMesh){0};
  as_pass_end(&pass);
  as_op_set(c->module, AS_SETTING_MESH, old);
  as_op_set(c->module, AS_SETTING_PIPELINE, pipeline);
  return ok;
}

static bool choose(Choosing *c) {
  MlirAttribute setting = as_op_get(c->module, AS_SETTING_DEVICES);
  bool has_mesh = mlirAttributeIsNull(setting);
  int64_t count = as_attribute_integer(setting, has_mesh);
  if (count < 1 || count > AS_MAX_RANKS) {
    as_diag_error(c->host->diag, "--devices", "expected 1 to %d devices", AS_MAX_RANKS);
    c->host->diag->status = AS_BAD_USAGE;
    return false;
  }
  AsMesh mesh;
  int node;
  if (!read_machine(c, has_mesh ? NULL : as_arena_format(&c->arena, "dp=%d", (int)count), &mesh,
                    &node))
    return false;
  int devices = as_mesh_group_size(&mesh, as_mesh_all_axes(&mesh));
  c->is_large = is_large(c->module);
  rank_meshes(c, has_mesh ? &mesh : NULL, devices, node);
  if (standing(c->trials.items) == 1) {
    forget_trials(c);
    c->insists = true;
    rank_meshes(c, has_mesh ? &mesh : NULL, devices, node);
  }
  Trial *best = c->trials.items;
  note_ranking(c, has_mesh ? "--pipeline" : "--devices", devices, best);
  if (standing(best) != 0)
    return report_failure(c, devices, best);
  best->likely_microbatches = best->pipeline || !c->is_large ? 0 : best->figures.microbatches;
  set_mesh(c->module, best);
  as_op_set(c->module, AS_SETTING_DEVICES, AS_NO_ATTRIBUTE);
  return true;
}

bool as_module_choose_mesh(MlirOperation module, const AsHost *host) {
  Choosing c = {module, host};
  c.pipeline = as_attribute_string(as_op_get(module, AS_SETTING_PIPELINE), &c.arena);
  bool ok = (!as_op_has(module, AS_SETTING_DEVICES) && !is_auto(c.pipeline)) || choose(&c);
  forget_trials(&c);
  as_arena_release(&c.arena);
  return ok;
}
