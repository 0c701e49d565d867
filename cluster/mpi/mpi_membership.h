#ifndef TROUPE_CLUSTER_MPI_MPI_MEMBERSHIP_H_
#define TROUPE_CLUSTER_MPI_MPI_MEMBERSHIP_H_

#include <memory>

#include "actors/host.h"
#include "cluster/mpi/mpi_ranks.h"

namespace troupe {

class MpiTransport;

// A host's place among MPI ranks. For the thread that made it.
class MpiMembership {
 public:
  // Collective. Routes between the ranks' hosts, and has `host` poll for them.
  MpiMembership(const MpiRanks& ranks, Host& host, const TransferLimits& limits,
                Clock::duration timeout);

  // Collective. Stops the host first.
  ~MpiMembership();

  const MpiRanks& ranks() const { return ranks_; }
  HostId host_of(int rank) const;

  // Collective.
  absl::Status Barrier();

  // This rank will leave without waiting for the others, and the MPI job will
  // be aborted when it exits.
  void Abandon() { *abandoned_ = true; }

 private:
  const MpiRanks ranks_;
  Host& host_;
  const Clock::duration timeout_;
  std::unique_ptr<MpiTransport> transport_;
  const std::shared_ptr<bool> abandoned_ = std::make_shared<bool>(false);
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_MPI_MPI_MEMBERSHIP_H_
