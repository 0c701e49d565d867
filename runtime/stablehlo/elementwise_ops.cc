#include <numeric>

#include "absl/strings/match.h"
#include "runtime/kernels/common/broadcast.h"
#include "runtime/stablehlo/ops.h"

namespace troupe::hlo {
namespace {

// False if they do not stretch to one shape.
bool Stretch(std::initializer_list<Value*> operands) {
  Shape shape;
  for (const Value* operand : operands) {
    absl::StatusOr<Shape> common = BroadcastShapes(shape, operand->shape());
    if (!common.ok()) return false;
    shape = *std::move(common);
  }
  for (Value* operand : operands) *operand = BroadcastTo(*operand, shape);
  return true;
}

bool Suits(absl::string_view op, DType dtype) {
  if (op == "and" || op == "or" || op == "xor" || op == "not")
    return !IsFloating(dtype);
  if (absl::StartsWith(op, "shift")) return IsInteger(dtype);
  if (op == "abs" || op == "sign")
    return dtype != DType::kBool && !IsUnsigned(dtype);
  if (op == "atan2") return IsFloating(dtype);
  return dtype != DType::kBool;
}

// Sums of scalars are worked out at once, so that sizes stay constants.
Value Added(Value x, Value y, int64_t sign) {
  if (x.rank() == 0 && x.type() == y.type() && IsInteger(x.dtype()) &&
      x.AsInt() && y.AsInt())
    return x.builder().Integer(
        x.dtype(), static_cast<int64_t>(static_cast<uint64_t>(*x.AsInt()) +
                                        static_cast<uint64_t>(*y.AsInt()) *
                                            static_cast<uint64_t>(sign)));
  return Binary(sign > 0 ? "add" : "subtract", x, y);
}

}  // namespace

Value Misfit(Value like) {
  return like.builder().Fail("the shapes or types of its inputs do not suit",
                             like.dtype());
}

Shape Axes(int64_t begin, int64_t end) {
  Shape axes(std::max<int64_t>(end - begin, 0));
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

Value FloatFunction(absl::string_view op, Value x) {
  if (!IsFloating(x.dtype())) return Misfit(x);
  return x.builder().Emit(op, {x}, x.type());
}

Value Unary(absl::string_view op, Value x) {
  if (!Suits(op, x.dtype())) return Misfit(x);
  return x.builder().Emit(absl::StrCat("stablehlo.", op), {x}, x.type());
}

Value Binary(absl::string_view op, Value x, Value y) {
  if (x.dtype() != y.dtype() || !Suits(op, x.dtype()) || !Stretch({&x, &y}))
    return Misfit(x);
  // A compiler that folds an integer division by zero can trap. Rules check
  // their divisors, so what this gives for one is never seen.
  if (IsInteger(y.dtype()) && (op == "divide" || op == "remainder"))
    y = Select(IsZero(y), Number(y, 1), y);
  return x.builder().Emit(absl::StrCat("stablehlo.", op), {x, y}, x.type());
}

Value Compare(absl::string_view direction, Value x, Value y) {
  Builder& builder = x.builder();
  if (x.dtype() != y.dtype() || !Stretch({&x, &y}))
    return Misfit(builder.Integer(DType::kBool, 0));
  if (x.rank() == 0 && x.AsInt() && y.AsInt()) {
    const auto order = *x.AsInt() <=> *y.AsInt();
    const bool holds = order == 0 ? direction != "NE" && direction[1] != 'T'
                                  : direction == "NE" ||
                                        direction[0] == (order < 0 ? 'L' : 'G');
    return builder.Integer(DType::kBool, holds);
  }
  return builder.Emit(
      "stablehlo.compare", {x, y}, {DType::kBool, x.shape()},
      absl::StrCat("comparison_direction = #stablehlo<comparison_direction ",
                   direction, ">"));
}

Value Select(Value condition, Value x, Value y) {
  if (condition.dtype() != DType::kBool || x.dtype() != y.dtype() ||
      !Stretch({&condition, &x, &y}))
    return Misfit(x);
  return x.builder().Emit("stablehlo.select", {condition, x, y}, x.type());
}

Value Convert(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (x.rank() == 0 && x.AsInt()) return x.builder().Integer(dtype, *x.AsInt());
  return x.builder().Emit("stablehlo.convert", {x}, {dtype, x.shape()});
}

Value Bitcast(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  const auto from = static_cast<int64_t>(ElementSize(x.dtype()));
  const auto to = static_cast<int64_t>(ElementSize(dtype));
  Shape shape = x.shape();
  if (x.dtype() == DType::kBool || dtype == DType::kBool || to == 0 ||
      (from < to && (shape.empty() || shape.back() != to / from)))
    return Misfit(x);
  if (from > to) shape.push_back(from / to);
  if (from < to) shape.pop_back();
  return x.builder().Emit("stablehlo.bitcast_convert", {x}, {dtype, shape});
}

Value Number(Value like, double number) {
  return like.builder().Scalar(like.dtype(), number);
}

Value operator+(Value x, Value y) { return Added(x, y, 1); }
Value operator-(Value x, Value y) { return Added(x, y, -1); }
Value operator*(Value x, Value y) { return Binary("multiply", x, y); }
Value operator/(Value x, Value y) { return Binary("divide", x, y); }
Value operator|(Value x, Value y) { return Binary("or", x, y); }

// A check that is known to pass then leaves no trace.
Value operator&(Value x, Value y) {
  const Value truth = x.builder().Integer(DType::kBool, 1);
  if (x.dtype() == y.dtype() && (x == truth || y == truth))
    return x == truth ? y : x;
  return Binary("and", x, y);
}

Value IsFinite(Value x) {
  if (!IsFloating(x.dtype()))
    return Misfit(x.builder().Integer(DType::kBool, 0));
  return x.builder().Emit("stablehlo.is_finite", {x},
                          {DType::kBool, x.shape()});
}

Value Widen(Value x) {
  return x.dtype() == DType::kHalf || x.dtype() == DType::kBfloat16
             ? Convert(x, DType::kFloat)
             : x;
}

}  // namespace troupe::hlo
