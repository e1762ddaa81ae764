#include "test/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
  Fuzz fuzz = {.data = (const char *)data, .bytes = bytes};
  fuzz.rest = as_arena_string(&fuzz.arena, fuzz.data, bytes);
  fuzz_run(&fuzz);
  as_diag_release(&fuzz.diag);
  as_arena_release(&fuzz.arena);
  return 0;
}

// Each line is a copy, so that AddressSanitizer sees a read past its end.
const char *fuzz_line(Fuzz *fuzz) {
  const char *line = fuzz->rest ? strsep(&fuzz->rest, "\n") : "";
  return as_arena_string(&fuzz->arena, line, strlen(line));
}

bool fuzz_accepted(Fuzz *fuzz, bool accepted) {
  int errors = 0;
  for (int i = 0; i < fuzz->diag.messages.count; i++) {
    FUZZ_CHECK(strlen(fuzz->diag.messages.items[i].text) > 0);
    errors += fuzz->diag.messages.items[i].severity == AS_ERROR;
  }
  if (accepted && errors > 0)
    as_diag_flush(&fuzz->diag, "fuzz", stderr);
  FUZZ_CHECK(accepted == (errors == 0));
  FUZZ_CHECK(accepted == (fuzz->diag.status == AS_OK));
  fuzz->diag.messages.count = 0;
  fuzz->diag.status = AS_OK;
  return accepted;
}

void fuzz_fail(const char *property, const char *file, int line) {
  fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, property);
  abort();
}
