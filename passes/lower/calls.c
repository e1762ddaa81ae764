// Each hop, size and offset becomes a call to a small private function on tensors, which passes
// buffers and a site to the runtime. Ops that are alike share that function. A collective has ended
// when its call returns, so waits vanish.
//
// Where sizes vary, a function takes each as one more argument. It first hands them to the runtime,
// which checks them against its conditions and its other arguments.
//
// On failure the module is unchanged.

#include "passes/lower/calls.h"

#include "dialect/autoshard/flow.h"
#include "passes/analysis/launches.h"
#include "passes/analysis/rank_program.h"

typedef struct {
  MlirOperation op;
  const char *callee; // NULL if the op gives way to its operand
} Replacement;

// A call that a function starts with.
typedef struct {
  MlirOperation function;
  const char *callee;
  int argument; // that it passes, or AS_NONE
} Opening;

typedef struct {
  AsPass *pass;
  AsArena *arena;
  AsText helpers; // in MLIR's syntax
  AsMap callees;  // by site and types
  AsMap declared; // functions of the runtime
  AS_LIST(Replacement) replacements;
  AS_LIST(Opening) openings;
  AS_LIST(MlirOperation) varying; // functions
  AS_LIST(MlirOperation) slices;  // to copy
  int collective_count;
} Converter;

static void declare(Converter *c, const char *name, const char *type) {
  bool added;
  as_map_insert(&c->declared, c->arena, name, strlen(name), &added);
  if (added)
    as_text_print(&c->helpers, "func.func private @%s%s\n", name, type);
}

// Opens a function with `text` in %site, and gives its name. Returns false if it exists already.
static bool begin_function(Converter *c, const char *kind, const char *text, const char *signature,
                           const char **callee) {
  AsArena *arena = c->arena;
  const char *key = as_arena_format(arena, "%s %s %s", kind, text, signature);
  bool added;
  AsMapEntry *entry = as_map_insert(&c->callees, arena, key, strlen(key), &added);
  if (added)
    entry->pointer = as_arena_format(arena, "%s.%zu", kind, c->callees.count);
  const char *name = *callee = entry->pointer;
  if (!added)
    return false;

  const char *type = as_arena_format(arena, "memref<%zuxi8>", strlen(text) + 1);
  as_text_print(&c->helpers, "memref.global \"private\" constant @%s.site : %s = dense<[", name,
                type);
  for (; *text; text++)
    as_text_print(&c->helpers, "%d, ", *text);
  as_text_print(&c->helpers,
                "0]>\n"
                "func.func private @%s%s attributes {" AS_ATTR_CALLEE "} {\n"
                "%%text = memref.get_global @%s.site : %s\n"
                "%%site = memref.cast %%text : %s to memref<*xi8>\n",
                name, signature, name, type, type);
  return true;
}

// The same for the function that will stand for `op`.
static bool begin_helper(Converter *c, MlirOperation op, const char *text) {
  AsArena *arena = c->arena;
  const char *operand = mlirOperationGetNumOperands(op)
                            ? as_type_text(mlirValueGetType(mlirOperationGetOperand(op, 0)), arena)
                            : NULL;
  const char *signature =
      as_arena_format(arena, "(%s%s) -> %s", operand ? "%operand: " : "", operand ? operand : "",
                      as_type_text(mlirValueGetType(mlirOperationGetResult(op, 0)), arena));
  Replacement *replacement = AS_PUSH(arena, &c->replacements);
  replacement->op = op;
  return begin_function(c, as_ref_copy(as_op_name(op), arena), text, signature,
                        &replacement->callee);
}

// Defines %extentDIM, of type index.
static void write_extent(Converter *c, const char *function, int dim) {
  as_text_print(&c->helpers,
                "%%dim%d = arith.constant %d : i64\n"
                "%%wide%d = func.call @%s(%%site, %%dim%d) : (memref<*xi8>, i64) -> i64\n"
                "%%extent%d = arith.index_cast %%wide%d : i64 to index\n",
                dim, dim, dim, function, dim, dim, dim);
}

static void declare_extent(Converter *c, const char *function) {
  declare(c, function, "(memref<*xi8>, i64) -> i64");
}

