// Groups the arguments and ops that a query asks about, and writes a paragraph on each group.

#include "lib/support/glob.h"
#include "lib/support/units.h"
#include "passes/explain/query.h"

#include <stdlib.h>
#include <string.h>

// Of a module's ops, only the heaviest few are shown.
enum { MOST_ARGUMENTS = 60, MOST_NAMED_OPS = 24, MOST_MODULE_OPS = 6 };

typedef struct {
  AsQuery *q;
  const AsGraph *graph;
  const AsInstruction **instructions; // by op: the first that runs it
  AS_LIST(AsSubject) subjects;
  AsBaseline unlimited;
} Subjects;

const char *as_query_placement(const AsQuery *query, int first, const int *layouts, int count) {
  const char *text = "";
  for (int i = 0; i < count; i++)
    text = as_arena_format(
        query->arena, "%s%s%s", text, i ? "; " : "",
        as_layouts_text(query->function->graph.values[first + i].layouts, layouts[i]));
  return text;
}

const char *as_query_op_title(const AsQuery *query, const char *folded, int op) {
  int length = (int)strcspn(folded, "\n");
  AsPhase phase = query->names.ops[op].phase;
  return as_arena_format(query->arena, "%s%s%s%.*s", folded + length + 1,
                         phase ? as_arena_format(query->arena, " (%s)", as_phase_names[phase]) : "",
                         length ? " in " : "", length, folded);
}

const char *as_query_source(const AsQuery *query, int op) {
  MlirLocation location = mlirOperationGetLocation(query->function->ops[op].op);
  while (mlirLocationIsAName(location))
    location = mlirLocationNameGetChildLoc(location);
  if (!mlirLocationIsAFileLineColRange(location))
    return NULL;
  MlirStringRef file = mlirIdentifierStr(mlirLocationFileLineColRangeGetFilename(location));
  return as_arena_format(query->arena, "%.*s:%d", (int)file.length, file.data,
                         mlirLocationFileLineColRangeGetStartLine(location));
}

static const int *chosen_layouts(const Subjects *s, bool is_op, int index) {
  int count = is_op ? s->graph->ops[index].rule->result_count : 1;
  int first = is_op ? s->instructions[index]->first_result : index;
  int *layouts = AS_NEW(s->q->arena, int, count);
  for (int i = 0; i < count; i++)
    layouts[i] = s->q->plan->copies.items[first + i].layout;
  return layouts;
}

static MlirAttribute attribute_of(const Subjects *s, bool is_op, int index, const char *name) {
  const AsFunction *function = s->q->function;
  return is_op ? as_op_get(function->ops[index].op, name)
               : as_function_get(function->op, AS_ARGUMENT, index, name);
}

// The lines under a subject's name that need no search. Members of a subject have the same.
static const char *describe(const Subjects *s, bool is_op, int index) {
  AsQuery *q = s->q;
  const AsOp *op = &s->graph->ops[is_op ? index : 0];
  int first = is_op ? op->first_result : index;
  const char *text = as_arena_format(q->arena, "\n  type       %s\n  placement  %s",
                                     as_shape_text(s->graph->values[first].layouts, q->arena),
                                     as_query_placement(q, first, chosen_layouts(s, is_op, index),
                                                        is_op ? op->rule->result_count : 1));
  for (int i = 0; is_op && i < op->rule->operand_count; i++) {
    AsCopy copy =
        q->plan->copies.items[q->plan->operands.items[s->instructions[index]->first_operand + i]];
    text = as_arena_format(q->arena, "%s%s%s", text, i ? "; " : "\n  operands   ",
                           as_query_placement(q, copy.value, &copy.layout, 1));
  }
  int stage = is_op ? op->loop.stage : s->graph->arguments[index].stage;
  if (stage)
    text = as_arena_format(
        q->arena, is_op ? "%s\n  stage      %d" : "%s\n  held by    rank %d of the pipeline", text,
        stage - 1);
  const char *source = is_op ? as_query_source(q, index) : NULL;
  return source ? as_arena_format(q->arena, "%s\n  source     %s", text,
                                  as_name_escape(source, "\\{", q->arena))
                : text;
}

static int compare_subjects(const void *left, const void *right) {
  const AsSubject *a = left, *b = right;
  return a->weight != b->weight ? (a->weight > b->weight ? -1 : 1)
                                : a->members.items[0] - b->members.items[0];
}

static void choose_glob(const Subjects *s, AsSubject *subject) {
  const AsSignature *signature = &s->q->function->signature;
  subject->glob = as_fold_glob(subject->name, s->q->arena);
  int matches = 0;
  for (AsSide side = AS_ARGUMENT; side <= AS_RESULT; side++)
    for (int i = 0; i < signature->counts[side]; i++)
      for (int n = 0; n < signature->slots[side][i].names.count; n++)
        matches += as_glob_match(subject->glob, signature->slots[side][i].names.items[n]);
  if (matches != subject->members.count) {
    subject->glob = signature->slots[AS_ARGUMENT][subject->members.items[0]].names.items[0];
    subject->pinned_count = 1;
  }
}

