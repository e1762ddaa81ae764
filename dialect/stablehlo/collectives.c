// Every collective runs on a matrix with a row for each rank of its group, so shards of any span
// of any dimension travel alike. XLA folds the reshapes and transposes around it into layouts.

#include "dialect/stablehlo/collectives.h"

typedef struct {
  AsHloWriter *writer;
  AsBuilder *builder;
  const AsMesh *mesh;
  AsAxes axes;
  int ranks; // in a group
  const AsPlacement *from, *to;
  AsShard kept; // what the other axes cut
} Hop;

static int rank_at(const AsMesh *mesh, const int *coordinates) {
  int rank = 0;
  for (int axis = 0; axis < mesh->axis_count; axis++)
    rank = rank * mesh->sizes[axis] + coordinates[axis];
  return rank;
}

static int rank_count(const AsMesh *mesh) {
  return as_mesh_group_size(mesh, as_mesh_all_axes(mesh));
}

static void set_table(const Hop *h, MlirValue value, const char *name, const int64_t *ranks,
                      int rows, int columns) {
  MlirType type = as_hlo_type(h->builder->context, &(AsShape){AS_I64, 2, {rows, columns}});
  as_op_set(as_value_op(value), name, mlirDenseElementsAttrInt64Get(type, rows * columns, ranks));
  const char *channel = as_arena_format(h->builder->arena, "channel_handle<handle = %d, type = 1>",
                                        ++h->writer->channels);
  as_op_set(as_value_op(value), "channel_handle", as_hlo_opaque(h->builder->context, channel));
}

// Gives a collective its groups, which hold positions in the mesh.
static MlirValue among_peers(const Hop *h, MlirValue value) {
  AsArena arena = {0};
  int count = rank_count(h->mesh);
  int64_t *ranks = AS_NEW(&arena, int64_t, count);
  for (int rank = 0; rank < count; rank++) {
    int coordinates[AS_MAX_AXES], group = 0, member = 0;
    as_mesh_coordinates(h->mesh, rank, coordinates);
    for (int axis = 0; axis < h->mesh->axis_count; axis++) {
      int *number = h->axes >> axis & 1 ? &member : &group;
      *number = *number * h->mesh->sizes[axis] + coordinates[axis];
    }
    ranks[group * h->ranks + member] = rank;
  }
  set_table(h, value, "replica_groups", ranks, count / h->ranks, h->ranks);
  as_arena_release(&arena);
  // An all-to-all with a channel counts partitions already.
  if (!as_op_is(as_value_op(value), "stablehlo.all_to_all"))
    as_op_set(as_value_op(value), "use_global_device_ids", mlirUnitAttrGet(h->builder->context));
  return value;
}

static void set_integer(MlirValue value, const char *name, int64_t integer) {
  as_op_set(as_value_op(value), name, as_integer_attribute(mlirValueGetContext(value), integer));
}

static MlirValue all_gather(const Hop *h, MlirValue value) {
  AsShard part = as_shard_cut(h->kept, h->from, h->axes, h->mesh);
  AsShape shape = as_hlo_shape(value);
  AsShape rows = {shape.dtype, 2, {1, as_shape_elements(&shape)}};
  value = as_hlo_reshape(h->builder, value, &rows);
  rows.sizes[0] = h->ranks;
  value = among_peers(h, as_hlo_add(h->builder, "all_gather", 1, &value, &rows));
  set_integer(value, "all_gather_dim", 0);
  return as_shard_join(h->builder, value, &part, &h->kept);
}

static AsReduction reduction_of(const Hop *h, const AsPlacement *placement) {
  return placement->axes[__builtin_ctz(h->axes)].reduction;
}

static MlirValue reduce(const Hop *h, const char *name, MlirValue value, const AsShape *shape) {
  static const char *const combiners[AS_REDUCTION_COUNT] = {[AS_REDUCE_SUM] = "add",
                                                            [AS_REDUCE_AVG] = "add",
                                                            [AS_REDUCE_MAX] = "maximum",
                                                            [AS_REDUCE_MIN] = "minimum"};
  return among_peers(h, as_hlo_add_combining(h->builder, name, 1, &value, shape,
                                             combiners[reduction_of(h, h->from)]));
}

static MlirValue finish_average(const Hop *h, MlirValue sum) {
  AsShape shape = as_hlo_shape(sum);
  return reduction_of(h, h->from) == AS_REDUCE_AVG
             ? as_hlo_binary(h->builder, "divide", sum,
                             as_hlo_constant(h->builder, &shape, h->ranks))
             : sum;
}

static MlirValue all_reduce(const Hop *h, MlirValue value) {
  AsShape shape = as_hlo_shape(value);
  return finish_average(h, reduce(h, "all_reduce", value, &shape));
}

static MlirValue reduce_scatter(const Hop *h, MlirValue value) {
  AsShard part = as_shard_cut(h->kept, h->to, h->axes, h->mesh);
  value = as_shard_split(h->builder, value, &h->kept, &part, 0);
  AsShape row = as_hlo_shape(value), shape = as_shard_shape(&part);
  row.sizes[0] = 1;
  value = reduce(h, "reduce_scatter", value, &row);
  set_integer(value, "scatter_dimension", 0);
  return finish_average(h, as_hlo_reshape(h->builder, value, &shape));
}

