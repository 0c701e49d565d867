#include "cluster/training/stall_watch.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "actors/client/client.h"
#include "runtime/pjrt/compiler.h"

namespace troupe {
namespace {

constexpr auto kStallLookInterval = std::chrono::milliseconds(500);
// Steps are stalled after this long, plus some times what they should take.
constexpr auto kPatience = std::chrono::seconds(4);
constexpr int kSlowness = 4;
constexpr auto kStopPatience = std::chrono::seconds(20);

bool IsCompiling(const ClusterStatus& status) {
  return std::ranges::any_of(status.workers, [](const WorkerStatus& worker) {
    return std::ranges::count(worker.waiting, kWaitsForCompiler) > 0;
  });
}

std::string DescribeWorkers(const absl::StatusOr<ClusterStatus>& status) {
  if (!status.ok())
    return absl::StrCat(" the master does not answer: ",
                        status.status().message());
  std::string text;
  for (const WorkerStatus& worker : status->workers) {
    absl::StrAppend(&text, "\n  ", worker.device, " (pid ", worker.pid, "): ",
                    worker.state != "READY" ? "does not answer"
                    : worker.waiting.empty()
                        ? "waits for nothing"
                        : absl::StrJoin(worker.waiting, "; "));
  }
  return text;
}

}  // namespace

StallWatch::StallWatch(Client& client, const CancellationToken* stop,
                       std::function<void(const std::string&)> log)
    : client_(client),
      stop_(stop),
      log_(std::move(log)),
      thread_([this] { Watch(); }) {}

StallWatch::~StallWatch() {
  {
    const LockGuard lock(mutex_);
    finished_ = true;
  }
  wake_.Signal();
  thread_.join();
}

void StallWatch::Begin(int64_t step, Clock::duration expected) {
  const LockGuard lock(mutex_);
  step_ = step;
  began_ = Clock::now();
  report_at_ = began_ + kPatience + kSlowness * expected;
}

void StallWatch::End() {
  const LockGuard lock(mutex_);
  report_at_ = kNoDeadline;
}

void StallWatch::Watch() {
  LockGuard lock(mutex_);
  for (int64_t reported_step = -1; !finished_;) {
    if (wake_.WaitUntil(mutex_, Clock::now() + kStallLookInterval)) continue;
    const Clock::time_point now = Clock::now();
    const bool reported = reported_step == step_ && report_at_ != kNoDeadline;
    if (reported && now - began_ > kStopPatience && stop_ != nullptr &&
        stop_->cancelled())
      abandon_.Cancel();
    if (now < report_at_) continue;
    const Clock::duration waited = now - began_;
    report_at_ = now + waited;
    reported_step = step_;
    lock.unlock();
    const absl::StatusOr<ClusterStatus> status = client_.GetStatus();
    const int64_t seconds = waited / std::chrono::seconds(1);
    log_(status.ok() && IsCompiling(*status)
             ? absl::StrCat("compiling for the device, for ", seconds,
                            " s so far")
             : absl::StrCat("warning: no progress for ", seconds,
                            " s after step ", reported_step, ":",
                            DescribeWorkers(status)));
    lock.lock();
  }
}

}  // namespace troupe
