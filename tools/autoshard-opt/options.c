#include "tools/autoshard-opt/options.h"

#include "lib/support/units.h"
#include "passes/passes.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

const char usage[] =
    "usage: autoshard-opt INPUT --mesh dp=2,tp=4 [options] [-o FILE]\n"
    "\n"
    "Shards a model written for one device. INPUT is a torch.export archive (.pt2), an MLIR\n"
    "file, or - for standard input.\n"
    "\n"
    "  --mesh NAME=N,...        mesh axes, outermost first\n"
    "  --cluster FILE|PRESET    an XML description, or h100 (the default), a100 or cpu\n"
    "  --memory-limit SIZE      per rank, as in 40GiB; the default is the device's memory\n"
    "  --optimizer [GLOB=]NAME  repeatable; join several with +; the default is adam\n"
    "  --place GLOB=PLACEMENT   repeatable; pins parameters, inputs and outputs (out0, ...)\n"
    "  --tag KIND=class:NAME    repeatable, or KIND=path:GLOB; KIND is fully_shard, replicate,\n"
    "                           manual or recompute, with @AXIS to name mesh axes\n"
    "  --bucket-size SIZE       of gradients reduced together; the default is 25MiB\n"
    "  --random-plan SEED       a random legal plan, for testing\n"
    "  --time-limit SECONDS     for the search; without it, the output is reproducible\n"
    "  --rank N                 specialise the program to one rank\n"
    "  --emit=FORM              mlir (the default), python, json or problem\n"
    "  -o FILE                  where to write; the default is standard output\n"
    "\n"
    "Every pass runs, unless some are named:\n"
    "  --autoshard-tag  --autoshard-propagate  --autoshard-partition  --autoshard-schedule\n"
    "  --pass-pipeline=TEXT     as in 'builtin.module(cse,autoshard-propagate)'\n"
    "  --mlir-print-debuginfo  --mlir-print-ir-after-all  --mlir-timing\n"
    "\n"
    "Examples:\n"
    "  autoshard-opt model.pt2 --mesh dp=2,tp=2 --emit=python -o ranks.py\n"
    "  autoshard-opt model.pt2 --mesh dp=8,tp=8 --place '*.wq.weight=R,S(0)' --emit=json\n"
    "\n"
    "Exit status: 0 done, 1 bad input, 2 bad usage, 3 no plan fits.\n";

static bool parse_count(const char *name, const char *text, int64_t *count, AsDiag *diag) {
  char *end;
  errno = 0;
  *count = strtoll(text, &end, 10);
  return (end != text && !*end && errno == 0 && *count >= 0) ||
         as_diag_error(diag, name, "expected a whole number, 0 or more, not '%s'", text);
}

static bool parse_emit(Options *options, const char *text, AsDiag *diag) {
  static const char *const forms[] = {[EMIT_MLIR] = "mlir",
                                      [EMIT_PYTHON] = "python",
                                      [EMIT_JSON] = "json",
                                      [EMIT_PROBLEM] = "problem"};
  for (options->emit = 0; (int)options->emit < AS_COUNT(forms); options->emit++)
    if (strcmp(text, forms[options->emit]) == 0)
      return true;
  return as_diag_error(diag, "--emit", "expected mlir, python, json or problem, not '%s'", text);
}

static const char *const value_options[] = {
    "-o",           "--mesh",       "--cluster",     "--memory-limit", "--optimizer",     "--place",
    "--rank",       "--time-limit", "--random-plan", "--emit",         "--pass-pipeline", "--tag",
    "--bucket-size"};

