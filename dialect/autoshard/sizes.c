#include "dialect/autoshard/sizes.h"

#include "dialect/autoshard/dialect.h"

#include <inttypes.h>

static bool is_dictionary(MlirAttribute attribute) {
  return !mlirAttributeIsNull(attribute) && mlirAttributeIsADictionary(attribute);
}

static MlirAttribute formula_of(MlirAttribute attribute) {
  MlirAttribute text = is_dictionary(attribute)
                           ? mlirDictionaryAttrGetElementByName(attribute, as_ref("size"))
                           : AS_NO_ATTRIBUTE;
  return !mlirAttributeIsNull(text) && mlirAttributeIsAString(text) ? text : AS_NO_ATTRIBUTE;
}

MlirAttribute as_formula_attribute(MlirContext context, const AsFormula *formula) {
  if (formula->atom_count == 0)
    return as_integer_attribute(context, formula->coefficient);
  MlirNamedAttribute size = as_named(context, "size", as_string_attribute(context, formula->text));
  return mlirDictionaryAttrGet(context, 1, &size);
}

const char *as_attribute_formula(MlirAttribute attribute, AsArena *arena) {
  return as_attribute_string(formula_of(attribute), arena);
}

int64_t as_attribute_example(MlirAttribute attribute, AsSizes *sizes, int64_t fallback) {
  if (mlirAttributeIsNull(formula_of(attribute)))
    return as_attribute_integer(attribute, fallback);
  bool added;
  AsMapEntry *entry = as_map_insert(&sizes->remembered, sizes->arena, (const void *)&attribute.ptr,
                                    sizeof attribute, &added);
  const AsFormula *formula =
      added ? as_formula_parse(as_attribute_formula(attribute, sizes->arena), sizes->arena) : NULL;
  if (added && !(formula && as_formula_evaluate(formula, sizes->example.items, sizes->example.count,
                                                &entry->integer)))
    entry->integer = -1;
  return entry->integer;
}

bool as_attribute_has_formula(MlirAttribute attribute) {
  for (int i = 0; i < as_attribute_count(attribute); i++)
    if (as_attribute_has_formula(mlirArrayAttrGetElement(attribute, i)))
      return true;
  return !mlirAttributeIsNull(formula_of(attribute));
}

MlirAttribute as_attribute_replace_formulas(MlirAttribute attribute, AsReplaceFormula *replace,
                                            void *context, AsArena *arena) {
  const char *text = as_attribute_formula(attribute, arena);
  if (text)
    return replace(context, text);
  if (!as_attribute_has_formula(attribute))
    return attribute;
  int count = as_attribute_count(attribute);
  MlirAttribute *items = AS_NEW(arena, MlirAttribute, count);
  for (int i = 0; i < count; i++)
    items[i] = as_attribute_replace_formulas(mlirArrayAttrGetElement(attribute, i), replace,
                                             context, arena);
  return mlirArrayAttrGet(mlirAttributeGetContext(attribute), count, items);
}

bool as_type_has_formulas(MlirType type) {
  if (!mlirTypeIsARankedTensor(type))
    return false;
  MlirAttribute formulas = mlirRankedTensorTypeGetEncoding(type);
  int count = as_attribute_count(formulas), unknown = 0;
  for (int i = 0; i < count; i++)
    if (!mlirAttributeIsAString(mlirArrayAttrGetElement(formulas, i)))
      return false;
  for (intptr_t dim = 0; dim < mlirShapedTypeGetRank(type); dim++)
    unknown += mlirShapedTypeIsDynamicDim(type, dim);
  return count > 0 && count == unknown;
}

const AsFormula *as_type_formula(MlirType type, int dim, AsArena *arena) {
  if (!mlirShapedTypeIsDynamicDim(type, dim))
    return as_formula_constant(mlirShapedTypeGetDimSize(type, dim), arena);
  int position = 0;
  for (int outer = 0; outer < dim; outer++)
    position += mlirShapedTypeIsDynamicDim(type, outer);
  MlirAttribute text = mlirArrayAttrGetElement(mlirRankedTensorTypeGetEncoding(type), position);
  return as_formula_parse(as_attribute_string(text, arena), arena);
}

// Codes are never counted as bytes, but products of them must not overflow.
static const char *check_bytes(const AsSizes *sizes, const AsShape *shape) {
  double coded = as_dtypes[shape->dtype].bytes, example = coded;
  for (int dim = 0; dim < shape->rank; dim++) {
    coded *= (double)AS_MAX(shape->sizes[dim], 1);
    example *= (double)AS_MAX(as_example_size(sizes, shape->sizes[dim]), 1);
  }
  return example > (double)AS_MAX_TENSOR_BYTES ? "it is over 1 PiB at the sizes to plan at"
         : coded > (double)AS_MAX_GRAPH_BYTES  ? "too many of its sizes vary"
                                               : NULL;
}

