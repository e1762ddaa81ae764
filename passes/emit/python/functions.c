// Prints the program's functions. A program that takes tangents is two, `forward` and `backward`,
// and `program` calls both. A loop over microbatches is a `for` statement.
//
// A variable is deleted after its last use. Where that is a call, the caller puts the inputs in a
// list and deletes it first, and the callee empties the list. So a tensor is freed at the same op
// as if there were no calls.

#include "passes/emit/python/printer.h"

#include <ctype.h>
#include <string.h>

enum { LINE_WIDTH = 120 };

static void reserve_words(AsPyPrinter *p, const char *text) {
  for (const char *c = text; *c; c++) {
    const char *start = c;
    while (isalnum((unsigned char)*c) || *c == '_')
      c++;
    // An attribute or a keyword argument cannot be hidden.
    if (c > start && (start == text || start[-1] != '.') && *c != '=')
      as_map_insert(&p->reserved, p->arena, start, (size_t)(c - start), NULL);
    if (!*c)
      break;
  }
}

static void reserve_names(AsPyPrinter *p) {
  reserve_words(p, "False None True and as assert async await break class continue def del elif "
                   "else except finally for from global if import in is lambda nonlocal not or "
                   "pass raise return try while with yield mesh saved inputs outputs gradients "
                   "forward backward range take draw_seed call_seed pipeline Pipeline stages "
                   "Stages PIPELINE RESULTS " AS_PYTHON_TRIP);
  for (int f = 0; f <= p->source->functions.count; f++) {
    const AsPyFunction *function =
        f < p->source->functions.count ? p->source->functions.items[f] : NULL;
    const AsPyStatements *body = function ? &function->body : &p->source->statements;
    for (const AsPyStatement *s = body->items; s < body->items + body->count; s++)
      reserve_words(p, s->callee ? s->callee->name : s->text);
  }
}

static AsPyLocal *find_local(AsPyPrinter *p, int variable) {
  AsPyLocal *local = &p->locals[variable];
  if (local->function != p->function)
    *local = (AsPyLocal){p->function, .last_use = AS_NONE};
  return local;
}

const char *as_py_name(AsPyPrinter *p, int index) {
  const AsPyVariable *variable = &p->source->variables.items[index];
  if (index == p->source->trip || index == p->source->seed || index == p->source->pipeline)
    return variable->stem;
  AsPyLocal *local = find_local(p, index);
  if (local->name)
    return local->name;
  const char *stem = as_arena_format(p->arena, "%s%s%s", variable->is_pending ? "pending_" : "",
                                     p->callee ? "" : variable->layer, variable->stem);
  bool is_new = false;
  for (local->name = stem;;) {
    size_t length = strlen(local->name);
    if (!as_map_find(&p->reserved, local->name, length))
      as_map_insert(&p->names, p->arena, local->name, length, &is_new);
    if (is_new)
      return local->name;
    int64_t clashes = ++as_map_insert(&p->names, p->arena, stem, strlen(stem), NULL)->integer;
    local->name = as_arena_format(p->arena, "%s_%d", stem, (int)clashes + 1);
  }
}

static void start_line(AsPyPrinter *p) {
  as_text_print(p->text, "%*s", p->indent, "");
}

static size_t find_column(const AsText *text) {
  size_t column = 0;
  while (column < text->length && text->data[text->length - column - 1] != '\n')
    column++;
  return column;
}

void as_py_write_list(AsPyPrinter *p, const char *open, const AsPyVariables *list, bool spreads,
                      const char *close) {
  as_text_put(p->text, open);
  for (int i = 0; i < list->count; i++) {
    const char *name = as_py_name(p, list->items[i]);
    if (i && find_column(p->text) + strlen(name) + strlen(", *,") > LINE_WIDTH)
      as_text_print(p->text, ",\n%*s", p->indent + AS_PY_INDENT, "");
    else if (i)
      as_text_put(p->text, ", ");
    bool is_spread = spreads && p->source->variables.items[list->items[i]].bundle_size;
    as_text_print(p->text, "%s%s", is_spread ? "*" : "", name);
  }
  as_text_put(p->text, close);
}

void as_py_collect_dead(AsPyPrinter *p, const AsPyVariables *variables, int statement, int loop,
                        AsPyVariables *dead) {
  for (int i = 0; i < variables->count; i++) {
    AsPyLocal *local = find_local(p, variables->items[i]);
    if (local->last_use == statement && (!loop || local->loop == loop)) {
      local->last_use = AS_NONE;
      *AS_PUSH(p->arena, dead) = variables->items[i];
    }
  }
}

