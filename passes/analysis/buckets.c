// Collectives in a row with the same `autoshard.bucket` start as one launch. The result of each
// goes only to an `autoshard.wait`, and those stand in a row too. Any other collective blocks.

#include "passes/analysis/buckets.h"

typedef struct {
  AsListing *listing;
  AsPass *pass;
  int64_t *numbers; // by op: its bucket, or AS_NONE
  AsMap seen;       // by number
} Reader;

static bool reject(const Reader *r, MlirOperation op, const char *fault) {
  as_diag_error(r->pass->diag, as_op_place(op, &r->pass->arena), "%s", fault);
  as_diag_hint(r->pass->diag, "to change a program freely, edit it before --autoshard-schedule");
  return false;
}

static bool read_number(Reader *r, int index) {
  const AsListedOp *op = &r->listing->ops[index];
  MlirAttribute bucket = as_op_get(op->op, AS_ATTR_BUCKET);
  r->numbers[index] = as_attribute_integer(bucket, AS_NONE);
  return mlirAttributeIsNull(bucket) || (as_listed_is_collective(op) && r->numbers[index] >= 0) ||
         reject(r, op->op, AS_ATTR_BUCKET " must be a number from 0 up, on a collective");
}

static bool link_members(Reader *r, int first) {
  AsListedOp *ops = r->listing->ops;
  bool added;
  as_map_insert(&r->seen, &r->pass->arena, &r->numbers[first], sizeof *r->numbers, &added);
  if (!added)
    return reject(r, ops[first].op, "the collectives of a bucket must stand in a row");
  int end = first + 1;
  for (; end < r->listing->op_count && r->numbers[end] == r->numbers[first]; end++) {
    if (as_listed_bucket_key(&ops[end]) != as_listed_bucket_key(&ops[first]))
      return reject(r, ops[end].op,
                    "the collectives of a bucket must agree in kind and axes, and reductions also "
                    "in operator and dtype");
    if (as_listed_travels_alone(&ops[first]) || as_listed_travels_alone(&ops[end]))
      return reject(r, ops[end].op,
                    "an all_to_all, or a tensor with an owner, cannot share a bucket");
  }
  for (int i = first; i < end; i++) {
    ops[i].bucket_size = end - first;
    ops[i].first_member = first;
    ops[i].first_wait = AS_NONE;
  }
  r->listing->scheduled = true;
  return true;
}

static bool is_pending(const Reader *r, int value) {
  int producer = r->listing->values[value].producer;
  return producer != AS_NONE && r->numbers[producer] != AS_NONE;
}

static bool link_wait(Reader *r, int index) {
  AsListedOp *ops = r->listing->ops, *wait = &ops[index];
  if (!is_pending(r, wait->operands[0]))
    return reject(r, wait->op, "a wait must take the result of a collective in a bucket");
  int member = r->listing->values[wait->operands[0]].producer, first = ops[member].first_member;
  if (ops[member].first_wait != AS_NONE)
    return reject(r, wait->op, "this collective has been waited for already");
  ops[member].first_wait = member == first ? index : ops[first].first_wait;
  if (ops[member].first_wait == AS_NONE || ops[member].first_wait + member - first != index)
    return reject(r, wait->op, "the waits of a bucket must stand in a row, in its order");
  wait->bucket_size = ops[member].bucket_size;
  wait->first_member = first;
  wait->first_wait = ops[member].first_wait;
  return true;
}

static bool check_ready(const Reader *r, MlirOperation user, const int *values, int count) {
  for (int i = 0; i < count; i++)
    if (is_pending(r, values[i]))
      return reject(r, user, "this uses the result of a collective that is still in flight");
  return true;
}

bool as_buckets_read(AsListing *listing, AsPass *pass) {
  Reader r = {listing, pass, AS_NEW(&pass->arena, int64_t, listing->op_count)};
  for (int i = 0; i < listing->op_count; i++)
    if (!read_number(&r, i))
      return false;
  for (int i = 0; i < listing->op_count; i++) {
    const AsListedOp *op = &listing->ops[i];
    if (r.numbers[i] != AS_NONE && !op->bucket_size && !link_members(&r, i))
      return false;
    if (!(op->is_wait ? link_wait(&r, i)
                      : check_ready(&r, op->op, op->operands, op->operand_count)))
      return false;
  }
  if (!check_ready(&r, mlirBlockGetTerminator(as_op_body(listing->function)), listing->results,
                   listing->signature.counts[AS_RESULT]))
    return false;
  for (int i = 0; i < listing->op_count; i++)
    if (listing->ops[i].first_wait == AS_NONE)
      return reject(&r, listing->ops[i].op, "this collective is never waited for");
  return true;
}
