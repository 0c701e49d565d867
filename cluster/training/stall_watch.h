#ifndef TROUPE_CLUSTER_TRAINING_STALL_WATCH_H_
#define TROUPE_CLUSTER_TRAINING_STALL_WATCH_H_

#include <functional>
#include <string>
#include <thread>

#include "runtime/core/cancellation.h"
#include "runtime/core/mutex.h"

namespace troupe {

class Client;

// Reports what the workers wait for when a job's steps take far too long. If
// the job has been asked to stop and still does not move, it cancels them.
// It has a thread of its own, on which it calls `log`. Thread-safe.
class StallWatch {
 public:
  // `client` and `stop`, which may be null, must outlive this.
  StallWatch(Client& client, const CancellationToken* stop,
             std::function<void(const std::string&)> log);
  ~StallWatch();

  // The steps after `step` start now, and should take about `expected`.
  void Begin(int64_t step, Clock::duration expected);
  void End();

  CancellationToken& abandon() { return abandon_; }

 private:
  void Watch();

  Client& client_;
  const CancellationToken* const stop_;
  const std::function<void(const std::string&)> log_;
  CancellationToken abandon_;

  Mutex mutex_;
  CondVar wake_;
  bool finished_ ABSL_GUARDED_BY(mutex_) = false;
  int64_t step_ ABSL_GUARDED_BY(mutex_) = 0;
  Clock::time_point began_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point report_at_ ABSL_GUARDED_BY(mutex_) = kNoDeadline;
  std::thread thread_;
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_TRAINING_STALL_WATCH_H_
