// Diagnostics. The library records them and returns; only a tool prints them and picks a status.

#pragma once

#include "lib/support/arena.h"

#include <stdbool.h>
#include <stdio.h>

typedef enum { AS_ERROR, AS_WARNING, AS_NOTE, AS_REMARK } AsSeverity;

// The words for them, as "error".
extern const char *const as_severity_names[AS_REMARK + 1];

// Why a run failed. The values are the tools' exit statuses.
typedef enum { AS_OK, AS_BAD_INPUT, AS_BAD_USAGE, AS_NO_FIT } AsStatus;

typedef struct {
  AsSeverity severity;
  const char *place; // "file", "file:line:column" or an option; NULL if there is none
  const char *text;
  const char *hint; // a way out, on one or more lines; NULL if there is none
} AsMessage;

// A zeroed AsDiag is ready. It copies every string that it is given.
typedef struct {
  AsArena arena;
  AS_LIST(AsMessage) messages;
  AsStatus status; // AS_BAD_INPUT after an error, unless the reporter then sets another
} AsDiag;

#define AS_PRINTF(index) __attribute__((format(printf, index, (index) + 1)))

void as_diag_report(AsDiag *diag, AsSeverity severity, const char *place, const char *format, ...)
    AS_PRINTF(4);

// Records an error. The value is false, so that `return as_diag_error(...)` fails the caller.
#define as_diag_error(diag, ...) (as_diag_report(diag, AS_ERROR, __VA_ARGS__), as_diag_failed())
#define as_diag_warning(diag, ...) as_diag_report(diag, AS_WARNING, __VA_ARGS__)
#define as_diag_note(diag, ...) as_diag_report(diag, AS_NOTE, __VA_ARGS__)

static inline bool as_diag_failed(void) {
  return false;
}

// Adds a line of advice to the last message.
void as_diag_hint(AsDiag *diag, const char *format, ...) AS_PRINTF(2);

// The names that `name` gives from index 0 until it gives NULL, as "a, b and c", for a hint.
const char *as_names_join(const char *(*name)(int index), AsArena *arena);

// Copies the messages of `other`, and its status if that is the first failure.
void as_diag_append(AsDiag *diag, const AsDiag *other);

// What follows a message's text when it is printed: each hint on a new, indented line.
const char *as_message_hints(const AsMessage *message, AsArena *arena);

typedef struct {
  const char *file;
  int line, column;
} AsPosition;

// Fails unless the place is "file:line:column".
bool as_place_position(const char *place, AsPosition *position, AsArena *arena);

// Writes and forgets the messages so far. `program` stands in for a missing place.
void as_diag_flush(AsDiag *diag, const char *program, FILE *stream);
void as_diag_release(AsDiag *diag);
