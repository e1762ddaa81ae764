// A product only joins lists of atoms, so factors stay apart. A sum multiplies both sides out,
// collects like terms, and then takes out what all terms share.

#include "lib/sharding/formula.h"

#include "lib/sharding/rule.h"
#include "lib/support/text.h"

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_TERMS = 64, MOST_DEPTH = 64 };

typedef AS_LIST(const AsFormula *) Terms;

// A name has no operands. A sum has any number, none of which holds a sum.
struct AsAtom {
  AsOperation operation;
  Terms operands;
  const char *text; // safe as a factor
};

// Operations that bind tighter have a higher level. Those with level 0 are written as calls.
static const struct {
  const char *text;
  int level;
} operations[AS_FORMULA_OPERATION_COUNT] = {
    [AS_FORMULA_ADD] = {"+", 4},       [AS_FORMULA_SUBTRACT] = {"-", 4},
    [AS_FORMULA_MULTIPLY] = {"*", 5},  [AS_FORMULA_DIVIDE] = {"//", 5},
    [AS_FORMULA_MODULO] = {"%", 5},    [AS_FORMULA_MIN] = {"min"},
    [AS_FORMULA_MAX] = {"max"},        [AS_FORMULA_EQUAL] = {"==", 3},
    [AS_FORMULA_UNEQUAL] = {"!=", 3},  [AS_FORMULA_AT_MOST] = {"<=", 3},
    [AS_FORMULA_AT_LEAST] = {">=", 3}, [AS_FORMULA_LESS] = {"<", 3},
    [AS_FORMULA_GREATER] = {">", 3},   [AS_FORMULA_AND] = {"and", 2},
    [AS_FORMULA_OR] = {"or", 1},
};
enum { COMPARISON_LEVEL = 3, TOP_LEVEL = 5 };

static const char *take_text(AsText *text, AsArena *arena) {
  const char *copy =
      text->length > AS_MAX_FORMULA_BYTES ? NULL : as_arena_string(arena, text->data, text->length);
  as_text_release(text);
  return copy;
}

static void write_product(AsText *text, int64_t coefficient, const AsFormula *formula) {
  if (coefficient != 1 || formula->atom_count == 0)
    as_text_print(text, "%" PRId64 "%s", coefficient, formula->atom_count ? "*" : "");
  for (int i = 0; i < formula->atom_count; i++)
    as_text_print(text, "%s%s", i ? "*" : "", formula->atoms[i]->text);
}

static int compare_atoms(const void *left, const void *right) {
  return strcmp((*(const AsAtom *const *)left)->text, (*(const AsAtom *const *)right)->text);
}

static const AsFormula *make_product(int64_t coefficient, const AsAtom *const *atoms, int count,
                                     AsArena *arena) {
  if (coefficient == INT64_MIN)
    return NULL;
  AsFormula *formula = AS_NEW(arena, AsFormula, 1);
  *formula = (AsFormula){coefficient, coefficient ? count : 0};
  formula->atoms = AS_NEW(arena, const AsAtom *, formula->atom_count);
  for (int i = 0; i < formula->atom_count; i++)
    formula->atoms[i] = atoms[i];
  qsort((void *)formula->atoms, (size_t)formula->atom_count, sizeof *atoms, compare_atoms);
  AsText text = {0};
  const char *only = coefficient == 1 && count == 1 ? atoms[0]->text : "";
  if (only[0] == '(')
    as_text_append(&text, only + 1, strlen(only) - 2);
  else
    write_product(&text, coefficient, formula);
  formula->text = take_text(&text, arena);
  return formula->text ? formula : NULL;
}

static const AsFormula *of_atom(AsAtom atom, AsArena *arena) {
  const AsAtom *kept = as_arena_copy(arena, &atom, 1, sizeof atom);
  return atom.text ? make_product(1, &kept, 1, arena) : NULL;
}

const AsFormula *as_formula_constant(int64_t value, AsArena *arena) {
  return make_product(value, NULL, 0, arena);
}

static size_t name_length(const char *text) {
  size_t length = 0;
  while (isascii(text[length]) && (isalnum(text[length]) || text[length] == '_'))
    length++;
  return length && !isdigit(text[0]) ? length : 0;
}

