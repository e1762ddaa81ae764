// The JSON tree: values, strings kept in place, and errors.

#include "lib/support/json.h"

#include "test/unit/suite.h"

#include <string.h>

static const AsJson *parse(AsArena *arena, const char *text, const char **error) {
  return as_json_parse(arena, as_arena_string(arena, text, strlen(text)), strlen(text), error);
}

static void reads_nested_values(void) {
  AsArena arena = {0};
  const char *error;
  const AsJson *root =
      parse(&arena, "{\"a\": [null, true, {\"b\": \"x\"}, []], \"\": \"\\u00e9\\n\"}", &error);
  const AsJson *a = as_json_get(root, "a");
  CU_ASSERT(as_json_is(a, AS_JSON_ARRAY) && a->count == 4);
  CU_ASSERT(a->items[0].type == AS_JSON_NULL && a->items[1].boolean && a->items[3].count == 0);
  CU_ASSERT_STRING_EQUAL(as_json_get(&a->items[2], "b")->string, "x");
  CU_ASSERT_STRING_EQUAL(as_json_get(root, "")->string, "\xc3\xa9\n");
  CU_ASSERT_PTR_NULL(as_json_get(root, "b"));
  CU_ASSERT_PTR_NULL(as_json_get(as_json_get(a, "a"), "b"));
  as_arena_release(&arena);
}

static void integers_are_exact(void) {
  AsArena arena = {0};
  const char *error;
  const AsJson *n =
      parse(&arena, "[-9223372036854775808, 9223372036854775807, 9223372036854775808, 2.0, 1e-05]",
            &error)
          ->items;
  CU_ASSERT(n[0].type == AS_JSON_INTEGER && n[0].integer == INT64_MIN);
  CU_ASSERT(n[1].type == AS_JSON_INTEGER && n[1].integer == INT64_MAX);
  CU_ASSERT(n[2].type == AS_JSON_REAL && n[2].real == 0x1p63);
  CU_ASSERT(n[3].type == AS_JSON_REAL && n[3].real == 2);
  CU_ASSERT(n[4].type == AS_JSON_REAL && n[4].real == 1e-5);
  CU_ASSERT(parse(&arena, "7", &error)->integer == 7);
  as_arena_release(&arena);
}

static void errors_give_place_and_cause(void) {
  static const struct {
    const char *text, *error;
  } cases[] = {
      {"", "byte 0: parse error: premature EOF"},
      {"[1, ", "byte 4: parse error: premature EOF"},
      {"[1] 2 ", "trailing garbage"},
      {"[\"\\u0000\"]", "zero byte"},
      {"[\"\xff\"]", "UTF8"},
  };
  AsArena arena = {0};
  for (int i = 0; i < AS_COUNT(cases); i++) {
    const char *error = "";
    CU_ASSERT_PTR_NULL(parse(&arena, cases[i].text, &error));
    CU_ASSERT_PTR_NOT_NULL(strstr(error, cases[i].error));
  }
  as_arena_release(&arena);
}

static void depth_is_limited(void) {
  AsArena arena = {0};
  for (int depth = AS_JSON_MAX_DEPTH; depth <= AS_JSON_MAX_DEPTH + 1; depth++) {
    char *text = AS_NEW(&arena, char, 2 * depth + 1);
    memset(text, '[', depth);
    memset(text + depth, ']', depth);
    const char *error;
    CU_ASSERT_EQUAL(parse(&arena, text, &error) != NULL, depth == AS_JSON_MAX_DEPTH);
  }
  as_arena_release(&arena);
}

SUITE(CASE(reads_nested_values), CASE(integers_are_exact), CASE(errors_give_place_and_cause),
      CASE(depth_is_limited))
