// Ops that remove axes by combining the elements along them.
#include <algorithm>
#include <cmath>
#include <limits>
#include <string>

#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/complex.h"
#include "runtime/kernels/common/convert.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/common/widen.h"
#include "runtime/kernels/math/arithmetic.h"
#include "runtime/kernels/math/math_kernels.h"
#include "runtime/kernels/math/reduce.h"

namespace troupe {
namespace {

// Fills the output, whose shape is already set.
using Reducer = absl::Status (*)(KernelContext& context, const Tensor& input,
                                 const AxisMask& reduced, Tensor& output);

template <Reduction kReduction>
absl::Status Combine(KernelContext& context, const Tensor& input,
                     const AxisMask& reduced, Tensor& output) {
  return Reduce(context, kReduction, input, reduced, output);
}

absl::Status Mean(KernelContext& context, const Tensor& input,
                  const AxisMask& reduced, Tensor& output) {
  if (input.dtype() == DType::kInt32) {
    // The mean fits in 32 bits even when the sum does not.
    TROUPE_ASSIGN_OR_RETURN(const Tensor wide,
                            Converted(context, input, DType::kInt64));
    TROUPE_ASSIGN_OR_RETURN(Tensor mean,
                            context.Allocate(DType::kInt64, output.shape()));
    TROUPE_RETURN_IF_ERROR(Mean(context, wide, reduced, mean));
    return ConvertElements(mean, output);
  }
  TROUPE_RETURN_IF_ERROR(
      Reduce(context, Reduction::kSum, input, reduced, output));
  if (output.size() == 0) return absl::OkStatus();
  const int64_t count = input.size() / output.size();
  return Dispatch(ArithmeticTypes(), output.dtype(), [&]<typename T>() {
    if (count > 0 || !std::is_integral_v<T>) {
      for (T& value : output.flat<T>()) value /= static_cast<T>(count);
    }
    return absl::OkStatus();
  });
}

absl::Status SumOfSquares(KernelContext& context, const Tensor& input,
                          const AxisMask& reduced, Tensor& output) {
  TROUPE_ASSIGN_OR_RETURN(Tensor squares,
                          context.Allocate(input.dtype(), input.shape()));
  TROUPE_RETURN_IF_ERROR(
      Dispatch(NumberTypes(), input.dtype(), [&]<typename T>() {
        std::transform(input.data<T>(), input.data<T>() + input.size(),
                       squares.data<T>(), [](T x) { return Times()(x, x); });
        return absl::OkStatus();
      }));
  return Reduce(context, Reduction::kSum, squares, reduced, output);
}

absl::Status EuclideanNorm(KernelContext& context, const Tensor& input,
                           const AxisMask& reduced, Tensor& output) {
  if (IsComplex(input.dtype())) {
    // The two parts are one more axis to reduce.
    Shape shape = input.shape();
    shape.push_back(2);
    AxisMask with_parts = reduced;
    with_parts.push_back(true);
    const DType part = PartType(input.dtype());
    TROUPE_ASSIGN_OR_RETURN(Tensor norms,
                            context.Allocate(part, output.shape()));
    TROUPE_RETURN_IF_ERROR(EuclideanNorm(
        context, input.Reinterpreted(part, shape), with_parts, norms));
    return ConvertElements(norms, output);
  }
  TROUPE_RETURN_IF_ERROR(SumOfSquares(context, input, reduced, output));
  return Dispatch(NumberTypes(), output.dtype(), [&]<typename T>() {
    // An integer sum that wrapped around may be negative.
    for (T& value : output.flat<T>())
      value = static_cast<T>(std::sqrt(Larger()(value, T{0})));
    return absl::OkStatus();
  });
}

// The extreme of no elements is the limit of their type, which for an integer
// that was widened is that of `declared`.
absl::Status ClampToType(DType declared, Tensor& output) {
  if (!IsInteger(declared) || declared == output.dtype())
    return absl::OkStatus();
  const int64_t values = int64_t{1} << 8 * ElementSize(declared);
  const int64_t lowest =
      declared == DType::kInt8 || declared == DType::kInt16 ? -values / 2 : 0;
  return Dispatch(IndexTypes(), output.dtype(), [&]<typename T>() {
    for (T& value : output.flat<T>())
      value = static_cast<T>(
          std::clamp<int64_t>(value, lowest, lowest + values - 1));
    return absl::OkStatus();
  });
}

class ReduceAxes final : public Kernel {
 public:
  // Max and Min give the type that their input had before any widening.
  ReduceAxes(KernelSetup& setup, Reducer reducer,
             DType declared = DType::kInvalid)
      : reducer_(reducer),
        declared_(declared),
        keep_dims_(setup.attrs.Bool("keep_dims")) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor& input = context.input(0);
    TROUPE_ASSIGN_OR_RETURN(const Shape axes,
                            ReadInts(context.input(1), "reduction_indices"));
    AxisMask reduced(input.rank(), false);
    for (const int64_t given : axes) {
      TROUPE_ASSIGN_OR_RETURN(const int axis,
                              NormalizeAxis(given, input.rank()));
      if (std::exchange(reduced[axis], true))
        return InvalidArgument("the axes to reduce name axis ", axis, " twice");
    }
    Shape shape;
    bool combines = false;
    for (int axis = 0; axis < input.rank(); ++axis) {
      if (!reduced[axis]) {
        shape.push_back(input.dim(axis));
        continue;
      }
      combines |= input.dim(axis) != 1;
      if (keep_dims_) shape.push_back(1);
    }
    if (!combines && reducer_ != EuclideanNorm)
      return context.ForwardInput(0, 0).Reshape(shape);
    TROUPE_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutput(0, shape));
    TROUPE_RETURN_IF_ERROR(reducer_(context, input, reduced, *output));
    return ClampToType(declared_, *output);
  }