const AsFormula *as_formula_name(const char *name, size_t length, AsArena *arena) {
  static const char reserved[] =
      " False None True and as assert async await break class continue def del elif else except "
      "finally for from global if import in is lambda max min nonlocal not or pass raise return "
      "try while with yield ";
  const char *text = as_arena_string(arena, name, length);
  if (length == 0 || name_length(text) != length || text[0] == '_' ||
      strstr(reserved, as_arena_format(arena, " %s ", text)))
    return NULL;
  return of_atom((AsAtom){.text = text}, arena);
}

const AsFormula *as_formula_atom(const AsFormula *formula, int index, AsArena *arena) {
  return make_product(1, &formula->atoms[index], 1, arena);
}

static const AsFormula *multiply(const AsFormula *a, const AsFormula *b, AsArena *arena) {
  int64_t coefficient;
  if (!a || !b || __builtin_mul_overflow(a->coefficient, b->coefficient, &coefficient))
    return NULL;
  const AsAtom **atoms = AS_NEW(arena, const AsAtom *, a->atom_count + b->atom_count);
  for (int i = 0; i < a->atom_count + b->atom_count; i++)
    atoms[i] = i < a->atom_count ? a->atoms[i] : b->atoms[i - a->atom_count];
  return make_product(coefficient, atoms, a->atom_count + b->atom_count, arena);
}

static bool is_sum(const AsAtom *atom) {
  return atom->operands.count > 0 && atom->operation == AS_FORMULA_ADD;
}

// Orders terms by their atoms, with the constant last.
static int compare_terms(const void *left, const void *right) {
  const AsFormula *a = *(const AsFormula *const *)left, *b = *(const AsFormula *const *)right;
  int order = b->atom_count - a->atom_count;
  for (int i = 0; order == 0 && i < a->atom_count; i++)
    order = strcmp(a->atoms[i]->text, b->atoms[i]->text);
  return order;
}

static bool add_term(Terms *terms, const AsFormula *term, AsArena *arena) {
  for (int i = 0; term && i < terms->count; i++) {
    int64_t sum;
    if (compare_terms((const void *)&terms->items[i], (const void *)&term) != 0)
      continue;
    if (__builtin_add_overflow(terms->items[i]->coefficient, term->coefficient, &sum))
      return false;
    term = make_product(sum, term->atoms, term->atom_count, arena);
    terms->items[i] = terms->items[--terms->count];
    break;
  }
  if (term && term->coefficient)
    *AS_PUSH(arena, terms) = term;
  return term && terms->count <= MOST_TERMS;
}

// Adds the terms of `formula`, multiplied out.
static bool add_terms(Terms *sum, const AsFormula *formula, AsArena *arena) {
  Terms terms = {0};
  bool ok = formula && add_term(&terms, as_formula_constant(formula->coefficient, arena), arena);
  for (int i = 0; ok && i < formula->atom_count; i++) {
    const AsFormula *alone = as_formula_atom(formula, i, arena);
    Terms factor = is_sum(formula->atoms[i]) ? formula->atoms[i]->operands : (Terms){&alone, 1};
    Terms products = {0};
    for (int j = 0; ok && j < terms.count * factor.count; j++)
      ok = add_term(&products,
                    multiply(terms.items[j / factor.count], factor.items[j % factor.count], arena),
                    arena);
    terms = products;
  }
  for (int i = 0; ok && i < terms.count; i++)
    ok = add_term(sum, terms.items[i], arena);
  return ok;
}

// NULL if `term` lacks the atom.
static const AsFormula *without(const AsFormula *term, const AsAtom *atom, AsArena *arena) {
  const AsAtom **atoms = AS_NEW(arena, const AsAtom *, term->atom_count);
  int count = 0;
  for (int i = 0; i < term->atom_count; i++)
    if (count < i || strcmp(term->atoms[i]->text, atom->text) != 0)
      atoms[count++] = term->atoms[i];
  return count < term->atom_count ? make_product(term->coefficient, atoms, count, arena) : NULL;
}

