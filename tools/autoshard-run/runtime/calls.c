#include "tools/autoshard-run/runtime/calls.h"

#include "lib/support/map.h"
#include "tools/autoshard-run/runtime/collective.h"
#include "tools/autoshard-run/runtime/world.h"

#include <inttypes.h>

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
  AS_LIST(AsNamedSize) sizes; // in the arena of `diag`
  // These last until a size changes.
  AsArena arena;
  AsMap sites, formulas; // by text
} state;

static const char *text_of(const AsMemref *memref) {
  return memref->data + memref->offset;
}

static Known *find_site(const AsMemref *memref) {
  const char *text = text_of(memref);
  AsMapEntry *entry = as_map_insert(&state.sites, &state.arena, text, strlen(text), NULL);
  if (entry->pointer)
    return entry->pointer;
  state.world = as_world_join();
  Known *known = entry->pointer = AS_NEW(&state.arena, Known, 1);
  const AsMesh *mesh = &known->site.mesh;
  if (!as_site_parse(&known->site, text, state.sizes.items, state.sizes.count, &state.diag))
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

static bool is_contiguous(const AsMemref *memref, const AsShape *shape) {
  int64_t stride = 1;
  for (int dim = shape->rank - 1; dim >= 0; stride *= shape->sizes[dim--])
    if (shape->sizes[dim] > 1 && memref->extents[shape->rank + dim] != stride)
      return as_shape_elements(shape) == 0;
  return true;
}

char *as_memref_contents(int64_t rank, const AsMemref *memref, const AsShape *shape) {
  if (rank != shape->rank ||
      memcmp(memref->extents, shape->sizes, shape->rank * sizeof *shape->sizes) != 0) {
    as_diag_error(&state.diag, NULL,
                  "on rank %d, a tensor has other sizes than its placement gives it",
                  as_world_join().rank);
    as_world_abort(&state.diag);
  }
  if (!is_contiguous(memref, shape)) {
    as_diag_error(&state.diag, NULL, "on rank %d, a tensor is not contiguous",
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

static _Noreturn void stop(void) {
  as_world_join();
  as_world_abort(&state.diag);
}

EXPORTED void autoshard_set_size(int64_t name_rank, const AsMemref *name, int64_t value) {
  (void)name_rank;
  const char *text = text_of(name);
  if (value < 1 || value > AS_MAX_TENSOR_BYTES) {
    as_diag_error(&state.diag, NULL, "%s must be a size from 1 up, not %" PRId64, text, value);
    stop();
  }
  int i = 0;
  while (i < state.sizes.count && strcmp(state.sizes.items[i].name, text) != 0)
    i++;
  if (i == state.sizes.count)
    AS_PUSH(&state.diag.arena, &state.sizes)->name =
        as_arena_string(&state.diag.arena, text, strlen(text));
  if (state.sizes.items[i].value == value)
    return;
  state.sizes.items[i].value = value;
  as_arena_release(&state.arena);
  state.sites = state.formulas = (AsMap){0};
}

EXPORTED int64_t autoshard_evaluate(int64_t formula_rank, const AsMemref *formula) {
  (void)formula_rank;
  const char *text = text_of(formula);
  bool added;
  AsMapEntry *entry = as_map_insert(&state.formulas, &state.arena, text, strlen(text), &added);
  const AsFormula *parsed = added ? as_formula_parse(text, &state.arena) : NULL;
  if (added && !(parsed && as_formula_evaluate(parsed, state.sizes.items, state.sizes.count,
                                               &entry->integer))) {
    as_diag_error(&state.diag, NULL, "%s has no value at these sizes", text);
    stop();
  }
  return entry->integer;
}

EXPORTED void autoshard_check(int64_t formula_rank, const AsMemref *formula) {
  if (autoshard_evaluate(formula_rank, formula))
    return;
  as_diag_error(&state.diag, NULL, "the program takes only sizes with %s", text_of(formula));
  stop();
}

EXPORTED void autoshard_check_size(int64_t site_rank, const AsMemref *site, int64_t dim,
                                   int64_t size) {
  int64_t wanted = autoshard_local_size(site_rank, site, dim);
  if (size == wanted)
    return;
  as_diag_error(&state.diag, NULL,
                "on rank %d, dimension %" PRId64 " of an argument is %" PRId64
                ", where the whole sizes make it %" PRId64,
                state.world.rank, dim, size, wanted);
  stop();
}
