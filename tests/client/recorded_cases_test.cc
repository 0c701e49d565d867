// Replays what TensorFlow did with the graphs in tests/fixtures/ops and
// tests/fixtures/jax.

#include <random>

#include "runtime/graph/codec/tensor_proto.h"
#include "tests/support/compare_tensors.h"
#include "tests/support/cpu_plugin.h"
#include "tests/support/recorded_cases.h"
#include "tests/support/status_matchers.h"
#include "troupe/session.h"

namespace troupe {
namespace {

void ReplayStep(Session& session, const pb::RecordedCases::Step& step,
                double tolerance) {
  const std::vector<std::string> fetch = FetchesOf(step);
  std::vector<Tensor> results;
  const absl::Status status =
      session.Run(FeedsOf(step), fetch,
                  {step.target().begin(), step.target().end()}, &results);
  ASSERT_EQ(status.code(), static_cast<absl::StatusCode>(step.error_code()))
      << status;
  for (int i = 0; i < std::ssize(results); ++i) {
    EXPECT_EQ(
        Difference(results[i], DecodeTensor(step.fetch(i).tensor()).value(),
                   tolerance),
        "")
        << fetch[i];
  }
}

class RecordedCases : public testing::TestWithParam<std::string> {
 protected:
  static void Replay(int workers, SessionOptions options,
                     const std::string& device = "cpu") {
    ASSERT_OK_AND_ASSIGN(pb::RecordedCases recorded,
                         ReadRecordedCases(GetParam()));
    ASSERT_OK_AND_ASSIGN(
        options.on,
        Cluster::Connect({.cluster = absl::StrCat("local://", workers,
                                                  "?device=", device)}));
    for (pb::RecordedCases::Case& one : *recorded.mutable_cases()) {
      SCOPED_TRACE(one.name());
      if (workers > 1)
        ScatterNodes(*one.mutable_graph(), workers, /*divides_frames=*/true);
      const auto session =
          Session::Create(one.graph().SerializeAsString(), options);
      EXPECT_OK(session);
      for (int i = 0; session.ok() && i < one.step_size(); ++i)
        ReplayStep(**session, one.step(i), one.tolerance());
    }
  }
};

TEST_P(RecordedCases, MatchOnALeasedPlan) { Replay(1, {}); }

TEST_P(RecordedCases, MatchThroughAWorkerUnoptimized) {
  Replay(1, {.force_actors = true, .optimize = false});
}

TEST_P(RecordedCases, MatchOnAPjrtDevice) { Replay(1, {}, CpuPluginDevice()); }

TEST_P(RecordedCases, MatchScatteredOverThreeWorkers) {
  Replay(3, {.allow_soft_placement = true});
}

std::string NameOf(const testing::TestParamInfo<std::string>& family) {
  return family.param.substr(family.param.find('/') + 1);
}

INSTANTIATE_TEST_SUITE_P(Ops, RecordedCases,
                         testing::ValuesIn(RecordedFamilies()), NameOf);

// Compiling takes time, so these two run only the families that they bear on.
using RecordedFlows = RecordedCases;

TEST_P(RecordedFlows, MatchScatteredOverPjrtDevices) {
  Replay(2, {.allow_soft_placement = true}, CpuPluginDevice());
}

INSTANTIATE_TEST_SUITE_P(Ops, RecordedFlows,
                         testing::Values("ops/control_flow", "ops/lists",
                                         "ops/variables"),
                         NameOf);

using RecordedModules = RecordedCases;

TEST_P(RecordedModules, MatchOnACpuWorker) {
  Replay(1, {.force_actors = true});
}

TEST_P(RecordedModules, MatchOnAPjrtDevice) {
  Replay(1, {}, CpuPluginDevice());
}

INSTANTIATE_TEST_SUITE_P(Jax, RecordedModules,
                         testing::ValuesIn(RecordedFamilies("jax")), NameOf);

}  // namespace
}  // namespace troupe
