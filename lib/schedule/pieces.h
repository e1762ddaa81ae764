// Rewrites a program so that some collectives and products run in pieces, as splits.h describes.

#pragma once

#include "lib/schedule/splits.h"

typedef enum {
  AS_PIECE_TAKE,    // a view of a stretch of the narrow tensor
  AS_PIECE_HOP,     // a collective on a piece
  AS_PIECE_FILL,    // a product of gathered rows, into its last operand unless it is the first
  AS_PIECE_PRODUCT, // the rows of a product that a reduction takes
  AS_PIECE_JOIN,    // a copy of all pieces, in place of the collectives' result
} AsPieceKind;

// A new op has the `source` of the op before which it belongs. Its result has none, unless it takes
// the place of a value. A product has the old one's operands, but for gathered rows.
typedef struct AsPiece {
  AsPieceKind kind;
  int index, count;
  int64_t groups;
  const AsShape *shape; // of its result, unless it fills or joins
} AsPiece;

// Gives `dropped`, by op of the old program, whether the new one has done away with it.
AsProgram as_program_split(const AsProgram *program, AsSplits splits, bool *dropped,
                           AsArena *arena);
