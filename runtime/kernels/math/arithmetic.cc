// Arithmetic on two or three tensors.
#include "runtime/kernels/math/arithmetic.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "runtime/device/string_memory.h"
#include "runtime/kernels/array/strided_copy.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/broadcast.h"
#include "runtime/kernels/math/complex_functions.h"
#include "runtime/kernels/math/math_kernels.h"

namespace troupe {
namespace {

// Dividing by -1 is kept from the processor, which traps on the lowest integer.
template <typename T>
bool IsMinusOne(T value) {
  return std::is_signed_v<T> && value == static_cast<T>(-1);
}

constexpr auto kDivide = []<typename T>(T x, T y) -> T {
  if constexpr (std::is_integral_v<T>) {
    if (IsMinusOne(y)) return Minus()(T{0}, x);
  }
  return x / y;
};

constexpr auto kTruncateMod = []<typename T>(T x, T y) -> T {
  if constexpr (std::is_integral_v<T>) {
    return IsMinusOne(y) ? 0 : x % y;
  } else {
    return std::fmod(x, y);
  }
};

// Whether truncation, which left `remainder`, rounded the quotient up.
template <typename T>
bool RoundedUp(T remainder, T divisor) {
  return remainder != 0 && (remainder > 0) != (divisor > 0);
}

constexpr auto kFloorMod = []<typename T>(T x, T y) -> T {
  const T remainder = kTruncateMod(x, y);
  return RoundedUp(remainder, y) ? remainder + y : remainder;
};

constexpr auto kFloorDivide = []<typename T>(T x, T y) -> T {
  if constexpr (std::is_integral_v<T>) {
    return kDivide(x, y) - (RoundedUp(kTruncateMod(x, y), y) ? 1 : 0);
  } else {
    return std::floor(x / y);
  }
};

constexpr auto kIntegerPower = []<typename T>(T base, T exponent) {
  T power = 1;
  for (; exponent > 0; exponent >>= 1) {
    if (exponent & 1) power = Times()(power, base);
    base = Times()(base, base);
  }
  return power;
};

// Most powers in models are squares and cubes, which need no logarithm.
template <typename T>
void FloatPowerLoop(const void* const* inputs, void* output, int64_t count,
                    float /*parameter*/) {
  if (count == 0) return;
  const T* bases = static_cast<const T*>(inputs[0]);
  const T* exponents = static_cast<const T*>(inputs[1]);
  T* powers = static_cast<T*>(output);
  const auto small_power = [](T x, T y) {
    return x * (y >= 2 ? x : 1) * (y == 3 ? x : 1);
  };
  const auto is_small = [](T y) { return (y == 1) | (y == 2) | (y == 3); };
  int all_small = 1;
  for (int64_t i = 0; i < count; ++i) all_small &= is_small(exponents[i]);
  if (all_small) {
#pragma GCC ivdep
    for (int64_t i = 0; i < count; ++i)
      powers[i] = small_power(bases[i], exponents[i]);
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    powers[i] = is_small(exponents[i]) ? small_power(bases[i], exponents[i])
                                       : std::pow(bases[i], exponents[i]);
  }
}

// Refuses integers in the second input for which `refused` holds, unless there
// is nothing to compute.
template <typename Predicate>
absl::Status RefuseIntegers(const KernelContext& context, Predicate refused,
                            const char* message) {
  const Tensor& y = context.input(1);
  if (!IsInteger(y.dtype()) || context.input(0).size() == 0) {
    return absl::OkStatus();
  }
  return Dispatch(WideIntegerTypes(), y.dtype(), [&]<typename T>() {
    return std::any_of(y.data<T>(), y.data<T>() + y.size(), refused)
               ? InvalidArgument(message)
               : absl::OkStatus();
  });
}

absl::Status CheckDivisor(const KernelContext& context) {
  return RefuseIntegers(
      context, [](auto y) { return y == 0; }, "integer division by zero");
}

absl::Status CheckExponent(const KernelContext& context) {
  return RefuseIntegers(
      context, [](auto y) { return std::cmp_less(y, 0); },
      "integers cannot be raised to negative powers");
}

absl::Status CheckClipBounds(const KernelContext& context) {
  for (const int bound : {1, 2}) {
    if (context.input(bound).rank() == 0) continue;
    TROUPE_RETURN_IF_ERROR(ExpectShape(context.input(bound),
                                       context.input(0).shape(),
                                       "a bound that is not a scalar"));
  }
  return absl::OkStatus();
}

template <bool kChannelsFirst>
absl::Status CheckBias(const KernelContext& context) {
  const Tensor& value = context.input(0);
  TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(value, 2, "value"));
  return ExpectShape(context.input(1),
                     {value.dim(kChannelsFirst ? 1 : value.rank() - 1)},
                     "bias");
}

absl::StatusOr<std::unique_ptr<Kernel>> MakeBiasAdd(KernelSetup& setup) {
  ElementwiseOptions options = {.check = CheckBias<false>};
  const std::string format = setup.attrs.String("data_format");
  if (format == "NCHW") {
    options = {.check = CheckBias<true>, .vector_input = 1, .vector_axis = 1};
  } else if (format != "NHWC") {
    return InvalidArgument("data_format must be NHWC or NCHW, not ", format);
  }
  return Elementwise(AddLoops(), options)(setup);
}

void AddDivisionKernels(KernelRegistry& kernels) {
  constexpr ElementwiseOptions kDivision = {.cost = 2, .check = CheckDivisor};
  const LoopTable divide = Loops<2>(ArithmeticTypes(), kDivide);
  kernels.Add("Div", Elementwise(divide, kDivision));
  kernels.Add("RealDiv", Elementwise(divide, kDivision));
  kernels.Add("TruncateDiv",
              Elementwise(divide | Loops<2>(FloatTypes(),
                                            [](auto x, auto y) {
                                              return std::trunc(x / y);
                                            }),
                          kDivision));
  kernels.Add("FloorDiv",
              Elementwise(Loops<2>(RealTypes(), kFloorDivide), kDivision));
  kernels.Add("FloorMod",
              Elementwise(Loops<2>(RealTypes(), kFloorMod), kDivision));
  for (const char* op : {"Mod", "TruncateMod"})
    kernels.Add(op,
                Elementwise(Loops<2>(RealTypes(), kTruncateMod), kDivision));
}

// Ops for which a zero on one side hides an infinity or NaN on the other.
void AddZeroAbsorbingKernels(KernelRegistry& kernels) {
  const auto add = [&](const char* op, int cost, auto function) {
    kernels.Add(op,
                Elementwise(Loops<2>(FieldTypes(), function), {.cost = cost}));
  };
  add("DivNoNan", kCheapElement,
      []<typename T>(T x, T y) { return y == T{} ? T{} : x / y; });
  add("MulNoNan", kCheapElement,
      []<typename T>(T x, T y) { return y == T{} ? T{} : x * y; });
  add("Xdivy", kCheapElement,
      []<typename T>(T x, T y) { return x == T{} ? T{} : x / y; });
  add("Xlogy", kScalarMathElement,
      []<typename T>(T x, T y) { return x == T{} ? T{} : x * std::log(y); });
  add("Xlog1py", kScalarMathElement,
      []<typename T>(T x, T y) { return x == T{} ? T{} : x * Log1p(y); });
}

absl::Status AddStrings(KernelContext& context) {
  const Tensor& x = context.input(0);
  const Tensor& y = context.input(1);
  TROUPE_ASSIGN_OR_RETURN(const Shape shape,
                          BroadcastShapes(x.shape(), y.shape()));
  TROUPE_ASSIGN_OR_RETURN(Tensor * sum, context.AllocateOutput(0, shape));
  TROUPE_ASSIGN_OR_RETURN(const Layout in_x, BroadcastLayout(x.shape(), shape));
  TROUPE_ASSIGN_OR_RETURN(const Layout in_y, BroadcastLayout(y.shape(), shape));
  return SetStrings(*sum, [&](StringSetter set) {
    int64_t next = 0;
    ForEachInBox(shape, in_x, in_y, [&](int64_t i, int64_t j) {
      set(next++, {x.data<std::string>()[i], y.data<std::string>()[j]});
    });
  });
}

}  // namespace

