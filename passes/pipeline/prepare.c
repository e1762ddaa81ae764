#include "passes/pipeline/prepare.h"

#include "passes/pipeline/mesh_search.h"
#include "passes/plan_file/file.h"

static bool take_plan(MlirOperation module, AsDiag *diag) {
  if (as_op_has(module, AS_SETTING_RANDOM_PLAN))
    as_diag_warning(diag, "--plan", "a saved plan is given, so --random-plan is unused");
  as_op_set(module, AS_SETTING_RANDOM_PLAN, AS_NO_ATTRIBUTE);
  AsXml xml;
  bool ok = as_plan_file_open(&xml, module, diag) && as_plan_file_take_settings(&xml, module);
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

bool as_module_prepare(MlirOperation module, const AsHost *host) {
  bool has_new_plan =
      as_op_has(module, AS_SETTING_PLAN) && !as_op_has(module, AS_SETTING_PLAN_TAKEN);
  MlirAttribute saved = as_op_get(module, AS_SETTING_SAVE_PLAN);
  bool starts_saving = !mlirAttributeIsNull(saved) && !mlirAttributeIsAString(saved);
  return (!has_new_plan || take_plan(module, host->diag)) &&
         (!as_op_has(module, AS_SETTING_DEVICES) || as_module_choose_mesh(module, host)) &&
         (!starts_saving || begin_plan(module, host));
}
