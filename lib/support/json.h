// A read-only JSON tree in an arena.

#pragma once

#include "lib/support/arena.h"

#include <stdbool.h>
#include <stdint.h>

enum { AS_JSON_MAX_DEPTH = 128, AS_JSON_MAX_VALUES = 1 << 26 };

typedef enum {
  AS_JSON_NULL,
  AS_JSON_BOOL,
  AS_JSON_INTEGER, // a number with no fraction or exponent that fits in 64 bits
  AS_JSON_REAL,
  AS_JSON_STRING,
  AS_JSON_ARRAY,
  AS_JSON_OBJECT,
} AsJsonType;

typedef struct AsJson {
  const char *key; // of a member of an object, else NULL
  AsJsonType type;
  int count; // the items of an array or object, or the bytes of a string
  union {
    bool boolean;
    int64_t integer;
    double real;
    const char *string; // terminated, valid UTF-8
    const struct AsJson *items;
  };
} AsJson;

// Parses `text`, which is overwritten and must outlive the tree: strings point into it. On failure
// returns NULL and sets `*error` to the offset and the cause. A string may not hold a zero byte.
const AsJson *as_json_parse(AsArena *arena, char *text, size_t bytes, const char **error);

// Returns the first member named `key`, by a scan. Returns NULL if there is none, or if `object`
// is NULL or no object, so calls can be nested.
const AsJson *as_json_get(const AsJson *object, const char *key);

// Returns "a string", "an array" and so on, for messages.
const char *as_json_type_name(AsJsonType type);

static inline bool as_json_is(const AsJson *value, AsJsonType type) {
  return value && value->type == type;
}
