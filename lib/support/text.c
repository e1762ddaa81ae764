#include "lib/support/text.h"

#include "lib/support/units.h"

#include <libxml/xmlstring.h>
#include <stdlib.h>
#include <string.h>

static char *reserve(AsText *text, size_t length) {
  if (text->length + length >= text->capacity) {
    text->capacity = 2 * (text->length + length) + 256;
    char *larger = realloc(text->data, text->capacity);
    if (!larger)
      abort();
    text->data = larger;
  }
  return text->data + text->length;
}

void as_text_append(AsText *text, const char *data, size_t length) {
  char *end = reserve(text, length);
  if (length)
    memcpy(end, data, length);
  end[length] = '\0';
  text->length += length;
}

void as_text_put(AsText *text, const char *string) {
  as_text_append(text, string, strlen(string));
}

void as_text_print(AsText *text, const char *format, ...) {
  for (size_t room = 128;;) {
    va_list args;
    va_start(args, format);
    int length = vsnprintf(reserve(text, room), room + 1, format, args);
    va_end(args);
    if (length < 0)
      return;
    if ((size_t)length <= room) {
      text->length += (size_t)length;
      return;
    }
    room = (size_t)length;
  }
}

void as_text_quote(AsText *text, const char *data, size_t length) {
  as_text_put(text, "\"");
  for (size_t i = 0; i < length;) {
    int bytes = (int)AS_MIN(length - i, 4);
    int code = xmlGetUTF8Char((const unsigned char *)data + i, &bytes);
    if (code < 0 || code > 0x10ffff) {
      code = 0xfffd;
      bytes = 1;
    }
    if (code == '"' || code == '\\')
      as_text_print(text, "\\%c", code);
    else if ((code >= ' ' && code <= '~' && bytes == 1) || code > 0xffff)
      as_text_append(text, data + i, (size_t)bytes);
    else
      as_text_print(text, "\\u%04x", code);
    i += (size_t)bytes;
  }
  as_text_put(text, "\"");
}

void as_text_real(AsText *text, double value) {
  AsArena arena = {0};
  const char *digits = as_number_format(value, &arena);
  as_text_put(text, digits);
  if (!strpbrk(digits, ".e"))
    as_text_put(text, ".0");
  as_arena_release(&arena);
}

void as_text_release(AsText *text) {
  free(text->data);
  *text = (AsText){0};
}
