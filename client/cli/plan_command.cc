// `troupe plan`: how a callable is cut up for a cluster.
#include <algorithm>
#include <iostream>
#include <map>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "client/cli/model_commands.h"
#include "client/cli/output.h"
#include "partition/make_plan.h"
#include "runtime/executor/control_flow_kernels.h"
#include "runtime/graph/codec/attr_proto.h"
#include "runtime/graph/ops/op_registry.h"
#include "runtime/graph/tensor_name.h"
#include "runtime/io/model/model.h"

namespace troupe {
namespace {

constexpr char kClient[] = "client";
constexpr size_t kMaxOpsInSummary = 5;

NodeRole RoleOf(const pb::NodeDef& node) {
  return BuiltinTraits(node.op()).role;
}

bool IsTransfer(const pb::NodeDef& node) {
  return RoleOf(node) == NodeRole::kSend || RoleOf(node) == NodeRole::kRecv;
}

struct Transfer {
  // `device` holds `node`. The copies of a feed share one `recv_device`, so
  // only that tells where each goes.
  static Transfer Of(const pb::NodeDef& node, const std::string& device) {
    const Attributes attrs = DecodeAttrs(node.attr()).value_or(Attributes());
    const bool sends = RoleOf(node) == NodeRole::kSend;
    const std::string far_end =
        attrs.Bool("client_terminated")
            ? kClient
            : attrs.String(sends ? "recv_device" : "send_device");
    return {attrs.String("tensor_name"),
            attrs.Type(sends ? "T" : "tensor_type"), sends ? device : far_end,
            sends ? far_end : device};
  }

