#include "lib/support/fold.h"

#include "lib/support/map.h"
#include "lib/support/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { FEWEST_FOLDED = 3, MAX_DIGITS = 9, MAX_SETS = 8 };

static const char separators[] = ".#\n";
static const char digits[] = "0123456789";

void as_lines_add(AsLines *lines, const char *name, const char *body, AsArena *arena) {
  AsLine line = {name, body};
  *AS_PUSH(arena, &line.members) = lines->count;
  *AS_PUSH(arena, lines) = line;
}

// The length of the number at `text`, or 0 if it would not be written back the same.
static size_t number_length(const char *text) {
  size_t length = strspn(text, digits);
  return length > MAX_DIGITS || (length > 1 && *text == '0') ? 0 : length;
}

// The number that has `skipped` numbers or sets after it, or NULL.
static const char *find_number(const char *name, int skipped) {
  for (size_t at = strlen(name); at-- > 0;) {
    const char *part = name + at;
    if (at > 0 && !strchr(separators, part[-1]))
      continue;
    size_t length = number_length(part);
    if ((*part == '{' || (length > 0 && length == strcspn(part, separators))) && skipped-- == 0)
      return part;
  }
  return NULL;
}

typedef struct {
  AS_LIST(long) numbers;
  int place; // 1 + that of the folded line
} Group;

static int compare_numbers(const void *a, const void *b) {
  return (int)(*(const long *)a - *(const long *)b);
}

static const char *fold_name(const char *name, const char *number, Group *group, AsArena *arena) {
  long *numbers = group->numbers.items;
  qsort(numbers, (size_t)group->numbers.count, sizeof *numbers, compare_numbers);
  AsText text = {0};
  as_text_append(&text, name, (size_t)(number - name));
  for (int first = 0, last = 0; first < group->numbers.count; first = ++last) {
    while (last + 1 < group->numbers.count && numbers[last + 1] <= numbers[last] + 1)
      last++;
    as_text_print(&text, "%c%ld", first ? ',' : '{', numbers[first]);
    if (numbers[last] > numbers[first])
      as_text_print(&text, "-%ld", numbers[last]);
  }
  const char *folded = as_arena_format(arena, "%s}%s", text.data, number + number_length(number));
  as_text_release(&text);
  return folded;
}

// Returns whether any name has such a number.
static bool fold_once(AsLines *lines, int skipped, AsArena *arena) {
  AsMap groups = {0};
  Group **of_lines = AS_NEW(arena, Group *, lines->count);
  for (int i = 0; i < lines->count; i++) {
    const char *name = lines->items[i].name, *number = find_number(name, skipped);
    if (!number)
      continue;
    const char *key = as_arena_format(arena, "%.*s\t%s\t%s", (int)(number - name), name,
                                      number + number_length(number), lines->items[i].body);
    AsMapEntry *entry = as_map_insert(&groups, arena, key, strlen(key), NULL);
    if (!entry->pointer)
      entry->pointer = AS_NEW(arena, Group, 1);
    of_lines[i] = entry->pointer;
    *AS_PUSH(arena, &of_lines[i]->numbers) = strtol(number, NULL, 10);
  }
  int count = 0;
  for (int i = 0; i < lines->count; i++) {
    AsLine line = lines->items[i];
    Group *group = of_lines[i];
    if (group && group->place) {
      for (int m = 0; m < line.members.count; m++)
        *AS_PUSH(arena, &lines->items[group->place - 1].members) = line.members.items[m];
      continue;
    }
    if (group && group->numbers.count >= FEWEST_FOLDED) {
      line.name = fold_name(line.name, find_number(line.name, skipped), group, arena);
      group->place = count + 1;
    }
    lines->items[count++] = line;
  }
  lines->count = count;
  return groups.count > 0;
}

void as_lines_fold(AsLines *lines, AsArena *arena) {
  int skipped = 0;
  while (skipped < MAX_SETS && fold_once(lines, skipped, arena))
    skipped++;
}

