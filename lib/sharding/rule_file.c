#include "lib/sharding/rule_file.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define SPACES " \t\r"
#define LOWER_CASE "abcdefghijklmnopqrstuvwxyz"
#define WORD LOWER_CASE "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

enum { ELLIPSIS = 26 }; // in a set of letters

typedef struct {
  AsArena *arena;
  AsDiag *diag;
  const char *place;
  AsUserRule *rule;
} Parser;

static char *trim(char *text) {
  text += strspn(text, SPACES);
  size_t length = strlen(text);
  while (length > 0 && strchr(SPACES, text[length - 1]))
    text[--length] = '\0';
  return text;
}

static bool skip(const char **text, const char *prefix) {
  bool starts = strncmp(*text, prefix, strlen(prefix)) == 0;
  *text += starts ? strlen(prefix) : 0;
  return starts;
}

static const char *plain_name(const char *name, AsArena *arena) {
  if (!skip(&name, "torch.ops."))
    skip(&name, "torch.");
  const char *colons = strstr(name, "::");
  char *plain = colons ? as_arena_format(arena, "%.*s.%s", (int)(colons - name), name, colons + 2)
                       : as_arena_format(arena, "%s", name);
  char *last = strrchr(plain, '.');
  if (last && last != strchr(plain, '.') && strcmp(last, ".default") == 0)
    *last = '\0';
  return plain;
}

// Checks one term, and adds its letters to a set.
static bool read_term(Parser *p, char *term, uint32_t *letters) {
  const char *whole = trim(term), *at = whole;
  size_t name = strspn(at, WORD);
  at += name > 0 && at[name] == ':' ? name + 1 : 0;
  at += strspn(at, " ");
  uint32_t own = skip(&at, "...") ? 1u << ELLIPSIS : 0;
  for (; *at; at++) {
    if (*at == ' ')
      continue;
    if (!strchr(LOWER_CASE "_", *at) || (at[1] && at[1] != ' ')) {
      as_diag_error(p->diag, p->place, "cannot read the term '%s'", whole);
      as_diag_hint(p->diag, "a term is lower-case letters or '_' with spaces between them, after "
                            "an optional 'NAME:' and '...'");
      return false;
    }
    uint32_t letter = *at == '_' ? 0 : 1u << (*at - 'a');
    if (own & letter)
      return as_diag_error(p->diag, p->place, "the term '%s' has '%c' twice", whole, *at);
    own |= letter;
  }
  *letters |= own;
  return true;
}

static bool read_terms(Parser *p, char *side, int *count, uint32_t *letters) {
  for (char *term; (term = strsep(&side, ",")); ++*count)
    if (!read_term(p, term, letters))
      return false;
  return *count <= AS_MAX_RULE_TERMS ||
         as_diag_error(p->diag, p->place, "a rule has at most %d terms on each side",
                       AS_MAX_RULE_TERMS);
}

static bool read_notation(Parser *p, char *text) {
  AsUserRule *rule = p->rule;
  rule->notation = as_arena_format(p->arena, "%s", trim(text));
  char *arrow = strstr(text, "->");
  if (!arrow)
    return as_diag_error(p->diag, p->place, "expected 'OPERANDS -> RESULTS', not '%s'",
                         rule->notation);
  *arrow = '\0';
  uint32_t given = 0, taken = 0;
  if (!read_terms(p, text, &rule->operand_terms, &given) ||
      !read_terms(p, arrow + 2, &rule->result_terms, &taken))
    return false;
  if (!(taken & ~given))
    return true;
  int letter = __builtin_ctz(taken & ~given);
  as_diag_error(p->diag, p->place, "'%s' is in a result but in no operand",
                letter == ELLIPSIS ? "..." : as_arena_format(p->arena, "%c", 'a' + letter));
  as_diag_hint(p->diag, "write '_' for a dimension that the op sizes by itself");
  return false;
}

static bool read_operands(Parser *p, const char *clause, const char *list, uint64_t *set) {
  do {
    char *end = NULL;
    long operand = isdigit((unsigned char)*list) ? strtol(list, &end, 10) : -1;
    if (operand < 0 || operand >= p->rule->operand_terms)
      return as_diag_error(p->diag, p->place, "'%s' takes numbers of operands, from 0 to %d",
                           clause, p->rule->operand_terms - 1);
    *set |= (uint64_t)1 << operand;
    list = end + strspn(end, " ,");
  } while (*list);
  return true;
}

static bool read_reduction(Parser *p, const char *word) {
  static const char *const words[AS_REDUCTION_COUNT] = {
      [AS_REDUCE_SUM] = "sum", [AS_REDUCE_MAX] = "max", [AS_REDUCE_MIN] = "min"};
  for (int i = 0; i < AS_REDUCTION_COUNT; i++)
    if (words[i] && strcmp(word, words[i]) == 0) {
      p->rule->reduction = (AsReduction)i;
      return true;
    }
  return as_diag_error(p->diag, p->place, "'reduce' takes sum, max or min, not '%s'", word);
}

