// What users ask of a module, written "KIND" or "KIND@AXIS,AXIS".

#pragma once

#include "lib/sharding/mesh.h"

// Zeroed, it asks for nothing. An axis is in at most one of the sets.
typedef struct {
  AsAxes fully_sharded; // parameters are stored sharded, and gathered for each pass
  AsAxes replicated;    // parameters and compute
  AsAxes manual;        // no collective inside
  bool recompute;
} AsTag;

// Adds one kind to `tag`, over what it said of those axes. Returns what is wrong, or NULL.
const char *as_tag_parse(AsTag *tag, const char *text, const AsMesh *mesh, AsArena *arena);

static inline AsAxes as_tag_axes(const AsTag *tag) {
  return tag->fully_sharded | tag->replicated | tag->manual;
}
