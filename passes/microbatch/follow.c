// Follows the batch from the inputs through the factors of each op, in one walk.
//
// An op belongs in the loop once the batch meets a parameter. Until then it could also run whole,
// as the count of the labels must, so its results can be had both ways. The same goes for a tensor
// that only has the batch's size, such as a mask that is expanded to it: when an op in the loop
// wants its rows, the batch is followed back to the op that made it.

#include "passes/microbatch/batch.h"

typedef struct {
  int value;
  AsMicroForm rows;
} Wish;

typedef struct {
  AsBatch *batch;
  const AsGraph *graph;
  AsArena *arena;
  AsDiag *diag;
  int *tangents; // by value: the argument that is its gradient, or AS_NONE
  AS_LIST(Wish) wishes;
} Follower;

static const AsShape *shape_of(const Follower *f, int value) {
  return &f->graph->values[value].layouts->shape;
}

static const char *name_of(const Follower *f, int op) {
  return as_ref_copy(as_op_name(f->batch->function->ops[op].op), f->arena);
}

static bool refuse(const Follower *f, int op, const char *obstacle) {
  MlirOperation source = f->batch->function->ops[op].op;
  const char *module = as_attribute_string(as_op_get(source, AS_ATTR_MODULE), f->arena);
  as_diag_error(f->diag, as_op_place(source, f->arena),
                "cannot cut the batch into microbatches: '%s'%s %s", name_of(f, op),
                module && *module ? as_arena_format(f->arena, " in '%s'", module) : "", obstacle);
  as_diag_hint(f->diag, "only sums may cross between microbatches; with 1 the batch stays whole");
  return false;
}

// To the second sweep, what the first one summed is there from the start.
static AsWhen when_for(const Follower *f, int op, int value) {
  const AsBatchValue *v = &f->batch->values[value];
  bool summed = v->when == AS_AFTER || v->form.kind == AS_MICRO_TERM;
  return summed && f->batch->ops[op].late && !v->late ? AS_BEFORE : v->when;
}

static bool is_sum_for(const Follower *f, int op, int value) {
  AsWhen when = when_for(f, op, value);
  return when == AS_AFTER ||
         (when == AS_WITHIN && f->batch->values[value].form.kind == AS_MICRO_TERM);
}

static AsMicroOp *create_micro(const Follower *f, int index) {
  const AsRule *rule = f->graph->ops[index].rule;
  AsMicroOp *micro = AS_NEW(f->arena, AsMicroOp, 1);
  *micro = (AsMicroOp){f->batch->function->ops[index].op, rule, f->batch->size,
                       AS_NEW(f->arena, AsMicroForm, as_rule_tensor_count(rule))};
  return micro;
}

// The op's forms, if `tensor` comes in `rows`. They have an obstacle if it cannot be cut so.
static AsMicroOp *try_rows(const Follower *f, int index, int tensor, AsMicroForm rows) {
  const AsMicroVocabulary *vocabulary = f->batch->ops[index].vocabulary;
  AsMicroOp *micro = create_micro(f, index);
  if (!f->batch->function->ops[index].vocabulary)
    micro->obstacle = "has no sharding rule, so it needs the whole batch";
  else if ((!vocabulary || !vocabulary->follow(micro, tensor, rows)) && !micro->obstacle)
    micro->obstacle = "has no form for a microbatch";
  return micro;
}

// Whether the op gives only rows, so that running it both whole and in the loop is consistent.
static bool gives_rows(const AsMicroOp *micro) {
  if (micro->obstacle)
    return false;
  for (int i = 0; i < as_rule_tensor_count(micro->rule); i++) {
    AsMicroKind kind = micro->forms[i].kind;
    if (as_shape_elements(as_rule_shape(micro->rule, i)) > 0 &&
        (i < micro->rule->operand_count ? kind == AS_MICRO_PRIVATE : kind != AS_MICRO_ROWS))
      return false;
  }
  return true;
}

static void set_forms(Follower *f, int index, AsMicroOp *micro) {
  const AsOp *op = &f->graph->ops[index];
  f->batch->ops[index].micro = micro;
  f->batch->vocabulary = f->batch->ops[index].vocabulary;
  for (int i = 0; i < as_rule_tensor_count(op->rule); i++)
    if (i >= op->rule->operand_count)
      f->batch->values[as_op_value(op, i)].form = micro->forms[i];
    else if (micro->forms[i].kind == AS_MICRO_ROWS)
      *AS_PUSH(f->arena, &f->wishes) = (Wish){op->operands[i], micro->forms[i]};
}

