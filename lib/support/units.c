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

// The HTML report puts a no-break space before a unit.
static const char *skip_blanks(const char *text) {
  text += strspn(text, " \t");
  return strncmp(text, "\u00a0", 2) == 0 ? text + 2 : text;
}

// Whether all of `text` is the word, in any letter case, or else its plural.
static bool is_word(const char *text, const char *word, bool has_plural) {
  size_t length = strlen(word);
  if (strncasecmp(text, word, length) != 0)
    return false;
  text += length;
  return !*skip_blanks(text + (has_plural && (*text == 's' || *text == 'S')));
}

static bool take_letter(const char **text, char lower) {
  bool found = **text == lower || **text == lower - 'a' + 'A';
  *text += found;
  return found;
}

// Returns the bytes in the unit that is all of `text`, or 0.
static int64_t read_unit(const char *text) {
  static const char prefixes[] = "kmgtpe";
  if (is_word(text, "byte", true))
    return 1;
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
  uint64_t part = 0;
  while (digits--)
    part = (part + (uint64_t)(fraction[digits] - '0') * (uint64_t)unit) / 10;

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

bool as_seconds_parse(const char *text, double *seconds) {
  static const struct {
    const char *word;
    double seconds;
    bool has_plural;
  } units[] = {{"", 1},
               {"s", 1},
               {"sec", 1, true},
               {"second", 1, true},
               {"ms", 1e-3},
               {"us", 1e-6},
               {"\u00b5s", 1e-6},
               {"ns", 1e-9},
               {"m", 60},
               {"min", 60, true},
               {"minute", 60, true},
               {"h", 3600},
               {"hour", 3600, true}};
  double count;
  const char *unit = as_number_parse(text, &count);
  for (int i = 0; unit && i < AS_COUNT(units); i++)
    if (is_word(skip_blanks(unit), units[i].word, units[i].has_plural)) {
      *seconds = count * units[i].seconds;
      return *seconds > 0 && isfinite(*seconds);
    }
  return false;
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
