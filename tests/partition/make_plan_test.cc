#include "partition/make_plan.h"

#include "partition/distribute/cut/verify.h"
#include "runtime/executor/control_flow_kernels.h"
#include "runtime/graph/codec/export.h"
#include "tests/support/graph_text.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

using enum absl::StatusCode;

class Planning : public testing::Test {
 protected:
  absl::Status Load(const std::string& text, bool soft = false) {
    std::vector<DeviceInfo> devices;
    for (int task : {0, 1, 2})
      devices.push_back(
          {absl::StrCat("/job:worker/replica:0/task:", task, "/device:CPU:0"),
           100U + task});
    session_.emplace(BuiltinOps(), DeviceSet(devices), soft);
    return session_->Extend(ExportGraphDef(ParseGraph(text)));
  }

  int TaskOf(const std::string& node) {
    pb::CallableOptions options;
    options.add_target(node);
    return DeviceName::Parse(
               session_->Extract(options)->graph.Find(node)->device)
        ->task.value();
  }

  absl::StatusOr<pb::Plan> Plan(const std::vector<std::string>& feeds,
                                const std::string& fetch) {
    pb::CallableOptions options;
    options.mutable_feed()->Add(feeds.begin(), feeds.end());
    options.add_fetch(fetch);
    return MakePlan(*session_, options,
                    {.kernels = &CpuKernels(), .optimize = false});
  }

  static int TransfersBetweenWorkers(const pb::Plan& plan) {
    int count = 0;
    for (const pb::Partition& partition : plan.partition()) {
      for (const pb::NodeDef& node : partition.graph().node()) {
        count +=
            node.op() == "_Send" && !node.attr().at("client_terminated").b()
                ? 1
                : 0;
      }
    }
    return count;
  }

  std::optional<SessionGraph> session_;
};

TEST_F(Planning, APlanThatNobodyWaitsForIsNotFinished) {
  ASSERT_OK(Load("one = Const() value=1"));
  pb::CallableOptions options;
  options.add_fetch("one");
  CancellationToken token;
  token.Cancel();
  EXPECT_TRUE(FailsWith(MakePlan(*session_, options,
                                 {.kernels = &CpuKernels(), .stop = {&token}}),
                        kCancelled));
}

TEST_F(Planning, PlacesByRequestColocationAndHandle) {
  ASSERT_OK(Load(R"(
      one = Const() value=1
      partial = Neg(one) @/task:2
      old_style = Neg(one) @/job:localhost/task:1/cpu:0
      friend = Neg(one) _class=partial
      first = Neg(one) _class=no_such_node @/task:1
      second = Neg(one) _class=no_such_node
      size = Size(partial)
      resource = VarHandleOp() dtype=float32 shape=[] @/task:1
      read = ReadVariableOp(resource) dtype=float32 @/task:2
      reference = VariableV2() dtype=float32 shape=[] @/task:2
      assign = Assign(reference, one)
      free = Neg(read))"));
  const std::map<std::string, int> expected = {
      {"one", 2},    {"partial", 2}, {"old_style", 1},
      {"friend", 2}, {"second", 1},  {"size", 2},
      {"read", 1},   {"assign", 2},  {"free", 0}};
  for (const auto& [node, task] : expected)
    EXPECT_EQ(TaskOf(node), task) << node;
}

TEST_F(Planning, SoftPlacementRelaxesTypeAndIndexButNotJobOrTask) {
  const std::string on_gpu = "a = Const() value=1 @/task:1/device:GPU:3";
  EXPECT_TRUE(FailsWith(Load(on_gpu), kInvalidArgument, "soft placement"));
  ASSERT_OK(Load(on_gpu, /*soft=*/true));
  EXPECT_EQ(TaskOf("a"), 1);
  EXPECT_TRUE(FailsWith(Load("a = Const() value=1 @/task:7", /*soft=*/true),
                        kInvalidArgument, "local://worker=8"));
  EXPECT_TRUE(FailsWith(Load("a = Const() value=1 @/nonsense"),
                        kInvalidArgument, "node 'a'"));
  EXPECT_TRUE(FailsWith(
      Load("a = Const() value=1 @/task:0; b = Neg(a) _class=a @/task:1"),
      kInvalidArgument, "share a device"));
}

TEST_F(Planning, OnePairForEachTensorAndDestinationAndFeedsGoStraight) {
  ASSERT_OK(Load(R"(
      x = Placeholder() dtype=float32 @/task:0
      a = Neg(x) @/task:0
      b = AddV2(a, a) @/task:1
      c = AddN(a, b, x) @/task:1
      d = AddV2(a, c, ^b) @/task:2)"));
  ASSERT_OK_AND_ASSIGN(const pb::Plan plan, Plan({"x"}, "d"));
  // `a` twice, `c`, and a token for `b`.
  EXPECT_EQ(TransfersBetweenWorkers(plan), 4);
  EXPECT_EQ(plan.interface().feed(0).destination_size(), 2);
}

TEST_F(Planning, ListsEveryMissingOpOfACallableThatNeedsThem) {
  ASSERT_OK(
      Load("one = Const() value=1; a = Mystery(one); b = Enigma(a); c = Neg(b) "
           "T=float32; d = Neg(one) odd=1"));
  EXPECT_OK(Plan({}, "one"));
  EXPECT_OK(Plan({"b"}, "c"));
  EXPECT_TRUE(FailsWith(Plan({}, "c"), kUnimplemented,
                        "op Enigma (node 'b'), op Mystery (node 'a')"));
  EXPECT_TRUE(
      FailsWith(Plan({}, "d"), kUnimplemented, "attribute 'odd' of Neg"));
}

TEST_F(Planning, TheVerifierFindsAMissingSenderAndACircle) {
  ASSERT_OK(
      Load("x = Placeholder() dtype=float32; a = Neg(x) @/task:0; b = Neg(a) "
           "@/task:1; c = Neg(b) @/task:0"));
  ASSERT_OK_AND_ASSIGN(const pb::Plan plan, Plan({"x"}, "c"));
  pb::Plan unfed = plan;
  unfed.mutable_interface()->mutable_feed(0)->clear_destination();
  EXPECT_TRUE(FailsWith(VerifyPlan(unfed), kInternal, "0 senders"));
  pb::Plan circular = plan;
  for (pb::NodeDef& node :
       *circular.mutable_partition(0)->mutable_graph()->mutable_node()) {
    if (node.name() == "a") node.add_input("^c");
  }
  EXPECT_TRUE(FailsWith(VerifyPlan(circular), kInternal, "for ever"));
}

}  // namespace
}  // namespace troupe
