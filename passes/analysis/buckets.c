// Collectives in a row with the same `autoshard.bucket` start as one launch. The result of each
// goes only to an `autoshard.wait`, and those stand in a row too. Any other collective blocks.

#include "passes/analysis/buckets.h"

typedef struct {
  AsRankProgram *rank;
  AsProgram *program;
  AsPass *pass;
  const int64_t *numbers;
  AsMap seen; // by number
} Reader;

bool as_reject_scheduled(AsPass *pass, MlirOperation op, const char *fault) {
  as_diag_error(pass->diag, as_op_place(op, &pass->arena), "%s", fault);
  as_diag_hint(pass->diag, "to change a program freely, edit it before --autoshard-schedule");
  return false;
}

static bool link_members(Reader *r, int first) {
  AsProgramOp *ops = r->program->ops;
  bool added;
  as_map_insert(&r->seen, &r->pass->arena, &r->numbers[first], sizeof *r->numbers, &added);
  if (!added)
    return as_reject_scheduled(r->pass, as_source_op(&ops[first]),
                               "the collectives of a bucket must stand in a row");
  int end = first + 1;
  for (; end < r->program->op_count && r->numbers[end] == r->numbers[first]; end++) {
    if (as_launch_key(&ops[end]) != as_launch_key(&ops[first]))
      return as_reject_scheduled(
          r->pass, as_source_op(&ops[end]),
          "the collectives of a bucket must agree in kind and axes, and reductions also "
          "in operator and dtype");
    if (as_travels_alone(&ops[first]) || as_travels_alone(&ops[end]))
      return as_reject_scheduled(r->pass, as_source_op(&ops[end]),
                                 "an all_to_all, or a tensor with an owner, cannot share a bucket");
  }
  for (int i = first; i < end; i++) {
    ops[i].bucket_size = end - first;
    ops[i].first_member = first;
    ops[i].first_wait = AS_NONE;
  }
  r->rank->scheduled = true;
  return true;
}

static bool is_pending(const Reader *r, int value) {
  int producer = r->program->values[value].producer;
  return producer != AS_NONE && r->numbers[producer] != AS_NONE;
}

static bool link_wait(Reader *r, int index) {
  AsProgramOp *ops = r->program->ops, *wait = &ops[index];
  if (!is_pending(r, wait->operands[0]))
    return as_reject_scheduled(r->pass, as_source_op(wait),
                               "a wait must take the result of a collective in a bucket");
  int member = r->program->values[wait->operands[0]].producer, first = ops[member].first_member;
  if (ops[member].first_wait != AS_NONE)
    return as_reject_scheduled(r->pass, as_source_op(wait),
                               "this collective has been waited for already");
  ops[member].first_wait = member == first ? index : ops[first].first_wait;
  if (ops[member].first_wait == AS_NONE || ops[member].first_wait + member - first != index)
    return as_reject_scheduled(r->pass, as_source_op(wait),
                               "the waits of a bucket must stand in a row, in its order");
  wait->bucket_size = ops[member].bucket_size;
  wait->first_member = first;
  wait->first_wait = ops[member].first_wait;
  return true;
}

static bool check_loop(const Reader *r, const AsProgramOp *op) {
  return !op->bucket_size || as_loop_same(op->loop, r->program->ops[op->first_member].loop) ||
         as_reject_scheduled(r->pass, as_source_op(op),
                             "a collective cannot be in flight into a loop or out of one");
}

static bool check_ready(const Reader *r, MlirOperation user, const int *values, int count) {
  for (int i = 0; i < count; i++)
    if (is_pending(r, values[i]))
      return as_reject_scheduled(r->pass, user,
                                 "this uses the result of a collective that is still in flight");
  return true;
}

bool as_buckets_link(AsRankProgram *rank, const int64_t *numbers, AsPass *pass) {
  const AsProgram *program = &rank->program;
  Reader r = {rank, &rank->program, pass, numbers};
  for (int i = 0; i < program->op_count; i++) {
    const AsProgramOp *op = &program->ops[i];
    if (r.numbers[i] != AS_NONE && !op->bucket_size && !link_members(&r, i))
      return false;
    if (!(op->is_wait ? link_wait(&r, i)
                      : check_ready(&r, as_source_op(op), op->operands, op->operand_count)) ||
        !check_loop(&r, op))
      return false;
  }
  for (int i = 0; i < program->result_count; i++)
    if (!check_ready(&r, mlirBlockGetTerminator(as_op_body(rank->function)),
                     &program->results[i].value, 1))
      return false;
  for (int i = 0; i < program->op_count; i++)
    if (program->ops[i].first_wait == AS_NONE)
      return as_reject_scheduled(pass, as_source_op(&program->ops[i]),
                                 "this collective is never waited for");
  return true;
}
