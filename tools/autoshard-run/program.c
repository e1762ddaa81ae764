#include "tools/autoshard-run/program.h"

#include "tools/autoshard-run/lower.h"
#include "tools/autoshard-run/runtime/calls.h"

#include <string.h>

static void take_result(const AsNativeProgram *program, int64_t number, int64_t rank,
                        const AsMemref *result) {
  const AsShape *shape = &program->entry.shapes[AS_RESULT][number];
  const char *data = as_memref_contents(rank, result, shape);
  if (as_shape_bytes(shape) > 0)
    memcpy(program->results[number], data, (size_t)as_shape_bytes(shape));
}

static void link_host(const AsNativeProgram *program) {
  MlirExecutionEngine engine = program->engine;
  for (int i = 0; i < program->entry.host_functions.count; i++)
    mlirExecutionEngineRegisterSymbol(engine, as_ref(program->entry.host_functions.items[i]),
                                      (void *)take_result);
  for (int dtype = 0; dtype <= AS_DTYPE_COUNT; dtype++) {
    const char *name = as_arena_format(&program->pass->arena, AS_CALL_HOP "%s",
                                       dtype < AS_DTYPE_COUNT ? as_dtypes[dtype].name : "index");
    mlirExecutionEngineRegisterSymbol(engine, as_ref(name), (void *)as_runtime_hop);
  }
  const struct {
    const char *name;
    void *function;
  } calls[] = {
      {AS_CALL_SIZE, (void *)autoshard_local_size},
      {AS_CALL_OFFSET, (void *)autoshard_local_offset},
      {AS_CALL_SET_SIZE, (void *)autoshard_set_size},
      {AS_CALL_EVALUATE, (void *)autoshard_evaluate},
      {AS_CALL_CHECK, (void *)autoshard_check},
      {AS_CALL_CHECK_SIZE, (void *)autoshard_check_size},
  };
  for (int i = 0; i < AS_COUNT(calls); i++)
    mlirExecutionEngineRegisterSymbol(engine, as_ref(calls[i].name), calls[i].function);
}

bool as_native_program_compile(AsNativeProgram *program, MlirOperation function, int opt_level) {
  AsPass *pass = program->pass;
  AsEntryPoint *entry = &program->entry;
  MlirOperation module = mlirOperationGetParentOperation(function);
  const char *place = as_op_place(function, &pass->arena);
  if (!as_entry_make(entry, pass, function))
    return false;
  if (!as_lower_to_llvm(module, opt_level > 0, pass->diag))
    return as_diag_error(pass->diag, place, "cannot lower this function to native code");

  MlirStringRef support = as_ref(AUTOSHARD_RUNNER_UTILS);
  program->engine = mlirExecutionEngineCreate(mlirModuleFromOperation(module), opt_level, 1,
                                              &support, false, true);
  if (mlirExecutionEngineIsNull(program->engine))
    return as_diag_error(pass->diag, place, "LLVM cannot compile this function");
  link_host(program);
  program->function = (void (*)(void **))mlirExecutionEngineLookupPacked(
      program->engine, as_ref("_mlir_ciface_" AS_ENTRY_NAME));
  return program->function ||
         as_diag_error(pass->diag, place, "this function calls one that is defined nowhere");
}

void as_native_program_run(AsNativeProgram *program, char *const *arguments) {
  AsArena arena = {0};
  int count = program->entry.counts[AS_ARGUMENT];
  // The packed function takes the address of each parameter, and each parameter is an address.
  void **parameters = AS_NEW(&arena, void *, count + 1);
  void **addresses = AS_NEW(&arena, void *, count + 1);
  for (int i = 0; i < count; i++) {
    const AsShape *shape = &program->entry.shapes[AS_ARGUMENT][i];
    AsMemref *buffer = parameters[i] = AS_NEW(&arena, AsMemref, 1);
    buffer->allocated = buffer->data = arguments[i];
    int64_t stride = 1;
    for (int dim = shape->rank - 1; dim >= 0; stride *= shape->sizes[dim--]) {
      buffer->extents[dim] = shape->sizes[dim];
      buffer->extents[shape->rank + dim] = stride;
    }
  }
  parameters[count] = program;
  for (int i = 0; i <= count; i++)
    addresses[i] = (void *)&parameters[i];
  program->function(addresses);
  as_arena_release(&arena);
}

void as_native_program_release(AsNativeProgram *program) {
  if (!mlirExecutionEngineIsNull(program->engine))
    mlirExecutionEngineDestroy(program->engine);
}
