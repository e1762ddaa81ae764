// Name patterns. "*" matches any text, dots included. A set such as "{0..3,7}" or "{wq,wk}" matches
// any of its members, and "\x1b" matches that byte, so a name reads back as it is printed. Sets and
// escapes also match their own spelling, so that every name matches itself.

#pragma once

#include <stdbool.h>

bool as_glob_match(const char *glob, const char *text);

// How far a name is from matching: the characters to insert, delete or replace, where a set counts
// as a star. Only the first 255 of each count.
int as_glob_distance(const char *glob, const char *text);
