// Collects messages, and prints them as "place: severity: text" with indented hints.

#include "lib/support/diag.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

const char *const as_severity_names[] = {
    [AS_ERROR] = "error", [AS_WARNING] = "warning", [AS_NOTE] = "note", [AS_REMARK] = "remark"};

void as_diag_report(AsDiag *diag, AsSeverity severity, const char *place, const char *format, ...) {
  AsMessage *message = AS_PUSH(&diag->arena, &diag->messages);
  message->severity = severity;
  message->place = place ? as_arena_string(&diag->arena, place, strlen(place)) : NULL;
  va_list args;
  va_start(args, format);
  message->text = as_arena_vformat(&diag->arena, format, args);
  va_end(args);
  if (severity == AS_ERROR && diag->status == AS_OK)
    diag->status = AS_BAD_INPUT;
}

void as_diag_hint(AsDiag *diag, const char *format, ...) {
  assert(diag->messages.count > 0);
  AsMessage *last = &diag->messages.items[diag->messages.count - 1];
  va_list args;
  va_start(args, format);
  const char *line = as_arena_vformat(&diag->arena, format, args);
  va_end(args);
  last->hint = last->hint ? as_arena_format(&diag->arena, "%s\n%s", last->hint, line) : line;
}

const char *as_names_join(const char *(*name)(int index), AsArena *arena) {
  const char *text = name(0);
  for (int i = 1; name(i); i++)
    text = as_arena_format(arena, "%s%s%s", text, name(i + 1) ? ", " : " and ", name(i));
  return text;
}

void as_diag_append(AsDiag *diag, const AsDiag *other) {
  AsStatus status = diag->status ? diag->status : other->status;
  for (int i = 0; i < other->messages.count; i++) {
    const AsMessage *message = &other->messages.items[i];
    as_diag_report(diag, message->severity, message->place, "%s", message->text);
    if (message->hint)
      as_diag_hint(diag, "%s", message->hint);
  }
  diag->status = status;
}

const char *as_message_hints(const AsMessage *message, AsArena *arena) {
  const char *text = "";
  for (const char *line = message->hint; line;) {
    int length = (int)strcspn(line, "\n");
    text = as_arena_format(arena, "%s\n  hint: %.*s", text, length, line);
    line = line[length] ? line + length + 1 : NULL;
  }
  return text;
}

// Takes ":NUMBER" off the end of `text`.
static bool take_number(char *text, int *number) {
  char *colon = strrchr(text, ':');
  size_t digits = colon ? strspn(colon + 1, "0123456789") : 0;
  if (digits == 0 || digits > 9 || colon[1 + digits])
    return false;
  *number = (int)strtol(colon + 1, NULL, 10);
  *colon = '\0';
  return true;
}

bool as_place_position(const char *place, AsPosition *position, AsArena *arena) {
  if (!place)
    return false;
  char *file = as_arena_string(arena, place, strlen(place));
  position->file = file;
  return take_number(file, &position->column) && take_number(file, &position->line);
}

void as_diag_flush(AsDiag *diag, const char *program, FILE *stream) {
  for (int i = 0; i < diag->messages.count; i++) {
    const AsMessage *message = &diag->messages.items[i];
    fprintf(stream, "%s: %s: %s%s\n", message->place ? message->place : program,
            as_severity_names[message->severity], message->text,
            as_message_hints(message, &diag->arena));
  }
  diag->messages.count = 0;
}

void as_diag_release(AsDiag *diag) {
  as_arena_release(&diag->arena);
  *diag = (AsDiag){0};
}
