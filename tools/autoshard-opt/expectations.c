#include "tools/autoshard-opt/expectations.h"

#include <assert.h>
#include <limits.h>
#include <regex.h>
#include <stdlib.h>
#include <string.h>

// Lines that are not numbers.
enum { NO_LINE = INT_MIN, NEXT_CODE_LINE };

typedef struct {
  AsSeverity severity;
  int line;          // of the message
  const char *place; // of the comment
  const char *text;
  regex_t pattern;
  bool met;
} Expectation;

typedef struct {
  const Input *input;
  AsArena arena;
  AS_LIST(Expectation *) list;
  AsDiag *diag;
} Checker;

static const char comment_syntax[] = "expected-(error|warning|note|remark)(-re)? *"
                                     "(@([-+][0-9]{1,9}|above|below|unknown))? *"
                                     "[{][{](.*)[}][}][ \t\r]*$";
enum { SEVERITY = 1, IS_REGEX, WHERE = 4, TEXT, GROUP_COUNT };

// In the text of an `expected-error-re`, what is between double braces is a regular expression.
static bool compile_pattern(Expectation *expectation, bool is_regex) {
  AsText pattern = {0};
  as_text_put(&pattern, "");
  for (const char *at = expectation->text; *at; at++) {
    const char *close = is_regex && strncmp(at, "{{", 2) == 0 ? strstr(at, "}}") : NULL;
    if (close) {
      as_text_print(&pattern, "(%.*s)", (int)(close - at - 2), at + 2);
      at = close + 1;
    } else {
      as_text_print(&pattern, "%s%c", strchr("\\^$.|?*+()[{", *at) ? "\\" : "", *at);
    }
  }
  bool ok = regcomp(&expectation->pattern, pattern.data, REG_EXTENDED | REG_NOSUB) == 0;
  as_text_release(&pattern);
  return ok;
}

static int target_line(const char *where, int line, int code_line) {
  if (strcmp(where, "above") == 0)
    return code_line;
  if (strcmp(where, "below") == 0)
    return NEXT_CODE_LINE;
  return strcmp(where, "unknown") == 0 ? NO_LINE : line + (int)strtol(where, NULL, 10);
}

static bool add_expectation(Checker *c, const char *text, const regmatch_t *matches, int line,
                            int code_line) {
  const char *groups[GROUP_COUNT];
  for (int i = 0; i < GROUP_COUNT; i++)
    groups[i] = as_arena_string(&c->arena, text + AS_MAX(matches[i].rm_so, 0),
                                (size_t)(matches[i].rm_eo - matches[i].rm_so));
  Expectation *expectation = AS_NEW(&c->arena, Expectation, 1);
  while (strcmp(as_severity_names[expectation->severity], groups[SEVERITY]) != 0)
    expectation->severity++;
  expectation->line = target_line(groups[WHERE], line, code_line);
  expectation->place =
      as_arena_format(&c->arena, "%s:%d:%d", c->input->name, line, (int)matches[0].rm_so + 1);
  expectation->text = groups[TEXT];
  if (!compile_pattern(expectation, *groups[IS_REGEX]))
    return as_diag_error(c->diag, expectation->place, "invalid regular expression");
  *AS_PUSH(&c->arena, &c->list) = expectation;
  return true;
}

static bool read_comments(Checker *c) {
  regex_t syntax;
  bool ok = regcomp(&syntax, comment_syntax, REG_EXTENDED) == 0;
  assert(ok);
  char *rest = as_arena_string(&c->arena, c->input->data, c->input->bytes);
  for (int line = 1, code_line = 0, settled = 0; ok && rest; line++) {
    const char *text = strsep(&rest, "\n");
    regmatch_t matches[GROUP_COUNT];
    if (regexec(&syntax, text, GROUP_COUNT, matches, 0) == 0) {
      ok = add_expectation(c, text, matches, line, code_line);
      continue;
    }
    for (code_line = line; settled < c->list.count; settled++)
      if (c->list.items[settled]->line == NEXT_CODE_LINE)
        c->list.items[settled]->line = line;
  }
  regfree(&syntax);
  return ok;
}

static bool is_expected(Checker *c, const AsMessage *message) {
  AsPosition position;
  bool in_input = as_place_position(message->place, &position, &c->arena) &&
                  strcmp(position.file, c->input->name) == 0;
  const char *text =
      as_arena_format(&c->arena, "%s%s", message->text, as_message_hints(message, &c->arena));
  Expectation *found = NULL;
  for (int i = 0; i < c->list.count && (!found || found->met); i++) {
    Expectation *each = c->list.items[i];
    if (each->severity == message->severity && each->line == (in_input ? position.line : NO_LINE) &&
        regexec(&each->pattern, text, 0, NULL, 0) == 0)
      found = each;
  }
  if (found)
    found->met = true;
  return found;
}

static bool compare(Checker *c, const AsDiag *got, bool only_expected) {
  bool ok = true;
  for (int i = 0; i < got->messages.count; i++) {
    const AsMessage *message = &got->messages.items[i];
    if (!is_expected(c, message) && !only_expected)
      ok = as_diag_error(c->diag, message->place, "unexpected %s: %s",
                         as_severity_names[message->severity], message->text);
  }
  for (int i = 0; i < c->list.count; i++) {
    const Expectation *each = c->list.items[i];
    if (!each->met)
      ok = as_diag_error(c->diag, each->place, "expected %s \"%s\" was not produced",
                         as_severity_names[each->severity], each->text);
  }
  return ok;
}

bool expectations_check(const Input *input, const AsDiag *got, bool only_expected, AsDiag *diag) {
  Checker checker = {input, .diag = diag};
  bool ok = read_comments(&checker) && compare(&checker, got, only_expected);
  for (int i = 0; i < checker.list.count; i++)
    regfree(&checker.list.items[i]->pattern);
  as_arena_release(&checker.arena);
  return ok;
}
