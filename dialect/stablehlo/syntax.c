#include "dialect/stablehlo/syntax.h"

#include <ctype.h>

// Each `take` function moves `*at` past blanks and what it reads.

static bool take(const char **at, const char *token) {
  *at += strspn(*at, " \t\r\n");
  if (strncmp(*at, token, strlen(token)) != 0)
    return false;
  *at += strlen(token);
  return true;
}

static bool take_end(const char **at) {
  return take(at, ">") && take(at, "") && **at == '\0';
}

static bool take_integer(const char **at, int64_t *value) {
  bool negative = take(at, "-");
  size_t digits = strspn(*at, "0123456789");
  if (digits == 0 || digits > 18)
    return false;
  for (*value = 0; digits > 0; digits--)
    *value = 10 * *value + (*(*at)++ - '0');
  *value = negative ? -*value : *value;
  return true;
}

static const char *take_string(const char **at, AsArena *arena) {
  const char *end = take(at, "\"") ? strchr(*at, '"') : NULL;
  if (!end)
    return NULL;
  const char *string = as_arena_string(arena, *at, (size_t)(end - *at));
  *at = end + 1;
  return string;
}

// For a loop over a list whose opening bracket has been taken: whether item `index` follows. A
// missing comma moves to the end of the text, where whatever is read next fails.
static bool take_next(const char **at, const char *closing, int index) {
  if (take(at, closing))
    return false;
  if (index > 0 && !take(at, ","))
    *at += strlen(*at);
  return true;
}

static bool take_integers(const char **at, AsIntegers *list) {
  *list = (AsIntegers){0};
  if (!take(at, "["))
    return take_integer(at, &list->items[list->count++]);
  for (; take_next(at, "]", list->count); list->count++)
    if (list->count == AS_MAX_DIMS || !take_integer(at, &list->items[list->count]))
      return false;
  return true;
}

int as_integers_find(const AsIntegers *list, int64_t item) {
  for (int i = 0; i < list->count; i++)
    if (list->items[i] == item)
      return i;
  return AS_NONE;
}

bool as_syntax_read_fields(const char *text, const char *kind, const char *const *names,
                           AsIntegers *lists) {
  for (int field = 0; names[field]; field++)
    lists[field] = (AsIntegers){0};
  if (!take(&text, kind) || !take(&text, "<"))
    return false;
  for (int i = 0; take_next(&text, ">", i); i++) {
    int field = 0;
    while (names[field] && !take(&text, names[field]))
      field++;
    if (!names[field] || !take(&text, "=") || !take_integers(&text, &lists[field]))
      return false;
  }
  return true;
}

static bool take_layout(const char **at, const char *first, const char *second, int64_t dims[2]) {
  dims[0] = dims[1] = AS_NONE;
  if (!take(at, "["))
    return false;
  for (int dim = 0; take_next(at, "]", dim); dim++) {
    int64_t spatial;
    if (take(at, first))
      dims[0] = dim;
    else if (take(at, second))
      dims[1] = dim;
    else if (!take_integer(at, &spatial))
      return false;
  }
  return dims[0] != AS_NONE && dims[1] != AS_NONE;
}

bool as_syntax_read_convolution(const char *text, int64_t dims[3][2]) {
  return take(&text, "conv<") && take_layout(&text, "b", "f", dims[0]) && take(&text, "x") &&
         take_layout(&text, "i", "o", dims[1]) && take(&text, "->") &&
         take_layout(&text, "b", "f", dims[2]) && take_end(&text);
}

const char *as_syntax_read_mesh(const char *text, AsArena *arena) {
  if (!take(&text, "mesh<") || !take(&text, "["))
    return NULL;
  const char *mesh = "";
  for (int i = 0; take_next(&text, "]", i); i++) {
    const char *name = take_string(&text, arena);
    int64_t size;
    if (i == AS_MAX_AXES || !name || !take(&text, "=") || !take_integer(&text, &size))
      return NULL;
    mesh = as_arena_format(arena, "%s%s%s=%lld", mesh, i ? "," : "", name, (long long)size);
  }
  return mesh;
}

static const char unreadable[] = "it is not a sharding of whole mesh axes";

static const char *take_dimension(const char **at, const AsMesh *mesh, AsAnnotation *annotation,
                                  AsAxes *used, AsArena *arena) {
  if (annotation->rank == AS_MAX_DIMS || !take(at, "{"))
    return unreadable;
  AsIntegers *axes = &annotation->axes[annotation->rank++];
  for (int i = 0; take_next(at, "}", i); i++) {
    if (take(at, "?")) {
      annotation->is_open = true;
      continue;
    }
    const char *name = take_string(at, arena);
    AsAxes axis;
    if (!name)
      return unreadable;
    if (!as_axes_parse(mesh, name, &axis))
      return as_arena_format(arena, "the mesh %s has no axis '%.60s'", as_mesh_format(mesh, arena),
                             name);
    if (axis & *used)
      return as_arena_format(arena, "it names '%.60s' twice", name);
    *used |= axis;
    axes->items[axes->count++] = __builtin_ctz(axis);
  }
  int64_t priority;
  return take(at, "p") && !take_integer(at, &priority) ? unreadable : NULL;
}