 private:
  const Reducer reducer_;
  const DType declared_;
  const bool keep_dims_;
};

absl::Status L2Loss(KernelContext& context) {
  const Tensor& input = context.input(0);
  TROUPE_ASSIGN_OR_RETURN(Tensor * loss, context.AllocateOutput(0, {}));
  TROUPE_RETURN_IF_ERROR(
      SumOfSquares(context, input, AxisMask(input.rank(), true), *loss));
  return Dispatch(FloatTypes(), loss->dtype(), [&]<typename T>() {
    *loss->data<T>() /= 2;
    return absl::OkStatus();
  });
}

class BiasAddGrad final : public Kernel {
 public:
  explicit BiasAddGrad(KernelSetup& setup) {
    const std::string format = setup.attrs.String("data_format");
    channels_first_ = format == "NCHW";
    if (!channels_first_ && format != "NHWC")
      setup.Fail(
          InvalidArgument("data_format must be NHWC or NCHW, not ", format));
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& gradient = context.input(0);
    TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(gradient, 2, "out_backprop"));
    const int channel_axis = channels_first_ ? 1 : gradient.rank() - 1;
    AxisMask reduced(gradient.rank(), true);
    reduced[channel_axis] = false;
    TROUPE_ASSIGN_OR_RETURN(
        Tensor * output,
        context.AllocateOutput(0, {gradient.dim(channel_axis)}));
    return Reduce(context, Reduction::kSum, gradient, reduced, *output);
  }

 private:
  bool channels_first_;
};

