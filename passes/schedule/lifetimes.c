// Each buffer has a lifetime in points, which follows from the times of the tasks that make and use
// it. An update derives the lifetimes around an op again, and charges the difference. The tasks of
// one gap count as simultaneous, so the profile never understates what figures.c finds.

#include "passes/schedule/lifetimes.h"

static void charge(AsOrder *order, AsLifetime *charged, AsLifetime now) {
  if (charged->first == now.first && charged->last == now.last && charged->bytes == now.bytes)
    return;
  if (charged->bytes)
    as_profile_add(&order->profile, charged->first, charged->last, -charged->bytes);
  if (now.bytes)
    as_profile_add(&order->profile, now.first, now.last, now.bytes);
  *charged = now;
}

// What owners hold is already taken off the limit.
static int64_t bytes_of(const AsOrder *order, int base) {
  const AsListedValue *value = &order->listing->values[base];
  return value->owners ? 0 : value->bytes;
}

static int wait_point(const AsOrder *order, int launch) {
  return order->times[as_order_wait_task(order, launch)].point;
}

// The last point at which an op needs its operands.
static int release_point(const AsOrder *order, int op) {
  if (!as_listed_is_collective(&order->listing->ops[op]))
    return order->times[op].point;
  int launch = order->leaders[op];
  return order->buckets[launch].launch.holds_operands ? wait_point(order, launch)
                                                      : order->times[launch].point;
}

static int last_use(const AsOrder *order, int value, int made) {
  if (order->kept[value])
    return order->end_gap + 1;
  const AsUsers *users = &order->base_users;
  for (int i = users->starts[value]; i < users->starts[value + 1]; i++) {
    int point = release_point(order, users->users[i]);
    made = AS_MAX(made, point);
  }
  return made;
}

static void update_launch(AsOrder *order, int leader) {
  if (order->launch_marks[leader] == order->ledger_mark)
    return;
  order->launch_marks[leader] = order->ledger_mark;
  const AsListing *listing = order->listing;
  const AsBucket *bucket = &order->buckets[leader];
  const AsLaunch *launch = &bucket->launch;
  int start = order->times[leader].point, wait = wait_point(order, leader), shared_last = wait;
  for (int i = 0; !launch->late_results && i < launch->tensor_count; i++)
    shared_last = last_use(order, listing->ops[bucket->members[i]].first_result, shared_last);
  for (int i = 0; i < launch->tensor_count; i++) {
    int member = bucket->members[i], value = listing->ops[member].first_result;
    int64_t bytes = bytes_of(order, value);
    charge(order, &order->lifetimes[value],
           launch->late_results ? (AsLifetime){wait, last_use(order, value, wait), bytes}
                                : (AsLifetime){start, shared_last, bytes});
    charge(order, &order->scratches[member],
           (AsLifetime){start, wait, i == 0 ? launch->staging_bytes : 0});
  }
}

static void update_value(AsOrder *order, int value) {
  value = order->listing->values[value].base;
  if (order->value_marks[value] == order->ledger_mark)
    return;
  order->value_marks[value] = order->ledger_mark;
  const AsListedValue *base = &order->listing->values[value];
  if (base->producer != AS_NONE && as_listed_is_collective(&order->listing->ops[base->producer])) {
    update_launch(order, order->leaders[base->producer]);
    return;
  }
  int made = base->producer == AS_NONE ? 0 : order->times[base->producer].point;
  charge(order, &order->lifetimes[value],
         (AsLifetime){made, last_use(order, value, made), bytes_of(order, value)});
}

void as_ledger_begin(AsOrder *order) {
  order->ledger_mark++;
}

void as_ledger_update(AsOrder *order, int op) {
  const AsListedOp *listed = &order->listing->ops[op];
  for (int i = 0; i < listed->operand_count; i++)
    update_value(order, listed->operands[i]);
  for (int i = 0; i < listed->result_count; i++)
    update_value(order, listed->first_result + i);
  int point = order->times[op].point;
  if (!as_listed_is_collective(listed))
    charge(order, &order->scratches[op], (AsLifetime){point, point, listed->scratch_bytes});
}

void as_ledger_open(AsOrder *order) {
  const AsListing *listing = order->listing;
  AsArena *arena = order->arena;
  order->profile = as_profile_create(order->end_gap + 2, arena);
  order->kept = AS_NEW(arena, bool, listing->value_count);
  order->lifetimes = AS_NEW(arena, AsLifetime, listing->value_count);
  order->scratches = AS_NEW(arena, AsLifetime, listing->op_count);
  order->value_marks = AS_NEW(arena, int, listing->value_count);
  order->launch_marks = AS_NEW(arena, int, listing->op_count);
  for (int i = 0; i < listing->signature.counts[AS_RESULT]; i++)
    order->kept[listing->values[listing->results[i]].base] = true;
  as_ledger_begin(order);
  for (int value = 0; value < listing->signature.counts[AS_ARGUMENT]; value++) {
    order->kept[value] = true;
    update_value(order, value);
  }
  for (int op = 0; op < listing->op_count; op++)
    as_ledger_update(order, op);
}
