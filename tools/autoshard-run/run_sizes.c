#include "tools/autoshard-run/run_sizes.h"

#include "passes/pipeline/options.h"
#include "passes/pipeline/sizes/given.h"
#include "tools/autoshard-run/npy.h"

#include <inttypes.h>

// Adds the shape of each file whose argument varies, as the option would give it.
static bool add_files(Strings *entries, const AsTrial *trial, const char *const *paths,
                      AsArena *arena) {
  for (int i = 0; i < trial->signature.counts[AS_ARGUMENT]; i++) {
    const AsSlot *slot = &trial->signature.slots[AS_ARGUMENT][i];
    AsShape shape;
    if (!paths[i] || !as_type_has_formulas(slot->type))
      continue;
    if (!as_npy_read_shape(paths[i], &shape, trial->pass.diag))
      return false;
    if (shape.rank != slot->layouts->shape.rank || as_shape_elements(&shape) == 0)
      continue; // reading it will say what is wrong
    const char *entry = as_arena_format(arena, "%s=", slot->names.items[0]);
    for (int dim = 0; dim < shape.rank; dim++)
      entry = as_arena_format(arena, "%s%s%" PRId64, entry, dim ? "x" : "", shape.sizes[dim]);
    *AS_PUSH(arena, entries) = entry;
  }
  return true;
}

static void add_option(Strings *entries, const char *text, AsArena *arena) {
  for (const char *end = text + strlen(text), *comma = NULL; comma != end; text = comma + 1) {
    comma = as_options_find_separator(text, end, ",");
    *AS_PUSH(arena, entries) = as_arena_string(arena, text, (size_t)(comma - text));
  }
}

static AsSizes copy_example(const AsSizes *planned, AsArena *arena) {
  AsSizes sizes = {arena};
  for (int i = 0; i < planned->example.count; i++) {
    AsNamedSize size = planned->example.items[i];
    *AS_PUSH(arena, &sizes.example) =
        (AsNamedSize){as_arena_string(arena, size.name, strlen(size.name)), size.value};
  }
  return sizes;
}

static void add_run(AsRunSizesList *list, const AsSizes *sizes, const char *origin) {
  const char *label = "";
  for (int i = 0; i < sizes->example.count; i++)
    label = as_arena_format(sizes->arena, "%s%s%s=%" PRId64, label, i ? " " : "",
                            sizes->example.items[i].name, sizes->example.items[i].value);
  *AS_PUSH(sizes->arena, list) = (AsRunSizes){sizes->example.items, origin, label};
}

bool as_run_sizes_list(AsRunSizesList *list, const AsTrial *trial, const AsCommand *command,
                       const char *const *paths, AsArena *arena) {
  const Strings *options = &command->run_sizes;
  const char *origin = options->count ? "--run-sizes" : "--input";
  for (int run = 0; run < AS_MAX(options->count, 1); run++) {
    Strings entries = {0};
    AsSizes sizes = copy_example(&trial->pass.machine->sizes, arena);
    if (options->count > 0)
      add_option(&entries, options->items[run], arena);
    if (!add_files(&entries, trial, paths, arena) ||
        !as_signature_solve_sizes(&trial->signature, entries.items, entries.count, origin, &sizes,
                                  trial->pass.diag))
      return false;
    add_run(list, &sizes, origin);
  }
  return true;
}
