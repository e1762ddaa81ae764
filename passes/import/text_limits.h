// The limits on MLIR text that must hold before MLIR parses it.

#pragma once

#include "lib/support/diag.h"

// Refuses text that is nested too deep, or whose aliases stand for too much. It checks no syntax,
// and lets bytecode through. Errors name `file` and a line.
bool as_text_check_limits(const char *text, size_t bytes, const char *file, AsDiag *diag);
