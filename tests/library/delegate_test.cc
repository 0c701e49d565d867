#include <gmock/gmock.h>
#include <troupe/troupe.h>

#include <filesystem>
#include <iterator>

#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using testing::Key;

constexpr DType kInt = DType::kInt32;

Attributes Functions(
    const std::vector<std::pair<std::string, std::string>>& names,
    bool with_result_type) {
  Attributes attrs;
  for (const auto& [attr, name] : names)
    attrs.Set(attr, AttrValue::Function({name}));
  if (with_result_type) attrs.Set("Tout", AttrValue::Types({kInt}));
  return attrs;
}

HostGraph OneOp(const std::string& name, const std::string& op) {
  return {name, {{0, kInt}}, {{0, op, {0}, {1}}}, {1}};
}

class DelegateTest : public testing::Test {
 protected:
  void SetUp() override { ASSERT_OK(delegate_.Prepare()); }

  int32_t Evaluate(const std::string& op, const std::vector<Tensor>& inputs,
                   const Attributes& attrs = {}) {
    const auto outputs = delegate_.Execute(op, inputs, attrs);
    EXPECT_OK(outputs);
    return outputs.ok() ? (*outputs)[0].scalar<int32_t>() : -999;
  }

  Delegate delegate_;
  // 2 = -(0); 3 = 0 * 2; 4 = 3 + 1, where 1 is a weight.
  const HostGraph program_ = {"",
                              {{0, kInt}, {1, kInt}},
                              {{10, "Neg", {0}, {2}},
                               {11, "Mul", {0, 2}, {3}},
                               {12, "AddV2", {3, 1}, {4}}},
                              {4}};
};

TEST(DelegatePrepareTest, RefusesWorkUntilPreparedAndThenKeepsItsFirstOptions) {
  Delegate delegate;
  const std::vector<Tensor> range = {Tensor::Scalar(0), Tensor::Scalar(1 << 20),
                                     Tensor::Scalar(1)};
  EXPECT_TRUE(FailsWith(delegate.Execute("Range", range),
                        StatusCode::kFailedPrecondition, "Prepare"));
  EXPECT_TRUE(FailsWith(delegate.Prepare({.threads = -1}),
                        StatusCode::kInvalidArgument));
  EXPECT_FALSE(delegate.prepared());
  ASSERT_OK(delegate.Prepare({.memory_limit = 1 << 20}));
  ASSERT_OK(delegate.Prepare());
  EXPECT_TRUE(FailsWith(delegate.Execute("Range", range),
                        StatusCode::kResourceExhausted));
}

TEST_F(DelegateTest, CreatesNoThreads) {
  const auto threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"),
                         {});
  };
  const auto before = threads();
  Tensor matrix = Tensor::Allocate(DType::kFloat, {256, 256}).value();
  SetZero(matrix);
  EXPECT_OK(delegate_.Execute("MatMul", {matrix, matrix}));
  EXPECT_OK(delegate_.Execute("Exp", {matrix}));
  EXPECT_EQ(threads(), before);
}

TEST_F(DelegateTest, FreesEachTensorAfterItsLastReader) {
  const int32_t input = 3;
  bool given_back = false;
  BufferMap& buffers = delegate_.GetBufferMap(this);
  buffers[0] =
      Tensor::Borrow(kInt, {}, &input, [&] { given_back = true; }).value();
  buffers[1] = Tensor::Scalar(100);
  delegate_.PlanReleases(this, program_, {1});
  EXPECT_EQ(delegate_.GetReleaseMap(this),
            (ReleaseMap{{0, 11}, {2, 11}, {3, 12}}));

  ASSERT_OK(delegate_.Invoke(this, program_.nodes[0]));
  EXPECT_EQ(buffers[0].data<int32_t>(), &input);
  ASSERT_OK(delegate_.Invoke(this, program_.nodes[1]));
  EXPECT_TRUE(given_back);
  EXPECT_EQ(buffers[3].scalar<int32_t>(), -9);
  buffers[4] = Tensor::Scalar(91);  // The host runs the last node itself.
  delegate_.ReleaseAfter(this, program_.nodes[2]);
  EXPECT_THAT(buffers, ElementsAre(Key(1), Key(4)));
  EXPECT_TRUE(FailsWith(delegate_.Invoke(this, program_.nodes[0]),
                        StatusCode::kFailedPrecondition,
                        "host node 10 (Neg): tensor 0"));
}

