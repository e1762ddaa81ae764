// Each op gets a *place* in the new body, and the places are then put in order. Within a loop, a
// place is an action. Outside, the ops are taken in *windows* within which no rank needs anything
// of another: a window has a place for each rank, and then one for its sends.
//
// A value's *home* is its stage if it is made on each trip of a loop, and else its rank. Going
// back from the results finds the other homes that want it. There it is made again if its op can be
// copied, and otherwise it is sent.

#include "dialect/autoshard/loop.h"
#include "dialect/autoshard/send.h"
#include "passes/analysis/loops.h"
#include "passes/stage/stage.h"

#include <stdlib.h>

enum { FOR_SENDS = INT32_MAX, MANY = -1 };

typedef struct {
  int window, order;
  AsLoop loop;
  bool backward;
} Place;

typedef struct {
  int home;
  Place place; // the first that wants it there
  MlirValue value;
} Want;

typedef struct {
  bool weighted;
  int window, stage; // of the last ops with a place that it comes from; the stage may be MANY
  AS_LIST(Want) wants;
} Value;

typedef struct {
  Place place;
  int serial;
  MlirOperation op;
} Written;

typedef struct {
  AsPass *pass;
  const AsFunction *function;
  const AsGraph *graph;
  const AsPipeline *pipeline;
  AsArena arena;
  Value *values;
  bool *copied;  // by op
  Place *places; // by op; for one that is copied, only the window and the loop hold
  Place end;
  AsBuilder builder;
  AS_LIST(Written) written;
} Connector;

static bool is_looped(const Connector *c, int value) {
  int op = c->graph->values[value].op;
  return op != AS_NONE && c->graph->ops[op].loop.number && !c->graph->ops[op].carried;
}

static void find_copied(Connector *c) {
  const AsGraph *graph = c->graph;
  for (int i = 0; i < graph->argument_count; i++)
    c->values[i].weighted = graph->arguments[i].role == AS_PARAMETER || graph->arguments[i].stage;
  for (int index = 0; index < graph->op_count; index++) {
    const AsOp *op = &graph->ops[index];
    bool weighted = false;
    for (int i = 0; i < op->rule->operand_count; i++)
      weighted |= c->values[op->operands[i]].weighted;
    bool again = op->recomputes && op->loop.action != AS_DO_FORWARD;
    c->copied[index] =
        as_op_is_copied(op, weighted && !again) || as_op_is(c->function->ops[index].op, AS_OP_TAKE);
    weighted |= op->rule->random || op->carried;
    for (int value = op->first_result; value < as_op_end_of_results(op); value++)
      c->values[value].weighted = weighted;
    // What has no rule, and needs no parameter, runs on all ranks.
    c->places[index].loop = op->loop;
    c->places[index].loop.stage = op->loop.number || weighted ? AS_MAX(op->loop.stage, 1) : 0;
  }
}

static bool is_product(const AsRule *rule) {
  int64_t most = 0;
  for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++)
    most = AS_MAX(most, as_shape_elements(as_rule_shape(rule, tensor)));
  return rule->operand_count > 1 && rule->flops > 2 * (double)most;
}

// Puts off the products that only go into gradients, and what follows them.
static void put_off_weights(Connector *c) {
  const AsGraph *graph = c->graph;
  int *users = AS_NEW(&c->arena, int, graph->value_count); // their one stage, if all can wait
  bool *can_wait = AS_NEW(&c->arena, bool, graph->op_count);
  for (int index = graph->op_count - 1; index >= 0; index--) {
    const AsOp *op = &graph->ops[index];
    int stage = c->copied[index] ? 0 : op->loop.action == AS_DO_BACKWARD ? op->loop.stage : MANY;
    for (int value = op->first_result; !op->carried && value < as_op_end_of_results(op); value++)
      stage = !stage ? users[value] : !users[value] || users[value] == stage ? stage : MANY;
    can_wait[index] = op->loop.number && stage > 0;
    for (int i = 0; stage && i < op->rule->operand_count; i++) {
      int *user = &users[op->operands[i]];
      *user = !*user || *user == stage ? stage : MANY;
    }
  }
  bool *late = AS_NEW(&c->arena, bool, graph->value_count);
  for (int index = 0; index < graph->op_count; index++) {
    const AsOp *op = &graph->ops[index];
    bool waits = !c->copied[index] && is_product(op->rule);
    for (int i = 0; i < op->rule->operand_count; i++)
      waits |= late[op->operands[i]];
    for (int value = op->first_result; value < as_op_end_of_results(op); value++)
      late[value] = waits && can_wait[index];
    if (waits && can_wait[index])
      c->places[index].loop.action = AS_DO_WEIGHTS;
  }
}