static bool set_value(Options *o, const char *name, const char *value, AsDiag *diag) {
  if (strcmp(name, "-o") == 0) {
    o->output = value;
  } else if (strcmp(name, "--mesh") == 0) {
    AsMesh mesh;
    if (!as_mesh_parse(&mesh, value, name, diag))
      return false;
    o->mesh = as_mesh_format(&mesh, &diag->arena);
  } else if (strcmp(name, "--cluster") == 0) {
    o->cluster = value;
  } else if (strcmp(name, "--memory-limit") == 0 || strcmp(name, "--bucket-size") == 0) {
    return as_bytes_parse(value, strcmp(name, "--bucket-size") == 0 ? &o->bucket_bytes
                                                                    : &o->limit_bytes) ||
           as_diag_error(diag, name, "expected a size such as 40GiB, not '%s'", value);
  } else if (strcmp(name, "--optimizer") == 0) {
    *AS_PUSH(&diag->arena, &o->optimizers) = value;
  } else if (strcmp(name, "--place") == 0) {
    *AS_PUSH(&diag->arena, &o->pins) = value;
  } else if (strcmp(name, "--tag") == 0) {
    *AS_PUSH(&diag->arena, &o->tags) = value;
  } else if (strcmp(name, "--rank") == 0) {
    return parse_count(name, value, &o->rank, diag);
  } else if (strcmp(name, "--random-plan") == 0) {
    return parse_count(name, value, &o->seed, diag);
  } else if (strcmp(name, "--time-limit") == 0) {
    const char *end = as_number_parse(value, &o->time_limit_seconds);
    return (end && !*end && o->time_limit_seconds > 0) ||
           as_diag_error(diag, name, "expected seconds, more than 0, not '%s'", value);
  } else if (strcmp(name, "--emit") == 0) {
    return parse_emit(o, value, diag);
  } else {
    *AS_PUSH(&diag->arena, &o->pipelines) = value;
  }
  return true;
}

static bool set_flag(Options *o, const char *name, AsDiag *diag) {
  const struct {
    const char *name;
    bool *flag;
  } flags[] = {{"--help", &o->help},
               {"-h", &o->help},
               {"--version", &o->version},
               {"--mlir-print-debuginfo", &o->print_locations},
               {"--mlir-print-ir-after-all", &o->print_after_all},
               {"--mlir-timing", &o->timing}};
  for (int i = 0; i < AS_COUNT(flags); i++)
    if (strcmp(name, flags[i].name) == 0)
      return *flags[i].flag = true;
  for (int i = 0; name[1] == '-' && as_pipeline_pass_name(i); i++)
    if (strcmp(name + 2, as_pipeline_pass_name(i)) == 0) {
      *AS_PUSH(&diag->arena, &o->pipelines) = name + 2;
      return true;
    }
  as_diag_error(diag, NULL, "unknown option '%s'", name);
  as_diag_hint(diag, "--help lists the options");
  return false;
}

static bool parse_argument(Options *options, char ***cursor, AsDiag *diag) {
  const char *word = *(*cursor)++;
  if (word[0] != '-' || word[1] == '\0') {
    if (options->input)
      return as_diag_error(diag, NULL, "two inputs: '%s' and '%s'", options->input, word);
    options->input = word;
    return true;
  }
  size_t length = strcspn(word, "=");
  for (int i = 0; i < AS_COUNT(value_options); i++) {
    const char *name = value_options[i];
    if (strlen(name) != length || strncmp(word, name, length) != 0)
      continue;
    if (!word[length] && !**cursor)
      return as_diag_error(diag, name, "expected a value");
    return set_value(options, name, word[length] ? word + length + 1 : *(*cursor)++, diag);
  }
  return set_flag(options, word, diag);
}

bool options_parse(Options *options, int argc, char **argv, AsDiag *diag) {
  *options = (Options){.limit_bytes = -1, .bucket_bytes = -1, .seed = -1, .rank = -1};
  bool ok = true;
  for (char **cursor = argv + 1; ok && cursor < argv + argc;)
    ok = parse_argument(options, &cursor, diag);
  if (ok && !options->input && !options->help && !options->version) {
    ok = as_diag_error(diag, NULL, "no input is given");
    as_diag_hint(diag, "%.*s", (int)strcspn(usage, "\n"), usage);
  }
  if (!ok)
    diag->status = AS_BAD_USAGE;
  return ok;
}

