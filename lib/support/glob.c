#include "lib/support/glob.h"

#include "lib/support/arena.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DIGITS = 9 };

static const char digits[] = "0123456789";

// The glob's first and last pieces hold the ends of the text. Each piece between stars is best
// taken where it first occurs, which memmem finds in linear time.
static bool match_stars(const char *glob, const char *text) {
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

// The closing brace of the set that opens at `glob`, or NULL if none does.
static const char *find_set_end(const char *glob) {
  const char *end = *glob == '{' ? strpbrk(glob + 1, "{}") : NULL;
  return end && *end == '}' ? end : NULL;
}

// The text being matched. Beside it goes `reached`, which says for each of its prefixes, by length,
// whether the glob so far matches that.
typedef struct {
  const char *text;
  size_t length;
} Subject;

// The byte that "\xNN" at `glob` stands for, or 0.
static char read_escape(const char *glob) {
  bool is_escape = glob[0] == '\\' && glob[1] == 'x' && isxdigit((unsigned char)glob[2]) &&
                   isxdigit((unsigned char)glob[3]);
  return (char)(is_escape ? strtol((char[]){glob[2], glob[3], 0}, NULL, 16) : 0);
}

// Follows a part of a glob in which only stars and escapes are special.
static void follow_plain(Subject s, const char *glob, const char *end, bool *reached) {
  while (glob < end) {
    char escaped = read_escape(glob);
    size_t width = escaped ? strlen("\\xNN") : 1;
    if (*glob == '*') {
      for (size_t i = 1; i <= s.length; i++)
        reached[i] |= reached[i - 1];
    } else {
      for (size_t i = s.length; i > 0; i--)
        reached[i] = (reached[i - 1] && escaped && s.text[i - 1] == escaped) ||
                     (i >= width && reached[i - width] && !memcmp(s.text + i - width, glob, width));
      reached[0] = false;
    }
    glob += width;
  }
}

// If a member is "3..7", or "3-7" as earlier plan files have it, adds to `next` what its numbers
// reach. As in a shell, "03..12" pads them with zeros.
static void follow_range(Subject s, const char *member, const char *end, const bool *reached,
                         bool *next) {
  size_t width = strspn(member, digits);
  const char *dash = member + width;
  const char *second = dash + (*dash == '-' ? 1 : strncmp(dash, "..", 2) == 0 ? 2 : 0);
  if (width == 0 || width > MAX_DIGITS || second == dash || second == end ||
      second + strspn(second, digits) != end || end - second > MAX_DIGITS)
    return;
  long first = strtol(member, NULL, 10), last = strtol(second, NULL, 10);
  size_t least = *member == '0' ? width : 1;
  for (size_t i = 0; i < s.length; i++) {
    long number = 0;
    for (size_t n = 1; reached[i] && n <= MAX_DIGITS && isdigit((unsigned char)s.text[i + n - 1]);
         n++) {
      number = 10 * number + s.text[i + n - 1] - '0';
      next[i + n] |= (n == least || (n > least && s.text[i] != '0')) &&
                     number >= AS_MIN(first, last) && number <= AS_MAX(first, last);
    }
  }
}

// `scratch` has room for two copies of `reached`.
static void follow_set(Subject s, const char *open, const char *close, bool *reached,
                       bool *scratch) {
  size_t count = s.length + 1;
  bool *before = memcpy(scratch, reached, count), *branch = scratch + count;
  follow_plain(s, open, close + 1, reached);
  for (const char *comma = open; comma < close;) {
    const char *member = comma + 1 + strspn(comma + 1, " ");
    const char *end = comma = strpbrk(member, ",}");
    while (end > member && end[-1] == ' ')
      end--;
    follow_range(s, member, end, before, reached);
    follow_plain(s, member, end, memcpy(branch, before, count));
    for (size_t i = 0; i < count; i++)
      reached[i] |= branch[i];
  }
}

bool as_glob_match(const char *glob, const char *text) {
  if (!strpbrk(glob, "{\\"))
    return match_stars(glob, text);
  AsArena arena = {0};
  Subject s = {text, strlen(text)};
  bool *reached = AS_NEW(&arena, bool, 3 * (s.length + 1));
  reached[0] = true;
  while (*glob && memchr(reached, true, s.length + 1)) {
    const char *close = find_set_end(glob), *next = close ? close + 1 : strchrnul(glob + 1, '{');
    if (close)
      follow_set(s, glob, close, reached, reached + s.length + 1);
    else
      follow_plain(s, glob, next, reached);
    glob = next;
  }
  bool matches = reached[s.length];
  as_arena_release(&arena);
  return matches;
}

// Edit distance, in which a star takes any text for nothing.
int as_glob_distance(const char *glob, const char *text) {
  enum { LONGEST = 255 };
  int glob_length = (int)strnlen(glob, LONGEST), length = (int)strnlen(text, LONGEST);
  int row[LONGEST + 1] = {0};
  for (int j = 0; j <= length; j++)
    row[j] = j;
  for (int i = 0; i < glob_length; i++) {
    const char *close = find_set_end(glob + i);
    int step = !close && glob[i] != '*', diagonal = row[0];
    i = close ? (int)(close - glob) : i;
    row[0] += step;
    for (int j = 1; j <= length; j++) {
      int replace = diagonal + (step && glob[i] != text[j - 1]);
      diagonal = row[j];
      row[j] = AS_MIN(replace, step + AS_MIN(row[j], row[j - 1]));
    }
  }
  return row[length];
}
