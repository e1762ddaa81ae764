// The JSON format of the IOPDDL contest.

#pragma once

#include "lib/solver/problem.h"
#include "lib/support/diag.h"

// Reads a problem into `arena`, streaming, with equal arrays shared.
bool as_iopddl_read(AsProblem *problem, const char *path, AsArena *arena, AsDiag *diag);

// Writes an equivalent problem. The format gives a node one interval, so further usages become
// nodes after the problem's own, each bound to follow its node. The caller checks `stream`.
void as_iopddl_write(const AsProblem *problem, const char *name, FILE *stream);
