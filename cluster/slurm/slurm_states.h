// What each of the job states in Slurm's manual means for one of our jobs.
#ifndef TROUPE_CLUSTER_SLURM_SLURM_STATES_H_
#define TROUPE_CLUSTER_SLURM_SLURM_STATES_H_

#include "absl/strings/string_view.h"

namespace troupe {

enum class SlurmPhase {
  kWaiting,
  kRunning,
  kPaused,
  kWindingDown,
  kElsewhere,  // Another cluster of a federation has taken it.
  kEnded,
  kUnknown,  // A later Slurm's.
};

SlurmPhase PhaseOfSlurmState(absl::string_view state);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_SLURM_SLURM_STATES_H_
