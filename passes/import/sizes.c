// The archive spells a size as SymPy's `srepr` does, "Mul(Integer(4), Symbol('s0', ...))", and a
// guard as Python, "L['x'].size()[1] < 500". Whatever cannot be followed leaves the whole program
// at the sizes of its example, with a note.

#include "passes/import/sizes.h"

#include "lib/sharding/sizes.h"
#include "lib/support/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_DEPTH = 64, MOST_POWER = 8 };

void as_pt2_fix_sizes(AsPt2Program *p, const char *why) {
  p->fixed_since = p->fixed_since ? p->fixed_since : why;
}

static bool accept(const char **cursor, const char *token) {
  bool found = strncmp(*cursor, token, strlen(token)) == 0;
  *cursor += found ? strlen(token) : 0;
  return found;
}

static const AsFormula *read_symbol(AsPt2Program *p, const char **cursor) {
  size_t length = strcspn(*cursor, "'");
  const AsFormula *name = as_formula_name(*cursor, length, &p->arena);
  *cursor += strcspn(*cursor, ")");
  return accept(cursor, ")") ? name : NULL;
}

static const AsFormula *read_srepr(AsPt2Program *p, const char **cursor, int depth);

static const AsFormula *read_power(AsPt2Program *p, const char **cursor, int depth) {
  const AsFormula *base = read_srepr(p, cursor, depth), *power = base;
  const AsFormula *exponent = base && accept(cursor, ", ") ? read_srepr(p, cursor, depth) : NULL;
  if (!exponent || exponent->atom_count || exponent->coefficient < 1 ||
      exponent->coefficient > MOST_POWER || !accept(cursor, ")"))
    return NULL;
  for (int i = 1; i < exponent->coefficient; i++)
    power = as_formula_combine(AS_FORMULA_MULTIPLY, power, base, &p->arena);
  return power;
}

static const AsFormula *read_srepr(AsPt2Program *p, const char **cursor, int depth) {
  static const struct {
    const char *call;
    AsOperation operation;
  } calls[] = {
      {"Add(", AS_FORMULA_ADD},
      {"Mul(", AS_FORMULA_MULTIPLY},
      {"FloorDiv(", AS_FORMULA_DIVIDE},
      {"CleanDiv(", AS_FORMULA_DIVIDE},
      {"Mod(", AS_FORMULA_MODULO},
      {"PythonMod(", AS_FORMULA_MODULO},
      {"Min(", AS_FORMULA_MIN},
      {"Max(", AS_FORMULA_MAX},
      {"Equality(", AS_FORMULA_EQUAL},
      {"Unequality(", AS_FORMULA_UNEQUAL},
      {"LessThan(", AS_FORMULA_AT_MOST},
      {"GreaterThan(", AS_FORMULA_AT_LEAST},
      {"StrictLessThan(", AS_FORMULA_LESS},
      {"StrictGreaterThan(", AS_FORMULA_GREATER},
      {"And(", AS_FORMULA_AND},
      {"Or(", AS_FORMULA_OR},
  };
  if (++depth > MOST_DEPTH)
    return NULL;
  if (accept(cursor, "Symbol('"))
    return read_symbol(p, cursor);
  if (accept(cursor, "Integer")) {
    size_t length = strcspn(*cursor, ")");
    const char *text = as_arena_string(&p->arena, *cursor, length += (*cursor)[length] == ')');
    *cursor += length;
    return as_formula_parse(text, &p->arena);
  }
  if (accept(cursor, "Pow("))
    return read_power(p, cursor, depth);
  for (int i = 0; i < AS_COUNT(calls); i++) {
    if (!accept(cursor, calls[i].call))
      continue;
    const AsFormula *formula = read_srepr(p, cursor, depth);
    while (formula && accept(cursor, ", "))
      formula =
          as_formula_combine(calls[i].operation, formula, read_srepr(p, cursor, depth), &p->arena);
    return accept(cursor, ")") ? formula : NULL;
  }
  return NULL;
}

// Each distinct text is read once.
static const AsFormula *read_text(AsPt2Program *p, const AsJson *expression, bool *is_new) {
  const AsJson *text = as_json_get(expression, "expr_str");
  *is_new = false;
  if (!as_json_is(text, AS_JSON_STRING))
    return NULL;
  AsMapEntry *entry = as_map_insert(&p->formulas, &p->arena, text->string, text->count, is_new);
  if (*is_new) {
    const char *cursor = text->string;
    const AsFormula *formula = read_srepr(p, &cursor, 0);
    entry->pointer = *cursor ? NULL : (void *)formula;
  }
  if (!entry->pointer)
    as_pt2_fix_sizes(p, "a size is more than a sum, product or quotient of others");
  return entry->pointer;
}