TEST_F(DelegateTest, OneSegmentServesContextsThatStayApart) {
  ASSERT_OK_AND_ASSIGN(const Delegate::Segment segment,
                       delegate_.Compile(program_));
  const int hosts[] = {2, 5};
  for (const int& host : hosts) {
    delegate_.GetBufferMap(&host) = {{0, Tensor::Scalar(host)},
                                     {1, Tensor::Scalar(100)}};
    delegate_.PlanReleases(&host, program_);
    ASSERT_OK(delegate_.Invoke(&host, segment));
  }
  EXPECT_THAT(delegate_.GetBufferMap(&hosts[0]), ElementsAre(Key(4)));
  EXPECT_EQ(delegate_.GetBufferMap(&hosts[0])[4].scalar<int32_t>(), 96);
  delegate_.Forget(&hosts[0]);
  EXPECT_TRUE(delegate_.GetBufferMap(&hosts[0]).empty());
  EXPECT_TRUE(delegate_.GetReleaseMap(&hosts[0]).empty());
  EXPECT_EQ(delegate_.GetBufferMap(&hosts[1])[4].scalar<int32_t>(), 75);
}

TEST_F(DelegateTest, SideEffectsRunInTheHostsOrder) {
  Attributes variable;
  variable.Set("dtype", AttrValue::Type(kInt));
  const Attributes read = variable;
  variable.Set("shape", AttrValue::Shape(PartialShape(Shape{})));
  variable.Set("shared_name", AttrValue::String("total"));
  const HostGraph graph = {"update",
                           {{0, kInt}},
                           {{0, "VarHandleOp", {}, {1}, variable},
                            {1, "AssignVariableOp", {1, 0}, {}},
                            {2, "AssignAddVariableOp", {1, 0}, {}},
                            {3, "ReadVariableOp", {1}, {2}, read},
                            {4, "AssignAddVariableOp", {1, 0}, {}}},
                           {2}};
  ASSERT_OK_AND_ASSIGN(const std::vector<Tensor> handle,
                       delegate_.Execute("VarHandleOp", {}, variable));
  ASSERT_OK_AND_ASSIGN(const Delegate::Segment segment,
                       delegate_.Compile(graph));
  delegate_.GetBufferMap(this)[0] = Tensor::Scalar(7);
  ASSERT_OK(delegate_.Invoke(this, segment));
  EXPECT_EQ(delegate_.GetBufferMap(this)[2].scalar<int32_t>(), 14);
  EXPECT_EQ(Evaluate("ReadVariableOp", handle, read), 21);

  ASSERT_OK(delegate_.RegisterFunctions({graph}));
  EXPECT_EQ(Evaluate("update", {Tensor::Scalar(10)}), 20);
  EXPECT_EQ(Evaluate("ReadVariableOp", handle, read), 30);
}

TEST_F(DelegateTest, NamesTheHostsMistakes) {
  EXPECT_TRUE(FailsWith(delegate_.Compile(OneOp("", "Nothing")),
                        StatusCode::kNotFound, "Nothing"));
  EXPECT_TRUE(FailsWith(delegate_.Compile(OneOp("", "Unique")),
                        StatusCode::kInvalidArgument, "has 2 outputs"));
  EXPECT_TRUE(FailsWith(delegate_.Compile({.nodes = {{7, "Neg", {3}, {4}}}}),
                        StatusCode::kInvalidArgument,
                        "host node 7 (Neg): tensor 3"));
  EXPECT_TRUE(FailsWith(delegate_.Invoke(this, Delegate::Segment()),
                        StatusCode::kFailedPrecondition));
}