static bool read_flops(Parser *p, const char *number) {
  static const double most = 1e12;
  char *end;
  p->rule->flops = strtod(number, &end);
  return (end != number && !*end && p->rule->flops >= 0 && p->rule->flops <= most) ||
         as_diag_error(p->diag, p->place, "'flops' takes a number from 0 to %g, not '%s'", most,
                       number);
}

static bool read_clause(Parser *p, char *text) {
  AsUserRule *rule = p->rule;
  text = trim(text);
  const char *word = strsep(&text, " "), *rest = text ? trim(text) : "";
  if (strcmp(word, "linear") == 0 || strcmp(word, "additive") == 0) {
    rule->additive = *word == 'a';
    return rule->linear ? as_diag_error(p->diag, p->place, "give 'linear' or 'additive' just once")
                        : read_operands(p, word, rest, &rule->linear);
  }
  if (strcmp(word, "once") == 0)
    return read_operands(p, word, rest, &rule->once);
  if (strcmp(word, "reduce") == 0)
    return read_reduction(p, rest);
  if (strcmp(word, "flops") == 0)
    return read_flops(p, rest);
  if (strcmp(word, "random") == 0) {
    rule->random = true;
    return !*rest || as_diag_error(p->diag, p->place, "'random' takes nothing after it");
  }
  as_diag_error(p->diag, p->place, "there is no clause '%s'", word);
  as_diag_hint(p->diag, "the clauses are linear, additive, once, reduce, flops and random");
  return false;
}

static bool check_clauses(Parser *p) {
  const AsUserRule *rule = p->rule;
  if (rule->linear & rule->once)
    return as_diag_error(p->diag, p->place, "operand %d cannot be both linear and added once",
                         __builtin_ctzll(rule->linear & rule->once));
  if (rule->once && (rule->reduction != AS_REDUCE_SUM || rule->result_terms != 1))
    return as_diag_error(p->diag, p->place, "'once' needs one result, reduced by a sum");
  if (rule->linear && (rule->random || rule->reduction != AS_REDUCE_SUM))
    return as_diag_error(p->diag, p->place, "an op that %s is not linear",
                         rule->random ? "draws random numbers" : "takes a maximum or a minimum");
  return true;
}

static bool read_rule(Parser *p, char *line, AsUserRules *rules) {
  const char *name = trim(strsep(&line, "="));
  if (!line || !*name || name[strspn(name, WORD ".:$")]) {
    as_diag_error(p->diag, p->place, "expected 'OP = OPERANDS -> RESULTS'");
    as_diag_hint(p->diag, "as in 'mylib::matmul = m k, k n -> m n; linear 0 1'");
    return false;
  }
  p->rule = AS_NEW(p->arena, AsUserRule, 1);
  bool ok = read_notation(p, strsep(&line, ";"));
  while (ok && line)
    ok = read_clause(p, strsep(&line, ";"));
  if (!ok || !check_clauses(p))
    return false;

  name = plain_name(name, p->arena);
  AsMapEntry *entry = as_map_insert(&rules->by_name, p->arena, name, strlen(name), NULL);
  AsUserRule *last = entry->pointer;
  for (int count = 1; last && last->next; last = last->next)
    if (++count == AS_MAX_RULES_PER_OP)
      return as_diag_error(p->diag, p->place, "an op has at most %d rules", AS_MAX_RULES_PER_OP);
  if (last)
    last->next = p->rule;
  else
    entry->pointer = p->rule;
  return true;
}

static bool read_version(Parser *p, const char *line) {
  if (!skip(&line, "version "))
    return as_diag_error(p->diag, p->place, "a file of rules starts with the line 'version 1'");
  line += strspn(line, " ");
  return strcmp(line, "1") == 0 ||
         as_diag_error(p->diag, p->place, "these rules have version '%s', and only 1 is known",
                       line);
}

bool as_user_rules_parse(AsUserRules *rules, const char *text, size_t length, const char *file,
                         AsArena *arena, AsDiag *diag) {
  if (length > AS_MAX_RULE_FILE_BYTES)
    return as_diag_error(diag, file, "a file of rules has at most 1 MiB");
  if (length > 0 && memchr(text, '\0', length))
    return as_diag_error(diag, file, "a file of rules is text, but this has a zero byte");
  Parser p = {arena, diag};
  char *rest = as_arena_string(arena, length ? text : "", length);
  // A lone CR ends a line too, or a comment would swallow the rules after it.
  for (char *c = rest; (c = strpbrk(c, "\t\r")); c++)
    *c = *c == '\r' && c[1] != '\n' ? '\n' : ' ';
  bool versioned = false;
  for (int number = 1; rest; number++) {
    char *line = strsep(&rest, "\n");
    line = trim(strsep(&line, "#"));
    if (!*line)
      continue;
    p.place = as_arena_format(arena, "%s:%d", file, number);
    if (!(versioned ? read_rule(&p, line, rules) : read_version(&p, line)))
      return false;
    versioned = true;
  }
  return versioned || as_diag_error(diag, file, "a file of rules starts with the line 'version 1'");
}

const AsUserRule *as_user_rules_find(const AsUserRules *rules, const char *name, AsArena *arena) {
  name = plain_name(name, arena);
  const AsMapEntry *entry = as_map_find(&rules->by_name, name, strlen(name));
  return entry ? entry->pointer : NULL;
}
