// Moves each structured op on buffers into a function of its own, which ops that are alike share.
// LLVM's time grows much faster than the number of loops in a function.

#pragma once

#include "dialect/autoshard/inputs.h"

void as_outline_kernels(MlirOperation module);
