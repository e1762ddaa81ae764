// Inlines calls, so that each use of a function is sharded for its own operands. A function that
// another calls is no model itself. Calls that cannot be inlined stay, and run whole on every rank:
// those to a declaration, to a function of several blocks, or into a recursion.

#include "dialect/linalg/op.h"

enum { MAX_DEPTH = 256, NOT_INLINED = -1 };

typedef AS_LIST(MlirOperation) Ops;

typedef struct {
  MlirOperation op;
  Ops calls;
  bool called, measured, kept;
  double size; // in ops once its calls are inlined, or NOT_INLINED
} Function;

typedef struct {
  AsArena arena;
  AS_LIST(Function *) functions;
  AsMap by_name;
  // Of the current walk.
  Ops calls;
  double op_count;
  Ops reached;
} Inliner;

static Function *find_function(const Inliner *in, MlirAttribute symbol) {
  MlirStringRef name = mlirSymbolRefAttrGetRootReference(symbol);
  const AsMapEntry *entry = as_map_find(&in->by_name, name.data, name.length);
  return entry ? entry->pointer : NULL;
}

static Function *callee_of(const Inliner *in, MlirOperation call) {
  return find_function(in, as_op_get(call, "callee"));
}

static MlirWalkResult note_call(MlirOperation op, void *inliner) {
  Inliner *in = inliner;
  in->op_count++;
  if (as_op_is(op, "func.call") && callee_of(in, op))
    *AS_PUSH(&in->arena, &in->calls) = op;
  return MlirWalkResultAdvance;
}

static bool is_planned(MlirOperation function) {
  return as_op_has(function, AS_ATTR_COST) || as_op_has(function, AS_ATTR_PER_RANK);
}

// Returns whether there is any call.
static bool read_functions(Inliner *in, MlirOperation module) {
  AS_EACH_OP(op, as_op_body(module)) {
    if (!as_op_is(op, "func.func") || is_planned(op))
      continue;
    Function *function = AS_NEW(&in->arena, Function, 1);
    function->op = op;
    *AS_PUSH(&in->arena, &in->functions) = function;
    MlirStringRef name = mlirStringAttrGetValue(as_op_get(op, "sym_name"));
    as_map_insert(&in->by_name, &in->arena, name.data, name.length, NULL)->pointer = function;
  }
  bool any = false;
  for (int i = 0; i < in->functions.count; i++) {
    Function *function = in->functions.items[i];
    in->calls = (Ops){0};
    in->op_count = 0;
    mlirOperationWalk(function->op, note_call, in, MlirWalkPreOrder);
    function->calls = in->calls;
    function->size = in->op_count;
    for (int c = 0; c < in->calls.count; c++) {
      Function *callee = callee_of(in, in->calls.items[c]);
      callee->called |= callee != function;
      any = true;
    }
  }
  return any;
}

// While a function is being measured it counts as not inlined, and so does whatever calls back.
static double measure(const Inliner *in, Function *function, int depth) {
  if (function->measured)
    return function->size;
  double size = function->size;
  function->measured = true;
  function->size = NOT_INLINED;
  if (depth > MAX_DEPTH || !as_function_is_straight(function->op))
    return NOT_INLINED;
  for (int i = 0; i < function->calls.count; i++) {
    Function *callee = callee_of(in, function->calls.items[i]);
    double more = measure(in, callee, depth + 1);
    if (more == NOT_INLINED && depth > 0 && as_function_is_straight(callee->op))
      return NOT_INLINED;
    size += AS_MAX(more, 0);
  }
  return function->size = size;
}

static void map_value(AsMap *map, AsArena *arena, MlirValue from, MlirValue to) {
  as_map_insert(map, arena, (const void *)&from.ptr, sizeof from, NULL)->pointer = (void *)to.ptr;
}

static void inline_call(Inliner *in, MlirOperation call, MlirBlock body) {
  AsArena arena = {0};
  AsMap copies = {0};
  AsBuilder builder = as_builder_before(call, &arena);
  for (intptr_t i = 0; i < mlirBlockGetNumArguments(body); i++)
    map_value(&copies, &arena, mlirBlockGetArgument(body, i), mlirOperationGetOperand(call, i));
  AS_EACH_OP(op, body) {
    AsValues inputs = as_op_inputs(op, &arena);
    for (int i = 0; i < inputs.count; i++)
      inputs.items[i].ptr =
          as_map_find(&copies, (const void *)&inputs.items[i].ptr, sizeof(MlirValue))->pointer;
    if (op.ptr == mlirBlockGetTerminator(body).ptr) {
      for (int i = 0; i < inputs.count; i++)
        mlirValueReplaceAllUsesOfWith(mlirOperationGetResult(call, i), inputs.items[i]);
      break;
    }
    MlirOperation copy = as_builder_clone(&builder, op, inputs.items);
    mlirOperationSetLocation(
        copy, mlirLocationCallSiteGet(mlirOperationGetLocation(op), builder.location));
    mlirOperationWalk(copy, note_call, in, MlirWalkPreOrder);
    for (intptr_t i = 0; i < mlirOperationGetNumResults(op); i++)
      map_value(&copies, &arena, mlirOperationGetResult(op, i), mlirOperationGetResult(copy, i));
  }
  mlirOperationDestroy(call);
  as_arena_release(&arena);
}

