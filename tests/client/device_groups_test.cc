// What runs on an accelerator, what crosses to it, and what happens where XLA
// and TensorFlow differ. recorded_cases_test.cc checks the ops' values there.

#include <gmock/gmock.h>

#include <map>
#include <thread>

#include "tests/support/cpu_plugin.h"
#include "tests/support/graph_text.h"
#include "tests/support/recorded_cases.h"
#include "tests/support/status_matchers.h"
#include "troupe/session.h"

namespace troupe {
namespace {

using enum absl::StatusCode;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pair;

// Where the ops of a run were.
struct Whereabouts {
  explicit Whereabouts(const RunMetadata& metadata) {
    for (const RunMetadata::NodeTiming& node : metadata.nodes) {
      if (node.op == "_DeviceGroup") {
        ++groups;
      } else if (BuiltinTraits(node.op).holds == Holds::kNothing &&
                 BuiltinTraits(node.op).role == NodeRole::kOrdinary &&
                 BuiltinTraits(node.op).cost != OpCost::kNone) {
        on_host[node.op] = node.why_on_host;
      }
    }
  }

  int groups = 0;
  std::map<std::string, std::string> on_host;  // The reason, by op.
};

Tensor Floats(int64_t count, float value = 1) {
  return Tensor::Vector(std::vector<float>(count, value));
}

class DeviceGroups : public testing::Test {
 protected:
  void Open(const std::string& text, int workers = 1, int64_t limit = 0) {
    Connect(workers, limit);
    session_ = Session::Create(GraphBytes(text), {.on = *cluster_}).value();
  }

  void Connect(int workers = 1, int64_t limit = 0) {
    cluster_ = Cluster::Connect({.cluster = absl::StrCat("local://", workers),
                                 .memory_limit = limit,
                                 .device = CpuPluginDevice()})
                   .value();
  }

  absl::Status Run(const NamedTensors& feeds,
                   const std::vector<std::string>& fetches,
                   const std::vector<std::string>& targets = {}) {
    metadata_ = {};
    return session_->Run(
        feeds, fetches, targets, &results_,
        {.timeout = std::chrono::minutes(1), .metadata = &metadata_});
  }

  template <typename T = float>
  std::vector<T> Result(int index = 0) const {
    return {results_[index].flat<T>().begin(), results_[index].flat<T>().end()};
  }
  Whereabouts Last() const { return Whereabouts(metadata_); }
  WorkerStatus Worker() const { return cluster_->GetStatus()->workers[0]; }

