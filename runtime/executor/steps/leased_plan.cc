#include "runtime/executor/steps/leased_plan.h"

#include <algorithm>
#include <utility>

#include "runtime/device/flush_denormals.h"

namespace troupe {

LeasedPlan::LeasedPlan(std::shared_ptr<const Program> program,
                       Admission& admission)
    : program_(std::move(program)),
      admission_(admission),
      history_(std::make_shared<Admission::History>(program_->is_repeatable)) {}

absl::StatusOr<std::shared_ptr<LeasedPlan>> LeasedPlan::Create(
    std::shared_ptr<const Program> program, Admission& admission) {
  std::shared_ptr<LeasedPlan> plan(
      new LeasedPlan(std::move(program), admission));
  TROUPE_ASSIGN_OR_RETURN(std::unique_ptr<Instance> first, plan->NewInstance());
  const LockGuard lock(plan->lock_);
  plan->idle_.push_back(std::move(first));
  return plan;
}

absl::StatusOr<std::unique_ptr<LeasedPlan::Instance>> LeasedPlan::NewInstance()
    const {
  auto instance = std::make_unique<Instance>(*program_);
  TROUPE_ASSIGN_OR_RETURN(instance->routine,
                          instance->source.Bind(program_->graph));
  return instance;
}

absl::Status LeasedPlan::RunInTurn(absl::Span<const Tensor> feeds,
                                   absl::Span<Tensor> fetches,
                                   const StopSignal& stop,
                                   std::vector<NodeTiming>* trace) {
  for (bool alone = false;; alone = true) {
    Admission::Ticket ticket(admission_, history_, FeedClassOf(feeds), alone);
    TROUPE_RETURN_IF_ERROR(ticket.Await(stop));
    ticket.Watch(stop);
    const Allocator::Account::Scope scope(&ticket);
    absl::Status status = RunNow(feeds, fetches, stop, trace);
    if (!status.ok()) ResetAll(fetches);
    for (const Tensor& fetch : fetches) Allocator::Disown(fetch);
    if (!ticket.Conclude(status)) return status;
    if (trace != nullptr) trace->clear();
  }
}

ABSL_ATTRIBUTE_ALWAYS_INLINE inline void LeasedPlan::EndRun(
    std::unique_ptr<Instance>& instance) {
  int overlapped = 1;
  {
    const LockGuard lock(lock_);
    if (instance != nullptr) idle_.push_back(std::move(instance));
    if (--running_ == 0) overlapped = std::exchange(most_running_, 0);
  }
  if (overlapped > 1) admission_.NoteRest(overlapped);
}

absl::Status LeasedPlan::RunNow(absl::Span<const Tensor> feeds,
                                absl::Span<Tensor> fetches,
                                const StopSignal& stop,
                                std::vector<NodeTiming>* trace) {
  std::unique_ptr<Instance> instance;
  {
    const LockGuard lock(lock_);
    most_running_ = std::max(most_running_, ++running_);
    if (!idle_.empty()) {
      instance = std::move(idle_.back());
      idle_.pop_back();
    }
  }
  if (instance == nullptr) [[unlikely]] {
    absl::StatusOr<std::unique_ptr<Instance>> made = NewInstance();
    if (!made.ok()) {
      EndRun(instance);
      return made.status();
    }
    instance = *std::move(made);
  }
  const FlushDenormals flush;
  instance->source.stop = stop;
  instance->source.trace = trace;
  instance->args.assign(feeds.begin(), feeds.end());
  absl::Status status =
      instance->routine->Call(absl::MakeSpan(instance->args), fetches);
  ResetAll(absl::MakeSpan(instance->args));
  EndRun(instance);
  for (Tensor& fetch : fetches) {
    if (status.ok() && !Program::IsDetached(fetch)) [[unlikely]]
      status = program_->Detach(fetch);
  }
  return status;
}

}  // namespace troupe
