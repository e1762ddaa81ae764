// The figures for scripts, laid out with one placement or collective to a line.

#include "passes/emit/report/report.h"

#include "passes/emit/report/overview.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { FORMAT_VERSION = 1 };

static void write_string(AsText *text, const char *string) {
  as_text_quote(text, string, strlen(string));
}

static void write_real(AsText *text, const char *key, double value) {
  as_text_print(text, "  \"%s\": ", key);
  if (isfinite(value))
    as_text_real(text, value);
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

static void write_collectives(AsText *text, AsPass *pass, const AsPrediction *prediction) {
  as_text_put(text, "  \"collectives\": [");
  for (int i = 0; i < prediction->simulation.launches.count; i++) {
    const AsLaunch *launch = prediction->simulation.launches.items[i].launch;
    as_text_print(text, "%s\n    {\"kind\": \"%s\", \"axis\": \"%s\", \"bytes\": %" PRId64,
                  i ? "," : "", as_hops[launch->kind].name,
                  as_axes_format(&pass->machine->mesh, launch->axes, &pass->arena), launch->bytes);
    as_text_put(text, ", \"seconds\": ");
    as_text_real(text, launch->seconds);
    int stage = prediction->rank.program.ops[launch->members[0]].loop.stage;
    if (stage)
      as_text_print(text, ", \"stage\": %d", stage - 1);
    as_text_print(text, ", \"tensors\": %d, \"runs\": %d}", launch->member_count,
                  prediction->simulation.launches.items[i].trips);
  }
  as_text_put(text, prediction->simulation.launches.count ? "\n  ],\n" : "],\n");
}

static void write_strategies(AsText *text, const AsMesh *mesh, const AsOverview *overview) {
  as_text_put(text, "  \"strategies\": {");
  for (int axis = 0; axis < mesh->axis_count; axis++)
    as_text_print(text, "%s\"%s\": \"%s\"", axis ? ", " : "", mesh->names[axis],
                  overview->axes[axis].strategy);
  as_text_put(text, "},\n");
}

static void write_sizes(AsText *text, const AsOverview *overview) {
  as_text_put(text, "  \"sizes\": {");
  for (int i = 0; i < overview->sizes.count; i++) {
    const AsSizeOverview *size = &overview->sizes.items[i];
    as_text_print(text, "%s\n    \"%s\": {\"of\": ", i ? "," : "", size->name);
    write_string(text, size->place);
    as_text_print(text, ", \"planned\": %" PRId64 ", \"largest\": ", size->example);
    as_text_print(text, size->largest ? "%" PRId64 "}" : "null}", size->largest);
  }
  as_text_put(text, overview->sizes.count ? "\n  },\n" : "},\n");
}

static void write_pipeline(AsText *text, AsPass *pass, const AsPrediction *prediction,
                           const AsOverview *overview) {
  const AsPipeline *pipeline = prediction->rank.program.pipeline;
  const AsMesh *mesh = &pass->machine->mesh;
  if (!pipeline) {
    as_text_put(text, "  \"pipeline\": null,\n  \"schedule\": null,\n  \"stages\": [],\n");
    return;
  }
  as_text_print(text, "  \"pipeline\": \"%s\",\n  \"schedule\": \"%s\",\n  \"stages\": [",
                as_axes_format(mesh, mesh->pipeline, &pass->arena),
                as_schedule_names[pipeline->schedule]);
  for (int i = 0; i < overview->stages.count; i++) {
    const AsStageOverview *stage = &overview->stages.items[i];
    as_text_print(text, "%s\n    {\"rank\": %d, \"first\": ", i ? "," : "", stage->rank);
    write_string(text, stage->first_module);
    as_text_put(text, ", \"last\": ");
    write_string(text, stage->last_module);
    as_text_put(text, ", \"seconds\": ");
    as_text_real(text, stage->seconds);
    as_text_print(text, ", \"sent_bytes\": %" PRId64 "}", stage->sent_bytes);
  }
  as_text_put(text, "\n  ],\n");
}

static void write_summary(AsText *text, AsPass *pass, const AsPrediction *prediction) {
  AsText summary = {0};
  as_report_summary(pass, prediction, &summary);
  as_text_put(text, "  \"summary\": ");
  write_string(text, summary.data);
  as_text_put(text, "\n");
  as_text_release(&summary);
}

void as_report_json(AsPass *pass, const AsPrediction *prediction, AsText *text) {
  MlirOperation function = prediction->rank.function;
  AsOverview overview = as_overview_read(pass, prediction);
  as_text_print(text, "{\n  \"version\": %d,\n  \"mesh\": \"%s\",\n", FORMAT_VERSION,
                as_mesh_format(&pass->machine->mesh, &pass->arena));
  write_strategies(text, &pass->machine->mesh, &overview);
  write_placements(text, pass, function, &prediction->rank.signature, AS_ARGUMENT);
  write_placements(text, pass, function, &prediction->rank.signature, AS_RESULT);
  write_collectives(text, pass, prediction);
  as_text_put(text, "  \"unsharded_ops\": {");
  for (int i = 0; i < prediction->unsharded_ops.count; i++) {
    as_text_put(text, i ? ", " : "");
    write_string(text, prediction->unsharded_ops.items[i].name);
    as_text_print(text, ": %d", prediction->unsharded_ops.items[i].count);
  }
  as_text_put(text, "},\n");
  as_text_print(text, "  \"assumed_loops\": %d,\n  \"unsized_values\": %d,\n",
                overview.unknowns.assumed_loops, overview.unknowns.unsized_values);
  write_real(text, "cost_seconds", overview.cost_seconds);
  write_real(text, "bound_seconds", overview.bound_seconds);
  write_real(text, "compute_seconds", prediction->simulation.compute_seconds);
  write_real(text, "exposed_seconds", prediction->simulation.exposed_seconds);
  write_real(text, "optimizer_seconds", prediction->simulation.optimizer_seconds);
  write_real(text, "step_seconds", prediction->simulation.step_seconds);
  write_real(text, "step_bound_seconds", overview.step_bound_seconds);
  write_real(text, "recomputed_seconds", prediction->simulation.recomputed_seconds);
  write_real(text, "bubble_seconds", prediction->simulation.bubble_seconds);
  as_text_print(text, "  \"microbatches\": %d,\n", overview.microbatches);
  write_pipeline(text, pass, prediction, &overview);
  as_text_put(text, "  \"routed_axes\": ");
  if (overview.routed_axes)
    write_string(text, as_axes_format(&pass->machine->mesh, overview.routed_axes, &pass->arena));
  else
    as_text_put(text, "null");
  as_text_put(text, ",\n");
  write_real(text, "mfu", overview.mfu);
  write_real(text, "utilisation", overview.utilisation);
  as_text_print(text, "  \"bucket_bytes\": %" PRId64 ",\n",
                as_pass_overlap_options(pass).bucket_bytes);
  as_text_print(text, "  \"limit_bytes\": %" PRId64 ",\n  \"peak_bytes\": %" PRId64 ",\n",
                pass->limit_bytes, prediction->simulation.memory.peak_bytes);
  for (int kind = 0; kind < AS_MEMORY_KIND_COUNT; kind++)
    as_text_print(text, "%s\"%s\": %" PRId64, kind ? ", " : "  \"memory\": {",
                  as_memory_kind_names[kind], prediction->simulation.memory.bytes[kind]);
  as_text_put(text, "},\n");
  write_sizes(text, &overview);
  write_summary(text, pass, prediction);
  as_text_put(text, "}\n");
}
