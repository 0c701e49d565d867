#ifndef TROUPE_RUNTIME_MESSAGING_SCHEDULER_H_
#define TROUPE_RUNTIME_MESSAGING_SCHEDULER_H_

#include <atomic>
#include <deque>
#include <functional>
#include <thread>
#include <vector>

#include "runtime/core/cancellation.h"
#include "runtime/core/mutex.h"

namespace troupe {

// The threads that run a host's steps, made as they are needed.
//
// Waking a thread costs more than a whole small step, so a thread that runs out
// of work spins for a while before it sleeps, and so does a client that waits
// for its step. Spinning threads also poll the sockets and MPI: the thread that
// receives a tensor is then the one that runs its step. MPI has no thread of
// its own, so while none spins, one sleeper polls it at intervals that grow
// with idleness.
//
// A spinner that yields to a busy thread waits out that thread's whole turn,
// whereas a sleeper is woken at once. So on crowded cores nobody spins.
//
// Every task runs exactly once, and none waits for a thread while fewer than
// `max_threads` are busy. Thread-safe.
class Scheduler {
 public:
  class Task {
   public:
    virtual ~Task() = default;
    virtual void Run() = 0;
    uint64_t owner = 0;  // Whose waiting thread may run this; see Help.
  };

  // A source of events that has a thread to wait for them, which rests while
  // others poll.
  class Watcher {
   public:
    virtual ~Watcher() = default;
    virtual bool Poll() = 0;  // Returns whether anything happened.
    // Ends the rest sooner than it would end itself.
    virtual void Resume() = 0;
  };

  struct Options {
    int max_spinning = 1;
    std::chrono::microseconds spin_time{0};
    int max_threads = 256;
    Watcher* watcher = nullptr;
  };

  explicit Scheduler(Options options) : options_(options) {}
  ~Scheduler() { Stop(); }

  // `poll` makes progress without blocking, and says if anything is going on.
  // Call this at most once, before any task.
  void SetPoller(std::function<bool()> poll);

  // `task` must live until it has run.
  void Schedule(Task* task);
  void Post(std::function<void()> work);

  // Lends the caller's thread, for polling and for tasks of `owner`, until
  // `done` is set, the deadline passes, or it has spun for its time with
  // nothing happening. `start` begins the work that it waits for.
  template <typename Start>
  void Help(uint64_t owner, const std::atomic<bool>& done,
            Clock::time_point deadline, const Start& start) {
    // Counting as a spinner first spares `start`'s first task a wake-up.
    spinning_.fetch_add(1);
    start();
    HelpUntil(owner, done, deadline);
  }

  // Runs the tasks that are left and ends the threads. Later tasks are run by
  // the next call.
  void Stop();

 private:
  void ThreadMain();
  void HelpUntil(uint64_t owner, const std::atomic<bool>& done,
                 Clock::time_point deadline);
  bool Spin(const std::atomic<bool>& done, Clock::time_point deadline,
            bool may_give_way);
  void Yield(Clock::time_point now);
  void Sleep() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Task* Take(uint64_t owner) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WakeOne() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Options options_;
  std::function<bool()> poll_;
  std::atomic<int> spinning_{0};
  std::atomic<int> queued_{0};
  std::atomic<bool> stopping_{false};
  std::atomic<int> crowding_{0};  // Rises with slow yields, falls with others.
  std::atomic<Clock::time_point> crowded_until_{};

  Mutex mutex_;
  CondVar wake_;
  std::deque<Task*> queue_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::thread> threads_ ABSL_GUARDED_BY(mutex_);
  int sleeping_ ABSL_GUARDED_BY(mutex_) = 0;
  // Promised to sleepers or new threads, and not yet taken.
  int wake_ups_ ABSL_GUARDED_BY(mutex_) = 0;
  std::thread::id polling_sleeper_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_MESSAGING_SCHEDULER_H_
