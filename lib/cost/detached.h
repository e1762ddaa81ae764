// A pipeline gathers weights before its loop, and reduces gradients after it. Where a rank has
// several stages, it needs the weights of the later ones only when their turn comes, and has their
// gradients before the loop ends. Such a launch is *detached* from its place in the program:
//
// - a *late* one starts just before the loop, so that it holds up no other, and is waited for when
//   the action that first reads it begins its first trip;
// - an *early* one starts when the action that sums its operand ends its last trip.
//
// That action is its *host*. The simulator and the emitter both go by this.

#pragma once

#include "lib/cost/schedule.h"

// By op: the section of the host that it would have as a launch of its own, or AS_NONE. Small
// gradients, and those of a program with units, are left for buckets.
int *as_schedule_find_hosts(const AsSchedule *schedule, AsArena *arena);

// The host of a launch with these members, or AS_NONE. An early launch has one member, so that no
// bucket can change the memory that the search has counted.
int as_schedule_join_hosts(const AsSchedule *schedule, const int *members, int count);

static inline bool as_launch_is_early(const AsSchedule *schedule, const AsLaunch *launch) {
  return launch->host != AS_NONE && launch->host < schedule->op_sections[launch->members[0]];
}
