#include "troupe/session.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <thread>

#include "actors/client/clock_alignment.h"
#include "tests/support/graph_text.h"
#include "tests/support/opaque_device.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

using enum absl::StatusCode;
using std::chrono_literals::operator""ms;

// LAST stands for the last worker.
constexpr char kGraph[] = R"(
    x = Placeholder() dtype=float32 shape=[]
    one = Const() value=1
    plus_one = AddV2(x, one) @/task:0
    twice = AddV2(plus_one, plus_one) @LAST
    checked = CheckNumerics(twice) message=broken @LAST
    back = Neg(checked) @/task:0

    v = VarHandleOp() dtype=float32 shape=[] container=box @LAST
    set = AssignVariableOp(v, x)
    bump = AssignAddVariableOp(v, one)
    get = ReadVariableOp(v) dtype=float32
    bumped = ReadVariableOp(v, ^bump) dtype=float32
    y = Placeholder() dtype=float32
    mixed = AddV2(bumped, y) @/task:0

    ref = VariableV2() dtype=float32 shape=[] @LAST
    assign = Assign(ref, x)
    ref_value = Identity(ref)

    positive = Greater(x, one) @/task:0
    branch = Switch(x, positive) @/task:0
    if_true = Neg(branch:1) @LAST
    if_false = Square(branch:0) @LAST
    either = Merge(if_true, if_false) @/task:0

    start = Enter(x) frame_name=count
    step = Enter(one) frame_name=count is_constant=true
    left = Merge(start, next) @/task:0
    more = Greater(left, step) @/task:0
    again = LoopCond(more)
    fork = Switch(left, again)
    less = Sub(fork:1, step) @LAST
    next = NextIteration(less)
    counted = Exit(fork:0))";

struct Setting {
  std::string name;
  std::string cluster;
  int workers = 1;
  bool force_actors = false;
  DeviceFactory device;
  int64_t memory_limit = 0;
};

// The system tests run this suite over the other transports too, by naming a
// cluster of two workers.
std::vector<Setting> Settings() {
  if (const char* cluster = std::getenv("TROUPE_TEST_CLUSTER"))
    return {{"Named", cluster, 2}};
  return {{"Leased", "local://1"},
          {"OneActor", "local://1", 1, true},
          {"TwoWorkers", "local://2", 2},
          {"OpaqueDevice", "local://1", 1, false, OpaqueDevice::Factory()},
          {"TwoOpaqueDevices", "local://2", 2, false, OpaqueDevice::Factory()},
          {"TwoLimitedWorkers", "local://2", 2, false, nullptr, 1 << 20}};
}

class SessionTest : public testing::TestWithParam<Setting> {
 protected:
  void SetUp() override {
    if (cluster_.is_client()) {
      session_ = Open();
    } else {
      ASSERT_OK(cluster_.Serve());
      GTEST_SKIP() << "this rank served the test";
    }
  }

  std::unique_ptr<Session> Open(std::vector<std::string> shared = {}) {
    std::string text = kGraph;
    for (size_t at = 0; (at = text.find("LAST")) != std::string::npos;)
      text.replace(at, 4, absl::StrCat("/task:", GetParam().workers - 1));
    return Session::Create(GraphBytes(text),
                           {.on = cluster_,
                            .force_actors = GetParam().force_actors,
                            .shared_containers = std::move(shared)})
        .value();
  }

  static absl::StatusOr<float> Eval(Session& session, const std::string& fetch,
                                    float x = 0,
                                    const RunOptions& options = {}) {
    std::vector<Tensor> results;
    TROUPE_RETURN_IF_ERROR(session.Run({{"x", Tensor::Scalar(x)}}, {fetch}, {},
                                       &results, options));
    return results[0].scalar<float>();
  }

  static absl::Status Set(Session& session, float x) {
    return session.Run({{"x", Tensor::Scalar(x)}}, {}, {"set"}, nullptr);
  }

  int64_t PlansAtWorkers() {
    int64_t plans = 0;
    const ClusterStatus status = cluster_.GetStatus().value();
    for (const WorkerStatus& worker : status.workers) plans += worker.plans;
    return plans;
  }

  // Taking 1 from it changes nothing.
  const Tensor endless_ = Tensor::Scalar(1e30F);
  // Limits so low that even a request goes in chunks.
  const Cluster cluster_ =
      Cluster::Connect({.cluster = GetParam().cluster,
                        .memory_limit = GetParam().memory_limit,
                        .transfer_limits = {.inline_bytes = 3,
                                            .actor_chunk_bytes = 61,
                                            .actor_credits = 2,
                                            .mpi_chunk_bytes = 61},
                        .device_factory = GetParam().device})
          .value();
  std::unique_ptr<Session> session_;
  std::vector<Tensor> out_;
};

