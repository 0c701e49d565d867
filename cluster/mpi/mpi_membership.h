#ifndef TROUPE_CLUSTER_MPI_MPI_MEMBERSHIP_H_
#define TROUPE_CLUSTER_MPI_MPI_MEMBERSHIP_H_

#include <functional>
#include <memory>
#include <string>

#include "actors/host.h"

namespace troupe {

class MpiTransport;

// A host's place among MPI ranks. It keeps MPI's header from those who use it.
// For the thread that made it.
class MpiMembership {
 public:
  // Collective. Starts MPI unless the program has, in which case it must allow
  // calls from several threads. `communicator` points to an MPI_Comm, or is
  // null for MPI_COMM_WORLD.
  static absl::Status Initialize();
  // Refuses a communicator that cannot be a cluster.
  static absl::StatusOr<int> RankIn(const void* communicator);

  // These three are collective, and wait for as long as the slowest rank takes.
  // This rank's place among those on its machine.
  static int LocalRankIn(const void* communicator);
  // The `text` of the rank `root`.
  static std::string Broadcast(const void* communicator, int root,
                               std::string text);
  // The `status` of the lowest rank that has an error, with that rank's number.
  static absl::Status FirstFailure(const void* communicator,
                                   const absl::Status& status);

  // Runs `callback` at the start of MPI_Finalize, unless that is in a forked
  // child.
  static void AtFinalize(std::function<void()> callback);
  static void Finalize();

  // Collective. Routes between the ranks' hosts, and has `host` poll for them.
  MpiMembership(const void* communicator, Host& host,
                const TransferLimits& limits, Clock::duration timeout);

  // Collective. Stops the host first.
  ~MpiMembership();

  int rank() const;
  HostId host_of(int rank) const;

  // The cores that this rank should count on, given those that share its node.
  int cores() const { return cores_; }

  // Collective.
  absl::Status Barrier();

  // This rank will leave without waiting for the others, and the MPI job will
  // be aborted when it exits.
  void Abandon() { *abandoned_ = true; }

 private:
  Host& host_;
  const Clock::duration timeout_;
  std::unique_ptr<MpiTransport> transport_;
  int cores_ = 1;
  const std::shared_ptr<bool> abandoned_ = std::make_shared<bool>(false);
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_MPI_MPI_MEMBERSHIP_H_
