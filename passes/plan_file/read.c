// Reads the lines of a plan file into a saved plan. If that still gives the plan that was saved,
// there is no search. Otherwise, after an edit or under other rules, the search completes it.

#include "lib/support/fold.h"
#include "lib/support/units.h"
#include "passes/plan_file/file.h"
#include "passes/propagate/pins.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_WARNINGS = 5 };

typedef struct {
  AsXml *xml;
  AsPass *pass;
  AsArena *arena;
  AsFunction *function;
  AsNames names;
  AsSavedPlan saved;
  const xmlNode **lines;         // by value: the last that speaks of it or its op
  const xmlNode **slot_lines[2]; // by AsSide

  const xmlNode *node; // being read
  const char *module;
  bool skipped; // the rest of the line
} Reader;

static bool read_layout(Reader *r, const char *text, int value, const char *subject, int *layout) {
  AsLayouts *layouts = r->function->graph.values[value].layouts;
  const char *fault = as_layouts_parse(layouts, text, layout, r->arena);
  return !fault ||
         as_xml_error(r->xml, r->node, "cannot place '%s' as '%.80s': %s", subject, text, fault);
}

// Reads a layout for each of some values. With no list of `values`, they are consecutive from
// `first`. An attribute that is absent leaves them unstated, whatever an earlier line said.
static bool read_layouts(Reader *r, const char *attribute, const char *subject, int *layouts,
                         int count, const int *values, int first) {
  const char *text = as_xml_attribute(r->node, attribute);
  int found = 1;
  for (const char *c = text; c && *c; c++)
    found += *c == ';';
  if (text && found != count)
    return as_xml_error(r->xml, r->node, "'%s' needs %d placement%s in '%s', and has %d", subject,
                        count, count == 1 ? "" : "s, with semicolons between,", attribute, found);
  for (int i = 0; i < count; i++) {
    layouts[i] = AS_NONE;
    if (!text)
      continue;
    text += strspn(text, " ");
    size_t length = strcspn(text, ";");
    if (!(*text == '-' && strspn(text + 1, " ") == length - 1) &&
        !read_layout(r, as_arena_string(r->arena, text, length), values ? values[i] : first + i,
                     subject, &layouts[i]))
      return false;
    text += length + (text[length] == ';');
  }
  return true;
}

static bool read_results(Reader *r, const char *subject, int first, int count) {
  for (int i = 0; i < count; i++)
    r->lines[first + i] = r->node;
  for (int kind = 0; kind < AS_COPY_KIND_COUNT; kind++)
    if (!read_layouts(r, as_copy_attributes[kind], subject, r->saved.copies[kind] + first, count,
                      NULL, first))
      return false;
  return read_layouts(r, "placement", subject, r->saved.made + first, count, NULL, first);
}

static bool read_slot(void *context, const char *name) {
  Reader *r = context;
  AsSide side = as_xml_is(r->node, "output") ? AS_RESULT : AS_ARGUMENT;
  int index = as_names_find_slot(&r->names, side, name);
  const AsSlot *slot = index == AS_NONE ? NULL : &r->function->signature.slots[side][index];
  if (!slot || (side == AS_ARGUMENT && !as_xml_is(r->node, slot->role_name)))
    return as_xml_error(r->xml, r->node,
                        "the plan is for another graph: the model has no %s '%.200s'",
                        (const char *)r->node->name, name);
  const char *stored = as_xml_attribute(r->node, "type");
  const char *type = as_shape_text(slot->layouts, r->arena);
  if (stored && strcasecmp(stored, type) != 0)
    return as_xml_error(r->xml, r->node,
                        "the plan is for another graph: '%s' is %.80s in it, and %s in the model",
                        name, stored, type);
  r->slot_lines[side][index] = r->node;
  return side == AS_ARGUMENT ? read_results(r, name, index, 1)
                             : read_layouts(r, "placement", name, &r->saved.outputs[index], 1, NULL,
                                            r->function->graph.outputs[index].value);
}

static bool read_op(void *context, const char *name) {
  Reader *r = context;
  AsPhase phase = AS_PHASE_COUNT - 1;
  while (phase > AS_IN_FORWARD && !as_xml_attribute_is(r->node, "pass", as_phase_names[phase]))
    phase--;
  int index = as_names_find_op(&r->names, r->module, phase, name, r->arena);
  // Which ops are cloned depends on tags and rules, and is no part of the graph.
  r->skipped = index == AS_NONE && phase == AS_IN_RECOMPUTE;
  if (r->skipped)
    return false;
  if (index == AS_NONE)
    return as_xml_error(r->xml, r->node, "the model has no %s op '%.200s' in the module '%.200s'",
                        as_phase_names[phase], name, r->module);
  const AsOp *op = &r->function->graph.ops[index];
  r->saved.recomputed[index] = as_xml_attribute_is(r->node, "recompute", "true");
  int **operands = &r->saved.operands[index];
  *operands =
      as_xml_attribute(r->node, "operands") ? AS_NEW(r->arena, int, op->rule->operand_count) : NULL;
  return read_results(r, name, op->first_result, op->rule->result_count) &&
         (!*operands ||
          read_layouts(r, "operands", name, *operands, op->rule->operand_count, op->operands, 0));
}

