// Writes the lowered per-rank program as one Python file: tables of arguments and results, the
// program as a function with a statement for each op, and then a copy of the runtime. A program
// that takes tangents is two functions, `forward` and `backward`, and `program` calls both. A
// loop over microbatches is a `for` statement.
//
// The variable of each value ends in a number of its own, so none can hide another name.

#include "dialect/aten/kernels.h"
#include "dialect/autoshard/loop.h"
#include "lib/sharding/placement_text.h"
#include "passes/analysis/cut.h"
#include "passes/emit/emit.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

extern const char as_runtime_placement[], as_runtime_transport[], as_runtime_buffers[],
    as_runtime_mesh[], as_runtime_launch[];

// The variable from which the draws that repeat take their seeds.
#define SEED "call_seed"

enum { INDENT = 4 };

typedef struct {
  AsPass *pass;
  AsArena *arena;
  const AsMesh *mesh;
  AsText *text;
  AsRankProgram rank;
  const AsProgram *program;
  const char **names; // by value
  int *last_users;    // by value: the op after which it is deleted, or AS_NONE
  AsMap stems;        // how many variables have each
  MlirAttribute module;
  int indent; // of statements
  AsText constants;
  AsMap constants_by_value;
  unsigned kernel_files; // that the program calls into
} Emitter;

static const char *make_name(Emitter *e, MlirStringRef hint) {
  char *stem = as_arena_format(e->arena, "_%.*s", (int)AS_MIN(hint.length, 100), hint.data);
  for (char *c = stem; *c; c++)
    if (!isascii(*c) || !isalnum((unsigned char)*c))
      *c = '_';
  stem += strspn(stem, "_");
  if (!isalpha((unsigned char)*stem))
    stem = as_arena_format(e->arena, "v%s", stem);
  int64_t number = as_map_insert(&e->stems, e->arena, stem, strlen(stem), NULL)->integer++;
  return as_arena_format(e->arena, "%s_%" PRId64, stem, number);
}

// "aten.add.Tensor" gives "add".
static MlirStringRef short_name(MlirOperation op) {
  MlirStringRef name = as_op_name(op);
  const char *end = name.data + name.length, *dot = memchr(name.data, '.', name.length);
  const char *start = dot ? dot + 1 : name.data, *stop = memchr(start, '.', (size_t)(end - start));
  return mlirStringRefCreate(start, (size_t)((stop ? stop : end) - start));
}

// The members of a bucket share the name of their launch, and its waits are named after them.
static const char *name_value(Emitter *e, int value) {
  const AsProgram *program = e->program;
  int producer = program->values[value].producer;
  if (producer == AS_NONE)
    return make_name(e, as_ref(e->rank.signature.slots[AS_ARGUMENT][value].names.items[0]));
  const AsProgramOp *op = &program->ops[producer];
  if (!op->hop && !op->is_wait)
    return make_name(e, short_name(as_source_op(op)));
  const AsProgramOp *first = op->bucket_size ? &program->ops[op->first_member] : op;
  if (op->is_wait || !op->bucket_size)
    return make_name(e, as_ref(as_hops[first->hop->kind].name));
  return op == first ? make_name(e, as_ref("pending")) : e->names[first->first_result];
}

static void name_values(Emitter *e) {
  e->names = AS_NEW(e->arena, const char *, e->program->value_count);
  for (int value = 0; value < e->program->value_count; value++)
    e->names[value] = name_value(e, value);
}

// Arguments, which the caller holds anyway, sizes and results are never deleted.
static void find_last_users(Emitter *e) {
  const AsProgram *program = e->program;
  e->last_users = AS_NEW(e->arena, int, program->value_count);
  for (int i = 0; i < program->value_count; i++)
    e->last_users[i] = mlirTypeIsAShaped(mlirValueGetType(as_source_value(program, i)))
                           ? program->values[i].producer
                           : AS_NONE;
  for (int i = 0; i < e->rank.signature.counts[AS_RESULT]; i++)
    e->last_users[program->results[i].value] = AS_NONE;
  for (int index = 0; index < program->op_count; index++) {
    const AsProgramOp *op = &program->ops[index];
    for (int i = 0; i < op->operand_count; i++) {
      int *last = &e->last_users[op->operands[i]];
      if (*last != AS_NONE && (op->backward || !program->ops[*last].backward))
        *last = index;
    }
    if (op->is_wait && index != op->first_wait)
      e->last_users[op->operands[0]] = AS_NONE;
  }
}

