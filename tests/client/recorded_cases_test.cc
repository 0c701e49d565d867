// Replays what TensorFlow did with the graphs in tests/fixtures/ops.

#include <cmath>
#include <cstring>
#include <random>

#include "runtime/graph/codec/tensor_proto.h"
#include "runtime/kernels/common/convert.h"
#include "tests/support/cpu_plugin.h"
#include "tests/support/recorded_cases.h"
#include "tests/support/status_matchers.h"
#include "troupe/session.h"

namespace troupe {
namespace {

// Complex numbers count as two.
std::vector<double> AsDoubles(Tensor tensor) {
  if (!IsFloating(tensor.dtype())) {
    tensor = tensor.Reinterpreted(
        tensor.dtype() == DType::kComplex64 ? DType::kFloat : DType::kDouble,
        {2 * tensor.size()});
  }
  Tensor wide = Tensor::Allocate(DType::kDouble, {tensor.size()}).value();
  EXPECT_OK(ConvertElements(tensor, wide));
  return {wide.data<double>(), wide.data<double>() + wide.size()};
}

void ExpectClose(const Tensor& got, const Tensor& want, double tolerance) {
  if (want.dtype() == DType::kHalf) tolerance = std::max(tolerance, 0x1p-8);
  if (want.dtype() == DType::kBfloat16) tolerance = std::max(tolerance, 0x1p-5);
  const std::vector<double> actual = AsDoubles(got);
  const std::vector<double> expected = AsDoubles(want);
  double scale = 0;
  for (double value : expected)
    scale = std::max(scale, std::isfinite(value) ? std::abs(value) : 0);
  for (size_t i = 0; i < expected.size(); ++i) {
    if (actual[i] == expected[i] ||
        (std::isnan(actual[i]) && std::isnan(expected[i])))
      continue;
    ASSERT_NEAR(actual[i], expected[i], tolerance * scale)
        << "at element " << i;
  }
}

void ExpectSame(const Tensor& got, const Tensor& want, double tolerance) {
  ASSERT_EQ(DTypeName(got.dtype()), DTypeName(want.dtype()));
  ASSERT_EQ(ShapeText(got.shape()), ShapeText(want.shape()));
  if (IsFloating(want.dtype()) || want.dtype() == DType::kComplex64 ||
      want.dtype() == DType::kComplex128) {
    return ExpectClose(got, want, tolerance);
  }
  const size_t size = ElementSize(want.dtype());
  for (int64_t i = 0; i < want.size(); ++i) {
    if (want.dtype() == DType::kString) {
      ASSERT_EQ(got.data<std::string>()[i], want.data<std::string>()[i])
          << "at element " << i;
    } else {
      ASSERT_EQ(std::string(got.raw() + i * size, size),
                std::string(want.raw() + i * size, size))
          << "at element " << i;
    }
  }
}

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
    SCOPED_TRACE(fetch[i]);
    ExpectSame(results[i], DecodeTensor(step.fetch(i).tensor()).value(),
               tolerance);
  }
}

// Asks for a random task for every node, in functions too. What a reference
// variable's reads alias depends on their device, so its graph stays together.
void Scatter(pb::GraphDef& graph, int tasks) {
  for (const pb::NodeDef& node : graph.node()) {
    if (node.op() == "VariableV2" || node.op() == "Variable") return;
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
      if (workers > 1) Scatter(*one.mutable_graph(), workers);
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

TEST_P(RecordedCases, MatchScatteredOverPjrtDevices) {
  Replay(2, {.allow_soft_placement = true}, CpuPluginDevice());
}

TEST_P(RecordedCases, MatchScatteredOverThreeWorkers) {
  Replay(3, {.allow_soft_placement = true});
}

INSTANTIATE_TEST_SUITE_P(Ops, RecordedCases,
                         testing::ValuesIn(RecordedFamilies()),
                         [](const auto& family) { return family.param; });

}  // namespace
}  // namespace troupe
