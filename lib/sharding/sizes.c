#include "lib/sharding/sizes.h"

#include <string.h>

// Larger primes would overflow a shape sooner, and smaller ones are mostly taken.
enum { FIRST_PRIME = 101 };

typedef struct AsCodedAtom {
  const AsFormula *formula;
  int64_t prime, example;
} CodedAtom;

bool as_sizes_note_fixed(AsSizes *sizes, int64_t size) {
  if (size < FIRST_PRIME || sizes->example.count == 0)
    return true;
  bool added;
  as_map_insert(&sizes->known, sizes->arena, &size, sizeof size, &added);
  if (added)
    *AS_PUSH(sizes->arena, &sizes->fixed) = size;
  return !as_sizes_vary(sizes, size);
}

static bool is_free_prime(const AsSizes *sizes, int64_t number) {
  for (int64_t divisor = 2; divisor * divisor <= number; divisor++)
    if (number % divisor == 0)
      return false;
  for (int i = 0; i < sizes->fixed.count; i++)
    if (sizes->fixed.items[i] % number == 0)
      return false;
  return true;
}

static const char *evaluate_atom(const AsSizes *sizes, const AsFormula *atom, int64_t *value) {
  const char *where = sizes->is_run ? "these sizes" : "the sizes to plan at";
  int least = !sizes->is_run;
  if (!as_formula_evaluate(atom, sizes->example.items, sizes->example.count, value))
    return as_arena_format(sizes->arena, "%s has no value at %s", atom->text, where);
  return *value < least
             ? as_arena_format(sizes->arena, "%s is under %d at %s", atom->text, least, where)
             : NULL;
}

static const char *find_prime(AsSizes *sizes, const AsFormula *formula, int64_t *prime) {
  *prime = FIRST_PRIME - 1;
  for (int i = 0; i < sizes->atoms.count; i++) {
    *prime = sizes->atoms.items[i].prime;
    if (strcmp(sizes->atoms.items[i].formula->text, formula->text) == 0)
      return NULL;
  }
  int64_t example;
  const char *fault = evaluate_atom(sizes, formula, &example);
  if (fault)
    return fault;
  if (sizes->atoms.count == AS_MAX_SIZE_ATOMS)
    return as_arena_format(sizes->arena, "a program's sizes have at most %d distinct factors",
                           AS_MAX_SIZE_ATOMS);
  do
    ++*prime;
  while (!is_free_prime(sizes, *prime));
  *AS_PUSH(sizes->arena, &sizes->atoms) = (CodedAtom){formula, *prime, example};
  return NULL;
}

const char *as_sizes_encode(AsSizes *sizes, const AsFormula *formula, int64_t *code) {
  if (!formula)
    return "expected a formula such as 4*s0*(s1 - 1)";
  *code = formula->coefficient;
  if (*code < 0 || !as_sizes_note_fixed(sizes, *code))
    return as_arena_format(sizes->arena, "%s has a coefficient that no size of the program has",
                           formula->text);
  for (int i = 0; i < formula->atom_count; i++) {
    int64_t prime, example;
    const char *fault = find_prime(sizes, as_formula_atom(formula, i, sizes->arena), &prime);
    if (fault)
      return fault;
    if (__builtin_mul_overflow(*code, prime, code) ||
        !as_formula_evaluate(formula, sizes->example.items, sizes->example.count, &example))
      return as_arena_format(sizes->arena, "%s is too large", formula->text);
  }
  return NULL;
}

const AsFormula *as_sizes_decode(const AsSizes *sizes, int64_t code) {
  AsArena *arena = sizes->arena;
  const AsFormula *formula = as_formula_constant(1, arena);
  for (const CodedAtom *atom = sizes->atoms.items; atom < sizes->atoms.items + sizes->atoms.count;
       atom++)
    for (; code != 0 && code % atom->prime == 0; code /= atom->prime)
      formula = as_formula_combine(AS_FORMULA_MULTIPLY, formula, atom->formula, arena);
  return as_formula_combine(AS_FORMULA_MULTIPLY, formula, as_formula_constant(code, arena), arena);
}

