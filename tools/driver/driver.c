#include "tools/driver/driver.h"

#include "dialect/aten/import.h"
#include "passes/passes.h"
#include "tools/driver/files.h"

#include <errno.h>
#include <math.h>
#include <mlir-c/Diagnostics.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static MlirLogicalResult record_diagnostic(MlirDiagnostic diagnostic, void *data) {
  AsDiag *diag = data;
  AsText text = {0};
  mlirDiagnosticPrint(diagnostic, as_ref_append, &text);
  MlirDiagnosticSeverity severity = mlirDiagnosticGetSeverity(diagnostic);
  as_diag_report(diag,
                 severity == MlirDiagnosticError     ? AS_ERROR
                 : severity == MlirDiagnosticWarning ? AS_WARNING
                                                     : AS_NOTE,
                 as_location_text(mlirDiagnosticGetLocation(diagnostic), &diag->arena), "%s",
                 text.data ? text.data : "");
  as_text_release(&text);
  return mlirLogicalResultSuccess();
}

static void show_progress(void *context, const AsSolveProgress *progress) {
  if (progress->seconds < 1)
    return;
  ((Driver *)context)->progress_shown = true;
  fprintf(stderr, "\r\033[Ksearching for %.0f s: ", progress->seconds);
  if (isfinite(progress->cost))
    fprintf(stderr, "best %.4g s, bound %.4g s", progress->cost, progress->bound);
  else
    fprintf(stderr, "no plan fits yet");
}

static bool is_archive(const Input *input) {
  const char *extension = strrchr(input->name, '.');
  const char *const model_extensions[] = {".pt2", ".pt", ".pth", ".onnx"};
  for (int i = 0; extension && i < AS_COUNT(model_extensions); i++)
    if (strcmp(extension, model_extensions[i]) == 0)
      return true;
  return input->bytes >= 2 && memcmp(input->data, "PK", 2) == 0;
}

// Parses text or bytecode. Ops that stand alone at the top are put in a module.
static MlirOperation parse_module(Driver *driver, const Input *input) {
  if (input->mapped)
    return mlirModuleGetOperation(
        mlirModuleCreateParseFromFile(driver->context, as_ref(input->name)));
  // The C API cannot name a module's text, and would put all of it in each location. A file in
  // memory has a short name, which `restore_input_name` turns back into the input's.
  int file = memfd_create("input", 0);
  if (file < 0 || write(file, input->data, input->bytes) != (ssize_t)input->bytes) {
    as_diag_error(&driver->diag, input->name, "cannot read it: %s", strerror(errno));
    return (MlirOperation){NULL};
  }
  driver->alias = as_arena_format(&driver->diag.arena, "/dev/fd/%d", file);
  driver->input_name = input->name;
  MlirModule module = mlirModuleCreateParseFromFile(driver->context, as_ref(driver->alias));
  close(file);
  return mlirModuleGetOperation(module);
}

static void restore_input_name(Driver *driver) {
  for (int i = 0; driver->alias && i < driver->diag.messages.count; i++) {
    const char **place = &driver->diag.messages.items[i].place;
    if (*place && as_ref_starts(as_ref(*place), driver->alias))
      *place = as_arena_format(&driver->diag.arena, "%s%s", driver->input_name,
                               *place + strlen(driver->alias));
  }
}

bool driver_read(Driver *driver) {
  bool live = !driver->quiet && isatty(STDERR_FILENO);
  driver->host = (AsHost){&driver->diag, live ? show_progress : NULL, driver};
  driver->context = mlirContextCreateWithThreading(false);
  mlirContextAttachDiagnosticHandler(driver->context, record_diagnostic, &driver->diag, NULL);
  if (!as_dialect_load(driver->context))
    return false;
  Input input;
  if (input_open(&input, driver->input, &driver->diag))
    driver->module = is_archive(&input)
                         ? mlirModuleGetOperation(as_aten_import(
                               driver->context, input.data, input.bytes, input.name, &driver->diag))
                         : parse_module(driver, &input);
  input_close(&input);
  return !mlirOperationIsNull(driver->module) &&
         as_options_apply(&driver->options, driver->module, input.name, &driver->diag);
}

bool driver_run_passes(Driver *driver) {
  MlirPassManager manager =
      mlirPassManagerCreateOnOperation(driver->context, as_ref("builtin.module"));
  bool ok = true;
  for (int i = 0; ok && i < driver->pipelines.count; i++)
    ok = as_pipeline_parse(manager, driver->pipelines.items[i], &driver->host);
  if (driver->pipelines.count == 0)
    for (int i = 0; as_pipeline_pass_name(i); i++)
      as_pipeline_add(manager, as_ref(as_pipeline_pass_name(i)), &driver->host);

  MlirOpPrintingFlags flags = mlirOpPrintingFlagsCreate();
  if (driver->print_after_all)
    mlirPassManagerEnableIRPrinting(manager, false, true, false, false, false, flags, as_ref(""));
  if (driver->timing)
    mlirPassManagerEnableTiming(manager);
  ok = ok && mlirLogicalResultIsSuccess(mlirPassManagerRunOnOp(manager, driver->module));
  mlirOpPrintingFlagsDestroy(flags);
  mlirPassManagerDestroy(manager);
  if (driver->progress_shown)
    fprintf(stderr, "\r\033[K");
  return ok;
}

int driver_finish(Driver *driver, bool ok) {
  if (!mlirOperationIsNull(driver->module))
    mlirOperationDestroy(driver->module);
  if (!mlirContextIsNull(driver->context))
    mlirContextDestroy(driver->context);
  restore_input_name(driver);
  as_diag_flush(&driver->diag, driver->program, stderr);
  AsStatus status = ok ? AS_OK : driver->diag.status ? driver->diag.status : AS_BAD_INPUT;
  as_options_release(&driver->options);
  as_diag_release(&driver->diag);
  return (int)status;
}
