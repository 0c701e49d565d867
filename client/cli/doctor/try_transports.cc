#include <numeric>

#include "absl/strings/str_format.h"
#include "client/cli/doctor/finding.h"
#include "client/cli/output.h"
#include "cluster/standing/standing.h"
#include "proto/graph.pb.h"
#include "runtime/core/status.h"
#include "runtime/graph/codec/tensor_proto.h"
#include "troupe/session.h"

namespace troupe {
namespace {

constexpr int kRelayedFloats = 1 << 18;
constexpr std::chrono::minutes kTimeToRelay{1};

// From "x" through each device, which negates it, to "y" on the first.
std::string RelayGraph(const std::vector<std::string>& devices) {
  pb::GraphDef graph;
  const auto add = [&](const std::string& name, const char* op,
                       const char* type_attr, const std::string& device) {
    pb::NodeDef& node = *graph.add_node();
    node.set_name(name);
    node.set_op(op);
    node.set_device(device);
    (*node.mutable_attr())[type_attr].set_type(EncodeType(DType::kFloat));
    if (graph.node_size() > 1)
      node.add_input(graph.node(graph.node_size() - 2).name());
  };
  add("x", "Placeholder", "dtype", devices[0]);
  for (const std::string& device : devices)
    add(absl::StrCat("turn", graph.node_size()), "Neg", "T", device);
  add("y", devices.size() % 2 == 1 ? "Neg" : "Identity", "T", devices[0]);
  return graph.SerializeAsString();
}

// Says how it went.
absl::StatusOr<std::string> RelayThrough(const Cluster& cluster) {
  TROUPE_ASSIGN_OR_RETURN(const ClusterStatus before, cluster.GetStatus());
  std::vector<std::string> devices;
  for (const WorkerStatus& worker : before.workers) {
    if (worker.state != "READY")
      return Unavailable(worker.device, " is ", worker.state,
                         "; start it again");
    devices.push_back(worker.device);
  }
  if (devices.empty())
    return Unavailable(
        "the cluster has no workers; start one with 'troupe worker'");
  TROUPE_ASSIGN_OR_RETURN(
      const std::unique_ptr<Session> session,
      Session::Create(RelayGraph(devices), {.on = cluster, .optimize = false}));
  TROUPE_ASSIGN_OR_RETURN(
      const CallableHandle relay,
      session->MakeCallable({.feed = {"x"}, .fetch = {"y"}}));
  std::vector<float> numbers(kRelayedFloats);
  std::iota(numbers.begin(), numbers.end(), 1.0F);
  std::vector<Tensor> back;
  Clock::time_point start;
  // The first round also makes the connections.
  for (int round = 0; round < 2; ++round) {
    const Tensor sent = Tensor::Vector(numbers);
    start = Clock::now();
    TROUPE_RETURN_IF_ERROR(session->RunCallable(
        relay, {&sent, 1}, &back, RunOptions{.timeout = kTimeToRelay}));
  }
  const std::chrono::duration<double, std::milli> taken = Clock::now() - start;
  if (!std::ranges::equal(back[0].flat<float>(), numbers))
    return DataLoss(
        "the tensor came back changed; check the machines' memory and network");
  return absl::StrFormat("1 MiB went through %s in %.1f ms",
                         CountText(std::ssize(devices), "worker"),
                         taken.count());
}

Finding FindingOfTrial(const std::string& topic,
                       const absl::StatusOr<std::string>& trial) {
  if (trial.ok()) return {topic, *trial};
  return {topic, "does not work", std::string(trial.status().message()), true};
}

}  // namespace

bool TryCluster(const ClusterOptions& options, const std::string& topic,
                Findings& findings) {
  const absl::StatusOr<Cluster> cluster = Cluster::Connect(options);
  if (cluster.ok() && !cluster->is_client()) {
    cluster->Serve().IgnoreError();  // Rank 0 reports it.
    return false;
  }
  findings.push_back(FindingOfTrial(
      topic, cluster.ok() ? RelayThrough(*cluster) : cluster.status()));
  return true;
}

void TryOwnCluster(const std::string& program, const ClusterOptions& options,
                   bool use_mpi, Findings& findings) {
  const std::string topic = use_mpi ? "MPI transport" : "TCP transport";
  UpOptions up;
  up.common = {.insecure = options.insecure, .log_level = "off"};
  up.listen = "127.0.0.1:0";
  up.workers = 2;
  up.use_mpi = use_mpi;
  up.worker_command = {program, "worker", "--threads=1", "--log-level=off"};
  if (options.insecure) up.worker_command.emplace_back("--insecure");
  CancellationToken stop;
  up.on_ready = [&](const std::string& address) {
    TryCluster({.cluster = address, .insecure = options.insecure}, topic,
               findings);
    stop.Cancel();
  };
  if (const absl::Status ran = RunUp(up, stop); !ran.ok())
    findings.push_back(FindingOfTrial(topic, ran));
}

}  // namespace troupe