AsSite as_hop_site(const AsHop *hop, const AsLayouts *layouts) {
  return (AsSite){layouts->machine->mesh,
                  hop->kind,
                  hop->axes,
                  layouts->shape,
                  as_layouts_get(layouts, hop->from)->placement,
                  as_layouts_get(layouts, hop->to)->placement};
}

static const char *site_text(const Converter *c, const AsHop *hop, const AsLayouts *layouts) {
  AsSite site = as_hop_site(hop, layouts);
  return as_site_format(&site, &layouts->machine->sizes, c->arena);
}

// A site whose result is this rank's part of a tensor.
static const char *part_text(const Converter *c, const AsLayouts *layouts, int layout) {
  AsHop slice = {.kind = AS_SLICE, .axes = as_mesh_all_axes(&layouts->machine->mesh), .to = layout};
  return site_text(c, &slice, layouts);
}

static bool convert_size(Converter *c, MlirOperation op) {
  const char *formula = as_attribute_formula(as_op_get(op, "value"), c->arena);
  if (!formula || c->pass->machine->sizes.example.count == 0)
    return as_diag_error(c->pass->diag, as_op_place(op, c->arena),
                         "'value' must be a formula of " AS_ATTR_SIZES);
  declare(c, AS_CALL_EVALUATE, "(memref<*xi8>) -> i64");
  if (begin_helper(c, op, formula))
    as_text_put(&c->helpers,
                "%wide = func.call @" AS_CALL_EVALUATE "(%site) : (memref<*xi8>) -> i64\n"
                "%size = arith.index_cast %wide : i64 to index\n"
                "return %size : index\n}\n");
  return true;
}

static bool convert_extent(Converter *c, MlirOperation op) {
  AsLayouts *layouts;
  int layout;
  if (!as_dialect_read_extent(&layouts, &layout, op, c->pass->machine, c->pass->diag))
    return false;
  const char *function = as_op_is(op, AS_OP_LOCAL_SIZE) ? AS_CALL_SIZE : AS_CALL_OFFSET;
  declare_extent(c, function);
  if (begin_helper(c, op, part_text(c, layouts, layout))) {
    write_extent(c, function, 0);
    as_text_put(&c->helpers, "return %extent0 : index\n}\n");
  }
  return true;
}

// The runtime checks the sizes, which may depend on the rank.
static bool fits(MlirType type, MlirType element, const AsShape *whole) {
  AsDtype dtype;
  return mlirTypeIsARankedTensor(type) && mlirShapedTypeGetRank(type) == whole->rank &&
         mlirTypeEqual(mlirShapedTypeGetElementType(type), element) &&
         mlirAttributeIsNull(mlirRankedTensorTypeGetEncoding(type)) &&
         as_type_dtype(element, &dtype) && dtype == whole->dtype;
}

static const char *buffer_text(MlirType tensor, AsArena *arena) {
  return as_arena_format(arena, "memref%s", as_type_text(tensor, arena) + strlen("tensor"));
}

static void write_hop(Converter *c, MlirType from, MlirType to, const char *function) {
  AsArena *arena = c->arena;
  const char *sizes = "", *in = buffer_text(from, arena), *out = buffer_text(to, arena);
  const char *any =
      as_arena_format(arena, "memref<*x%s>", as_type_text(mlirShapedTypeGetElementType(to), arena));
  const char *type = as_arena_format(arena, "(memref<*xi8>, %s, %s) -> ()", any, any);
  for (int dim = 0; dim < mlirShapedTypeGetRank(to); dim++)
    if (mlirShapedTypeIsDynamicDim(to, dim)) {
      write_extent(c, AS_CALL_SIZE, dim);
      sizes = as_arena_format(arena, "%s%s%%extent%d", sizes, *sizes ? ", " : "", dim);
    }
  as_text_print(&c->helpers,
                "%%in = bufferization.to_buffer %%operand read_only : %s to %s\n"
                "%%out = memref.alloc(%s) : %s\n"
                "%%any_in = memref.cast %%in : %s to %s\n"
                "%%any_out = memref.cast %%out : %s to %s\n"
                "func.call @%s(%%site, %%any_in, %%any_out) : %s\n"
                "%%result = bufferization.to_tensor %%out restrict writable : %s to %s\n"
                "return %%result : %s\n}\n",
                as_type_text(from, arena), in, sizes, out, in, any, out, any, function, type, out,
                as_type_text(to, arena), as_type_text(to, arena));
  declare(c, function, type);
  if (*sizes)
    declare_extent(c, AS_CALL_SIZE);
}

