// Wraps each pass as an MLIR pass on the module. The C API cannot put a pass in MLIR's registry,
// so a textual pipeline is split here, and only its upstream parts go to MLIR's parser.

#include "passes/passes.h"

#include <mlir-c/RegisterEverything.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  _Alignas(8) const char *name; // its address is also the pass's type id
  const char *description;
  bool (*run)(AsPass *pass);
} PassInfo;

static const PassInfo passes[] = {
    {"autoshard-tag", "Tag the ops and parameters of modules", as_pass_tag},
    {"autoshard-propagate", "Choose a placement for every value", as_pass_propagate},
    {"autoshard-partition", "Make the per-rank program", as_pass_partition},
    {"autoshard-schedule", "Bucket collectives and overlap them with compute", as_pass_schedule},
};

typedef struct {
  const PassInfo *info;
  const AsHost *host;
} Instance;

static void construct(void *instance) {
  (void)instance;
}

static void *copy_instance(void *instance) {
  Instance *copy = malloc(sizeof *copy);
  if (!copy)
    abort();
  *copy = *(Instance *)instance;
  return copy;
}

static void run(MlirOperation module, MlirExternalPass external, void *data) {
  const Instance *instance = data;
  AsPass pass;
  if (!as_pass_begin(&pass, module, instance->host) || !instance->info->run(&pass))
    mlirExternalPassSignalFailure(external);
  as_pass_end(&pass);
}

const char *as_pipeline_pass_name(int index) {
  return index < AS_COUNT(passes) ? passes[index].name : NULL;
}

bool as_pipeline_add(MlirPassManager manager, MlirStringRef name, const AsHost *host) {
  for (const PassInfo *info = passes; info < passes + AS_COUNT(passes); info++) {
    if (!as_ref_is(name, info->name))
      continue;
    MlirExternalPassCallbacks callbacks = {
        .construct = construct, .destruct = free, .clone = copy_instance, .run = run};
    mlirPassManagerAddOwnedPass(
        manager,
        mlirCreateExternalPass(mlirTypeIDCreate(info), as_ref(info->name), as_ref(info->name),
                               as_ref(info->description), as_ref("builtin.module"), 0, NULL,
                               callbacks, copy_instance(&(Instance){info, host})));
    return true;
  }
  return false;
}

static MlirStringRef trim(const char *start, const char *end) {
  while (start < end && strchr(" \t\n", *start))
    start++;
  while (end > start && strchr(" \t\n", end[-1]))
    end--;
  return mlirStringRefCreate(start, (size_t)(end - start));
}

static bool add_element(MlirPassManager manager, MlirStringRef element, const AsHost *host) {
  if (element.length == 0 || as_pipeline_add(manager, element, host))
    return true;
  mlirRegisterAllPasses();
  AsText fault = {0};
  bool ok = mlirLogicalResultIsSuccess(mlirOpPassManagerAddPipeline(
      mlirPassManagerGetAsOpPassManager(manager), element, as_ref_append, &fault));
  if (!ok) {
    as_diag_error(host->diag, "--pass-pipeline", "cannot add '%.*s': %s", (int)element.length,
                  element.data, fault.data ? fault.data : "");
    as_diag_hint(host->diag, "autoshard's passes run on the module: builtin.module(%s)",
                 passes[0].name);
    host->diag->status = AS_BAD_USAGE;
  }
  as_text_release(&fault);
  return ok;
}

bool as_pipeline_parse(MlirPassManager manager, const char *text, const AsHost *host) {
  static const char anchor[] = "builtin.module(";
  MlirStringRef list = trim(text, text + strlen(text));
  if (as_ref_starts(list, anchor) && list.data[list.length - 1] == ')')
    list = trim(list.data + strlen(anchor), list.data + list.length - 1);
  const char *start = list.data, *end = list.data + list.length;
  int depth = 0;
  for (const char *at = start; at < end; at++) {
    depth += (*at == '(' || *at == '{') - (*at == ')' || *at == '}');
    if (*at == ',' && depth == 0) {
      if (!add_element(manager, trim(start, at), host))
        return false;
      start = at + 1;
    }
  }
  return add_element(manager, trim(start, end), host);
}
