// Tells the rule checker what there is to check, as lines of fields between tabs.
//
//     autoshard-rules             each row of the ATen table
//     autoshard-rules --kernels   each file of kernels
//     autoshard-rules FILE        each strategy of each op in the module's first function

#include "dialect/aten/kernels.h"
#include "dialect/aten/op.h"
#include "passes/analysis/function.h"

#include <inttypes.h>

// Table, names, notation, linear operands, whether they add, whether there is a local form, and why
// the op is never split.
static void list_rows(void) {
  for (const AsAtenTable *table = as_aten_tables; table->rows; table++)
    for (const AsAtenRow *row = table->rows; row->names; row++)
      printf("%s\t%s\t%s\t%s\t%d\t%d\t%s\n", table->title, row->names,
             row->notation ? row->notation : "", row->linear ? row->linear : "", row->additive,
             row->localize || row->once, row->whole ? row->whole : "");
}

static void list_kernels(void) {
  for (const AsKernelFile *file = as_kernel_files; file->name; file++) {
    printf("%s\t%s\t", file->name, file->kernels);
    for (unsigned imports = file->imports; imports; imports &= imports - 1)
      printf(" %s", as_kernel_files[__builtin_ctz(imports)].name);
    printf("\n");
  }
}

// "KIND:AXES:BYTES;" for each collective that the rule lists for the strategy, after a "-".
static void list_collectives(AsPass *pass, const AsRule *rule, const AsStrategies *list, int s) {
  const AsMesh *mesh = &pass->machine->mesh;
  AsPlacement *placements = AS_NEW(&pass->arena, AsPlacement, as_rule_tensor_count(rule));
  for (int t = 0; t < as_rule_tensor_count(rule); t++)
    placements[t] = as_layouts_get(as_machine_layouts(pass->machine, as_rule_shape(rule, t)),
                                   list->layouts[t][s])
                        ->placement;
  AsStrategy strategy;
  as_strategy_find(&strategy, rule, mesh, placements);
  printf("\t-");
  AsInnerCollective inner[AS_MAX_INNER_COLLECTIVES];
  for (int i = 0, count = as_strategy_collectives(&strategy, pass->machine, inner); i < count; i++)
    for (int n = 0; n < inner[i].count; n++)
      printf("%s:%s:%" PRId64 ";", as_hops[inner[i].kind].name,
             as_axes_format(mesh, inner[i].axes, &pass->arena),
             inner[i].cargo == AS_OF_STATISTICS ? inner[i].bytes : list->scratch_bytes[s]);
}

// Op number, whether it is random, scratch bytes, collectives, and a placement for each tensor.
static void list_strategies(AsPass *pass, int number, const AsRule *rule) {
  const AsStrategies *list = as_strategies_list(rule, NULL, NULL, 0, pass->machine);
  for (int s = 0; s < list->count; s++) {
    printf("%d\t%d\t%" PRId64, number, rule->random, list->scratch_bytes[s]);
    list_collectives(pass, rule, list, s);
    for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++)
      printf("\t%s", as_layouts_text(as_machine_layouts(pass->machine, as_rule_shape(rule, tensor)),
                                     list->layouts[tensor][s]));
    printf("\n");
  }
}

static bool list_module(MlirOperation module, AsDiag *diag) {
  AsHost host = {diag};
  AsPass pass;
  MlirOperation entry;
  AsFunction function;
  bool ok = as_pass_begin(&pass, module, &host) && as_pass_find_main(&pass, &entry) &&
            as_function_read(&function, &pass, entry);
  for (int i = 0; ok && i < function.graph.op_count; i++)
    if (function.ops[i].vocabulary)
      list_strategies(&pass, i, function.graph.ops[i].rule);
  as_pass_end(&pass);
  return ok;
}

int main(int argc, char **argv) {
  if (argc < 2) {
    list_rows();
    return 0;
  }
  if (strcmp(argv[1], "--kernels") == 0) {
    list_kernels();
    return 0;
  }
  AsDiag diag = {0};
  MlirContext context = mlirContextCreateWithThreading(false);
  MlirModule module = {NULL};
  if (as_dialect_load(context))
    module = mlirModuleCreateParseFromFile(context, as_ref(argv[1]));
  bool ok = !mlirModuleIsNull(module) && list_module(mlirModuleGetOperation(module), &diag);
  if (!mlirModuleIsNull(module))
    mlirModuleDestroy(module);
  mlirContextDestroy(context);
  as_diag_flush(&diag, "autoshard-rules", stderr);
  as_diag_release(&diag);
  return !ok;
}
