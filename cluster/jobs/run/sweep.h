// The trials of a job whose `set` has several values.
#ifndef TROUPE_CLUSTER_JOBS_RUN_SWEEP_H_
#define TROUPE_CLUSTER_JOBS_RUN_SWEEP_H_

#include <optional>
#include <string>
#include <vector>

#include "cluster/training/job_progress.h"
#include "cluster/training/prepare/monitor.h"

namespace troupe {

// A job for each combination of the values, with the last variable's changing
// fastest. None has an output. Each has its own folders, named after its values
// so that it finds them again when the sweep gains others. A job that is no
// sweep is its own only trial. CheckSettingFields must have passed.
std::vector<pb::Job> TrialsOf(const pb::Job& job);

// "learning_rate=0.01,momentum=0.9", which is fit to name a folder.
std::string TrialName(const pb::Job& trial);

// Of those that have not failed, and have a number for the figure.
std::optional<size_t> BestTrial(const std::vector<JobTrial>& trials,
                                const Monitor& monitor);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_JOBS_RUN_SWEEP_H_
