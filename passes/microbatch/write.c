// Writes the new body.
//
// A loop of N trips views its rows as [rows of a microbatch, N], and trip i takes index i of N. So
// a batch that ranks hold in runs needs no communication. If the microbatches cannot all have one
// size, the larger ones are a loop over the first rows, and the others a loop over the rest.

#include "dialect/autoshard/loop.h"
#include "passes/microbatch/batch.h"

typedef struct {
  int64_t first_row, rows; // `rows` of each microbatch
  int trips;
  MlirValue *carried; // by value
} Loop;

typedef struct {
  const AsBatch *batch;
  const AsGraph *graph;
  const AsMicroVocabulary *vocabulary;
  AsArena *arena;
  MlirContext context;
  AsMicroBuilder builder;
  int sweep, loop_count, last_number;
  Loop loops[2];
  MlirValue *whole;  // by value
  MlirValue *counts; // by op
  AsMap casts;

  // Of the loop that is being written.
  const Loop *loop;
  MlirAttribute loop_mark;
  MlirOperation loop_start; // a placeholder
  MlirValue *formed, *copies;
  AsMap taken;
} Writer;

typedef enum { BEFORE_LOOP, IN_LOOP, AFTER_LOOP } Place;

static const AsShape *shape_of(const Writer *w, int value) {
  return &w->graph->values[value].layouts->shape;
}

static void mark(Writer *w, const char *name, MlirAttribute attribute) {
  *AS_PUSH(w->arena, &w->builder.marks) = as_named(w->context, name, attribute);
}

// The backward pass begins at the first op that is marked so. That is the start of the second
// sweep, if there is one, and else within the loop.
static bool is_backward(const Writer *w, int index, Place place) {
  if (w->batch->sweep_count > 1)
    return w->sweep == 1;
  return w->graph->ops[index].backward && place != BEFORE_LOOP;
}

// The ops that are added next stand for op `index`. With `as_itself` they take all its marks, and
// else only its module and its stage.
static void speak_for(Writer *w, int index, Place place, bool as_itself) {
  MlirOperation source = w->batch->function->ops[index].op;
  w->builder.builder.location = mlirOperationGetLocation(source);
  w->builder.builder.before = (MlirOperation){NULL};
  w->builder.marks.count = 0;
  bool backward = is_backward(w, index, place);
  bool again = w->sweep == 1 && !w->batch->ops[index].late;
  for (intptr_t i = 0, count = mlirOperationGetNumAttributes(source); i < count; i++) {
    MlirNamedAttribute attribute = mlirOperationGetAttribute(source, i);
    MlirStringRef name = mlirIdentifierStr(attribute.name);
    if (as_ref_is(name, AS_ATTR_RECOMPUTED))
      again |= backward;
    else if (as_itself ? as_ref_starts(name, AS_PREFIX) && !as_ref_is(name, AS_ATTR_PLACEMENT) &&
                             !as_ref_is(name, AS_ATTR_BACKWARD)
                       : as_ref_is(name, AS_ATTR_MODULE) || as_ref_is(name, AS_ATTR_CLASS) ||
                             as_ref_is(name, AS_ATTR_STAGE))
      *AS_PUSH(w->arena, &w->builder.marks) = attribute;
  }
  if (backward)
    mark(w, AS_ATTR_BACKWARD, mlirUnitAttrGet(w->context));
  if (again && as_itself)
    mark(w, AS_ATTR_RECOMPUTED, mlirUnitAttrGet(w->context));
  if (place == IN_LOOP)
    mark(w, AS_ATTR_LOOP, w->loop_mark);
}

// `shape`, with so many rows in place of the batch.
static AsShape with_rows(const Writer *w, const AsShape *shape, AsMicroForm form, int64_t rows) {
  AsShape result = *shape;
  if (form.kind == AS_MICRO_ROWS)
    result.sizes[form.dim] = shape->sizes[form.dim] / w->batch->size * rows;
  return result;
}

