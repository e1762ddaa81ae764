// A route takes each mesh axis to its target entry, either directly or by way of R, and one hop
// may move any set of axes that move alike. Every hop brings an axis closer, so the hops form
// no cycle, and a memoised recursion finds the cheapest order and grouping. The price depends on
// the two placements alone, so the search and the partition pass agree on it.

#include "lib/cost/reshard.h"

#include <assert.h>
#include <math.h>

// Of the delay that large messages add, in a comparison of routes. A bucket may share the rest.
#define RAMP_SHARE 0.1

static int common_kind(const AsLayout *layout, AsAxes axes) {
  if (!(axes & (layout->sharded | layout->partial)))
    return AS_REPLICATE;
  if (!(axes & ~layout->sharded))
    return AS_SHARD;
  if (axes & ~layout->partial)
    return AS_MIXED;
  int reduction = layout->placement.axes[__builtin_ctz(axes)].reduction;
  for (AsAxes left = axes; left; left &= left - 1)
    if (layout->placement.axes[__builtin_ctz(left)].reduction != reduction)
      return AS_MIXED;
  return AS_PARTIAL;
}

// An axis cannot move while another, which cuts its chunks further, stays.
static bool is_innermost(const AsLayout *layout, AsAxes axes) {
  for (AsAxes left = axes & layout->sharded; left; left &= left - 1) {
    int axis = __builtin_ctz(left);
    if ((layout->nests[axis] & ~axes) >> axis)
      return false;
  }
  return true;
}

static bool cuts_agree(const AsLayout *a, const AsLayout *b, AsAxes axes) {
  for (AsAxes i = axes; i; i &= i - 1)
    for (AsAxes j = axes; j; j &= j - 1)
      if (!as_entry_compatible(&a->placement.axes[__builtin_ctz(i)],
                               &b->placement.axes[__builtin_ctz(j)]))
        return false;
  return true;
}

// Even shards of the leading dimension lie end to end, so they need no packing.
static bool is_direct(const AsLayout *cut, const AsLayout *whole, AsAxes axes) {
  return !(axes & ~cut->leading) && whole->leading == (cut->leading & ~axes);
}

static bool price(AsHop *hop, const AsLayouts *layouts) {
  const AsLayout *from = as_layouts_get(layouts, hop->from);
  const AsLayout *to = as_layouts_get(layouts, hop->to);
  const AsMachine *machine = layouts->machine;
  AsAxes axes = hop->axes;
  if (!to->valid || !is_innermost(from, axes) || !is_innermost(to, axes))
    return false;
  const AsHopInfo *info = &as_hops[hop->kind];
  if (info->scatters && info->gathers && !cuts_agree(from, to, axes))
    return false;

  if (hop->kind >= AS_COLLECTIVE_COUNT) {
    hop->copy_seconds = to->bytes * machine->copy_seconds_per_byte;
    return true;
  }
  hop->bytes = AS_MAX(from->bytes, to->bytes);
  AsCollectiveRate rate = machine->rates[axes][hop->kind];
  hop->seconds = as_rate_seconds(rate, hop->bytes);
  // The search prices too many hops to ask `lies_in_order` of each, so this may charge for a copy
  // that is not made.
  bool direct = (!info->gathers || is_direct(from, to, axes)) &&
                (!info->scatters || is_direct(to, from, axes));
  hop->copy_seconds = direct ? 0 : (from->bytes + to->bytes) * machine->copy_seconds_per_byte;
  return true;
}

// Whether the parts that `axes` cut out of a shard of `whole` lie end to end in it, in rank order.
static bool lies_in_order(const AsLayouts *layouts, int cut, int whole, AsAxes axes) {
  const AsMesh *mesh = &layouts->machine->mesh;
  const AsPlacement *parts = &as_layouts_get(layouts, cut)->placement;
  const AsPlacement *shard = &as_layouts_get(layouts, whole)->placement;
  AsAxes owned = as_placement_owned_axes(parts);
  if (!(axes & ~owned))
    return true; // there is only one part
  int dim = parts->axes[__builtin_ctz(axes)].dim;
  AsAxes on_dim = as_placement_dim_axes(parts, dim);
  AsShape local = as_placement_local_shape(shard, mesh, &layouts->shape, NULL);
  bool leads = !(axes & (owned | ~on_dim)) && as_placement_dim_axes(shard, dim) == (on_dim & ~axes);
  for (int outer = 0; outer < dim; outer++)
    leads &= local.sizes[outer] <= 1 &&
             !as_sizes_vary(&layouts->machine->sizes, layouts->shape.sizes[outer]);
  return leads && (axes & (axes - 1) ? as_placement_is_plain(parts, mesh, &layouts->shape, dim)
                                     : as_placement_is_contiguous(parts, mesh, dim));
}

