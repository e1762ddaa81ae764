#include "lib/sharding/rule.h"

#include <assert.h>
#include <ctype.h>
#include <string.h>

AsRule *as_rule_create(int operand_count, int result_count, AsArena *arena) {
  AsRule *rule = AS_NEW(arena, AsRule, 1);
  rule->operand_count = operand_count;
  rule->result_count = result_count;
  rule->tensors = AS_NEW(arena, AsRuleTensor, operand_count + result_count);
  rule->arena = arena;
  return rule;
}

AsRule *as_rule_add_alternative(AsRule *rule) {
  AsRule *other = as_rule_create(rule->operand_count, rule->result_count, rule->arena);
  memcpy(other->tensors, rule->tensors, as_rule_tensor_count(rule) * sizeof *rule->tensors);
  other->sizes = rule->sizes;
  other->flops = rule->flops;
  other->kernel = rule->kernel;
  other->random = rule->random;
  rule->next = other;
  return other;
}

int as_rule_add_factor(AsRule *rule, int64_t size) {
  assert(rule->factor_count < AS_MAX_FACTORS);
  rule->factors[rule->factor_count] = (AsFactor){.size = size};
  return rule->factor_count++;
}

void as_rule_place(AsRule *rule, int factor, int tensor, int dim, int64_t outer) {
  // An empty dimension has no spans, and a factor of one index cannot be split.
  if (rule->factors[factor].size > 1 && as_rule_shape(rule, tensor)->sizes[dim] > 0)
    *AS_PUSH(rule->arena, &rule->occurrences) = (AsOccurrence){tensor, dim, factor, outer};
}

bool as_rule_bind(AsRule *rule, int factor, int tensor, int dim) {
  const AsShape *shape = as_rule_shape(rule, tensor);
  if (dim < 0)
    return true;
  if (dim >= shape->rank)
    return false;
  if (shape->sizes[dim] == rule->factors[factor].size)
    as_rule_place(rule, factor, tensor, dim, 1);
  return shape->sizes[dim] == rule->factors[factor].size || shape->sizes[dim] == 1;
}

void as_rule_add_collective(AsRule *rule, AsRuleCollective collective) {
  assert(rule->collective_count < AS_MAX_RULE_COLLECTIVES);
  rule->collectives[rule->collective_count++] = collective;
}

int as_rule_ring(const AsRule *rule) {
  for (int f = 0; f < rule->factor_count; f++)
    if (rule->factors[f].is_ring)
      return f;
  return AS_NONE;
}

bool as_rule_may_communicate(const AsRule *rule) {
  return rule && (rule->collective_count > 0 || rule->exchanges || as_rule_ring(rule) != AS_NONE ||
                  as_rule_may_communicate(rule->next));
}

void as_rule_keep_whole(AsRule *rule, int factor) {
  int kept = 0;
  for (int i = 0; i < rule->occurrences.count; i++)
    if (rule->occurrences.items[i].factor != factor)
      rule->occurrences.items[kept++] = rule->occurrences.items[i];
  rule->occurrences.count = kept;
}

bool as_rule_broadcast(AsRule *rule, const AsShape *shape, unsigned whole_dims) {
  for (int dim = 0; dim < shape->rank; dim++) {
    if (whole_dims >> dim & 1)
      continue;
    int factor = as_rule_add_factor(rule, shape->sizes[dim]);
    for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++)
      if (!as_rule_bind(rule, factor, tensor,
                        dim + as_rule_shape(rule, tensor)->rank - shape->rank))
        return false;
  }
  return true;
}

int64_t as_gcd(int64_t a, int64_t b) {
  return b ? as_gcd(b, a % b) : a;
}

