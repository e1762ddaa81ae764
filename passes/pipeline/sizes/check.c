// Infers each op's sizes again from its operands. They agree if that takes no binding.

#include "passes/pipeline/sizes/check.h"

#include "dialect/autoshard/flow.h"

typedef struct {
  AsInference in;
  AsDiag *diag;
} Check;

static bool check_op(MlirOperation op, void *check) {
  Check *c = check;
  const AsVocabulary *vocabulary = as_op_is_registered(op) ? as_vocabulary_find(op) : NULL;
  AsFlow flow;
  if (!vocabulary || !vocabulary->infer_sizes || as_op_read_flow(op, &flow))
    return true;
  c->in.equations = (AsEquations){c->in.arena};
  c->in.unsolved = false;
  vocabulary->infer_sizes(op, &c->in);
  bool has_formulas = false;
  for (intptr_t i = 0; i < mlirOperationGetNumResults(op); i++)
    has_formulas |= as_type_has_formulas(mlirValueGetType(mlirOperationGetResult(op, i)));
  if (!has_formulas || (!c->in.unsolved && c->in.equations.bound.count == 0))
    return true;
  as_diag_error(c->diag, as_op_place(op, c->in.arena),
                "the formulas of '%s' do not follow from its operands",
                as_ref_copy(as_op_name(op), c->in.arena));
  as_diag_hint(c->diag, "run MLIR's own passes before autoshard's, or after --autoshard-partition");
  return false;
}

bool as_module_check_formulas(MlirOperation module, AsDiag *diag) {
  AsArena arena = {0};
  Check c = {{&arena}, diag};
  bool ok = true;
  AS_EACH_OP(function, as_op_body(module)) {
    if (ok && as_op_is_function(function) && !as_op_has(function, AS_ATTR_PER_RANK))
      ok = as_block_visit(as_op_body(function), check_op, &c);
  }
  as_arena_release(&arena);
  return ok;
}
