#ifndef TROUPE_RUNTIME_DATA_BATCH_READ_AHEAD_H_
#define TROUPE_RUNTIME_DATA_BATCH_READ_AHEAD_H_

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "runtime/core/cancellation.h"
#include "runtime/core/mutex.h"
#include "runtime/data/source/row_source.h"

namespace troupe {

// Reads steps' batches on a thread of its own. While steps are asked for in
// order it reads ever further ahead of them; any other step is read when it is
// asked for. An error shows only when its own step is. Thread-safe.
class ReadAhead {
 public:
  // Gives a batch for each of `steps`.
  using Read = std::function<absl::StatusOr<std::vector<RowBatch>>(
      absl::Span<const int64_t> steps, const StopSignal& stop)>;

  // It reads up to `most_ahead` steps ahead, but only those that `has_step`.
  ReadAhead(Read read, std::function<bool(int64_t)> has_step,
            int64_t most_ahead);
  ~ReadAhead();  // Cancels a read, and waits for that.
  ReadAhead(const ReadAhead&) = delete;
  ReadAhead& operator=(const ReadAhead&) = delete;

  // One field of the step's batch. The others are kept for their own calls.
  absl::StatusOr<Tensor> Take(int64_t step, int field, const StopSignal& stop);

 private:
  // Guarded by mutex_, but for its step.
  struct Entry {
    int64_t step = 0;
    bool is_read = false;
    absl::Status status;
    std::vector<Tensor> fields;  // Those that were taken have no value.
  };

  void MoveTo(int64_t step) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::shared_ptr<Entry> Demand(int64_t step)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::vector<std::shared_ptr<Entry>> TakeWork()
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Work();

  const Read read_;
  const std::function<bool(int64_t)> has_step_;
  const int64_t most_ahead_;
  std::atomic<bool> is_closing_ = false;

  Mutex mutex_;
  CondVar has_work_;
  CondVar has_read_;
  std::map<int64_t, std::shared_ptr<Entry>> entries_ ABSL_GUARDED_BY(mutex_);
  // What is yet to be read: each alone, and together as a guess.
  std::deque<std::weak_ptr<Entry>> demanded_ ABSL_GUARDED_BY(mutex_);
  std::deque<std::weak_ptr<Entry>> guessed_ ABSL_GUARDED_BY(mutex_);
  int64_t latest_ ABSL_GUARDED_BY(mutex_) = -1;  // That was asked for.
  int64_t guessed_to_ ABSL_GUARDED_BY(mutex_) = -1;
  int64_t ahead_ ABSL_GUARDED_BY(mutex_) = 0;
  std::thread thread_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_BATCH_READ_AHEAD_H_
