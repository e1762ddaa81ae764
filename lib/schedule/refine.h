// Shortens the simulated step by moving one job at a time to another place nearby.

#pragma once

#include "lib/schedule/overlap.h"

// Gives the tasks another order, if that is faster and fits.
void as_overlap_refine(AsOverlap *overlap, AsArena *arena);
