#include "cluster/launch/cluster_name.h"

#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "runtime/core/status.h"

namespace troupe {
namespace {

absl::StatusOr<ClusterName> ParseLocal(absl::string_view jobs,
                                       const std::string& text) {
  ClusterName name;
  int total = 0;
  for (absl::string_view job : absl::StrSplit(jobs.empty() ? "1" : jobs, ',')) {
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

}  // namespace

absl::StatusOr<ClusterName> ClusterName::Parse(std::string text) {
  if (const char* preset = std::getenv("TROUPE_CLUSTER");
      text.empty() && preset != nullptr)
    text = preset;
  absl::string_view rest = absl::StripAsciiWhitespace(text);
  if (rest.empty() || absl::ConsumePrefix(&rest, "local://"))
    return ParseLocal(rest, text);
  if (rest == "mpi://") return ClusterName{.kind = Kind::kMpi};
  absl::ConsumeSuffix(&rest, "/");
  if (absl::ConsumePrefix(&rest, "troupe://"))
    return ClusterName{.kind = Kind::kStanding, .location = std::string(rest)};
  if (absl::ConsumePrefix(&rest, "slurm:/")) {
    return ClusterName{.kind = Kind::kSlurm,
                       .location = std::string(absl::StripPrefix(rest, "/"))};
  }
  return InvalidArgument("'", text,
                         "' is not a cluster; use local://N, "
                         "troupe://HOST:PORT, mpi:// or slurm://PARTITION");
}

}  // namespace troupe
