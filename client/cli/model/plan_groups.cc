#include "client/cli/model/plan_groups.h"

#include <iostream>
#include <map>
#include <vector>

#include "client/cli/output.h"
#include "runtime/executor/control_flow_kernels.h"
#include "runtime/graph/codec/import.h"
#include "runtime/io/output_file.h"
#include "runtime/stablehlo/group/preview.h"

namespace troupe {
namespace {

absl::StatusOr<std::vector<hlo::PartitionToPreview>> ReadPartitions(
    const pb::Plan& plan, const DeviceSet& devices) {
  std::vector<hlo::PartitionToPreview> partitions(plan.partition_size());
  for (int i = 0; i < plan.partition_size(); ++i) {
    TROUPE_RETURN_IF_ERROR(
        ExtendGraph(plan.partition(i).graph(), partitions[i].graph));
    for (const auto& [name, body] : plan.partition(i).function())
      TROUPE_RETURN_IF_ERROR(ExtendGraph(body, partitions[i].functions[name]));
    partitions[i].is_on_accelerator =
        devices[devices.IndexOf(plan.interface().worker(i).device())
                    .value_or(0)]
            .is_accelerator;
  }
  return partitions;
}

void PrintHostNodes(const Json::Value& partitions) {
  std::vector<std::vector<std::string>> rows = {
      {"ON THE HOST", "NODES", "FIRST NODE", "WHY"}};
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> nodes;
  for (const Json::Value& partition : partitions) {
    for (const Json::Value& node : partition["on_host"])
      nodes[{node["op"].asString(), node["reason"].asString()}].push_back(
          node["node"].asString());
  }
  for (const auto& [kind, names] : nodes)
    rows.push_back(
        {kind.first, absl::StrCat(names.size()), names[0], kind.second});
  if (nodes.empty()) return;
  std::cout << "\n";
  PrintTable(rows);
}

}  // namespace

absl::Status DescribeGroups(const pb::Plan& plan, const DeviceSet& devices,
                            int64_t rows, const std::string& folder,
                            Json::Value& partitions) {
  bool has_accelerator = false;
  for (int i = 0; i < devices.size(); ++i)
    has_accelerator |= devices[i].is_accelerator;
  if (!has_accelerator) return absl::OkStatus();
  TROUPE_ASSIGN_OR_RETURN(const auto graphs, ReadPartitions(plan, devices));
  TROUPE_ASSIGN_OR_RETURN(const std::vector<hlo::PartitionPreview> previews,
                          hlo::Preview(graphs, rows, CpuKernels(), "cuda"));
  for (int i = 0; i < plan.partition_size(); ++i) {
    if (!graphs[i].is_on_accelerator) continue;
    Json::Value& groups = partitions[i]["groups"] = Json::arrayValue;
    for (const auto& [name, nodes, is_translated, module] :
         previews[i].groups) {
      const std::string file = absl::StrCat(folder, "/partition", i, "_group",
                                            groups.size(), ".mlir");
      Json::Value& group = groups.append(Json::objectValue);
      group["name"] = name;
      group["nodes"] = nodes;
      group["translated"] = is_translated;
      if (folder.empty() || module.empty()) continue;
      TROUPE_RETURN_IF_ERROR(WriteFile(file, {module}));
      group["file"] = file;
    }
    Json::Value& on_host = partitions[i]["on_host"] = Json::arrayValue;
    for (const auto& [name, op, reason] : previews[i].on_host) {
      Json::Value& node = on_host.append(Json::objectValue);
      node["node"] = name;
      node["op"] = op;
      node["reason"] = reason;
    }
  }
  return absl::OkStatus();
}

void PrintGroups(const Json::Value& partitions) {
  std::vector<std::vector<std::string>> rows = {
      {"GROUP ON", "NODES", "MODULE"}};
  for (const Json::Value& partition : partitions) {
    for (const Json::Value& group : partition["groups"])
      rows.push_back({partition["device"].asString(), group["nodes"].asString(),
                      group["translated"].asBool()
                          ? group.get("file", "translated").asString()
                          : "only a run knows its shapes"});
  }
  if (rows.size() > 1) {
    std::cout << "\n";
    PrintTable(rows);
  }
  PrintHostNodes(partitions);
}

}  // namespace troupe
