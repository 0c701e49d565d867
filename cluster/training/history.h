#ifndef TROUPE_CLUSTER_TRAINING_HISTORY_H_
#define TROUPE_CLUSTER_TRAINING_HISTORY_H_

#include <cstdint>
#include <set>
#include <vector>

#include "cluster/training/checkpoint_folder.h"
#include "cluster/training/job_progress.h"
#include "cluster/training/prepare/monitor.h"

namespace troupe {

// A job's validations, and what follows from them. Only they are stored, so a
// job may resume with another patience.
class History {
 public:
  // Without a figure to monitor, none is best. Each is of `rows` rows.
  History(const pb::Job::Validation& rule, Monitor monitor, int64_t rows)
      : rule_(rule), monitor_(std::move(monitor)), rows_(rows) {}

  // Steps only grow.
  absl::Status Add(JobValidation validation);

  // Gives false, and reads nothing, if its validations were of other data.
  absl::StatusOr<bool> ReadFrom(const JobCheckpoint& checkpoint);
  void WriteTo(JobCheckpoint& checkpoint) const;

  const std::vector<JobValidation>& all() const { return all_; }
  int64_t last_step() const { return all_.empty() ? 0 : all_.back().step; }
  // Those that were the best when they were made.
  const std::set<int64_t>& best_steps() const { return best_steps_; }
  int64_t best_step() const {
    return best_steps_.empty() ? 0 : *best_steps_.rbegin();
  }
  bool is_out_of_patience() const;

 private:
  const pb::Job::Validation rule_;
  const Monitor monitor_;
  const int64_t rows_;
  std::vector<JobValidation> all_;
  std::set<int64_t> best_steps_;
  double best_ = NAN;
  int64_t since_best_ = 0;
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_TRAINING_HISTORY_H_
