// The last pass. It puts collectives in buckets, starts them early and waits for them late, within
// the memory limit. A program that is scheduled already keeps its order and is only held to the
// limit, whether it came from this pass or from someone's editor.

#include "passes/analysis/predict.h"
#include "passes/pipeline/passes.h"
#include "passes/schedule/buckets.h"
#include "passes/schedule/overlap.h"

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
  as_buckets_write(&order, pass);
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
