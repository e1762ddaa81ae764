// Globs against names.

#include "lib/support/arena.h"
#include "lib/support/glob.h"
#include "test/unit/suite.h"

static void stars_match_any_text(void) {
  CU_ASSERT(as_glob_match("*.weight", "a.b.weight"));
  CU_ASSERT(as_glob_match("a*b*c", "abc"));
  CU_ASSERT_FALSE(as_glob_match("*.weight", "a.weights"));
}

static void sets_match_their_members(void) {
  CU_ASSERT(as_glob_match("layers.{0..4}.w", "layers.4.w"));
  CU_ASSERT_FALSE(as_glob_match("layers.{0..4}.w", "layers.5.w"));
  CU_ASSERT_FALSE(as_glob_match("layers.{0..4}.w", "layers.40.w"));
  CU_ASSERT_FALSE(as_glob_match("layers.{0..4}.w", "layers.04.w"));
  CU_ASSERT_FALSE(as_glob_match("layers.{0..4}.w", "layers..w"));
  CU_ASSERT(as_glob_match("l.{0..11,13..119}", "l.100"));
  CU_ASSERT_FALSE(as_glob_match("l.{0..11,13..119}", "l.12"));
  CU_ASSERT(as_glob_match("l.{3-7, 9 }", "l.5") && as_glob_match("l.{3-7, 9 }", "l.9"));
  CU_ASSERT(as_glob_match("l.{7..3}", "l.5"));
  CU_ASSERT(as_glob_match("l.{08..12}", "l.09") && as_glob_match("l.{08..12}", "l.10"));
  CU_ASSERT_FALSE(as_glob_match("l.{08..12}", "l.9"));
  CU_ASSERT(as_glob_match("*.{0..1}.{q_proj,k*}.weight", "net.1.k_proj.weight"));
  CU_ASSERT_FALSE(as_glob_match("*.{0..1}.{q_proj,k*}.weight", "net.1.v_proj.weight"));
  CU_ASSERT(as_glob_match("{a,ab}{c,bcd}", "abcd"));
  CU_ASSERT(as_glob_match("w{,_scale}", "w"));
}

static void escapes_match_their_bytes(void) {
  CU_ASSERT(as_glob_match("a\\x1b.\\xFF", "a\x1b.\xff"));
  CU_ASSERT(as_glob_match("\\x7b0,1}", "{0,1}"));
  CU_ASSERT_FALSE(as_glob_match("\\x7b0,1}", "0"));
  CU_ASSERT_FALSE(as_glob_match("\\x2a", "a"));
}

static void a_name_matches_itself(void) {
  static const char *const names[] = {"", "a{0..1}", "{", "}{", "{{a}}", "\\", "\\x4", "\\x41"};
  for (int i = 0; i < AS_COUNT(names); i++)
    CU_ASSERT(as_glob_match(names[i], names[i]));
}

static void distance_forgives_stars_and_sets(void) {
  CU_ASSERT_EQUAL(as_glob_distance("*.wieght", "a.weight"), 2);
  CU_ASSERT_EQUAL(as_glob_distance("layer.{0..4}.w", "layers.12.w"), 1);
}

SUITE(CASE(stars_match_any_text), CASE(sets_match_their_members), CASE(escapes_match_their_bytes),
      CASE(a_name_matches_itself), CASE(distance_forgives_stars_and_sets))
