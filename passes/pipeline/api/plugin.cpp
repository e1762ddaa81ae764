// The entry points of the mlir-opt plugin. They are C++ because MLIR's C API can neither register a
// pass nor emit a warning; everything else is in registered.c.

#include "passes/pipeline/api/registered.h"

#include <mlir/CAPI/IR.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/Pass/Pass.h>
#include <mlir/Pass/PassManager.h>
#include <mlir/Tools/Plugins/DialectPlugin.h>

// The value of an option that MLIR prints as it is, where it would put a string in braces.
struct AsVerbatim {
  std::string text;
};

template <> struct llvm::cl::parser<AsVerbatim> : basic_parser<AsVerbatim> {
  using basic_parser::basic_parser;
  static bool parse(Option &, StringRef, StringRef text, AsVerbatim &value) {
    value.text = text.str();
    return false;
  }
  static void print(raw_ostream &stream, const AsVerbatim &value) {
    stream << value.text;
  }
  void printOptionDiff(const Option &, const AsVerbatim &, const OptVal &, size_t) const {}
};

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
      : OperationPass(typeOf(index)), stage(index) {
    setArguments(options);
  }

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
    setArguments(options);
    return mlir::success();
  }

private:
  static mlir::TypeID typeOf(int index) {
    return mlir::TypeID::getFromOpaquePointer(as_pipeline_pass_id(index));
  }

  // MLIR prints each option as NAME=VALUE. One option stands for all of ours, with their text up to
  // the first "=" as its name. So a printed pipeline, as in a crash reproducer, has them as given.
  void setArguments(llvm::StringRef options) {
    options = options.trim();
    if (options.empty() || printed)
      return;
    arguments = options.str() + (options.contains('=') ? "" : "=true");
    auto [name, value] = llvm::StringRef(arguments).split('=');
    printed.emplace(*this, name);
    printed->setValue(AsVerbatim{value.str()});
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
  std::optional<Option<AsVerbatim>> printed;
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
      [](mlir::OpPassManager &manager, llvm::StringRef options, auto fail) {
        if (manager.getOpName().value_or("builtin.module") != "builtin.module")
          return fail("'" AS_WHOLE_PIPELINE "' runs on builtin.module, and not on " +
                      manager.getOpAnchorName());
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
