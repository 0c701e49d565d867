#include "runtime/executor/leased_plan.h"

#include <mutex>
#include <utility>

#include "runtime/device/flush_denormals.h"

namespace troupe {

absl::StatusOr<std::shared_ptr<LeasedPlan>> LeasedPlan::Create(
    std::shared_ptr<const Program> program) {
  std::shared_ptr<LeasedPlan> plan(new LeasedPlan(std::move(program)));
  TROUPE_ASSIGN_OR_RETURN(plan->idle_.emplace_back(), plan->NewInstance());
  return plan;
}

absl::StatusOr<std::unique_ptr<LeasedPlan::Instance>> LeasedPlan::NewInstance()
    const {
  auto instance = std::make_unique<Instance>(*program_);
  TROUPE_ASSIGN_OR_RETURN(instance->routine,
                          instance->source.Bind(program_->graph));
  return instance;
}

absl::Status LeasedPlan::Run(absl::Span<const Tensor> feeds,
                             absl::Span<Tensor> fetches, const StopSignal& stop,
                             std::vector<NodeTiming>* trace) {
  std::unique_ptr<Instance> instance;
  if (std::lock_guard lock(lock_); !idle_.empty()) {
    instance = std::move(idle_.back());
    idle_.pop_back();
  }
  if (instance == nullptr) {
    TROUPE_ASSIGN_OR_RETURN(instance, NewInstance());
  }
  const FlushDenormals flush;
  instance->source.stop = stop;
  instance->source.trace = trace;
  instance->args.assign(feeds.begin(), feeds.end());
  absl::Status status =
      instance->routine->Call(absl::MakeSpan(instance->args), fetches);
  ResetAll(absl::MakeSpan(instance->args));
  {
    std::lock_guard lock(lock_);
    idle_.push_back(std::move(instance));
  }
  TROUPE_RETURN_IF_ERROR(status);
  for (Tensor& fetch : fetches) {
    if (fetch.IsVolatile()) {
      TROUPE_ASSIGN_OR_RETURN(
          fetch, program_->environment.device->allocator().Copy(fetch));
    }
  }
  return status;
}

}  // namespace troupe
