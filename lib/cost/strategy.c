#include "lib/cost/strategy.h"

#include <math.h>

// More combinations than this for one op make tables that the search cannot afford.
enum { STRATEGY_BUDGET = 4096 };

static const AsOccurrence *find_factor(const AsRule *rule, int tensor, int factor) {
  for (int i = 0; i < rule->occurrences.count; i++) {
    const AsOccurrence *occurrence = &rule->occurrences.items[i];
    if (occurrence->tensor == tensor && occurrence->factor == factor)
      return occurrence;
  }
  return NULL;
}

// Turns a shard of a factor into a shard of the dimension where it occurs.
static AsEntry to_tensor(const AsOccurrence *occurrence, const AsEntry *split) {
  AsEntry shard = *split;
  shard.dim = (int16_t)occurrence->dim;
  shard.span.outer *= occurrence->outer;
  return shard;
}

// A factor can have an owner only if it is all of each dimension where it occurs. An operand that
// is added once is added at coordinate 0, which then must not stand idle.
static bool can_own(const AsRule *rule, int factor) {
  for (int operand = 0; operand < rule->operand_count; operand++)
    if (rule->tensors[operand].once && !find_factor(rule, operand, factor))
      return false;
  for (int i = 0; i < rule->occurrences.count; i++) {
    const AsOccurrence *at = &rule->occurrences.items[i];
    if (at->factor == factor &&
        as_rule_shape(rule, at->tensor)->sizes[at->dim] != rule->factors[factor].size)
      return false;
  }
  return rule->factors[factor].size > 1;
}

// They are split only by routing.
static bool is_experts(const AsRule *rule, int factor) {
  return rule->may_route && factor == AS_EXPERT_FACTOR;
}

// The reverse. Fails if the shard lies within no factor.
static bool to_factor(const AsRule *rule, int tensor, const AsEntry *shard, AsEntry *split) {
  for (int i = 0; i < rule->occurrences.count; i++) {
    const AsOccurrence *at = &rule->occurrences.items[i];
    AsSpan span = {at->outer, rule->factors[at->factor].size};
    if (at->tensor == tensor && at->dim == shard->dim && as_span_contains(span, shard->span) &&
        !is_experts(rule, at->factor) && (!shard->owner || can_own(rule, at->factor))) {
      *split = *shard;
      split->dim = (int16_t)at->factor;
      split->span.outer /= at->outer;
      return true;
    }
  }
  return false;
}

static bool is_complete(const AsRule *rule, int tensor, int factor) {
  int result = tensor - rule->operand_count;
  return rule->tensors[tensor].complete ||
         (result < 32 && (rule->factors[factor].complete >> result & 1));
}

AsPlacement as_strategy_placement(const AsStrategy *strategy, const AsMesh *mesh, int tensor) {
  const AsRule *rule = strategy->rule;
  bool is_result = tensor >= rule->operand_count;
  AsPlacement placement = {0};
  for (int axis = 0; axis < mesh->axis_count; axis++) {
    const AsEntry *split = &strategy->splits.axes[axis];
    if (split->kind == AS_SHARD) {
      const AsOccurrence *occurrence = find_factor(rule, tensor, split->dim);
      if (occurrence)
        placement.axes[axis] = to_tensor(occurrence, split);
      else if ((is_result && !is_complete(rule, tensor, split->dim)) ||
               (rule->tensors[tensor].tally && split->dim == AS_TOKEN_FACTOR))
        placement.axes[axis] = as_entry_partial(rule->factors[split->dim].reduction);
    } else if (split->kind == AS_PARTIAL) {
      if (is_result || tensor == split->dim || (rule->additive && rule->tensors[tensor].linear))
        placement.axes[axis] = as_entry_partial(split->reduction);
    }
  }
  const AsOccurrence *experts =
      strategy->routed ? find_factor(rule, tensor, AS_EXPERT_FACTOR) : NULL;
  if (experts) {
    for (AsAxes axes = strategy->routed; axes; axes &= axes - 1)
      placement.axes[__builtin_ctz(axes)] =
          as_entry_plain(as_rule_shape(rule, tensor), experts->dim);
    as_placement_normalize(&placement, mesh);
  }
  return placement;
}

static bool can_sum(AsDtype dtype) {
  return dtype != AS_BOOL && dtype != AS_F8E4M3 && dtype != AS_F8E5M2;
}

