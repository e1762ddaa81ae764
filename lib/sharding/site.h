// A *site* is a hop as compiled code describes it to the runtime library, in text:
//
//     1;x=2,y=2;all_gather;y;f32;7 6;S(0),S(1);S(0),R
//
// That is the format's version, the mesh, the kind of hop and its axes, the whole tensor's element
// type and sizes, and its placements before and after. A size that varies is a formula in
// parentheses, as in "(4*n) 6".

#pragma once

#include "lib/sharding/collective.h"
#include "lib/sharding/sizes.h"

typedef struct {
  AsMesh mesh;
  int kind;
  AsAxes axes;
  AsShape shape;
  AsPlacement from, to;
} AsSite;

// The site's sizes are codes of `sizes`.
const char *as_site_format(const AsSite *site, const AsSizes *sizes, AsArena *arena);
// Gives the site in real numbers, at these values of the sizes that vary.
bool as_site_parse(AsSite *site, const char *text, const AsNamedSize *values, int value_count,
                   AsDiag *diag);
// What a site of codes comes to in the example.
AsSite as_example_site(const AsSizes *sizes, const AsSite *site);

// The runtime's functions. Each takes a text, such as a site, as a memref<*xi8> that ends in a
// zero. (site, operand, result), with one function for each element type: "autoshard_hop_float32".
#define AS_CALL_HOP "autoshard_hop_"
// (site, i64 dimension) -> i64: the size and the first index of this rank's part of the result.
#define AS_CALL_SIZE "autoshard_local_size"
#define AS_CALL_OFFSET "autoshard_local_offset"
// A function whose sizes vary starts with these three. (name, i64 value): gives a size its value,
// for all later calls.
#define AS_CALL_SET_SIZE "autoshard_set_size"
// (formula) and (site, i64 dimension, i64 size): each ends the job, unless the formula holds, or
// this rank's part of the result has that size.
#define AS_CALL_CHECK "autoshard_check"
#define AS_CALL_CHECK_SIZE "autoshard_check_size"
// (formula) -> i64
#define AS_CALL_EVALUATE "autoshard_evaluate"
