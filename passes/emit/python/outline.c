// Moves runs of statements into functions: first the blocks, and then the layers, which call them.
// Runs that differ only in their variables share a function, so a repeated layer is written once,
// and a repeated block compiled once. The order of the statements does not change.
//
// A layer is the innermost numbered module, such as "layers.5", that has enough ops.
// Collectives belong to no module, and join the layer that is running when they are reached.

#include "passes/emit/python/source.h"

#include <string.h>

enum { SMALLEST_LAYER = 16, SMALLEST_BLOCK = 2, SMALLEST_BUNDLE = 3 };

// Beside a group, the user of a variable may be one of these.
enum { NO_USER = -1, MANY_USERS = -2 };

// Statements that become one call, or one statement that stays.
typedef struct {
  int first, end;
  bool is_call;
  const char *layer; // that it lies in, or ""
  AsPyVariables inputs, outputs;
  AsPyVariables bundle; // the outputs that one later call takes, as a list
  int bundle_variable;
} Group;

typedef struct {
  AsPySource *source;
  AsArena *arena;
  AsMap layer_sizes, layers, functions_by_key, stems;
  const char **layer_of; // by statement; equal paths are one pointer
  bool *starts_block;    // by statement
  AS_LIST(Group) groups;
  int *producers, *users;     // by variable: groups
  int *bundlers;              // by variable: the group whose bundle it is in, or AS_NONE
  int mark, *marks, *numbers; // by variable
} Outliner;

static void measure_layers(Outliner *o) {
  const AsPyStatements *statements = &o->source->statements;
  for (int i = 0; i < statements->count; i++) {
    const char *path = statements->items[i].module;
    for (size_t end = path ? as_py_layer_length(path, strlen(path)) : 0; end;
         end = as_py_layer_length(path, end - 1))
      as_map_insert(&o->layer_sizes, o->arena, path, end, NULL)->integer +=
          statements->items[i].computations;
  }
}

// Returns "" outside any layer.
static const char *find_layer(Outliner *o, const char *path) {
  size_t end = as_py_layer_length(path, strlen(path));
  while (end && as_map_find(&o->layer_sizes, path, end)->integer < SMALLEST_LAYER)
    end = as_py_layer_length(path, end - 1);
  return as_map_insert(&o->layers, o->arena, path, end, NULL)->key;
}

static bool is_within(const char *path, const char *outer) {
  size_t length = strlen(outer);
  return !length || (strncmp(path, outer, length) == 0 && (!path[length] || path[length] == '.'));
}

// Whether a pass, a loop or an action starts or ends just before this statement.
static bool is_boundary(const AsPySource *source, int index) {
  const AsPyStatement *statement = &source->statements.items[index];
  return !index || index == source->backward_start || statement->once != statement[-1].once ||
         !as_loop_same(statement->loop, statement[-1].loop);
}

// A statement of no module, or of one around the layer, stays with the layer before it, unless that
// is the last of its run of layers.
static void assign_layers(Outliner *o) {
  const AsPyStatements *statements = &o->source->statements;
  const char *none = find_layer(o, ""), *current = none;
  o->layer_of = AS_NEW(o->arena, const char *, statements->count);
  for (int i = 0, last = AS_NONE; i < statements->count; i++) {
    const char *path = statements->items[i].module, *layer = path ? find_layer(o, path) : none;
    o->layer_of[i] = layer;
    if (is_boundary(o->source, i))
      current = none;
    if (layer == none && (!path || is_within(current, path)))
      continue;
    while (layer != none && current != none && ++last < i)
      o->layer_of[last] = current;
    current = layer;
    last = i;
  }
}

static void add_groups(Outliner *o, int first, int end, bool is_call) {
  for (int i = first; i < end; i = is_call ? end : i + 1)
    *AS_PUSH(o->arena, &o->groups) = (Group){i, is_call ? end : i + 1, is_call, o->layer_of[i]};
}