static bool is_model(const Function *function) {
  return !function->called && as_op_is_function(function->op);
}

static bool refuse_recursion(Inliner *in, MlirOperation call, AsDiag *diag) {
  as_diag_error(diag, as_op_place(call, &in->arena),
                "'func.call' calls a function that is the model itself");
  as_diag_hint(diag, "call the recursive function from another, which nothing calls");
  return false;
}

static bool check_models(Inliner *in, AsDiag *diag) {
  MlirOperation cycle = {NULL};
  bool any = false;
  for (int i = 0; i < in->functions.count; i++) {
    Function *function = in->functions.items[i];
    if (function->calls.count > 0 && as_op_is_function(function->op))
      cycle = function->calls.items[0];
    if (!is_model(function))
      continue;
    any = true;
    for (int c = 0; c < function->calls.count; c++)
      if (callee_of(in, function->calls.items[c]) == function)
        return refuse_recursion(in, function->calls.items[c], diag);
    if (measure(in, function, 0) > AS_MAX_OPS)
      return as_diag_error(diag, as_op_place(function->op, &in->arena),
                           "a function has at most %d ops, with its calls inlined", AS_MAX_OPS);
  }
  return any || mlirOperationIsNull(cycle) || refuse_recursion(in, cycle, diag);
}

static void keep_symbols(Inliner *in, MlirAttribute attribute) {
  for (int i = 0; i < as_attribute_count(attribute); i++)
    keep_symbols(in, mlirArrayAttrGetElement(attribute, i));
  Function *function = mlirAttributeIsASymbolRef(attribute) ? find_function(in, attribute) : NULL;
  if (function && !function->kept) {
    function->kept = true;
    *AS_PUSH(&in->arena, &in->reached) = function->op;
  }
}

static MlirWalkResult keep_used(MlirOperation op, void *inliner) {
  for (intptr_t i = 0; i < mlirOperationGetNumAttributes(op); i++)
    keep_symbols(inliner, mlirOperationGetAttribute(op, i).attribute);
  return MlirWalkResultAdvance;
}

// Erases the private functions that only inlined calls used.
static void sweep(Inliner *in, MlirOperation module) {
  for (int i = 0; i < in->functions.count; i++) {
    Function *function = in->functions.items[i];
    MlirAttribute visibility = as_op_get(function->op, "sym_visibility");
    function->kept = !function->called || mlirAttributeIsNull(visibility) ||
                     !as_ref_is(mlirStringAttrGetValue(visibility), "private");
  }
  AS_EACH_OP(op, as_op_body(module)) {
    if (!as_op_is(op, "func.func") || is_planned(op))
      *AS_PUSH(&in->arena, &in->reached) = op;
  }
  for (int i = 0; i < in->functions.count; i++)
    if (in->functions.items[i]->kept)
      *AS_PUSH(&in->arena, &in->reached) = in->functions.items[i]->op;
  for (int i = 0; i < in->reached.count; i++)
    mlirOperationWalk(in->reached.items[i], keep_used, in, MlirWalkPreOrder);

  for (int i = 0; i < in->functions.count; i++) {
    const Function *function = in->functions.items[i];
    if (!function->kept)
      mlirOperationDestroy(function->op);
    else if (function->called && as_op_is_function(function->op))
      as_op_set(function->op, AS_ATTR_CALLEE, mlirUnitAttrGet(mlirOperationGetContext(module)));
  }
}

static void inline_all(Inliner *in, const Function *model) {
  in->calls = model->calls; // which grows by the calls that are copied in
  for (int i = 0; i < in->calls.count; i++) {
    MlirOperation call = in->calls.items[i];
    const Function *callee = callee_of(in, call);
    if (callee->measured && callee->size != NOT_INLINED && !as_op_has(call, AS_ATTR_PLACEMENT))
      inline_call(in, call, as_op_body(callee->op));
  }
}

bool as_linalg_inline_calls(MlirOperation module, AsDiag *diag) {
  Inliner in = {0};
  bool any = read_functions(&in, module);
  bool ok = !any || check_models(&in, diag);
  for (int i = 0; any && ok && i < in.functions.count; i++)
    if (is_model(in.functions.items[i]))
      inline_all(&in, in.functions.items[i]);
  if (any && ok)
    sweep(&in, module);
  as_arena_release(&in.arena);
  return ok;
}
