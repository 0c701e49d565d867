// Reading the files of recorded cases in tests/fixtures.
#ifndef TROUPE_TESTS_SUPPORT_RECORDED_CASES_H_
#define TROUPE_TESTS_SUPPORT_RECORDED_CASES_H_

#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/core/tensor.h"
#include "tests/support/recorded_cases.pb.h"

namespace troupe {

// As in "ops/matmul".
std::vector<std::string> RecordedFamilies(const std::string& folder = "ops");
absl::StatusOr<pb::RecordedCases> ReadRecordedCases(const std::string& family);

std::vector<std::pair<std::string, Tensor>> FeedsOf(
    const pb::RecordedCases::Step& step);
std::vector<std::string> FetchesOf(const pb::RecordedCases::Step& step);

// Asks for a random task for every node, in functions too. A graph with
// reference variables, whose reads alias by their device, stays together. So
// does one with frames, unless `divides_frames`.
void ScatterNodes(pb::GraphDef& graph, int tasks, bool divides_frames = false);

}  // namespace troupe

#endif  // TROUPE_TESTS_SUPPORT_RECORDED_CASES_H_