// Each op gets its forms once. Rows that it cannot give are taken from its whole result.
static void grant_wishes(Follower *f) {
  while (f->wishes.count > 0) {
    Wish wish = f->wishes.items[--f->wishes.count];
    int index = f->graph->values[wish.value].op;
    if (index == AS_NONE || f->batch->values[wish.value].when != AS_BEFORE ||
        f->batch->ops[index].micro)
      continue;
    const AsOp *op = &f->graph->ops[index];
    AsMicroOp *micro =
        try_rows(f, index, op->rule->operand_count + wish.value - op->first_result, wish.rows);
    if (gives_rows(micro))
      set_forms(f, index, micro);
  }
}

static bool refuse_sum(const Follower *f, int index, int value) {
  return refuse(f, f->batch->values[value].summed_by,
                as_arena_format(f->arena,
                                "sums over the batch, and '%s' needs that sum in each microbatch",
                                name_of(f, index)));
}

// Whether an operand can be had in the form that the op wants.
static bool has_form(const Follower *f, int index, const AsMicroOp *micro, int operand) {
  int value = f->graph->ops[index].operands[operand];
  AsMicroForm wanted = micro->forms[operand], had = f->batch->values[value].form;
  if (wanted.kind == AS_MICRO_UNREAD)
    return true;
  if (is_sum_for(f, index, value))
    return false;
  if (as_shape_elements(shape_of(f, value)) == 0 && had.kind != AS_MICRO_ROWS)
    return wanted.kind != AS_MICRO_ROWS || had.kind != AS_MICRO_PRIVATE;
  if (when_for(f, index, value) == AS_BEFORE)
    return wanted.kind != AS_MICRO_PRIVATE;
  if (operand < 32 && (micro->counted >> operand & 1))
    return false;
  return as_same_rows(wanted, had) ||
         (wanted.kind == AS_MICRO_PRIVATE && had.kind == AS_MICRO_PRIVATE);
}

static int find_misfit(const Follower *f, int index, const AsMicroOp *micro) {
  for (int i = 0; i < micro->rule->operand_count; i++)
    if (!has_form(f, index, micro, i))
      return i;
  return AS_NONE;
}

static void put_in_loop(Follower *f, int index, AsMicroOp *micro) {
  const AsOp *op = &f->graph->ops[index];
  set_forms(f, index, micro);
  for (int value = op->first_result; value < as_op_end_of_results(op); value++) {
    AsBatchValue *v = &f->batch->values[value];
    v->when = v->form.kind == AS_MICRO_COUNT ? AS_BEFORE : AS_WITHIN;
    v->summed_by = index;
    if (v->form.kind == AS_MICRO_COUNT)
      v->weighted = false;
  }
}

// For an op with an operand that exists only in rows.
static bool follow_rows(Follower *f, int index, int operand) {
  const AsOp *op = &f->graph->ops[index];
  AsMicroOp *micro = try_rows(f, index, operand, f->batch->values[op->operands[operand]].form);
  if (micro->obstacle)
    return refuse(f, index, micro->obstacle);
  int misfit = find_misfit(f, index, micro);
  if (misfit == AS_NONE) {
    put_in_loop(f, index, micro);
    return true;
  }
  if (is_sum_for(f, index, op->operands[misfit]))
    return refuse_sum(f, index, op->operands[misfit]);
  return refuse(f, index,
                misfit < 32 && (micro->counted >> misfit & 1)
                    ? "divides by a count that depends on the parameters"
                    : "relates each row of the batch to the others");
}

static bool is_in_stage_of(const Follower *f, int value, const AsOp *op) {
  int maker = f->graph->values[value].op;
  return maker == AS_NONE || f->graph->ops[maker].loop.stage == op->loop.stage;
}

// Views, widening casts and sums of terms stay in the loop, so that the uses of one weight share
// one accumulator, unless they are in different stages. Views of a private value stay too.
static bool stays_in_loop(const Follower *f, int index, AsMicroKind kind) {
  const AsOp *op = &f->graph->ops[index];
  const AsRule *rule = op->rule;
  if (!f->batch->ops[index].vocabulary || rule->result_count != 1)
    return false;
  const AsShape *result = as_rule_shape(rule, rule->operand_count);
  for (int i = 0; i < rule->operand_count; i++) {
    int value = op->operands[i];
    const AsShape *shape = shape_of(f, value);
    bool widens = as_rule_is_cast(rule) && result->dtype == as_micro_sum_dtype(shape->dtype);
    bool adds = rule->additive && rule->tensors[i].linear && shape->dtype == result->dtype &&
                as_shape_same_sizes(shape, result) && is_in_stage_of(f, value, op);
    if (when_for(f, index, value) != AS_WITHIN || f->batch->values[value].form.kind != kind ||
        (kind == AS_MICRO_TERM && f->batch->ops[f->graph->values[value].op].micro->widens) ||
        !(rule->effect == AS_REARRANGES || (kind == AS_MICRO_TERM && (widens || adds))))
      return false;
  }
  return true;
}

