// MLIR parses, verifies and prints by recursion, so deep input overflows the stack. It also prints
// each use of an alias in full, so aliases of aliases can stand for terabytes. And for a use of
// `%x#N` it makes room for N results. One scan finds all three.
// It knows just enough syntax: brackets, strings, comments, aliases and affine operators.

#include "passes/import/text_limits.h"

#include "lib/support/input_limits.h"
#include "lib/support/map.h"

#include <string.h>

typedef struct {
  int depth;
  int64_t bytes;
  bool is_location; // which prints as an alias again
} Alias;

typedef struct {
  char closer;
  int depth; // just inside it
} Bracket;

typedef struct {
  const char *at, *end;
  AsArena arena;
  Bracket open[AS_MAX_NESTING + 2]; // the first stands for the file
  int open_count;
  int depth; // brackets, and the operators of the current expression

  AsMap aliases;
  Alias *defining;   // NULL outside a definition
  bool expects_term; // so the next word outside brackets goes on with the definition
  int64_t aliased_bytes;
  int64_t result_number; // the last, and no more of its digits than pass the limit
} Scan;

static bool is_in_word(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
         c == '.' || c == '$';
}

static bool is_next(const Scan *s, char c) {
  return s->at < s->end && *s->at == c;
}

static bool is_word(const char *start, const char *end, const char *word) {
  return (size_t)(end - start) == strlen(word) && memcmp(start, word, strlen(word)) == 0;
}

static void skip_string(Scan *s) {
  while (s->at < s->end && *s->at != '"')
    s->at += *s->at == '\\' && s->at + 1 < s->end ? 2 : 1;
  s->at += s->at < s->end;
}

static void skip_line(Scan *s) {
  while (s->at < s->end && *s->at != '\n' && *s->at != '\r')
    s->at++;
}

// A definition has no terminator. It ends where one term follows another.
static void begin_term(Scan *s) {
  if (s->open_count > 1)
    return;
  if (!s->expects_term)
    s->defining = NULL;
  s->expects_term = false;
}

// Affine expressions are parsed by recursion too, and stand only in round or square brackets.
static void add_operator(Scan *s) {
  char closer = s->open[s->open_count - 1].closer;
  s->depth += closer == ')' || closer == ']';
}

static void scan_word(Scan *s, const char *start) {
  while (s->at < s->end && is_in_word(*s->at))
    s->at++;
  begin_term(s);
  if (is_word(start, s->at, "mod") || is_word(start, s->at, "floordiv") ||
      is_word(start, s->at, "ceildiv"))
    add_operator(s);
  else if (s->defining && s->open_count == 1 && is_word(start, s->at, "loc"))
    s->defining->is_location = true;
}

static void read_result_number(Scan *s, const char *digit) {
  s->result_number = 0;
  for (; digit < s->at && *digit >= '0' && *digit <= '9' && s->result_number <= AS_MAX_OP_TENSORS;
       digit++)
    s->result_number = s->result_number * 10 + (*digit - '0');
}

// Returns the alias if this is a use of one.
static const Alias *scan_alias(Scan *s, const char *start) {
  while (s->at < s->end && (is_in_word(*s->at) || *s->at == '-'))
    s->at++;
  size_t length = (size_t)(s->at - start);
  begin_term(s);
  const AsMapEntry *known = as_map_find(&s->aliases, start, length);
  if (known)
    return known->pointer;
  while (is_next(s, ' ') || is_next(s, '\t') || is_next(s, '\n') || is_next(s, '\r'))
    s->at++;
  if (s->open_count == 1 && is_next(s, '='))
    as_map_insert(&s->aliases, &s->arena, start, length, NULL)->pointer = s->defining =
        AS_NEW(&s->arena, Alias, 1);
  else
    read_result_number(s, start + 1);
  return NULL;
}

static void open_bracket(Scan *s, char closer) {
  s->expects_term &= s->open_count > 1;
  s->open[s->open_count++] = (Bracket){closer, ++s->depth};
}

// A '<' may be a comparison, and then nothing closes it.
static void close_bracket(Scan *s, char closer) {
  while (closer != '>' && s->open[s->open_count - 1].closer == '>')
    s->depth = s->open[--s->open_count].depth - 1;
  if (s->open_count > 1 && s->open[s->open_count - 1].closer == closer)
    s->depth = s->open[--s->open_count].depth - 1;
}

// Returns the alias that the token uses, if any.
static const Alias *scan_token(Scan *s) {
  static const char openers[] = "([{<", closers[] = ")]}>";
  const char *start = s->at++;
  switch (*start) {
  case '#':
  case '!':
    return scan_alias(s, start);
  case '"':
    begin_term(s);
    skip_string(s);
    break;
  case '/':
    if (is_next(s, '/'))
      skip_line(s);
    break;
  case '(':
  case '[':
  case '{':
  case '<':
    open_bracket(s, closers[strchr(openers, *start) - openers]);
    break;
  case ')':
  case ']':
  case '}':
  case '>':
    close_bracket(s, *start);
    break;
  case ',':
    s->depth = s->open[s->open_count - 1].depth;
    break;
  case '=':
  case ':':
    s->expects_term |= s->open_count == 1;
    break;
  case '-':
  case '+':
  case '*':
    if (*start == '-' && is_next(s, '>')) {
      s->at++;
      s->expects_term |= s->open_count == 1;
    } else {
      add_operator(s);
    }
    break;
  default:
    if (is_in_word(*start))
      scan_word(s, start);
  }
  return NULL;
}

// Returns the limit that the next token breaks, or NULL.
static const char *scan_next(Scan *s) {
  const char *start = s->at;
  const Alias *used = scan_token(s);
  int depth = s->depth + (used ? used->depth : 0);
  int64_t bytes = used && !used->is_location ? used->bytes : 0;
  s->aliased_bytes += bytes;
  if (s->defining) {
    s->defining->depth = AS_MAX(s->defining->depth, depth);
    s->defining->bytes += bytes + (*start == '/' ? 0 : s->at - start);
  }
  if (depth > AS_MAX_NESTING)
    return as_arena_format(&s->arena, "it is nested more than %d deep", AS_MAX_NESTING);
  if (s->aliased_bytes > AS_MAX_ALIASED_BYTES)
    return as_arena_format(&s->arena, "its aliases stand for more than %d GiB of text",
                           AS_MAX_ALIASED_BYTES >> 30);
  if (s->result_number > AS_MAX_OP_TENSORS)
    return as_arena_format(&s->arena, "an op has at most %d operands and results",
                           AS_MAX_OP_TENSORS);
  return NULL;
}

static const char *place_of(const char *text, const char *at, const char *file, AsArena *arena) {
  size_t line = 1;
  for (const char *end; (end = memchr(text, '\n', (size_t)(at - text))); text = end + 1)
    line++;
  return as_arena_format(arena, "%s:%zu:%td", file, line, at - text);
}

bool as_text_check_limits(const char *text, size_t bytes, const char *file, AsDiag *diag) {
  static const char bytecode_magic[] = "ML\xefR";
  if (bytes >= strlen(bytecode_magic) && memcmp(text, bytecode_magic, strlen(bytecode_magic)) == 0)
    return true;
  Scan s = {.at = text, .end = text + bytes, .open_count = 1};
  const char *fault = NULL;
  while (!fault && s.at < s.end)
    fault = scan_next(&s);
  if (fault)
    as_diag_report(diag, AS_ERROR, place_of(text, s.at, file, &s.arena), "%s", fault);
  as_arena_release(&s.arena);
  return !fault;
}
