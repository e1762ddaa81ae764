// Names as the summary shows them: folded, and safe for a terminal.

#include "lib/support/fold.h"
#include "lib/support/text.h"
#include "passes/emit/report/terminal.h"
#include "test/unit/suite.h"

#include <string.h>

// Rows are written "NAME=LABEL", between spaces. Parts are folded too, unless `width` is 0.
static void check_fold(const char *input, int width, const char *expected) {
  AsArena arena = {0};
  AsLines lines = {0};
  char *rest = as_arena_string(&arena, input, strlen(input));
  do {
    const char *name = strsep(&rest, "="), *label = strsep(&rest, " ");
    as_lines_add(&lines, name, label, &arena);
  } while (rest);
  int name_count = lines.count;
  as_lines_fold_numbers(&lines, &arena);
  if (width)
    as_lines_fold_parts(&lines, width, &arena);
  AsText text = {0};
  for (int i = 0; i < lines.count; i++) {
    as_text_print(&text, "%s%s=%s", i ? " " : "", lines.items[i].name, lines.items[i].body);
    name_count -= lines.items[i].members.count;
  }
  CU_ASSERT(text.data && strcmp(text.data, expected) == 0);
  CU_ASSERT_EQUAL(name_count, 0);
  as_text_release(&text);
  as_arena_release(&arena);
}

static void folds_numbers(void) {
  check_fold("h.0.w=R h.1.w=R h.2.w=R", 0, "h.{0..2}.w=R");
  check_fold("h.10.w=R h.9.w=R h.11.w=R h.2.w=R", 0, "h.{2,9..11}.w=R");
  check_fold("h.0.w=R h.1.w=S h.2.w=S h.3.w=R", 0, "h.{0,3}.w=R h.{1..2}.w=S");
  check_fold("h.0.e.0=R h.0.e.1=R h.1.e.0=R h.1.e.1=R", 0, "h.{0..1}.e.{0..1}=R");
  check_fold("h.0.e.0=R h.0.e.1=R h.1.e.0=R h.1.e.1=S", 0, "h.0.e.{0..1}=R h.1.e.0=R h.1.e.1=S");
  check_fold("arg0=R arg1=R w=R =R", 0, "arg{0..1}=R w=R =R");
  check_fold("t01=R t02=R", 0, "t01=R t02=R");
  check_fold("t99999999999999999999=R t1=R", 0, "t99999999999999999999=R t1=R");
}

static void folds_parts(void) {
  check_fold("a.q.w=R a.k.w=R a.o.w=S", 80, "a.{q,k}.w=R a.o.w=S");
  check_fold("h.0.q=R h.0.k=R h.1.q=R h.1.k=R", 80, "h.{0..1}.{q,k}=R");
  check_fold("q.w=R q.b=R k.w=R k.b=R v.w=R", 80, "{q,k}.{w,b}=R v.w=R");
  check_fold("a.q.w=R a.k.w=R a.v.w=R", 9, "a.{q,k}.w=R a.v.w=R");
}

static void keeps_terminals_safe(void) {
  static const struct {
    const char *text;
    int width;
    const char *shown;
  } cases[] = {
      {"", 9, ""},
      {"a\033[2J\r\n\177", 40, "a\\x1b[2J\\x0d\\x0a\\x7f"},
      {"\u00e9\u5c42\U0001f600", 3, "\u00e9\u5c42\U0001f600"},
      {"\xc2\x9b", 40, "\\xc2\\x9b"},                   // a control character in UTF-8
      {"\xe2\x80\x8f", 40, "\\xe2\\x80\\x8f"},          // the right-to-left mark
      {"\xc1\x81", 40, "\\xc1\\x81"},                   // an overlong "A"
      {"\x9b\xff\xe5\xb1", 40, "\\x9b\\xff\\xe5\\xb1"}, // stray bytes, and half a character
      {"0123456789", 10, "0123456789"},
      {"0123456789", 9, "012...789"},
      {"\u00e9\u00e9\u00e9\u00e9\u00e9\u00e9", 5, "\u00e9...\u00e9"},
  };
  AsArena arena = {0};
  for (int i = 0; i < AS_COUNT(cases); i++)
    CU_ASSERT_STRING_EQUAL(as_terminal_text(cases[i].text, cases[i].width, &arena), cases[i].shown);
  as_arena_release(&arena);
}

SUITE(CASE(folds_numbers), CASE(folds_parts), CASE(keeps_terminals_safe))
