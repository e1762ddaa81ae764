// Users' rules, read from text.

#include "lib/sharding/rule_file.h"
#include "test/unit/suite.h"

#include <string.h>

static void reads_clauses(void) {
  static const char text[] =
      "# mine\r\nversion 1\r\n\r\n"
      "my::affine = ... k, n k, bias: n -> ... n; linear 0 1; once 2; flops 2\r\n"
      "my::add.two\t= ..., ... -> ... ; additive 0,1 # a sum\r"
      "my.peak = k -> ; reduce max\n"
      "my.peak = m k -> m; random";
  AsArena arena = {0};
  AsDiag diag = {0};
  AsUserRules rules = {0};
  CU_ASSERT_FATAL(as_user_rules_parse(&rules, text, strlen(text), "f", &arena, &diag));
  const AsUserRule *affine = as_user_rules_find(&rules, "torch.my.affine.default", &arena);
  CU_ASSERT(affine && affine->operand_terms == 3 && affine->result_terms == 1 &&
            affine->linear == 3 && !affine->additive && affine->once == 4 && affine->flops == 2);
  const AsUserRule *add = as_user_rules_find(&rules, "torch.my.add.two", &arena);
  CU_ASSERT(add && add->additive && add->linear == 3);
  CU_ASSERT_PTR_NULL(as_user_rules_find(&rules, "torch.my.add.default", &arena));
  const AsUserRule *peak = as_user_rules_find(&rules, "torch.ops.my.peak", &arena);
  CU_ASSERT(peak && peak->reduction == AS_REDUCE_MAX && peak->next && peak->next->random);
  as_diag_release(&diag);
  as_arena_release(&arena);
}

static void check_refusal(const char *text, size_t length, const char *place, const char *cause) {
  AsArena arena = {0};
  AsDiag diag = {0};
  AsUserRules rules = {0};
  CU_ASSERT_FALSE(as_user_rules_parse(&rules, text, length, "f", &arena, &diag));
  CU_ASSERT(diag.messages.count == 1 && strcmp(diag.messages.items[0].place, place) == 0 &&
            strstr(diag.messages.items[0].text, cause));
  as_diag_release(&diag);
  as_arena_release(&arena);
}

static void refuses_bad_rules(void) {
  static const char *const cases[][2] = {
      {"a.b m -> m", "expected 'OP ="},
      {"a b = m -> m", "expected 'OP ="},
      {"a.b = m", "expected 'OPERANDS -> RESULTS'"},
      {"a.b = m -> m -> m", "cannot read the term"},
      {"a.b = batch -> batch", "cannot read the term 'batch'"},
      {"a.b = m ... -> m", "cannot read the term"},
      {"a.b = M -> M", "cannot read the term"},
      {"a.b = m m -> m", "has 'm' twice"},
      {"a.b = m -> m n", "'n' is in a result but in no operand"},
      {"a.b = m -> ... m", "'...' is in a result but in no operand"},
      {"a.b = m -> m; linear 1", "from 0 to 0"},
      {"a.b = m -> m; linear", "takes numbers of operands"},
      {"a.b = m -> m; once 99999999999999999999", "takes numbers of operands"},
      {"a.b = m, m -> m; linear 0; additive 1", "just once"},
      {"a.b = m -> m; linear 0; once 0", "cannot be both"},
      {"a.b = m -> m, m; once 0", "needs one result"},
      {"a.b = m -> ; reduce avg", "sum, max or min"},
      {"a.b = m -> ; reduce max; linear 0", "is not linear"},
      {"a.b = m -> m; flops nan", "takes a number"},
      {"a.b = m -> m; fast", "no clause 'fast'"},
  };
  AsArena arena = {0};
  for (int i = 0; i < AS_COUNT(cases); i++) {
    const char *text = as_arena_format(&arena, "version 1\n\n%s\n", cases[i][0]);
    check_refusal(text, strlen(text), "f:3", cases[i][1]);
  }
  as_arena_release(&arena);
}

static void refuses_other_files(void) {
  AsArena arena = {0};
  check_refusal("", 0, "f", "starts with the line 'version 1'");
  check_refusal("a.b = m -> m", 12, "f:1", "starts with the line 'version 1'");
  check_refusal("version 2", 9, "f:1", "only 1 is known");
  check_refusal("version 1\0", 10, "f", "zero byte");
  check_refusal(AS_NEW(&arena, char, AS_MAX_RULE_FILE_BYTES + 1), AS_MAX_RULE_FILE_BYTES + 1, "f",
                "at most 1 MiB");
  as_arena_release(&arena);
}

SUITE(CASE(reads_clauses), CASE(refuses_bad_rules), CASE(refuses_other_files))
