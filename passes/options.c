#include "passes/options.h"

#include "lib/support/units.h"
#include "passes/settings.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DOCUMENT_BYTES = 256 << 20 };

typedef enum { TEXT, MESH, CLUSTER, BYTES, COUNT, SECONDS, DOCUMENT } Kind;

typedef struct {
  const char *name, *setting;
  Kind kind;
  bool repeats;      // the setting is an array of every value given
  bool for_planning; // a module that is already planned has no use for it
} Option;

static const Option table[] = {
    {"mesh", AS_SETTING_MESH, MESH},
    {"cluster", AS_SETTING_CLUSTER, CLUSTER},
    {"memory-limit", AS_SETTING_MEMORY_LIMIT, BYTES},
    {"bucket-size", AS_SETTING_BUCKET_BYTES, BYTES},
    {"rank", AS_SETTING_RANK, COUNT},
    {"time-limit", AS_SETTING_TIME_LIMIT, SECONDS},
    {"rules", AS_SETTING_RULES, DOCUMENT, .repeats = true},
    {"tag", AS_SETTING_TAGS, TEXT, .repeats = true, .for_planning = true},
    {"place", AS_SETTING_PINS, TEXT, .repeats = true, .for_planning = true},
    {"optimizer", AS_SETTING_OPTIMIZERS, TEXT, .repeats = true, .for_planning = true},
    {"random-plan", AS_SETTING_RANDOM_PLAN, COUNT, .for_planning = true},
    {"plan", AS_SETTING_PLAN, DOCUMENT, .for_planning = true},
};

typedef struct AsOptionValue {
  const Option *option;
  union {
    const char *text;
    int64_t integer;
    double seconds;
    AsDocument document;
  };
} Value;

const char *as_option_name(int index) {
  return index < AS_COUNT(table) ? table[index].name : NULL;
}

static bool read_document(AsDocument *document, const char *path, AsArena *arena, AsDiag *diag) {
  FILE *stream = fopen(path, "rbe");
  if (!stream)
    return as_diag_error(diag, path, "cannot read it: %s", strerror(errno));
  AsText text = {0};
  char chunk[1 << 14];
  while (text.length <= MAX_DOCUMENT_BYTES && !feof(stream) && !ferror(stream))
    as_text_append(&text, chunk, fread(chunk, 1, sizeof chunk, stream));
  bool ok = true;
  if (ferror(stream))
    ok = as_diag_error(diag, path, "cannot read it: %s", strerror(errno));
  else if (text.length > MAX_DOCUMENT_BYTES)
    ok = as_diag_error(diag, path, "it is over the limit of %d MiB", MAX_DOCUMENT_BYTES >> 20);
  else
    *document = (AsDocument){as_arena_string(arena, path, strlen(path)),
                             as_arena_string(arena, text.data, text.length), text.length};
  fclose(stream);
  as_text_release(&text);
  return ok;
}

static bool parse_value(Value *value, const char *text, AsArena *arena, AsDiag *diag) {
  const char *flag = as_arena_format(arena, "--%s", value->option->name);
  switch (value->option->kind) {
  case TEXT:
    value->text = as_arena_string(arena, text, strlen(text));
    return true;
  case MESH: {
    AsMesh mesh;
    if (!as_mesh_parse(&mesh, text, flag, diag))
      return false;
    value->text = as_mesh_format(&mesh, arena);
    return true;
  }
  case CLUSTER: {
    AsCluster cluster;
    if (!as_cluster_load(&cluster, text, diag))
      return false;
    value->text = as_cluster_format(&cluster, arena);
    return true;
  }
  case BYTES:
    return as_bytes_parse(text, &value->integer) ||
           as_diag_error(diag, flag, "expected a size such as 40GiB, not '%s'", text);
  case COUNT: {
    char *end;
    errno = 0;
    value->integer = strtoll(text, &end, 10);
    return (end != text && !*end && errno == 0 && value->integer >= 0) ||
           as_diag_error(diag, flag, "expected a whole number, 0 or more, not '%s'", text);
  }
  case SECONDS: {
    const char *end = as_number_parse(text, &value->seconds);
    return (end && !*end && value->seconds > 0) ||
           as_diag_error(diag, flag, "expected seconds, more than 0, not '%s'", text);
  }
  case DOCUMENT:
    return read_document(&value->document, text, arena, diag);
  }
  return false;
}