bool as_type_coded_shape(MlirType type, AsSizes *sizes, AsShape *shape, const char **fault) {
  *fault = NULL;
  if (!as_type_has_formulas(type))
    return as_type_shape(type, shape);
  AsMapEntry *known = as_map_find(&sizes->remembered, (const void *)&type.ptr, sizeof type);
  if (known) {
    *shape = *(const AsShape *)known->pointer;
    return true;
  }
  *shape = (AsShape){.rank = (int)mlirShapedTypeGetRank(type)};
  if (shape->rank > AS_MAX_DIMS ||
      !as_type_dtype(mlirShapedTypeGetElementType(type), &shape->dtype))
    *fault = "it has too many dimensions, or an unknown element type";
  for (int dim = 0; !*fault && dim < shape->rank; dim++)
    *fault = as_sizes_encode(sizes, as_type_formula(type, dim, sizes->arena), &shape->sizes[dim]);
  *fault = *fault ? *fault : check_bytes(sizes, shape);
  if (!*fault)
    as_map_insert(&sizes->remembered, sizes->arena, (const void *)&type.ptr, sizeof type, NULL)
        ->pointer = as_arena_copy(sizes->arena, shape, 1, sizeof *shape);
  return !*fault;
}

static MlirType make_type(MlirType element, const int64_t *dims, const AsFormula *const *formulas,
                          int rank) {
  MlirContext context = mlirTypeGetContext(element);
  MlirAttribute texts[AS_MAX_DIMS];
  int count = 0;
  for (int dim = 0; dim < rank; dim++)
    if (mlirShapedTypeIsDynamicSize(dims[dim]))
      texts[count++] = as_string_attribute(context, formulas[dim]->text);
  return mlirRankedTensorTypeGet(rank, dims, element,
                                 count ? mlirArrayAttrGet(context, count, texts) : AS_NO_ATTRIBUTE);
}

MlirType as_type_with_formulas(MlirType bare, const AsFormula *const *formulas) {
  int64_t dims[AS_MAX_DIMS];
  int rank = (int)mlirShapedTypeGetRank(bare);
  for (int dim = 0; dim < rank; dim++)
    dims[dim] = mlirShapedTypeGetDimSize(bare, dim);
  return make_type(mlirShapedTypeGetElementType(bare), dims, formulas, rank);
}

MlirType as_type_of_formulas(MlirType element, const AsFormula *const *formulas, int rank) {
  int64_t dims[AS_MAX_DIMS];
  for (int dim = 0; dim < rank; dim++)
    dims[dim] =
        formulas[dim]->atom_count ? mlirShapedTypeGetDynamicSize() : formulas[dim]->coefficient;
  return make_type(element, dims, formulas, rank);
}

MlirType as_type_of_coded_shape(MlirType like, const AsSizes *sizes, const AsShape *shape) {
  if (!as_sizes_vary_in(sizes, shape))
    return as_type_resized(like, shape);
  const AsFormula *formulas[AS_MAX_DIMS];
  for (int dim = 0; dim < shape->rank; dim++)
    formulas[dim] = as_sizes_decode(sizes, shape->sizes[dim]);
  return as_type_of_formulas(mlirShapedTypeGetElementType(like), formulas, shape->rank);
}

MlirAttribute as_named_sizes_attribute(MlirContext context, const AsNamedSize *sizes, int count) {
  MlirNamedAttribute entries[AS_MAX_NAMED_SIZES];
  for (int i = 0; i < count; i++)
    entries[i] = as_named(context, sizes[i].name, as_integer_attribute(context, sizes[i].value));
  return mlirDictionaryAttrGet(context, count, entries);
}

int64_t as_attribute_named_size(MlirAttribute sizes, const char *name) {
  return is_dictionary(sizes)
             ? as_attribute_integer(mlirDictionaryAttrGetElementByName(sizes, as_ref(name)), 0)
             : 0;
}

typedef struct {
  AsSizes *sizes;
  AsMap seen;        // types and formulas
  const char *fault; // the first
  MlirOperation op, faulty;
} Scan;

static bool is_new(Scan *s, const void *pointer) {
  bool added;
  as_map_insert(&s->seen, s->sizes->arena, (const void *)&pointer, sizeof pointer, &added);
  return added;
}

static void note_formula(Scan *s, const AsFormula *formula) {
  const AsSizes *sizes = s->sizes;
  int64_t value;
  if (formula && as_formula_evaluate(formula, sizes->example.items, sizes->example.count, &value)) {
    as_sizes_note_fixed(s->sizes, formula->coefficient);
  } else if (!s->fault) {
    s->faulty = s->op;
    s->fault =
        formula ? as_arena_format(sizes->arena, "%s has no value at " AS_ATTR_SIZES, formula->text)
                : "expected a formula such as 4*s0*(s1 - 1)";
  }
}

static void note_text(Scan *s, MlirAttribute text) {
  AsArena *arena = s->sizes->arena;
  if (!mlirAttributeIsNull(text) && mlirAttributeIsAString(text))
    note_formula(s, as_formula_parse(as_attribute_string(text, arena), arena));
}

