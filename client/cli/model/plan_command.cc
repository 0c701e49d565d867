// `troupe plan`: how a callable is cut up for a cluster.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <map>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "actors/client/client_session.h"
#include "client/cli/model/model_commands.h"
#include "client/cli/model/plan_groups.h"
#include "client/cli/output.h"
#include "cluster/launch/cluster_name.h"
#include "cluster/launch/connection.h"
#include "partition/make_plan.h"
#include "proto/control.pb.h"
#include "runtime/core/byte_count.h"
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

Json::Value WholeNumber(double value) {
  constexpr double kMostExact = 9e15;
  return value < kMostExact ? Json::Value(Json::Int64{std::llround(value)})
                            : Json::Value(value);
}

// The bytes that go from each partition to each other one.
Json::Value DescribeCuts(const Json::Value& transfers) {
  std::map<std::pair<std::string, std::string>, double> bytes;
  for (const Json::Value& row : transfers) {
    if (row["from"] != kClient && row["to"] != kClient)
      bytes[{row["from"].asString(), row["to"].asString()}] +=
          row["bytes"].asDouble();
  }
  Json::Value cuts = Json::arrayValue;
  for (const auto& [ends, total] : bytes) {
    Json::Value& cut = cuts.append(Json::objectValue);
    cut["from"] = ends.first;
    cut["to"] = ends.second;
    cut["bytes"] = WholeNumber(total);
  }
  return cuts;
}

Json::Value DescribePlan(const pb::Plan& plan, PlanReport report) {
  Json::Value json;
  json["partitions"] = json["transfers"] = Json::arrayValue;
  for (int i = 0; i < plan.partition_size(); ++i) {
    Json::Value& partition = json["partitions"].append(Json::objectValue);
    const std::string& device = plan.interface().worker(i).device();
    partition["device"] = device;
    partition["flops"] = WholeNumber(report.parts[device].flops);
    partition["bytes"] = WholeNumber(report.parts[device].bytes);
    partition["layers"] = ToJson(report.parts[device].layers);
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
        row["bytes"] = WholeNumber(
            report.tensor_bytes[TensorName::Parse(transfer.tensor).ToString()]);
      }
    }
  }
  json["cuts"] = DescribeCuts(json["transfers"]);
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

std::string FlopsText(const Json::Value& partition) {
  double flops = partition["flops"].asDouble();
  if (flops < 1000) return absl::StrFormat("%.0f", flops);
  const char* unit = "kMGTPE";
  for (flops /= 1000; flops >= 1000 && unit[1] != '\0'; flops /= 1000) ++unit;
  return absl::StrFormat("%.1f %c", flops, *unit);
}

std::string BytesText(const Json::Value& row) {
  return ByteCount(row["bytes"].asDouble());
}

void PrintPlan(const Json::Value& json) {
  std::vector<std::vector<std::string>> rows = {
      {"PARTITION", "NODES", "FLOPS", "WEIGHTS", "OPS"}};
  for (const Json::Value& partition : json["partitions"])
    rows.push_back({partition["device"].asString(),
                    absl::StrCat(partition["nodes"].size()),
                    FlopsText(partition), BytesText(partition),
                    CommonestOps(partition["nodes"])});
  PrintTable(rows);
  PrintGroups(json["partitions"]);
  std::cout << "\n";
  rows = {{"TRANSFER", "TYPE", "FROM", "TO", "BYTES"}};
  for (const Json::Value& row : json["transfers"])
    rows.push_back({row["tensor"].asString(), row["dtype"].asString(),
                    row["from"].asString(), row["to"].asString(),
                    BytesText(row)});
  PrintTable(rows);
  if (json["cuts"].empty()) return;
  std::cout << "\n";
  rows = {{"CUT FROM", "TO", "BYTES"}};
  for (const Json::Value& cut : json["cuts"])
    rows.push_back(
        {cut["from"].asString(), cut["to"].asString(), BytesText(cut)});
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

// A box for each partition that lists its layers, and an arrow for each cut.
void PrintStages(const Json::Value& json) {
  constexpr Json::ArrayIndex kMostListed = 40;
  std::cout << "digraph stages {\n  rankdir=LR;\n  node [shape=box, "
               "style=\"rounded,filled\", "
               "fillcolor=whitesmoke, fontname=Helvetica];\n  edge "
               "[color=firebrick, penwidth=2, fontname=Helvetica];\n";
  for (const Json::Value& partition : json["partitions"]) {
    std::string label =
        absl::StrCat(partition["device"].asString(), "\n", FlopsText(partition),
                     " flops, ", BytesText(partition), " of weights\n");
    const Json::Value& layers = partition["layers"];
    for (Json::ArrayIndex i = 0; i < layers.size(); ++i) {
      if (i < kMostListed / 2 || i + kMostListed / 2 >= layers.size()) {
        absl::StrAppend(&label, "\n", layers[i].asString());
      } else if (i == kMostListed / 2) {
        absl::StrAppend(&label, "\n(", layers.size() - kMostListed, " more)");
      }
    }
    std::cout << "  " << Quoted(partition["device"].asString())
              << " [label=" << Quoted(label) << "];\n";
  }
  for (const Json::Value& cut : json["cuts"]) {
    if (cut["bytes"].asDouble() == 0) continue;  // It only keeps the order.
    std::cout << "  " << Quoted(cut["from"].asString()) << " -> "
              << Quoted(cut["to"].asString())
              << " [label=" << Quoted(BytesText(cut)) << "];\n";
  }
  std::cout << "}\n";
}

}  // namespace

