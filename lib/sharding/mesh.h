// A mesh arranges ranks on named axes. Ranks count in row-major order, so the last axis is the
// innermost: its neighbours are consecutive ranks, and share a node where possible.

#pragma once

#include "lib/support/diag.h"
#include "lib/support/input_limits.h"

enum { AS_MAX_AXIS_NAME = 31 };

// A set of mesh axes: bit i is axis i.
typedef unsigned AsAxes;

typedef struct {
  int axis_count;
  int sizes[AS_MAX_AXES];
  char names[AS_MAX_AXES][AS_MAX_AXIS_NAME + 1];
  AsAxes pipeline; // the axis that holds stages, if any. No tensor is split on it
} AsMesh;

// Reads "dp=2,tp=4". `place` is named in errors.
bool as_mesh_parse(AsMesh *mesh, const char *text, const char *place, AsDiag *diag);
const char *as_mesh_format(const AsMesh *mesh, AsArena *arena);

AsAxes as_mesh_all_axes(const AsMesh *mesh);
// The axes that can split a tensor: those with more than one rank, but for a pipeline's.
AsAxes as_mesh_wide_axes(const AsMesh *mesh);
// The number of ranks in a group that spans `axes`.
int as_mesh_group_size(const AsMesh *mesh, AsAxes axes);
void as_mesh_coordinates(const AsMesh *mesh, int rank, int coordinates[AS_MAX_AXES]);

// Sets of axes are written "dp,tp". Parsing fails on an unknown or repeated name, or on none.
bool as_axes_parse(const AsMesh *mesh, const char *text, AsAxes *axes);
const char *as_axes_format(const AsMesh *mesh, AsAxes axes, AsArena *arena);
