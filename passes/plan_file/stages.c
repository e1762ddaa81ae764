// Reads how a plan file cuts a function into stages. That comes before its lines apply, since they
// name the ops of the function as it is once it has been cut.

#include "lib/support/fold.h"
#include "passes/plan_file/file.h"
#include "passes/stage/stage.h"

#include <stdlib.h>

typedef struct {
  AsPass *pass;
  const AsFunction *function;
  AsNames names;
  AsSide side;
  const char *placement;
  MlirAttribute *stages[2]; // by AsSide
} Reader;

// A line that is wrong is reported when the lines apply.
static bool read_slot(void *context, const char *name) {
  Reader *r = context;
  int index = as_names_find_slot(&r->names, r->side, name);
  if (index == AS_NONE)
    return false;
  AsLayouts *layouts = r->function->signature.slots[r->side][index].layouts;
  r->stages[r->side][index] = as_integer_attribute(
      r->pass->context, as_layouts_parse_stage(layouts, r->placement, &r->pass->arena) - 1);
  return true;
}

static void read_owners(AsXml *xml, AsPass *pass, const AsFunction *function, xmlNode *section) {
  Reader r = {pass, function, as_names_create(function, &pass->arena)};
  for (AsSide side = AS_ARGUMENT; side <= AS_RESULT; side++) {
    r.stages[side] = AS_NEW(&pass->arena, MlirAttribute, function->signature.counts[side]);
    for (int i = 0; i < function->signature.counts[side]; i++)
      r.stages[side][i] = as_function_get(function->op, side, i, AS_ATTR_STAGE);
  }
  AS_EACH_ELEMENT(node, section) {
    r.side = as_xml_is(node, "output") ? AS_RESULT : AS_ARGUMENT;
    r.placement = as_xml_attribute(node, "placement");
    const char *name = as_xml_attribute(node, "name");
    if (name && r.placement && as_fold_is_valid(name))
      as_fold_expand(name, read_slot, &r, &xml->arena);
  }
  for (AsSide side = AS_ARGUMENT; side <= AS_RESULT; side++)
    as_function_set(function->op, side, AS_ATTR_STAGE, r.stages[side]);
}

static bool read_cuts(AsCuts *cuts, const char *text, const AsChain *chain, int ranks) {
  for (char *end; text && cuts->count < AS_MAX_STAGES; text = end) {
    long cut = strtol(text, &end, 10);
    if (end == text)
      return cuts->count > 0 && (cuts->count + 1) % ranks == 0;
    if (cut < (cuts->count ? cuts->items[cuts->count - 1] : 0) || cut > chain->length)
      return false;
    *AS_PUSH(chain->arena, cuts) = (int)cut;
  }
  return false;
}

bool as_plan_file_cut_stages(AsXml *xml, AsPass *pass, AsFunction *function, int microbatches) {
  xmlNode *section = as_plan_file_section(xml, function);
  if (!section)
    return false;
  read_owners(xml, pass, function, section);
  AsChain chain;
  if (!as_function_read(function, pass, function->op) ||
      !as_function_find_chain(&chain, pass, function))
    return false;
  const AsMesh *mesh = &pass->machine->mesh;
  int ranks = as_mesh_group_size(mesh, mesh->pipeline);
  int schedule = as_schedule_find(as_xml_attribute(section, "schedule"));
  AsStageCut cut = {.schedule = AS_MAX(schedule, 0), microbatches};
  if (schedule == AS_NONE ||
      !read_cuts(&cut.cuts, as_xml_attribute(section, "cuts"), &chain, ranks))
    return as_xml_error(xml, section,
                        "a pipeline needs a schedule, and rising cuts of up to %d that make a "
                        "multiple of %d stages",
                        chain.length, ranks);
  return as_function_cut_stages(pass, function, &chain, &cut);
}
