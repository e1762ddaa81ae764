// The kernels of the Python runtime: the files python/autoshard/_runtime/kernels*.py, as text.

#pragma once

#include "lib/support/arena.h"

#include <stdbool.h>

enum { AS_MAX_KERNEL_FILES = 8 };

bool as_kernel_exists(const char *name);
// Lists the text of each file that a program needs, in order, and returns how many there are.
int as_kernels_used(const char *program, const char *used[AS_MAX_KERNEL_FILES]);
