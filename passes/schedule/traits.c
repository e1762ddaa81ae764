// Recognises ops by their sizes and their place in the graph, never by name. State is followed
// forward from the arguments, and gradients backward from the results.

#include "passes/schedule/traits.h"

// A tensor as the fullest rank has it, or for a view, its base. A program's own types would not do:
// programs for single ranks must all get the same schedule.
typedef struct {
  intptr_t rank; // -1 if it is no tensor
  AsDtype dtype;
  int64_t elements;
} Extent;

static Extent extent_of(const AsProgram *program, int value) {
  MlirType type = mlirValueGetType(as_source_value(program, value));
  AsDtype dtype;
  if (!mlirTypeIsARankedTensor(type) || !as_type_dtype(mlirShapedTypeGetElementType(type), &dtype))
    return (Extent){-1};
  int64_t bytes = program->values[program->values[value].base].bytes;
  return (Extent){mlirShapedTypeGetRank(type), dtype, bytes / as_dtypes[dtype].bytes};
}

// An op with no rule may have side effects, so it must pass for nothing that can move.
static bool keeps_size(const AsProgram *program, const AsProgramOp *op) {
  if (op->result_count != 1 || op->operand_count == 0 ||
      as_op_has(as_source_op(op), AS_ATTR_NO_RULE))
    return false;
  Extent result = extent_of(program, op->first_result);
  for (int i = 0; i < op->operand_count; i++) {
    Extent operand = extent_of(program, op->operands[i]);
    if (result.rank < 0 || operand.rank != result.rank || operand.elements != result.elements)
      return false;
  }
  return true;
}

static bool is_cast(const AsProgram *program, const AsProgramOp *op) {
  return op->operand_count == 1 && keeps_size(program, op) &&
         extent_of(program, op->operands[0]).dtype != extent_of(program, op->first_result).dtype;
}

static void follow_state(const AsProgram *program, AsTraits *traits, int index) {
  const AsProgramOp *op = &program->ops[index];
  AsTraits *t = &traits[index];
  t->state = AS_NONE;
  if (op->operand_count == 0) {
    t->light = as_op_is(as_source_op(op), AS_OP_LOCAL_SIZE) ||
               as_op_is(as_source_op(op), AS_OP_LOCAL_OFFSET);
    return;
  }
  int source = op->operands[0], producer = program->values[source].producer, state = AS_NONE;
  if (producer != AS_NONE)
    state = traits[producer].state;
  else if (as_role_is_state(program->arguments[source].role))
    state = source;
  t->light =
      op->hop ? !as_is_collective(op) : op->aliases || (state != AS_NONE && is_cast(program, op));
  if (state == AS_NONE || !(t->light || op->hop))
    return;
  t->state = state;
  if (producer != AS_NONE)
    t->hops = traits[producer].hops + as_is_collective(&program->ops[producer]);
}

enum { UNUSED = AS_NONE - 1 };

// Folds a user into what is known of a value: AS_NONE wins over an argument, and that over UNUSED.
static void add_purpose(int *purpose, int gradient) {
  if (*purpose == UNUSED || gradient == AS_NONE)
    *purpose = gradient;
}

static void follow_gradients(const AsRankProgram *rank, AsTraits *traits, AsArena *arena) {
  const AsProgram *program = &rank->program;
  int *purposes = AS_NEW(arena, int, program->value_count);
  for (int value = 0; value < program->value_count; value++)
    purposes[value] = UNUSED;
  for (int i = 0; i < rank->signature.counts[AS_RESULT]; i++) {
    const AsSlot *slot = &rank->signature.slots[AS_RESULT][i];
    add_purpose(&purposes[program->results[i].value],
                slot->role == AS_GRADIENT ? slot->of : AS_NONE);
  }
  for (int index = program->op_count - 1; index >= 0; index--) {
    const AsProgramOp *op = &program->ops[index];
    int purpose = UNUSED;
    for (int value = op->first_result; value < op->first_result + op->result_count; value++)
      if (purposes[value] != UNUSED)
        add_purpose(&purpose, purposes[value]);
    bool finishes = purpose >= 0 && (op->hop || op->aliases || keeps_size(program, op));
    traits[index].gradient = finishes ? purpose : AS_NONE;
    for (int i = 0; i < op->operand_count; i++)
      add_purpose(&purposes[op->operands[i]], traits[index].gradient);
  }
}

AsTraits *as_traits_find(const AsRankProgram *rank, AsArena *arena) {
  const AsProgram *program = &rank->program;
  AsTraits *traits = AS_NEW(arena, AsTraits, program->op_count);
  for (int index = 0; index < program->op_count; index++)
    follow_state(program, traits, index);
  follow_gradients(rank, traits, arena);
  return traits;
}
