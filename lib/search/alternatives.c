// A strategy's price is estimated by letting the node's neighbours adapt to it, with the rest of a
// good plan fixed. That only orders the alternatives; a true price takes a new search.

#include "lib/search/alternatives.h"

#include "lib/search/tuner.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  AsSpace *space;
  AsArena arena;
  AS_LIST(const AsProblemEdge *) * edges; // by node
  int32_t *limited, *unlimited;           // choices; the same if the limit does not bind
} Comparison;

static int other_end(const AsProblemEdge *edge, int node) {
  return edge->from == node ? edge->to : edge->from;
}

// Adds to each strategy of `node` the least that `neighbour` and its edges can then cost.
static void add_neighbour(Comparison *s, int32_t *choice, int node, int neighbour, double *prices) {
  const AsProblemNode *nodes = s->space->problem.nodes;
  int32_t own = choice[node], other = choice[neighbour];
  double *least = AS_NEW(&s->arena, double, nodes[node].strategy_count);
  for (choice[neighbour] = 0; choice[neighbour] < nodes[neighbour].strategy_count;
       choice[neighbour]++) {
    double rest = (double)nodes[neighbour].costs[choice[neighbour]];
    for (int e = 0; e < s->edges[neighbour].count; e++)
      if (other_end(s->edges[neighbour].items[e], neighbour) != node)
        rest += as_edge_cost(s->edges[neighbour].items[e], choice);
    for (choice[node] = 0; choice[node] < nodes[node].strategy_count; choice[node]++) {
      double cost = rest;
      for (int e = 0; e < s->edges[node].count; e++)
        if (other_end(s->edges[node].items[e], node) == neighbour)
          cost += as_edge_cost(s->edges[node].items[e], choice);
      least[choice[node]] = choice[neighbour] ? fmin(least[choice[node]], cost) : cost;
    }
  }
  choice[node] = own;
  choice[neighbour] = other;
  for (int i = 0; i < nodes[node].strategy_count; i++)
    prices[i] += least[i];
}

static const double *estimate(Comparison *s, int32_t *choice, int node) {
  const AsProblemNode *own = &s->space->problem.nodes[node];
  double *prices = AS_NEW(&s->arena, double, own->strategy_count);
  for (int i = 0; i < own->strategy_count; i++)
    prices[i] = (double)own->costs[i];
  AsMap seen = {0};
  for (int e = 0; e < s->edges[node].count; e++) {
    int neighbour = other_end(s->edges[node].items[e], node);
    bool added;
    as_map_insert(&seen, &s->arena, &neighbour, sizeof neighbour, &added);
    if (added)
      add_neighbour(s, choice, node, neighbour, prices);
  }
  return prices;
}

typedef struct {
  const int *layouts;
  int strategy;
  bool takes_memory; // more than the chosen one, which memory has forced
  double price;
} Candidate;

static int compare_candidates(const void *left, const void *right) {
  const Candidate *a = left, *b = right;
  if (a->takes_memory != b->takes_memory)
    return a->takes_memory - b->takes_memory;
  return a->price != b->price ? (a->price < b->price ? -1 : 1) : a->strategy - b->strategy;
}

static void answer(Comparison *s, AsQuestion *question, AsArena *arena) {
  const AsSpace *space = s->space;
  const AsValue *value = &space->graph->values[question->value];
  int width = value->op == AS_NONE ? 1 : space->graph->ops[value->op].rule->result_count;
  size_t bytes = width * sizeof(int);
  int node = as_space_made(space, question->value).node;
  int count = s->space->problem.nodes[node].strategy_count;
  const double *prices = estimate(s, s->limited, node);
  const double *free_prices = s->unlimited == s->limited ? NULL : estimate(s, s->unlimited, node);

  Candidate *candidates = AS_NEW(&s->arena, Candidate, count);
  double chosen_free_price = INFINITY;
  for (int i = 0; i < count; i++) {
    int *layouts = AS_NEW(arena, int, width);
    for (int r = 0; r < width; r++)
      layouts[r] = as_space_made(space, question->value + r).layouts[i];
    candidates[i] = (Candidate){layouts, i, .price = prices[i]};
    if (free_prices && memcmp(layouts, question->chosen, bytes) == 0)
      chosen_free_price = fmin(chosen_free_price, free_prices[i]);
  }
  const int *unlimited = candidates[s->unlimited[node]].layouts;
  if (free_prices && free_prices[s->unlimited[node]] < chosen_free_price)
    question->unlimited = unlimited;
  for (int i = 0; question->unlimited && i < count; i++)
    candidates[i].takes_memory = as_layouts_get(value->layouts, candidates[i].layouts[0])->bytes >
                                 as_layouts_get(value->layouts, question->chosen[0])->bytes;

  qsort(candidates, (size_t)count, sizeof *candidates, compare_candidates);
  AsMap listed = {0};
  as_map_insert(&listed, &s->arena, question->chosen, bytes, NULL);
  for (int i = 0; i < count; i++) {
    bool added = false;
    if (s->space->problem.nodes[node].costs[candidates[i].strategy] < AS_FORBIDDEN)
      as_map_insert(&listed, &s->arena, candidates[i].layouts, bytes, &added);
    if (added)
      *AS_PUSH(arena, &question->alternatives) = candidates[i].layouts;
  }
}

AsBaseline as_plan_list_alternatives(const AsGraph *graph, const AsPlanOptions *options,
                                     AsQuestion *const *questions, int count, AsArena *arena) {
  Comparison s = {0};
  s.space = as_space_create(graph, AS_NO_LIMIT, &s.arena);
  AsProblem *problem = &s.space->problem;
  s.edges = as_arena_alloc(&s.arena, (size_t)problem->node_count, sizeof *s.edges);
  for (const AsProblemEdge *e = problem->edges; e && e < problem->edges + problem->edge_count;
       e++) {
    *AS_PUSH(&s.arena, &s.edges[e->from]) = e;
    *AS_PUSH(&s.arena, &s.edges[e->to]) = e;
  }
  AsPlanOptions roomy = *options;
  roomy.overlap.limit_bytes = AS_NO_LIMIT;
  AsTuned tuned = as_space_tune(s.space, &roomy, NULL, 0);
  AsBaseline unlimited = {tuned.verdict.step_seconds, tuned.verdict.blocking.peak_bytes};
  s.limited = s.unlimited = tuned.choice;
  if (unlimited.peak_bytes > options->overlap.limit_bytes)
    s.limited = as_space_tune(s.space, options, NULL, 0).choice;
  for (int i = 0; i < count; i++)
    answer(&s, questions[i], arena);
  as_arena_release(&s.arena);
  return unlimited;
}
