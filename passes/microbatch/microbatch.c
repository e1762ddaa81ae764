#include "passes/microbatch/microbatch.h"

#include "passes/analysis/loops.h"
#include "passes/microbatch/batch.h"

#include <inttypes.h>

// The first dimension that most inputs have, or 0. A tie goes to the first that is more than 1.
static int64_t find_batch_size(const AsFunction *function, AsArena *arena) {
  const AsGraph *graph = &function->graph;
  AsMap votes = {0};
  int64_t best = 0, most = 0;
  for (int round = 0; round < 2; round++)
    for (int i = 0; i < graph->argument_count; i++) {
      const AsShape *shape = &graph->values[i].layouts->shape;
      if (graph->arguments[i].role != AS_INPUT || shape->rank == 0)
        continue;
      AsMapEntry *entry = as_map_insert(&votes, arena, shape->sizes, sizeof *shape->sizes, NULL);
      entry->integer += round == 0;
      if (round == 1 && (entry->integer > most || (entry->integer == most && best < 2))) {
        best = shape->sizes[0];
        most = entry->integer;
      }
    }
  return best;
}

// Why the function as a whole cannot be cut, or NULL.
static const char *find_obstacle(const AsFunction *function) {
  const AsGraph *graph = &function->graph;
  for (int i = 0; i < graph->op_count; i++)
    if (graph->ops[i].loop.number)
      return as_loop_is_region(graph->ops[i].loop) ? "this function has a loop or a branch"
                                                   : "this function has been cut already";
  if (graph->machine->sizes.example.count > 0)
    return "its sizes vary";
  if (as_op_has(function->op, AS_ATTR_COST))
    return "this function has been planned already";
  for (int i = 0; i < graph->output_count; i++)
    if (graph->outputs[i].role == AS_GRADIENT)
      return NULL;
  return "this function gives no gradient, so it is no training graph";
}

static bool follow(AsBatch *batch, const AsFunction *function, int count, AsArena *arena,
                   AsDiag *diag) {
  const char *place = as_op_place(function->op, arena), *obstacle = find_obstacle(function);
  if (obstacle)
    return as_diag_error(diag, place, "cannot cut the batch into microbatches: %s", obstacle);
  int64_t size = find_batch_size(function, arena);
  if (count > size) {
    as_diag_error(diag, place, "cannot cut a batch of %" PRId64 " row%s into %d microbatches", size,
                  size == 1 ? "" : "s", count);
    as_diag_hint(diag, "the batch is the first dimension of the inputs");
    return false;
  }
  if (count > AS_MAX_TRIPS)
    return as_diag_error(diag, place, "there are at most %d microbatches", AS_MAX_TRIPS);
  if (!as_batch_follow(batch, function, size, arena, diag))
    return false;
  return as_batch_find_needs(batch) ||
         as_diag_error(diag, place,
                       "cannot cut the batch into microbatches: no op that can be cut takes both "
                       "the batch and a parameter");
}

int64_t as_function_batch_size(AsPass *pass, const AsFunction *function) {
  (void)pass;
  AsArena arena = {0};
  AsDiag diag = {0};
  AsBatch batch;
  int64_t size = follow(&batch, function, 2, &arena, &diag) ? batch.size : 0;
  as_diag_release(&diag);
  as_arena_release(&arena);
  return size;
}

bool as_function_cut(AsPass *pass, const AsFunction *function, int count) {
  if (count < 2)
    return true;
  AsArena arena = {0};
  AsBatch batch;
  bool ok = follow(&batch, function, count, &arena, pass->diag);
  if (ok)
    as_batch_write(&batch, pass, count);
  as_arena_release(&arena);
  return ok;
}