// Divides the terms by what they all share, and returns that.
static const AsFormula *take_out_common(Terms *terms, AsArena *arena) {
  int64_t divisor = 0;
  for (int i = 0; i < terms->count; i++)
    divisor = as_gcd(llabs(terms->items[i]->coefficient), divisor);
  assert(divisor > 0); // no term is zero
  for (const AsFormula **term = terms->items; term < terms->items + terms->count; term++)
    *term =
        make_product((*term)->coefficient / divisor, (*term)->atoms, (*term)->atom_count, arena);
  const AsFormula *first = terms->items[0], *common = as_formula_constant(divisor, arena);
  for (int i = 0; i < first->atom_count; i++) {
    bool shared = true;
    for (int j = 0; j < terms->count; j++)
      shared &= without(terms->items[j], first->atoms[i], arena) != NULL;
    for (int j = 0; shared && j < terms->count; j++)
      terms->items[j] = without(terms->items[j], first->atoms[i], arena);
    common = shared ? multiply(common, as_formula_atom(first, i, arena), arena) : common;
  }
  return common;
}

static const AsFormula *add(const AsFormula *a, const AsFormula *b, AsArena *arena) {
  Terms terms = {0};
  if (!add_terms(&terms, a, arena) || !add_terms(&terms, b, arena))
    return NULL;
  if (terms.count < 2)
    return terms.count ? terms.items[0] : as_formula_constant(0, arena);
  const AsFormula *common = take_out_common(&terms, arena);
  qsort((void *)terms.items, (size_t)terms.count, sizeof *terms.items, compare_terms);
  AsText text = {0};
  for (int i = 0; i < terms.count; i++) {
    int64_t coefficient = terms.items[i]->coefficient;
    as_text_put(&text, i == 0 ? "(" : coefficient < 0 ? " - " : " + ");
    write_product(&text, i ? llabs(coefficient) : coefficient, terms.items[i]);
  }
  as_text_put(&text, ")");
  return multiply(common, of_atom((AsAtom){AS_FORMULA_ADD, terms, take_text(&text, arena)}, arena),
                  arena);
}

static bool apply(AsOperation operation, int64_t a, int64_t b, int64_t *result) {
  if (operation == AS_FORMULA_DIVIDE || operation == AS_FORMULA_MODULO) {
    if (b == 0 || a == INT64_MIN)
      return false;
    bool rounds_up = a % b != 0 && (a < 0) != (b < 0);
    *result = operation == AS_FORMULA_DIVIDE ? a / b - rounds_up : a % b + rounds_up * b;
    return true;
  }
  const int64_t results[AS_FORMULA_OPERATION_COUNT] = {[AS_FORMULA_MIN] = AS_MIN(a, b),
                                                       [AS_FORMULA_MAX] = AS_MAX(a, b),
                                                       [AS_FORMULA_EQUAL] = a == b,
                                                       [AS_FORMULA_UNEQUAL] = a != b,
                                                       [AS_FORMULA_AT_MOST] = a <= b,
                                                       [AS_FORMULA_AT_LEAST] = a >= b,
                                                       [AS_FORMULA_LESS] =
                                                           a<b, [AS_FORMULA_GREATER] = a> b,
                                                       [AS_FORMULA_AND] = a ? b : a,
                                                       [AS_FORMULA_OR] = a ? a : b};
  *result = results[operation];
  return operation != AS_FORMULA_ADD || !__builtin_add_overflow(a, b, result);
}

// NULL unless every factor of `b` is one of `a`.
static const AsFormula *divide_exactly(const AsFormula *a, const AsFormula *b, AsArena *arena) {
  if (b->coefficient < 1 || a->coefficient % b->coefficient != 0)
    return NULL;
  a = make_product(a->coefficient / b->coefficient, a->atoms, a->atom_count, arena);
  for (int i = 0; a && i < b->atom_count; i++)
    a = without(a, b->atoms[i], arena);
  return a;
}

// The formula as the operand of an operator.
static const char *enclosed(const AsFormula *formula, AsArena *arena) {
  bool is_plain = formula->atom_count == 0 || formula->text[name_length(formula->text)] == '\0';
  return is_plain ? formula->text : as_arena_format(arena, "(%s)", formula->text);
}

