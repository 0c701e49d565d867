// Many runs at once: within a memory limit, without a thread each, and with one
// copy of what derives from weights.

#include <filesystem>
#include <latch>
#include <thread>

#include "absl/strings/str_replace.h"
#include "runtime/device/cpu_device.h"
#include "tests/support/graph_text.h"
#include "tests/support/status_matchers.h"
#include "troupe/session.h"

namespace troupe {
namespace {

constexpr int kMiB = 1 << 20;

// FIRST and SECOND stand for tasks. A run of `most` holds 4 bytes times `size`
// on each.
constexpr char kLargeRuns[] = R"(
    size = Placeholder() dtype=int32
    x = Placeholder() dtype=float32
    zero = Const() value=0i
    one = Const() value=1
    filled = Fill(size, x) @FIRST
    bent = Tanh(filled) @FIRST
    there = Abs(bent) @SECOND
    again = Tanh(there) @SECOND
    most = Max(again, zero) @SECOND
    back = Neg(again) @FIRST
    least = Min(back, zero) @FIRST

    count = VarHandleOp() dtype=float32 shape=[] @FIRST
    reset = AssignVariableOp(count, x)
    bump = AssignAddVariableOp(count, one)
    total = ReadVariableOp(count) dtype=float32
    counted = Fill(size, x, ^bump) @FIRST
    counted_bent = Tanh(counted) @SECOND
    counted_most = Max(counted_bent, zero) @SECOND

    root = Sqrt(x) @FIRST
    hidden = Cast(root) DstT=int32 @FIRST
    hidden_size = Mul(size, hidden) @FIRST
    surprise = Fill(hidden_size, one) @FIRST
    surprise_bent = Tanh(surprise) @SECOND
    surprise_most = Max(surprise_bent, zero) @SECOND)";

struct Crowding {
  std::string name;
  int workers = 1;
  bool force_actors = false;
};

class MemoryLimitTest : public testing::TestWithParam<Crowding> {
 protected:
  std::unique_ptr<Session> Open(bool reversed = false) {
    const std::string last = absl::StrCat("/task:", GetParam().workers - 1);
    return Session::Create(
               GraphBytes(absl::StrReplaceAll(
                   kLargeRuns, {{"FIRST", reversed ? last : "/task:0"},
                                {"SECOND", reversed ? "/task:0" : last}})),
               {.on = cluster_, .force_actors = GetParam().force_actors})
        .value();
  }

  static std::vector<Tensor> Feeds(int mib, float x = 1) {
    return {Tensor::Vector<int32_t>({mib * kMiB / 4}), Tensor::Scalar(x)};
  }
  static Callable Compile(Session& session, const std::string& fetch) {
    return session.Compile({.feed = {"size", "x"}, .fetch = {fetch}}).value();
  }

  // Calls `call(thread)` on 24 threads at once, and expects all to succeed.
  static void Crowd(const std::function<absl::Status(int)>& call) {
    constexpr int kThreads = 24;
    std::latch together(kThreads);
    std::vector<std::jthread> threads;
    for (int i = 0; i < kThreads; ++i) {
      threads.emplace_back([&, i] {
        together.arrive_and_wait();
        for (int round = 0; round < 2; ++round) EXPECT_OK(call(i));
      });
    }
  }
  static absl::Status Call(const Callable& callable,
                           std::vector<Tensor> feeds) {
    std::vector<Tensor> results;
    return callable.Run(feeds, &results, {.timeout = std::chrono::minutes(2)});
  }

