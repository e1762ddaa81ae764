#include "passes/emit/report/terminal.h"

#include "lib/support/text.h"

#include <string.h>

static const struct {
  int first, last;
} unshown[] = {
    {0, 0x1f},        {0x7f, 0x9f},     {0x61c, 0x61c},   {0x200e, 0x200f},
    {0x2028, 0x202e}, {0x2066, 0x2069}, {0xd800, 0xdfff},
};

static bool is_continuation(char byte) {
  return (byte & 0xc0) == 0x80;
}

// The bytes of the character at `text`, or 0 if it must not be shown.
static int shown_bytes(const char *text) {
  static const int least_codes[] = {0, 0, 0x80, 0x800, 0x10000};
  int code = (unsigned char)*text;
  int bytes = code < 0x80 ? 1 : code < 0xe0 ? 2 : code < 0xf0 ? 3 : 4;
  if (is_continuation(*text) || code >= 0xf8)
    return 0;
  code &= bytes == 1 ? 0x7f : 0x7f >> bytes;
  for (int i = 1; i < bytes; i++) {
    if (!is_continuation(text[i]))
      return 0;
    code = code << 6 | (text[i] & 0x3f);
  }
  for (int i = 0; i < AS_COUNT(unshown); i++)
    if (unshown[i].first <= code && code <= unshown[i].last)
      return 0;
  return code >= least_codes[bytes] && code <= 0x10ffff ? bytes : 0;
}

static int count_characters(const char *text) {
  int width = 0;
  for (; *text; text++)
    width += !is_continuation(*text);
  return width;
}

static const char *skip_characters(const char *text, int count) {
  while (*text && (count > 0 || is_continuation(*text)))
    count -= !is_continuation(*text++);
  return text;
}

const char *as_terminal_text(const char *text, int width, AsArena *arena) {
  AsText safe = {0};
  as_text_put(&safe, "");
  while (*text) {
    int bytes = shown_bytes(text);
    if (bytes)
      as_text_append(&safe, text, (size_t)bytes);
    else
      as_text_print(&safe, "\\x%02x", (unsigned char)*text);
    text += AS_MAX(bytes, 1);
  }
  int excess = count_characters(safe.data) - width;
  const char *cut = skip_characters(safe.data, (width - 3) / 2);
  const char *result = excess <= 0 ? as_arena_string(arena, safe.data, safe.length)
                                   : as_arena_format(arena, "%.*s...%s", (int)(cut - safe.data),
                                                     safe.data, skip_characters(cut, excess + 3));
  as_text_release(&safe);
  return result;
}
