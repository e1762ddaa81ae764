// Finds the inputs that are one tensor under several names, and keeps the first of them.
//
// With weights, the archive says so: the names have one file, offset, type and strides. Without
// weights, our tracer's notes say so, or else only the graph can tell. Tracing sends every use of a
// tied parameter to one of its names. A stock Embedding or Linear always reads its own weight, so
// if it reads another parameter in that place while its own is unused, the two are the same.

#include "passes/import/program.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
  AsPt2Program *p;
  int *first; // per input: an earlier input that it is tied to, or itself
} Tying;

static int find_first(const Tying *t, int input) {
  while (t->first[input] != input)
    input = t->first[input] = t->first[t->first[input]];
  return input;
}

static void tie(Tying *t, int a, int b) {
  const AsPt2Tensor *x = t->p->inputs.items[a].tensor, *y = t->p->inputs.items[b].tensor;
  if (x->dtype != y->dtype || !as_pt2_same_shape(x, y) ||
      memcmp(x->strides, y->strides, x->rank * sizeof *x->strides) != 0)
    return;
  a = find_first(t, a);
  b = find_first(t, b);
  t->first[AS_MAX(a, b)] = AS_MIN(a, b);
}

static const AsPt2Stored *find_stored(const AsPt2Program *p, const AsPt2Input *input) {
  const AsMapEntry *entry = as_map_find(&p->stored, input->name, strlen(input->name));
  return entry && input->input_index < 0 ? entry->pointer : NULL;
}

// Returns the first input that was seen with `key`.
static int first_with_key(AsPt2Program *p, AsMap *seen, const char *key, int input) {
  bool added;
  AsMapEntry *entry = as_map_insert(seen, &p->arena, key, strlen(key), &added);
  if (added)
    entry->integer = input;
  return (int)entry->integer;
}

static void tie_by_storage(Tying *t) {
  AsPt2Program *p = t->p;
  AsMap views = {0};
  for (int i = 0; i < p->inputs.count; i++) {
    const AsPt2Input *input = &p->inputs.items[i];
    const AsPt2Stored *stored = find_stored(p, input);
    const AsJson *offset =
        stored ? as_json_get(as_json_get(stored->meta, "storage_offset"), "as_int") : NULL;
    if (!offset || offset->type != AS_JSON_INTEGER)
      continue;
    const char *key =
        as_arena_format(&p->arena, "%s %s %" PRId64, stored->file, input->role, offset->integer);
    for (int d = 0; d < input->tensor->rank; d++)
      key = as_arena_format(&p->arena, "%s %" PRId64 ":%" PRId64, key, input->tensor->sizes[d],
                            input->tensor->strides[d]);
    tie(t, first_with_key(p, &views, key, i), i);
  }
}

static void mark_shared_storage(Tying *t) {
  AsPt2Program *p = t->p;
  AsMap files = {0};
  for (int i = 0; i < p->inputs.count; i++) {
    const AsPt2Stored *stored = find_stored(p, &p->inputs.items[i]);
    int a = find_first(t, i);
    int b = stored ? find_first(t, first_with_key(p, &files, stored->file, i)) : a;
    if (a != b)
      p->inputs.items[a].shares_storage = p->inputs.items[b].shares_storage = true;
  }
}

static size_t owner_length(const char *name) {
  const char *dot = strrchr(name, '.');
  return dot ? (size_t)(dot - name) : 0;
}

static bool mark_used(void *context, AsPt2Tensor **tensor) {
  (void)context;
  (*tensor)->used = true;
  return true;
}

// Returns what the node reads as the weight of a stock Embedding or Linear, or NULL.
static AsPt2Tensor *weight_read_by(const AsPt2Node *node) {
  const AsPt2Module *module = node->origin.module;
  if (!module || node->origin.backward || !as_pt2_op_in(node->op, "embedding linear t") ||
      (strcmp(module->class_name, "torch.nn.modules.sparse.Embedding") != 0 &&
       strcmp(module->class_name, "torch.nn.modules.linear.Linear") != 0))
    return NULL;
  const AsPt2Arg *arg = as_pt2_node_arg(node, strcmp(node->op, "aten.t") == 0 ? "self" : "weight");
  return arg && arg->kind == AS_PT2_TENSOR ? arg->tensor : NULL;
}

