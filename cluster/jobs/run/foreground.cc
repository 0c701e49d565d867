#include "cluster/jobs/run/foreground.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "actors/master/membership.h"
#include "cluster/jobs/any_job.h"
#include "cluster/jobs/run/supervise.h"
#include "cluster/launch/cluster_name.h"
#include "cluster/launch/connection.h"
#include "cluster/scoring/run_scoring.h"
#include "cluster/training/prepare/settings.h"
#include "runtime/data/source/input_data.h"
#include "runtime/device/cpu_device.h"

namespace troupe {
namespace {

// As many of a sweep's trials run at once as the cores have room for.
absl::StatusOr<std::string> LocalClusterFor(const pb::Job& job, int threads,
                                            Indexing indexing) {
  TROUPE_ASSIGN_OR_RETURN(const JobSize size, CheckAnyJob(job, indexing));
  const int64_t room = std::min(AvailableCores() / std::max(threads, 1),
                                ClusterName::kMaxLocalWorkers) /
                       size.workers;
  const int64_t at_once = std::min(CountTrials(job), room);
  if (at_once <= 1 || !(job.device().empty() || job.device() == kCpuChoice))
    return size.local_cluster;
  return absl::StrCat("local://", at_once * size.workers);
}

absl::StatusOr<std::optional<JobProgress>> ConnectAndRun(
    const absl::StatusOr<pb::Job>& job, ClusterOptions cluster,
    const RunJobOptions& options) {
  if (job.ok()) cluster.device = job->device();
  if (!ClusterName::IsGiven(cluster.cluster)) {
    TROUPE_RETURN_IF_ERROR(job.status());
    TROUPE_ASSIGN_OR_RETURN(cluster.cluster,
                            LocalClusterFor(*job, cluster.threads,
                                            {options.catalog, options.stop}));
  }
  pb::Job fitted = job.value_or(pb::Job());
  ShareCoresByBatches(fitted, cluster);
  TROUPE_ASSIGN_OR_RETURN(const std::shared_ptr<Connection> connection,
                          Connection::Open(cluster));
  if (!connection->client().ok()) {
    TROUPE_RETURN_IF_ERROR(connection->Serve());
    return std::nullopt;
  }
  TROUPE_RETURN_IF_ERROR(job.status());
  TROUPE_ASSIGN_OR_RETURN(JobProgress result,
                          SuperviseJob(fitted, *connection->client(), options));
  return result;
}

}  // namespace

absl::StatusOr<std::optional<JobProgress>> RunInForeground(
    const absl::StatusOr<pb::Job>& job, ClusterOptions cluster,
    const RunJobOptions& options) {
  DataCatalog catalog;
  RunJobOptions own = options;
  own.catalog = &catalog;
  absl::StatusOr<std::optional<JobProgress>> result =
      ConnectAndRun(job, std::move(cluster), own);
  if (!absl::IsCancelled(result.status()) ||
      BlamedField(result.status()).empty() || options.stop == nullptr ||
      !options.stop->cancelled())
    return result;
  if (options.on_log) options.on_log("stopped before the first step");
  return JobProgress{.stopped = true};
}

}  // namespace troupe
