#include "lib/sharding/placement_text.h"

#include "lib/support/text.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char *const reduction_names[AS_REDUCTION_COUNT] = {"sum", "avg", "max", "min"};

static bool accept(const char **cursor, const char *word) {
  const char *text = *cursor + strspn(*cursor, " \t");
  if (strncasecmp(text, word, strlen(word)) != 0)
    return false;
  *cursor = text + strlen(word);
  return true;
}

static bool accept_number(const char **cursor, int64_t *number) {
  char *end;
  errno = 0;
  *number = strtoll(*cursor, &end, 10);
  bool ok = end != *cursor && errno == 0;
  *cursor = end;
  return ok;
}

// What a placement is read for.
typedef struct {
  const AsShape *shape;
  AsSizes *sizes;
  AsArena *arena;
} Subject;

static bool accept_formula(const char **cursor, const Subject *s, const char *closer,
                           int64_t *code) {
  return !as_sizes_encode(s->sizes, as_formula_read(cursor, s->arena), code) &&
         accept(cursor, closer);
}

// Reads "16x[8]x4", which must multiply to `size`.
static bool parse_span(const char **cursor, const Subject *s, int64_t size, AsSpan *span) {
  int64_t product = 1;
  *span = (AsSpan){0};
  do {
    bool cut = accept(cursor, "[");
    int64_t factor;
    bool ok = cut ? !span->size && accept_formula(cursor, s, "]", &factor)
              : accept(cursor, "(")
                  ? accept_formula(cursor, s, ")", &factor)
                  : accept_number(cursor, &factor) && !as_sizes_vary(s->sizes, factor);
    if (!ok || factor < 1 || factor > size / product)
      return false;
    if (cut)
      *span = (AsSpan){product, factor};
    product *= factor;
  } while (accept(cursor, "x"));
  return span->size && product == size;
}

static const char *const expected_entry =
    "expected R, S(dimension), P(sum|avg|max|min) or O(coordinate)";

static const char *report_no_dim(const AsShape *shape, int64_t dim, AsArena *arena) {
  return as_arena_format(arena, "it is a %d-D tensor, so it has no dimension %" PRId64, shape->rank,
                         dim);
}

// Skips the name of a Python keyword argument.
static void skip_keyword(const char **cursor, const char *name) {
  const char *text = *cursor;
  if (accept(&text, name) && accept(&text, "="))
    *cursor = text;
}

// As in PyTorch, a negative dimension counts from the end.
static bool resolve_dim(const AsShape *shape, int64_t *dim) {
  if (*dim < -shape->rank || *dim >= shape->rank)
    return false;
  *dim += *dim < 0 ? shape->rank : 0;
  return true;
}

static const char *parse_shard(const char **cursor, const Subject *s, AsEntry *entry) {
  const AsShape *shape = s->shape;
  AsArena *arena = s->arena;
  int64_t dim;
  if (!accept(cursor, "("))
    return expected_entry;
  skip_keyword(cursor, "dim");
  if (!accept_number(cursor, &dim))
    return expected_entry;
  if (!resolve_dim(shape, &dim))
    return report_no_dim(shape, dim, arena);
  *entry = as_entry_plain(shape, (int)dim);
  if (accept(cursor, ":") && !parse_span(cursor, s, shape->sizes[dim], &entry->span))
    return as_arena_format(arena, "expected factors of %s with one in brackets, as in 2x[3]x4",
                           as_sizes_decode(s->sizes, shape->sizes[dim])->text);
  return accept(cursor, ")") ? NULL : expected_entry;
}

// Reads "(k)" or "(k:d)", where d is the dimension that is empty on the other ranks.
static const char *parse_owned(const char **cursor, const AsShape *shape, int ranks, AsEntry *entry,
                               AsArena *arena) {
  int64_t coordinate, dim = shape->rank - 1;
  if (!accept(cursor, "(") || !accept_number(cursor, &coordinate) ||
      (accept(cursor, ":") && !accept_number(cursor, &dim)) || !accept(cursor, ")"))
    return expected_entry;
  if (shape->rank == 0)
    return "it is a 0-D tensor, which cannot be empty on the other ranks";
  if (!resolve_dim(shape, &dim))
    return report_no_dim(shape, dim, arena);
  if (coordinate < 0 || coordinate >= ranks)
    return as_arena_format(arena, "its axis has the coordinates 0 to %d, and no %" PRId64,
                           ranks - 1, coordinate);
  if (shape->sizes[dim] > 0)
    *entry = as_entry_owned((int)dim, (int)coordinate);
  return NULL;
}

