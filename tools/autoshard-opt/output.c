#include "tools/autoshard-opt/output.h"

#include "lib/solver/iopddl.h"
#include "passes/pipeline/formats.h"
#include "passes/pipeline/planning.h"
#include "passes/pipeline/prepare.h"
#include "tools/common/source.h"

#include <string.h>

// These are streamed, since they can be far larger than the formats that are built as text.
static const char *const streamed_formats[] = {"mlir", "bytecode", "problem"};

static const char *format_name(int index) {
  return index < AS_COUNT(streamed_formats) ? streamed_formats[index]
                                            : as_format_name(index - AS_COUNT(streamed_formats));
}

static bool is_format(const Output *output, const char *name) {
  return strcasecmp(output->format, name) == 0;
}

static const char *format_of_path(const char *path) {
  static const char *const extensions[][2] = {
      {".py", "python"}, {".html", "html"}, {".htm", "html"},        {".json", "json"},
      {".xml", "plan"},  {".plan", "plan"}, {".mlirbc", "bytecode"},
  };
  const char *extension = strrchr(path, '.');
  for (int i = 0; extension && i < AS_COUNT(extensions); i++)
    if (strcasecmp(extension, extensions[i][0]) == 0)
      return extensions[i][1];
  return source_has_model_extension(path) ? NULL : "mlir";
}

bool output_prepare(Output *output, Driver *driver) {
  AsDiag *diag = &driver->diag;
  if (!driver_check_output(driver, output->path))
    return false;
  if (!output->format)
    output->format = format_of_path(output->path);
  for (int i = 0; output->format && format_name(i); i++)
    if (is_format(output, format_name(i)))
      return file_check_writable(output->path, diag);
  if (output->format) {
    as_diag_error(diag, "--emit", "unknown form '%s'", output->format);
    as_diag_hint(diag, "the formats are %s", as_names_join(format_name, &diag->arena));
  } else {
    as_diag_error(diag, output->path, "no form of output has this extension");
    as_diag_hint(diag, "use .mlir, .mlirbc, .py, .json, .html or .xml, or give --emit");
  }
  diag->status = AS_BAD_USAGE;
  return false;
}

bool output_needs_kept_plan(const Output *output) {
  return is_format(output, "plan");
}

bool output_precedes_passes(const Output *output) {
  return is_format(output, "problem");
}

static bool deliver(const Output *output, Writer writer, void *context, AsDiag *diag) {
  if (!output->held)
    return file_write(output->path, writer, context, diag);
  writer(output->held, context);
  return true;
}

static void write_part(MlirStringRef part, void *stream) {
  if (!ferror_unlocked(stream))
    fwrite_unlocked(part.data, 1, part.length, stream);
}

static void write_text(FILE *stream, void *text) {
  write_part(*(MlirStringRef *)text, stream);
}

bool output_emit_text(const Output *output, const char *text, size_t bytes, AsDiag *diag) {
  MlirStringRef all = mlirStringRefCreate(text, bytes);
  return deliver(output, write_text, &all, diag);
}

typedef struct {
  const Output *output;
  MlirOperation module;
} Printing;

static void write_module(FILE *stream, void *context) {
  const Printing *printing = context;
  const Output *output = printing->output;
  if (is_format(output, "bytecode")) {
    mlirOperationWriteBytecode(printing->module, write_part, stream);
    return;
  }
  MlirOpPrintingFlags flags = mlirOpPrintingFlagsCreate();
  mlirOpPrintingFlagsAssumeVerified(flags);
  mlirOpPrintingFlagsEnableDebugInfo(flags, output->locations, false);
  if (output->generic)
    mlirOpPrintingFlagsPrintGenericOpForm(flags);
  if (output->local_scope)
    mlirOpPrintingFlagsUseLocalScope(flags);
  mlirOperationPrintWithFlags(printing->module, flags, write_part, stream);
  mlirOpPrintingFlagsDestroy(flags);
  if (output->local_scope) // MLIR then leaves out the last line end
    fputc('\n', stream);
}

static void write_problem(FILE *stream, void *problem) {
  as_iopddl_write(problem, "autoshard", stream);
}

static bool emit_problem(const Output *output, Driver *driver) {
  AsPass pass = {0};
  AsProblem problem;
  bool ok = as_module_prepare(driver->module, &driver->host) &&
            as_pass_begin(&pass, driver->module, &driver->host) &&
            as_pass_state_problem(&pass, &problem) &&
            deliver(output, write_problem, &problem, &driver->diag);
  as_pass_end(&pass);
  return ok;
}

bool output_emit(const Output *output, Driver *driver) {
  if (is_format(output, "problem"))
    return emit_problem(output, driver);
  bool is_ir = is_format(output, "mlir") || is_format(output, "bytecode");
  AsText text = {0}, summary = {0};
  bool ok =
      as_format_write(is_ir ? NULL : output->format, driver->module, &driver->host, &text,
                      output->summary ? &summary : NULL) &&
      (is_ir ? deliver(output, write_module, &(Printing){output, driver->module}, &driver->diag)
             : output_emit_text(output, text.data, text.length, &driver->diag));
  if (ok && summary.data) {
    as_diag_flush(&driver->diag, driver->program, stderr);
    fputs(summary.data, stderr);
  }
  as_text_release(&text);
  as_text_release(&summary);
  return ok;
}
