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

// Edit distance, in which a star takes any text for nothing.
int as_glob_distance(const char *glob, const char *text) {
  enum { LONGEST = 255 };
  int glob_length = (int)strnlen(glob, LONGEST), length = (int)strnlen(text, LONGEST);
  int row[LONGEST + 1] = {0};
  for (int j = 0; j <= length; j++)
    row[j] = j;
  for (int i = 0; i < glob_length; i++) {
    int step = glob[i] != '*', diagonal = row[0];
    row[0] += step;
    for (int j = 1; j <= length; j++) {
      int replace = diagonal + (step && glob[i] != text[j - 1]);
      diagonal = row[j];
      row[j] = AS_MIN(replace, step + AS_MIN(row[j], row[j - 1]));
    }
  }
  return row[length];
}
