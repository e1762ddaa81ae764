// A plan in words that outlast the search that found it: layouts of values, and no strategy
// numbers.
//
// A saved plan leaves out whatever follows from the rest. A copy is laid out like its source. An op
// takes its operands as they arrive, slicing them if it must, and splits as little as it can.

#pragma once

#include "lib/search/graph.h"

// The reshards of a value that several ops share: the one kept from the forward pass to the
// backward pass, and those made from it for each pass.
typedef enum { AS_KEPT, AS_FORWARD, AS_BACKWARD, AS_COPY_KIND_COUNT } AsCopyKind;

// Each layout is AS_NONE where the saved plan is silent.
typedef struct {
  int *made;                       // by value: as an argument is stored, or as its op makes it
  int *copies[AS_COPY_KIND_COUNT]; // by value
  int **operands;                  // by op, or NULL
  int *outputs;
  bool *recomputed; // by op
  uint64_t digest;  // of the whole plan. It tells an omission from a line that someone deleted.
} AsSavedPlan;

AsSavedPlan as_saved_plan_create(const AsGraph *graph, AsArena *arena);

// For each argument and then each output, whether the search lists the saved plan's layout for it
// only under a pin, or a tag forbids it.
const bool *as_saved_plan_find_unlisted(const AsSavedPlan *saved, const AsGraph *graph,
                                        AsArena *arena);

// FNV-1a. Digests are stored in files, so this never changes. Start from AS_DIGEST_SEED.
#define AS_DIGEST_SEED UINT64_C(0xcbf29ce484222325)
uint64_t as_digest_bytes(uint64_t digest, const char *data, size_t length);
uint64_t as_digest_text(uint64_t digest, const char *text);
uint64_t as_digest_number(uint64_t digest, uint64_t number);
