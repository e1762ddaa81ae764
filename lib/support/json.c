// Builds a tree from yajl's events. Values wait on a stack until their container closes, and then
// move to the arena as one array. A string with no escapes stays where it is in the text, and its
// closing quote becomes its terminator.

#include "lib/support/json.h"

#include <errno.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <yajl/yajl_parse.h>

typedef struct {
  AsArena *arena;
  char *text;
  size_t bytes;
  locale_t locale;                    // the host program's may have a decimal comma
  AS_LIST(AsJson) stack;              // from realloc: an arena would keep each smaller copy
  int open[AS_JSON_MAX_DEPTH], depth; // where each open container is on the stack
  const char *key, *error;
} Parser;

static int stop(Parser *p, const char *error) {
  p->error = error;
  return 0;
}

static int push(Parser *p, AsJson value) {
  value.key = p->key;
  p->key = NULL;
  if (p->stack.count == p->stack.capacity) {
    p->stack.capacity = AS_MAX(2 * p->stack.capacity, 64);
    AsJson *larger = realloc(p->stack.items, (size_t)p->stack.capacity * sizeof *larger);
    if (!larger)
      return stop(p, "there is no memory left for its values");
    p->stack.items = larger;
  }
  p->stack.items[p->stack.count++] = value;
  return 1;
}

static int on_null(void *parser) {
  return push(parser, (AsJson){.type = AS_JSON_NULL});
}

static int on_boolean(void *parser, int value) {
  return push(parser, (AsJson){.type = AS_JSON_BOOL, .boolean = value});
}

static int on_number(void *parser, const char *text, size_t length) {
  Parser *p = parser;
  char digits[400];
  if (length >= sizeof digits)
    return stop(p, "a number is too long");
  memcpy(digits, text, length);
  digits[length] = 0;
  char *end;
  errno = 0;
  int64_t integer = strtoll(digits, &end, 10);
  if (!*end && !errno)
    return push(p, (AsJson){.type = AS_JSON_INTEGER, .integer = integer});
  return push(p, (AsJson){.type = AS_JSON_REAL, .real = strtod_l(digits, NULL, p->locale)});
}

static const char *keep_string(Parser *p, const unsigned char *string, size_t length) {
  uintptr_t offset = (uintptr_t)string - (uintptr_t)p->text;
  if (offset < p->bytes) {
    p->text[offset + length] = 0;
    return p->text + offset;
  }
  if (!memchr(string, 0, length))
    return as_arena_string(p->arena, (const char *)string, length);
  stop(p, "a string holds a zero byte");
  return NULL;
}

static int on_string(void *parser, const unsigned char *string, size_t length) {
  const char *kept = keep_string(parser, string, length);
  return kept &&
         push(parser, (AsJson){.type = AS_JSON_STRING, .count = (int)length, .string = kept});
}

static int on_key(void *parser, const unsigned char *string, size_t length) {
  Parser *p = parser;
  p->key = keep_string(p, string, length);
  return p->key != NULL;
}

static int open_container(Parser *p, AsJsonType type) {
  if (p->depth == AS_JSON_MAX_DEPTH)
    return stop(p, as_arena_format(p->arena, "nested more than %d deep", AS_JSON_MAX_DEPTH));
  p->open[p->depth++] = p->stack.count;
  return push(p, (AsJson){.type = type});
}

static int on_object(void *parser) {
  return open_container(parser, AS_JSON_OBJECT);
}

static int on_array(void *parser) {
  return open_container(parser, AS_JSON_ARRAY);
}

static int on_close(void *parser) {
  Parser *p = parser;
  int at = p->open[--p->depth];
  AsJson *container = &p->stack.items[at];
  container->count = p->stack.count - at - 1;
  container->items = as_arena_copy(p->arena, container + 1, container->count, sizeof(AsJson));
  p->stack.count = at + 1;
  return 1;
}

static const char *describe_failure(Parser *p, yajl_handle handle, size_t offset) {
  if (p->error)
    return as_arena_format(p->arena, "byte %zu: %s", offset, p->error);
  unsigned char *message = yajl_get_error(handle, 0, NULL, 0);
  const char *cause = (const char *)message;
  const char *error =
      as_arena_format(p->arena, "byte %zu: %.*s", offset, (int)strcspn(cause, ".\n"), cause);
  yajl_free_error(handle, message);
  return error;
}

// Counts ahead of the parse, which would take gigabytes to get as far. Each value but the first
// follows a comma or an opening bracket, so it takes two bytes at least.
static bool has_too_many_values(const char *text, size_t bytes) {
  if (bytes / 2 < AS_JSON_MAX_VALUES)
    return false;
  int count = 0;
  bool expects_value = true, quoted = false;
  for (const char *c = text; c < text + bytes && count <= AS_JSON_MAX_VALUES; c++) {
    if (quoted) {
      quoted = *c != '"';
      c += *c == '\\' && c + 1 < text + bytes;
    } else if ((unsigned char)*c > ' ') {
      count += expects_value && *c != ']' && *c != '}';
      expects_value = *c == ',' || *c == '[' || *c == '{';
      quoted = *c == '"';
    }
  }
  return count > AS_JSON_MAX_VALUES;
}

const AsJson *as_json_parse(AsArena *arena, char *text, size_t bytes, const char **error) {
  static const yajl_callbacks callbacks = {
      .yajl_null = on_null,
      .yajl_boolean = on_boolean,
      .yajl_number = on_number,
      .yajl_string = on_string,
      .yajl_start_map = on_object,
      .yajl_map_key = on_key,
      .yajl_end_map = on_close,
      .yajl_start_array = on_array,
      .yajl_end_array = on_close,
  };
  if (bytes > INT32_MAX) {
    *error = "the text is over 2 GiB";
    return NULL;
  }
  if (has_too_many_values(text, bytes)) {
    *error = as_arena_format(arena, "byte 0: more than %d values", AS_JSON_MAX_VALUES);
    return NULL;
  }
  Parser p = {.arena = arena, .text = text, .bytes = bytes};
  p.locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
  yajl_handle handle = yajl_alloc(&callbacks, NULL, &p);
  const AsJson *root = NULL;
  if (yajl_parse(handle, (const unsigned char *)text, bytes) != yajl_status_ok)
    *error = describe_failure(&p, handle, yajl_get_bytes_consumed(handle));
  else if (yajl_complete_parse(handle) != yajl_status_ok)
    *error = describe_failure(&p, handle, bytes);
  else
    root = as_arena_copy(arena, p.stack.items, 1, sizeof(AsJson));
  yajl_free(handle);
  freelocale(p.locale);
  free(p.stack.items);
  return root;
}

const AsJson *as_json_get(const AsJson *object, const char *key) {
  if (!as_json_is(object, AS_JSON_OBJECT))
    return NULL;
  for (int i = 0; i < object->count; i++)
    if (object->items[i].key[0] == key[0] && strcmp(object->items[i].key, key) == 0)
      return &object->items[i];
  return NULL;
}

const char *as_json_type_name(AsJsonType type) {
  static const char *const names[] = {
      [AS_JSON_NULL] = "null",          [AS_JSON_BOOL] = "true or false",
      [AS_JSON_INTEGER] = "an integer", [AS_JSON_REAL] = "a number",
      [AS_JSON_STRING] = "a string",    [AS_JSON_ARRAY] = "an array",
      [AS_JSON_OBJECT] = "an object",
  };
  return names[type];
}
