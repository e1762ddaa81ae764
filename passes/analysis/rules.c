#include "passes/analysis/rules.h"

bool as_pass_read_rules(AsPass *pass, AsUserRules *rules) {
  MlirAttribute setting = as_op_get(pass->module, AS_SETTING_RULES);
  if (mlirAttributeIsNull(setting))
    return true;
  bool is_list = mlirAttributeIsAArray(setting);
  for (int i = 0; i < (is_list ? as_attribute_count(setting) : 1); i++) {
    AsDocument document;
    if (!as_attribute_document(&document, is_list ? mlirArrayAttrGetElement(setting, i) : setting,
                               AS_SETTING_RULES, &pass->arena))
      return as_diag_error(pass->diag, as_op_place(pass->module, &pass->arena),
                           AS_SETTING_RULES " must be the text of rules, or a list of such");
    if (!as_user_rules_parse(rules, document.text, document.bytes, document.file, &pass->arena,
                             pass->diag))
      return false;
  }
  return true;
}
