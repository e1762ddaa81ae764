// autoshard-opt: reads a model, runs the passes and writes the result.

#include "tools/autoshard-opt/expectations.h"
#include "tools/autoshard-opt/output.h"
#include "tools/autoshard-opt/usage.h"
#include "tools/common/source.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  Driver driver;
  Output output;
  bool split, verify;
  const char *split_marker, *verify_mode;
} Tool;

static bool compile(Tool *tool, const Input *input) {
  Driver *driver = &tool->driver;
  bool needs_passes = driver->pipelines.count > 0 || !output_precedes_passes(&tool->output);
  return driver_load(driver, input) && (!needs_passes || driver_run_passes(driver)) &&
         driver_check_output(driver, tool->output.path) && output_emit(&tool->output, driver);
}

// With --verify-diagnostics, failing as expected is success.
static bool compile_and_verify(Tool *tool, const Input *input) {
  if (!tool->verify)
    return compile(tool, input);
  AsDiag *diag = &tool->driver.diag, earlier = *diag;
  *diag = (AsDiag){0};
  compile(tool, input);
  AsDiag got = *diag;
  *diag = earlier;
  bool ok = expectations_check(input, &got, strcmp(tool->verify_mode, "all") != 0, diag);
  as_diag_release(&got);
  return ok;
}

// Each part is given empty lines in place of the text before it, so that it keeps its line numbers.
static bool compile_parts(Tool *tool, const Input *input) {
  const char *marker = tool->split_marker, *end = input->data + input->bytes;
  AsText text = {0};
  bool ok = true;
  for (const char *start = input->data;;) {
    const char *stop = memmem(start, (size_t)(end - start), marker, strlen(marker));
    as_text_append(&text, start, (size_t)((stop ? stop : end) - start));
    ok &= compile_and_verify(tool, &(Input){input->name, text.data, text.length});
    if (!stop)
      break;
    fprintf(tool->output.held, "%s\n", marker);
    size_t lines = 0;
    for (size_t i = 0; i < text.length; i++)
      lines += text.data[i] == '\n';
    memset(text.data, '\n', text.length = lines);
    start = stop + strlen(marker);
    while (start < end && *start == '-') // a longer rule is a marker too
      start++;
  }
  as_text_release(&text);
  return ok;
}

// The outputs are held until the verdict is known. A file is written only on success. Standard
// output gets the parts that did compile, which is what a FileCheck test expects.
static bool compile_tests(Tool *tool, const Input *input) {
  Output *output = &tool->output;
  AsDiag *diag = &tool->driver.diag;
  char *text = NULL;
  size_t bytes = 0;
  output->held = open_memstream(&text, &bytes);
  if (!output->held)
    return as_diag_error(diag, NULL, "cannot hold the output: %s", strerror(errno));
  bool ok = tool->split && *tool->split_marker && source_is_text(input)
                ? compile_parts(tool, input)
                : compile_and_verify(tool, input);
  if (fclose(output->held) != 0)
    ok = as_diag_error(diag, NULL, "cannot hold the output: %s", strerror(errno));
  output->held = NULL;
  if (ok || file_is_stdout(output->path))
    ok &= driver_check_output(&tool->driver, output->path) &&
          output_emit_text(output, text, bytes, diag);
  free(text);
  return ok;
}

static bool run(Tool *tool) {
  if (strcmp(tool->verify_mode, "all") != 0 && strcmp(tool->verify_mode, "only-expected") != 0)
    return driver_fail_usage(&tool->driver, "--verify-diagnostics takes all or only-expected");
  Driver *driver = &tool->driver;
  tool->output.summary = !driver->quiet && driver->pipelines.count == 0 && !tool->verify;
  if (!output_prepare(&tool->output, driver))
    return false;
  if (output_needs_kept_plan(&tool->output))
    as_options_set(&driver->options, "keep-plan", "true", &driver->diag);
  Input input = {0};
  bool ok = driver_open(driver, &input) &&
            (tool->split || tool->verify ? compile_tests(tool, &input) : compile(tool, &input));
  input_close(&input);
  return ok;
}

int main(int argc, char **argv) {
  Tool tool = {.driver = {.program = "autoshard-opt"},
               .output = {.path = "-"},
               .split_marker = "// -----",
               .verify_mode = "all"};
  tool.driver.usage = usage_text(&tool.driver.arena);
  bool bytecode = false;
  const Flag flags[] = {
      {"-o", .value = &tool.output.path},
      {"--output", .value = &tool.output.path},
      {"--emit", .value = &tool.output.format},
      {"--emit-bytecode", .on = &bytecode},
      {"--mlir-print-debuginfo", .on = &tool.output.locations},
      {"--mlir-print-op-generic", .on = &tool.output.generic},
      {"--mlir-print-local-scope", .on = &tool.output.local_scope},
      {"--split-input-file", .on = &tool.split, .value = &tool.split_marker},
      {"--verify-diagnostics", .on = &tool.verify, .value = &tool.verify_mode},
      {NULL},
  };
  bool ok = driver_parse(&tool.driver, argc, argv, flags);
  if (bytecode && tool.output.format)
    as_option_warn_replaced("--emit", tool.output.format, "bytecode", &tool.driver.diag);
  if (bytecode)
    tool.output.format = "bytecode";
  return driver_finish(&tool.driver, ok && (tool.driver.answered || run(&tool)));
}
