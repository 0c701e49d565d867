// Holds the traits in the op table to the ops' signatures and kernels.

#include <cmath>
#include <map>

#include "partition/optimize/fold.h"
#include "partition/rewrite/pattern.h"
#include "runtime/kernels/builtin_kernels.h"
#include "tests/support/graph_text.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

bool HasInput(const OpSchema& op, absl::string_view name) {
  return std::ranges::count(op.inputs, name, &ArgSchema::name) > 0;
}

bool IsHandle(const ArgSchema& arg) {
  return arg.is_ref || arg.dtype == DType::kResource;
}

// What the op's kernel gives, or nothing if it does not take such inputs.
std::optional<Tensor> ResultOf(const std::string& op,
                               const std::vector<Tensor>& inputs,
                               Attributes attrs = {}) {
  Graph graph;
  NodeSpec spec = {.name = "tested", .op = op, .attrs = std::move(attrs)};
  for (const Tensor& input : inputs) {
    NodeSpec feed = {.name = graph.UniqueName("x"), .op = "Placeholder"};
    feed.attrs.Set("dtype", AttrValue::Type(input.dtype()));
    spec.inputs.push_back({graph.AddNode(std::move(feed)).value(), 0});
  }
  const absl::StatusOr<Node*> node = graph.AddNode(std::move(spec));
  if (!node.ok()) return std::nullopt;
  const std::optional<std::vector<Tensor>> outputs =
      ConstantFolder(BuiltinKernels(), graph).Fold(**node, inputs);
  return outputs ? std::optional(outputs->at(0)) : std::nullopt;
}

absl::string_view BytesOf(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.raw()), tensor.bytes()};
}

TEST(OpTraits, AgreeWithSignatures) {
  for (const OpSchema* op : BuiltinOps().All()) {
    SCOPED_TRACE(op->name);
    const OpTraits& traits = op->traits;
    const auto has = [&](const char* attr) {
      return op->FindAttr(attr) != nullptr;
    };
    const auto is_named = [&](std::initializer_list<const char*> parts) {
      return std::ranges::any_of(parts, [&](const char* part) {
        return op->name.find(part) != std::string::npos;
      });
    };
    // A queue has its own generator, and a few ops draw with no seed.
    const bool has_stream = (has("seed2") && !is_named({"Queue"})) ||
                            is_named({"Glimpse", "NonDeterministicInts"});
    EXPECT_EQ(traits.random, op->is_stateful ? has_stream
                                             : HasInput(*op, "seed") ||
                                                   (HasInput(*op, "key") &&
                                                    HasInput(*op, "counter")));
    // These have names, but hold nothing that is saved.
    EXPECT_EQ(
        traits.holds != Holds::kNothing,
        has("container") && !is_named({"Queue", "TensorsMap", "Mutex",
                                       "SummaryWriter", "BatchFunction"}));
    EXPECT_EQ(traits.holds >= Holds::kTable,
              has("container") && has("key_dtype"));
    EXPECT_EQ(traits.reduces != Arithmetic::kNone,
              (has("keep_dims") && !HasInput(*op, "input_indices")) ||
                  (HasInput(*op, "dimension") && !has("comparator")));
    EXPECT_EQ(traits.collective != Collective::kNone,
              has("group_key") || HasInput(*op, "group_key"));
    EXPECT_EQ(traits.calls == Calls::kFunction,
              has("f") && op->name != "MapDefun");
    EXPECT_EQ(traits.calls == Calls::kIf, has("then_branch"));
    EXPECT_EQ(traits.calls == Calls::kCase, has("branches"));
    EXPECT_EQ(traits.calls == Calls::kWhile, has("body") && has("cond"));
    EXPECT_EQ(traits.writes == Writes::kGradient,
              !op->inputs.empty() && op->inputs[0].name == "var");
    const bool takes_handle = !op->inputs.empty() && IsHandle(op->inputs[0]);
    if (takes_handle && traits.files != Files::kWrite &&
        (HasInput(*op, "updates") || HasInput(*op, "values"))) {
      EXPECT_NE(traits.writes, Writes::kNothing);
    }
    if (traits.reads != Reads::kNothing || traits.writes != Writes::kNothing) {
      EXPECT_TRUE(takes_handle);
      EXPECT_NE(traits.reads == Reads::kNothing,
                traits.writes == Writes::kNothing);
    }
    if (traits.role != NodeRole::kOrdinary && traits.role != NodeRole::kConst) {
      EXPECT_FALSE(BuiltinKernels().Contains(op->name));
    }
    EXPECT_TRUE(!traits.placeholder || has("shape"));
    EXPECT_TRUE(!traits.stops_gradient || traits.forwards);
  }
}

