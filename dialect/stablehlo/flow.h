// Loops and branches.

#pragma once

#include "dialect/autoshard/flow.h"

bool as_hlo_describe_flow(MlirOperation op, AsFlow *flow);
// Notes on a loop how often it runs, if it counts between constants, while its ops still show it.
void as_hlo_note_trips(MlirOperation op);
