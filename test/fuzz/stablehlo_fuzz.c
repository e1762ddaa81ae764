// The input is StableHLO in generic form. No dialect verifies its ops or parses their attributes,
// so the vocabulary meets whatever the text says. If MLIR reads it, it goes through every pass.
// Other IR is taken too, such as linalg with `?` or with formulas, and only the last step refuses
// it.

#include "passes/import/text_limits.h"
#include "test/fuzz/compile.h"

#include <mlir-c/Diagnostics.h>

static MlirLogicalResult ignore(MlirDiagnostic diagnostic, void *data) {
  (void)diagnostic, (void)data;
  return mlirLogicalResultSuccess();
}

static MlirOperation parse(MlirContext context, const char *text) {
  MlirDiagnosticHandlerID handler = mlirContextAttachDiagnosticHandler(context, ignore, NULL, NULL);
  MlirModule module = mlirModuleCreateParse(context, mlirStringRefCreateFromCString(text));
  mlirContextDetachDiagnosticHandler(context, handler);
  return mlirModuleGetOperation(module);
}

void fuzz_run(Fuzz *fuzz) {
  if (!fuzz_accepted(fuzz, as_text_check_limits(fuzz->data, fuzz->bytes, "input", &fuzz->diag)))
    return;
  MlirContext context = fuzz_context();
  MlirOperation module = parse(context, fuzz->rest);
  if (mlirOperationIsNull(module))
    return;
  fuzz_choose_settings(fuzz, module);
  const char *program = fuzz_compile(fuzz, module) ? fuzz_write(fuzz, module, "stablehlo") : NULL;
  mlirOperationDestroy(module);
  if (!program)
    return;
  module = parse(context, program);
  FUZZ_CHECK(!mlirOperationIsNull(module));
  mlirOperationDestroy(module);
}
