// PyTorch's ATen ops, spelled as docs/ir.md says.

#pragma once

#include "dialect/autoshard/vocabulary.h"

// The prefix of an op on values whose sizes depend on data. Such an op never has a rule.
#define AS_ATEN_DYNAMIC "torch.dynamic."

extern const AsVocabulary as_aten_vocabulary;
extern const AsMicroVocabulary as_aten_microbatches;

// The operand that an attribute refers to, or -1.
int as_aten_reference(MlirAttribute attribute);
// The local form of an op with a user's rule: the same call, guarded against empty shards.
void as_aten_localize_as_it_is(AsLocal *local);
bool as_aten_write_python(MlirOperation op, AsPythonStatement *statement);
