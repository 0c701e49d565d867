// Comparisons, operations on truth values and bits, and selection.
#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <string>

#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/math/elementwise.h"
#include "runtime/kernels/math/math_kernels.h"

namespace troupe {
namespace {

using EqualityTypes =
    TypeList<float, double, int32_t, int64_t, uint64_t, bool, std::string,
             std::complex<float>, std::complex<double>>;

KernelFactory Equality(const LoopTable& loops, bool mismatch_result) {
  return [loops, mismatch_result](KernelSetup& setup) {
    for (DType& dtype : setup.input_types) dtype = StorageType(dtype);
    ElementwiseOptions options;
    if (!setup.attrs.Bool("incompatible_shape_error"))
      options.mismatch_result = mismatch_result;
    return Elementwise(loops, options)(setup);
  };
}

void AddComparisonKernels(KernelRegistry& kernels) {
  kernels.Add("Equal",
              Equality(Loops<2>(EqualityTypes(), std::equal_to<>()), false));
  kernels.Add("NotEqual",
              Equality(Loops<2>(EqualityTypes(), std::not_equal_to<>()), true));
  kernels.Add("Less", Elementwise(Loops<2>(RealTypes(), std::less<>())));
  kernels.Add("LessEqual",
              Elementwise(Loops<2>(RealTypes(), std::less_equal<>())));
  kernels.Add("Greater", Elementwise(Loops<2>(RealTypes(), std::greater<>())));
  kernels.Add("GreaterEqual",
              Elementwise(Loops<2>(RealTypes(), std::greater_equal<>())));
  kernels.Add(
      "ApproximateEqual",
      Elementwise(Loops<2>(FloatTypes(),
                           [](auto x, auto y, float tolerance) {
                             return std::abs(x - y) <= tolerance;
                           }),
                  {.parameter = "tolerance", .check = ExpectSameShapes}));
}

// Bitwise operations care only for the size of an integer, not for its sign.
template <int kArity, typename Function>
LoopTable BitLoops(Function /*function*/) {
  const auto keeping_type = []<typename T>(T x, std::same_as<T> auto... rest) {
    return static_cast<T>(Function()(x, rest...));
  };
  const LoopTable loops = Loops<kArity>(
      TypeList<uint8_t, uint16_t, uint32_t, uint64_t>(), keeping_type);
  return loops | LoopTable{{DType::kInt8, loops.Find(DType::kUint8)},
                           {DType::kInt16, loops.Find(DType::kUint16)},
                           {DType::kInt32, loops.Find(DType::kUint32)},
                           {DType::kInt64, loops.Find(DType::kUint64)}};
}

template <typename T>
T ClampShift(T shift) {
  return std::clamp<T>(shift, 0, sizeof(T) * 8 - 1);
}

void AddBitKernels(KernelRegistry& kernels) {
  const auto add_with_bools = [&](const std::string& name,
                                  const LoopTable& loops) {
    kernels.Add("Bitwise" + name, Elementwise(loops));
    kernels.Add("Logical" + name, Elementwise(loops.Find(DType::kUint8), {}));
  };
  add_with_bools("And", BitLoops<2>(std::bit_and<>()));
  add_with_bools("Or", BitLoops<2>(std::bit_or<>()));
  kernels.Add("BitwiseXor", Elementwise(BitLoops<2>(std::bit_xor<>())));
  kernels.Add("Invert", Elementwise(BitLoops<1>(std::bit_not<>())));
  // As bytes, since loops over bool are not vectorised.
  const LoopTable flip = Loops<1>(TypeList<uint8_t>(),
                                  [](uint8_t x) -> uint8_t { return x == 0; });
  kernels.Add("LogicalNot", Elementwise(flip.Find(DType::kUint8), {}));
  kernels.Add("LeftShift",
              Elementwise(Loops<2>(IntegerTypes(), []<typename T>(T x, T y) {
                return static_cast<T>(x << ClampShift(y));
              })));
  kernels.Add("RightShift",
              Elementwise(Loops<2>(IntegerTypes(), []<typename T>(T x, T y) {
                return static_cast<T>(x >> ClampShift(y));
              })));
  kernels.Add("PopulationCount",
              Elementwise(Loops<1>(IntegerTypes(), []<typename T>(T x) {
                return static_cast<uint8_t>(
                    std::popcount(static_cast<std::make_unsigned_t<T>>(x)));
              })));
}

template <typename T>
void SelectLoop(const void* const* inputs, void* output, int64_t count,
                float /*parameter*/) {
  const auto* conditions = static_cast<const uint8_t*>(inputs[0]);
  const T* if_true = static_cast<const T*>(inputs[1]);
  const T* if_false = static_cast<const T*>(inputs[2]);
  T* results = static_cast<T*>(output);
#pragma GCC ivdep
  for (int64_t i = 0; i < count; ++i) {
    // Loading both sides first is what lets the loop be vectorised.
    using Loaded = std::conditional_t<std::is_integral_v<T>, T, const T&>;
    Loaded a = if_true[i];
    Loaded b = if_false[i];
    results[i] = conditions[i] != 0 ? a : b;
  }
}

KernelFactory SelectKernel(const ElementwiseOptions& options) {
  return [options](KernelSetup& setup) {
    return DispatchBySize(setup.output_types[0], [&]<typename T>() {
      return Elementwise(SelectLoop<T>, options)(setup);
    });
  };
}

// Select's condition is a scalar, has one value for each row, or has one for
// each element.
absl::Status CheckSelectShapes(const KernelContext& context) {
  const Tensor& condition = context.input(0);
  const Shape& shape = context.input(1).shape();
  TROUPE_RETURN_IF_ERROR(ExpectShape(context.input(2), shape, "e"));
  if (condition.rank() == 0) return absl::OkStatus();
  if (condition.rank() == 1 && !shape.empty())
    return ExpectShape(condition, {shape[0]}, "a vector condition");
  return ExpectShape(condition, shape, "condition");
}

}  // namespace

void AddLogicKernels(KernelRegistry& kernels) {
  AddComparisonKernels(kernels);
  AddBitKernels(kernels);
  kernels.Add("Select",
              SelectKernel({.check = CheckSelectShapes, .vector_input = 0}));
  kernels.Add("SelectV2", SelectKernel({}));
}

}  // namespace troupe
