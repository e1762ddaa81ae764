// Prices an alternative by pinning it in the IR and planning again from there, as a user would. So
// the two cannot disagree, but each price takes a search, and the searches are rationed.

#include "passes/explain/query.h"

// A search's work is taken as the count of ops, times 4 for each mesh axis.
#define WORK 3.6e6
enum { FEWEST_SEARCHES = 2, MOST_SEARCHES = 32, MOST_SEARCHES_ON_THREE_AXES = 12 };
// Under a tight memory limit, searches take much longer than their work suggests.
#define MOST_SECONDS 20

static int ration_searches(const AsGraph *graph) {
  int axes = __builtin_popcount(as_mesh_wide_axes(&graph->machine->mesh));
  double searches = WORK / (graph->op_count + 1) / (1 << 2 * axes);
  return (int)AS_MAX(FEWEST_SEARCHES,
                     AS_MIN(searches, axes < 3 ? MOST_SEARCHES : MOST_SEARCHES_ON_THREE_AXES));
}

// One result of a loop cannot be pinned in the IR without the others, so it is pinned in the graph.
static bool is_border(const AsQuery *q, const AsSubject *subject) {
  return subject->is_op && q->function->graph.ops[subject->members.items[0]].border;
}

// Fails if no legal plan fits.
static bool plan_again(const AsQuery *q, const AsSubject *subject, const int *layouts,
                       AsBaseline *price) {
  AsDiag unheard = {0};
  AsHost host = {&unheard};
  AsPass pass;
  AsFunction function;
  AsPlan plan = {0};
  if (as_pass_begin(&pass, q->pass->module, &host) &&
      as_function_read(&function, &pass, q->function->op)) {
    for (int m = 0; is_border(q, subject) && m < subject->pinned_count; m++) {
      AsValue *value =
          &function.graph.values[function.graph.ops[subject->members.items[m]].first_result];
      as_layouts_parse(value->layouts, as_query_placement(q, subject->question.value, layouts, 1),
                       &value->pin, q->arena);
    }
    plan = as_plan_search(&function.graph, &q->options, &pass.arena);
  }
  *price = (AsBaseline){plan.step_seconds, plan.memory.peak_bytes};
  as_pass_end(&pass);
  as_diag_release(&unheard);
  return plan.legal && plan.fits;
}

static MlirAttribute make_pin(const AsQuery *q, const AsSubject *subject, const int *layouts) {
  int width = as_subject_width(q, subject);
  MlirAttribute *texts = AS_NEW(q->arena, MlirAttribute, width);
  for (int i = 0; i < width; i++)
    texts[i] = as_string_attribute(
        q->pass->context, as_query_placement(q, subject->question.value + i, layouts + i, 1));
  return width == 1 ? texts[0] : mlirArrayAttrGet(q->pass->context, width, texts);
}

// Exchanges the pins of the subject's members with `pins`.
static void swap_pins(const AsQuery *q, const AsSubject *subject, MlirAttribute *pins) {
  const AsFunction *function = q->function;
  int count = subject->is_op ? 0 : function->graph.argument_count;
  MlirAttribute *arguments = AS_NEW(q->arena, MlirAttribute, count);
  for (int i = 0; i < count; i++)
    arguments[i] = as_function_get(function->op, AS_ARGUMENT, i, AS_ATTR_PLACEMENT);
  for (int m = 0; !is_border(q, subject) && m < subject->pinned_count; m++) {
    int member = subject->members.items[m];
    MlirAttribute pin = pins[m];
    if (subject->is_op) {
      pins[m] = as_op_get(function->ops[member].op, AS_ATTR_PLACEMENT);
      as_op_set(function->ops[member].op, AS_ATTR_PLACEMENT, pin);
    } else {
      pins[m] = arguments[member];
      arguments[member] = pin;
    }
  }
  if (!subject->is_op)
    as_function_set(function->op, AS_ARGUMENT, AS_ATTR_PLACEMENT, arguments);
}

static void try_next(const AsQuery *q, AsSubject *subject) {
  const int *layouts = subject->question.alternatives.items[subject->tried++];
  MlirAttribute *pins = AS_NEW(q->arena, MlirAttribute, subject->pinned_count);
  for (int m = 0; m < subject->pinned_count; m++)
    pins[m] = make_pin(q, subject, layouts);
  AsBaseline price;
  swap_pins(q, subject, pins);
  bool fits = plan_again(q, subject, layouts, &price);
  swap_pins(q, subject, pins);
  subject->unfit += !fits;
  if (fits && (!subject->best || price.step_seconds < subject->best_price.step_seconds)) {
    subject->best = layouts;
    subject->best_price = price;
  }
}

// Pinned subjects are compared apart, on the graph without their pins.
static AsBaseline list_alternatives(const AsQuery *q, AsSubject *subjects, int count, bool pinned) {
  AsGraph graph = q->function->graph;
  graph.values = as_arena_copy(q->arena, graph.values, (size_t)graph.value_count, sizeof(AsValue));
  AS_LIST(AsQuestion *) questions = {0};
  for (AsSubject *subject = subjects; subject < subjects + count; subject++) {
    if (subject->is_view ||
        (q->function->graph.values[subject->question.value].pin != AS_NONE) != pinned)
      continue;
    *AS_PUSH(q->arena, &questions) = &subject->question;
    for (int m = 0; m < subject->members.count; m++) {
      int member = subject->members.items[m];
      for (int i = 0; i < as_subject_width(q, subject); i++)
        graph.values[subject->is_op ? graph.ops[member].first_result + i : member].pin = AS_NONE;
    }
  }
  return questions.count ? as_plan_list_alternatives(&graph, &q->options, questions.items,
                                                     questions.count, q->arena)
                         : (AsBaseline){0};
}

AsBaseline as_query_price(AsQuery *query, AsSubject *subjects, int count) {
  double start = as_clock_seconds();
  AsBaseline unlimited = list_alternatives(query, subjects, count, false);
  list_alternatives(query, subjects, count, true);
  int ration = ration_searches(&query->function->graph), searches = 0;
  for (int before = -1; before < searches;) {
    before = searches;
    for (AsSubject *subject = subjects; subject < subjects + count; subject++)
      if (subject->tried < subject->question.alternatives.count && searches < ration &&
          (searches == 0 || as_clock_seconds() - start < MOST_SECONDS)) {
        try_next(query, subject);
        searches++;
      }
  }
  return unlimited;
}
