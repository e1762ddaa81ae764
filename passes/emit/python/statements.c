// Writes each op as a Python statement, in the order in which they run. A value that is used once,
// straight away, becomes an expression within its user's statement. It then needs no variable and
// no `del`.
//
// While a statement is being written, a variable is AS_PY_USE or AS_PY_DEFINITION, and then its
// number and a semicolon. Text from a model has no such characters, since it is quoted.

#include "dialect/aten/op.h"
#include "dialect/autoshard/loop.h"
#include "lib/cost/detached.h"
#include "lib/sharding/placement_text.h"
#include "passes/emit/python/source.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

// The longest expressions that are nested in another.
enum { LONGEST_VIEW = 200, LONGEST_COMPUTATION = 80 };

typedef struct {
  int count, last;        // the positions of the users, in the order of running
  int last_of_base;       // counts the users of views too
  const char *expression; // if it is nested in its user's statement
} Uses;

typedef struct {
  AsPySource *source;
  AsArena *arena;
  const AsMesh *mesh;
  const AsProgram *program;
  AsText *text;
  AsSchedule schedule; // of a pipeline
  AS_LIST(const AsProgramOp *) order;
  int backward_start;     // in that order
  Uses *uses;             // by value
  const int *overwritten; // by position
  int *send_numbers;      // by op
  bool *received;         // by value
  AsMap constants_by_value;
} Writer;

static const char *use(const Writer *w, int value) {
  const char *nested = value < w->program->value_count ? w->uses[value].expression : NULL;
  return nested ? nested : as_arena_format(w->arena, "%c%d;", AS_PY_USE, value);
}

static const char *define(const Writer *w, int value) {
  return as_arena_format(w->arena, "%c%d;", AS_PY_DEFINITION, value);
}

// A number, or a formula in quotes.
static const char *format_size(const AsPySource *source, int64_t size) {
  const AsFormula *formula = as_sizes_decode(&source->pass->machine->sizes, size);
  return formula->atom_count ? as_arena_format(source->arena, "\"%s\"", formula->text)
                             : formula->text;
}

// An expression for its value.
static const char *format_value(const AsPySource *source, int64_t size) {
  const char *text = format_size(source, size);
  return text[0] == '"' ? as_arena_format(source->arena, "mesh.size(%s)", text) : text;
}

// `to` may be NULL.
static void write_placements(const AsPySource *source, AsText *text, const AsShape *shape,
                             const AsPlacement *from, const AsPlacement *to) {
  const AsMesh *mesh = &source->pass->machine->mesh;
  AsFactored factored;
  as_placement_factor(&factored, from, to ? to : from, mesh, shape);
  as_text_put(text, "(");
  for (int dim = 0; dim < shape->rank; dim++) {
    int first = factored.first_factor[dim], end = factored.first_factor[dim + 1];
    as_text_print(text, "%s%s", dim ? ", " : "", end - first > 1 ? "(" : "");
    for (int f = first; f < end; f++)
      as_text_print(text, "%s%s", f > first ? ", " : "", format_size(source, factored.sizes[f]));
    as_text_put(text, end - first > 1 ? ")" : "");
  }
  as_text_put(text, shape->rank == 1 ? ",)" : ")");
  for (int i = 0; i < (to ? 2 : 1); i++)
    as_text_print(text, ", \"%s\"",
                  as_placement_format_plain(&factored.placements[i], mesh, source->arena));
}

void as_py_write_layouts(const AsPySource *source, AsText *text, const AsLayouts *layouts, int from,
                         int to) {
  write_placements(source, text, &layouts->shape, &as_layouts_get(layouts, from)->placement,
                   to == AS_NONE ? NULL : &as_layouts_get(layouts, to)->placement);
}

void as_py_write_stored(const AsPySource *source, AsText *text, const AsLayouts *layouts,
                        int layout, int stage) {
  AsPlacement placement = as_layouts_in_stage(layouts, layout, stage);
  write_placements(source, text, &layouts->shape, &placement, NULL);
}

static void write_send(Writer *w, const AsProgramOp *op) {
  int number = w->send_numbers[op - w->program->ops];
  const char *pipeline = use(w, w->source->pipeline), *operand = use(w, op->operands[0]);
  if (!op->loop.number)
    as_text_print(w->text, "%s = %s.pass_on(SENDS[%d], %s)", define(w, op->first_result), pipeline,
                  number, operand);
  else if (number != AS_NONE)
    as_text_print(w->text, "%s.send(%d, %s)", pipeline, number, operand);
  else
    as_text_put(w->text, "pass");
}

