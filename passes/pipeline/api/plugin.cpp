// The entry points of the mlir-opt plugin. They are C++ because MLIR's C API can neither register a
// pass nor emit a warning; everything else is in registered.c.

#include "passes/pipeline/api/registered.h"

#include <mlir/CAPI/IR.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/Pass/Pass.h>
#include <mlir/Pass/PassManager.h>
#include <mlir/Tools/Plugins/DialectPlugin.h>

namespace {

void emit(MlirLocation location, AutoshardSeverity severity, const char *text) {
  mlir::Location where = unwrap(location);
  (severity == AUTOSHARD_ERROR     ? mlir::emitError(where)
   : severity == AUTOSHARD_WARNING ? mlir::emitWarning(where)
                                   : mlir::emitRemark(where))
      << llvm::Twine(text);
}

class Pass : public mlir::OperationPass<mlir::ModuleOp> {
public:
  explicit Pass(int index, llvm::StringRef options = "")
      : OperationPass(typeOf(index)), stage(index), arguments(options) {}

  llvm::StringRef getName() const override {
    return as_pipeline_pass_name(stage);
  }
  llvm::StringRef getArgument() const override {
    return as_pipeline_pass_name(stage);
  }
  llvm::StringRef getDescription() const override {
    return as_pipeline_pass_description(stage);
  }

  mlir::LogicalResult
  initializeOptions(llvm::StringRef options,
                    llvm::function_ref<mlir::LogicalResult(const llvm::Twine &)>) override {
    arguments = options.str();
    return mlir::success();
  }

private:
  static mlir::TypeID typeOf(int index) {
    return mlir::TypeID::getFromOpaquePointer(as_pipeline_pass_id(index));
  }

  std::unique_ptr<mlir::Pass> clonePass() const override {
    return std::make_unique<Pass>(stage, arguments);
  }

  void runOnOperation() override {
    if (!as_registered_run(stage, arguments.c_str(), wrap(getOperation().getOperation()), emit))
      signalPassFailure();
  }

  int stage;
  std::string arguments;
};

void loadDialectWithFunc(mlir::DialectRegistry *registry) {
  registry->addExtension(+[](mlir::MLIRContext *context, mlir::func::FuncDialect *) {
    autoshard_register_dialect(wrap(context));
  });
}

} // namespace

void autoshard_register_passes() {
  if (mlir::PassPipelineInfo::lookup(AS_WHOLE_PIPELINE))
    return;
  for (int stage = 0; as_pipeline_pass_name(stage); stage++)
    mlir::registerPass([stage] { return std::make_unique<Pass>(stage); });
  mlir::registerPassPipeline(
      AS_WHOLE_PIPELINE, "Run autoshard's passes, from tags to the schedule",
      [](mlir::OpPassManager &manager, llvm::StringRef options, auto) {
        for (int stage = 0; stage <= AS_STAGE_SCHEDULE; stage++)
          manager.addPass(std::make_unique<Pass>(stage, stage ? "" : options));
        return mlir::success();
      },
      [](auto) {});
}

extern "C" AUTOSHARD_EXPORT mlir::PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "autoshard", AUTOSHARD_VERSION, autoshard_register_passes};
}

extern "C" AUTOSHARD_EXPORT mlir::DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "autoshard", AUTOSHARD_VERSION, loadDialectWithFunc};
}
