// Lists the collectives of a plan that a query asks about, as they stand before the schedule
// puts them in buckets: the hops of its reshards, and those inside ops.

#include "lib/support/units.h"
#include "passes/explain/query.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_SHOWN = 100 };

typedef struct {
  const char *title;    // its kind, axes and size
  const char *movement; // the tensor and its placements
  int argument;         // that it moves, or whose gradient; or AS_NONE
  bool of_gradient;
  int op; // that it serves, or AS_NONE
  double seconds;
} Collective;

typedef struct {
  AsQuery *q;
  const AsGraph *graph;
  int *roots;        // by value: what it is a view of
  int *arguments;    // by value: the argument that it is a view, a cast or a layer of, or AS_NONE
  int *gradients_of; // by root: an argument, or AS_NONE
  AS_LIST(Collective) collectives;
  AsLines lines; // one for each collective, until they are folded
} Collectives;

static void trace_values(Collectives *l) {
  const AsGraph *graph = l->graph;
  l->roots = AS_NEW(l->q->arena, int, graph->value_count);
  l->arguments = AS_NEW(l->q->arena, int, graph->value_count);
  l->gradients_of = AS_NEW(l->q->arena, int, graph->value_count);
  for (int value = 0; value < graph->value_count; value++) {
    l->roots[value] = value;
    l->arguments[value] = value < graph->argument_count ? value : AS_NONE;
    l->gradients_of[value] = AS_NONE;
  }
  for (int i = 0; i < graph->op_count; i++) {
    const AsOp *op = &graph->ops[i];
    if (op->rule->effect == AS_REARRANGES)
      l->roots[op->first_result] = l->roots[op->operands[0]];
    if (op->rule->effect == AS_REARRANGES || as_rule_is_cast(op->rule) || as_op_takes_layer(op))
      l->arguments[op->first_result] = l->arguments[op->operands[0]];
  }
  for (int i = 0; i < graph->output_count; i++) {
    if (graph->outputs[i].role != AS_GRADIENT)
      continue;
    int root = l->roots[graph->outputs[i].value], op = graph->values[root].op;
    l->gradients_of[root] = graph->outputs[i].argument;
    if (op != AS_NONE && as_rule_is_cast(graph->ops[op].rule))
      l->gradients_of[l->roots[graph->ops[op].operands[0]]] = graph->outputs[i].argument;
  }
}

static const char *without_digits(const char *name, AsArena *arena) {
  char *copy = AS_NEW(arena, char, strlen(name) + 1), *next = copy;
  for (; *name; name++)
    if (*name < '0' || *name > '9')
      *next++ = *name;
  return copy;
}

static void add(Collectives *l, Collective collective) {
  AsQuery *q = l->q;
  *AS_PUSH(q->arena, &l->collectives) = collective;
  const AsOpName *op = collective.op == AS_NONE ? NULL : &q->names.ops[collective.op];
  const char *source = op ? as_query_source(q, collective.op) : NULL;
  const char *argument =
      collective.argument == AS_NONE ? "" : q->names.slots[AS_ARGUMENT][collective.argument];
  as_lines_add(&l->lines, op ? as_arena_format(q->arena, "%s\n%s", op->module, op->name) : argument,
               as_arena_format(q->arena, "%s %s %d %s %s", collective.title, collective.movement,
                               op ? (int)op->phase : AS_NONE, source ? source : "",
                               without_digits(argument, q->arena)),
               q->arena);
}

static const char *title(const Collectives *l, int kind, AsAxes axes, int64_t bytes) {
  AsArena *arena = l->q->arena;
  return as_arena_format(arena, "%s over %s, %s", as_hops[kind].name,
                         as_axes_format(&l->graph->machine->mesh, axes, arena),
                         as_bytes_format(bytes, arena));
}

static void list_reshard(Collectives *l, const AsInstruction *instruction) {
  const AsQuery *q = l->q;
  AsCopy from = q->plan->copies.items[q->plan->operands.items[instruction->first_operand]];
  int root = l->roots[from.value], maker = l->graph->values[root].op;
  Collective collective = {
      .argument = l->gradients_of[root], l->gradients_of[root] != AS_NONE, instruction->time - 1};
  if (!collective.of_gradient)
    collective.argument = l->arguments[root];
  else if (maker != AS_NONE)
    collective.op = maker; // and not a view after it
  if (!(collective.op != AS_NONE && q->ops[collective.op]) &&
      !(maker != AS_NONE && q->ops[maker]) &&
      !(collective.argument != AS_NONE && q->arguments[collective.argument]))
    return;
  AsLayouts *layouts = l->graph->values[from.value].layouts;
  const AsRoute *route = as_reshard_route(layouts, from.layout,
                                          q->plan->copies.items[instruction->first_result].layout);
  for (int i = 0; i < route->hop_count; i++) {
    const AsHop *hop = &route->hops[i];
    if (hop->kind >= AS_COLLECTIVE_COUNT)
      continue;
    collective.title = title(l, hop->kind, hop->axes, hop->bytes);
    collective.movement =
        as_arena_format(q->arena, "%s, from %s to %s", as_shape_text(layouts, q->arena),
                        as_layouts_text(layouts, hop->from), as_layouts_text(layouts, hop->to));
    collective.seconds = hop->seconds;
    add(l, collective);
  }
}

