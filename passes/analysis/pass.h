// The context of a pass, and the settings that it reads. Settings travel as attributes of the
// module, since a pass made through the C API has no options.

#pragma once

#include "dialect/autoshard/dialect.h"
#include "dialect/autoshard/sizes.h"
#include "lib/schedule/overlap.h"
#include "lib/solver/solver.h"

#include <pthread.h>

// The version of the dialect and its attributes. Passes write it, and IR without it is version 1.
#define AS_ATTR_VERSION "autoshard.version"
// Only IR that holds a loop, a branch or stages, or whose sizes vary, is version 2.
enum { AS_IR_VERSION = 1, AS_IR_VERSION_OF_LOOPS = 2 };

#define AS_SETTING_MESH "autoshard.mesh"                 // "dp=2,tp=4"
#define AS_SETTING_CLUSTER "autoshard.cluster"           // a preset's name, or a cluster document
#define AS_SETTING_MEMORY_LIMIT "autoshard.memory_limit" // bytes
#define AS_SETTING_RANK "autoshard.rank"
#define AS_SETTING_BUCKET_BYTES "autoshard.bucket_bytes"
#define AS_SETTING_PIPELINE "autoshard.pipeline" // an axis, or "auto" until one is chosen
#define AS_SETTING_RULES "autoshard.rules"       // [document, ...]
// The tag pass uses this up, and removes it.
#define AS_SETTING_TAGS "autoshard.tags" // ["KIND=class:NAME", ...]
// Propagation uses these up, and removes them.
#define AS_SETTING_PINS "autoshard.pins"             // ["GLOB=PLACEMENT", ...]
#define AS_SETTING_OPTIMIZERS "autoshard.optimizers" // ["[GLOB=]NAME", ...]
#define AS_SETTING_RANDOM_PLAN "autoshard.random_plan"
#define AS_SETTING_RECOMPUTE "autoshard.recompute"       // "auto" or "never"
#define AS_SETTING_MICROBATCHES "autoshard.microbatches" // "auto" or a count
#define AS_SETTING_STAGES "autoshard.stages"             // "auto" or a count
#define AS_SETTING_SCHEDULE "autoshard.schedule"         // "auto" or its name
#define AS_SETTING_EVERY_STAGE "autoshard.every_stage"   // ["GLOB", ...]
#define AS_SETTING_LOCAL_AXES "autoshard.local_axes"     // "dp" or "dp,ep"
#define AS_SETTING_FUSED "autoshard.fused"               // unit
#define AS_SETTING_KEEP_RESERVE "autoshard.keep_reserve" // unit
#define AS_SETTING_WHOLE_INPUTS "autoshard.whole_inputs" // ["GLOB", ...]
#define AS_SETTING_TIME_LIMIT "autoshard.time_limit"     // seconds
#define AS_SETTING_PLAN "autoshard.plan"                 // document
#define AS_SETTING_EXPLAIN "autoshard.explain"           // ["GLOB", ...]; the answers are notes
// The pipeline acts on these before the first pass.
#define AS_SETTING_DEVICES "autoshard.devices"     // a count, in place of the mesh
#define AS_SETTING_SIZES "autoshard.given_sizes"   // ["fixed" or "GLOB=8x512", ...]
#define AS_SETTING_SAVE_PLAN "autoshard.save_plan" // unit, and then the text of the plan file

// A user's file that travels in a setting, as {file = "NAME", text = "BYTES"}.
typedef struct {
  const char *file; // for messages
  const char *text; // terminated, though UTF-16 also has zeros inside
  size_t bytes;
} AsDocument;

MlirAttribute as_document_attribute(MlirContext context, const AsDocument *document);
// A plain string is also taken, as a text whose file is `fallback_file`. Fails on anything else.
bool as_attribute_document(AsDocument *document, MlirAttribute attribute, const char *fallback_file,
                           AsArena *arena);

// What the program that runs the passes lends them.
typedef struct {
  AsDiag *diag;
  void (*progress)(void *context, const AsSolveProgress *progress); // may be NULL
  void *progress_context;
  pthread_mutex_t *ir_lock; // held by this thread, if another shares the IR's context; else NULL
} AsHost;

// One run of a pass over a module.
typedef struct {
  MlirOperation module;
  MlirContext context;
  const AsHost *host;
  AsDiag *diag;
  AsArena arena;
  AsMachine *machine;
  int64_t limit_bytes;
} AsPass;

// Reads the settings that every pass needs. Whether or not it succeeds, call `as_pass_end`.
bool as_pass_begin(AsPass *pass, MlirOperation module, const AsHost *host);
void as_pass_end(AsPass *pass);

AsOverlapOptions as_pass_overlap_options(const AsPass *pass);

// Finds the function that a whole-module output describes: @main, or the only one.
bool as_pass_find_main(AsPass *pass, MlirOperation *function);
