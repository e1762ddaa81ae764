// Finds the elementwise ops that can write their result over an operand, which spares them an
// allocation and a pass over cold memory.
//
// Nothing else may refer to that memory. A view is known by its base, but a kernel may return its
// operand and a launch may still be sending it. So the tensor must be made and read only by views
// and by the ops listed here. What the forward pass saves is left alone, since the backward pass
// may run again.

#include "dialect/aten/op.h"
#include "passes/emit/python/source.h"

#include <string.h>

enum { SMALLEST_BYTES = 64 << 10 };

// Ops whose results are new tensors, by how many of their first operands they can overwrite.
static const char *const allocating_ops[] = {
    "mm bmm addmm baddbmm convolution embedding relu pow.Tensor_Scalar sum sum.dim_IntList "
    "mean mean.dim _softmax _softmax_backward_data native_layer_norm",
    "neg exp tanh sigmoid silu gelu tanh_backward sigmoid_backward silu_backward gelu_backward "
    "threshold_backward mul.Scalar div.Scalar",
    "add.Tensor sub.Tensor mul.Tensor div.Tensor",
};

// AS_NONE if the op is not listed.
static int count_overwritable(const AsProgramOp *op) {
  if (op->hop || op->is_wait || op->carried || op->sends)
    return AS_NONE;
  MlirStringRef name = as_op_name(as_source_op(op));
  const AsAtenRow *row = as_aten_find_row(name);
  size_t prefix = strlen("aten.");
  for (int i = 0; row && !row->kernel && i < AS_COUNT(allocating_ops); i++)
    if (as_ref_starts(name, "aten.") &&
        as_aten_lists_name(allocating_ops[i], name.data + prefix, name.length - prefix))
      return AS_MIN(i, as_aten_positional_count(as_source_op(op)));
  return AS_NONE;
}

typedef struct {
  const AsProgramOp *maker; // NULL if something unknown may refer to the memory
  const AsProgramOp *last_user;
} Memory;

static bool can_overwrite(const AsProgram *program, const Memory *memories, const AsProgramOp *op,
                          int value) {
  int base = program->values[value].base;
  const Memory *memory = &memories[base];
  for (int i = 0; i < op->operand_count; i++)
    if (op->operands[i] != value && program->values[op->operands[i]].base == base)
      return false;
  return memory->maker && memory->last_user == op && memory->maker->backward == op->backward &&
         memory->maker->loop.number == op->loop.number &&
         program->values[base].bytes >= SMALLEST_BYTES && program->values[value].rank > 0 &&
         mlirTypeEqual(mlirValueGetType(as_source_value(program, value)),
                       mlirValueGetType(as_source_value(program, op->first_result)));
}

int *as_py_find_overwritten(const AsPySource *source, const AsProgramOp *const *order, int count) {
  const AsProgram *program = &source->rank.program;
  Memory *memories = AS_NEW(source->arena, Memory, program->value_count);
  for (int position = 0; position < count; position++) {
    const AsProgramOp *op = order[position];
    bool allocates = count_overwritable(op) != AS_NONE;
    if (allocates && op->result_count > 0)
      memories[op->first_result].maker = op;
    for (int i = 0; i < op->operand_count; i++) {
      Memory *memory = &memories[program->values[op->operands[i]].base];
      memory->last_user = op;
      if (!allocates && (!op->aliases || op->carried))
        memory->maker = NULL;
    }
  }
  for (int i = 0; i < program->result_count; i++)
    memories[program->values[program->results[i].value].base].maker = NULL;
  int *overwritten = AS_NEW(source->arena, int, count);
  for (int position = 0; position < count; position++) {
    const AsProgramOp *op = order[position];
    overwritten[position] = AS_NONE;
    for (int i = count_overwritable(op) - 1; i >= 0 && op->result_count == 1; i--)
      if (can_overwrite(program, memories, op, op->operands[i]))
        overwritten[position] = i;
  }
  return overwritten;
}