LoopTable AddLoops() { return Loops<2>(ArithmeticTypes(), Plus()); }
LoopTable MultiplyLoops() { return Loops<2>(ArithmeticTypes(), Times()); }
LoopTable MaximumLoops() { return Loops<2>(RealTypes(), Larger()); }
LoopTable MinimumLoops() { return Loops<2>(RealTypes(), Smaller()); }

void AddArithmeticKernels(KernelRegistry& kernels) {
  kernels.Add("Add", [](KernelSetup& setup) {
    return setup.output_types[0] == DType::kString
               ? KernelOf(AddStrings)(setup)
               : Elementwise(AddLoops())(setup);
  });
  kernels.Add("AddV2", Elementwise(AddLoops()));
  kernels.Add("BiasAdd", MakeBiasAdd);
  kernels.Add("BiasAddV1",
              Elementwise(AddLoops(), {.check = CheckBias<false>}));
  kernels.Add("Sub", Elementwise(Loops<2>(ArithmeticTypes(), Minus())));
  kernels.Add("Mul", Elementwise(MultiplyLoops()));
  kernels.Add("Maximum", Elementwise(MaximumLoops()));
  kernels.Add("Minimum", Elementwise(MinimumLoops()));
  kernels.Add("SquaredDifference",
              Elementwise(Loops<2>(NumberTypes(),
                                   [](auto x, auto y) {
                                     return Times()(Minus()(x, y),
                                                    Minus()(x, y));
                                   }) |
                          Loops<2>(ComplexTypes(), []<typename T>(T x, T y) {
                            return T{std::norm(x - y)};
                          })));
  static constexpr auto kClip = [](auto x, auto low, auto high) {
    return Larger()(Smaller()(x, high), low);
  };
  const auto clip_parts = []<typename T>(T z, T low, T high) {
    return T(kClip(z.real(), low.real(), high.real()),
             kClip(z.imag(), low.imag(), high.imag()));
  };
  kernels.Add("ClipByValue",
              Elementwise(Loops<3>(RealTypes(), kClip) |
                              Loops<3>(ComplexTypes(), clip_parts),
                          {.check = CheckClipBounds}));
  const LoopTable float_power = {{DType::kFloat, FloatPowerLoop<float>},
                                 {DType::kDouble, FloatPowerLoop<double>}};
  kernels.Add(
      "Pow", Elementwise(float_power | Loops<2>(IndexTypes(), kIntegerPower) |
                             Loops<2>(ComplexTypes(),
                                      []<typename T>(T x, T y) {
                                        return T(ComplexPower(x, y));
                                      }),
                         {.cost = kScalarMathElement, .check = CheckExponent}));
  kernels.Add(
      "Atan2",
      Elementwise(Loops<2>(FloatTypes(),
                           [](auto y, auto x) { return std::atan2(y, x); }),
                  {.cost = kScalarMathElement}));
  kernels.Add("NextAfter",
              Elementwise(Loops<2>(FloatTypes(), [](auto x, auto y) {
                return std::nextafter(x, y);
              })));
  AddDivisionKernels(kernels);
  AddZeroAbsorbingKernels(kernels);
}

}  // namespace troupe