static MlirValue slice(const Hop *h, MlirValue value) {
  return as_shard_take(h->builder, value, &h->kept, h->to, h->axes, h->mesh, 0);
}

static MlirValue make_partial(const Hop *h, MlirValue value) {
  if (reduction_of(h, h->to) != AS_REDUCE_SUM)
    return value;
  AsShape shape = as_hlo_shape(value);
  MlirValue position = as_shard_position(h->builder, h->axes, h->mesh);
  MlirValue is_first = as_hlo_compare(h->builder, "EQ", position,
                                      as_hlo_constant(h->builder, &(AsShape){AS_U32}, 0));
  return as_hlo_select(h->builder, is_first, value, as_hlo_constant(h->builder, &shape, 0));
}

// The axis of the hop that cut the span which `axis` is to cut, or AS_NONE.
static int find_former(const Hop *h, int axis) {
  for (AsAxes left = h->axes; left; left &= left - 1)
    if (as_entry_equal(&h->from->axes[__builtin_ctz(left)], &h->to->axes[axis]))
      return __builtin_ctz(left);
  return AS_NONE;
}

// Axes of one size exchange their spans, so each shard goes whole to one rank.
static MlirValue permute(const Hop *h, MlirValue value) {
  AsArena arena = {0};
  int count = rank_count(h->mesh);
  int64_t (*pairs)[2] = as_arena_alloc(&arena, (size_t)count, sizeof *pairs);
  for (int rank = 0; rank < count; rank++) {
    int target[AS_MAX_AXES], source[AS_MAX_AXES];
    as_mesh_coordinates(h->mesh, rank, target);
    as_mesh_coordinates(h->mesh, rank, source);
    for (AsAxes left = h->axes; left; left &= left - 1)
      source[find_former(h, __builtin_ctz(left))] = target[__builtin_ctz(left)];
    pairs[rank][0] = rank_at(h->mesh, source);
    pairs[rank][1] = rank;
  }
  AsShape shape = as_hlo_shape(value);
  value = as_hlo_add(h->builder, "collective_permute", 1, &value, &shape);
  set_table(h, value, "source_target_pairs", pairs[0], count, 2);
  as_arena_release(&arena);
  return value;
}

// StableHLO's all-to-all sends every peer as much. Where one axis takes over the span of another,
// some peers have nothing to exchange, and the shards are permuted, or else gathered and sliced.
static MlirValue all_to_all(const Hop *h, MlirValue value) {
  bool takes_over = false, permutes = true;
  for (AsAxes left = h->axes; left; left &= left - 1) {
    int axis = __builtin_ctz(left), former = find_former(h, axis);
    takes_over |= former != AS_NONE;
    permutes &= former != AS_NONE && h->mesh->sizes[former] == h->mesh->sizes[axis] &&
                as_placement_nest(h->to, axis) == 1u << axis;
  }
  if (takes_over)
    return permutes ? permute(h, value) : slice(h, all_gather(h, value));

  AsShard held = as_shard_cut(h->kept, h->from, h->axes, h->mesh);
  AsShard wanted = as_shard_cut(h->kept, h->to, h->axes, h->mesh);
  AsShard sent = as_shard_cut(held, h->to, h->axes, h->mesh);
  AsShard received = as_shard_cut(wanted, h->from, h->axes, h->mesh);
  value = as_shard_split(h->builder, value, &held, &sent, 0);
  AsShape rows = as_hlo_shape(value);
  value = among_peers(h, as_hlo_add(h->builder, "all_to_all", 1, &value, &rows));
  set_integer(value, "split_dimension", 0);
  set_integer(value, "concat_dimension", 0);
  set_integer(value, "split_count", h->ranks);
  return as_shard_join(h->builder, value, &received, &wanted);
}

MlirValue as_hlo_write_hop(AsHloWriter *writer, MlirValue value, const AsHop *hop,
                           const AsLayouts *layouts) {
  static MlirValue (*const writers[])(const Hop *, MlirValue) = {
      [AS_ALL_GATHER] = all_gather, [AS_ALL_REDUCE] = all_reduce,
      [AS_ALL_TO_ALL] = all_to_all, [AS_REDUCE_SCATTER] = reduce_scatter,
      [AS_SLICE] = slice,           [AS_MAKE_PARTIAL] = make_partial};
  _Static_assert(AS_COUNT(writers) == AS_HOP_KIND_COUNT, "each kind of hop has a writer");
  const AsMesh *mesh = &layouts->machine->mesh;
  const AsPlacement *from = &as_layouts_get(layouts, hop->from)->placement,
                    *to = &as_layouts_get(layouts, hop->to)->placement;
  if (as_shape_elements(&layouts->shape) == 0) {
    AsShape shape = as_placement_local_shape(to, mesh, &layouts->shape, NULL);
    return as_hlo_reshape(&writer->builder, value, &shape);
  }
  Hop h = {writer,
           &writer->builder,
           mesh,
           hop->axes,
           as_mesh_group_size(mesh, hop->axes),
           from,
           to,
           as_shard_create(&layouts->shape, from, ~hop->axes, mesh)};
  return writers[hop->kind](&h, value);
}
