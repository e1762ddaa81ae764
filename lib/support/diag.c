// Collects messages, and prints them as "place: severity: text" with indented hints.

#include "lib/support/diag.h"

#include <assert.h>
#include <string.h>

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

void as_diag_flush(AsDiag *diag, const char *program, FILE *stream) {
  static const char *const labels[] = {
      [AS_ERROR] = "error", [AS_WARNING] = "warning", [AS_NOTE] = "note"};
  for (int i = 0; i < diag->messages.count; i++) {
    const AsMessage *message = &diag->messages.items[i];
    fprintf(stream, "%s: %s: %s\n", message->place ? message->place : program,
            labels[message->severity], message->text);
    for (const char *line = message->hint; line;) {
      int length = (int)strcspn(line, "\n");
      fprintf(stream, "  hint: %.*s\n", length, line);
      line = line[length] ? line + length + 1 : NULL;
    }
  }
  diag->messages.count = 0;
}

void as_diag_release(AsDiag *diag) {
  as_arena_release(&diag->arena);
  *diag = (AsDiag){0};
}
