#ifndef TROUPE_RUNTIME_EXECUTOR_STEPS_LEASED_PLAN_H_
#define TROUPE_RUNTIME_EXECUTOR_STEPS_LEASED_PLAN_H_

#include <memory>
#include <vector>

#include "runtime/core/mutex.h"
#include "runtime/executor/program.h"
#include "runtime/executor/steps/admission.h"

namespace troupe {

// A plan that lies wholly on one device, run on its callers' own threads. Runs
// that overlap each have their own kernels. Thread-safe.
class LeasedPlan {
 public:
  // Fails if a kernel cannot be made. `admission` is the device's, and must
  // last as long as the program's environment.
  static absl::StatusOr<std::shared_ptr<LeasedPlan>> Create(
      std::shared_ptr<const Program> program, Admission& admission);

  // `feeds` must match the plan's `_Arg` nodes in number and type, and
  // `fetches` its `_Retval` nodes in number. `trace` may be null.
  absl::Status Run(absl::Span<const Tensor> feeds, absl::Span<Tensor> fetches,
                   const StopSignal& stop, std::vector<NodeTiming>* trace) {
    return admission_.is_needed() ? RunInTurn(feeds, fetches, stop, trace)
                                  : RunNow(feeds, fetches, stop, trace);
  }

 private:
  // What one run needs for itself.
  struct Instance {
    explicit Instance(const Program& program) : source(program) {}

    FunctionSource source;
    std::unique_ptr<Routine> routine;
    std::vector<Tensor> args;
  };

  LeasedPlan(std::shared_ptr<const Program> program, Admission& admission);

  absl::StatusOr<std::unique_ptr<Instance>> NewInstance() const;
  absl::Status RunInTurn(absl::Span<const Tensor> feeds,
                         absl::Span<Tensor> fetches, const StopSignal& stop,
                         std::vector<NodeTiming>* trace);
  absl::Status RunNow(absl::Span<const Tensor> feeds,
                      absl::Span<Tensor> fetches, const StopSignal& stop,
                      std::vector<NodeTiming>* trace);
  // Takes back `instance`, which is null if it could not be made.
  void EndRun(std::unique_ptr<Instance>& instance);

  const std::shared_ptr<const Program> program_;
  Admission& admission_;
  const std::shared_ptr<Admission::History> history_;
  SpinLock lock_;
  std::vector<std::unique_ptr<Instance>> idle_ ABSL_GUARDED_BY(lock_);
  int running_ ABSL_GUARDED_BY(lock_) = 0;
  int most_running_ ABSL_GUARDED_BY(lock_) = 0;  // Since it was last zero.
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_EXECUTOR_STEPS_LEASED_PLAN_H_
