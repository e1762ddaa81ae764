#include "passes/pipeline/options.h"

#include "lib/sharding/rule_file.h"
#include "lib/support/encoding.h"
#include "lib/support/units.h"
#include "passes/analysis/pass.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DOCUMENT_BYTES = 256 << 20 };
enum { FEW_BYTES = 10000 }; // a bare number below this was probably meant as MiB or GiB

typedef enum { TEXT, WORD, MESH, CLUSTER, BYTES, COUNT, SECONDS, SWITCH, DOCUMENT, RULES } Kind;

typedef struct {
  const char *name, *setting;
  Kind kind;
  AsStage last_stage; // that reads it
  bool repeats;       // the setting is an array of every value given
  int least;          // of a count
  // All that a WORD may be, and what a COUNT may be instead.
  const char *words[4];
} Option;

static const Option table[] = {
    {"mesh", AS_SETTING_MESH, MESH, AS_STAGE_LOWER},
    {"cluster", AS_SETTING_CLUSTER, CLUSTER, AS_STAGE_LOWER},
    {"memory-limit", AS_SETTING_MEMORY_LIMIT, BYTES, AS_STAGE_SCHEDULE},
    {"bucket-size", AS_SETTING_BUCKET_BYTES, BYTES, AS_STAGE_SCHEDULE},
    {"rank", AS_SETTING_RANK, COUNT, AS_STAGE_SCHEDULE},
    {"rules", AS_SETTING_RULES, RULES, AS_STAGE_SCHEDULE, .repeats = true},
    {"tag", AS_SETTING_TAGS, TEXT, AS_STAGE_TAG, .repeats = true},
    {"place", AS_SETTING_PINS, TEXT, AS_STAGE_PROPAGATE, .repeats = true},
    {"optimizer", AS_SETTING_OPTIMIZERS, TEXT, AS_STAGE_PROPAGATE, .repeats = true},
    {"random-plan", AS_SETTING_RANDOM_PLAN, COUNT, AS_STAGE_PROPAGATE},
    {"recompute", AS_SETTING_RECOMPUTE, WORD, AS_STAGE_PROPAGATE, .words = {"auto", "never"}},
    {"microbatches", AS_SETTING_MICROBATCHES, COUNT, AS_STAGE_PROPAGATE, .least = 1,
     .words = {"auto"}},
    {"pipeline", AS_SETTING_PIPELINE, TEXT, AS_STAGE_PROPAGATE, .words = {"auto"}},
    {"stages", AS_SETTING_STAGES, COUNT, AS_STAGE_PROPAGATE, .least = 1, .words = {"auto"}},
    {"schedule", AS_SETTING_SCHEDULE, WORD, AS_STAGE_PROPAGATE,
     .words = {"auto", "1f1b", "interleaved", "zero-bubble"}},
    {"every-stage", AS_SETTING_EVERY_STAGE, TEXT, AS_STAGE_PROPAGATE, .repeats = true},
    {"sizes", AS_SETTING_SIZES, TEXT, AS_STAGE_PROPAGATE, .repeats = true},
    {"time-limit", AS_SETTING_TIME_LIMIT, SECONDS, AS_STAGE_PROPAGATE},
    {"keep-reserve", AS_SETTING_KEEP_RESERVE, SWITCH, AS_STAGE_PROPAGATE},
    {"fused", AS_SETTING_FUSED, SWITCH, AS_STAGE_PROPAGATE},
    {"whole-input", AS_SETTING_WHOLE_INPUTS, TEXT, AS_STAGE_PROPAGATE, .repeats = true},
    {"local-axes", AS_SETTING_LOCAL_AXES, TEXT, AS_STAGE_PROPAGATE},
    {"plan", AS_SETTING_PLAN, DOCUMENT, AS_STAGE_PROPAGATE},
    {"devices", AS_SETTING_DEVICES, COUNT, AS_STAGE_PROPAGATE, .least = 1},
    {"explain", AS_SETTING_EXPLAIN, TEXT, AS_STAGE_PROPAGATE, .repeats = true},
    {"keep-plan", AS_SETTING_SAVE_PLAN, SWITCH, AS_STAGE_PROPAGATE},
};