// Rounding each term of a sum is not rounding the sum, so a partial operand keeps its type or
// widens as a float.
static bool passes_partial(const AsRule *rule, int operand) {
  AsDtype from = as_rule_shape(rule, operand)->dtype;
  for (int tensor = rule->operand_count; tensor < as_rule_tensor_count(rule); tensor++) {
    AsDtype to = as_rule_shape(rule, tensor)->dtype;
    bool widens = as_dtypes[from].is_float && as_dtypes[to].is_float &&
                  as_dtypes[from].bytes < as_dtypes[to].bytes;
    if (to != from && !widens)
      return false;
  }
  return rule->tensors[operand].linear && can_sum(from);
}

static bool can_be_partial(const AsRule *rule, int operand) {
  for (int other = 0; rule->additive && other < rule->operand_count; other++)
    if (rule->tensors[other].linear && !passes_partial(rule, other))
      return false;
  return passes_partial(rule, operand);
}

// Writes the placement of each tensor, if the strategy is legal.
static bool expand(const AsStrategy *strategy, const AsMesh *mesh, AsPlacement *placements) {
  const AsRule *rule = strategy->rule;
  const AsPlacement *splits = &strategy->splits;
  int ring = as_rule_ring(rule);
  AsAxes round = ring == AS_NONE ? 0 : as_placement_dim_axes(splits, ring);
  if (ring != AS_NONE && (__builtin_popcount(round) != 1 || as_placement_owned_axes(splits)))
    return false;
  if (strategy->routed &&
      rule->factors[AS_EXPERT_FACTOR].size % as_mesh_group_size(mesh, strategy->routed) != 0)
    return false;
  for (int axis = 0; axis < mesh->axis_count; axis++) {
    const AsEntry *split = &splits->axes[axis];
    // Rules do not say which tensors have a factor of size 1, and which broadcast it.
    if (split->kind == AS_SHARD && rule->factors[split->dim].size == 1)
      return false;
    if (split->kind == AS_SHARD && rule->factors[split->dim].contiguous &&
        !as_placement_is_contiguous(splits, mesh, split->dim))
      return false;
    if (split->kind == AS_PARTIAL && rule->effect != AS_REARRANGES &&
        (split->reduction != AS_REDUCE_SUM || !can_be_partial(rule, split->dim)))
      return false;
  }
  for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++) {
    AsPlacement *placement = &placements[tensor];
    *placement = as_strategy_placement(strategy, mesh, tensor);
    if (!as_placement_valid(placement, mesh))
      return false;
    for (int axis = 0; axis < mesh->axis_count; axis++)
      if (splits->axes[axis].kind == AS_SHARD && placement->axes[axis].kind == AS_PARTIAL &&
          placement->axes[axis].reduction == AS_REDUCE_SUM &&
          !can_sum(as_rule_shape(rule, tensor)->dtype))
        return false;
  }
  return true;
}

// The split that the placements imply on one axis, to be checked by expanding it.
static AsEntry guess_split(const AsRule *rule, const AsPlacement *placements, int axis) {
  AsEntry split = {0};
  for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++) {
    const AsEntry *entry = &placements[tensor].axes[axis];
    if (entry->kind == AS_SHARD && to_factor(rule, tensor, entry, &split))
      break;
    if (entry->kind == AS_PARTIAL && tensor < rule->operand_count && !rule->tensors[tensor].tally) {
      split = *entry;
      split.dim = (int16_t)tensor;
      break;
    }
  }
  return split;
}

bool as_strategy_find(AsStrategy *strategy, const AsRule *rule, const AsMesh *mesh,
                      const AsPlacement *placements) {
  AsArena arena = {0};
  int count = as_rule_tensor_count(rule);
  AsPlacement *expanded = AS_NEW(&arena, AsPlacement, count);
  bool found = false;
  for (; rule && !found; rule = rule->next) {
    *strategy = (AsStrategy){.rule = rule};
    for (int axis = 0; axis < mesh->axis_count; axis++)
      strategy->splits.axes[axis] = guess_split(rule, placements, axis);
    for (int tensor = 0; tensor < count; tensor++)
      if (rule->tensors[tensor].tally)
        strategy->routed = as_placement_axes(&placements[tensor], AS_SHARD) &
                           as_placement_dim_axes(&strategy->splits, AS_TOKEN_FACTOR);
    found = expand(strategy, mesh, expanded);
    for (int tensor = 0; found && tensor < count; tensor++)
      found = as_placement_equal(&expanded[tensor], &placements[tensor]);
  }
  as_arena_release(&arena);
  return found;
}

