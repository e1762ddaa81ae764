// Builds the MLIR function that docs/ir.md describes. Nothing here can fail. MLIR takes a lock and
// hashes to find each type, name and attribute, so the common ones are cached.

#include "dialect/autoshard/sizes.h"
#include "passes/import/sizes.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <string.h>

typedef struct {
  AsPt2Program *p;
  AsArena *arena;
  MlirContext context;
  MlirLocation archive;
  MlirType dtypes[AS_DTYPE_COUNT], index;
  AsMap types, identifiers, integers, module_paths;
  AS_LIST(MlirAttribute) modules;
  // Of the op being built.
  AS_LIST(MlirValue) operands;
  AS_LIST(MlirType) results;
  AS_LIST(MlirNamedAttribute) attributes;
} Builder;

static MlirStringRef ref(const char *text) {
  return mlirStringRefCreate(text, strlen(text));
}

static MlirType tensor_type(Builder *b, const AsPt2Tensor *tensor) {
  if (tensor->formulas && !tensor->dynamic && !b->p->fixed_since) {
    const AsFormula *formulas[AS_MAX_DIMS];
    for (int d = 0; d < tensor->rank; d++)
      formulas[d] = as_pt2_dim_formula(b->p, tensor, d);
    return as_type_of_formulas(b->dtypes[tensor->dtype], formulas, tensor->rank);
  }
  int rank = tensor->dynamic ? 0 : tensor->rank;
  int64_t key[1 + AS_MAX_DIMS] = {tensor->dtype};
  for (int d = 0; d < rank; d++)
    key[1 + d] = tensor->sizes[d];
  AsMapEntry *entry = as_map_insert(&b->types, b->arena, key, (1 + rank) * sizeof *key, NULL);
  if (!entry->pointer)
    entry->pointer = (void *)mlirRankedTensorTypeGet(rank, tensor->sizes, b->dtypes[tensor->dtype],
                                                     (MlirAttribute){0})
                         .ptr;
  return (MlirType){entry->pointer};
}

static MlirNamedAttribute named(Builder *b, const char *name, MlirAttribute value) {
  AsMapEntry *entry = as_map_insert(&b->identifiers, b->arena, name, strlen(name), NULL);
  if (!entry->pointer)
    entry->pointer = (void *)mlirIdentifierGet(b->context, ref(name)).ptr;
  return (MlirNamedAttribute){{entry->pointer}, value};
}

static MlirAttribute integer(Builder *b, int64_t value) {
  AsMapEntry *entry = as_map_insert(&b->integers, b->arena, &value, sizeof value, NULL);
  if (!entry->pointer)
    entry->pointer = (void *)mlirIntegerAttrGet(b->dtypes[AS_I64], value).ptr;
  return (MlirAttribute){entry->pointer};
}

static MlirAttribute real(Builder *b, double value) {
  return mlirFloatAttrDoubleGet(b->context, b->dtypes[AS_F64], value);
}

static MlirAttribute string(Builder *b, const char *text) {
  return mlirStringAttrGet(b->context, ref(text));
}

static void add_attribute(Builder *b, const char *name, MlirAttribute value) {
  *AS_PUSH(b->arena, &b->attributes) = named(b, name, value);
}

static MlirAttribute take_attributes(Builder *b) {
  MlirAttribute all = mlirDictionaryAttrGet(b->context, b->attributes.count, b->attributes.items);
  b->attributes.count = 0;
  return all;
}

// A tensor becomes the next operand, and its attribute is that operand's number.
static MlirAttribute arg_attribute(Builder *b, const AsPt2Arg *arg) {
  switch (arg->kind) {
  case AS_PT2_NONE:
    break;
  case AS_PT2_BOOL:
    return mlirBoolAttrGet(b->context, arg->integer != 0);
  case AS_PT2_INT:
    return arg->formula && !b->p->fixed_since ? as_formula_attribute(b->context, arg->formula)
                                              : integer(b, arg->integer);
  case AS_PT2_FLOAT:
    return real(b, arg->real);
  case AS_PT2_COMPLEX: {
    MlirNamedAttribute parts[] = {named(b, "real", real(b, arg->real)),
                                  named(b, "imag", real(b, arg->imaginary))};
    return mlirDictionaryAttrGet(b->context, AS_COUNT(parts), parts);
  }
  case AS_PT2_STRING:
    return string(b, arg->string);
  case AS_PT2_SYMBOL:
    return mlirFlatSymbolRefAttrGet(b->context, ref(arg->string));
  case AS_PT2_DTYPE:
    return mlirTypeAttrGet(b->dtypes[arg->dtype]);
  case AS_PT2_TENSOR:
    *AS_PUSH(b->arena, &b->operands) = arg->tensor->value;
    return mlirIntegerAttrGet(b->index, b->operands.count - 1);
  case AS_PT2_LIST: {
    MlirAttribute *items = AS_NEW(b->arena, MlirAttribute, arg->count);
    for (int i = 0; i < arg->count; i++)
      items[i] = arg_attribute(b, &arg->items[i]);
    return mlirArrayAttrGet(b->context, arg->count, items);
  }
  }
  return mlirUnitAttrGet(b->context);
}

