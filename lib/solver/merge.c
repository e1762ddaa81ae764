// The nodes at which two choices differ fall into connected parts, and each part can be taken from
// either choice without changing the cost of another. That leaves a knapsack problem, solved
// greedily: take what pays at the present prices, give back the least profitable parts until the
// peak fits, then fill the room that is left. This is how only some of a model's repeated blocks
// come to pay for saving memory.

#include "lib/solver/merge.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_PEAKS = 200 };

typedef struct AsMergeShift {
  int start, end;
  int64_t bytes;
} Shift;

// `cost` and `charge` are the changes in cost and in the price of memory if the part is flipped.
typedef struct AsMergePart {
  int first_node, end_node, first_shift, end_shift;
  double cost, charge;
  bool taken, locked;
} Part;

typedef struct AsMergeOffer {
  int part;
  int64_t relief_bytes;
  double rank;
} Offer;

AsMerger as_merger_create(const AsNetwork *net, AsArena *arena) {
  int count = net->node_count;
  return (AsMerger){.net = net,
                    .parts = AS_NEW(arena, Part, count),
                    .shifts = AS_NEW(arena, Shift, net->first_usage[count]),
                    .offers = AS_NEW(arena, Offer, count),
                    .nodes = AS_NEW(arena, int, count),
                    .listed = AS_NEW(arena, bool, count)};
}

// Extends `part` from its one node to all those connected to it, and prices it.
static void fill_part(AsMerger *merger, Part *part, const AsPrices *prices, const int32_t *choice,
                      const int32_t *other) {
  const AsNetwork *net = merger->net;
  double before = 0, after = 0;
  for (int i = part->first_node; i < part->end_node; i++) {
    int node = merger->nodes[i];
    before += as_cost_value(net->problem->nodes[node].costs[choice[node]]);
    after += as_cost_value(net->problem->nodes[node].costs[other[node]]);
    for (int p = net->first_port[node]; p < net->first_port[node + 1]; p++) {
      const AsNetworkPort *port = &net->ports[p];
      bool inside = choice[port->other] != other[port->other];
      if (inside && !merger->listed[port->other]) {
        merger->listed[port->other] = true;
        merger->nodes[part->end_node++] = port->other;
      }
      if (!inside || node < port->other) {
        before += as_network_port_cost(net, port, choice[node], choice[port->other]);
        after += as_network_port_cost(net, port, other[node], other[port->other]);
      }
    }
    for (int u = net->first_usage[node]; u < net->first_usage[node + 1]; u++) {
      const AsProblemUsage *usage = &net->usages[u];
      int64_t bytes = usage->bytes[other[node]] - usage->bytes[choice[node]];
      if (bytes) {
        merger->shifts[part->end_shift++] = (Shift){usage->start, usage->end, bytes};
        part->charge += (double)bytes * as_prices_over(prices, usage->start, usage->end);
      }
    }
  }
  part->cost = after - before;
}

static void find_parts(AsMerger *merger, const AsRegion *region, const AsPrices *prices,
                       const int32_t *choice, const int32_t *other) {
  int node_count = 0, shift_count = 0;
  merger->part_count = 0;
  for (int i = 0; i < region->count; i++) {
    int node = region->sorted[i];
    if (choice[node] == other[node] || merger->listed[node])
      continue;
    merger->listed[node] = true;
    merger->nodes[node_count] = node;
    Part part = {node_count, node_count + 1, shift_count, shift_count};
    fill_part(merger, &part, prices, choice, other);
    node_count = part.end_node;
    shift_count = part.end_shift;
    if (!as_cost_is_barred(part.cost))
      merger->parts[merger->part_count++] = part;
  }
  for (int i = 0; i < node_count; i++)
    merger->listed[merger->nodes[i]] = false;
}

static void flip(AsMerger *merger, Part *part, AsPeakTree *peaks) {
  for (Shift *s = merger->shifts + part->first_shift; s < merger->shifts + part->end_shift; s++) {
    as_peak_tree_add(peaks, s->start, s->end, s->bytes);
    s->bytes = -s->bytes;
  }
  part->cost = -part->cost;
  part->charge = -part->charge;
  part->taken = !part->taken;
}

static int compare_offers(const void *left, const void *right) {
  const Offer *a = left, *b = right;
  return a->rank != b->rank ? (a->rank < b->rank ? -1 : 1) : a->part - b->part;
}

