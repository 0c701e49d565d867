// Ops that reduce, scan or order a tensor along its axes.
#include <algorithm>

#include "runtime/kernels/common/arguments.h"
#include "runtime/stablehlo/rule.h"

namespace troupe::hlo {
namespace {

absl::Status Reduction(OpContext& op) {
  Value x = op.In(0);
  TROUPE_REQUIRE(op.In(1).rank() <= 1);
  TROUPE_ASSIGN_OR_RETURN(Shape axes, op.Ints(1));
  Shape kept = x.shape();
  double count = 1;
  for (int64_t& axis : axes) {
    TROUPE_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis, x.rank()));
    count *= static_cast<double>(std::exchange(kept[axis], 1));
  }
  std::ranges::sort(axes);
  const Arithmetic by = op.node().traits().reduces;
  if (by == Arithmetic::kMean) {
    TROUPE_REQUIRE(IsFloating(x.dtype()));
    x = Sum(x, axes) / count;
  } else if (by == Arithmetic::kOther) {
    x = Sqrt(Sum(x * x, axes));
  } else {
    x = Reduce(by, x, axes);
  }
  return op.Give(op.attrs().Bool("keep_dims") ? Reshape(x, kept) : x);
}

// The first place of the extreme. Where a NaN stands in the order is the host's
// to say.
absl::Status PlaceOfExtreme(OpContext& op, Arithmetic by) {
  const Value x = op.In(0).dtype() == DType::kBool
                      ? Convert(op.In(0), DType::kInt32)
                      : op.In(0);
  TROUPE_ASSIGN_OR_RETURN(const int axis, op.Axis(1, x.rank()));
  TROUPE_REQUIRE(x.dim(axis) > 0 && IsInteger(op.output_type()) &&
                 ElementSize(op.output_type()) >= 4 &&
                 x.dim(axis) < int64_t{1} << 31);
  Shape kept = x.shape();
  kept[axis] = 1;
  const Value extreme = Reduce(by, x, {axis});
  if (IsFloating(x.dtype())) op.Check(Equal(extreme, extreme));
  const Value places = Iota(op.builder(), {DType::kInt32, x.shape()}, axis);
  const Value candidates =
      Select(Equal(x, Reshape(extreme, kept)), places,
             op.builder().Integer(DType::kInt32, x.dim(axis)));
  return op.Give(Convert(Reduce(Arithmetic::kMinimum, candidates, {axis}),
                         op.output_type()));
}

absl::Status Scan(OpContext& op, Arithmetic by) {
  const Value x = op.In(0);
  TROUPE_ASSIGN_OR_RETURN(const int axis, op.Axis(1, x.rank()));
  const int64_t length = x.dim(axis);
  const Shape ones(x.rank(), 1);
  const Shape zeros(x.rank(), 0);
  WindowShape window = {ones, ones, zeros, zeros};
  window.sizes[axis] = length;
  const bool reverse = op.attrs().Bool("reverse");
  (reverse ? window.after : window.before)[axis] = length - 1;
  const Value scanned = ReduceWindows(by, x, window);
  if (!op.attrs().Bool("exclusive")) return op.Give(scanned);
  (reverse ? window.after : window.before)[axis] = 1;
  const int64_t first = reverse ? 1 : 0;
  return op.Give(Pad(SliceAlong(scanned, axis, first, first + length - 1),
                     Identity(op.builder(), by, x.dtype()), window.before,
                     window.after));
}

absl::Status TopK(OpContext& op) {
  Value x = op.In(0);
  int64_t count = op.attrs().Int("k");
  if (op.num_inputs() > 1) {
    TROUPE_ASSIGN_OR_RETURN(count, op.Int(1));
  }
  // Unsorted results are in an order of the host's own.
  TROUPE_REQUIRE(x.rank() > 0 && x.size() > 0 && count > 0 &&
                 count <= x.shape().back() && op.attrs().Bool("sorted") &&
                 x.dtype() != DType::kBool);
  if (IsFloating(x.dtype())) {
    op.Check(Equal(x, x));
    x = Select(IsZero(x), Number(x, 0), x);  // XLA puts -0 below 0.
  }
  Shape shape = x.shape();
  shape.back() = count;
  const std::vector<Value> top = op.builder().EmitMany(
      "chlo.top_k", {x}, {{x.dtype(), shape}, {DType::kInt32, shape}},
      absl::StrCat("k = ", count, " : i64"));
  return op.GiveValues({top[0], Convert(top[1], op.output_type(1))});
}

// A target that is out of range, or whose row is not finite, is not in the top.
absl::Status InTopK(OpContext& op) {
  const Value scores = op.In(0);
  TROUPE_REQUIRE(scores.rank() == 2 &&
                 op.In(1).shape() == Shape{scores.dim(0)});
  const Value count =
      op.num_inputs() > 2
          ? op.Indices(2)
          : op.builder().Integer(DType::kInt64, op.attrs().Int("k"));
  TROUPE_REQUIRE(count.rank() == 0);
  const Shape column = {scores.dim(0), 1};
  const Value is_target =
      Equal(Iota(op.builder(), {DType::kInt64, scores.shape()}, 1),
            Reshape(op.Indices(1), column));
  const Value own = Sum(Select(is_target, scores, Number(scores, 0)), {1});
  const Value better =
      Sum(Convert(scores > Reshape(own, column), DType::kInt64), {1});
  return op.Give(Reduce(Arithmetic::kOr, is_target, {1}) &
                 Reduce(Arithmetic::kAnd, IsFinite(scores), {1}) &
                 (better < count));
}

absl::Status BiasAddGrad(OpContext& op) {
  const Value gradient = op.In(0);
  TROUPE_REQUIRE(gradient.rank() >= 2);
  Shape axes = Axes(0, gradient.rank());
  axes.erase(op.attrs().String("data_format") == "NCHW" ? axes.begin() + 1
                                                        : axes.end() - 1);
  return op.Give(Sum(gradient, axes));
}

}  // namespace

void AddReductionRules(Rules& rules) {
  rules.Add("All Any EuclideanNorm Max Mean Min Prod Sum", {Reduction, true});
  const auto add = [&](const char* op, auto rule, Arithmetic by) {
    rules.Add(op,
              {[=](OpContext& context) { return rule(context, by); }, true});
  };
  add("ArgMax", PlaceOfExtreme, Arithmetic::kMaximum);
  add("ArgMin", PlaceOfExtreme, Arithmetic::kMinimum);
  add("Cumsum", Scan, Arithmetic::kAdd);
  add("Cumprod", Scan, Arithmetic::kMultiply);
  rules.Add("TopK TopKV2", {TopK, true});
  rules.Add("InTopK InTopKV2", {InTopK});
  rules.Add("BiasAddGrad", {BiasAddGrad, true});
  rules.Add("L2Loss", {[](OpContext& op) {
                         const Value x = op.In(0);
                         TROUPE_REQUIRE(IsFloating(x.dtype()));
                         return op.Give(Sum(x * x, Axes(0, x.rank())) / 2);
                       },
                       true});
}

}  // namespace troupe::hlo