// Adds a module and its callers to the function's table, outermost first.
static void list_module(Builder *b, AsPt2Module *innermost) {
  AS_LIST(AsPt2Module *) unlisted = {0};
  for (AsPt2Module *module = innermost; module && !module->listed; module = module->parent)
    *AS_PUSH(b->arena, &unlisted) = module;
  while (unlisted.count > 0) {
    AsPt2Module *module = unlisted.items[--unlisted.count];
    module->listed = true;
    module->path_attribute = string(b, module->path);
    module->class_attribute = string(b, module->class_name);
    MlirAttribute row[] = {module->path_attribute, module->class_attribute};
    bool added;
    as_map_insert(&b->module_paths, b->arena, module->path, strlen(module->path), &added);
    if (added)
      *AS_PUSH(b->arena, &b->modules) = mlirArrayAttrGet(b->context, AS_COUNT(row), row);
  }
}

static MlirLocation location(Builder *b, const AsPt2Origin *origin) {
  MlirLocation archive = b->archive;
  if (origin->file)
    archive = mlirLocationNameGet(
        b->context, ref(b->p->path),
        mlirLocationFileLineColGet(b->context, ref(origin->file), origin->line, 0));
  return mlirLocationNameGet(b->context, ref(origin->name), archive);
}

// Creates an op from the operands, results and attributes gathered so far.
static MlirOperation append_op(Builder *b, MlirBlock block, MlirOperationState *state) {
  if (b->operands.count)
    mlirOperationStateAddOperands(state, b->operands.count, b->operands.items);
  if (b->results.count)
    mlirOperationStateAddResults(state, b->results.count, b->results.items);
  if (b->attributes.count)
    mlirOperationStateAddAttributes(state, b->attributes.count, b->attributes.items);
  b->operands.count = b->results.count = b->attributes.count = 0;
  MlirOperation op = mlirOperationCreate(state);
  mlirBlockAppendOwnedOperation(block, op);
  return op;
}

static void build_node(Builder *b, MlirBlock block, const AsPt2Node *node) {
  // Defaults are not in the archive, so a tensor given by keyword may not be next in the schema.
  int i = 0;
  for (; i < node->arg_count && node->args[i].kind == AS_PT2_TENSOR && !node->args[i].by_keyword;
       i++)
    *AS_PUSH(b->arena, &b->operands) = node->args[i].tensor->value;
  for (; i < node->arg_count; i++)
    add_attribute(b, node->args[i].name, arg_attribute(b, &node->args[i]));

  AsPt2Module *module = node->origin.module;
  if (module) {
    list_module(b, module);
    add_attribute(b, "autoshard.module", module->path_attribute);
    add_attribute(b, "autoshard.class", module->class_attribute);
  }
  if (node->origin.backward)
    add_attribute(b, "autoshard.backward", mlirUnitAttrGet(b->context));
  for (int r = 0; r < node->result_count; r++)
    *AS_PUSH(b->arena, &b->results) = tensor_type(b, node->results[r]);

  MlirOperationState state = mlirOperationStateGet(ref(node->op), location(b, &node->origin));
  MlirOperation op = append_op(b, block, &state);
  for (int r = 0; r < node->result_count; r++)
    node->results[r]->value = mlirOperationGetResult(op, r);
}

static MlirAttribute input_attributes(Builder *b, const AsPt2Input *input) {
  add_attribute(b, "autoshard.role", string(b, input->role));
  add_attribute(b, "autoshard.name", string(b, input->name));
  if (input->input_index >= 0)
    add_attribute(b, "autoshard.input", integer(b, input->input_index));
  if (input->tied_names.count) {
    MlirAttribute *names = AS_NEW(b->arena, MlirAttribute, input->tied_names.count);
    for (int i = 0; i < input->tied_names.count; i++)
      names[i] = string(b, input->tied_names.items[i]);
    add_attribute(b, "autoshard.tied",
                  mlirArrayAttrGet(b->context, input->tied_names.count, names));
  }
  return take_attributes(b);
}

