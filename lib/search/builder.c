#include "lib/search/builder.h"

#include <stdlib.h>

// At most this many plain placements are listed for an argument or output.
enum { PLAIN_BUDGET = 1300 };

int as_model_add_node(AsModelBuilder *b, AsProblemNode node) {
  *AS_PUSH(b->arena, &b->model->nodes) = node;
  return b->model->nodes.count - 1;
}

AsPort as_model_add_free_node(AsModelBuilder *b, AsDomain domain) {
  AsArena scratch = {0};
  const int64_t *costs = as_model_share(b->model, AS_NEW(&scratch, int64_t, domain.count),
                                        domain.count, sizeof *costs);
  as_arena_release(&scratch);
  return (AsPort){as_model_add_node(b, (AsProblemNode){domain.count, costs}), domain.layouts};
}

int as_model_add_holder(AsModelBuilder *b, AsPort port, int root, int source) {
  *AS_PUSH(b->arena, &b->model->holders) = (AsHolder){port, root, source};
  return b->model->holders.count - 1;
}

static int compare_numbers(const void *a, const void *b) {
  return *(const int32_t *)a - *(const int32_t *)b;
}

AsDomain as_domain_create(AsModelBuilder *b, int32_t *numbers, int count) {
  qsort(numbers, (size_t)count, sizeof *numbers, compare_numbers);
  int distinct = 0;
  for (int i = 0; i < count; i++)
    if (i == 0 || numbers[i] != numbers[i - 1])
      numbers[distinct++] = numbers[i];
  return (AsDomain){distinct, as_model_share(b->model, numbers, distinct, sizeof *numbers)};
}

typedef struct {
  AsLayouts *layouts;
  AsArena *arena;
  AsNumbers numbers;
} PlainListing;

static void add_plain(void *context, AsPlacement placement) {
  PlainListing *listing = context;
  as_placement_normalize(&placement, &listing->layouts->machine->mesh);
  *AS_PUSH(listing->arena, &listing->numbers) = as_layouts_number(listing->layouts, &placement);
}

AsDomain as_domain_of_edge(AsModelBuilder *b, AsLayouts *layouts, int32_t pin) {
  if (pin != AS_NONE)
    return as_domain_create(b, &pin, 1);
  AsMapEntry *entry = as_map_insert(&b->domains, b->arena, (void *)&layouts, sizeof(void *), NULL);
  if (!entry->pointer) {
    AsEntry choices[AS_MAX_DIMS + 1] = {0};
    for (int dim = 0; dim < layouts->shape.rank; dim++)
      choices[dim + 1] = as_entry_plain(&layouts->shape, dim);
    PlainListing listing = {layouts, b->arena};
    as_placements_combine(&layouts->machine->mesh, b->ties, choices, layouts->shape.rank + 1,
                          PLAIN_BUDGET, add_plain, &listing);
    AsDomain domain = as_domain_create(b, listing.numbers.items, listing.numbers.count);
    entry->pointer = as_arena_copy(b->arena, &domain, 1, sizeof domain);
  }
  return *(AsDomain *)entry->pointer;
}
