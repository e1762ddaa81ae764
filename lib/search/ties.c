// Each mesh axis multiplies an op's strategies by about seven, and a table of reshards by fifty.
// So beyond three axes, neighbours are searched as one, outermost first, where the user's pins and
// tags treat them alike, and then also where only pins tell them apart.

#include "lib/search/graph.h"

enum { SEARCHED_AXES = 3, MOST_SEARCHED_AXES = 4, MANY_DIMS = 8 };

static bool tag_parts(AsTag tag, int outer, int inner) {
  AsAxes sets[] = {tag.fully_sharded, tag.replicated, tag.manual};
  bool parts = false;
  for (int i = 0; i < AS_COUNT(sets); i++)
    parts |= (sets[i] >> outer & 1) != (sets[i] >> inner & 1);
  return parts;
}

static bool pin_parts(const AsValue *value, int pin, int outer, int inner) {
  if (pin == AS_NONE)
    return false;
  const AsEntry *entries = as_layouts_get(value->layouts, pin)->placement.axes;
  const AsEntry *a = &entries[outer], *b = &entries[inner];
  return a->kind != b->kind || a->dim != b->dim || a->owner || b->owner;
}

typedef enum { ALIKE, PINNED_APART, TAGGED_APART } Distance;

// A reshard can serve any pin, but nothing makes up for a tag that the strategies cannot meet.
static Distance distance(const AsGraph *graph, int outer, int inner) {
  bool tagged = tag_parts((AsTag){.replicated = graph->local_axes}, outer, inner), pinned = false;
  for (int i = 0; i < graph->argument_count; i++)
    tagged |= tag_parts(graph->arguments[i].tag, outer, inner);
  for (int i = 0; i < graph->op_count; i++)
    tagged |= tag_parts(graph->ops[i].tag, outer, inner);
  for (const AsValue *value = graph->values; value < graph->values + graph->value_count; value++)
    pinned |= pin_parts(value, value->pin, outer, inner);
  for (const AsOutput *out = graph->outputs; out < graph->outputs + graph->output_count; out++)
    pinned |= pin_parts(&graph->values[out->value], out->pin, outer, inner);
  return tagged ? TAGGED_APART : pinned ? PINNED_APART : ALIKE;
}

// A tensor of d dimensions has (d + 1)^3 layouts on three axes, and its table has the square of
// that.
static bool has_many_dims(const AsGraph *graph) {
  for (const AsValue *value = graph->values; value < graph->values + graph->value_count; value++) {
    int dims = 0;
    for (int dim = 0; dim < value->layouts->shape.rank; dim++)
      dims += value->layouts->shape.sizes[dim] > 1;
    if (dims > MANY_DIMS)
      return true;
  }
  return false;
}

AsAxes as_graph_tie_axes(const AsGraph *graph) {
  AsAxes wide = as_mesh_wide_axes(&graph->machine->mesh), ties = 0;
  int searched = has_many_dims(graph) ? SEARCHED_AXES - 1 : SEARCHED_AXES;
  for (Distance allowed = ALIKE; allowed <= TAGGED_APART; allowed++) {
    int wanted = allowed == TAGGED_APART ? MOST_SEARCHED_AXES : searched;
    for (AsAxes left = wide; (left & (left - 1)) && __builtin_popcount(wide & ~ties) > wanted;
         left &= left - 1) {
      int outer = __builtin_ctz(left), inner = __builtin_ctz(left & (left - 1));
      if (distance(graph, outer, inner) <= allowed)
        ties |= 1u << inner;
    }
  }
  return ties;
}
