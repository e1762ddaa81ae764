// Reads the arguments of ATen ops, and turns rows of the table into rules.

#include "dialect/aten/op.h"

#include <assert.h>
#include <math.h>
#include <string.h>

const AsAtenTable as_aten_tables[] = {
    {"Views", as_aten_shape_rows},
    {"Slices and joins", as_aten_piece_rows},
    {"Products", as_aten_matmul_rows},
    {"Pointwise", as_aten_pointwise_rows},
    {"Padding and repeats", as_aten_tiling_rows},
    {"Reductions", as_aten_reduction_rows},
    {"Normalisation", as_aten_normalization_rows},
    {"Convolution and pooling", as_aten_convolution_rows},
    {"Losses", as_aten_loss_rows},
    {"Indexing", as_aten_index_rows},
    {"Scatters", as_aten_scatter_rows},
    {"Embedding bags", as_aten_bag_rows},
    {"Grouped products", as_aten_grouped_rows},
    {"Random", as_aten_random_rows},
    {"Constructors", as_aten_constructor_rows},
    {"Attention", as_aten_attention_rows},
    {"Recurrent layers", as_aten_recurrent_rows},
    {"Transforms and factorisations", as_aten_algebra_rows},
    {0},
};

bool as_aten_lists_name(const char *names, const char *name, size_t length) {
  size_t left = strlen(names);
  for (const char *at = names; (at = memmem(at, left - (at - names), name, length)); at++)
    if ((at == names || at[-1] == ' ') && (at[length] == ' ' || at[length] == '\0'))
      return true;
  return false;
}

const AsAtenRow *as_aten_find_row(MlirStringRef op_name) {
  // Transformers calls its own copy of this op where PyTorch's kernel lacks the element type.
  if (as_ref_is(op_name, "torch.transformers.grouped_mm_fallback.default"))
    op_name = as_ref("aten._grouped_mm");
  size_t prefix = strlen("aten.");
  if (!as_ref_starts(op_name, "aten.") || op_name.length == prefix)
    return NULL;
  static const AsAtenTable routed[] = {{.rows = as_aten_routed_rows}, {0}};
  for (const AsAtenTable *table = as_ref_starts(op_name, AS_ATEN_ROUTED) ? routed : as_aten_tables;
       table->rows; table++)
    for (const AsAtenRow *row = table->rows; row->names; row++)
      if (as_aten_lists_name(row->names, op_name.data + prefix, op_name.length - prefix))
        return row;
  return NULL;
}

int as_aten_reference(MlirAttribute attribute) {
  if (mlirAttributeIsNull(attribute) || !mlirAttributeIsAInteger(attribute) ||
      !mlirTypeIsAIndex(mlirAttributeGetType(attribute)))
    return -1;
  int64_t number = mlirIntegerAttrGetValueInt(attribute);
  return number < 0 || number > INT32_MAX ? INT32_MAX : (int)number;
}

// Widens [*least, *most] to the operands that the attribute refers to.
static void find_references(MlirAttribute attribute, int *least, int *most) {
  int operand = as_aten_reference(attribute);
  if (operand >= 0) {
    *least = AS_MIN(*least, operand);
    *most = AS_MAX(*most, operand);
  }
  for (int i = 0; i < as_attribute_count(attribute); i++)
    find_references(mlirArrayAttrGetElement(attribute, i), least, most);
}

static void reference_range(MlirOperation op, int *least, int *most) {
  *least = (int)mlirOperationGetNumOperands(op);
  *most = -1;
  for (intptr_t i = 0; i < mlirOperationGetNumAttributes(op); i++)
    find_references(mlirOperationGetAttribute(op, i).attribute, least, most);
}

int as_aten_positional_count(MlirOperation op) {
  int least, most;
  reference_range(op, &least, &most);
  return least;
}

int as_aten_operand(MlirOperation op, int position, const char *name) {
  return position < as_aten_positional_count(op) ? position
                                                 : as_aten_reference(as_op_get(op, name));
}

int as_aten_result_position(MlirOperation op, int index) {
  MlirAttribute mask = as_op_get(op, "output_mask");
  int wanted = 0, position = index;
  for (int i = 0; i < as_attribute_count(mask); i++)
    if (as_attribute_integer(mlirArrayAttrGetElement(mask, i), 0) && wanted++ == index)
      position = i;
  return wanted == mlirOperationGetNumResults(op) ? position : index;
}

int64_t as_aten_integer(MlirOperation op, const char *name, int64_t fallback) {
  return as_attribute_integer(as_op_get(op, name), fallback);
}

int as_aten_dim(MlirOperation op, const char *name, int fallback, int rank) {
  int64_t dim = as_aten_integer(op, name, fallback);
  return dim < -rank || dim >= rank ? -1 : (int)(dim < 0 ? dim + rank : dim);
}

