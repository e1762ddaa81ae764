// Reads the function in one walk.

#include "passes/analysis/rank_program.h"

#include "passes/analysis/buckets.h"

#include <math.h>

// Sums of sizes then cannot overflow.
static const int64_t most_total_bytes = INT64_MAX / 8;

typedef struct {
  AsPass *pass;
  AsArena *arena;
  AsListing *listing;
  AsMap numbers; // by value
  AS_LIST(int) operands;
} Reader;

static AsListedValue *add_value(Reader *r, MlirValue value, int producer) {
  int number = r->listing->value_count++;
  as_map_insert(&r->numbers, r->arena, (const void *)&value.ptr, sizeof value, NULL)->integer =
      number;
  r->listing->values[number] = (AsListedValue){value, producer, number};
  return &r->listing->values[number];
}

// The function is verified, so a value without a number belongs to a nested region.
static MlirWalkResult note_operands(MlirOperation op, void *reader) {
  Reader *r = reader;
  for (intptr_t i = 0, count = mlirOperationGetNumOperands(op); i < count; i++) {
    MlirValue value = mlirOperationGetOperand(op, i);
    const AsMapEntry *entry = as_map_find(&r->numbers, (const void *)&value.ptr, sizeof value);
    if (entry)
      *AS_PUSH(r->arena, &r->operands) = (int)entry->integer;
  }
  return MlirWalkResultAdvance;
}

static int *read_operands(Reader *r, MlirOperation op) {
  r->operands.count = 0;
  mlirOperationWalk(op, note_operands, r, MlirWalkPreOrder);
  return as_arena_copy(r->arena, r->operands.items, (size_t)r->operands.count, sizeof(int));
}

static bool read_result_bytes(Reader *r, MlirOperation op, intptr_t index, int64_t *bytes) {
  MlirAttribute largest = as_op_get(op, AS_ATTR_LARGEST);
  MlirType type = mlirValueGetType(mlirOperationGetResult(op, index));
  AsShape shape;
  if (!mlirAttributeIsNull(largest) && mlirAttributeIsADenseI64Array(largest) &&
      index < mlirDenseArrayGetNumElements(largest))
    *bytes = mlirDenseI64ArrayGetElement(largest, index);
  else if (as_type_shape(type, &shape))
    *bytes = as_shape_bytes(&shape);
  else
    *bytes = mlirTypeIsAShaped(type) ? -1 : 0;
  return (*bytes >= 0 && *bytes <= AS_MAX_TENSOR_BYTES) ||
         as_diag_error(r->pass->diag, as_op_place(op, r->arena),
                       "a result of dynamic shape needs its size in " AS_ATTR_LARGEST);
}

static bool read_hop(Reader *r, AsListedOp *op, int index) {
  AsHop *hop = AS_NEW(r->arena, AsHop, 1);
  if (!as_dialect_read_hop(hop, &op->layouts, op->op, r->pass->machine, r->pass->diag))
    return false;
  op->hop = hop;
  op->seconds = hop->kind < AS_COLLECTIVE_COUNT ? 0 : hop->copy_seconds;
  add_value(r, mlirOperationGetResult(op->op, 0), index)->bytes =
      as_layouts_get(op->layouts, hop->to)->bytes;
  return true;
}

static bool read_op(Reader *r, MlirOperation source) {
  int index = r->listing->op_count++;
  AsListedOp *op = &r->listing->ops[index];
  int *operands = read_operands(r, source);
  *op = (AsListedOp){source, r->operands.count, (int)mlirOperationGetNumResults(source), operands,
                     r->listing->value_count};
  if (as_dialect_hop_kind(source) >= 0)
    return read_hop(r, op, index);

  op->is_wait = as_op_is(source, AS_OP_WAIT);
  op->aliases = op->operand_count > 0 && as_op_has(source, AS_ATTR_ALIASES);
  op->seconds = as_attribute_real(as_op_get(source, AS_ATTR_SECONDS), 0);
  op->scratch_bytes = as_attribute_integer(as_op_get(source, AS_ATTR_SCRATCH), 0);
  if (!isfinite(op->seconds) || op->seconds < 0 || op->scratch_bytes < 0 ||
      op->scratch_bytes > AS_MAX_TENSOR_BYTES)
    return as_diag_error(r->pass->diag, as_op_place(source, r->arena),
                         AS_ATTR_SECONDS " or " AS_ATTR_SCRATCH " is out of range");
  for (int i = 0; i < op->result_count; i++) {
    AsListedValue *value = add_value(r, mlirOperationGetResult(source, i), index);
    if (op->aliases || op->is_wait)
      value->base = r->listing->values[op->operands[0]].base;
    else if (!read_result_bytes(r, source, i, &value->bytes))
      return false;
  }
  return true;
}

