#ifndef TROUPE_ACTORS_CLIENT_RUN_BUDGET_H_
#define TROUPE_ACTORS_CLIENT_RUN_BUDGET_H_

#include <algorithm>

#include "actors/options.h"
#include "runtime/executor/steps/step_protocol.h"

namespace troupe {

// Shares one run's timeout between the compile that it may need and its step.
// The time counts from when this is made.
class RunBudget {
 public:
  explicit RunBudget(const RunOptions& options)
      : options_(options), deadline_(DeadlineAfter(options.timeout)) {}

  Clock::time_point deadline() const { return deadline_; }

  CompileOptions ForCompile() const { return {Left(), options_.cancellation}; }
  RunOptions ForStep() const {
    RunOptions options = options_;
    options.timeout = Left();
    return options;
  }

 private:
  // Zero would mean no deadline, so one that has passed is the least there is.
  Clock::duration Left() const {
    if (deadline_ == kNoDeadline) return {};
    return std::max(deadline_ - Clock::now(), Clock::duration(1));
  }

  const RunOptions options_;
  const Clock::time_point deadline_;
};

}  // namespace troupe

#endif  // TROUPE_ACTORS_CLIENT_RUN_BUDGET_H_