static bool convert_hop(Converter *c, MlirOperation op) {
  AsHop hop;
  AsLayouts *layouts;
  if (!as_dialect_read_hop(&hop, &layouts, op, c->pass->machine, c->pass->diag))
    return false;
  MlirType from = mlirValueGetType(mlirOperationGetOperand(op, 0));
  MlirType to = mlirValueGetType(mlirOperationGetResult(op, 0));
  MlirType element = mlirShapedTypeGetElementType(to);
  const AsDtypeInfo *dtype = &as_dtypes[layouts->shape.dtype];
  if (!fits(from, element, &layouts->shape) || !fits(to, element, &layouts->shape))
    return as_diag_error(c->pass->diag, as_op_place(op, c->arena),
                         "the operand and the result must have the element type and the "
                         "dimensions of 'whole'");
  if (dtype->is_float && dtype->bytes == 1)
    return as_diag_error(c->pass->diag, as_op_place(op, c->arena),
                         "the runtime library has no 8-bit floats");
  c->collective_count += hop.kind < AS_COLLECTIVE_COUNT;
  if (begin_helper(c, op, site_text(c, &hop, layouts)))
    write_hop(c, from, to,
              as_arena_format(c->arena, AS_CALL_HOP "%s",
                              mlirTypeIsAIndex(element) ? "index" : dtype->name));
  return true;
}

// Bufferization takes a view for contiguous if the strides of a contiguous one would be dynamic
// too.
static bool may_pass_for_contiguous(MlirOperation op) {
  if (!as_op_is(op, "tensor.extract_slice"))
    return false;
  MlirType type = mlirValueGetType(mlirOperationGetResult(op, 0));
  bool has_dynamic_stride = false;
  for (intptr_t dim = 1; dim < mlirShapedTypeGetRank(type); dim++)
    has_dynamic_stride |= mlirShapedTypeIsDynamicDim(type, dim);
  return has_dynamic_stride;
}

static void copy_slice(Converter *c, MlirOperation slice) {
  MlirValue view = mlirOperationGetResult(slice, 0);
  AsBuilder builder = as_builder_before(mlirOperationGetNextInBlock(slice), c->arena);
  mlirContextGetOrLoadDialect(builder.context, as_ref("bufferization"));
  MlirType type = mlirValueGetType(view);
  MlirNamedAttribute segments =
      as_named(builder.context, "operandSegmentSizes",
               mlirDenseI32ArrayGet(builder.context, 3, (int32_t[]){0, 1, 0}));
  MlirOperation copy =
      as_builder_add(&builder, "bufferization.alloc_tensor", 1, &view, 1, &type, 1, &segments);
  mlirValueReplaceAllUsesExcept(view, mlirOperationGetResult(copy, 0), 1, &copy);
}

static bool convert_op(MlirOperation op, void *converter) {
  Converter *c = converter;
  if (may_pass_for_contiguous(op))
    *AS_PUSH(c->arena, &c->slices) = op;
  if (as_op_has(op, AS_ATTR_STAGE))
    return as_diag_error(c->pass->diag, as_op_place(op, c->arena),
                         "native code cannot run a pipeline");
  if (as_op_has(op, AS_ATTR_LOOP))
    return as_diag_error(c->pass->diag, as_op_place(op, c->arena),
                         "native code cannot run a loop over microbatches");
  if (as_op_is_lowered(op))
    return as_diag_error(c->pass->diag, as_op_place(op, c->arena),
                         "a launch has no form in calls, so leave out --autoshard-lower");
  if (as_op_is(op, AS_OP_LOCAL_SIZE) || as_op_is(op, AS_OP_LOCAL_OFFSET))
    return convert_extent(c, op);
  if (as_op_is(op, AS_OP_SIZE))
    return convert_size(c, op);
  if (as_op_is(op, AS_OP_WAIT) || as_op_is(op, AS_OP_RESHARD))
    *AS_PUSH(c->arena, &c->replacements) = (Replacement){op};
  return as_dialect_hop_kind(op) == AS_NONE || convert_hop(c, op);
}

