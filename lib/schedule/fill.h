// Fills the time in which the stream waits for activations with work that can be put off.

#pragma once

#include "lib/schedule/overlap.h"

// Gives the tasks another order, if that is faster and fits, and sets the peak.
void as_overlap_fill(AsOverlap *overlap, AsArena *arena);
