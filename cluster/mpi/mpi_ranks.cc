#include "cluster/mpi/mpi_ranks.h"

#include <unistd.h>

#include <cstdlib>
#include <limits>
#include <memory>
#include <utility>
#include <vector>

#include "cluster/mpi/launcher.h"
#include "cluster/mpi/load_mpi.h"
#include "runtime/core/status.h"

namespace troupe {
namespace {

void StartMpi(const MpiModule& mpi) {
  mpi.Initialize();
  // A forked child inherits the handler, but is no rank: it would wait for the
  // others for ever, or end its parent's part in the job.
  static const pid_t kRank = getpid();
  static const MpiModule& started = mpi;
  std::atexit([] {
    if (getpid() == kRank && !started.IsFinalized()) started.Finalize();
  });
}

absl::Status LoneCopiesError(const Launcher& launcher,
                             const LoadedMpi& loaded) {
  return FailedPrecondition(
      launcher.name, " started ", launcher.processes, " processes, but under ",
      loaded.Description(),
      " they do not find each other, and each would do all the work alone; "
      "start them with ",
      loaded.family, "'s own mpiexec or with 'srun --mpi=", loaded.slurm_type,
      "', or set TROUPE_MPI_LIBRARY to the library that belongs to the "
      "launcher");
}

// Some libraries abort the process if they are started by these.
bool CannotServe(const Launcher& launcher, const LoadedMpi& loaded) {
  const bool is_open_mpi = absl::string_view(loaded.family) == "Open MPI";
  return launcher.processes > 1 &&
         (launcher.kind == Launcher::Kind::kSrunWithoutPmi ||
          (launcher.kind == Launcher::Kind::kHydra && is_open_mpi));
}

}  // namespace

absl::StatusOr<MpiRanks> MpiRanks::Join(const void* communicator) {
  TROUPE_ASSIGN_OR_RETURN(const LoadedMpi loaded, LoadMpi());
  const MpiModule& mpi = *loaded.module;
  const Launcher launcher = Launcher::OfThisProcess();
  if (mpi.IsFinalized())
    return FailedPrecondition("mpi:// cannot be used after MPI_Finalize");
  if (!mpi.IsInitialized()) {
    if (communicator != nullptr)
      return FailedPrecondition(
          "a communicator is given, but ", loaded.Description(),
          " has not been started; link the program to MPI's shared library, "
          "and call MPI_Init_thread first");
    if (CannotServe(launcher, loaded)) return LoneCopiesError(launcher, loaded);
    StartMpi(mpi);
  }
  if (mpi.Size(mpi.CommunicatorAt(nullptr)) == 1 && launcher.processes > 1)
    return LoneCopiesError(launcher, loaded);
  if (!mpi.AllowsThreads())
    return FailedPrecondition(
        "mpi:// calls MPI from threads of its own; start MPI with "
        "MPI_Init_thread and MPI_THREAD_MULTIPLE");
  const MpiModule::Communicator ranks = mpi.CommunicatorAt(communicator);
  if (mpi.IsNull(ranks))
    return InvalidArgument(
        "the communicator is MPI_COMM_NULL; connect only on its own ranks");
  if (mpi.IsBetweenGroups(ranks))
    return InvalidArgument(
        "an intercommunicator cannot be a cluster; join its groups with "
        "MPI_Intercomm_merge");
  return MpiRanks(mpi, ranks);
}

MpiRanks::MpiRanks(const MpiModule& mpi, MpiModule::Communicator communicator)
    : mpi_(&mpi), communicator_(communicator) {
  const MpiModule::Communicator here = mpi.ThoseOnThisMachine(communicator);
  local_rank_ = mpi.Rank(here);
  const MachineLimits own = MachineLimits::OfThisProcess();
  std::vector<MachineLimits> all(mpi.Size(here));
  mpi.GatherAll(&own, sizeof(own), all.data(), here);
  mpi.Free(here);
  share_ = ShareOf(own, all);
}

std::string MpiRanks::Broadcast(int root, std::string text) const {
  int size = static_cast<int>(text.size());
  mpi_->Broadcast(&size, sizeof(size), root, communicator_);
  text.resize(size);
  mpi_->Broadcast(text.data(), size, root, communicator_);
  return text;
}

absl::Status MpiRanks::FirstFailure(const absl::Status& status) const {
  constexpr int kNone = std::numeric_limits<int>::max();
  const int first = mpi_->Least(status.ok() ? kNone : rank(), communicator_);
  if (first == kNone) return absl::OkStatus();
  absl::StatusCode code = status.code();
  mpi_->Broadcast(&code, sizeof(code), first, communicator_);
  return absl::Status(
      code, absl::StrCat("rank ", first, ": ",
                         Broadcast(first, std::string(status.message()))));
}

void MpiRanks::AtFinalize(std::function<void()> callback) const {
  using Callback = std::function<void()>;
  mpi_->AtFinalize(
      [](void* state) {
        (*std::unique_ptr<Callback>(static_cast<Callback*>(state)))();
      },
      new Callback([rank = getpid(), callback = std::move(callback)] {
        if (getpid() == rank) callback();
      }));
}

}  // namespace troupe