// For results [begin, end) of an array [outer, length, inner], the position of
// the first best element. NaN never wins.
template <typename T, bool kLargest>
void FindExtremes(const T* input, int64_t length, int64_t inner, int64_t begin,
                  int64_t end, int64_t* __restrict positions) {
  using Limits = std::numeric_limits<T>;
  constexpr T kWorst = kLargest ? Limits::lowest() : Limits::max();
  constexpr int64_t kBlock = 64;
  const auto beats = [](T a, T b) { return kLargest ? a > b : a < b; };
  for (int64_t result = begin; result < end && inner == 1; ++result) {
    const T* const line = input + result * length;
    T best = kWorst;
    int64_t position = 0;
    for (int64_t first = 0; first < length; first += kBlock) {
      // Vectors can count, and few blocks of a long line have a new best.
      if (first > 0 && first + kBlock <= length) {
        int better = 0;
        for (int i = 0; i < kBlock; ++i) better += beats(line[first + i], best);
        if (better == 0) continue;
      }
      for (int64_t i = first; i < std::min(first + kBlock, length); ++i) {
        position += (i - position) & -int64_t{beats(line[i], best)};
        best = beats(line[i], best) ? line[i] : best;
      }
    }
    positions[result] = position;
  }
  for (int64_t result = begin; result < end && inner > 1;) {
    const int64_t count =
        std::min({kBlock, end - result, inner - result % inner});
    const T* row = input + result / inner * length * inner + result % inner;
    T best[kBlock];
    std::fill_n(best, count, kWorst);
    int64_t* const found = positions + result;
    std::fill_n(found, count, 0);
    for (int64_t i = 0; i < length; ++i, row += inner) {
      for (int64_t j = 0; j < count; ++j) {
        found[j] += (i - found[j]) & -int64_t{beats(row[j], best[j])};
        best[j] = beats(row[j], best[j]) ? row[j] : best[j];
      }
    }
    result += count;
  }
}

template <bool kLargest>
absl::Status ArgExtreme(KernelContext& context) {
  const Tensor& input = context.input(0);
  TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(1), 0, "dimension"));
  TROUPE_ASSIGN_OR_RETURN(const int64_t given,
                          ReadInt(context.input(1), "dimension"));
  TROUPE_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(given, input.rank()));
  const int64_t length = input.dim(axis);
  if (length == 0)
    return InvalidArgument("axis ", axis, " of shape ", input.shape(),
                           " is empty");
  Shape shape = input.shape();
  shape.erase(shape.begin() + axis);
  const int64_t inner = DimProduct(input.shape(), axis + 1, input.rank());
  TROUPE_ASSIGN_OR_RETURN(Tensor positions,
                          context.Allocate(DType::kInt64, shape));
  using Types = TypeList<float, double, int32_t, int64_t, uint64_t, bool>;
  TROUPE_RETURN_IF_ERROR(Dispatch(Types(), input.dtype(), [&]<typename T>() {
    context.device().ParallelFor(
        positions.size(), 2 * length, [&](int64_t begin, int64_t end) {
          FindExtremes<T, kLargest>(input.data<T>(), length, inner, begin, end,
                                    positions.data<int64_t>());
        });
    return absl::OkStatus();
  }));
  if (context.output_type(0) != DType::kInt64)
    return SetIntOutput(context, 0, shape, positions.flat<int64_t>());
  context.SetOutput(0, std::move(positions));
  return absl::OkStatus();
}

}  // namespace

void AddReductionKernels(KernelRegistry& kernels) {
  const auto add = [&](const char* op, KernelFactory factory) {
    kernels.Add(op, Widened(std::move(factory), Widening::kFloatsAndInts));
  };
  const auto add_extreme = [&](const char* op, Reducer reducer) {
    kernels.Add(op, [reducer](KernelSetup& setup) {
      return Widened(KernelOf<ReduceAxes>(reducer, setup.input_types[0]),
                     Widening::kFloatsAndInts)(setup);
    });
  };
  add_extreme("Max", Combine<Reduction::kMax>);
  add_extreme("Min", Combine<Reduction::kMin>);
  add("Sum", KernelOf<ReduceAxes>(Combine<Reduction::kSum>));
  add("Prod", KernelOf<ReduceAxes>(Combine<Reduction::kProduct>));
  add("Any", KernelOf<ReduceAxes>(Combine<Reduction::kMax>));
  add("All", KernelOf<ReduceAxes>(Combine<Reduction::kMin>));
  add("Mean", KernelOf<ReduceAxes>(Mean));
  add("EuclideanNorm", KernelOf<ReduceAxes>(EuclideanNorm));
  add("L2Loss", KernelOf(L2Loss));
  add("BiasAddGrad", KernelOf<BiasAddGrad>());
  add("ArgMax", KernelOf(ArgExtreme<true>));
  add("ArgMin", KernelOf(ArgExtreme<false>));
}

}  // namespace troupe
