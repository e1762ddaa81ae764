#include "lib/sharding/placement.h"

AsEntry as_entry_shard(int dim, AsSpan span) {
  return (AsEntry){.kind = AS_SHARD, .dim = (int16_t)dim, .span = span};
}

AsEntry as_entry_plain(const AsShape *shape, int dim) {
  return as_entry_shard(dim, (AsSpan){1, shape->sizes[dim]});
}

AsEntry as_entry_owned(int dim, int coordinate) {
  return (AsEntry){.kind = AS_SHARD, .dim = (int16_t)dim, .owner = 1 + coordinate, .span = {1, 1}};
}

AsEntry as_entry_partial(AsReduction reduction) {
  return (AsEntry){.kind = AS_PARTIAL, .reduction = (uint8_t)reduction};
}

bool as_entry_equal(const AsEntry *a, const AsEntry *b) {
  return a->kind == b->kind && a->dim == b->dim && a->reduction == b->reduction &&
         a->owner == b->owner && a->span.outer == b->span.outer && a->span.size == b->span.size;
}

static bool precedes(AsSpan first, AsSpan second) {
  return second.outer % (first.outer * first.size) == 0;
}

bool as_entry_compatible(const AsEntry *a, const AsEntry *b) {
  if (a->kind != b->kind || as_entry_equal(a, b))
    return true;
  if (a->kind == AS_PARTIAL)
    return a->reduction <= AS_REDUCE_AVG && b->reduction <= AS_REDUCE_AVG;
  return a->dim != b->dim || precedes(a->span, b->span) || precedes(b->span, a->span);
}

bool as_span_contains(AsSpan whole, AsSpan part) {
  return part.outer % whole.outer == 0 && whole.outer * whole.size % (part.outer * part.size) == 0;
}

void as_placement_normalize(AsPlacement *placement, const AsMesh *mesh) {
  for (int axis = 0; axis < mesh->axis_count; axis++) {
    AsEntry *entry = &placement->axes[axis];
    int ranks = mesh->sizes[axis];
    if (ranks == 1 || (entry->kind == AS_SHARD && entry->span.size == 0))
      *entry = (AsEntry){0};
    if (entry->kind != AS_SHARD || entry->span.size % ranks != 0)
      continue;
    AsAxes nest = as_placement_nest(placement, axis);
    if (nest & ((1u << axis) - 1))
      continue; // under an uneven cut, whose parts this axis need not divide
    AsSpan rest = {entry->span.outer * ranks, entry->span.size / ranks};
    for (int inner = axis + 1; inner < mesh->axis_count; inner++)
      if (nest >> inner & 1)
        placement->axes[inner].span = rest;
    entry->span.size = ranks;
  }
}

bool as_placement_valid(const AsPlacement *placement, const AsMesh *mesh) {
  for (int a = 0; a < mesh->axis_count; a++)
    for (int b = 0; b < a; b++)
      if (!as_entry_compatible(&placement->axes[a], &placement->axes[b]))
        return false;
  // Different spans can normalise to the same digit, and the two axes then overlap.
  AsPlacement normal = *placement;
  as_placement_normalize(&normal, mesh);
  return as_placement_equal(placement, &normal);
}

bool as_placement_equal(const AsPlacement *a, const AsPlacement *b) {
  for (int axis = 0; axis < AS_MAX_AXES; axis++)
    if (!as_entry_equal(&a->axes[axis], &b->axes[axis]))
      return false;
  return true;
}

AsAxes as_placement_axes(const AsPlacement *placement, AsEntryKind kind) {
  AsAxes axes = 0;
  for (int axis = 0; axis < AS_MAX_AXES; axis++)
    axes |= (AsAxes)(placement->axes[axis].kind == kind) << axis;
  return axes;
}

AsAxes as_placement_dim_axes(const AsPlacement *placement, int dim) {
  AsAxes axes = 0;
  for (int axis = 0; axis < AS_MAX_AXES; axis++)
    if (placement->axes[axis].kind == AS_SHARD && placement->axes[axis].dim == dim)
      axes |= 1u << axis;
  return axes;
}

AsAxes as_placement_owned_axes(const AsPlacement *placement) {
  AsAxes axes = 0;
  for (int axis = 0; axis < AS_MAX_AXES; axis++)
    axes |= (AsAxes)(placement->axes[axis].owner != 0) << axis;
  return axes;
}

AsAxes as_placement_nest(const AsPlacement *placement, int axis) {
  if (placement->axes[axis].owner)
    return 1u << axis;
  AsAxes axes = 0;
  if (placement->axes[axis].kind == AS_SHARD)
    for (int other = 0; other < AS_MAX_AXES; other++)
      axes |= (AsAxes)as_entry_equal(&placement->axes[axis], &placement->axes[other]) << other;
  return axes;
}

