// An arena is a list of zeroed blocks. Small requests are cut from the newest shared block, and
// large ones get a block of their own.

#include "lib/support/arena.h"

#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_BLOCK_BYTES = 4 << 10, BLOCK_BYTES = 64 << 10, ALIGNMENT = 16 };

// AddressSanitizer sees only the ends of blocks, so under it every request gets a block of its own.
#if defined(__has_feature)
enum { SANITIZED = __has_feature(address_sanitizer) };
#elif defined(__SANITIZE_ADDRESS__)
enum { SANITIZED = 1 };
#else
enum { SANITIZED = 0 };
#endif

struct AsArenaBlock {
  struct AsArenaBlock *next;
  _Alignas(ALIGNMENT) char data[];
};

static char *add_block(AsArena *arena, size_t bytes) {
  struct AsArenaBlock *block = calloc(1, sizeof *block + bytes);
  if (!block)
    abort();
  block->next = arena->blocks;
  arena->blocks = block;
  return block->data;
}

void *as_arena_alloc(AsArena *arena, size_t count, size_t size) {
  size_t bytes;
  if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2)
    abort();
  if (SANITIZED)
    return add_block(arena, bytes);
  bytes = (AS_MAX(bytes, 1) + ALIGNMENT - 1) & ~(size_t)(ALIGNMENT - 1);
  if (bytes > arena->left) {
    size_t block_bytes = arena->blocks ? BLOCK_BYTES : FIRST_BLOCK_BYTES;
    if (bytes > block_bytes / 4)
      return add_block(arena, bytes);
    arena->next = add_block(arena, block_bytes);
    arena->left = block_bytes;
  }
  void *result = arena->next;
  arena->next += bytes;
  arena->left -= bytes;
  return result;
}

void *as_arena_copy(AsArena *arena, const void *data, size_t count, size_t size) {
  void *copy = as_arena_alloc(arena, count, size);
  if (count)
    memcpy(copy, data, count * size);
  return copy;
}

char *as_arena_string(AsArena *arena, const char *text, size_t length) {
  char *copy = as_arena_alloc(arena, length + 1, 1);
  if (length)
    memcpy(copy, text, length);
  return copy;
}

char *as_arena_vformat(AsArena *arena, const char *format, va_list args) {
  va_list again;
  va_copy(again, args);
  int length = vsnprintf(NULL, 0, format, again);
  va_end(again);
  size_t bytes = (size_t)AS_MAX(length, 0) + 1;
  char *text = as_arena_alloc(arena, bytes, 1);
  vsnprintf(text, bytes, format, args);
  return text;
}

char *as_arena_format(AsArena *arena, const char *format, ...) {
  va_list args;
  va_start(args, format);
  char *text = as_arena_vformat(arena, format, args);
  va_end(args);
  return text;
}

void *as_arena_grow(AsArena *arena, void *items, int count, int *capacity, size_t size) {
  if (count < *capacity) {
    memset((char *)items + (size_t)count * size, 0, size);
    return items;
  }
  if (count > INT_MAX / 2)
    abort();
  *capacity = count ? 2 * count : 4;
  void *larger = as_arena_alloc(arena, (size_t)*capacity, size);
  if (count)
    memcpy(larger, items, (size_t)count * size);
  return larger;
}

void as_arena_release(AsArena *arena) {
  while (arena->blocks) {
    struct AsArenaBlock *next = arena->blocks->next;
    free(arena->blocks);
    arena->blocks = next;
  }
  *arena = (AsArena){0};
}
