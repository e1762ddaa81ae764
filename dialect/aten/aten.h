// PyTorch's ATen ops, spelled as docs/ir.md says.

#pragma once

#include "dialect/vocabulary.h"

extern const AsVocabulary as_aten_vocabulary;

bool as_aten_write_python(MlirOperation op, AsPythonStatement *statement);
