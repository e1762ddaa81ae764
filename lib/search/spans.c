// Spreads factorisations over the graph. A matmul sees 131072 rows; only the views around it know
// that they are 16 x 8192. Dimensions and factors that must be equal are merged into classes. Where
// a factor is only a part of a dimension, the two classes then trade spans until nothing changes.

#include "lib/search/graph.h"

#include <stdlib.h>

typedef struct {
  int part, whole; // members
  AsSpan span;     // of the whole
  bool passive;
} Relation;

typedef struct {
  AsArena arena;
  AS_LIST(int) parents;   // of each member: a value's dimension or an op's factor
  AS_LIST(int64_t) sizes; // of each member
  AS_LIST(Relation) relations;
  AsSpans **spans; // of each class, by its root
} Spread;

static int add_member(Spread *s, int64_t size) {
  int member = s->parents.count;
  *AS_PUSH(&s->arena, &s->parents) = member;
  *AS_PUSH(&s->arena, &s->sizes) = size;
  return member;
}

static int find_root(Spread *s, int member) {
  int *parents = s->parents.items;
  while (parents[member] != member)
    member = parents[member] = parents[parents[member]];
  return member;
}

static AsSpans *spans_of(Spread *s, int member) {
  int root = find_root(s, member);
  if (!s->spans[root]) {
    s->spans[root] = AS_NEW(&s->arena, AsSpans, 1);
    *s->spans[root] = (AsSpans){1, {{1, s->sizes.items[root]}}};
  }
  return s->spans[root];
}

static bool add_span(AsSpans *set, AsSpan span) {
  for (int i = 0; i < set->count; i++)
    if (set->spans[i].outer == span.outer && set->spans[i].size == span.size)
      return false;
  if (set->count == AS_MAX_SPANS)
    return false;
  set->spans[set->count++] = span;
  return true;
}

static void relate(Spread *s, const AsOp *op, const AsRule *rule, const int *first_dims) {
  int first_factor = s->parents.count;
  for (int f = 0; f < rule->factor_count; f++)
    add_member(s, rule->factors[f].size);
  for (int i = 0; i < rule->occurrences.count; i++) {
    const AsOccurrence *at = &rule->occurrences.items[i];
    const AsFactor *factor = &rule->factors[at->factor];
    int part = first_factor + at->factor, whole = first_dims[as_op_value(op, at->tensor)] + at->dim;
    if (factor->size == s->sizes.items[whole]) {
      int root = find_root(s, whole);
      s->parents.items[find_root(s, part)] = root;
    } else {
      *AS_PUSH(&s->arena, &s->relations) =
          (Relation){part, whole, {at->outer, factor->size}, factor->passive};
    }
  }
}

static bool trade_spans(Spread *s, const Relation *relation) {
  AsSpans *part = spans_of(s, relation->part), *whole = spans_of(s, relation->whole);
  int64_t outer = relation->span.outer;
  bool changed = false;
  for (int i = 0; !relation->passive && i < part->count; i++)
    changed |= add_span(whole, (AsSpan){outer * part->spans[i].outer, part->spans[i].size});
  for (int i = 0; i < whole->count; i++)
    if (as_span_contains(relation->span, whole->spans[i]))
      changed |= add_span(part, (AsSpan){whole->spans[i].outer / outer, whole->spans[i].size});
  return changed;
}

static int compare_spans(const void *left, const void *right) {
  const AsSpan *a = left, *b = right;
  if (a->outer != b->outer)
    return a->outer < b->outer ? -1 : 1;
  return (a->size < b->size) - (a->size > b->size);
}

const AsSpans ***as_graph_spread_spans(const AsGraph *graph, AsArena *arena) {
  Spread s = {0};
  int *first_dims = AS_NEW(&s.arena, int, graph->value_count);
  for (int value = 0; value < graph->value_count; value++) {
    const AsShape *shape = &graph->values[value].layouts->shape;
    first_dims[value] = s.parents.count;
    for (int dim = 0; dim < shape->rank; dim++)
      add_member(&s, shape->sizes[dim]);
  }
  int *first_factors = AS_NEW(&s.arena, int, graph->op_count + 1);
  for (int i = 0; i < graph->op_count; i++) {
    int own_factor_count = graph->ops[i].rule->factor_count;
    first_factors[i] = s.parents.count;
    for (const AsRule *rule = graph->ops[i].rule; rule; rule = rule->next)
      relate(&s, &graph->ops[i], rule, first_dims);
    first_factors[i + 1] = s.parents.count;
    for (int f = 0; as_op_follows(graph, i) && f < own_factor_count; f++) {
      int root = find_root(&s, first_factors[graph->ops[i].partner] + f);
      s.parents.items[find_root(&s, first_factors[i] + f)] = root;
    }
  }

  s.spans = AS_NEW(&s.arena, AsSpans *, s.parents.count);
  for (bool changed = true; changed;) {
    changed = false;
    for (int i = 0; i < s.relations.count; i++)
      changed |= trade_spans(&s, &s.relations.items[i]);
    for (int i = s.relations.count - 1; i >= 0; i--)
      changed |= trade_spans(&s, &s.relations.items[i]);
  }

  const AsSpans ***result = AS_NEW(arena, const AsSpans **, graph->op_count);
  const AsSpans **shared = AS_NEW(&s.arena, const AsSpans *, s.parents.count);
  AsMap distinct = {0};
  for (int i = 0; i < graph->op_count; i++) {
    int count = first_factors[i + 1] - first_factors[i];
    result[i] = AS_NEW(arena, const AsSpans *, count);
    for (int f = 0; f < count; f++) {
      int root = find_root(&s, first_factors[i] + f);
      if (!shared[root]) {
        AsSpans *set = spans_of(&s, root);
        qsort(set->spans, (size_t)set->count, sizeof *set->spans, compare_spans);
        shared[root] = as_map_insert(&distinct, arena, set, sizeof *set, NULL)->key;
      }
      result[i][f] = shared[root];
    }
  }
  as_arena_release(&s.arena);
  return result;
}
