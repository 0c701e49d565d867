// Graphs that TensorFlow never writes, each of a kind that once did harm.

#include "runtime/graph/codec/export.h"
#include "tests/support/graph_text.h"
#include "tests/support/status_matchers.h"
#include "troupe/session.h"

namespace troupe {
namespace {

// Runs the graph for its node "y".
absl::Status RunOddGraph(const pb::GraphDef& graph) {
  TROUPE_ASSIGN_OR_RETURN(const auto session,
                          Session::Create(graph.SerializeAsString()));
  std::vector<Tensor> results;
  return session->Run({}, {"y"}, {}, &results);
}

absl::Status RunOddGraph(const std::string& text) {
  return RunOddGraph(ExportGraphDef(ParseGraph(text)));
}

TEST(OddGraphs, AFunctionCannotTakeTheNameOfAnOp) {
  pb::GraphDef graph = ExportGraphDef(ParseGraph("y = Const() value=1"));
  graph.mutable_library()->add_function()->mutable_signature()->set_name(
      "Switch");
  EXPECT_TRUE(FailsWith(RunOddGraph(graph), absl::StatusCode::kInvalidArgument,
                        "'Switch' has the name of an op"));
}

TEST(OddGraphs, AttributesThatOnlyPassesSetAreRefused) {
  for (const std::string name :
       {"_frame", "_memoize", "_stable_input", "_self_paced"}) {
    EXPECT_TRUE(
        FailsWith(RunOddGraph("x = Const() value=1; y = Neg(x) " + name + "=1"),
                  absl::StatusCode::kUnimplemented, name));
  }
}

TEST(OddGraphs, BitsOfABoolCannotBeInverted) {
  EXPECT_TRUE(FailsWith(RunOddGraph("x = Const() value=true; y = Invert(x)"),
                        absl::StatusCode::kUnimplemented, "bool"));
}

}  // namespace
}  // namespace troupe
