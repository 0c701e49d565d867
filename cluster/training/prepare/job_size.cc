#include "cluster/training/prepare/job_size.h"

#include <algorithm>
#include <map>

#include "cluster/launch/cluster_name.h"
#include "runtime/core/status.h"

namespace troupe {
namespace {

constexpr char kWorkerJob[] = "worker";

// How many tasks of each job the graph asks for.
std::map<std::string, int64_t> TasksOf(const pb::GraphDef& graph) {
  std::map<std::string, int64_t> tasks;
  const auto add = [&](const pb::NodeDef& node) {
    const DeviceName name =
        DeviceName::Parse(node.device()).value_or(DeviceName());
    const std::string job = name.job.value_or(kWorkerJob);
    int64_t& count = tasks[job == "localhost" ? kWorkerJob : job];
    count = std::max(count, int64_t{name.task.value_or(0)} + 1);
  };
  tasks[kWorkerJob] = 1;
  std::ranges::for_each(graph.node(), add);
  for (const pb::FunctionDef& function : graph.library().function())
    std::ranges::for_each(function.node_def(), add);
  return tasks;
}

}  // namespace

absl::StatusOr<JobSize> SizeOfJob(const pb::Job& job, const Model& model) {
  std::map<std::string, int64_t> tasks = TasksOf(model.meta_graph.graph_def());
  if (job.replicas() > 1 && tasks.size() > 1)
    return BlameField("replicas",
                      InvalidArgument("a graph that puts nodes on jobs other "
                                      "than 'worker' can have only one"));
  int64_t workers =
      std::max<int64_t>(tasks.extract(kWorkerJob).mapped(), job.split()) *
      std::max(job.replicas(), 1);
  std::string cluster =
      absl::StrCat("local://", tasks.empty() ? "" : "worker=", workers);
  for (const auto& [name, count] : tasks) {
    workers += count;
    absl::StrAppend(&cluster, ",", name, "=", count);
  }
  if (workers > ClusterName::kMaxLocalWorkers)
    return BlameField("model", InvalidArgument("the job needs ", workers,
                                               " workers, and the limit is ",
                                               ClusterName::kMaxLocalWorkers));
  return JobSize{.workers = static_cast<int>(workers),
                 .local_cluster = cluster};
}

Replication ReplicationOf(const pb::Job& job, const JobSize& size) {
  const int replicas = std::max(job.replicas(), 1);
  return {replicas, size.workers / replicas, std::max(job.microbatches(), 1)};
}

int UnsplitDevicesEach(const Model& model) {
  int64_t devices = 0;
  for (const auto& [job, count] : TasksOf(model.meta_graph.graph_def()))
    devices += count;
  return static_cast<int>(devices);
}

absl::StatusOr<std::vector<std::string>> DevicesOf(const JobSize& size) {
  TROUPE_ASSIGN_OR_RETURN(const ClusterName name,
                          ClusterName::Parse(size.local_cluster));
  std::vector<std::string> devices;
  for (const auto& [job, tasks] : name.jobs) {
    for (int task = 0; task < tasks; ++task)
      devices.push_back(DeviceName{job, 0, task, "CPU", 0}.ToString());
  }
  return devices;
}

}  // namespace troupe
