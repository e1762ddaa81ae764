// Finds the rule of each op of a function. Ops that are alike get the same rule, so that whatever
// is derived from a rule is derived once.

#pragma once

#include "dialect/custom/custom.h"
#include "passes/analysis/function.h"

typedef struct {
  const AsRule *rule;
  const AsVocabulary *vocabulary; // NULL if the op has no rule, or is a reshard
} AsFoundRule;

typedef struct {
  AsPass *pass;
  const AsFunction *function;
  AsUserRules user_rules;
  AsMap by_op, by_contents;
  AS_LIST(const void *) key;
} AsRuleLookup;

bool as_rule_lookup_begin(AsRuleLookup *lookup, AsPass *pass, const AsFunction *function);
// The op's inputs and results must be in the graph. Returns NULL after an error.
const AsFoundRule *as_rule_lookup_find(AsRuleLookup *lookup, MlirOperation source, const AsOp *op,
                                       int input_count);
