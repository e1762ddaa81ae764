// Mutates text a word at a time. Changing bytes at random mostly breaks the syntax of JSON or XML,
// and leaves what lies behind the parser untried. Changing a number everywhere at once keeps the
// sizes in a graph consistent, so that odd sizes reach the passes.

#include "lib/support/random.h"
#include "lib/support/text.h"

#include <ctype.h>
#include <string.h>

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t bytes, size_t room, unsigned seed);
// libFuzzer's own mutator. Nothing calls ours unless libFuzzer is linked.
size_t LLVMFuzzerMutate(uint8_t *data, size_t bytes, size_t room) __attribute__((weak));

typedef struct {
  size_t start, end;
} Piece;

typedef struct {
  const char *text;
  size_t bytes;
  uint64_t random;
  AsText result;
} Mutation;

static size_t draw(Mutation *m, size_t count) {
  return as_random_next(&m->random) % count;
}

static bool is_numeral(char c) {
  return isdigit((unsigned char)c) || c == '-';
}

static bool is_in_word(char c) {
  return isalnum((unsigned char)c) || c == '_' || c == '-' || c == '.';
}

// The first word from `at` on, or an empty piece at the end.
static Piece find_word(const Mutation *m, size_t at) {
  while (at < m->bytes && (!is_in_word(m->text[at]) || (at > 0 && is_in_word(m->text[at - 1]))))
    at++;
  Piece word = {at, at};
  while (word.end < m->bytes && is_in_word(m->text[word.end]))
    word.end++;
  return word;
}

static Piece draw_word(Mutation *m, bool number) {
  Piece word = find_word(m, draw(m, m->bytes));
  while (word.start < m->bytes && is_numeral(m->text[word.start]) != number)
    word = find_word(m, word.end);
  return word;
}

// An element of JSON or of XML, from its opening bracket to the one that closes it.
static Piece draw_group(Mutation *m) {
  size_t at = draw(m, m->bytes);
  while (at < m->bytes && !strchr("{[<", m->text[at]))
    at++;
  Piece group = {at, at};
  for (int depth = 0; group.end < m->bytes && (depth > 0 || group.end == at); group.end++)
    depth += !!strchr("{[<", m->text[group.end]) - !!strchr("}]>", m->text[group.end]);
  return group;
}

static void copy(Mutation *m, size_t start, size_t end) {
  as_text_append(&m->result, m->text + start, end - start);
}

static void change_number(Mutation *m, bool everywhere) {
  static const char *const numbers[] = {"0",
                                        "1",
                                        "2",
                                        "3",
                                        "5",
                                        "7",
                                        "12",
                                        "13",
                                        "32",
                                        "65536",
                                        "2147483648",
                                        "4294967297",
                                        "-1",
                                        "-2",
                                        "-13",
                                        "1099511627776",
                                        "1000000000000000000",
                                        "9223372036854775807",
                                        "4",
                                        "6",
                                        "1e308",
                                        "-9223372036854775808"};
  const char *number = numbers[draw(m, AS_COUNT(numbers))];
  Piece old = draw_word(m, true);
  size_t length = old.end - old.start, done = 0;
  for (Piece word = find_word(m, 0); word.start < m->bytes; word = find_word(m, word.end))
    if (word.start == old.start ||
        (everywhere && word.end - word.start == length &&
         memcmp(m->text + word.start, m->text + old.start, length) == 0)) {
      copy(m, done, word.start);
      as_text_put(&m->result, number);
      done = word.end;
    }
  copy(m, done, m->bytes);
}

static void replace(Mutation *m, Piece old, Piece new) {
  copy(m, 0, old.start);
  copy(m, new.start, new.end);
  copy(m, old.end, m->bytes);
}

static void repeat_group(Mutation *m) {
  Piece group = draw_group(m);
  copy(m, 0, group.end);
  as_text_put(&m->result, group.start < m->bytes && m->text[group.start] == '<' ? "" : ",");
  copy(m, group.start, m->bytes);
}

static void remove_group(Mutation *m) {
  Piece group = draw_group(m);
  if (group.end < m->bytes && m->text[group.end] == ',')
    group.end++;
  else if (group.start > 0 && m->text[group.start - 1] == ',')
    group.start--;
  replace(m, group, (Piece){0});
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t bytes, size_t room, unsigned seed) {
  enum { ONE_NUMBER, EACH_NUMBER, WORD, GROUP, REPEAT, REMOVE, BYTES };
  static const int kinds[] = {ONE_NUMBER, ONE_NUMBER, ONE_NUMBER, EACH_NUMBER, EACH_NUMBER, WORD,
                              GROUP,      REPEAT,     REMOVE,     BYTES,       BYTES};
  Mutation m = {(const char *)data, bytes, seed};
  int kind = kinds[draw(&m, AS_COUNT(kinds))];
  if (kind == BYTES || bytes == 0 || memchr(data, 0, bytes))
    return LLVMFuzzerMutate(data, bytes, room);
  if (kind == ONE_NUMBER || kind == EACH_NUMBER) {
    change_number(&m, kind == EACH_NUMBER);
  } else if (kind == REPEAT) {
    repeat_group(&m);
  } else if (kind == REMOVE) {
    remove_group(&m);
  } else {
    Piece old = kind == WORD ? draw_word(&m, false) : draw_group(&m);
    replace(&m, old, kind == WORD ? draw_word(&m, false) : draw_group(&m));
  }
  if (m.result.length <= room) {
    bytes = m.result.length;
    memcpy(data, m.result.data, bytes);
  }
  as_text_release(&m.result);
  return bytes;
}
