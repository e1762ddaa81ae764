// One round picks a stretch of each name, and merges the rows that agree on all the rest. Rounds
// go from the end of the names to their start, so inner lists fold before the blocks around them.

#include "passes/emit/report/fold.h"

#include "lib/support/map.h"
#include "lib/support/text.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_ROUNDS = 12, MAX_DIGITS = 9 };
static const char digits[] = "0123456789";

typedef struct {
  const char *start;
  int length;
} Stretch;

typedef struct {
  AsFoldRow row;
  AS_LIST(Stretch) stretches; // the first lies in `row.name`
  int length;                 // of the name, with the stretches listed in braces
} Group;

typedef struct {
  Stretch (*find)(const char *name, int index); // of length 0 if there is none
  void (*join)(AsText *text, Stretch *stretches, int count);
  int width; // 0 for no limit
} Method;

static Stretch find_number(const char *name, int index) {
  Stretch run = {name, 0};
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

static long number_of(const Stretch *stretch) {
  return strtol(stretch->start, NULL, 10);
}

static int compare_numbers(const void *a, const void *b) {
  return (number_of(a) > number_of(b)) - (number_of(a) < number_of(b));
}

static void join_numbers(AsText *text, Stretch *stretches, int count) {
  qsort(stretches, (size_t)count, sizeof *stretches, compare_numbers);
  for (int first = 0, last; first < count; first = last + 1) {
    last = first;
    while (last + 1 < count && number_of(&stretches[last + 1]) == number_of(&stretches[last]) + 1)
      last++;
    as_text_print(text, "%s%ld", first ? "," : "", number_of(&stretches[first]));
    if (last > first)
      as_text_print(text, "..%ld", number_of(&stretches[last]));
  }
}

// Dots within braces belong to a range. A part that is folded already is left alone.
static Stretch find_part(const char *name, int index) {
  Stretch part = {name, 0};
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

static void join_parts(AsText *text, Stretch *stretches, int count) {
  for (int i = 0; i < count; i++)
    as_text_print(text, "%s%.*s", i ? "," : "", stretches[i].length, stretches[i].start);
}

static const char *pattern_of(Group *group, const Method *method, AsText *text, AsArena *arena) {
  if (group->stretches.count < 2)
    return group->row.name;
  Stretch first = group->stretches.items[0];
  text->length = 0;
  as_text_print(text, "%.*s{", (int)(first.start - group->row.name), group->row.name);
  method->join(text, group->stretches.items, group->stretches.count);
  as_text_print(text, "}%s", first.start + first.length);
  return as_arena_string(arena, text->data, text->length);
}

static int fold_round(AsFoldRow *rows, int count, const Method *method, int index, AsArena *arena) {
  AsArena scratch = {0};
  AsMap open = {0}; // groups, by all but their stretch
  AsText text = {0};
  Group *groups = AS_NEW(&scratch, Group, count);
  int group_count = 0;
  for (const AsFoldRow *row = rows; row < rows + count; row++) {
    Stretch stretch = method->find(row->name, index);
    if (stretch.length == 0) {
      groups[group_count++].row = *row;
      continue;
    }
    text.length = 0;
    as_text_print(&text, "%s%c%.*s%c%s", row->label, 0, (int)(stretch.start - row->name), row->name,
                  0, stretch.start + stretch.length);
    AsMapEntry *entry = as_map_insert(&open, &scratch, text.data, text.length, NULL);
    Group *group = entry->pointer;
    if (group && (!method->width || group->length + stretch.length + 1 <= method->width)) {
      group->row.count += row->count;
      group->row.bytes += row->bytes;
      group->length += stretch.length + 1;
    } else {
      group = entry->pointer = &groups[group_count++];
      *group = (Group){*row, .length = (int)strlen(row->name) + 2};
    }
    *AS_PUSH(&scratch, &group->stretches) = stretch;
  }
  for (int i = 0; i < group_count; i++) {
    rows[i] = groups[i].row;
    rows[i].name = pattern_of(&groups[i], method, &text, arena);
  }
  as_text_release(&text);
  as_arena_release(&scratch);
  return group_count;
}

static int fold(AsFoldRow *rows, int count, const Method *method, AsArena *arena) {
  for (int index = MAX_ROUNDS - 1; index >= 0; index--)
    count = fold_round(rows, count, method, index, arena);
  return count;
}

int as_fold_numbers(AsFoldRow *rows, int count, AsArena *arena) {
  return fold(rows, count, &(Method){find_number, join_numbers}, arena);
}

int as_fold_parts(AsFoldRow *rows, int count, int width, AsArena *arena) {
  return fold(rows, count, &(Method){find_part, join_parts, width}, arena);
}