static void tie_by_use(Tying *t) {
  AsPt2Program *p = t->p;
  AsMap parameters = {0}; // tensor -> its index, for parameters without data
  AsMap unused = {0};     // module path -> the index of its weight, if nothing reads that
  for (int i = 0; i < p->nodes.count; i++)
    as_pt2_visit_tensors(p->nodes.items[i]->args, p->nodes.items[i]->arg_count, mark_used, NULL);
  for (int i = 0; i < p->inputs.count; i++) {
    const AsPt2Input *input = &p->inputs.items[i];
    if (strcmp(input->role, "parameter") != 0 || find_stored(p, input))
      continue;
    as_map_insert(&parameters, &p->arena, &input->tensor, sizeof(AsPt2Tensor *), NULL)->integer = i;
    size_t owner = owner_length(input->name);
    if (!input->tensor->used && strcmp(input->name + owner, ".weight") == 0)
      as_map_insert(&unused, &p->arena, input->name, owner, NULL)->integer = i;
  }
  for (int i = 0; unused.count && i < p->nodes.count; i++) {
    const AsPt2Tensor *weight = weight_read_by(p->nodes.items[i]);
    if (!weight)
      continue;
    const char *path = p->nodes.items[i]->origin.module->path;
    const AsMapEntry *own = as_map_find(&unused, path, strlen(path));
    const AsMapEntry *read = as_map_find(&parameters, &weight, sizeof(AsPt2Tensor *));
    if (own && read)
      tie(t, (int)own->integer, (int)read->integer);
  }
}

// `ties` maps each later name of a parameter or buffer to its first.
static void tie_by_notes(Tying *t, const AsJson *ties) {
  AsPt2Program *p = t->p;
  AsMap names = {0};
  for (int i = 0; i < p->inputs.count; i++)
    if (p->inputs.items[i].input_index < 0)
      first_with_key(p, &names, p->inputs.items[i].name, i);
  for (int i = 0; i < ties->count; i++) {
    const AsJson *note = &ties->items[i];
    const AsMapEntry *a = as_map_find(&names, note->key, strlen(note->key));
    const AsMapEntry *b =
        note->type == AS_JSON_STRING ? as_map_find(&names, note->string, note->count) : NULL;
    if (a && b)
      tie(t, (int)a->integer, (int)b->integer);
    if (!a || !b || find_first(t, (int)a->integer) != find_first(t, (int)b->integer))
      as_pt2_report(p, NULL, "'%s' is not tied to a tensor of its own type", note->key);
  }
}

static bool use_first_name(void *context, AsPt2Tensor **tensor) {
  (void)context;
  (*tensor)->used = false;
  if ((*tensor)->tied_to)
    *tensor = (*tensor)->tied_to;
  return true;
}

int *as_pt2_tie_inputs(AsPt2Program *p) {
  int count = p->inputs.count;
  Tying t = {.p = p, .first = AS_NEW(&p->arena, int, count)};
  for (int i = 0; i < count; i++)
    t.first[i] = i;
  tie_by_storage(&t);
  const AsJson *ties = as_json_get(p->notes, "tied");
  if (as_json_is(ties, AS_JSON_OBJECT))
    tie_by_notes(&t, ties);
  else
    tie_by_use(&t);
  mark_shared_storage(&t);

  int *new_index = AS_NEW(&p->arena, int, count);
  p->inputs.count = 0;
  for (int i = 0; i < count; i++) {
    AsPt2Input input = p->inputs.items[i];
    int first = find_first(&t, i);
    new_index[i] = first == i ? p->inputs.count++ : new_index[first];
    AsPt2Input *kept = &p->inputs.items[new_index[i]];
    if (first == i) {
      *kept = input;
    } else {
      *AS_PUSH(&p->arena, &kept->tied_names) = input.name;
      input.tensor->tied_to = kept->tensor;
    }
  }
  for (int i = 0; i < p->nodes.count; i++)
    as_pt2_visit_tensors(p->nodes.items[i]->args, p->nodes.items[i]->arg_count, use_first_name,
                         NULL);
  return new_index;
}
