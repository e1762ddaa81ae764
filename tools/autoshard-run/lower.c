#include "tools/autoshard-run/lower.h"

#include "dialect/linalg/op.h"
#include "tools/autoshard-run/outline.h"

#include <mlir-c/Dialect/Transform/Interpreter.h>
#include <mlir-c/Pass.h>
#include <mlir-c/RegisterEverything.h>

// The ops that are no loop nests, and that no pass lowers.
static const char decompose_script[] =
    "%softmax = transform.structured.match ops{[\"linalg.softmax\"]} in %root : (!op) -> !op\n"
    "%hops = transform.structured.decompose_interface %softmax : (!op) -> !op\n"
    "%packs = transform.structured.match ops{[\"linalg.pack\"]} in %root\n"
    "    : (!op) -> !transform.op<\"linalg.pack\">\n"
    "transform.foreach %packs : !transform.op<\"linalg.pack\"> {\n"
    "^bb0(%pack: !transform.op<\"linalg.pack\">):\n"
    "  %parts:3 = transform.structured.lower_pack %pack : (!transform.op<\"linalg.pack\">)\n"
    "      -> (!transform.op<\"tensor.pad\">, !transform.op<\"tensor.expand_shape\">,\n"
    "          !transform.op<\"linalg.transpose\">)\n"
    "}\n"
    "%unpacks = transform.structured.match ops{[\"linalg.unpack\"]} in %root\n"
    "    : (!op) -> !transform.op<\"linalg.unpack\">\n"
    "transform.foreach %unpacks : !transform.op<\"linalg.unpack\"> {\n"
    "^bb0(%unpack: !transform.op<\"linalg.unpack\">):\n"
    "  %parts:4 = transform.structured.lower_unpack %unpack : (!transform.op<\"linalg.unpack\">)\n"
    "      -> (!transform.op<\"tensor.empty\">, !transform.op<\"linalg.transpose\">,\n"
    "          !transform.op<\"tensor.collapse_shape\">, !transform.op<\"tensor.extract_slice\">)\n"
    "}\n";

static const char to_buffers[] =
    "convert-elementwise-to-linalg, canonicalize,"
    "one-shot-bufferize{bufferize-function-boundaries allow-return-allocs-from-loops"
    "  function-boundary-type-conversion=identity-layout-map},"
    "buffer-deallocation-pipeline, func.func(optimize-allocation-liveness),"
    "convert-bufferization-to-memref";

// A tile of the right operand stays in the cache, and the innermost loop runs along its rows, where
// LLVM can vectorise it. Each sum keeps its order.
static const char tile_script[] =
    "%mm = transform.structured.match ops{[\"linalg.matmul\"]} in %root : (!op) -> !op\n"
    "%tile, %loops:2 = transform.structured.tile_using_for %mm tile_sizes [0, 512, 64]\n"
    "    : (!op) -> (!op, !op, !op)\n"
    "%generic = transform.structured.generalize %tile : (!op) -> !op\n"
    "%done = transform.structured.interchange %generic iterator_interchange = [0, 2, 1]\n"
    "    : (!op) -> !op\n"
    "%bmm = transform.structured.match ops{[\"linalg.batch_matmul\"]} in %root : (!op) -> !op\n"
    "%batched = transform.structured.generalize %bmm : (!op) -> !op\n"
    "%turned = transform.structured.interchange %batched iterator_interchange = [0, 1, 3, 2]\n"
    "    : (!op) -> !op\n";

static const char to_llvm[] =
    "convert-linalg-to-loops, convert-vector-to-scf, scf-forall-to-for, memref-expand,"
    "expand-strided-metadata,"
    "lower-affine, convert-complex-to-standard, convert-math-to-funcs{convert-ctlz=false},"
    "arith-expand, convert-scf-to-cf, convert-math-to-llvm, convert-math-to-libm,"
    "convert-vector-to-llvm, convert-to-llvm, reconcile-unrealized-casts";

static void ignore(MlirStringRef text, void *context) {
  (void)text;
  (void)context;
}

