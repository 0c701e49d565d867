#ifndef TROUPE_CLUSTER_LAUNCH_DISMISSAL_H_
#define TROUPE_CLUSTER_LAUNCH_DISMISSAL_H_

#include <memory>
#include <optional>

#include "actors/outcome.h"

namespace troupe {

// Tells a process's main thread that its part in a cluster is over. Only the
// first reason counts. Thread-safe.
class Dismissal : public Outcome<absl::Status> {
 public:
  std::optional<absl::Status> WaitFor(Clock::duration timeout) {
    return WaitUntil(Clock::now() + timeout);
  }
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
