// What the fuzz targets share. A target is one file that defines `fuzz_run`. It is linked with
// libFuzzer by scripts/fuzz, and otherwise with replay.c, which runs the inputs that are kept.

#pragma once

#include "lib/support/diag.h"

#include <stdint.h>

// One input, and what lives as long as it does.
typedef struct {
  const char *data; // not terminated
  size_t bytes;
  char *rest; // a terminated copy, of which `fuzz_line` takes the start; NULL once it is used up
  AsArena arena;
  AsDiag diag;
} Fuzz;

void fuzz_run(Fuzz *fuzz);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);

// Takes the next line of the input. Past the last one, lines are empty.
const char *fuzz_line(Fuzz *fuzz);

// Returns `accepted`, after checking that a refusal has a message and that nothing else has one.
bool fuzz_accepted(Fuzz *fuzz, bool accepted);

#define FUZZ_CHECK(property) ((property) ? (void)0 : fuzz_fail(#property, __FILE__, __LINE__))
_Noreturn void fuzz_fail(const char *property, const char *file, int line);
