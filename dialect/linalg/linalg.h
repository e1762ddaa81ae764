// Upstream MLIR's ops on tensors: linalg, tensor, arith, math and calls. See docs/ops.md.

#pragma once

#include "dialect/autoshard/vocabulary.h"

extern const AsVocabulary as_linalg_vocabulary;
