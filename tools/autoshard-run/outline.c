#include "tools/autoshard-run/outline.h"

#include "dialect/autoshard/dialect.h"

typedef struct {
  MlirOperation module;
  AsArena arena;
  AS_LIST(MlirOperation) ops;
  AsMap names; // of kernels, by their text
} Outliner;

static MlirWalkResult note_op(MlirOperation op, void *outliner) {
  Outliner *o = outliner;
  if (!as_ref_starts(as_op_name(op), "linalg.") || mlirOperationGetNumResults(op) > 0)
    return MlirWalkResultAdvance;
  *AS_PUSH(&o->arena, &o->ops) = op;
  return MlirWalkResultSkip;
}

// A function with no name yet, that runs a copy of the op.
static MlirOperation make_kernel(MlirOperation op, const AsValues *inputs, AsArena *arena) {
  MlirContext context = mlirOperationGetContext(op);
  AsBuilder builder = {context, mlirBlockCreate(0, NULL, NULL), mlirOperationGetLocation(op),
                       arena};
  MlirType *types = AS_NEW(arena, MlirType, inputs->count);
  MlirValue *arguments = AS_NEW(arena, MlirValue, inputs->count);
  for (int i = 0; i < inputs->count; i++) {
    types[i] = mlirValueGetType(inputs->items[i]);
    arguments[i] = mlirBlockAddArgument(builder.block, types[i], builder.location);
  }
  as_op_set(as_builder_clone(&builder, op, arguments), AS_ATTR_SECONDS, AS_NO_ATTRIBUTE);
  as_builder_add(&builder, "func.return", 0, NULL, 0, NULL, 0, NULL);

  MlirOperation kernel = as_function_create(
      "", mlirFunctionTypeGet(context, inputs->count, types, 0, NULL), builder.location);
  mlirRegionAppendOwnedBlock(mlirOperationGetRegion(kernel, 0), builder.block);
  as_op_set(kernel, "passthrough", mlirAttributeParseGet(context, as_ref("[\"noinline\"]")));
  as_op_set(kernel, "llvm.linkage",
            mlirAttributeParseGet(context, as_ref("#llvm.linkage<internal>")));
  return kernel;
}

static const char *add_kernel(Outliner *o, MlirOperation kernel) {
  AsText text = {0};
  mlirOperationPrint(kernel, as_ref_append, &text);
  AsMapEntry *entry = as_map_insert(&o->names, &o->arena, text.data, text.length, NULL);
  as_text_release(&text);
  if (entry->pointer) {
    mlirOperationDestroy(kernel);
    return entry->pointer;
  }
  entry->pointer = as_arena_format(&o->arena, "autoshard.kernel.%zu", o->names.count);
  as_op_set(kernel, "sym_name",
            as_string_attribute(mlirOperationGetContext(kernel), entry->pointer));
  mlirBlockAppendOwnedOperation(as_op_body(o->module), kernel);
  return entry->pointer;
}

void as_outline_kernels(MlirOperation module) {
  Outliner o = {module};
  mlirOperationWalk(module, note_op, &o, MlirWalkPreOrder);
  for (int i = 0; i < o.ops.count; i++) {
    MlirOperation op = o.ops.items[i];
    AsValues inputs = as_op_inputs(op, &o.arena);
    AsBuilder builder = as_builder_before(op, &o.arena);
    as_builder_call(&builder, add_kernel(&o, make_kernel(op, &inputs, &o.arena)), inputs.count,
                    inputs.items);
    mlirOperationDestroy(op);
  }
  as_arena_release(&o.arena);
}
