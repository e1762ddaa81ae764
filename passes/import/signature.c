// Gives the graph's inputs and outputs their roles and names. The signature has one entry for each,
// in the graph's order. What is not a tensor is left out, so each argument and result records the
// position it came from.

#include "passes/import/program.h"

#include <string.h>

enum { NOTES_VERSION = 1 };

typedef struct {
  const char *tag, *role;
  const char *name_key; // the member that names an argument, if any
} Spec;

static const Spec input_specs[] = {
    {"parameter", "parameter", "parameter_name"},
    {"buffer", "buffer", "buffer_name"},
    {"tensor_constant", "constant", "tensor_constant_name"},
    {"user_input", "input"},
    {"constant_input", "input"},
    {NULL},
};

static const Spec output_specs[] = {
    {"user_output", "output"},
    {"loss_output", "loss"},
    {"gradient_to_parameter", "gradient", "parameter_name"},
    {"gradient_to_user_input", "gradient", "user_input_name"},
    {"buffer_mutation", "update", "buffer_name"},
    {"parameter_mutation", "update", "parameter_name"},
    {"user_input_mutation", "update", "user_input_name"},
    {NULL},
};

typedef struct {
  AsPt2Program *p;
  AsMap state_names, input_names; // -> the argument's index before tying
  const int *tied_index;
  int *gradient_of, *update_of; // per argument: 1 + the index of that result, or 0
} Signature;

static const Spec *find_spec(AsPt2Program *p, const Spec *specs, const AsJson *entry) {
  for (const Spec *spec = specs; entry && spec->tag; spec++)
    if (strcmp(spec->tag, entry->key) == 0)
      return spec;
  if (entry && strcmp(entry->key, "token") == 0)
    as_pt2_report(p, NULL, "ops with side effects, which take tokens, are not supported");
  else if (entry)
    as_pt2_report(p, NULL, "entries of the kind '%s' are not supported", entry->key);
  return NULL;
}

// Returns the name of the tensor that an entry is about, checked against the graph's.
static const char *tensor_name(AsPt2Program *p, const AsJson *entry, const AsJson *in_graph) {
  const AsJson *arg = as_pt2_field(p, entry, "arg", AS_JSON_OBJECT);
  const AsJson *wrapped = as_json_get(arg, "as_tensor");
  const char *name = as_pt2_string_field(p, wrapped ? wrapped : arg, "name");
  const char *expected = as_pt2_string_field(p, as_json_get(in_graph, "as_tensor"), "name");
  if (!name || !expected)
    return NULL;
  if (strcmp(name, expected) == 0)
    return name;
  as_pt2_report(p, NULL, "it lists '%s' where the graph has '%s'", name, expected);
  return NULL;
}

static bool is_tensor_list(const AsPt2Arg *arg) {
  for (int i = 0; arg->kind == AS_PT2_LIST && i < arg->count; i++)
    if (arg->items[i].kind == AS_PT2_TENSOR || is_tensor_list(&arg->items[i]))
      return true;
  return false;
}

static bool read_inputs(Signature *s, const AsJson *specs, const AsJson *in_graph) {
  AsPt2Program *p = s->p;
  int user_inputs = 0;
  for (int i = 0; i < specs->count; i++) {
    const AsJson *entry = as_pt2_variant(p, &specs->items[i]);
    const Spec *spec = find_spec(p, input_specs, entry);
    if (!spec)
      return false;
    const AsPt2Arg *value = &p->graph_inputs[i];
    AsPt2Input input = {.role = spec->role, .input_index = spec->name_key ? -1 : user_inputs++};
    if (value->kind != AS_PT2_TENSOR) {
      if (spec->name_key || is_tensor_list(value))
        return as_pt2_error(p, "input %d should be one tensor", i);
      continue;
    }
    input.tensor = value->tensor;
    input.name = tensor_name(p, entry, &in_graph->items[i]);
    if (input.name && spec->name_key)
      input.name = as_pt2_string_field(p, entry, spec->name_key);
    if (!input.name)
      return false;
    bool added;
    as_map_insert(spec->name_key ? &s->state_names : &s->input_names, &p->arena, input.name,
                  strlen(input.name), &added)
        ->integer = p->inputs.count;
    if (!added)
      return as_pt2_error(p, "two inputs are named '%s'", input.name);
    *AS_PUSH(&p->arena, &p->inputs) = input;
  }
  return true;
}