const AsFormula *as_formula_combine(AsOperation operation, const AsFormula *left,
                                    const AsFormula *right, AsArena *arena) {
  if (!left || !right)
    return NULL;
  if (operation == AS_FORMULA_SUBTRACT)
    return add(left, multiply(as_formula_constant(-1, arena), right, arena), arena);
  if (operation == AS_FORMULA_ADD || operation == AS_FORMULA_MULTIPLY)
    return (operation == AS_FORMULA_ADD ? add : multiply)(left, right, arena);
  int64_t value, divisor = right->atom_count ? 0 : right->coefficient;
  if (left->atom_count + right->atom_count == 0)
    return apply(operation, left->coefficient, divisor, &value) ? as_formula_constant(value, arena)
                                                                : NULL;
  bool divides = operation == AS_FORMULA_DIVIDE || operation == AS_FORMULA_MODULO;
  const AsFormula *quotient = divides ? divide_exactly(left, right, arena) : NULL;
  if (quotient)
    return operation == AS_FORMULA_DIVIDE ? quotient : as_formula_constant(0, arena);
  if ((operation == AS_FORMULA_MIN || operation == AS_FORMULA_MAX) &&
      strcmp(left->text, right->text) == 0)
    return left;
  AsAtom atom = {operation};
  *AS_PUSH(arena, &atom.operands) = left;
  *AS_PUSH(arena, &atom.operands) = right;
  const char *sign = operations[operation].text;
  atom.text = operations[operation].level
                  ? as_arena_format(arena, "(%s %s %s)", enclosed(left, arena), sign,
                                    enclosed(right, arena))
                  : as_arena_format(arena, "%s(%s, %s)", sign, left->text, right->text);
  return of_atom(atom, arena);
}

const AsFormula *as_formula_replace(const AsFormula *formula, AsReplaceName *replace, void *context,
                                    AsArena *arena) {
  const AsFormula *product = formula ? as_formula_constant(formula->coefficient, arena) : NULL;
  for (int i = 0; product && i < formula->atom_count; i++) {
    const AsAtom *atom = formula->atoms[i];
    const AsFormula *factor =
        atom->operands.count ? NULL : replace(context, as_formula_atom(formula, i, arena));
    for (int j = 0; j < atom->operands.count; j++) {
      const AsFormula *next = as_formula_replace(atom->operands.items[j], replace, context, arena);
      factor = j ? as_formula_combine(atom->operation, factor, next, arena) : next;
    }
    product = multiply(product, factor, arena);
  }
  return product;
}

// Every value fits in 64 bits, or it has none.
static const AsBounds unbounded = {-0x1p63, 0x1p63};

static AsBounds combine_bounds(AsOperation operation, AsBounds a, AsBounds b) {
  switch (operation) {
  case AS_FORMULA_ADD:
    return (AsBounds){a.least + b.least, a.most + b.most};
  case AS_FORMULA_MULTIPLY: {
    double ends[] = {a.least * b.least, a.least * b.most, a.most * b.least, a.most * b.most};
    return (AsBounds){fmax(fmin(fmin(ends[0], ends[1]), fmin(ends[2], ends[3])), unbounded.least),
                      fmin(fmax(fmax(ends[0], ends[1]), fmax(ends[2], ends[3])), unbounded.most)};
  }
  case AS_FORMULA_DIVIDE:
    return b.least < 1 ? unbounded
                       : (AsBounds){floor(fmin(a.least / b.least, a.least / b.most)),
                                    floor(fmax(a.most / b.least, a.most / b.most))};
  case AS_FORMULA_MODULO:
    return b.least < 1 ? unbounded : (AsBounds){0, b.most - 1};
  case AS_FORMULA_MIN:
    return (AsBounds){fmin(a.least, b.least), fmin(a.most, b.most)};
  case AS_FORMULA_MAX:
    return (AsBounds){fmax(a.least, b.least), fmax(a.most, b.most)};
  case AS_FORMULA_AND:
  case AS_FORMULA_OR:
    return (AsBounds){fmin(a.least, b.least), fmax(a.most, b.most)};
  default:
    return (AsBounds){0, 1};
  }
}

AsBounds as_formula_bounds(const AsFormula *formula) {
  AsBounds product = {(double)formula->coefficient, (double)formula->coefficient};
  for (int i = 0; i < formula->atom_count; i++) {
    const AsAtom *atom = formula->atoms[i];
    AsBounds factor = {1, (double)AS_MAX_TENSOR_BYTES};
    for (int j = 0; j < atom->operands.count; j++) {
      AsBounds next = as_formula_bounds(atom->operands.items[j]);
      factor = j ? combine_bounds(atom->operation, factor, next) : next;
    }
    product = combine_bounds(AS_FORMULA_MULTIPLY, product, factor);
  }
  return product;
}

typedef struct {
  const char *at;
  int depth;
  AsArena *arena;
} Parser;

