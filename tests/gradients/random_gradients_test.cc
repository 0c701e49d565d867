// Compares the first and second derivatives of random graphs with finite
// differences.

#include <cmath>
#include <random>

#include "tests/gradients/sketch.h"

namespace troupe {
namespace {

constexpr int kSide = 3;

// Every tensor that it passes around is a square of that side, whose elements
// stay small and depend smoothly on the inputs, but for ties.
class RandomSketch : public Sketch {
 public:
  explicit RandomSketch(int seed) : random_(seed) {}

  Output Expression(Tensors known, int depth) {
    for (int steps = 2 + Below(4); steps > 0; --steps) {
      const Output x = known.back();
      const Output y = known[Below(std::ssize(known))];
      const int kind = Below(depth > 0 ? 6 : 4);
      const Output next = kind == 0 ? Op("AddV2", {Unary(x), y})
                          : kind == 1
                              ? Binary(x, Below(2) == 0 ? y : Reduced(y))
                          : kind == 2 ? Op("Mul", {Moved(x, y), y})
                          : kind == 3 ? Op("Tanh", {Product(x, y)})
                                      : Nested({x, y}, depth - 1);
      known.push_back(Op("Sin", {next}));
    }
    return known.back();
  }

  Tensor Square() {
    std::vector<double> values(size_t{kSide} * kSide);
    for (double& value : values) value = Below(2001) / 1000.0 - 1.0005;
    return Tensor::FromValues({kSide, kSide}, values).value();
  }

 private:
  int Below(int64_t limit) { return static_cast<int>(random_() % limit); }
  const char* OneOf(const std::vector<const char*>& ops) {
    return ops[Below(std::ssize(ops))];
  }
  Output Axis() { return build.Int(Below(4) - 2); }
  Output Positive(Output x) {
    return Op("AddV2", {Op("Square", {x}), Number(1)});
  }
  Output Places() {
    return Ints({1.0 * Below(kSide), 1.0 * Below(kSide), 1.0 * Below(kSide)});
  }

  Output Unary(Output x) {
    if (Below(3) == 0)
      return Op(OneOf({"Log", "Sqrt", "Rsqrt", "Reciprocal", "Log1p"}),
                {Positive(x)});
    return Op(OneOf({"Neg", "Sin", "Cos", "Tanh", "Sigmoid", "Erf", "Atan",
                     "Asinh", "Softplus", "Softmax", "LogSoftmax", "Identity"}),
              {x});
  }

  Output Binary(Output x, Output y) {
    switch (Below(4)) {
      case 0:
        return Op(OneOf({"RealDiv", "DivNoNan", "Atan2"}), {x, Positive(y)});
      case 1:
        return Op("Pow", {Positive(Op("Sin", {x})), Op("Cos", {y})});
      default:
        return Op(OneOf({"Sub", "Mul", "SquaredDifference", "AddV2"}),
                  {y, Op("Sin", {x})});
    }
  }

  Output Reduced(Output x) {
    const Attributes attrs =
        OneAttribute("keep_dims", AttrValue::Bool(Below(2) == 0));
    const Output axis = Axis();
    return Op(OneOf({"Sum", "Mean", "Prod", "EuclideanNorm"}),
              {Positive(Op("Sin", {x})), axis}, attrs);
  }

  Output Moved(Output x, Output y) {
    const Output places = Places();
    const Output axis = Axis();
    const Output sides = Ints({kSide, kSide});
    switch (Below(8)) {
      case 0:
        return Op("Transpose", {x, Ints({1, 0})});
      case 1:
        return Op("GatherV2", {x, places, axis});
      case 2:
        return Op("UnsortedSegmentSum", {x, places, build.Int(kSide)});
      case 3:
        return Op("Cumsum", {x, axis},
                  OneAttribute("reverse", AttrValue::Bool(Below(2) == 0)));
      case 4:
        return Op("Slice", {Op("ConcatV2", {x, y, build.Int(1)}),
                            Ints({0, 1.0 * Below(4)}), sides});
      case 5:
        return Op("Slice",
                  {Op("Tile", {x, Ints({2, 2})}), Ints({1, 2}), sides});
      case 6:
        return Op("Mean", {Op("Pack", {x, y}), build.Int(0)});
      default:
        return Op("Roll", {x, build.Int(1), axis});
    }
  }