bool as_sizes_meet(const AsSizes *sizes, const char *condition) {
  const AsFormula *formula = as_formula_parse(condition, sizes->arena);
  int64_t holds;
  return formula &&
         as_formula_evaluate(formula, sizes->example.items, sizes->example.count, &holds) && holds;
}

const char *as_sizes_of_run(AsSizes *run, const AsSizes *sizes, const AsNamedSize *values,
                            AsArena *arena) {
  *run = (AsSizes){arena, .is_run = true};
  for (int i = 0; i < sizes->example.count; i++)
    *AS_PUSH(arena, &run->example) = values[i];
  const char *fault = NULL;
  for (int i = 0; !fault && i < sizes->atoms.count; i++) {
    CodedAtom *atom = AS_PUSH(arena, &run->atoms);
    *atom = sizes->atoms.items[i];
    fault = evaluate_atom(run, atom->formula, &atom->example);
  }
  return fault;
}

bool as_sizes_vary(const AsSizes *sizes, int64_t code) {
  for (int i = 0; code >= FIRST_PRIME && i < sizes->atoms.count; i++)
    if (code % sizes->atoms.items[i].prime == 0)
      return true;
  return false;
}

bool as_sizes_vary_in(const AsSizes *sizes, const AsShape *shape) {
  for (int dim = 0; dim < shape->rank; dim++)
    if (as_sizes_vary(sizes, shape->sizes[dim]))
      return true;
  return false;
}

int64_t as_example_size(const AsSizes *sizes, int64_t code) {
  int64_t varying = 1;
  for (int i = 0; code >= FIRST_PRIME && i < sizes->atoms.count; i++)
    for (; code % sizes->atoms.items[i].prime == 0; code /= sizes->atoms.items[i].prime)
      varying *= sizes->atoms.items[i].example;
  return code * varying;
}

AsShape as_example_shape(const AsSizes *sizes, const AsShape *shape) {
  AsShape example = *shape;
  for (int dim = 0; sizes->atoms.count > 0 && dim < shape->rank; dim++)
    example.sizes[dim] = as_example_size(sizes, shape->sizes[dim]);
  return example;
}

AsPlacement as_example_placement(const AsSizes *sizes, const AsPlacement *placement) {
  AsPlacement example = *placement;
  for (AsEntry *entry = example.axes; entry < example.axes + AS_MAX_AXES; entry++)
    entry->span = (AsSpan){as_example_size(sizes, entry->span.outer),
                           as_example_size(sizes, entry->span.size)};
  return example;
}

AsShape as_example_local_shape(const AsSizes *sizes, const AsPlacement *placement,
                               const AsMesh *mesh, const AsShape *shape) {
  if (sizes->atoms.count == 0)
    return as_placement_local_shape(placement, mesh, shape, NULL);
  AsPlacement cut = as_example_placement(sizes, placement);
  AsShape whole = as_example_shape(sizes, shape);
  return as_placement_local_shape(&cut, mesh, &whole, NULL);
}

// The first chunk of a first chunk is the first of as many chunks as both cuts make.
const AsFormula *as_sizes_local_bytes(const AsSizes *sizes, const AsPlacement *placement,
                                      const AsMesh *mesh, const AsShape *shape) {
  AsArena *arena = sizes->arena;
  int64_t uncut = as_shape_bytes(shape);
  const AsFormula *parts = as_formula_constant(1, arena);
  for (AsAxes left = as_placement_axes(placement, AS_SHARD) & ~as_placement_owned_axes(placement);
       left;) {
    AsAxes nest = as_placement_nest(placement, __builtin_ctz(left));
    int64_t span = placement->axes[__builtin_ctz(left)].span.size;
    int ranks = as_mesh_group_size(mesh, nest);
    const AsFormula *padded = as_formula_combine(AS_FORMULA_ADD, as_sizes_decode(sizes, span),
                                                 as_formula_constant(ranks - 1, arena), arena);
    parts = as_formula_combine(
        AS_FORMULA_MULTIPLY, parts,
        as_formula_combine(AS_FORMULA_DIVIDE, padded, as_formula_constant(ranks, arena), arena),
        arena);
    uncut /= span;
    left &= ~nest;
  }
  return as_formula_combine(AS_FORMULA_MULTIPLY, parts, as_sizes_decode(sizes, uncut), arena);
}
