// The tables that the runtime's Pipeline works from. An action is written as a letter and its
// stage, as in "B3", and a timetable lists an action once for each microbatch.

#include "dialect/autoshard/send.h"
#include "passes/emit/python/source.h"

enum { LINE_WIDTH = 100 };

static const char *name_action(AsLoop loop, AsArena *arena) {
  return as_arena_format(arena, "%c%d", "FBW"[loop.action], loop.stage - 1);
}

static bool write_send(AsPySource *source, const AsProgramOp *op, const char *ends) {
  AsLayouts *layouts;
  int layout;
  if (!as_send_read_layout(&layouts, &layout, as_source_op(op), source->pass->machine,
                           source->pass->diag))
    return false;
  AsText *text = &source->pipeline_tables;
  as_text_print(text, "    (%s, torch.%s, ", ends, as_dtypes[layouts->shape.dtype].name);
  as_py_write_layouts(source, text, layouts, layout, AS_NONE);
  as_text_put(text, "),\n");
  return true;
}

static bool write_outside(AsPySource *source, int *numbers) {
  const AsProgram *program = &source->rank.program;
  as_text_put(&source->pipeline_tables, "SENDS = [\n");
  for (int index = 0, count = 0; index < program->op_count; index++) {
    const AsProgramOp *op = &program->ops[index];
    if (!op->sends || op->loop.number)
      continue;
    numbers[index] = count++;
    int from = as_stage_rank(program->pipeline, as_program_stage(program, op->operands[0]));
    const char *to = op->to_stage ? as_arena_format(source->arena, "%d", op->to_stage - 1) : "None";
    if (!write_send(source, op, as_arena_format(source->arena, "%d, %s", from, to)))
      return false;
  }
  as_text_put(&source->pipeline_tables, "]\n");
  return true;
}

static void write_timetable(AsPySource *source, const AsSchedule *schedule, const int *actions,
                            AsLoop loop) {
  AsText *text = &source->pipeline_tables;
  const AsTimetable *timetable = as_pipeline_timetable(schedule->program->pipeline, loop.trips);
  as_text_print(text, "TIMETABLE_%d = \"\"\"\n", loop.number);
  size_t start = text->length;
  for (const AsTurn *turn = timetable->items; turn < timetable->items + timetable->count; turn++) {
    if (actions[turn->action] == AS_NONE)
      continue;
    if (text->length > start)
      as_text_put(text, text->length - start > LINE_WIDTH ? "\n" : " ");
    start = text->data[text->length - 1] == '\n' ? text->length : start;
    as_text_put(text, name_action(schedule->sections[actions[turn->action]].loop, source->arena));
  }
  as_text_put(text, "\n\"\"\"\n");
}

// A send that nothing uses has no number.
static bool write_loop(AsPySource *source, const AsSchedule *schedule, int first, int end,
                       int *numbers) {
  const AsProgram *program = schedule->program;
  int *done = AS_NEW(source->arena, int, end); // by section: how many of its sends
  as_text_print(&source->pipeline_tables, "SENDS_%d = [\n", schedule->sections[first].loop.number);
  for (int index = 0, count = 0; index < program->op_count; index++) {
    int from = schedule->op_sections[index];
    if (!program->ops[index].sends || from < first || from >= end)
      continue;
    int to = schedule->sections[from].sends.items[done[from]++].to_section;
    numbers[index] = to == AS_NONE ? AS_NONE : count++;
    if (to != AS_NONE &&
        !write_send(source, &program->ops[index],
                    as_arena_format(source->arena, "\"%s\", \"%s\"",
                                    name_action(schedule->sections[from].loop, source->arena),
                                    name_action(schedule->sections[to].loop, source->arena))))
      return false;
  }
  as_text_put(&source->pipeline_tables, "]\n");
  return true;
}

static void write_groups(AsPySource *source) {
  const AsProgram *program = &source->rank.program;
  const AsMesh *mesh = &source->pass->machine->mesh;
  bool used[1 << AS_MAX_AXES] = {0};
  for (const AsProgramOp *op = program->ops; op < program->ops + program->op_count; op++)
    if (as_is_collective(op))
      used[op->hop->axes] = true;
  as_text_print(&source->pipeline_tables, "PIPELINE = \"%s\", [",
                as_axes_format(mesh, mesh->pipeline, source->arena));
  for (AsAxes axes = 1, count = 0; axes < AS_COUNT(used); axes++)
    if (used[axes])
      as_text_print(&source->pipeline_tables, "%s\"%s\"", count++ ? ", " : "",
                    as_axes_format(mesh, axes, source->arena));
  as_text_put(&source->pipeline_tables, "]\n");
}

bool as_py_write_sends(AsPySource *source, const AsSchedule *schedule, int *numbers) {
  as_text_put(&source->pipeline_tables,
              "\n\n# The pipeline's axis, and the groups within its stages. Then for each send: "
              "its two ends, dtype,\n# shape and placement. An end is a rank of the pipeline, "
              "or in a loop an action.\n");
  write_groups(source);
  if (!write_outside(source, numbers))
    return false;
  for (int first = 0, end; first < schedule->section_count; first = end) {
    end = first + 1;
    if (!schedule->sections[first].loop.number)
      continue;
    const int *actions = as_schedule_find_actions(schedule, first, &end, source->arena);
    if (!write_loop(source, schedule, first, end, numbers))
      return false;
    write_timetable(source, schedule, actions, schedule->sections[first].loop);
  }
  return true;
}
