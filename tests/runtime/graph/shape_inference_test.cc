#include "runtime/graph/shapes/shape_inference.h"

#include <random>

#include "runtime/graph/codec/import.h"
#include "runtime/graph/shapes/shape_rules.h"
#include "runtime/io/model/model.h"
#include "runtime/io/proto_file.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

class ShapeInferenceTest : public testing::Test {
 protected:
  Output Add(const std::string& op, std::vector<Output> inputs,
             const std::vector<Attributes::Entry>& attrs = {}) {
    NodeSpec spec{graph_.UniqueName(op), op, std::move(inputs)};
    for (const auto& [name, value] : attrs) spec.attrs.Set(name, value);
    return {graph_.AddNode(std::move(spec)).value(), 0};
  }
  Output Source(const std::string& op, const Shape& dims) {
    return Add(op, {},
               {{"dtype", AttrValue::Type(DType::kFloat)},
                {"shape", AttrValue::Shape(PartialShape(dims))}});
  }
  Output Given(const Shape& dims) { return Source("Placeholder", dims); }
  Output Const(const Tensor& value) {
    return Add("Const", {},
               {{"dtype", AttrValue::Type(value.dtype())},
                {"value", AttrValue::OfTensor(value)}});
  }
  Output Ints(const std::vector<int32_t>& values) {
    return Const(Tensor::Vector(values));
  }

  // Defines a function of one float, x, from its nodes and its result.
  AttrValue Define(const std::string& name, const std::string& nodes,
                   const std::string& result) {
    pb::FunctionDef definition;
    EXPECT_OK(ParseTextProto(
        absl::StrCat("signature { name: '", name,
                     "' input_arg { name: 'x' type: DT_FLOAT } output_arg { "
                     "name: 'y' type: DT_FLOAT } }",
                     nodes, "ret { key: 'y' value: '", result, "' }"),
        name, definition));
    EXPECT_OK(graph_.functions().Add(definition));
    return AttrValue::Function({name});
  }
  // A function that joins x to itself along the first axis.
  AttrValue DefineDoubling() {
    return Define("doubling", R"(
        node_def { name: 'axis' op: 'Const' attr { key: 'dtype' value { type: DT_INT32 } }
                   attr { key: 'value' value { tensor { dtype: DT_INT32 int_val: 0 } } } }
        node_def { name: 'both' op: 'ConcatV2' input: ['x', 'x', 'axis:output:0']
                   attr { key: 'T' value { type: DT_FLOAT } } attr { key: 'N' value { i: 2 } } })",
                  "both:output:0");
  }

  std::string ShapeOf(Output output, ShapeOptions options = {}) {
    ShapeInference shapes(graph_, options);
    EXPECT_OK(shapes.Update());
    return shapes.ShapeOf(output).ToString();
  }

  Graph graph_;
};

TEST_F(ShapeInferenceTest, FindsTheShapesThatTensorFlowRecorded) {
  for (const std::string name : {"ops.pb", "keras.pb"}) {
    ASSERT_OK_AND_ASSIGN(const Model model,
                         ReadModel("tests/fixtures/io/shapes/" + name));
    Graph graph;
    ASSERT_OK(ExtendGraph(model.meta_graph.graph_def(), graph));
    ShapeInference shapes(graph);
    ASSERT_OK(shapes.Update());
    for (const auto& node : graph.nodes()) {
      int index = 0;
      for (const PartialShape& recorded : node->attrs.Shapes("_output_shapes"))
        EXPECT_EQ(shapes.ShapeOf({node.get(), index++}).ToString(),
                  recorded.ToString())
            << node->Describe();
    }
  }
}

TEST_F(ShapeInferenceTest, FoldsShapeArithmetic) {
  const Output shape = Add("Shape", {Given({-1, 6, 4})});
  const Output tail =
      Add("StridedSlice", {shape, Ints({1}), Ints({3}), Ints({1})});
  const Output size = Add("Cast", {Add("Prod", {tail, Ints({0})})},
                          {{"DstT", AttrValue::Type(DType::kInt64)}});
  const Output reversed =
      Add("GatherV2", {shape, Ints({2, 1}), Const(Tensor::Scalar(0))});
  const Output overflow = Add("Mul", {tail, Ints({1 << 30})});
  ShapeInference shapes(graph_);
  ASSERT_OK(shapes.Update());
  EXPECT_EQ(shapes.ConstantValue(size).value().scalar<int64_t>(), 24);
  EXPECT_EQ(shapes.ConstantValue(reversed).value().data<int32_t>()[1], 6);
  EXPECT_FALSE(shapes.ConstantValue(shape));
  EXPECT_FALSE(shapes.ConstantValue(overflow));
}

TEST_F(ShapeInferenceTest, FollowsAGrowingGraphPastAContradiction) {
  ShapeInference shapes(graph_);
  const Output x = Given({-1, 3});
  ASSERT_OK(shapes.Update());
  EXPECT_TRUE(FailsWith(shapes.Refine(x, PartialShape({2, 4})),
                        absl::StatusCode::kInvalidArgument, "Placeholder"));
  ASSERT_OK(shapes.Refine(x, PartialShape({2, -1})));
  const Output wrong = Add("MatMul", {x, x});
  const Output right = Add("Relu", {x});
  EXPECT_TRUE(
      FailsWith(shapes.Update(), absl::StatusCode::kInvalidArgument, "MatMul"));
  EXPECT_FALSE(shapes.ShapeOf(wrong).has_rank());
  EXPECT_EQ(shapes.ShapeOf(right).ToString(), "[2,3]");
}