// `shape`, with `sizes` in place of the batch, each a dimension of its own, the first at `*dim`.
// Dimensions stay apart as far as the limit on them allows.
static AsShape unfolded(const Writer *w, const AsShape *shape, AsMicroForm form, int count,
                        const int64_t *sizes, int *dim) {
  enum { MOST_ADDED = 3 };
  bool merges = shape->rank + MOST_ADDED > AS_MAX_DIMS;
  int64_t outer = form.outer, inner = shape->sizes[form.dim] / form.outer / w->batch->size;
  AsShape result = {shape->dtype};
  for (int i = 0; merges && i < shape->rank; i++)
    if (i != form.dim)
      *(i < form.dim ? &outer : &inner) *= shape->sizes[i];
  for (int i = 0; !merges && i < form.dim; i++)
    result.sizes[result.rank++] = shape->sizes[i];
  if (outer != 1)
    result.sizes[result.rank++] = outer;
  *dim = result.rank;
  for (int i = 0; i < count; i++)
    result.sizes[result.rank++] = sizes[i];
  if (inner != 1)
    result.sizes[result.rank++] = inner;
  for (int i = form.dim + 1; !merges && i < shape->rank; i++)
    result.sizes[result.rank++] = shape->sizes[i];
  return result;
}

static MlirValue reshape(Writer *w, MlirValue value, AsShape shape) {
  AsShape old = as_micro_shape(value);
  return as_shape_same_sizes(&old, &shape) ? value
                                           : w->vocabulary->reshape(&w->builder, value, &shape);
}

// Adds a take or a collect.
static MlirValue add_along(Writer *w, const char *name, MlirValue value, int dim, AsShape shape) {
  MlirType type = as_micro_type(w->context, &shape);
  MlirNamedAttribute along = as_named(w->context, "dim", as_integer_attribute(w->context, dim));
  return mlirOperationGetResult(as_micro_add(&w->builder, name, 1, &value, 1, &type, 1, &along), 0);
}

// The trip's rows of a whole value, for op `user`.
static MlirValue take(Writer *w, int user, int value, AsMicroForm form) {
  int64_t key[] = {value, form.dim, form.outer};
  AsMapEntry *entry = as_map_insert(&w->taken, w->arena, key, sizeof key, NULL);
  if (entry->pointer)
    return (MlirValue){entry->pointer};
  const Loop *loop = w->loop;
  const AsShape *shape = shape_of(w, value);
  MlirValue rows = w->whole[value];
  int dim;
  speak_for(w, user, BEFORE_LOOP, false);
  w->builder.builder.before = w->loop_start;
  if (w->loop_count > 1) {
    rows = reshape(w, rows, unfolded(w, shape, form, 1, &w->batch->size, &dim));
    AsShape part = unfolded(w, shape, form, 1, (int64_t[]){loop->rows * loop->trips}, &dim);
    rows = w->vocabulary->slice(&w->builder, rows, dim, loop->first_row, &part);
  }
  rows = reshape(w, rows, unfolded(w, shape, form, 2, (int64_t[]){loop->rows, loop->trips}, &dim));
  speak_for(w, user, IN_LOOP, false);
  AsShape one = unfolded(w, shape, form, 1, &loop->rows, &dim);
  rows = reshape(w, add_along(w, AS_OP_TAKE, rows, dim + 1, one),
                 with_rows(w, shape, form, loop->rows));
  entry->pointer = (void *)rows.ptr;
  return rows;
}

static MlirValue operand_in_loop(Writer *w, int user, int value, AsMicroForm form) {
  const AsBatchValue *known = &w->batch->values[value];
  bool formed = !mlirValueIsNull(w->formed[value]);
  if (form.kind == AS_MICRO_UNREAD)
    return (MlirValue){NULL};
  if (form.kind == AS_MICRO_ROWS)
    return formed && as_same_rows(known->form, form) ? w->formed[value]
                                                     : take(w, user, value, form);
  if (formed && known->when == AS_WITHIN &&
      (known->form.kind == AS_MICRO_PRIVATE || form.kind == AS_MICRO_TERM))
    return w->formed[value];
  return mlirValueIsNull(w->copies[value]) ? w->whole[value] : w->copies[value];
}

