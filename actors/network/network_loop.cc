#include "actors/network/network_loop.h"

#include <caf/io/network/default_multiplexer.hpp>

namespace troupe {
namespace {

// The longest that a message waits after the last poller has left to compute.
constexpr std::chrono::microseconds kRelief{500};
constexpr std::chrono::microseconds kWaitForTurn{50};

}  // namespace

// While it is true, CAF takes this thread for the loop's, and queues its
// messages without a system call. Other threads' go through a pipe.
class NetworkLoop::Turn {
 public:
  // The analysis cannot follow a lock that is held only if `taken_`.
  explicit Turn(NetworkLoop& loop) ABSL_NO_THREAD_SAFETY_ANALYSIS
      : loop_(loop),
        taken_(loop.turning_.try_lock()) {
    if (taken_) loop_.multiplexer_.thread_id(std::this_thread::get_id());
  }
  ~Turn() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    if (!taken_) return;
    loop_.multiplexer_.thread_id({});
    loop_.turning_.unlock();
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

  explicit operator bool() const { return taken_; }

 private:
  NetworkLoop& loop_;
  const bool taken_;
};

NetworkLoop::NetworkLoop(caf::io::network::multiplexer& multiplexer)
    : multiplexer_(
          static_cast<caf::io::network::default_multiplexer&>(multiplexer)) {
  multiplexer_.thread_id({});
  thread_ = std::thread([this] { ThreadMain(); });
}

NetworkLoop::~NetworkLoop() {
  {
    const LockGuard lock(mutex_);
    stopping_ = true;
  }
  wake_.Signal();
  multiplexer_.post([] {});
  thread_.join();
}

bool NetworkLoop::Poll() {
  relieved_until_.store(Clock::now() + kRelief, std::memory_order_relaxed);
  const Turn turn(*this);
  return turn && multiplexer_.try_run_once();
}

void NetworkLoop::Resume() {
  if (relieved_until_.exchange({}) == Clock::time_point()) return;
  const LockGuard lock(mutex_);
  wake_.Signal();
}

bool NetworkLoop::TryInTurn(absl::FunctionRef<void()> work) {
  const Turn turn(*this);
  if (!turn) return false;
  work();
  multiplexer_.handle_internal_events();  // Such as a wish to write more.
  return true;
}

void NetworkLoop::ThreadMain() {
  LockGuard lock(mutex_);
  while (!stopping_) {
    if (const Clock::time_point until = relieved_until_; Clock::now() < until) {
      wake_.WaitUntil(mutex_, until);
    } else if (const Turn turn(*this); turn) {
      lock.unlock();
      multiplexer_.run_once();
      lock.lock();
    } else {
      wake_.WaitUntil(mutex_, Clock::now() + kWaitForTurn);
    }
  }
}

}  // namespace troupe
