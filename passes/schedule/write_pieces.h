// Takes the scheduler's pieces to the vocabularies and back.

#pragma once

#include "lib/schedule/overlap.h"
#include "passes/analysis/rank_program.h"

// Asks the vocabularies which of the program's ops reshape, and which multiply rows.
void as_rank_program_find_products(AsRankProgram *rank);

// Makes the function match the program that `overlap` has ordered, which is `rank`'s in pieces. The
// new ops are in no useful order yet.
void as_rank_program_write_pieces(const AsRankProgram *rank, const AsOverlap *overlap,
                                  AsPass *pass);
