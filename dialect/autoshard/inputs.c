#include "dialect/autoshard/inputs.h"

#include "lib/support/map.h"

typedef struct {
  MlirOperation user;
  int operand; // of the user
  int input;   // of the outer op
} Capture;

typedef struct {
  MlirOperation outer;
  AsArena *arena;
  AsValues inputs;
  AS_LIST(Capture) captures;
  AsMap numbers; // of captured values
} Finder;

static bool is_defined_within(MlirValue value, MlirOperation outer) {
  MlirOperation op = mlirValueIsAOpResult(value)
                         ? mlirOpResultGetOwner(value)
                         : mlirBlockGetParentOperation(mlirBlockArgumentGetOwner(value));
  while (!mlirOperationIsNull(op) && op.ptr != outer.ptr)
    op = mlirOperationGetParentOperation(op);
  return !mlirOperationIsNull(op);
}

static MlirWalkResult note_captures(MlirOperation op, void *finder) {
  Finder *f = finder;
  for (int i = 0; op.ptr != f->outer.ptr && i < mlirOperationGetNumOperands(op); i++) {
    MlirValue value = mlirOperationGetOperand(op, i);
    if (is_defined_within(value, f->outer))
      continue;
    bool added;
    AsMapEntry *entry =
        as_map_insert(&f->numbers, f->arena, (const void *)&value.ptr, sizeof value, &added);
    if (added) {
      entry->integer = f->inputs.count;
      *AS_PUSH(f->arena, &f->inputs) = value;
    }
    *AS_PUSH(f->arena, &f->captures) = (Capture){op, i, (int)entry->integer};
  }
  return MlirWalkResultAdvance;
}

static Finder find_inputs(MlirOperation op, AsArena *arena) {
  Finder f = {op, arena};
  for (intptr_t i = 0; i < mlirOperationGetNumOperands(op); i++)
    *AS_PUSH(arena, &f.inputs) = mlirOperationGetOperand(op, i);
  if (mlirOperationGetNumRegions(op) > 0)
    mlirOperationWalk(op, note_captures, &f, MlirWalkPreOrder);
  return f;
}

AsValues as_op_inputs(MlirOperation op, AsArena *arena) {
  return find_inputs(op, arena).inputs;
}

static void set_inputs(const Finder *f, const MlirValue *inputs) {
  for (intptr_t i = 0; i < mlirOperationGetNumOperands(f->outer); i++)
    mlirOperationSetOperand(f->outer, i, inputs[i]);
  for (int i = 0; i < f->captures.count; i++) {
    const Capture *capture = &f->captures.items[i];
    mlirOperationSetOperand(capture->user, capture->operand, inputs[capture->input]);
  }
}

void as_op_set_input(MlirOperation op, int index, MlirValue value) {
  if (index < mlirOperationGetNumOperands(op)) {
    mlirOperationSetOperand(op, index, value);
    return;
  }
  AsArena arena = {0};
  Finder f = find_inputs(op, &arena);
  for (int i = 0; i < f.captures.count; i++)
    if (f.captures.items[i].input == index)
      mlirOperationSetOperand(f.captures.items[i].user, f.captures.items[i].operand, value);
  as_arena_release(&arena);
}

MlirOperation as_builder_clone(AsBuilder *builder, MlirOperation op, const MlirValue *inputs) {
  AsArena arena = {0};
  MlirOperation copy = mlirOperationClone(op);
  Finder f = mlirOperationGetNumRegions(op) > 0 ? find_inputs(copy, &arena) : (Finder){copy};
  set_inputs(&f, inputs);
  as_arena_release(&arena);
  mlirBlockInsertOwnedOperationBefore(builder->block, builder->before, copy);
  return copy;
}