static bool begin_opening(Converter *c, Opening opening, const char *kind, const char *text,
                          const char *type) {
  const char *signature = type ? as_arena_format(c->arena, "(%%operand: %s)", type) : "()";
  bool is_new = begin_function(c, kind, text, signature, &opening.callee);
  *AS_PUSH(c->arena, &c->openings) = opening;
  return is_new;
}

static void check_argument(Converter *c, MlirOperation function, int index, const AsSlot *slot) {
  MlirValue argument = mlirBlockGetArgument(as_op_body(function), index);
  const char *type = as_type_text(mlirValueGetType(argument), c->arena);
  if (!as_sizes_vary_in(&c->pass->machine->sizes, &slot->layouts->shape) ||
      !begin_opening(c, (Opening){function, .argument = index}, AS_PREFIX "check_argument",
                     part_text(c, slot->layouts, slot->layout), type))
    return;
  for (int dim = 0; dim < AS_MIN(as_value_rank(argument), slot->layouts->shape.rank); dim++)
    as_text_print(&c->helpers,
                  "%%dim%d = arith.constant %d : index\n"
                  "%%size%d = tensor.dim %%operand, %%dim%d : %s\n"
                  "%%wide_dim%d = arith.index_cast %%dim%d : index to i64\n"
                  "%%wide%d = arith.index_cast %%size%d : index to i64\n"
                  "func.call @" AS_CALL_CHECK_SIZE
                  "(%%site, %%wide_dim%d, %%wide%d) : (memref<*xi8>, i64, i64) -> ()\n",
                  dim, dim, dim, dim, type, dim, dim, dim, dim, dim, dim);
  as_text_put(&c->helpers, "return\n}\n");
  declare(c, AS_CALL_CHECK_SIZE, "(memref<*xi8>, i64, i64)");
}

static bool convert_signature(Converter *c, MlirOperation function) {
  const AsSizes *sizes = &c->pass->machine->sizes;
  AsSignature signature;
  if (sizes->example.count == 0 || !as_op_has(function, AS_ATTR_PER_RANK))
    return true;
  if (!as_signature_read(&signature, c->pass, function))
    return false;
  *AS_PUSH(c->arena, &c->varying) = function;
  int count = signature.counts[AS_ARGUMENT];
  declare(c, AS_CALL_SET_SIZE, "(memref<*xi8>, i64)");
  for (int i = 0; i < sizes->example.count; i++)
    if (begin_opening(c, (Opening){function, .argument = count + i}, AS_PREFIX "set_size",
                      sizes->example.items[i].name, "index"))
      as_text_put(&c->helpers,
                  "%wide = arith.index_cast %operand : index to i64\n"
                  "func.call @" AS_CALL_SET_SIZE "(%site, %wide) : (memref<*xi8>, i64) -> ()\n"
                  "return\n}\n");
  AsConditions conditions = as_function_conditions(function, sizes);
  declare(c, AS_CALL_CHECK, "(memref<*xi8>)");
  for (int i = 0; i < conditions.count; i++)
    if (begin_opening(c, (Opening){function, .argument = AS_NONE}, AS_PREFIX "check",
                      conditions.items[i], NULL))
      as_text_put(&c->helpers, "func.call @" AS_CALL_CHECK "(%site) : (memref<*xi8>) -> ()\n"
                               "return\n}\n");
  for (int i = 0; i < count; i++)
    check_argument(c, function, i, &signature.slots[AS_ARGUMENT][i]);
  return true;
}

static bool convert_function(Converter *c, MlirOperation function) {
  return convert_signature(c, function) && as_block_visit(as_op_body(function), convert_op, c);
}