static AsShape find_local_shape(const AsStrategy *strategy, const AsMachine *machine, int tensor) {
  AsPlacement placement = as_strategy_placement(strategy, &machine->mesh, tensor);
  return as_example_local_shape(&machine->sizes, &placement, &machine->mesh,
                                as_rule_shape(strategy->rule, tensor));
}

// Keys go round, and the sums of their gradients follow. To even out a triangle, ranks first swap
// half of every operand, and at the end half of every result.
static int list_ring(const AsStrategy *strategy, const AsMachine *machine,
                     AsInnerCollective *list) {
  const AsRule *rule = strategy->rule;
  AsAxes axis = as_placement_dim_axes(&strategy->splits, as_rule_ring(rule));
  int ranks = as_mesh_group_size(&machine->mesh, axis), count = 0;
  int64_t all[2] = {0}, circling[2] = {0}; // of the operands and the results
  for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++) {
    AsShape local = find_local_shape(strategy, machine, tensor);
    bool is_result = tensor >= rule->operand_count;
    all[is_result] += rule->tensors[tensor].complete ? 0 : as_shape_bytes(&local);
    local.dtype = is_result && as_dtypes[local.dtype].bytes < 4 ? AS_F32 : local.dtype;
    circling[is_result] += rule->tensors[tensor].circles ? as_shape_bytes(&local) : 0;
  }
  list[count++] = (AsInnerCollective){AS_OF_RING, AS_ALL_TO_ALL, axis, ranks - 1, circling[0]};
  if (circling[1])
    list[count++] = (AsInnerCollective){AS_OF_RING, AS_ALL_TO_ALL, axis, ranks, circling[1]};
  for (int end = 0; end < 2 && rule->factors[as_rule_ring(rule)].triangular; end++)
    list[count++] = (AsInnerCollective){AS_OF_MIRROR, AS_ALL_TO_ALL, axis, 1, all[end] / 2};
  return count;
}

int as_strategy_collectives(const AsStrategy *strategy, const AsMachine *machine,
                            AsInnerCollective collectives[AS_MAX_INNER_COLLECTIVES]) {
  const AsRule *rule = strategy->rule;
  int count = as_rule_ring(rule) == AS_NONE ? 0 : list_ring(strategy, machine, collectives);
  for (const AsRuleCollective *each = rule->collectives;
       each < rule->collectives + rule->collective_count; each++) {
    AsAxes axes = 0;
    for (uint32_t factors = each->factors; factors; factors &= factors - 1)
      axes |= as_placement_dim_axes(&strategy->splits, __builtin_ctz(factors));
    if (axes)
      collectives[count++] =
          (AsInnerCollective){AS_OF_STATISTICS, each->kind, axes, each->count, each->bytes};
  }
  if (rule->exchanges && strategy->routed) {
    AsShape sent = find_local_shape(strategy, machine, 0);
    collectives[count++] = (AsInnerCollective){AS_OF_TOKENS, AS_ALL_TO_ALL, strategy->routed, 1,
                                               as_routed_share(as_shape_bytes(&sent))};
  }
  return count;
}

// The share of an op's time that remains under a fusing compiler. A chain of elementwise ops and
// reductions becomes one kernel, which moves only the tensors at its ends. Products do not join it.
static double fused_share(const AsRule *rule, const AsSizes *sizes) {
  const double chain_ops = 3, most_flops_per_element = 16;
  double elements = 0;
  for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++)
    elements += (double)as_example_size(sizes, as_shape_elements(as_rule_shape(rule, tensor)));
  bool multiplies =
      rule->kernel != AS_KERNEL_PLAIN || rule->flops > most_flops_per_element * elements;
  return multiplies ? 1 : 1 / chain_ops;
}

// The tokens of the fullest of so many ranks, against an even share. A rank's part of all tokens is
// the less certain the smaller it is, as in a binomial draw.
static double find_imbalance(int ranks) {
  const double of_two_ranks = 0.03;
  return fmin(1 + of_two_ranks * sqrt(ranks - 1), AS_ROUTED_PERCENT / 100.0);
}

