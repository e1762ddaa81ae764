// Name patterns in which "*" matches any text, dots included, and nothing else is special.

#pragma once

#include <stdbool.h>

bool as_glob_match(const char *glob, const char *text);

// How unlike two names are: the characters to insert, delete or replace. Only the first 255 count.
int as_edit_distance(const char *a, const char *b);
