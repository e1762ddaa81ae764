#include "dialect/autoshard/ir.h"

#include <string.h>

MlirStringRef as_ref(const char *string) {
  return mlirStringRefCreate(string, strlen(string));
}

bool as_ref_is(MlirStringRef ref, const char *string) {
  return ref.length == strlen(string) && as_ref_starts(ref, string);
}

bool as_ref_starts(MlirStringRef ref, const char *prefix) {
  return ref.length >= strlen(prefix) && memcmp(ref.data, prefix, strlen(prefix)) == 0;
}

const char *as_ref_copy(MlirStringRef ref, AsArena *arena) {
  return as_arena_string(arena, ref.data, ref.length);
}

void as_ref_append(MlirStringRef ref, void *text) {
  as_text_append(text, ref.data, ref.length);
}

MlirStringRef as_op_name(MlirOperation op) {
  return mlirIdentifierStr(mlirOperationGetName(op));
}

bool as_op_is(MlirOperation op, const char *name) {
  return as_ref_is(as_op_name(op), name);
}

bool as_op_is_registered(MlirOperation op) {
  return mlirContextIsRegisteredOperation(mlirOperationGetContext(op), as_op_name(op));
}

int as_value_rank(MlirValue value) {
  MlirType type = mlirValueGetType(value);
  return mlirTypeIsARankedTensor(type) ? (int)mlirShapedTypeGetRank(type) : AS_NONE;
}

MlirOperation as_value_op(MlirValue value) {
  return mlirValueIsAOpResult(value) ? mlirOpResultGetOwner(value) : (MlirOperation){NULL};
}

int as_value_use_count(MlirValue value, int most) {
  int count = 0;
  for (MlirOpOperand use = mlirValueGetFirstUse(value); count < most && !mlirOpOperandIsNull(use);
       use = mlirOpOperandGetNextUse(use))
    count++;
  return count;
}

MlirBlock as_op_body(MlirOperation op) {
  return mlirRegionGetFirstBlock(mlirOperationGetRegion(op, 0));
}

MlirAttribute as_op_get(MlirOperation op, const char *name) {
  return mlirOperationGetAttributeByName(op, as_ref(name));
}

void as_op_set(MlirOperation op, const char *name, MlirAttribute attribute) {
  if (mlirAttributeIsNull(attribute))
    mlirOperationRemoveAttributeByName(op, as_ref(name));
  else
    mlirOperationSetAttributeByName(op, as_ref(name), attribute);
}

void as_op_restore(MlirOperation op, MlirOperation clone) {
  for (intptr_t i = mlirOperationGetNumAttributes(op) - 1; i >= 0; i--) {
    MlirStringRef name = mlirIdentifierStr(mlirOperationGetAttribute(op, i).name);
    if (mlirAttributeIsNull(mlirOperationGetAttributeByName(clone, name)))
      mlirOperationRemoveAttributeByName(op, name);
  }
  for (intptr_t i = 0; i < mlirOperationGetNumAttributes(clone); i++) {
    MlirNamedAttribute named = mlirOperationGetAttribute(clone, i);
    mlirOperationSetAttributeByName(op, mlirIdentifierStr(named.name), named.attribute);
  }
  for (intptr_t i = 0; i < mlirOperationGetNumRegions(op); i++)
    mlirRegionTakeBody(mlirOperationGetRegion(op, i), mlirOperationGetRegion(clone, i));
  mlirOperationDestroy(clone);
}

