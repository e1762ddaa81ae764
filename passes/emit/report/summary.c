// The plan on one screen. The figures come first, and folded placements fill the lines left.

#include "passes/emit/report/report.h"

#include "lib/sharding/rule.h"
#include "lib/support/fold.h"
#include "lib/support/units.h"
#include "passes/emit/report/overview.h"
#include "passes/emit/report/terminal.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum {
  SCREEN_LINES = 24,
  SCREEN_WIDTH = 100,
  LABEL_WIDTH = 10,
  PLACEMENT_WIDTH = 44, // at most
  INPUT_LINES = 2,      // that inputs keep, however small they are
};

typedef struct {
  AsPass *pass;
  AsArena *arena;
  const AsPrediction *prediction;
  AsOverview overview;
  AsText *text;
  int line_count;
} Summary;

// Every line goes through here, so no name can bring a control character to the terminal.
static void write_line(Summary *s, const char *label, const char *format, ...) AS_PRINTF(3);
static void write_line(Summary *s, const char *label, const char *format, ...) {
  va_list args;
  va_start(args, format);
  const char *line = as_arena_vformat(s->arena, format, args);
  va_end(args);
  as_text_print(s->text, "%-*s%s\n", LABEL_WIDTH, label,
                as_terminal_text(line, SCREEN_WIDTH - LABEL_WIDTH, s->arena));
  s->line_count++;
}

// Three digits or so, and a decimal point in any locale.
static const char *format_number(Summary *s, double value) {
  double scale = value < 10 ? 100 : value < 100 ? 10 : 1;
  return value < 100 ? as_number_format(round(value * scale) / scale, s->arena)
                     : as_arena_format(s->arena, "%.0f", value);
}

static const char *format_seconds(Summary *s, double seconds) {
  static const char *const units[] = {"s", "ms", "us", "ns"};
  int unit = 0;
  for (; seconds > 0 && seconds < 1 && unit + 1 < AS_COUNT(units); unit++)
    seconds *= 1000;
  return as_arena_format(s->arena, "%s %s", format_number(s, seconds), units[unit]);
}

static const char *plural(int count) {
  return count == 1 ? "" : "s";
}

static void write_axes(Summary *s) {
  const AsMesh *mesh = &s->pass->machine->mesh;
  int ranks = as_mesh_group_size(mesh, as_mesh_all_axes(mesh));
  write_line(s, "Mesh", "%d rank%s of %s", ranks, plural(ranks), s->pass->machine->cluster.device);
  const char *names[AS_MAX_AXES];
  int width = 0;
  for (int axis = 0; axis < mesh->axis_count; axis++) {
    names[axis] = as_arena_format(s->arena, "%s=%d", mesh->names[axis], mesh->sizes[axis]);
    width = AS_MAX(width, (int)strlen(names[axis]));
  }
  for (int axis = 0; axis < mesh->axis_count; axis++) {
    const AsAxisOverview *use = &s->overview.axes[axis];
    const char *line = as_arena_format(s->arena, "%-*s  %s", width, names[axis], use->strategy);
    const char *traffic =
        as_arena_format(s->arena, " (%d collective%s, %s)", use->launch_count,
                        plural(use->launch_count), format_seconds(s, use->seconds));
    bool fits = strlen(line) + strlen(traffic) <= SCREEN_WIDTH - LABEL_WIDTH;
    write_line(s, "", "%s%s", line, use->launch_count && fits ? traffic : "");
  }
  if (s->overview.routed_axes)
    write_line(s, "Experts",
               "tokens travel on %s; planned for a rank that gets %d%% of an even share",
               as_axes_format(mesh, s->overview.routed_axes, s->arena), AS_ROUTED_PERCENT);
}

static void write_step(Summary *s) {
  const AsSimulation *f = &s->prediction->simulation;
  double copy_seconds = f->step_seconds - f->compute_seconds - f->exposed_seconds -
                        f->optimizer_seconds - f->bubble_seconds;
  const char *line = as_arena_format(
      s->arena, "%s = %s compute + %s exposed communication", format_seconds(s, f->step_seconds),
      format_seconds(s, f->compute_seconds), format_seconds(s, f->exposed_seconds));
  const char *rest = "";
  if (f->bubble_seconds > 0)
    rest = as_arena_format(s->arena, " + %s bubble", format_seconds(s, f->bubble_seconds));
  if (f->optimizer_seconds > 0)
    rest = as_arena_format(s->arena, "%s + %s optimizer", rest,
                           format_seconds(s, f->optimizer_seconds));
  if (copy_seconds > 1e-3 * f->step_seconds)
    rest = as_arena_format(s->arena, "%s + %s copies", rest, format_seconds(s, copy_seconds));
  bool fits = strlen(line) + strlen(rest) <= SCREEN_WIDTH - LABEL_WIDTH;
  write_line(s, "Step", "%s%s", line, fits ? rest : "");
  if (!fits)
    write_line(s, "", "%s", rest + 1);
  const char *facts = "predicted";
  if (isfinite(s->overview.mfu))
    facts = as_arena_format(s->arena, "%s, at an MFU of %.0f%%", facts, 100 * s->overview.mfu);
  if (s->overview.microbatches > 1)
    facts = as_arena_format(s->arena, "%s, in %d microbatches", facts, s->overview.microbatches);
  if (f->recomputed_seconds > 0)
    facts = as_arena_format(s->arena, "%s, with %s of recomputation", facts,
                            format_seconds(s, f->recomputed_seconds));
  write_line(s, "", "%s", facts);
  int loops = s->overview.unknowns.assumed_loops;
  if (loops)
    write_line(s, "", "the trips of %d loop%s are assumed", loops, plural(loops));
}

