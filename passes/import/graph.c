// Reads the graph's nodes, in order, into one flat list. Asserts are left out, and so are the nodes
// that compute sizes from those of the inputs.

#include "passes/import/graph.h"

#include "lib/support/input_limits.h"
#include "passes/import/sizes.h"
#include "passes/import/vmap.h"

#include <string.h>

enum { MAX_ARGS = 256, KEYWORD_KIND = 2 };

static const char *after(const char *text, const char *prefix) {
  return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

// Returns the length of the identifier that `text` starts with. Names end up in emitted code.
static size_t identifier_length(const char *text) {
  size_t length = 0;
  for (char c; (c = text[length]); length++)
    if (!(c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') ||
          (length > 0 && c >= '0' && c <= '9')))
      break;
  return length;
}

static const char *make_op_name(AsPt2Program *p, const char *target) {
  const char *name = after(target, "torch.ops."), *part = name;
  for (int i = 0; part && i < 3; i++) {
    size_t length = identifier_length(part);
    part = length && part[length] == (i < 2 ? '.' : '\0') ? part + length + 1 : NULL;
  }
  if (!part) {
    as_pt2_report(p, NULL, "'%s' is not an op of the form torch.ops.NAMESPACE.NAME.OVERLOAD",
                  target);
    return NULL;
  }
  if (!after(name, "aten."))
    return as_arena_format(&p->arena, "torch.%s", name);
  const char *overload = strrchr(name, '.');
  return strcmp(overload, ".default") == 0 ? as_arena_string(&p->arena, name, overload - name)
                                           : name;
}

static const char *op_name(AsPt2Program *p, const char *target) {
  AsMapEntry *entry = as_map_insert(&p->op_names, &p->arena, target, strlen(target), NULL);
  if (!entry->pointer)
    entry->pointer = (void *)make_op_name(p, target);
  return entry->pointer;
}

// Whether the op is there only to check or observe the run.
static bool is_check(const char *target) {
  static const char *const prefixes[] = {
      "torch.ops.aten._assert_",       "torch.ops.aten.sym_constrain_range",
      "torch.ops.aten._print.",        "torch.ops.aten._linalg_check_errors.",
      "torch.ops.profiler.",           "torch.ops.aten.retain_grad.",
      "torch.ops.aten.record_stream.", "torch._C._set_grad_enabled",
  };
  for (int i = 0; i < AS_COUNT(prefixes); i++)
    if (after(target, prefixes[i]))
      return true;
  return false;
}

// Whether the node only computes scalars whose values are recorded. Their users read those instead.
static bool gives_known_scalars(const AsPt2Scope *scope, const char *target,
                                const AsJson *outputs) {
  if (after(target, "torch.ops.") && !after(target, "torch.ops.aten."))
    return false; // it may also write
  for (int i = 0; i < outputs->count; i++) {
    const AsJson *output = &outputs->items[i];
    if (output->type != AS_JSON_OBJECT || output->count != 1 ||
        as_pt2_scope_is_dynamic(scope, output))
      return false;
    const char *tag = output->items->key;
    if (!after(tag, "as_sym_") && !after(tag, "as_int") && !after(tag, "as_bool") &&
        !after(tag, "as_float"))
      return false;
  }
  return outputs->count > 0;
}

bool as_pt2_is_keyword(const AsJson *input) {
  const AsJson *kind = as_json_get(input, "kind");
  return as_json_is(kind, AS_JSON_INTEGER) && kind->integer == KEYWORD_KIND;
}

static bool read_args(AsPt2Scope *scope, const AsJson *inputs, AsPt2Node *node) {
  AsPt2Program *p = scope->p;
  if (inputs->count > MAX_ARGS)
    return as_pt2_error(p, "it has %d arguments, over the limit of %d", inputs->count, MAX_ARGS);
  node->args = AS_NEW(&p->arena, AsPt2Arg, inputs->count);
  for (int i = 0; i < inputs->count; i++) {
    const AsJson *input = &inputs->items[i];
    const char *name = as_pt2_string_field(p, input, "name");
    if (!name)
      return false;
    if (!*name || name[identifier_length(name)])
      return as_pt2_error(p, "the argument name '%s' is not an identifier", name);
    if (as_pt2_node_arg(node, name))
      return as_pt2_error(p, "the argument '%s' is given twice", name);
    AsPt2Arg *arg = &node->args[node->arg_count++];
    *arg = (AsPt2Arg){.name = name, .by_keyword = as_pt2_is_keyword(input)};
    if (!as_pt2_scope_read(scope, as_pt2_field(p, input, "arg", AS_JSON_OBJECT), arg))
      return false;
  }
  return true;
}

static bool read_results(AsPt2Scope *scope, const AsJson *outputs, AsPt2Node *node) {
  AsPt2Program *p = scope->p;
  AS_LIST(AsPt2Tensor *) results = {0};
  for (int i = 0; i < outputs->count; i++) {
    AsPt2Arg output;
    if (!as_pt2_scope_define(scope, &outputs->items[i], &output))
      return false;
    if (output.kind == AS_PT2_TENSOR)
      *AS_PUSH(&p->arena, &results) = output.tensor;
    else if (as_json_get(&outputs->items[i], "as_tensors"))
      for (int j = 0; j < output.count; j++)
        *AS_PUSH(&p->arena, &results) = output.items[j].tensor;
  }
  node->results = results.items;
  node->result_count = results.count;
  return true;
}

static void call_by_name(AsPt2Program *p, AsPt2Node *node, const char *function) {
  AsPt2Arg args[] = {
      {.name = "name", .kind = AS_PT2_STRING, .string = function},
      {.name = "numbers", .kind = AS_PT2_LIST, .items = node->args, .count = node->arg_count}};
  node->arg_count = AS_COUNT(args);
  node->args = as_arena_copy(&p->arena, args, AS_COUNT(args), sizeof *args);
}

// The arguments of such a node have no names.
static bool read_transform_mark(AsPt2Scope *scope, AsPt2Node node, const AsJson *inputs,
                                const AsJson *outputs) {
  as_pt2_fix_sizes(scope->p, "it uses vmap");
  node.arg_count = inputs->count;
  node.args = AS_NEW(&scope->p->arena, AsPt2Arg, inputs->count);
  for (int i = 0; i < inputs->count; i++)
    if (!as_pt2_scope_read(scope, as_json_get(&inputs->items[i], "arg"), &node.args[i]))
      return false;
  return read_results(scope, outputs, &node) && as_pt2_vmap_mark(scope->p, &node);
}

// Older archives name a node only through its results.
static const char *node_name(AsPt2Program *p, const AsJson *json, int index) {
  const AsJson *name = as_json_get(json, "name"), *outputs = as_json_get(json, "outputs");
  if (!as_json_is(name, AS_JSON_STRING) && as_json_is(outputs, AS_JSON_ARRAY) && outputs->count)
    name = as_json_get(as_json_get(outputs->items, "as_tensor"), "name");
  return as_json_is(name, AS_JSON_STRING) ? name->string : as_arena_format(&p->arena, "#%d", index);
}

static bool read_node(AsPt2Scope *scope, const AsJson *json, int index) {
  AsPt2Program *p = scope->p;
  const char *name = node_name(p, json, index);
  as_pt2_set_subject(p, "node", name);
  const char *target = as_pt2_string_field(p, json, "target");
  const AsJson *inputs = as_pt2_field(p, json, "inputs", AS_JSON_ARRAY);
  const AsJson *outputs = as_pt2_field(p, json, "outputs", AS_JSON_ARRAY);
  if (!target || !inputs || !outputs)
    return false;
  AsPt2Origin origin = as_pt2_read_origin(p, name, as_json_get(json, "metadata"));
  const char *higher_order = after(target, "torch.ops.higher_order.");
  if (higher_order)
    return as_pt2_read_higher_order(scope, higher_order, origin, inputs, outputs);
  const char *mark = after(target, AS_PT2_TRANSFORM);
  if (mark)
    return read_transform_mark(scope, (AsPt2Node){mark, origin}, inputs, outputs);
  if (after(target, "torch.ops.aten._assert_scalar.") && inputs->count > 0)
    as_pt2_scope_assert(scope, as_json_get(inputs->items, "arg"));
  if (is_check(target) || gives_known_scalars(scope, target, outputs))
    return true;

  if (p->nodes.count >= AS_MAX_OPS)
    return as_pt2_error(p, "the graph is over the limit of %d ops", AS_MAX_OPS);
  AsPt2Node *node = AS_NEW(&p->arena, AsPt2Node, 1);
  bool is_python = !after(target, "torch.ops.") && outputs->count == 1 &&
                   as_pt2_scope_is_dynamic(scope, outputs->items);
  node->op = is_python ? AS_PT2_NUMBER_OP : op_name(p, target);
  node->origin = origin;
  if (!node->op || !read_args(scope, inputs, node) || !read_results(scope, outputs, node))
    return false;
  if (is_python)
    call_by_name(p, node, target);
  if (node->arg_count > 0 && as_pt2_is_tensor(node->args))
    node->traced_self = node->args[0].tensor;
  return as_pt2_vmap_append(p, node);
}

bool as_pt2_read_nodes(AsPt2Scope *scope, const AsJson *graph) {
  const AsJson *nodes = as_pt2_field(scope->p, graph, "nodes", AS_JSON_ARRAY);
  for (int i = 0; nodes && i < nodes->count; i++)
    if (!read_node(scope, &nodes->items[i], i))
      return false;
  return nodes != NULL;
}

bool as_pt2_read_graph(AsPt2Program *p) {
  as_pt2_set_subject(p, "entry", "models/model.json");
  const AsJson *module = as_pt2_field(p, p->model, "graph_module", AS_JSON_OBJECT);
  const AsJson *graph = as_pt2_field(p, module, "graph", AS_JSON_OBJECT);
  const AsJson *inputs = as_pt2_field(p, graph, "inputs", AS_JSON_ARRAY);
  const AsJson *outputs = as_pt2_field(p, graph, "outputs", AS_JSON_ARRAY);
  AsPt2Scope scope;
  if (!inputs || !outputs || !as_pt2_field(p, graph, "nodes", AS_JSON_ARRAY) ||
      !as_pt2_scope_open(&scope, p, graph))
    return false;

  p->graph_input_count = inputs->count;
  p->graph_inputs = AS_NEW(&p->arena, AsPt2Arg, inputs->count);
  as_pt2_set_subject(p, "the graph's", "inputs");
  for (int i = 0; i < inputs->count; i++)
    if (!as_pt2_scope_define(&scope, &inputs->items[i], &p->graph_inputs[i]))
      return false;

  if (!as_pt2_read_nodes(&scope, graph))
    return false;

  p->graph_output_count = outputs->count;
  p->graph_outputs = AS_NEW(&p->arena, AsPt2Arg, outputs->count);
  as_pt2_set_subject(p, "the graph's", "outputs");
  for (int i = 0; i < outputs->count; i++)
    if (!as_pt2_scope_read(&scope, &outputs->items[i], &p->graph_outputs[i]))
      return false;
  return as_pt2_vmap_check(p);
}
