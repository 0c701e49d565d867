#include "runtime/data/batch/read_ahead.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "runtime/core/status.h"

namespace troupe {
namespace {

constexpr auto kTimeBetweenStopChecks = std::chrono::milliseconds(20);

// Steps this near still count as in order. An epoch's short batch is another
// reader's, and an accelerator asks for some fields a step before the others.
constexpr int64_t kStepSlack = 2;

}  // namespace

ReadAhead::ReadAhead(Read read, std::function<bool(int64_t)> has_step,
                     int64_t most_ahead)
    : read_(std::move(read)),
      has_step_(std::move(has_step)),
      most_ahead_(most_ahead),
      thread_([this] { Work(); }) {}

ReadAhead::~ReadAhead() {
  {
    const LockGuard lock(mutex_);
    is_closing_ = true;
  }
  has_work_.Signal();
  thread_.join();
}

absl::StatusOr<Tensor> ReadAhead::Take(int64_t step, int field,
                                       const StopSignal& stop) {
  const LockGuard lock(mutex_);
  if (step != latest_ && (step > latest_ || !entries_.contains(step)))
    MoveTo(step);
  const auto found = entries_.find(step);
  bool is_demanded = found == entries_.end();
  std::shared_ptr<Entry> entry = is_demanded ? Demand(step) : found->second;
  while (true) {
    if (!entry->is_read) {
      TROUPE_RETURN_IF_ERROR(stop.Check());
      has_read_.WaitUntil(mutex_, Clock::now() + kTimeBetweenStopChecks);
    } else if (entry->status.ok() && entry->fields[field].has_value()) {
      return std::move(entry->fields[field]);
    } else if (is_demanded && !entry->status.ok()) {
      return entry->status;
    } else {
      // It was taken before, or its error may be that of a later step.
      entry = Demand(step);
      is_demanded = true;
    }
  }
}

void ReadAhead::MoveTo(int64_t step) {
  const bool is_in_order = step > latest_ && step - kStepSlack <= latest_;
  latest_ = step;
  entries_.erase(entries_.begin(), entries_.lower_bound(step - kStepSlack));
  if (!is_in_order) {
    entries_.erase(entries_.upper_bound(step), entries_.end());
    ahead_ = 0;
    guessed_to_ = step;
    return;
  }
  ahead_ = std::min({ahead_ + 1, most_ahead_, INT64_MAX - step});
  guessed_to_ = std::max(guessed_to_, step);
  // The thread is woken for many steps at a time.
  if (guessed_to_ - step > ahead_ / 2) return;
  while (guessed_to_ < step + ahead_) {
    if (!has_step_(++guessed_to_)) continue;
    guessed_.push_back(entries_[guessed_to_] =
                           std::make_shared<Entry>(Entry{guessed_to_}));
  }
  has_work_.Signal();
}

std::shared_ptr<ReadAhead::Entry> ReadAhead::Demand(int64_t step) {
  auto entry = std::make_shared<Entry>(Entry{step});
  demanded_.push_back(entries_[step] = entry);
  has_work_.Signal();
  return entry;
}

// Half of the guesses are read while the steps use the other half.
std::vector<std::shared_ptr<ReadAhead::Entry>> ReadAhead::TakeWork() {
  auto& queue = demanded_.empty() ? guessed_ : demanded_;
  const int64_t most = demanded_.empty() ? (most_ahead_ + 1) / 2 : 1;
  std::vector<std::shared_ptr<Entry>> work;
  for (; !queue.empty() && std::ssize(work) < most; queue.pop_front()) {
    if (auto entry = queue.front().lock()) work.push_back(std::move(entry));
  }
  return work;
}

void ReadAhead::Work() {
  LockGuard lock(mutex_);
  while (!is_closing_) {
    if (demanded_.empty() && guessed_.empty()) has_work_.Wait(mutex_);
    const std::vector<std::shared_ptr<Entry>> work = TakeWork();
    if (work.empty()) continue;
    lock.unlock();
    std::vector<int64_t> steps;
    steps.reserve(work.size());
    for (const auto& entry : work) steps.push_back(entry->step);
    absl::StatusOr<std::vector<RowBatch>> batches =
        read_(steps, {.aborted = &is_closing_});
    lock.lock();
    for (size_t i = 0; i < work.size(); ++i) {
      work[i]->is_read = true;
      work[i]->status = batches.status();
      if (batches.ok()) work[i]->fields = std::move((*batches)[i].fields);
    }
    has_read_.SignalAll();
  }
}

}  // namespace troupe
