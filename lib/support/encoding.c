#include "lib/support/encoding.h"

#include <iconv.h>
#include <stdint.h>
#include <string.h>

typedef struct {
  const char *name, *mark;
  size_t mark_bytes;
  const char *zeros; // which of the first four bytes are zero, when the text begins with ASCII
} Encoding;

// The mark of UTF-32LE begins with that of UTF-16LE, so it comes first.
static const Encoding encodings[] = {
    {"UTF-8", "\xEF\xBB\xBF", 3, ""},        {"UTF-32LE", "\xFF\xFE\0\0", 4, "x000"},
    {"UTF-32BE", "\0\0\xFE\xFF", 4, "000x"}, {"UTF-16LE", "\xFF\xFE", 2, "x0x0"},
    {"UTF-16BE", "\xFE\xFF", 2, "0x0x"},
};

// Finds the encoding, and skips its mark. Returns NULL for plain bytes.
static const Encoding *detect(const char **data, size_t *bytes) {
  char zeros[] = "xxxx";
  for (size_t i = 0; i < 4 && i < *bytes; i++)
    zeros[i] = (*data)[i] ? 'x' : '0';
  for (const Encoding *each = encodings; each < encodings + AS_COUNT(encodings); each++) {
    if (*bytes >= each->mark_bytes && memcmp(*data, each->mark, each->mark_bytes) == 0) {
      *data += each->mark_bytes;
      *bytes -= each->mark_bytes;
      return each;
    }
    if (strcmp(zeros, each->zeros) == 0)
      return each;
  }
  return NULL;
}

bool as_encoding_normalize(const char **data, size_t *bytes, const char *place, AsArena *arena,
                           AsDiag *diag) {
  const char *start = *data;
  const Encoding *encoding = detect(data, bytes);
  if (!encoding || encoding == encodings)
    return true;
  iconv_t converter = iconv_open("UTF-8", encoding->name);
  if ((intptr_t)converter == -1)
    return as_diag_error(diag, place, "this system cannot read %s; save it as UTF-8",
                         encoding->name);
  size_t room = *bytes / 2 * 3; // two bytes become at most three
  char *result = as_arena_alloc(arena, room + 1, 1), *out = result, *in = (char *)*data;
  bool ok = iconv(converter, &in, bytes, &out, &room) != (size_t)-1;
  iconv_close(converter);
  *data = result;
  *bytes = (size_t)(out - result);
  return ok || as_diag_error(diag, place, "it begins as %s text, but is not at byte %td",
                             encoding->name, in - start);
}
