// A per-rank program as the simulator sees it: ops with their times, values with their sizes, and
// no op names. The search makes one from each plan that it considers, and the passes from the IR.

#pragma once

#include "lib/cost/optimizer.h"
#include "lib/cost/reshard.h"
#include "lib/cost/timetable.h"
#include "lib/sharding/roles.h"

// Values are numbered in order, the arguments first.
typedef struct {
  int producer;  // an op, or AS_NONE for an argument
  int base;      // the value whose memory this is: itself, unless it is a view or was waited for
  int64_t bytes; // of a base, on the rank that has most of it
  // Of a base that is an argument or a result, if its placement has owners; else NULL.
  const AsPlacement *owners;
  bool is_tensor; // and if so:
  uint8_t rank, dtype;
  const void *source; // what it stands for, to whoever made the program
} AsProgramValue;

// The buffers that a launch uses beside its members.
typedef struct {
  bool packs;    // it sends a copy of its operands, and not the one operand itself
  bool in_place; // that copy also receives the result
  bool unpacks;  // its results are copied out of what it receives, and are not views of that
} AsStaging;

typedef struct {
  int operand_count, result_count;
  const int *operands;
  int first_result;
  bool aliases; // its results are views of its first operand
  bool is_wait;
  bool is_size;    // it only gives a size or an offset of this rank
  bool no_rule;    // so it may have side effects
  bool backward;   // the other ops all run before these
  bool recomputes; // it repeats an op of the forward pass
  bool carried;    // its result passes from one trip of its loop to the next
  bool sends;      // its one operand to `to_stage`, where its result is
  int to_stage;
  AsBorder border;
  int overwritten; // 1 + the operand whose memory its result takes if nothing else needs it, or 0
  bool reshapes;   // its result is its first operand, with the elements in the same order
  // Of a product: 1 + the operand from whose rows it makes those of its result, or 0; and how many.
  int row_operand;
  int64_t rows;
  struct AsPiece *piece; // if the scheduler has made it: see lib/schedule/pieces.h
  AsLoop loop;
  double seconds; // on the device's compute stream
  int64_t scratch_bytes;
  const AsHop *hop;         // NULL unless it is a hop of a reshard
  AsLayouts *layouts;       // of a hop
  const AsStaging *staging; // of a collective that has been lowered; else NULL
  // Of a collective in a bucket, and of its wait: the members are `bucket_size` ops in a row, and
  // so are their waits. The size is 0 for any other op, and a collective in no bucket blocks.
  int bucket_size, first_member, first_wait;
  void *source;
} AsProgramOp;

typedef struct {
  AsArgumentRole role;
  int64_t optimizer_bytes;
  int64_t caller_bytes; // that the program's caller holds beside it
  double optimizer_seconds;
  int64_t temporary_bytes; // of the optimizer's step
  const void *unit;        // parameters with the same one are gathered together; may be NULL
  int stage;               // that holds it, as in AsLoop
} AsProgramArgument;

typedef struct {
  int value;
  AsResultRole role;
  int argument; // that it is the gradient or the new value of
} AsProgramResult;

typedef struct {
  int argument_count, op_count, value_count, result_count;
  AsProgramArgument *arguments; // argument i is value i
  AsProgramOp *ops;
  AsProgramValue *values;
  AsProgramResult *results;
  bool accumulates;     // the caller holds the gradients of an earlier run, and adds these to them
  AsPipeline *pipeline; // NULL if it has no stages
} AsProgram;

// An empty program with room for so many of each.
AsProgram as_program_create(int arguments, int ops, int values, int results, AsArena *arena);

// Adds an argument that is stored in `layout`, before any op. With `held_whole`, the caller also
// holds all of it.
void as_program_add_argument(AsProgram *program, AsArgumentRole role, const AsLayouts *layouts,
                             int layout, const AsOptimizers *optimizers, bool held_whole);
// Adds an op with no results yet. `operands` must outlive the program.
AsProgramOp *as_program_add_op(AsProgram *program, const int *operands, int operand_count);
// Gives the last op another result, and returns it. `bytes` is not read for a view or a wait.
int as_program_add_value(AsProgram *program, int64_t bytes);
// Adds a hop with its result, and returns that.
int as_program_add_hop(AsProgram *program, const AsHop *hop, AsLayouts *layouts,
                       const int *operand);
void as_program_add_result(AsProgram *program, int value, AsResultRole role, int argument,
                           const AsLayouts *layouts, int layout);

// Whether the program runs as two calls, a forward and a backward one, since it takes tangents.
bool as_program_is_cut(const AsProgram *program);

static inline bool as_is_collective(const AsProgramOp *op) {
  return op->hop && op->hop->kind < AS_COLLECTIVE_COUNT;
}

// The stage that a value is in, as in AsLoop.
static inline int as_program_stage(const AsProgram *program, int value) {
  int producer = program->values[value].producer;
  if (producer == AS_NONE)
    return program->arguments[value].stage;
  const AsProgramOp *op = &program->ops[producer];
  return op->sends ? op->to_stage : op->loop.stage;
}

static inline bool as_only_moves_data(const AsProgramOp *op) {
  return (op->hop || op->is_wait || op->aliases || op->sends) && op->result_count > 0;
}

// For each value, the ops in `users` from `starts[value]` up to `starts[value + 1]`.
typedef struct {
  int *starts, *users;
} AsUsers;

// With `by_base`, the users of a view count as users of its base.
AsUsers as_program_find_users(const AsProgram *program, bool by_base, AsArena *arena);
