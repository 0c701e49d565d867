// Element-wise ops, reductions, products and random numbers.
#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "runtime/graph/shapes/shape_rules.h"

namespace troupe {
namespace {

using Element = std::optional<int64_t>;
using Arithmetic = Element (*)(int64_t, int64_t);

Element Add(int64_t a, int64_t b) {
  return __builtin_add_overflow(a, b, &a) ? Element() : a;
}
Element Subtract(int64_t a, int64_t b) {
  return __builtin_sub_overflow(a, b, &a) ? Element() : a;
}
Element Multiply(int64_t a, int64_t b) {
  return __builtin_mul_overflow(a, b, &a) ? Element() : a;
}
// Shapes need no other signs, and with these every kind of division agrees.
Element Divide(int64_t a, int64_t b) {
  return a >= 0 && b > 0 ? a / b : Element();
}
Element Remainder(int64_t a, int64_t b) {
  return a >= 0 && b > 0 ? a % b : Element();
}
Element Larger(int64_t a, int64_t b) { return std::max(a, b); }
Element Smaller(int64_t a, int64_t b) { return std::min(a, b); }

void Cast(ShapeContext& context) {
  context.SetFacts(0, {context.Input(0), context.Facts(0).elements});
}

void Equality(ShapeContext& context) {
  if (context.attrs().Bool("incompatible_shape_error"))
    BroadcastInputs(context);
}

template <Arithmetic kApply>
void Elementwise(ShapeContext& context) {
  const PartialElements& a = context.Facts(0).elements;
  const PartialElements& b = context.Facts(1).elements;
  TensorFacts result{context.Broadcast(context.Input(0), context.Input(1))};
  if (!a.empty() && !b.empty() &&
      (a.size() == 1 || b.size() == 1 ||
       context.Input(0) == context.Input(1))) {
    for (size_t i = 0; i < std::max(a.size(), b.size()); ++i) {
      const Element& x = a[i % a.size()];
      const Element& y = b[i % b.size()];
      result.elements.push_back(x && y ? kApply(*x, *y) : Element());
    }
  }
  context.SetFacts(0, std::move(result));
}

template <int kFirst>
void SameAsInputs(ShapeContext& context) {
  PartialShape shape;
  for (int input = kFirst; input < context.num_inputs(); ++input)
    shape = context.SameShape(shape, context.Input(input));
  context.Set(0, std::move(shape));
}

PartialShape ReducedShape(ShapeContext& context) {
  const PartialShape& input = context.Input(0);
  const bool keep_dims = context.attrs().Bool("keep_dims");
  const std::optional<Shape> axes = context.Ints(1);
  if (!input.has_rank() || (!axes && !keep_dims)) return {};
  if (!axes) return PartialShape(Shape(input.rank(), kUnknown));
  if (input.rank() == 0) return input;
  std::vector<bool> is_reduced(input.rank());
  for (const int64_t given : *axes) {
    if (const auto axis = context.Axis(given, input.rank()))
      is_reduced[*axis] = true;
  }
  Shape dims;
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (!is_reduced[axis] || keep_dims)
      dims.push_back(is_reduced[axis] ? 1 : input.dims()[axis]);
  }
  return PartialShape(std::move(dims));
}

void Reduce(ShapeContext& context) { context.Set(0, ReducedShape(context)); }

// The one element counts only if the result has one, and so is of them all.
template <Arithmetic kApply, int64_t kStart>
void ReduceElements(ShapeContext& context) {
  const std::optional<Shape> values = context.Ints(0);
  Element total = values ? kStart : Element();
  for (size_t i = 0; total && i < values->size(); ++i)
    total = kApply(*total, (*values)[i]);
  context.SetFacts(0, {ReducedShape(context), {total}});
}

void ArgExtreme(ShapeContext& context) {
  const PartialShape& input = context.Input(0);
  if (input.rank() < 1) return;
  const std::optional<int> axis = context.Axis(context.Int(1), input.rank());
  context.SetDims(0, axis ? JoinDims(DimRange(input.dims(), 0, *axis),
                                     DimRange(input.dims(), *axis + 1))
                          : Shape(input.rank() - 1, kUnknown));
}

// The last two of each list are a matrix.
Shape MatrixProduct(ShapeContext& context, const Shape& a, bool transpose_a,
                    const Shape& b, bool transpose_b) {
  context.SameDim(a[a.size() - (transpose_a ? 2 : 1)],
                  b[b.size() - (transpose_b ? 1 : 2)]);
  return {a[a.size() - (transpose_a ? 1 : 2)],
          b[b.size() - (transpose_b ? 2 : 1)]};
}

void MatMul(ShapeContext& context) {
  context.SetDims(
      0, MatrixProduct(context, context.Dims(0, 2),
                       context.attrs().Bool("transpose_a"), context.Dims(1, 2),
                       context.attrs().Bool("transpose_b")));
}

void BatchMatMul(ShapeContext& context) {
  const Shape& a = context.Input(0).dims();
  const Shape& b = context.Input(1).dims();
  if (a.size() < 2 || b.size() < 2) return;
  const PartialShape batch =
      context.Broadcast(PartialShape(DimRange(a, 0, std::ssize(a) - 2)),
                        PartialShape(DimRange(b, 0, std::ssize(b) - 2)));
  context.SetDims(
      0, JoinDims(batch.dims(),
                  MatrixProduct(context, a, context.attrs().Bool("adj_x"), b,
                                context.attrs().Bool("adj_y"))));
}

void Einsum(ShapeContext& context) {
  using Halves = std::pair<absl::string_view, absl::string_view>;
  constexpr absl::string_view kEllipsis = "...";
  const std::string equation = context.attrs().String("equation");
  const Halves sides = absl::StrSplit(equation, "->");
  const std::vector<absl::string_view> operands =
      absl::StrSplit(sides.first, ',');
  if (!absl::StrContains(equation, "->") || absl::StrContains(equation, ' ') ||
      std::ssize(operands) != context.num_inputs()) {
    return;
  }
  std::map<char, int64_t> sizes;
  const auto size_of = [&](char label) -> int64_t& {
    return sizes.try_emplace(label, kUnknown).first->second;
  };
  PartialShape batch{Shape(0)};
  for (int input = 0; input < context.num_inputs(); ++input) {
    const auto [before, after] =
        static_cast<Halves>(absl::StrSplit(operands[input], kEllipsis));
    const Shape& dims = context.Input(input).dims();
    const int64_t tail = context.Input(input).rank() - std::ssize(after);
    if (tail < std::ssize(before)) {
      if (absl::StrContains(operands[input], kEllipsis)) batch = {};
      continue;
    }
    for (size_t i = 0; i < before.size(); ++i)
      size_of(before[i]) = context.SameDim(size_of(before[i]), dims[i]);
    for (size_t i = 0; i < after.size(); ++i)
      size_of(after[i]) = context.SameDim(size_of(after[i]), dims[tail + i]);
    batch = context.Broadcast(
        batch, PartialShape(DimRange(dims, std::ssize(before), tail)));
  }
  const auto [before, after] =
      static_cast<Halves>(absl::StrSplit(sides.second, kEllipsis));
  Shape dims;
  for (const char label : before) dims.push_back(size_of(label));
  if (absl::StrContains(sides.second, kEllipsis)) {
    if (!batch.has_rank()) return;
    dims = JoinDims(dims, batch.dims());
  }
  for (const char label : after) dims.push_back(size_of(label));
  context.SetDims(0, std::move(dims));
}

void Range(ShapeContext& context) {
  context.SetDims(0, {kUnknown});
  const Element start = context.Int(0);
  const Element limit = context.Int(1);
  const Element delta = context.Int(2);
  // Kernels may count in floating point, which is exact for such as these.
  const auto is_modest = [](Element value) {
    return value && std::in_range<int32_t>(*value);
  };
  if (!is_modest(start) || !is_modest(limit) || !is_modest(delta) ||
      *delta == 0)
    return;
  const int64_t distance = *delta > 0 ? *limit - *start : *start - *limit;
  if (distance < 0) return;
  const int64_t count = (distance + std::abs(*delta) - 1) / std::abs(*delta);
  PartialElements elements;
  for (int64_t i = 0; count <= TensorFacts::kMaxElements && i < count; ++i)
    elements.emplace_back(*start + i * *delta);
  context.SetDims(0, {count}, std::move(elements));
}

void UnsortedSegments(ShapeContext& context) {
  if (!context.Input(0).has_rank() || !context.Input(1).has_rank()) return;
  context.SetDims(
      0, JoinDims({context.AsDim(2)},
                  DimRange(context.Input(0).dims(), context.Input(1).rank())));
}

// The shape of an input's batch of matrices.
struct MatrixBatch {
  MatrixBatch(const ShapeContext& context, int input)
      : dims(context.Input(input).dims()) {}

