// Stands in for MLIR's RegisterEverything in the standalone compiler, so that the linker can leave
// out the dialects that no input to autoshard holds, and all of LLVM's code generation.

#include <mlir-c/Dialect/Affine.h>
#include <mlir-c/Dialect/Arith.h>
#include <mlir-c/Dialect/Bufferization.h>
#include <mlir-c/Dialect/Complex.h>
#include <mlir-c/Dialect/ControlFlow.h>
#include <mlir-c/Dialect/Func.h>
#include <mlir-c/Dialect/IRDL.h>
#include <mlir-c/Dialect/Index.h>
#include <mlir-c/Dialect/Linalg.h>
#include <mlir-c/Dialect/MLProgram.h>
#include <mlir-c/Dialect/Math.h>
#include <mlir-c/Dialect/MemRef.h>
#include <mlir-c/Dialect/SCF.h>
#include <mlir-c/Dialect/Shard.h>
#include <mlir-c/Dialect/Tensor.h>
#include <mlir-c/Dialect/UB.h>
#include <mlir-c/RegisterEverything.h>
#include <mlir-c/Transforms.h>

void mlirRegisterAllDialects(MlirDialectRegistry registry) {
  const MlirDialectHandle dialects[] = {
      mlirGetDialectHandle__affine__(),        mlirGetDialectHandle__arith__(),
      mlirGetDialectHandle__bufferization__(), mlirGetDialectHandle__cf__(),
      mlirGetDialectHandle__complex__(),       mlirGetDialectHandle__func__(),
      mlirGetDialectHandle__index__(),         mlirGetDialectHandle__irdl__(),
      mlirGetDialectHandle__linalg__(),        mlirGetDialectHandle__math__(),
      mlirGetDialectHandle__memref__(),        mlirGetDialectHandle__ml_program__(),
      mlirGetDialectHandle__scf__(),           mlirGetDialectHandle__shard__(),
      mlirGetDialectHandle__tensor__(),        mlirGetDialectHandle__ub__(),
  };
  for (size_t i = 0; i < sizeof dialects / sizeof dialects[0]; i++)
    mlirDialectHandleInsertDialect(dialects[i], registry);
}

void mlirRegisterAllPasses(void) {
  mlirRegisterTransformsCanonicalizer();
  mlirRegisterTransformsCSE();
  mlirRegisterTransformsSymbolDCE();
}
