// Writes a plan file. It grows in a setting of the module: the settings before the first pass, then
// each function as it is planned.

#include "lib/support/fold.h"
#include "lib/support/units.h"
#include "passes/plan_file/file.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
  const AsFunction *function;
  const AsGraph *graph;
  const AsSavedPlan *saved;
  AsNames names;
  AsArena *arena;
  AsText text;
} Writer;

static const char *layout_text(const Writer *w, int value, int layout) {
  return layout == AS_NONE ? "-" : as_layouts_text(w->graph->values[value].layouts, layout);
}

// An attribute with a layout for each of some values, or nothing if all are unstated. With no list
// of `values`, they are consecutive from `first`.
static const char *attribute(const Writer *w, const char *name, const int *layouts, int count,
                             const int *values, int first) {
  bool stated = false;
  for (int i = 0; layouts && i < count; i++)
    stated |= layouts[i] != AS_NONE;
  if (!stated)
    return "";
  AsText list = {0};
  for (int i = 0; i < count; i++)
    as_text_print(&list, "%s%s", i ? "; " : "",
                  layout_text(w, values ? values[i] : first + i, layouts[i]));
  const char *text = as_arena_format(w->arena, " %s=\"%s\"", name, list.data);
  as_text_release(&list);
  return text;
}

static const char *copy_attributes(const Writer *w, int first, int count) {
  const char *text = "";
  for (int kind = 0; kind < AS_COPY_KIND_COUNT; kind++) {
    const char *more =
        attribute(w, as_copy_attributes[kind], w->saved->copies[kind] + first, count, NULL, first);
    text = *more ? as_arena_format(w->arena, "%s%s", text, more) : text;
  }
  return text;
}

// A pin keeps its own words, which an axis of one rank would lose.
static const char *slot_attributes(const Writer *w, AsSide side, int index) {
  const AsSlot *slot = &w->function->signature.slots[side][index];
  const AsOutput *output = side == AS_RESULT ? &w->graph->outputs[index] : NULL;
  int value = output ? output->value : index;
  int layout = output ? w->saved->outputs[index] : w->saved->made[index];
  if (layout == AS_NONE)
    return NULL;
  const AsMesh *mesh = &w->graph->machine->mesh;
  const char *placement =
      slot->layout != AS_NONE && !mesh->pipeline &&
              as_mesh_wide_axes(mesh) != as_mesh_all_axes(mesh)
          ? as_attribute_string(as_function_get(w->function->op, side, index, AS_ATTR_PLACEMENT),
                                w->arena)
          : as_layouts_text_in_stage(slot->layouts, layout, slot->stage);
  return as_arena_format(w->arena, " placement=\"%s\"%s%s type=\"%s\"", placement,
                         slot->layout == AS_NONE ? "" : " pinned=\"true\"",
                         output ? "" : copy_attributes(w, value, 1),
                         as_markup_escape(as_shape_text(slot->layouts, w->arena), w->arena));
}

static void write_slots(Writer *w, AsSide side) {
  const AsSignature *signature = &w->function->signature;
  AsLines lines = {0};
  for (int i = 0; i < signature->counts[side]; i++) {
    const char *attributes = slot_attributes(w, side, i);
    const char *element = side == AS_RESULT ? "output" : signature->slots[side][i].role_name;
    if (attributes)
      as_lines_add(&lines, w->names.slots[side][i],
                   as_arena_format(w->arena, "%s%s", element, attributes), w->arena);
  }
  as_lines_fold(&lines, w->arena);
  for (int i = 0; i < lines.count; i++) {
    const AsLine *line = &lines.items[i];
    int length = (int)strcspn(line->body, " ");
    as_text_print(&w->text, "    <%.*s name=\"%s\"%s/>\n", length, line->body,
                  as_markup_escape(line->name, w->arena), line->body + length);
  }
}

// Each line's name is its module, a line break and its op.
static AsLines list_ops(const Writer *w) {
  AsLines lines = {0};
  for (int i = 0; i < w->graph->op_count; i++) {
    const AsOp *op = &w->graph->ops[i];
    const AsOpName *name = &w->names.ops[i];
    int first = op->first_result, count = op->rule->result_count;
    const char *results = attribute(w, "placement", w->saved->made + first, count, NULL, first);
    const char *operands =
        attribute(w, "operands", w->saved->operands[i], op->rule->operand_count, op->operands, 0);
    const char *copies = copy_attributes(w, first, count);
    const char *again = w->saved->recomputed[i] ? " recompute=\"true\"" : "";
    if (!*results && !*operands && !*copies && !*again)
      continue;
    const char *phase =
        name->phase ? as_arena_format(w->arena, " pass=\"%s\"", as_phase_names[name->phase]) : "";
    as_lines_add(&lines, as_arena_format(w->arena, "%s\n%s", name->module, name->name),
                 as_arena_format(w->arena, "%s%s%s%s%s", phase, results, operands, copies, again),
                 w->arena);
  }
  as_lines_fold(&lines, w->arena);
  return lines;
}

