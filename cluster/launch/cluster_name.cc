#include "cluster/launch/cluster_name.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "cluster/launch/device_source.h"
#include "runtime/core/status.h"

namespace troupe {
namespace {

absl::StatusOr<ClusterName> ParseLocal(absl::string_view jobs,
                                       const std::string& text,
                                       ClusterName name) {
  if (jobs.empty()) {
    name.jobs = {{"worker", std::max(name.split, 1)}};
    name.is_size_open = true;
    return name;
  }
  int total = 0;
  for (absl::string_view job : absl::StrSplit(jobs, ',')) {
    std::pair<std::string, std::string> parts =
        absl::StrSplit(job, absl::MaxSplits('=', 1));
    if (job.find('=') == absl::string_view::npos)
      parts = {"worker", std::string(job)};
    int tasks = 0;
    if (!absl::SimpleAtoi(parts.second, &tasks) || tasks < 1 ||
        tasks > ClusterName::kMaxLocalWorkers - total) {
      return InvalidArgument(
          "'", text, "' must name from 1 to ", ClusterName::kMaxLocalWorkers,
          " workers, as in local://2 or local://ps=1,worker=2");
    }
    total += tasks;
    name.jobs.emplace_back(absl::StripAsciiWhitespace(parts.first), tasks);
  }
  return name;
}

bool IsSplit(int split) {
  return split >= 1 && split <= ClusterName::kMaxLocalWorkers;
}

absl::Status ParseOptions(absl::string_view options, const std::string& text,
                          ClusterName& name) {
  for (absl::string_view option :
       absl::StrSplit(options, '&', absl::SkipWhitespace())) {
    const std::pair<absl::string_view, absl::string_view> parts =
        absl::StrSplit(option, absl::MaxSplits('=', 1));
    const absl::string_view key = absl::StripAsciiWhitespace(parts.first);
    if (key != "split" && key != "device")
      return InvalidArgument(
          "'", text, "' has the option '", key,
          "', and the only ones are split and device, as in "
          "local://3?split=3&device=gpu",
          name.device.empty() ? "" : "; a path here cannot hold an '&'");
    if (key == "split" ? name.split != 0 : !name.device.empty())
      return InvalidArgument("'", text, "' gives ", key, " twice");
    if (key == "device") {
      TROUPE_ASSIGN_OR_RETURN(name.device, ParseDeviceChoice(parts.second));
      if (name.device.empty())
        return InvalidArgument("in '", text,
                               "', device must be cpu, gpu or pjrt:PLUGIN.so");
    } else if (!absl::SimpleAtoi(parts.second, &name.split) ||
               !IsSplit(name.split)) {
      return InvalidArgument("in '", text, "', split must be from 1 to ",
                             ClusterName::kMaxLocalWorkers);
    }
  }
  return absl::OkStatus();
}

}  // namespace

bool ClusterName::IsGiven(const std::string& text) {
  const char* preset = std::getenv("TROUPE_CLUSTER");
  return !text.empty() || (preset != nullptr && *preset != '\0');
}

absl::StatusOr<ClusterName> ClusterName::Parse(std::string text, int split,
                                               const std::string& device) {
  if (const char* preset = std::getenv("TROUPE_CLUSTER");
      text.empty() && preset != nullptr)
    text = preset;
  const std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(text, absl::MaxSplits('?', 1));
  ClusterName name;
  TROUPE_RETURN_IF_ERROR(ParseOptions(parts.second, text, name));
  if (split != 0 && !IsSplit(split))
    return InvalidArgument("split must be from 1 to ", kMaxLocalWorkers,
                           ", not ", split);
  if (split != 0) name.split = split;
  if (!device.empty()) {
    TROUPE_ASSIGN_OR_RETURN(name.device, ParseDeviceChoice(device));
  }
  absl::string_view rest = absl::StripAsciiWhitespace(parts.first);
  if (rest.empty() || absl::ConsumePrefix(&rest, "local://"))
    return ParseLocal(rest, text, name);
  if (rest == "mpi://") {
    name.kind = Kind::kMpi;
    return name;
  }
  absl::ConsumeSuffix(&rest, "/");
  if (absl::ConsumePrefix(&rest, "troupe://")) {
    name.kind = Kind::kStanding;
    name.location = std::string(rest);
    return name;
  }
  if (absl::ConsumePrefix(&rest, "slurm:/")) {
    name.kind = Kind::kSlurm;
    name.location = std::string(absl::StripPrefix(rest, "/"));
    return name;
  }
  return InvalidArgument("'", text,
                         "' is not a cluster; use local://N, "
                         "troupe://HOST:PORT, mpi:// or slurm://PARTITION");
}

}  // namespace troupe
