// What the tools that compile a model share: the command line, the input and the passes.
//
//   Driver driver = {.program = "tool", .usage = usage};
//   bool ok = driver_parse(&driver, argc, argv, flags) &&
//             (driver.answered || (driver_read(&driver) && driver_run_passes(&driver) && ...));
//   return driver_finish(&driver, ok);

#pragma once

#include "passes/analysis/pass.h"
#include "passes/pipeline/options.h"
#include "tools/common/files.h"

typedef AS_LIST(const char *) Strings;

// An option of one tool. It sets one of the three, or `on` and `value` if its value is optional.
typedef struct {
  const char *name;   // with its dashes
  bool *on;           // it takes no value
  const char **value; // the last value given
  Strings *values;    // every value given
} Flag;

typedef struct {
  const char *program, *usage; // the tool sets these, and zeroes the rest

  // Set by `driver_parse`.
  const char *input; // NULL if standard input is implied
  AsOptions options;
  Strings pipelines;  // pass names and textual pipelines, in order; none means every pass
  Strings files_read; // the input, and the files that options name
  bool quiet, allow_unregistered, print_before_all, print_after_all, timing;
  bool answered; // --help or --version has been printed, so there is nothing more to do

  // Set by `driver_read`.
  MlirContext context;
  MlirOperation module;
  AsHost host;

  AsArena arena;
  AsDiag diag;
  bool progress_shown;
} Driver;

// Reads the shared options and the tool's own `flags`, which end with a NULL name.
bool driver_parse(Driver *driver, int argc, char **argv, const Flag *flags)
    __attribute__((nonnull));
// Reads the input as `module`, and writes the options on it as settings.
bool driver_read(Driver *driver);
// The two halves of that. After the first, call `input_close`. The second drops an earlier module.
bool driver_open(Driver *driver, Input *input);
bool driver_load(Driver *driver, const Input *input);
// Runs the passes that the command line names on `module`.
bool driver_run_passes(Driver *driver);
// Refuses to write over one of `files_read`. Passes may add to those, so ask again after them.
bool driver_check_output(Driver *driver, const char *path);
// Records a misuse of the command line, and returns false.
bool driver_fail_usage(Driver *driver, const char *cause);
// Prints the messages, releases everything and returns the exit status.
int driver_finish(Driver *driver, bool ok);
