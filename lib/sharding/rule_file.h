// Reads the rules that users give for their own ops. docs/ops.md describes the format.
//
//     version 1
//     mylib::affine = ... k, n k, bias: n -> ... n; linear 0 1; once 2; flops 2

#pragma once

#include "lib/sharding/placement.h"
#include "lib/support/diag.h"
#include "lib/support/map.h"

enum { AS_MAX_RULE_FILE_BYTES = 1 << 20, AS_MAX_RULE_TERMS = 64, AS_MAX_RULES_PER_OP = 256 };

typedef struct AsUserRule {
  const char *notation;
  int operand_terms, result_terms;
  uint64_t linear, once; // sets of operand terms: bit i is term i
  bool additive, random;
  double flops; // at each point of the space of factors
  AsReduction reduction;
  struct AsUserRule *next; // a later rule for the same op
} AsUserRule;

// Zeroed, it has no rule.
typedef struct {
  AsMap by_name;
} AsUserRules;

// Adds the rules in `text`. Errors name `file` and a line.
bool as_user_rules_parse(AsUserRules *rules, const char *text, size_t length, const char *file,
                         AsArena *arena, AsDiag *diag);
// The first rule for an op, or NULL. Spellings such as "a::b" and "torch.a.b.default" are alike.
const AsUserRule *as_user_rules_find(const AsUserRules *rules, const char *name, AsArena *arena);