// Writes `shape, "from"` or `shape, "from", "to"`, with each factored dimension as a tuple.
static void write_layouts(Emitter *e, const AsLayouts *layouts, int from, int to) {
  AsFactored factored;
  const AsShape *shape = &layouts->shape;
  as_placement_factor(&factored, &as_layouts_get(layouts, from)->placement,
                      &as_layouts_get(layouts, to == AS_NONE ? from : to)->placement, e->mesh,
                      shape);
  as_text_put(e->text, "(");
  for (int dim = 0; dim < shape->rank; dim++) {
    int first = factored.first_factor[dim], end = factored.first_factor[dim + 1];
    as_text_print(e->text, "%s%s", dim ? ", " : "", end - first > 1 ? "(" : "");
    for (int f = first; f < end; f++)
      as_text_print(e->text, "%s%" PRId64, f > first ? ", " : "", factored.sizes[f]);
    as_text_put(e->text, end - first > 1 ? ")" : "");
  }
  as_text_put(e->text, shape->rank == 1 ? ",)" : ")");
  for (int i = 0; i < (to == AS_NONE ? 1 : 2); i++)
    as_text_print(e->text, ", \"%s\"",
                  as_placement_format_plain(&factored.placements[i], e->mesh, e->arena));
}

static void write_index(Emitter *e, int64_t index) {
  if (index < 0)
    as_text_put(e->text, "None, ");
  else
    as_text_print(e->text, "%" PRId64 ", ", index);
}

static void write_table(Emitter *e, AsSide side) {
  as_text_put(e->text, side == AS_ARGUMENT
                           ? "# name, role, index among the inputs, dtype, shape, placement\n"
                             "ARGUMENTS = [\n"
                           : "# name, role, index among the outputs, argument, dtype, shape, "
                             "placement\nRESULTS = [\n");
  int next_index = 0;
  for (int i = 0; i < e->rank.signature.counts[side]; i++) {
    const AsSlot *slot = &e->rank.signature.slots[side][i];
    as_text_put(e->text, "    (");
    as_text_quote(e->text, slot->names.items[0], strlen(slot->names.items[0]));
    as_text_print(e->text, ", \"%s\", ", slot->role_name);
    bool counts = side == AS_ARGUMENT ? !as_role_is_state(slot->role) : slot->role != AS_UPDATE;
    const char *attribute = side == AS_ARGUMENT ? AS_ATTR_INPUT : AS_ATTR_OUTPUT;
    write_index(e, as_attribute_integer(as_function_get(e->rank.function, side, i, attribute),
                                        counts ? next_index++ : AS_NONE));
    if (side == AS_RESULT)
      write_index(e, slot->of);
    as_text_print(e->text, "torch.%s, ", as_dtypes[slot->layouts->shape.dtype].name);
    write_layouts(e, slot->layouts, slot->layout, AS_NONE);
    as_text_put(e->text, "),\n");
  }
  as_text_put(e->text, "]\n");
}

static void write_local_hop(Emitter *e, const AsProgramOp *op) {
  as_text_print(e->text, "%s = mesh.%s(%s, \"%s\", ", e->names[op->first_result],
                as_hops[op->hop->kind].name, e->names[op->operands[0]],
                as_axes_format(e->mesh, op->hop->axes, e->arena));
  write_layouts(e, op->layouts, op->hop->from, op->hop->to);
  as_text_put(e->text, ")");
}

