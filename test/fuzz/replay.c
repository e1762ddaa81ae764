// Runs a fuzz target once on each file named, for compilers that have no libFuzzer.

#include "lib/support/text.h"
#include "test/fuzz/fuzz.h"

static void replay(const char *path) {
  fprintf(stderr, "%s\n", path);
  FILE *stream = fopen(path, "rb");
  FUZZ_CHECK(stream != NULL);
  AsText text = {0};
  char chunk[4096];
  size_t bytes;
  do {
    bytes = fread(chunk, 1, sizeof chunk, stream);
    as_text_append(&text, chunk, bytes);
  } while (bytes == sizeof chunk);
  FUZZ_CHECK(!ferror(stream));
  fclose(stream);
  LLVMFuzzerTestOneInput((const uint8_t *)text.data, text.length);
  as_text_release(&text);
}

int main(int argc, char **argv) {
  FUZZ_CHECK(argc > 1);
  for (int i = 1; i < argc; i++)
    replay(argv[i]);
  return 0;
}