static void write_local_hop(Writer *w, const AsProgramOp *op) {
  as_text_print(w->text, "%s = mesh.%s(%s, \"%s\", ", define(w, op->first_result),
                as_hops[op->hop->kind].name, use(w, op->operands[0]),
                as_axes_format(w->mesh, op->hop->axes, w->arena));
  as_py_write_layouts(w->source, w->text, op->layouts, op->hop->from, op->hop->to);
  as_text_put(w->text, ")");
}

// The name of the constant that describes a launch's members. Launches that are alike share one.
static const char *name_members(Writer *w, const AsProgramOp *members) {
  AsText row = {0}, *text = w->text;
  w->text = &row;
  int count = AS_MAX(members->bucket_size, 1);
  const char *separator = count > 1 ? "\n    " : " ";
  as_text_print(&row, "(%s\"%s\"", count > 1 ? separator : "",
                as_axes_format(w->mesh, members->hop->axes, w->arena));
  for (const AsProgramOp *op = members; op < members + count; op++) {
    as_text_print(&row, ",%s(torch.%s, ", separator, as_dtypes[op->layouts->shape.dtype].name);
    as_py_write_layouts(w->source, w->text, op->layouts, op->hop->from, op->hop->to);
    as_text_put(&row, ")");
  }
  as_text_put(&row, count > 1 ? ",\n)" : ")");
  w->text = text;
  AsMapEntry *entry = as_map_insert(&w->constants_by_value, w->arena, row.data, row.length, NULL);
  if (!entry->pointer) {
    entry->pointer = as_arena_format(w->arena, "MEMBERS_%zu", w->constants_by_value.count - 1);
    as_text_print(&w->source->constants, "%s = %s\n", (const char *)entry->pointer, row.data);
  }
  as_text_release(&row);
  return entry->pointer;
}

// Writes an expression that packs or flattens the members and starts their launch.
static void write_launch(Writer *w, const AsProgramOp *members, const char *constant) {
  const AsHopInfo *info = &as_hops[members->hop->kind];
  AsStaging staging = *members->staging;
  const char *fill = !staging.packs   ? (info->scatters ? "flatten_parts" : "flatten")
                     : info->scatters ? "pack_parts"
                     : info->gathers && staging.in_place ? "pack_own_part"
                                                         : "pack";
  as_text_print(w->text, "mesh.%s(%s, mesh.%s(%s", info->name, constant, fill, constant);
  for (int i = 0; i < AS_MAX(members->bucket_size, 1); i++)
    as_text_print(w->text, ", %s", use(w, members[i].operands[0]));
  as_text_put(w->text, staging.in_place ? "), in_place=True)" : "))");
}

// Its operand has the counts, and its result needs no unpacking.
static void write_exchange(Writer *w, const AsProgramOp *op, const AsProgramOp *launch) {
  as_text_print(w->text, "%s = ", define(w, op->first_result));
  if (op->is_wait)
    as_text_put(w->text, use(w, op->operands[0]));
  else
    as_text_print(w->text, "mesh.exchange(\"%s\", %s)",
                  as_axes_format(w->mesh, launch->hop->axes, w->arena), use(w, op->operands[0]));
  as_text_put(w->text, op->is_wait || !op->bucket_size ? ".wait()" : "");
}

static void write_start(Writer *w, const AsProgramOp *members, int pending) {
  const char *constant = name_members(w, members);
  as_text_print(w->text, "%s = ", define(w, pending));
  write_launch(w, members, constant);
}

// `ends` give the results. Without a `pending` variable, this starts the launch too.
static void write_wait(Writer *w, const AsProgramOp *members, const AsProgramOp *ends,
                       int pending) {
  const char *constant = name_members(w, members);
  for (int i = 0; i < AS_MAX(ends->bucket_size, 1); i++)
    as_text_print(w->text, "%s%s", i ? ", " : "[", define(w, ends[i].first_result));
  const char *empty = members->staging->unpacks             ? "unpack_parts"
                      : as_hops[members->hop->kind].gathers ? "unflatten_parts"
                                                            : "unflatten";
  as_text_print(w->text, "] = mesh.%s(%s, ", empty, constant);
  if (pending != AS_NONE)
    as_text_put(w->text, use(w, pending));
  else
    write_launch(w, members, constant);
  as_text_put(w->text, ".wait())");
}