  std::optional<Cluster> cluster_;
  std::unique_ptr<Session> session_;
  std::vector<Tensor> results_;
  RunMetadata metadata_;
};

TEST_F(DeviceGroups, RecordedStepsAreOneGroupEach) {
  Connect();
  ASSERT_OK_AND_ASSIGN(const pb::RecordedCases recorded,
                       ReadRecordedCases("ops/device_groups"));
  for (const pb::RecordedCases::Case& one : recorded.cases()) {
    SCOPED_TRACE(one.name());
    ASSERT_OK_AND_ASSIGN(
        session_,
        Session::Create(one.graph().SerializeAsString(), {.on = *cluster_}));
    for (const pb::RecordedCases::Step& step : one.step()) {
      ASSERT_OK(Run(FeedsOf(step), FetchesOf(step),
                    {step.target().begin(), step.target().end()}));
      EXPECT_EQ(Last().groups, 1);
      EXPECT_THAT(Last().on_host, IsEmpty());
    }
  }
}

// The recorded cases would pass too if the host ran them all.
TEST_F(DeviceGroups, RecordedProductsAndConvolutionsRunOnTheDevice) {
  Connect();
  for (const char* family :
       {"ops/fused", "ops/fused_gradients", "jax/keras_models"}) {
    ASSERT_OK_AND_ASSIGN(const pb::RecordedCases recorded,
                         ReadRecordedCases(family));
    int groups = 0;
    for (const pb::RecordedCases::Case& one : recorded.cases()) {
      SCOPED_TRACE(one.name());
      ASSERT_OK_AND_ASSIGN(
          session_,
          Session::Create(one.graph().SerializeAsString(), {.on = *cluster_}));
      for (const pb::RecordedCases::Step& step : one.step()) {
        if (!Run(FeedsOf(step), FetchesOf(step),
                 {step.target().begin(), step.target().end()})
                 .ok())
          continue;
        groups += Last().groups;
        for (const auto& [op, why] : Last().on_host)
          EXPECT_TRUE(BuiltinTraits(op).cost != OpCost::kProduct &&
                      op != "XlaCallModule")
              << op << ": " << why;
      }
    }
    EXPECT_GE(groups, recorded.cases_size()) << family;
  }
}

TEST_F(DeviceGroups, TheWeightsOfASavedModuleGoUpOnce) {
  Connect();
  ASSERT_OK_AND_ASSIGN(const pb::RecordedCases recorded,
                       ReadRecordedCases("jax/keras_models"));
  const pb::RecordedCases::Case& one = recorded.cases(0);
  ASSERT_OK_AND_ASSIGN(
      session_,
      Session::Create(one.graph().SerializeAsString(), {.on = *cluster_}));
  int64_t fed = 0;
  int64_t uploaded = 0;
  for (const int index : {0, 1, 1}) {
    const pb::RecordedCases::Step& step = one.step(index);
    const int64_t before = Worker().bytes_to_device;
    ASSERT_OK(Run(FeedsOf(step), FetchesOf(step),
                  {step.target().begin(), step.target().end()}));
    uploaded = Worker().bytes_to_device - before;
    fed = 0;
    for (const auto& [name, feed] : FeedsOf(step))
      fed += static_cast<int64_t>(feed.bytes());
  }
  EXPECT_GT(fed, 0);
  EXPECT_EQ(uploaded, fed);
  EXPECT_GT(Worker().bytes_to_device, 2 * fed);
}

constexpr char kTable[] = R"(
    x = Placeholder() dtype=float32
    ids = Placeholder() dtype=int32
    v = VarHandleOp() dtype=float32 shape=?
    count = VarHandleOp() dtype=float32 shape=[]
    zero = Const() value=0
    one = Const() value=1
    axis = Const() value=0i
    start = AssignVariableOp(count, zero)
    set = AssignVariableOp(v, x, ^start)
    reshape = AssignVariableOp(v, x)
    rows = ResourceGather(v, ids) dtype=float32
    total = Sum(rows, axis)
    bump = ResourceScatterAdd(v, ids, one, ^rows)
    tick = AssignAddVariableOp(count, one, ^bump)
    get = ReadVariableOp(v) dtype=float32
    ticks = ReadVariableOp(count) dtype=float32
    twice = AddV2(get, get)
    double = AssignVariableOp(v, twice))";

TEST_F(DeviceGroups, OnlyFeedsFetchesAndTheVerdictCrossAfterTheFirstStep) {
  Open(kTable);
  ASSERT_OK(Run({{"x", Floats(1000)}}, {}, {"set"}));
  const NamedTensors feeds = {{"ids", Tensor::Vector<int32_t>({1, 1, 7})}};
  ASSERT_OK(Run(feeds, {"total"}, {"tick"}));
  const WorkerStatus before = Worker();
  EXPECT_GE(before.bytes_to_device, 4000);
  ASSERT_OK(Run(feeds, {"total"}, {"tick"}));
  EXPECT_THAT(Result(), ElementsAre(3 + 3 + 2));
  EXPECT_EQ(Worker().bytes_to_device - before.bytes_to_device, 3 * 4);
  EXPECT_EQ(Worker().bytes_from_device - before.bytes_from_device, 4 + 1);
}

TEST_F(DeviceGroups, AnIndexOutOfRangeIsTheHostsErrorAndChangesNothing) {
  Open(kTable);
  ASSERT_OK(Run({{"x", Floats(3)}}, {}, {"set"}));
  ASSERT_OK(Run({{"ids", Tensor::Vector<int32_t>({0, 2})}}, {}, {"tick"}));
  for (const int bad : {3, -1}) {
    const absl::Status status =
        Run({{"ids", Tensor::Vector<int32_t>({1, bad})}}, {}, {"tick"});
    EXPECT_TRUE(FailsWith(status, kInvalidArgument, "node 'rows'"));
    EXPECT_THAT(std::string(status.message()), HasSubstr("is not in [0, 3)"));
  }
  ASSERT_OK(Run({}, {"get", "ticks"}));
  EXPECT_THAT(Result(0), ElementsAre(2, 1, 2));
  EXPECT_THAT(Result(1), ElementsAre(1));
}

TEST_F(DeviceGroups, AnUpdateTakesItsVariablesMemoryUnlessAReadHoldsIt) {
  constexpr int64_t kCount = int64_t{1} << 20;
  Open(kTable, 1, /*limit=*/kCount * 4 * 3 / 2);
  ASSERT_OK(Run({{"x", Floats(kCount)}}, {}, {"set"}));
  for (int step = 0; step < 3; ++step) ASSERT_OK(Run({}, {}, {"double"}));
  EXPECT_TRUE(FailsWith(Run({}, {"get"}, {"double"}), kResourceExhausted,
                        "use a smaller batch"));
  ASSERT_OK(Run({}, {"get"}));
  EXPECT_EQ(Result()[kCount - 1], 8);
}

TEST_F(DeviceGroups, AFetchedReadKeepsTheValueFromBeforeTheUpdate) {
  Open(kTable);
  ASSERT_OK(Run({{"x", Floats(2)}}, {}, {"set"}));
  for (const float before : {1.0F, 2.0F, 4.0F}) {
    ASSERT_OK(Run({}, {"get"}, {"double"}));
    EXPECT_THAT(Result(), ElementsAre(before, before));
  }
}

TEST_F(DeviceGroups, ConcurrentStepsLoseNoUpdateWhileTheShapeChanges) {
  Open(kTable);
  ASSERT_OK(Run({{"x", Floats(4)}}, {}, {"set"}));
  constexpr int kSteps = 100;
  std::vector<std::thread> threads;
  threads.reserve(4);
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&, thread] {
      std::vector<Tensor> results;
      for (int step = 0; step < kSteps; ++step) {
        EXPECT_OK(
            thread == 0
                ? session_->Run({{"x", Floats(4 + step % 2)}}, {}, {"reshape"},
                                &results)
                : session_->Run({{"ids", Tensor::Vector<int32_t>({thread})}},
                                {"total"}, {"tick"}, &results));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  ASSERT_OK(Run({}, {"ticks"}));
  EXPECT_THAT(Result(), ElementsAre(3 * kSteps));
}

TEST_F(DeviceGroups, TheHostTakesTensorsThatLiveOnTheDevice) {
  Open(R"(
      x = Placeholder() dtype=float32
      y = Square(x)
      zeros = ZerosLike(y) @/device:CPU:0
      z = Neg(x)
      ones = OnesLike(z) @/device:CPU:0
      size = Size(z) @/device:CPU:0)");
  ASSERT_OK(Run({{"x", Floats(2, 3)}}, {"zeros", "ones", "size"}));
  EXPECT_THAT(Result(0), ElementsAre(0, 0));
  EXPECT_THAT(Result(1), ElementsAre(1, 1));
  EXPECT_THAT(Result<int32_t>(2), ElementsAre(2));
}

TEST_F(DeviceGroups, IntegerDivisionByZeroIsAnErrorThoughTheZeroIsAConstant) {
  Open(R"(
      x = Placeholder() dtype=int32
      seven = Const() value=7i
      zero = Const() value=0i
      fed = FloorDiv(seven, x)
      constant = FloorDiv(seven, zero)
      sum = AddV2(constant, x))");
  ASSERT_OK(Run({{"x", Tensor::Scalar(-2)}}, {"fed"}));
  EXPECT_THAT(Result<int32_t>(), ElementsAre(-4));
  for (const char* fetch : {"fed", "sum"})
    EXPECT_TRUE(FailsWith(Run({{"x", Tensor::Scalar(0)}}, {fetch}),
                          kInvalidArgument, "division by zero"));
}

TEST_F(DeviceGroups, ANodeWhoseCheckKeepsFailingIsLeftToTheHostAlone) {
  Open(R"(
      x = Placeholder() dtype=int32
      base = Const() value=-1i
      exponent = Square(x)
      power = Pow(base, exponent)
      y = Neg(power))");
  for (int step = 0; step < 5; ++step) {
    ASSERT_OK(Run({{"x", Tensor::Scalar(9)}}, {"y"}));
    EXPECT_THAT(Result<int32_t>(), ElementsAre(1));
  }
  EXPECT_EQ(Last().groups, 2);
  EXPECT_THAT(Last().on_host,
              ElementsAre(Pair("Pow", HasSubstr("could not give"))));
}

TEST_F(DeviceGroups, TheHostsOpsSayWhyAndDivideOnlyWhatTheyMust) {
  Open(R"(
      x = Placeholder() dtype=float32
      early = Square(x)
      text = AsString(early)
      number = StringToNumber(text)
      aside = Exp(x)
      y = AddV2(number, aside)
      pinned = Neg(y) @/device:CPU:0)");
  ASSERT_OK(Run({{"x", Floats(2, 0)}}, {"pinned"}));
  EXPECT_THAT(Result(), ElementsAre(-1, -1));
  EXPECT_EQ(Last().groups, 2);
  EXPECT_THAT(Last().on_host,
              ElementsAre(Pair("AsString", "it works on string values"),
                          Pair("Neg", "the graph asks for the CPU"),
                          Pair("StringToNumber", "it works on string values")));
}

constexpr char kSized[] = R"(
    x = Placeholder() dtype=float32
    size = Placeholder() dtype=int32
    axis = Const() value=0i
    sizes = Pack(size)
    filled = Fill(sizes, x)
    total = Sum(filled, axis)

    lengths = Placeholder() dtype=int32
    doubled = AddV2(lengths, lengths)
    longest = Max(doubled, axis)
    wide_sizes = Pack(longest)
    wide = Fill(wide_sizes, x)
    wide_total = Sum(wide, axis))";

TEST_F(DeviceGroups, AFedSizeGetsAModuleForEachValueUntilThereAreTooMany) {
  Open(kSized);
  for (const int size : {2, 3, 2, 4, 5, 6, 7, 8, 9, 10, 11}) {
    ASSERT_OK(Run({{"x", Tensor::Scalar(2.0F)}, {"size", Tensor::Scalar(size)}},
                  {"total"}));
    EXPECT_THAT(Result(), ElementsAre(2 * size));
    EXPECT_EQ(Last().on_host.contains("Fill"), size >= 10) << size;
  }
}

TEST_F(DeviceGroups, AComputedSizeIsBroughtToTheHost) {
  Open(kSized);
  for (const int length : {3, 5}) {
    ASSERT_OK(
        Run({{"x", Tensor::Scalar(2.0F)},
             {"lengths", Tensor::Vector(std::vector<int32_t>(100, length))}},
            {"wide_total"}));
    EXPECT_THAT(Result(), ElementsAre(4 * length));
    EXPECT_THAT(Last().on_host,
                ElementsAre(Pair("Pack", HasSubstr("decides a shape"))));
  }
}

TEST_F(DeviceGroups, ShapesBeyondTheCacheAreCompiledAgain) {
  Open(kTable);
  ASSERT_OK(Run({{"x", Floats(2)}}, {}, {"set"}));
  for (int step = 0; step < 36; ++step) {
    const int count = 1 + step % 34;
    ASSERT_OK(Run({{"ids", Tensor::Vector(std::vector<int32_t>(count, 1))}},
                  {"total"}));
    EXPECT_THAT(Result(), ElementsAre(count));
    EXPECT_EQ(Last().groups, 1);
  }
}

TEST_F(DeviceGroups, ADeadlineEndsTheWaitForACompilationThatThenGoesOn) {
  std::string text = "y0 = Placeholder() dtype=float32\n";
  constexpr int kLength = 300;
  for (int i = 0; i < kLength; ++i)
    absl::StrAppend(&text, "s", i, " = Softmax(y", i, ")\ny", i + 1, " = Neg(s",
                    i, ")\n");
  Open(text);
  ASSERT_OK_AND_ASSIGN(
      const Callable callable,
      session_->Compile({{"y0"}, {absl::StrCat("y", kLength)}}));
  // No attempt is long enough for the whole compilation.
  int attempts = 0;
  absl::Status status;
  do {
    status = callable.Run({Floats(4)}, &results_,
                          {.timeout = std::chrono::milliseconds(50)});
  } while (absl::IsDeadlineExceeded(status) && ++attempts < 5000);
  ASSERT_OK(status);
  EXPECT_GT(attempts, 1);
  EXPECT_NEAR(Result()[0], -0.25, 1e-6);
}

TEST_F(DeviceGroups, NoGroupWaitsForWhatItsOwnResultBrings) {
  Open(R"(
      x = Placeholder() dtype=float32 @/task:0
      first = Square(x) @/task:0
      aside = Neg(x) @/task:0
      there = Neg(first) @/task:1
      back = AddV2(there, aside) @/task:0
      again = Square(back) @/task:1
      y = AddV2(again, first) @/task:0)",
       2);
  ASSERT_OK(Run({{"x", Tensor::Scalar(2.0F)}}, {"y"}));
  EXPECT_THAT(Result(), ElementsAre(40));
  EXPECT_EQ(Last().groups, 5);
  EXPECT_THAT(Last().on_host, IsEmpty());
}

TEST_F(DeviceGroups,
       ReferenceVariablesStayOnTheDeviceUnlessAReadWatchesAWrite) {
  Open(R"(
      x = Placeholder() dtype=float32
      rate = Const() value=0.5
      v = VariableV2() dtype=float32 shape=[2]
      set = Assign(v, x)
      read = Identity(v)
      gradient = Square(read)
      step = ApplyGradientDescent(v, rate, gradient)
      late = Neg(read, ^step))");
  ASSERT_OK(Run({{"x", Floats(2)}}, {}, {"set"}));
  ASSERT_OK(Run({}, {}, {"step"}));
  const int64_t uploaded = Worker().bytes_to_device;
  ASSERT_OK(Run({}, {"gradient"}, {"step"}));
  EXPECT_THAT(Result(), ElementsAre(0.25, 0.25));
  EXPECT_EQ(Worker().bytes_to_device, uploaded);
  ASSERT_OK(Run({}, {"late"}));
  EXPECT_THAT(Result(), ElementsAre(-0.3046875, -0.3046875));
  EXPECT_THAT(Last().on_host,
              Contains(Pair("ApplyGradientDescent", HasSubstr("later write"))));
}

}  // namespace
}  // namespace troupe
