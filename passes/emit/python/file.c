// Writes the lowered per-rank program as one Python file: tables of arguments and results, the
// program's functions, and then a copy of the runtime.

#include "dialect/aten/kernels.h"
#include "passes/emit/python/source.h"

#include <inttypes.h>
#include <string.h>

extern const char as_runtime_placement[], as_runtime_sizes[], as_runtime_mailboxes[],
    as_runtime_transport[], as_runtime_buffers[], as_runtime_mesh[], as_runtime_blocks[],
    as_runtime_pipeline[], as_runtime_launch[];

static void write_index(AsText *text, int64_t index) {
  if (index < 0)
    as_text_put(text, "None, ");
  else
    as_text_print(text, "%" PRId64 ", ", index);
}

static void write_table(const AsPySource *source, AsText *text, AsSide side) {
  as_text_put(text, side == AS_ARGUMENT
                        ? "# name, role, index among the inputs, dtype, shape, placement\n"
                          "ARGUMENTS = [\n"
                        : "# name, role, index among the outputs, argument, dtype, shape, "
                          "placement\nRESULTS = [\n");
  int next_index = 0;
  for (int i = 0; i < source->rank.signature.counts[side]; i++) {
    const AsSlot *slot = &source->rank.signature.slots[side][i];
    as_text_put(text, "    (");
    as_text_quote(text, slot->names.items[0], strlen(slot->names.items[0]));
    as_text_print(text, ", \"%s\", ", slot->role_name);
    bool counts = side == AS_ARGUMENT ? !as_role_is_state(slot->role) : slot->role != AS_UPDATE;
    const char *attribute = side == AS_ARGUMENT ? AS_ATTR_INPUT : AS_ATTR_OUTPUT;
    write_index(text,
                as_attribute_integer(as_function_get(source->rank.function, side, i, attribute),
                                     counts ? next_index++ : AS_NONE));
    if (side == AS_RESULT)
      write_index(text, slot->of);
    as_text_print(text, "torch.%s, ", as_dtypes[slot->layouts->shape.dtype].name);
    as_py_write_stored(source, text, slot->layouts, slot->layout, slot->stage);
    as_text_put(text, "),\n");
  }
  as_text_put(text, "]\n");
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

static void write_head(const AsMesh *mesh, AsText *text, AsArena *arena) {
  as_text_print(
      text,
      "\"\"\"A per-rank program for the mesh %s, written by autoshard " AUTOSHARD_VERSION
      ".\n\n    torchrun --nproc-per-node %d THIS_FILE MODEL.pt2 --save OUT.pt\n\n"
      "A tuple within a shape is one dimension in factors, and S(d) counts factors.\n"
      "A layer or a block empties the list of inputs that it is given, so that each tensor is\n"
      "freed after its last use.\n"
      "\"\"\"\n\nimport torch\n\naten = torch.ops.aten\n\nMESH = {",
      as_mesh_format(mesh, arena), as_mesh_group_size(mesh, as_mesh_all_axes(mesh)));
  for (int axis = 0; axis < mesh->axis_count; axis++)
    as_text_print(text, "%s\"%s\": %d", axis ? ", " : "", mesh->names[axis], mesh->sizes[axis]);
  as_text_put(text, "}\n");
}

// It follows the runtime, whose class it is made of.
static void write_sizes(const AsPySource *source, AsText *text) {
  const AsSizes *sizes = &source->pass->machine->sizes;
  MlirAttribute largest = as_op_get(source->rank.function, AS_ATTR_LARGEST_SIZES);
  MlirAttribute conditions = as_op_get(source->pass->module, AS_ATTR_CONDITIONS);
  if (sizes->example.count == 0) {
    as_text_put(text, "\n\nSIZES = Sizes()\n");
    return;
  }
  as_text_put(text, "\n\nSIZES = Sizes(\n    example={");
  for (int i = 0; i < sizes->example.count; i++)
    as_text_print(text, "%s\"%s\": %" PRId64, i ? ", " : "", sizes->example.items[i].name,
                  sizes->example.items[i].value);
  as_text_put(text, "},\n    largest={");
  for (int i = 0; !mlirAttributeIsNull(largest) && i < sizes->example.count; i++)
    as_text_print(text, "%s\"%s\": %" PRId64, i ? ", " : "", sizes->example.items[i].name,
                  as_attribute_named_size(largest, sizes->example.items[i].name));
  as_text_put(text, "},\n    conditions=[");
  for (int i = 0; i < as_attribute_count(conditions); i++) {
    const char *given = as_attribute_string(mlirArrayAttrGetElement(conditions, i), source->arena);
    as_text_print(text, "%s\"%s\"", i ? ", " : "", as_formula_parse(given, source->arena)->text);
  }
  as_text_put(text, "],\n)\nMesh.sizes = SIZES.example\n");
}

static void write_block_table(const AsPySource *source, AsText *text) {
  as_text_put(text, "\n\nBLOCKS = [\n");
  for (int i = 0; i < source->functions.count; i++)
    if (source->functions.items[i]->is_block)
      as_text_print(text, "    %s,\n", source->functions.items[i]->name);
  as_text_put(
      text, "]\n\n\ndef compile_blocks():\n"
            "    \"\"\"From now on, the compute between collectives runs through Inductor.\"\"\"\n"
            "    globals().update((block.__name__, CompiledBlock(block)) for block in BLOCKS)\n");
}

bool as_emit_python(AsPass *pass, AsText *text) {
  AsPySource source = {pass, &pass->arena};
  MlirOperation function;
  if (!as_pass_find_main(pass, &function) || !as_rank_program_read(&source.rank, pass, function))
    return false;
  if (!as_py_write_statements(&source)) {
    as_text_release(&source.constants);
    as_text_release(&source.pipeline_tables);
    return false;
  }
  as_py_outline(&source);
  write_head(&pass->machine->mesh, text, &pass->arena);
  write_table(&source, text, AS_ARGUMENT);
  write_table(&source, text, AS_RESULT);
  as_py_print_functions(&source, text);
  write_block_table(&source, text);
  if (source.constants.data)
    as_text_print(text,
                  "\n\n# For each launch: its axes, and each member's dtype, shape, and placements "
                  "before and after.\n%s",
                  source.constants.data);
  if (source.pipeline_tables.data)
    as_text_put(text, source.pipeline_tables.data);
  as_text_release(&source.constants);
  as_text_release(&source.pipeline_tables);
  const char *const parts[] = {as_runtime_placement, as_runtime_sizes,   as_runtime_mailboxes,
                               as_runtime_transport, as_runtime_buffers, as_runtime_mesh,
                               as_runtime_blocks};
  for (int i = 0; i < AS_COUNT(parts); i++)
    write_runtime(text, parts[i]);
  if (source.rank.program.pipeline)
    write_runtime(text, as_runtime_pipeline);
  for (int i = 0; as_kernel_files[i].name; i++)
    if (i == 0 || (source.kernel_files >> i & 1))
      write_runtime(text, as_kernel_files[i].text);
  write_runtime(text, as_runtime_launch);
  write_sizes(&source, text);
  // A program for one rank has that rank's sizes built in, so it cannot be launched on them all.
  int64_t rank = as_attribute_integer(as_op_get(pass->module, AS_SETTING_RANK), AS_NONE);
  as_text_put(text, "\n\nif __name__ == \"__main__\":\n    main(MESH, ARGUMENTS, RESULTS, program");
  if (rank != AS_NONE)
    as_text_print(text, ", only_rank=%" PRId64, rank);
  as_text_put(text, ", sizes=SIZES)\n");
  return true;
}