static void append_strings(MlirOperation module, const char *name, const Strings *strings,
                           AsArena *arena) {
  if (strings->count == 0)
    return;
  MlirContext context = mlirOperationGetContext(module);
  MlirAttribute old = as_op_get(module, name);
  int kept = as_attribute_count(old), count = kept + strings->count;
  MlirAttribute *items = AS_NEW(arena, MlirAttribute, count);
  for (int i = 0; i < count; i++)
    items[i] = i < kept ? mlirArrayAttrGetElement(old, i)
                        : as_string_attribute(context, strings->items[i - kept]);
  as_op_set(module, name, mlirArrayAttrGet(context, count, items));
}

static bool has_function_with(MlirOperation module, const char *attribute) {
  AS_EACH_OP(op, as_op_body(module)) {
    if (!mlirAttributeIsNull(as_op_get(op, attribute)))
      return true;
  }
  return false;
}

// A pass cannot undo an earlier one, so options that would need it to are refused.
static bool check_stage(const Options *options, MlirOperation module, AsDiag *diag) {
  bool per_rank = has_function_with(module, AS_ATTR_PER_RANK);
  bool planned = per_rank || has_function_with(module, AS_ATTR_COST);
  const char *mesh = as_attribute_string(as_op_get(module, AS_SETTING_MESH), &diag->arena);
  if (planned && mesh && options->mesh && strcmp(mesh, options->mesh) != 0)
    return as_diag_error(diag, options->input, "it was planned for the mesh %s, not %s", mesh,
                         options->mesh);
  int64_t rank = as_attribute_integer(as_op_get(module, AS_SETTING_RANK), -1);
  if (per_rank && options->rank >= 0 && options->rank != rank)
    return as_diag_error(diag, options->input,
                         "it is already partitioned, so --rank comes too late");
  return true;
}

bool options_apply(const Options *options, MlirOperation module, AsDiag *diag) {
  MlirContext context = mlirOperationGetContext(module);
  if (!check_stage(options, module, diag))
    return false;
  if (options->mesh)
    as_op_set(module, AS_SETTING_MESH, as_string_attribute(context, options->mesh));
  if (options->cluster) {
    AsCluster cluster;
    if (!as_cluster_load(&cluster, options->cluster, diag))
      return false;
    as_op_set(module, AS_SETTING_CLUSTER,
              as_string_attribute(context, as_cluster_format(&cluster, &diag->arena)));
  }
  if (options->limit_bytes >= 0)
    as_op_set(module, AS_SETTING_MEMORY_LIMIT, as_integer_attribute(context, options->limit_bytes));
  if (options->bucket_bytes >= 0)
    as_op_set(module, AS_SETTING_BUCKET_BYTES,
              as_integer_attribute(context, options->bucket_bytes));
  if (options->rank >= 0)
    as_op_set(module, AS_SETTING_RANK, as_integer_attribute(context, options->rank));
  if (options->time_limit_seconds > 0)
    as_op_set(module, AS_SETTING_TIME_LIMIT,
              as_real_attribute(context, options->time_limit_seconds));

  // A planned module has used these up. The same command line must still carry on from it.
  if (has_function_with(module, AS_ATTR_PER_RANK) || has_function_with(module, AS_ATTR_COST)) {
    if (options->tags.count || options->pins.count || options->optimizers.count ||
        options->seed >= 0)
      as_diag_warning(
          diag, options->input,
          "it is already planned, so --tag, --place, --optimizer and --random-plan are unused");
    return true;
  }
  if (options->seed >= 0)
    as_op_set(module, AS_SETTING_RANDOM_PLAN, as_integer_attribute(context, options->seed));
  append_strings(module, AS_SETTING_TAGS, &options->tags, &diag->arena);
  append_strings(module, AS_SETTING_PINS, &options->pins, &diag->arena);
  append_strings(module, AS_SETTING_OPTIMIZERS, &options->optimizers, &diag->arena);
  return true;
}