int as_aten_dim_at(MlirAttribute dims, int index, int rank) {
  bool listed = index < as_attribute_count(dims);
  int64_t dim = as_attribute_integer(listed ? mlirArrayAttrGetElement(dims, index) : dims, rank);
  return dim < -rank || dim >= rank ? -1 : (int)(dim + rank) % rank;
}

unsigned as_aten_dims(MlirOperation op, const char *name, int rank) {
  MlirAttribute dims = as_op_get(op, name);
  int one = as_aten_dim(op, name, rank, rank);
  unsigned set = one >= 0 ? 1u << one : 0;
  for (int i = 0; rank > 0 && i < as_attribute_count(dims); i++)
    set |= 1u << (as_attribute_integer(mlirArrayAttrGetElement(dims, i), 0) % rank + rank) % rank;
  return set;
}

int as_aten_named(MlirOperation op, const char *name) {
  return as_aten_reference(as_op_get(op, name));
}

// The term of each tensor. Without notation, only positional operands have one.
static int *find_terms(const AsAtenOp *op, const char *notation) {
  const AsRule *rule = op->rule;
  int *terms = AS_NEW(rule->arena, int, as_rule_tensor_count(rule));
  int positional = as_aten_positional_count(op->op);
  for (int i = 0; i < rule->operand_count; i++)
    terms[i] = i < positional ? i : -1;
  if (!notation)
    return terms;

  int operand_terms = as_notation_operand_count(notation);
  for (int i = operand_terms; i < positional; i++)
    terms[i] = -1;
  for (intptr_t i = 0; i < mlirOperationGetNumAttributes(op->op); i++) {
    MlirNamedAttribute argument = mlirOperationGetAttribute(op->op, i);
    MlirStringRef name = mlirIdentifierStr(argument.name);
    int operand = as_aten_reference(argument.attribute);
    if (operand >= 0)
      terms[operand] = as_notation_find_term(notation, name.data, name.length);
  }
  for (int i = 0; i < rule->result_count; i++)
    terms[rule->operand_count + i] = operand_terms + as_aten_result_position(op->op, i);
  return terms;
}

bool as_aten_read(AsAtenOp *op, const char *notation) {
  // Only an operand that has a name may be absent.
  for (int term = as_aten_positional_count(op->op); term < as_notation_operand_count(notation);
       term++)
    if (!as_notation_has_name(notation, term))
      return false;
  return as_rule_read(op->rule, notation, find_terms(op, notation), op->letters);
}

bool as_aten_align(AsAtenOp *op, const AsShape *shape, unsigned whole_dims, unsigned dropped_dims) {
  AsRule *rule = op->rule;
  unsigned lacked = dropped_dims ? dropped_dims : whole_dims;
  for (int dim = 0; dim < shape->rank; dim++) {
    if (whole_dims >> dim & 1)
      continue;
    int factor = as_rule_add_factor(rule, shape->sizes[dim]);
    for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++) {
      int rank = as_rule_shape(rule, tensor)->rank, at = dim;
      if (rank == 1 && as_rule_shape(rule, tensor)->sizes[0] == 0)
        continue; // `cat` skips such a tensor, whatever the rank of the others
      if (rank == shape->rank - __builtin_popcount(lacked))
        at = lacked >> dim & 1 ? -1 : dim - __builtin_popcount(lacked & ((1u << dim) - 1));
      else if (rank != shape->rank)
        return false;
      if (!as_rule_bind(rule, factor, tensor, at))
        return false;
    }
  }
  return true;
}

bool as_aten_pointwise(AsAtenOp *op) {
  op->rule->flops = (double)as_shape_elements(as_aten_result_shape(op));
  return as_rule_broadcast(op->rule, as_aten_result_shape(op), 0);
}

AsFactor *as_aten_factor(const AsAtenOp *op, char letter) {
  assert(op->letters[letter - 'a'] >= 0);
  return &op->rule->factors[op->letters[letter - 'a']];
}

static bool in_set(const char *set, int term) {
  return set && (*set == '*' || (term >= 0 && term < 10 && strchr(set, '0' + term)));
}

// Infinity times a rank's share of a sum is not a share of infinity.
static bool has_finite_scalars(MlirOperation op) {
  for (intptr_t i = 0; i < mlirOperationGetNumAttributes(op); i++)
    if (!isfinite(as_attribute_real(mlirOperationGetAttribute(op, i).attribute, 0)))
      return false;
  return true;
}

