#include "tools/autoshard-run/entry.h"

typedef struct {
  AsEntryPoint *entry;
  AsPass *pass;
  MlirOperation function;
  MlirValue host;
  AsMap declared; // host functions, by name
} Rewriter;

static MlirType element_of(MlirType type) {
  return mlirTypeIsAShaped(type) ? mlirShapedTypeGetElementType(type) : type;
}

static MlirType buffer_type(MlirType like, const AsShape *shape) {
  return mlirMemRefTypeContiguousGet(element_of(like), shape->rank, shape->sizes, AS_NO_ATTRIBUTE);
}

static MlirValue add_with(AsBuilder *b, const char *name, int count, const MlirValue *operands,
                          MlirType type, const char *key, MlirAttribute value) {
  MlirNamedAttribute attribute = as_named(b->context, key, value);
  return mlirOperationGetResult(as_builder_add(b, name, count, operands, 1, &type, 1, &attribute),
                                0);
}

static MlirValue add_integer(AsBuilder *b, MlirType type, int64_t value) {
  return add_with(b, "arith.constant", 0, NULL, type, "value", mlirIntegerAttrGet(type, value));
}

static MlirValue allocate(AsBuilder *b, MlirType like, const AsShape *shape) {
  return add_with(b, "memref.alloc", 0, NULL, buffer_type(like, shape), "operandSegmentSizes",
                  mlirDenseI32ArrayGet(b->context, 2, (int32_t[]){0, 0}));
}

// The contents of a buffer as a value of `type`. It is not writable: folding lets calls to the host
// read the buffer itself, out of sight of the analysis that would allow a write in place.
static MlirValue from_buffer(AsBuilder *b, MlirValue buffer, const AsShape *shape, MlirType type) {
  if (!mlirTypeIsAShaped(type))
    return as_builder_value(b, "memref.load", 1, &buffer, type);
  MlirValue tensor =
      add_with(b, "bufferization.to_tensor", 1, &buffer, as_type_resized(type, shape), "restrict",
               mlirUnitAttrGet(b->context));
  return as_builder_cast(b, tensor, type);
}

static MlirValue to_buffer(AsBuilder *b, MlirValue value) {
  MlirType type = mlirValueGetType(value);
  AsShape shape = {0};
  if (!mlirTypeIsAShaped(type)) {
    MlirValue operands[] = {value, allocate(b, type, &shape)};
    as_builder_add(b, "memref.store", 2, operands, 0, NULL, 0, NULL);
    return operands[1];
  }
  for (; shape.rank < mlirShapedTypeGetRank(type); shape.rank++)
    shape.sizes[shape.rank] = mlirShapedTypeGetDimSize(type, shape.rank);
  return add_with(b, "bufferization.to_buffer", 1, &value, buffer_type(type, &shape), "read_only",
                  mlirUnitAttrGet(b->context));
}

static void pass_result(Rewriter *r, AsBuilder *b, int number, MlirValue buffer) {
  MlirType integer = mlirValueGetType(r->host), element = element_of(mlirValueGetType(buffer));
  MlirType types[] = {integer, integer, mlirUnrankedMemRefTypeGet(element, AS_NO_ATTRIBUTE)};
  MlirValue operands[] = {r->host, add_integer(b, integer, number),
                          as_builder_value(b, "memref.cast", 1, &buffer, types[2])};
  const char *name =
      as_arena_format(b->arena, "autoshard.result.%s", as_type_text(element, b->arena));
  bool added;
  as_map_insert(&r->declared, b->arena, name, as_ref(name).length, &added);
  if (added) {
    *AS_PUSH(b->arena, &r->entry->host_functions) = name;
    MlirType type = mlirFunctionTypeGet(b->context, AS_COUNT(types), types, 0, NULL);
    mlirBlockInsertOwnedOperationBefore(mlirOperationGetBlock(r->function), r->function,
                                        as_function_create(name, type, b->location));
  }
  as_builder_call(b, name, AS_COUNT(operands), operands);
}