static bool read_op_in_module(void *context, const char *module) {
  Reader *r = context;
  r->module = module;
  return as_xml_expand(r->xml, r->node, "name", read_op, r);
}

static bool read_module(Reader *r, xmlNode *module) {
  AS_EACH_ELEMENT(node, module) {
    r->node = node;
    r->skipped = false;
    if (!as_xml_expand(r->xml, module, "path", read_op_in_module, r) && !r->skipped)
      return false;
  }
  return true;
}

// Version 1 took a loop or a branch for one op, so it lists and numbers other ops than there are
// now.
static bool has_other_ops(const Reader *r) {
  const AsGraph *graph = &r->function->graph;
  bool has_regions = false;
  for (int i = 0; i < graph->op_count; i++)
    has_regions |= graph->ops[i].border != AS_NO_BORDER;
  return has_regions && as_xml_attribute_is(r->xml->root, "version", "1");
}

// Arguments come first, since a difference in one is easier to see than in the ops that use it.
static bool read_lines(Reader *r, xmlNode *section) {
  AS_EACH_ELEMENT(node, section) {
    r->node = node;
    if (as_xml_attribute(node, "name") && !as_xml_expand(r->xml, node, "name", read_slot, r))
      return false;
  }
  if (has_other_ops(r))
    return true;
  xmlNode *graph = as_xml_child(section, "graph");
  if (graph && !as_fingerprint_check(r->xml, graph, r->function, &r->names))
    return false;
  AS_EACH_ELEMENT(node, section) {
    if (as_xml_is(node, "module") && !read_module(r, node))
      return false;
  }
  return true;
}

// Pins the slots that are marked so, or pinned in the IR, or `unlisted`, as their lines say. A pin
// from --place overrides a line instead.
static void pin_slots(Reader *r, AsSide side, const bool *unlisted) {
  AsFunction *function = r->function;
  int count = function->signature.counts[side];
  MlirAttribute *pins = AS_NEW(r->arena, MlirAttribute, count);
  for (int i = 0; i < count; i++) {
    AsSlot *slot = &function->signature.slots[side][i];
    const xmlNode *line = r->slot_lines[side][i];
    int *stated = side == AS_ARGUMENT ? &r->saved.made[i] : &r->saved.outputs[i];
    pins[i] = as_function_get(function->op, side, i, AS_ATTR_PLACEMENT);
    if (*stated == AS_NONE || as_pass_is_placed(r->pass, slot)) {
      *stated = slot->layout;
    } else if (slot->layout != AS_NONE || as_xml_attribute_is(line, "pinned", "true") ||
               (unlisted && unlisted[i])) {
      slot->layout = *stated;
      *(side == AS_ARGUMENT ? &function->graph.values[i].pin : &function->graph.outputs[i].pin) =
          *stated;
      pins[i] = as_string_attribute(r->pass->context, as_xml_attribute(line, "placement"));
    }
  }
  as_function_set(function->op, side, AS_ATTR_PLACEMENT, pins);
}

static double read_real(const xmlNode *node, const char *attribute) {
  const char *text = as_xml_attribute(node, attribute);
  double value;
  return text && as_number_parse(text, &value) ? value : 0;
}

static void take_figures(Reader *r, const xmlNode *figures, const AsPlanOptions *options,
                         AsPlan *plan) {
  if (as_xml_digest(figures, "key") !=
      as_plan_figures_key(plan, r->saved.digest, r->pass->limit_bytes)) {
    if (plan->fits)
      as_plan_price_baselines(&r->function->graph, options, plan->baselines);
    return;
  }
  plan->bound_seconds = read_real(figures, "bound-seconds");
  for (int kind = 0; kind < AS_BASELINE_COUNT; kind++) {
    const char *bytes = as_xml_attribute(figures, as_baseline_attributes[kind][1]);
    plan->baselines[kind] = (AsBaseline){read_real(figures, as_baseline_attributes[kind][0]),
                                         bytes ? strtoll(bytes, NULL, 10) : 0};
  }
}

