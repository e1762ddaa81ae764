#include "test/fuzz/compile.h"

#include "lib/support/json.h"
#include "lib/support/xml.h"
#include "passes/analysis/predict.h"
#include "passes/pipeline/formats.h"
#include "passes/pipeline/pipeline.h"
#include "passes/pipeline/prepare.h"
#include "passes/pipeline/run_stage.h"

#include <math.h>
#include <mlir-c/Diagnostics.h>

// A context never frees a type or an attribute.
enum { INPUTS_PER_CONTEXT = 2000 };

static MlirContext context;

// Every input is checked before MLIR sees it, so an error from MLIR is about IR that we built.
static MlirLogicalResult reject_diagnostic(MlirDiagnostic diagnostic, void *data) {
  (void)data;
  AsText text = {0};
  mlirDiagnosticPrint(diagnostic, as_ref_append, &text);
  fuzz_fail(text.data, __FILE__, __LINE__);
}

MlirContext fuzz_context(void) {
  static int uses;
  if (uses++ % INPUTS_PER_CONTEXT == 0) {
    if (!mlirContextIsNull(context))
      mlirContextDestroy(context);
    context = mlirContextCreateWithThreading(false);
    mlirContextAttachDiagnosticHandler(context, reject_diagnostic, NULL, NULL);
    FUZZ_CHECK(as_dialect_load(context));
  }
  return context;
}

void fuzz_choose_settings(Fuzz *fuzz, MlirOperation module) {
  static const char *const meshes[] = {"a=2", "a=3", "a=2,b=3"};
  as_op_set(module, AS_SETTING_MESH,
            as_string_attribute(context, meshes[fuzz->bytes % AS_COUNT(meshes)]));
  // The limit lets large tensors reach the later passes.
  as_op_set(module, AS_SETTING_MEMORY_LIMIT, as_integer_attribute(context, AS_MAX_GRAPH_BYTES));
  if (fuzz->bytes % 8 != 0)
    as_op_set(module, AS_SETTING_RANDOM_PLAN, as_integer_attribute(context, (int64_t)fuzz->bytes));
  if (fuzz->bytes % 5 == 0)
    as_op_set(module, AS_SETTING_RANK, as_integer_attribute(context, 1));
}

MlirAttribute fuzz_document(const char *text, size_t bytes) {
  return as_document_attribute(context, &(AsDocument){"input", text, bytes});
}

static void check_figures(MlirOperation module, const AsHost *host) {
  AsPass pass;
  MlirOperation function;
  AsPrediction prediction;
  FUZZ_CHECK(as_pass_begin(&pass, module, host) && as_pass_find_main(&pass, &function) &&
             as_predict(&prediction, &pass, function, false));
  FUZZ_CHECK(isfinite(prediction.simulation.step_seconds) &&
             prediction.simulation.compute_seconds >= 0);
  FUZZ_CHECK(prediction.simulation.step_seconds >=
             prediction.simulation.compute_seconds * (1 - 1e-9));
  int64_t bytes = 0;
  for (int kind = 0; kind < AS_MEMORY_KIND_COUNT; kind++) {
    FUZZ_CHECK(prediction.simulation.memory.bytes[kind] >= 0);
    bytes += prediction.simulation.memory.bytes[kind];
  }
  FUZZ_CHECK(bytes == prediction.simulation.memory.peak_bytes);
  as_pass_end(&pass);
}

const char *fuzz_write(Fuzz *fuzz, MlirOperation module, const char *form) {
  AsText text = {0};
  bool ok = fuzz_accepted(fuzz, as_format_write(form, module, &(AsHost){&fuzz->diag}, &text, NULL));
  const char *copy = ok ? as_arena_string(&fuzz->arena, text.data, text.length) : NULL;
  as_text_release(&text);
  return copy;
}

void fuzz_check_formats(Fuzz *fuzz, MlirOperation module) {
  check_figures(module, &(AsHost){&fuzz->diag});
  const char *json = fuzz_write(fuzz, module, "json"), *error;
  FUZZ_CHECK(json && as_json_parse(&fuzz->arena, (char *)json, strlen(json), &error));
  FUZZ_CHECK(fuzz_write(fuzz, module, "html"));
  fuzz_write(fuzz, module, "python"); // which refuses an op that PyTorch cannot run

  const char *plan = fuzz_write(fuzz, module, "plan");
  FUZZ_CHECK(plan);
  AsXml xml;
  FUZZ_CHECK(fuzz_accepted(fuzz, as_xml_parse(&xml, plan, strlen(plan), "plan", &fuzz->diag)));
  as_xml_release(&xml);
}

bool fuzz_compile(Fuzz *fuzz, MlirOperation module) {
  as_op_set(module, AS_SETTING_SAVE_PLAN, mlirUnitAttrGet(context));
  bool ok = true;
  for (AsStage stage = 0; ok && stage <= AS_STAGE_SCHEDULE; stage++)
    ok = as_module_prepare(module, &(AsHost){&fuzz->diag}) &&
         as_stage_run(stage, module, &(AsHost){&fuzz->diag});
  FUZZ_CHECK(mlirOperationVerify(module));
  return fuzz_accepted(fuzz, ok);
}
