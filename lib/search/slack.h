// How freely the scheduler can move each op and each reshard. Private to lib/search.

#pragma once

#include "lib/search/space.h"

typedef enum {
  AS_EDGE_TIGHT,     // an activation that the very next op needs, so that nothing can hide it
  AS_EDGE_SPLIT,     // the same but for a product at one end, whose pieces can hide some of it
  AS_EDGE_LOOSE,     // any other activation of the forward pass
  AS_EDGE_COVERED,   // an activation that the gradient of a weight can hide
  AS_EDGE_PARAMETER, // can be prefetched
  AS_EDGE_GRADIENT,  // can go in a bucket, and be waited for late
  AS_EDGE_HOISTED,   // a parameter or gradient outside the loops, where there is no compute
  AS_EDGE_NARROW,    // a gradient that is yet to be widened, and would lose digits in a sum
  AS_EDGE_KIND_COUNT
} AsEdgeKind;

// When a kernel or a collective runs, whatever the schedule: before the forward pass ends, or
// after.
typedef enum { AS_IN_FORWARD, AS_IN_BACKWARD, AS_IN_EITHER, AS_PASS_COUNT } AsPassKind;

typedef struct {
  const AsSpace *space;
  bool *ends_in_gradient, *movable; // by op
  bool *of_parameter;               // by value: it is one, or a view, cast or layer of one
  uint8_t *use_kinds, *copy_kinds;  // of the edge that leads to each, if it is an activation's
  int turn;                         // see `as_graph_turn`
  int first_spare;                  // the first op that only gradients wait for
} AsSlack;

AsSlack as_space_find_slack(const AsSpace *space);

// `op` may be AS_NONE.
AsPassKind as_slack_pass(const AsSlack *s, int op);
// `use` is the first that the edge leads to.
AsEdgeKind as_slack_kind(const AsSlack *s, const AsUse *use, AsEdgeKind kind, bool of_gradient,
                         bool hoisted);
