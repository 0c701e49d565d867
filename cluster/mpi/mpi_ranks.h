#ifndef TROUPE_CLUSTER_MPI_MPI_RANKS_H_
#define TROUPE_CLUSTER_MPI_MPI_RANKS_H_

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "cluster/mpi/mpi_module.h"
#include "runtime/device/machine.h"

namespace troupe {

// The ranks of a communicator, and what they agree on before they are a
// cluster. For one thread at a time.
class MpiRanks {
 public:
  // Collective. Loads MPI, and starts it unless the program has, in which case
  // it must allow calls from several threads. `communicator` points to an
  // MPI_Comm, or is null for MPI_COMM_WORLD. Refuses one that cannot be a
  // cluster, and processes that their launcher has left unaware of each other.
  static absl::StatusOr<MpiRanks> Join(const void* communicator);

  const MpiModule& mpi() const { return *mpi_; }
  MpiModule::Communicator communicator() const { return communicator_; }
  int rank() const { return mpi_->Rank(communicator_); }
  int local_rank() const { return local_rank_; }  // Among its machine's.
  const MachineShare& share() const { return share_; }

  // These two are collective, and wait for as long as the slowest rank takes.
  // The `text` of the rank `root`.
  std::string Broadcast(int root, std::string text) const;
  // The `status` of the lowest rank that has an error, with that rank's number.
  absl::Status FirstFailure(const absl::Status& status) const;

  // Runs `callback` at the start of MPI_Finalize, unless that is in a forked
  // child.
  void AtFinalize(std::function<void()> callback) const;

 private:
  MpiRanks(const MpiModule& mpi, MpiModule::Communicator communicator);

  const MpiModule* mpi_;
  MpiModule::Communicator communicator_;
  int local_rank_ = 0;
  MachineShare share_;
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_MPI_MPI_RANKS_H_