// Each rank does an equal share in as many steps as there are ranks, while the next step's tensors
// are on their way. Only the traffic that this cannot hide counts.
static AsWork ring_work(const AsStrategy *strategy, const AsMachine *machine, double flops) {
  enum { COPIES = 3 }; // of the op's tensors, that it holds at most and that a step moves
  const AsRule *rule = strategy->rule;
  int64_t bytes = 0;
  for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++) {
    AsShape local = find_local_shape(strategy, machine, tensor);
    bytes += rule->tensors[tensor].complete ? 0 : COPIES * as_shape_bytes(&local);
  }
  AsInnerCollective list[AS_MAX_INNER_COLLECTIVES];
  int count = list_ring(strategy, machine, list), steps = (int)list->count + 1;
  double step = as_machine_kernel_seconds(machine, rule->kernel, as_rule_shape(rule, 0)->dtype,
                                          flops / steps, (double)bytes);
  double beside = 0, waits = 0; // traffic of one step, and that with no step beside it
  for (const AsInnerCollective *each = list; each < list + count; each++) {
    double seconds = as_inner_seconds(each, machine) / each->count;
    int64_t hidden = each->cargo == AS_OF_RING ? steps - 1 : 0;
    beside += hidden ? seconds : 0;
    waits += (each->count - hidden) * seconds;
  }
  return (AsWork){steps * step, waits + (steps - 1) * fmax(0, beside - step), bytes, bytes};
}

AsWork as_strategy_work(const AsStrategy *strategy, const AsMachine *machine) {
  const AsRule *rule = strategy->rule;
  const AsMesh *mesh = &machine->mesh;
  const AsSizes *sizes = &machine->sizes;
  AsWork work = {0};
  if (rule->effect != AS_COMPUTES || rule->result_count == 0)
    return work;
  if (rule->sends) {
    AsShape local = find_local_shape(strategy, machine, 0);
    return (AsWork){.collective_seconds =
                        as_rate_seconds(machine->send_rate, as_shape_bytes(&local))};
  }

  int64_t traffic_bytes = 0, copied_bytes = 0, once_bytes = 0;
  bool partial = false;
  for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++) {
    AsPlacement placement = as_strategy_placement(strategy, mesh, tensor);
    AsShape local = as_example_local_shape(sizes, &placement, mesh, as_rule_shape(rule, tensor));
    int64_t bytes = as_shape_bytes(&local);
    traffic_bytes += rule->tensors[tensor].unread ? 0 : bytes;
    copied_bytes += tensor >= rule->operand_count || rule->tensors[tensor].copied ? bytes : 0;
    once_bytes += rule->tensors[tensor].once ? bytes : 0;
    partial |= as_placement_axes(&placement, AS_PARTIAL) != 0;
  }

  double flops = rule->flops;
  int scratch = 0;
  for (int f = 0; f < rule->factor_count; f++) {
    const AsFactor *factor = &rule->factors[f];
    AsAxes axes = as_placement_dim_axes(&strategy->splits, f);
    if (!axes)
      continue;
    AsPlacement split = as_placement_of_dim(&strategy->splits, f);
    AsShape part =
        as_example_local_shape(sizes, &split, mesh, &(AsShape){AS_U8, 1, {factor->size}});
    double share = (double)part.sizes[0] / (double)as_example_size(sizes, factor->size);
    // The last rank has the base of a triangle: 1 - (1 - share)^2 of it.
    flops *= factor->triangular && !factor->is_ring ? share * (2 - share) : share;
    scratch = AS_MAX(scratch, factor->scratch);
  }
  flops *= find_imbalance(as_mesh_group_size(mesh, strategy->routed));
  if (as_rule_ring(rule) != AS_NONE)
    return ring_work(strategy, machine, flops);
  int64_t statistic_bytes = 0, exchanged_bytes = 0;
  AsInnerCollective list[AS_MAX_INNER_COLLECTIVES];
  for (int i = 0, count = as_strategy_collectives(strategy, machine, list); i < count; i++) {
    work.collective_seconds += as_inner_seconds(&list[i], machine);
    if (list[i].cargo == AS_OF_TOKENS)
      exchanged_bytes = list[i].bytes;
    else
      statistic_bytes = rule->statistic_bytes;
  }
  // What is exchanged is copied into the order of its ranks, and then out of the one it comes in.
  traffic_bytes += 2 * exchanged_bytes;
  work.form_bytes = scratch * copied_bytes + statistic_bytes;
  work.scratch_bytes = work.form_bytes + (partial ? once_bytes : 0);
  work.kernel_seconds =
      as_machine_kernel_seconds(machine, rule->kernel, as_rule_shape(rule, 0)->dtype, flops,
                                (double)(traffic_bytes + 2 * work.scratch_bytes));
  if (machine->cluster.is_fused)
    work.kernel_seconds *= fused_share(rule, sizes);
  work.scratch_bytes += 2 * exchanged_bytes;
  // Libraries copy a convolution's tensors into blocked layouts. Its speed allows for that.
  if (rule->kernel == AS_KERNEL_CONVOLUTION) {
    work.form_bytes += traffic_bytes;
    work.scratch_bytes += traffic_bytes;
  }
  return work;
}