// The caller of `forward` and `backward` may gather each parameter as it is used, and reduce each
// gradient as it is made. So outside a layer, a block has one weight matrix, and one gradient.
static void find_cuts(Outliner *o) {
  const AsPySource *source = o->source;
  const AsProgram *program = &source->rank.program;
  bool *is_gradient = AS_NEW(o->arena, bool, source->variables.count);
  for (int i = 0; i < program->result_count; i++)
    is_gradient[program->results[i].value] |= program->results[i].role == AS_GRADIENT;
  o->starts_block = AS_NEW(o->arena, bool, source->statements.count + 1);
  bool is_cut = as_program_is_cut(program);
  for (int s = 0; is_cut && s < source->statements.count; s++) {
    const AsPyStatement *statement = &source->statements.items[s];
    for (int i = 0; !*o->layer_of[s] && i < statement->uses.count; i++) {
      int used = statement->uses.items[i];
      o->starts_block[s] |= used < program->argument_count && program->values[used].rank > 1 &&
                            program->arguments[used].role == AS_PARAMETER;
    }
    for (int i = 0; !*o->layer_of[s] && i < statement->definitions.count; i++)
      o->starts_block[s + 1] |= is_gradient[statement->definitions.items[i]];
  }
}

static void find_groups(Outliner *o, bool of_blocks) {
  const AsPyStatement *all = o->source->statements.items;
  o->groups.count = 0;
  for (int first = 0, end, count = o->source->statements.count; first < count; first = end) {
    int computations = all[first].computations;
    for (end = first + 1;
         end < count && !is_boundary(o->source, end) && o->layer_of[end] == o->layer_of[first] &&
         (!of_blocks || (all[end].is_pure == all[first].is_pure && !o->starts_block[end]));
         end++)
      computations += all[end].computations;
    add_groups(o, first, end,
               of_blocks ? all[first].is_pure && computations >= SMALLEST_BLOCK
                         : *o->layer_of[first] && (end - first > 1 || all[first].callee));
  }
}

static int *new_table(const Outliner *o, int fill) {
  int count = o->source->variables.count, *table = AS_NEW(o->arena, int, count);
  for (int i = 0; i < count; i++)
    table[i] = fill;
  return table;
}

// Finds the group that makes each variable, and the other group that uses it.
static void find_users(Outliner *o) {
  const AsPySource *source = o->source;
  o->producers = new_table(o, AS_NONE);
  o->users = new_table(o, NO_USER);
  o->bundlers = new_table(o, AS_NONE);
  for (int g = 0; g < o->groups.count; g++)
    for (int s = o->groups.items[g].first; s < o->groups.items[g].end; s++) {
      const AsPyStatement *statement = &source->statements.items[s];
      for (int i = 0; i < statement->uses.count; i++) {
        int variable = statement->uses.items[i], *user = &o->users[variable];
        if (o->producers[variable] != g)
          *user = *user == NO_USER || *user == g ? g : MANY_USERS;
      }
      for (int i = 0; i < statement->definitions.count; i++) {
        int variable = statement->definitions.items[i];
        o->producers[variable] = g;
        if (source->variables.items[variable].is_carried)
          o->users[variable] = MANY_USERS;
      }
    }
  for (int i = 0; i < source->rank.program.result_count; i++)
    o->users[source->rank.program.results[i].value] = MANY_USERS;
}

// Tells whether this is the first sight of a variable since `mark` last changed.
static bool meet(Outliner *o, int variable) {
  bool is_new = o->marks[variable] != o->mark;
  o->marks[variable] = o->mark;
  return is_new;
}

