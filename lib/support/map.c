// Open addressing with linear probing, at most half full. Nothing is ever removed.

#include "lib/support/map.h"

#include <string.h>

static uint64_t mix(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15u;
  return hash ^ (hash >> 29);
}

uint64_t as_hash_bytes(const void *data, size_t bytes) {
  const char *next = data;
  uint64_t hash = bytes, word;
  for (; bytes >= sizeof word; bytes -= sizeof word, next += sizeof word) {
    memcpy(&word, next, sizeof word);
    hash = mix(hash, word);
  }
  word = 0;
  for (size_t i = 0; i < bytes; i++)
    word = word << 8 | (unsigned char)next[i];
  return mix(mix(hash, word), 0);
}

// `mix` is one-to-one, so keys of one word need no comparing, which saves a cache miss.
static AsMapEntry *probe(const AsMap *map, const void *key, size_t key_bytes, uint64_t hash) {
  for (size_t i = hash;; i++) {
    AsMapEntry *entry = &map->entries[i & (map->capacity - 1)];
    if (!entry->key || (entry->hash == hash && entry->key_bytes == key_bytes &&
                        (key_bytes <= sizeof hash || memcmp(entry->key, key, key_bytes) == 0)))
      return entry;
  }
}

AsMapEntry *as_map_find(const AsMap *map, const void *key, size_t key_bytes) {
  if (map->count == 0)
    return NULL;
  AsMapEntry *entry = probe(map, key, key_bytes, as_hash_bytes(key, key_bytes));
  return entry->key ? entry : NULL;
}

static void grow(AsMap *map, AsArena *arena) {
  AsMap larger = {.count = map->count, .capacity = map->capacity ? 2 * map->capacity : 16};
  larger.entries = AS_NEW(arena, AsMapEntry, larger.capacity);
  for (size_t i = 0; i < map->capacity; i++) {
    const AsMapEntry *entry = &map->entries[i];
    if (entry->key)
      *probe(&larger, entry->key, entry->key_bytes, entry->hash) = *entry;
  }
  *map = larger;
}

AsMapEntry *as_map_insert(AsMap *map, AsArena *arena, const void *key, size_t key_bytes,
                          bool *added) {
  if (2 * map->count >= map->capacity)
    grow(map, arena);
  uint64_t hash = as_hash_bytes(key, key_bytes);
  AsMapEntry *entry = probe(map, key, key_bytes, hash);
  if (added)
    *added = !entry->key;
  if (!entry->key) {
    entry->key = as_arena_string(arena, key, key_bytes);
    entry->key_bytes = key_bytes;
    entry->hash = hash;
    map->count++;
  }
  return entry;
}