static const AsProgramOp *find_members(const Writer *w, const AsProgramOp *op) {
  return op->is_wait ? &w->program->ops[op->first_member] : op;
}

// A start is `pending = launch`, a wait `[results] = unpack(pending.wait())`, and a collective that
// blocks is both in one.
static void write_collective(Writer *w, const AsProgramOp *op) {
  const AsProgramOp *members = find_members(w, op);
  if (as_dialect_is_exchange(members->hop, as_source_op(members)))
    write_exchange(w, op, members);
  else if (op->bucket_size && !op->is_wait)
    write_start(w, members, op->first_result);
  else
    write_wait(w, members, op, op->is_wait ? op->operands[0] : AS_NONE);
}

// A size is the product of the factors' local sizes, and an offset the sum of their offsets, each
// times its stride.
static bool write_extent(Writer *w, MlirOperation op, const char *result) {
  AsLayouts *layouts;
  int layout;
  if (!as_dialect_read_extent(&layouts, &layout, op, w->source->pass->machine,
                              w->source->pass->diag))
    return false;
  const AsPlacement *placement = &as_layouts_get(layouts, layout)->placement;
  AsFactored factored;
  as_placement_factor(&factored, placement, placement, w->mesh, &layouts->shape);
  bool is_size = as_op_is(op, AS_OP_LOCAL_SIZE);
  int64_t stride = layouts->shape.sizes[0];
  as_text_print(w->text, "%s = ", result);
  for (int f = 0; f < factored.first_factor[1]; f++) {
    AsPlacement cut = as_placement_of_dim(&factored.placements[0], f);
    stride /= AS_MAX(factored.sizes[f], 1);
    as_text_put(w->text, f == 0 ? "" : is_size ? " * " : " + ");
    if (!as_placement_axes(&cut, AS_SHARD)) {
      as_text_put(w->text, is_size ? format_value(w->source, factored.sizes[f]) : "0");
      continue;
    }
    as_text_print(w->text, "mesh.local_%s(%s, \"%s\")", is_size ? "size" : "offset",
                  format_size(w->source, factored.sizes[f]),
                  as_placement_format_plain(&cut, w->mesh, w->arena));
    if (!is_size && stride > 1)
      as_text_print(w->text, " * %s", format_value(w->source, stride));
  }
  return true;
}

static bool write_size(Writer *w, MlirOperation op, const char *result) {
  const char *text = as_attribute_formula(as_op_get(op, "value"), w->arena);
  const AsFormula *formula = text ? as_formula_parse(text, w->arena) : NULL;
  if (!formula)
    return as_diag_error(w->source->pass->diag, as_op_place(op, w->arena),
                         "'value' must be a formula, as in {size = \"4*s0\"}");
  as_text_print(w->text, "%s = mesh.size(\"%s\")", result, formula->text);
  return true;
}

// A compiler makes new code for each value of a number, so it gets none that comes from data.
static bool has_only_sizes_and_tensors(const Writer *w, const AsProgramOp *op) {
  for (int i = 0; i < op->operand_count + op->result_count; i++) {
    int value = i < op->operand_count ? op->operands[i] : op->first_result + i - op->operand_count;
    int producer = w->program->values[value].producer;
    if (producer != AS_NONE && !w->program->ops[producer].is_size &&
        w->source->variables.items[value].is_kept)
      return false;
  }
  return true;
}

static bool write_op(Writer *w, const AsProgramOp *op, bool *is_pure) {
  *is_pure = !op->is_wait && !as_is_collective(op) && !op->sends;
  if (op->sends) {
    write_send(w, op);
    return true;
  }
  if (op->hop || op->is_wait) {
    (op->is_wait || as_is_collective(op) ? write_collective : write_local_hop)(w, op);
    return true;
  }
  if (as_op_is(as_source_op(op), AS_OP_LOCAL_SIZE) ||
      as_op_is(as_source_op(op), AS_OP_LOCAL_OFFSET))
    return write_extent(w, as_source_op(op), define(w, op->first_result));
  if (as_op_is(as_source_op(op), AS_OP_SIZE))
    return write_size(w, as_source_op(op), define(w, op->first_result));
  const AsVocabulary *vocabulary = as_vocabulary_find(as_source_op(op));
  if (!vocabulary || !vocabulary->write_python)
    return as_diag_error(w->source->pass->diag, as_op_place(as_source_op(op), w->arena),
                         "'%s' has no form in PyTorch",
                         as_ref_copy(as_op_name(as_source_op(op)), w->arena));
  const char **operands = AS_NEW(w->arena, const char *, op->operand_count);
  for (int i = 0; i < op->operand_count; i++)
    operands[i] = use(w, op->operands[i]);
  const char **results = AS_NEW(w->arena, const char *, op->result_count);
  for (int i = 0; i < op->result_count; i++)
    results[i] = define(w, op->first_result + i);
  AsPythonStatement statement = {
      w->text, operands, results, w->arena, w->source->pass->diag, &w->source->kernel_files};
  bool ok = vocabulary->write_python(as_source_op(op), &statement);
  *is_pure = statement.is_pure && !op->no_rule && has_only_sizes_and_tensors(w, op) &&
             !as_op_has(as_source_op(op), AS_ATTR_ROUTED);
  return ok;
}

