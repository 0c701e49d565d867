#include "partition/rewrite/node_builder.h"

#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

TEST(NodeBuilder, RefusesAnOutputThatIsNotThere) {
  Graph graph;
  NodeBuilder build(graph, "pass");
  build.Identity(build.Value({.op = "NoOp"}));
  EXPECT_TRUE(FailsWith(build.status(), absl::StatusCode::kInvalidArgument,
                        "has 0 outputs"));
}

TEST(NodeBuilder, LeavesAnUnknownOpToBeRefusedByName) {
  Graph graph;
  NodeBuilder build(graph, "pass");
  const Output table = build.Value({.op = "HashTableV9"});
  build.Add({.op = "LookupTableSizeV2", .inputs = {table}});
  EXPECT_OK(build.status());
  EXPECT_EQ(table.node->output_types.size(), 1U);
}

}  // namespace
}  // namespace troupe
