// Finds the inputs that are one tensor under several names, and keeps the first of them.
//
// With weights, the archive says so: the names have one file, offset, type and strides. Without
// weights, only the graph can tell. Tracing sends every use of a tied parameter to one of its
// names. A stock torch.nn module always reads its own parameters, so if it runs with one of them
// unused, and reads another module's of that shape instead, the two are the same.

#include "dialect/aten/import/program.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
  AsPt2Program *p;
  int *first;       // per input: an earlier input that it is tied to, or itself
  AsMap parameters; // tensor -> its index, for parameters without data
  AsMap unused;     // module path -> its one unused parameter, or -1 if there are several
  const AsPt2Node *node;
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

static bool tie_stand_in(void *tying, AsPt2Tensor **tensor) {
  Tying *t = tying;
  const char *path = t->node->origin.module->path;
  const AsMapEntry *read = as_map_find(&t->parameters, tensor, sizeof(AsPt2Tensor *));
  const AsMapEntry *own = read ? as_map_find(&t->unused, path, strlen(path)) : NULL;
  if (own && own->integer >= 0) {
    const char *name = t->p->inputs.items[read->integer].name;
    if (owner_length(name) != strlen(path) || strncmp(name, path, strlen(path)) != 0)
      tie(t, (int)own->integer, (int)read->integer);
  }
  return true;
}

static bool mark_used(void *context, AsPt2Tensor **tensor) {
  (void)context;
  (*tensor)->used = true;
  return true;
}

// These modules read `weight` once, as the one operand of its shape, on every call.
static bool reads_own_weight(const AsPt2Node *node) {
  const AsPt2Module *module = node->origin.module;
  return module && !node->origin.backward &&
         (strcmp(module->class_name, "torch.nn.modules.sparse.Embedding") == 0 ||
          strcmp(module->class_name, "torch.nn.modules.linear.Linear") == 0) &&
         as_pt2_op_in(node->op, "embedding linear t");
}

static void tie_by_use(Tying *t) {
  AsPt2Program *p = t->p;
  for (int i = 0; i < p->nodes.count; i++)
    as_pt2_visit_tensors(p->nodes.items[i]->args, p->nodes.items[i]->arg_count, mark_used, NULL);
  for (int i = 0; i < p->inputs.count; i++) {
    const AsPt2Input *input = &p->inputs.items[i];
    if (strcmp(input->role, "parameter") != 0 || find_stored(p, input))
      continue;
    as_map_insert(&t->parameters, &p->arena, &input->tensor, sizeof(AsPt2Tensor *), NULL)->integer =
        i;
    size_t owner = owner_length(input->name);
    if (!input->tensor->used && strcmp(input->name + owner, ".weight") == 0)
      as_map_insert(&t->unused, &p->arena, input->name, owner, NULL)->integer = i;
  }
  for (int i = 0; t->unused.count && i < p->nodes.count; i++) {
    t->node = p->nodes.items[i];
    if (!reads_own_weight(t->node))
      continue;
    AsPt2Arg *weight = as_pt2_node_arg(t->node, strcmp(t->node->op, "aten.t") ? "weight" : "self");
    if (weight && weight->kind == AS_PT2_TENSOR)
      tie_stand_in(t, &weight->tensor);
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