TEST_P(SessionTest, HandlesAreNeverReusedAndReleaseFreesEveryWorker) {
  const CallableOptions options = {.feed = {"x"},
                                   .fetch = {"twice", "x", "plus_one"}};
  ASSERT_OK_AND_ASSIGN(const CallableHandle first,
                       session_->MakeCallable(options));
  ASSERT_OK(session_->RunCallable(first, {Tensor::Scalar(2.0F)}, &out_));
  EXPECT_EQ((std::vector{out_[0].scalar<float>(), out_[1].scalar<float>(),
                         out_[2].scalar<float>()}),
            (std::vector<float>{6, 2, 3}));
  EXPECT_EQ(PlansAtWorkers(), GetParam().workers);
  EXPECT_OK(session_->ReleaseCallable(first));
  EXPECT_EQ(PlansAtWorkers(), 0);
  EXPECT_OK(session_->ReleaseCallable(first));
  EXPECT_TRUE(
      FailsWith(session_->RunCallable(first, {Tensor::Scalar(2.0F)}, &out_),
                kInvalidArgument, "released"));
  EXPECT_TRUE(FailsWith(session_->RunCallable(first + 99, {}, &out_),
                        kInvalidArgument, "never"));
  EXPECT_GT(session_->MakeCallable(options).value(), first);
}

TEST_P(SessionTest, EqualCallablesShareAPlan) {
  Callable first =
      session_->Compile({.feed = {"x"}, .fetch = {"twice"}}).value();
  const Callable second =
      session_->Compile({.feed = {"x"}, .fetch = {"twice"}}).value();
  EXPECT_EQ(cluster_.GetStatus()->plans, 1);
  ASSERT_OK(first.Reset());
  EXPECT_TRUE(first.IsNull());
  EXPECT_OK(second.Run({Tensor::Scalar(1.0F)}, &out_));
}

TEST_P(SessionTest, FeedsAreCheckedByName) {
  EXPECT_TRUE(FailsWith(session_->Compile({.fetch = {"twice"}}),
                        kInvalidArgument, "placeholder 'x'"));
  const Callable callable =
      session_->Compile({.feed = {"x"}, .fetch = {"twice"}}).value();
  EXPECT_TRUE(FailsWith(callable.Run({Tensor::Scalar(1)}, &out_),
                        kInvalidArgument,
                        "'x' must be fed float32[], not int32[]"));
  EXPECT_TRUE(FailsWith(callable.Run({Tensor::Vector<float>({1})}, &out_),
                        kInvalidArgument, "not float32[1]"));
  EXPECT_TRUE(
      FailsWith(callable.Run({}, &out_), kInvalidArgument, "takes 1 feeds"));
}

TEST_P(SessionTest, AKernelErrorNamesItsNodeAndDeviceAndTheSessionGoesOn) {
  EXPECT_TRUE(FailsWith(Eval(*session_, "back", NAN), kInvalidArgument,
                        "'checked' (CheckNumerics) on " +
                            session_->devices()[GetParam().workers - 1]));
  EXPECT_EQ(Eval(*session_, "back", 1).value(), -4);
}

TEST_P(SessionTest, ManyThreadsRunOneCallable) {
  const Callable callable =
      session_->Compile({.feed = {"x"}, .fetch = {"back"}}).value();
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 6; ++thread) {
    threads.emplace_back([&, thread] {
      std::vector<Tensor> results;
      for (int step = 0; step < 300; ++step) {
        const auto x = static_cast<float>(1000 * thread + step);
        ASSERT_OK(callable.Run({Tensor::Scalar(x)}, &results));
        ASSERT_EQ(results[0].scalar<float>(), -2 * (x + 1));
      }
    });
  }
}

TEST_P(SessionTest, ARunInFlightSurvivesARelease) {
  Callable callable =
      session_->Compile({.feed = {"x"}, .fetch = {"counted"}}).value();
  auto result = callable.RunAsync({Tensor::Scalar(2000.0F)});
  ASSERT_OK(callable.Reset());
  EXPECT_EQ(PlansAtWorkers(), 0);
  EXPECT_EQ(result.get().value()[0].scalar<float>(), 1);
}

TEST_P(SessionTest, DeadTensorsCrossDevicesAndCannotBeFetched) {
  EXPECT_EQ(Eval(*session_, "either", 3).value(), -3);
  EXPECT_EQ(Eval(*session_, "either", -3).value(), 9);
  EXPECT_TRUE(
      FailsWith(Eval(*session_, "if_true", -3), kInvalidArgument, "if_true"));
  EXPECT_TRUE(FailsWith(Eval(*session_, "less", 3), kInvalidArgument,
                        "'less:0' is in the loop 'count'"));
}