static const char *parse_partial(const char **cursor, const AsShape *shape, AsEntry *entry) {
  *entry = as_entry_partial(AS_REDUCE_SUM);
  if (accept(cursor, "(")) {
    skip_keyword(cursor, "reduce_op");
    const char *quote = accept(cursor, "'") ? "'" : accept(cursor, "\"") ? "\"" : "";
    for (int reduction = 0; reduction < AS_REDUCTION_COUNT; reduction++)
      if (accept(cursor, reduction_names[reduction])) {
        *entry = as_entry_partial(reduction);
        break;
      }
    if (!accept(cursor, quote) || !accept(cursor, ")"))
      return expected_entry;
  }
  if (entry->reduction == AS_REDUCE_AVG && !as_dtypes[shape->dtype].is_float)
    return "only a floating-point tensor can be a partial average";
  return NULL;
}

static const char *parse_entry(const char **cursor, const Subject *s, int ranks, AsEntry *entry) {
  *entry = (AsEntry){0};
  if (accept(cursor, "Shard") || accept(cursor, "S"))
    return parse_shard(cursor, s, entry);
  if (accept(cursor, "Partial") || accept(cursor, "P"))
    return parse_partial(cursor, s->shape, entry);
  if (accept(cursor, "O"))
    return parse_owned(cursor, s->shape, ranks, entry, s->arena);
  if (!accept(cursor, "Replicate") && !accept(cursor, "R"))
    return expected_entry;
  accept(cursor, "()");
  return NULL;
}

const char *as_placement_parse(AsPlacement *placement, const char *text, const AsMesh *mesh,
                               const AsShape *shape, AsSizes *sizes, AsArena *arena) {
  *placement = (AsPlacement){0};
  // Python prints a list or a tuple, in which a comma may come last.
  const char *closer = accept(&text, "[") ? "]" : accept(&text, "(") ? ")" : NULL;
  int count = 0;
  do {
    AsEntry entry;
    int ranks = count < mesh->axis_count ? mesh->sizes[count] : AS_MAX_RANKS;
    const char *fault = parse_entry(&text, &(Subject){shape, sizes, arena}, ranks, &entry);
    if (fault)
      return fault;
    if (count < mesh->axis_count)
      placement->axes[count] = entry;
    count++;
  } while (accept(&text, ",") && !(closer && accept(&(const char *){text}, closer)));
  if (closer && !accept(&text, closer))
    return as_arena_format(arena, "expected a comma or '%s' after an entry", closer);
  if (text[strspn(text, " \t")])
    return "expected a comma between entries";
  if (count != mesh->axis_count)
    return as_arena_format(arena, "the mesh %s needs one entry per axis, and this has %d",
                           as_mesh_format(mesh, arena), count);
  as_placement_normalize(placement, mesh);
  if (!as_placement_valid(placement, mesh))
    return "its factors overlap, or its reductions do not commute";
  return NULL;
}

static void write_factor(AsText *text, const AsSizes *sizes, int64_t size, const char *before,
                         const char *after) {
  bool varies = as_sizes_vary(sizes, size);
  if (size > 1)
    as_text_print(text, "%s%s%s%s%s", before, varies ? "(" : "", as_sizes_decode(sizes, size)->text,
                  varies ? ")" : "", after);
}

