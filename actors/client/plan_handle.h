#ifndef TROUPE_ACTORS_CLIENT_PLAN_HANDLE_H_
#define TROUPE_ACTORS_CLIENT_PLAN_HANDLE_H_

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "actors/client/run_queue.h"
#include "actors/options.h"
#include "actors/outcome.h"
#include "runtime/executor/steps/step_client.h"

namespace troupe {
namespace pb {
class PlanHold;
}  // namespace pb

class Client;
class LeasedPlan;

// A client's hold on a plan. Every run holds a use of it, and it is given back
// to the master only when none is left. Thread-safe, but not for the threads of
// actors or completions, since releasing it waits.
class PlanHandle {
 public:
  // While one exists, the plan is not released.
  class Use {
   public:
    explicit Use(PlanHandle& plan)
        : plan_(plan),
          admitted_((plan.state_.fetch_add(kOneUse) & kEnded) == 0) {}
    ~Use() {
      if ((plan_.state_.fetch_sub(kOneUse) & kEnded) != 0) [[unlikely]]
        plan_.NoteUseEnded();
    }
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;

    // Why the plan can no longer be run, if that is so.
    absl::Status status() const {
      return admitted_ ? absl::OkStatus() : plan_.WhyEnded();
    }

   private:
    PlanHandle& plan_;
    const bool admitted_;
  };

  // From the master's answer to MakeCallable or Attach. If the workers cannot
  // be reached within `patience`, the hold is given back.
  static absl::StatusOr<std::shared_ptr<PlanHandle>> Open(
      std::shared_ptr<Client> client, const pb::PlanHold& reply,
      const Patience& patience = {});

  ~PlanHandle();

  CallableHandle handle() const { return route_.handle; }
  const ProgramShape& shape() const { return shape_; }
  // To rename feeds and fetches, before another thread has the handle.
  ProgramShape& mutable_shape() { return shape_; }
  const std::shared_ptr<Client>& client() const { return client_; }
  // The devices that read files and are in another process.
  const std::vector<std::string>& remote_file_readers() const {
    return remote_file_readers_;
  }
  // What the user should know of how the plan runs.
  const std::vector<std::string>& notes() const { return notes_; }
  bool released() const { return (state_ & kEnded) != 0; }

  absl::Status Run(absl::Span<const Tensor> feeds, std::vector<Tensor>* fetches,
                   const RunOptions& options);

  // Called once, on any thread, and must not block.
  using Completion = std::function<void(absl::StatusOr<std::vector<Tensor>>)>;
  // What `options` points to must last until then.
  void RunAsync(std::vector<Tensor> feeds, const RunOptions& options,
                Completion completion);

  // Refuses new runs, waits for those in flight, and has every worker free its
  // part. Doing so again does nothing.
  absl::Status Release();

  // For the session's end: refuses new runs and cancels those in flight. The
  // master frees the plan with the session, once Drain has returned.
  void Cancel();
  void Drain();

 private:
  friend class PartialRun;
  class AsyncRun;

  static constexpr uint32_t kEnded = 1;
  static constexpr uint32_t kOneUse = 2;

  explicit PlanHandle(std::shared_ptr<Client> client)
      : client_(std::move(client)) {}

  absl::Status Connect(const pb::PlanHold& reply, const Patience& patience);
  absl::Status CheckFeed(size_t index, const Tensor& feed) const;
  absl::Status CheckFeeds(absl::Span<const Tensor> feeds) const;
  // A worker may read a feed after the run has returned.
  absl::Status MakeSendable(absl::Span<Tensor> feeds) const;
  StopSignal StopSignalFor(const RunOptions& options) const {
    return {options.cancellation, &route_.cancelled,
            DeadlineAfter(options.timeout)};
  }
  absl::Status RunLeased(absl::Span<const Tensor> feeds,
                         absl::Span<Tensor> fetches, const StopSignal& stop,
                         RunMetadata* metadata);
  absl::Status RunOnWorkers(absl::Span<const Tensor> feeds,
                            absl::Span<Tensor> fetches,
                            const RunOptions& options);
  // Takes the results and timings of a step that has succeeded.
  absl::Status Collect(ClientStep& step, absl::Span<Tensor> fetches,
                       int64_t start_ns, RunMetadata* metadata) const;
  // For such an error, Diagnose asks the master, and so blocks.
  static bool MayNeedDiagnosis(const absl::Status& error) {
    return absl::IsAborted(error) || absl::IsUnavailable(error);
  }
  absl::Status Diagnose(const absl::Status& error) const;
  absl::Status WhyEnded() const;
  void NoteUseEnded();

  const std::shared_ptr<Client> client_;
  ProgramShape shape_;
  StepRoute route_;
  std::vector<std::vector<int>> feeds_of_fetch_;  // For partial runs.
  std::vector<std::string> remote_file_readers_;
  std::vector<std::string> notes_;
  std::shared_ptr<LeasedPlan> lease_;

  std::atomic<uint32_t> state_{0};
  Mutex drain_mutex_;
  CondVar drained_;
  Mutex release_mutex_;  // Held while releasing.
  bool held_ ABSL_GUARDED_BY(release_mutex_) = true;
  std::optional<RunQueue> async_runs_;  // Set by Connect.
};

}  // namespace troupe

#endif  // TROUPE_ACTORS_CLIENT_PLAN_HANDLE_H_
