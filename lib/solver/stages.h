// The larger stages of a search of the whole network.

#pragma once

#include "lib/solver/search.h"

// Solves the problem with its repeated blocks tied, if it has any, and starts `search` from there.
void as_search_start_tied(AsSearch *search);

// Offers `search` the choice of least peak that can be found. That choice does not depend on the
// limit, nor on anything else in `search`.
void as_search_squeeze(AsSearch *search);

// Alternates pricing and improvement until the gap closes, time runs out, or `round_count` rounds
// pass. Returns false if more rounds would be of no use.
bool as_search_advance(AsSearch *search, int round_count, int sweep_count);

// Searches on several threads until the time limit, leaving the result in `search`.
void as_search_in_team(AsSearch *search);
