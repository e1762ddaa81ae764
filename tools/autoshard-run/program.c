#include "tools/autoshard-run/program.h"

#include "tools/autoshard-run/lower.h"
#include "tools/autoshard-run/world.h"

#include <string.h>

// A memref as MLIR lays it out for C.
typedef struct {
  char *allocated, *data;
  int64_t offset;
  int64_t extents[2 * AS_MAX_DIMS]; // the sizes, then the strides
} Buffer;

static char *contents(const AsNativeProgram *program, const Buffer *buffer, const AsShape *shape,
                      const char *place) {
  if (memcmp(buffer->extents, shape->sizes, shape->rank * sizeof *shape->sizes) != 0) {
    as_diag_error(program->pass->diag, place,
                  "on rank %d, a tensor has other sizes than its placement gives it",
                  program->entry.rank);
    as_world_abort(program->pass->diag);
  }
  return buffer->data + buffer->offset * as_dtypes[shape->dtype].bytes;
}

// An unranked memref is passed as its rank and its address.
static void run_hop(const AsNativeProgram *program, int64_t number, int64_t rank,
                    const Buffer *operand, int64_t same_rank, const Buffer *result) {
  (void)rank;
  (void)same_rank;
  const AsExchange *exchange = &program->entry.exchanges.items[number];
  const char *place = program->entry.places.items[number];
  as_exchange_run(exchange, contents(program, operand, &exchange->from, place),
                  contents(program, result, &exchange->to, place));
}

static void take_result(const AsNativeProgram *program, int64_t number, int64_t rank,
                        const Buffer *result) {
  (void)rank;
  const AsShape *shape = &program->entry.shapes[AS_RESULT][number];
  const char *data = contents(program, result, shape, NULL);
  if (as_shape_bytes(shape) > 0)
    memcpy(program->results[number], data, (size_t)as_shape_bytes(shape));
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
  for (int i = 0; i < entry->host_functions.count; i++) {
    const AsHostFunction *host = &entry->host_functions.items[i];
    mlirExecutionEngineRegisterSymbol(program->engine, as_ref(host->name),
                                      host->takes_result ? (void *)take_result : (void *)run_hop);
  }
  program->function = (void (*)(void **))mlirExecutionEngineLookupPacked(
      program->engine, as_ref("_mlir_ciface_" AS_ENTRY_NAME));
  if (!program->function)
    return as_diag_error(pass->diag, place, "this function calls one that is defined nowhere");

  program->results = AS_NEW(&pass->arena, char *, entry->counts[AS_RESULT]);
  for (int i = 0; i < entry->counts[AS_RESULT]; i++)
    program->results[i] = AS_NEW(&pass->arena, char, as_shape_bytes(&entry->shapes[AS_RESULT][i]));
  return true;
}

void as_native_program_run(AsNativeProgram *program, char *const *arguments) {
  AsArena arena = {0};
  int count = program->entry.counts[AS_ARGUMENT];
  // The packed function takes the address of each parameter, and each parameter is an address.
  void **parameters = AS_NEW(&arena, void *, count + 1);
  void **addresses = AS_NEW(&arena, void *, count + 1);
  for (int i = 0; i < count; i++) {
    const AsShape *shape = &program->entry.shapes[AS_ARGUMENT][i];
    Buffer *buffer = parameters[i] = AS_NEW(&arena, Buffer, 1);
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
