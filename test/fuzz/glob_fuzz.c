// The input is three lines: a glob, a name, and the optimizers that the glob might be given.

#include "lib/cost/optimizer.h"
#include "lib/sharding/shape.h"
#include "lib/support/glob.h"
#include "test/fuzz/fuzz.h"

enum { LONGEST_MEASURED = 255 }; // by as_glob_distance

// Tracks which prefixes of the name match so far, which shares nothing with the real matcher.
static bool matches(const char *glob, const char *name, AsArena *arena) {
  size_t length = strlen(name);
  bool *reached = AS_NEW(arena, bool, length + 1);
  reached[0] = true;
  for (; *glob; glob++) {
    if (*glob == '*') {
      for (size_t i = 1; i <= length; i++)
        reached[i] |= reached[i - 1];
    } else {
      for (size_t i = length; i > 0; i--)
        reached[i] = reached[i - 1] && name[i - 1] == *glob;
      reached[0] = false;
    }
  }
  return reached[length];
}

// The state of the largest parameter allowed must leave room to add many of them up.
static void check_optimizers(Fuzz *fuzz, const char *text) {
  AsOptimizers optimizers;
  if (!fuzz_accepted(fuzz, as_optimizers_parse(&optimizers, text, "--optimizer", &fuzz->diag)))
    return;
  const int64_t sizes[] = {2, AS_MAX_TENSOR_BYTES / 4};
  int64_t bytes = as_optimizers_state_bytes(&optimizers, AS_BF16, AS_COUNT(sizes), sizes);
  FUZZ_CHECK(bytes >= 0 && bytes <= 256 * AS_MAX_TENSOR_BYTES);
}

void fuzz_run(Fuzz *fuzz) {
  const char *glob = fuzz_line(fuzz), *name = fuzz_line(fuzz);
  bool match = as_glob_match(glob, name);
  // Sets and escapes can only add to what a glob matches.
  bool is_plain = !strpbrk(glob, "{\\"), plain_match = matches(glob, name, &fuzz->arena);
  FUZZ_CHECK(is_plain ? match == plain_match : match || !plain_match);
  FUZZ_CHECK(as_glob_match(name, name));

  size_t longer = AS_MAX(strlen(glob), strlen(name));
  int distance = as_glob_distance(glob, name);
  FUZZ_CHECK(distance >= 0 && (size_t)distance <= longer);
  FUZZ_CHECK(!is_plain || longer > LONGEST_MEASURED || match == (distance == 0));
  check_optimizers(fuzz, fuzz_line(fuzz));
}