// The name of the constant that describes a launch's members. Launches that are alike share one.
static const char *name_members(Emitter *e, const AsProgramOp *members) {
  AsText row = {0}, *text = e->text;
  e->text = &row;
  int count = AS_MAX(members->bucket_size, 1);
  const char *separator = count > 1 ? "\n    " : " ";
  as_text_print(&row, "(%s\"%s\"", count > 1 ? separator : "",
                as_axes_format(e->mesh, members->hop->axes, e->arena));
  for (const AsProgramOp *op = members; op < members + count; op++) {
    as_text_print(&row, ",%s(torch.%s, ", separator, as_dtypes[op->layouts->shape.dtype].name);
    write_layouts(e, op->layouts, op->hop->from, op->hop->to);
    as_text_put(&row, ")");
  }
  as_text_put(&row, count > 1 ? ",\n)" : ")");
  e->text = text;
  AsMapEntry *entry = as_map_insert(&e->constants_by_value, e->arena, row.data, row.length, NULL);
  if (!entry->pointer) {
    entry->pointer = (void *)make_name(e, as_ref("MEMBERS"));
    as_text_print(&e->constants, "%s = %s\n", (const char *)entry->pointer, row.data);
  }
  as_text_release(&row);
  return entry->pointer;
}

// Writes an expression that packs or flattens the members and starts their launch.
static void write_launch(Emitter *e, const AsProgramOp *members, const char *constant) {
  const AsHopInfo *info = &as_hops[members->hop->kind];
  AsStaging staging = *members->staging;
  const char *fill = !staging.packs   ? (info->scatters ? "flatten_parts" : "flatten")
                     : info->scatters ? "pack_parts"
                     : info->gathers && staging.in_place ? "pack_own_part"
                                                         : "pack";
  as_text_print(e->text, "mesh.%s(%s, mesh.%s(%s", info->name, constant, fill, constant);
  for (int i = 0; i < AS_MAX(members->bucket_size, 1); i++)
    as_text_print(e->text, ", %s", e->names[members[i].operands[0]]);
  as_text_put(e->text, staging.in_place ? "), in_place=True)" : "))");
}

// A start is `pending = launch`, a wait `[results] = unpack(pending.wait())`, and a collective that
// blocks is both in one.
static void write_collective(Emitter *e, const AsProgramOp *op) {
  const AsProgramOp *members = op->is_wait ? &e->program->ops[op->first_member] : op;
  const char *constant = name_members(e, members);
  if (op->bucket_size && !op->is_wait) {
    as_text_print(e->text, "%s = ", e->names[op->first_result]);
    write_launch(e, members, constant);
    return;
  }
  for (int i = 0; i < AS_MAX(op->bucket_size, 1); i++)
    as_text_print(e->text, "%s%s", i ? ", " : "[", e->names[op[i].first_result]);
  const char *empty = members->staging->unpacks             ? "unpack_parts"
                      : as_hops[members->hop->kind].gathers ? "unflatten_parts"
                                                            : "unflatten";
  as_text_print(e->text, "] = mesh.%s(%s, ", empty, constant);
  if (op->is_wait)
    as_text_put(e->text, e->names[op->operands[0]]);
  else
    write_launch(e, members, constant);
  as_text_put(e->text, ".wait())");
}

// A size is the product of the factors' local sizes, and an offset the sum of their offsets, each
// times its stride.
static bool write_extent(Emitter *e, MlirOperation op, const char *result) {
  AsLayouts *layouts;
  int layout;
  if (!as_dialect_read_extent(&layouts, &layout, op, e->pass->machine, e->pass->diag))
    return false;
  const AsPlacement *placement = &as_layouts_get(layouts, layout)->placement;
  AsFactored factored;
  as_placement_factor(&factored, placement, placement, e->mesh, &layouts->shape);
  bool is_size = as_op_is(op, AS_OP_LOCAL_SIZE);
  int64_t stride = layouts->shape.sizes[0];
  as_text_print(e->text, "%s = ", result);
  for (int f = 0; f < factored.first_factor[1]; f++) {
    AsPlacement cut = as_placement_of_dim(&factored.placements[0], f);
    stride /= AS_MAX(factored.sizes[f], 1);
    as_text_put(e->text, f == 0 ? "" : is_size ? " * " : " + ");
    if (!as_placement_axes(&cut, AS_SHARD)) {
      as_text_print(e->text, "%" PRId64, is_size ? factored.sizes[f] : 0);
      continue;
    }
    as_text_print(e->text, "mesh.local_%s(%" PRId64 ", \"%s\")", is_size ? "size" : "offset",
                  factored.sizes[f], as_placement_format_plain(&cut, e->mesh, e->arena));
    if (!is_size && stride > 1)
      as_text_print(e->text, " * %" PRId64, stride);
  }
  return true;
}

