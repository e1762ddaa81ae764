#include "lib/sharding/tag.h"

#include <string.h>

const char *as_tag_parse(AsTag *tag, const char *text, const AsMesh *mesh, AsArena *arena) {
  size_t length = strcspn(text, "@");
  const char *kind = as_arena_string(arena, text, length);
  if (strcmp(kind, "recompute") == 0) {
    tag->recompute = true;
    return text[length] ? "recompute takes no axes" : NULL;
  }
  AsAxes *set = strcmp(kind, "fully_shard") == 0 ? &tag->fully_sharded
                : strcmp(kind, "replicate") == 0 ? &tag->replicated
                : strcmp(kind, "manual") == 0    ? &tag->manual
                                                 : NULL;
  if (!set)
    return as_arena_format(arena, "expected fully_shard, replicate, manual or recompute, not '%s'",
                           kind);
  AsAxes outermost = mesh->pipeline == 1 && mesh->axis_count > 1 ? 2 : 1;
  AsAxes axes = set == &tag->fully_sharded ? outermost : as_mesh_all_axes(mesh);
  if (text[length] && !as_axes_parse(mesh, text + length + 1, &axes))
    return as_arena_format(arena, "'%s' does not name axes of the mesh %s", text + length + 1,
                           as_mesh_format(mesh, arena));
  tag->fully_sharded &= ~axes;
  tag->replicated &= ~axes;
  tag->manual &= ~axes;
  *set |= axes;
  return NULL;
}