  bool is_known() const { return dims.size() >= 2; }
  int64_t rows() const { return dims[dims.size() - 2]; }
  int64_t columns() const { return dims.back(); }
  // It is unknown if either is.
  int64_t shorter() const { return std::min(rows(), columns()); }
  Shape With(const Shape& own) const {
    return JoinDims(DimRange(dims, 0, std::ssize(dims) - 2), own);
  }

  const Shape& dims;
};

void Determinant(ShapeContext& context) {
  const MatrixBatch a(context, 0);
  for (int i = 0; a.is_known() && i < context.num_outputs(); ++i)
    context.SetDims(i, a.With({}));
}

void Eigensystem(ShapeContext& context) {
  const MatrixBatch a(context, 0);
  if (!a.is_known()) return;
  context.SetDims(0, a.With({a.columns()}));
  if (context.attrs().Bool("compute_v")) context.SetDims(1, a.dims);
}

void LuFactors(ShapeContext& context) {
  const MatrixBatch a(context, 0);
  if (!a.is_known()) return;
  context.SetDims(0, a.dims);
  context.SetDims(1, a.With({a.rows()}));
}

void QrFactors(ShapeContext& context) {
  const MatrixBatch a(context, 0);
  if (!a.is_known()) return;
  const int64_t inner =
      context.attrs().Bool("full_matrices") ? a.rows() : a.shorter();
  context.SetDims(0, a.With({a.rows(), inner}));
  context.SetDims(1, a.With({inner, a.columns()}));
}

void SvdFactors(ShapeContext& context) {
  const MatrixBatch a(context, 0);
  if (!a.is_known()) return;
  context.SetDims(0, a.With({a.shorter()}));
  if (!context.attrs().Bool("compute_uv")) return;
  const bool full = context.attrs().Bool("full_matrices");
  context.SetDims(1, a.With({a.rows(), full ? a.rows() : a.shorter()}));
  context.SetDims(2, a.With({a.columns(), full ? a.columns() : a.shorter()}));
}

void Solution(ShapeContext& context) {
  const MatrixBatch a(context, 0);
  const MatrixBatch b(context, 1);
  if (!a.is_known() || !b.is_known()) return;
  const PartialShape batch =
      context.Broadcast(PartialShape(a.With({})), PartialShape(b.With({})));
  if (batch.has_rank())
    context.SetDims(0, JoinDims(batch.dims(), {a.columns(), b.columns()}));
}

void KeyAndCounter(ShapeContext& context) {
  context.SetDims(0, {1});
  context.SetDims(1, {2});
}

}  // namespace