// In the flattened tensor, each dimension covers the digits between two running products. Where a
// dimension of each shape overlap, the digits from the lcm of their starts to the gcd of their
// ends mean the same in both.
bool as_rule_reshape(AsRule *rule) {
  int result = rule->operand_count;
  const AsShape *from = as_rule_shape(rule, 0), *to = as_rule_shape(rule, result);
  if (as_shape_elements(from) != as_shape_elements(to))
    return false;
  if (as_shape_elements(from) == 0)
    return true;
  int64_t from_start = 1;
  for (int i = 0; i < from->rank; from_start *= from->sizes[i++]) {
    int64_t to_start = 1;
    for (int j = 0; j < to->rank; to_start *= to->sizes[j++]) {
      int64_t end = as_gcd(from_start * from->sizes[i], to_start * to->sizes[j]);
      if (end % from_start != 0 || end % to_start != 0)
        continue;
      int64_t start = from_start / as_gcd(from_start, to_start) * to_start;
      if (end == start)
        continue;
      int factor = as_rule_add_factor(rule, end / start);
      as_rule_place(rule, factor, 0, i, start / from_start);
      as_rule_place(rule, factor, result, j, start / to_start);
    }
  }
  return true;
}

// The text of term `index`, up to a comma, the arrow or the end; NULL past the last.
static const char *find_term(const char *notation, int index) {
  for (; index > 0; index--) {
    notation = strpbrk(notation, ",>");
    if (!notation)
      return NULL;
    notation++;
  }
  return notation + strspn(notation, " ");
}

int as_notation_find_term(const char *notation, const char *name, size_t length) {
  const char *term;
  for (int index = 0; (term = find_term(notation, index)); index++)
    if (strncmp(term, name, length) == 0 && term[length] == ':')
      return index;
  return -1;
}

bool as_notation_has_name(const char *notation, int term) {
  const char *text = find_term(notation, term);
  return text && text[strcspn(text, ":,-")] == ':';
}

int as_notation_operand_count(const char *notation) {
  int count = 1;
  for (; *notation && *notation != '>'; notation++)
    count += *notation == ',';
  return count;
}

// A dimension's symbol: a letter, a dimension of "..." counted from its end, or WHOLE.
enum { LETTERS = 26, SYMBOLS = LETTERS + AS_MAX_DIMS, WHOLE = -1 };

static bool read_term(const char *term, int rank, int symbols[AS_MAX_DIMS]) {
  if (!term)
    return false;
  const char *end = term + strcspn(term, ",-");
  const char *colon = memchr(term, ':', (size_t)(end - term));
  const char *start = colon ? colon + 1 : term;
  int dim = rank;
  for (; end > start && dim > 0 && end[-1] != '.'; end--)
    if (end[-1] != ' ')
      symbols[--dim] = islower((unsigned char)end[-1]) ? end[-1] - 'a' : WHOLE;
  if (dim > 0 && end == start)
    return false;
  if (!colon && start + strspn(start, ". ") < end)
    return false; // the tensor has too few dimensions
  for (int back = 0; dim > 0; back++)
    symbols[--dim] = LETTERS + back;
  return true;
}

bool as_rule_read(AsRule *rule, const char *notation, const int *terms, int factors[26]) {
  int tensor_count = as_rule_tensor_count(rule);
  int (*symbols)[AS_MAX_DIMS] = as_arena_alloc(rule->arena, (size_t)tensor_count, sizeof *symbols);
  int factor_of[SYMBOLS];
  memset(factor_of, -1, sizeof factor_of);

  for (int tensor = 0; tensor < tensor_count; tensor++) {
    const AsShape *shape = as_rule_shape(rule, tensor);
    if (terms[tensor] < 0 ||
        !read_term(find_term(notation, terms[tensor]), shape->rank, symbols[tensor]))
      return false;
    for (int dim = 0; dim < shape->rank; dim++) {
      int symbol = symbols[tensor][dim];
      if (symbol == WHOLE)
        continue;
      if (factor_of[symbol] < 0 && rule->factor_count == AS_MAX_FACTORS)
        return false;
      if (factor_of[symbol] < 0)
        factor_of[symbol] = as_rule_add_factor(rule, 1);
      if (shape->sizes[dim] != 1)
        rule->factors[factor_of[symbol]].size = shape->sizes[dim];
    }
  }
  for (int tensor = 0; tensor < tensor_count; tensor++)
    for (int dim = 0; dim < as_rule_shape(rule, tensor)->rank; dim++)
      if (symbols[tensor][dim] != WHOLE &&
          !as_rule_bind(rule, factor_of[symbols[tensor][dim]], tensor, dim))
        return false;
  if (factors)
    memcpy(factors, factor_of, LETTERS * sizeof *factors);
  return true;
}