// For an op with no operand in rows, and one that is a sum or is private.
static bool follow_others(Follower *f, int index, int operand) {
  const AsOp *op = &f->graph->ops[index];
  const AsBatchValue *first = &f->batch->values[op->operands[operand]];
  if (stays_in_loop(f, index, first->form.kind)) {
    AsMicroOp *micro = create_micro(f, index);
    for (int i = 0; i < as_rule_tensor_count(op->rule); i++)
      micro->forms[i] = first->form;
    put_in_loop(f, index, micro);
    f->batch->values[op->first_result].summed_by = first->summed_by;
    return true;
  }
  for (int i = 0; i < op->rule->operand_count; i++)
    if (when_for(f, index, op->operands[i]) == AS_WITHIN && !is_sum_for(f, index, op->operands[i]))
      return refuse(f, index, "reads a value that each microbatch has for itself");
  f->batch->ops[index].comes_after = true;
  for (int value = op->first_result; value < as_op_end_of_results(op); value++) {
    f->batch->values[value].when = AS_AFTER;
    f->batch->values[value].summed_by = first->summed_by;
  }
  return true;
}

// For an op that could run whole, before the loop. It does so if it cannot be cut.
static void follow_hints(Follower *f, int index, bool weighted) {
  const AsOp *op = &f->graph->ops[index];
  for (int i = 0; i < op->rule->operand_count; i++) {
    AsMicroForm rows = f->batch->values[op->operands[i]].form;
    if (rows.kind != AS_MICRO_ROWS)
      continue;
    if (f->batch->ops[index].reads_only_types) {
      if (as_shape_same_sizes(shape_of(f, op->operands[i]), shape_of(f, op->first_result)))
        *AS_PUSH(f->arena, &f->wishes) = (Wish){op->first_result, rows};
      return;
    }
    AsMicroOp *micro = try_rows(f, index, i, rows);
    if (weighted && !micro->obstacle && find_misfit(f, index, micro) == AS_NONE)
      put_in_loop(f, index, micro);
    else if (gives_rows(micro))
      set_forms(f, index, micro);
    if (f->batch->ops[index].micro)
      return;
  }
}

// Sets what the op's results depend on, and returns whether that is a parameter or a gradient.
static bool inherit(Follower *f, int index) {
  const AsOp *op = &f->graph->ops[index];
  AsBatchOp *known = &f->batch->ops[index];
  int read = known->reads_only_types ? 0 : op->rule->operand_count;
  // A scalar that the backward pass makes from nothing is the gradient of the loss.
  AsBatchValue all = {.weighted = op->backward && read == 0 && op->rule->result_count == 1 &&
                                  shape_of(f, op->first_result)->rank == 0};
  for (int i = 0; i < read; i++) {
    const AsBatchValue *operand = &f->batch->values[op->operands[i]];
    all.weighted |= operand->weighted;
    all.of_input |= operand->of_input;
    known->late |= operand->late;
  }
  all.late = known->late;
  for (int i = 0; i < op->rule->result_count; i++)
    f->batch->values[op->first_result + i] = all;
  return all.weighted;
}

static bool follow_op(Follower *f, int index) {
  const AsOp *op = &f->graph->ops[index];
  const AsBatchOp *known = &f->batch->ops[index];
  bool weighted = inherit(f, index);

  int in_rows = AS_NONE, other = AS_NONE;
  for (int i = op->rule->operand_count - 1; i >= 0 && !known->reads_only_types; i--)
    if (when_for(f, index, op->operands[i]) != AS_BEFORE)
      *(f->batch->values[op->operands[i]].form.kind == AS_MICRO_ROWS ? &in_rows : &other) = i;
  if (in_rows == AS_NONE && other == AS_NONE)
    follow_hints(f, index, weighted);
  else if (!(in_rows != AS_NONE ? follow_rows(f, index, in_rows) : follow_others(f, index, other)))
    return false;
  grant_wishes(f);
  for (int value = op->first_result; value < as_op_end_of_results(op); value++)
    if (f->tangents[value] != AS_NONE && f->batch->values[value].form.kind == AS_MICRO_ROWS)
      f->batch->values[f->tangents[value]].form = f->batch->values[value].form;
  return true;
}

