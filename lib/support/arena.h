// Memory grouped by lifetime: everything taken from an arena is released in one call.

#pragma once

#include <stdarg.h>
#include <stddef.h>

// A zeroed arena is empty and ready. An arena belongs to one thread at a time.
typedef struct {
  struct AsArenaBlock *blocks;
  char *next;
  size_t left;
} AsArena;

// Returns `count * size` zeroed bytes, never NULL. Like MLIR itself, aborts if the system has no
// memory left; readers keep inputs from getting that far by checking the stated limits first.
void *as_arena_alloc(AsArena *arena, size_t count, size_t size) __attribute__((returns_nonnull));
void *as_arena_copy(AsArena *arena, const void *data, size_t count, size_t size);
// Returns a terminated copy of `length` bytes.
char *as_arena_string(AsArena *arena, const char *text, size_t length);
char *as_arena_format(AsArena *arena, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
char *as_arena_vformat(AsArena *arena, const char *format, va_list args)
    __attribute__((format(printf, 2, 0)));
void as_arena_release(AsArena *arena);

#define AS_NEW(arena, Type, count) ((Type *)as_arena_alloc(arena, (size_t)(count), sizeof(Type)))
#define AS_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define AS_MIN(a, b) ((a) < (b) ? (a) : (b))
#define AS_MAX(a, b) ((a) > (b) ? (a) : (b))

// An index that refers to nothing.
enum { AS_NONE = -1 };

// A growing array in an arena; zeroed is empty. A push may move the items.
#define AS_LIST(Type)                                                                              \
  struct {                                                                                         \
    Type *items; /* NOLINT(bugprone-macro-parentheses): a type */                                  \
    int count, capacity;                                                                           \
  }

// Appends a zeroed item to `*list` and returns a pointer to it.
#define AS_PUSH(arena, list)                                                                       \
  ((list)->items = as_arena_grow(arena, (list)->items, (list)->count, &(list)->capacity,           \
                                 sizeof(__typeof__(*(list)->items))),                              \
   &(list)->items[(list)->count++])

// Returns `items` or a larger copy, with a zeroed item after the first `count`.
void *as_arena_grow(AsArena *arena, void *items, int count, int *capacity, size_t size)
    __attribute__((returns_nonnull));