static void warn_of_dropped(Reader *r, const bool *dropped) {
  const AsGraph *graph = &r->function->graph;
  AsMap warned = {0};
  for (int value = 0; value < graph->value_count && warned.count < MAX_WARNINGS; value++) {
    if (!dropped[value] || !r->lines[value])
      continue;
    bool added;
    as_map_insert(&warned, r->arena, (const void *)&r->lines[value], sizeof(void *), &added);
    int op = graph->values[value].op;
    if (added)
      as_diag_warning(r->xml->diag, as_xml_place(r->xml, r->lines[value]),
                      op == AS_NONE
                          ? "'%s' cannot have such a copy, so the search has chosen another"
                          : "the rules, pins and tags give '%s' no way to follow this line, so the "
                            "search has placed it",
                      op == AS_NONE ? r->names.slots[AS_ARGUMENT][value] : r->names.ops[op].name);
  }
}

static AsPlan complete(Reader *r, AsPlanOptions options) {
  const AsGraph *graph = &r->function->graph;
  const bool *unlisted = as_saved_plan_find_unlisted(&r->saved, graph, r->arena);
  pin_slots(r, AS_ARGUMENT, unlisted);
  pin_slots(r, AS_RESULT, unlisted + graph->argument_count);
  AsPlan plan = as_plan_search(graph, &options, r->arena);
  as_diag_note(r->xml->diag, r->xml->place,
               "this is not the plan that was saved, so the search has placed what its lines "
               "leave open");
  if (plan.legal) {
    warn_of_dropped(r, plan.dropped);
    return plan;
  }

  // A tag can tie an op to its parameter, so that an edit of the one rules out the other's line.
  AsSavedPlan slots = as_saved_plan_create(graph, r->arena);
  memcpy(slots.made, r->saved.made, graph->argument_count * sizeof *slots.made);
  slots.outputs = r->saved.outputs;
  slots.recomputed = r->saved.recomputed;
  options.saved = &slots;
  plan = as_plan_search(graph, &options, r->arena);
  if (plan.legal)
    as_diag_warning(r->xml->diag, r->xml->place,
                    "the tags do not allow these placements of parameters together with the lines "
                    "for ops, so the search has placed the ops");
  return plan;
}

static const char *name_function(AsXml *xml, const AsFunction *function) {
  return as_name_escape(as_attribute_string(as_op_get(function->op, "sym_name"), &xml->arena), "",
                        &xml->arena);
}

static xmlNode *find_section(AsXml *xml, const AsFunction *function) {
  const char *name = name_function(xml, function);
  AS_EACH_ELEMENT(node, xml->root) {
    if (as_xml_is(node, "function") && as_xml_attribute_is(node, "name", name))
      return node;
  }
  return NULL;
}

xmlNode *as_plan_file_section(AsXml *xml, const AsFunction *function) {
  xmlNode *section = find_section(xml, function);
  if (!section)
    as_xml_error(xml, xml->root, "the plan is for another graph: it has no function '%s'",
                 name_function(xml, function));
  return section;
}

bool as_plan_file_says(AsXml *xml, const AsFunction *function, const char *name) {
  xmlNode *section = find_section(xml, function);
  return section && as_xml_attribute_is(section, name, "true");
}

int as_plan_file_microbatches(AsXml *xml, const AsFunction *function) {
  xmlNode *section = as_plan_file_section(xml, function);
  const char *count = section ? as_xml_attribute(section, "microbatches") : NULL;
  return count ? (int)strtol(count, NULL, 10) : section != NULL;
}

bool as_plan_file_apply(AsPlan *plan, AsXml *xml, AsPass *pass, AsFunction *function,
                        AsPlanOptions options) {
  xmlNode *section = as_plan_file_section(xml, function);
  if (!section)
    return false;
  AsArena *arena = &pass->arena;
  const AsGraph *graph = &function->graph;
  Reader r = {xml,
              pass,
              arena,
              function,
              as_names_create(function, arena),
              as_saved_plan_create(graph, arena),
              AS_NEW(arena, const xmlNode *, graph->value_count),
              {AS_NEW(arena, const xmlNode *, graph->argument_count),
               AS_NEW(arena, const xmlNode *, graph->output_count)}};
  r.saved.digest = as_xml_digest(section, "digest");
  if (!read_lines(&r, section))
    return false;
  pin_slots(&r, AS_ARGUMENT, NULL);
  pin_slots(&r, AS_RESULT, NULL);
  options.saved = &r.saved;
  if (!has_other_ops(&r) && as_plan_replay(plan, graph, &options, arena)) {
    take_figures(&r, as_xml_child(section, "figures"), &options, plan);
    if (!plan->fits && as_xml_attribute_is(xml->root, "version", "1") &&
        as_memory_fitted_before(&plan->memory, pass->limit_bytes))
      plan->fits = plan->is_old = true;
    return true;
  }

  *plan = complete(&r, options);
  return true;
}