static void write_sizes(Summary *s) {
  enum { MOST_LINES = 4 };
  for (int i = 0; i < AS_MIN(s->overview.sizes.count, MOST_LINES); i++) {
    const AsSizeOverview *size = &s->overview.sizes.items[i];
    const char *line = as_arena_format(s->arena, "%s varies: the figures are for %" PRId64,
                                       size->place, size->example);
    if (size->largest)
      line = as_arena_format(s->arena, "%s, and the plan fits up to %" PRId64, line, size->largest);
    write_line(s, i ? "" : "Sizes", "%s", line);
  }
}

static void write_memory(Summary *s) {
  const AsMemoryUse *memory = &s->prediction->simulation.memory;
  int64_t limit = s->pass->limit_bytes;
  int unsized = s->overview.unknowns.unsized_values;
  if (unsized)
    write_line(s, "Memory", "unknown: %d value%s cannot be sized%s", unsized, plural(unsized),
               memory->peak_bytes ? ", and the others take" : "");
  if (unsized && !memory->peak_bytes)
    return;
  write_line(s, unsized ? "" : "Memory", "%s of %s per rank (%.0f%%)%s",
             as_bytes_format(memory->peak_bytes, s->arena), as_bytes_format(limit, s->arena),
             100.0 * memory->peak_bytes / limit,
             memory->peak_bytes > limit ? ": over the limit" : "");
  const char *line = NULL;
  for (int kind = 0; kind < AS_MEMORY_KIND_COUNT; kind++) {
    if (memory->bytes[kind] == 0)
      continue;
    const char *part = as_arena_format(s->arena, "%s %s", as_memory_kind_label(kind),
                                       as_bytes_format(memory->bytes[kind], s->arena));
    if (line && strlen(line) + strlen(part) + 2 > SCREEN_WIDTH - LABEL_WIDTH) {
      write_line(s, "", "%s,", line);
      line = NULL;
    }
    line = line ? as_arena_format(s->arena, "%s, %s", line, part) : part;
  }
  if (line)
    write_line(s, "", "%s", line);
  if (s->overview.most_activation_bytes)
    write_line(s, "", "activations reach %s at their own peak",
               as_bytes_format(s->overview.most_activation_bytes, s->arena));
}

static void write_search(Summary *s) {
  double step = s->prediction->simulation.step_seconds, bound = s->overview.step_bound_seconds;
  double ratio = fmax(1, step / bound);
  if (bound > 0)
    write_line(s, "Bound", "no plan's step is under %s, and this is %s%s that%s",
               format_seconds(s, bound), format_number(s, ratio < 2 ? 100 * (ratio - 1) : ratio),
               ratio < 2 ? "% above" : "x", ratio > 1.1 ? ": a weak bound" : "");

  for (int i = 0; i < s->overview.baselines.count; i++) {
    const AsNamedBaseline *plain = &s->overview.baselines.items[i];
    const char *label = i ? "" : "Instead", *peak = as_bytes_format(plain->peak_bytes, s->arena);
    if (plain->peak_bytes > s->pass->limit_bytes)
      write_line(s, label, "plain %s does not fit: it needs %s", plain->name, peak);
    else
      write_line(s, label, "plain %s would take %s%s and need %s", plain->name,
                 format_seconds(s, plain->step_seconds),
                 step > 0 ? as_arena_format(s->arena, " (%sx)",
                                            format_number(s, plain->step_seconds / step))
                          : "",
                 peak);
  }
}

static void write_unsharded(Summary *s) {
  const AsOpCount *ops = s->prediction->unsharded_ops.items;
  int kinds = s->prediction->unsharded_ops.count, count = 0;
  for (int i = 0; i < kinds; i++)
    count += ops[i].count;
  if (kinds)
    write_line(s, "No rule", "%d op%s replicated: %s%s", count, count == 1 ? " is" : "s are",
               ops[0].name, kinds > 1 ? as_arena_format(s->arena, " and %d more", kinds - 1) : "");
}