TEST_F(DelegateTest, SelectedSubgraphsBecomeFunctions) {
  const HostGraph second_half = {"second_half",
                                 {{0, kInt}, {1, kInt}},
                                 {{0, "IdentityN", {0, 1}, {2, 3}}},
                                 {3}};
  ASSERT_OK(delegate_.RegisterFunctions(
      {OneOp("negate", "Neg"), OneOp("square", "Square"),
       OneOp("again", "square"), second_half, OneOp("private", "HostOnly")},
      [](const std::string& name) { return name != "private"; }));
  const Tensor three = Tensor::Scalar(3);
  const Attributes branches =
      Functions({{"then_branch", "negate"}, {"else_branch", "again"}}, true);
  EXPECT_EQ(Evaluate("If", {Tensor::Scalar(true), three}, branches), -3);
  EXPECT_EQ(Evaluate("If", {Tensor::Scalar(false), three}, branches), 9);
  EXPECT_EQ(Evaluate("PartitionedCall", {Tensor::Scalar(1), three},
                     Functions({{"f", "second_half"}}, true)),
            3);
  EXPECT_TRUE(
      FailsWith(delegate_.Execute("private", {three}), StatusCode::kNotFound));
}

TEST_F(DelegateTest, CancellationEndsAnEndlessLoopOverARoutine) {
  CancellationToken token;
  int calls = 0;
  const auto count = [&](absl::Span<const Tensor> inputs) {
    if (++calls == 100) token.Cancel();
    return std::vector{inputs[0]};
  };
  ASSERT_OK(delegate_.RegisterFunctions({OneOp("same", "Identity")}));
  ASSERT_OK(delegate_.RegisterRoutines({{"count", {kInt}, {kInt}, count}}));
  delegate_.SetCancellation(&token);
  EXPECT_TRUE(
      FailsWith(delegate_.Execute(
                    "While", {Tensor::Scalar(1)},
                    Functions({{"cond", "same"}, {"body", "count"}}, false)),
                StatusCode::kCancelled));
  EXPECT_GE(calls, 100);
  delegate_.SetCancellation(nullptr);
  EXPECT_EQ(Evaluate("count", {Tensor::Scalar(4)}), 4);
}

TEST_F(DelegateTest, ChecksWhatRoutinesGive) {
  using Results = absl::StatusOr<std::vector<Tensor>>;
  const auto call = [&](const std::string& name, const Results& results) {
    EXPECT_OK(delegate_.RegisterRoutines(
        {{name, {}, {kInt}, [=](absl::Span<const Tensor>) {
            return results;
          }}}));
    return delegate_.Execute(name, {});
  };
  EXPECT_TRUE(FailsWith(call("failing", OutOfRange("diverged")),
                        StatusCode::kOutOfRange, "failing: diverged"));
  EXPECT_TRUE(FailsWith(call("silent", std::vector<Tensor>()),
                        StatusCode::kInvalidArgument, "0 results"));
  EXPECT_TRUE(FailsWith(call("mistyped", std::vector{Tensor::Scalar(1.0)}),
                        StatusCode::kInvalidArgument, "int32"));
}

struct Counter final : Resource {
  using Resource::Resource;
  void Clear() override { count = 0; }
  std::atomic<int32_t> count{0};
};

class CountKernel final : public Kernel {
 public:
  explicit CountKernel(KernelSetup& setup)
      : counter_(setup.environment.resources->FindOrCreate<Counter>("", "calls")
                     .value()) {}
  absl::Status Compute(KernelContext& context) override {
    return context.SetScalarOutput(0, ++counter_->count);
  }

 private:
  const std::shared_ptr<Counter> counter_;
};

TEST(CustomOpsTest, AKernelFromOutsideTheLibraryKeepsState) {
  auto ops = std::make_shared<CustomOps>();
  ASSERT_OK(
      ops->Add("Count() -> (count: int32) stateful", KernelOf<CountKernel>()));
  EXPECT_TRUE(
      FailsWith(ops->Add("Neg() -> (y: int32)", KernelOf<CountKernel>()),
                StatusCode::kAlreadyExists));
  EXPECT_TRUE(FailsWith(ops->Add("Broken(x", KernelOf<CountKernel>()),
                        StatusCode::kInvalidArgument));
  Delegate delegate;
  ASSERT_OK(delegate.Prepare({.custom_ops = ops}));
  ASSERT_OK(delegate.Execute("Count", {}));
  ASSERT_OK_AND_ASSIGN(
      const Delegate::Segment segment,
      delegate.Compile({.nodes = {{0, "Count", {}, {0}}}, .outputs = {0}}));
  ASSERT_OK(delegate.Invoke(nullptr, segment));
  EXPECT_EQ(delegate.GetBufferMap(nullptr)[0].scalar<int32_t>(), 2);
}

}  // namespace
}  // namespace troupe
