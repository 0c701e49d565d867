// The workers that sessions run on. A program needs a Cluster only to share one
// among sessions, to set limits, to serve as an MPI rank, or to run a callable
// that another program has published:
//
//   TROUPE_ASSIGN_OR_RETURN(
//       const Cluster cluster,
//       Cluster::Connect({.cluster = "troupe://head:7070"}));
//   TROUPE_ASSIGN_OR_RETURN(const Callable model, cluster.Attach("model"));
//
// cluster/launch/cluster_options.h, which this includes, has ClusterOptions,
// and actors/options.h has ClusterStatus. docs/cluster.md is the guide.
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
//
// Copies share the connection, which lasts while any of them, or any session or
// callable made on it, does. Thread-safe. A call that needs the master is
// UNAVAILABLE if that cannot be reached.
class Cluster {
 public:
  // Starts the workers of "local://", or dials the master of "troupe://". For
  // "mpi://" every rank calls this. Rank 0 then is the client, and the others
  // call Serve. A name that cannot be read is INVALID_ARGUMENT.
  static absl::StatusOr<Cluster> Connect(const ClusterOptions& options = {});

  // False only on an MPI rank other than 0, which may do nothing but Serve.
  bool is_client() const;

  // On an MPI rank other than 0: returns when rank 0 has let go of the cluster.
  absl::Status Serve() const;

  // The workers, with their memory and traffic, and the published names.
  absl::StatusOr<ClusterStatus> GetStatus() const;

  // Clears the variables and tables of shared containers on every worker.
  absl::Status Reset(const std::vector<std::string>& containers) const;

  // A hold on a callable that some client has published. It shares that
  // callable's plan and variables. An unknown name is NOT_FOUND.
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
