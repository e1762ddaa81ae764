// Decides which collectives share a launch, and how early each starts and how late it ends.

#pragma once

#include "passes/schedule/order.h"

void as_overlap_arrange(AsOrder *order, MlirOperation function, AsPass *pass);
