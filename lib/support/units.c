// Reads and writes sizes and numbers. Sizes use integer arithmetic, so that every byte count is
// exact. Other numbers go through the C library, with the thread switched to the "C" locale.

#include "lib/support/units.h"

#include "lib/support/c_locale.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

static const char *skip_blanks(const char *text) {
  return text + strspn(text, " \t");
}

static bool take_letter(const char **text, char lower) {
  bool found = **text == lower || **text == lower - 'a' + 'A';
  *text += found;
  return found;
}

// Returns the bytes in the unit that is all of `text`, or 0.
static int64_t read_unit(const char *text) {
  static const char prefixes[] = "kmgtp";
  int power = 0;
  for (int i = 0; prefixes[i] && !power; i++)
    power = take_letter(&text, prefixes[i]) ? i + 1 : 0;
  bool has_i = power && take_letter(&text, 'i');
  bool has_b = take_letter(&text, 'b');
  int64_t unit = 1;
  while (power--)
    unit *= has_b && !has_i ? 1000 : 1024;
  return *skip_blanks(text) ? 0 : unit;
}

bool as_bytes_parse(const char *text, int64_t *bytes) {
  int64_t total = 0;
  for (text = skip_blanks(text); is_digit(*text); text++)
    if (__builtin_mul_overflow(total, 10, &total) ||
        __builtin_add_overflow(total, *text - '0', &total))
      return false;

  const char *fraction = text + (*text == '.');
  size_t digits = strspn(fraction, "0123456789");
  int64_t unit = read_unit(skip_blanks(fraction + digits));
  if (!unit || (unit == 1 && strspn(fraction, "0") < digits))
    return false;
  int64_t part = 0;
  while (digits--)
    part = (part + (fraction[digits] - '0') * unit) / 10;

  if (__builtin_mul_overflow(total, unit, &total) || __builtin_add_overflow(total, part, &total) ||
      total == 0)
    return false;
  *bytes = total;
  return true;
}

const char *as_bytes_format(int64_t bytes, AsArena *arena) {
  static const char *const units[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  if (bytes > -1024 && bytes < 1024)
    return as_arena_format(arena, "%d B", (int)bytes);
  double size = fabs((double)bytes) / 1024;
  int unit = 0;
  for (; unit + 1 < AS_COUNT(units) && lround(size * 10) >= 10240; unit++)
    size /= 1024;
  long tenths = lround(size * 10);
  return as_arena_format(arena, "%s%ld.%ld %s", bytes < 0 ? "-" : "", tenths / 10, tenths % 10,
                         units[unit]);
}

const char *as_number_parse(const char *text, double *value) {
  locale_t previous = as_locale_enter();
  char *end;
  *value = strtod(text, &end);
  as_locale_leave(previous);
  return end != text && isfinite(*value) ? end : NULL;
}

const char *as_number_format(double value, AsArena *arena) {
  locale_t previous = as_locale_enter();
  char text[32];
  for (int digits = 15; digits <= 17; digits++) {
    snprintf(text, sizeof text, "%.*g", digits, value);
    if (strtod(text, NULL) == value)
      break;
  }
  as_locale_leave(previous);
  return as_arena_string(arena, text, strlen(text));
}
