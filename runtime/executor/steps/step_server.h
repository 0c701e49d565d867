#ifndef TROUPE_RUNTIME_EXECUTOR_STEPS_STEP_SERVER_H_
#define TROUPE_RUNTIME_EXECUTOR_STEPS_STEP_SERVER_H_

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "runtime/core/mutex.h"
#include "runtime/executor/program.h"
#include "runtime/executor/steps/admission.h"
#include "runtime/executor/steps/step_protocol.h"

namespace troupe {

// A worker's side of steps. A step that must wait is parked, and holds no
// thread. Each worker of a kStart is in one kDone. Thread-safe; it must outlive
// the scheduler's tasks.
class StepServer {
 public:
  // Turns a traced step's timings into the body of its kDone.
  using TraceEncoder = std::function<Tensor(const std::vector<NodeTiming>&)>;

  // `admission` is that of the plans' device, and must outlive this.
  StepServer(Endpoint self, StepHost host, Admission& admission,
             TraceEncoder encode_trace);
  ~StepServer();

  // `peers` is indexed as the plan's partitions are; an entry has an endpoint
  // if this partition exchanges tensors with it, or is next to it in the tree.
  // Fails if a kernel cannot be made.
  absl::Status AddPlan(uint64_t id, std::shared_ptr<const Program> program,
                       std::vector<StepPeer> peers);

  // Aborts the plan's steps. The program is let go when the last has stopped.
  void RemovePlan(uint64_t id);

  // Fails every step, now and later, as those of a lost worker.
  void Leave(absl::string_view why);

  void Deliver(Message message);
  void HostLost(HostId host, const absl::Status& reason);

  // A line for each transfer that a parked step waits for.
  std::vector<std::string> DescribeWaits();

  int64_t bytes_sent(TransportKind kind) const {
    return bytes_sent_[static_cast<int>(kind)];
  }

 private:
  struct Plan;
  struct Aftermath;
  class Step;

  Step& FindOrAddStep(Plan& plan, const Message& message)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  // Aborts the step if it has started, and otherwise drops all that is its.
  void Forget(Plan& plan, StepKey key, const absl::Status& reason,
              Aftermath& aftermath) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void AbortAll(Plan& plan, const absl::Status& reason, Aftermath& aftermath)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);

  // In step_relay.cc: this worker's place in a step's tree.
  void StartBranches(const Message& start, std::vector<Message> starts,
                     const Plan& plan);
  // Takes the kDone of a child's branch, or of this worker's own part.
  void Gather(Message done);
  // To its destination, or to the client if that cannot be reached.
  void SendUp(Message done);
  // Ends the step's relay, if any. `news` is an error that the client must
  // hear.
  void Dissolve(Plan& plan, StepKey key, Aftermath& aftermath,
                const absl::Status& news = absl::OkStatus())
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void HearInquiry(Message inquiry);

  void Release(const Message& message);
  // Connects again to the lost peers from `next_peer` on, and then queues.
  void Reserve(const Message& request, size_t next_peer = 0);
  void Inquire();
  void RetryBlocked();
  Message ReplyTo(const Message& request, absl::Status status) const;
  bool Send(Message message);

  const Endpoint self_;
  const StepHost host_;
  Admission& admission_;
  const TraceEncoder encode_trace_;
  std::array<std::atomic<int64_t>, 3> bytes_sent_{};

  SpinLock lock_;  // Also guards the plans, and the marked part of steps.
  absl::flat_hash_map<uint64_t, std::shared_ptr<Plan>> plans_
      ABSL_GUARDED_BY(lock_);
  Alarm inquiry_time_;
  Alarm retry_time_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_EXECUTOR_STEPS_STEP_SERVER_H_
