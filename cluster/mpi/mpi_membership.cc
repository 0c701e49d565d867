#include "cluster/mpi/mpi_membership.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <thread>
#include <utility>

#include "cluster/mpi/mpi_transport.h"
#include "runtime/device/cpu_device.h"

namespace troupe {
namespace {

MPI_Comm CommunicatorAt(const void* address) {
  return address != nullptr ? *static_cast<const MPI_Comm*>(address)
                            : MPI_COMM_WORLD;
}

struct PlaceOnNode {
  int rank = 0;
  int ranks = 1;
};

PlaceOnNode FindPlaceOnNode(MPI_Comm communicator) {
  MPI_Comm node = MPI_COMM_NULL;
  MPI_Comm_split_type(communicator, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL,
                      &node);
  PlaceOnNode place;
  MPI_Comm_rank(node, &place.rank);
  MPI_Comm_size(node, &place.ranks);
  MPI_Comm_free(&node);
  return place;
}

bool IsFinalized() {
  int finalized = 0;
  MPI_Finalized(&finalized);
  return finalized != 0;
}

}  // namespace

absl::Status MpiMembership::Initialize() {
  if (IsFinalized())
    return FailedPrecondition("mpi:// cannot be used after MPI_Finalize");
  int initialized = 0;
  int level = MPI_THREAD_SINGLE;
  MPI_Initialized(&initialized);
  if (initialized != 0) {
    MPI_Query_thread(&level);
  } else {
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
    // A forked child inherits the handler, but is no rank: it would wait for
    // the others for ever, or end its parent's part in the job.
    static const pid_t kRank = getpid();
    std::atexit([] {
      if (getpid() == kRank) Finalize();
    });
  }
  if (level >= MPI_THREAD_MULTIPLE) return absl::OkStatus();
  return FailedPrecondition(
      "mpi:// calls MPI from threads of its own; start MPI with "
      "MPI_Init_thread and MPI_THREAD_MULTIPLE");
}

void MpiMembership::Finalize() {
  if (!IsFinalized()) MPI_Finalize();
}

absl::StatusOr<int> MpiMembership::RankIn(const void* communicator) {
  if (CommunicatorAt(communicator) == MPI_COMM_NULL)
    return InvalidArgument(
        "the communicator is MPI_COMM_NULL; connect only on its own ranks");
  int is_inter = 0;
  MPI_Comm_test_inter(CommunicatorAt(communicator), &is_inter);
  if (is_inter != 0)
    return InvalidArgument(
        "an intercommunicator cannot be a cluster; join its groups with "
        "MPI_Intercomm_merge");
  int rank = 0;
  MPI_Comm_rank(CommunicatorAt(communicator), &rank);
  return rank;
}

int MpiMembership::LocalRankIn(const void* communicator) {
  return FindPlaceOnNode(CommunicatorAt(communicator)).rank;
}

std::string MpiMembership::Broadcast(const void* communicator, int root,
                                     std::string text) {
  int size = static_cast<int>(text.size());
  MPI_Bcast(&size, 1, MPI_INT, root, CommunicatorAt(communicator));
  text.resize(size);
  MPI_Bcast(text.data(), size, MPI_CHAR, root, CommunicatorAt(communicator));
  return text;
}

absl::Status MpiMembership::FirstFailure(const void* communicator,
                                         const absl::Status& status) {
  constexpr int kNone = std::numeric_limits<int>::max();
  int first = kNone;
  if (!status.ok()) MPI_Comm_rank(CommunicatorAt(communicator), &first);
  MPI_Allreduce(MPI_IN_PLACE, &first, 1, MPI_INT, MPI_MIN,
                CommunicatorAt(communicator));
  if (first == kNone) return absl::OkStatus();
  int code = static_cast<int>(status.code());
  MPI_Bcast(&code, 1, MPI_INT, first, CommunicatorAt(communicator));
  return absl::Status(static_cast<absl::StatusCode>(code),
                      absl::StrCat("rank ", first, ": ",
                                   Broadcast(communicator, first,
                                             std::string(status.message()))));
}

// MPI deletes the attributes of MPI_COMM_SELF before anything else.
void MpiMembership::AtFinalize(std::function<void()> callback) {
  const auto run = [](MPI_Comm /*communicator*/, int /*key*/, void* value,
                      void* /*state*/) {
    (*std::unique_ptr<std::function<void()>>(
        static_cast<std::function<void()>*>(value)))();
    return MPI_SUCCESS;
  };
  int key = MPI_KEYVAL_INVALID;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, run, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key,
                    new std::function<void()>(
                        [rank = getpid(), callback = std::move(callback)] {
                          if (getpid() == rank) callback();
                        }));
  MPI_Comm_free_keyval(&key);
}

MpiMembership::MpiMembership(const void* communicator, Host& host,
                             const TransferLimits& limits,
                             Clock::duration timeout)
    : host_(host),
      timeout_(timeout),
      transport_(std::make_unique<MpiTransport>(
          CommunicatorAt(communicator), host.router(), limits, timeout)) {
  const int node_cores = static_cast<int>(std::thread::hardware_concurrency());
  cores_ = std::clamp(
      node_cores / FindPlaceOnNode(CommunicatorAt(communicator)).ranks, 1,
      AvailableCores());
  // Not sooner, so that the program can first report what went wrong.
  AtFinalize([abandoned = abandoned_] {
    if (!*abandoned) return;
    std::fflush(nullptr);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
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

int MpiMembership::rank() const { return transport_->rank(); }

HostId MpiMembership::host_of(int rank) const {
  return transport_->host_of(rank);
}

absl::Status MpiMembership::Barrier() {
  if (transport_->Barrier(Clock::now() + timeout_)) return absl::OkStatus();
  return Unavailable("some MPI rank did not join the cluster in time");
}

}  // namespace troupe
