// autoshard-opt: reads a model, runs the passes and writes the result.

#include "lib/solver/iopddl.h"
#include "passes/emit/emit.h"
#include "passes/passes.h"
#include "tools/driver/driver.h"
#include "tools/driver/files.h"

#include <string.h>

static const char usage[] =
    "usage: autoshard-opt INPUT --mesh dp=2,tp=4 [options] [-o FILE]\n"
    "\n"
    "Shards a model written for one device. INPUT is a torch.export archive (.pt2), an MLIR\n"
    "file, or - for standard input.\n"
    "\n"
    "  --mesh NAME=N,...        mesh axes, outermost first\n"
    "  --cluster FILE|PRESET    an XML description, or h100 (the default), a100 or cpu\n"
    "  --memory-limit SIZE      per rank, as in 40GiB; the default is the device's memory\n"
    "  --optimizer [GLOB=]NAME  repeatable; join several with +; the default is adam\n"
    "  --place GLOB=PLACEMENT   repeatable; pins parameters, inputs and outputs (out0, ...)\n"
    "  --tag KIND=class:NAME    repeatable, or KIND=path:GLOB; KIND is fully_shard, replicate,\n"
    "                           manual or recompute, with @AXIS to name mesh axes\n"
    "  --bucket-size SIZE       of gradients reduced together; the default is 25MiB\n"
    "  --random-plan SEED       a random legal plan, for testing\n"
    "  --time-limit SECONDS     for the search; without it, the output is reproducible\n"
    "  --plan FILE              apply a saved plan and skip the search\n"
    "  --rules FILE             repeatable; sharding rules for your own ops\n"
    "  --quiet                  print no summary and no progress\n"
    "  --rank N                 specialise the program to one rank\n"
    "  --emit=FORM              mlir (the default), python, json or problem\n"
    "  -o FILE                  where to write; the default is standard output\n"
    "\n"
    "Every pass runs, unless some are named:\n"
    "  --autoshard-tag  --autoshard-propagate  --autoshard-partition  --autoshard-schedule\n"
    "  --pass-pipeline=TEXT     as in 'builtin.module(cse,autoshard-propagate)'\n"
    "  --mlir-print-debuginfo  --mlir-print-ir-after-all  --mlir-timing\n"
    "\n"
    "Examples:\n"
    "  autoshard-opt model.pt2 --mesh dp=2,tp=2 --emit=python -o ranks.py\n"
    "  autoshard-opt model.pt2 --mesh dp=8,tp=8 --place '*.wq.weight=R,S(0)' --emit=json\n"
    "\n"
    "Exit status: 0 done, 1 bad input, 2 bad usage, 3 no plan fits.\n";

typedef enum { EMIT_MLIR, EMIT_PYTHON, EMIT_JSON, EMIT_PROBLEM } Emit;

typedef struct {
  Driver driver;
  const char *output;
  Emit emit;
  bool print_locations;
} Tool;

static bool parse_emit(Tool *tool, const char *text) {
  static const char *const forms[] = {[EMIT_MLIR] = "mlir",
                                      [EMIT_PYTHON] = "python",
                                      [EMIT_JSON] = "json",
                                      [EMIT_PROBLEM] = "problem"};
  for (tool->emit = 0; (int)tool->emit < AS_COUNT(forms); tool->emit++)
    if (strcmp(text, forms[tool->emit]) == 0)
      return true;
  tool->driver.diag.status = AS_BAD_USAGE;
  return as_diag_error(&tool->driver.diag, "--emit",
                       "expected mlir, python, json or problem, not '%s'", text);
}

static void write_ref(MlirStringRef part, void *stream) {
  fwrite_unlocked(part.data, 1, part.length, stream);
}

static void write_mlir(FILE *stream, void *context) {
  const Tool *tool = context;
  MlirOpPrintingFlags flags = mlirOpPrintingFlagsCreate();
  mlirOpPrintingFlagsAssumeVerified(flags);
  mlirOpPrintingFlagsEnableDebugInfo(flags, tool->print_locations, false);
  mlirOperationPrintWithFlags(tool->driver.module, flags, write_ref, stream);
  mlirOpPrintingFlagsDestroy(flags);
}

static void write_text(FILE *stream, void *text) {
  write_ref(mlirStringRefCreate(((AsText *)text)->data, ((AsText *)text)->length), stream);
}

static void write_problem(FILE *stream, void *problem) {
  as_iopddl_write(problem, "autoshard", stream);
}

static bool emit(Tool *tool) {
  const char *path = tool->output;
  Emit form = tool->emit;
  if (form == EMIT_MLIR)
    return output_write(path, write_mlir, tool, &tool->driver.diag);

  AsPass pass;
  AsText text = {0};
  AsProblem problem;
  bool ok = as_pass_begin(&pass, tool->driver.module, &tool->driver.host);
  if (form == EMIT_PROBLEM)
    ok = ok && as_pass_state_problem(&pass, &problem) &&
         output_write(path, write_problem, &problem, &tool->driver.diag);
  else
    ok = ok && (form == EMIT_JSON ? as_emit_json : as_emit_python)(&pass, &text) &&
         output_write(path, write_text, &text, &tool->driver.diag);
  as_text_release(&text);
  as_pass_end(&pass);
  return ok;
}

static bool compile(Tool *tool) {
  Driver *driver = &tool->driver;
  bool needs_passes = tool->emit != EMIT_PROBLEM || driver->pipelines.count > 0;
  return driver_read(driver) && (!needs_passes || driver_run_passes(driver)) && emit(tool);
}

int main(int argc, char **argv) {
  Tool tool = {.driver = {.program = "autoshard-opt", .usage = usage}};
  const char *form = "mlir";
  const Flag flags[] = {
      {"-o", .value = &tool.output},
      {"--emit", .value = &form},
      {"--mlir-print-debuginfo", .on = &tool.print_locations},
      {NULL},
  };
  bool ok = driver_parse(&tool.driver, argc, argv, flags) &&
            (tool.driver.answered || (parse_emit(&tool, form) && compile(&tool)));
  return driver_finish(&tool.driver, ok);
}
