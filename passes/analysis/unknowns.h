// What a prediction cannot know: the trips of some loops, and the sizes of some values.

#pragma once

#include "passes/analysis/function.h"

// On a per-rank function: the counts below, if they are not 0.
#define AS_ATTR_ASSUMED_LOOPS "autoshard.assumed_loops"
#define AS_ATTR_UNSIZED_VALUES "autoshard.unsized_values"

typedef struct {
  int assumed_loops, unsized_values;
} AsUnknowns;

void as_function_warn_of_unknowns(AsPass *pass, const AsFunction *function);
void as_function_note_unknowns(const AsFunction *function, AsArena *arena);
AsUnknowns as_function_read_unknowns(MlirOperation function);
