// All sizes grow by one factor, which is found by bisection. Each trial reads the program again
// with another example, and asks the simulator. No tensor shrinks as a size grows, so the program
// fits at all sizes up to those.

#include "passes/schedule/largest_sizes.h"

#include "dialect/autoshard/sizes.h"
#include "lib/cost/memory.h"
#include "passes/analysis/rank_program.h"

#include <math.h>

// The factor is a power of two with this many steps to each doubling, up to 4,096.
enum { STEPS_PER_DOUBLING = 8, MOST_STEPS = 12 * STEPS_PER_DOUBLING };

static void grow(AsNamedSize *sizes, int count, int steps) {
  for (int i = 0; i < count; i++)
    sizes[i].value = (int64_t)((double)sizes[i].value * exp2((double)steps / STEPS_PER_DOUBLING));
}

// Sizes at which the program cannot even be read do not fit.
static bool fits(const AsPass *pass, MlirOperation function, int steps) {
  AsDiag unheard = {0};
  AsPass trial = {pass->module, pass->context, pass->host, &unheard,
                  .limit_bytes = pass->limit_bytes};
  const AsSizes *given = &pass->machine->sizes;
  trial.machine = as_machine_create(&pass->machine->mesh, &pass->machine->cluster, &trial.arena);
  AsSizes *sizes = &trial.machine->sizes;
  for (int i = 0; i < given->example.count; i++)
    *AS_PUSH(&trial.arena, &sizes->example) = given->example.items[i];
  for (int i = 0; i < given->fixed.count; i++)
    as_sizes_note_fixed(sizes, given->fixed.items[i]);
  grow(sizes->example.items, sizes->example.count, steps);
  AsRankProgram rank;
  bool ok = as_rank_program_read(&rank, &trial, function);
  if (ok) {
    rank.program.accumulates = as_op_has(function, AS_ATTR_ACCUMULATES);
    AsSchedule schedule = as_schedule_create(&rank.program, &trial.arena);
    AsMemory memory = as_memory_count(&schedule, &trial.arena);
    int64_t reserve_bytes = rank.program.accumulates ? as_memory_reserve(pass->limit_bytes) : 0;
    ok = as_memory_use(&memory).peak_bytes <= pass->limit_bytes - reserve_bytes;
  }
  as_pass_end(&trial);
  as_diag_release(&unheard);
  return ok;
}

void as_function_note_largest_sizes(AsPass *pass, MlirOperation function) {
  const AsSizes *sizes = &pass->machine->sizes;
  if (sizes->example.count == 0)
    return;
  int low = 0, high = MOST_STEPS + 1;
  while (high - low > 1) {
    int middle = (low + high) / 2;
    *(fits(pass, function, middle) ? &low : &high) = middle;
  }
  AsNamedSize *largest = as_arena_copy(&pass->arena, sizes->example.items,
                                       (size_t)sizes->example.count, sizeof *largest);
  grow(largest, sizes->example.count, low);
  as_op_set(function, AS_ATTR_LARGEST_SIZES,
            as_named_sizes_attribute(pass->context, largest, sizes->example.count));
}