TEST(OpTraits, TheLastWordOfEachChoiceMeansItsLastValue) {
  EXPECT_EQ(BuiltinTraits("ControlTrigger").role, NodeRole::kControlTrigger);
  EXPECT_EQ(BuiltinTraits("Sigmoid").elementwise, Arithmetic::kSigmoid);
  EXPECT_EQ(BuiltinTraits("Einsum").cost, OpCost::kProduct);
  EXPECT_EQ(BuiltinTraits("MutableHashTable").holds, Holds::kMutableTable);
  EXPECT_EQ(BuiltinTraits("ResourceGather").reads, Reads::kPart);
  EXPECT_EQ(BuiltinTraits("LookupTableInsert").writes, Writes::kEntries);
  EXPECT_EQ(BuiltinTraits("SaveV2").files, Files::kWrite);
  EXPECT_EQ(BuiltinTraits("CollectiveBcastRecv").collective,
            Collective::kReceive);
  EXPECT_EQ(BuiltinTraits("_AllGather").directs, Directive::kAllGather);
}

TEST(OpTraits, ElementwiseKernelsTreatEachPlaceApart) {
  const std::vector<float> values = {0.25F, 0.75F, 0.5F, 0.125F};
  int tested = 0;
  for (const OpSchema* op : BuiltinOps().All()) {
    if (!op->traits.is_elementwise()) continue;
    const auto result_from = [&](size_t first) {
      std::vector<Tensor> inputs;
      for (size_t input = 0; input < op->inputs.size(); ++input) {
        std::vector<float> elements;
        for (size_t i = first; i < values.size(); ++i)
          elements.push_back(values[(i + input) % values.size()]);
        inputs.push_back(Tensor::Vector(elements));
      }
      return ResultOf(op->name, inputs);
    };
    const std::optional<Tensor> all = result_from(0);
    if (!all || !IsPlain(all->dtype())) continue;
    const Tensor last = result_from(2).value();
    EXPECT_EQ(all->shape(), Shape{4}) << op->name;
    EXPECT_EQ(BytesOf(*all).substr(all->bytes() / 2), BytesOf(last))
        << op->name;
    ++tested;
  }
  EXPECT_GT(tested, 80);
}

TEST(OpTraits, KernelsComputeTheArithmeticThatIsDeclared) {
  constexpr float kA = 7;
  constexpr float kB = 2;
  const std::map<Arithmetic, float> expected = {
      {Arithmetic::kAdd, kA + kB},
      {Arithmetic::kSubtract, kA - kB},
      {Arithmetic::kMultiply, kA * kB},
      {Arithmetic::kFloorDivide, 3},
      {Arithmetic::kMaximum, kA},
      {Arithmetic::kMinimum, kB},
      {Arithmetic::kMean, (kA + kB) / 2},
      {Arithmetic::kRsqrt, 1 / std::sqrt(kA)},
      {Arithmetic::kSigmoid, 1 / (1 + std::exp(-kA))}};
  for (const OpSchema* op : BuiltinOps().All()) {
    const OpTraits& traits = op->traits;
    const auto wanted =
        expected.find(std::max(traits.elementwise, traits.reduces));
    if (wanted == expected.end()) continue;
    std::vector<Tensor> inputs = {Tensor::Scalar(kA), Tensor::Scalar(kB)};
    inputs.resize(op->inputs.size());
    if (!traits.is_elementwise())
      inputs = {Tensor::Vector<float>({kA, kB}), Tensor::Scalar(0)};
    EXPECT_NEAR(ResultOf(op->name, inputs).value().scalar<float>(),
                wanted->second, 1e-5)
        << op->name;
  }
}

