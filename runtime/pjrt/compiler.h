#ifndef TROUPE_RUNTIME_PJRT_COMPILER_H_
#define TROUPE_RUNTIME_PJRT_COMPILER_H_

#include <deque>
#include <memory>
#include <string>
#include <thread>

#include "absl/container/flat_hash_map.h"
#include "runtime/pjrt/latch.h"
#include "runtime/pjrt/plugin.h"

namespace troupe {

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

// Compiles one device's modules on a thread of its own, since a plug-in's
// compiler cannot be interrupted and a step's wait can. Thread-safe.
class Compiler {
 public:
  // `client` must outlive this, and this its compilations.
  Compiler(PluginClient& client, int device)
      : client_(client), device_(device) {}
  // Waits for the module that is being compiled, if any.
  ~Compiler();
  Compiler(const Compiler&) = delete;
  Compiler& operator=(const Compiler&) = delete;

  // Equal modules share a compilation while anybody holds it. One that nobody
  // holds when its turn comes is skipped.
  std::shared_ptr<Compilation> Start(std::string module);

 private:
  void Work();
  std::shared_ptr<Compilation> AwaitNext();

  PluginClient& client_;
  const int device_;
  Mutex mutex_;
  CondVar changed_;
  // By the hash of the module.
  absl::flat_hash_map<size_t, std::weak_ptr<Compilation>> known_
      ABSL_GUARDED_BY(mutex_);
  std::deque<std::weak_ptr<Compilation>> waiting_ ABSL_GUARDED_BY(mutex_);
  bool is_ending_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;  // Started with the first module.
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_PJRT_COMPILER_H_