TEST_P(SessionTest,
       AnEndlessLoopEndsAtItsDeadlineOrCancellationWhileOthersRun) {
  const Callable loop =
      session_->Compile({.feed = {"x"}, .fetch = {"counted"}}).value();
  EXPECT_TRUE(FailsWith(loop.Run({endless_}, &out_, {.timeout = 30ms}),
                        kDeadlineExceeded));
  CancellationToken token;
  auto running = loop.RunAsync({endless_}, {.cancellation = &token});
  EXPECT_EQ(Eval(*session_, "counted", 50).value(), 1);
  token.Cancel();
  EXPECT_TRUE(FailsWith(running.get(), kCancelled));
  EXPECT_TRUE(FailsWith(loop.Run({endless_}, &out_, {.cancellation = &token}),
                        kCancelled));
}

TEST_P(SessionTest, RunsThatWaitBehindEndlessOnesStillStop) {
  const Callable loop =
      session_->Compile({.feed = {"x"}, .fetch = {"counted"}}).value();
  CancellationToken token;
  std::vector<decltype(loop.RunAsync({}))> running(AvailableCores() + 70);
  for (auto& run : running)
    run = loop.RunAsync({endless_}, {.cancellation = &token});
  EXPECT_TRUE(FailsWith(loop.RunAsync({endless_}, {.timeout = 30ms}).get(),
                        kDeadlineExceeded));
  token.Cancel();
  for (auto& run : running) EXPECT_TRUE(FailsWith(run.get(), kCancelled));
  EXPECT_EQ(loop.RunAsync({Tensor::Scalar(9.0F)}).get()->at(0).scalar<float>(),
            1);
}

TEST_P(SessionTest, CloseCancelsRunsFreesAllAndRefusesTheRest) {
  ASSERT_OK(Set(*session_, 1));
  const Callable loop =
      session_->Compile({.feed = {"x"}, .fetch = {"counted"}}).value();
  auto running = loop.RunAsync({endless_});
  ASSERT_OK(session_->Close());
  EXPECT_TRUE(FailsWith(running.get(), kCancelled));
  EXPECT_EQ(PlansAtWorkers(), 0);
  EXPECT_EQ(cluster_.GetStatus()->workers.back().bytes_in_use, 0);
  EXPECT_TRUE(FailsWith(loop.Run({endless_}, &out_), kFailedPrecondition));
  EXPECT_TRUE(FailsWith(Eval(*session_, "twice"), kFailedPrecondition));
  EXPECT_TRUE(FailsWith(session_->Extend(""), kFailedPrecondition));
  EXPECT_TRUE(
      FailsWith(session_->ReleaseCallable(loop.handle()), kFailedPrecondition));
  EXPECT_OK(session_->Close());
}

TEST_P(SessionTest, VariablesBelongToASessionUnlessTheirContainerIsShared) {
  ASSERT_OK(Set(*session_, 5));
  EXPECT_TRUE(FailsWith(Eval(*Open(), "get"), kFailedPrecondition, "'v'"));
  ASSERT_OK(Set(*Open({"box"}), 7));
  const std::unique_ptr<Session> sharer = Open({"box"});
  EXPECT_EQ(Eval(*sharer, "get").value(), 7);
  ASSERT_OK(cluster_.Reset({"box"}));
  EXPECT_TRUE(FailsWith(Eval(*sharer, "get"), kFailedPrecondition));
  EXPECT_EQ(Eval(*session_, "get").value(), 5);
}

TEST_P(SessionTest, AFetchedReferenceIsACopy) {
  ASSERT_OK(Eval(*session_, "assign", 1));
  ASSERT_OK(session_->Run({}, {"ref_value"}, {}, &out_));
  ASSERT_OK(Eval(*session_, "assign", 2));
  EXPECT_EQ(out_[0].scalar<float>(), 1);
}

TEST_P(SessionTest, ExtendAddsNodesOrChangesNothing) {
  pb::GraphDef more;
  more.ParseFromString(
      GraphBytes("twice = Const() value=0; extra = Neg(twice); stray = "
                 "Neg(extra) @/task:9"));
  more.mutable_node()->DeleteSubrange(0, 1);
  EXPECT_TRUE(FailsWith(session_->Extend(more.SerializeAsString()),
                        kInvalidArgument, "stray"));
  EXPECT_TRUE(FailsWith(Eval(*session_, "extra"), kNotFound));
  more.mutable_node()->RemoveLast();
  ASSERT_OK(session_->Extend(more.SerializeAsString()));
  EXPECT_EQ(Eval(*session_, "extra", 1).value(), -4);
}