AsPlacement as_placement_of_dim(const AsPlacement *placement, int dim) {
  AsPlacement result = {0};
  AsAxes axes = as_placement_dim_axes(placement, dim);
  for (int axis = 0; axes >> axis; axis++)
    if (axes >> axis & 1) {
      result.axes[axis] = placement->axes[axis];
      result.axes[axis].dim = 0;
    }
  return result;
}

bool as_placement_is_plain(const AsPlacement *placement, const AsMesh *mesh, const AsShape *shape,
                           int dim) {
  AsPlacement actual = as_placement_of_dim(placement, dim), plain = actual;
  for (int axis = 0; axis < mesh->axis_count; axis++)
    if (plain.axes[axis].kind == AS_SHARD && !plain.axes[axis].owner)
      plain.axes[axis].span = (AsSpan){1, shape->sizes[dim]};
  as_placement_normalize(&actual, mesh);
  as_placement_normalize(&plain, mesh);
  return as_placement_equal(&actual, &plain);
}

// A rank's part is one run if it holds a single index of everything outside each span. Only even
// digits leave a single index, and in a valid placement they cannot overlap.
bool as_placement_is_contiguous(const AsPlacement *placement, const AsMesh *mesh, int dim) {
  AsAxes axes = as_placement_dim_axes(placement, dim);
  for (int axis = 0; axes >> axis; axis++) {
    if (!(axes >> axis & 1))
      continue;
    int64_t outer = placement->axes[axis].span.outer, fixed = 1;
    for (int other = 0; axes >> other; other++) {
      AsSpan span = placement->axes[other].span;
      if ((axes >> other & 1) && span.outer < outer && span.size == mesh->sizes[other] &&
          as_placement_nest(placement, other) == 1u << other)
        fixed *= span.size;
    }
    if (fixed != outer)
      return false;
  }
  return true;
}

static AsRange chunk(AsRange range, int count, int index) {
  int64_t step = (range.size + count - 1) / count;
  int64_t start = AS_MIN(step * index, range.size);
  return (AsRange){range.offset + start, AS_MIN(step, range.size - start)};
}

AsRange as_placement_range(const AsPlacement *placement, const AsMesh *mesh, int dim, int64_t size,
                           const int *coordinates) {
  AsRange result = {0, size};
  for (AsAxes left = as_placement_dim_axes(placement, dim); left && size > 0;) {
    int first = __builtin_ctz(left);
    AsSpan span = placement->axes[first].span;
    AsAxes nest = as_placement_nest(placement, first);
    int owner = placement->axes[first].owner;
    if (owner && coordinates && coordinates[first] != owner - 1)
      return (AsRange){size, 0};
    AsRange part = {0, span.size};
    for (int axis = first; !owner && nest >> axis; axis++)
      if (nest >> axis & 1)
        part = chunk(part, mesh->sizes[axis], coordinates ? coordinates[axis] : 0);
    result.offset += part.offset * (size / span.outer / span.size);
    result.size = result.size / span.size * part.size;
    left &= ~nest;
  }
  return result;
}

// The last of n chunks of s has max(0, s - (n - 1) * ceil(s / n)) indices, which does not grow
// steadily with s. So nested cuts follow both a full chunk and the last one; if any other is short,
// the last is empty.
static int64_t least_chunk(int64_t size, const AsMesh *mesh, AsAxes nest) {
  if (!nest || size == 0)
    return size;
  int count = mesh->sizes[__builtin_ctz(nest)];
  int64_t full = chunk((AsRange){0, size}, count, 0).size;
  int64_t last = chunk((AsRange){0, size}, count, count - 1).size;
  int64_t of_full = least_chunk(full, mesh, nest & (nest - 1));
  int64_t of_last = least_chunk(last, mesh, nest & (nest - 1));
  return AS_MIN(of_full, of_last);
}

int64_t as_placement_least_size(const AsPlacement *placement, const AsMesh *mesh, int dim,
                                int64_t size) {
  for (AsAxes left = as_placement_dim_axes(placement, dim); left && size > 0;) {
    int first = __builtin_ctz(left);
    AsAxes nest = as_placement_nest(placement, first);
    int64_t span_size = placement->axes[first].span.size;
    size = size / span_size * least_chunk(span_size, mesh, nest);
    left &= ~nest;
  }
  return size;
}

AsShape as_placement_local_shape(const AsPlacement *placement, const AsMesh *mesh,
                                 const AsShape *shape, const int *coordinates) {
  AsShape local = *shape;
  for (int dim = 0; dim < shape->rank; dim++)
    local.sizes[dim] =
        as_placement_range(placement, mesh, dim, shape->sizes[dim], coordinates).size;
  return local;
}
