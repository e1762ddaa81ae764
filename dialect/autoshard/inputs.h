// The inputs of an op are its operands, and then the values from outside that its regions use,
// each once. Rules number them so, and so regions can be moved and copied with their op.

#pragma once

#include "dialect/autoshard/ir.h"

typedef AS_LIST(MlirValue) AsValues;

AsValues as_op_inputs(MlirOperation op, AsArena *arena);
void as_op_set_input(MlirOperation op, int index, MlirValue value);
// Adds a copy of `op` that takes other inputs.
MlirOperation as_builder_clone(AsBuilder *builder, MlirOperation op, const MlirValue *inputs);
