#ifndef TROUPE_ACTORS_CLIENT_PARTIAL_RUN_H_
#define TROUPE_ACTORS_CLIENT_PARTIAL_RUN_H_

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "actors/client/plan_handle.h"
#include "runtime/core/mutex.h"

namespace troupe {

// One step of a plan, fed and fetched in stages. Workers run each node as soon
// as its inputs have come, so nothing is computed twice. Thread-safe; stages
// run one at a time.
class PartialRun {
 public:
  // `plan` must have been made for partial runs.
  explicit PartialRun(std::shared_ptr<PlanHandle> plan);

  // A mistake in the names leaves the run as it was; any other error ends it.
  absl::Status Stage(const std::vector<std::pair<std::string, Tensor>>& feeds,
                     const std::vector<std::string>& fetch,
                     std::vector<Tensor>* fetches, const RunOptions& options);

  bool ended() const { return ended_; }

 private:
  const std::shared_ptr<PlanHandle> plan_;
  std::atomic<bool> ended_{false};
  Mutex mutex_;
  std::vector<bool> fed_ ABSL_GUARDED_BY(mutex_);
  std::vector<bool> fetched_ ABSL_GUARDED_BY(mutex_);
  ClientStep step_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace troupe

#endif  // TROUPE_ACTORS_CLIENT_PARTIAL_RUN_H_