static void order_ops(Writer *w, int first, int end, bool backward) {
  for (const AsProgramOp *op = w->program->ops + first; op < w->program->ops + end; op++)
    if (op->backward == backward)
      *AS_PUSH(w->arena, &w->order) = op;
}

// The sends of each action come last in it.
static void order_actions(Writer *w, int first, int end) {
  const AsProgramOp *ops = w->program->ops;
  for (int next = first; first < end; first = next) {
    while (next < end && as_loop_same(ops[next].loop, ops[first].loop))
      next++;
    for (int sends = 0; sends < 2; sends++)
      for (const AsProgramOp *op = ops + first; op < ops + next; op++)
        if (op->sends == sends)
          *AS_PUSH(w->arena, &w->order) = op;
  }
}

// A loop runs whole, in the pass of its first op.
static void order_pass(Writer *w, bool backward) {
  const AsProgramOp *ops = w->program->ops;
  for (int first = 0, end = 0; first < w->program->op_count; first = end) {
    while (end < w->program->op_count && ops[end].loop.number == ops[first].loop.number)
      end++;
    if (!ops[first].loop.number) {
      order_ops(w, first, end, backward);
    } else if (ops[first].backward == backward && w->program->pipeline) {
      order_actions(w, first, end);
    } else if (ops[first].backward == backward) {
      order_ops(w, first, end, false);
      order_ops(w, first, end, true);
    }
  }
}

static void note_use(Writer *w, int value, int position) {
  w->uses[value].count++;
  w->uses[value].last = w->uses[w->program->values[value].base].last_of_base = position;
}

// The return statement is at the position after the last op.
static void find_uses(Writer *w) {
  w->uses = AS_NEW(w->arena, Uses, w->program->value_count);
  for (int position = 0; position < w->order.count; position++)
    for (int i = 0; i < w->order.items[position]->operand_count; i++)
      note_use(w, w->order.items[position]->operands[i], position);
  for (int i = 0; i < w->program->result_count; i++)
    note_use(w, w->program->results[i].value, w->order.count);
}

// Nested in a longer statement, such an op would keep the variable alive to the end of that.
static bool ends_a_variable(const Writer *w, const AsProgramOp *op, int position) {
  for (int i = 0; i < op->operand_count; i++) {
    int base = w->program->values[op->operands[i]].base;
    if (!w->source->variables.items[base].is_kept && !w->uses[base].expression &&
        w->uses[base].last_of_base == position)
      return true;
  }
  return false;
}

// A view can move past anything that writes into no tensor, and a computation only past views.
static bool can_nest(const Writer *w, int position, size_t length) {
  enum { FARTHEST = 32 };
  const AsProgramOp *op = w->order.items[position];
  if (op->result_count != 1 || w->source->variables.items[op->first_result].is_kept)
    return false;
  const Uses *uses = &w->uses[op->first_result];
  if (uses->count != 1 || uses->last == w->order.count || uses->last - position > FARTHEST ||
      (position < w->backward_start) != (uses->last < w->backward_start))
    return false;
  for (int i = position + 1; i <= uses->last; i++) {
    const AsProgramOp *next = w->order.items[i];
    if (next->no_rule || next->carried || next->sends || !as_loop_same(next->loop, op->loop) ||
        (!op->aliases && next->aliases == (i == uses->last)))
      return false;
  }
  if (op->aliases)
    return length <= LONGEST_VIEW;
  const AsProgramOp *user = w->order.items[uses->last];
  return length <= LONGEST_COMPUTATION && !op->hop && !user->hop && !user->is_wait &&
         !ends_a_variable(w, op, position) &&
         as_op_get(as_source_op(op), AS_ATTR_MODULE).ptr ==
             as_op_get(as_source_op(user), AS_ATTR_MODULE).ptr;
}

