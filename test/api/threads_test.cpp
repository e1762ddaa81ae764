// From C++, and from several threads with a context each: every plan equals the one made alone.

#include <autoshard/autoshard.h>

#include <future>
#include <iostream>
#include <string>
#include <vector>

// Returns the report, or nothing on failure.
static std::string plan(int ranks) {
  MlirContext context = mlirContextCreateWithThreading(false);
  AutoshardSession *session = autoshard_session_create(nullptr, nullptr);
  autoshard_register_dialect(context);
  MlirModule module = mlirModuleCreateParseFromFile(
      context, mlirStringRefCreateFromCString("examples/c-api/mlp.mlir"));
  MlirPassManager manager = mlirPassManagerCreate(context);
  autoshard_session_set_option(session, "mesh", ("x=" + std::to_string(ranks)).c_str());
  autoshard_session_set_option(session, "cluster", ranks % 2 ? "a100" : "h100"); // parses XML
  autoshard_session_set_option(session, "memory-limit", "1.5GiB");
  autoshard_session_add_pipeline(session, manager, nullptr);

  std::string report;
  auto append = [](MlirStringRef part, void *text) {
    static_cast<std::string *>(text)->append(part.data, part.length);
  };
  if (mlirLogicalResultIsSuccess(mlirPassManagerRunOnOp(manager, mlirModuleGetOperation(module))))
    autoshard_session_print(session, module, "json", append, &report);
  mlirPassManagerDestroy(manager);
  mlirModuleDestroy(module);
  autoshard_session_destroy(session);
  mlirContextDestroy(context);
  return report;
}

int main() {
  // The threads go first, so that they also race through whatever is set up on first use.
  constexpr int kinds = 4, threads = 3 * kinds;
  std::vector<std::future<std::string>> futures;
  for (int i = 0; i < threads; i++)
    futures.push_back(std::async(std::launch::async, plan, 2 + i % kinds));
  std::vector<std::string> reports;
  for (auto &future : futures)
    reports.push_back(future.get());

  for (int kind = 0; kind < kinds; kind++) {
    std::string alone = plan(2 + kind), mesh = "\"mesh\": \"x=" + std::to_string(2 + kind) + "\"";
    for (int i = kind; i < threads; i += kinds) {
      if (reports[i] != alone || alone.find(mesh) == std::string::npos) {
        std::cerr << "thread " << i << " gave\n" << reports[i] << "and alone it gives\n" << alone;
        return 1;
      }
    }
  }
}
