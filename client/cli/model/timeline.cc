#include "client/cli/model/timeline.h"

#include <json/writer.h>

#include <algorithm>
#include <iostream>
#include <map>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "actors/client/clock_alignment.h"
#include "client/cli/output.h"
#include "runtime/graph/ops/op_registry.h"
#include "runtime/io/output_file.h"

namespace troupe {
namespace {

using Timing = RunMetadata::NodeTiming;

constexpr Json::ArrayIndex kMaxPrintedOps = 20;

double Microseconds(int64_t nanoseconds) {
  return static_cast<double>(nanoseconds) / 1000;
}
int64_t EndOf(const Timing& timing) {
  return timing.start_ns + timing.duration_ns;
}
NodeRole RoleOf(const Timing& timing) { return BuiltinTraits(timing.op).role; }
bool IsTransfer(const Timing& timing) {
  return RoleOf(timing) == NodeRole::kSend || RoleOf(timing) == NodeRole::kRecv;
}

// Each device's timings in order of their starts, a loop before its body.
std::map<std::string, std::vector<const Timing*>> ByDevice(
    const RunMetadata& metadata) {
  std::map<std::string, std::vector<const Timing*>> devices;
  for (const Timing& timing : metadata.nodes)
    devices[timing.device].push_back(&timing);
  for (auto& [device, timings] : devices)
    std::ranges::sort(timings, {}, [](const Timing* timing) {
      return std::pair(timing->start_ns, -timing->duration_ns);
    });
  return devices;
}

// Streams events, since a loop may make millions.
class TraceFile {
 public:
  TraceFile(const std::string& path, int64_t origin_ns)
      : file_(path), origin_ns_(origin_ns) {
    writer_["indentation"] = "";
    writer_["precision"] = 3;
    writer_["precisionType"] = "decimal";
    file_.Append(R"({"traceEvents":[)");
  }

  void AddDevice(const std::string& device) {
    processes_.emplace(device, static_cast<int>(processes_.size()) + 1);
    Json::Value event;
    event["args"]["name"] = device;
    Add(std::move(event), "M", "process_name", device, origin_ns_);
  }

  void AddSlice(const char* category, const Timing& timing) {
    Json::Value event;
    event["cat"] = category;
    event["dur"] = Microseconds(timing.duration_ns);
    event["args"]["node"] = timing.node;
    Add(std::move(event), "X", timing.op, timing.device, timing.start_ns);
  }

  void AddArrow(const Timing& from, const Timing& to) {
    Json::Value event;
    event["cat"] = "transfer";
    event["id"] = ++arrows_;
    event["bp"] = "e";  // Each end belongs to the slice around it.
    Add(event, "s", from.node, from.device, from.start_ns);
    Add(event, "f", from.node, to.device, to.start_ns);
  }

  absl::Status Finish() {
    file_.Append("\n]}\n");
    return file_.Commit();
  }

 private:
  void Add(Json::Value event, const char* phase, const std::string& name,
           const std::string& device, int64_t time_ns) {
    event["ph"] = phase;
    event["name"] = name;
    event["pid"] = event["tid"] = processes_[device];
    event["ts"] = Microseconds(time_ns - origin_ns_);
    file_.Append(std::exchange(separator_, ",\n"));
    file_.Append(Json::writeString(writer_, event));
  }

  OutputFile file_;
  const int64_t origin_ns_;
  Json::StreamWriterBuilder writer_;
  std::map<std::string, int> processes_;
  const char* separator_ = "\n";
  int64_t arrows_ = 0;
};

}  // namespace

Json::Value ProfileOf(const RunMetadata& metadata) {
  struct Cost {
    int64_t calls = 0;
    int64_t nanoseconds = 0;
    std::map<std::string, int64_t> by_node;
    std::string why_on_host;
  };
  std::map<std::string, Cost> costs;
  const auto charge = [&](const Timing& timing, int64_t nanoseconds) {
    costs[timing.op].nanoseconds += nanoseconds;
    costs[timing.op].by_node[timing.node] += nanoseconds;
  };
  for (const auto& [device, timings] : ByDevice(metadata)) {
    std::vector<const Timing*> enclosing;
    for (const Timing* timing : timings) {
      if (IsTransfer(*timing)) continue;
      while (!enclosing.empty() && EndOf(*enclosing.back()) < EndOf(*timing))
        enclosing.pop_back();
      if (!enclosing.empty()) charge(*enclosing.back(), -timing->duration_ns);
      charge(*timing, timing->duration_ns);
      ++costs[timing->op].calls;
      if (!timing->why_on_host.empty())
        costs[timing->op].why_on_host = timing->why_on_host;
      enclosing.push_back(timing);
    }
  }
  std::multimap<int64_t, Json::Value, std::greater<>> rows;
  for (const auto& [op, cost] : costs) {
    Json::Value& row = rows.emplace(cost.nanoseconds, Json::Value())->second;
    row["op"] = op;
    row["calls"] = cost.calls;
    row["us"] = Microseconds(cost.nanoseconds);
    if (!cost.why_on_host.empty()) row["why_on_host"] = cost.why_on_host;
    row["costliest_node"] =
        std::ranges::max_element(cost.by_node, {}, [](const auto& node) {
          return node.second;
        })->first;
  }
  Json::Value profile = Json::arrayValue;
  for (auto& [nanoseconds, row] : rows) profile.append(std::move(row));
  return profile;
}

void PrintProfile(const Json::Value& profile) {
  double total = 0;
  for (const Json::Value& row : profile) total += row["us"].asDouble();
  std::vector<std::vector<std::string>> rows = {
      {"OP", "CALLS", "MICROSECONDS", "SHARE", "COSTLIEST NODE"}};
  for (Json::ArrayIndex i = 0; i < std::min(profile.size(), kMaxPrintedOps);
       ++i) {
    const Json::Value& row = profile[i];
    const double time = row["us"].asDouble();
    rows.push_back(
        {row["op"].asString(), row["calls"].asString(),
         absl::StrFormat("%12.1f", time),
         absl::StrFormat("%4.0f%%", total > 0 ? 100 * time / total : 0),
         row["costliest_node"].asString()});
  }
  PrintTable(rows);
  for (const Json::Value& row : profile) {
    if (row.isMember("why_on_host"))
      std::cout << row["op"].asString()
                << " ran on the host: " << row["why_on_host"].asString()
                << ".\n";
  }
}

absl::Status WriteTrace(const RunMetadata& metadata, const std::string& path) {
  const auto first =
      std::ranges::min_element(metadata.nodes, {}, &Timing::start_ns);
  const int64_t origin = first != metadata.nodes.end() ? first->start_ns : 0;
  TraceFile trace(path, origin);
  for (const auto& [device, timings] : ByDevice(metadata)) {
    trace.AddDevice(device);
    int64_t idle_since = origin;
    for (const Timing* timing : timings) {
      if (RoleOf(*timing) == NodeRole::kRecv && timing->start_ns > idle_since)
        trace.AddSlice("wait", {device, timing->node, "wait", idle_since,
                                timing->start_ns - idle_since});
      trace.AddSlice(IsTransfer(*timing) ? "transfer" : "kernel", *timing);
      idle_since = std::max(idle_since, EndOf(*timing));
    }
  }
  for (const auto& [send, receive] : MatchTransfers(metadata))
    trace.AddArrow(metadata.nodes[send], metadata.nodes[receive]);
  return trace.Finish();
}

}  // namespace troupe
