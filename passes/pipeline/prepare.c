#include "passes/pipeline/prepare.h"

#include "dialect/linalg/annotations.h"
#include "dialect/stablehlo/stablehlo.h"
#include "passes/pipeline/mesh_search.h"
#include "passes/pipeline/sizes/given.h"
#include "passes/plan_file/file.h"

static bool take_plan(MlirOperation module, AsDiag *diag, bool *has_fixed_sizes) {
  if (as_op_has(module, AS_SETTING_RANDOM_PLAN))
    as_diag_warning(diag, "--plan", "a saved plan is given, so --random-plan is unused");
  as_op_set(module, AS_SETTING_RANDOM_PLAN, AS_NO_ATTRIBUTE);
  AsXml xml;
  bool ok = as_plan_file_open(&xml, module, diag) && as_plan_file_take_settings(&xml, module);
  *has_fixed_sizes = ok && !as_xml_attribute_is(xml.root, "sizes", "vary");
  as_xml_release(&xml);
  return ok;
}

static bool begin_plan(MlirOperation module, const AsHost *host) {
  AsPass pass;
  bool ok = as_pass_begin(&pass, module, host);
  if (ok)
    as_plan_file_begin(&pass);
  as_pass_end(&pass);
  return ok;
}

// Annotations are for one mesh, so that is the default, and none is left to choose.
static bool take_annotated_mesh(MlirOperation module, AsDiag *diag) {
  AsArena *arena = &diag->arena;
  const char *text = as_module_find_grid(module, arena);
  text = text ? text : as_stablehlo_find_mesh(module, arena);
  if (!text || as_op_has(module, AS_SETTING_MESH))
    return true;
  AsMesh mesh;
  if (!as_mesh_parse(&mesh, text, as_op_place(module, arena), diag))
    return false;
  int ranks = as_mesh_group_size(&mesh, as_mesh_all_axes(&mesh));
  if (as_attribute_integer(as_op_get(module, AS_SETTING_DEVICES), ranks) != ranks)
    return as_diag_error(diag, "--devices", "the model is annotated for the mesh %s", text);
  as_op_set(module, AS_SETTING_DEVICES, AS_NO_ATTRIBUTE);
  as_op_set(module, AS_SETTING_MESH, as_string_attribute(mlirOperationGetContext(module), text));
  return true;
}

bool as_module_prepare(MlirOperation module, const AsHost *host) {
  bool has_new_plan =
      as_op_has(module, AS_SETTING_PLAN) && !as_op_has(module, AS_SETTING_PLAN_TAKEN);
  MlirAttribute saved = as_op_get(module, AS_SETTING_SAVE_PLAN);
  bool starts_saving = !mlirAttributeIsNull(saved) && !mlirAttributeIsAString(saved);
  bool fixes_sizes = false;
  return (!has_new_plan || take_plan(module, host->diag, &fixes_sizes)) &&
         as_module_take_sizes(module, fixes_sizes, host->diag) &&
         take_annotated_mesh(module, host->diag) && as_module_choose_mesh(module, host) &&
         (!starts_saving || begin_plan(module, host));
}