static bool accept(Parser *p, const char *token) {
  const char *at = p->at + strspn(p->at, " ");
  size_t length = strlen(token);
  if (strncmp(at, token, length) != 0 || (isalpha(token[0]) && name_length(at) != length))
    return false;
  p->at = at + length;
  return true;
}

static AsOperation accept_operation(Parser *p, int level) {
  AsOperation operation = 0;
  while (operation < AS_FORMULA_OPERATION_COUNT &&
         !(operations[operation].level == level && accept(p, operations[operation].text)))
    operation++;
  return operation;
}

static const AsFormula *read_level(Parser *p, int level);

static const AsFormula *read_operand(Parser *p) {
  if (accept(p, "-"))
    return multiply(as_formula_constant(-1, p->arena), read_level(p, TOP_LEVEL + 1), p->arena);
  AsOperation call = accept_operation(p, 0);
  if (accept(p, "(")) {
    const AsFormula *formula = read_level(p, 1);
    while (formula && call < AS_FORMULA_OPERATION_COUNT && accept(p, ","))
      formula = as_formula_combine(call, formula, read_level(p, 1), p->arena);
    return accept(p, ")") ? formula : NULL;
  }
  const char *start = p->at + strspn(p->at, " ");
  if (call < AS_FORMULA_OPERATION_COUNT)
    return NULL;
  if (!isdigit((unsigned char)*start)) {
    p->at = start + name_length(start);
    return as_formula_name(start, name_length(start), p->arena);
  }
  char *end;
  errno = 0;
  int64_t value = strtoll(start, &end, 10);
  p->at = end;
  return errno ? NULL : as_formula_constant(value, p->arena);
}

static const AsFormula *read_level(Parser *p, int level) {
  if (level > TOP_LEVEL) {
    const AsFormula *operand = ++p->depth > MOST_DEPTH ? NULL : read_operand(p);
    p->depth--;
    return operand;
  }
  bool negated = level == COMPARISON_LEVEL && accept(p, "not");
  const AsFormula *formula = read_level(p, level + 1);
  for (int count = 0; formula; count++) {
    AsOperation operation = accept_operation(p, level);
    if (operation == AS_FORMULA_OPERATION_COUNT)
      break;
    if (level == COMPARISON_LEVEL && count > 0) // Python would read it as a chain
      return NULL;
    formula = as_formula_combine(operation, formula, read_level(p, level + 1), p->arena);
  }
  return negated ? as_formula_combine(AS_FORMULA_EQUAL, formula, as_formula_constant(0, p->arena),
                                      p->arena)
                 : formula;
}

const AsFormula *as_formula_read(const char **cursor, AsArena *arena) {
  if (strnlen(*cursor, 4 * (size_t)AS_MAX_FORMULA_BYTES) == 4 * (size_t)AS_MAX_FORMULA_BYTES)
    return NULL;
  Parser p = {*cursor, .arena = arena};
  const AsFormula *formula = read_level(&p, 1);
  *cursor = p.at;
  return formula;
}

const AsFormula *as_formula_parse(const char *text, AsArena *arena) {
  const AsFormula *formula = as_formula_read(&text, arena);
  return text[strspn(text, " ")] ? NULL : formula;
}

static bool evaluate_atom(const AsAtom *atom, const AsNamedSize *sizes, int size_count,
                          int64_t *value) {
  for (int i = 0; atom->operands.count == 0 && i < size_count; i++)
    if (strcmp(sizes[i].name, atom->text) == 0) {
      *value = sizes[i].value;
      return true;
    }
  bool ok = atom->operands.count > 0 &&
            as_formula_evaluate(atom->operands.items[0], sizes, size_count, value);
  for (int i = 1; ok && i < atom->operands.count; i++) {
    int64_t next;
    ok = as_formula_evaluate(atom->operands.items[i], sizes, size_count, &next) &&
         apply(atom->operation, *value, next, value);
  }
  return ok;
}

bool as_formula_evaluate(const AsFormula *formula, const AsNamedSize *sizes, int size_count,
                         int64_t *value) {
  *value = formula->coefficient;
  for (int i = 0; i < formula->atom_count; i++) {
    int64_t factor;
    if (!evaluate_atom(formula->atoms[i], sizes, size_count, &factor) ||
        __builtin_mul_overflow(*value, factor, value))
      return false;
  }
  return true;
}