void as_py_write_deletion(AsPyPrinter *p, const AsPyVariables *dead) {
  size_t width = (size_t)p->indent + strlen("del ");
  for (int i = 0; i < dead->count; i++)
    width += strlen(as_py_name(p, dead->items[i])) + strlen(", *,");
  if (!dead->count)
    return;
  start_line(p);
  as_py_write_list(p, width > LINE_WIDTH ? "del (" : "del ", dead, false,
                   width > LINE_WIDTH ? ")" : "");
  as_text_put(p->text, "\n");
}

// Within a layer, paths start from the layer.
static void write_heading(AsPyPrinter *p, const AsPyStatement *statement) {
  const char *path = statement->module, *layer = p->callee ? p->callee->layer : "";
  if (!path || (p->heading && strcmp(path, p->heading->module) == 0 &&
                statement->backward == p->heading->backward))
    return;
  p->heading = statement;
  size_t length = strlen(layer);
  bool is_inside = strncmp(path, layer, length) == 0 && (!length || path[length] == '.');
  path = !is_inside ? "" : length ? path + length + 1 : path;
  as_text_print(p->text, "%*s# %s ", p->indent, "", statement->backward ? "backward" : "forward");
  if (*path)
    as_text_quote(p->text, path, strlen(path));
  as_text_put(p->text, *path ? "\n" : length ? "of the layer\n" : "of the model\n");
}

static void write_call(AsPyPrinter *p, const AsPyStatement *call, const AsPyVariables *dead) {
  if (dead->count) {
    as_py_write_list(p, "inputs = [", &call->uses, true, "]\n");
    as_py_write_deletion(p, dead);
    start_line(p);
  }
  as_py_write_list(p, "[", &call->definitions, true, "] = ");
  as_text_print(p->text, "%s(mesh, ", call->callee->name);
  if (dead->count)
    as_text_put(p->text, "inputs)");
  else
    as_py_write_list(p, "[", &call->uses, true, "])");
}

static void write_text(AsPyPrinter *p, const AsPyStatement *statement) {
  const int *use = statement->uses.items, *definition = statement->definitions.items;
  for (const char *c = statement->text; *c; c++) {
    if (*c == AS_PY_USE || *c == AS_PY_DEFINITION)
      as_text_put(p->text, as_py_name(p, *c == AS_PY_USE ? *use++ : *definition++));
    else
      as_text_append(p->text, c, 1);
    if (*c == '\n')
      start_line(p);
  }
}

void as_py_write_statement(AsPyPrinter *p, const AsPyStatements *body, int index, int loop) {
  const AsPyStatement *statement = &body->items[index];
  AsPyVariables dead = {0};
  as_py_collect_dead(p, &statement->uses, index, loop, &dead);
  write_heading(p, statement);
  start_line(p);
  if (statement->callee) {
    write_call(p, statement, &dead);
    dead.count = 0;
  } else {
    write_text(p, statement);
  }
  as_text_put(p->text, "\n");
  as_py_collect_dead(p, &statement->definitions, index, loop, &dead);
  if (loop || index + 1 < body->count)
    as_py_write_deletion(p, &dead);
}

static void write_loop(AsPyPrinter *p, const AsPyStatements *body, int first, int end) {
  for (int s = first; s < end; s++)
    for (int i = 0; body->items[s].callee && i < body->items[s].definitions.count; i++)
      if (p->source->variables.items[body->items[s].definitions.items[i]].is_carried)
        as_text_print(p->text, "%*s%s = None\n", p->indent, "",
                      as_py_name(p, body->items[s].definitions.items[i]));
  AsLoop loop = body->items[first].loop;
  as_text_print(p->text, "%*sfor " AS_PYTHON_TRIP " in range(%d):\n", p->indent, "", loop.trips);
  p->indent += AS_PY_INDENT;
  for (int s = first; s < end; s++)
    as_py_write_statement(p, body, s, loop.number);
  p->indent -= AS_PY_INDENT;
  AsPyVariables dead = {0};
  for (int s = first; s < end; s++) {
    as_py_collect_dead(p, &body->items[s].uses, s, 0, &dead);
    as_py_collect_dead(p, &body->items[s].definitions, s, 0, &dead);
  }
  as_py_write_deletion(p, &dead);
}