// Windows go up in twos, which leaves one before each loop for what it reads.
static void find_places(Connector *c) {
  const AsGraph *graph = c->graph;
  int window = 0;
  for (int index = 0; index < graph->op_count; index++) {
    const AsOp *op = &graph->ops[index];
    Place *place = &c->places[index];
    if (!index || op->loop.number != op[-1].loop.number ||
        (!op->loop.number && op->backward != op[-1].backward))
      window += 2;
    Value made = {0};
    for (int i = 0; i < op->rule->operand_count; i++) {
      const Value *operand = &c->values[op->operands[i]];
      if (operand->window == window && operand->stage)
        made = (Value){.window = window,
                       !made.stage || made.stage == operand->stage ? operand->stage : MANY};
    }
    if (!op->loop.number)
      place->loop = (AsLoop){.stage = as_stage_first_of_rank(c->pipeline, place->loop.stage)};
    if (!c->copied[index]) {
      window += !op->loop.number && made.stage && made.stage != place->loop.stage ? 2 : 0;
      made = (Value){.window = window, place->loop.stage};
    }
    place->window = window;
    place->order = op->loop.number
                       ? as_action_number(c->pipeline, place->loop.stage, place->loop.action)
                       : place->loop.stage;
    place->backward = op->backward;
    for (int value = op->first_result; value < as_op_end_of_results(op); value++) {
      c->values[value].window = made.window;
      c->values[value].stage = made.stage;
    }
  }
  c->end = (Place){window + 2};
}

static int compare_places(const Place *a, const Place *b) {
  return a->window != b->window ? a->window - b->window
                                : (a->order > b->order) - (a->order < b->order);
}

static int find_home(const Connector *c, int value, const Place *user) {
  return is_looped(c, value) ? user->loop.stage
                             : as_stage_first_of_rank(c->pipeline, user->loop.stage);
}

static Want *find_want(const Connector *c, int value, int home) {
  const Value *v = &c->values[value];
  for (int i = 0; i < v->wants.count; i++)
    if (v->wants.items[i].home == home)
      return &v->wants.items[i];
  return NULL;
}

// The results of a copied op are all wanted alike, so its first speaks for them.
static void want(Connector *c, int value, Place place) {
  int op = c->graph->values[value].op, home = find_home(c, value, &place);
  if (place.loop.number && !is_looped(c, value))
    place = (Place){place.window - 1, home, {.stage = home}};
  if (op != AS_NONE && c->copied[op])
    value = c->graph->ops[op].first_result;
  Want *known = find_want(c, value, home);
  if (!known)
    *AS_PUSH(&c->arena, &c->values[value].wants) = (Want){home, place};
  else if (compare_places(&place, &known->place) < 0)
    known->place = place;
}

static Place place_result(const Connector *c, int index) {
  const AsSlot *slot = &c->function->signature.slots[AS_RESULT][index];
  return (Place){c->end.window, slot->stage, {.stage = slot->stage}};
}

static void find_wants(Connector *c) {
  const AsGraph *graph = c->graph;
  for (int i = 0; i < graph->output_count; i++)
    want(c, graph->outputs[i].value, place_result(c, i));
  for (int index = graph->op_count - 1; index >= 0; index--) {
    const AsOp *op = &graph->ops[index];
    const Value *first = &c->values[op->first_result];
    for (int i = 0; i < op->rule->operand_count; i++) {
      if (!c->copied[index])
        want(c, op->operands[i], c->places[index]);
      for (int j = 0; c->copied[index] && j < first->wants.count; j++)
        want(c, op->operands[i], first->wants.items[j].place);
    }
  }
}

static void note_written(Connector *c, MlirOperation op, Place place) {
  as_op_set_loop(op, place.loop);
  if (place.backward)
    as_op_set(op, AS_ATTR_BACKWARD, mlirUnitAttrGet(c->pass->context));
  int serial = c->written.count;
  *AS_PUSH(&c->arena, &c->written) = (Written){place, serial, op};
}

static MlirOperation write_op(Connector *c, int index, Place place) {
  const AsOp *op = &c->graph->ops[index];
  MlirValue *operands = AS_NEW(&c->arena, MlirValue, op->rule->operand_count);
  for (int i = 0; i < op->rule->operand_count; i++)
    operands[i] = find_want(c, op->operands[i], find_home(c, op->operands[i], &place))->value;
  MlirOperation copy = as_builder_clone(&c->builder, c->function->ops[index].op, operands);
  note_written(c, copy, place);
  return copy;
}