TEST(OpTraits, KernelsKeepOrIgnoreTheElementsAsIsDeclared) {
  const Tensor x = Tensor::Vector<float>({3, -1, 3});
  const Tensor other = Tensor::Vector<float>({5, 6, 7});
  for (const OpSchema* op : BuiltinOps().All()) {
    SCOPED_TRACE(op->name);
    if (op->traits.forwards || op->traits.reshapes) {
      std::vector<Tensor> inputs = {x, Tensor::Vector<int32_t>({-1})};
      inputs.resize(op->inputs.size());
      Attributes attrs;
      attrs.Set("shape", AttrValue::Shape(PartialShape()));
      EXPECT_EQ(BytesOf(ResultOf(op->name, inputs, attrs).value()), BytesOf(x));
    }
    if (op->traits.shape_only) {
      EXPECT_EQ(BytesOf(ResultOf(op->name, {x}).value()),
                BytesOf(ResultOf(op->name, {other}).value()));
    }
    if (op->traits.activation) {
      Attributes attrs;
      attrs.Set("activation", AttrValue::String(op->name));
      const Tensor one =
          Tensor::Scalar(1.0F).Reinterpreted(DType::kFloat, {1, 1});
      const Tensor fused = ResultOf("_FusedMatMul",
                                    {x.Reinterpreted(DType::kFloat, {3, 1}),
                                     one, Tensor::Vector<float>({})},
                                    attrs)
                               .value();
      const Tensor alone = ResultOf(op->name, {x}).value();
      for (int i = 0; i < x.size(); ++i)
        EXPECT_NEAR(fused.data<float>()[i], alone.data<float>()[i], 1e-5);
    }
  }
}

TEST(OpTraits, ACustomOpMayDeclareOnlyWhatKeepsItsKernelInUse) {
  const std::string scale = "Scale(x: T) -> (y: T) [T: type] ";
  const OpSchema declared =
      OpSchema::Parse(scale + "elementwise stateful").value();
  EXPECT_TRUE(declared.traits.is_elementwise() && declared.is_stateful);
  EXPECT_TRUE(OpSchema::Parse("Draw() -> (y: float32) [seed2: int] stateful")
                  .value()
                  .traits.random);
  for (const char* trait :
       {"forwards", "elementwise=add", "role=const", "statefull"}) {
    EXPECT_TRUE(FailsWith(OpSchema::Parse(scale + trait).status(),
                          absl::StatusCode::kInvalidArgument,
                          "one of stateful, elementwise"));
  }
  EXPECT_TRUE(
      FailsWith(OpSchema::Parse(
                    "Pair(x: float32) -> (a: float32, b: float32) elementwise")
                    .status(),
                absl::StatusCode::kInvalidArgument, "one output"));
  for (const char* trait :
       {"role", "role=-", "random=yes", "reduces=everything"})
    EXPECT_FALSE(OpSchema::ParseBuiltin(scale + trait).ok()) << trait;
}

TEST(Pattern, MatchesOpsAndTheSourcesOfTheirFirstInputs) {
  const Graph graph =
      ParseGraph("x = Placeholder() dtype=float32; a = Neg(x); b = Mul(a, x)");
  const Node& root = *graph.Find("b");
  for (const char* pattern :
       {"Mul(Neg)", "Mul(_, Placeholder)", "Mul(Neg(Placeholder), _)"})
    EXPECT_TRUE(Matches(root, pattern)) << pattern;
  for (const char* pattern : {"Mu(Neg)", "Mul(_, Neg)", "Mul(Neg(Neg))",
                              "Mul(_, _, _)", "Mul(_, Placeholder(_))"})
    EXPECT_FALSE(Matches(root, pattern)) << pattern;
}

}  // namespace
}  // namespace troupe