static void list_op(Collectives *l, const AsInstruction *instruction) {
  const AsPlan *plan = l->q->plan;
  const AsRule *rule = l->graph->ops[instruction->op].rule;
  if (!as_rule_may_communicate(rule))
    return;
  AsPlacement *placements = AS_NEW(l->q->arena, AsPlacement, as_rule_tensor_count(rule));
  for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++) {
    AsCopy copy =
        plan->copies.items[tensor < rule->operand_count
                               ? plan->operands.items[instruction->first_operand + tensor]
                               : instruction->first_result + tensor - rule->operand_count];
    placements[tensor] =
        as_layouts_get(l->graph->values[copy.value].layouts, copy.layout)->placement;
  }
  AsStrategy strategy;
  if (!as_strategy_find(&strategy, rule, &l->graph->machine->mesh, placements))
    return;
  static const char *const cargoes[] = {
      [AS_OF_STATISTICS] = "statistics inside the op",
      [AS_OF_TOKENS] = "tokens that are routed to their experts or back, or their counts",
      [AS_OF_RING] = "keys and values or their gradients, round a ring",
      [AS_OF_MIRROR] = "halves of the positions, to balance a ring"};
  AsInnerCollective list[AS_MAX_INNER_COLLECTIVES];
  for (int i = 0, count = as_strategy_collectives(&strategy, l->graph->machine, list); i < count;
       i++)
    add(l, (Collective){title(l, list[i].kind, list[i].axes, list[i].bytes), cargoes[list[i].cargo],
                        AS_NONE, false, instruction->op,
                        as_inner_seconds(&list[i], l->graph->machine)});
}

typedef struct {
  const AsLine *line;
  double seconds;
} Ranked;

static int compare_ranked(const void *left, const void *right) {
  const Ranked *a = left, *b = right;
  return a->seconds != b->seconds ? (a->seconds > b->seconds ? -1 : 1) : (int)(a->line - b->line);
}

static const char *fold_arguments(const Collectives *l, const AsLine *line) {
  AsArena *arena = l->q->arena;
  AsLines names = {0};
  for (int m = 0; m < line->members.count; m++)
    as_lines_add(
        &names,
        l->q->names.slots[AS_ARGUMENT][l->collectives.items[line->members.items[m]].argument], "",
        arena);
  as_lines_fold(&names, arena);
  return as_arena_format(arena, "%s%s", names.items[0].name,
                         names.count > 1 ? " and the like" : "");
}

static void write_line(Collectives *l, Ranked ranked) {
  AsQuery *q = l->q;
  const AsLine *line = ranked.line;
  const Collective *first = &l->collectives.items[line->members.items[0]];
  as_text_print(&q->text, "\n  %d x %s: %.3g s\n    of ", line->members.count, first->title,
                ranked.seconds);
  if (first->argument != AS_NONE)
    as_text_print(&q->text, "%s%s, ", first->of_gradient ? "the gradient of " : "",
                  fold_arguments(l, line));
  as_text_put(&q->text, first->movement);
  if (first->op == AS_NONE) {
    as_text_put(&q->text, "\n    for an output");
    return;
  }
  as_text_print(&q->text, "\n    for %s", as_query_op_title(q, line->name, first->op));
  const char *source = as_query_source(q, first->op);
  source = source ? source : as_op_place(q->function->ops[first->op].op, q->arena);
  if (source)
    as_text_print(&q->text, "\n    at %s", as_name_escape(source, "\\{", q->arena));
}

void as_query_write_collectives(AsQuery *query) {
  Collectives l = {query, &query->function->graph};
  trace_values(&l);
  for (int i = 0; i < query->plan->instructions.count; i++) {
    const AsInstruction *instruction = &query->plan->instructions.items[i];
    if (instruction->op == AS_NONE)
      list_reshard(&l, instruction);
    else if (query->ops[instruction->op])
      list_op(&l, instruction);
  }
  if (l.collectives.count == 0) {
    as_text_put(&query->text, "\n\nno collectives");
    return;
  }
  as_lines_fold(&l.lines, query->arena);
  Ranked *ranked = AS_NEW(query->arena, Ranked, l.lines.count);
  for (int i = 0; i < l.lines.count; i++) {
    const AsLine *line = &l.lines.items[i];
    ranked[i] =
        (Ranked){line, line->members.count * l.collectives.items[line->members.items[0]].seconds};
  }
  qsort(ranked, (size_t)l.lines.count, sizeof *ranked, compare_ranked);
  as_text_put(&query->text, "\n\ncollectives, the longest first, before buckets and overlap");
  for (int i = 0; i < AS_MIN(l.lines.count, MOST_SHOWN); i++)
    write_line(&l, ranked[i]);
  if (l.lines.count > MOST_SHOWN)
    as_text_print(&query->text, "\n  and %d shorter ones; a narrower glob shows them",
                  l.lines.count - MOST_SHOWN);
}
