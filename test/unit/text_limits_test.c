#include "passes/import/text_limits.h"

#include "lib/support/input_limits.h"
#include "lib/support/text.h"
#include "test/unit/suite.h"

#include <string.h>

// `head`, then `line` a number of times. In it, '@' is the count so far and '&' is one more.
static bool accepts(const char *head, const char *line, int count, const char *error) {
  AsText text = {0};
  as_text_put(&text, head);
  for (int i = 0; i < count; i++)
    for (const char *c = line; *c; c++)
      if (*c == '@' || *c == '&')
        as_text_print(&text, "%d", i + (*c == '&'));
      else
        as_text_append(&text, c, 1);
  AsDiag diag = {0};
  bool ok = as_text_check_limits(text.data, text.length, "f", &diag);
  CU_ASSERT(ok || (diag.messages.count == 1 && strstr(diag.messages.items[0].text, error)));
  as_diag_release(&diag);
  as_text_release(&text);
  return ok;
}

static void depth_is_limited(void) {
  static const struct {
    const char *head, *line;
    int most;
  } cases[] = {
      {"", "[", AS_MAX_NESTING},
      {"", "tuple<", AS_MAX_NESTING},
      {"", "\"a.b\"() ({", AS_MAX_NESTING / 2},
      {"", "[\"\\\"]\" // ]\n", AS_MAX_NESTING},
      {"", "tuple<i1 -> ", AS_MAX_NESTING},
      {"", "(d0 >= ", AS_MAX_NESTING},
      {"affine_map<(d0) -> (", "-", AS_MAX_NESTING - 2},
      {"affine_map<(d0) -> (d0", " mod s0", AS_MAX_NESTING - 2},
      {"#a0 = 1\n", "#a& = [#a@]\n", AS_MAX_NESTING},
      {"!t0 = i1\n", "!t& =\n () ->\n tuple<!t@> ", AS_MAX_NESTING},
      {"#l0 = 1 ", "#l& = loc(callsite(#l@ at #l@))", AS_MAX_NESTING / 2},
  };
  for (int i = 0; i < AS_COUNT(cases); i++) {
    CU_ASSERT(accepts(cases[i].head, cases[i].line, cases[i].most, ""));
    CU_ASSERT_FALSE(accepts(cases[i].head, cases[i].line, cases[i].most + 1, "nested more than"));
  }
}

static void length_is_not_depth(void) {
  static const struct {
    const char *head, *line;
  } cases[] = {
      {"", "{[(<>)]}"},
      {"dense<[", "-1.0e-3, "},
      {"{", "%x@ = a.b -1 : tensor<*xf32>\n"},
      {"{", "(d0 <= 1)"},
      {"\"", "[\\\""},
      {"//", "["},
      {"ML\xefR", "["},
      {"#map = [1]\n", "func.func @f@() { a.b #map, #map }\n"},
  };
  for (int i = 0; i < AS_COUNT(cases); i++)
    CU_ASSERT(accepts(cases[i].head, cases[i].line, 5 * AS_MAX_NESTING, ""));
}

static void aliases_stand_for_limited_text(void) {
  CU_ASSERT(accepts("#a0 = 1\n", "#a& = [#a@, #a@]\n", 24, ""));
  CU_ASSERT_FALSE(accepts("#a0 = 1\n", "#a& = [#a@, #a@]\n", 30, "1 GiB"));
}

SUITE(CASE(depth_is_limited), CASE(length_is_not_depth), CASE(aliases_stand_for_limited_text))
