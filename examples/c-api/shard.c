// Runs autoshard between two upstream passes, and prints the plan.
//
// Usage: shard MODEL.mlir OPTION=VALUE...

#include <autoshard/autoshard.h>
#include <mlir-c/Transforms.h>
#include <stdio.h>
#include <string.h>

static void print_diagnostic(AutoshardSeverity severity, const char *place, const char *text,
                             const char *hint, void *stream) {
  static const char *const labels[] = {
      [AUTOSHARD_ERROR] = "error", [AUTOSHARD_WARNING] = "warning", [AUTOSHARD_NOTE] = "note"};
  fprintf(stream, "%s: %s: %s\n", *place ? place : "shard", labels[severity], text);
  if (*hint)
    fprintf(stream, "  hint: %s\n", hint);
}

static void print_placement(const char *name, const char *placement, void *stream) {
  fprintf(stream, "%s is placed as %s\n", name, placement);
}

static void print_text(MlirStringRef text, void *stream) {
  fwrite(text.data, 1, text.length, stream);
}

static bool set_options(AutoshardSession *session, char **arguments) {
  for (; *arguments; arguments++) {
    char *value = strchr(*arguments, '=');
    if (value)
      *value++ = '\0';
    if (autoshard_session_set_option(session, *arguments, value) != AUTOSHARD_OK)
      return false;
  }
  return true;
}

static bool run_pipeline(AutoshardSession *session, MlirModule module) {
  MlirPassManager manager = mlirPassManagerCreate(mlirModuleGetContext(module));
  mlirPassManagerAddOwnedPass(manager, mlirCreateTransformsCanonicalizer());
  bool ok = autoshard_session_add_pipeline(session, manager, NULL) == AUTOSHARD_OK;
  mlirPassManagerAddOwnedPass(manager, mlirCreateTransformsCSE());
  ok = ok &&
       mlirLogicalResultIsSuccess(mlirPassManagerRunOnOp(manager, mlirModuleGetOperation(module)));
  mlirPassManagerDestroy(manager);
  return ok;
}

static bool shard(AutoshardSession *session, MlirContext context, const char *path) {
  MlirModule module = mlirModuleCreateParseFromFile(context, mlirStringRefCreateFromCString(path));
  if (mlirModuleIsNull(module))
    return false;
  bool ok =
      run_pipeline(session, module) &&
      autoshard_session_read_placements(session, module, print_placement, stdout) == AUTOSHARD_OK &&
      autoshard_session_print(session, module, "json", print_text, stdout) == AUTOSHARD_OK;
  mlirModuleDestroy(module);
  return ok;
}

int main(int argc, char **argv) {
  if (argc < 3) {
    fputs("usage: shard MODEL.mlir OPTION=VALUE...\n", stderr);
    return 2;
  }
  MlirContext context = mlirContextCreate();
  AutoshardSession *session = autoshard_session_create(print_diagnostic, stderr);
  bool ok = autoshard_register_dialect(context) && set_options(session, argv + 2) &&
            shard(session, context, argv[1]);
  autoshard_session_destroy(session);
  mlirContextDestroy(context);
  return ok ? 0 : 1;
}
