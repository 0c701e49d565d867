#ifndef TROUPE_CLUSTER_STANDING_MASTER_PROCESS_H_
#define TROUPE_CLUSTER_STANDING_MASTER_PROCESS_H_

#include <memory>
#include <set>
#include <string>

#include "actors/client/client.h"
#include "cluster/launch/worker_group.h"
#include "cluster/standing/standing.h"

namespace troupe {

// What the process of a standing cluster's master holds: the master, listening,
// and the job queue that runs beside it. For one thread.
class MasterProcess {
 public:
  // `fixed_workers` is the cluster's size, if that is set.
  static absl::StatusOr<std::unique_ptr<MasterProcess>> Start(
      const MasterProcessOptions& options, CancellationToken& stop,
      int fixed_workers = 0);
  ~MasterProcess();  // Running jobs save first.

  const Log& log() const { return log_; }
  const NetworkAddress& listening() const { return listening_; }
  std::string address() const;  // "troupe://HOST:PORT", for users.

  // Is given when a client shuts the cluster down, or `stop` is cancelled.
  Dismissal& dismissal() { return *dismissal_; }

  std::set<std::string> ReadyWorkers();  // Their devices.

  // Tells the workers to exit, and waits a short time for them to do so.
  void DismissWorkers();

  // Waits a short time for workers that have been told to exit.
  void AwaitWorkersLeaving();

 private:
  MasterProcess(const MasterProcessOptions& options,
                const Host::Options& host_options, CancellationToken& stop);

  void StopJobs();

  const std::shared_ptr<Dismissal> dismissal_ = std::make_shared<Dismissal>();
  const DismissOnCancel dismiss_on_cancel_;
  const Log log_;
  Host host_;
  Client& client_;  // This process's own way to the master and the workers.
  NetworkAddress listening_;
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_STANDING_MASTER_PROCESS_H_
