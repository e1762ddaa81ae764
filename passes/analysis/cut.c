// The backward pass begins at the first op that is marked as backward or takes a tangent. Whatever
// the results of the forward pass need is forward, wherever it stands. Partition does not mark the
// reshards and views that it puts before an op, so those just before the cut go with their user.
// Where the two passes are two calls, a loop runs whole in one of them.

#include "passes/analysis/cut.h"

static bool is_tangent(const AsProgram *program, int value) {
  return value < program->argument_count && program->arguments[value].role == AS_TANGENT;
}

static bool begins_backward(const AsProgram *program, const AsProgramOp *op) {
  for (int i = 0; i < op->operand_count; i++)
    if (is_tangent(program, op->operands[i]))
      return true;
  return as_op_has(as_source_op(op), AS_ATTR_BACKWARD);
}

// The first op of the outermost loop or branch that an op is part of, or else the op itself.
static int start_of(const AsProgram *program, int index) {
  if (index == program->op_count)
    return index;
  while (as_loop_is_region(program->ops[index].loop) || program->ops[index].border == AS_RECEIVES)
    index--;
  int number = program->ops[index].loop.number;
  while (number && index > 0 && program->ops[index - 1].loop.number == number)
    index--;
  return index;
}

// Marks the ops and the values that the results of the forward pass are computed from.
static bool *find_needed(const AsProgram *program, bool *needed_ops, AsArena *arena) {
  bool *needed = AS_NEW(arena, bool, program->value_count);
  for (int i = 0; i < program->result_count; i++)
    needed[program->results[i].value] |= program->results[i].role != AS_GRADIENT;
  for (int end = program->op_count, first; end > 0; end = first) {
    first = start_of(program, end - 1);
    bool any = false;
    for (const AsProgramOp *op = program->ops + first; op < program->ops + end; op++)
      for (int i = 0; i < op->result_count; i++)
        any |= needed[op->first_result + i];
    for (int index = first; any && index < end; index++) {
      needed_ops[index] = true;
      for (int i = 0; i < program->ops[index].operand_count; i++)
        needed[program->ops[index].operands[i]] = true;
    }
  }
  return needed;
}

static bool check_tangents(const AsRankProgram *rank, const bool *needed, AsPass *pass) {
  for (int i = 0; i < rank->program.argument_count; i++) {
    const AsSlot *slot = &rank->signature.slots[AS_ARGUMENT][i];
    if (needed[i] && slot->role == AS_TANGENT)
      return as_diag_error(pass->diag, as_location_text(slot->location, &pass->arena),
                           "only gradients may depend on the tangent '%s'", slot->names.items[0]);
  }
  return true;
}

static bool check_buckets(const AsProgram *program, AsPass *pass) {
  for (const AsProgramOp *op = program->ops; op < program->ops + program->op_count; op++)
    if (op->bucket_size && op->backward != program->ops[op->first_member].backward)
      return as_diag_error(pass->diag, as_op_place(as_source_op(op), &pass->arena),
                           "a collective cannot be in flight between forward and backward");
  return true;
}

bool as_cut_find(AsRankProgram *rank, AsPass *pass) {
  AsProgram *program = &rank->program;
  int cut = 0;
  while (cut < program->op_count && !begins_backward(program, &program->ops[cut]))
    cut++;
  bool is_cut = as_program_is_cut(program);
  if (!is_cut && (rank->scheduled || cut == program->op_count))
    return true;
  while (!rank->scheduled && cut > 0 &&
         (program->ops[cut - 1].hop || program->ops[cut - 1].aliases))
    cut--;
  bool *needed_ops = AS_NEW(&pass->arena, bool, program->op_count);
  const bool *needed = find_needed(program, needed_ops, &pass->arena);
  for (int index = is_cut ? start_of(program, cut) : cut; index < program->op_count; index++)
    program->ops[index].backward = !is_cut || !needed_ops[index];
  return check_tangents(rank, needed, pass) && check_buckets(program, pass);
}