static const char *take_sharding(const char **at, const AsMesh *mesh, AsAnnotation *annotation,
                                 AsArena *arena) {
  *annotation = (AsAnnotation){0};
  if (!take(at, "<"))
    return unreadable;
  *at += strcspn(*at, take(at, "mesh<") ? ">" : ",");
  take(at, ">");
  if (!take(at, ",") || !take(at, "["))
    return unreadable;
  AsAxes used = 0;
  for (int dim = 0; take_next(at, "]", dim); dim++) {
    const char *fault = take_dimension(at, mesh, annotation, &used, arena);
    if (fault)
      return fault;
  }
  // The axes that no dimension names are replicated anyway.
  if (take(at, ", replicated={")) {
    *at += strcspn(*at, "}");
    take(at, "}");
  }
  return take(at, ">") ? NULL : unreadable;
}

const char *as_syntax_read_shardings(const char *text, const AsMesh *mesh,
                                     AsAnnotation *annotations, int count, AsArena *arena) {
  if (!take(&text, "sharding_per_value<["))
    return count == 1 && take(&text, "sharding") ? take_sharding(&text, mesh, annotations, arena)
                                                 : unreadable;
  int i = 0;
  for (; take_next(&text, "]", i); i++) {
    const char *fault = i < count ? take_sharding(&text, mesh, &annotations[i], arena) : unreadable;
    if (fault)
      return fault;
  }
  return i == count && take_end(&text) ? NULL : unreadable;
}

// Factors are named i to z, and then z_1, z_2 and so on.
static bool take_factor(const char **at, int *factor) {
  int64_t more = 0;
  if (!take(at, "") || **at < 'i' || **at > 'z')
    return false;
  int letter = *(*at)++ - 'i';
  if (take(at, "_") && !take_integer(at, &more))
    return false;
  if (more < 0 || letter + more >= AS_MAX_FACTORS)
    return false;
  *factor = letter + (int)more;
  return true;
}

static bool take_tensors(const char **at, AsCarriedRule *rule, int side, AsArena *arena) {
  if (!take(at, "("))
    return false;
  for (int *count = &rule->tensor_counts[side]; take_next(at, ")", *count); ++*count) {
    int tensor = rule->tensor_counts[0] + rule->tensor_counts[1], factor, factors = 0;
    if (tensor == AS_MAX_OP_TENSORS || !take(at, "["))
      return false;
    for (int dim = 0; take_next(at, "]", dim); dim++)
      do {
        if (++factors > AS_MAX_FACTORS || !take_factor(at, &factor))
          return false;
        *AS_PUSH(arena, &rule->occurrences) = (AsOccurrence){tensor, dim, factor};
      } while (islower((unsigned char)**at));
  }
  return true;
}

static bool take_factor_set(const char **at, uint32_t *set) {
  if (!take(at, "={"))
    return false;
  for (int i = 0, factor; take_next(at, "}", i); i++) {
    if (!take_factor(at, &factor))
      return false;
    *set |= 1u << factor;
  }
  return true;
}

bool as_syntax_read_rule(const char *text, AsCarriedRule *rule, AsArena *arena) {
  *rule = (AsCarriedRule){0};
  if (!take(&text, "op_sharding_rule<") || !take_tensors(&text, rule, 0, arena) ||
      !take(&text, "->") || !take_tensors(&text, rule, 1, arena))
    return false;
  bool has_sizes = take(&text, "{");
  for (int i = 0, factor; has_sizes && take_next(&text, "}", i); i++)
    if (!take_factor(&text, &factor) || !take(&text, "=") ||
        !take_integer(&text, &rule->sizes[factor]))
      return false;
  uint32_t unpropagated = 0;
  const struct {
    const char *name;
    uint32_t *set;
  } sets[] = {{"reduction", &rule->summed},
              {"need_replication", &rule->whole},
              {"permutation", &rule->whole},
              {"blocked_propagation", &unpropagated}};
  for (int i = 0; i < AS_COUNT(sets); i++)
    if (take(&text, sets[i].name) && !take_factor_set(&text, sets[i].set))
      return false;
  return (!take(&text, ",") || take(&text, "custom")) && take_end(&text);
}