// These are the arguments that no rule or local form would mistake for a default, if they vary.
static bool may_take_formulas(MlirOperation op) {
  static const char names[] =
      "size sizes shape input_size input_sizes output_size normalized_shape split_size split_sizes "
      "stride start end length index pad repeats shifts diagonal other fill_value s value min max "
      "low high steps k m n N HxW kernel_size max_q max_k num_weights ignore_index";
  for (intptr_t i = 0; i < mlirOperationGetNumAttributes(op); i++) {
    MlirNamedAttribute argument = mlirOperationGetAttribute(op, i);
    MlirStringRef name = mlirIdentifierStr(argument.name);
    if (as_attribute_has_formula(argument.attribute) &&
        !as_aten_lists_name(names, name.data, name.length))
      return false;
  }
  return true;
}

static bool apply_row(AsAtenOp *op) {
  const AsAtenRow *row = op->row;
  AsRule *rule = op->rule;
  const int *terms = find_terms(op, row->notation);
  bool finite = has_finite_scalars(op->op);
  for (int i = 0; i < rule->operand_count; i++) {
    rule->tensors[i].linear = finite && in_set(row->linear, terms[i]);
    rule->tensors[i].once = in_set(row->once, terms[i]);
    rule->tensors[i].unread = in_set(row->unread, terms[i]);
  }
  rule->additive = row->additive;
  rule->random = row->random;
  rule->effect = row->effect;
  if (rule->result_count == 0 || (row->notation && !as_aten_read(op, row->notation)) ||
      (row->describe && !row->describe(op)))
    return false;
  rule->reshapes = row->reshapes && rule->effect == AS_REARRANGES;
  rule->row_operand = as_aten_row_operand(op->op, row);
  if (rule->effect != AS_COMPUTES && rule->operand_count != 1)
    return false;
  if (rule->effect == AS_REARRANGES &&
      (rule->result_count != 1 || as_aten_shape(op, 0)->dtype != as_aten_shape(op, 1)->dtype ||
       as_shape_elements(as_aten_shape(op, 0)) != as_shape_elements(as_aten_shape(op, 1))))
    return false;
  // Empty tensors have equal counts of elements whatever their other sizes, so no factor is shared.
  if (rule->effect == AS_REARRANGES && as_shape_elements(as_aten_shape(op, 0)) == 0)
    rule->occurrences.count = 0;

  double points = 1;
  for (int f = 0; f < rule->factor_count; f++) {
    rule->factors[f].reduction = row->reduction;
    points *= rule->factors[f].size;
  }
  if (row->flops > 0)
    rule->flops = row->flops * points;
  return true;
}

static AsRuleStatus describe(MlirOperation op, AsRule *rule, AsDiag *diag) {
  MlirStringRef name = as_op_name(op);
  int least, most;
  reference_range(op, &least, &most);
  if (most >= rule->operand_count) {
    as_diag_error(diag, as_op_place(op, rule->arena), "'%.*s' refers to an operand that it lacks",
                  (int)name.length, name.data);
    return AS_CANNOT_RUN;
  }
  if (as_ref_starts(name, "aten.as_strided")) {
    as_diag_error(diag, as_op_place(op, rule->arena),
                  "'%.*s' depends on how its operand lies in memory, which resharding changes",
                  (int)name.length, name.data);
    as_diag_hint(diag, "write it with view, slice, permute or unfold");
    return AS_CANNOT_RUN;
  }
  AsAtenOp described = {op, as_aten_find_row(name), rule};
  return described.row && may_take_formulas(op) && apply_row(&described) ? AS_HAS_RULE
                                                                         : AS_HAS_NO_RULE;
}

static void localize(AsLocal *local) {
  AsAtenCall call = as_aten_call_of(local, as_aten_find_row(as_op_name(local->op)));
  // Nothing writes to a tensor, so a view serves where a copy of one is asked for.
  const char *copy = strstr(call.name, "_copy");
  if (copy && local->strategy.rule->effect != AS_COMPUTES)
    call.name = as_arena_format(local->program->builder.arena, "%.*s%s", (int)(copy - call.name),
                                call.name, copy + strlen("_copy"));
  if (call.row->localize)
    call.row->localize(&call);
  if (mlirValueIsNull(local->results[0]))
    as_aten_call_finish(&call);
}

void as_aten_localize_as_it_is(AsLocal *local) {
  AsAtenRow row = {.reduction = local->strategy.rule->factors[0].reduction};
  AsAtenCall call = as_aten_call_of(local, &row);
  as_aten_call_finish(&call);
}

static bool owns(MlirStringRef op_name) {
  return as_ref_starts(op_name, "aten.") || as_ref_starts(op_name, "torch.");
}

const AsVocabulary as_aten_vocabulary = {.owns = owns,
                                         .describe = describe,
                                         .localize = localize,
                                         .infer_sizes = as_aten_infer_sizes,
                                         .write_python = as_aten_write_python,
                                         .microbatches = &as_aten_microbatches,
                                         .pieces = &as_aten_pieces};
