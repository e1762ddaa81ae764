// A hash map from byte strings to pointers or small integers, living in an arena.

#pragma once

#include "lib/support/arena.h"

#include <stdbool.h>
#include <stdint.h>

typedef struct {
  const void *key; // the map's own copy, with a zero byte after it
  size_t key_bytes;
  uint64_t hash;
  union {
    void *pointer;
    int64_t integer;
  };
} AsMapEntry;

// A zeroed map is empty. Entries move when the map grows; their keys do not.
typedef struct {
  AsMapEntry *entries;
  size_t count, capacity;
} AsMap;

uint64_t as_hash_bytes(const void *data, size_t bytes);

// Returns the entry for `key`, or NULL.
AsMapEntry *as_map_find(const AsMap *map, const void *key, size_t key_bytes);

// Returns the entry for `key`, adding a zeroed one if need be. `added` may be NULL.
AsMapEntry *as_map_insert(AsMap *map, AsArena *arena, const void *key, size_t key_bytes,
                          bool *added) __attribute__((returns_nonnull));