const AsFormula *as_pt2_read_formula(AsPt2Program *p, const AsJson *expression, int64_t example) {
  bool is_new;
  const AsFormula *formula = read_text(p, expression, &is_new);
  formula = formula ? formula : as_formula_constant(example, &p->arena);
  if (formula && is_new)
    *AS_PUSH(&p->arena, &p->examples) = (AsPt2Example){formula, example};
  return formula && formula->atom_count ? formula : NULL;
}

void as_pt2_read_condition(AsPt2Program *p, const AsJson *expression) {
  bool is_new;
  const AsFormula *formula = read_text(p, expression, &is_new);
  if (formula && is_new)
    *AS_PUSH(&p->arena, &p->conditions) = formula;
}

const AsFormula *as_pt2_dim_formula(AsPt2Program *p, const AsPt2Tensor *tensor, int dim) {
  return tensor->formulas && tensor->formulas[dim]
             ? tensor->formulas[dim]
             : as_formula_constant(tensor->sizes[dim], &p->arena);
}

static bool evaluate(const AsPt2Program *p, const AsFormula *formula, int64_t *value) {
  return formula && as_formula_evaluate(formula, p->sizes.items, p->sizes.count, value);
}

// Finds the value of `name` from a size that is linear in it, as those of inputs are.
static bool solve(AsPt2Program *p, const char *name, const AsPt2Example *example) {
  AsNamedSize *size = AS_PUSH(&p->arena, &p->sizes);
  int64_t at[2], value;
  bool ok = true;
  for (int i = 0; i < AS_COUNT(at); i++) {
    *size = (AsNamedSize){name, i};
    ok = ok && evaluate(p, example->formula, &at[i]) && llabs(at[i]) <= AS_MAX_TENSOR_BYTES;
  }
  ok = ok && at[1] != at[0] && fabs((double)example->value) <= (double)AS_MAX_TENSOR_BYTES;
  size->value = ok ? (example->value - at[0]) / (at[1] - at[0]) : 0;
  ok = ok && size->value > 0 && evaluate(p, example->formula, &value) && value == example->value;
  p->sizes.count -= !ok;
  return ok;
}

