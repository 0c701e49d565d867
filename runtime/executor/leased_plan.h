#ifndef TROUPE_RUNTIME_EXECUTOR_LEASED_PLAN_H_
#define TROUPE_RUNTIME_EXECUTOR_LEASED_PLAN_H_

#include <memory>
#include <vector>

#include "runtime/core/mutex.h"
#include "runtime/executor/program.h"

namespace troupe {

// A plan that lies wholly on one device, run on its callers' own threads.
// Thread-safe.
class LeasedPlan {
 public:
  // Fails if a kernel cannot be made.
  static absl::StatusOr<std::shared_ptr<LeasedPlan>> Create(
      std::shared_ptr<const Program> program);

  // `feeds` must match the plan's `_Arg` nodes in number and type, and
  // `fetches` its `_Retval` nodes in number. `trace` may be null.
  absl::Status Run(absl::Span<const Tensor> feeds, absl::Span<Tensor> fetches,
                   const StopSignal& stop, std::vector<NodeTiming>* trace);

 private:
  // What one run needs for itself.
  struct Instance {
    explicit Instance(const Program& program) : source(program) {}

    FunctionSource source;
    std::unique_ptr<Routine> routine;
    std::vector<Tensor> args;
  };

  explicit LeasedPlan(std::shared_ptr<const Program> program)
      : program_(std::move(program)) {}

  absl::StatusOr<std::unique_ptr<Instance>> NewInstance() const;

  const std::shared_ptr<const Program> program_;
  SpinLock lock_;  // Guards `idle_`.
  std::vector<std::unique_ptr<Instance>> idle_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_EXECUTOR_LEASED_PLAN_H_
