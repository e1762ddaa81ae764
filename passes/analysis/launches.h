// Reads a launch of a lowered function. Its ops stand in two rows:
//
//     buffer, a pack for each member, launch          or: flatten, launch
//     wait, an unpack for each member                 or an unflatten for each

#pragma once

#include "passes/analysis/rank_program.h"

// On a launch whose result is the buffer that it was given.
#define AS_ATTR_IN_PLACE "autoshard.in_place"

typedef struct {
  MlirOperation start, end; // its pack or flatten, and its unpack or unflatten
  AsHop hop;
  AsLayouts *layouts;
} AsLoweredMember;

typedef struct {
  MlirOperation op, wait;
  AsStaging staging;
  bool blocks; // it has one member, and its wait follows it
  AS_LIST(AsLoweredMember) members;
  int first_op; // for the caller
} AsLoweredLaunch;

// Whether only a lowered function has such an op.
bool as_op_is_lowered(MlirOperation op);

// Reads the launch that begins at `first`. Fails unless it has that form and gives the right
// result.
bool as_lowered_launch_read(AsLoweredLaunch *launch, AsPass *pass, MlirOperation first);