static void set_last_use(AsPyPrinter *p, const AsPyVariables *variables, int statement) {
  for (int i = 0; i < variables->count; i++) {
    const AsPyVariable *variable = &p->source->variables.items[variables->items[i]];
    if (!variable->is_kept && !variable->is_pending)
      find_local(p, variables->items[i])->last_use = statement;
  }
}

// `results` and `saved` outlive the body.
static void write_body(AsPyPrinter *p, const AsPyStatements *body, const AsPyVariables *results,
                       const AsPyVariables *saved) {
  for (int s = 0; s < body->count; s++) {
    const AsPyVariables *definitions = &body->items[s].definitions;
    set_last_use(p, &body->items[s].uses, s);
    set_last_use(p, definitions, s);
    for (int i = 0; i < definitions->count; i++)
      if (!p->source->variables.items[definitions->items[i]].is_carried)
        find_local(p, definitions->items[i])->loop = body->items[s].loop.number;
  }
  set_last_use(p, results, AS_NONE);
  set_last_use(p, saved, AS_NONE);
  p->heading = NULL;
  if (p->source->rank.program.pipeline && !p->callee) {
    as_py_write_stages(p, body, results, saved);
    return;
  }
  for (int first = 0, end; first < body->count; first = end) {
    int loop = p->callee ? 0 : body->items[first].loop.number;
    for (end = first + 1; loop && end < body->count && body->items[end].loop.number == loop;)
      end++;
    if (loop)
      write_loop(p, body, first, end);
    else
      as_py_write_statement(p, body, first, 0);
  }
}

static void write_callee(AsPyPrinter *p, const AsPyFunction *function) {
  p->function++;
  p->names = (AsMap){0};
  p->callee = function;
  as_text_put(p->text, "\n\n");
  if (function->calls > 1)
    as_text_print(p->text, "# Stands for %d %s.\n", function->calls,
                  function->is_block ? "blocks" : "layers");
  as_text_print(p->text, "def %s(mesh, inputs):\n    ", function->name);
  as_py_write_list(p, "[", &function->inputs, false, "] = take(inputs)\n");
  write_body(p, &function->body, &function->outputs, &(AsPyVariables){0});
  as_py_write_list(p, "    return [", &function->outputs, false, "]\n");
}

typedef enum { WHOLE, FORWARD, BACKWARD } Part;

static bool is_in_part(const AsPyPrinter *p, AsSide side, int index, Part part) {
  int role = p->source->rank.signature.slots[side][index].role;
  bool backward = side == AS_ARGUMENT ? role == AS_TANGENT : role == AS_GRADIENT;
  return part == WHOLE || backward == (part == BACKWARD);
}

static AsPyVariables list_part(const AsPyPrinter *p, AsSide side, Part part) {
  AsPyVariables list = {0};
  for (int i = 0; i < p->source->rank.signature.counts[side]; i++)
    if (is_in_part(p, side, i, part))
      *AS_PUSH(p->arena, &list) =
          side == AS_ARGUMENT ? i : p->source->rank.program.results[i].value;
  return list;
}

static AsPyStatements find_body(const AsPySource *source, Part part) {
  int first = part == BACKWARD ? source->backward_start : 0;
  int end = part == FORWARD ? source->backward_start : source->statements.count;
  if (first >= end)
    return (AsPyStatements){0};
  return (AsPyStatements){&source->statements.items[first], end - first};
}

static void mark(bool *marks, AsPyVariables variables) {
  for (int i = 0; i < variables.count; i++)
    marks[variables.items[i]] = true;
}

// The variables that the backward pass takes from the forward pass, with the bundles last.
static AsPyVariables list_saved(const AsPyPrinter *p) {
  const AsPySource *source = p->source;
  bool *made = AS_NEW(p->arena, bool, source->variables.count);
  bool *used = AS_NEW(p->arena, bool, source->variables.count);
  made[source->seed] = made[source->pipeline] = true;
  used[source->pipeline] = source->rank.program.pipeline;
  mark(made, list_part(p, AS_ARGUMENT, FORWARD));
  mark(used, list_part(p, AS_RESULT, BACKWARD));
  for (int s = 0; s < source->statements.count; s++)
    if (s < source->backward_start)
      mark(made, source->statements.items[s].definitions);
    else
      mark(used, source->statements.items[s].uses);
  AsPyVariables saved = {0};
  for (int variable = 0; variable < source->variables.count; variable++)
    if (made[variable] && used[variable])
      *AS_PUSH(p->arena, &saved) = variable;
  return saved;
}

