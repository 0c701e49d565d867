#ifndef TROUPE_CLUSTER_SLURM_BATCH_SCRIPT_H_
#define TROUPE_CLUSTER_SLURM_BATCH_SCRIPT_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace troupe {

struct BatchJob {
  std::string name;
  std::string partition;  // Empty: Slurm's default.
  int tasks = 1;
  int threads = 0;  // For each task. Zero: Slurm's default.
  bool can_resume = false;
  std::vector<std::string> options;  // As in SubmitOptions::sbatch.
  std::string program;
  std::string folder;  // See SlurmFolder.
  std::string log;
  bool needs_gpus = false;  // One for each task, unless `options` ask for some.
};

struct SbatchInput {
  std::string script;
  std::vector<std::string> options;  // Those of its directives.
};

// Whatever characters the fields hold, they stay text;
// what Slurm has no way to take is refused.
absl::StatusOr<SbatchInput> WriteBatchScript(const BatchJob& job);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_SLURM_BATCH_SCRIPT_H_