// A pin stays with the results that it was on, if one op still gives them all at their rank.
static void keep_pin(const Writer *w, int index, const MlirValue *results) {
  const AsOp *op = &w->graph->ops[index];
  MlirAttribute pin = as_op_get(w->batch->function->ops[index].op, AS_ATTR_PLACEMENT);
  if (mlirAttributeIsNull(pin) || op->rule->result_count == 0)
    return;
  bool is_list = mlirAttributeIsAArray(pin);
  MlirOperation last = as_value_op(results[0]);
  as_op_set(last, AS_ATTR_PLACEMENT,
            is_list && mlirOperationGetNumResults(last) != op->rule->result_count
                ? mlirArrayAttrGetElement(pin, 0)
                : pin);
}

// A call with the shapes of a microbatch, or with whole ones if `micro` has no forms.
static AsMicroCall begin_call(Writer *w, const AsMicroOp *micro, const MlirValue *operands,
                              MlirValue *results) {
  int count = as_rule_tensor_count(micro->rule);
  int64_t rows = w->loop ? w->loop->rows : w->batch->size;
  AsShape *shapes = AS_NEW(w->arena, AsShape, count);
  for (int i = 0; i < count; i++)
    shapes[i] = with_rows(w, as_rule_shape(micro->rule, i),
                          micro->forms ? micro->forms[i] : (AsMicroForm){AS_MICRO_WHOLE}, rows);
  return (AsMicroCall){micro, &w->builder, rows, operands, .shapes = shapes, .results = results};
}

static void write_whole(Writer *w, int index, Place place) {
  const AsOp *op = &w->graph->ops[index];
  const AsBatchOp *known = &w->batch->ops[index];
  MlirOperation source = w->batch->function->ops[index].op;
  MlirValue *results = (place == IN_LOOP ? w->copies : w->whole) + op->first_result;
  MlirValue *operands = AS_NEW(w->arena, MlirValue, op->rule->operand_count);
  for (int i = 0; i < op->rule->operand_count; i++)
    operands[i] = place == IN_LOOP
                      ? operand_in_loop(w, index, op->operands[i], (AsMicroForm){AS_MICRO_WHOLE})
                      : w->whole[op->operands[i]];
  speak_for(w, index, place, true);
  if (known->vocabulary) {
    AsMicroOp micro = {source, op->rule, w->batch->size};
    AsMicroCall call = begin_call(w, &micro, operands, results);
    known->vocabulary->write(&call);
    keep_pin(w, index, results);
    return;
  }
  MlirOperation copy = as_builder_clone(&w->builder.builder, source, operands);
  as_op_set(copy, AS_ATTR_BACKWARD,
            is_backward(w, index, place) ? mlirUnitAttrGet(w->context) : AS_NO_ATTRIBUTE);
  for (int i = 0; i < op->rule->result_count; i++)
    results[i] = mlirOperationGetResult(copy, i);
}

// The backward pass has casts of its own, which would now be held beside the forward pass's.
static void write_before(Writer *w, int index) {
  const AsOp *op = &w->graph->ops[index];
  if (!as_batch_is_parameter_cast(w->batch, index)) {
    write_whole(w, index, BEFORE_LOOP);
    return;
  }
  int key[] = {w->sweep, op->operands[0], (int)shape_of(w, op->first_result)->dtype};
  AsMapEntry *entry = as_map_insert(&w->casts, w->arena, key, sizeof key, NULL);
  if (!entry->pointer) {
    write_whole(w, index, BEFORE_LOOP);
    entry->pointer = (void *)w->whole[op->first_result].ptr;
  }
  w->whole[op->first_result] = (MlirValue){entry->pointer};
}

static void write_count(Writer *w, int index) {
  const AsOp *op = &w->graph->ops[index];
  const AsBatchOp *known = &w->batch->ops[index];
  MlirValue *operands = AS_NEW(w->arena, MlirValue, op->rule->operand_count);
  for (int i = 0; i < op->rule->operand_count; i++)
    operands[i] = w->whole[op->operands[i]];
  speak_for(w, index, BEFORE_LOOP, false);
  AsMicroCall call = begin_call(w, known->micro, operands, NULL);
  w->counts[index] = known->vocabulary->count(&call);
  for (int value = op->first_result; value < as_op_end_of_results(op); value++)
    if (w->batch->values[value].form.kind == AS_MICRO_COUNT &&
        w->batch->values[value].needs[w->sweep])
      w->whole[value] = w->vocabulary->convert(&w->builder, w->counts[index], shape_of(w, value));
}