typedef struct AsOptionValue {
  const Option *option;
  const char *given, *word;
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

static const Option *find_option(const char *name) {
  for (const Option *option = table; option < table + AS_COUNT(table); option++)
    if (strcmp(name, option->name) == 0)
      return option;
  return NULL;
}

bool as_option_is_switch(const char *name) {
  const Option *option = find_option(name);
  return option && option->kind == SWITCH;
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

static bool check_rules(const AsDocument *document, AsDiag *diag) {
  AsArena arena = {0};
  AsUserRules rules = {0};
  bool ok =
      as_user_rules_parse(&rules, document->text, document->bytes, document->file, &arena, diag);
  as_arena_release(&arena);
  return ok;
}

static bool parse_size(int64_t *bytes, const char *text, const char *flag, AsDiag *diag) {
  if (!as_bytes_parse(text, bytes))
    return as_diag_error(diag, flag, "expected a size such as 40GiB, not '%s'", text);
  if (*bytes < FEW_BYTES && !text[strspn(text, "0123456789." AS_BLANKS)]) {
    int count = (int)*bytes;
    as_diag_warning(diag, flag, "%d has no unit, so it is a count of bytes", count);
    as_diag_hint(diag, "write %dMiB or %dGiB, or %dB if bytes are meant", count, count, count);
  }
  return true;
}

static const char *list_words(const Option *option, AsArena *arena) {
  const char *list = option->words[0];
  for (int i = 1; i < AS_COUNT(option->words) && option->words[i]; i++) {
    bool is_last = i + 1 == AS_COUNT(option->words) || !option->words[i + 1];
    list = as_arena_format(arena, "%s%s%s", list, is_last ? " or " : ", ", option->words[i]);
  }
  return list;
}

static bool parse_value(Value *value, const char *text, AsArena *arena, AsDiag *diag) {
  const char *flag = as_arena_format(arena, "--%s", value->option->name);
  const char *const *words = value->option->words;
  for (int i = 0; i < AS_COUNT(value->option->words); i++)
    if (words[i] && strcasecmp(text, words[i]) == 0)
      value->word = words[i];
  if (value->word)
    return true;
  switch (value->option->kind) {
  case WORD:
    return as_diag_error(diag, flag, "expected %s, not '%s'", list_words(value->option, arena),
                         text);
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
    return parse_size(&value->integer, text, flag, diag);
  case COUNT: {
    char *end;
    errno = 0;
    value->integer = strtoll(text, &end, 10);
    return (end != text && !*end && errno == 0 && value->integer >= value->option->least) ||
           as_diag_error(diag, flag, "expected a whole number, %d or more, %s%s%snot '%s'",
                         value->option->least, words[0] ? "or " : "", words[0] ? words[0] : "",
                         words[0] ? ", " : "", text);
  }
  case SECONDS:
    return as_seconds_parse(text, &value->seconds) ||
           as_diag_error(diag, flag, "expected a time such as 10s, more than 0, not '%s'", text);
  case SWITCH:
    return !*text || strcmp(text, "true") == 0 ||
           as_diag_error(diag, flag, "expected true, not '%s'", text);
  case DOCUMENT:
    return read_document(&value->document, text, arena, diag);
  case RULES:
    return read_document(&value->document, text, arena, diag) &&
           as_encoding_normalize(&value->document.text, &value->document.bytes, text, arena,
                                 diag) &&
           check_rules(&value->document, diag);
  }
  return false;
}

static bool is_set(const AsOptions *options, const char *name) {
  for (int i = 0; i < options->values.count; i++)
    if (strcmp(options->values.items[i].option->name, name) == 0)
      return true;
  return false;
}

static bool check_exclusion(const AsOptions *options, const char *name, AsDiag *diag) {
  static const char *const pairs[][2] = {
      {"mesh", "devices"}, {"plan", "devices"}, {"plan", "random-plan"}};
  for (int i = 0; i < AS_COUNT(pairs); i++)
    for (int side = 0; side < 2; side++)
      if (strcmp(name, pairs[i][side]) == 0 && is_set(options, pairs[i][!side]))
        return as_diag_error(diag, NULL, "give --%s or --%s, not both", pairs[i][0], pairs[i][1]);
  return true;
}

static bool names_file(Kind kind) {
  return kind == CLUSTER || kind == DOCUMENT || kind == RULES;
}

bool as_options_set(AsOptions *options, const char *name, const char *value, AsDiag *diag) {
  Value parsed = {find_option(name)};
  if (!parsed.option) {
    as_diag_error(diag, NULL, "unknown option '%s'", name);
    as_diag_hint(diag, "the options are %s", as_names_join(as_option_name, &diag->arena));
  }
  if (!parsed.option || !check_exclusion(options, name, diag)) {
    diag->status = AS_BAD_USAGE;
    return false;
  }
  if (!parse_value(&parsed, value, &options->arena, diag)) {
    if (!names_file(parsed.option->kind))
      diag->status = AS_BAD_USAGE;
    return false;
  }
  parsed.given = as_arena_string(&options->arena, value, strlen(value));
  *AS_PUSH(&options->arena, &options->values) = parsed;
  Kind kind = parsed.option->kind;
  const char *path = kind == CLUSTER ? as_cluster_file(parsed.given) : parsed.given;
  if (path && names_file(kind))
    *AS_PUSH(&options->arena, &options->files) = path;
  return true;
}

void as_option_warn_replaced(const char *flag, const char *earlier, const char *later,
                             AsDiag *diag) {
  if (strcmp(earlier, later) != 0)
    as_diag_warning(diag, flag, "it is given again, so '%s' replaces '%s'", later, earlier);
}

void as_options_warn_replaced(const AsOptions *options, AsDiag *diag) {
  const char *last[AS_COUNT(table)] = {0};
  for (int i = 0; i < options->values.count; i++) {
    const Value *value = &options->values.items[i];
    const Option *option = value->option;
    if (last[option - table] && !option->repeats && option->kind != SWITCH)
      as_option_warn_replaced(as_arena_format(&diag->arena, "--%s", option->name),
                              last[option - table], value->given, diag);
    last[option - table] = value->given;
  }
}

bool as_options_add_rule(AsOptions *options, const char *op_name, const char *rule, AsDiag *diag) {
  AsArena *arena = &options->arena;
  const char *place = as_arena_format(arena, "the rule for '%s'", op_name);
  if (!*op_name || strpbrk(op_name, AS_BLANKS "=#") || strpbrk(rule, "\r\n"))
    return as_diag_error(diag, place, "expected the name of one op, and a rule on one line");
  const char *text = as_arena_format(arena, "version 1\n%s = %s\n", op_name, rule);
  Value value = {find_option("rules"), .document = {place, text, strlen(text)}};
  if (!check_rules(&value.document, diag))
    return false;
  *AS_PUSH(arena, &options->values) = value;
  return true;
}

const char *as_options_find_separator(const char *start, const char *end, const char *separators) {
  int depth = 0;
  char quote = 0;
  for (; start < end; start++) {
    if (quote)
      quote = *start == quote ? 0 : quote;
    else if (*start == '\'' || *start == '"')
      quote = *start;
    else if (depth == 0 && strchr(separators, *start))
      break;
    else
      depth += (*start == '(' || *start == '{') - (*start == ')' || *start == '}');
  }
  return start;
}

bool as_options_parse(AsOptions *options, const char *arguments, AsDiag *diag) {
  const char *end = arguments + strlen(arguments);
  for (const char *at = arguments; *(at += strspn(at, AS_BLANKS));) {
    const char *stop = as_options_find_separator(at, end, AS_BLANKS);
    const char *equals = as_options_find_separator(at, stop, "=");
    const char *value = equals + (equals < stop);
    bool enclosed =
        stop - value >= 2 && strchr("'\"{", *value) && stop[-1] == (*value == '{' ? '}' : *value);
    if (!as_options_set(
            options, as_arena_string(&diag->arena, at, equals - at),
            as_arena_string(&diag->arena, value + enclosed, stop - value - 2 * enclosed), diag))
      return false;
    at = stop;
  }
  as_options_warn_replaced(options, diag);
  return true;
}

void as_options_release(AsOptions *options) {
  as_arena_release(&options->arena);
  *options = (AsOptions){0};
}

static MlirAttribute make_attribute(MlirContext context, const Value *value) {
  if (value->word)
    return as_string_attribute(context, value->word);
  switch (value->option->kind) {
  case BYTES:
  case COUNT:
    return as_integer_attribute(context, value->integer);
  case SECONDS:
    return as_real_attribute(context, value->seconds);
  case SWITCH:
    return mlirUnitAttrGet(context);
  case DOCUMENT:
  case RULES:
    return as_document_attribute(context, &value->document);
  default:
    return as_string_attribute(context, value->text);
  }
}

// The setting that the option's values make, or null if it has none. A list goes on from `old`,
// unless that already ends with them: the same options may reach a module at several stages.
static MlirAttribute make_setting(const AsOptions *options, const Option *option, MlirAttribute old,
                                  MlirContext context, AsArena *arena) {
  if (option->kind == SWITCH && !mlirAttributeIsNull(old)) // a pass may have put its answer there
    return AS_NO_ATTRIBUTE;
  AS_LIST(MlirAttribute) items = {0};
  for (int i = 0; option->repeats && i < as_attribute_count(old); i++)
    *AS_PUSH(arena, &items) = mlirArrayAttrGetElement(old, i);
  int kept = items.count;
  for (int i = 0; i < options->values.count; i++)
    if (options->values.items[i].option == option)
      *AS_PUSH(arena, &items) = make_attribute(context, &options->values.items[i]);
  int added = items.count - kept;
  bool known = added <= kept;
  for (int i = kept; known && i < items.count; i++)
    known = mlirAttributeEqual(items.items[i - added], items.items[i]);
  if (known)
    return AS_NO_ATTRIBUTE;
  return option->repeats ? mlirArrayAttrGet(context, items.count, items.items)
                         : items.items[items.count - 1];
}

static bool has_function_with(MlirOperation module, const char *attribute) {
  AS_EACH_OP(op, as_op_body(module)) {
    if (as_op_has(op, attribute))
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

bool as_options_apply(const AsOptions *options, MlirOperation module, AsStage stage,
                      const char *place, AsDiag *diag) {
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
    if (mlirAttributeIsNull(settings[i]) || table[i].last_stage < stage)
      continue;
    if (table[i].last_stage <= AS_STAGE_PROPAGATE && is_planned(module))
      as_diag_warning(diag, place, "it is already planned, so --%s is unused", table[i].name);
    else
      as_op_set(module, table[i].setting, settings[i]);
  }
  as_arena_release(&arena);
  return ok;
}
