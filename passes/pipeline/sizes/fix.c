// The vocabularies first drop the operands that give the sizes, while the types still tell which
// those are. Then the types change.

#include "passes/pipeline/sizes/fix.h"

#include "dialect/autoshard/vocabulary.h"

#include <mlir-c/Diagnostics.h>

typedef struct {
  AsSizes fixed; // the names that become numbers
  MlirContext context;
  AsDiag *diag;
  bool erases;          // a formula gives way to a bare `?`, whatever its value
  bool has_checked_ops; // whose types MLIR may find fault with
} Fixing;

static const AsFormula *fix_size(const Fixing *f, const AsFormula *formula) {
  int64_t value;
  return as_formula_evaluate(formula, f->fixed.example.items, f->fixed.example.count, &value)
             ? as_formula_constant(value, f->fixed.arena)
             : formula;
}

static MlirAttribute fix_formula(void *fixing, const char *text) {
  Fixing *f = fixing;
  return as_formula_attribute(f->context, fix_size(f, as_formula_parse(text, f->fixed.arena)));
}

static void fix_value(Fixing *f, MlirValue value) {
  MlirType type = mlirValueGetType(value);
  if (!as_type_has_formulas(type) || as_value_rank(value) > AS_MAX_DIMS)
    return;
  if (f->erases) {
    AsShape shape = {.rank = as_value_rank(value)};
    for (int dim = 0; dim < shape.rank; dim++)
      shape.sizes[dim] = mlirShapedTypeGetDimSize(type, dim);
    mlirValueSetType(value, as_type_resized(type, &shape));
    return;
  }
  const AsFormula *formulas[AS_MAX_DIMS];
  for (int dim = 0; dim < as_value_rank(value); dim++) {
    formulas[dim] = as_type_formula(type, dim, f->fixed.arena);
    formulas[dim] = formulas[dim] ? fix_size(f, formulas[dim]) : NULL;
    if (!formulas[dim] || (formulas[dim]->atom_count == 0 && formulas[dim]->coefficient < 0))
      return; // the passes refuse it
  }
  mlirValueSetType(value, as_type_of_formulas(mlirShapedTypeGetElementType(type), formulas,
                                              as_value_rank(value)));
}

static MlirWalkResult drop_operands(MlirOperation op, void *fixing) {
  Fixing *f = fixing;
  const AsVocabulary *vocabulary = as_vocabulary_find(op);
  if (vocabulary && vocabulary->fix_sizes) {
    vocabulary->fix_sizes(op, &f->fixed);
    f->has_checked_ops = true;
  }
  return MlirWalkResultAdvance;
}

static MlirWalkResult fix_op(MlirOperation op, void *fixing) {
  Fixing *f = fixing;
  for (intptr_t i = 0; i < mlirOperationGetNumResults(op); i++)
    fix_value(f, mlirOperationGetResult(op, i));
  for (intptr_t region = 0; region < mlirOperationGetNumRegions(op); region++)
    for (MlirBlock block = mlirRegionGetFirstBlock(mlirOperationGetRegion(op, region));
         !mlirBlockIsNull(block); block = mlirBlockGetNextInRegion(block))
      for (intptr_t i = 0; i < mlirBlockGetNumArguments(block); i++)
        fix_value(f, mlirBlockGetArgument(block, i));
  for (intptr_t i = 0; f->fixed.example.count && i < mlirOperationGetNumAttributes(op); i++) {
    MlirNamedAttribute each = mlirOperationGetAttribute(op, i);
    if (as_attribute_has_formula(each.attribute))
      mlirOperationSetAttributeByName(
          op, mlirIdentifierStr(each.name),
          as_attribute_replace_formulas(each.attribute, fix_formula, f, f->fixed.arena));
  }
  if (as_op_is(op, "func.func") && as_function_is_straight(op))
    as_function_update_type(op);
  return MlirWalkResultAdvance;
}

static MlirLogicalResult report(MlirDiagnostic diagnostic, void *fixing) {
  Fixing *f = fixing;
  AsText text = {0};
  mlirDiagnosticPrint(diagnostic, as_ref_append, &text);
  as_diag_error(f->diag, as_location_text(mlirDiagnosticGetLocation(diagnostic), f->fixed.arena),
                "at the sizes to plan at, %s", text.data);
  as_text_release(&text);
  return mlirLogicalResultSuccess();
}

// MLIR checks more of an op whose sizes it knows, such as that a slice lies within its tensor.
static bool verify(Fixing *f, MlirOperation module) {
  MlirDiagnosticHandlerID handler = mlirContextAttachDiagnosticHandler(f->context, report, f, NULL);
  bool ok = mlirOperationVerify(module);
  mlirContextDetachDiagnosticHandler(f->context, handler);
  return ok;
}

bool as_module_fix_sizes(MlirOperation module, bool all, AsDiag *diag) {
  AsArena arena = {0};
  Fixing f = {{&arena}, mlirOperationGetContext(module), diag};
  bool ok = !all || as_module_read_sizes(module, &f.fixed, diag);
  if (ok) {
    mlirOperationWalk(module, drop_operands, &f, MlirWalkPreOrder);
    mlirOperationWalk(module, fix_op, &f, MlirWalkPostOrder);
    ok = !f.has_checked_ops || verify(&f, module);
  }
  if (ok && all) {
    as_op_set(module, AS_ATTR_SIZES, AS_NO_ATTRIBUTE);
    as_op_set(module, AS_ATTR_CONDITIONS, AS_NO_ATTRIBUTE);
  }
  as_arena_release(&arena);
  return ok;
}

void as_module_erase_formulas(MlirOperation module) {
  Fixing f = {.erases = true};
  mlirOperationWalk(module, fix_op, &f, MlirWalkPostOrder);
}
