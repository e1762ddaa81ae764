// Recognises ops by their sizes and their place in the graph, never by name. State is followed
// forward from the arguments, and gradients backward from the results.

#include "lib/schedule/traits.h"

// As the fullest rank has it, or for a view, its base. A program's own types would not do: programs
// for single ranks must all get the same schedule.
static int64_t count_elements(const AsProgram *program, const AsProgramValue *value) {
  return program->values[value->base].bytes / as_dtypes[value->dtype].bytes;
}

// Whether each operand is as large as the one result, or several together are. An op with no rule
// may have side effects, so it must pass for nothing that can move.
static bool keeps_size(const AsProgram *program, const AsProgramOp *op) {
  if (op->result_count != 1 || op->operand_count == 0 || op->no_rule)
    return false;
  const AsProgramValue *result = &program->values[op->first_result];
  int64_t total = 0;
  bool alike = true;
  for (int i = 0; i < op->operand_count; i++) {
    const AsProgramValue *operand = &program->values[op->operands[i]];
    if (!result->is_tensor || !operand->is_tensor || operand->rank != result->rank)
      return false;
    alike &= count_elements(program, operand) == count_elements(program, result);
    total += count_elements(program, operand);
  }
  return alike || (op->operand_count > 2 && total == count_elements(program, result));
}

static bool is_cast(const AsProgram *program, const AsProgramOp *op) {
  return op->operand_count == 1 && keeps_size(program, op) &&
         program->values[op->operands[0]].dtype != program->values[op->first_result].dtype;
}

// Whether the op takes a part of its first operand at the indices that the others give.
static bool takes_layer(const AsProgram *program, const AsProgramOp *op) {
  if (!as_loop_is_region(op->loop) || op->no_rule || op->operand_count < 2 || op->result_count != 1)
    return false;
  for (int i = 1; i < op->operand_count; i++)
    if (program->values[op->operands[i]].rank > 0)
      return false;
  const AsProgramValue *stack = &program->values[op->operands[0]];
  return program->values[op->first_result].bytes < program->values[stack->base].bytes;
}

static void follow_state(const AsProgram *program, AsTraits *traits, int index) {
  const AsProgramOp *op = &program->ops[index];
  AsTraits *t = &traits[index];
  t->state = AS_NONE;
  if (op->operand_count == 0) {
    t->light = op->is_size;
    return;
  }
  int source = op->operands[0], producer = program->values[source].producer, state = AS_NONE;
  if (producer != AS_NONE)
    state = traits[producer].state;
  else if (as_role_is_state(program->arguments[source].role))
    state = source;
  t->light = op->hop ? !as_is_collective(op)
                     : op->aliases ||
                           (state != AS_NONE && (is_cast(program, op) || takes_layer(program, op)));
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

static void follow_gradients(const AsProgram *program, AsTraits *traits, AsArena *arena) {
  int *purposes = AS_NEW(arena, int, program->value_count);
  bool *awaited = AS_NEW(arena, bool, program->value_count); // by an op that is not spare
  for (int value = 0; value < program->value_count; value++)
    purposes[value] = UNUSED;
  for (int i = 0; i < program->result_count; i++) {
    const AsProgramResult *result = &program->results[i];
    add_purpose(&purposes[result->value], result->role == AS_GRADIENT ? result->argument : AS_NONE);
    awaited[result->value] |= result->role != AS_GRADIENT;
  }
  for (int index = program->op_count - 1; index >= 0; index--) {
    const AsProgramOp *op = &program->ops[index];
    int purpose = UNUSED;
    bool is_awaited = op->no_rule || op->sends || op->border;
    for (int value = op->first_result; value < op->first_result + op->result_count; value++) {
      if (purposes[value] != UNUSED)
        add_purpose(&purpose, purposes[value]);
      is_awaited |= awaited[value];
    }
    traits[index].spare = !is_awaited && (purpose >= 0 || op->hop || traits[index].light);
    bool finishes = purpose >= 0 && (op->hop || op->aliases || op->carried || op->overwritten ||
                                     keeps_size(program, op));
    traits[index].gradient = finishes ? purpose : AS_NONE;
    for (int i = 0; i < op->operand_count; i++) {
      int producer = program->values[op->operands[i]].producer;
      bool stacks =
          op->border == AS_YIELDS && producer != AS_NONE && program->ops[producer].overwritten;
      add_purpose(&purposes[op->operands[i]], stacks ? AS_STACKED : traits[index].gradient);
      awaited[op->operands[i]] |= !traits[index].spare && !stacks;
    }
  }
}

AsTraits *as_traits_find(const AsProgram *program, AsArena *arena) {
  AsTraits *traits = AS_NEW(arena, AsTraits, program->op_count);
  for (int index = 0; index < program->op_count; index++)
    follow_state(program, traits, index);
  follow_gradients(program, traits, arena);
  for (int index = 0; index < program->op_count; index++) {
    int producer = traits[index].gradient == AS_NONE
                       ? AS_NONE
                       : program->values[program->ops[index].operands[0]].producer;
    if (producer != AS_NONE && traits[producer].gradient != AS_NONE)
      traits[index].hops = traits[producer].hops + as_is_collective(&program->ops[producer]);
  }
  return traits;
}
