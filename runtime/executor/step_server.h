#ifndef TROUPE_RUNTIME_EXECUTOR_STEP_SERVER_H_
#define TROUPE_RUNTIME_EXECUTOR_STEP_SERVER_H_

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "runtime/executor/program.h"
#include "runtime/executor/step_protocol.h"
#include "runtime/messaging/router.h"
#include "runtime/messaging/scheduler.h"

namespace troupe {

// A worker's side of steps. A step that must wait is parked, and holds no
// thread. Thread-safe; it must outlive the scheduler's tasks.
class StepServer {
 public:
  // Turns a traced step's timings into the body of its kDone.
  using TraceEncoder = std::function<Tensor(const std::vector<NodeTiming>&)>;

  StepServer(Endpoint self, Router& router, Scheduler& scheduler,
             TraceEncoder encode_trace)
      : self_(self),
        router_(router),
        scheduler_(scheduler),
        encode_trace_(std::move(encode_trace)) {}

  // `peers` is indexed as the plan's partitions are; an entry has an endpoint
  // if this partition exchanges tensors with it. Fails if a kernel cannot be
  // made.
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
  class Step;

  Step* FindOrAddStep(const std::shared_ptr<Plan>& plan,
                      const Message& message);
  void AbortSteps(Plan& plan,
                  const std::function<bool(uint64_t handle)>& chosen,
                  const absl::Status& reason, std::vector<Step*>& runnable);
  bool Send(Message message);

  const Endpoint self_;
  Router& router_;
  Scheduler& scheduler_;
  const TraceEncoder encode_trace_;
  std::array<std::atomic<int64_t>, 3> bytes_sent_{};

  SpinLock lock_;  // Guards `plans_`, the plans, and the marked part of steps.
  absl::flat_hash_map<uint64_t, std::shared_ptr<Plan>> plans_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_EXECUTOR_STEP_SERVER_H_
