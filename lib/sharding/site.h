// A *site* is a hop as compiled code describes it to the runtime library, in text:
//
//     1;x=2,y=2;all_gather;y;f32;7 6;S(0),S(1);S(0),R
//
// That is the format's version, the mesh, the kind of hop and its axes, the whole tensor's element
// type and sizes, and its placements before and after.

#pragma once

#include "lib/sharding/collective.h"

typedef struct {
  AsMesh mesh;
  int kind;
  AsAxes axes;
  AsShape shape;
  AsPlacement from, to;
} AsSite;

const char *as_site_format(const AsSite *site, AsArena *arena);
bool as_site_parse(AsSite *site, const char *text, AsDiag *diag);

// The runtime's functions. Each takes a site as a memref<*xi8> that ends in a zero.
// (site, operand, result), with one function for each element type: "autoshard_hop_float32".
#define AS_CALL_HOP "autoshard_hop_"
// (site, i64 dimension) -> i64: the size and the first index of this rank's part of the result.
#define AS_CALL_SIZE "autoshard_local_size"
#define AS_CALL_OFFSET "autoshard_local_offset"