static void write_heading(Emitter *e, MlirOperation op) {
  MlirAttribute module = as_op_get(op, AS_ATTR_MODULE);
  // A view is repeated where it is used, far from its module.
  if (mlirAttributeIsNull(module) || !mlirAttributeIsAString(module) ||
      module.ptr == e->module.ptr || as_op_has(op, AS_ATTR_ALIASES))
    return;
  e->module = module;
  MlirStringRef path = mlirStringAttrGetValue(module);
  as_text_print(e->text, "%*s# %s ", e->indent, "",
                !as_op_has(op, AS_ATTR_BACKWARD) ? "forward" : "backward");
  if (path.length)
    as_text_quote(e->text, path.data, path.length);
  as_text_put(e->text, path.length ? "\n" : "of the model\n");
}

static bool write_statement(Emitter *e, const AsProgramOp *op) {
  if (op->hop || op->is_wait) {
    (op->is_wait || as_is_collective(op) ? write_collective : write_local_hop)(e, op);
    return true;
  }
  if (as_op_is(as_source_op(op), AS_OP_LOCAL_SIZE) ||
      as_op_is(as_source_op(op), AS_OP_LOCAL_OFFSET))
    return write_extent(e, as_source_op(op), e->names[op->first_result]);
  const AsVocabulary *vocabulary = as_vocabulary_find(as_source_op(op));
  if (!vocabulary || !vocabulary->write_python)
    return as_diag_error(e->pass->diag, as_op_place(as_source_op(op), e->arena),
                         "'%s' has no form in PyTorch",
                         as_ref_copy(as_op_name(as_source_op(op)), e->arena));
  const char **operands = AS_NEW(e->arena, const char *, op->operand_count);
  for (int i = 0; i < op->operand_count; i++)
    operands[i] = e->names[op->operands[i]];
  AsPythonStatement statement = {e->text,  operands,      e->names + op->first_result,
                                 e->arena, e->pass->diag, &e->kernel_files};
  return vocabulary->write_python(as_source_op(op), &statement);
}

// Whether a value lives only within one trip of a loop.
static bool is_of_trip(const Emitter *e, int value) {
  int producer = e->program->values[value].producer;
  return producer != AS_NONE && e->program->ops[producer].loop.number &&
         !e->program->ops[producer].carried;
}

// Deletes the values that `count` ops were the last to use. Within a loop, only those of the trip.
static void write_deletions(Emitter *e, int first, int count, bool in_loop) {
  bool any = false;
  for (int index = first; index < first + count; index++) {
    const AsProgramOp *op = &e->program->ops[index];
    for (int i = 0; i < op->operand_count + op->result_count; i++) {
      int value =
          i < op->operand_count ? op->operands[i] : op->first_result + i - op->operand_count;
      if (e->last_users[value] != index || (in_loop && !is_of_trip(e, value)))
        continue;
      as_text_print(e->text, "%*s%s%s", any ? 0 : e->indent, "", any ? ", " : "del ",
                    e->names[value]);
      e->last_users[value] = AS_NONE;
      any = true;
    }
  }
  as_text_put(e->text, any ? "\n" : "");
}

static bool write_ops(Emitter *e, int first, int end, bool backward) {
  for (int index = first, count; index < end; index += count) {
    const AsProgramOp *op = &e->program->ops[index];
    count = AS_MAX(op->bucket_size, 1);
    if (op->backward != backward)
      continue;
    write_heading(e, as_source_op(op));
    MlirAttribute draw = as_op_get(as_source_op(op), AS_ATTR_DRAW);
    as_text_print(e->text, "%*s", e->indent, "");
    if (!mlirAttributeIsNull(draw))
      as_text_print(e->text, "with repeatable(" SEED ", %" PRId64 ", " AS_PYTHON_TRIP "):\n%*s",
                    as_attribute_integer(draw, 0), e->indent + INDENT, "");
    if (!write_statement(e, op))
      return false;
    as_text_put(e->text, "\n");
    write_deletions(e, index, count, op->loop.number != 0);
  }
  return true;
}

