// The stated limits on input. docs/formats.md lists them for users.

#pragma once

#include <stdint.h>

enum {
  AS_MAX_AXES = 8,                // mesh axes
  AS_MAX_RANKS = 1 << 20,         // ranks in a mesh
  AS_MAX_STAGES = 1024,           // of a pipeline
  AS_MAX_STAGE_TRIPS = 1 << 18,   // its stages times its microbatches
  AS_MAX_DIMS = 12,               // dimensions of a tensor
  AS_MAX_OPS = 1 << 21,           // ops in a graph
  AS_MAX_OP_TENSORS = 1 << 14,    // operands and results of one op
  AS_MAX_SHAPE_ENTRIES = 4096,    // ways to split one type of tensor on one mesh axis
  AS_MAX_NAMED_SIZES = 64,        // sizes that vary independently
  AS_MAX_SIZE_ATOMS = 1024,       // distinct factors of the sizes that vary
  AS_MAX_FORMULA_BYTES = 2048,    // of the text of one such size
  AS_MAX_MODULE_DEPTH = 256,      // parts of a module's path
  AS_MAX_NESTING = 1000,          // brackets in MLIR text, those behind its aliases included
  AS_MAX_ALIASED_BYTES = 1 << 30, // of the text that the aliases in an MLIR file stand for
};

// Bytes in one tensor: 1 PiB. Thousands of them still sum within 64 bits.
#define AS_MAX_TENSOR_BYTES ((int64_t)1 << 50)
// Bytes in all the tensors of a graph: 64 PiB.
#define AS_MAX_GRAPH_BYTES ((int64_t)1 << 56)