// `shape` is NULL if every shard is plain.
static const char *format(const AsPlacement *placement, const AsMesh *mesh, const AsShape *shape,
                          const AsSizes *sizes, AsArena *arena) {
  AsText text = {0};
  for (int axis = 0; axis < mesh->axis_count; axis++) {
    const AsEntry *entry = &placement->axes[axis];
    as_text_put(&text, axis ? "," : "");
    if (entry->kind == AS_REPLICATE) {
      as_text_put(&text, "R");
    } else if (entry->kind == AS_PARTIAL) {
      as_text_print(&text, "P(%s)", reduction_names[entry->reduction]);
    } else if (entry->owner && shape && entry->dim == shape->rank - 1) {
      as_text_print(&text, "O(%d)", entry->owner - 1);
    } else if (entry->owner) {
      as_text_print(&text, "O(%d:%d)", entry->owner - 1, entry->dim);
    } else if (!shape || as_placement_is_plain(placement, mesh, shape, entry->dim)) {
      as_text_print(&text, "S(%d)", entry->dim);
    } else {
      AsSpan span = entry->span;
      as_text_print(&text, "S(%d:", entry->dim);
      write_factor(&text, sizes, span.outer, "", "x");
      as_text_print(&text, "[%s]", as_sizes_decode(sizes, span.size)->text);
      write_factor(&text, sizes, shape->sizes[entry->dim] / span.outer / span.size, "x", "");
      as_text_put(&text, ")");
    }
  }
  const char *copy = as_arena_string(arena, text.length ? text.data : "", text.length);
  as_text_release(&text);
  return copy;
}

const char *as_placement_format(const AsPlacement *placement, const AsMesh *mesh,
                                const AsShape *shape, const AsSizes *sizes, AsArena *arena) {
  return format(placement, mesh, shape, sizes, arena);
}

const char *as_placement_format_plain(const AsPlacement *placement, const AsMesh *mesh,
                                      AsArena *arena) {
  return format(placement, mesh, NULL, NULL, arena);
}

typedef struct {
  AsSpan span;
  AsEntry *entry; // in the factored placements
} Cut;

static int compare_cuts(const void *left, const void *right) {
  AsSpan a = ((const Cut *)left)->span, b = ((const Cut *)right)->span;
  if (a.outer != b.outer)
    return a.outer < b.outer ? -1 : 1;
  return (a.size > b.size) - (a.size < b.size);
}

// Appends the factors of one dimension of `size`, and returns the new count or -1.
static int factor_dim(AsFactored *factored, int count, int64_t size, Cut *cuts, int cut_count) {
  qsort(cuts, (size_t)cut_count, sizeof *cuts, compare_cuts);
  int64_t covered = 1;
  for (int i = 0; i < cut_count; i++) {
    AsSpan span = cuts[i].span;
    if (i == 0 || compare_cuts(&cuts[i - 1], &cuts[i]) != 0) {
      if (span.outer % covered != 0)
        return -1;
      if (span.outer > covered)
        factored->sizes[count++] = span.outer / covered;
      factored->sizes[count++] = span.size;
      covered = span.outer * span.size;
    }
    cuts[i].entry->dim = (int16_t)(count - 1);
  }
  if (size > covered || cut_count == 0)
    factored->sizes[count++] = size / covered;
  return count;
}

bool as_placement_factor(AsFactored *factored, const AsPlacement *a, const AsPlacement *b,
                         const AsMesh *mesh, const AsShape *shape) {
  *factored = (AsFactored){.placements = {*a, *b}};
  const AsPlacement *given[] = {a, b};
  for (int dim = 0; dim < shape->rank; dim++) {
    bool plain =
        as_placement_is_plain(a, mesh, shape, dim) && as_placement_is_plain(b, mesh, shape, dim);
    Cut cuts[2 * AS_MAX_AXES];
    int cut_count = 0;
    for (int i = 0; i < 2; i++)
      for (int axis = 0; axis < mesh->axis_count; axis++)
        if ((as_placement_dim_axes(given[i], dim) >> axis & 1) && !given[i]->axes[axis].owner)
          cuts[cut_count++] =
              (Cut){plain ? (AsSpan){1, shape->sizes[dim]} : given[i]->axes[axis].span,
                    &factored->placements[i].axes[axis]};
    factored->first_factor[dim + 1] =
        factor_dim(factored, factored->first_factor[dim], shape->sizes[dim], cuts, cut_count);
    if (factored->first_factor[dim + 1] < 0)
      return false;
  }
  for (int i = 0; i < 2; i++)
    for (AsAxes owned = as_placement_owned_axes(given[i]); owned; owned &= owned - 1) {
      AsEntry *entry = &factored->placements[i].axes[__builtin_ctz(owned)];
      entry->dim = (int16_t)(factored->first_factor[entry->dim + 1] - 1);
    }
  return true;
}
