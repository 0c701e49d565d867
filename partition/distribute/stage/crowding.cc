#include "partition/distribute/stage/crowding.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "partition/distribute/stage/estimate.h"
#include "partition/distribute/stage/function_contents.h"
#include "runtime/graph/plan_attrs.h"
#include "runtime/graph/shards.h"

namespace troupe {

double MemoryOf(const DeviceInfo& device) {
  return device.memory_bytes > 0 ? static_cast<double>(device.memory_bytes)
                                 : kUnlimited;
}

double LeastMemory(const DeviceSet& devices) {
  double least = kUnlimited;
  for (int index = 0; index < devices.size(); ++index)
    least = std::min(least, MemoryOf(devices[index]));
  return least;
}

double TotalStateBytes(const Graph& graph) {
  std::map<std::string, double> bytes;
  for (const auto& node : graph.nodes()) {
    if (const double own = StateBytes(*node); own > 0)
      bytes[StateKeyOf(*node).value_or(node->name)] = own;
  }
  double total = 0;
  for (const auto& [key, own] : bytes) total += own;
  return total;
}

bool MayNotFit(const Graph& graph, const DeviceSet& devices) {
  double bytes = 0;
  for (const auto& node : graph.nodes()) bytes += StateBytes(*node);
  return bytes > LeastMemory(devices);
}

double MostCrowded(const Graph& graph, const DeviceSet& devices,
                   const std::function<bool(const Node&)>& counts) {
  std::set<std::pair<std::string, std::string>> seen;
  std::map<std::string, double> bytes;  // By device.
  for (const auto& node : graph.nodes()) {
    const double own = StateBytes(*node);
    if (own == 0 || (counts && !counts(*node)) ||
        !seen.emplace(StateKeyOf(*node).value_or(node->name), node->device)
             .second)
      continue;
    if (node->attrs.Find(kOnHostAttr) != nullptr &&
        devices[devices.IndexOf(node->device).value_or(0)].is_accelerator)
      continue;
    const std::optional<Shards> shards = Shards::Of(node->attrs);
    for (const std::string& device :
         shards ? shards->devices : std::vector{node->device})
      bytes[device] += own / (shards ? shards->count() : 1);
  }
  double most = 0;
  for (const auto& [device, total] : bytes)
    most = std::max(
        most, total / MemoryOf(devices[devices.IndexOf(device).value_or(0)]));
  return most;
}

}  // namespace troupe