const char *as_location_text(MlirLocation location, AsArena *arena) {
  if (mlirLocationIsAFileLineColRange(location)) {
    const char *file =
        as_ref_copy(mlirIdentifierStr(mlirLocationFileLineColRangeGetFilename(location)), arena);
    int line = mlirLocationFileLineColRangeGetStartLine(location);
    int column = mlirLocationFileLineColRangeGetStartColumn(location);
    if (line == 0)
      return file;
    return column == 0 ? as_arena_format(arena, "%s:%d", file, line)
                       : as_arena_format(arena, "%s:%d:%d", file, line, column);
  }
  if (mlirLocationIsAName(location)) {
    const char *name = as_ref_copy(mlirIdentifierStr(mlirLocationNameGetName(location)), arena);
    MlirLocation child = mlirLocationNameGetChildLoc(location);
    // A node of an archive that has source lines: the line is inside the archive's name.
    const char *line = mlirLocationIsAName(child)
                           ? as_location_text(mlirLocationNameGetChildLoc(child), arena)
                           : NULL;
    if (line)
      return as_arena_format(arena, "%s: node '%s' of %s", line, name,
                             as_ref_copy(mlirIdentifierStr(mlirLocationNameGetName(child)), arena));
    const char *within = as_location_text(child, arena);
    return within ? as_arena_format(arena, "%s: node '%s'", within, name) : name;
  }
  if (mlirLocationIsACallSite(location))
    return as_location_text(mlirLocationCallSiteGetCallee(location), arena);
  if (mlirLocationIsAFused(location) && mlirLocationFusedGetNumLocations(location) > 0) {
    MlirLocation *parts = AS_NEW(arena, MlirLocation, mlirLocationFusedGetNumLocations(location));
    mlirLocationFusedGetLocations(location, parts);
    return as_location_text(parts[0], arena);
  }
  return NULL;
}

const char *as_op_place(MlirOperation op, AsArena *arena) {
  return as_location_text(mlirOperationGetLocation(op), arena);
}

MlirAttribute as_string_attribute(MlirContext context, const char *string) {
  return mlirStringAttrGet(context, as_ref(string));
}

MlirAttribute as_integer_attribute(MlirContext context, int64_t value) {
  return mlirIntegerAttrGet(mlirIntegerTypeGet(context, 64), value);
}

MlirAttribute as_real_attribute(MlirContext context, double value) {
  return mlirFloatAttrDoubleGet(context, mlirF64TypeGet(context), value);
}

const char *as_attribute_string(MlirAttribute attribute, AsArena *arena) {
  if (mlirAttributeIsNull(attribute) || !mlirAttributeIsAString(attribute))
    return NULL;
  return as_ref_copy(mlirStringAttrGetValue(attribute), arena);
}

int64_t as_attribute_integer(MlirAttribute attribute, int64_t fallback) {
  if (mlirAttributeIsNull(attribute) || !mlirAttributeIsAInteger(attribute))
    return fallback;
  if (mlirAttributeIsABool(attribute))
    return mlirBoolAttrGetValue(attribute);
  return mlirIntegerAttrGetValueInt(attribute);
}

double as_attribute_real(MlirAttribute attribute, double fallback) {
  if (mlirAttributeIsNull(attribute))
    return fallback;
  if (mlirAttributeIsAFloat(attribute))
    return mlirFloatAttrGetValueDouble(attribute);
  return mlirAttributeIsAInteger(attribute) ? (double)as_attribute_integer(attribute, 0) : fallback;
}

int as_attribute_count(MlirAttribute array) {
  if (mlirAttributeIsNull(array) || !mlirAttributeIsAArray(array))
    return 0;
  return (int)mlirArrayAttrGetNumElements(array);
}

typedef struct {
  char text[32];
  size_t length;
} TypeName;

static void append_to_name(MlirStringRef part, void *data) {
  TypeName *name = data;
  size_t length = AS_MIN(part.length, sizeof name->text - 1 - name->length);
  memcpy(name->text + name->length, part.data, length);
  name->length += length;
}

bool as_type_dtype(MlirType element, AsDtype *dtype) {
  // The commonest types are known without printing them.
  if (mlirTypeIsAF32(element) || mlirTypeIsABF16(element)) {
    *dtype = mlirTypeIsAF32(element) ? AS_F32 : AS_BF16;
    return true;
  }
  if (mlirTypeIsAIndex(element)) {
    *dtype = AS_I64;
    return true;
  }
  TypeName name = {0};
  mlirTypePrint(element, append_to_name, &name);
  for (int each = 0; each < AS_DTYPE_COUNT; each++)
    if (strcmp(name.text, as_dtypes[each].mlir_name) == 0) {
      *dtype = each;
      return true;
    }
  return false;
}

bool as_type_is_scalar(MlirType type) {
  return mlirTypeIsAInteger(type) || mlirTypeIsAIndex(type) || mlirTypeIsAFloat(type) ||
         mlirTypeIsAComplex(type);
}