static void list_inputs_and_outputs(Outliner *o, Group *group) {
  o->mark++;
  for (int s = group->first; s < group->end; s++) {
    const AsPyStatement *statement = &o->source->statements.items[s];
    for (int i = 0; i < statement->uses.count; i++)
      if (meet(o, statement->uses.items[i]))
        *AS_PUSH(o->arena, &group->inputs) = statement->uses.items[i];
    for (int i = 0; i < statement->definitions.count; i++)
      meet(o, statement->definitions.items[i]);
  }
  o->mark++;
  for (int s = group->first; s < group->end; s++) {
    const AsPyVariables *definitions = &o->source->statements.items[s].definitions;
    for (int i = 0; i < definitions->count; i++)
      if (o->users[definitions->items[i]] != NO_USER && meet(o, definitions->items[i]))
        *AS_PUSH(o->arena, &group->outputs) = definitions->items[i];
  }
}

static bool is_backward(const Outliner *o, const Group *group) {
  for (int s = group->first; s < group->end; s++)
    if (o->source->statements.items[s].backward)
      return true;
  return false;
}

// Most of a layer's outputs are for its backward pass alone. They travel there as one list.
static void find_bundle(Outliner *o, int index, int *counts) {
  Group *group = &o->groups.items[index];
  int best = AS_NONE, most = SMALLEST_BUNDLE - 1, kept = 0;
  for (int i = 0; i < group->outputs.count; i++) {
    int user = o->users[group->outputs.items[i]];
    if (user >= 0 && o->groups.items[user].is_call && ++counts[user] > most)
      most = counts[best = user];
  }
  for (int i = 0; i < group->outputs.count; i++) {
    int variable = group->outputs.items[i], user = o->users[variable];
    if (user >= 0)
      counts[user] = 0;
    if (user >= 0 && user == best) {
      *AS_PUSH(o->arena, &group->bundle) = variable;
      o->bundlers[variable] = index;
    } else {
      group->outputs.items[kept++] = variable;
    }
  }
  group->outputs.count = kept;
  if (best == AS_NONE)
    return;
  AsPyVariable list = as_py_name_after(group->layer, "saved", o->arena);
  list.bundle_size = group->bundle.count;
  group->bundle_variable = o->source->variables.count;
  *AS_PUSH(o->arena, &o->source->variables) = list;
}

static void append(AsPyVariables *list, const AsPyVariables *more, AsArena *arena) {
  for (int i = 0; i < more->count; i++)
    *AS_PUSH(arena, list) = more->items[i];
}

// Bundles come last. The call names them, and the function their members.
static void list_variables(Outliner *o, Group *group, AsPyStatement *call, AsPyFunction *function) {
  for (int i = 0; i < group->inputs.count; i++)
    if (o->bundlers[group->inputs.items[i]] == AS_NONE)
      *AS_PUSH(o->arena, &call->uses) = group->inputs.items[i];
  append(&function->inputs, &call->uses, o->arena);
  for (int i = 0; i < group->inputs.count; i++) {
    int variable = group->inputs.items[i], bundler = o->bundlers[variable];
    if (bundler != AS_NONE && o->groups.items[bundler].bundle.items[0] == variable) {
      *AS_PUSH(o->arena, &call->uses) = o->groups.items[bundler].bundle_variable;
      append(&function->inputs, &o->groups.items[bundler].bundle, o->arena);
    }
  }
  append(&call->definitions, &group->outputs, o->arena);
  if (group->bundle.count)
    *AS_PUSH(o->arena, &call->definitions) = group->bundle_variable;
  append(&function->outputs, &group->outputs, o->arena);
  append(&function->outputs, &group->bundle, o->arena);
}

// Variables are numbered as they appear.
static void write_key(Outliner *o, AsText *key, const AsPyVariables *variables, int *count) {
  for (int i = 0; i < variables->count; i++) {
    int variable = variables->items[i];
    if (meet(o, variable))
      o->numbers[variable] = (*count)++;
    as_text_print(key, "%d%s,", o->numbers[variable],
                  o->source->variables.items[variable].is_kept ? "k" : "");
  }
  as_text_put(key, "\n");
}