  const Cluster cluster_ =
      Cluster::Connect({.cluster = absl::StrCat("local://", GetParam().workers),
                        .threads = 1,
                        .memory_limit = 20 * kMiB})
          .value();
  const std::unique_ptr<Session> session_ = Open();
};

TEST_P(MemoryLimitTest, CallsOfMixedSizesThatEachFitAllSucceed) {
  const Callable most = Compile(*session_, "most");
  Crowd([&](int i) { return Call(most, Feeds(i % 3 == 0 ? 8 : 1 + i % 4)); });
}

TEST_P(MemoryLimitTest,
       PlansThatCrossWorkersInOppositeDirectionsDoNotDeadlock) {
  const std::unique_ptr<Session> other = Open(/*reversed=*/true);
  const Callable callables[] = {Compile(*session_, "least"),
                                Compile(*other, "least")};
  Crowd([&](int i) { return Call(callables[i % 2], Feeds(6)); });
}

TEST_P(MemoryLimitTest, ARunThatNeedsMoreThanItsFeedsSuggestIsRunAgainAlone) {
  const Callable surprise = Compile(*session_, "surprise_most");
  for (int i = 0; i < 3; ++i) ASSERT_OK(Call(surprise, Feeds(1, 1)));
  Crowd([&](int) { return Call(surprise, Feeds(1, 64)); });
}

TEST_P(MemoryLimitTest, ARunThatChangesStateRunsExactlyOnce) {
  ASSERT_OK(
      session_->Run({{"x", Tensor::Scalar(0.0F)}}, {}, {"reset"}, nullptr));
  const Callable counted = Compile(*session_, "counted_most");
  ASSERT_OK(Call(counted, Feeds(0)));
  Crowd([&](int) { return Call(counted, Feeds(8)); });
  std::vector<Tensor> total;
  ASSERT_OK(session_->Run({}, {"total"}, {}, &total));
  EXPECT_EQ(total[0].scalar<float>(), 49);
}

TEST_P(MemoryLimitTest, OnlyACallThatCouldNeverFitFails) {
  const Callable most = Compile(*session_, "most");
  Crowd([&](int i) {
    if (i % 4 != 0) return Call(most, Feeds(4));
    EXPECT_TRUE(FailsWith(Call(most, Feeds(21)),
                          absl::StatusCode::kResourceExhausted,
                          "the limit is"));
    return absl::OkStatus();
  });
}

TEST_P(MemoryLimitTest, ResultsThatCallersKeepDoNotCount) {
  const Callable again = Compile(*session_, "again");
  std::vector<decltype(again.RunAsync({}))> pending(16);
  for (auto& run : pending) run = again.RunAsync(Feeds(4));
  for (auto& run : pending) run.wait();
  for (auto& run : pending)
    EXPECT_NEAR(run.get().value()[0].data<float>()[kMiB - 1], 0.64201F, 1e-4);
}

TEST_P(MemoryLimitTest, PendingRunsShareAFewThreads) {
  const auto threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"),
                         {});
  };
  const Callable most = Compile(*session_, "most");
  const int64_t before = threads();
  std::vector<decltype(most.RunAsync({}))> pending(200);
  for (auto& run : pending) run = most.RunAsync(Feeds(1));
  for (auto& run : pending) EXPECT_OK(run.get());
  // Threads that were started stay until the cluster goes.
  EXPECT_LE(threads() - before, 2 * AvailableCores() + 12);
}

INSTANTIATE_TEST_SUITE_P(Clusters, MemoryLimitTest,
                         testing::Values(Crowding{"Leased"},
                                         Crowding{"OneActor", 1, true},
                                         Crowding{"TwoWorkers", 2}),
                         [](const auto& info) { return info.param.name; });

TEST(SharedWeightsTest, AllThreadsAndPlansShareOneCopyThatFollowsTheVariable) {
  constexpr int64_t kWidth = 512;
  const Cluster cluster = Cluster::Connect({.cluster = "local://1"}).value();
  const auto session = Session::Create(GraphBytes(R"(
      value = Placeholder() dtype=float32
      w = VarHandleOp() dtype=float32 shape=[512,512]
      set = AssignVariableOp(w, value)
      read = ReadVariableOp(w) dtype=float32
      scaled = Square(read)
      x = Placeholder() dtype=float32
      y = MatMul(x, scaled)
      z = Neg(y))"),
                                       {.on = cluster})
                           .value();
  const auto filled = [](int64_t rows, float value) {
    return Tensor::FromValues({rows, kWidth}, std::vector(rows * kWidth, value))
        .value();
  };
  const Callable callables[] = {
      session->Compile({.feed = {"x"}, .fetch = {"y"}}).value(),
      session->Compile({.feed = {"x"}, .fetch = {"y", "z"}}).value()};
  for (const float weight : {1.0F, 2.0F, 3.0F, 4.0F, 5.0F}) {
    ASSERT_OK(session->Run({{"value", filled(kWidth, weight)}}, {}, {"set"},
                           nullptr));
    std::latch together(16);
    std::vector<std::jthread> threads;
    for (int i = 0; i < 16; ++i) {
      threads.emplace_back([&, i] {
        std::vector<Tensor> results;
        together.arrive_and_wait();
        for (int call = 0; call < 20; ++call) {
          ASSERT_OK(callables[i % 2].Run({filled(2, 1)}, &results));
          ASSERT_EQ(results[0].scalar<float>(), kWidth * weight * weight);
        }
      });
    }
    threads.clear();
    // The squares and their packed form, with what their blocks waste.
    const int64_t bytes = cluster.GetStatus()->workers[0].bytes_in_use;
    EXPECT_GE(bytes, 2 * kMiB);
    EXPECT_LT(bytes, 3 * kMiB);
  }
}

}  // namespace
}  // namespace troupe
