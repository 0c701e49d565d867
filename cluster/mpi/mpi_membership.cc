#include "cluster/mpi/mpi_membership.h"

#include <cstdio>

#include "cluster/mpi/mpi_transport.h"

namespace troupe {

MpiMembership::MpiMembership(const MpiRanks& ranks, Host& host,
                             const TransferLimits& limits,
                             Clock::duration timeout)
    : ranks_(ranks),
      host_(host),
      timeout_(timeout),
      transport_(std::make_unique<MpiTransport>(ranks, host.router(), limits,
                                                timeout)) {
  // Not sooner, so that the program can first report what went wrong.
  ranks.AtFinalize([abandoned = abandoned_, &mpi = ranks.mpi()] {
    if (!*abandoned) return;
    std::fflush(nullptr);
    mpi.Abort();
  });
  if (transport_->size() > 1)
    host.steps().SetPoller([this] { return transport_->Poll(); });
}

MpiMembership::~MpiMembership() {
  host_.Stop();
  if (!*abandoned_ && transport_->Close()) return;
  Abandon();
  // MPI may still use the memory of transfers, which cannot be cancelled.
  [[maybe_unused]] const MpiTransport* const leaked = transport_.release();
}

HostId MpiMembership::host_of(int rank) const {
  return transport_->host_of(rank);
}

absl::Status MpiMembership::Barrier() {
  if (transport_->Barrier(Clock::now() + timeout_)) return absl::OkStatus();
  return Unavailable("some MPI rank did not join the cluster in time");
}

}  // namespace troupe
