// Options by name, as the command line, the C API and the plugin take them. Each becomes a setting
// of the module.

#pragma once

#include "lib/support/diag.h"
#include "passes/pipeline/stages.h"

#include <mlir-c/IR.h>

#define AS_BLANKS " \t\r\n"

// Zeroed, it has no options.
typedef struct {
  AsArena arena;
  AS_LIST(struct AsOptionValue) values; // in the order given
  AS_LIST(const char *) files;          // that the values were read from
} AsOptions;

// The name of an option, as "memory-limit"; NULL past the last.
const char *as_option_name(int index);
// Whether the option needs no value but "" or "true".
bool as_option_is_switch(const char *name);

// Checks the value, and reads the file if it names one. Fails with AS_BAD_USAGE for an unknown name
// or a malformed value, and with AS_BAD_INPUT for a bad file.
bool as_options_set(AsOptions *options, const char *name, const char *value, AsDiag *diag);
// Warns of each value that a later one replaces. A caller that sets options one by one may mean
// that, but a list that somebody typed does not.
void as_options_warn_replaced(const AsOptions *options, AsDiag *diag);
// The same warning for one option of a tool's own, unless the two values are the same.
void as_option_warn_replaced(const char *flag, const char *earlier, const char *later,
                             AsDiag *diag);
// Sets each option of a pass in a textual pipeline: "mesh=dp=2,tp=2 place='w=S(0), R'".
bool as_options_parse(AsOptions *options, const char *arguments, AsDiag *diag);
// Adds a rules document that holds one rule.
bool as_options_add_rule(AsOptions *options, const char *op_name, const char *rule, AsDiag *diag);
// Writes the settings that `stage` or a later one reads on the module, over any that it has.
// Messages name `place`.
bool as_options_apply(const AsOptions *options, MlirOperation module, AsStage stage,
                      const char *place, AsDiag *diag);
void as_options_release(AsOptions *options);

// The first of `separators` that is outside brackets and quotes, or `end`.
const char *as_options_find_separator(const char *start, const char *end, const char *separators);