static void note_order(AsHop *hop, const AsLayouts *layouts) {
  const AsHopInfo *info = &as_hops[hop->kind];
  hop->sends_in_order = !info->scatters || lies_in_order(layouts, hop->to, hop->from, hop->axes);
  hop->receives_in_order = !info->gathers || lies_in_order(layouts, hop->from, hop->to, hop->axes);
}

static AsLayoutKey blend(AsLayoutKey kept, const AsLayoutKey *moved, AsAxes axes) {
  for (; axes; axes &= axes - 1)
    kept.entries[__builtin_ctz(axes)] = moved->entries[__builtin_ctz(axes)];
  return kept;
}

bool as_reshard_hop(AsHop *hop, AsLayouts *layouts, int kind, AsAxes axes, int from, int to) {
  *hop = (AsHop){.kind = kind, .axes = axes, .from = from, .to = to};
  const AsLayout *source = as_layouts_get(layouts, from), *target = as_layouts_get(layouts, to);
  bool ok =
      axes && as_layouts_number_of_key(layouts, blend(source->key, &target->key, axes)) == to &&
      layouts->machine->hop_kinds[common_kind(source, axes)][common_kind(target, axes)] == kind &&
      price(hop, layouts);
  if (ok)
    note_order(hop, layouts);
  return ok;
}

AsHop as_exchange_hop(AsLayouts **layouts, AsMachine *machine, AsDtype dtype, AsAxes axes,
                      int64_t elements) {
  int ranks = as_mesh_group_size(&machine->mesh, axes);
  AsShape shape = {dtype, 3, {ranks, ranks, AS_MAX((elements + ranks - 1) / ranks, 1)}};
  as_sizes_note_fixed(&machine->sizes, shape.sizes[2]);
  *layouts = as_machine_layouts(machine, &shape);
  int ends[2];
  for (int dim = 0; dim < 2; dim++) {
    AsPlacement placement = {0};
    for (AsAxes left = axes; left; left &= left - 1)
      placement.axes[__builtin_ctz(left)] = as_entry_plain(&shape, dim);
    as_placement_normalize(&placement, &machine->mesh);
    ends[dim] = as_layouts_number(*layouts, &placement);
  }
  AsHop hop = {AS_ALL_TO_ALL, axes, ends[0], ends[1], .sends_in_order = true, true};
  price(&hop, *layouts);
  return hop;
}

// Adds the copy between a shard of `whole` and the parts that `axes` cut out of it. If those lie in
// several runs, only a launch for each run, as with more microbatches, could do without it.
static void add_packing(AsRouteTime *time, const AsLayouts *layouts, int cut, int whole,
                        AsAxes axes) {
  const AsMachine *machine = layouts->machine;
  const AsLayout *parts = as_layouts_get(layouts, cut), *shard = as_layouts_get(layouts, whole);
  int first = AS_MAX_DIMS, last = 0;
  for (AsAxes left = axes & ~as_placement_owned_axes(&parts->placement); left; left &= left - 1) {
    first = AS_MIN(first, parts->placement.axes[__builtin_ctz(left)].dim);
    last = AS_MAX(last, parts->placement.axes[__builtin_ctz(left)].dim);
  }
  double runs = 1, seconds = shard->bytes * machine->copy_seconds_per_byte;
  for (int dim = 0; dim < last; dim++)
    runs *= parts->local.sizes[dim];
  if (first > last || (last ? first == last && runs <= 1 : is_direct(parts, shard, axes)))
    return;
  AsCollectiveRate loss =
      as_machine_loss(machine, machine->rates[axes][AS_ALL_GATHER], machine->crosses_network[axes]);
  double sure_seconds = fmin(seconds, fmax(runs - 1, 0) * loss.latency_seconds);
  time->copies += (float)sure_seconds;
  time->packing += (float)(seconds - sure_seconds);
}

// One piece has nothing to hide behind, and the others slow the product.
static void add_exposure(AsRouteTime *time, const AsHop *hop, const AsMachine *machine) {
  bool far = machine->crosses_network[hop->axes];
  AsCollectiveRate rate = machine->rates[hop->axes][hop->kind];
  AsCollectiveRate loss = as_machine_loss(machine, rate, far);
  double least = hop->seconds, crowded = hop->seconds;
  bool may_split = !as_hops[hop->kind].gathers || !as_hops[hop->kind].scatters;
  for (int count = 2; may_split && count <= AS_MAX_PIECES; count *= 2) {
    double piece = as_rate_seconds(rate, hop->bytes / count);
    double exposed = piece + (count - 1) * as_rate_seconds(loss, hop->bytes / count);
    least = AS_MIN(least, exposed);
    crowded = AS_MIN(crowded, exposed + AS_CROWDING * (count * piece - hop->seconds));
  }
  time->exposed += (float)least;
  time->crowding += far ? (float)(crowded - least) : 0;
}