// A block is named after the innermost module that holds all of it, or else after its first.
static const char *name_function(Outliner *o, const AsPyFunction *function, bool backward) {
  const char *first = NULL, *path = NULL;
  for (int s = 0; function->is_block && s < function->body.count; s++) {
    const char *module = function->body.items[s].module;
    if (!module || !is_within(module, function->layer) || strcmp(module, function->layer) == 0)
      continue;
    if (!first)
      first = path = module;
    while (!is_within(module, path))
      path = as_arena_string(o->arena, path, strrchr(path, '.') ? strrchr(path, '.') - path : 0);
  }
  if (path && strcmp(path, function->layer) == 0)
    path = first;
  const char *word = as_arena_format(o->arena, "%s_%s", function->is_block ? "block" : "layer",
                                     backward ? "backward" : "forward");
  const char *stem = as_py_name_after(path, word, o->arena).stem;
  AsMapEntry *entry = as_map_insert(&o->stems, o->arena, stem, strlen(stem), NULL);
  return as_arena_format(o->arena, "%s_%d", stem, (int)++entry->integer);
}

static const AsPyFunction *share_function(Outliner *o, const AsPyFunction *function,
                                          bool backward) {
  AsText key = {0};
  int count = 0;
  o->mark++;
  write_key(o, &key, &function->inputs, &count);
  for (int s = 0; s < function->body.count; s++) {
    const AsPyStatement *statement = &function->body.items[s];
    as_text_put(&key, statement->callee ? statement->callee->name : statement->text);
    write_key(o, &key, &statement->uses, &count);
    write_key(o, &key, &statement->definitions, &count);
  }
  write_key(o, &key, &function->outputs, &count);
  AsMapEntry *entry = as_map_insert(&o->functions_by_key, o->arena, key.data, key.length, NULL);
  as_text_release(&key);
  AsPyFunction *shared = entry->pointer;
  if (!shared) {
    entry->pointer = shared = as_arena_copy(o->arena, function, 1, sizeof *function);
    shared->name = name_function(o, function, backward);
    *AS_PUSH(o->arena, &o->source->functions) = shared;
  }
  shared->calls++;
  return shared;
}

static AsPyStatement make_call(Outliner *o, Group *group, bool is_block) {
  AsPyStatement *first = &o->source->statements.items[group->first];
  int count = group->end - group->first;
  AsPyStatement call = {.module = is_block ? NULL : group->layer,
                        .backward = is_backward(o, group),
                        .loop = first->loop};
  AsPyFunction function = {.is_block = is_block, .layer = group->layer, .body = {first, count}};
  list_variables(o, group, &call, &function);
  call.callee = share_function(o, &function, call.backward);
  return call;
}

static void outline(Outliner *o, bool of_blocks) {
  AsPySource *source = o->source;
  find_groups(o, of_blocks);
  find_users(o);
  int *counts = AS_NEW(o->arena, int, o->groups.count), backward_start = 0;
  for (int g = 0; g < o->groups.count; g++) {
    if (o->groups.items[g].is_call)
      list_inputs_and_outputs(o, &o->groups.items[g]);
    if (o->groups.items[g].is_call && !of_blocks && !is_backward(o, &o->groups.items[g]))
      find_bundle(o, g, counts);
  }
  AsPyStatements outlined = {0};
  for (int g = 0; g < o->groups.count; g++) {
    Group *group = &o->groups.items[g];
    AsPyStatement statement =
        group->is_call ? make_call(o, group, of_blocks) : source->statements.items[group->first];
    *AS_PUSH(o->arena, &outlined) = statement;
    o->layer_of[g] = group->layer;
    backward_start += group->first < source->backward_start;
  }
  source->statements = outlined;
  source->backward_start = backward_start;
}

void as_py_outline(AsPySource *source) {
  Outliner o = {source, source->arena};
  o.marks = new_table(&o, 0);
  o.numbers = new_table(&o, 0);
  measure_layers(&o);
  assign_layers(&o);
  find_cuts(&o);
  outline(&o, true);
  outline(&o, false);
}
