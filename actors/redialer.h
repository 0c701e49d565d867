#ifndef TROUPE_ACTORS_REDIALER_H_
#define TROUPE_ACTORS_REDIALER_H_

#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "runtime/core/mutex.h"
#include "runtime/executor/steps/step_protocol.h"

namespace troupe {

// Connects to lost hosts again, for steps that must not block. All who ask for
// one host share an attempt. Each waits only a little, since a host that is
// still cut off would keep it for the whole failure timeout. Thread-safe.
class Redialer {
 public:
  using Reach = std::function<absl::Status(const StepPeer&)>;  // It may block.
  using Callback = std::function<void(absl::Status)>;

  Redialer(Reach reach, Scheduler& background, Timer& timer)
      : reach_(std::move(reach)),
        background_(background),
        patience_ends_(timer, [this] { GiveUpOnOverdue(); }) {}

  // `done` is called once, from another thread.
  void Redial(const StepPeer& peer, Callback done);

 private:
  using Waiters = std::vector<std::pair<Clock::time_point, Callback>>;

  void GiveUpOnOverdue();

  const Reach reach_;
  Scheduler& background_;
  Mutex mutex_;
  // A host is here while an attempt on it lasts.
  std::map<HostId, Waiters> attempts_ ABSL_GUARDED_BY(mutex_);
  Alarm patience_ends_;
};

}  // namespace troupe

#endif  // TROUPE_ACTORS_REDIALER_H_
