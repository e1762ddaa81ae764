// The op by which a tensor passes from one stage of a pipeline to another.

#pragma once

#include "dialect/autoshard/vocabulary.h"

#define AS_OP_SEND "autoshard.send"

extern const AsVocabulary as_send_vocabulary;

// The stage that it goes to, as in AsLoop.
int as_send_stage(MlirOperation op);
MlirOperation as_send_add(AsBuilder *builder, MlirValue value, int stage);
// In a per-rank program: the layout of the tensor.
bool as_send_read_layout(AsLayouts **layouts, int *layout, MlirOperation op, AsMachine *machine,
                         AsDiag *diag);