static bool add_helpers(Converter *c) {
  if (!c->helpers.data)
    return true;
  MlirOperation module = c->pass->module;
  MlirOperation parsed = mlirOperationCreateParse(
      c->pass->context, as_ref(as_arena_format(c->arena, "module {\n%s}", c->helpers.data)),
      as_ref("<autoshard-to-calls>"));
  if (mlirOperationIsNull(parsed))
    return as_diag_error(c->pass->diag, as_op_place(module, c->arena),
                         "calls need the arith, memref and bufferization dialects");
  for (MlirOperation op;
       !mlirOperationIsNull(op = mlirBlockGetFirstOperation(as_op_body(parsed)));) {
    mlirOperationRemoveFromParent(op);
    mlirBlockAppendOwnedOperation(as_op_body(module), op);
  }
  mlirOperationDestroy(parsed);
  return true;
}

static void replace(Converter *c, Replacement replacement) {
  MlirOperation op = replacement.op;
  int count = (int)mlirOperationGetNumOperands(op);
  MlirValue value = count ? mlirOperationGetOperand(op, 0) : (MlirValue){NULL};
  if (replacement.callee) {
    AsBuilder builder = as_builder_before(op, c->arena);
    MlirType type = mlirValueGetType(mlirOperationGetResult(op, 0));
    MlirNamedAttribute callee =
        as_named(builder.context, "callee",
                 mlirFlatSymbolRefAttrGet(builder.context, as_ref(replacement.callee)));
    value = mlirOperationGetResult(
        as_builder_add(&builder, "func.call", count, &value, 1, &type, 1, &callee), 0);
  }
  mlirValueReplaceAllUsesOfWith(mlirOperationGetResult(op, 0), value);
  mlirOperationDestroy(op);
}

static void add_size_arguments(Converter *c, MlirOperation function) {
  const AsSizes *sizes = &c->pass->machine->sizes;
  int count = as_function_count(function, AS_ARGUMENT);
  MlirAttribute *names = AS_NEW(c->arena, MlirAttribute, count + sizes->example.count);
  for (int i = 0; i < sizes->example.count; i++) {
    mlirBlockAddArgument(as_op_body(function), mlirIndexTypeGet(c->pass->context),
                         mlirOperationGetLocation(function));
    names[count + i] = as_string_attribute(c->pass->context, sizes->example.items[i].name);
  }
  as_function_update_type(function);
  as_function_set(function, AS_ARGUMENT, AS_ATTR_SIZE, names);
}

static void add_opening(Converter *c, Opening opening) {
  MlirBlock body = as_op_body(opening.function);
  AsBuilder builder = as_builder_before(mlirBlockGetFirstOperation(body), c->arena);
  bool passes = opening.argument != AS_NONE;
  MlirValue argument = passes ? mlirBlockGetArgument(body, opening.argument) : (MlirValue){NULL};
  as_builder_call(&builder, opening.callee, passes, &argument);
}

static bool finish(Converter *c, bool ok) {
  ok = ok && add_helpers(c);
  for (int i = 0; ok && i < c->varying.count; i++)
    add_size_arguments(c, c->varying.items[i]);
  for (int i = c->openings.count - 1; ok && i >= 0; i--)
    add_opening(c, c->openings.items[i]);
  for (int i = 0; ok && i < c->replacements.count; i++)
    replace(c, c->replacements.items[i]);
  for (int i = 0; ok && i < c->slices.count; i++)
    copy_slice(c, c->slices.items[i]);
  as_text_release(&c->helpers);
  return ok;
}

bool as_function_to_calls(AsPass *pass, MlirOperation function, int *collective_count) {
  Converter c = {pass, &pass->arena};
  bool ok = finish(&c, convert_function(&c, function));
  *collective_count = c.collective_count;
  return ok;
}

bool as_pass_to_calls(AsPass *pass) {
  Converter c = {pass, &pass->arena};
  bool ok = true;
  AS_EACH_OP(function, as_op_body(pass->module)) {
    AsRankProgram checked;
    if (ok && as_op_is_function(function))
      ok = as_rank_program_read(&checked, pass, function) && convert_function(&c, function);
  }
  if (!finish(&c, ok))
    return false;
  AS_EACH_OP(function, as_op_body(pass->module)) {
    if (as_op_is_function(function))
      as_op_set(function, AS_ATTR_CONVERTED, mlirUnitAttrGet(pass->context));
  }
  return true;
}