static int count_computations(const Writer *w, const AsProgramOp *op) {
  int count = !op->aliases && !op->is_size;
  for (int i = 0; i < op->operand_count; i++)
    if (w->uses[op->operands[i]].expression)
      count +=
          count_computations(w, &w->program->ops[w->program->values[op->operands[i]].producer]);
  return count;
}

// Moves the variables' numbers from the text to the statement's lists.
static void add_statement(Writer *w, const AsProgramOp *op, AsLoop loop, bool is_pure) {
  AsPySource *source = w->source;
  MlirOperation original = as_source_op(op);
  char *text = AS_NEW(w->arena, char, w->text->length + 1);
  // A view is repeated where it is used, far from its module.
  AsPyStatement statement = {
      .text = text,
      .module = op->aliases || op->sends
                    ? NULL
                    : as_attribute_string(as_op_get(original, AS_ATTR_MODULE), w->arena),
      .backward = as_op_has(original, AS_ATTR_BACKWARD),
      .is_pure = is_pure,
      .computations = count_computations(w, op),
      .loop = loop};
  for (char *c = w->text->data; *c; c++) {
    *text++ = *c;
    if (*c == AS_PY_USE || *c == AS_PY_DEFINITION) {
      AsPyVariables *list = *c == AS_PY_USE ? &statement.uses : &statement.definitions;
      *AS_PUSH(w->arena, list) = (int)strtol(c + 1, &c, 10);
    }
  }
  // Uses that the text does not mark.
  if (op->carried)
    *AS_PUSH(w->arena, &statement.uses) = op->first_result;
  if (op->loop.number && !is_pure && !op->hop && !op->is_wait && !op->sends)
    *AS_PUSH(w->arena, &statement.uses) = source->trip;
  *AS_PUSH(w->arena, &source->statements) = statement;
}

// Turns `target = aten.op(...)` into `target = overwriting(operand, aten.op, ...)`.
static void write_in_place(Writer *w, const char *target, int operand) {
  const char *start = as_arena_format(w->arena, "%saten.", target);
  if (strncmp(w->text->data, start, strlen(start)) != 0)
    return;
  const char *call = as_arena_format(w->arena, "%s", w->text->data + strlen(target));
  int length = (int)strcspn(call, "(");
  w->text->length = 0;
  as_text_print(w->text, "%soverwriting(%d, %.*s, %s", target, operand, length, call,
                call + length + 1);
}

// An action begins by taking what it is the first to use of that which other stages have sent.
static void write_receives(Writer *w, int first) {
  AsLoop loop = w->order.items[first]->loop;
  for (int at = first; at < w->order.count && as_loop_same(w->order.items[at]->loop, loop); at++)
    for (int i = 0; i < w->order.items[at]->operand_count; i++) {
      int value = w->order.items[at]->operands[i], maker = w->program->values[value].producer;
      const AsProgramOp *send = maker == AS_NONE ? NULL : &w->program->ops[maker];
      if (!send || !send->sends || !send->loop.number || w->received[value])
        continue;
      w->received[value] = true;
      w->text->length = 0;
      as_text_print(w->text, "%s = %s.receive(%d)", define(w, value), use(w, w->source->pipeline),
                    w->send_numbers[maker]);
      add_statement(w, send, loop, false);
    }
}

// Stages draw different counts of numbers, so they must leave the ranks' generators as they were.
static bool draws_in_stage(const AsProgramOp *op) {
  return op->loop.stage && !op->hop && !op->is_wait &&
         (op->no_rule || as_op_has(as_source_op(op), AS_ATEN_SEEDED));
}

// Adds the statement that has been written, to run in the launch's host if `once` says so.
static void add_detached(Writer *w, const AsProgramOp *op, const AsLaunch *launch, AsPyOnce once) {
  bool is_hosted = once >= AS_PY_ON_FIRST_TRIP;
  add_statement(w, op, is_hosted ? w->schedule.sections[launch->host].loop : op->loop, false);
  AsPyStatement *added = &w->source->statements.items[w->source->statements.count - 1];
  added->once = once;
  added->module = NULL;
  for (int i = 0; is_hosted && i < added->definitions.count; i++)
    w->source->variables.items[added->definitions.items[i]].is_carried = true;
  w->text->length = 0;
}

