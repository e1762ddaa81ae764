// What the tools that compile a model share: the command line, the input and the passes.
//
//   Driver driver = {.program = "tool", .usage = usage};
//   bool ok = driver_parse(&driver, argc, argv, flags) &&
//             (driver.answered || (driver_read(&driver) && driver_run_passes(&driver) && ...));
//   return driver_finish(&driver, ok);

#pragma once

#include "passes/options.h"
#include "passes/settings.h"

typedef AS_LIST(const char *) Strings;

// An option of one tool. It sets one of the three.
typedef struct {
  const char *name;   // with its dashes
  bool *on;           // it takes no value
  const char **value; // the last value given
  Strings *values;    // every value given
} Flag;

typedef struct {
  const char *program, *usage; // the tool sets these, and zeroes the rest

  // Set by `driver_parse`.
  const char *input;
  AsOptions options;
  Strings pipelines; // pass names and textual pipelines, in order; none means every pass
  bool quiet, print_after_all, timing;
  bool answered; // --help or --version has been printed, so there is nothing more to do

  // Set by `driver_read`.
  MlirContext context;
  MlirOperation module;
  AsHost host;

  AsDiag diag;
  const char *input_name, *alias; // of an input that is not a regular file
  bool progress_shown;
} Driver;

// Reads the shared options and the tool's own `flags`, which end with a NULL name.
bool driver_parse(Driver *driver, int argc, char **argv, const Flag *flags);
// Reads the input as `module`, and writes the options on it as settings.
bool driver_read(Driver *driver);
// Runs the passes that the command line names on `module`.
bool driver_run_passes(Driver *driver);
// Prints the messages, releases everything and returns the exit status.
int driver_finish(Driver *driver, bool ok);
