// Moves the statements of detached launches to where they run. See lib/cost/detached.h.

#include "passes/emit/python/source.h"

typedef struct {
  AsPyStatements guests[2]; // that come before its statements, and after
} Host;

static Host *find_host(AsMap *hosts, AsLoop loop, AsArena *arena) {
  int key[] = {loop.number, loop.stage, (int)loop.action};
  AsMapEntry *entry = as_map_insert(hosts, arena, key, sizeof key, NULL);
  if (!entry->pointer)
    entry->pointer = AS_NEW(arena, Host, 1);
  return entry->pointer;
}

static void move_all(AsPyStatements *to, AsPyStatements *from, AsArena *arena) {
  for (int i = 0; i < from->count; i++)
    *AS_PUSH(arena, to) = from->items[i];
  from->count = 0;
}

void as_py_move_detached(AsPySource *source) {
  AsArena *arena = source->arena;
  AsMap hosts = {0};
  const AsPyStatements old = source->statements;
  for (const AsPyStatement *s = old.items; s < old.items + old.count; s++)
    if (s->once >= AS_PY_ON_FIRST_TRIP) {
      AsPyStatements *list =
          &find_host(&hosts, s->loop, arena)->guests[s->once - AS_PY_ON_FIRST_TRIP];
      *AS_PUSH(arena, list) = *s;
    }
  AsPyStatements moved = {0}, starts = {0};
  int backward_start = 0;
  for (int i = 0; i < old.count; i++) {
    const AsPyStatement *s = &old.items[i];
    if (s->once == AS_PY_BEFORE_LOOP)
      *AS_PUSH(arena, &starts) = *s;
    if (s->once)
      continue;
    if (s->loop.number)
      move_all(&moved, &starts, arena);
    Host *host = find_host(&hosts, s->loop, arena);
    move_all(&moved, &host->guests[0], arena);
    *AS_PUSH(arena, &moved) = *s;
    if (i + 1 == old.count || s[1].once || !as_loop_same(s->loop, s[1].loop))
      move_all(&moved, &host->guests[1], arena);
    backward_start = i < source->backward_start ? moved.count : backward_start;
  }
  source->statements = moved;
  source->backward_start = backward_start;
}
