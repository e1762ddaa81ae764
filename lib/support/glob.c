#include "lib/support/glob.h"

#include "lib/support/arena.h"

#include <string.h>

// Only the last star needs to be retried, so a match takes at most quadratic time.
bool as_glob_match(const char *glob, const char *text) {
  const char *after_star = NULL, *retry = NULL;
  while (*text) {
    if (*glob == '*') {
      after_star = ++glob;
      retry = text;
    } else if (*glob == *text) {
      glob++;
      text++;
    } else if (after_star) {
      glob = after_star;
      text = ++retry;
    } else {
      return false;
    }
  }
  return glob[strspn(glob, "*")] == '\0';
}

int as_edit_distance(const char *a, const char *b) {
  enum { LONGEST = 255 };
  int a_length = (int)strnlen(a, LONGEST), b_length = (int)strnlen(b, LONGEST);
  int row[LONGEST + 1] = {0};
  for (int j = 0; j <= b_length; j++)
    row[j] = j;
  for (int i = 1; i <= a_length; i++) {
    int diagonal = row[0];
    row[0] = i;
    for (int j = 1; j <= b_length; j++) {
      int replace = diagonal + (a[i - 1] != b[j - 1]);
      diagonal = row[j];
      row[j] = AS_MIN(replace, 1 + AS_MIN(row[j], row[j - 1]));
    }
  }
  return row[b_length];
}
