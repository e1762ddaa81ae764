// Finds the row of an op.

#include "dialect/stablehlo/stablehlo.h"

#include "dialect/stablehlo/flow.h"
#include "dialect/stablehlo/op.h"
#include "dialect/stablehlo/prepare/prepare.h"

static bool owns(MlirStringRef op_name) {
  return as_ref_starts(op_name, "stablehlo.") || as_ref_starts(op_name, "chlo.") ||
         as_ref_starts(op_name, "sdy.") || as_ref_is(op_name, AS_HLO_OVERWRITE);
}

static const AsHloRow *find_row(MlirOperation op) {
  const AsHloRow *const tables[] = {as_hlo_shape_rows,   as_hlo_elementwise_rows,
                                    as_hlo_product_rows, as_hlo_reduction_rows,
                                    as_hlo_index_rows,   as_hlo_call_rows};
  MlirStringRef name = as_op_name(op);
  for (int i = 0; i < AS_COUNT(tables); i++)
    for (const AsHloRow *row = tables[i]; row->name; row++)
      if (as_ref_is(name, row->name))
        return row;
  return NULL;
}

static AsHloOp open_op(MlirOperation op, AsRule *rule) {
  return (AsHloOp){op, rule, (int)mlirOperationGetNumOperands(op), rule->operand_count, true};
}

// Sums of integers are counts and indices, which are best completed at once.
static void mark_linear(AsHloOp *op, const AsHloRow *row) {
  op->rule->additive = row->additive;
  for (int i = 0; i < op->operand_count && row->linear >> i; i++)
    op->rule->tensors[i].linear =
        (row->linear >> i & 1) && as_dtypes[as_rule_shape(op->rule, i)->dtype].is_float;
}

static AsRuleStatus describe(MlirOperation source, AsRule *rule, AsDiag *diag) {
  for (int tensor = 0; rule->sizes && tensor < as_rule_tensor_count(rule); tensor++)
    if (as_sizes_vary_in(rule->sizes, as_rule_shape(rule, tensor))) {
      as_diag_error(diag, as_op_place(source, rule->arena),
                    "StableHLO cannot take sizes that vary");
      as_diag_hint(diag, "plan with --sizes fixed, for a program of the example's sizes alone");
      return AS_CANNOT_RUN;
    }
  const AsHloRow *row = find_row(source);
  AsHloOp op = open_op(source, rule);
  if (!row || rule->result_count == 0 ||
      (row->operand_count == AS_VARIADIC ? op.operand_count == 0
                                         : op.operand_count != row->operand_count))
    return AS_HAS_NO_RULE;
  mark_linear(&op, row);
  row->describe(&op);
  // A view is read as its operand, so both must be of one element type.
  if (rule->effect == AS_REARRANGES)
    as_hlo_expect(&op, rule->operand_count == 1 &&
                           as_rule_shape(rule, 0)->dtype == as_rule_shape(rule, 1)->dtype);
  return op.ok ? AS_HAS_RULE : AS_HAS_NO_RULE;
}

// The passes expect each rank's true sizes in the types. The writer puts the padded ones back.
static void note_padding(AsLocal *local) {
  const AsRule *rule = local->strategy.rule;
  AsBuilder *builder = &local->program->builder;
  MlirAttribute *padded = AS_NEW(builder->arena, MlirAttribute, rule->result_count);
  bool differs = false;
  for (int i = 0; i < rule->result_count; i++) {
    padded[i] = mlirTypeAttrGet(mlirValueGetType(local->results[i]));
    differs |= !mlirTypeEqual(mlirValueGetType(local->results[i]), local->result_types[i]);
    mlirValueSetType(local->results[i], local->result_types[i]);
  }
  if (!differs)
    return;
  MlirOperation op = as_value_op(local->results[0]);
  as_op_set(op, AS_ATTR_PADDED, mlirArrayAttrGet(builder->context, rule->result_count, padded));
  as_local_describe(local, op, rule->operand_count);
}

static void localize(AsLocal *local) {
  const AsHloRow *row = find_row(local->op);
  AsRule rule = *local->strategy.rule;
  AsHloOp op = open_op(local->op, &rule);
  if (row->localize)
    row->localize(&op, local);
  else
    as_hlo_clone(local);
  note_padding(local);
}

static bool infer_sizes(MlirOperation op, AsInference *in) {
  (void)op;
  in->refusal = "is StableHLO, which must have static shapes: export the function at fixed ones";
  return false;
}

// Rules depend on constants among the operands, and on properties, which MLIR's C API does not list
// for an unregistered op. So no two ops may be taken for alike by their attributes.
const AsVocabulary as_stablehlo_vocabulary = {.owns = owns,
                                              .describe = describe,
                                              .localize = localize,
                                              .describe_flow = as_hlo_describe_flow,
                                              .prepare = as_hlo_prepare,
                                              .infer_sizes = infer_sizes,
                                              .looks_around = true};
