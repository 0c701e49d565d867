#ifndef TROUPE_CLUSTER_TRAINING_STALL_WATCH_H_
#define TROUPE_CLUSTER_TRAINING_STALL_WATCH_H_

#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

#include "runtime/core/cancellation.h"

namespace troupe {

class Client;

// Reports what the workers wait for when a job's steps take far too long. If
// the job has been asked to stop and still does not move, it cancels them.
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
  std::string DescribeWorkers();

  Client& client_;
  const CancellationToken* const stop_;
  const std::function<void(const std::string&)> log_;
  CancellationToken abandon_;

  std::mutex mutex_;  // Guards the members below.
  std::condition_variable wake_;
  bool finished_ = false;
  int64_t step_ = 0;
  Clock::time_point began_;
  Clock::time_point report_at_ = kNoDeadline;
  std::thread thread_;
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_TRAINING_STALL_WATCH_H_
