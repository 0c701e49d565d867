// What the commands that talk to a standing cluster share.
#ifndef TROUPE_CLIENT_CLI_CLUSTER_COMMANDS_H_
#define TROUPE_CLIENT_CLI_CLUSTER_COMMANDS_H_

#include "client/cli/command.h"
#include "troupe/cluster.h"

namespace troupe {

// Any other kind of cluster is INVALID_ARGUMENT.
absl::StatusOr<Cluster> ConnectToStanding(const CommonFlags& flags);

// The output of a command that has no results.
absl::Status ReportDone(const CommonFlags& flags);

}  // namespace troupe

#endif  // TROUPE_CLIENT_CLI_CLUSTER_COMMANDS_H_
