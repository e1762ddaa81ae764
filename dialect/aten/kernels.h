// The kernels of the Python runtime: the files python/autoshard/_runtime/kernels*.py, as text.

#pragma once

#include <stdbool.h>

typedef struct {
  const char *name, *text;
  const char *kernels;   // the functions that a program may call, separated by spaces
  unsigned imports;      // the files that it needs: bit i is row i
  const char *traceable; // those of its kernels that a compiler can follow; NULL for all
} AsKernelFile;

// Ends in a zeroed row. Every program gets the first, and a file comes after those that it imports.
extern const AsKernelFile as_kernel_files[];

// The files that a program needs in order to call a kernel; 0 if there is no such kernel.
unsigned as_kernel_find(const char *name);
// Whether a compiler can follow the kernel from its operands' shapes alone.
bool as_kernel_is_traceable(const char *name);