static void add_time(AsRouteTime *time, const AsHop *hop, const AsLayouts *layouts) {
  const AsMachine *machine = layouts->machine;
  const AsHopInfo *info = &as_hops[hop->kind];
  if (hop->kind >= AS_COLLECTIVE_COUNT) {
    time->copies += (float)hop->copy_seconds;
    return;
  }
  AsCollectiveRate rate = machine->rates[hop->axes][hop->kind];
  bool far = machine->crosses_network[hop->axes];
  double traffic = hop->bytes * rate.seconds_per_byte, latency = hop->seconds - traffic;
  double fullest = fmax(AS_BUCKET_BYTES * rate.seconds_per_byte,
                        AS_MOST_BUCKET_DELAYS * (rate.latency_seconds + rate.ramp_seconds));
  time->traffic[far] += (float)traffic;
  time->latency[far] += (float)latency;
  time->unshared[far] += (float)(traffic < fullest ? latency * traffic / fullest : latency);
  add_exposure(time, hop, machine);
  if (info->gathers)
    add_packing(time, layouts, hop->from, hop->to, hop->axes);
  if (info->scatters)
    add_packing(time, layouts, hop->to, hop->from, hop->axes);
  if (info->reduces && !info->scatters && as_mesh_group_size(&machine->mesh, hop->axes) > 2)
    time->copies += (float)(hop->bytes * machine->copy_seconds_per_byte);
}

AsRouteTime as_route_time(const AsRoute *route, const AsLayouts *layouts) {
  AsRouteTime time = {0};
  for (int i = 0; i < route->hop_count; i++)
    add_time(&time, &route->hops[i], layouts);
  return time;
}

typedef struct {
  int target; // 1 + the layout that this was found for
  double seconds;
  AsHop first;
  AsRouteTime time;
} Memo;

typedef struct {
  AsLayoutKey key;
  int number; // 0 in an unused slot, whose key is then that of layout 0
} Recent;

typedef struct {
  AsLayouts *layouts;
  int recent_bits;
  Recent *recents; // a direct-mapped cache in front of the layouts' map
  int target;
  AsArena arena;
  AS_LIST(Memo) memos; // by layout
} Router;

// The axes that do not yet have their target entry under the same outer axes.
static AsAxes unfinished(const AsLayout *layout, const AsLayout *target, int axis_count) {
  AsAxes axes = 0;
  for (int axis = 0; axis < axis_count; axis++)
    if (layout->key.entries[axis] != target->key.entries[axis] ||
        ((layout->nests[axis] ^ target->nests[axis]) & ((1u << axis) - 1)))
      axes |= 1u << axis;
  return axes;
}

static Router create_router(AsLayouts *layouts, int expected_layouts) {
  Router router = {layouts, .recent_bits = 3};
  while (router.recent_bits < 16 && 1 << router.recent_bits < 8 * expected_layouts)
    router.recent_bits++;
  router.recents = AS_NEW(&router.arena, Recent, 1 << router.recent_bits);
  return router;
}

static int find_layout(Router *router, AsLayoutKey key) {
  uint64_t words[2];
  static_assert(sizeof words == sizeof key, "a key is two words");
  memcpy(words, &key, sizeof key);
  uint64_t hash = (words[0] + words[1] * 0xC2B2AE3D27D4EB4FU) * 0x9E3779B97F4A7C15U;
  Recent *recent = &router->recents[hash >> (64 - router->recent_bits)];
  if (memcmp(&recent->key, &key, sizeof key) != 0)
    *recent = (Recent){key, as_layouts_number_of_key(router->layouts, key)};
  return recent->number;
}

static double cheapest(Router *router, int from);

static double weigh(const AsHop *hop, const AsMachine *machine) {
  if (hop->kind >= AS_COLLECTIVE_COUNT)
    return hop->copy_seconds;
  AsCollectiveRate rate = machine->rates[hop->axes][hop->kind];
  double least = rate.latency_seconds + hop->bytes * rate.seconds_per_byte;
  return hop->copy_seconds + least + RAMP_SHARE * (hop->seconds - least);
}