// A program that was edited by hand may give a value another type than its placement does.
static bool check_type(Rewriter *r, MlirValue value, const AsShape *shape, MlirOperation user) {
  MlirType type = mlirValueGetType(value);
  AsDtype dtype;
  bool fits = as_type_dtype(element_of(type), &dtype) && dtype == shape->dtype &&
              (mlirTypeIsARankedTensor(type) ? mlirShapedTypeGetRank(type) == shape->rank
                                             : as_type_is_scalar(type) && shape->rank == 0);
  for (int dim = 0; fits && dim < shape->rank; dim++)
    fits = mlirShapedTypeIsDynamicDim(type, dim) ||
           mlirShapedTypeGetDimSize(type, dim) == shape->sizes[dim];
  return fits || as_diag_error(r->pass->diag, as_op_place(user, &r->pass->arena),
                               "a value of type %s does not fit its placement on rank %d",
                               as_type_text(type, &r->pass->arena), r->entry->rank);
}

static bool rewrite_signature(Rewriter *r) {
  MlirBlock body = as_op_body(r->function);
  const AsEntryPoint *entry = r->entry;
  AsBuilder b = as_builder_before(mlirBlockGetFirstOperation(body), &r->pass->arena);
  int count = entry->counts[AS_ARGUMENT];
  MlirType *types = AS_NEW(b.arena, MlirType, count + 1);
  for (int i = 0; i < count; i++) {
    AsShape shape = entry->shapes[AS_ARGUMENT][i];
    MlirValue old = mlirBlockGetArgument(body, i);
    if (!check_type(r, old, &shape, r->function))
      return false;
    for (int dim = 0; entry->varies && dim < shape.rank; dim++)
      shape.sizes[dim] = mlirShapedTypeGetDimSize(mlirValueGetType(old), dim);
    types[i] = buffer_type(mlirValueGetType(old), &shape);
    MlirValue buffer = mlirBlockInsertArgument(body, i, types[i], mlirValueGetLocation(old));
    mlirValueReplaceAllUsesOfWith(old, from_buffer(&b, buffer, &shape, mlirValueGetType(old)));
    mlirBlockEraseArgument(body, i + 1);
  }
  types[count] = mlirValueGetType(r->host);

  MlirOperation terminator = mlirBlockGetTerminator(body);
  b = as_builder_before(terminator, b.arena);
  for (int i = 0; i < entry->counts[AS_RESULT]; i++) {
    MlirValue value = mlirOperationGetOperand(terminator, i);
    if (!check_type(r, value, &entry->shapes[AS_RESULT][i], terminator))
      return false;
    pass_result(r, &b, i, to_buffer(&b, value));
  }
  mlirOperationSetOperands(terminator, 0, NULL);
  as_op_set(r->function, "arg_attrs", AS_NO_ATTRIBUTE);
  as_op_set(r->function, "res_attrs", AS_NO_ATTRIBUTE);
  as_op_set(r->function, "function_type",
            mlirTypeAttrGet(mlirFunctionTypeGet(b.context, count + 1, types, 0, NULL)));
  return true;
}

bool as_entry_make(AsEntryPoint *entry, AsPass *pass, MlirOperation function) {
  if (!as_function_to_calls(pass, function, &entry->collective_count))
    return false;
  MlirContext context = pass->context;
  mlirContextGetOrLoadDialect(context, as_ref("bufferization")); // which loads memref
  AS_EACH_OP(op, mlirOperationGetBlock(function)) {
    if (as_op_is(op, "func.func"))
      as_op_set(op, "sym_visibility", as_string_attribute(context, "private"));
  }
  as_op_set(function, "sym_visibility", AS_NO_ATTRIBUTE);
  as_op_set(function, "sym_name", as_string_attribute(context, AS_ENTRY_NAME));
  as_op_set(function, "llvm.emit_c_interface", mlirUnitAttrGet(context));
  // It is one long run of calls, which is slow to optimise and gains nothing.
  as_op_set(function, "passthrough",
            mlirAttributeParseGet(context, as_ref("[\"noinline\", \"optnone\"]")));

  MlirBlock body = as_op_body(function);
  Rewriter r = {entry, pass, function,
                mlirBlockAddArgument(body, mlirIntegerTypeGet(context, 64),
                                     mlirOperationGetLocation(function))};
  return rewrite_signature(&r);
}
