#ifndef TROUPE_RUNTIME_EXECUTOR_GROUPS_MODULE_RUNNER_H_
#define TROUPE_RUNTIME_EXECUTOR_GROUPS_MODULE_RUNNER_H_

#include <map>
#include <string>
#include <vector>

#include "runtime/executor/groups/device_group.h"
#include "runtime/kernels/random/random_source.h"

namespace troupe {

// Runs the modules of one group for one kernel.
class ModuleRunner {
 public:
  enum class Outcome : uint8_t {
    kDone,
    // These two leave all state as it was.
    kStale,        // A variable has another shape by now.
    kCheckFailed,  // The group must run on the host.
  };

  // `scope` goes before the names of the group's nodes.
  ModuleRunner(const DeviceGroup& group, FunctionSource& source,
               std::string scope)
      : group_(group), source_(source), scope_(std::move(scope)) {}

  // Sets the context's outputs, if it is done.
  absl::StatusOr<Outcome> Run(const GroupVariant& variant,
                              const GroupArguments& arguments,
                              KernelContext& context);

  // After kCheckFailed: the first node whose check failed.
  const Node& failed() const { return *failed_; }

 private:
  class Pass;

  absl::StatusOr<const RandomSource*> StreamOf(const Node& node);

  const DeviceGroup& group_;
  FunctionSource& source_;
  const std::string scope_;
  std::map<const Node*, RandomSource> streams_;
  const Node* failed_ = nullptr;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_EXECUTOR_GROUPS_MODULE_RUNNER_H_