static AsSubject make_subject(const Subjects *s, const AsLine *line, const int *indices,
                              bool is_op) {
  AsSubject subject = {line->name, is_op, .pinned_count = line->members.count};
  int first = indices[line->members.items[0]];
  for (int m = 0; m < line->members.count; m++)
    *AS_PUSH(s->q->arena, &subject.members) = indices[line->members.items[m]];
  const AsOp *op = is_op ? &s->graph->ops[first] : NULL;
  subject.is_view = op && op->rule->effect == AS_REARRANGES;
  subject.question = (AsQuestion){op ? op->first_result : first, chosen_layouts(s, is_op, first)};
  subject.weight = line->members.count *
                   (op ? as_strategy_work(&(AsStrategy){op->rule}, s->graph->machine).kernel_seconds
                       : (double)as_shape_bytes(&s->graph->values[first].layouts->example));
  return subject;
}

// The results of a loop speak for its block arguments.
static bool can_be_pinned(const Subjects *s, int index) {
  const AsOp *op = &s->graph->ops[index];
  return s->instructions[index] && op->rule->result_count > 0 &&
         (!op->border || s->q->function->ops[index].side == AS_FLOW_RESULTS);
}

// Adds the heaviest groups of the ops that are asked about in one way, or with AS_UNASKED, of the
// arguments asked about. Returns how many of them it has left out.
static int add_subjects(Subjects *s, AsAsked ops, int room) {
  bool is_op = ops != AS_UNASKED;
  AsQuery *q = s->q;
  AsLines lines = {0};
  AS_LIST(int) indices = {0};
  for (int i = 0; i < (is_op ? s->graph->op_count : s->graph->argument_count); i++) {
    if (is_op ? q->ops[i] != ops || !can_be_pinned(s, i) : !q->arguments[i])
      continue;
    const AsOpName *op = is_op ? &q->names.ops[i] : NULL;
    *AS_PUSH(q->arena, &indices) = i;
    as_lines_add(&lines,
                 op ? as_arena_format(q->arena, "%s\n%s", op->module, op->name)
                    : q->names.slots[AS_ARGUMENT][i],
                 as_arena_format(q->arena, "%s %d %p %p", describe(s, is_op, i),
                                 op ? (int)op->phase : (int)s->graph->arguments[i].role,
                                 attribute_of(s, is_op, i, AS_ATTR_PLACEMENT).ptr,
                                 attribute_of(s, is_op, i, AS_ATTR_TAG).ptr),
                 q->arena);
  }
  as_lines_fold(&lines, q->arena);
  AsSubject *found = AS_NEW(q->arena, AsSubject, lines.count);
  for (int i = 0; indices.items && i < lines.count; i++)
    found[i] = make_subject(s, &lines.items[i], indices.items, is_op);
  qsort(found, (size_t)lines.count, sizeof *found, compare_subjects);
  int unshown = indices.count;
  for (int i = 0; i < AS_MIN(lines.count, room); i++) {
    if (!is_op)
      choose_glob(s, &found[i]);
    *AS_PUSH(q->arena, &s->subjects) = found[i];
    unshown -= found[i].members.count;
  }
  return unshown;
}

// The tag as it binds the subject's placement, or NULL. `*rest` gets the axes that it leaves free.
static const char *describe_tag(const Subjects *s, const AsSubject *subject, AsAxes *rest) {
  AsArena *arena = s->q->arena;
  const AsMesh *mesh = &s->graph->machine->mesh;
  int first = subject->members.items[0];
  const AsTag *tag = subject->is_op ? &s->graph->ops[first].tag : &s->graph->arguments[first].tag;
  const struct {
    const char *name;
    AsAxes axes;
  } kinds[] = {
      {"fully_shard", tag->fully_sharded}, {"replicate", tag->replicated}, {"manual", tag->manual}};
  *rest = as_mesh_wide_axes(mesh) & ~as_tag_axes(tag);
  const char *text = NULL;
  for (int i = 0; i < AS_COUNT(kinds); i++)
    if (kinds[i].axes)
      text = as_arena_format(arena, "%s%s%s@%s", text ? text : "", text ? " and " : "",
                             kinds[i].name, as_axes_format(mesh, kinds[i].axes, arena));
  const char *scope =
      as_attribute_string(attribute_of(s, subject->is_op, first, AS_ATTR_SCOPE), arena);
  if (text && scope && *scope)
    text = as_arena_format(arena, "%s on '%s'%s", text, as_name_escape(scope, "", arena),
                           subject->members.count > 1 ? " and the like" : "");
  return text;
}

static const char *describe_search(const Subjects *s, const AsSubject *subject) {
  AsQuery *q = s->q;
  if (q->origin)
    return q->origin;
  if (!subject->question.unlimited)
    return "time";
  return as_arena_format(
      q->arena, "memory: with no limit it would be %s, in a plan of %.6g s and %s",
      as_query_placement(q, subject->question.value, subject->question.unlimited,
                         as_subject_width(q, subject)),
      s->unlimited.step_seconds, as_bytes_format(s->unlimited.peak_bytes, q->arena));
}