static MlirAttribute output_attributes(Builder *b, const AsPt2Output *output) {
  add_attribute(b, "autoshard.role", string(b, output->role));
  if (output->of >= 0)
    add_attribute(b, "autoshard.of", integer(b, output->of));
  if (output->output_index >= 0)
    add_attribute(b, "autoshard.output", integer(b, output->output_index));
  if (output->summed.count) {
    MlirAttribute *indices = AS_NEW(b->arena, MlirAttribute, output->summed.count);
    for (int i = 0; i < output->summed.count; i++)
      indices[i] = integer(b, output->summed.items[i]);
    add_attribute(b, "autoshard.summed",
                  mlirArrayAttrGet(b->context, output->summed.count, indices));
  }
  return take_attributes(b);
}

static MlirRegion build_body(Builder *b) {
  const AsPt2Program *p = b->p;
  MlirBlock block = mlirBlockCreate(0, NULL, NULL);
  for (int i = 0; i < p->inputs.count; i++) {
    const AsPt2Input *input = &p->inputs.items[i];
    input->tensor->value = mlirBlockAddArgument(block, tensor_type(b, input->tensor),
                                                location(b, &(AsPt2Origin){.name = input->name}));
  }
  for (int i = 0; i < p->nodes.count; i++)
    build_node(b, block, p->nodes.items[i]);
  for (int i = 0; i < p->outputs.count; i++)
    *AS_PUSH(b->arena, &b->operands) = p->outputs.items[i].tensor->value;
  MlirOperationState state = mlirOperationStateGet(ref("func.return"), b->archive);
  append_op(b, block, &state);
  MlirRegion region = mlirRegionCreate();
  mlirRegionAppendOwnedBlock(region, block);
  return region;
}

static void build_function(Builder *b, MlirBlock parent) {
  const AsPt2Program *p = b->p;
  MlirRegion body = build_body(b);
  int inputs = p->inputs.count, outputs = p->outputs.count;
  MlirType *types = AS_NEW(b->arena, MlirType, inputs + outputs);
  MlirAttribute *attributes = AS_NEW(b->arena, MlirAttribute, inputs + outputs);
  for (int i = 0; i < inputs; i++) {
    types[i] = tensor_type(b, p->inputs.items[i].tensor);
    attributes[i] = input_attributes(b, &p->inputs.items[i]);
  }
  for (int i = 0; i < outputs; i++) {
    types[inputs + i] = tensor_type(b, p->outputs.items[i].tensor);
    attributes[inputs + i] = output_attributes(b, &p->outputs.items[i]);
  }
  MlirType type = mlirFunctionTypeGet(b->context, inputs, types, outputs, types + inputs);
  add_attribute(b, "sym_name", string(b, "main"));
  add_attribute(b, "function_type", mlirTypeAttrGet(type));
  add_attribute(b, "arg_attrs", mlirArrayAttrGet(b->context, inputs, attributes));
  add_attribute(b, "res_attrs", mlirArrayAttrGet(b->context, outputs, attributes + inputs));
  add_attribute(b, "autoshard.modules",
                mlirArrayAttrGet(b->context, b->modules.count, b->modules.items));
  MlirOperationState state = mlirOperationStateGet(ref("func.func"), b->archive);
  mlirOperationStateAddOwnedRegions(&state, 1, &body);
  append_op(b, parent, &state);
}

static void note_sizes(Builder *b, MlirOperation module) {
  const AsPt2Program *p = b->p;
  AS_LIST(MlirAttribute) conditions = {0};
  AsMap seen = {0};
  for (int i = 0; i < p->conditions.count; i++) {
    const char *text = p->conditions.items[i]->text;
    bool added;
    as_map_insert(&seen, b->arena, text, strlen(text), &added);
    if (added && p->conditions.items[i]->atom_count > 0)
      *AS_PUSH(b->arena, &conditions) = string(b, text);
  }
  as_op_set(module, AS_ATTR_SIZES,
            as_named_sizes_attribute(b->context, p->sizes.items, p->sizes.count));
  if (conditions.count > 0)
    as_op_set(module, AS_ATTR_CONDITIONS,
              mlirArrayAttrGet(b->context, conditions.count, conditions.items));
}

MlirModule as_pt2_build_module(AsPt2Program *p, MlirContext context) {
  Builder b = {.p = p, .arena = &p->arena, .context = context, .index = mlirIndexTypeGet(context)};
  for (int i = 0; i < AS_DTYPE_COUNT; i++)
    b.dtypes[i] = mlirTypeParseGet(context, ref(as_dtypes[i].mlir_name));
  b.archive = mlirLocationNameGet(context, ref(p->path), (MlirLocation){NULL});
  MlirModule module = mlirModuleCreateEmpty(b.archive);
  build_function(&b, mlirModuleGetBody(module));
  if (p->sizes.count > 0 && !p->fixed_since)
    note_sizes(&b, mlirModuleGetOperation(module));
  return module;
}
