// Sizes, times and numbers as people write them. None of this depends on the process's locale.

#pragma once

#include "lib/support/arena.h"

#include <stdbool.h>
#include <stdint.h>

// Reads "40GiB", "80GB", "2.5 MiB" or plain bytes, in any letter case. A bare K, M, G and so on is
// binary. Fails on anything else, on less than one byte and on more than 63 bits.
bool as_bytes_parse(const char *text, int64_t *bytes);

// Writes "15.2 GiB" or "640 B".
const char *as_bytes_format(int64_t bytes, AsArena *arena);

// Reads "10s", "500 ms", "2min", "1h" or plain seconds. Fails unless the time is more than 0.
bool as_seconds_parse(const char *text, double *seconds);

// Reads a finite number at the start of `text`. Returns what follows it, or NULL if there is none.
const char *as_number_parse(const char *text, double *value);

// Writes the fewest digits that `as_number_parse` reads back as the same value.
const char *as_number_format(double value, AsArena *arena);