static bool write_loop(Emitter *e, int first, int end) {
  as_text_print(e->text, "%*sfor " AS_PYTHON_TRIP " in range(%d):\n", e->indent, "",
                e->program->ops[first].loop.trips);
  e->indent += INDENT;
  bool ok = write_ops(e, first, end, false) && write_ops(e, first, end, true);
  e->indent -= INDENT;
  write_deletions(e, first, end - first, false);
  return ok;
}

// A loop is written whole, in the pass of its first op.
static bool write_pass(Emitter *e, bool backward) {
  const AsProgramOp *ops = e->program->ops;
  for (int first = 0, end = 0; first < e->program->op_count; first = end) {
    while (end < e->program->op_count && ops[end].loop.number == ops[first].loop.number)
      end++;
    if (ops[first].loop.number ? ops[first].backward == backward && !write_loop(e, first, end)
                               : !write_ops(e, first, end, backward))
      return false;
  }
  return true;
}

static bool repeats_draws(const Emitter *e) {
  for (int i = 0; i < e->program->op_count; i++)
    if (e->program->ops[i].loop.number &&
        as_op_has(as_source_op(&e->program->ops[i]), AS_ATTR_DRAW))
      return true;
  return false;
}

typedef enum { WHOLE, FORWARD, BACKWARD } Part;

static bool is_in_part(const Emitter *e, AsSide side, int index, Part part) {
  int role = e->rank.signature.slots[side][index].role;
  bool backward = side == AS_ARGUMENT ? role == AS_TANGENT : role == AS_GRADIENT;
  return part == WHOLE || backward == (part == BACKWARD);
}

// Writes the variables of a part's arguments or results, one to a line.
static void write_variables(Emitter *e, AsSide side, Part part, int indent) {
  for (int i = 0; i < e->rank.signature.counts[side]; i++)
    if (is_in_part(e, side, i, part))
      as_text_print(e->text, "%*s%s,\n", indent, "",
                    e->names[side == AS_ARGUMENT ? i : e->program->results[i].value]);
}

static void write_definition(Emitter *e, const char *name, Part part) {
  as_text_print(e->text, "\n\ndef %s(\n    mesh,\n%s", name,
                part == BACKWARD ? "    saved,\n" : "");
  write_variables(e, AS_ARGUMENT, part, 4);
  as_text_put(e->text, "):\n");
}

// Writes the variables that the backward pass takes from the forward pass.
static void write_saved(Emitter *e) {
  const AsProgram *program = e->program;
  bool *used = AS_NEW(e->arena, bool, program->value_count);
  for (int i = 0; i < e->rank.signature.counts[AS_RESULT]; i++)
    used[program->results[i].value] |= is_in_part(e, AS_RESULT, i, BACKWARD);
  for (const AsProgramOp *op = program->ops; op < program->ops + program->op_count; op++)
    for (int i = 0; op->backward && i < op->operand_count; i++)
      used[op->operands[i]] = true;
  for (int value = 0; value < program->value_count; value++) {
    int producer = program->values[value].producer;
    if (used[value] && (producer == AS_NONE ? is_in_part(e, AS_ARGUMENT, value, FORWARD)
                                            : !program->ops[producer].backward))
      as_text_print(e->text, "        %s,\n", e->names[value]);
  }
  if (repeats_draws(e))
    as_text_put(e->text, "        " SEED ",\n");
}

static void write_join(Emitter *e) {
  write_definition(e, "program", WHOLE);
  as_text_put(e->text, "    outputs, saved = forward(\n        mesh,\n");
  write_variables(e, AS_ARGUMENT, FORWARD, 8);
  as_text_put(e->text, "    )\n    gradients = backward(\n        mesh,\n        saved,\n");
  write_variables(e, AS_ARGUMENT, BACKWARD, 8);
  as_text_put(e->text, "    )\n    return (\n");
  int counts[2] = {0};
  for (int i = 0; i < e->rank.signature.counts[AS_RESULT]; i++) {
    bool backward = is_in_part(e, AS_RESULT, i, BACKWARD);
    as_text_print(e->text, "        %s[%d],\n", backward ? "gradients" : "outputs",
                  counts[backward]++);
  }
  as_text_put(e->text, "    )\n");
}

