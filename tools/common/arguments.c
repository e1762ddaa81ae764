// Reads the command line. As in LLVM's tools, a long option may have one dash or two, and its
// value follows an equals sign or is the next word.

#include "tools/common/driver.h"

#include "lib/support/map.h"

#include <mlir-c/Pass.h>
#include <mlir-c/RegisterEverything.h>
#include <string.h>
#include <unistd.h>

typedef struct {
  Driver *driver;
  const Flag *shared_flags, *own_flags;
  char **next, **end;
  bool options_ended; // by "--"
  AsMap given;        // the addresses of the values that flags have set
} Parser;

static const char *without_dashes(const char *word) {
  return word + (word[1] == '-' ? 2 : 1);
}

static const Flag *find_flag(const Flag *flags, const char *name) {
  for (; flags->name; flags++)
    if (strcmp(without_dashes(flags->name), name) == 0)
      return flags;
  return NULL;
}

static bool is_listed(const char *(*list)(int), const char *name) {
  for (int i = 0; list(i); i++)
    if (strcmp(list(i), name) == 0)
      return true;
  return false;
}

// The C API has no look-up in the registry of passes, so this tries to parse the name.
static bool is_upstream_pass(const char *name) {
  if (!*name || name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-")])
    return false;
  mlirRegisterAllPasses();
  MlirContext context = mlirContextCreateWithThreading(false);
  MlirPassManager manager = mlirPassManagerCreate(context);
  AsText fault = {0};
  bool found = mlirLogicalResultIsSuccess(mlirOpPassManagerAddPipeline(
      mlirPassManagerGetAsOpPassManager(manager), as_ref(name), as_ref_append, &fault));
  as_text_release(&fault);
  mlirPassManagerDestroy(manager);
  mlirContextDestroy(context);
  return found;
}

static bool is_pass(const char *name) {
  return is_listed(as_pipeline_pass_name, name) || strcmp(name, AS_WHOLE_PIPELINE) == 0 ||
         is_upstream_pass(name);
}

bool driver_fail_usage(Driver *driver, const char *cause) {
  as_diag_error(&driver->diag, NULL, "%s", cause);
  as_diag_hint(&driver->diag, "%.*s", (int)strcspn(driver->usage, "\n"), driver->usage);
  as_diag_hint(&driver->diag, "--help lists the options");
  driver->diag.status = AS_BAD_USAGE;
  return false;
}

static bool set_flag(Parser *parser, const Flag *flag, const char *value) {
  Driver *driver = parser->driver;
  AsArena *arena = &driver->diag.arena;
  if (flag->on && !flag->value && value) {
    *flag->on = strcmp(value, "true") == 0 || strcmp(value, "1") == 0;
    return *flag->on || strcmp(value, "false") == 0 || strcmp(value, "0") == 0 ||
           driver_fail_usage(driver, as_arena_format(arena, "%s takes no value", flag->name));
  }
  if (flag->on)
    *flag->on = true;
  if (flag->value && value) {
    bool is_first;
    as_map_insert(&parser->given, arena, (const char *)&flag->value, sizeof flag->value, &is_first);
    if (!is_first)
      as_option_warn_replaced(flag->name, *flag->value, value, &driver->diag);
    *flag->value = value;
  }
  if (flag->values)
    *AS_PUSH(arena, flag->values) = value;
  return true;
}

static bool parse_option(Parser *parser, const char *word) {
  Driver *driver = parser->driver;
  AsArena *arena = &driver->diag.arena;
  size_t length = strcspn(word, "=");
  const char *name = without_dashes(as_arena_string(arena, word, length));
  const char *value = word[length] ? word + length + 1 : NULL;
  const Flag *flag = find_flag(parser->own_flags, name);
  if (!flag)
    flag = find_flag(parser->shared_flags, name);
  if (!flag && !is_listed(as_option_name, name)) {
    if (!is_pass(name))
      return driver_fail_usage(driver, as_arena_format(arena, "unknown option '%s'", word));
    *AS_PUSH(arena, &driver->pipelines) =
        value ? as_arena_format(arena, "%s{%s}", name, value) : name;
    return true;
  }
  bool is_switch = flag ? flag->on != NULL : as_option_is_switch(name);
  if (!value && !is_switch && parser->next < parser->end)
    value = *parser->next++;
  bool may_be_empty = is_switch || (value && flag && flag->values);
  if (!(value && *value) && !may_be_empty)
    return driver_fail_usage(driver,
                             as_arena_format(arena, "%.*s needs a value", (int)length, word));
  return flag ? set_flag(parser, flag, value)
              : as_options_set(&driver->options, name, value ? value : "", &driver->diag);
}

static bool parse_word(Parser *parser) {
  Driver *driver = parser->driver;
  const char *word = *parser->next++;
  if (!parser->options_ended && strcmp(word, "--") == 0)
    parser->options_ended = true;
  else if (!parser->options_ended && word[0] == '-' && word[1] != '\0')
    return parse_option(parser, word);
  else if (driver->input)
    return driver_fail_usage(
        driver,
        as_arena_format(&driver->diag.arena, "two inputs: '%s' and '%s'", driver->input, word));
  else
    driver->input = word;
  return true;
}

bool driver_parse(Driver *driver, int argc, char **argv, const Flag *flags) {
  bool help = false, version = false, single_threaded = false;
  const Flag shared_flags[] = {
      {"--help", .on = &help},
      {"-h", .on = &help},
      {"--version", .on = &version},
      {"--quiet", .on = &driver->quiet},
      {"-q", .on = &driver->quiet},
      {"--pass-pipeline", .values = &driver->pipelines},
      {"--allow-unregistered-dialect", .on = &driver->allow_unregistered},
      {"--mlir-print-ir-before-all", .on = &driver->print_before_all},
      {"--mlir-print-ir-after-all", .on = &driver->print_after_all},
      {"--mlir-timing", .on = &driver->timing},
      {"--mlir-disable-threading", .on = &single_threaded}, // it always is
      {NULL},
  };
  Parser parser = {driver, shared_flags, flags, argv + 1, argv + argc};
  while (parser.next < parser.end)
    if (!parse_word(&parser))
      return false;
  as_options_warn_replaced(&driver->options, &driver->diag);
  *AS_PUSH(&driver->arena, &driver->files_read) = driver->input ? driver->input : "-";
  for (int i = 0; i < driver->options.files.count; i++)
    *AS_PUSH(&driver->arena, &driver->files_read) = driver->options.files.items[i];

  if (help)
    fputs(driver->usage, stdout);
  else if (version)
    printf("%s " AUTOSHARD_VERSION "\n", driver->program);
  driver->answered = help || version;
  return driver->answered || driver->input || (argc > 1 && !isatty(STDIN_FILENO)) ||
         driver_fail_usage(driver, "no input is given");
}