static bool run_passes(MlirOperation module, const char *pipeline) {
  MlirPassManager manager =
      mlirPassManagerCreateOnOperation(mlirOperationGetContext(module), as_ref("builtin.module"));
  mlirPassManagerEnableVerifier(manager, false); // once at the end is enough
  bool ok = mlirLogicalResultIsSuccess(mlirOpPassManagerAddPipeline(
                mlirPassManagerGetAsOpPassManager(manager), as_ref(pipeline), ignore, NULL)) &&
            mlirLogicalResultIsSuccess(mlirPassManagerRunOnOp(manager, module));
  mlirPassManagerDestroy(manager);
  return ok && mlirOperationVerify(module);
}

static bool run_script(MlirOperation module, const char *body, AsArena *arena) {
  const char *text =
      as_arena_format(arena,
                      "!op = !transform.any_op\n"
                      "module attributes {transform.with_named_sequence} {\n"
                      "transform.named_sequence @run(%%root: !op {transform.readonly}) {\n"
                      "%stransform.yield\n}}",
                      body);
  MlirOperation script =
      mlirOperationCreateParse(mlirOperationGetContext(module), as_ref(text), as_ref("lowering"));
  if (mlirOperationIsNull(script))
    return false;
  MlirTransformOptions options = mlirTransformOptionsCreate();
  mlirTransformOptionsEnableExpensiveChecks(options, false);
  bool ok = mlirLogicalResultIsSuccess(mlirTransformApplyNamedSequence(
      module, mlirBlockGetFirstOperation(as_op_body(script)), script, options));
  mlirTransformOptionsDestroy(options);
  mlirOperationDestroy(script);
  return ok;
}

static MlirWalkResult find_unregistered(MlirOperation op, void *found) {
  if (as_op_is_registered(op))
    return MlirWalkResultAdvance;
  *(MlirOperation *)found = op;
  return MlirWalkResultInterrupt;
}

static MlirWalkResult find_unlowered(MlirOperation op, void *found) {
  if (as_ref_starts(as_op_name(op), "llvm.") || as_ref_starts(as_op_name(op), "builtin."))
    return MlirWalkResultAdvance;
  *(MlirOperation *)found = op;
  return MlirWalkResultInterrupt;
}

static bool check(MlirOperation module, MlirOperationWalkCallback find, AsDiag *diag) {
  MlirOperation op = {NULL};
  mlirOperationWalk(module, find, &op, MlirWalkPreOrder);
  if (mlirOperationIsNull(op))
    return true;
  as_diag_error(diag, as_op_place(op, &diag->arena), "'%s' has no native form",
                as_ref_copy(as_op_name(op), &diag->arena));
  as_diag_hint(diag, "lower it to linalg first; for ATen ops, use autoshard-opt --emit=python");
  return false;
}

static MlirWalkResult find_large(MlirOperation op, void *found) {
  enum { LARGE_ELEMENTS = 1 << 16 };
  for (intptr_t i = 0; i < mlirOperationGetNumOperands(op); i++) {
    AsShape shape;
    MlirValue operand = mlirOperationGetOperand(op, i);
    *(bool *)found |=
        mlirValueIsABlockArgument(operand) && as_type_is_bare(mlirValueGetType(operand));
    *(bool *)found |= as_type_shape(mlirValueGetType(operand), &shape) &&
                      as_shape_elements(&shape) > LARGE_ELEMENTS;
  }
  return MlirWalkResultAdvance;
}

int as_lower_choose_level(MlirOperation module) {
  bool large = false;
  mlirOperationWalk(module, find_large, &large, MlirWalkPreOrder);
  return large ? 2 : 0;
}

static MlirWalkResult replace_expansion(MlirOperation op, void *arena) {
  if (as_linalg_is_hard_to_lower(op))
    as_linalg_expand_by_reshape(op, arena);
  return MlirWalkResultAdvance;
}

bool as_lower_to_llvm(MlirOperation module, bool optimize, AsDiag *diag) {
  mlirRegisterAllPasses();
  mlirRegisterAllLLVMTranslations(mlirOperationGetContext(module));
  AsArena *arena = &diag->arena;
  mlirOperationWalk(module, replace_expansion, arena, MlirWalkPostOrder);
  if (!run_passes(module, "symbol-dce") || !check(module, find_unregistered, diag) ||
      !run_script(module, decompose_script, arena) || !run_passes(module, to_buffers))
    return false;
  as_outline_kernels(module);
  return (!optimize || run_script(module, tile_script, arena)) && run_passes(module, to_llvm) &&
         check(module, find_unlowered, diag);
}
