// What a function's attributes say of its arguments and results, before or after partition.

#pragma once

#include "lib/search/graph.h"
#include "passes/analysis/pass.h"

#define AS_ATTR_CLASS "autoshard.class"
#define AS_ATTR_MODULES "autoshard.modules"
#define AS_ATTR_TAG "autoshard.tag"     // "KIND@AXES", or a list of them
#define AS_ATTR_SCOPE "autoshard.scope" // the path of the module that the tag is on
#define AS_ATTR_UNIT "autoshard.unit"   // parameters with the same one are gathered together

typedef struct {
  AS_LIST(const char *) names; // a tied parameter has several
  MlirLocation location;
  MlirType type; // of the whole value
  AsLayouts *layouts;
  bool opaque;    // see `as_pass_read_type`
  int layout;     // AS_NONE if it has no placement yet
  int stage;      // that holds it, as in AsLoop
  bool has_stage; // so that 0 means all ranks, and not that it is yet to be chosen
  int role;       // an AsArgumentRole or an AsResultRole
  const char *role_name;
  int of;                  // a result's argument: its tangent, or whose gradient or update it is
  bool trained;            // an argument that has a gradient
  bool held_whole;         // an argument that the caller holds all of, beside its shard
  AsOptimizers optimizers; // of a trained argument
} AsSlot;

typedef struct {
  int counts[2]; // by AsSide
  AsSlot *slots[2];
} AsSignature;

bool as_signature_read(AsSignature *signature, AsPass *pass, MlirOperation function);

// The layouts of a value's type. Fails on a tensor past the limits. Anything but a tensor of static
// shape and known element type is *opaque*: it has the layouts of a 0-D tensor, and is replicated.
// A type that tells nothing of its size, such as another dialect's tensor, has those of an empty
// one.
bool as_pass_read_type(AsPass *pass, MlirType type, MlirLocation location, AsLayouts **layouts,
                       bool *opaque);
// Fails unless an opaque value's layout is the replicated one, or AS_NONE.
bool as_pass_check_whole(AsPass *pass, int layout, MlirType type, MlirLocation location);
