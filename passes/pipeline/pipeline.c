// The C API cannot put a pass in MLIR's registry, so a textual pipeline is split here, and only its
// upstream parts go to MLIR's parser.

#include "passes/pipeline/pipeline.h"

#include "lib/support/c_locale.h"
#include "passes/pipeline/prepare.h"
#include "passes/pipeline/run_stage.h"

#include <string.h>

static bool write_settings(AsStage stage, const char *arguments, MlirOperation module,
                           const AsClient *client, AsDiag *diag) {
  const AsOptions *shared = client->options;
  const char *place = as_op_place(module, &diag->arena);
  AsOptions own = {0};
  bool ok = as_options_parse(&own, arguments, diag) &&
            (!shared || as_options_apply(shared, module, stage, place, diag)) &&
            as_options_apply(&own, module, stage, place, diag);
  for (int i = 0; client->has_read && i < own.files.count; i++)
    client->has_read(client->context, own.files.items[i]);
  as_options_release(&own);
  return ok;
}

bool as_pipeline_run_pass(AsStage stage, const char *arguments, MlirOperation module,
                          const AsClient *client) {
  AsDiag diag = {0};
  locale_t locale = as_locale_enter();
  AsHost host = {&diag, client->progress, client->context};
  bool ok = write_settings(stage, arguments, module, client, &diag) &&
            as_module_prepare(module, &host) && as_stage_run(stage, module, &host);
  as_locale_leave(locale);
  client->receive(client->context, &diag);
  as_diag_release(&diag);
  return ok;
}

// A pass in a manager. It lives in its own arena.
typedef struct {
  AsArena arena;
  AsStage stage;
  const char *arguments;
  AsClient client;
} Instance;

static Instance *create_instance(AsStage stage, MlirStringRef arguments, const AsClient *client) {
  AsArena arena = {0};
  Instance *instance = AS_NEW(&arena, Instance, 1);
  const char *copy = as_ref_copy(arguments, &arena);
  *instance = (Instance){arena, stage, copy, *client};
  return instance;
}

static void construct_instance(void *instance) {
  (void)instance;
}

static void destroy_instance(void *instance) {
  AsArena arena = ((Instance *)instance)->arena;
  as_arena_release(&arena);
}

static void *clone_instance(void *data) {
  const Instance *instance = data;
  return create_instance(instance->stage, as_ref(instance->arguments), &instance->client);
}

static void run_instance(MlirOperation module, MlirExternalPass external, void *data) {
  const Instance *instance = data;
  if (!as_pipeline_run_pass(instance->stage, instance->arguments, module, &instance->client))
    mlirExternalPassSignalFailure(external);
}

typedef struct {
  MlirOpPassManager manager;
  AsClient client; // of the next pass
  AsDiag *diag;
} Builder;

static void add_pass(Builder *builder, AsStage stage, MlirStringRef arguments) {
  MlirStringRef name = as_ref(as_pipeline_pass_name(stage));
  MlirExternalPassCallbacks callbacks = {.construct = construct_instance,
                                         .destruct = destroy_instance,
                                         .clone = clone_instance,
                                         .run = run_instance};
  mlirOpPassManagerAddOwnedPass(
      builder->manager,
      mlirCreateExternalPass(mlirTypeIDCreate(as_pipeline_pass_id(stage)), name, name,
                             as_ref(as_pipeline_pass_description(stage)), as_ref("builtin.module"),
                             0, NULL, callbacks,
                             create_instance(stage, arguments, &builder->client)));
  builder->client.options = NULL;
}

static MlirStringRef trim(const char *start, const char *end) {
  while (start < end && strchr(AS_BLANKS, *start))
    start++;
  while (end > start && strchr(AS_BLANKS, end[-1]))
    end--;
  return mlirStringRefCreate(start, (size_t)(end - start));
}

// Splits "NAME(INSIDE)" or the like. Without the brackets, all of it is the name.
static MlirStringRef split_name(MlirStringRef text, const char brackets[2], MlirStringRef *inside) {
  const char *open = memchr(text.data, brackets[0], text.length), *end = text.data + text.length;
  bool found = open && end[-1] == brackets[1];
  *inside = found ? trim(open + 1, end - 1) : as_ref("");
  return found ? trim(text.data, open) : text;
}

static bool add_upstream(Builder *builder, MlirStringRef element) {
  AsText fault = {0};
  bool ok = mlirLogicalResultIsSuccess(
      mlirOpPassManagerAddPipeline(builder->manager, element, as_ref_append, &fault));
  if (!ok) {
    const char *cause = fault.data ? fault.data : "", *label = strstr(cause, "error: ");
    cause = label ? label + strlen("error: ") : cause;
    as_diag_error(builder->diag, "--pass-pipeline", "cannot add '%.*s': %.*s", (int)element.length,
                  element.data, (int)strcspn(cause, "\n"), cause);
    as_diag_hint(builder->diag, "autoshard's passes run on the module: builtin.module(%s)",
                 as_pipeline_pass_name(0));
    builder->diag->status = AS_BAD_USAGE;
  }
  as_text_release(&fault);
  return ok;
}

static bool add_element(Builder *builder, MlirStringRef element) {
  MlirStringRef arguments, name = split_name(element, "{}", &arguments);
  bool ours = false;
  for (AsStage stage = 0; stage < AS_STAGE_COUNT; stage++) {
    if (as_ref_is(name, as_pipeline_pass_name(stage)) ||
        (stage <= AS_STAGE_SCHEDULE && as_ref_is(name, AS_WHOLE_PIPELINE))) {
      add_pass(builder, stage, ours ? as_ref("") : arguments);
      ours = true;
    }
  }
  return ours || element.length == 0 || add_upstream(builder, element);
}

bool as_pipeline_parse(MlirOpPassManager manager, const char *text, const AsClient *client,
                       AsDiag *diag) {
  Builder builder = {manager, *client, diag};
  MlirStringRef list = trim(text, text + strlen(text)), inside;
  if (as_ref_is(split_name(list, "()", &inside), "builtin.module"))
    list = inside;
  const char *start = list.data, *end = list.data + list.length;
  for (;;) {
    const char *comma = as_options_find_separator(start, end, ",");
    if (!add_element(&builder, trim(start, comma)))
      return false;
    if (comma == end)
      return true;
    start = comma + 1;
  }
}
