#include "lib/sharding/mesh.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static const char *skip_spaces(const char *text) {
  return text + strspn(text, " \t");
}

static size_t name_length(const char *text) {
  size_t length = 0;
  while (isalnum((unsigned char)text[length]) || text[length] == '_')
    length++;
  return isdigit((unsigned char)text[0]) ? 0 : length;
}

static int find_axis(const AsMesh *mesh, const char *name, size_t length) {
  for (int axis = 0; axis < mesh->axis_count; axis++)
    if (strlen(mesh->names[axis]) == length && memcmp(mesh->names[axis], name, length) == 0)
      return axis;
  return -1;
}

// Reads one "NAME=N" into the mesh. Returns what is wrong with it, or NULL.
static const char *parse_axis(AsMesh *mesh, const char **cursor, AsArena *arena) {
  const char *name = skip_spaces(*cursor);
  int length = (int)name_length(name);
  if (length == 0)
    return "expected an axis name of letters, digits and underscores";
  if (length > AS_MAX_AXIS_NAME)
    return as_arena_format(arena, "an axis name has at most %d characters", AS_MAX_AXIS_NAME);
  if (find_axis(mesh, name, length) >= 0)
    return as_arena_format(arena, "axis '%.*s' appears twice", length, name);
  if (mesh->axis_count == AS_MAX_AXES)
    return as_arena_format(arena, "a mesh has at most %d axes", AS_MAX_AXES);

  const char *equals = skip_spaces(name + length);
  if (*equals != '=')
    return as_arena_format(arena, "axis '%.*s' has no size", length, name);
  char *end;
  long size = strtol(equals + 1, &end, 10);
  *cursor = skip_spaces(end);
  if (size < 1 || (**cursor && **cursor != ','))
    return as_arena_format(arena, "the size of axis '%.*s' must be a whole number, 1 or more",
                           length, name);
  if (size > AS_MAX_RANKS / as_mesh_group_size(mesh, as_mesh_all_axes(mesh)))
    return as_arena_format(arena, "a mesh has at most %d ranks", AS_MAX_RANKS);

  memcpy(mesh->names[mesh->axis_count], name, length);
  mesh->sizes[mesh->axis_count++] = (int)size;
  return NULL;
}

bool as_mesh_parse(AsMesh *mesh, const char *text, const char *place, AsDiag *diag) {
  *mesh = (AsMesh){0};
  for (const char *cursor = text;; cursor++) {
    const char *fault = parse_axis(mesh, &cursor, &diag->arena);
    if (fault) {
      as_diag_error(diag, place, "bad mesh '%s': %s", text, fault);
      as_diag_hint(diag, "list the axes outermost first, as in dp=2,tp=4");
      return false;
    }
    if (!*cursor)
      return true;
  }
}

const char *as_mesh_format(const AsMesh *mesh, AsArena *arena) {
  const char *text = "";
  for (int axis = 0; axis < mesh->axis_count; axis++)
    text = as_arena_format(arena, "%s%s%s=%d", text, axis ? "," : "", mesh->names[axis],
                           mesh->sizes[axis]);
  return text;
}

AsAxes as_mesh_all_axes(const AsMesh *mesh) {
  return (1u << mesh->axis_count) - 1;
}

AsAxes as_mesh_wide_axes(const AsMesh *mesh) {
  AsAxes axes = 0;
  for (int axis = 0; axis < mesh->axis_count; axis++)
    if (mesh->sizes[axis] > 1)
      axes |= 1u << axis;
  return axes & ~mesh->pipeline;
}

int as_mesh_group_size(const AsMesh *mesh, AsAxes axes) {
  int size = 1;
  for (int axis = 0; axis < mesh->axis_count; axis++)
    if (axes >> axis & 1)
      size *= mesh->sizes[axis];
  return size;
}

void as_mesh_coordinates(const AsMesh *mesh, int rank, int coordinates[AS_MAX_AXES]) {
  for (int axis = mesh->axis_count - 1; axis >= 0; axis--) {
    coordinates[axis] = rank % mesh->sizes[axis];
    rank /= mesh->sizes[axis];
  }
}

bool as_axes_parse(const AsMesh *mesh, const char *text, AsAxes *axes) {
  *axes = 0;
  for (;; text++) {
    text = skip_spaces(text);
    size_t length = name_length(text);
    int axis = find_axis(mesh, text, length);
    if (axis < 0 || (*axes >> axis & 1))
      return false;
    *axes |= 1u << axis;
    text = skip_spaces(text + length);
    if (*text != ',')
      return *text == '\0';
  }
}

const char *as_axes_format(const AsMesh *mesh, AsAxes axes, AsArena *arena) {
  const char *text = "";
  for (int axis = 0; axis < mesh->axis_count; axis++)
    if (axes >> axis & 1)
      text = as_arena_format(arena, "%s%s%s", text, *text ? "," : "", mesh->names[axis]);
  return text;
}
