// The larger stages of a search of the whole network.

#pragma once

#include "lib/solver/search.h"

// Solves the problem with its repeated blocks tied, if it has any, and starts `search` from there.
void as_search_start_tied(AsSearch *search);

// All that follows that start, if the effort is not to be thorough.
void as_search_roughly(AsSearch *search);

// Offers `search` the choice of least peak that can be found. That choice does not depend on the
// limit, nor on anything else in `search`.
void as_search_squeeze(AsSearch *search);

// Searches until the gap closes, progress stops or a count of work is spent.
void as_search_in_pair(AsSearch *search);

// Searches on several threads until the time limit, leaving the result in `search`.
void as_search_in_team(AsSearch *search);