static bool leaves_loop(const Writer *w, int value) {
  const AsBatchValue *known = &w->batch->values[value];
  return known->when == AS_WITHIN && (known->needs[w->sweep] & AS_NEED_OUTSIDE);
}

static MlirValue carry(Writer *w, int index, int value) {
  const Loop *loop = w->loop;
  AsMicroForm form = w->batch->values[value].form;
  AsShape shape = *shape_of(w, value);
  MlirValue own = w->formed[value];
  int dim;
  speak_for(w, index, IN_LOOP, false);
  if (form.kind == AS_MICRO_ROWS)
    own = reshape(w, own, unfolded(w, &shape, form, 1, &loop->rows, &dim));
  mark(w, AS_ATTR_CARRIED, mlirUnitAttrGet(w->context));
  if (form.kind == AS_MICRO_ROWS) {
    AsShape all = unfolded(w, &shape, form, 2, (int64_t[]){loop->rows, loop->trips}, &dim);
    return add_along(w, AS_OP_COLLECT, own, dim + 1, all);
  }
  shape.dtype = as_micro_sum_dtype(shape.dtype);
  MlirType type = as_micro_type(w->context, &shape);
  return mlirOperationGetResult(
      as_micro_add(&w->builder, AS_OP_ACCUMULATE, 1, &own, 1, &type, 0, NULL), 0);
}

static void write_in_form(Writer *w, int index) {
  const AsOp *op = &w->graph->ops[index];
  const AsBatchOp *known = &w->batch->ops[index];
  MlirValue *operands = AS_NEW(w->arena, MlirValue, op->rule->operand_count);
  for (int i = 0; i < op->rule->operand_count; i++)
    operands[i] = operand_in_loop(w, index, op->operands[i], known->micro->forms[i]);
  speak_for(w, index, IN_LOOP, true);
  if (op->rule->random && (known->needs[0] & known->needs[1] & AS_NEED_FORM))
    mark(w, AS_ATTR_DRAW, as_integer_attribute(w->context, 2 * index + (w->loop - w->loops)));
  AsMicroCall call = begin_call(w, known->micro, operands, w->formed + op->first_result);
  call.count = w->counts[index];
  known->vocabulary->write(&call);
  keep_pin(w, index, call.results);
  for (int value = op->first_result; value < as_op_end_of_results(op); value++)
    if (leaves_loop(w, value))
      w->loop->carried[value] = carry(w, index, value);
}

static void write_loop(Writer *w, const Loop *loop) {
  w->loop = loop;
  w->loop_mark = mlirDenseI64ArrayGet(w->context, 2, (int64_t[]){++w->last_number, loop->trips});
  w->builder.builder.before = (MlirOperation){NULL};
  w->loop_start = as_builder_add(&w->builder.builder, AS_OP_WAIT, 0, NULL, 0, NULL, 0, NULL);
  w->formed = AS_NEW(w->arena, MlirValue, w->graph->value_count);
  w->copies = AS_NEW(w->arena, MlirValue, w->graph->value_count);
  w->taken = (AsMap){0};
  for (int index = 0; index < w->graph->op_count; index++) {
    if (w->batch->ops[index].needs[w->sweep] & AS_NEED_COPY)
      write_whole(w, index, IN_LOOP);
    if (w->batch->ops[index].needs[w->sweep] & AS_NEED_FORM)
      write_in_form(w, index);
  }
  mlirOperationDestroy(w->loop_start);
  w->builder.builder.before = (MlirOperation){NULL};
  w->loop = NULL;
}

// The whole of a value, from what the loops have carried.
static MlirValue finish(Writer *w, int value) {
  const AsShape *shape = shape_of(w, value);
  AsMicroForm form = w->batch->values[value].form;
  MlirValue pair[] = {w->loops[0].carried[value], w->loops[w->loop_count - 1].carried[value]};
  if (form.kind == AS_MICRO_TERM) {
    AsShape wide = as_micro_shape(pair[0]);
    return w->vocabulary->convert(
        &w->builder, w->loop_count > 1 ? w->vocabulary->add(&w->builder, pair, &wide) : pair[0],
        shape);
  }
  if (w->loop_count == 1)
    return reshape(w, pair[0], *shape);
  int dim;
  for (int i = 0; i < w->loop_count; i++) {
    int64_t rows = w->loops[i].rows * w->loops[i].trips;
    pair[i] = reshape(w, pair[i], unfolded(w, shape, form, 1, &rows, &dim));
  }
  AsShape joined = unfolded(w, shape, form, 1, &w->batch->size, &dim);
  return reshape(w, w->vocabulary->join(&w->builder, pair, dim, &joined), *shape);
}

