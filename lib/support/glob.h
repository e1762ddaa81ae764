// Name patterns in which "*" matches any text, dots included, and nothing else is special.

#pragma once

#include <stdbool.h>

bool as_glob_match(const char *glob, const char *text);

// How far a name is from matching: the characters to insert, delete or replace. Only the first
// 255 of each count.
int as_glob_distance(const char *glob, const char *text);
