// The input is four lines: a mesh, a shape, and two placements of it. Each placement must print and
// parse back, and its shards must tile the tensor. A route must lead from the one to the other.
// The first line may be the site of a hop instead, which has all four.

#include "lib/cost/reshard.h"
#include "lib/sharding/placement_text.h"
#include "lib/sharding/site.h"
#include "test/fuzz/fuzz.h"
#include "test/fuzz/shapes.h"

#include <math.h>

// Past these, only what does not visit every rank or index is checked.
enum { MAX_VISITED_RANKS = 64, MAX_VISITED_INDICES = 128, MAX_ROUTED_AXES = 4 };

// Whether a rank holds an index, worked out from the digits of the index and torch.chunk's rule.
static bool holds(const AsPlacement *placement, const AsMesh *mesh, int dim, int64_t size,
                  const int *coordinates, int64_t index) {
  for (int axis = 0; axis < mesh->axis_count; axis++) {
    const AsEntry *entry = &placement->axes[axis];
    if (entry->kind != AS_SHARD || entry->dim != dim)
      continue;
    int64_t length = entry->span.size, digit = index / (size / entry->span.outer / length) % length;
    int64_t chunk = entry->owner - 1;
    for (int outer = 0; !entry->owner && outer <= axis; outer++) {
      if (!as_entry_equal(entry, &placement->axes[outer]))
        continue;
      int64_t hop = (length + mesh->sizes[outer] - 1) / mesh->sizes[outer];
      chunk = digit / hop;
      digit %= hop;
      length = AS_MIN(hop, length - chunk * hop);
    }
    if (chunk != coordinates[axis])
      return false;
  }
  return true;
}

static void check_part(const AsPlacement *placement, const AsMesh *mesh, int dim, int64_t size,
                       const int *coordinates, AsRange range) {
  int64_t count = 0, first = 0, last = 0;
  for (int64_t index = 0; index < size; index++)
    if (holds(placement, mesh, dim, size, coordinates, index)) {
      first = count++ ? first : index;
      last = index;
    }
  FUZZ_CHECK(range.size == count);
  FUZZ_CHECK(count == 0 || range.offset == first);
  if (count > 0 && as_placement_is_contiguous(placement, mesh, dim))
    FUZZ_CHECK(last - first + 1 == count);
}

static void check_tiling(const AsPlacement *placement, const AsMesh *mesh, int dim, int64_t size) {
  AsAxes axes = as_placement_dim_axes(placement, dim);
  int64_t most = as_placement_range(placement, mesh, dim, size, NULL).size;
  int64_t least = as_placement_least_size(placement, mesh, dim, size);
  FUZZ_CHECK(0 <= least && least <= most && most <= size);
  int ranks = as_mesh_group_size(mesh, axes);
  if (ranks > MAX_VISITED_RANKS)
    return;

  AsMesh group = *mesh;
  for (int axis = 0; axis < mesh->axis_count; axis++)
    group.sizes[axis] = axes >> axis & 1 ? mesh->sizes[axis] : 1;
  int64_t total = 0, largest = 0, smallest = size;
  for (int rank = 0; rank < ranks; rank++) {
    int coordinates[AS_MAX_AXES];
    as_mesh_coordinates(&group, rank, coordinates);
    AsRange range = as_placement_range(placement, mesh, dim, size, coordinates);
    if (size <= MAX_VISITED_INDICES)
      check_part(placement, mesh, dim, size, coordinates, range);
    total += range.size;
    largest = AS_MAX(largest, range.size);
    smallest = AS_MIN(smallest, range.size);
  }
  FUZZ_CHECK(total == size && largest == most && smallest == least);
}

static bool read_placement(Fuzz *fuzz, AsPlacement *placement, const AsMesh *mesh,
                           const AsShape *shape) {
  const char *fault = as_placement_parse(placement, fuzz_line(fuzz), mesh, shape,
                                         &(AsSizes){&fuzz->arena}, &fuzz->arena);
  if (fault) {
    FUZZ_CHECK(*fault);
    return false;
  }
  AsPlacement again;
  const char *text =
      as_placement_format(placement, mesh, shape, &(AsSizes){&fuzz->arena}, &fuzz->arena);
  FUZZ_CHECK(
      !as_placement_parse(&again, text, mesh, shape, &(AsSizes){&fuzz->arena}, &fuzz->arena));
  FUZZ_CHECK(as_placement_equal(placement, &again));
  for (int dim = 0; dim < shape->rank; dim++)
    check_tiling(placement, mesh, dim, shape->sizes[dim]);
  return true;
}

static void check_route(Fuzz *fuzz, const AsPlacement *from, const AsPlacement *to,
                        const AsMesh *mesh, const AsShape *shape) {
  AsCluster cluster;
  FUZZ_CHECK(as_cluster_load(&cluster, "h100", &fuzz->diag));
  AsLayouts *layouts = as_machine_layouts(as_machine_create(mesh, &cluster, &fuzz->arena), shape);
  int at = as_layouts_number(layouts, from), goal = as_layouts_number(layouts, to);
  const AsRoute *route = as_reshard_route(layouts, at, goal);
  FUZZ_CHECK(isfinite(route->seconds) && route->seconds >= 0);
  for (const AsHop *hop = route->hops; hop && hop < route->hops + route->hop_count; hop++) {
    FUZZ_CHECK(hop->from == at && hop->bytes >= 0 && hop->copy_seconds >= 0);
    at = hop->to;
    // The emitters run a hop on a view of the tensor in which both of its ends are plain.
    AsFactored factored;
    FUZZ_CHECK(as_placement_factor(&factored, &as_layouts_get(layouts, hop->from)->placement,
                                   &as_layouts_get(layouts, at)->placement, mesh, shape));
  }
  FUZZ_CHECK(at == goal);
}

static void check_site(Fuzz *fuzz, const char *text) {
  static const AsNamedSize values[] = {{"m", 6}, {"n", 1}};
  AsSite site;
  if (!fuzz_accepted(fuzz, as_site_parse(&site, text, values, AS_COUNT(values), &fuzz->diag)))
    return;
  FUZZ_CHECK(as_shape_is_valid(&site.shape));
  for (int dim = 0; dim < site.shape.rank; dim++) {
    check_tiling(&site.from, &site.mesh, dim, site.shape.sizes[dim]);
    check_tiling(&site.to, &site.mesh, dim, site.shape.sizes[dim]);
  }
}

void fuzz_run(Fuzz *fuzz) {
  AsMesh mesh;
  const char *first = fuzz_line(fuzz);
  if (strchr(first, ';'))
    check_site(fuzz, first);
  if (!as_mesh_parse(&mesh, first, NULL, &fuzz->diag))
    return;
  AsShape shape = fuzz_shape(fuzz_line(fuzz));
  AsPlacement from, to;
  if (read_placement(fuzz, &from, &mesh, &shape) && read_placement(fuzz, &to, &mesh, &shape) &&
      mesh.axis_count <= MAX_ROUTED_AXES)
    check_route(fuzz, &from, &to, &mesh, &shape);
}