// Flips the parts that lose least for each byte they free at the peak. False if too few can.
static bool lower_peak(AsMerger *merger, AsPeakTree *peaks, int64_t excess) {
  int time = as_peak_tree_peak_time(peaks), count = 0;
  for (int i = 0; i < merger->part_count; i++) {
    const Part *part = &merger->parts[i];
    if (part->locked || as_cost_is_barred(part->cost))
      continue;
    int64_t relief = 0;
    for (int s = part->first_shift; s < part->end_shift; s++)
      if (merger->shifts[s].start <= time && time < merger->shifts[s].end)
        relief -= merger->shifts[s].bytes;
    if (relief > 0) {
      // Bytes freed beyond the excess earn nothing.
      double useful = (double)AS_MIN(relief, excess);
      double loss = part->cost + AS_MAX(part->charge, part->charge * useful / (double)relief);
      merger->offers[count++] = (Offer){i, relief, loss / useful};
    }
  }
  qsort(merger->offers, count, sizeof(Offer), compare_offers);
  for (int i = 0; i < count && excess > 0; i++) {
    Part *part = &merger->parts[merger->offers[i].part];
    flip(merger, part, peaks);
    part->locked = true;
    excess -= merger->offers[i].relief_bytes;
  }
  return excess <= 0;
}

// Flips every part that saves cost and keeps the peak within `ceiling`, best value first.
static void fill_room(AsMerger *merger, AsPeakTree *peaks, int64_t ceiling) {
  int count = 0;
  for (int i = 0; i < merger->part_count; i++) {
    const Part *part = &merger->parts[i];
    if (part->cost < 0 || (part->cost == 0 && part->charge < 0))
      merger->offers[count++] = (Offer){i, 0, part->charge / (1 - part->cost)};
  }
  qsort(merger->offers, count, sizeof(Offer), compare_offers);
  for (int i = 0; i < count; i++) {
    Part *part = &merger->parts[merger->offers[i].part];
    flip(merger, part, peaks);
    if (as_peak_tree_peak(peaks) > ceiling)
      flip(merger, part, peaks);
  }
}

static double cost_change(const AsMerger *merger) {
  double change = 0;
  for (int i = 0; i < merger->part_count; i++)
    if (merger->parts[i].taken)
      change -= merger->parts[i].cost;
  return change;
}

static void apply_taken(const AsMerger *merger, int32_t *choice, const int32_t *other) {
  for (const Part *part = merger->parts; part < merger->parts + merger->part_count; part++)
    for (int i = part->first_node; part->taken && i < part->end_node; i++)
      choice[merger->nodes[i]] = other[merger->nodes[i]];
}

double as_merger_merge(AsMerger *merger, const AsRegion *region, const AsPrices *prices,
                       AsPeakTree *peaks, int64_t limit_bytes, int32_t *choice,
                       const int32_t *other) {
  find_parts(merger, region, prices, choice, other);
  Part *end = merger->parts + merger->part_count;
  int64_t ceiling = AS_MAX(as_peak_tree_peak(peaks), limit_bytes);

  for (Part *part = merger->parts; part < end; part++)
    if (part->cost + part->charge < 0)
      flip(merger, part, peaks);
  for (int i = 0; i < MAX_PEAKS && as_peak_tree_peak(peaks) > limit_bytes; i++)
    if (!lower_peak(merger, peaks, as_peak_tree_peak(peaks) - limit_bytes))
      break;
  int64_t reached = AS_MAX(as_peak_tree_peak(peaks), limit_bytes);
  if (reached <= ceiling)
    fill_room(merger, peaks, reached);

  if (reached > ceiling || (reached == ceiling && cost_change(merger) > 0)) {
    for (Part *part = merger->parts; part < end; part++)
      if (part->taken)
        flip(merger, part, peaks);
    fill_room(merger, peaks, ceiling);
  }
  apply_taken(merger, choice, other);
  return cost_change(merger);
}

void as_merger_take_profits(AsMerger *merger, const AsRegion *region, const AsPrices *prices,
                            int32_t *choice, const int32_t *other) {
  find_parts(merger, region, prices, choice, other);
  for (int i = 0; i < merger->part_count; i++)
    merger->parts[i].taken = merger->parts[i].cost + merger->parts[i].charge <= 0;
  apply_taken(merger, choice, other);
}
