#include "partition/rewrite/prune_rewrite.h"

#include <set>

#include "tests/support/graph_text.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

using enum absl::StatusCode;

class Rewrite : public testing::Test {
 protected:
  absl::StatusOr<RewriteMetadata> Run(
      const std::vector<std::string>& feeds,
      const std::vector<std::string>& fetches,
      const std::vector<std::string>& targets = {}, bool as_function = true) {
    return RewriteGraphForExecution(graph_, feeds, fetches, targets, device_,
                                    as_function);
  }

  std::multiset<std::string> Ops() const {
    std::multiset<std::string> ops;
    for (const auto& node : graph_.nodes()) ops.insert(node->op);
    return ops;
  }

  const DeviceInfo device_ = {"/job:worker/replica:0/task:0/device:CPU:0", 77};
  Graph graph_ = ParseGraph(R"(
      x = Placeholder() dtype=float32
      halves = Unpack(x) num=2
      sum = AddV2(halves, halves:1)
      count = Size(sum)
      after = NoOp(^x)
      unused = Neg(x))");
};

TEST_F(Rewrite, UsesArgAndRetvalByTheFunctionConvention) {
  ASSERT_OK_AND_ASSIGN(const RewriteMetadata metadata,
                       Run({"x"}, {"count", "sum:0"}));
  EXPECT_EQ(metadata.feed_types, std::vector{DType::kFloat});
  EXPECT_EQ(metadata.fetch_types, (std::vector{DType::kInt32, DType::kFloat}));
  EXPECT_EQ(Ops(), (std::multiset<std::string>{"_Arg", "Unpack", "AddV2",
                                               "Size", "_Retval", "_Retval"}));
  EXPECT_EQ(metadata.fetch_nodes[1]->attrs.Int("index"), 1);
}

TEST_F(Rewrite, ClientTerminatedTransfersCarryTheirKey) {
  ASSERT_OK_AND_ASSIGN(const RewriteMetadata metadata,
                       Run({"sum"}, {"count"}, {}, /*as_function=*/false));
  EXPECT_EQ(Ops(), (std::multiset<std::string>{"_Recv", "Size", "_Send"}));
  EXPECT_EQ(metadata.feed_nodes[0]->attrs.String("tensor_name"), "sum");
  for (const Node* node : {metadata.feed_nodes[0], metadata.fetch_nodes[0]}) {
    EXPECT_TRUE(node->attrs.Bool("client_terminated"));
    EXPECT_EQ(node->attrs.String("send_device"), device_.name);
    EXPECT_EQ(node->attrs.String("recv_device"), device_.name);
    EXPECT_EQ(node->attrs.Int("send_device_incarnation"), 77);
  }
}

TEST_F(Rewrite, AFeedReplacesOneOutputAndNotItsNode) {
  ASSERT_OK(Run({"halves:1"}, {"sum"}));
  EXPECT_EQ(graph_.Find("sum")->inputs[0].node->name, "halves");
  EXPECT_EQ(graph_.Find("sum")->inputs[1].node->op, "_Arg");
}

TEST_F(Rewrite, AFedPlaceholdersControlEdgesMoveToItsFeed) {
  ASSERT_OK(Run({"x"}, {}, {"after"}));
  EXPECT_EQ(Ops(), (std::multiset<std::string>{"_Arg", "NoOp"}));
}

TEST_F(Rewrite, TakesARewriteOfTheUsersOwn) {
  struct ConstantFeed : PruneRewrite {
    using PruneRewrite::PruneRewrite;
    absl::StatusOr<Node*> AddNode(Graph& graph, Output /*tensor*/) override {
      return graph.AddNode(
          {.name = "stand_in",
           .op = "Const",
           .attrs = ParseGraph("c = Const() value=1").node(0)->attrs});
    }
  };
  PruneRewrites feeds;
  feeds.push_back(std::make_unique<ConstantFeed>("x", device_));
  ASSERT_OK(RewriteGraphForExecution(graph_, feeds, {}, {"unused"}));
  EXPECT_EQ(graph_.Find("unused")->inputs[0].node->name, "stand_in");
}

TEST_F(Rewrite, ErrorsNameTheTensorAndChangeNothing) {
  const auto before = Ops();
  EXPECT_TRUE(FailsWith(Run({"x"}, {}), kInvalidArgument, "fetch or target"));
  EXPECT_TRUE(FailsWith(Run({"x", "x:0"}, {"sum"}), kInvalidArgument,
                        "'x:0' is fed twice"));
  EXPECT_TRUE(FailsWith(Run({"x"}, {"x:0"}), kInvalidArgument,
                        "'x:0' is both fed and fetched"));
  EXPECT_TRUE(FailsWith(Run({"z"}, {"sum"}), kNotFound, "feed 'z'"));
  EXPECT_TRUE(FailsWith(Run({}, {"summ"}), kNotFound, "did you mean 'sum'"));
  EXPECT_TRUE(
      FailsWith(Run({}, {}, {"nothing"}), kNotFound, "target 'nothing'"));
  EXPECT_TRUE(FailsWith(Run({}, {"halves:2"}), kInvalidArgument, "halves:2"));
  EXPECT_TRUE(FailsWith(Run({"x:1"}, {"sum"}), kInvalidArgument, "x:1"));
  EXPECT_TRUE(
      FailsWith(Run({}, {"after"}), kInvalidArgument, "make it a target"));
  EXPECT_EQ(Ops(), before);
}

}  // namespace
}  // namespace troupe
