#ifndef TROUPE_ACTORS_CLIENT_RUN_QUEUE_H_
#define TROUPE_ACTORS_CLIENT_RUN_QUEUE_H_

#include <deque>
#include <functional>

#include "runtime/core/mutex.h"
#include "runtime/messaging/timer.h"

namespace troupe {

// One callable's runs that no thread waits for. Only so many are in flight at
// once, since each of those needs kernels, and a thread whenever it computes.
// The others wait here, in order, and cost only their feeds. Thread-safe.
class RunQueue {
 public:
  struct Run {
    StopSignal stop;
    // Called once, on any thread, and must not block. With OK it starts the
    // run, which must call NoteEnded. Otherwise the run was stopped as it
    // waited.
    std::function<void(const absl::Status&)> start;
  };

  RunQueue(Timer& timer, int width)
      : free_(width), check_time_(timer, [this] { DropStopped(); }) {}

  void Add(Run run);
  void NoteEnded();

 private:
  void StartAllThatMay() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void DropStopped();

  Mutex mutex_;
  std::deque<Run> waiting_ ABSL_GUARDED_BY(mutex_);
  int free_ ABSL_GUARDED_BY(mutex_);
  // One thread at a time starts runs, so that those which end at once do not
  // recurse.
  bool is_starting_ ABSL_GUARDED_BY(mutex_) = false;
  Alarm check_time_;
};

}  // namespace troupe

#endif  // TROUPE_ACTORS_CLIENT_RUN_QUEUE_H_
