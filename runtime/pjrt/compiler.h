#ifndef TROUPE_RUNTIME_PJRT_COMPILER_H_
#define TROUPE_RUNTIME_PJRT_COMPILER_H_

#include <memory>
#include <string>
#include <utility>

#include "runtime/pjrt/latch.h"
#include "runtime/pjrt/plugin.h"

namespace troupe {

// What a worker's status says while one of its modules is being compiled.
inline constexpr char kWaitsForCompiler[] = "waits for its device's compiler";

// A module that is compiled, or waits its turn. Thread-safe.
class Compilation {
 public:
  explicit Compilation(std::string module) : module_(std::move(module)) {}

  // If `stop` ends the wait, the work goes on for whoever asks next.
  absl::StatusOr<PluginExecutable*> Await(const StopSignal& stop) {
    TROUPE_RETURN_IF_ERROR(done_.Await(stop));
    return executable_.get();
  }

  bool HasFailed() { return done_.HasFailed(); }

 private:
  friend class Compiler;

  const std::string module_;
  std::unique_ptr<PluginExecutable> executable_;
  Latch done_;
};

// Compiles one device's modules on threads of its own, since a plug-in's
// compiler cannot be interrupted and a step's wait can. Thread-safe.
class Compiler {
 public:
  // It must outlive its compilations.
  Compiler(std::shared_ptr<PluginClient> client, int device);
  // It does not wait for a module that is being compiled. The process does when
  // it exits, since the plug-in must not be torn down under its compiler.
  ~Compiler();
  Compiler(const Compiler&) = delete;
  Compiler& operator=(const Compiler&) = delete;

  // Equal modules share a compilation while anybody holds it. One that nobody
  // holds when its turn comes is skipped.
  std::shared_ptr<Compilation> Start(std::string module);

  bool IsBusy() const;

 private:
  class Workshop;

  std::unique_ptr<Workshop> workshop_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_PJRT_COMPILER_H_
