// Each rank sends its own part to the rank at the same place in the other stage, so the tensor
// keeps its placement.

#include "dialect/autoshard/send.h"

int as_send_stage(MlirOperation op) {
  int64_t to = as_attribute_integer(as_op_get(op, "to"), AS_NONE);
  return to < AS_NONE || to > AS_MAX_STAGES ? AS_MAX_STAGES + 1 : (int)to + 1;
}

MlirOperation as_send_add(AsBuilder *builder, MlirValue value, int stage) {
  MlirType type = mlirValueGetType(value);
  MlirNamedAttribute to =
      as_named(builder->context, "to", as_integer_attribute(builder->context, stage - 1));
  return as_builder_add(builder, AS_OP_SEND, 1, &value, 1, &type, 1, &to);
}

bool as_send_read_layout(AsLayouts **layouts, int *layout, MlirOperation op, AsMachine *machine,
                         AsDiag *diag) {
  MlirAttribute whole = as_op_get(op, "whole");
  AsShape shape;
  const char *fault;
  if (mlirAttributeIsNull(whole) || !mlirAttributeIsAType(whole) ||
      !as_type_coded_shape(mlirTypeAttrGetValue(whole), &machine->sizes, &shape, &fault))
    return as_diag_error(diag, as_op_place(op, machine->arena),
                         "'whole' must be a tensor of known shape");
  *layouts = as_machine_layouts(machine, &shape);
  return as_dialect_read_layout(layout, as_op_get(op, "placement"), *layouts, "the tensor",
                                mlirOperationGetLocation(op), diag);
}

static bool owns(MlirStringRef op_name) {
  return as_ref_is(op_name, AS_OP_SEND);
}

static AsRuleStatus describe(MlirOperation op, AsRule *rule, AsDiag *diag) {
  MlirType type = mlirValueGetType(mlirOperationGetOperand(op, 0));
  if (!mlirTypeEqual(type, mlirValueGetType(mlirOperationGetResult(op, 0)))) {
    as_diag_error(diag, as_op_place(op, rule->arena), "a send cannot change its tensor's type");
    return AS_CANNOT_RUN;
  }
  rule->sends = true;
  as_rule_broadcast(rule, as_rule_shape(rule, 0), 0);
  return AS_HAS_RULE;
}

static void localize(AsLocal *local) {
  AsMachine *machine = local->program->machine;
  AsLayouts *layouts = as_machine_layouts(machine, as_rule_shape(local->strategy.rule, 0));
  MlirOperation op = as_local_clone(local);
  as_op_set(op, "whole", mlirTypeAttrGet(mlirValueGetType(mlirOperationGetResult(local->op, 0))));
  as_op_set(
      op, "placement",
      as_string_attribute(local->program->builder.context,
                          as_layouts_text(layouts, as_layouts_number(layouts, local->placements))));
}

const AsVocabulary as_send_vocabulary = {.owns = owns, .describe = describe, .localize = localize};
