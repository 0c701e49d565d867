#ifndef TROUPE_CLUSTER_LAUNCH_CONNECTION_H_
#define TROUPE_CLUSTER_LAUNCH_CONNECTION_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "cluster/launch/cluster_options.h"

namespace troupe {

class Client;
class Dismissal;
class Host;
class MpiMembership;
struct ClusterName;

// This process's part in a cluster that it uses: a client, and for "local://"
// and "mpi://" also the master and workers. Thread-safe.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  // Collective for "mpi://".
  static absl::StatusOr<std::shared_ptr<Connection>> Open(
      const ClusterOptions& options);

  // As Open, for a program that knows nothing of ranks. Under "mpi://" all of
  // rank 0's calls share one connection, which lasts until MPI ends; the other
  // ranks serve it and then exit.
  static absl::StatusOr<std::shared_ptr<Connection>> OpenAsClient(
      const ClusterOptions& options);

  ~Connection();

  // It keeps this connection open. MPI ranks other than 0 have none.
  absl::StatusOr<std::shared_ptr<Client>> client();

  // Those of the options with which it was first opened, or zero and empty.
  int split() const { return split_; }
  const std::string& device() const { return device_; }

  // On an MPI rank other than 0, returns when rank 0 has closed the cluster.
  absl::Status Serve();

 private:
  Connection();

  absl::Status StartLocal(ClusterName name, const ClusterOptions& options);
  absl::Status Dial(const ClusterName& name, const ClusterOptions& options);
  absl::Status StartRank(const ClusterOptions& options);
  void LeaveMpi();

  std::unique_ptr<Host> host_;
  std::unique_ptr<MpiMembership> mpi_;
  std::shared_ptr<Dismissal> dismissal_;
  Client* client_ = nullptr;
  int split_ = 0;
  std::string device_;
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_LAUNCH_CONNECTION_H_