// `saved` is one flat list, so that its caller can see the tensors.
static void write_unpacking(AsPyPrinter *p, const AsPyVariables *saved) {
  const AsPyVariable *variables = p->source->variables.items;
  AsPyVariables plain = {saved->items};
  while (plain.count < saved->count && !variables[saved->items[plain.count]].bundle_size)
    plain.count++;
  as_py_write_list(p, "    [", &plain, false, "] = saved");
  as_text_print(p->text, "[:%d]\n", plain.count);
  for (int i = plain.count, at = plain.count; i < saved->count; i++) {
    int size = variables[saved->items[i]].bundle_size;
    as_text_print(p->text, "    %s = saved[%d:%d]\n", as_py_name(p, saved->items[i]), at,
                  at + size);
    at += size;
  }
  as_text_put(p->text, "    saved.clear()\n");
}

// Writes a part's arguments or results, one to a line.
static void write_lines(AsPyPrinter *p, AsSide side, Part part, int indent) {
  AsPyVariables list = list_part(p, side, part);
  for (int i = 0; i < list.count; i++)
    as_text_print(p->text, "%*s%s,\n", indent, "", as_py_name(p, list.items[i]));
}

static void write_definition(AsPyPrinter *p, const char *name, Part part) {
  as_text_print(p->text, "\n\ndef %s(\n    mesh,\n%s", name,
                part == BACKWARD ? "    saved,\n" : "");
  write_lines(p, AS_ARGUMENT, part, AS_PY_INDENT);
  as_text_put(p->text, "):\n");
}

static void write_part(AsPyPrinter *p, const char *name, Part part) {
  AsPyVariables saved = part == WHOLE ? (AsPyVariables){0} : list_saved(p);
  AsPyVariables results = list_part(p, AS_RESULT, part);
  AsPyStatements body = find_body(p->source, part);
  write_definition(p, name, part);
  if (part == BACKWARD)
    write_unpacking(p, &saved);
  else if (p->source->repeats_draws)
    as_text_put(p->text, "    call_seed = draw_seed()\n");
  bool has_stages = p->source->rank.program.pipeline;
  if (has_stages && part != BACKWARD)
    as_text_put(p->text, "    pipeline = Pipeline(mesh, *PIPELINE)\n");
  write_body(p, &body, &results, part == FORWARD ? &saved : &results);
  static const char *const of_gradients[] = {
      [WHOLE] = "None", [FORWARD] = "False", [BACKWARD] = "True"};
  if (has_stages)
    as_text_print(p->text, "    return pipeline.fill(\n        RESULTS,\n        %s,\n",
                  of_gradients[part]);
  else
    as_text_put(p->text, "    return (\n");
  write_lines(p, AS_RESULT, part, 2 * AS_PY_INDENT);
  if (part == FORWARD)
    as_py_write_list(p, "    ), [", &saved, true, "]\n");
  else
    as_text_put(p->text, "    )\n");
}

static void write_join(AsPyPrinter *p) {
  write_definition(p, "program", WHOLE);
  as_text_put(p->text, "    outputs, saved = forward(\n        mesh,\n");
  write_lines(p, AS_ARGUMENT, FORWARD, 2 * AS_PY_INDENT);
  as_text_put(p->text, "    )\n    gradients = backward(\n        mesh,\n        saved,\n");
  write_lines(p, AS_ARGUMENT, BACKWARD, 2 * AS_PY_INDENT);
  as_text_put(p->text, "    )\n    return (\n");
  int counts[2] = {0};
  for (int i = 0; i < p->source->rank.signature.counts[AS_RESULT]; i++) {
    bool backward = is_in_part(p, AS_RESULT, i, BACKWARD);
    as_text_print(p->text, "        %s[%d],\n", backward ? "gradients" : "outputs",
                  counts[backward]++);
  }
  as_text_put(p->text, "    )\n");
}

void as_py_print_functions(const AsPySource *source, AsText *text) {
  AsPyPrinter p = {source, source->arena, text, .function = 1, .indent = AS_PY_INDENT};
  p.locals = AS_NEW(p.arena, AsPyLocal, source->variables.count);
  reserve_names(&p);
  if (as_program_is_cut(&source->rank.program)) {
    write_part(&p, "forward", FORWARD);
    write_part(&p, "backward", BACKWARD);
    write_join(&p);
  } else {
    write_part(&p, "program", WHOLE);
  }
  for (int blocks = 0; blocks < 2; blocks++)
    for (int i = 0; i < source->functions.count; i++)
      if (source->functions.items[i]->is_block == blocks)
        write_callee(&p, source->functions.items[i]);
}
