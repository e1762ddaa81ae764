// Reads the command line. As in LLVM's tools, a long option may have one dash or two, and its
// value follows an equals sign or is the next word.

#include "passes/passes.h"
#include "tools/driver/driver.h"

#include <string.h>

typedef struct {
  Driver *driver;
  const Flag *shared_flags, *own_flags;
  char **next, **end;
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

// Adds advice to the error just recorded, and fails.
static bool fail_usage(AsDiag *diag, const char *advice) {
  as_diag_hint(diag, "%.*s", (int)strcspn(advice, "\n"), advice);
  diag->status = AS_BAD_USAGE;
  return false;
}

static bool parse_option(Parser *parser, const char *word) {
  static const char advice[] = "--help lists the options";
  Driver *driver = parser->driver;
  AsDiag *diag = &driver->diag;
  size_t length = strcspn(word, "=");
  const char *spelling = as_arena_string(&diag->arena, word, length);
  const char *name = without_dashes(spelling), *value = word[length] ? word + length + 1 : NULL;
  const Flag *flag = find_flag(parser->own_flags, name);
  if (!flag)
    flag = find_flag(parser->shared_flags, name);
  bool is_pass = is_listed(as_pipeline_pass_name, name);
  if (!flag && !is_pass && !is_listed(as_option_name, name))
    return as_diag_error(diag, NULL, "unknown option '%s'", word) || fail_usage(diag, advice);

  bool takes_value = flag ? !flag->on : !is_pass;
  if (takes_value && !value && parser->next < parser->end)
    value = *parser->next++;
  if (takes_value != (value != NULL))
    return as_diag_error(diag, spelling, "expected %s value", takes_value ? "a" : "no") ||
           fail_usage(diag, advice);

  if (is_pass)
    *AS_PUSH(&diag->arena, &driver->pipelines) = name;
  else if (!flag)
    return as_options_set(&driver->options, name, value, diag);
  else if (flag->on)
    *flag->on = true;
  else if (flag->value)
    *flag->value = value;
  else
    *AS_PUSH(&diag->arena, flag->values) = value;
  return true;
}

static bool parse_word(Parser *parser) {
  Driver *driver = parser->driver;
  const char *word = *parser->next++;
  if (word[0] == '-' && word[1] != '\0')
    return parse_option(parser, word);
  if (driver->input)
    return as_diag_error(&driver->diag, NULL, "two inputs: '%s' and '%s'", driver->input, word) ||
           fail_usage(&driver->diag, driver->usage);
  driver->input = word;
  return true;
}

bool driver_parse(Driver *driver, int argc, char **argv, const Flag *flags) {
  bool help = false, version = false;
  const Flag shared_flags[] = {
      {"--help", .on = &help},
      {"-h", .on = &help},
      {"--version", .on = &version},
      {"--quiet", .on = &driver->quiet},
      {"--pass-pipeline", .values = &driver->pipelines},
      {"--mlir-print-ir-after-all", .on = &driver->print_after_all},
      {"--mlir-timing", .on = &driver->timing},
      {NULL},
  };
  Parser parser = {driver, shared_flags, flags, argv + 1, argv + argc};
  while (parser.next < parser.end)
    if (!parse_word(&parser))
      return false;

  if (help)
    fputs(driver->usage, stdout);
  else if (version)
    printf("%s " AUTOSHARD_VERSION "\n", driver->program);
  driver->answered = help || version;
  return driver->answered || driver->input ||
         as_diag_error(&driver->diag, NULL, "no input is given") ||
         fail_usage(&driver->diag, driver->usage);
}
