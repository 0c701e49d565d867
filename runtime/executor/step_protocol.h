// What the two sides of a step share.
//
// The client sends kStart to each worker of the plan, with that worker's feeds.
// Workers send each other kTensors, and each ends with one kDone, which carries
// its fetches. At the first error the client sends kAbort to those that are not
// done, so the error that it reports is always the first cause.
#ifndef TROUPE_RUNTIME_EXECUTOR_STEP_PROTOCOL_H_
#define TROUPE_RUNTIME_EXECUTOR_STEP_PROTOCOL_H_

#include <string>

#include "runtime/core/cancellation.h"
#include "runtime/core/status.h"
#include "runtime/messaging/transport.h"

namespace troupe {

struct StepPeer {
  std::string device;
  Endpoint endpoint = 0;
};

// The Scheduler's owner for a step's tasks. Never 0.
constexpr uint64_t StepOwner(uint64_t handle, uint64_t step) {
  return (handle << 33 ^ step << 1) | 1;
}

// Zero means no deadline, as does a time beyond the clock's range.
inline Clock::time_point DeadlineAfter(Clock::duration timeout) {
  if (timeout == Clock::duration::zero()) return kNoDeadline;
  const Clock::time_point now = Clock::now();
  return timeout < kNoDeadline - now ? now + timeout : kNoDeadline;
}

inline absl::Status WorkerLost(const std::string& device,
                               absl::string_view why = "it cannot be reached") {
  return Unavailable("worker ", device, " is lost: ", why);
}

inline absl::Status WorkerRestarted(const std::string& device) {
  return Aborted("worker ", device,
                 " was restarted, and has lost this session's variables and "
                 "plans; make a new session");
}

}  // namespace troupe

#endif  // TROUPE_RUNTIME_EXECUTOR_STEP_PROTOCOL_H_
