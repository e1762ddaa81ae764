// The meshes tried are one axis over all devices; two, with an inner axis that divides a node or is
// a few whole nodes; and three, with a node innermost. Each is judged by the step of a quick
// search, which chooses recomputation and microbatches too. A pipeline is one more axis, outermost.
// Its length is tried with the best of the other axes so far, and then those with that length.

#include "passes/pipeline/mesh_search.h"

#include "lib/support/units.h"
#include "passes/pipeline/planning.h"

#include <stdlib.h>

// The widest inner axis, and the widest middle one, in nodes.
enum { MAX_INNER_NODES = 4, MAX_MIDDLE_NODES = 4 };
enum { MAX_PIPELINE_RANKS = 32 };
// For a module with more ops, wider meshes are tried only while they promise something.
enum { MANY_OPS = 10000 };

typedef struct {
  const char *mesh, *pipeline;
  int order;
  int stages, middle, inner; // the sizes of its axes but for the one over the batch
  AsDiag diag;               // whose status tells how the trial ended
  AsBaseline figures;
} Trial;

typedef struct {
  MlirOperation module;
  const AsHost *host;
  AsArena arena;
  bool insists;
  const char *pipeline; // the setting, or NULL
  AS_LIST(Trial) trials;
} Choosing;

static void set_mesh(MlirOperation module, const Trial *trial) {
  MlirContext context = mlirOperationGetContext(module);
  as_op_set(module, AS_SETTING_MESH, as_string_attribute(context, trial->mesh));
  as_op_set(module, AS_SETTING_PIPELINE,
            trial->pipeline ? as_string_attribute(context, trial->pipeline) : AS_NO_ATTRIBUTE);
}

static AsStatus run_trial(Choosing *c, Trial trial) {
  trial.order = c->trials.count;
  AsHost host = *c->host;
  host.diag = &trial.diag;
  MlirOperation copy = mlirOperationClone(c->module);
  set_mesh(copy, &trial);
  as_op_set(copy, AS_SETTING_DEVICES, AS_NO_ATTRIBUTE);
  as_op_set(copy, AS_SETTING_EXPLAIN, AS_NO_ATTRIBUTE);
  as_op_set(copy, AS_SETTING_SAVE_PLAN, AS_NO_ATTRIBUTE);
  AsPass pass;
  if (as_pass_begin(&pass, copy, &host))
    as_pass_try_plan(&pass, c->insists, &trial.figures);
  as_pass_end(&pass);
  mlirOperationDestroy(copy);
  *AS_PUSH(&c->arena, &c->trials) = trial;
  return trial.diag.status;
}

static bool is_auto(const char *pipeline) {
  return pipeline && strcmp(pipeline, "auto") == 0;
}

