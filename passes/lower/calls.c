// Each hop, size and offset becomes a call to a small private function on tensors, which passes
// buffers and a site to the runtime. Ops that are alike share that function. A collective has ended
// when its call returns, so waits vanish.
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

typedef struct {
  AsPass *pass;
  AsArena *arena;
  AsText helpers; // in MLIR's syntax
  AsMap callees;  // by site and types
  AsMap declared; // functions of the runtime
  AS_LIST(Replacement) replacements;
  int collective_count;
} Converter;

static void declare(Converter *c, const char *name, const char *type) {
  bool added;
  as_map_insert(&c->declared, c->arena, name, strlen(name), &added);
  if (added)
    as_text_print(&c->helpers, "func.func private @%s%s\n", name, type);
}

// Opens the function that will stand for `op`, with its site in %site. Returns false if one stands
// for such ops already.
static bool begin_helper(Converter *c, MlirOperation op, const AsSite *site) {
  AsArena *arena = c->arena;
  const char *text = as_site_format(site, arena), *kind = as_ref_copy(as_op_name(op), arena);
  const char *operand = mlirOperationGetNumOperands(op)
                            ? as_type_text(mlirValueGetType(mlirOperationGetOperand(op, 0)), arena)
                            : NULL;
  const char *signature =
      as_arena_format(arena, "(%s%s) -> %s", operand ? "%operand: " : "", operand ? operand : "",
                      as_type_text(mlirValueGetType(mlirOperationGetResult(op, 0)), arena));
  const char *key = as_arena_format(arena, "%s %s %s", kind, text, signature);
  bool added;
  AsMapEntry *entry = as_map_insert(&c->callees, arena, key, strlen(key), &added);
  if (added)
    entry->pointer = as_arena_format(arena, "%s.%zu", kind, c->callees.count);
  const char *name = entry->pointer;
  *AS_PUSH(arena, &c->replacements) = (Replacement){op, name};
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

static bool convert_extent(Converter *c, MlirOperation op) {
  AsLayouts *layouts;
  int layout;
  if (!as_dialect_read_extent(&layouts, &layout, op, c->pass->machine, c->pass->diag))
    return false;
  AsHop slice = {.kind = AS_SLICE, .axes = as_mesh_all_axes(&layouts->machine->mesh), .to = layout};
  AsSite site = as_hop_site(&slice, layouts);
  const char *function = as_op_is(op, AS_OP_LOCAL_SIZE) ? AS_CALL_SIZE : AS_CALL_OFFSET;
  declare_extent(c, function);
  if (begin_helper(c, op, &site)) {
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
  AsSite site = as_hop_site(&hop, layouts);
  c->collective_count += hop.kind < AS_COLLECTIVE_COUNT;
  if (begin_helper(c, op, &site))
    write_hop(c, from, to,
              as_arena_format(c->arena, AS_CALL_HOP "%s",
                              mlirTypeIsAIndex(element) ? "index" : dtype->name));
  return true;
}

static bool convert_op(MlirOperation op, void *converter) {
  Converter *c = converter;
  if (as_op_has(op, AS_ATTR_LOOP))
    return as_diag_error(c->pass->diag, as_op_place(op, c->arena),
                         "native code cannot run a loop over microbatches");
  if (as_op_is_lowered(op))
    return as_diag_error(c->pass->diag, as_op_place(op, c->arena),
                         "a launch has no form in calls, so leave out --autoshard-lower");
  if (as_op_is(op, AS_OP_LOCAL_SIZE) || as_op_is(op, AS_OP_LOCAL_OFFSET))
    return convert_extent(c, op);
  if (as_op_is(op, AS_OP_WAIT) || as_op_is(op, AS_OP_RESHARD))
    *AS_PUSH(c->arena, &c->replacements) = (Replacement){op};
  return as_dialect_hop_kind(op) == AS_NONE || convert_hop(c, op);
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

static bool finish(Converter *c, bool ok) {
  ok = ok && add_helpers(c);
  for (int i = 0; ok && i < c->replacements.count; i++)
    replace(c, c->replacements.items[i]);
  as_text_release(&c->helpers);
  return ok;
}

bool as_function_to_calls(AsPass *pass, MlirOperation function, int *collective_count) {
  Converter c = {pass, &pass->arena};
  bool ok = finish(&c, as_block_visit(as_op_body(function), convert_op, &c));
  *collective_count = c.collective_count;
  return ok;
}

bool as_pass_to_calls(AsPass *pass) {
  Converter c = {pass, &pass->arena};
  bool ok = as_module_check_fixed(pass->module, "autoshard-to-calls", pass->diag);
  AS_EACH_OP(function, as_op_body(pass->module)) {
    AsRankProgram checked;
    if (ok && as_op_is_function(function))
      ok = as_rank_program_read(&checked, pass, function) &&
           as_block_visit(as_op_body(function), convert_op, &c);
  }
  if (!finish(&c, ok))
    return false;
  AS_EACH_OP(function, as_op_body(pass->module)) {
    if (as_op_is_function(function))
      as_op_set(function, AS_ATTR_CONVERTED, mlirUnitAttrGet(pass->context));
  }
  return true;
}
