#include "tools/autoshard-run/entry.h"

#include "dialect/autoshard/flow.h"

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
  return as_builder_value(b, "tensor.cast", 1, &tensor, type);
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

static void declare(Rewriter *r, AsHostFunction host, int count, const MlirType *types) {
  *AS_PUSH(&r->pass->arena, &r->entry->host_functions) = host;
  MlirType type = mlirFunctionTypeGet(r->pass->context, count, types, 0, NULL);
  mlirBlockInsertOwnedOperationBefore(
      mlirOperationGetBlock(r->function), r->function,
      as_function_create(host.name, type, mlirOperationGetLocation(r->function)));
}

// `output` is null for a result.
static void call_host(Rewriter *r, AsBuilder *b, int number, MlirValue input, MlirValue output) {
  bool takes_result = mlirValueIsNull(output);
  MlirType integer = mlirValueGetType(r->host), element = element_of(mlirValueGetType(input));
  MlirType unranked = mlirUnrankedMemRefTypeGet(element, AS_NO_ATTRIBUTE);
  MlirType types[] = {integer, integer, unranked, unranked};
  MlirValue operands[] = {r->host, add_integer(b, integer, number), input, output};
  int count = takes_result ? 3 : 4;
  for (int i = 2; i < count; i++)
    operands[i] = as_builder_value(b, "memref.cast", 1, &operands[i], unranked);

  const char *name = as_arena_format(b->arena, "autoshard.%s.%s", takes_result ? "result" : "hop",
                                     as_type_text(element, b->arena));
  bool added;
  as_map_insert(&r->declared, b->arena, name, as_ref(name).length, &added);
  if (added)
    declare(r, (AsHostFunction){name, takes_result}, count, types);
  as_builder_call(b, name, count, operands);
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

static bool rewrite_hop(Rewriter *r, AsBuilder *b, MlirOperation op, MlirValue *replacement) {
  AsHop hop;
  AsLayouts *layouts;
  if (!as_dialect_read_hop(&hop, &layouts, op, r->pass->machine, r->pass->diag))
    return false;
  AsExchange *exchange = AS_PUSH(b->arena, &r->entry->exchanges);
  *exchange = as_exchange_plan(&hop, layouts, r->entry->rank, b->arena);
  *AS_PUSH(b->arena, &r->entry->places) = as_op_place(op, b->arena);
  MlirValue operand = mlirOperationGetOperand(op, 0), result = mlirOperationGetResult(op, 0);
  if (!check_type(r, operand, &exchange->from, op) || !check_type(r, result, &exchange->to, op))
    return false;
  MlirValue buffer = allocate(b, mlirValueGetType(result), &exchange->to);
  call_host(r, b, r->entry->exchanges.count - 1, to_buffer(b, operand), buffer);
  *replacement = from_buffer(b, buffer, &exchange->to, mlirValueGetType(result));
  return true;
}

static bool rewrite_extent(Rewriter *r, AsBuilder *b, MlirOperation op, MlirValue *replacement) {
  AsLayouts *layouts;
  int layout, coordinates[AS_MAX_AXES];
  const AsMesh *mesh = &r->pass->machine->mesh;
  if (!as_dialect_read_extent(&layouts, &layout, op, r->pass->machine, r->pass->diag))
    return false;
  as_mesh_coordinates(mesh, r->entry->rank, coordinates);
  AsRange range = as_placement_range(&as_layouts_get(layouts, layout)->placement, mesh, 0,
                                     layouts->shape.sizes[0], coordinates);
  *replacement = add_integer(b, mlirIndexTypeGet(b->context),
                             as_op_is(op, AS_OP_LOCAL_SIZE) ? range.size : range.offset);
  return true;
}

// A collective has ended by the time that its call returns, so a wait has nothing to do.
static bool rewrite_op(MlirOperation op, void *rewriter) {
  Rewriter *r = rewriter;
  AsBuilder b = as_builder_before(op, &r->pass->arena);
  MlirValue replacement = {NULL};
  bool ok = true;
  if (as_op_is(op, AS_OP_WAIT) || as_op_is(op, AS_OP_RESHARD))
    replacement = mlirOperationGetOperand(op, 0);
  else if (as_op_is(op, AS_OP_LOCAL_SIZE) || as_op_is(op, AS_OP_LOCAL_OFFSET))
    ok = rewrite_extent(r, &b, op, &replacement);
  else if (as_dialect_hop_kind(op) >= 0)
    ok = rewrite_hop(r, &b, op, &replacement);
  if (!mlirValueIsNull(replacement)) {
    mlirValueReplaceAllUsesOfWith(mlirOperationGetResult(op, 0), replacement);
    mlirOperationDestroy(op);
  }
  return ok;
}

static bool rewrite_signature(Rewriter *r) {
  MlirBlock body = as_op_body(r->function);
  const AsEntryPoint *entry = r->entry;
  AsBuilder b = as_builder_before(mlirBlockGetFirstOperation(body), &r->pass->arena);
  int count = entry->counts[AS_ARGUMENT];
  MlirType *types = AS_NEW(b.arena, MlirType, count + 1);
  for (int i = 0; i < count; i++) {
    const AsShape *shape = &entry->shapes[AS_ARGUMENT][i];
    MlirValue old = mlirBlockGetArgument(body, i);
    if (!check_type(r, old, shape, r->function))
      return false;
    types[i] = buffer_type(mlirValueGetType(old), shape);
    MlirValue buffer = mlirBlockInsertArgument(body, i, types[i], mlirValueGetLocation(old));
    mlirValueReplaceAllUsesOfWith(old, from_buffer(&b, buffer, shape, mlirValueGetType(old)));
    mlirBlockEraseArgument(body, i + 1);
  }
  types[count] = mlirValueGetType(r->host);

  MlirOperation terminator = mlirBlockGetTerminator(body);
  b = as_builder_before(terminator, b.arena);
  for (int i = 0; i < entry->counts[AS_RESULT]; i++) {
    MlirValue value = mlirOperationGetOperand(terminator, i);
    if (!check_type(r, value, &entry->shapes[AS_RESULT][i], terminator))
      return false;
    call_host(r, &b, i, to_buffer(&b, value), (MlirValue){NULL});
  }
  mlirOperationSetOperands(terminator, 0, NULL);
  as_op_set(r->function, "arg_attrs", AS_NO_ATTRIBUTE);
  as_op_set(r->function, "res_attrs", AS_NO_ATTRIBUTE);
  as_op_set(r->function, "function_type",
            mlirTypeAttrGet(mlirFunctionTypeGet(b.context, count + 1, types, 0, NULL)));
  return true;
}

bool as_entry_make(AsEntryPoint *entry, AsPass *pass, MlirOperation function) {
  AS_EACH_OP(op, as_op_body(function)) {
    if (as_op_has(op, AS_ATTR_LOOP))
      return as_diag_error(pass->diag, as_op_place(op, &pass->arena),
                           "autoshard-run cannot run a loop over microbatches");
  }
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
  return as_block_visit(body, rewrite_op, &r) && rewrite_signature(&r);
}
