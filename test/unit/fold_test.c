#include "lib/support/fold.h"
#include "lib/support/text.h"
#include "test/unit/suite.h"

#include <string.h>

static bool append_name(void *text, const char *name) {
  as_text_print(text, "%s%s", ((AsText *)text)->length ? " " : "", name);
  return true;
}

// Names have spaces between them, and each may end in "=BODY".
static void check_folds(const char *names, const char *expected) {
  AsArena arena = {0};
  AsLines lines = {0};
  for (const char *at = names; *at; at += strspn(at, " ")) {
    size_t length = strcspn(at, " "), name_length = strcspn(at, "= ");
    as_lines_add(&lines, as_arena_string(&arena, at, name_length),
                 as_arena_string(&arena, at + name_length, length - name_length), &arena);
    at += length;
  }
  int count = lines.count;
  as_lines_fold(&lines, &arena);
  AsText text = {0};
  for (int i = 0; i < lines.count; i++) {
    append_name(&text, lines.items[i].name);
    count -= lines.items[i].members.count;
  }
  CU_ASSERT_STRING_EQUAL(text.data ? text.data : "", expected);
  CU_ASSERT_EQUAL(count, 0);
  as_text_release(&text);
  as_arena_release(&arena);
}

static void alike_lines_fold(void) {
  check_folds("l.0.w l.1.w l.2.w", "l.{0..2}.w");
  check_folds("l.0.w l.1.w", "l.0.w l.1.w");
  check_folds("l.10.w a l.0.w l.9.w l.2.w", "l.{0,2,9..10}.w a");
  check_folds("l.0=R l.1=S l.2=R l.3=R", "l.{0,2..3} l.1");
  check_folds("mm#2 mm#3 mm#4", "mm#{2..4}");
  check_folds("0.0 0.1 0.2 1.0 1.1 1.2 2.0 2.1 2.2 3.0", "{0..2}.{0..2} 3.0");
  check_folds("fc1 fc2 fc3", "fc1 fc2 fc3");
  check_folds("l.01 l.02 l.03", "l.01 l.02 l.03");
}

static void folded_names_expand(void) {
  const char *const cases[][2] = {
      {"a", "a"},
      {"l.{0..2,7}.w", "l.0.w l.1.w l.2.w l.7.w"},
      {"l.{0-2,7}.w", "l.0.w l.1.w l.2.w l.7.w"},
      {"{9-10}.{ 1, 3 }", "9.1 9.3 10.1 10.3"},
  };
  AsArena arena = {0};
  for (int i = 0; i < AS_COUNT(cases); i++) {
    AsText text = {0};
    CU_ASSERT(as_fold_is_valid(cases[i][0]));
    CU_ASSERT(as_fold_expand(cases[i][0], append_name, &text, &arena));
    CU_ASSERT_STRING_EQUAL(text.data ? text.data : "", cases[i][1]);
    as_text_release(&text);
  }
  CU_ASSERT_STRING_EQUAL(as_fold_glob("l.{0-2,7}.\\x7b", &arena), "l.*.{");
  as_arena_release(&arena);
}

static void bad_sets_are_refused(void) {
  const char *const cases[] = {"{",     "{}",    "{1",    "{1-}", "{1..}",
                               "{1.2}", "{2-1}", "{1,1}", "{a}",  "{1234567890}"};
  for (int i = 0; i < AS_COUNT(cases); i++)
    CU_ASSERT_FALSE(as_fold_is_valid(cases[i]));
}

static void names_escape_and_come_back(void) {
  const char *const cases[][2] = {
      {"a.b", "a.b"},
      {"{0}\\\n", "\\x7b0}\\x5c\\x0a"},
      {"caf\xc3\xa9 \xf0\x9f\x99\x82", "caf\xc3\xa9 \xf0\x9f\x99\x82"},
      {"\xff\xc0\x80\xe2\x82", "\\xff\\xc0\\x80\\xe2\\x82"},
      {"\xef\xbf\xbf", "\\xef\\xbf\\xbf"},
  };
  AsArena arena = {0};
  for (int i = 0; i < AS_COUNT(cases); i++) {
    CU_ASSERT_STRING_EQUAL(as_name_escape(cases[i][0], "", &arena), cases[i][1]);
    CU_ASSERT_STRING_EQUAL(as_name_unescape(cases[i][1], &arena), cases[i][0]);
  }
  as_arena_release(&arena);
}

SUITE(CASE(alike_lines_fold), CASE(folded_names_expand), CASE(bad_sets_are_refused),
      CASE(names_escape_and_come_back))