// Returns AS_BAD_USAGE, and tries nothing, if there is no such mesh or it has been tried.
static AsStatus try_mesh(Choosing *c, int devices, int stages, int middle, int inner) {
  bool is_new = devices % (stages * middle * inner) == 0;
  for (const Trial *old = c->trials.items; old < c->trials.items + c->trials.count; old++)
    is_new &= old->stages != stages || old->middle != middle || old->inner != inner;
  if (!is_new)
    return AS_BAD_USAGE;
  Trial trial = {.stages = stages, middle, inner};
  trial.pipeline = stages == 1 ? NULL : is_auto(c->pipeline) ? "pp" : c->pipeline;
  AsArena *arena = &c->arena;
  trial.mesh = as_arena_format(
      arena, "%sdp=%d%s%s",
      stages > 1 ? as_arena_format(arena, "%s=%d,", trial.pipeline, stages) : "",
      devices / stages / middle / inner, middle > 1 ? as_arena_format(arena, ",cp=%d", middle) : "",
      inner > 1 ? as_arena_format(arena, ",tp=%d", inner) : "");
  return run_trial(c, trial);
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

static const Trial *find_best(const Choosing *c, bool of_pipelines) {
  const Trial *best = NULL;
  for (const Trial *trial = c->trials.items; trial < c->trials.items + c->trials.count; trial++)
    if (trial->diag.status == AS_OK && (trial->stages > 1) == of_pipelines &&
        (!best || trial->figures.step_seconds < best->figures.step_seconds))
      best = trial;
  return best;
}

// Whether `count` meshes in a row have failed to beat an earlier one that fits.
static bool has_peaked(const Choosing *c, bool of_pipelines, int count) {
  const Trial *best = find_best(c, of_pipelines);
  return best && best->order + count < c->trials.count;
}

static void try_flat_meshes(Choosing *c, int devices, int node) {
  bool is_rationed = is_large(c->module);
  AsStatus flat = try_mesh(c, devices, 1, 1, 1);
  // If pins or tags need two axes, that same mesh may still serve under two names.
  if (flat != AS_OK && flat != AS_NO_FIT)
    try_mesh(c, devices, 1, 1, devices);
  for (int inner = 2; inner < devices && inner <= node * MAX_INNER_NODES; inner++) {
    bool suits = devices <= node || node % inner == 0 || inner % node == 0;
    if (is_rationed && inner > node && has_peaked(c, false, 2))
      return;
    if (suits)
      try_mesh(c, devices, 1, 1, inner);
  }
  for (int middle = 2; node > 1 && middle <= MAX_MIDDLE_NODES; middle++)
    if (!(is_rationed && has_peaked(c, false, 2)) && devices > middle * node)
      try_mesh(c, devices, 1, middle, node);
}

static void try_pipelines(Choosing *c, int devices, int node) {
  const Trial *best = find_best(c, false);
  int inner = AS_MIN(best ? best->inner : devices / node > 1 ? node : 1, node);
  for (int stages = 2, last = 1; stages <= AS_MIN(devices, MAX_PIPELINE_RANKS); stages++) {
    if (devices % stages != 0 || stages < 2 * last || has_peaked(c, true, 1))
      continue;
    try_mesh(c, devices, last = stages, 1, devices / stages % inner == 0 ? inner : 1);
  }
  for (int step = 0; step < 2 && (best = find_best(c, true));) {
    int order = best->order, other = step ? best->inner * 2 : best->inner / 2;
    if (other >= 1 && other <= node)
      try_mesh(c, devices, best->stages, 1, other);
    step += find_best(c, true)->order == order;
  }
  // A pipeline needs many microbatches, so a small batch leaves too few rows for one axis.
  for (int order = AS_NONE; (best = find_best(c, true)) && best->order != order;) {
    order = best->order;
    if (best->inner > 1)
      try_mesh(c, devices, best->stages, best->middle * MAX_MIDDLE_NODES, best->inner);
  }
}

// With a mesh given, the pipeline may be on any of its axes, or on none.
static void try_axes(Choosing *c, const AsMesh *mesh) {
  Trial trial = {as_mesh_format(mesh, &c->arena)};
  run_trial(c, trial);
  for (AsAxes axes = as_mesh_wide_axes(mesh); axes; axes &= axes - 1) {
    trial.pipeline = as_axes_format(mesh, axes & -axes, &c->arena);
    run_trial(c, trial);
  }
}

static int standing(const Trial *trial) {
  return trial->diag.status == AS_OK ? 0 : trial->diag.status == AS_NO_FIT ? 1 : 2;
}

static int compare_trials(const void *left, const void *right) {
  const Trial *a = left, *b = right;
  if (standing(a) != standing(b))
    return standing(a) - standing(b);
  if (a->figures.step_seconds != b->figures.step_seconds)
    return a->figures.step_seconds < b->figures.step_seconds ? -1 : 1;
  return a->order - b->order;
}

static void rank_meshes(Choosing *c, const AsMesh *given, int devices, int node) {
  if (given)
    try_axes(c, given);
  if (!given && (!c->pipeline || is_auto(c->pipeline) || devices == 1))
    try_flat_meshes(c, devices, node);
  if (!given && c->pipeline)
    try_pipelines(c, devices, node);
  if (c->trials.count == 0)
    try_mesh(c, devices, devices, 1, 1);
  qsort(c->trials.items, (size_t)c->trials.count, sizeof(Trial), compare_trials);
}

static void forget_trials(Choosing *c) {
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
  rank_meshes(c, has_mesh ? &mesh : NULL, devices, node);
  if (standing(c->trials.items) == 1) {
    forget_trials(c);
    c->insists = true;
    rank_meshes(c, has_mesh ? &mesh : NULL, devices, node);
  }
  const Trial *best = c->trials.items;
  note_ranking(c, has_mesh ? "--pipeline" : "--devices", devices, best);
  if (standing(best) != 0)
    return report_failure(c, devices, best);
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