static bool check_total_bytes(const AsListing *listing, AsPass *pass) {
  int64_t total = 0;
  for (int i = 0; i < listing->value_count && total <= most_total_bytes; i++)
    total += listing->values[i].bytes;
  for (int i = 0; i < listing->op_count && total <= most_total_bytes; i++)
    total += listing->ops[i].hop ? listing->ops[i].hop->bytes : listing->ops[i].scratch_bytes;
  return total <= most_total_bytes ||
         as_diag_error(pass->diag, as_op_place(listing->function, &pass->arena),
                       "the values of this function add up to more than 1 EiB");
}

static const AsPlacement *find_owners(const AsLayouts *layouts, int layout) {
  const AsPlacement *placement = &as_layouts_get(layouts, layout)->placement;
  return as_placement_owned_axes(placement) ? placement : NULL;
}

static void note_owners(AsListing *listing, AsSide side) {
  for (int i = 0; i < listing->signature.counts[side]; i++) {
    const AsSlot *slot = &listing->signature.slots[side][i];
    int base = side == AS_ARGUMENT ? i : listing->values[listing->results[i]].base;
    if (!listing->values[base].owners)
      listing->values[base].owners = find_owners(slot->layouts, slot->layout);
  }
}

bool as_listed_travels_alone(const AsListedOp *op) {
  return op->hop->kind == AS_ALL_TO_ALL || find_owners(op->layouts, op->hop->from) ||
         find_owners(op->layouts, op->hop->to);
}

int as_listed_bucket_key(const AsListedOp *op) {
  const AsHop *hop = op->hop;
  const AsPlacement *from = &as_layouts_get(op->layouts, hop->from)->placement;
  int key = hop->kind * AS_REDUCTION_COUNT + from->axes[__builtin_ctz(hop->axes)].reduction;
  int dtype = hop->kind == AS_ALL_GATHER ? 0 : (int)op->layouts->shape.dtype; // it moves bytes
  return (key * AS_DTYPE_COUNT + dtype) << AS_MAX_AXES | (int)hop->axes;
}

bool as_listing_read(AsListing *listing, AsPass *pass, MlirOperation function) {
  *listing = (AsListing){.function = function};
  if (!as_op_has(function, AS_ATTR_PER_RANK)) {
    as_diag_error(pass->diag, as_op_place(function, &pass->arena),
                  "this function is not a per-rank program yet");
    as_diag_hint(pass->diag, "run --autoshard-partition first, or name no pass to run them all");
    return false;
  }
  if (!as_signature_read(&listing->signature, pass, function))
    return false;
  listing->scheduled = as_op_has(function, AS_ATTR_SCHEDULED);

  Reader r = {pass, &pass->arena, listing};
  MlirBlock body = as_op_body(function);
  intptr_t op_count = 0, value_count = listing->signature.counts[AS_ARGUMENT];
  AS_EACH_OP(op, body) {
    op_count++;
    value_count += mlirOperationGetNumResults(op);
  }
  listing->ops = AS_NEW(r.arena, AsListedOp, op_count);
  listing->values = AS_NEW(r.arena, AsListedValue, value_count);
  for (int i = 0; i < listing->signature.counts[AS_ARGUMENT]; i++) {
    const AsSlot *slot = &listing->signature.slots[AS_ARGUMENT][i];
    add_value(&r, mlirBlockGetArgument(body, i), AS_NONE)->bytes =
        as_layouts_get(slot->layouts, slot->layout)->bytes;
  }
  MlirOperation terminator = mlirBlockGetTerminator(body);
  AS_EACH_OP(op, body) {
    if (op.ptr != terminator.ptr && !read_op(&r, op))
      return false;
  }
  listing->results = read_operands(&r, terminator);
  note_owners(listing, AS_ARGUMENT);
  note_owners(listing, AS_RESULT);
  return check_total_bytes(listing, pass) && as_buckets_read(listing, pass);
}