// Finds the one name of a size that has no value yet, if there is just one.
static void find_name(AsPt2Program *p, const AsPt2Example *example) {
  int64_t value;
  for (const char *at = example->formula->text;
       *at && p->sizes.count < AS_MAX_NAMED_SIZES && !evaluate(p, example->formula, &value);) {
    size_t length = strspn(at, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
    const AsFormula *name = as_formula_name(at, length, &p->arena);
    if (name && !evaluate(p, name, &value))
      solve(p, name->text, example);
    at += AS_MAX(length, 1);
  }
}

// A product may come before its factors, so this goes round until it finds no more names.
static void find_names(AsPt2Program *p) {
  for (int known = -1; known < p->sizes.count;) {
    known = p->sizes.count;
    for (int i = 0; i < p->examples.count; i++)
      find_name(p, &p->examples.items[i]);
  }
  for (int i = 0; i < p->examples.count; i++) {
    int64_t value;
    if (!evaluate(p, p->examples.items[i].formula, &value) || value != p->examples.items[i].value)
      as_pt2_fix_sizes(p, "a size does not follow from those of the inputs");
  }
}

static void add_bound(AsPt2Program *p, const char *size, AsOperation operation, int64_t bound) {
  *AS_PUSH(&p->arena, &p->conditions) =
      as_formula_combine(operation, as_formula_parse(size, &p->arena),
                         as_formula_constant(bound, &p->arena), &p->arena);
}

// PyTorch takes every size to be at least 2 while it traces, and lets a 1 pass when it runs.
static void read_ranges(AsPt2Program *p) {
  const AsJson *ranges = as_json_get(p->model, "range_constraints");
  for (int i = 0; as_json_is(ranges, AS_JSON_OBJECT) && i < ranges->count; i++) {
    const AsJson *range = &ranges->items[i];
    const AsJson *least = as_json_get(range, "min_val"), *most = as_json_get(range, "max_val");
    int64_t value;
    if (!evaluate(p, as_formula_parse(range->key, &p->arena), &value))
      continue; // it depends on data
    if (as_json_is(least, AS_JSON_INTEGER) && least->integer > 2)
      add_bound(p, range->key, AS_FORMULA_AT_LEAST, least->integer);
    if (as_json_is(most, AS_JSON_INTEGER))
      add_bound(p, range->key, AS_FORMULA_AT_MOST, most->integer);
  }
}

// Reads "['x'][0].size()[1]". PyTorch names that input x_0.
static const AsFormula *read_source(AsPt2Program *p, const char **cursor) {
  const char *name = "";
  while (accept(cursor, "[")) {
    accept(cursor, "'");
    size_t length = strcspn(*cursor, "']");
    name = as_arena_format(&p->arena, "%s%s%.*s", name, *name ? "_" : "", (int)length, *cursor);
    *cursor += length;
    accept(cursor, "'");
    if (!accept(cursor, "]") || strlen(name) > AS_MAX_FORMULA_BYTES)
      return NULL;
  }
  char *end;
  long dim = accept(cursor, ".size()[") ? strtol(*cursor, &end, 10) : -1;
  if (dim < 0 || *end != ']')
    return NULL;
  *cursor = end + 1;
  for (const AsPt2Input *input = p->inputs.items; input < p->inputs.items + p->inputs.count;
       input++)
    if (input->input_index >= 0 && strcasecmp(input->name, name) == 0 && dim < input->tensor->rank)
      return as_pt2_dim_formula(p, input->tensor, (int)dim);
  return NULL;
}

static const AsFormula *read_guard(AsPt2Program *p, const char *cursor) {
  AsText text = {0};
  const AsFormula *size = as_formula_constant(0, &p->arena);
  for (const char *next; size && (next = strstr(cursor, "L["));) {
    as_text_append(&text, cursor, (size_t)(next - cursor));
    cursor = next + 1;
    size = read_source(p, &cursor);
    as_text_print(&text, "(%s)", size ? size->text : "");
  }
  as_text_put(&text, cursor);
  const AsFormula *guard = size ? as_formula_parse(text.data, &p->arena) : NULL;
  as_text_release(&text);
  return guard;
}

static void read_guards(AsPt2Program *p) {
  const AsJson *guards = as_json_get(p->model, "guards_code");
  for (int i = 0; as_json_is(guards, AS_JSON_ARRAY) && i < guards->count; i++)
    *AS_PUSH(&p->arena, &p->conditions) = as_json_is(&guards->items[i], AS_JSON_STRING)
                                              ? read_guard(p, guards->items[i].string)
                                              : NULL;
}

// The planner needs each factor of a size to be at least 1 in the example.
static void check_tensor(AsPt2Program *p, const AsPt2Tensor *tensor, AsSizes *sizes) {
  double coded_bytes = as_dtypes[tensor->dtype].bytes;
  for (int dim = 0; tensor->formulas && !tensor->dynamic && dim < tensor->rank; dim++) {
    int64_t code = 1;
    const char *fault = as_sizes_encode(sizes, as_pt2_dim_formula(p, tensor, dim), &code);
    if (fault && tensor->formulas[dim])
      as_pt2_fix_sizes(p, fault);
    coded_bytes *= (double)code;
  }
  if (coded_bytes > (double)AS_MAX_TENSOR_BYTES)
    as_pt2_fix_sizes(p, "too many sizes of one tensor vary");
}

void as_pt2_settle_sizes(AsPt2Program *p) {
  if (p->examples.count == 0)
    return;
  find_names(p);
  read_ranges(p);
  read_guards(p);
  for (int i = 0; i < p->conditions.count; i++) {
    int64_t holds;
    if (!evaluate(p, p->conditions.items[i], &holds) || !holds)
      as_pt2_fix_sizes(p, "one of its guards is not a comparison of its inputs' sizes");
  }
  AsSizes sizes = {&p->arena, {p->sizes.items, p->sizes.count}};
  for (int i = 0; i < p->inputs.count; i++)
    check_tensor(p, p->inputs.items[i].tensor, &sizes);
  for (int i = 0; i < p->nodes.count && !p->fixed_since; i++)
    for (int r = 0; r < p->nodes.items[i]->result_count; r++)
      check_tensor(p, p->nodes.items[i]->results[r], &sizes);
}
