// The public functions, over the passes. Each call has an AsDiag of its own, which it hands to the
// caller's handler before it returns.

#include "autoshard/autoshard.h"
#include "lib/support/c_locale.h"
#include "passes/analysis/signature.h"
#include "passes/pipeline/formats.h"
#include "passes/pipeline/pipeline.h"

#include <stdatomic.h>

_Static_assert(AUTOSHARD_BAD_INPUT - AS_BAD_INPUT == 0 && AUTOSHARD_BAD_USAGE - AS_BAD_USAGE == 0 &&
                   AUTOSHARD_NO_FIT - AS_NO_FIT == 0,
               "statuses are converted by a cast");

struct AutoshardSession {
  AsArena arena; // holds the session
  AsOptions options;
  AutoshardDiagnosticHandler handler;
  void *user_data;
  _Atomic AsStatus pass_status; // MLIR may run a nested manager's passes on several threads
};

const char *autoshard_get_version(void) {
  return AUTOSHARD_VERSION;
}

bool autoshard_register_dialect(MlirContext context) {
  return as_dialect_load(context);
}

AutoshardSession *autoshard_session_create(AutoshardDiagnosticHandler handler, void *user_data) {
  AsArena arena = {0};
  AutoshardSession *session = AS_NEW(&arena, AutoshardSession, 1);
  *session = (AutoshardSession){arena, .handler = handler, .user_data = user_data};
  return session;
}

void autoshard_session_destroy(AutoshardSession *session) {
  if (!session)
    return;
  as_options_release(&session->options);
  AsArena arena = session->arena;
  as_arena_release(&arena);
}

static void deliver(const AutoshardSession *session, const AsDiag *diag) {
  for (int i = 0; session->handler && i < diag->messages.count; i++) {
    const AsMessage *message = &diag->messages.items[i];
    session->handler(message->severity == AS_ERROR     ? AUTOSHARD_ERROR
                     : message->severity == AS_WARNING ? AUTOSHARD_WARNING
                                                       : AUTOSHARD_NOTE,
                     message->place ? message->place : "", message->text,
                     message->hint ? message->hint : "", session->user_data);
  }
}

static AutoshardStatus end_call(const AutoshardSession *session, AsDiag *diag) {
  AutoshardStatus status = (AutoshardStatus)diag->status;
  deliver(session, diag);
  as_diag_release(diag);
  return status;
}

static bool require(bool condition, const char *cause, AsDiag *diag) {
  if (!condition) {
    as_diag_error(diag, NULL, "%s", cause);
    diag->status = AS_BAD_USAGE;
  }
  return condition;
}

AutoshardStatus autoshard_session_set_option(AutoshardSession *session, const char *name,
                                             const char *value) {
  AsDiag diag = {0};
  locale_t locale = as_locale_enter();
  if (require(name && value, "an option needs a name and a value", &diag))
    as_options_set(&session->options, name, value, &diag);
  as_locale_leave(locale);
  return end_call(session, &diag);
}

AutoshardStatus autoshard_session_add_rule(AutoshardSession *session, const char *op_name,
                                           const char *rule) {
  AsDiag diag = {0};
  locale_t locale = as_locale_enter();
  if (require(op_name && rule, "a rule needs an op's name and a text", &diag))
    as_options_add_rule(&session->options, op_name, rule, &diag);
  as_locale_leave(locale);
  return end_call(session, &diag);
}

static void receive(void *context, const AsDiag *diag) {
  AutoshardSession *session = context;
  session->pass_status = diag->status;
  deliver(session, diag);
}

AutoshardStatus autoshard_session_add_pipeline(AutoshardSession *session, MlirPassManager manager,
                                               const char *passes) {
  AsDiag diag = {0};
  AsClient client = {&session->options, receive, .context = session};
  if (require(!mlirPassManagerIsNull(manager), "the pass manager is null", &diag))
    as_pipeline_parse(mlirPassManagerGetAsOpPassManager(manager),
                      passes ? passes : AS_WHOLE_PIPELINE, &client, &diag);
  return end_call(session, &diag);
}

AutoshardStatus autoshard_session_get_status(const AutoshardSession *session) {
  return (AutoshardStatus)session->pass_status;
}

static bool check_placed(AsPass *pass, MlirOperation function, const AsSignature *signature) {
  for (AsSide side = AS_ARGUMENT; side <= AS_RESULT; side++)
    for (int i = 0; i < signature->counts[side]; i++)
      if (signature->slots[side][i].layout == AS_NONE)
        return as_diag_error(pass->diag, as_op_place(function, &pass->arena),
                             "this function has no plan yet; run autoshard-propagate first");
  return true;
}

static void read_placements(AsPass *pass, AutoshardPlacementCallback callback, void *user_data) {
  MlirOperation function;
  AsSignature signature;
  if (!as_pass_find_main(pass, &function) || !as_signature_read(&signature, pass, function) ||
      !check_placed(pass, function, &signature))
    return;
  for (AsSide side = AS_ARGUMENT; side <= AS_RESULT; side++) {
    for (int i = 0; i < signature.counts[side]; i++) {
      const AsSlot *slot = &signature.slots[side][i];
      const char *placement =
          as_attribute_string(as_function_get(function, side, i, AS_ATTR_PLACEMENT), &pass->arena);
      for (int n = 0; n < slot->names.count; n++)
        callback(slot->names.items[n], placement, user_data);
    }
  }
}

AutoshardStatus autoshard_session_read_placements(AutoshardSession *session, MlirModule module,
                                                  AutoshardPlacementCallback callback,
                                                  void *user_data) {
  AsDiag diag = {0};
  AsHost host = {&diag};
  AsPass pass = {0};
  if (require(!mlirModuleIsNull(module) && callback, "the module or the callback is null", &diag) &&
      as_pass_begin(&pass, mlirModuleGetOperation(module), &host))
    read_placements(&pass, callback, user_data);
  as_pass_end(&pass);
  return end_call(session, &diag);
}

static bool write_unchanged(const char *format, MlirOperation module, const AsHost *host,
                            AsText *text) {
  MlirOperation written = as_format_lowers(format) ? mlirOperationClone(module) : module;
  bool ok = as_format_write(format, written, host, text, NULL);
  if (written.ptr != module.ptr)
    mlirOperationDestroy(written);
  return ok;
}

AutoshardStatus autoshard_session_print(AutoshardSession *session, MlirModule module,
                                        const char *form, MlirStringCallback callback,
                                        void *user_data) {
  AsDiag diag = {0};
  AsHost host = {&diag};
  AsText text = {0};
  locale_t locale = as_locale_enter();
  bool ok = require(!mlirModuleIsNull(module) && form && callback,
                    "the module, the form or the callback is null", &diag) &&
            write_unchanged(form, mlirModuleGetOperation(module), &host, &text);
  as_locale_leave(locale);
  if (ok)
    callback(mlirStringRefCreate(text.data, text.length), user_data);
  as_text_release(&text);
  return end_call(session, &diag);
}
