// The backward pass begins at the first op that is marked as backward or takes a tangent. Whatever
// the results of the forward pass need is forward, wherever it stands. Partition does not mark the
// reshards and views that it puts before an op, so those just before the cut go with their user.

#include "passes/analysis/cut.h"

bool as_cut_is_needed(const AsSignature *signature) {
  for (int i = 0; i < signature->counts[AS_ARGUMENT]; i++)
    if (signature->slots[AS_ARGUMENT][i].role == AS_TANGENT)
      return true;
  return false;
}

static bool is_tangent(const AsListing *listing, int value) {
  return value < listing->signature.counts[AS_ARGUMENT] &&
         listing->signature.slots[AS_ARGUMENT][value].role == AS_TANGENT;
}

static bool begins_backward(const AsListing *listing, const AsListedOp *op) {
  for (int i = 0; i < op->operand_count; i++)
    if (is_tangent(listing, op->operands[i]))
      return true;
  return as_op_has(op->op, AS_ATTR_BACKWARD);
}

// Marks the values that the results of the forward pass are computed from.
static bool *find_needed_values(const AsListing *listing, AsArena *arena) {
  bool *needed = AS_NEW(arena, bool, listing->value_count);
  for (int i = 0; i < listing->signature.counts[AS_RESULT]; i++)
    needed[listing->results[i]] |= listing->signature.slots[AS_RESULT][i].role != AS_GRADIENT;
  for (int value = listing->value_count - 1; value >= 0; value--) {
    int producer = listing->values[value].producer;
    if (!needed[value] || producer == AS_NONE)
      continue;
    const AsListedOp *op = &listing->ops[producer];
    needed[op->first_result] = true;
    for (int i = 0; i < op->operand_count; i++)
      needed[op->operands[i]] = true;
  }
  return needed;
}

static bool check_tangents(const AsListing *listing, const bool *needed, AsPass *pass) {
  for (int i = 0; i < listing->signature.counts[AS_ARGUMENT]; i++) {
    const AsSlot *slot = &listing->signature.slots[AS_ARGUMENT][i];
    if (needed[i] && slot->role == AS_TANGENT)
      return as_diag_error(pass->diag, as_location_text(slot->location, &pass->arena),
                           "only gradients may depend on the tangent '%s'", slot->names.items[0]);
  }
  return true;
}

static bool check_buckets(const AsListing *listing, AsPass *pass) {
  for (const AsListedOp *op = listing->ops; op < listing->ops + listing->op_count; op++)
    if (op->bucket_size && op->backward != listing->ops[op->first_member].backward)
      return as_diag_error(pass->diag, as_op_place(op->op, &pass->arena),
                           "a collective cannot be in flight between forward and backward");
  return true;
}

bool as_cut_find(AsListing *listing, AsPass *pass) {
  int cut = 0;
  while (cut < listing->op_count && !begins_backward(listing, &listing->ops[cut]))
    cut++;
  bool is_cut = as_cut_is_needed(&listing->signature);
  if (!is_cut && (listing->scheduled || cut == listing->op_count))
    return true;
  while (!listing->scheduled && cut > 0 &&
         (listing->ops[cut - 1].hop || listing->ops[cut - 1].aliases))
    cut--;
  const bool *needed = find_needed_values(listing, &pass->arena);
  for (AsListedOp *op = listing->ops + cut; op < listing->ops + listing->op_count; op++)
    op->backward = !is_cut || op->result_count == 0 || !needed[op->first_result];
  return check_tangents(listing, needed, pass) && check_buckets(listing, pass);
}
