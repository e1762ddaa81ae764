// Each rank sends each peer the elements that it holds and the peer is to hold. That one exchange
// is an all-gather, an all-to-all or a slice, and with a fold of what arrives, a reduce-scatter.
// Terms are folded in the order of their ranks, so replicas get the same bits.

#include "tools/autoshard-run/runtime/collective.h"

#include "tools/autoshard-run/runtime/element.h"
#include "tools/autoshard-run/runtime/world.h"

#include <string.h>

static int rank_at(const AsMesh *mesh, const int *coordinates) {
  int rank = 0;
  for (int axis = 0; axis < mesh->axis_count; axis++)
    rank = rank * mesh->sizes[axis] + coordinates[axis];
  return rank;
}

// Sets the coordinates on `axes` to those of a member of the group.
static void move_to_member(const AsMesh *mesh, AsAxes axes, int member, int *coordinates) {
  for (int axis = mesh->axis_count - 1; axis >= 0; axis--)
    if (axes >> axis & 1) {
      coordinates[axis] = member % mesh->sizes[axis];
      member /= mesh->sizes[axis];
    }
}

AsExchange as_exchange_plan(const AsSite *hop, int rank, AsArena *arena) {
  const AsMesh *mesh = &hop->mesh;
  int at[AS_MAX_AXES];
  as_mesh_coordinates(mesh, rank, at);
  AsPart from = as_part_held(&hop->shape, &hop->from, mesh, at, arena);
  AsPart to = as_part_held(&hop->shape, &hop->to, mesh, at, arena);
  const AsPlacement *partial = hop->kind == AS_MAKE_PARTIAL ? &hop->to : &hop->from;
  AsExchange exchange = {hop->kind, partial->axes[__builtin_ctz(hop->axes)].reduction, from.shape,
                         to.shape, as_mesh_group_size(mesh, hop->axes)};
  exchange.peers = AS_NEW(arena, AsPeer, exchange.peer_count);
  for (int i = 0; i < exchange.peer_count; i++) {
    move_to_member(mesh, hop->axes, i, at);
    AsPart its_from = as_part_held(&hop->shape, &hop->from, mesh, at, arena);
    AsPart its_to = as_part_held(&hop->shape, &hop->to, mesh, at, arena);
    exchange.peers[i] = (AsPeer){rank_at(mesh, at), as_part_shared(&from, &its_to, arena),
                                 as_part_shared(&to, &its_from, arena)};
    if (exchange.peers[i].rank == rank)
      exchange.position = i;
  }
  return exchange;
}

static const char *packed(const AsPart *part, const char *tensor, AsArena *arena) {
  if (as_part_start(part) >= 0)
    return tensor + as_part_start(part);
  char *copy = AS_NEW(arena, char, as_shape_bytes(&part->shape));
  as_part_pack(part, tensor, copy);
  return copy;
}

static void fold(const AsExchange *e, const AsTransfer *transfers, char *result) {
  AsDtype dtype = e->to.dtype;
  int64_t count = transfers[0].received_bytes / as_dtypes[dtype].bytes;
  if (count == 0)
    return;
  memcpy(result, transfers[0].received, (size_t)transfers[0].received_bytes);
  for (int i = 1; i < e->peer_count; i++)
    as_elements_combine(dtype, e->reduction, result, transfers[i].received, count);
  if (e->reduction == AS_REDUCE_AVG)
    as_elements_divide(dtype, result, count, e->peer_count);
}

static void move(const AsExchange *e, const char *operand, char *result, AsArena *arena) {
  bool reduces = as_hops[e->kind].reduces;
  AsTransfer *transfers = AS_NEW(arena, AsTransfer, e->peer_count);
  for (int i = 0; i < e->peer_count; i++) {
    const AsPeer *peer = &e->peers[i];
    int64_t bytes = as_shape_bytes(&peer->received.shape);
    int64_t start = reduces ? -1 : as_part_start(&peer->received);
    transfers[i] = (AsTransfer){peer->rank, packed(&peer->sent, operand, arena),
                                start >= 0 ? result + start : AS_NEW(arena, char, bytes),
                                as_shape_bytes(&peer->sent.shape), bytes};
  }
  as_world_exchange(transfers, e->peer_count);
  if (reduces)
    fold(e, transfers, result);
  for (int i = 0; !reduces && i < e->peer_count; i++)
    if (as_part_start(&e->peers[i].received) < 0)
      as_part_unpack(&e->peers[i].received, result, transfers[i].received);
}

// The bytes that a member of the group reduces.
static AsRange share_of(const AsExchange *e, int member) {
  int64_t count = as_shape_elements(&e->to), bytes = as_dtypes[e->to.dtype].bytes;
  int64_t each = (count + e->peer_count - 1) / e->peer_count;
  int64_t start = AS_MIN(each * member, count);
  return (AsRange){start * bytes, AS_MIN(each, count - start) * bytes};
}

static void all_reduce(const AsExchange *e, const char *operand, char *result, AsArena *arena) {
  AsTransfer *transfers = AS_NEW(arena, AsTransfer, e->peer_count);
  AsRange own = share_of(e, e->position);
  for (int i = 0; i < e->peer_count; i++)
    transfers[i] = (AsTransfer){e->peers[i].rank, operand + share_of(e, i).offset,
                                AS_NEW(arena, char, own.size), share_of(e, i).size, own.size};
  as_world_exchange(transfers, e->peer_count);
  fold(e, transfers, result + own.offset);
  for (int i = 0; i < e->peer_count; i++)
    transfers[i] = (AsTransfer){e->peers[i].rank, result + own.offset,
                                result + share_of(e, i).offset, own.size, share_of(e, i).size};
  transfers[e->position] = (AsTransfer){0};
  as_world_exchange(transfers, e->peer_count);
}

void as_exchange_run(const AsExchange *exchange, const char *operand, char *result) {
  AsArena arena = {0};
  if (as_hops[exchange->kind].reduces && !as_hops[exchange->kind].scatters)
    all_reduce(exchange, operand, result, &arena);
  else if (exchange->kind < AS_COLLECTIVE_COUNT)
    move(exchange, operand, result, &arena);
  else if (exchange->kind == AS_SLICE || exchange->reduction != AS_REDUCE_SUM ||
           exchange->position == 0) // the first rank holds all of a sum
    as_part_pack(&exchange->peers[exchange->position].sent, operand, result);
  else if (as_shape_bytes(&exchange->to) > 0)
    memset(result, 0, (size_t)as_shape_bytes(&exchange->to));
  as_arena_release(&arena);
}
