// The C API of autoshard: its passes in your own MLIR pipeline. See docs/compiler.md.
//
// The library does not print, exit or keep state outside its sessions. Threads may use it at once,
// each with its own session and MlirContext. Strings are terminated UTF-8, and are copied if they
// are kept; one passed to a callback lasts until the callback returns.

#ifndef AUTOSHARD_AUTOSHARD_H
#define AUTOSHARD_AUTOSHARD_H

#include <mlir-c/IR.h>
#include <mlir-c/Pass.h>

#ifdef __cplusplus
extern "C" {
#endif

#define AUTOSHARD_EXPORT __attribute__((visibility("default")))

// Options, rules and a diagnostic handler. It serves any number of pass managers and modules.
typedef struct AutoshardSession AutoshardSession;

// The same values as the exit statuses of autoshard-opt.
typedef enum {
  AUTOSHARD_OK = 0,
  AUTOSHARD_BAD_INPUT = 1,
  AUTOSHARD_BAD_USAGE = 2,
  AUTOSHARD_NO_FIT = 3,
} AutoshardStatus;

typedef enum { AUTOSHARD_ERROR, AUTOSHARD_WARNING, AUTOSHARD_NOTE } AutoshardSeverity;

// `place` is "file:line:column", a file or an option, and `hint` gives a way out. Either may be
// empty, and none is NULL.
typedef void (*AutoshardDiagnosticHandler)(AutoshardSeverity severity, const char *place,
                                           const char *text, const char *hint, void *user_data);

// `placement` has an entry for each mesh axis, as in "S(0),R".
typedef void (*AutoshardPlacementCallback)(const char *name, const char *placement,
                                           void *user_data);

// The library's version, as "1.2.3". The string is static.
AUTOSHARD_EXPORT const char *autoshard_get_version(void);

// Loads the autoshard dialect and those whose ops the passes create, and makes the context allow
// unregistered ops, as ATen's are. Call it before parsing. Returns false if MLIR refuses the
// dialect, and MLIR then says why.
AUTOSHARD_EXPORT bool autoshard_register_dialect(MlirContext context);

// Puts the passes in MLIR's global registry, for mlirParsePassPipeline and tools like mlir-opt.
// Passes made that way have no session: they take options in braces, and report to the context.
// As with mlirRegisterAllPasses, call it before other threads use the registry.
AUTOSHARD_EXPORT void autoshard_register_passes(void);

// The caller owns the result, which is never NULL. With no handler, diagnostics are dropped.
AUTOSHARD_EXPORT AutoshardSession *autoshard_session_create(AutoshardDiagnosticHandler handler,
                                                            void *user_data);
// Passes that the session has added must not run afterwards. NULL is ignored.
AUTOSHARD_EXPORT void autoshard_session_destroy(AutoshardSession *session);

// Each function below tells the handler why it failed.

// Sets an option of autoshard-opt, named without its dashes: "mesh" to "dp=2,tp=4", for one. A
// repeatable option is added to, and any other replaced. On failure the session is unchanged.
AUTOSHARD_EXPORT AutoshardStatus autoshard_session_set_option(AutoshardSession *session,
                                                              const char *name, const char *value);

// Says how an op of your own may be sharded: "my.matmul" by "m k, k n -> m n; linear 0 1", for
// one. docs/ops.md gives the notation. On failure the session is unchanged.
AUTOSHARD_EXPORT AutoshardStatus autoshard_session_add_rule(AutoshardSession *session,
                                                            const char *op_name, const char *rule);

// Appends passes to a manager of builtin.module, which owns them. `passes` is NULL for the whole
// pipeline, or a list such as "autoshard-propagate,cse,autoshard-partition", which may name any
// registered pass. On failure, the passes before the bad one stay in the manager.
AUTOSHARD_EXPORT AutoshardStatus autoshard_session_add_pipeline(AutoshardSession *session,
                                                                MlirPassManager manager,
                                                                const char *passes);

// How the last of the session's passes to run ended: why mlirPassManagerRunOnOp failed, if it
// failed in one of them.
AUTOSHARD_EXPORT AutoshardStatus autoshard_session_get_status(const AutoshardSession *session);

// Gives the placement of each argument of a planned module's main function, then of each result.
AUTOSHARD_EXPORT AutoshardStatus
autoshard_session_read_placements(AutoshardSession *session, MlirModule module,
                                  AutoshardPlacementCallback callback, void *user_data);

// Writes a module that has been through the pipeline in a form of autoshard-opt's --emit, such as
// "json" or "python". On failure the callback gets nothing.
AUTOSHARD_EXPORT AutoshardStatus autoshard_session_print(AutoshardSession *session,
                                                         MlirModule module, const char *form,
                                                         MlirStringCallback callback,
                                                         void *user_data);

#ifdef __cplusplus
}
#endif

#endif