const char *as_type_text(MlirType type, AsArena *arena) {
  AsText text = {0};
  mlirTypePrint(type, as_ref_append, &text);
  const char *copy = as_arena_string(arena, text.data, text.length);
  as_text_release(&text);
  return copy;
}

bool as_type_shape(MlirType type, AsShape *shape) {
  *shape = (AsShape){0};
  if (!mlirTypeIsARankedTensor(type) || mlirShapedTypeGetRank(type) > AS_MAX_DIMS ||
      !mlirAttributeIsNull(mlirRankedTensorTypeGetEncoding(type)) ||
      !as_type_dtype(mlirShapedTypeGetElementType(type), &shape->dtype))
    return false;
  shape->rank = (int)mlirShapedTypeGetRank(type);
  for (int dim = 0; dim < shape->rank; dim++)
    shape->sizes[dim] = mlirShapedTypeGetDimSize(type, dim);
  return as_shape_is_valid(shape);
}

MlirType as_type_resized(MlirType like, const AsShape *shape) {
  int64_t sizes[AS_MAX_DIMS];
  for (int dim = 0; dim < shape->rank; dim++)
    sizes[dim] = shape->sizes[dim] < 0 ? mlirShapedTypeGetDynamicSize() : shape->sizes[dim];
  return mlirRankedTensorTypeGet(shape->rank, sizes, mlirShapedTypeGetElementType(like),
                                 AS_NO_ATTRIBUTE);
}

static const char *const side_names[] = {[AS_ARGUMENT] = "arg_attrs", [AS_RESULT] = "res_attrs"};

bool as_op_is_function(MlirOperation op) {
  return as_op_is(op, "func.func") && !mlirBlockIsNull(as_op_body(op)) &&
         !as_op_has(op, AS_ATTR_CALLEE) && !as_op_has(op, AS_ATTR_CONVERTED);
}

bool as_function_is_straight(MlirOperation function) {
  MlirBlock body = as_op_body(function);
  if (mlirBlockIsNull(body) || !mlirBlockIsNull(mlirBlockGetNextInRegion(body)))
    return false;
  MlirOperation terminator = mlirBlockGetTerminator(body);
  return !mlirOperationIsNull(terminator) && as_op_is(terminator, "func.return");
}

MlirOperation as_function_create(const char *name, MlirType type, MlirLocation location) {
  MlirContext context = mlirTypeGetContext(type);
  MlirNamedAttribute attributes[] = {
      as_named(context, "sym_name", as_string_attribute(context, name)),
      as_named(context, "sym_visibility", as_string_attribute(context, "private")),
      as_named(context, "function_type", mlirTypeAttrGet(type)),
  };
  MlirOperationState state = mlirOperationStateGet(as_ref("func.func"), location);
  mlirOperationStateAddAttributes(&state, AS_COUNT(attributes), attributes);
  mlirOperationStateAddOwnedRegions(&state, 1, (MlirRegion[]){mlirRegionCreate()});
  return mlirOperationCreate(&state);
}

MlirType as_function_type(MlirOperation function) {
  return mlirTypeAttrGetValue(as_op_get(function, "function_type"));
}

int as_function_count(MlirOperation function, AsSide side) {
  MlirType type = as_function_type(function);
  return (int)(side == AS_ARGUMENT ? mlirFunctionTypeGetNumInputs(type)
                                   : mlirFunctionTypeGetNumResults(type));
}

MlirAttribute as_function_get(MlirOperation function, AsSide side, int index, const char *name) {
  MlirAttribute all = as_op_get(function, side_names[side]);
  if (index >= as_attribute_count(all))
    return AS_NO_ATTRIBUTE;
  return mlirDictionaryAttrGetElementByName(mlirArrayAttrGetElement(all, index), as_ref(name));
}