static bool write_function(Emitter *e, const char *name, Part part) {
  write_definition(e, name, part);
  if (part == BACKWARD) {
    as_text_put(e->text, "    [\n");
    write_saved(e);
    as_text_put(e->text, "    ] = saved\n    saved.clear()\n");
  }
  if (part != BACKWARD && repeats_draws(e))
    as_text_put(e->text, "    " SEED " = draw_seed()\n");
  if ((part != BACKWARD && !write_pass(e, false)) || (part != FORWARD && !write_pass(e, true)))
    return false;
  as_text_put(e->text, "    return (\n");
  write_variables(e, AS_RESULT, part, 8);
  if (part == FORWARD) {
    as_text_put(e->text, "    ), [\n");
    write_saved(e);
  }
  as_text_put(e->text, part == FORWARD ? "    ]\n" : "    )\n");
  return true;
}

static bool write_program(Emitter *e) {
  name_values(e);
  find_last_users(e);
  if (!as_program_is_cut(e->program))
    return write_function(e, "program", WHOLE);
  if (!write_function(e, "forward", FORWARD) || !write_function(e, "backward", BACKWARD))
    return false;
  write_join(e);
  return true;
}

// The runtime's files become one, so their imports of each other go.
static void write_runtime(AsText *text, const char *source) {
  as_text_put(text, "\n\n");
  while (*source) {
    size_t length = strcspn(source, "\n");
    length += source[length] == '\n';
    if (strncmp(source, "from .", strlen("from .")) != 0)
      as_text_append(text, source, length);
    source += length;
  }
}

static void write_head(Emitter *e) {
  as_text_print(e->text,
                "\"\"\"A per-rank program for the mesh %s, written by autoshard " AUTOSHARD_VERSION
                ".\n\n    torchrun --nproc-per-node %d THIS_FILE MODEL.pt2 --save OUT.pt\n\n"
                "A tuple within a shape is one dimension in factors, and S(d) counts factors.\n"
                "\"\"\"\n\nimport torch\n\naten = torch.ops.aten\n\nMESH = {",
                as_mesh_format(e->mesh, e->arena),
                as_mesh_group_size(e->mesh, as_mesh_all_axes(e->mesh)));
  for (int axis = 0; axis < e->mesh->axis_count; axis++)
    as_text_print(e->text, "%s\"%s\": %d", axis ? ", " : "", e->mesh->names[axis],
                  e->mesh->sizes[axis]);
  as_text_put(e->text, "}\n");
}

bool as_emit_python(AsPass *pass, AsText *text) {
  Emitter e = {pass, &pass->arena, &pass->machine->mesh, text, .indent = INDENT};
  MlirOperation function;
  if (!as_pass_find_main(pass, &function) || !as_rank_program_read(&e.rank, pass, function))
    return false;
  e.program = &e.rank.program;
  write_head(&e);
  write_table(&e, AS_ARGUMENT);
  write_table(&e, AS_RESULT);
  bool ok = write_program(&e);
  if (e.constants.data)
    as_text_print(text,
                  "\n\n# For each launch: its axes, and each member's dtype, shape, and placements "
                  "before and after.\n%s",
                  e.constants.data);
  as_text_release(&e.constants);
  if (!ok)
    return false;
  const char *const parts[] = {as_runtime_placement, as_runtime_transport, as_runtime_buffers,
                               as_runtime_mesh};
  for (int i = 0; i < AS_COUNT(parts); i++)
    write_runtime(text, parts[i]);
  for (int i = 0; as_kernel_files[i].name; i++)
    if (i == 0 || (e.kernel_files >> i & 1))
      write_runtime(text, as_kernel_files[i].text);
  write_runtime(text, as_runtime_launch);
  // A program for one rank has that rank's sizes built in, so it cannot be launched on them all.
  int64_t rank = as_attribute_integer(as_op_get(pass->module, AS_SETTING_RANK), AS_NONE);
  as_text_put(text, "\n\nif __name__ == \"__main__\":\n    main(MESH, ARGUMENTS, RESULTS, program");
  if (rank != AS_NONE)
    as_text_print(text, ", only_rank=%" PRId64, rank);
  as_text_put(text, ")\n");
  return true;
}