void as_placements_combine(const AsMesh *mesh, AsAxes ties, const AsEntry *choices,
                           int choice_count, int budget,
                           void (*visit)(void *context, AsPlacement placement), void *context) {
  AsAxes wide = as_mesh_wide_axes(mesh);
  AsAxes free = wide & (wide - 1) & ~ties; // the inner axes that choose for themselves
  while (free && pow(choice_count, 1 + __builtin_popcount(free)) > budget)
    free &= free - 1;
  int total = wide ? (int)lround(pow(choice_count, 1 + __builtin_popcount(free))) : 1;
  for (int number = 0; number < total; number++) {
    AsPlacement placement = {0};
    for (int axis = mesh->axis_count - 1, digits = number; axis >= 0; axis--) {
      if (wide >> axis & 1)
        placement.axes[axis] = choices[digits % choice_count];
      if (free >> axis & 1)
        digits /= choice_count;
    }
    visit(context, placement);
  }
}

typedef struct {
  const int32_t *layouts;
  AsWork work;
  bool is_ring;
  AsAxes routed;
} Found;

typedef struct {
  AsMachine *machine;
  AsArena arena;
  const AsRule *rule;
  AsAxes ties;
  AsPlacement owners;  // of factors; they stand in for the splits on their axes
  AsLayouts **layouts; // of each tensor
  AsPlacement *placements;
  int32_t *numbers;
  AsMap seen;
  AS_LIST(Found) found;
} Enumeration;

static void add_if_new(Enumeration *e, AsStrategy strategy) {
  if (!expand(&strategy, &e->machine->mesh, e->placements))
    return;
  int count = as_rule_tensor_count(e->rule);
  for (int tensor = 0; tensor < count; tensor++)
    e->numbers[tensor] = as_layouts_number(e->layouts[tensor], &e->placements[tensor]);
  bool added;
  AsMapEntry *entry =
      as_map_insert(&e->seen, &e->arena, e->numbers, count * sizeof *e->numbers, &added);
  if (added)
    *AS_PUSH(&e->arena, &e->found) = (Found){entry->key, as_strategy_work(&strategy, e->machine),
                                             as_rule_ring(e->rule) != AS_NONE, strategy.routed};
}

static void consider(void *context, AsPlacement splits) {
  Enumeration *e = context;
  const AsMesh *mesh = &e->machine->mesh;
  for (int axis = 0; axis < mesh->axis_count; axis++)
    if (e->owners.axes[axis].owner)
      splits.axes[axis] = e->owners.axes[axis];
  as_placement_normalize(&splits, mesh);
  for (int axis = 0; axis < mesh->axis_count; axis++)
    if (splits.axes[axis].span.size == 1 && !splits.axes[axis].owner)
      return; // outer axes have left nothing to split
  AsAxes tokens = e->rule->may_route ? as_placement_dim_axes(&splits, AS_TOKEN_FACTOR) : 0;
  for (AsAxes routed = 0; routed <= tokens; routed++)
    if (!(routed & ~tokens))
      add_if_new(e, (AsStrategy){e->rule, splits, routed});
}

