#include "lib/support/glob.h"

#include "lib/support/arena.h"

#include <string.h>

// The glob's first and last pieces hold the ends of the text. Each piece between stars is best
// taken where it first occurs, which memmem finds in linear time.
bool as_glob_match(const char *glob, const char *text) {
  size_t length = strcspn(glob, "*");
  if (strncmp(glob, text, length) != 0)
    return false;
  if (!glob[length])
    return !text[length];
  const char *end = text + strlen(text);
  for (;;) {
    text += length;
    glob += length + 1;
    length = strcspn(glob, "*");
    if (!glob[length])
      return length <= (size_t)(end - text) && strcmp(glob, end - length) == 0;
    text = memmem(text, (size_t)(end - text), glob, length);
    if (!text)
      return false;
  }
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