TEST_P(SessionTest, APartialRunComputesNothingTwiceAndNeverHangs) {
  ASSERT_OK(Set(*session_, 0));
  const CallableOptions options = {.feed = {"y"}, .fetch = {"bumped", "mixed"}};
  ASSERT_OK_AND_ASSIGN(const PartialRunHandle run,
                       session_->PRunSetup(options));
  EXPECT_TRUE(FailsWith(session_->PRun(run, {}, {"mixed"}, &out_),
                        kInvalidArgument, "until 'y' is fed"));
  ASSERT_OK(session_->PRun(run, {}, {"bumped"}, &out_));
  ASSERT_OK(session_->PRun(run, {{"y", Tensor::Scalar(10.0F)}}, {}, &out_));
  EXPECT_TRUE(
      FailsWith(session_->PRun(run, {{"y:0", Tensor::Scalar(1.0F)}}, {}, &out_),
                kInvalidArgument, "already been fed"));
  ASSERT_OK(session_->PRun(run, {}, {"mixed"}, &out_));
  EXPECT_EQ(out_[0].scalar<float>(), 11);
  EXPECT_TRUE(FailsWith(session_->PRun(run, {}, {}, &out_), kInvalidArgument,
                        "has ended"));

  ASSERT_OK(session_->PRun(session_->PRunSetup(options).value(), {}, {"bumped"},
                           &out_));
  ASSERT_OK(session_->Close());
  EXPECT_EQ(PlansAtWorkers(), 0);
}

TEST_P(SessionTest, MetadataHasEachKernelOnItsDevice) {
  RunMetadata metadata;
  ASSERT_OK(Eval(*session_, "back", 1, {.metadata = &metadata}));
  const std::string device = session_->devices()[GetParam().workers - 1];
  // On an accelerator the node is within a group.
  const auto checked =
      std::ranges::find_if(metadata.nodes, [&](const auto& node) {
        return node.node == "checked" ||
               (node.op == "_DeviceGroup" && node.device == device);
      });
  ASSERT_NE(checked, metadata.nodes.end());
  EXPECT_EQ(checked->device, device);
  EXPECT_GT(checked->start_ns, 0);
}

TEST_P(SessionTest, ResultsGoIntoTheCallersMemory) {
  float result = 0;
  Tensor buffer = Tensor::Borrow(DType::kFloat, {}, &result).value();
  ASSERT_OK(session_->Compile({.feed = {"x"}, .fetch = {"twice"}})
                ->RunInto({Tensor::Scalar(2.0F)}, {&buffer, 1}));
  EXPECT_EQ(result, 6);
}

TEST_P(SessionTest, RestoresAllVariablesOrNone) {
  const std::string prefix =
      absl::StrCat(testing::TempDir(), "session_", getpid(), "/saved");
  const auto set_both = [&](float x) {
    return session_->Run({{"x", Tensor::Scalar(x)}}, {}, {"set", "assign"},
                         nullptr);
  };
  const auto expect_both = [&](float x) {
    EXPECT_EQ(Eval(*session_, "get").value(), x);
    EXPECT_EQ(Eval(*session_, "ref_value").value(), x);
  };
  ASSERT_OK(set_both(3));
  ASSERT_OK(session_->SaveCheckpoint(prefix));
  ASSERT_OK(set_both(4));
  ASSERT_OK(session_->RestoreCheckpoint(prefix));
  expect_both(3);

  ASSERT_OK(set_both(5));
  std::fstream(prefix + ".data-00000-of-00001")
      .seekp(-1, std::ios::end)
      .put('x');
  EXPECT_EQ(session_->RestoreCheckpoint(prefix).code(), kDataLoss);
  expect_both(5);
  std::filesystem::remove_all(std::filesystem::path(prefix).parent_path());
}

TEST(AlignClocksTest, PutsTimingsInTheStepAndInCausalOrder) {
  for (const int64_t skew : {0, 30, -30, 1'000'000, -1'000'000}) {
    RunMetadata metadata = {{{"a", "out", "_Send", 110},
                             {"b", "out", "_Recv", 120 + skew},
                             {"b", "work", "Neg", 120 + skew, 10},
                             {"b", "back", "_Send", 130 + skew},
                             {"a", "back", "_Recv", 140}}};
    AlignClocks(100, 200, metadata);
    EXPECT_TRUE(std::ranges::is_sorted(metadata.nodes, {},
                                       &RunMetadata::NodeTiming::start_ns))
        << skew;
    EXPECT_GE(metadata.nodes.front().start_ns, 100);
    EXPECT_LE(metadata.nodes.back().start_ns, 200);
    EXPECT_EQ(metadata.nodes[1].start_ns == 120 + skew, skew == 0);
  }
}

INSTANTIATE_TEST_SUITE_P(Clusters, SessionTest, testing::ValuesIn(Settings()),
                         [](const auto& setting) {
                           return setting.param.name;
                         });

}  // namespace
}  // namespace troupe
