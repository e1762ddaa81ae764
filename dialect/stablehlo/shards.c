#include "dialect/stablehlo/shards.h"

#include <assert.h>

AsShard as_shard_cut(AsShard shard, const AsPlacement *placement, AsAxes axes, const AsMesh *mesh) {
  for (axes &= as_placement_axes(placement, AS_SHARD); axes; axes &= axes - 1) {
    shard.cuts[shard.count].entry = placement->axes[__builtin_ctz(axes)];
    shard.cuts[shard.count++].ranks = mesh->sizes[__builtin_ctz(axes)];
  }
  return shard;
}

AsShard as_shard_create(const AsShape *whole, const AsPlacement *placement, AsAxes axes,
                        const AsMesh *mesh) {
  return as_shard_cut((AsShard){*whole}, placement, axes, mesh);
}

static int64_t part_size(int64_t size, int ranks) {
  return (size + ranks - 1) / ranks;
}

// What the first `count` cuts leave of a span.
static int64_t span_left(const AsShard *shard, int count, const AsEntry *entry) {
  int64_t size = entry->span.size;
  for (int i = 0; i < count; i++)
    if (as_entry_equal(&shard->cuts[i].entry, entry))
      size = part_size(size, shard->cuts[i].ranks);
  return size;
}

// What cut `index` leaves of `size`, which has that cut's span among its factors.
static int64_t apply_cut(const AsShard *shard, int index, int64_t size) {
  int64_t span = span_left(shard, index, &shard->cuts[index].entry);
  return size / span * part_size(span, shard->cuts[index].ranks);
}

static AsShape shape_after(const AsShard *shard, int count) {
  AsShape shape = shard->whole;
  for (int i = 0; i < count; i++) {
    int64_t *size = &shape.sizes[shard->cuts[i].entry.dim];
    *size = apply_cut(shard, i, *size);
  }
  return shape;
}

AsShape as_shard_shape(const AsShard *shard) {
  return shape_after(shard, shard->count);
}

// The elements that the earlier cuts leave, seen as [outer, span, inner] around cut `index`.
typedef struct {
  int64_t outer, span, inner;
  int64_t ranks, part;
} View;

static View view_around(const AsShard *shard, int index) {
  assert(index >= 0 && index < shard->count);
  const AsEntry *entry = &shard->cuts[index].entry;
  View view = {entry->span.outer, span_left(shard, index, entry),
               shard->whole.sizes[entry->dim] / entry->span.outer / entry->span.size,
               shard->cuts[index].ranks};
  for (int i = 0; i < index; i++) {
    const AsEntry *other = &shard->cuts[i].entry;
    if (other->dim != entry->dim || as_entry_equal(other, entry))
      continue;
    bool is_outer = entry->span.outer % (other->span.outer * other->span.size) == 0;
    int64_t *side = is_outer ? &view.outer : &view.inner;
    *side = apply_cut(shard, i, *side);
  }
  AsShape shape = shape_after(shard, index);
  for (int dim = 0; dim < shape.rank; dim++)
    if (dim != entry->dim)
      *(dim < entry->dim ? &view.outer : &view.inner) *= shape.sizes[dim];
  view.part = part_size(view.span, (int)view.ranks);
  return view;
}

static MlirValue reshape4(AsBuilder *builder, MlirValue value, int64_t a, int64_t b, int64_t c,
                          int64_t d) {
  return as_hlo_reshape(builder, value, &(AsShape){.rank = 4, {a, b, c, d}});
}

MlirValue as_shard_split(AsBuilder *builder, MlirValue value, const AsShard *from,
                         const AsShard *to, int64_t padding) {
  int64_t rows = 1;
  for (int i = from->count; i < to->count; rows *= to->cuts[i++].ranks) {
    View v = view_around(to, i);
    if (v.span != v.ranks * v.part)
      value = as_hlo_resize(builder, reshape4(builder, value, rows, v.outer, v.span, v.inner), 2,
                            v.ranks * v.part, padding);
    if (v.outer != 1)
      value = as_hlo_swap(builder,
                          reshape4(builder, value, rows, v.outer, v.ranks, v.part * v.inner), 1);
  }
  AsShape part = as_shard_shape(to);
  return as_hlo_reshape(builder, value, &(AsShape){.rank = 2, {rows, as_shape_elements(&part)}});
}

MlirValue as_shard_join(AsBuilder *builder, MlirValue parts, const AsShard *from,
                        const AsShard *to) {
  int64_t rows = as_hlo_shape(parts).sizes[0];
  for (int i = from->count - 1; i >= to->count; i--) {
    View v = view_around(from, i);
    rows /= v.ranks;
    if (v.outer != 1)
      parts = as_hlo_swap(builder,
                          reshape4(builder, parts, rows, v.ranks, v.outer, v.part * v.inner), 1);
    if (v.span != v.ranks * v.part)
      parts =
          as_hlo_resize(builder, reshape4(builder, parts, rows, v.outer, v.ranks * v.part, v.inner),
                        2, v.span, 0);
  }
  AsShape shape = as_shard_shape(to);
  return as_hlo_reshape(builder, parts, &shape);
}

MlirValue as_shard_position(AsBuilder *builder, AsAxes axes, const AsMesh *mesh) {
  const AsShape scalar = {AS_U32};
  MlirValue rank = as_hlo_add(builder, "partition_id", 0, NULL, &scalar), position = {NULL};
  if (!(as_mesh_wide_axes(mesh) & ~axes))
    return rank;
  for (; axes; axes &= axes - 1) {
    int axis = __builtin_ctz(axes);
    int stride = as_mesh_group_size(mesh, as_mesh_all_axes(mesh) >> (axis + 1) << (axis + 1));
    MlirValue size = as_hlo_constant(builder, &scalar, mesh->sizes[axis]);
    MlirValue coordinate = as_hlo_binary(
        builder, "remainder",
        as_hlo_binary(builder, "divide", rank, as_hlo_constant(builder, &scalar, stride)), size);
    position = mlirValueIsNull(position)
                   ? coordinate
                   : as_hlo_binary(builder, "add",
                                   as_hlo_binary(builder, "multiply", position, size), coordinate);
  }
  return position;
}

MlirValue as_shard_take(AsBuilder *builder, MlirValue value, const AsShard *from,
                        const AsPlacement *placement, AsAxes axes, const AsMesh *mesh,
                        int64_t padding) {
  AsShard to = as_shard_cut(*from, placement, axes, mesh);
  MlirValue operands[] = {as_shard_split(builder, value, from, &to, padding),
                          as_shard_position(builder, axes, mesh),
                          as_hlo_constant(builder, &(AsShape){AS_U32}, 0)};
  AsShape row = as_hlo_shape(operands[0]), shape = as_shard_shape(&to);
  row.sizes[0] = 1;
  value = as_hlo_add(builder, "dynamic_slice", AS_COUNT(operands), operands, &row);
  as_op_set(as_value_op(value), "slice_sizes", as_hlo_array(builder->context, 2, row.sizes));
  return as_hlo_reshape(builder, value, &shape);
}

MlirValue as_shard_indices(AsBuilder *builder, const AsShape *whole, const AsPlacement *placement,
                           int dim, const AsMesh *mesh) {
  AsShard line = {{whole->sizes[dim] > INT32_MAX ? AS_I64 : AS_I32, 1, {whole->sizes[dim]}}};
  AsPlacement of_dim = as_placement_of_dim(placement, dim);
  return as_shard_take(builder, as_hlo_iota(builder, &line.whole, 0), &line, &of_dim,
                       as_placement_dim_axes(placement, dim), mesh, -1);
}