static bool refuse_send(Connector *c, int value) {
  MlirValue source = c->function->values[value];
  as_diag_error(c->pass->diag, as_location_text(mlirValueGetLocation(source), &c->pass->arena),
                "a value of type %s cannot pass from one stage to another",
                as_type_text(mlirValueGetType(source), &c->pass->arena));
  as_diag_hint(c->pass->diag, "only a tensor whose size depends on no data can be sent");
  return false;
}

// Hands a value that is made at `place` to the homes that want it.
static bool deliver(Connector *c, int value, MlirValue made, Place place) {
  int home = find_home(c, value, &place);
  if (!is_looped(c, value))
    place = (Place){place.window, FOR_SENDS, .backward = place.backward};
  c->builder.location = mlirValueGetLocation(made);
  for (int i = 0; i < c->values[value].wants.count; i++) {
    Want *wanted = &c->values[value].wants.items[i];
    wanted->value = made;
    if (!home || wanted->home == home)
      continue;
    if (c->function->opaque[value] || c->graph->values[value].tally)
      return refuse_send(c, value);
    MlirOperation send = as_send_add(&c->builder, made, wanted->home), maker = as_value_op(made);
    if (!mlirOperationIsNull(maker))
      as_op_set(send, AS_ATTR_MODULE, as_op_get(maker, AS_ATTR_MODULE));
    note_written(c, send, place);
    wanted->value = mlirOperationGetResult(send, 0);
  }
  return true;
}

static void write_copies(Connector *c, int index) {
  const AsOp *op = &c->graph->ops[index];
  const Value *first = &c->values[op->first_result];
  for (int j = 0; j < first->wants.count; j++) {
    MlirOperation copy = write_op(c, index, first->wants.items[j].place);
    first->wants.items[j].value = mlirOperationGetResult(copy, 0);
    for (int i = 1; i < op->rule->result_count; i++)
      *AS_PUSH(&c->arena, &c->values[op->first_result + i].wants) =
          (Want){first->wants.items[j].home, .value = mlirOperationGetResult(copy, i)};
  }
}

static bool write_ops(Connector *c) {
  const AsGraph *graph = c->graph;
  for (int i = 0; i < graph->argument_count; i++)
    if (!deliver(c, i, mlirBlockGetArgument(c->builder.block, i),
                 (Place){.loop.stage = graph->arguments[i].stage}))
      return false;
  for (int index = 0; index < graph->op_count; index++) {
    const AsOp *op = &graph->ops[index];
    if (c->copied[index]) {
      write_copies(c, index);
      continue;
    }
    MlirOperation copy = write_op(c, index, c->places[index]);
    for (int i = 0; i < op->rule->result_count; i++)
      if (!deliver(c, op->first_result + i, mlirOperationGetResult(copy, i), c->places[index]))
        return false;
  }
  return true;
}

static int compare_written(const void *left, const void *right) {
  const Written *a = left, *b = right;
  int order = compare_places(&a->place, &b->place);
  return order ? order : a->serial - b->serial;
}

static void finish(Connector *c) {
  if (c->written.count > 0)
    qsort(c->written.items, (size_t)c->written.count, sizeof(Written), compare_written);
  for (int i = 0; i < c->written.count; i++) {
    mlirOperationRemoveFromParent(c->written.items[i].op);
    mlirBlockAppendOwnedOperation(c->builder.block, c->written.items[i].op);
  }
  MlirValue *results = AS_NEW(&c->arena, MlirValue, c->graph->output_count);
  for (int i = 0; i < c->graph->output_count; i++)
    results[i] = find_want(c, c->graph->outputs[i].value, place_result(c, i).loop.stage)->value;
  as_function_end_body(c->function, &c->builder, results);
}

bool as_function_connect_stages(AsPass *pass, const AsFunction *function,
                                const AsPipeline *pipeline) {
  const AsGraph *graph = &function->graph;
  Connector c = {pass, function, graph, pipeline,
                 .builder = as_function_begin_body(function, pass, NULL)};
  c.values = AS_NEW(&c.arena, Value, graph->value_count + 1);
  c.copied = AS_NEW(&c.arena, bool, graph->op_count);
  c.places = AS_NEW(&c.arena, Place, graph->op_count);
  find_copied(&c);
  if (pipeline->schedule == AS_ZERO_BUBBLE)
    put_off_weights(&c);
  find_places(&c);
  find_wants(&c);
  bool ok = write_ops(&c);
  if (ok)
    finish(&c);
  else
    mlirBlockDestroy(c.builder.block);
  as_arena_release(&c.arena);
  return ok;
}