void as_function_set(MlirOperation function, AsSide side, const char *name,
                     const MlirAttribute *attributes) {
  MlirContext context = mlirOperationGetContext(function);
  MlirAttribute all = as_op_get(function, side_names[side]);
  int count = as_function_count(function, side);
  AsArena arena = {0};
  MlirAttribute *dictionaries = AS_NEW(&arena, MlirAttribute, count);
  AS_LIST(MlirNamedAttribute) entries = {0};
  bool any = false;
  for (int i = 0; i < count; i++) {
    entries.count = 0;
    if (i < as_attribute_count(all)) {
      MlirAttribute old = mlirArrayAttrGetElement(all, i);
      for (intptr_t j = 0; j < mlirDictionaryAttrGetNumElements(old); j++) {
        MlirNamedAttribute entry = mlirDictionaryAttrGetElement(old, j);
        if (!as_ref_is(mlirIdentifierStr(entry.name), name))
          *AS_PUSH(&arena, &entries) = entry;
      }
    }
    if (!mlirAttributeIsNull(attributes[i]))
      *AS_PUSH(&arena, &entries) = as_named(context, name, attributes[i]);
    dictionaries[i] = mlirDictionaryAttrGet(context, entries.count, entries.items);
    any |= entries.count > 0;
  }
  if (any || !mlirAttributeIsNull(all))
    as_op_set(function, side_names[side], mlirArrayAttrGet(context, count, dictionaries));
  as_arena_release(&arena);
}

void as_function_update_type(MlirOperation function) {
  MlirBlock body = as_op_body(function);
  MlirOperation terminator = mlirBlockGetTerminator(body);
  intptr_t inputs = mlirBlockGetNumArguments(body),
           outputs = mlirOperationGetNumOperands(terminator);
  AsArena arena = {0};
  MlirType *types = AS_NEW(&arena, MlirType, inputs + outputs);
  for (intptr_t i = 0; i < inputs + outputs; i++)
    types[i] = mlirValueGetType(i < inputs ? mlirBlockGetArgument(body, i)
                                           : mlirOperationGetOperand(terminator, i - inputs));
  as_op_set(function, "function_type",
            mlirTypeAttrGet(mlirFunctionTypeGet(mlirOperationGetContext(function), inputs, types,
                                                outputs, types + inputs)));
  as_arena_release(&arena);
}

void as_function_replace_body(MlirOperation function, MlirBlock body) {
  MlirBlock old = as_op_body(function);
  mlirBlockDetach(old);
  mlirBlockDestroy(old);
  mlirRegionAppendOwnedBlock(mlirOperationGetRegion(function, 0), body);
  as_function_update_type(function);
}

AsBuilder as_builder_before(MlirOperation op, AsArena *arena) {
  return (AsBuilder){mlirOperationGetContext(op), mlirOperationGetBlock(op),
                     mlirOperationGetLocation(op), arena, op};
}

MlirNamedAttribute as_named(MlirContext context, const char *name, MlirAttribute attribute) {
  return mlirNamedAttributeGet(mlirIdentifierGet(context, as_ref(name)), attribute);
}

MlirOperation as_builder_add(AsBuilder *builder, const char *name, int operand_count,
                             const MlirValue *operands, int result_count, const MlirType *types,
                             int attribute_count, const MlirNamedAttribute *attributes) {
  MlirOperationState state = mlirOperationStateGet(as_ref(name), builder->location);
  if (operand_count)
    mlirOperationStateAddOperands(&state, operand_count, operands);
  if (result_count)
    mlirOperationStateAddResults(&state, result_count, types);
  if (attribute_count)
    mlirOperationStateAddAttributes(&state, attribute_count, attributes);
  MlirOperation op = mlirOperationCreate(&state);
  mlirBlockInsertOwnedOperationBefore(builder->block, builder->before, op);
  return op;
}

MlirValue as_builder_value(AsBuilder *builder, const char *name, int operand_count,
                           const MlirValue *operands, MlirType type) {
  return mlirOperationGetResult(
      as_builder_add(builder, name, operand_count, operands, 1, &type, 0, NULL), 0);
}

MlirValue as_builder_cast(AsBuilder *builder, MlirValue tensor, MlirType type) {
  return as_builder_value(builder, "tensor.cast", 1, &tensor, type);
}

void as_builder_call(AsBuilder *builder, const char *name, int count, const MlirValue *operands) {
  MlirNamedAttribute callee = as_named(builder->context, "callee",
                                       mlirFlatSymbolRefAttrGet(builder->context, as_ref(name)));
  as_builder_add(builder, "func.call", count, operands, 0, NULL, 1, &callee);
}
