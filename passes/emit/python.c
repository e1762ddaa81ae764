// Writes the per-rank program as one Python file: tables of arguments and results, the program as
// a function with a statement for each op, and then a copy of the runtime.
//
// Every variable ends in a number of its own, so none can hide a name that the program calls.

#include "dialect/vocabulary.h"
#include "lib/placement_text.h"
#include "passes/emit/emit.h"
#include "passes/figures.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

extern const char as_runtime_mesh[], as_runtime_kernels[], as_runtime_launch[];

typedef struct {
  const char *name;
  MlirOperation last_user; // null for an argument, which the caller holds anyway
} Variable;

typedef struct {
  AsPass *pass;
  AsArena *arena;
  const AsMesh *mesh;
  AsText *text;
  MlirOperation function;
  AsSignature signature;
  AsMap variables; // by value
  AsMap stems;     // how many variables have each
  MlirAttribute module;
} Emitter;

static Variable *variable_of(const Emitter *e, MlirValue value) {
  return as_map_find(&e->variables, (const void *)&value.ptr, sizeof value)->pointer;
}

static void name_value(Emitter *e, MlirValue value, MlirStringRef hint, MlirOperation op) {
  char *stem = as_arena_format(e->arena, "_%.*s", (int)AS_MIN(hint.length, 100), hint.data);
  for (char *c = stem; *c; c++)
    if (!isascii(*c) || !isalnum((unsigned char)*c))
      *c = '_';
  stem += strspn(stem, "_");
  if (!isalpha((unsigned char)*stem))
    stem = as_arena_format(e->arena, "v%s", stem);
  int64_t number = as_map_insert(&e->stems, e->arena, stem, strlen(stem), NULL)->integer++;
  Variable variable = {as_arena_format(e->arena, "%s_%" PRId64, stem, number), op};
  as_map_insert(&e->variables, e->arena, (const void *)&value.ptr, sizeof value, NULL)->pointer =
      as_arena_copy(e->arena, &variable, 1, sizeof variable);
}

// "aten.add.Tensor" gives "add".
static MlirStringRef short_name(MlirOperation op) {
  MlirStringRef name = as_op_name(op);
  const char *end = name.data + name.length, *dot = memchr(name.data, '.', name.length);
  const char *start = dot ? dot + 1 : name.data, *stop = memchr(start, '.', (size_t)(end - start));
  return mlirStringRefCreate(start, (size_t)((stop ? stop : end) - start));
}

static void name_values(Emitter *e, MlirBlock body) {
  for (int i = 0; i < e->signature.counts[AS_ARGUMENT]; i++)
    name_value(e, mlirBlockGetArgument(body, i),
               as_ref(e->signature.slots[AS_ARGUMENT][i].names.items[0]), (MlirOperation){NULL});
  AS_EACH_OP(op, body) {
    for (intptr_t i = 0; i < mlirOperationGetNumOperands(op); i++) {
      Variable *variable = variable_of(e, mlirOperationGetOperand(op, i));
      if (!mlirOperationIsNull(variable->last_user))
        variable->last_user = op;
    }
    for (intptr_t i = 0; i < mlirOperationGetNumResults(op); i++) {
      MlirValue result = mlirOperationGetResult(op, i);
      bool is_tensor = mlirTypeIsAShaped(mlirValueGetType(result));
      name_value(e, result, short_name(op), is_tensor ? op : (MlirOperation){NULL});
    }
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
  for (int i = 0; i < e->signature.counts[side]; i++) {
    const AsSlot *slot = &e->signature.slots[side][i];
    as_text_put(e->text, "    (");
    as_text_quote(e->text, slot->names.items[0], strlen(slot->names.items[0]));
    as_text_print(e->text, ", \"%s\", ", slot->role_name);
    bool counts = side == AS_ARGUMENT ? !as_role_is_state(slot->role) : slot->role != AS_UPDATE;
    const char *attribute = side == AS_ARGUMENT ? AS_ATTR_INPUT : AS_ATTR_OUTPUT;
    write_index(e, as_attribute_integer(as_function_get(e->function, side, i, attribute),
                                        counts ? next_index++ : AS_NONE));
    if (side == AS_RESULT)
      write_index(e, slot->of);
    as_text_print(e->text, "torch.%s, ", as_dtypes[slot->layouts->shape.dtype].name);
    write_layouts(e, slot->layouts, slot->layout, AS_NONE);
    as_text_put(e->text, "),\n");
  }
  as_text_put(e->text, "]\n");
}

static bool write_step(Emitter *e, MlirOperation op, const AsPythonStatement *statement) {
  AsStep step;
  AsLayouts *layouts;
  if (!as_dialect_read_step(&step, &layouts, op, e->pass->machine, e->pass->diag))
    return false;
  as_text_print(e->text, "%s = mesh.%s(%s, \"%s\", ", statement->results[0],
                as_step_names[step.kind], statement->operands[0],
                as_axes_format(e->mesh, step.axes, e->arena));
  write_layouts(e, layouts, step.from, step.to);
  as_text_put(e->text, ")");
  return true;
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
      module.ptr == e->module.ptr || !mlirAttributeIsNull(as_op_get(op, AS_ATTR_ALIASES)))
    return;
  e->module = module;
  MlirStringRef path = mlirStringAttrGetValue(module);
  as_text_print(e->text, "    # %s ",
                mlirAttributeIsNull(as_op_get(op, AS_ATTR_BACKWARD)) ? "forward" : "backward");
  if (path.length)
    as_text_quote(e->text, path.data, path.length);
  as_text_put(e->text, path.length ? "\n" : "of the model\n");
}

