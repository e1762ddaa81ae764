#include "tools/autoshard-run/runtime/calls.h"

#include "lib/support/map.h"
#include "tools/autoshard-run/runtime/collective.h"
#include "tools/autoshard-run/runtime/world.h"

#define EXPORTED __attribute__((visibility("default")))

// A site as this rank runs it.
typedef struct {
  AsSite site;
  int coordinates[AS_MAX_AXES];
  AsExchange exchange; // it has no peers until it first runs
} Known;

// Compiled code has no handle to pass, so this lasts as long as the process.
static struct {
  AsWorld world;
  AsDiag diag;
  AsArena arena;
  AsMap sites; // by text
} state;

static Known *find_site(const AsMemref *memref) {
  const char *text = memref->data + memref->offset;
  AsMapEntry *entry = as_map_insert(&state.sites, &state.arena, text, strlen(text), NULL);
  if (entry->pointer)
    return entry->pointer;
  state.world = as_world_join();
  Known *known = entry->pointer = AS_NEW(&state.arena, Known, 1);
  const AsMesh *mesh = &known->site.mesh;
  if (!as_site_parse(&known->site, text, &state.diag))
    as_world_abort(&state.diag);
  int ranks = as_mesh_group_size(mesh, as_mesh_all_axes(mesh));
  if (ranks != state.world.size) {
    as_diag_error(&state.diag, NULL, "the mesh %s has %d ranks, and this job has %d",
                  as_mesh_format(mesh, &state.arena), ranks, state.world.size);
    as_diag_hint(&state.diag, "start it with mpirun -n %d", ranks);
    as_world_abort(&state.diag);
  }
  as_mesh_coordinates(mesh, state.world.rank, known->coordinates);
  return known;
}

char *as_memref_contents(int64_t rank, const AsMemref *memref, const AsShape *shape) {
  if (rank != shape->rank ||
      memcmp(memref->extents, shape->sizes, shape->rank * sizeof *shape->sizes) != 0) {
    as_diag_error(&state.diag, NULL,
                  "on rank %d, a tensor has other sizes than its placement gives it",
                  as_world_join().rank);
    as_world_abort(&state.diag);
  }
  return memref->data + memref->offset * as_dtypes[shape->dtype].bytes;
}

void as_runtime_hop(int64_t site_rank, const AsMemref *site, int64_t operand_rank,
                    const AsMemref *operand, int64_t result_rank, const AsMemref *result) {
  (void)site_rank;
  Known *known = find_site(site);
  AsExchange *exchange = &known->exchange;
  if (!exchange->peers)
    *exchange = as_exchange_plan(&known->site, state.world.rank, &state.arena);
  as_exchange_run(exchange, as_memref_contents(operand_rank, operand, &exchange->from),
                  as_memref_contents(result_rank, result, &exchange->to));
}

// MLIR gives a function one type, so each element type needs a name of its own.
#define HOP(type)                                                                                  \
  EXPORTED __typeof__(as_runtime_hop) autoshard_hop_##type __attribute__((alias("as_runtime_"      \
                                                                                "hop")))
HOP(bool);
HOP(uint8);
HOP(int8);
HOP(uint16);
HOP(int16);
HOP(uint32);
HOP(int32);
HOP(uint64);
HOP(int64);
HOP(index);
HOP(float16);
HOP(bfloat16);
HOP(float32);
HOP(float64);
HOP(complex64);
HOP(complex128);

static AsRange find_range(const AsMemref *site, int64_t dim) {
  const Known *known = find_site(site);
  return as_placement_range(&known->site.to, &known->site.mesh, (int)dim,
                            known->site.shape.sizes[dim], known->coordinates);
}

EXPORTED int64_t autoshard_local_size(int64_t site_rank, const AsMemref *site, int64_t dim) {
  (void)site_rank;
  return find_range(site, dim).size;
}

EXPORTED int64_t autoshard_local_offset(int64_t site_rank, const AsMemref *site, int64_t dim) {
  (void)site_rank;
  return find_range(site, dim).offset;
}