static void list_rule(Enumeration *e, const AsRule *rule, const AsSpans *const *spans) {
  AS_LIST(AsEntry) choices = {0};
  *AS_PUSH(&e->arena, &choices) = (AsEntry){0};
  for (int f = 0; f < rule->factor_count; f++) {
    bool occurs = false;
    for (int i = 0; i < rule->occurrences.count; i++)
      occurs |= rule->occurrences.items[i].factor == f && !is_experts(rule, f);
    AsSpans whole = {1, {{1, rule->factors[f].size}}};
    const AsSpans *offered = spans ? spans[f] : &whole;
    for (int i = 0; occurs && i < offered->count; i++)
      *AS_PUSH(&e->arena, &choices) = as_entry_shard(f, offered->spans[i]);
  }
  for (int operand = 0; operand < AS_MIN(rule->operand_count, INT16_MAX); operand++)
    if (can_be_partial(rule, operand)) {
      *AS_PUSH(&e->arena, &choices) = (AsEntry){.kind = AS_PARTIAL, .dim = (int16_t)operand};
      if (rule->additive)
        break;
    }
  e->rule = rule;
  as_placements_combine(&e->machine->mesh, e->ties, choices.items, choices.count, STRATEGY_BUDGET,
                        consider, e);
}

// Lists the rule again, for the strategies that leave a tensor with its owners.
static void list_owned(Enumeration *e, const AsRule *rule, const AsSpans *const *spans,
                       const AsOwned *owned) {
  AsPlacement owners = {0};
  for (AsAxes axes = as_placement_owned_axes(&owned->placement); axes; axes &= axes - 1) {
    int axis = __builtin_ctz(axes);
    if (!to_factor(rule, (int)owned->tensor, &owned->placement.axes[axis], &owners.axes[axis]))
      return;
  }
  e->owners = owners;
  list_rule(e, rule, spans);
  e->owners = (AsPlacement){0};
}

const AsStrategies *as_strategies_list(const AsRule *rule, const AsSpans *const *spans,
                                       const AsOwned *owned, AsAxes ties, AsMachine *machine) {
  int tensor_count = as_rule_tensor_count(rule);
  Enumeration e = {.machine = machine, .ties = ties};
  e.layouts = AS_NEW(&e.arena, AsLayouts *, tensor_count);
  e.placements = AS_NEW(&e.arena, AsPlacement, tensor_count);
  e.numbers = AS_NEW(&e.arena, int32_t, tensor_count);
  for (int tensor = 0; tensor < tensor_count; tensor++)
    e.layouts[tensor] = as_machine_layouts(machine, as_rule_shape(rule, tensor));
  for (; rule; rule = rule->next) {
    list_rule(&e, rule, spans);
    if (owned)
      list_owned(&e, rule, spans, owned);
    spans = spans ? spans + rule->factor_count : NULL;
  }

  AsArena *arena = machine->arena;
  AsStrategies *list = AS_NEW(arena, AsStrategies, 1);
  list->count = e.found.count;
  list->layouts = AS_NEW(arena, int32_t *, tensor_count);
  list->kernel_seconds = AS_NEW(arena, double, list->count);
  list->seconds = AS_NEW(arena, double, list->count);
  list->scratch_bytes = AS_NEW(arena, int64_t, list->count);
  list->is_ring = AS_NEW(arena, bool, list->count);
  list->routed = AS_NEW(arena, AsAxes, list->count);
  for (int tensor = 0; tensor < tensor_count; tensor++)
    list->layouts[tensor] = AS_NEW(arena, int32_t, list->count);
  for (int s = 0; s < list->count; s++) {
    const Found *found = &e.found.items[s];
    for (int tensor = 0; tensor < tensor_count; tensor++)
      list->layouts[tensor][s] = found->layouts[tensor];
    list->kernel_seconds[s] = found->work.kernel_seconds;
    list->seconds[s] = found->work.kernel_seconds + found->work.collective_seconds;
    list->scratch_bytes[s] = found->work.scratch_bytes;
    list->is_ring[s] = found->is_ring;
    list->routed[s] = found->routed;
  }
  as_arena_release(&e.arena);
  return list;
}

AsPlacement as_rule_carry(const AsRule *rule, const AsPlacement *placement, int from) {
  AsPlacement carried = *placement;
  AsAxes lost = 0;
  for (int axis = 0; axis < AS_MAX_AXES; axis++) {
    const AsEntry *entry = &placement->axes[axis];
    if (entry->kind != AS_SHARD)
      continue;
    AsEntry split;
    // A span of one index has no place of its own, so it could land in either of two factors.
    if ((entry->span.size > 1 || entry->owner) && to_factor(rule, from, entry, &split))
      carried.axes[axis] = to_tensor(find_factor(rule, 1 - from, split.dim), &split);
    else
      lost |= as_placement_dim_axes(placement, entry->dim);
  }
  for (; lost; lost &= lost - 1)
    carried.axes[__builtin_ctz(lost)] = (AsEntry){0};
  return carried;
}
