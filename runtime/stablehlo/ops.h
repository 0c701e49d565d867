// StableHLO's operations. Each checks its operands as XLA would, and fails the
// builder if they do not suit, so that no module is printed that XLA refuses.
#ifndef TROUPE_RUNTIME_STABLEHLO_OPS_H_
#define TROUPE_RUNTIME_STABLEHLO_OPS_H_

#include <cstdint>
#include <vector>

#include "runtime/graph/ops/op_traits.h"
#include "runtime/stablehlo/builder.h"

namespace troupe::hlo {

// Fails the builder because shapes or types do not suit, and gives a stand-in.
Value Misfit(Value like);

// The numbers [begin, end), as a list of axes.
Shape Axes(int64_t begin, int64_t end);

// ---- Element by element, in elementwise_ops.cc. Operands are broadcast as in
// NumPy, and must have one type.

// A function of floats, such as "stablehlo.tanh" or "chlo.erf".
Value FloatFunction(absl::string_view op, Value x);
// The names of these lack their dialect, as in "maximum".
Value Unary(absl::string_view op, Value x);
Value Binary(absl::string_view op, Value x, Value y);
// `direction` is "EQ", "NE", "LT", "LE", "GT" or "GE".
Value Compare(absl::string_view direction, Value x, Value y);
Value Select(Value condition, Value x, Value y);
// As C++ converts, where that is defined.
Value Convert(Value x, DType dtype);
// To a narrower type it adds a last axis, and to a wider one it takes it.
Value Bitcast(Value x, DType dtype);

// A scalar of the type of `like`.
Value Number(Value like, double number);

Value operator+(Value x, Value y);
Value operator-(Value x, Value y);
Value operator*(Value x, Value y);
Value operator/(Value x, Value y);
Value operator&(Value x, Value y);
Value operator|(Value x, Value y);
inline Value operator^(Value x, Value y) { return Binary("xor", x, y); }
inline Value operator-(Value x) { return Unary("negate", x); }
inline Value operator~(Value x) { return Unary("not", x); }
inline Value operator<(Value x, Value y) { return Compare("LT", x, y); }
inline Value operator>(Value x, Value y) { return Compare("GT", x, y); }
inline Value operator<=(Value x, Value y) { return Compare("LE", x, y); }
inline Value operator>=(Value x, Value y) { return Compare("GE", x, y); }
inline Value Equal(Value x, Value y) { return Compare("EQ", x, y); }
inline Value Unequal(Value x, Value y) { return Compare("NE", x, y); }

inline Value operator+(Value x, double y) { return x + Number(x, y); }
inline Value operator-(Value x, double y) { return x - Number(x, y); }
inline Value operator*(Value x, double y) { return x * Number(x, y); }
inline Value operator/(Value x, double y) { return x / Number(x, y); }
inline Value operator-(double x, Value y) { return Number(y, x) - y; }
inline Value operator/(double x, Value y) { return Number(y, x) / y; }
inline Value operator<(Value x, double y) { return x < Number(x, y); }
inline Value operator>(Value x, double y) { return x > Number(x, y); }
inline Value operator>=(Value x, double y) { return x >= Number(x, y); }
inline Value IsZero(Value x) { return Equal(x, Number(x, 0)); }

inline Value Max(Value x, Value y) { return Binary("maximum", x, y); }
inline Value Min(Value x, Value y) { return Binary("minimum", x, y); }
inline Value Abs(Value x) { return Unary("abs", x); }
inline Value Exp(Value x) { return FloatFunction("stablehlo.exponential", x); }
inline Value Log(Value x) { return FloatFunction("stablehlo.log", x); }
inline Value Sqrt(Value x) { return FloatFunction("stablehlo.sqrt", x); }
inline Value Rsqrt(Value x) { return FloatFunction("stablehlo.rsqrt", x); }
Value IsFinite(Value x);

// Makes float16 and bfloat16 float32, and leaves the rest.
Value Widen(Value x);

// ---- Moving elements, in layout_ops.cc.

Value Reshape(Value x, const Shape& shape);
Value BroadcastTo(Value x, const Shape& shape);
// Axis i of `x` becomes axis axes[i].
Value BroadcastAlong(Value x, const Shape& shape, const Shape& axes);
Value Zeros(Builder& builder, const TensorType& type);
Value Iota(Builder& builder, const TensorType& type, int64_t axis);
Value Transpose(Value x, const Shape& order);
Value Reverse(Value x, const Shape& axes);
Value Concat(const std::vector<Value>& parts, int64_t axis);
// No strides means ones.
Value Slice(Value x, const Shape& begin, const Shape& end, Shape strides = {});
Value SliceAlong(Value x, int64_t axis, int64_t begin, int64_t end);
// `between` puts padding between elements. None means zeros.
Value Pad(Value x, Value padding, const Shape& before, const Shape& after,
          Shape between = {});
// The starts are scalars. One that is out of range is clamped.
Value DynamicSlice(Value x, const std::vector<Value>& starts,
                   const Shape& sizes);
Value DynamicUpdate(Value x, Value update, const std::vector<Value>& starts);
// The same, for one row of the first axis, which a row lacks.
Value RowAt(Value x, Value index);
Value WithRowAt(Value x, Value row, Value index);

// ---- Combining elements, in combining_ops.cc. `by` is kAdd, kSubtract,
// kMultiply, kMaximum, kMinimum, kAnd or kOr.

Value Combine(Arithmetic by, Value x, Value y);
// What a reduction by it starts from.
Value Identity(Builder& builder, Arithmetic by, DType dtype);
// A region that combines two scalars. kNone takes the second.
Block Combiner(Builder& builder, Arithmetic by, DType dtype);

Value Reduce(Arithmetic by, Value x, const Shape& axes);
inline Value Sum(Value x, const Shape& axes) {
  return Reduce(Arithmetic::kAdd, x, axes);
}
inline Value All(Value x) {
  return Reduce(Arithmetic::kAnd, x, Axes(0, x.rank()));
}

// Each has an item for each axis that the window moves along.
struct WindowShape {
  Shape sizes;
  Shape strides;
  Shape before;
  Shape after;
};
std::string PaddingText(const Shape& before, const Shape& after);
Value ReduceWindows(Arithmetic by, Value x, const WindowShape& window);

// The last axis of `indices` holds places along `axes` of `x`, which rise. The
// result has the other axes of `x` at `offset_axes`, and the other axes of
// `indices` around them. An index that is out of range is clamped.
Value Gather(Value x, Value indices, const Shape& axes,
             const Shape& offset_axes);
// The last axis of `indices` holds places along the first axes of `x`. One that
// is out of range is skipped. With kNone, the last update of a place wins.
Value Scatter(Arithmetic by, Value x, Value indices, Value updates);

struct ProductAxes {
  Shape x_batch;
  Shape y_batch;
  Shape x_summed;
  Shape y_summed;
};
// The result has the batch axes, then the rest of `x`, then the rest of `y`.
Value Product(Value x, Value y, const ProductAxes& axes);
// The attribute that keeps a GPU from rounding the factors of float32 products.
inline constexpr char kFullPrecision[] =
    "precision_config = [#stablehlo<precision HIGHEST>, "
    "#stablehlo<precision HIGHEST>]";

}  // namespace troupe::hlo

#endif  // TROUPE_RUNTIME_STABLEHLO_OPS_H_
