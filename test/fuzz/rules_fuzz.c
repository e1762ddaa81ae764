// The first line gives the sizes of an op's tensors, as in "4x6,6x8>4x8", and the rest is a file of
// rules. If it has one for the op, which is my.op, a function of that op goes through every pass.

#include "lib/sharding/rule.h"
#include "lib/sharding/rule_file.h"
#include "passes/analysis/pass.h"
#include "test/fuzz/compile.h"
#include "test/fuzz/shapes.h"

#include <inttypes.h>

enum { MAX_TENSORS = 6 }; // on each side

typedef struct {
  int count;
  const char *types, *names, *arguments; // lists with commas
} Tensors;

static Tensors read_tensors(char *sizes, char letter, AsArena *arena) {
  Tensors list = {0, "", "", ""};
  for (; sizes && list.count < MAX_TENSORS; list.count++) {
    AsShape shape = fuzz_shape(strsep(&sizes, ","));
    const char *type = "tensor<", *comma = list.count ? ", " : "";
    for (int dim = 0; dim < shape.rank; dim++)
      type = as_arena_format(arena, "%s%" PRId64 "x", type, shape.sizes[dim]);
    type = as_arena_format(arena, "%s%s>", type, as_dtypes[shape.dtype].mlir_name);
    const char *name = as_arena_format(arena, "%s%%%c%d", comma, letter, list.count);
    list.types = as_arena_format(arena, "%s%s%s", list.types, comma, type);
    list.names = as_arena_format(arena, "%s%s", list.names, name);
    list.arguments = as_arena_format(arena, "%s%s: %s", list.arguments, name, type);
  }
  return list;
}

static MlirModule make_module(const char *line, AsArena *arena) {
  char *sizes = as_arena_string(arena, line, strlen(line));
  Tensors in = read_tensors(strsep(&sizes, ">"), 'x', arena);
  Tensors out = read_tensors(sizes ? sizes : as_arena_string(arena, "", 0), 'y', arena);
  const char *text = as_arena_format(
      arena, "func.func @main(%s) -> (%s) { %s = \"my.op\"(%s) : (%s) -> (%s) return %s : %s }",
      in.arguments, out.types, out.names, in.names, in.types, out.types, out.names, out.types);
  return mlirModuleCreateParse(fuzz_context(), as_ref(text));
}

static void check_rule(const AsUserRule *rule) {
  FUZZ_CHECK(rule->operand_terms == as_notation_operand_count(rule->notation));
  FUZZ_CHECK(rule->operand_terms <= AS_MAX_RULE_TERMS && rule->result_terms <= AS_MAX_RULE_TERMS);
  FUZZ_CHECK((rule->linear | rule->once) >> (rule->operand_terms - 1) <= 1);
  FUZZ_CHECK((rule->linear & rule->once) == 0 && rule->flops >= 0);
}

void fuzz_run(Fuzz *fuzz) {
  const char *sizes = fuzz_line(fuzz);
  if (!fuzz->rest)
    return;
  const char *text = fuzz->rest;
  size_t bytes = fuzz->bytes - strlen(sizes) - 1;
  AsUserRules rules = {0};
  if (!fuzz_accepted(fuzz,
                     as_user_rules_parse(&rules, text, bytes, "r", &fuzz->arena, &fuzz->diag)))
    return;
  const AsUserRule *first = as_user_rules_find(&rules, "my.op", &fuzz->arena);
  if (!first)
    return;
  for (const AsUserRule *rule = first; rule; rule = rule->next)
    check_rule(rule);

  MlirOperation module = mlirModuleGetOperation(make_module(sizes, &fuzz->arena));
  MlirAttribute document = fuzz_document(text, bytes);
  as_op_set(module, AS_SETTING_RULES,
            mlirArrayAttrGet(mlirOperationGetContext(module), 1, &document));
  fuzz_choose_settings(fuzz, module);
  if (fuzz_compile(fuzz, module))
    fuzz_check_formats(fuzz, module);
  mlirOperationDestroy(module);
}
