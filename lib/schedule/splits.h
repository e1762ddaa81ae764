// Finds the collectives that should run in pieces, beside pieces of the product that needs them.
//
// Between a product and a *narrow* tensor lies a chain of reshapes and collectives: gathers that
// bring its rows, or reductions that take them. Piece j is the j-th equal stretch of the narrow
// tensor. At the product's end, that is the j-th stretch of each of some equal *groups* of rows.

#pragma once

#include "lib/cost/schedule.h"
#include "lib/schedule/traits.h"

enum { AS_MAX_LEVELS = 3 };
// In each group. A matrix unit works on tiles of about this many.
enum { AS_LEAST_PIECE_ROWS = 128 };

// One collective of a chain, as it runs on a piece.
typedef struct {
  int op; // that runs on the whole
  AsHop hop;
  AsLayouts *layouts;
} AsLevel;

typedef struct {
  bool gathers;
  int count;
  int64_t groups;
  int level_count;
  AsLevel levels[AS_MAX_LEVELS]; // in the order that they run
  AS_LIST(int) products;         // in order; several may take the same gathered rows
  int joined_at; // the op before which the collectives' result is put together, or AS_NONE
} AsSplit;

typedef AS_LIST(AsSplit) AsSplits;

AsSplits as_splits_find(const AsSchedule *schedule, const AsTraits *traits, AsArena *arena);

// The time of one of `count` pieces of a product.
double as_piece_seconds(const AsProgram *program, int product, int count, const AsMachine *machine);
// The time to put the pieces of the collectives' result together.
double as_join_seconds(const AsProgram *program, const AsSplit *split);
