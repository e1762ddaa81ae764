// Front ends read a size from whichever tensor is at hand. If that is a partial sum, the read alone
// would have it reduced, and it keeps any tensor alive. So each size that varies is read from the
// first value that has it, which is mostly an argument.

#include "dialect/autoshard/flow.h"
#include "dialect/linalg/op.h"

typedef struct {
  MlirValue value; // a tensor, or the size itself
  int dim;         // or AS_NONE
} Source;

typedef struct {
  MlirBlock body;
  AsArena arena;
  AsMap sources; // by formula
} Reader;

// The entry of a dimension that has a formula.
static AsMapEntry *find_entry(Reader *r, MlirValue tensor, int dim) {
  MlirType type = mlirValueGetType(tensor);
  const AsFormula *formula = as_type_has_formulas(type) && dim >= 0 &&
                                     dim < as_value_rank(tensor) &&
                                     mlirShapedTypeIsDynamicDim(type, dim)
                                 ? as_type_formula(type, dim, &r->arena)
                                 : NULL;
  return formula ? as_map_insert(&r->sources, &r->arena, formula->text, strlen(formula->text), NULL)
                 : NULL;
}

static void note_value(Reader *r, MlirValue value) {
  MlirOperation op = as_value_op(value);
  bool is_splat = !mlirOperationIsNull(op) && as_op_is(op, "tensor.splat");
  bool is_blank = is_splat || (!mlirOperationIsNull(op) && as_op_is(op, "tensor.empty"));
  for (int dim = 0, next = is_splat; dim < as_value_rank(value); dim++) {
    AsMapEntry *entry = find_entry(r, value, dim);
    if (!entry)
      continue;
    Source source =
        is_blank ? (Source){mlirOperationGetOperand(op, next++), AS_NONE} : (Source){value, dim};
    if (!entry->pointer)
      entry->pointer = as_arena_copy(&r->arena, &source, 1, sizeof source);
  }
}

static void redirect(Reader *r, MlirOperation op) {
  MlirValue tensor = mlirOperationGetOperand(op, 0);
  double dim;
  AsMapEntry *entry =
      as_linalg_constant(mlirOperationGetOperand(op, 1), &dim) && dim >= 0 && dim < AS_MAX_DIMS
          ? find_entry(r, tensor, (int)dim)
          : NULL;
  const Source *source = entry ? entry->pointer : NULL;
  if (!source || mlirValueEqual(source->value, tensor))
    return;
  if (source->dim == AS_NONE) {
    mlirValueReplaceAllUsesOfWith(mlirOperationGetResult(op, 0), source->value);
    mlirOperationDestroy(op);
    return;
  }
  AsBuilder builder = as_builder_before(op, &r->arena);
  mlirOperationSetOperand(op, 0, source->value);
  if (source->dim != (int)dim)
    mlirOperationSetOperand(op, 1, as_linalg_index(&builder, (AsExtent){.constant = source->dim}));
}

static bool visit_op(MlirOperation op, void *reader) {
  Reader *r = reader;
  for (intptr_t i = 0; i < mlirOperationGetNumResults(op); i++)
    if (mlirBlockEqual(mlirOperationGetBlock(op), r->body))
      note_value(r, mlirOperationGetResult(op, i));
  if (as_op_is(op, "tensor.dim") && !as_op_has(op, AS_ATTR_PLACEMENT))
    redirect(r, op);
  return true;
}

void as_linalg_read_sizes_early(MlirOperation function) {
  Reader r = {as_op_body(function)};
  for (intptr_t i = 0; i < mlirBlockGetNumArguments(r.body); i++)
    note_value(&r, mlirBlockGetArgument(r.body, i));
  if (r.sources.count > 0)
    as_block_visit(r.body, visit_op, &r);
  as_arena_release(&r.arena);
}