static void note_type(Scan *s, MlirType type) {
  if (!mlirTypeIsARankedTensor(type) || !is_new(s, type.ptr))
    return;
  bool has_formulas = as_type_has_formulas(type);
  for (int dim = 0; dim < mlirShapedTypeGetRank(type); dim++)
    if (has_formulas || !mlirShapedTypeIsDynamicDim(type, dim))
      note_formula(s, as_type_formula(type, dim, s->sizes->arena));
}

static void note_attribute(Scan *s, MlirAttribute attribute) {
  if (!is_new(s, attribute.ptr))
    return;
  if (mlirAttributeIsAType(attribute))
    note_type(s, mlirTypeAttrGetValue(attribute));
  note_text(s, formula_of(attribute));
  for (int i = 0; i < as_attribute_count(attribute); i++)
    note_attribute(s, mlirArrayAttrGetElement(attribute, i));
  for (intptr_t i = 0; is_dictionary(attribute) && i < mlirDictionaryAttrGetNumElements(attribute);
       i++)
    note_attribute(s, mlirDictionaryAttrGetElement(attribute, i).attribute);
}

static MlirWalkResult scan_op(MlirOperation op, void *scan) {
  Scan *s = scan;
  s->op = op;
  for (intptr_t i = 0; i < mlirOperationGetNumResults(op); i++)
    note_type(s, mlirValueGetType(mlirOperationGetResult(op, i)));
  for (intptr_t i = 0; i < mlirOperationGetNumAttributes(op); i++)
    note_attribute(s, mlirOperationGetAttribute(op, i).attribute);
  for (int i = 0; as_op_is_function(op) && i < as_function_count(op, AS_ARGUMENT); i++)
    note_type(s, mlirFunctionTypeGetInput(as_function_type(op), i));
  if (as_op_is(op, AS_OP_LOCAL_SIZE) || as_op_is(op, AS_OP_LOCAL_OFFSET))
    as_sizes_note_fixed(s->sizes, as_attribute_integer(as_op_get(op, "size"), 0));
  return MlirWalkResultAdvance;
}

static bool read_example(MlirAttribute example, AsSizes *sizes) {
  if (!is_dictionary(example) || mlirDictionaryAttrGetNumElements(example) > AS_MAX_NAMED_SIZES)
    return false;
  for (intptr_t i = 0; i < mlirDictionaryAttrGetNumElements(example); i++) {
    MlirNamedAttribute entry = mlirDictionaryAttrGetElement(example, i);
    MlirStringRef key = mlirIdentifierStr(entry.name);
    const AsFormula *name = as_formula_name(key.data, key.length, sizes->arena);
    int64_t value = as_attribute_integer(entry.attribute, 0);
    if (!name || value < 1 || value > AS_MAX_TENSOR_BYTES)
      return false;
    *AS_PUSH(sizes->arena, &sizes->example) = (AsNamedSize){name->text, value};
  }
  return true;
}

bool as_module_read_sizes(MlirOperation module, AsSizes *sizes, AsDiag *diag) {
  if (!as_op_has(module, AS_ATTR_SIZES))
    return true;
  if (!read_example(as_op_get(module, AS_ATTR_SIZES), sizes))
    return as_diag_error(diag, as_op_place(module, sizes->arena),
                         AS_ATTR_SIZES " must give up to %d names a size from 1 up, as in {n = 8}",
                         AS_MAX_NAMED_SIZES);
  Scan s = {sizes, .op = module};
  MlirAttribute conditions = as_op_get(module, AS_ATTR_CONDITIONS);
  for (int i = 0; i < as_attribute_count(conditions); i++) {
    const char *text = as_attribute_string(mlirArrayAttrGetElement(conditions, i), sizes->arena);
    note_formula(&s, as_formula_parse(text ? text : "", sizes->arena));
  }
  mlirOperationWalk(module, scan_op, &s, MlirWalkPreOrder);
  return !s.fault || as_diag_error(diag, as_op_place(s.faulty, sizes->arena), "%s", s.fault);
}

AsConditions as_function_conditions(MlirOperation function, const AsSizes *sizes) {
  AsArena *arena = sizes->arena;
  AsConditions conditions = {0};
  MlirAttribute listed = as_op_get(mlirOperationGetParentOperation(function), AS_ATTR_CONDITIONS);
  for (int i = 0; sizes->example.count > 0 && i < as_attribute_count(listed); i++)
    *AS_PUSH(arena, &conditions) = as_attribute_string(mlirArrayAttrGetElement(listed, i), arena);
  for (int i = 0; i < sizes->example.count; i++) {
    const char *name = sizes->example.items[i].name;
    int64_t most = as_attribute_named_size(as_op_get(function, AS_ATTR_LARGEST_SIZES), name);
    if (most > 0)
      *AS_PUSH(arena, &conditions) = as_arena_format(arena, "%s <= %" PRId64, name, most);
  }
  return conditions;
}
