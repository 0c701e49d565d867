#ifndef TROUPE_ACTORS_NETWORK_NETWORK_LOOP_H_
#define TROUPE_ACTORS_NETWORK_NETWORK_LOOP_H_

#include <atomic>
#include <thread>

#include "absl/functional/function_ref.h"
#include "runtime/core/mutex.h"
#include "runtime/messaging/scheduler.h"

// NOLINTBEGIN(readability-identifier-naming)
namespace caf::io::network {
class default_multiplexer;
class multiplexer;
}  // namespace caf::io::network
// NOLINTEND(readability-identifier-naming)

namespace troupe {

// CAF's event loop for sockets, which threads turn one at a time.
//
// A change of thread costs several times what a small message does. So a thread
// that sends writes to the socket itself, and one that spins reads from it. The
// loop's own thread waits on the sockets whenever nobody has polled of late.
// Thread-safe.
class NetworkLoop final : public Scheduler::Watcher {
 public:
  // `multiplexer` must have no thread of CAF's.
  explicit NetworkLoop(caf::io::network::multiplexer& multiplexer);
  ~NetworkLoop() override;

  bool Poll() override;
  void Resume() override;

  // Calls `work` as a broker's handler would be called, unless some thread is
  // turning the loop. Returns whether it did.
  bool TryInTurn(absl::FunctionRef<void()> work);

 private:
  class Turn;

  void ThreadMain();

  caf::io::network::default_multiplexer& multiplexer_;
  SpinLock turning_;  // Only ever tried, since its holder may be blocked.
  std::atomic<Clock::time_point> relieved_until_{};

  Mutex mutex_;
  CondVar wake_;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace troupe

#endif  // TROUPE_ACTORS_NETWORK_NETWORK_LOOP_H_