TEST_F(ShapeInferenceTest, BelievesHintsOnlyWhenTold) {
  AttrValue hint = AttrValue::Shape(PartialShape({2}));
  hint.is_list = true;
  const Output hinted = Add("Relu", {Given({-1})}, {{"_output_shapes", hint}});
  const Output read =
      Add("ReadVariableOp", {Add("Identity", {Source("VarHandleOp", {2})})},
          {{"dtype", AttrValue::Type(DType::kFloat)}});
  const Output reference = Add("Identity", {Source("VariableV2", {2})});
  for (const Output output : {hinted, read, reference}) {
    EXPECT_NE(ShapeOf(output), "[2]");
    EXPECT_EQ(ShapeOf(output, {.trust_hints = true}), "[2]");
  }
}

TEST_F(ShapeInferenceTest, AMergeKnowsWhatItsInputsShareUnlessItClosesALoop) {
  const Output merge = Add("Merge", {Given({2, 3}), Given({4, 3})});
  EXPECT_EQ(ShapeOf(merge), "[?,3]");
  merge.node->inputs[1] = Add("NextIteration", {merge});
  EXPECT_EQ(ShapeOf(merge), "[...]");
}

TEST_F(ShapeInferenceTest, FollowsCallsBranchesAndLoops) {
  const AttrValue doubling = DefineDoubling();
  const AttrValue same = Define("same", "", "x");
  const AttrValue floats = AttrValue::Types({DType::kFloat});
  const Output x = Given({2, 3});
  EXPECT_EQ(ShapeOf(Add("doubling", {x})), "[4,3]");
  EXPECT_EQ(
      ShapeOf(Add("PartitionedCall", {x}, {{"f", doubling}, {"Tout", floats}})),
      "[4,3]");
  EXPECT_EQ(ShapeOf(Add("If", {x, x},
                        {{"then_branch", doubling},
                         {"else_branch", same},
                         {"Tout", floats}})),
            "[?,3]");
  EXPECT_EQ(ShapeOf(Add("While", {x}, {{"cond", same}, {"body", same}})),
            "[2,3]");
  EXPECT_EQ(ShapeOf(Add("While", {x}, {{"cond", same}, {"body", doubling}})),
            "[?,3]");
}

TEST_F(ShapeInferenceTest, GivesUpOnEndlessRecursion) {
  Define("endless", "node_def { name: 'again' op: 'endless' input: 'x' }",
         "again:y:0");
  EXPECT_EQ(ShapeOf(Add("endless", {Given({2})})), "[...]");
}

// Meant above all for the sanitizers.
TEST_F(ShapeInferenceTest, RandomInputsGiveWellFormedFacts) {
  std::mt19937 random(1);
  const auto number = [&] {
    constexpr int64_t kNumbers[] = {
        -2, -1, -1, 0, 0, 1, 1, 1, 2, 2, 3, 4, INT64_MAX, INT64_MIN, 1L << 32};
    return kNumbers[random() % std::size(kNumbers)];
  };
  const auto numbers = [&](size_t count) {
    std::vector<int64_t> values(count);
    std::ranges::generate(values, number);
    return values;
  };
  std::vector<Output> sources = {
      Add("Placeholder", {}, {{"dtype", AttrValue::Type(DType::kFloat)}})};
  for (int i = 0; i < 100; ++i) {
    Shape dims;
    for (const int64_t dim : numbers(i % 6))
      dims.push_back(std::max<int64_t>(dim, -1));
    sources.insert(sources.end(), {Given(dims), Const(Tensor::Scalar(number())),
                                   Const(Tensor::Vector(numbers(i % 5)))});
  }
  ShapeInference shapes(graph_);
  ASSERT_OK(shapes.Update());
  for (const OpSchema* schema : graph_.ops().All()) {
    const std::string& op = schema->name;
    for (int round = 0; FindShapeRule(*schema) != nullptr && round < 200;
         ++round) {
      Node node{.id = graph_.size(), .op = op, .schema = schema};
      for (const AttrSchema& attr : schema->attrs) {
        if (attr.kind == AttrKind::kInt)
          node.attrs.Set(attr.name, attr.is_list
                                        ? AttrValue::Ints(numbers(random() % 9))
                                        : AttrValue::Int(number()));
      }
      for (size_t i = 0; i < schema->inputs.size(); ++i)
        node.inputs.push_back(sources[random() % sources.size()]);
      node.output_types.resize(schema->outputs.size() + random() % 2 + 1,
                               {DType::kInt64});
      shapes.Infer(node).IgnoreError();
      const TensorFacts& facts = shapes.FactsOf({&node, 0});
      for (const int64_t dim : facts.shape.dims()) ASSERT_GE(dim, -1) << op;
      ASSERT_TRUE(facts.elements.empty() || facts.shape.IsFullyKnown()) << op;
    }
  }
}

}  // namespace
}  // namespace troupe
