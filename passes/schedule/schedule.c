// The last pass. It puts collectives in buckets, starts them early and waits for them late, within
// the memory limit. A program that is scheduled already keeps its order and is only held to the
// limit, whether it came from this pass or from someone's editor.

#include "passes/schedule/schedule.h"

#include "passes/analysis/no_fit.h"
#include "passes/analysis/predict.h"
#include "passes/schedule/overlap.h"

typedef struct {
  const AsOrder *order;
  AsBuilder builder;
  MlirOperation terminator;
  int bucket_count;
} Writer;

// Where the function is cut, the marks are made exact, so that the cut is found again.
static void place(const Writer *w, MlirOperation op, bool backward) {
  mlirOperationMoveBefore(op, w->terminator);
  if (w->order->is_cut && backward == !as_op_has(op, AS_ATTR_BACKWARD))
    as_op_set(op, AS_ATTR_BACKWARD,
              backward ? mlirUnitAttrGet(w->builder.context) : AS_NO_ATTRIBUTE);
}

static void write_start(Writer *w, const AsBucket *bucket) {
  MlirAttribute number = as_integer_attribute(w->builder.context, w->bucket_count++);
  for (int i = 0; i < bucket->launch.tensor_count; i++) {
    const AsListedOp *member = &w->order->listing->ops[bucket->members[i]];
    as_op_set(member->op, AS_ATTR_BUCKET, number);
    place(w, member->op, member->backward);
  }
}

static void write_waits(Writer *w, const AsBucket *bucket) {
  for (int i = 0; i < bucket->launch.tensor_count; i++) {
    const AsListedOp *member = &w->order->listing->ops[bucket->members[i]];
    MlirValue pending = mlirOperationGetResult(member->op, 0);
    MlirType type = mlirValueGetType(pending);
    w->builder.location = mlirOperationGetLocation(member->op);
    MlirOperation wait = as_builder_add(&w->builder, AS_OP_WAIT, 1, &pending, 1, &type, 0, NULL);
    mlirValueReplaceAllUsesExcept(pending, mlirOperationGetResult(wait, 0), 1, &wait);
    place(w, wait, member->backward);
  }
}

// Rewrites the function in the given order.
static void write_order(AsOrder *order, AsPass *pass) {
  const AsListing *listing = order->listing;
  MlirBlock body = as_op_body(listing->function);
  Writer w = {order, {pass->context, body, .arena = &pass->arena}, mlirBlockGetTerminator(body)};
  AsIndices tasks = as_order_tasks(order);
  for (int i = 0; i < tasks.count; i++) {
    int task = tasks.items[i], index = as_order_task_op(order, task);
    const AsListedOp *op = &listing->ops[index];
    const AsBucket *bucket = &order->buckets[index];
    if (!as_listed_is_collective(op)) {
      place(&w, op->op, op->backward);
    } else if (task != index) {
      write_waits(&w, bucket);
    } else if (bucket->launch.tensor_count > 1 ||
               tasks.items[i + 1] != as_order_wait_task(order, index)) {
      write_start(&w, bucket);
    } else {
      place(&w, op->op, op->backward);
      i++;
    }
  }
  as_op_set(listing->function, AS_ATTR_SCHEDULED, mlirUnitAttrGet(pass->context));
}

static bool schedule_function(AsPass *pass, MlirOperation function, int64_t bucket_bytes) {
  AsFigures figures;
  if (!as_figures_compute(&figures, pass, function))
    return false;
  if (figures.memory.peak_bytes > pass->limit_bytes) {
    as_pass_report_no_fit(pass, function, "the given plan", &figures.memory);
    return false;
  }
  if (figures.listing.scheduled)
    return true;
  AsOrder order;
  as_order_init(&order, &figures.listing, pass->limit_bytes - figures.fixed_bytes, &pass->arena);
  as_overlap_arrange(&order, bucket_bytes, pass);
  write_order(&order, pass);
  return true;
}

bool as_pass_schedule(AsPass *pass) {
  MlirAttribute setting = as_op_get(pass->module, AS_SETTING_BUCKET_BYTES);
  int64_t bucket_bytes = as_attribute_integer(setting, AS_NONE);
  if (!mlirAttributeIsNull(setting) && bucket_bytes < 0)
    return as_diag_error(pass->diag, as_op_place(pass->module, &pass->arena),
                         AS_SETTING_BUCKET_BYTES " must be a count of bytes");
  AS_EACH_OP(op, as_op_body(pass->module)) {
    if (as_op_is_function(op) && !schedule_function(pass, op, bucket_bytes))
      return false;
  }
  return true;
}