static const char *describe_reason(const Subjects *s, const AsSubject *subject) {
  AsArena *arena = s->q->arena;
  if (s->graph->values[subject->question.value].pin != AS_NONE)
    return "a pin";
  if (subject->is_view)
    return "its users: a view is repeated for each, in the placement that it wants";
  if (subject->is_op && !s->q->function->ops[subject->members.items[0]].vocabulary)
    return "the lack of a sharding rule";
  AsAxes rest;
  const char *tag = describe_tag(s, subject, &rest);
  if (tag && rest)
    return as_arena_format(arena, "the tag %s; on %s, %s", tag,
                           as_axes_format(&s->graph->machine->mesh, rest, arena),
                           describe_search(s, subject));
  return tag ? as_arena_format(arena, "the tag %s", tag) : describe_search(s, subject);
}

static const char *quote_for_shell(const char *word, AsArena *arena) {
  const char *quoted = "'";
  for (const char *quote; (quote = strchr(word, '\'')); word = quote + 1)
    quoted = as_arena_format(arena, "%s%.*s'\\''", quoted, (int)(quote - word), word);
  return as_name_escape(as_arena_format(arena, "%s%s'", quoted, word), "\\{", arena);
}

static void write_next_best(const Subjects *s, const AsSubject *subject) {
  AsQuery *q = s->q;
  int count = subject->question.alternatives.count;
  as_text_put(&q->text, "\n  next best  ");
  if (!subject->best) {
    if (count == 0)
      as_text_put(&q->text, "none: its rule and tags allow no other placement");
    else if (subject->tried == 0)
      as_text_put(&q->text, "not priced; a narrower glob leaves more searches for each");
    else
      as_text_print(&q->text, "none fits memory, pins and tags, of %d tried out of %d",
                    subject->tried, count);
    return;
  }
  const char *placement =
      as_query_placement(q, subject->question.value, subject->best, as_subject_width(q, subject));
  double step = q->plan->step_seconds, more = subject->best_price.step_seconds - step;
  as_text_print(&q->text, "%s with a step of %.6g s, or %+.3g s (%+.2f%%), and a peak of %s",
                placement, subject->best_price.step_seconds, more, step > 0 ? 100 * more / step : 0,
                as_bytes_format(subject->best_price.peak_bytes, q->arena));
  as_text_print(&q->text, "\n             %d of %d alternatives planned", subject->tried, count);
  if (subject->unfit)
    as_text_print(&q->text, ", and %d did not fit", subject->unfit);
  if (subject->pinned_count < subject->members.count)
    as_text_put(&q->text, "; the price is for the first of these alone");
  if (subject->is_op)
    as_text_put(&q->text, "\n             pin it with " AS_ATTR_PLACEMENT " in the IR");
  else
    as_text_print(
        &q->text, "\n             --place %s",
        quote_for_shell(as_arena_format(q->arena, "%s=%s", subject->glob, placement), q->arena));
}

static void write_subject(const Subjects *s, const AsSubject *subject) {
  AsQuery *q = s->q;
  int first = subject->members.items[0];
  as_text_print(&q->text, "\n\n%s %s%s\n  forced by  %s",
                subject->is_op ? "op" : q->function->signature.slots[AS_ARGUMENT][first].role_name,
                subject->is_op ? as_query_op_title(q, subject->name, first) : subject->name,
                describe(s, subject->is_op, first), describe_reason(s, subject));
  if (!subject->is_view)
    write_next_best(s, subject);
}

void as_query_write_subjects(AsQuery *query) {
  const AsGraph *graph = &query->function->graph;
  Subjects s = {query, graph, AS_NEW(query->arena, const AsInstruction *, graph->op_count)};
  for (int i = query->plan->instructions.count - 1; i >= 0; i--)
    if (query->plan->instructions.items[i].op != AS_NONE)
      s.instructions[query->plan->instructions.items[i].op] = &query->plan->instructions.items[i];
  int arguments = add_subjects(&s, AS_UNASKED, MOST_ARGUMENTS);
  int ops = add_subjects(&s, AS_ASKED_BY_NAME, MOST_NAMED_OPS);
  ops += add_subjects(&s, AS_ASKED_BY_MODULE, MOST_MODULE_OPS);
  if (s.subjects.count > 0)
    s.unlimited = as_query_price(query, s.subjects.items, s.subjects.count);
  for (int i = 0; i < s.subjects.count; i++)
    write_subject(&s, &s.subjects.items[i]);
  if (arguments)
    as_text_print(&query->text, "\n\nand %d smaller arguments; a narrower glob shows them",
                  arguments);
  if (ops)
    as_text_print(&query->text, "\n\nand %d lighter ops; a glob such as 'MODULE/OP' shows them",
                  ops);
}
