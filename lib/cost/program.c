#include "lib/cost/program.h"

AsProgram as_program_create(int arguments, int ops, int values, int results, AsArena *arena) {
  return (AsProgram){.arguments = AS_NEW(arena, AsProgramArgument, arguments),
                     .ops = AS_NEW(arena, AsProgramOp, ops),
                     .values = AS_NEW(arena, AsProgramValue, values),
                     .results = AS_NEW(arena, AsProgramResult, results)};
}

void as_program_add_argument(AsProgram *program, AsArgumentRole role, const AsLayouts *layouts,
                             int layout, const AsOptimizers *optimizers, bool held_whole) {
  int value = program->value_count++;
  program->values[value] = (AsProgramValue){AS_NONE, value, as_layouts_get(layouts, layout)->bytes,
                                            as_layouts_owners(layouts, layout)};
  program->arguments[program->argument_count++] =
      (AsProgramArgument){role, as_layouts_optimizer_bytes(layouts, layout, optimizers),
                          held_whole && layout != 0 ? as_shape_bytes(&layouts->example) : 0,
                          as_layouts_optimizer_seconds(layouts, layout, optimizers),
                          as_layouts_temporary_bytes(layouts, layout, optimizers)};
}

AsProgramOp *as_program_add_op(AsProgram *program, const int *operands, int operand_count) {
  AsProgramOp *op = &program->ops[program->op_count++];
  op->operand_count = operand_count;
  op->operands = operands;
  op->first_result = program->value_count;
  return op;
}

int as_program_add_value(AsProgram *program, int64_t bytes) {
  int producer = program->op_count - 1, value = program->value_count++;
  AsProgramOp *op = &program->ops[producer];
  op->result_count++;
  program->values[value] = op->aliases || op->is_wait
                               ? (AsProgramValue){producer, program->values[op->operands[0]].base}
                               : (AsProgramValue){producer, value, bytes};
  return value;
}

int as_program_add_hop(AsProgram *program, const AsHop *hop, AsLayouts *layouts,
                       const int *operand) {
  AsProgramOp *op = as_program_add_op(program, operand, 1);
  op->hop = hop;
  op->layouts = layouts;
  op->seconds = as_is_collective(op) ? 0 : hop->copy_seconds;
  return as_program_add_value(program, as_layouts_get(layouts, hop->to)->bytes);
}

void as_program_add_result(AsProgram *program, int value, AsResultRole role, int argument,
                           const AsLayouts *layouts, int layout) {
  program->results[program->result_count++] = (AsProgramResult){value, role, argument};
  AsProgramValue *base = &program->values[program->values[value].base];
  if (!base->owners)
    base->owners = as_layouts_owners(layouts, layout);
}

bool as_program_is_cut(const AsProgram *program) {
  for (int i = 0; i < program->argument_count; i++)
    if (program->arguments[i].role == AS_TANGENT)
      return true;
  return false;
}

AsUsers as_program_find_users(const AsProgram *program, bool by_base, AsArena *arena) {
  int *starts = AS_NEW(arena, int, program->value_count + 1);
  for (const AsProgramOp *op = program->ops; op < program->ops + program->op_count; op++)
    for (int i = 0; i < op->operand_count; i++)
      starts[by_base ? program->values[op->operands[i]].base : op->operands[i]]++;
  for (int value = 0; value < program->value_count; value++)
    starts[value + 1] += starts[value];
  int *users = AS_NEW(arena, int, starts[program->value_count]);
  for (const AsProgramOp *op = program->ops; op < program->ops + program->op_count; op++)
    for (int i = 0; i < op->operand_count; i++)
      users[--starts[by_base ? program->values[op->operands[i]].base : op->operands[i]]] =
          (int)(op - program->ops);
  return (AsUsers){starts, users};
}