absl::Status PlanModel(const CommonFlags& common, const PlanFlags& flags) {
  if (flags.dot && common.json)
    return InvalidArgument("choose one of --dot and --json");
  if (flags.batch_size < 1)
    return InvalidArgument("--batch-size must be 1 or more");
  TROUPE_ASSIGN_OR_RETURN(const std::shared_ptr<Connection> connection,
                          Connection::Open(common.cluster));
  if (!connection->client().ok()) return connection->Serve();
  pb::SessionConfig config;
  config.set_split(connection->split());
  config.set_device(connection->device());
  TROUPE_ASSIGN_OR_RETURN(const std::shared_ptr<ClientSession> session,
                          ClientSession::Create(*connection->client(), config));
  std::vector<DeviceInfo> devices;
  // A model may be planned on a machine that could not run it.
  const bool minds_memory = common.cluster.memory_limit > 0 ||
                            ClusterName::Parse(common.cluster.cluster)->kind !=
                                ClusterName::Kind::kLocal;
  for (const std::string& name : session->devices())
    devices.push_back(
        {.name = name,
         .memory_bytes =
             minds_memory ? session->memory_bytes()[devices.size()] : 0,
         .is_accelerator = session->is_accelerator()[devices.size()] ||
                           !flags.stablehlo.empty()});
  const int stages = std::max(connection->split(), 1);

  TROUPE_ASSIGN_OR_RETURN(const Model model,
                          ReadModel(flags.callable.model, flags.callable.tags,
                                    IfVariablesLost::kReadGraph));
  TROUPE_ASSIGN_OR_RETURN(
      const RequestedCallable requested,
      RequestedCallable::From(flags.callable, model.signatures));
  SessionGraph graph(BuiltinOps(), DeviceSet(std::move(devices)),
                     /*allow_soft_placement=*/true,
                     {.stages = stages,
                      .batch_rows = flags.batch_size,
                      .replication = {.devices_each = stages},
                      .kernels = &CpuKernels()});
  TROUPE_RETURN_IF_ERROR(
      Annotate(graph.Extend(model.meta_graph.graph_def(), /*must_fit=*/true),
               flags.callable.model));
  pb::CallableOptions options;
  for (const std::string& name : requested.options.feed) options.add_feed(name);
  for (const std::string& name : requested.options.fetch)
    options.add_fetch(name);
  for (const std::string& name : requested.options.target)
    options.add_target(name);
  PlanReport report;
  const absl::StatusOr<pb::Plan> plan =
      MakePlan(graph, options,
               {.kernels = &CpuKernels(),
                .optimize = !flags.callable.no_optimize,
                .report = &report,
                .report_rows = flags.batch_size});
  TROUPE_RETURN_IF_ERROR(requested.Explain(plan.status()));
  Json::Value json = DescribePlan(*plan, std::move(report));
  TROUPE_RETURN_IF_ERROR(DescribeGroups(*plan, graph.devices(),
                                        flags.batch_size, flags.stablehlo,
                                        json["partitions"]));
  if (flags.dot) {
    stages > 1 ? PrintStages(json) : PrintDot(*plan);
  } else {
    common.json ? PrintJson(json) : PrintPlan(json);
  }
  return absl::OkStatus();
}

}  // namespace troupe
