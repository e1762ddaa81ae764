#include "tools/common/driver.h"

#include "lib/support/encoding.h"
#include "passes/pipeline/pipeline.h"
#include "tools/common/source.h"

#include <errno.h>
#include <math.h>
#include <mlir-c/RegisterEverything.h>
#include <string.h>
#include <unistd.h>

static void show_progress(void *context, const AsSolveProgress *progress) {
  if (progress->seconds < 1)
    return;
  ((Driver *)context)->progress_shown = true;
  fprintf(stderr, "\r\033[Ksearching for %.0f s: ", progress->seconds);
  if (isfinite(progress->cost))
    fprintf(stderr, "best step %.4g s", progress->cost);
  else
    fprintf(stderr, "no plan fits yet");
}

static void clear_progress(Driver *driver) {
  if (driver->progress_shown)
    fprintf(stderr, "\r\033[K");
  driver->progress_shown = false;
}

bool driver_open(Driver *driver, Input *input) {
  AsDiag *diag = &driver->diag;
  if (!input_open(input, driver->input ? driver->input : "-", diag))
    return false;
  if (input->bytes == 0 && !driver->input)
    return driver_fail_usage(driver, "no input is given");
  if (input->bytes == 0)
    return as_diag_error(diag, input->name, "it is empty");
  return !source_is_text(input) ||
         as_encoding_normalize(&input->data, &input->bytes, input->name, &diag->arena, diag);
}

static void unload(Driver *driver) {
  if (!mlirOperationIsNull(driver->module))
    mlirOperationDestroy(driver->module);
  if (!mlirContextIsNull(driver->context))
    mlirContextDestroy(driver->context);
  driver->module = (MlirOperation){NULL};
  driver->context = (MlirContext){NULL};
}

// Rules are for such ops, and a saved plan refuses any op that it was not made for.
static bool allows_unregistered(const Driver *driver) {
  return driver->allow_unregistered || as_op_has(driver->module, AS_SETTING_RULES) ||
         as_op_has(driver->module, AS_SETTING_PLAN);
}

bool driver_load(Driver *driver, const Input *input) {
  AsDiag *diag = &driver->diag;
  unload(driver);
  bool live = !driver->quiet && isatty(STDERR_FILENO);
  driver->host = (AsHost){diag, live ? show_progress : NULL, driver};
  driver->context = mlirContextCreateWithThreading(false);
  mlirContextAttachDiagnosticHandler(driver->context, source_record, diag, NULL);
  if (!as_dialect_load(driver->context))
    return false;
  driver->module = source_read(input, driver->context, diag);
  return !mlirOperationIsNull(driver->module) &&
         as_options_apply(&driver->options, driver->module, AS_STAGE_TAG, input->name, diag) &&
         (allows_unregistered(driver) || source_check_dialects(driver->module, diag));
}

bool driver_read(Driver *driver) {
  Input input;
  bool ok = driver_open(driver, &input) && driver_load(driver, &input);
  input_close(&input);
  return ok;
}

static void receive(void *context, const AsDiag *diag) {
  Driver *driver = context;
  clear_progress(driver);
  as_diag_append(&driver->diag, diag);
}

static void note_file(void *context, const char *path) {
  Driver *driver = context;
  *AS_PUSH(&driver->arena, &driver->files_read) =
      as_arena_string(&driver->arena, path, strlen(path));
}

bool driver_check_output(Driver *driver, const char *path) {
  for (int i = 0; i < driver->files_read.count; i++)
    if (!file_check_distinct(path, driver->files_read.items[i], &driver->diag))
      return false;
  return true;
}

static bool add_passes(Driver *driver, MlirPassManager manager) {
  AsClient client = {NULL, receive, driver->host.progress, driver, note_file};
  MlirOpPassManager passes = mlirPassManagerGetAsOpPassManager(manager);
  if (driver->pipelines.count == 0)
    return as_pipeline_parse(passes, AS_WHOLE_PIPELINE, &client, &driver->diag);
  mlirRegisterAllPasses();
  for (int i = 0; i < driver->pipelines.count; i++)
    if (!as_pipeline_parse(passes, driver->pipelines.items[i], &client, &driver->diag))
      return false;
  return true;
}

bool driver_run_passes(Driver *driver) {
  MlirPassManager manager =
      mlirPassManagerCreateOnOperation(driver->context, as_ref("builtin.module"));
  MlirOpPrintingFlags flags = mlirOpPrintingFlagsCreate();
  if (driver->print_before_all || driver->print_after_all)
    mlirPassManagerEnableIRPrinting(manager, driver->print_before_all, driver->print_after_all,
                                    false, false, false, flags, as_ref(""));
  if (driver->timing)
    mlirPassManagerEnableTiming(manager);
  bool ok = add_passes(driver, manager) &&
            mlirLogicalResultIsSuccess(mlirPassManagerRunOnOp(manager, driver->module));
  mlirOpPrintingFlagsDestroy(flags);
  mlirPassManagerDestroy(manager);
  return ok;
}

int driver_finish(Driver *driver, bool ok) {
  unload(driver);
  clear_progress(driver);
  if (driver->answered && fflush(stdout) != 0)
    ok = as_diag_error(&driver->diag, "<stdout>", "cannot write it: %s", strerror(errno));
  as_diag_flush(&driver->diag, driver->program, stderr);
  AsStatus status = ok ? AS_OK : driver->diag.status ? driver->diag.status : AS_BAD_INPUT;
  as_options_release(&driver->options);
  as_arena_release(&driver->arena);
  as_diag_release(&driver->diag);
  return (int)status;
}
