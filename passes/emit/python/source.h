// A per-rank program on its way to Python source, in four steps:
//
//   statements.c   writes each op as a statement, whose variables have no names yet; reuse.c says
//                  which ops work in place, and detached.c moves some launches into a pipeline's
//                  loop
//   outline.c      moves runs of statements into functions, one for all the runs that are alike
//   functions.c    prints the functions, with names from names.c, and deletes each variable in time
//   pipeline.c     prints a function whose statements are in stages; sends.c writes what passes
//                  between those
//   file.c         puts the tables before them, and the runtime after

#pragma once

#include "dialect/autoshard/vocabulary.h"
#include "lib/cost/schedule.h"
#include "passes/analysis/rank_program.h"
#include "passes/emit/emit.h"

// In a statement's text, each of these stands for the next of its `uses` or of its `definitions`.
#define AS_PY_USE '\1'
#define AS_PY_DEFINITION '\2'

typedef AS_LIST(int) AsPyVariables;

// The first variables are the program's values, by their numbers.
typedef struct {
  const char *layer; // "layers_5_" or "", which its name begins with outside that layer's function
  const char *stem;  // the rest of its name
  bool is_kept;      // never deleted: an argument, which the caller holds anyway, or a number
  bool is_carried;   // from one trip of a loop to the next
  bool is_pending;   // a launch in flight, whose wait lets go of its tensors
  int bundle_size;   // if it is a list of what one layer's call leaves for another
} AsPyVariable;

typedef struct AsPyFunction AsPyFunction;

// When a statement of a detached launch runs, if not where its op stands.
typedef enum {
  AS_PY_IN_PLACE,
  AS_PY_BEFORE_LOOP,
  AS_PY_ON_FIRST_TRIP,
  AS_PY_ON_LAST_TRIP
} AsPyOnce;

typedef struct {
  const char *text;           // unless it is a call
  const AsPyFunction *callee; // which takes the uses and returns the definitions
  AsPyVariables uses, definitions;
  const char *module; // that it belongs to, or NULL
  bool backward;      // it computes a part of a gradient
  bool is_pure;       // a compiler may take it: see AsPythonStatement
  int computations;   // how many of its ops are not views or sizes
  AsLoop loop;
  AsPyOnce once;
} AsPyStatement;

typedef AS_LIST(AsPyStatement) AsPyStatements;

// A block is the compute between two collectives, and a layer is all that a numbered module does in
// one pass, with its collectives and its calls of blocks.
struct AsPyFunction {
  const char *name;
  bool is_block;
  const char *layer; // the module that its first call lies in, or ""
  int calls;
  AsPyStatements body; // of its first call, as are the variables
  AsPyVariables inputs, outputs;
};

typedef struct {
  AsPass *pass;
  AsArena *arena;
  AsRankProgram rank;
  AS_LIST(AsPyVariable) variables;
  int trip, seed; // the variables of a loop's counter, and of the seed of the draws that repeat
  int pipeline;   // the variable of the runtime's Pipeline
  bool repeats_draws;
  AsPyStatements statements;
  int backward_start; // the first statement of the backward pass
  AS_LIST(AsPyFunction *) functions;
  AsText constants, pipeline_tables;
  unsigned kernel_files; // that the program calls into
} AsPySource;

bool as_py_write_statements(AsPySource *source);
void as_py_move_detached(AsPySource *source);
void as_py_outline(AsPySource *source);
void as_py_print_functions(const AsPySource *source, AsText *text);

// Writes the tables of a pipeline's sends and loops. `numbers` is by op, and receives the place of
// each send in its loop's table, or else in that of the sends outside loops.
bool as_py_write_sends(AsPySource *source, const AsSchedule *schedule, int *numbers);

// For each op in the order of running, the operand that its result can overwrite, or AS_NONE.
int *as_py_find_overwritten(const AsPySource *source, const AsProgramOp *const *order, int count);

// Writes `shape, "from"` or `shape, "from", "to"`, with each factored dimension as a tuple.
void as_py_write_layouts(const AsPySource *source, AsText *text, const AsLayouts *layouts, int from,
                         int to);
// The same for one layout, with its owner on the pipeline's axis unless `stage` is 0.
void as_py_write_stored(const AsPySource *source, AsText *text, const AsLayouts *layouts,
                        int layout, int stage);

// Makes a variable for each value, named after what it holds.
void as_py_name_values(AsPySource *source);
// A variable that is named after a module, or after nothing but `word` if `path` is NULL.
AsPyVariable as_py_name_after(const char *path, const char *word, AsArena *arena);
// The length of `path` up to the end of its last number before `end`: 8 in "layers.5.mlp". Or 0.
size_t as_py_layer_length(const char *path, size_t end);
