#include "tests/support/recorded_cases.h"

#include <algorithm>
#include <filesystem>
#include <random>

#include "runtime/graph/codec/tensor_proto.h"
#include "runtime/io/proto_file.h"

namespace troupe {
namespace {

constexpr char kFolder[] = "tests/fixtures/";

}  // namespace

std::vector<std::string> RecordedFamilies(const std::string& folder) {
  std::vector<std::string> families;
  std::error_code missing;  // GoogleTest fails a suite that has no instances.
  for (const auto& entry :
       std::filesystem::directory_iterator(kFolder + folder, missing)) {
    if (entry.path().extension() == ".pb")
      families.push_back(folder / entry.path().stem());
  }
  std::sort(families.begin(), families.end());
  return families;
}

absl::StatusOr<pb::RecordedCases> ReadRecordedCases(const std::string& family) {
  pb::RecordedCases recorded;
  TROUPE_RETURN_IF_ERROR(
      ReadProto(absl::StrCat(kFolder, family, ".pb"), recorded));
  if (recorded.cases().empty()) return NotFound(family, " has no cases");
  return recorded;
}

std::vector<std::pair<std::string, Tensor>> FeedsOf(
    const pb::RecordedCases::Step& step) {
  std::vector<std::pair<std::string, Tensor>> feeds;
  for (const auto& feed : step.feed())
    feeds.emplace_back(feed.name(), DecodeTensor(feed.tensor()).value());
  return feeds;
}

std::vector<std::string> FetchesOf(const pb::RecordedCases::Step& step) {
  std::vector<std::string> names;
  for (const auto& fetch : step.fetch()) names.push_back(fetch.name());
  return names;
}

void ScatterNodes(pb::GraphDef& graph, int tasks, bool divides_frames) {
  for (const pb::NodeDef& node : graph.node()) {
    if (node.op() == "VariableV2" || node.op() == "Variable" ||
        (node.op() == "Enter" && !divides_frames))
      return;
  }
  std::mt19937 random(graph.node_size());
  const auto scatter = [&](auto& nodes) {
    for (pb::NodeDef& node : nodes)
      node.set_device(absl::StrCat("/task:", random() % tasks));
  };
  scatter(*graph.mutable_node());
  for (pb::FunctionDef& function : *graph.mutable_library()->mutable_function())
    scatter(*function.mutable_node_def());
}

}  // namespace troupe
