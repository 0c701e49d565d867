// The checks of `troupe doctor`.
#ifndef TROUPE_CLIENT_CLI_DOCTOR_FINDING_H_
#define TROUPE_CLIENT_CLI_DOCTOR_FINDING_H_

#include <string>
#include <vector>

#include "cluster/launch/cluster_options.h"

namespace troupe {

struct Finding {
  std::string topic;
  std::string seen;
  std::string advice;  // Empty if there is nothing to change.
  // Something is there and does not work, or is needed and is not there.
  bool is_problem = false;
};

using Findings = std::vector<Finding>;

// Cores, limits, the instruction set, devices and plug-ins.
void ExamineMachine(const ClusterOptions& options, Findings& findings);

// Returns whether there is a library and a launcher to try.
bool ExamineMpi(Findings& findings);

void ExamineSlurm(bool is_needed, Findings& findings);

// These send a tensor through every worker, and check what comes back. On an
// MPI rank other than 0, the first serves rank 0 and returns false.
bool TryCluster(const ClusterOptions& options, const std::string& topic,
                Findings& findings);
// Of two processes of `program`, which it starts on loopback.
void TryOwnCluster(const std::string& program, const ClusterOptions& options,
                   bool use_mpi, Findings& findings);

}  // namespace troupe

#endif  // TROUPE_CLIENT_CLI_DOCTOR_FINDING_H_