static bool write_op(Emitter *e, MlirOperation op) {
  int operand_count = (int)mlirOperationGetNumOperands(op);
  int count = operand_count + (int)mlirOperationGetNumResults(op);
  Variable **variables = AS_NEW(e->arena, Variable *, count);
  const char **names = AS_NEW(e->arena, const char *, count);
  for (int i = 0; i < count; i++) {
    variables[i] =
        variable_of(e, i < operand_count ? mlirOperationGetOperand(op, i)
                                         : mlirOperationGetResult(op, i - operand_count));
    names[i] = variables[i]->name;
  }
  AsPythonStatement statement = {e->text, names, names + operand_count, e->arena, e->pass->diag};
  const AsVocabulary *vocabulary = as_vocabulary_find(op);

  write_heading(e, op);
  as_text_put(e->text, "    ");
  bool ok;
  if (as_dialect_step_kind(op) >= 0)
    ok = write_step(e, op, &statement);
  else if (as_op_is(op, AS_OP_LOCAL_SIZE) || as_op_is(op, AS_OP_LOCAL_OFFSET))
    ok = write_extent(e, op, names[0]);
  else if (vocabulary && vocabulary->write_python)
    ok = vocabulary->write_python(op, &statement);
  else
    ok = as_diag_error(e->pass->diag, as_op_place(op, e->arena), "'%s' has no form in PyTorch",
                       as_ref_copy(as_op_name(op), e->arena));

  const char *separator = "\n    del ";
  for (int i = 0; i < count; i++)
    if (variables[i]->last_user.ptr == op.ptr) {
      as_text_print(e->text, "%s%s", separator, names[i]);
      variables[i]->last_user.ptr = NULL;
      separator = ", ";
    }
  as_text_put(e->text, "\n");
  return ok;
}

static bool write_program(Emitter *e) {
  MlirBlock body = as_op_body(e->function);
  MlirOperation terminator = mlirBlockGetTerminator(body);
  name_values(e, body);
  as_text_put(e->text, "\n\ndef program(\n    mesh,\n");
  for (int i = 0; i < e->signature.counts[AS_ARGUMENT]; i++)
    as_text_print(e->text, "    %s,\n", variable_of(e, mlirBlockGetArgument(body, i))->name);
  as_text_put(e->text, "):\n");
  AS_EACH_OP(op, body) {
    if (op.ptr != terminator.ptr && !write_op(e, op))
      return false;
  }
  as_text_put(e->text, "    return (\n");
  for (int i = 0; i < e->signature.counts[AS_RESULT]; i++)
    as_text_print(e->text, "        %s,\n",
                  variable_of(e, mlirOperationGetOperand(terminator, i))->name);
  as_text_put(e->text, "    )\n");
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
  Emitter e = {pass, &pass->arena, &pass->machine->mesh, text};
  AsFigures figures;
  if (!as_pass_find_main(pass, &e.function) || !as_figures_compute(&figures, pass, e.function))
    return false;
  e.signature = figures.signature;
  write_head(&e);
  write_table(&e, AS_ARGUMENT);
  write_table(&e, AS_RESULT);
  if (!write_program(&e))
    return false;
  write_runtime(text, as_runtime_mesh);
  write_runtime(text, as_runtime_kernels);
  write_runtime(text, as_runtime_launch);
  // A program for one rank has that rank's sizes built in, so it cannot be launched on them all.
  int64_t rank = as_attribute_integer(as_op_get(pass->module, AS_SETTING_RANK), AS_NONE);
  as_text_put(text, "\n\nif __name__ == \"__main__\":\n    main(MESH, ARGUMENTS, RESULTS, program");
  if (rank != AS_NONE)
    as_text_print(text, ", only_rank=%" PRId64, rank);
  as_text_put(text, ")\n");
  return true;
}
