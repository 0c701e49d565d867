#ifndef TROUPE_CLUSTER_LAUNCH_DISMISSAL_H_
#define TROUPE_CLUSTER_LAUNCH_DISMISSAL_H_

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>

#include "absl/status/status.h"
#include "runtime/core/cancellation.h"

namespace troupe {

// Tells a process's main thread that its part in a cluster is over. Only the
// first reason counts. Thread-safe.
class Dismissal {
 public:
  void Give(const absl::Status& reason);
  absl::Status Wait();
  std::optional<absl::Status> WaitFor(Clock::duration timeout);

 private:
  std::mutex mutex_;
  std::condition_variable given_;
  std::optional<absl::Status> reason_;
};

// While it exists, cancelling `token` gives `dismissal` with OK.
class DismissOnCancel {
 public:
  DismissOnCancel(CancellationToken& token,
                  const std::shared_ptr<Dismissal>& dismissal)
      : token_(token), subscription_(token.Subscribe([dismissal] {
          dismissal->Give(absl::OkStatus());
        })) {}
  ~DismissOnCancel() { token_.Unsubscribe(subscription_); }
  DismissOnCancel(const DismissOnCancel&) = delete;
  DismissOnCancel& operator=(const DismissOnCancel&) = delete;

 private:
  CancellationToken& token_;
  const uint64_t subscription_;
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_LAUNCH_DISMISSAL_H_