typedef struct {
  AsLines lines; // their bodies are placements
  double *bytes; // by member
  int shown_count;
  bool *shown; // by line
} Table;

// The arguments of one role, each under its first name.
static Table list_arguments(Summary *s, AsArgumentRole role) {
  const AsSignature *signature = &s->prediction->rank.signature;
  Table table = {.bytes = AS_NEW(s->arena, double, signature->counts[AS_ARGUMENT]),
                 .shown = AS_NEW(s->arena, bool, signature->counts[AS_ARGUMENT])};
  for (int i = 0; i < signature->counts[AS_ARGUMENT]; i++) {
    const AsSlot *slot = &signature->slots[AS_ARGUMENT][i];
    if (slot->role != (int)role)
      continue;
    MlirAttribute placement =
        as_function_get(s->prediction->rank.function, AS_ARGUMENT, i, AS_ATTR_PLACEMENT);
    table.bytes[table.lines.count] = (double)as_shape_bytes(&slot->layouts->example);
    as_lines_add(&table.lines, slot->names.items[0], as_attribute_string(placement, s->arena),
                 s->arena);
  }
  as_lines_fold_numbers(&table.lines, s->arena);
  return table;
}

static double line_bytes(const Table *table, int line) {
  double bytes = 0;
  for (int i = 0; i < table->lines.items[line].members.count; i++)
    bytes += table->bytes[table->lines.items[line].members.items[i]];
  return bytes;
}

static int label_width(const Table *table) {
  size_t width = 0;
  for (int i = 0; i < table->lines.count; i++)
    width = AS_MAX(width, strlen(table->lines.items[i].body));
  return (int)AS_MIN(width, PLACEMENT_WIDTH);
}

// Shows the largest rows that fit, with a line to spare for the rest.
static void choose_rows(Table *table, int lines) {
  table->shown_count = table->lines.count <= lines ? table->lines.count : lines - 1;
  for (int n = 0; n < table->shown_count; n++) {
    int best = AS_NONE;
    for (int i = 0; i < table->lines.count; i++)
      if (!table->shown[i] && (best == AS_NONE || line_bytes(table, i) > line_bytes(table, best)))
        best = i;
    table->shown[best] = true;
  }
}

static void write_table(Summary *s, const Table *table, const char *label, int width) {
  int hidden_count = 0;
  double hidden_bytes = 0, bytes = 0;
  for (int i = 0; i < table->lines.count; i++) {
    const AsLine *row = &table->lines.items[i];
    bytes += line_bytes(table, i);
    if (table->shown[i]) {
      write_line(s, label, "%-*s  %s", width, as_terminal_text(row->body, width, s->arena),
                 as_terminal_text(row->name, SCREEN_WIDTH - LABEL_WIDTH - width - 2, s->arena));
      label = "";
    } else {
      hidden_count += row->members.count;
      hidden_bytes += line_bytes(table, i);
    }
  }
  if (hidden_count)
    write_line(s, label, "and %d more, with %s%% of the bytes; --emit=html lists them all",
               hidden_count, format_number(s, bytes > 0 ? 100 * hidden_bytes / bytes : 0));
}

static void write_placements(Summary *s) {
  Table inputs = list_arguments(s, AS_INPUT), parameters = list_arguments(s, AS_PARAMETER);
  int width = AS_MAX(label_width(&inputs), label_width(&parameters));
  int name_width = SCREEN_WIDTH - LABEL_WIDTH - width - 2;
  int lines = AS_MAX(SCREEN_LINES - s->line_count, 2 * INPUT_LINES);
  if (inputs.lines.count + parameters.lines.count > lines) {
    as_lines_fold_parts(&inputs.lines, name_width, s->arena);
    as_lines_fold_parts(&parameters.lines, name_width, s->arena);
  }
  int input_lines = AS_MIN(inputs.lines.count, AS_MAX(INPUT_LINES, lines - parameters.lines.count));
  choose_rows(&inputs, input_lines);
  choose_rows(&parameters, lines - input_lines);
  write_table(s, &inputs, "Inputs", width);
  write_table(s, &parameters, "Weights", width);
}

void as_report_summary(AsPass *pass, const AsPrediction *prediction, AsText *text) {
  Summary s = {pass, &pass->arena, prediction, as_overview_read(pass, prediction), text};
  write_axes(&s);
  write_step(&s);
  write_memory(&s);
  write_sizes(&s);
  write_search(&s);
  write_unsharded(&s);
  write_placements(&s);
}
