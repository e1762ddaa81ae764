#include "passes/analysis/no_fit.h"

#include "lib/support/units.h"

#include <inttypes.h>

static const char *const remedies[AS_MEMORY_KIND_COUNT] = {
    [AS_MEMORY_PARAMETERS] = "use more ranks, or loosen pins that replicate parameters",
    [AS_MEMORY_GRADIENTS] = "use more ranks, or freeze some parameters",
    [AS_MEMORY_OPTIMIZER] = "use more ranks, or an optimizer with less state, such as adafactor",
    [AS_MEMORY_ACTIVATIONS] =
        "use more ranks or a smaller batch, or allow recomputation and microbatches",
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
    parts = as_arena_format(arena, "%s%s%s %s", parts, kind ? ", " : "", as_memory_kind_label(kind),
                            as_bytes_format(memory->bytes[kind], arena));
    largest = memory->bytes[kind] > memory->bytes[largest] ? kind : largest;
  }
  as_diag_hint(pass->diag, "that is %s", parts);
  as_diag_hint(pass->diag, "%s; or raise --memory-limit", remedies[largest]);
  if (as_op_has(pass->module, AS_ATTR_SIZES))
    as_diag_hint(pass->diag, "with --sizes fixed, the batch can be cut into microbatches");
  pass->diag->status = AS_NO_FIT;
}
