// A problem as a cost function network: each node lists its edges and usages, and tables are
// floats.

#pragma once

#include "lib/solver/problem.h"
#include "lib/support/arena.h"

#include <stdbool.h>

// What a forbidden entry costs inside the search. No sum of allowed costs comes near it.
#define AS_BARRED 1e30

static inline bool as_cost_is_barred(double cost) {
  return !(cost < AS_BARRED / 16);
}

static inline double as_cost_value(int64_t cost) {
  return cost >= AS_FORBIDDEN ? AS_BARRED : (double)cost;
}

// A sum of allowed costs stays allowed.
static inline int64_t as_cost_add(int64_t a, int64_t b) {
  return a >= AS_FORBIDDEN || b >= AS_FORBIDDEN ? AS_FORBIDDEN : AS_MIN(a + b, AS_FORBIDDEN - 1);
}

// Entry `index` of a map that may be NULL, the identity.
static inline int as_index_map(const int32_t *map, int index) {
  return map ? map[index] : index;
}

static inline int64_t as_edge_cost(const AsProblemEdge *edge, int from, int to) {
  size_t row = (size_t)as_index_map(edge->rows, from);
  return edge->table->costs[row * edge->table->column_count + as_index_map(edge->columns, to)];
}

// Rows are padded to a multiple of this many floats.
enum { AS_LANES = 8 };

// The rows and columns of a table that an edge uses, rounded down.
typedef struct {
  int row_count, column_count, stride;
  const float *costs;
  const float *row_max;
  float allowed_max;
} AsMatrix;

// One end of an edge. The matrix has this end's rows and the other end's columns.
typedef struct {
  int other; // the node at the other end
  int twin;  // the port at the other end
  int edge;
  float weight;
  const int32_t *rows; // by strategy
  const AsMatrix *matrix;
  size_t message; // where this end's `row_count` floats lie in an array of messages
} AsNetworkPort;

typedef struct {
  const AsProblem *problem;
  int node_count;
  const int *first_port, *first_usage; // by node, with one more at the end
  const size_t *first_strategy;        // likewise
  const AsNetworkPort *ports;
  const AsProblemUsage *usages; // by node; those that share `bytes` are adjacent
  const int *edge_ports;        // the port at each edge's `from`
  const int *order;             // all nodes, each next to an earlier one where possible
  size_t message_floats;
  int width;           // room for any node's strategies and any padded row
  double cost_ceiling; // no allowed choice costs more
  int64_t sweep_work;  // rough count of operations in one pass over every node and edge
} AsNetwork;

// Edge e counts `weights[e]` times; NULL means once each. The network borrows `problem`.
AsNetwork as_network_build(const AsProblem *problem, const int *weights, AsArena *arena);

static inline int as_network_strategies(const AsNetwork *net, int node) {
  return net->problem->nodes[node].strategy_count;
}

// The cost of the edge at `port` of `node`, given the strategies here and at the other end.
static inline double as_network_port_cost(const AsNetwork *net, const AsNetworkPort *port, int here,
                                          int there) {
  const AsProblemEdge *edge = &net->problem->edges[port->edge];
  int64_t cost =
      edge->to == port->other ? as_edge_cost(edge, here, there) : as_edge_cost(edge, there, here);
  return port->weight * as_cost_value(cost);
}

// Adds to `costs`, by strategy, the cost of the edge at `port` with its other end fixed.
void as_network_port_add_costs(const AsNetwork *net, const AsNetworkPort *port, int there,
                               int count, float *costs);

double as_network_cost(const AsNetwork *net, const int32_t *choice);

// Fills `time_count + 1` entries with the bytes in use, and returns the largest.
int64_t as_problem_profile(const AsProblem *problem, const int32_t *choice, int64_t *bytes_by_time);

// out[j] = min over i of in[i] + matrix[i][j]. Writes `stride` floats; `rows` is scratch.
void as_matrix_min_plus(const AsMatrix *matrix, const float *in, float *out, int *rows);