// Both names of a tied parameter may have a gradient, each from the uses under that name.
static void add_gradient(AsPt2Program *p, AsPt2Output *sum, const AsPt2Output *part) {
  AsPt2Origin origin = {.name = p->inputs.items[sum->of].name, .backward = true};
  AsPt2Arg args[] = {as_pt2_tensor_arg("self", sum->tensor),
                     as_pt2_tensor_arg("other", part->tensor)};
  sum->tensor = as_pt2_append(p, "aten.add.Tensor", origin, sum->tensor, args, AS_COUNT(args));
  *AS_PUSH(&p->arena, &sum->summed) = part->output_index;
}

// Adds a result that is the gradient or the update of the argument `name`.
static bool add_result_of(Signature *s, AsPt2Output output, const AsMap *names, const char *name) {
  AsPt2Program *p = s->p;
  const AsMapEntry *entry = as_map_find(names, name, strlen(name));
  if (!entry)
    return as_pt2_error(p, "output %d is the %s of '%s', which is no input", output.output_index,
                        output.role, name);
  output.of = s->tied_index[entry->integer];
  const AsPt2Input *input = &p->inputs.items[output.of];
  if (!as_pt2_same_shape(output.tensor, input->tensor))
    return as_pt2_error(p, "the %s of '%s' has another shape than it", output.role, name);
  bool is_gradient = strcmp(output.role, "gradient") == 0;
  int *earlier = is_gradient ? &s->gradient_of[output.of] : &s->update_of[output.of];
  if (!*earlier) {
    *AS_PUSH(&p->arena, &p->outputs) = output;
    *earlier = p->outputs.count;
    return true;
  }
  AsPt2Output *sum = &p->outputs.items[*earlier - 1];
  if (!is_gradient || sum->summed.count >= input->tied_names.count ||
      sum->tensor->dtype != output.tensor->dtype)
    return as_pt2_error(p, "'%s' has more than one %s", name, output.role);
  add_gradient(p, sum, &output);
  return true;
}

static bool read_outputs(Signature *s, const AsJson *specs, const AsJson *in_graph) {
  AsPt2Program *p = s->p;
  s->gradient_of = AS_NEW(&p->arena, int, p->inputs.count);
  s->update_of = AS_NEW(&p->arena, int, p->inputs.count);
  for (int i = 0; i < specs->count; i++) {
    const AsJson *entry = as_pt2_variant(p, &specs->items[i]);
    const Spec *spec = find_spec(p, output_specs, entry);
    const AsPt2Arg *value = &p->graph_outputs[i];
    if (!spec)
      return false;
    if (is_tensor_list(value))
      return as_pt2_error(p, "output %d should be one tensor", i);
    if (value->kind != AS_PT2_TENSOR)
      continue;
    AsPt2Output output = {.role = spec->role, .tensor = value->tensor, .of = -1, .output_index = i};
    if (!as_json_get(&in_graph->items[i], "as_tensor"))
      output.tensor = as_pt2_append_number(p, value->tensor, (AsPt2Origin){.name = "output"});
    else if (!tensor_name(p, entry, &in_graph->items[i]))
      return false;
    if (output.tensor->tied_to)
      output.tensor = output.tensor->tied_to;
    if (!spec->name_key) {
      *AS_PUSH(&p->arena, &p->outputs) = output;
      continue;
    }
    const char *name = as_pt2_string_field(p, entry, spec->name_key);
    bool of_input = strcmp(spec->name_key, "user_input_name") == 0;
    if (!name || !add_result_of(s, output, of_input ? &s->input_names : &s->state_names, name))
      return false;
  }
  return true;
}