void AddMathRules(ShapeRules& rules) {
  rules.Add(
      "Dequantize QuantizeAndDequantize QuantizeAndDequantizeV2 "
      "QuantizeAndDequantizeV3 QuantizeAndDequantizeV4 QuantizeV2 Requantize "
      "UniformDequantize UniformQuantize UniformRequantize",
      ShapeOfInput<0>);
  rules.Add("Cumprod Cumsum CumulativeLogsumexp RandomShuffle",
            ShapeOfInput<0>);
  rules.Add("MatrixSolve TridiagonalSolve", ShapeOfInput<1>);
  rules.Add("TridiagonalMatMul", ShapeOfInput<3>);
  rules.Add(
      "Cholesky CholeskyGrad MatrixExponential MatrixInverse MatrixLogarithm "
      "MatrixSquareRoot",
      ShapeOfInput<0>);
  rules.Add("MatrixDeterminant LogMatrixDeterminant", Determinant);
  rules.Add("Eig SelfAdjointEigV2", Eigensystem);
  rules.Add("Lu", LuFactors);
  rules.Add("Qr", QrFactors);
  rules.Add("Svd", SvdFactors);
  rules.Add("MatrixSolveLs MatrixTriangularSolve", Solution);
  rules.Add("Cast", Cast);
  rules.Add("Equal NotEqual", Equality);
  rules.Add("Add AddV2", Elementwise<Add>);
  rules.Add("Sub", Elementwise<Subtract>);
  rules.Add("Mul", Elementwise<Multiply>);
  rules.Add("Div FloorDiv TruncateDiv", Elementwise<Divide>);
  rules.Add("FloorMod Mod TruncateMod", Elementwise<Remainder>);
  rules.Add("Maximum", Elementwise<Larger>);
  rules.Add("Minimum", Elementwise<Smaller>);
  rules.Add("AccumulateNV2 AddN", SameAsInputs<0>);
  rules.Add("Select", SameAsInputs<1>);
  rules.Add("All Any EuclideanNorm Max Mean Min", Reduce);
  rules.Add("Sum", ReduceElements<Add, 0>);
  rules.Add("Prod", ReduceElements<Multiply, 1>);
  rules.Add("ArgMax ArgMin", ArgExtreme);
  rules.Add("MatMul", MatMul);
  rules.Add("BatchMatMul BatchMatMulV2 BatchMatMulV3", BatchMatMul);
  rules.Add("Einsum", Einsum);
  rules.Add("Range", Range);
  rules.Add(
      "UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd "
      "UnsortedSegmentSum _AddToSegments",
      UnsortedSegments);
  rules.Add(
      "RandomStandardNormal RandomUniform RandomUniformInt "
      "StatelessRandomNormal StatelessRandomNormalV2 "
      "StatelessRandomUniform StatelessRandomUniformFullIntV2 "
      "StatelessRandomUniformInt StatelessRandomUniformIntV2 "
      "StatelessRandomUniformV2 StatelessTruncatedNormal "
      "StatelessTruncatedNormalV2 TruncatedNormal",
      ShapeGivenByInput<0>);
  rules.Add(
      "NonDeterministicInts ParameterizedTruncatedNormal "
      "StatelessParameterizedTruncatedNormal StatelessRandomBinomial "
      "StatelessRandomPoisson",
      ShapeGivenByInput<0>);
  rules.Add(
      "StatefulRandomBinomial StatefulStandardNormalV2 StatefulTruncatedNormal "
      "StatefulUniform StatefulUniformFullInt StatefulUniformInt",
      ShapeGivenByInput<2>);
  rules.Add("StatelessRandomGetKeyCounter", KeyAndCounter);
  rules.Add("StatelessRandomGetAlg", ScalarShape);
}

}  // namespace troupe
