// The search problem, in the form of the IOPDDL contest: choose a strategy for each node, so that
// the costs of nodes and edges sum to the least, and the memory in use never passes a limit.
//
// Arrays are borrowed and may be shared. Repeated blocks of a model share theirs, so two nodes or
// edges that point to the same arrays are known to be alike without comparing contents.

#pragma once

#include <stdint.h>

// A cost this high or higher forbids the choice. Costs are never negative.
#define AS_FORBIDDEN INT64_C(1000000000000000000)
#define AS_NO_LIMIT INT64_MAX

typedef struct {
  int strategy_count;
  const int64_t *costs;
} AsProblemNode;

typedef struct {
  int row_count, column_count;
  const int64_t *costs; // row-major
} AsCostTable;

// With strategy i at `from` and j at `to`, an edge costs table[rows[i]][columns[j]]. A NULL map is
// the identity. Many strategies may map to one row, and some rows may go unused. `from` and `to`
// differ, and two nodes may have several edges.
typedef struct {
  int from, to;
  const AsCostTable *table;
  const int32_t *rows, *columns;
} AsProblemEdge;

// `node` holds bytes[strategy] during the times [start, end). A node has any number of these.
typedef struct {
  int node;
  int start, end;
  const int64_t *bytes;
} AsProblemUsage;

typedef struct {
  int node_count, edge_count, usage_count;
  int time_count; // no usage ends later
  const AsProblemNode *nodes;
  const AsProblemEdge *edges;
  const AsProblemUsage *usages;
  int64_t limit_bytes;
} AsProblem;