// Custom metadata is JSON within a string.
static const AsJson *read_notes(AsPt2Program *p, const AsJson *module) {
  const AsJson *custom = as_json_get(as_json_get(module, "metadata"), "custom");
  if (!as_json_is(custom, AS_JSON_STRING))
    return NULL;
  const char *error;
  char *text = as_arena_string(&p->arena, custom->string, custom->count);
  return as_json_get(as_json_parse(&p->arena, text, custom->count, &error), "autoshard");
}

static bool check_notes_version(AsPt2Program *p) {
  const AsJson *version = as_json_get(p->notes, "version");
  return !version || (version->type == AS_JSON_INTEGER && version->integer == NOTES_VERSION) ||
         as_pt2_refuse(p, "upgrade autoshard, or trace the model again",
                       "the tracer's notes are not of version %d", NOTES_VERSION);
}

// `note` is an input's name, with the index of the output whose gradient that input is.
static bool link_tangent(Signature *s, const AsJson *note) {
  AsPt2Program *p = s->p;
  const AsMapEntry *entry = as_map_find(&s->input_names, note->key, strlen(note->key));
  for (int i = 0; entry && note->type == AS_JSON_INTEGER && i < p->outputs.count; i++) {
    AsPt2Output *output = &p->outputs.items[i];
    int of = s->tied_index[entry->integer];
    if (output->output_index == note->integer && output->of < 0 &&
        as_pt2_same_shape(output->tensor, p->inputs.items[of].tensor)) {
      output->of = of;
      p->inputs.items[of].role = "tangent";
      return true;
    }
  }
  return as_pt2_error(p, "the tangent '%s' is not an input with the shape of its output",
                      note->key);
}

// The archive lists updates first, but out0 should name the first thing that the model returns.
static void move_updates_last(AsPt2Program *p) {
  int count = p->outputs.count, next = 0;
  const AsPt2Output *old = as_arena_copy(&p->arena, p->outputs.items, count, sizeof *old);
  for (int updates = 0; updates < 2; updates++)
    for (int i = 0; i < count; i++)
      if ((strcmp(old[i].role, "update") == 0) == updates)
        p->outputs.items[next++] = old[i];
}

static bool read_tangents(Signature *s) {
  if (!as_json_get(s->p->notes, "tangents"))
    return true;
  const AsJson *tangents = as_pt2_field(s->p, s->p->notes, "tangents", AS_JSON_OBJECT);
  for (int i = 0; tangents && i < tangents->count; i++)
    if (!link_tangent(s, &tangents->items[i]))
      return false;
  move_updates_last(s->p);
  return tangents != NULL;
}

bool as_pt2_read_signature(AsPt2Program *p) {
  as_pt2_set_subject(p, "the graph's", "signature");
  const AsJson *module = as_json_get(p->model, "graph_module");
  const AsJson *graph = as_json_get(module, "graph");
  const AsJson *signature = as_pt2_field(p, module, "signature", AS_JSON_OBJECT);
  const AsJson *inputs = as_pt2_field(p, signature, "input_specs", AS_JSON_ARRAY);
  const AsJson *outputs = as_pt2_field(p, signature, "output_specs", AS_JSON_ARRAY);
  if (!inputs || !outputs)
    return false;
  if (inputs->count != p->graph_input_count || outputs->count != p->graph_output_count)
    return as_pt2_error(p, "it has %d inputs and %d outputs, but the graph has %d and %d",
                        inputs->count, outputs->count, p->graph_input_count, p->graph_output_count);
  p->notes = read_notes(p, module);
  if (!check_notes_version(p))
    return false;
  Signature s = {.p = p};
  if (!read_inputs(&s, inputs, as_json_get(graph, "inputs")))
    return false;
  s.tied_index = as_pt2_tie_inputs(p);
  return !p->failed && read_outputs(&s, outputs, as_json_get(graph, "outputs")) &&
         read_tangents(&s);
}
