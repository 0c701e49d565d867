// What gradients do besides being right: they repeat no effect, and refuse by
// name.

#include "runtime/graph/codec/custom_gradient.h"
#include "tests/gradients/sketch.h"
#include "tests/support/graph_text.h"

namespace troupe {
namespace {

using absl::StatusCode;

class GradientsByRoute : public testing::TestWithParam<Route> {};

// y = x0 * x1 * (some random numbers), where each draw adds 1 to a variable.
pb::GraphDef DrawingGraph(int form, const char* device_of_draws) {
  Sketch sketch;
  Attributes scalar = Sketch::Typed("dtype");
  scalar.Set("shape", AttrValue::Shape(PartialShape(Shape())));
  const Output count = sketch.build.Add({"count", "VarHandleOp", {}, scalar});
  sketch.build.Add({"clear", "AssignVariableOp", {count, sketch.Number(0)}});
  sketch.build.Add(
      {"draws", "ReadVariableOp", {count}, Sketch::Typed("dtype")});
  const Sketch::Body draw = [&](const Sketch::Tensors& args,
                                std::vector<Node*>& effects) {
    effects.push_back(
        sketch.Op("AssignAddVariableOp", {args[1], sketch.Number(1)}).node);
    const Output drawn = sketch.build.Add({"",
                                           "RandomUniform",
                                           {sketch.Ints({})},
                                           Sketch::Typed("dtype"),
                                           device_of_draws});
    return Sketch::Tensors{sketch.Op("Mul", {args[0], drawn})};
  };
  const Sketch::Body loop = [&](const Sketch::Tensors& args,
                                std::vector<Node*>& effects) {
    const Output result = sketch.Repeat(3, args, draw);
    effects.push_back(result.node);
    return Sketch::Tensors{result};
  };
  const Sketch::Tensors args = {
      sketch.Op("Mul", {sketch.Input("x0"), sketch.Input("x1")}), count};
  const Output yes =
      sketch.Op("Less", {sketch.build.Int(0), sketch.build.Int(1)});
  const Output result = form == 0   ? sketch.Call(args, draw)
                        : form == 1 ? sketch.If(yes, args, draw, loop)
                        : form == 2 ? sketch.Repeat(3, args, draw)
                                    : sketch.Call(args, loop);
  sketch.build.Add({.name = "y",
                    .op = "Identity",
                    .inputs = {result},
                    .control_inputs = {result.node}});
  return sketch.Finish();
}

TEST_P(GradientsByRoute, DrawAndCountOnceHoweverManyAreAdded) {
  for (int form = 0; form < 8; ++form) {
    SCOPED_TRACE(form);
    Differentiated graph(DrawingGraph(form % 4, form < 4 ? "" : "/task:1"),
                         GetParam(), {.cluster = "local://2"});
    const NamedTensors feeds = {{"x0", Tensor::Scalar(2.0)},
                                {"x1", Tensor::Scalar(3.0)}};
    Session& session = graph.session();
    std::vector<Tensor> results;
    ASSERT_OK(session.Run({}, {}, {"clear"}, nullptr));
    ASSERT_OK(session.Run(feeds, {"y"}, {}, &results));
    ASSERT_OK_AND_ASSIGN(const Gradients first, graph.Add({{"y"}, {"x0"}}));
    ASSERT_OK_AND_ASSIGN(const Gradients other, graph.Add({{"y"}, {"x1"}}));
    ASSERT_OK_AND_ASSIGN(const Gradients mixed,
                         graph.Add({{first.of.at("x0")}, {"x1"}}));
    ASSERT_OK(session.Run(
        feeds, {"y", first.of.at("x0"), other.of.at("x1"), mixed.of.at("x1")},
        {}, &results));
    const double y = results[0].scalar<double>();
    EXPECT_DOUBLE_EQ(results[1].scalar<double>(), y / 2);
    EXPECT_DOUBLE_EQ(results[2].scalar<double>(), y / 3);
    EXPECT_DOUBLE_EQ(results[3].scalar<double>(), y / 6);
    ASSERT_OK(session.Run({}, {"draws"}, {}, &results));
    EXPECT_EQ(results[0].scalar<double>(), form % 4 < 2 ? 2 : 6);
  }
}

TEST_P(GradientsByRoute, RefuseByNameAndLeaveTheGraphAsItWas) {
  Sketch sketch;
  const Output x = sketch.Input("x");
  const Sketch::Body sine = [&](const Sketch::Tensors& args,
                                std::vector<Node*>&) {
    return Sketch::Tensors{sketch.Op("Sin", args)};
  };
  const Sketch::Body next = [&](const Sketch::Tensors& args,
                                std::vector<Node*>&) {
    return Sketch::Tensors{sketch.Op("NextAfter", {args[0], args[0]})};
  };
  sketch.Named("in_loop",
               sketch.Repeat(2, {sketch.Repeat(2, {x}, next)}, sine));
  sketch.Named("prevented", sketch.Op("PreventGradient", {x}));
  sketch.Named("by_order", sketch.Op("Polygamma", {x, sketch.Number(1)}));
  sketch.Named("custom", sketch.Op("IdentityN", {sketch.Op("Round", {x}), x}));
  sketch.graph.Find("custom")->inputs[0].node->attrs.Set(
      kCustomGradientAttr, AttrValue::String("CustomGradient-7"));
  const Output call =
      sketch.Call({x}, [&](const Sketch::Tensors& args, std::vector<Node*>&) {
        return Sketch::Tensors{sketch.Op("Round", args)};
      });
  sketch.Named("paired", call);
  pb::GraphDef def = sketch.Finish();
  // A GradientDef, whose two fields are strings as these two are.
  pb::NodeDef pair;
  pair.set_name(call.node->attrs.Find("f")->functions[0].name);
  pair.set_op("OwnSlope");
  def.mutable_library()->add_gradient()->ParseFromString(
      pair.SerializeAsString());
  Differentiated graph(def, GetParam());
  const int size = graph.graph().size();
  const size_t functions = graph.graph().functions().all().size();
  for (const auto& [y, word] :
       {std::pair("in_loop", "NextAfter"),
        std::pair("prevented", "PreventGradient"),
        std::pair("by_order", "input 0 of the op Polygamma"),
        std::pair("custom", "CustomGradient-7"),
        std::pair("paired", "OwnSlope")}) {
    EXPECT_TRUE(FailsWith(graph.Add({{y}, {"x"}}).status(),
                          StatusCode::kUnimplemented, word))
        << y;
  }
  EXPECT_EQ(graph.graph().size(), size);
  EXPECT_EQ(graph.graph().functions().all().size(), functions);
  ASSERT_OK_AND_ASSIGN(const Gradients own, graph.Add({{"x"}, {"x"}}));
  EXPECT_EQ(own.of.at("x"), "gradients/x:0");
}

TEST_P(GradientsByRoute, AreNotTakenByWhatLiesWithinALoop) {
  Differentiated graph(ExportGraphDef(ParseGraph(R"(
      x = Placeholder() dtype=float32
      enter = Enter(x) frame_name=loop
      merge = Merge(enter, next)
      limit = Const(^merge) value=9.0
      less = Less(merge, limit)
      again = LoopCond(less)
      fork = Switch(merge, again)
      square = Square(fork:1)
      next = NextIteration(square)
      y = Exit(fork))")),
                       GetParam());
  EXPECT_TRUE(FailsWith(graph.Add({{"y"}, {"square"}}).status(),
                        StatusCode::kInvalidArgument, "within a loop"));
  EXPECT_TRUE(FailsWith(graph.Add({{"square"}, {"x"}}).status(),
                        StatusCode::kInvalidArgument, "within a loop"));
  ASSERT_OK_AND_ASSIGN(const Gradients gradients, graph.Add({{"y"}, {"x"}}));
  std::vector<Tensor> results;
  ASSERT_OK(graph.session().Run({{"x", Tensor::Scalar(2.0F)}},
                                {"y", gradients.of.at("x")}, {}, &results));
  EXPECT_EQ(results[0].scalar<float>(), 16);
  EXPECT_EQ(results[1].scalar<float>(), 32);
}

TEST_P(GradientsByRoute, CountAResultThatAnotherIsComputedFrom) {
  Sketch sketch;
  const Output square = sketch.Op("Square", {sketch.Input("x")});
  sketch.Named("y1", sketch.Op("Square", {sketch.Named("y0", square)}));
  Differentiated graph(sketch.Finish(), GetParam());
  ASSERT_OK_AND_ASSIGN(const Gradients sum, graph.Add({{"y0", "y1"}, {"x"}}));
  std::vector<Tensor> results;
  ASSERT_OK(graph.session().Run({{"x", Tensor::Scalar(3.0)}}, {sum.of.at("x")},
                                {}, &results));
  EXPECT_EQ(results[0].scalar<double>(), 2 * 3 + 4 * 27);
}

INSTANTIATE_TEST_SUITE_P(Both, GradientsByRoute,
                         testing::Values(Route::kSession, Route::kGraph));

TEST(SessionGradients, AreNotLostAtACustomGradientThatASplitHasOpened) {
  Sketch sketch;
  const Output x = sketch.Input("x");
  sketch.Named("y", sketch.Op("IdentityN", {sketch.Op("Round", {x}), x},
                              OneAttribute(kCustomGradientAttr,
                                           AttrValue::String("Straight"))));
  Differentiated graph(sketch.Finish(), Route::kSession,
                       {.cluster = "local://2", .split = 2});
  EXPECT_TRUE(FailsWith(graph.Add({{"y"}, {"x"}}).status(),
                        StatusCode::kUnimplemented, "Straight"));
}

TEST(SessionGradients, AreByEachVariableThatCountsAndHaveSeedsToFeed) {
  ASSERT_OK_AND_ASSIGN(const auto session, Session::Create(GraphBytes(R"(
      w = VariableV2() dtype=float32 shape=[]
      unused = VariableV2() dtype=float32 shape=[]
      three = Const() value=3.0
      init = Assign(w, three)
      y = Square(w))")));
  ASSERT_OK_AND_ASSIGN(const Gradients gradients,
                       session->AddGradients({.y = {"y"}, .prefix = "slope"}));
  EXPECT_EQ(gradients.of,
            (std::map<std::string, std::string>{{"w", "slope/w:0"}}));
  std::vector<Tensor> results;
  ASSERT_OK(session->Run({}, {}, {"init"}, nullptr));
  ASSERT_OK(session->Run({{gradients.seeds.at(0), Tensor::Scalar(10.0F)}},
                         {"slope/w"}, {}, &results));
  EXPECT_EQ(results[0].scalar<float>(), 60);
  EXPECT_TRUE(
      FailsWith(session->AddGradients({.y = {"y"}, .prefix = "slope"}).status(),
                StatusCode::kInvalidArgument, "is taken"));
  EXPECT_TRUE(FailsWith(session->AddGradients({.y = {"z"}}).status(),
                        StatusCode::kNotFound, "'z"));
  EXPECT_TRUE(FailsWith(
      session->AddGradients({.y = {"y"}, .seeds = {"y", "y"}}).status(),
      StatusCode::kInvalidArgument, "2 seeds"));
}

}  // namespace
}  // namespace troupe