  std::string tensor;
  DType dtype;
  std::string from;
  std::string to;
};

Json::Value DescribePlan(const pb::Plan& plan) {
  Json::Value json;
  json["partitions"] = json["transfers"] = Json::arrayValue;
  for (int i = 0; i < plan.partition_size(); ++i) {
    Json::Value& partition = json["partitions"].append(Json::objectValue);
    const std::string& device = plan.interface().worker(i).device();
    partition["device"] = device;
    Json::Value& nodes = partition["nodes"] = Json::objectValue;
    for (const pb::NodeDef& node : plan.partition(i).graph().node()) {
      if (!IsTransfer(node)) {
        nodes[node.name()] = node.op();
      } else if (const Transfer transfer = Transfer::Of(node, device);
                 RoleOf(node) == NodeRole::kRecv || transfer.to == kClient) {
        Json::Value& row = json["transfers"].append(Json::objectValue);
        row["tensor"] = transfer.tensor;
        row["dtype"] = DTypeName(transfer.dtype);
        row["from"] = transfer.from;
        row["to"] = transfer.to;
      }
    }
  }
  return json;
}

std::string CommonestOps(const Json::Value& nodes) {
  std::map<std::string, int> counts;
  for (const Json::Value& op : nodes) ++counts[op.asString()];
  std::multimap<int, std::string, std::greater<>> by_count;
  for (const auto& [op, count] : counts) by_count.emplace(count, op);
  std::vector<std::string> parts;
  for (const auto& [count, op] : by_count) {
    if (parts.size() <= kMaxOpsInSummary)
      parts.push_back(parts.size() < kMaxOpsInSummary
                          ? absl::StrCat(count, " ", op)
                          : "...");
  }
  return absl::StrJoin(parts, ", ");
}

void PrintPlan(const Json::Value& json) {
  std::vector<std::vector<std::string>> rows = {{"PARTITION", "NODES", "OPS"}};
  for (const Json::Value& partition : json["partitions"])
    rows.push_back({partition["device"].asString(),
                    absl::StrCat(partition["nodes"].size()),
                    CommonestOps(partition["nodes"])});
  PrintTable(rows);
  std::cout << "\n";
  rows = {{"TRANSFER", "TYPE", "FROM", "TO"}};
  for (const Json::Value& row : json["transfers"])
    rows.push_back({row["tensor"].asString(), row["dtype"].asString(),
                    row["from"].asString(), row["to"].asString()});
  PrintTable(rows);
}

// Graphviz gives backslashes and HTML entities a meaning even within quotes.
std::string Quoted(absl::string_view text) {
  return absl::StrCat(
      "\"",
      absl::StrReplaceAll(
          text,
          {{"\\", "\\\\"}, {"\"", "\\\""}, {"&", "&amp;"}, {"\n", "\\n"}}),
      "\"");
}

// A `_Send` and its `_Recv` are drawn as one arrow; a feed or a fetch as an
// oval outside the partitions.
void PrintDot(const pb::Plan& plan) {
  std::cout << "digraph plan {\n  node [shape=box, style=\"rounded,filled\", "
               "fillcolor=white, fontname=Helvetica];\n";
  std::map<std::string, Transfer> received;  // By the name of the `_Recv`.
  for (int i = 0; i < plan.partition_size(); ++i) {
    const std::string& device = plan.interface().worker(i).device();
    std::string ovals;
    std::cout << "  subgraph cluster_" << i
              << " {\n    label=" << Quoted(device)
              << "; style=filled; color=whitesmoke; fontname=Helvetica;\n";
    for (const pb::NodeDef& node : plan.partition(i).graph().node()) {
      if (!IsTransfer(node)) {
        std::cout << "    " << Quoted(node.name())
                  << " [label=" << Quoted(node.name() + "\n" + node.op())
                  << "];\n";
        continue;
      }
      const Transfer transfer = Transfer::Of(node, device);
      if (transfer.from == kClient || transfer.to == kClient) {
        absl::StrAppend(&ovals, "  ", Quoted(node.name()),
                        " [shape=oval, label=", Quoted(transfer.tensor),
                        "];\n");
      } else {
        received.emplace(node.name(), transfer);
      }
    }
    std::cout << "  }\n" << ovals;
  }
  for (const pb::Partition& partition : plan.partition()) {
    for (const pb::NodeDef& node : partition.graph().node()) {
      if (received.contains(node.name())) continue;
      for (const std::string& input : node.input()) {
        TensorName source = TensorName::Parse(input);
        const bool is_control = source.index == TensorName::kControl;
        const auto transfer = received.find(std::string(source.node));
        if (transfer != received.end())
          source = TensorName::Parse(transfer->second.tensor);
        std::cout << "  " << Quoted(source.node) << " -> "
                  << Quoted(node.name())
                  << " [style=" << (is_control ? "dashed" : "solid")
                  << (transfer != received.end()
                          ? ", color=firebrick, penwidth=2"
                          : "")
                  << "];\n";
      }
    }
  }
  std::cout << "}\n";
}

}  // namespace

absl::Status PlanModel(const CommonFlags& common, const PlanFlags& flags) {
  if (flags.dot && common.json)
    return InvalidArgument("choose one of --dot and --json");
  TROUPE_ASSIGN_OR_RETURN(const Cluster cluster,
                          Cluster::Connect(common.cluster));
  if (!cluster.is_client()) return cluster.Serve();
  TROUPE_ASSIGN_OR_RETURN(const std::unique_ptr<Session> session,
                          Session::Create("", {.on = cluster}));
  std::vector<DeviceInfo> devices;
  for (const std::string& name : session->devices()) devices.push_back({name});

  TROUPE_ASSIGN_OR_RETURN(const Model model,
                          ReadModel(flags.callable.model, flags.callable.tags,
                                    IfVariablesLost::kReadGraph));
  TROUPE_ASSIGN_OR_RETURN(
      const RequestedCallable requested,
      RequestedCallable::From(flags.callable, model.signatures));
  SessionGraph graph(BuiltinOps(), DeviceSet(std::move(devices)),
                     /*allow_soft_placement=*/true);
  TROUPE_RETURN_IF_ERROR(Annotate(graph.Extend(model.meta_graph.graph_def()),
                                  flags.callable.model));
  pb::CallableOptions options;
  for (const std::string& name : requested.options.feed) options.add_feed(name);
  for (const std::string& name : requested.options.fetch)
    options.add_fetch(name);
  for (const std::string& name : requested.options.target)
    options.add_target(name);
  const absl::StatusOr<pb::Plan> plan = MakePlan(
      graph, options,
      {.kernels = &CpuKernels(), .optimize = !flags.callable.no_optimize});
  TROUPE_RETURN_IF_ERROR(requested.Explain(plan.status()));
  if (flags.dot) {
    PrintDot(*plan);
  } else {
    common.json ? PrintJson(DescribePlan(*plan))
                : PrintPlan(DescribePlan(*plan));
  }
  return absl::OkStatus();
}

}  // namespace troupe
