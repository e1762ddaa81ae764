// Outside a loop, the statements of a stage stand under an `if` for its rank. Within one, each
// stage is a generator of one microbatch, which yields after each action and so keeps its
// activations until the next. The runtime steps those as the timetable says.

#include "passes/emit/python/printer.h"

static void note_shared(const AsPyVariables *variables, bool *in_stage, AsPyVariables *shared,
                        AsArena *arena) {
  for (int i = 0; i < variables->count; i++) {
    if (in_stage[variables->items[i]])
      *AS_PUSH(arena, shared) = variables->items[i];
    in_stage[variables->items[i]] = false;
  }
}

// A variable of one stage is None on the other ranks, if all ranks name it. A carried one must
// exist outside its generator.
static void write_declarations(AsPyPrinter *p, const AsPyStatements *body,
                               const AsPyVariables *results, const AsPyVariables *saved) {
  const AsPyVariable *variables = p->source->variables.items;
  bool *in_stage = AS_NEW(p->arena, bool, p->source->variables.count);
  AsPyVariables shared = {0}, plain = {0};
  for (const AsPyStatement *s = body->items; s < body->items + body->count; s++) {
    if (!s->loop.stage)
      note_shared(&s->uses, in_stage, &shared, p->arena);
    for (int i = 0; s->loop.stage && i < s->definitions.count; i++) {
      int variable = s->definitions.items[i];
      in_stage[variable] = !variables[variable].is_carried;
      if (variables[variable].is_carried)
        *AS_PUSH(p->arena, &shared) = variable;
    }
  }
  note_shared(results, in_stage, &shared, p->arena);
  note_shared(saved, in_stage, &shared, p->arena);
  bool *seen = AS_NEW(p->arena, bool, p->source->variables.count);
  for (int i = 0; i < shared.count; i++) {
    int variable = shared.items[i], size = variables[variable].bundle_size;
    if (size)
      as_text_print(p->text, "    %s = [None] * %d\n", as_py_name(p, variable), size);
    else if (!seen[variable])
      *AS_PUSH(p->arena, &plain) = variable;
    seen[variable] = true;
  }
  if (plain.count > 0) {
    as_py_write_list(p, "    [", &plain, false, "] = [None] * ");
    as_text_print(p->text, "%d\n", plain.count);
  }
}

static void begin_rank(AsPyPrinter *p, int stage) {
  as_text_print(p->text, "    if pipeline.rank == %d:\n",
                as_stage_rank(p->source->rank.program.pipeline, stage));
  p->indent += AS_PY_INDENT;
}

static void write_outside(AsPyPrinter *p, const AsPyStatements *body, int first, int end) {
  if (body->items[first].loop.stage)
    begin_rank(p, body->items[first].loop.stage);
  for (int s = first; s < end; s++)
    as_py_write_statement(p, body, s, 0);
  p->indent = AS_PY_INDENT;
}

// `statements` are those of one stage.
static void write_generator(AsPyPrinter *p, const AsPyStatements *body,
                            const AsPyVariables *statements) {
  AsPyVariables carried = {0};
  for (int i = 0; i < statements->count; i++) {
    const AsPyVariables *definitions = &body->items[statements->items[i]].definitions;
    for (int j = 0; j < definitions->count; j++)
      if (p->source->variables.items[definitions->items[j]].is_carried &&
          (!carried.count || carried.items[carried.count - 1] != definitions->items[j]))
        *AS_PUSH(p->arena, &carried) = definitions->items[j];
  }
  AsLoop loop = body->items[statements->items[0]].loop;
  as_text_print(p->text, "\n    @stages.of(%d)\n    def _(" AS_PYTHON_TRIP "):\n", loop.stage - 1);
  p->indent += AS_PY_INDENT;
  for (int i = 0; i < carried.count; i++)
    as_text_print(p->text, "%*snonlocal %s\n", p->indent, "", as_py_name(p, carried.items[i]));
  for (int i = 0; i < statements->count; i++) {
    const int *s = &statements->items[i];
    AsPyOnce once = body->items[*s].once;
    if (once && (i == 0 || body->items[s[-1]].once != once ||
                 !as_loop_same(body->items[s[-1]].loop, body->items[*s].loop)))
      as_text_print(p->text, "%*sif " AS_PYTHON_TRIP " == %d:\n", p->indent, "",
                    once == AS_PY_ON_FIRST_TRIP ? 0 : loop.trips - 1);
    p->indent += once ? AS_PY_INDENT : 0;
    as_py_write_statement(p, body, *s, once == AS_PY_ON_LAST_TRIP ? 0 : loop.number);
    p->indent -= once ? AS_PY_INDENT : 0;
    if (i + 1 == statements->count || body->items[s[1]].loop.action != body->items[*s].loop.action)
      as_text_print(p->text, "%*syield\n", p->indent, "");
  }
  p->indent -= AS_PY_INDENT;
}

static void write_loop(AsPyPrinter *p, const AsPyStatements *body, int first, int end) {
  const AsPipeline *pipeline = p->source->rank.program.pipeline;
  AsPyVariables *stages = AS_NEW(p->arena, AsPyVariables, pipeline->stage_count);
  for (int s = first; s < end; s++)
    *AS_PUSH(p->arena, &stages[body->items[s].loop.stage - 1]) = s;
  as_text_put(p->text, "    stages = Stages()\n");
  for (int stage = 0; stage < pipeline->stage_count; stage++)
    if (stages[stage].count > 0)
      write_generator(p, body, &stages[stage]);
  int number = body->items[first].loop.number;
  as_text_print(p->text, "\n    pipeline.run(stages, TIMETABLE_%d, SENDS_%d)\n", number, number);
  AsPyVariables *dead = AS_NEW(p->arena, AsPyVariables, pipeline->rank_count);
  for (int s = first; s < end; s++) {
    AsPyVariables *own = &dead[as_stage_rank(pipeline, body->items[s].loop.stage)];
    as_py_collect_dead(p, &body->items[s].uses, s, 0, own);
    as_py_collect_dead(p, &body->items[s].definitions, s, 0, own);
  }
  for (int rank = 0; rank < pipeline->rank_count; rank++)
    if (dead[rank].count > 0) {
      begin_rank(p, rank + 1);
      as_py_write_deletion(p, &dead[rank]);
      p->indent = AS_PY_INDENT;
    }
}

void as_py_write_stages(AsPyPrinter *p, const AsPyStatements *body, const AsPyVariables *results,
                        const AsPyVariables *saved) {
  write_declarations(p, body, results, saved);
  for (int first = 0, end = 0; first < body->count; first = end) {
    AsLoop loop = body->items[first].loop;
    while (end < body->count && (loop.number ? body->items[end].loop.number == loop.number
                                             : as_loop_same(body->items[end].loop, loop)))
      end++;
    (loop.number ? write_loop : write_outside)(p, body, first, end);
  }
}
