#include "cluster/launch/connection.h"

#include <algorithm>
#include <cstdlib>
#include <tuple>

#include "actors/client/client.h"
#include "actors/master/master.h"
#include "cluster/launch/cluster_name.h"
#include "cluster/launch/credentials.h"
#include "cluster/launch/worker_group.h"
#include "cluster/mpi/mpi_membership.h"

namespace troupe {

namespace {

absl::Status WithRemedy(const absl::Status& failure) {
  if (!absl::IsUnavailable(failure)) return failure;
  return Unavailable(failure.message(),
                     "; is the cluster up? 'troupe up' starts one");
}

}  // namespace

Connection::Connection() = default;

Connection::~Connection() {
  if (host_ != nullptr && !host_->CheckNotForked().ok()) {
    // They are the parent's; see CheckNotForked.
    std::ignore = mpi_.release();
    std::ignore = host_.release();
  }
  LeaveMpi();
}

absl::StatusOr<std::shared_ptr<Connection>> Connection::Open(
    const ClusterOptions& options) {
  TROUPE_RETURN_IF_ERROR(CheckProcessor());
  TROUPE_ASSIGN_OR_RETURN(
      const ClusterName name,
      ClusterName::Parse(options.cluster, options.split, options.device));
  if (options.device_factory && !name.device.empty())
    return InvalidArgument("device=", name.device,
                           " and a device_factory are both given; choose one");
  std::shared_ptr<Connection> connection(new Connection);
  connection->split_ = name.split;
  connection->device_ = name.device;
  switch (name.kind) {
    case ClusterName::Kind::kLocal:
      TROUPE_RETURN_IF_ERROR(connection->StartLocal(name, options));
      break;
    case ClusterName::Kind::kStanding:
      TROUPE_RETURN_IF_ERROR(connection->Dial(name, options));
      break;
    case ClusterName::Kind::kMpi:
      TROUPE_RETURN_IF_ERROR(connection->StartRank(options));
      break;
    case ClusterName::Kind::kSlurm:
      return InvalidArgument(
          "slurm:// takes jobs only; inside an allocation, start the program "
          "with srun and use mpi://");
  }
  return connection;
}

absl::StatusOr<std::shared_ptr<Connection>> Connection::OpenAsClient(
    const ClusterOptions& options) {
  TROUPE_ASSIGN_OR_RETURN(const ClusterName name,
                          ClusterName::Parse(options.cluster));
  if (name.kind != ClusterName::Kind::kMpi) return Open(options);
  // A process has one MPI world, and the other ranks can be enlisted only once.
  static const auto* const kWorld =
      new absl::StatusOr<std::shared_ptr<Connection>>(Open(options));
  if (kWorld->ok() && (**kWorld)->client_ == nullptr) {
    const absl::Status served = (**kWorld)->Serve();
    (**kWorld)->mpi_->ranks().mpi().Finalize();
    std::exit(served.ok() ? EXIT_SUCCESS : EXIT_FAILURE);
  }
  return *kWorld;
}

absl::Status Connection::StartLocal(ClusterName name,
                                    const ClusterOptions& options) {
  TROUPE_ASSIGN_OR_RETURN(const DeviceSource source,
                          DeviceSource::Open(name.device));
  if (name.is_size_open)
    name.jobs[0].second = std::max(name.jobs[0].second, source.usual_workers());
  // The devices are dealt out in this order, so those who compute share last.
  std::stable_partition(name.jobs.begin(), name.jobs.end(),
                        [](const auto& job) { return job.first == "worker"; });
  int workers = 0;
  for (const auto& [job, tasks] : name.jobs) workers += tasks;
  TROUPE_ASSIGN_OR_RETURN(
      const Host::Options host_options,
      HostOptions(options, /*with_network=*/false, workers));
  host_ = std::make_unique<Host>(host_options);
  const Address<MasterProtocol> master =
      host_->Spawn<Master>(Master::Options{OpsOf(options)}).address();
  client_ = &host_->Spawn<Client>(master);
  int number = 0;
  for (const auto& [job, tasks] : name.jobs) {
    for (int task = 0; task < tasks; ++task) {
      TROUPE_RETURN_IF_ERROR(StartWorkers(*host_, master,
                                          {.job = job,
                                           .task = task,
                                           .cores = AvailableCores() / workers,
                                           .source = source,
                                           .first_number = number++},
                                          options)
                                 .status());
    }
  }
  return absl::OkStatus();
}

absl::Status Connection::Dial(const ClusterName& name,
                              const ClusterOptions& options) {
  if (options.custom_ops != nullptr) {
    return InvalidArgument(
        "custom ops run only on workers in this program; use local:// or "
        "mpi://");
  }
  TROUPE_ASSIGN_OR_RETURN(const NetworkAddress address,
                          NetworkAddress::Parse(name.location));
  const absl::StatusOr<std::shared_ptr<const TlsContext>> tls =
      LoadCredentials(options, IfMissing::kFail);
  if (!tls.ok()) {
    // Credentials are also missing before a user's first cluster has started.
    const absl::Status listening =
        Stream::Connect(address, nullptr,
                        {.deadline = Clock::now() + options.failure_timeout})
            .status();
    return absl::IsUnavailable(listening)
               ? WithRemedy(Annotate(listening,
                                     "cannot connect to " + address.ToString()))
               : tls.status();
  }
  TROUPE_ASSIGN_OR_RETURN(Host::Options host_options,
                          HostOptions(options, /*with_network=*/true, 1));
  host_options.tls = *tls;
  host_ = std::make_unique<Host>(host_options);
  const absl::StatusOr<HostId> master = host_->Dial(address);
  if (!master.ok()) return WithRemedy(master.status());
  client_ = &host_->Spawn<Client>(MasterOn(*master));
  return absl::OkStatus();
}

absl::Status Connection::StartRank(const ClusterOptions& options) {
  TROUPE_ASSIGN_OR_RETURN(const Host::Options host_options,
                          HostOptions(options, /*with_network=*/false, 1));
  TROUPE_ASSIGN_OR_RETURN(const MpiRanks ranks,
                          MpiRanks::Join(options.mpi_communicator));
  const int rank = ranks.rank();
  WorkerGroup group = {.task = rank};
  TROUPE_RETURN_IF_ERROR(OpenDevicesOfRank(ranks, device_, group));
  host_ = std::make_unique<Host>(host_options);
  if (rank == 0) {
    client_ = &host_->Spawn<Client>(
        host_->Spawn<Master>(Master::Options{OpsOf(options)}).address());
  }
  mpi_ = std::make_unique<MpiMembership>(ranks, *host_, options.transfer_limits,
                                         options.failure_timeout);
  ranks.AtFinalize([weak = weak_from_this()] {
    if (const std::shared_ptr<Connection> connection = weak.lock())
      connection->LeaveMpi();
  });
  dismissal_ = std::make_shared<Dismissal>();
  group.dismissal = dismissal_;
  absl::Status status =
      StartWorkers(*host_, MasterOn(mpi_->host_of(0)), group, options).status();
  status.Update(mpi_->Barrier());
  if (!status.ok()) dismissal_->Give(status);
  return status;
}

absl::StatusOr<std::shared_ptr<Client>> Connection::client() {
  if (client_ == nullptr)
    return FailedPrecondition(
        "only rank 0 is the client of an mpi:// cluster; the other ranks call "
        "Serve");
  return std::shared_ptr<Client>(shared_from_this(), client_);
}

absl::Status Connection::Serve() {
  if (client_ != nullptr)
    return FailedPrecondition(
        "only MPI ranks other than 0 serve; this process is the client");
  return dismissal_->Wait();
}

void Connection::LeaveMpi() {
  if (mpi_ == nullptr) return;
  if (client_ != nullptr) {
    client_->CallMaster(pb::ShutDownRequest()).IgnoreError();
  } else {
    Serve().IgnoreError();
  }
  mpi_.reset();
}

}  // namespace troupe
