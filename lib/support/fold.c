#include "lib/support/fold.h"

#include "lib/support/map.h"
#include "lib/support/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DIGITS = 9, MAX_SETS = 8, MAX_PARTS = 12 };

static const char separators[] = ".#\n";
static const char digits[] = "0123456789";

void as_lines_add(AsLines *lines, const char *name, const char *body, AsArena *arena) {
  AsLine line = {name, body};
  *AS_PUSH(arena, &line.members) = lines->count;
  *AS_PUSH(arena, lines) = line;
}

// A piece of a name.
typedef struct {
  const char *start;
  int length;
} Piece;

typedef struct {
  Piece (*find)(const char *name, int index); // of length 0 if there is none
  void (*join)(AsText *text, Piece *pieces, int count);
  int rounds;
  int fewest; // lines that fold into one
  int width;  // of a folded name; 0 for no limit
} Method;

// Lines that agree in all but one piece.
typedef struct {
  AS_LIST(Piece) pieces; // the first lies in the name of the first line
  int length;            // of that name with the pieces listed in braces
  int place;             // 1 + that of the folded line
} Group;

static Piece find_number(const char *name, int index) {
  Piece run = {name, 0};
  for (int i = 0; i <= index; i++) {
    run.start += run.length;
    run.start += strcspn(run.start, digits);
    run.length = (int)strspn(run.start, digits);
  }
  // A range would lose leading zeros.
  if (run.length > MAX_DIGITS || (run.length > 1 && *run.start == '0'))
    run.length = 0;
  return run;
}

static Piece find_whole_number(const char *name, int index) {
  Piece run = find_number(name, index);
  bool whole = (run.start == name || strchr(separators, run.start[-1])) &&
               strchr(separators, run.start[run.length]);
  return (Piece){run.start, whole ? run.length : 0};
}

static long number_of(const Piece *piece) {
  return strtol(piece->start, NULL, 10);
}

static int compare_numbers(const void *a, const void *b) {
  return (number_of(a) > number_of(b)) - (number_of(a) < number_of(b));
}

static void join_numbers(AsText *text, Piece *pieces, int count) {
  qsort(pieces, (size_t)count, sizeof *pieces, compare_numbers);
  for (int first = 0, last = 0; first < count; first = ++last) {
    while (last + 1 < count && number_of(&pieces[last + 1]) <= number_of(&pieces[last]) + 1)
      last++;
    as_text_print(text, "%s%ld", first ? "," : "", number_of(&pieces[first]));
    if (number_of(&pieces[last]) > number_of(&pieces[first]))
      as_text_print(text, "..%ld", number_of(&pieces[last]));
  }
}

// Dots within braces belong to a range. A part that is folded already is left alone.
static Piece find_part(const char *name, int index) {
  Piece part = {name, 0};
  bool folded = false;
  for (int depth = 0; *name && (*name != '.' || depth > 0 || index > 0); name++) {
    depth += (*name == '{') - (*name == '}' && depth > 0);
    folded |= depth > 0;
    if (*name == '.' && depth == 0) {
      index--;
      part.start = name + 1;
      folded = false;
    }
  }
  part.length = index == 0 && !folded ? (int)(name - part.start) : 0;
  return part;
}

static void join_parts(AsText *text, Piece *pieces, int count) {
  for (int i = 0; i < count; i++)
    as_text_print(text, "%s%.*s", i ? "," : "", pieces[i].length, pieces[i].start);
}

static const char *fold_name(const char *name, Group *group, const Method *method, AsArena *arena) {
  Piece first = group->pieces.items[0];
  AsText text = {0};
  as_text_print(&text, "%.*s{", (int)(first.start - name), name);
  method->join(&text, group->pieces.items, group->pieces.count);
  const char *folded = as_arena_format(arena, "%s}%s", text.data, first.start + first.length);
  as_text_release(&text);
  return folded;
}

// By line, the group that it is in if piece `index` is left out, or NULL.
static Group **find_groups(const AsLines *lines, const Method *method, int index, AsArena *arena) {
  Group **groups = AS_NEW(arena, Group *, lines->count);
  AsMap open = {0};
  for (int i = 0; i < lines->count; i++) {
    const AsLine *line = &lines->items[i];
    Piece piece = method->find(line->name, index);
    if (piece.length == 0)
      continue;
    int before = (int)(piece.start - line->name);
    const char *key = as_arena_format(arena, "%d %.*s%s\t%s", before, before, line->name,
                                      piece.start + piece.length, line->body);
    AsMapEntry *entry = as_map_insert(&open, arena, key, strlen(key), NULL);
    Group *group = entry->pointer;
    if (group && (!method->width || group->length + piece.length + 1 <= method->width)) {
      group->length += piece.length + 1;
    } else {
      group = entry->pointer = AS_NEW(arena, Group, 1);
      group->length = (int)strlen(line->name) + 2;
    }
    *AS_PUSH(arena, &group->pieces) = piece;
    groups[i] = group;
  }
  return groups;
}

// Rounds go from the end of the names to their start, so inner lists fold before the blocks around
// them, and no round meets a brace before its piece.
static void fold(AsLines *lines, const Method *method, AsArena *arena) {
  for (int index = method->rounds - 1; index >= 0; index--) {
    AsArena scratch = {0};
    Group **groups = find_groups(lines, method, index, &scratch);
    int count = 0;
    for (int i = 0; i < lines->count; i++) {
      AsLine line = lines->items[i];
      Group *group = groups[i];
      if (group && group->place) {
        for (int m = 0; m < line.members.count; m++)
          *AS_PUSH(arena, &lines->items[group->place - 1].members) = line.members.items[m];
        continue;
      }
      if (group && group->pieces.count >= method->fewest) {
        line.name = fold_name(line.name, group, method, arena);
        group->place = count + 1;
      }
      lines->items[count++] = line;
    }
    lines->count = count;
    as_arena_release(&scratch);
  }
}

void as_lines_fold(AsLines *lines, AsArena *arena) {
  fold(lines, &(Method){find_whole_number, join_numbers, MAX_SETS, .fewest = 3}, arena);
}

void as_lines_fold_numbers(AsLines *lines, AsArena *arena) {
  fold(lines, &(Method){find_number, join_numbers, MAX_SETS, .fewest = 2}, arena);
}

void as_lines_fold_parts(AsLines *lines, int width, AsArena *arena) {
  fold(lines, &(Method){find_part, join_parts, MAX_PARTS, .fewest = 2, width}, arena);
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

// Reads "3", "3..7" or, as earlier plan files have it, "3-7". Returns what follows, or NULL.
static const char *read_range(const char *text, long *first, long *last) {
  text = read_number(text, first);
  *last = *first;
  int dash = !text ? 0 : *text == '-' ? 1 : strncmp(text, "..", 2) == 0 ? 2 : 0;
  return dash ? read_number(text + dash, last) : text;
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