// Tries giving `axes` the entries of `goal`, which is the target or the replicated layout.
static void try_hop(Router *router, int from, AsAxes axes, int goal, Memo *best) {
  AsLayouts *layouts = router->layouts;
  const AsMesh *mesh = &layouts->machine->mesh;
  const AsLayout *source = as_layouts_get(layouts, from), *moved = as_layouts_get(layouts, goal);
  int goal_kind = common_kind(moved, axes);
  AsHop hop = {
      .kind = layouts->machine->hop_kinds[common_kind(source, axes)][goal_kind], axes, from};
  if (hop.kind == AS_NONE || (goal != 0 && goal_kind == AS_REPLICATE))
    return;
  hop.to = find_layout(router, blend(source->key, &moved->key, axes));
  const AsLayout *reached = as_layouts_get(layouts, hop.to);
  if (goal != 0 && (unfinished(reached, moved, mesh->axis_count) & axes))
    return;
  if (!price(&hop, layouts))
    return;
  double seconds = weigh(&hop, layouts->machine);
  if (seconds >= best->seconds)
    return;
  seconds += cheapest(router, hop.to);
  if (seconds < best->seconds) {
    best->seconds = seconds;
    best->first = hop;
  }
}

static bool are_alike(const AsLayout *layout, int axis) {
  const AsEntry *outer = &layout->placement.axes[axis - 1], *inner = outer + 1;
  return outer->kind == inner->kind && outer->dim == inner->dim &&
         outer->reduction == inner->reduction;
}

// The axes of `left` that move only with the one outside them. On a mesh of many axes there are too
// many groupings to try, so neighbours that start and end alike go together.
static AsAxes find_glued(const AsLayout *from, const AsLayout *target, AsAxes left,
                         int axis_count) {
  AsAxes glued = 0;
  for (AsAxes pairs = axis_count > 3 ? left & left << 1 : 0; pairs; pairs &= pairs - 1)
    if (are_alike(from, __builtin_ctz(pairs)) && are_alike(target, __builtin_ctz(pairs)))
      glued |= 1u << __builtin_ctz(pairs);
  return glued;
}

static double cheapest(Router *router, int from) {
  if (from == router->target)
    return 0;
  while (router->memos.count <= from)
    *AS_PUSH(&router->arena, &router->memos) = (Memo){0};
  if (router->memos.items[from].target == router->target + 1)
    return router->memos.items[from].seconds;

  const AsLayout *source = as_layouts_get(router->layouts, from);
  const AsLayout *target = as_layouts_get(router->layouts, router->target);
  int axis_count = router->layouts->machine->mesh.axis_count;
  AsAxes left = unfinished(source, target, axis_count);
  AsAxes glued = find_glued(source, target, left, axis_count);
  Memo best = {.target = router->target + 1, .seconds = INFINITY};
  for (AsAxes axes = left; axes; axes = (axes - 1) & left) {
    if ((axes ^ axes << 1) & glued)
      continue;
    if (router->target != 0)
      try_hop(router, from, axes, router->target, &best);
    try_hop(router, from, axes, 0, &best);
  }
  if (isfinite(best.seconds)) {
    if (best.first.to != router->target)
      best.time = router->memos.items[best.first.to].time;
    add_time(&best.time, &best.first, router->layouts);
  }
  router->memos.items[from] = best;
  return best.seconds;
}

const AsRoute *as_reshard_route(AsLayouts *layouts, int from, int to) {
  AsArena *arena = layouts->machine->arena;
  int key[] = {from, to};
  AsMapEntry *entry = as_map_insert(&layouts->routes, arena, key, sizeof key, NULL);
  if (entry->pointer)
    return entry->pointer;

  Router router = create_router(layouts, 1);
  router.target = to;
  AsRoute *route = entry->pointer = AS_NEW(arena, AsRoute, 1);
  double weight = cheapest(&router, from);
  assert(isfinite(weight)); // by way of R there is always a route
  AsHop hops[2 * AS_MAX_AXES] = {0};
  for (int at = from; at != to; at = router.memos.items[at].first.to)
    hops[route->hop_count++] = router.memos.items[at].first;
  AsRouteTime time = route->hop_count ? router.memos.items[from].time : (AsRouteTime){0};
  route->seconds = (double)time.copies + time.packing;
  for (int i = 0; i < route->hop_count; i++) {
    note_order(&hops[i], layouts);
    route->seconds += hops[i].seconds;
  }
  route->hops = as_arena_copy(arena, hops, (size_t)route->hop_count, sizeof *hops);
  as_arena_release(&router.arena);
  return route;
}

void as_reshard_table(AsLayouts *layouts, const int *numbers, int count, AsRouteTime *times) {
  Router router = create_router(layouts, count);
  for (int column = 0; column < count; column++) {
    router.target = numbers[column];
    for (int row = 0; row < count; row++) {
      cheapest(&router, numbers[row]);
      times[(size_t)row * count + column] =
          numbers[row] == router.target ? (AsRouteTime){0} : router.memos.items[numbers[row]].time;
    }
  }
  as_arena_release(&router.arena);
}
