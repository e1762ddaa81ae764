// Text that grows at its end.

#pragma once

#include "lib/support/diag.h"

// Zeroed, it is empty. `data` is terminated once anything has been appended.
typedef struct {
  char *data;
  size_t length, capacity;
} AsText;

void as_text_append(AsText *text, const char *data, size_t length);
void as_text_put(AsText *text, const char *string);
void as_text_print(AsText *text, const char *format, ...) AS_PRINTF(2);
// Appends a quoted literal that means the same in JSON and in Python. It is printable ASCII, but
// for characters past U+FFFF, which the two escape differently. Bad UTF-8 becomes U+FFFD.
void as_text_quote(AsText *text, const char *data, size_t length);
// Appends a finite number so that it reads back exactly, and never as an integer.
void as_text_real(AsText *text, double value);
void as_text_release(AsText *text);
