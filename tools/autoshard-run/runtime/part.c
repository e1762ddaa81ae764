#include "tools/autoshard-run/runtime/part.h"

#include <assert.h>
#include <string.h>

static void add_run(AsRuns *runs, AsRange run, AsArena *arena) {
  AsRange *last = runs->count ? &runs->items[runs->count - 1] : NULL;
  if (last && last->offset + last->size == run.offset)
    last->size += run.size;
  else if (run.size > 0)
    *AS_PUSH(arena, runs) = run;
}

// The indices that are in both. If `renumber`, they count among those of `a` alone.
static AsRuns intersect(const AsRuns *a, const AsRuns *b, bool renumber, AsArena *arena) {
  AsRuns both = {0};
  int64_t before = 0; // indices of `a`
  for (int i = 0, j = 0; i < a->count && j < b->count;) {
    AsRange x = a->items[i], y = b->items[j];
    int64_t start = AS_MAX(x.offset, y.offset), end = AS_MIN(x.offset + x.size, y.offset + y.size);
    if (start < end)
      add_run(&both, (AsRange){renumber ? before + start - x.offset : start, end - start}, arena);
    if (end == x.offset + x.size) {
      before += x.size;
      i++;
    } else {
      j++;
    }
  }
  return both;
}

// Each nest of axes keeps the same run out of every repeat of its span.
static AsRuns held_runs(const AsPlacement *placement, const AsMesh *mesh, int dim, int64_t size,
                        const int *coordinates, AsArena *arena) {
  AsRuns held = {0};
  add_run(&held, (AsRange){0, size}, arena);
  for (AsAxes left = as_placement_dim_axes(placement, dim); left;) {
    AsAxes nest = as_placement_nest(placement, __builtin_ctz(left));
    int64_t repeats = placement->axes[__builtin_ctz(left)].span.outer;
    AsPlacement alone = {0};
    for (AsAxes axes = nest; axes; axes &= axes - 1)
      alone.axes[__builtin_ctz(axes)] = placement->axes[__builtin_ctz(axes)];
    AsRange range = as_placement_range(&alone, mesh, dim, size, coordinates);
    AsRuns kept = {0};
    for (int64_t i = 0; i < repeats; i++)
      add_run(&kept, (AsRange){i * (size / repeats) + range.offset, range.size / repeats}, arena);
    held = intersect(&held, &kept, false, arena);
    left &= ~nest;
  }
  return held;
}

static void count_runs(AsPart *part) {
  part->shape = (AsShape){part->within.dtype, part->within.rank};
  for (int dim = 0; dim < part->shape.rank; dim++)
    for (int i = 0; i < part->runs[dim].count; i++)
      part->shape.sizes[dim] += part->runs[dim].items[i].size;
}

AsPart as_part_held(const AsShape *shape, const AsPlacement *placement, const AsMesh *mesh,
                    const int *coordinates, AsArena *arena) {
  AsPart part = {*shape};
  for (int dim = 0; dim < part.within.rank; dim++)
    part.runs[dim] = held_runs(placement, mesh, dim, part.within.sizes[dim], coordinates, arena);
  count_runs(&part);
  return part;
}

AsPart as_part_shared(const AsPart *holder, const AsPart *other, AsArena *arena) {
  AsPart part = {holder->shape};
  for (int dim = 0; dim < part.within.rank; dim++)
    part.runs[dim] = intersect(&holder->runs[dim], &other->runs[dim], true, arena);
  count_runs(&part);
  return part;
}

typedef struct {
  const AsPart *part;
  AsRunVisitor *visit;
  void *context;
  int last_cut;  // the last dimension that is not taken whole
  int64_t inner; // elements in the dimensions after it
  int64_t packed;
} Walk;

static void walk(Walk *w, int dim, int64_t outer) {
  const AsRuns *runs = &w->part->runs[dim];
  for (int i = 0; i < runs->count; i++) {
    AsRange run = runs->items[i];
    int64_t first = outer * w->part->within.sizes[dim] + run.offset;
    if (dim == w->last_cut) {
      w->visit(w->context, first * w->inner, w->packed, run.size * w->inner);
      w->packed += run.size * w->inner;
    }
    for (int64_t hop = 0; dim < w->last_cut && hop < run.size; hop++)
      walk(w, dim + 1, first + hop);
  }
}

void as_part_visit(const AsPart *part, AsRunVisitor *visit, void *context) {
  if (as_shape_elements(&part->shape) == 0)
    return;
  assert(part->shape.rank >= 0 && part->shape.rank <= AS_MAX_DIMS);
  Walk w = {part, visit, context, part->shape.rank - 1, 1};
  while (w.last_cut >= 0 && part->shape.sizes[w.last_cut] == part->within.sizes[w.last_cut])
    w.inner *= part->shape.sizes[w.last_cut--];
  if (w.last_cut < 0)
    visit(context, 0, 0, w.inner);
  else
    walk(&w, 0, 0);
}

int64_t as_part_start(const AsPart *part) {
  if (as_shape_elements(&part->shape) == 0)
    return 0;
  int64_t index = 0;
  bool several = false; // indices in some outer dimension
  for (int dim = 0; dim < part->shape.rank; dim++) {
    if (part->runs[dim].count > 1 || (several && part->shape.sizes[dim] < part->within.sizes[dim]))
      return -1;
    several |= part->shape.sizes[dim] > 1;
    index = index * part->within.sizes[dim] + part->runs[dim].items[0].offset;
  }
  return index * as_dtypes[part->shape.dtype].bytes;
}

typedef struct {
  char *to;
  const char *from;
  int64_t bytes; // of an element
} Copy;

static void pack_run(void *context, int64_t index, int64_t packed, int64_t count) {
  const Copy *c = context;
  memcpy(c->to + packed * c->bytes, c->from + index * c->bytes, (size_t)(count * c->bytes));
}

static void unpack_run(void *context, int64_t index, int64_t packed, int64_t count) {
  const Copy *c = context;
  memcpy(c->to + index * c->bytes, c->from + packed * c->bytes, (size_t)(count * c->bytes));
}

void as_part_pack(const AsPart *part, const char *tensor, char *packed) {
  as_part_visit(part, pack_run, &(Copy){packed, tensor, as_dtypes[part->shape.dtype].bytes});
}

void as_part_unpack(const AsPart *part, char *tensor, const char *packed) {
  as_part_visit(part, unpack_run, &(Copy){tensor, packed, as_dtypes[part->shape.dtype].bytes});
}