static void write_modules(Writer *w) {
  AsLines lines = list_ops(w);
  AsMap lasts = {0}; // lines, by module
  int *nexts = AS_NEW(w->arena, int, lines.count);
  bool *follows = AS_NEW(w->arena, bool, lines.count);
  for (int i = 0; i < lines.count; i++) {
    const char *name = lines.items[i].name;
    bool added;
    AsMapEntry *last = as_map_insert(&lasts, w->arena, name, strcspn(name, "\n"), &added);
    follows[i] = !added;
    if (!added)
      nexts[last->integer] = i;
    last->integer = i;
  }
  for (int first = 0; first < lines.count; first++) {
    if (follows[first])
      continue;
    size_t length = strcspn(lines.items[first].name, "\n");
    const char *path = as_arena_string(w->arena, lines.items[first].name, length);
    as_text_print(&w->text, "    <module path=\"%s\">\n", as_markup_escape(path, w->arena));
    int i = first;
    do {
      as_text_print(&w->text, "      <op name=\"%s\"%s/>\n",
                    as_markup_escape(lines.items[i].name + length + 1, w->arena),
                    lines.items[i].body);
      i = nexts[i];
    } while (i);
    as_text_put(&w->text, "    </module>\n");
  }
}

static void write_figures(Writer *w, const AsPlan *plan, int64_t limit_bytes) {
  as_text_print(&w->text, "    <figures key=\"%016" PRIx64 "\" bound-seconds=\"%s\"",
                as_plan_figures_key(plan, plan->saved.digest, limit_bytes),
                as_number_format(plan->bound_seconds, w->arena));
  for (int kind = 0; kind < AS_BASELINE_COUNT; kind++)
    if (plan->baselines[kind].peak_bytes)
      as_text_print(&w->text, " %s=\"%s\" %s=\"%" PRId64 "\"", as_baseline_attributes[kind][0],
                    as_number_format(plan->baselines[kind].step_seconds, w->arena),
                    as_baseline_attributes[kind][1], plan->baselines[kind].peak_bytes);
  as_text_put(&w->text, "/>\n");
}

static void write_stages(Writer *w) {
  MlirAttribute cuts = as_op_get(w->function->op, AS_ATTR_CUTS);
  if (!w->graph->pipeline || mlirAttributeIsNull(cuts) || !mlirAttributeIsADenseI64Array(cuts))
    return;
  as_text_print(&w->text, " schedule=\"%s\" cuts=\"",
                as_schedule_names[w->graph->pipeline->schedule]);
  for (intptr_t i = 0; i < mlirDenseArrayGetNumElements(cuts); i++)
    as_text_print(&w->text, "%s%" PRId64, i ? " " : "", mlirDenseI64ArrayGetElement(cuts, i));
  as_text_put(&w->text, "\"");
}

static const char *saved_so_far(AsPass *pass) {
  const char *text =
      as_attribute_string(as_op_get(pass->module, AS_SETTING_SAVE_PLAN), &pass->arena);
  return text ? text : "";
}

void as_plan_file_add(AsPass *pass, const AsFunction *function, const AsPlan *plan) {
  AsArena arena = {0};
  Writer w = {function, &function->graph, &plan->saved, as_names_create(function, &arena), &arena};
  const char *name = as_attribute_string(as_op_get(function->op, "sym_name"), &arena);
  as_text_put(&w.text, saved_so_far(pass));
  as_text_print(&w.text, "  <function name=\"%s\" digest=\"%016" PRIx64 "\"",
                as_markup_escape(as_name_escape(name, "", &arena), &arena), plan->saved.digest);
  int64_t microbatches = as_attribute_integer(as_op_get(function->op, AS_SETTING_MICROBATCHES), 1);
  if (microbatches > 1)
    as_text_print(&w.text, " microbatches=\"%" PRId64 "\"", microbatches);
  if (as_op_has(function->op, AS_ATTR_ROUTED))
    as_text_put(&w.text, " routed=\"true\"");
  if (as_op_has(function->op, AS_ATTR_UNFUSED))
    as_text_put(&w.text, " unfused=\"true\"");
  write_stages(&w);
  as_text_put(&w.text, ">\n");
  write_slots(&w, AS_ARGUMENT);
  write_slots(&w, AS_RESULT);
  write_modules(&w);
  as_text_put(&w.text, "    <!-- There is nothing to edit from here on. -->\n");
  write_figures(&w, plan, pass->limit_bytes);
  as_fingerprint_write(&w.text, function, &w.names, &arena);
  as_text_put(&w.text, "  </function>\n");
  as_op_set(pass->module, AS_SETTING_SAVE_PLAN, as_string_attribute(pass->context, w.text.data));
  as_text_release(&w.text);
  as_arena_release(&arena);
}

bool as_emit_plan(AsPass *pass, AsText *text) {
  const char *saved = saved_so_far(pass);
  if (!strstr(saved, "<plan ") || !strstr(saved, "<function ")) {
    as_diag_error(pass->diag, as_op_place(pass->module, &pass->arena),
                  "there is no plan to save, since this run has planned no function");
    as_diag_hint(pass->diag, "give a model that is not yet planned, and let propagation run");
    return false;
  }
  as_text_put(text, saved);
  as_text_put(text, "</plan>\n");
  return true;
}
