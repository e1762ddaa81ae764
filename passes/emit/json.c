// The report, laid out with one placement or collective to a line.

#include "passes/emit/emit.h"
#include "passes/figures.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { FORMAT_VERSION = 1 };

static void write_string(AsText *text, const char *string) {
  as_text_quote(text, string, strlen(string));
}

static void write_seconds(AsText *text, const char *key, double seconds) {
  as_text_print(text, "  \"%s\": ", key);
  if (isfinite(seconds))
    as_text_real(text, seconds);
  else
    as_text_put(text, "null");
  as_text_put(text, ",\n");
}

static void write_placements(AsText *text, AsPass *pass, MlirOperation function,
                             const AsSignature *signature, AsSide side) {
  as_text_print(text, "  \"%s\": {", side == AS_ARGUMENT ? "placements" : "outputs");
  const char *separator = "\n    ";
  for (int i = 0; i < signature->counts[side]; i++) {
    const AsSlot *slot = &signature->slots[side][i];
    for (int n = 0; n < slot->names.count; n++, separator = ",\n    ") {
      as_text_put(text, separator);
      write_string(text, slot->names.items[n]);
      as_text_put(text, ": ");
      write_string(text, as_attribute_string(as_function_get(function, side, i, AS_ATTR_PLACEMENT),
                                             &pass->arena));
    }
  }
  as_text_put(text, signature->counts[side] ? "\n  },\n" : "},\n");
}

static void write_collectives(AsText *text, AsPass *pass, const AsFigures *figures) {
  as_text_put(text, "  \"collectives\": [");
  for (int i = 0; i < figures->collectives.count; i++) {
    const AsLaunch *launch = &figures->collectives.items[i];
    as_text_print(text, "%s\n    {\"kind\": \"%s\", \"axis\": \"%s\", \"bytes\": %" PRId64,
                  i ? "," : "", as_step_names[launch->kind],
                  as_axes_format(&pass->machine->mesh, launch->axes, &pass->arena), launch->bytes);
    as_text_put(text, ", \"seconds\": ");
    as_text_real(text, launch->seconds);
    as_text_print(text, ", \"tensors\": %d}", launch->tensor_count);
  }
  as_text_put(text, figures->collectives.count ? "\n  ],\n" : "],\n");
}

bool as_emit_json(AsPass *pass, AsText *text) {
  MlirOperation function;
  AsFigures figures;
  if (!as_pass_find_main(pass, &function) || !as_figures_compute(&figures, pass, function))
    return false;

  as_text_print(text, "{\n  \"version\": %d,\n  \"mesh\": \"%s\",\n", FORMAT_VERSION,
                as_mesh_format(&pass->machine->mesh, &pass->arena));
  write_placements(text, pass, function, &figures.signature, AS_ARGUMENT);
  write_placements(text, pass, function, &figures.signature, AS_RESULT);
  write_collectives(text, pass, &figures);
  as_text_put(text, "  \"unsharded_ops\": {");
  for (int i = 0; i < figures.unsharded_ops.count; i++) {
    as_text_put(text, i ? ", " : "");
    write_string(text, figures.unsharded_ops.items[i].name);
    as_text_print(text, ": %d", figures.unsharded_ops.items[i].count);
  }
  as_text_put(text, "},\n");
  write_seconds(text, "cost_seconds", as_attribute_real(as_op_get(function, AS_ATTR_COST), NAN));
  write_seconds(text, "bound_seconds", as_attribute_real(as_op_get(function, AS_ATTR_BOUND), NAN));
  write_seconds(text, "compute_seconds", figures.compute_seconds);
  write_seconds(text, "exposed_seconds", figures.exposed_seconds);
  write_seconds(text, "step_seconds", figures.step_seconds);
  as_text_print(text, "  \"limit_bytes\": %" PRId64 ",\n  \"peak_bytes\": %" PRId64 ",\n",
                pass->limit_bytes, figures.memory.peak_bytes);
  for (int kind = 0; kind < AS_MEMORY_KIND_COUNT; kind++)
    as_text_print(text, "%s\"%s\": %" PRId64, kind ? ", " : "  \"memory\": {",
                  as_memory_kind_names[kind], figures.memory.bytes[kind]);
  as_text_put(text, "}\n}\n");
  return true;
}
