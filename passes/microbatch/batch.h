// What the microbatch pass learns of a function, in three steps: where the batch runs (follow.c),
// where each value is needed (needs.c), and the new body (write.c).
//
// The new body is one *sweep* over the batch: ops before the loops, one or two loops, and ops after
// them. A function that takes tangents has a second sweep, which runs the forward ops again and
// then the *late* ops: those that only gradients need. But a tangent that only scales the
// gradients needs no second sweep (scale.c).

#pragma once

#include "passes/analysis/function.h"

// When a value can first be had.
typedef enum {
  AS_BEFORE, // whole, before the loop
  AS_WITHIN, // in its form, on each trip
  AS_AFTER,  // whole, after the loop
} AsWhen;

// How a sweep needs a value: a set of these.
enum {
  AS_NEED_OUTSIDE = 1, // whole, outside the loop
  AS_NEED_COPY = 2,    // whole, but made anew on each trip
  AS_NEED_FORM = 4,    // in its form, on each trip
};

enum { AS_MAX_SWEEPS = 2 };

typedef struct {
  AsWhen when;
  AsMicroForm form; // a value that can be had before the loop may also come in rows
  bool weighted;    // it depends on a parameter or a gradient
  bool of_input;    // it depends on an input or a tangent
  bool late;
  int summed_by; // of a term, or of a value that comes after the loop: the op that took the sum
  uint8_t needs[AS_MAX_SWEEPS];
} AsBatchValue;

typedef struct {
  const AsMicroVocabulary *vocabulary; // NULL if it cannot be cut
  AsMicroOp *micro;                    // NULL if it never runs on a microbatch
  bool reads_only_types, late;
  bool comes_after;             // the loop, since it reads a sum
  uint8_t needs[AS_MAX_SWEEPS]; // where it runs
  bool counts[AS_MAX_SWEEPS];   // its count is taken
} AsBatchOp;

typedef struct {
  const AsFunction *function;
  const AsGraph *graph;
  AsArena *arena;
  int64_t size;
  int sweep_count;
  int scale;                           // the tangent that only scales the gradients, or AS_NONE
  const bool *scaled;                  // by value, if there is one
  const AsMicroVocabulary *vocabulary; // for the ops around the loops
  AsBatchValue *values;
  AsBatchOp *ops;
} AsBatch;

static inline bool as_same_rows(AsMicroForm a, AsMicroForm b) {
  return a.kind == AS_MICRO_ROWS && b.kind == AS_MICRO_ROWS && a.dim == b.dim && a.outer == b.outer;
}

// Fails, naming the op, if anything but a sum would pass from one microbatch to another.
bool as_batch_follow(AsBatch *batch, const AsFunction *function, int64_t size, AsArena *arena,
                     AsDiag *diag);
// Sets `scale` and `scaled`, if there is such a tangent. The ops must have their vocabularies.
void as_batch_find_scale(AsBatch *batch);
// Returns whether any op runs in a loop.
bool as_batch_find_needs(AsBatch *batch);
// Whether the op narrows a parameter, and has no pin.
bool as_batch_is_parameter_cast(const AsBatch *batch, int op);
void as_batch_write(const AsBatch *batch, AsPass *pass, int count);