  Output Product(Output x, Output y) {
    if (Below(3) == 0) {
      return Op("Einsum", {x, y},
                OneAttribute("equation", AttrValue::String(OneOf(
                                             {"ab,bc->ca", "ab,cb->ac",
                                              "aa,bc->ab", "...a,ab->...b"}))));
    }
    Attributes attrs =
        OneAttribute("transpose_a", AttrValue::Bool(Below(2) == 0));
    attrs.Set("transpose_b", AttrValue::Bool(Below(2) == 0));
    return Op("MatMul", {x, y}, attrs);
  }

  Output Nested(const Tensors& args, int depth) {
    const Body body = [&](const Tensors& inner, std::vector<Node*>&) {
      return Tensors{Expression({inner.rbegin(), inner.rend()}, depth)};
    };
    switch (Below(3)) {
      case 0:
        return Call(args, body);
      case 1:
        return If(Op("Less", {build.Int(Below(2)), build.Int(1)}), args, body,
                  body);
      default:
        return Repeat(Below(4), args, body);
    }
  }

  std::mt19937 random_;
};

double Dot(const Tensor& a, const Tensor& b) {
  double sum = 0;
  for (int i = 0; i < a.size(); ++i)
    sum += a.data<double>()[i] * b.data<double>()[i];
  return sum;
}

// The change of the weighted `y` along a random direction of each x must be
// what the gradients say.
void ExpectSlopes(Session& session, const NamedTensors& feeds,
                  const std::string& y, const Tensor& weights,
                  const Gradients& gradients, RandomSketch& sketch) {
  constexpr double kStep = 1e-6;
  std::vector<Tensor> results;
  for (int x = 0; x < 2; ++x) {
    const Tensor direction = sketch.Square();
    double numeric = 0;
    for (const double step : {kStep, -kStep}) {
      NamedTensors moved = feeds;
      Tensor& value = moved[x].second = feeds[x].second.Clone().value();
      for (int i = 0; i < value.size(); ++i)
        value.data<double>()[i] += step * direction.data<double>()[i];
      ASSERT_OK(session.Run(moved, {y}, {}, &results));
      numeric += Dot(results[0], weights) / (2 * step);
    }
    double exact = 0;
    if (const auto found = gradients.of.find(feeds[x].first);
        found != gradients.of.end()) {
      ASSERT_OK(session.Run(feeds, {found->second}, {}, &results));
      ASSERT_EQ(results[0].shape(), direction.shape());
      exact = Dot(results[0], direction);
    }
    EXPECT_NEAR(exact, numeric, 1e-6 * (1 + std::abs(numeric)))
        << y << " by " << feeds[x].first;
  }
}

TEST(RandomGradients, AgreeWithFiniteDifferences) {
  const char* wanted = std::getenv("TROUPE_RANDOM_GRAPHS");
  SessionOptions options;
  ASSERT_OK_AND_ASSIGN(options.on, Cluster::Connect({.cluster = "local://1"}));
  for (int seed = 0; seed < (wanted != nullptr ? std::stoi(wanted) : 24);
       ++seed) {
    SCOPED_TRACE(seed);
    RandomSketch sketch(seed);
    sketch.Named("y", sketch.Expression(
                          {sketch.Input("x0"), sketch.Input("x1")}, seed % 3));
    sketch.Input("seed");
    sketch.Input("weight");
    const NamedTensors feeds = {{"x0", sketch.Square()},
                                {"x1", sketch.Square()},
                                {"seed", sketch.Square()},
                                {"weight", sketch.Square()}};
    Differentiated graph(sketch.Finish(),
                         seed % 2 == 0 ? Route::kGraph : Route::kSession,
                         options);
    ASSERT_OK_AND_ASSIGN(const Gradients first,
                         graph.Add({{"y"}, {"x0", "x1"}, {"seed"}}));
    ExpectSlopes(graph.session(), feeds, "y", feeds[2].second, first, sketch);
    if (first.of.empty()) continue;
    const std::string slope = first.of.rbegin()->second;
    ASSERT_OK_AND_ASSIGN(const Gradients second,
                         graph.Add({{slope}, {"x0", "x1"}, {"weight"}}));
    ExpectSlopes(graph.session(), feeds, slope, feeds[3].second, second,
                 sketch);
  }
}

}  // namespace
}  // namespace troupe