// Returns false unless the op starts a detached launch, or waits for one, or does both.
static bool write_detached(Writer *w, const AsProgramOp *op) {
  const AsProgramOp *members = find_members(w, op);
  const AsLaunch *launch =
      w->schedule.hosts ? w->schedule.launches[members - w->program->ops] : NULL;
  if (!launch || launch->host == AS_NONE)
    return false;
  bool is_early = as_launch_is_early(&w->schedule, launch);
  int pending = members->first_result;
  if (!op->bucket_size) {
    AsPyVariable variable = w->source->variables.items[pending];
    variable.is_pending = true;
    pending = w->source->variables.count;
    *AS_PUSH(w->arena, &w->source->variables) = variable;
  }
  w->text->length = 0;
  if (!op->is_wait) {
    write_start(w, members, pending);
    add_detached(w, op, launch, is_early ? AS_PY_ON_LAST_TRIP : AS_PY_BEFORE_LOOP);
  }
  if (op->is_wait || !op->bucket_size) {
    write_wait(w, members, op, pending);
    add_detached(w, op, launch, is_early ? AS_PY_IN_PLACE : AS_PY_ON_FIRST_TRIP);
  }
  return true;
}

static bool write_position(Writer *w, int position) {
  const AsProgramOp *op = w->order.items[position];
  if (write_detached(w, op))
    return true;
  if (op->loop.number && op->loop.stage &&
      (!position || !as_loop_same(op->loop, w->order.items[position - 1]->loop)))
    write_receives(w, position);
  w->text->length = 0;
  MlirAttribute draw = as_op_get(as_source_op(op), AS_ATTR_DRAW);
  bool repeats = !mlirAttributeIsNull(draw), is_pure;
  if (repeats)
    as_text_print(w->text, "with repeatable(%s, %" PRId64 ", " AS_PYTHON_TRIP "):\n    ",
                  use(w, w->source->seed), as_attribute_integer(draw, 0));
  else if (draws_in_stage(op))
    as_text_print(w->text, "with repeatable(%s, *%s.next_draw()):\n    ", use(w, w->source->seed),
                  use(w, w->source->pipeline));
  repeats |= draws_in_stage(op);
  w->source->repeats_draws |= repeats;
  if (!write_op(w, op, &is_pure))
    return false;
  is_pure &= !repeats;
  const char *target = as_arena_format(w->arena, "%s = ", define(w, op->first_result));
  if (w->overwritten[position] != AS_NONE)
    write_in_place(w, target, w->overwritten[position]);
  if (is_pure && strncmp(w->text->data, target, strlen(target)) == 0 &&
      can_nest(w, position, w->text->length - strlen(target)))
    w->uses[op->first_result].expression =
        as_arena_format(w->arena, "%s", w->text->data + strlen(target));
  else
    add_statement(w, op, op->loop, is_pure);
  return true;
}

static int add_number(AsPySource *source, const char *name) {
  *AS_PUSH(source->arena, &source->variables) = (AsPyVariable){"", name, .is_kept = true};
  return source->variables.count - 1;
}

bool as_py_write_statements(AsPySource *source) {
  AsText text = {0};
  Writer w = {source, source->arena, &source->pass->machine->mesh, &source->rank.program, &text};
  as_py_name_values(source);
  source->trip = add_number(source, AS_PYTHON_TRIP);
  source->seed = add_number(source, "call_seed");
  source->pipeline = add_number(source, "pipeline");
  w.send_numbers = AS_NEW(w.arena, int, w.program->op_count);
  w.received = AS_NEW(w.arena, bool, w.program->value_count);
  if (w.program->pipeline) {
    w.schedule = as_schedule_create(w.program, w.arena);
    if (!as_py_write_sends(source, &w.schedule, w.send_numbers))
      return false;
  }
  order_pass(&w, false);
  w.backward_start = w.order.count;
  order_pass(&w, true);
  find_uses(&w);
  w.overwritten = as_py_find_overwritten(source, w.order.items, w.order.count);
  bool ok = true;
  for (int at = 0; ok && at < w.order.count; at += AS_MAX(w.order.items[at]->bucket_size, 1)) {
    ok = write_position(&w, at);
    if (at < w.backward_start)
      source->backward_start = source->statements.count;
  }
  as_text_release(&text);
  if (w.schedule.hosts)
    as_py_move_detached(source);
  return ok;
}
