// The runs of a PlanHandle that no thread waits for.

#include <utility>

#include "actors/client/client.h"
#include "actors/client/clock_alignment.h"
#include "actors/client/plan_handle.h"
#include "actors/host.h"
#include "actors/timings.h"

namespace troupe {

// It owns itself, and holds a use of the plan, from RunAsync to its completion.
// It holds no pointer that owns the plan, since the last of those waits for the
// host's threads, on one of which this ends.
class PlanHandle::AsyncRun {
 public:
  AsyncRun(PlanHandle& plan, std::vector<Tensor> feeds,
           const RunOptions& options, Completion completion)
      : plan_(plan),
        feeds_(std::move(feeds)),
        fetches_(plan.shape_.results.size()),
        stop_(plan.StopSignalFor(options)),
        metadata_(options.metadata),
        completion_(std::move(completion)) {
    plan_.state_ += kOneUse;
  }

  void Queue() {
    plan_.async_runs_->Add({stop_, [this](const absl::Status& stopped) {
                              has_place_ = stopped.ok();
                              stopped.ok() ? Start() : End(stopped);
                            }});
  }

 private:
  void Start() {
    Host& host = plan_.client_->host();
    if (plan_.lease_ != nullptr) {
      return host.leased_runs().Post([this] {
        End(plan_.RunLeased(feeds_, absl::MakeSpan(fetches_), stop_,
                            metadata_));
      });
    }
    const absl::Status sendable = plan_.MakeSendable(absl::MakeSpan(feeds_));
    if (!sendable.ok()) return End(sendable);
    start_ns_ = WallTime();
    plan_.client_->steps().Start(
        plan_.route_, metadata_ != nullptr ? Message::kTrace : 0,
        absl::MakeSpan(feeds_), stop_,
        [this, &host](const absl::Status& status, ClientStep& step) {
          if (status.ok())
            return End(plan_.Collect(step, absl::MakeSpan(fetches_), start_ns_,
                                     metadata_));
          if (!MayNeedDiagnosis(status)) return End(status);
          host.background().Post(
              [this, status] { End(plan_.Diagnose(status)); });
        });
  }

  void End(const absl::Status& status) {
    feeds_.clear();
    if (status.ok()) {
      completion_(std::move(fetches_));
    } else {
      fetches_.clear();
      completion_(status);
    }
    PlanHandle& plan = plan_;
    if (has_place_) plan.async_runs_->NoteEnded();
    delete this;
    // Under the mutex, since the plan may go as soon as Drain has returned.
    const LockGuard lock(plan.drain_mutex_);
    plan.state_ -= kOneUse;
    plan.drained_.SignalAll();
  }

  PlanHandle& plan_;
  std::vector<Tensor> feeds_;
  std::vector<Tensor> fetches_;
  const StopSignal stop_;
  RunMetadata* const metadata_;
  const Completion completion_;
  bool has_place_ = false;
  int64_t start_ns_ = 0;
};

void PlanHandle::RunAsync(std::vector<Tensor> feeds, const RunOptions& options,
                          Completion completion) {
  const Use use(*this);
  absl::Status status = use.status();
  if (status.ok()) status = CheckFeeds(feeds);
  if (!status.ok()) return completion(status);
  if (options.metadata != nullptr) *options.metadata = {};
  (new AsyncRun(*this, std::move(feeds), options, std::move(completion)))
      ->Queue();
}

}  // namespace troupe