static void write_sweep(Writer *w) {
  const AsBatchOp *known = w->batch->ops;
  for (int index = 0; index < w->graph->op_count; index++) {
    if ((known[index].needs[w->sweep] & AS_NEED_OUTSIDE) && !known[index].comes_after)
      write_before(w, index);
    if (known[index].counts[w->sweep])
      write_count(w, index);
  }
  for (int i = 0; i < w->loop_count; i++)
    write_loop(w, &w->loops[i]);
  for (int index = 0; index < w->graph->op_count; index++) {
    const AsOp *op = &w->graph->ops[index];
    if ((known[index].needs[w->sweep] & AS_NEED_OUTSIDE) && known[index].comes_after)
      write_whole(w, index, AFTER_LOOP);
    for (int value = op->first_result; value < as_op_end_of_results(op); value++)
      if (leaves_loop(w, value)) {
        speak_for(w, index, AFTER_LOOP, false);
        w->whole[value] = finish(w, value);
      }
  }
}

// Multiplies the gradients, which were taken for a tangent of 1, by the real one.
static void scale_gradients(Writer *w, MlirValue *results) {
  MlirValue tangent = mlirBlockGetArgument(w->builder.builder.block, w->batch->scale);
  for (int i = 0; i < w->graph->output_count; i++) {
    int value = w->graph->outputs[i].value;
    if (!w->batch->scaled[value])
      continue;
    if (value == w->batch->scale) {
      results[i] = tangent;
      continue;
    }
    const AsShape *shape = shape_of(w, value);
    speak_for(w, w->graph->values[value].op, AFTER_LOOP, false);
    // A scalar would widen a product only with another scalar.
    MlirValue pair[] = {
        results[i], shape->rank ? tangent : w->vocabulary->convert(&w->builder, tangent, shape)};
    results[i] = w->vocabulary->multiply(&w->builder, pair, shape);
  }
}

static void divide_rows(Writer *w, int count) {
  int64_t rows = w->batch->size / count;
  int larger = (int)(w->batch->size % count);
  if (larger)
    w->loops[w->loop_count++] = (Loop){0, rows + 1, larger};
  w->loops[w->loop_count++] = (Loop){larger * (rows + 1), rows, count - larger};
  for (int i = 0; i < w->loop_count; i++)
    w->loops[i].carried = AS_NEW(w->arena, MlirValue, w->graph->value_count);
}

void as_batch_write(const AsBatch *batch, AsPass *pass, int count) {
  const AsGraph *graph = batch->graph;
  Writer w = {batch,
              graph,
              batch->vocabulary,
              batch->arena,
              pass->context,
              {as_function_begin_body(batch->function, pass, NULL)},
              .whole = AS_NEW(batch->arena, MlirValue, graph->value_count),
              .counts = AS_NEW(batch->arena, MlirValue, graph->op_count)};
  w.builder.builder.arena = w.arena;
  for (int i = 0; i < graph->argument_count; i++)
    w.whole[i] = mlirBlockGetArgument(w.builder.builder.block, i);
  if (batch->scale != AS_NONE)
    w.whole[batch->scale] = w.vocabulary->ones(&w.builder, shape_of(&w, batch->scale));
  divide_rows(&w, count);

  MlirValue *results = AS_NEW(w.arena, MlirValue, graph->output_count);
  for (; w.sweep < batch->sweep_count; w.sweep++) {
    write_sweep(&w);
    for (int i = 0; i < graph->output_count; i++)
      if (batch->values[graph->outputs[i].value].late == w.sweep)
        results[i] = w.whole[graph->outputs[i].value];
  }
  if (batch->scale != AS_NONE)
    scale_gradients(&w, results);
  as_function_end_body(batch->function, &w.builder.builder, results);
  as_op_set(batch->function->op, AS_ATTR_MICROBATCHES, as_integer_attribute(w.context, count));
}