bool as_options_set(AsOptions *options, const char *name, const char *value, AsDiag *diag) {
  Value parsed = {0};
  for (const Option *option = table; option < table + AS_COUNT(table); option++)
    if (strcmp(name, option->name) == 0)
      parsed.option = option;
  bool ok = parsed.option ? parse_value(&parsed, value, &options->arena, diag)
                          : as_diag_error(diag, NULL, "unknown option '%s'", name);
  if (ok)
    *AS_PUSH(&options->arena, &options->values) = parsed;
  else if (!parsed.option || (parsed.option->kind != CLUSTER && parsed.option->kind != DOCUMENT))
    diag->status = AS_BAD_USAGE;
  return ok;
}

void as_options_release(AsOptions *options) {
  as_arena_release(&options->arena);
  *options = (AsOptions){0};
}

static MlirAttribute make_attribute(MlirContext context, const Value *value) {
  switch (value->option->kind) {
  case BYTES:
  case COUNT:
    return as_integer_attribute(context, value->integer);
  case SECONDS:
    return as_real_attribute(context, value->seconds);
  case DOCUMENT:
    return as_document_attribute(context, &value->document);
  default:
    return as_string_attribute(context, value->text);
  }
}

// The setting that the option's values make, or null if it has none. A list goes on from `old`.
static MlirAttribute make_setting(const AsOptions *options, const Option *option, MlirAttribute old,
                                  MlirContext context, AsArena *arena) {
  AS_LIST(MlirAttribute) items = {0};
  for (int i = 0; option->repeats && i < as_attribute_count(old); i++)
    *AS_PUSH(arena, &items) = mlirArrayAttrGetElement(old, i);
  int kept = items.count;
  for (int i = 0; i < options->values.count; i++) {
    if (options->values.items[i].option != option)
      continue;
    // A document stays on the module, and the same command line must carry on from there.
    MlirAttribute item = make_attribute(context, &options->values.items[i]);
    bool known = false;
    for (int k = 0; option->kind == DOCUMENT && k < kept; k++)
      known |= mlirAttributeEqual(items.items[k], item);
    if (!known)
      *AS_PUSH(arena, &items) = item;
  }
  if (items.count == kept)
    return AS_NO_ATTRIBUTE;
  return option->repeats ? mlirArrayAttrGet(context, items.count, items.items)
                         : items.items[items.count - 1];
}

static bool has_function_with(MlirOperation module, const char *attribute) {
  AS_EACH_OP(op, as_op_body(module)) {
    if (!mlirAttributeIsNull(as_op_get(op, attribute)))
      return true;
  }
  return false;
}

static bool is_planned(MlirOperation module) {
  return has_function_with(module, AS_ATTR_PER_RANK) || has_function_with(module, AS_ATTR_COST);
}

// A pass cannot undo an earlier one, so a setting that would need it to is refused.
static bool check_stage(const Option *option, MlirAttribute setting, MlirOperation module,
                        const char *place, AsArena *arena, AsDiag *diag) {
  MlirAttribute old = as_op_get(module, option->setting);
  if (mlirAttributeEqual(old, setting))
    return true;
  if (option->kind == MESH && as_attribute_string(old, arena) && is_planned(module))
    return as_diag_error(diag, place, "it was planned for the mesh %s, not %s",
                         as_attribute_string(old, arena), as_attribute_string(setting, arena));
  if (strcmp(option->setting, AS_SETTING_RANK) == 0 && has_function_with(module, AS_ATTR_PER_RANK))
    return as_diag_error(diag, place, "it is already partitioned, so --rank comes too late");
  return true;
}

bool as_options_apply(const AsOptions *options, MlirOperation module, const char *place,
                      AsDiag *diag) {
  AsArena arena = {0};
  MlirAttribute settings[AS_COUNT(table)];
  bool ok = true;
  for (int i = 0; ok && i < AS_COUNT(table); i++) {
    settings[i] = make_setting(options, &table[i], as_op_get(module, table[i].setting),
                               mlirOperationGetContext(module), &arena);
    ok = mlirAttributeIsNull(settings[i]) ||
         check_stage(&table[i], settings[i], module, place, &arena, diag);
  }
  for (int i = 0; ok && i < AS_COUNT(table); i++) {
    if (mlirAttributeIsNull(settings[i]))
      continue;
    if (table[i].for_planning && is_planned(module))
      as_diag_warning(diag, place, "it is already planned, so --%s is unused", table[i].name);
    else
      as_op_set(module, table[i].setting, settings[i]);
  }
  as_arena_release(&arena);
  return ok;
}