static void find_vocabulary(AsBatchOp *known, const AsSourceOp *source) {
  const AsVocabulary *owner = as_vocabulary_find(source->op);
  if (source->vocabulary && owner && mlirOperationGetNumRegions(source->op) == 0)
    known->vocabulary = owner->microbatches;
  known->reads_only_types = known->vocabulary && known->vocabulary->reads_only_types(source->op);
}

static void start_from_arguments(Follower *f) {
  const AsGraph *graph = f->graph;
  for (int i = 0; i < graph->argument_count; i++) {
    AsArgumentRole role = graph->arguments[i].role;
    AsBatchValue *value = &f->batch->values[i];
    *value = (AsBatchValue){.weighted = role == AS_PARAMETER || role == AS_TANGENT,
                            .of_input = !as_role_is_state(role) && i != f->batch->scale,
                            .late = role == AS_TANGENT && i != f->batch->scale};
    if (role == AS_INPUT && shape_of(f, i)->rank > 0 && shape_of(f, i)->sizes[0] == f->batch->size)
      value->form = (AsMicroForm){AS_MICRO_ROWS, 0, 1};
    if (value->late)
      f->batch->sweep_count = 2;
  }
  for (int i = 0; i < graph->value_count; i++)
    f->tangents[i] = AS_NONE;
  for (const AsOutput *out = graph->outputs; out < graph->outputs + graph->output_count; out++)
    if (out->argument != AS_NONE && graph->arguments[out->argument].role == AS_TANGENT)
      f->tangents[out->value] = out->argument;
}

// Backward ops are late, unless a result of the forward pass needs them.
static void find_late_ops(Follower *f) {
  const AsGraph *graph = f->graph;
  bool *early = AS_NEW(f->arena, bool, graph->value_count);
  for (int i = 0; i < graph->output_count; i++)
    early[graph->outputs[i].value] |= graph->outputs[i].role != AS_GRADIENT;
  for (int index = graph->op_count - 1; index >= 0; index--) {
    const AsOp *op = &graph->ops[index];
    bool needed = false;
    for (int i = 0; i < op->rule->result_count; i++)
      needed |= early[op->first_result + i];
    for (int i = 0; needed && i < op->rule->operand_count; i++)
      early[op->operands[i]] = true;
    f->batch->ops[index].late = op->backward && !needed;
  }
}

static bool check_outputs(const Follower *f) {
  const AsFunction *function = f->batch->function;
  for (int i = 0; i < f->graph->output_count; i++) {
    const AsOutput *output = &f->graph->outputs[i];
    const AsBatchValue *value = &f->batch->values[output->value];
    const AsSlot *slot = &function->signature.slots[AS_RESULT][i];
    if (value->late && output->role != AS_GRADIENT)
      return as_diag_error(f->diag, as_location_text(slot->location, f->arena),
                           "'%s' is no gradient, so it may not depend on a tangent",
                           slot->names.items[0]);
    if (value->when == AS_WITHIN && value->form.kind == AS_MICRO_PRIVATE)
      return refuse(f, f->graph->values[output->value].op,
                    "gives a result that each microbatch has for itself");
  }
  return true;
}

static bool follow_all(AsBatch *batch, bool may_scale, AsDiag *diag) {
  const AsGraph *graph = batch->graph;
  batch->sweep_count = 1;
  batch->scale = AS_NONE;
  batch->values = AS_NEW(batch->arena, AsBatchValue, graph->value_count);
  batch->ops = AS_NEW(batch->arena, AsBatchOp, graph->op_count);
  for (int i = 0; i < graph->op_count; i++)
    find_vocabulary(&batch->ops[i], &batch->function->ops[i]);
  if (may_scale)
    as_batch_find_scale(batch);
  Follower f = {batch, graph, batch->arena, diag, AS_NEW(batch->arena, int, graph->value_count)};
  start_from_arguments(&f);
  if (batch->sweep_count > 1)
    find_late_ops(&f);
  for (int i = 0; i < graph->op_count; i++)
    if (!follow_op(&f, i))
      return false;
  return check_outputs(&f);
}

// Two sweeps can do what one cannot: the backward pass may read a sum of the forward pass.
bool as_batch_follow(AsBatch *batch, const AsFunction *function, int64_t size, AsArena *arena,
                     AsDiag *diag) {
  *batch = (AsBatch){function, &function->graph, arena, size};
  AsDiag first = {0};
  bool ok = follow_all(batch, true, &first);
  if (!ok && batch->scale != AS_NONE)
    ok = follow_all(batch, false, diag);
  else
    as_diag_append(diag, &first);
  as_diag_release(&first);
  return ok;
}
