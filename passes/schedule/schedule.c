// The last pass. It puts collectives in buckets, starts them early and waits for them late, within
// the memory limit. A program that is scheduled already keeps its order and is only held to the
// limit, whether it came from this pass or from someone's editor.

#include "lib/support/units.h"
#include "passes/figures.h"
#include "passes/passes.h"
#include "passes/schedule/buckets.h"
#include "passes/schedule/overlap.h"

#include <inttypes.h>

static const char *const remedies[AS_MEMORY_KIND_COUNT] = {
    [AS_MEMORY_PARAMETERS] = "use more ranks, or loosen pins that replicate parameters",
    [AS_MEMORY_GRADIENTS] = "use more ranks, or freeze some parameters",
    [AS_MEMORY_OPTIMIZER] = "use more ranks, or an optimizer with less state, such as adafactor",
    [AS_MEMORY_ACTIVATIONS] = "use more ranks, or trace with a smaller batch or shorter sequences",
    [AS_MEMORY_BUFFERS] = "loosen pins that force large tensors to be gathered",
};

void as_pass_report_no_fit(AsPass *pass, MlirOperation function, const char *whose,
                           const AsMemoryUse *memory) {
  AsArena *arena = &pass->arena;
  as_diag_error(pass->diag, as_op_place(function, arena),
                "no plan fits in %s a rank: %s has a peak of %s (%" PRId64 " bytes)",
                as_bytes_format(pass->limit_bytes, arena), whose,
                as_bytes_format(memory->peak_bytes, arena), memory->peak_bytes);
  const char *parts = "";
  int largest = 0;
  for (int kind = 0; kind < AS_MEMORY_KIND_COUNT; kind++) {
    parts = as_arena_format(arena, "%s%s%s %s", parts, kind ? ", " : "", as_memory_kind_names[kind],
                            as_bytes_format(memory->bytes[kind], arena));
    largest = memory->bytes[kind] > memory->bytes[largest] ? kind : largest;
  }
  as_diag_hint(pass->diag, "that is %s", parts);
  as_diag_hint(pass->diag, "%s; or raise --memory-limit", remedies[largest]);
  pass->diag->status = AS_NO_FIT;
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
