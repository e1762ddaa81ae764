// Adds the holders through which several uses of a value share one reshard.

#include "lib/search/builder.h"

// Adds a holder that may take any layout that its source or one of the root's users may.
static int add_hub(AsModelBuilder *b, int root, int source, AsArena *scratch) {
  AsModel *model = b->model;
  AS_LIST(intptr_t) key = {0};
  AS_LIST(AsPort) ports = {0};
  *AS_PUSH(scratch, &ports) = model->holders.items[source].port;
  // Whatever an argument's pin, a hub has the same choices, so that no pin can lower the cost.
  bool is_argument = root < b->graph->argument_count;
  *AS_PUSH(scratch, &key) = is_argument ? (intptr_t)b->graph->values[root].layouts : 0;
  for (int u = model->first_uses[root]; u != AS_NONE; u = model->uses.items[u].next)
    *AS_PUSH(scratch, &ports) = model->uses.items[u].rooted;
  for (int i = 0; i < ports.count; i++)
    *AS_PUSH(scratch, &key) = (intptr_t)ports.items[i].layouts;

  AsMapEntry *entry =
      as_map_insert(&b->unions, b->arena, key.items, key.count * sizeof *key.items, NULL);
  if (!entry->pointer) {
    AsNumbers numbers = {0};
    AsMap seen = {0};
    for (int i = 0; i < ports.count; i++) {
      bool added;
      as_map_insert(&seen, scratch, &key.items[i + 1], sizeof *key.items, &added);
      for (int s = 0; added && s < as_model_strategy_count(model, ports.items[i]); s++)
        *AS_PUSH(scratch, &numbers) = ports.items[i].layouts[s];
    }
    AsDomain plain =
        is_argument ? as_domain_of_edge(b, b->graph->values[root].layouts, AS_NONE) : (AsDomain){0};
    for (int s = 0; s < plain.count; s++)
      *AS_PUSH(scratch, &numbers) = plain.layouts[s];
    AsDomain domain = as_domain_create(b, numbers.items, numbers.count);
    entry->pointer = as_arena_copy(b->arena, &domain, 1, sizeof domain);
  }
  return as_model_add_holder(b, as_model_add_free_node(b, *(AsDomain *)entry->pointer), root,
                             source);
}

void as_model_add_holders(AsModelBuilder *b, int root) {
  AsModel *model = b->model;
  const AsValue *value = &b->graph->values[root];
  int counts[2] = {0};
  for (int u = model->first_uses[root]; u != AS_NONE; u = model->uses.items[u].next) {
    counts[model->uses.items[u].backward]++;
    if (model->uses.items[u].manual) { // a hub could hide a collective
      counts[0] = counts[1] = 0;
      break;
    }
  }

  AsArena scratch = {0};
  int *kept = &model->kept[root];
  if (b->stored_apart[root])
    *kept = as_model_add_holder(
        b, as_model_add_free_node(b, as_domain_of_edge(b, value->layouts, value->pin)), root,
        *kept);
  else if (counts[0] && counts[1] && *kept == model->made[root])
    *kept = add_hub(b, root, *kept, &scratch);
  int shared[2];
  for (int phase = 0; phase < 2; phase++)
    shared[phase] = counts[phase] > 1 ? add_hub(b, root, *kept, &scratch) : *kept;
  for (int u = model->first_uses[root]; u != AS_NONE; u = model->uses.items[u].next)
    model->uses.items[u].holder = shared[model->uses.items[u].backward];
  as_arena_release(&scratch);
}
