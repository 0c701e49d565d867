#include "runtime/messaging/scheduler.h"

#include <algorithm>
#include <utility>

namespace troupe {
namespace {

using std::chrono::microseconds;

constexpr int kSpinsBetweenYields = 64;
constexpr int kWatchesBetweenYields = 4;  // Each of these is a system call.

// The cores count as crowded for a while once several yields, not far apart,
// have each lost the core for long. One alone may be a hiccup.
constexpr microseconds kSlowYield{1000};
constexpr int kCrowdingOfSlowYield = 16;
constexpr int kCrowdingLimit = 3 * kCrowdingOfSlowYield;
constexpr microseconds kCrowdedTime{100'000};

constexpr microseconds kShortestNap{100};
constexpr microseconds kLongestNap{4000};
constexpr uint64_t kAnyOwner = 0;

class FunctionTask final : public Scheduler::Task {
 public:
  explicit FunctionTask(std::function<void()> work) : work_(std::move(work)) {}
  void Run() override {
    work_();
    delete this;
  }

 private:
  std::function<void()> work_;
};

}  // namespace

void Scheduler::SetPoller(std::function<bool()> poll) {
  const LockGuard lock(mutex_);
  poll_ = std::move(poll);
  WakeOne();
}

void Scheduler::Schedule(Task* task) {
  const LockGuard lock(mutex_);
  queue_.push_back(task);
  // A spinner that leaves looks at the queue afterwards, so no task is missed.
  if (queued_.fetch_add(1) + 1 > spinning_.load() + wake_ups_) WakeOne();
}

void Scheduler::Post(std::function<void()> work) {
  Schedule(new FunctionTask(std::move(work)));
}

void Scheduler::WakeOne() {
  if (sleeping_ > wake_ups_) {
    ++wake_ups_;
    wake_.Signal();
  } else if (std::ssize(threads_) < options_.max_threads && !stopping_) {
    ++wake_ups_;
    ++sleeping_;  // A new thread starts as a sleeper that has been woken.
    threads_.emplace_back([this] { ThreadMain(); });
  }
}

Scheduler::Task* Scheduler::Take(uint64_t owner) {
  const auto found = std::find_if(
      queue_.begin(), queue_.end(),
      [&](Task* task) { return owner == kAnyOwner || task->owner == owner; });
  Task* task = found != queue_.end() ? *found : nullptr;
  if (task != nullptr) {
    queue_.erase(found);
    queued_.fetch_sub(1);
  }
  const bool tasks_lack_threads = queued_.load() > spinning_.load() + wake_ups_;
  const bool nobody_would_poll = task != nullptr && poll_ &&
                                 polling_sleeper_ == std::thread::id() &&
                                 wake_ups_ == 0;
  if (tasks_lack_threads || nobody_would_poll) WakeOne();
  return task;
}

// Returns whether it stopped for a task or for `done`.
bool Scheduler::Spin(const std::atomic<bool>& done, Clock::time_point deadline,
                     bool may_give_way) {
  Watcher* const watcher = options_.watcher;
  const int spins_between_yields =
      watcher != nullptr ? kWatchesBetweenYields : kSpinsBetweenYields;
  Clock::time_point give_up;
  bool active = true;
  for (int spins = 1;; ++spins) {
    if (queued_.load(std::memory_order_relaxed) > 0 ||
        done.load(std::memory_order_acquire))
      return true;
    if (poll_) active |= poll_();
    if (watcher != nullptr) active |= watcher->Poll();
    if (spins % spins_between_yields != 0) continue;
    const Clock::time_point now = Clock::now();
    if (std::exchange(active, false))
      give_up = std::min(now + options_.spin_time, deadline);
    if (may_give_way && spinning_.load() > options_.max_spinning) return false;
    if (now >= give_up || now < crowded_until_.load()) break;
    Yield(now);
  }
  if (watcher != nullptr) watcher->Resume();
  return false;
}

void Scheduler::Yield(Clock::time_point now) {
  std::this_thread::yield();
  const Clock::time_point later = Clock::now();
  const int crowding = crowding_.load(std::memory_order_relaxed);
  if (later - now < kSlowYield) {
    if (crowding > 0) crowding_.store(crowding - 1, std::memory_order_relaxed);
  } else if (crowding < kCrowdingLimit) {
    crowding_.store(crowding + kCrowdingOfSlowYield, std::memory_order_relaxed);
  } else {
    crowded_until_ = later + kCrowdedTime;
  }
}

void Scheduler::HelpUntil(uint64_t owner, const std::atomic<bool>& done,
                          Clock::time_point deadline) {
  while (true) {
    const bool busy = Spin(done, deadline, /*may_give_way=*/false);
    spinning_.fetch_sub(1);
    Task* task = nullptr;
    if (queued_.load() > 0) {
      const LockGuard lock(mutex_);
      task = Take(owner);
    }
    if (task != nullptr) task->Run();
    if (done.load(std::memory_order_acquire)) return;
    if ((!busy && task == nullptr) ||
        (deadline != kNoDeadline && Clock::now() >= deadline))
      break;
    // To whoever runs the others' tasks.
    if (task == nullptr) std::this_thread::yield();
    spinning_.fetch_add(1);
  }
  if (poll_) {  // Another thread takes over, and starts its naps afresh.
    const LockGuard lock(mutex_);
    if (wake_ups_ == 0) WakeOne();
  }
}

// The newest sleeper is the one that polls, so naps are short after any
// activity.
void Scheduler::Sleep() {
  const auto is_woken_by = [this](Clock::time_point time) {
    mutex_.AssertHeld();
    while (wake_ups_ == 0 && !stopping_ && wake_.WaitUntil(mutex_, time)) {
    }
    return wake_ups_ > 0 || stopping_;
  };
  const std::thread::id self = std::this_thread::get_id();
  ++sleeping_;
  if (poll_) polling_sleeper_ = self;
  bool has_work = false;
  for (microseconds nap = kShortestNap; polling_sleeper_ == self && !has_work;
       nap = std::min(nap + nap / 8, kLongestNap)) {
    if (is_woken_by(Clock::now() + nap)) break;
    if (spinning_.load() > 0) {
      nap = kLongestNap;
      continue;
    }
    spinning_.fetch_add(1);
    mutex_.unlock();
    has_work = poll_();
    mutex_.lock();
    spinning_.fetch_sub(1);
    has_work |= !queue_.empty();
  }
  if (polling_sleeper_ == self) polling_sleeper_ = {};
  if (!has_work) is_woken_by(kNoDeadline);
  --sleeping_;
  if (wake_ups_ > 0) --wake_ups_;
}

void Scheduler::ThreadMain() {
  LockGuard lock(mutex_);
  --sleeping_;
  if (wake_ups_ > 0) --wake_ups_;
  bool may_spin = true;
  while (true) {
    if (Task* task = Take(kAnyOwner)) {
      lock.unlock();
      task->Run();
      lock.lock();
      may_spin = true;
    } else if (stopping_) {
      return;
    } else if (may_spin && spinning_.load() < options_.max_spinning) {
      spinning_.fetch_add(1);
      lock.unlock();
      may_spin = Spin(stopping_, kNoDeadline, /*may_give_way=*/true);
      lock.lock();
      spinning_.fetch_sub(1);
    } else {
      Sleep();
      may_spin = true;
    }
  }
}

void Scheduler::Stop() {
  LockGuard lock(mutex_);
  stopping_ = true;
  wake_.SignalAll();
  std::vector<std::thread> threads = std::move(threads_);
  lock.unlock();
  for (std::thread& thread : threads) thread.join();
  lock.lock();
  while (Task* task = Take(kAnyOwner)) {
    lock.unlock();
    task->Run();
    lock.lock();
  }
}

}  // namespace troupe
