// The input is a plan file for plan_model.mlir. If it is accepted, the plan that is then saved must
// be accepted too, and give the same program.

#include "passes/analysis/pass.h"
#include "test/fuzz/compile.h"

#include <string.h>

extern const char fuzz_plan_model[];

typedef struct {
  const char *plan, *program; // NULL after a refusal
} Result;

static Result apply(Fuzz *fuzz, const char *plan, size_t bytes) {
  MlirOperation module =
      mlirModuleGetOperation(mlirModuleCreateParse(fuzz_context(), as_ref(fuzz_plan_model)));
  as_op_set(module, AS_SETTING_PLAN, fuzz_document(plan, bytes));
  Result result = {0};
  if (fuzz_compile(fuzz, module))
    result = (Result){fuzz_write(fuzz, module, "plan"), fuzz_write(fuzz, module, "python")};
  mlirOperationDestroy(module);
  return result;
}

void fuzz_run(Fuzz *fuzz) {
  Result first = apply(fuzz, fuzz->data, fuzz->bytes);
  if (!first.plan)
    return;
  Result second = apply(fuzz, first.plan, strlen(first.plan));
  FUZZ_CHECK(first.program && second.program && strcmp(first.program, second.program) == 0);
}
