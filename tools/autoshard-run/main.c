// autoshard-run: shards a model, compiles it to native code and runs it under mpirun.

#include "tools/autoshard-run/command.h"
#include "tools/common/driver.h"
#include "tools/common/source.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "usage: mpirun -n 4 autoshard-run MODEL.mlir --mesh x=4 [--verify] [options]\n"
    "\n"
    "Shards a model in linalg, compiles it to native code and runs it on every rank. It takes\n"
    "autoshard-opt's options for planning, and these:\n"
    "\n"
    "  --verify                 compare with the unsharded function; exit 0 only if they agree\n"
    "  --plans N                also verify the random plans 1 to N\n"
    "  --reference FILE         the unsharded function, if MODEL is a per-rank program already\n"
    "  --input [NAME=]FILE.npy  repeatable; a whole argument, in order or by name (arg0, ...)\n"
    "  --output [NAME=]FILE.npy repeatable, or -o; a whole result (out0, ...)\n"
    "  --run-sizes GLOB=5x9,... repeatable; shapes to run at, if sizes vary\n"
    "  --seed N                 of the arguments that have no file; the default is 0\n"
    "  --repeat N               run N times, and print the shortest time\n"
    "  --static-shapes          give each rank its own program, as --rank does\n"
    "  --opt-level N            of LLVM, 0 to 3; the default is 2, or 0 for a small model\n"
    "  --quiet                  print no line for each plan\n"
    "\n"
    "Examples:\n"
    "  mpirun -n 4 autoshard-run mlp.mlir --mesh x=2,y=2 --verify --plans 10\n"
    "  mpirun -n 2 autoshard-run mlp.mlir --mesh x=2 --input x.npy --input w.npy -o y.npy\n"
    "\n"
    "Exit status: 0 done, 1 bad input or wrong results, 2 bad usage, 3 no plan fits.\n";

typedef struct {
  Driver driver;
  AsCommand command;
  Strings inputs, outputs;
  const char *reference, *plans, *repeats, *seed, *opt_level;
} Tool;

static bool parse_count(Tool *tool, const char *option, const char *text, int64_t least,
                        int64_t most, int64_t *count) {
  if (!text)
    return true;
  char *end;
  errno = 0;
  *count = strtoll(text, &end, 10);
  if (end != text && !*end && errno == 0 && *count >= least && *count <= most)
    return true;
  tool->driver.diag.status = AS_BAD_USAGE;
  return as_diag_error(&tool->driver.diag, option,
                       "expected a whole number from %" PRId64 " to %" PRId64 ", not '%s'", least,
                       most, text);
}

static bool check_options(Tool *tool) {
  AsCommand *command = &tool->command;
  if (!command->verify && (tool->plans || tool->reference))
    return driver_fail_usage(&tool->driver, "--plans and --reference go with --verify");
  if (command->run_sizes.count > 1 && tool->inputs.count + tool->outputs.count > 0)
    return driver_fail_usage(&tool->driver, "files go with one run, so give --run-sizes once");
  return parse_count(tool, "--plans", tool->plans, 0, INT32_MAX, &command->plans) &&
         parse_count(tool, "--repeat", tool->repeats, 1, INT32_MAX, &command->repeats) &&
         parse_count(tool, "--seed", tool->seed, 0, INT64_MAX, &command->seed) &&
         parse_count(tool, "--opt-level", tool->opt_level, 0, 3, &command->opt_level);
}

static bool parse(Tool *tool, int argc, char **argv) {
  const Flag flags[] = {
      {"--verify", .on = &tool->command.verify},
      {"--plans", .value = &tool->plans},
      {"--reference", .value = &tool->reference},
      {"--input", .values = &tool->inputs},
      {"--output", .values = &tool->outputs},
      {"-o", .values = &tool->outputs},
      {"--run-sizes", .values = &tool->command.run_sizes},
      {"--seed", .value = &tool->seed},
      {"--repeat", .value = &tool->repeats},
      {"--static-shapes", .on = &tool->command.static_shapes},
      {"--opt-level", .value = &tool->opt_level},
      {NULL},
  };
  return driver_parse(&tool->driver, argc, argv, flags) &&
         (tool->driver.answered || check_options(tool));
}

// Only rank 0 reads the model, so it can come from standard input.
static bool read_modules(Tool *tool) {
  Driver *driver = &tool->driver;
  static const char nothing[] = "module {}";
  if (tool->command.world.rank != 0)
    return driver_load(driver, &(Input){"<nothing>", nothing, strlen(nothing)});
  if (!driver_read(driver))
    return false;
  if (!tool->reference)
    return true;
  Input input;
  if (input_open(&input, tool->reference, &driver->diag))
    tool->command.reference = source_read(&input, driver->context, &driver->diag);
  input_close(&input);
  return !mlirOperationIsNull(tool->command.reference);
}

static bool run_passes(void *context, MlirOperation module, AsCommandStage stage) {
  Driver *driver = context;
  MlirOperation model = driver->module;
  Strings named = driver->pipelines;
  const char *planning[] = {"autoshard-tag,autoshard-propagate"};
  driver->module = module;
  if (stage == AS_COMMAND_FINISH)
    driver->pipelines = (Strings){0};
  else if (named.count == 0)
    driver->pipelines = (Strings){planning, AS_COUNT(planning)};
  bool ok = driver_run_passes(driver);
  driver->module = model;
  driver->pipelines = named;
  return ok;
}

static bool run(Tool *tool) {
  Driver *driver = &tool->driver;
  AsCommand *command = &tool->command;
  command->host = &driver->host;
  command->model = driver->module;
  command->run_passes = run_passes;
  command->context = driver;
  command->inputs = tool->inputs.items;
  command->input_count = tool->inputs.count;
  command->outputs = tool->outputs.items;
  command->output_count = tool->outputs.count;
  command->files_read = &driver->files_read;
  if (tool->reference)
    *AS_PUSH(&driver->arena, &driver->files_read) = tool->reference;
  command->log = driver->quiet ? NULL : stdout;
  return as_command_run(command);
}

int main(int argc, char **argv) {
  Tool tool = {{.program = "autoshard-run", .usage = usage}, {.repeats = 1, .opt_level = -1}};
  Driver *driver = &tool.driver;
  bool ok = parse(&tool, argc, argv);
  if (driver->answered)
    return driver_finish(driver, ok);

  const AsWorld *world = &tool.command.world;
  tool.command.world = as_world_join();
  ok = as_world_agree(world, ok, &driver->diag) &&
       as_world_agree(world, read_modules(&tool), &driver->diag) && run(&tool);
  if (!mlirOperationIsNull(tool.command.reference))
    mlirOperationDestroy(tool.command.reference);
  int status = driver_finish(driver, ok);
  as_world_leave();
  return status;
}
