#ifndef TROUPE_CLIENT_INCLUDE_TROUPE_CLUSTER_H_
#define TROUPE_CLIENT_INCLUDE_TROUPE_CLUSTER_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "actors/options.h"
#include "cluster/launch/cluster_options.h"
#include "troupe/callable.h"

namespace troupe {

class Connection;

// A connection to a cluster, which for "local://" and "mpi://" is also the
// cluster itself. Sessions make their own unless they are given one to share.
// Copies share the connection, which lasts while anything uses it. Thread-safe.
class Cluster {
 public:
  // For "mpi://" every rank calls this. Rank 0 then is the client, and the
  // others call Serve.
  static absl::StatusOr<Cluster> Connect(const ClusterOptions& options = {});

  bool is_client() const;

  // On an MPI rank other than 0: returns when rank 0 has let go of the cluster.
  absl::Status Serve() const;

  absl::StatusOr<ClusterStatus> GetStatus() const;

  // Clears the variables and tables of shared containers on every worker.
  absl::Status Reset(const std::vector<std::string>& containers) const;

  // A hold on a callable that some client has published. It shares that
  // callable's plan and variables.
  absl::StatusOr<Callable> Attach(const std::string& name) const;

  // Frees the name. The callable lives on until its last holder lets go.
  absl::Status Unpublish(const std::string& name) const;

  // Stops a standing cluster, and returns when its master has closed its port.
  absl::Status ShutDown() const;

 private:
  friend class Session;

  explicit Cluster(std::shared_ptr<Connection> connection)
      : connection_(std::move(connection)) {}

  std::shared_ptr<Connection> connection_;
};

}  // namespace troupe

#endif  // TROUPE_CLIENT_INCLUDE_TROUPE_CLUSTER_H_
