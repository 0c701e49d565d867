#include "runtime/device/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <system_error>
#include <thread>

#include "absl/container/fixed_array.h"
#include "absl/container/inlined_vector.h"
#include "runtime/device/flush_denormals.h"
#include "runtime/device/one_thread.h"

namespace troupe {
namespace {

constexpr int kCacheLine = 64;

void Pause() {
#ifdef __SSE2__
  __builtin_ia32_pause();
#endif
}

// False if `is_done` stays false for longer than most gaps between kernels.
// If it `gives_way`, any other thread may have the core after the first few
// microseconds.
template <typename Condition>
bool SpinUntil(const Condition& is_done, bool gives_way) {
  constexpr int kBusySpins = 200;
  constexpr auto kLongestSpin = std::chrono::microseconds(300);
  for (int spin = 0; spin < kBusySpins; ++spin) {
    if (is_done()) return true;
    Pause();
  }
  const auto end = std::chrono::steady_clock::now() + kLongestSpin;
  while (!is_done()) {
    if (std::chrono::steady_clock::now() > end) return false;
    gives_way ? std::this_thread::yield() : Pause();
  }
  return true;
}

}  // namespace

// The tasks of one call, in a run for each thread.
class ThreadPool::Job {
 public:
  Job(int64_t count, int threads, absl::FunctionRef<void(int64_t)> task)
      : task_(task), runs_(threads) {
    const auto start_of = [&](int run) {
      return count / threads * run + std::min<int64_t>(run, count % threads);
    };
    for (int run = 0; run < threads; ++run) {
      runs_[run].next.store(start_of(run), std::memory_order_relaxed);
      runs_[run].end = start_of(run + 1);
    }
  }

  // Does tasks, from the run `own` on, until all have been taken.
  void Work(int own, absl::FunctionRef<void()> between_tasks) {
    for (size_t i = 0; i < runs_.size(); ++i) {
      Tasks& run = runs_[(own + i) % runs_.size()];
      while (run.next.load(std::memory_order_relaxed) < run.end) {
        const int64_t task = run.next.fetch_add(1, std::memory_order_relaxed);
        if (task >= run.end) break;
        between_tasks();
        task_(task);
      }
    }
  }

 private:
  struct alignas(kCacheLine) Tasks {
    std::atomic<int64_t> next;
    int64_t end;
  };

  const absl::FunctionRef<void(int64_t)> task_;
  absl::FixedArray<Tasks, 8> runs_;
};

// A caller reserves it, offers it a job and then releases it. Only the steps
// from kOffered to kWorking and kDone are its own.
class alignas(kCacheLine) ThreadPool::Helper {
 public:
  ~Helper() {
    if (!thread_.joinable()) return;
    state_ = kStopping;
    Wake();
    thread_.join();
  }

  // False if another caller has it, or if it cannot be started.
  bool Offer(Job& job, int run) {
    State idle = kIdle;
    if (state_.load(std::memory_order_relaxed) != kIdle ||
        !state_.compare_exchange_strong(idle, kReserved))
      return false;
    if (!thread_.joinable() && !Start()) {
      state_ = kIdle;
      return false;
    }
    job_ = &job;
    run_ = run;
    KeepOffThisCore();
    state_ = kOffered;
    if (is_asleep_ != 0) Wake();
    return true;
  }

  // Returns when it no longer has the job.
  void Release() {
    if (State offered = kOffered;
        state_.compare_exchange_strong(offered, kIdle))
      return;
    // A caller that yields to a busy thread waits out that thread's whole turn.
    const bool shares_core = core_ == sched_getcpu();
    if (!SpinUntil([&] { return state_ == kDone; }, shares_core)) {
      is_awaited_ = true;
      state_.wait(kWorking);
      is_awaited_ = false;
    }
    state_ = kIdle;
  }

 private:
  enum State : int { kIdle, kReserved, kOffered, kWorking, kDone, kStopping };

  // It wakes even if the offer is withdrawn first, since more will follow.
  void Wake() {
    is_asleep_ = 0;
    is_asleep_.notify_one();
  }

  bool Start() {
    try {
      thread_ = std::thread([this] { Serve(); });
    } catch (const std::system_error&) {
      return false;
    }
    return true;
  }

  // Some schedulers wake a thread on the waker's core, however many are idle.
  // It could not help from there, and would never run for long enough to be
  // moved.
  void KeepOffThisCore() {
    const int here = sched_getcpu();
    if (here < 0 || here == barred_core_ || (is_asleep_ == 0 && here != core_))
      return;
    barred_core_ = here;
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof(cores), &cores) != 0) return;
    if (CPU_COUNT(&cores) > 1) CPU_CLR(here, &cores);
    pthread_setaffinity_np(thread_.native_handle(), sizeof(cores), &cores);
  }

  void Serve() {
    const FlushDenormals flush;
    const OneThread alone;
    const auto is_wanted = [](State state) {
      return state == kOffered || state == kStopping;
    };
    while (true) {
      core_.store(sched_getcpu(), std::memory_order_relaxed);
      if (!SpinUntil([&] { return is_wanted(state_); }, /*gives_way=*/true)) {
        is_asleep_ = 1;
        if (!is_wanted(state_)) is_asleep_.wait(1);
        is_asleep_ = 0;
      }
      State offered = kOffered;
      if (state_.compare_exchange_strong(offered, kWorking)) {
        job_->Work(run_, [] {});
        state_ = kDone;
        if (is_awaited_) state_.notify_one();
      } else if (offered == kStopping) {
        return;
      }
    }
  }

  std::atomic<State> state_{kIdle};
  std::atomic<int> is_asleep_{1};  // Of the size that a futex has.
  std::atomic<bool> is_awaited_{false};
  std::atomic<int> core_{-1};  // Where it last waited.
  // These belong to the caller who has reserved it.
  Job* job_ = nullptr;
  int run_ = 0;
  int barred_core_ = -1;
  std::thread thread_;
};

// LeakSanitizer would take an empty array for lost, as nothing points into it.
ThreadPool::ThreadPool(int helpers)
    : size_(helpers),
      helpers_(helpers > 0 ? std::make_unique<Helper[]>(helpers) : nullptr) {}

ThreadPool::~ThreadPool() = default;

void ThreadPool::Run(int64_t count, int threads,
                     absl::FunctionRef<void(int64_t)> task) {
  threads = static_cast<int>(std::min<int64_t>({threads, size_ + 1, count}));
  if (threads <= 1 || OneThread::IsInForce()) {
    for (int64_t i = 0; i < count; ++i) task(i);
    return;
  }
  const OneThread not_nested;
  Job job(count, threads, task);
  absl::InlinedVector<Helper*, 16> hired;
  const auto hire = [&] {
    for (int i = 0; i < size_ && std::ssize(hired) + 1 < threads; ++i) {
      if (helpers_[i].Offer(job, static_cast<int>(hired.size()) + 1))
        hired.push_back(&helpers_[i]);
    }
  };
  job.Work(0, hire);
  for (Helper* helper : hired) helper->Release();
}

}  // namespace troupe
