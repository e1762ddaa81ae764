// The meshes tried are one axis over all devices; two, with an inner axis that divides a node or is
// a few whole nodes; and three, with a node innermost. Each is judged by the step of a quick
// search, which chooses recomputation and microbatches too.

#include "passes/pipeline/mesh_search.h"

#include "lib/support/units.h"
#include "passes/pipeline/planning.h"

#include <stdlib.h>

// The widest inner axis, and the widest middle one, in nodes.
enum { MAX_INNER_NODES = 4, MAX_MIDDLE_NODES = 4 };
// For a module with more ops, wider meshes are tried only while they promise something.
enum { MANY_OPS = 10000 };

typedef struct {
  const char *mesh;
  int order;
  AsDiag diag; // whose status tells how the trial ended
  AsBaseline figures;
} Trial;

typedef struct {
  MlirOperation module;
  const AsHost *host;
  AsArena arena;
  bool insists;
  AS_LIST(Trial) trials;
} Choosing;

static AsStatus try_mesh(Choosing *c, const char *mesh) {
  Trial trial = {mesh, c->trials.count};
  AsHost host = *c->host;
  host.diag = &trial.diag;
  MlirOperation copy = mlirOperationClone(c->module);
  as_op_set(copy, AS_SETTING_MESH, as_string_attribute(mlirOperationGetContext(copy), mesh));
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

// Whether two meshes in a row have failed to beat an earlier one that fits.
static bool has_peaked(const Choosing *c) {
  const Trial *best = NULL;
  for (const Trial *trial = c->trials.items; trial < c->trials.items + c->trials.count; trial++)
    if (trial->diag.status == AS_OK &&
        (!best || trial->figures.step_seconds < best->figures.step_seconds))
      best = trial;
  return best && best->order + 2 < c->trials.count;
}

static void try_meshes(Choosing *c, int devices, int node) {
  AsArena *arena = &c->arena;
  bool is_rationed = is_large(c->module);
  AsStatus flat = try_mesh(c, as_arena_format(arena, "dp=%d", devices));
  // If pins or tags need two axes, that same mesh may still serve under two names.
  if (flat != AS_OK && flat != AS_NO_FIT)
    try_mesh(c, as_arena_format(arena, "dp=1,tp=%d", devices));
  for (int inner = 2; inner < devices && inner <= node * MAX_INNER_NODES; inner++) {
    bool suits = devices <= node || node % inner == 0 || inner % node == 0;
    if (is_rationed && inner > node && has_peaked(c))
      return;
    if (devices % inner == 0 && suits)
      try_mesh(c, as_arena_format(arena, "dp=%d,tp=%d", devices / inner, inner));
  }
  for (int middle = 2; node > 1 && middle <= MAX_MIDDLE_NODES; middle++)
    if (!(is_rationed && has_peaked(c)) && devices % (middle * node) == 0 &&
        devices > middle * node)
      try_mesh(c,
               as_arena_format(arena, "dp=%d,cp=%d,tp=%d", devices / middle / node, middle, node));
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

static void rank_meshes(Choosing *c, int devices, int node) {
  try_meshes(c, devices, node);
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

static void note_ranking(Choosing *c, int devices, const Trial *best) {
  AsText text = {0};
  as_text_print(&text, "meshes of %d device%s, by step time\n  %-22s %12s %11s", devices,
                devices == 1 ? "" : "s", "mesh", "step", "peak");
  for (int i = 0; i < c->trials.count; i++) {
    const Trial *trial = &c->trials.items[i];
    as_text_print(&text, "\n  %-22s ", trial->mesh);
    if (standing(trial) == 0)
      as_text_print(&text, "%10.4g s %11s%s", trial->figures.step_seconds,
                    as_bytes_format(trial->figures.peak_bytes, &c->arena),
                    trial == best ? "  chosen" : "");
    else
      as_text_print(&text, "%s%s",
                    standing(trial) == 1 ? "" : "left out: ", find_error(trial)->text);
  }
  as_diag_note(c->host->diag, "--devices", "%s", text.data);
  as_text_release(&text);
}

static bool report_failure(Choosing *c, int devices, const Trial *trial) {
  AsDiag *diag = c->host->diag;
  const AsMessage *error = find_error(trial);
  as_diag_error(diag, error->place, "no mesh of %d devices will do; on %s, %s", devices,
                trial->mesh, error->text);
  if (error->hint)
    as_diag_hint(diag, "%s", error->hint);
  if (standing(trial) == 2)
    as_diag_hint(diag, "--devices names its axes dp; dp,tp; or dp,cp,tp. For others, use --mesh");
  diag->status = trial->diag.status;
  return false;
}

// Reads the cluster as the passes will, and checks that it has so many devices.
static bool read_node_size(Choosing *c, int devices, int *node) {
  MlirAttribute old = as_op_get(c->module, AS_SETTING_MESH);
  as_op_set(c->module, AS_SETTING_MESH,
            as_string_attribute(mlirOperationGetContext(c->module),
                                as_arena_format(&c->arena, "dp=%d", devices)));
  AsPass pass;
  bool ok = as_pass_begin(&pass, c->module, c->host);
  *node = ok ? pass.machine->cluster.devices_per_node : 0;
  as_pass_end(&pass);
  as_op_set(c->module, AS_SETTING_MESH, old);
  return ok;
}

static bool choose(Choosing *c) {
  int64_t count = as_attribute_integer(as_op_get(c->module, AS_SETTING_DEVICES), 0);
  if (count < 1 || count > AS_MAX_RANKS) {
    as_diag_error(c->host->diag, "--devices", "expected 1 to %d devices", AS_MAX_RANKS);
    c->host->diag->status = AS_BAD_USAGE;
    return false;
  }
  int devices = (int)count, node;
  if (!read_node_size(c, devices, &node))
    return false;
  rank_meshes(c, devices, node);
  if (standing(c->trials.items) == 1) {
    forget_trials(c);
    c->insists = true;
    rank_meshes(c, devices, node);
  }
  const Trial *best = c->trials.items;
  note_ranking(c, devices, best);
  if (standing(best) != 0)
    return report_failure(c, devices, best);
  as_op_set(c->module, AS_SETTING_MESH,
            as_string_attribute(mlirOperationGetContext(c->module), best->mesh));
  as_op_set(c->module, AS_SETTING_DEVICES, AS_NO_ATTRIBUTE);
  return true;
}

bool as_module_choose_mesh(MlirOperation module, const AsHost *host) {
  Choosing c = {module, host};
  bool ok = choose(&c);
  forget_trials(&c);
  as_arena_release(&c.arena);
  return ok;
}