const char *as_fold_glob(const char *folded, AsArena *arena) {
  char *glob = AS_NEW(arena, char, strlen(folded) + 1), *next = glob;
  for (const char *at = folded; *at; at++) {
    *next++ = (char)(*at == '{' ? '*' : *at);
    at = *at == '{' ? strchr(at, '}') : at;
  }
  return as_name_unescape(glob, arena);
}

static const char *read_number(const char *text, long *number) {
  text += strspn(text, " ");
  size_t length = strspn(text, digits);
  *number = strtol(text, NULL, 10);
  return length > 0 && length <= MAX_DIGITS ? text + length + strspn(text + length, " ") : NULL;
}

// Reads "3" or "3-7". Returns what follows, or NULL.
static const char *read_range(const char *text, long *first, long *last) {
  text = read_number(text, first);
  *last = *first;
  return text && *text == '-' ? read_number(text + 1, last) : text;
}

bool as_fold_is_valid(const char *folded) {
  int sets = 0;
  for (const char *at = strchr(folded, '{'); at; at = strchr(at, '{')) {
    long first, last = -1;
    do {
      long before = last;
      at = read_range(at + 1, &first, &last);
      if (!at || first <= before || last < first)
        return false;
    } while (*at == ',');
    if (*at != '}' || ++sets > MAX_SETS)
      return false;
  }
  return true;
}

bool as_fold_expand(const char *folded, bool (*visit)(void *context, const char *name),
                    void *context, AsArena *arena) {
  const char *set = strchr(folded, '{');
  if (!set)
    return visit(context, folded);
  const char *rest = strchr(set, '}') + 1;
  size_t room = strlen(folded) + 1; // no number is longer than its set
  char *name = AS_NEW(arena, char, room);
  for (const char *at = set; at && *at != '}';) {
    long first, last;
    at = read_range(at + 1, &first, &last);
    for (long number = first; number <= last; number++) {
      snprintf(name, room, "%.*s%ld%s", (int)(set - folded), folded, number, rest);
      if (!as_fold_expand(name, visit, context, arena))
        return false;
    }
  }
  return true;
}

// The bytes of the UTF-8 character at `text` if it is past ASCII and XML can hold it; else 0.
static int wide_character_bytes(const unsigned char *text) {
  static const unsigned least[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
  int bytes = *text >= 0xf8 ? 0 : *text >= 0xf0 ? 4 : *text >= 0xe0 ? 3 : *text >= 0xc0 ? 2 : 0;
  unsigned code = *text & (0x7fU >> bytes);
  for (int i = 1; i < bytes; i++) {
    if ((text[i] & 0xc0) != 0x80)
      return 0;
    code = code << 6 | (text[i] & 0x3f);
  }
  bool excluded = (code >= 0xd800 && code <= 0xdfff) || code == 0xfffe || code == 0xffff;
  return code < least[bytes] || code > 0x10ffff || excluded ? 0 : bytes;
}

const char *as_name_escape(const char *name, const char *kept, AsArena *arena) {
  AsText text = {0};
  for (const char *at = name; *at;) {
    bool plain = (*at >= ' ' && *at <= '~' && *at != '\\' && *at != '{') || strchr(kept, *at);
    int bytes = plain ? 1 : wide_character_bytes((const unsigned char *)at);
    if (bytes)
      as_text_append(&text, at, (size_t)bytes);
    else
      as_text_print(&text, "\\x%02x", (unsigned char)*at);
    at += AS_MAX(bytes, 1);
  }
  const char *escaped = text.data ? as_arena_string(arena, text.data, text.length) : "";
  as_text_release(&text);
  return escaped;
}

const char *as_name_unescape(const char *name, AsArena *arena) {
  char *plain = AS_NEW(arena, char, strlen(name) + 1), *next = plain;
  for (const char *at = name; *at; at++) {
    bool is_escape = at[0] == '\\' && at[1] == 'x' && isxdigit((unsigned char)at[2]) &&
                     isxdigit((unsigned char)at[3]);
    *next++ = (char)(is_escape ? strtol((char[]){at[2], at[3], 0}, NULL, 16) : *at);
    at += is_escape ? 3 : 0;
  }
  return plain;
}
