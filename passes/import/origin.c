// Reads where a node comes from: its module, its phase and its line of source. This metadata cannot
// change a number, so what is malformed is skipped. Many nodes carry the same strings, and each
// distinct one is parsed once.

#include "passes/import/program.h"

#include <stdlib.h>
#include <string.h>

// An entry is "key,path,class". The key repeats the path, so half of any further commas are in it.
static AsPt2Module *read_module(AsPt2Program *p, const char *entry, const char *end,
                                AsPt2Module *parent) {
  int commas = 0;
  for (const char *c = entry; c < end; c++)
    commas += *c == ',';
  if (commas < 2)
    return parent;
  const char *path = entry, *last = memrchr(entry, ',', end - entry);
  for (int i = 0; i < commas / 2; i++)
    path = strchr(path, ',') + 1;
  AsPt2Module *module = AS_NEW(&p->arena, AsPt2Module, 1);
  module->path = as_arena_string(&p->arena, path, last - path);
  module->class_name = as_arena_string(&p->arena, last + 1, end - last - 1);
  module->parent = parent;
  return module;
}

// The stack lists modules from the root inwards, with semicolons between them.
static AsPt2Module *read_module_stack(AsPt2Program *p, const AsJson *stack) {
  bool added;
  AsMapEntry *known =
      as_map_insert(&p->module_stacks, &p->arena, stack->string, stack->count, &added);
  for (const char *entry = stack->string; added && *entry;) {
    const char *end = strchrnul(entry, ';');
    known->pointer = read_module(p, entry, end, known->pointer);
    entry = *end ? end + 1 : end;
  }
  return known->pointer;
}

// Custom metadata is JSON within a string.
static bool read_backward_flag(AsPt2Program *p, const AsJson *custom) {
  bool added;
  AsMapEntry *known =
      as_map_insert(&p->backward_flags, &p->arena, custom->string, custom->count, &added);
  if (added) {
    const char *error;
    char *text = as_arena_string(&p->arena, custom->string, custom->count);
    const AsJson *phase =
        as_json_get(as_json_parse(&p->arena, text, custom->count, &error), "phase");
    known->integer = as_json_is(phase, AS_JSON_STRING) && strcmp(phase->string, "backward") == 0;
  }
  return known->integer;
}

// Frames read `File "model.py", line 12, in forward`, outermost first. The innermost one outside
// PyTorch itself is the line that the user can change.
static void read_source_line(AsPt2Program *p, const char *trace, AsPt2Origin *origin) {
  static const char opening[] = "File \"", middle[] = "\", line ";
  const char *best = NULL, *best_end = NULL;
  for (const char *file = trace; (file = strstr(file, opening));) {
    file += strlen(opening);
    const char *end = strchrnul(file, '"');
    bool in_torch = memmem(file, end - file, "/torch/", strlen("/torch/"));
    if (strncmp(end, middle, strlen(middle)) == 0 && (!best || !in_torch)) {
      best = file;
      best_end = end;
    }
  }
  long line = best ? strtol(best_end + strlen(middle), NULL, 10) : 0;
  if (line > 0 && line <= INT32_MAX) {
    origin->file = as_arena_string(&p->arena, best, best_end - best);
    origin->line = (int)line;
  }
}

AsPt2Origin as_pt2_read_origin(AsPt2Program *p, const char *name, const AsJson *metadata) {
  AsPt2Origin origin = {.name = name};
  const AsJson *stack = as_json_get(metadata, "nn_module_stack");
  const AsJson *custom = as_json_get(metadata, "custom");
  const AsJson *trace = as_json_get(metadata, "stack_trace");
  if (as_json_is(stack, AS_JSON_STRING))
    origin.module = read_module_stack(p, stack);
  if (as_json_is(custom, AS_JSON_STRING))
    origin.backward = read_backward_flag(p, custom);
  if (as_json_is(trace, AS_JSON_STRING))
    read_source_line(p, trace->string, &origin);
  return origin;
}
