// autoshard-opt: reads a model, runs the passes and writes the result.

#include "dialect/aten/import.h"
#include "lib/solver/iopddl.h"
#include "passes/emit/emit.h"
#include "passes/passes.h"
#include "tools/autoshard-opt/files.h"
#include "tools/autoshard-opt/options.h"

#include <errno.h>
#include <math.h>
#include <mlir-c/Diagnostics.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct {
  Options options;
  AsDiag diag;
  AsHost host;
  MlirContext context;
  MlirOperation module;
  const char *input_name, *alias; // of an input that is not a regular file
  bool progress_shown;
} Tool;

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
  ((Tool *)context)->progress_shown = true;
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
static MlirOperation parse_module(Tool *tool, const Input *input) {
  if (input->mapped)
    return mlirModuleGetOperation(
        mlirModuleCreateParseFromFile(tool->context, as_ref(input->name)));
  // The C API cannot name a module's text, and would put all of it in each location. A file in
  // memory has a short name, which `restore_input_name` turns back into the input's.
  int file = memfd_create("input", 0);
  if (file < 0 || write(file, input->data, input->bytes) != (ssize_t)input->bytes) {
    as_diag_error(&tool->diag, input->name, "cannot read it: %s", strerror(errno));
    return (MlirOperation){NULL};
  }
  tool->alias = as_arena_format(&tool->diag.arena, "/dev/fd/%d", file);
  tool->input_name = input->name;
  MlirModule module = mlirModuleCreateParseFromFile(tool->context, as_ref(tool->alias));
  close(file);
  return mlirModuleGetOperation(module);
}

static void restore_input_name(Tool *tool) {
  for (int i = 0; tool->alias && i < tool->diag.messages.count; i++) {
    const char **place = &tool->diag.messages.items[i].place;
    if (*place && as_ref_starts(as_ref(*place), tool->alias))
      *place = as_arena_format(&tool->diag.arena, "%s%s", tool->input_name,
                               *place + strlen(tool->alias));
  }
}

static bool read_module(Tool *tool) {
  Input input;
  if (input_open(&input, tool->options.input, &tool->diag))
    tool->module = is_archive(&input)
                       ? mlirModuleGetOperation(as_aten_import(
                             tool->context, input.data, input.bytes, input.name, &tool->diag))
                       : parse_module(tool, &input);
  input_close(&input);
  return !mlirOperationIsNull(tool->module) &&
         options_apply(&tool->options, tool->module, &tool->diag);
}

static bool run_passes(Tool *tool) {
  const Options *options = &tool->options;
  MlirPassManager manager =
      mlirPassManagerCreateOnOperation(tool->context, as_ref("builtin.module"));
  bool ok = true;
  for (int i = 0; ok && i < options->pipelines.count; i++)
    ok = as_pipeline_parse(manager, options->pipelines.items[i], &tool->host);
  if (options->pipelines.count == 0 && options->emit != EMIT_PROBLEM)
    for (int i = 0; as_pipeline_pass_name(i); i++)
      as_pipeline_add(manager, as_ref(as_pipeline_pass_name(i)), &tool->host);

  MlirOpPrintingFlags flags = mlirOpPrintingFlagsCreate();
  if (options->print_after_all)
    mlirPassManagerEnableIRPrinting(manager, false, true, false, false, false, flags, as_ref(""));
  if (options->timing)
    mlirPassManagerEnableTiming(manager);
  ok = ok && mlirLogicalResultIsSuccess(mlirPassManagerRunOnOp(manager, tool->module));
  mlirOpPrintingFlagsDestroy(flags);
  mlirPassManagerDestroy(manager);
  if (tool->progress_shown)
    fprintf(stderr, "\r\033[K");
  return ok;
}

static void write_ref(MlirStringRef part, void *stream) {
  fwrite_unlocked(part.data, 1, part.length, stream);
}

static void write_mlir(FILE *stream, void *context) {
  const Tool *tool = context;
  MlirOpPrintingFlags flags = mlirOpPrintingFlagsCreate();
  mlirOpPrintingFlagsAssumeVerified(flags);
  mlirOpPrintingFlagsEnableDebugInfo(flags, tool->options.print_locations, false);
  mlirOperationPrintWithFlags(tool->module, flags, write_ref, stream);
  mlirOpPrintingFlagsDestroy(flags);
}

static void write_text(FILE *stream, void *text) {
  write_ref(mlirStringRefCreate(((AsText *)text)->data, ((AsText *)text)->length), stream);
}

static void write_problem(FILE *stream, void *problem) {
  as_iopddl_write(problem, "autoshard", stream);
}

static bool emit(Tool *tool) {
  const char *path = tool->options.output;
  Emit form = tool->options.emit;
  if (form == EMIT_MLIR)
    return output_write(path, write_mlir, tool, &tool->diag);

  AsPass pass;
  AsText text = {0};
  AsProblem problem;
  bool ok = as_pass_begin(&pass, tool->module, &tool->host);
  if (form == EMIT_PROBLEM)
    ok = ok && as_pass_state_problem(&pass, &problem) &&
         output_write(path, write_problem, &problem, &tool->diag);
  else
    ok = ok && (form == EMIT_JSON ? as_emit_json : as_emit_python)(&pass, &text) &&
         output_write(path, write_text, &text, &tool->diag);
  as_text_release(&text);
  as_pass_end(&pass);
  return ok;
}

static bool compile(Tool *tool) {
  tool->host = (AsHost){&tool->diag, isatty(STDERR_FILENO) ? show_progress : NULL, tool};
  tool->context = mlirContextCreateWithThreading(false);
  mlirContextAttachDiagnosticHandler(tool->context, record_diagnostic, &tool->diag, NULL);
  bool ok = as_dialect_load(tool->context) && read_module(tool) && run_passes(tool) && emit(tool);
  if (!mlirOperationIsNull(tool->module))
    mlirOperationDestroy(tool->module);
  mlirContextDestroy(tool->context);
  return ok;
}

int main(int argc, char **argv) {
  Tool tool = {0};
  bool ok = options_parse(&tool.options, argc, argv, &tool.diag);
  if (ok && tool.options.help)
    fputs(usage, stdout);
  else if (ok && tool.options.version)
    puts("autoshard-opt " AUTOSHARD_VERSION);
  else if (ok)
    ok = compile(&tool);
  restore_input_name(&tool);
  as_diag_flush(&tool.diag, "autoshard-opt", stderr);
  AsStatus status = ok ? AS_OK : tool.diag.status ? tool.diag.status : AS_BAD_INPUT;
  as_diag_release(&tool.diag);
  return (int)status;
}
