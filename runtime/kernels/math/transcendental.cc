// Exponentials, logarithms and the activations built on them. Each function is
// written once, for a SIMD packet of floats and for a single double.
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "Eigen/Core"
#include "runtime/kernels/math/elementwise.h"
#include "runtime/kernels/math/math_kernels.h"
#include "unsupported/Eigen/SpecialFunctions"

namespace troupe {
namespace {

namespace simd = Eigen::internal;

using Packet = simd::packet_traits<float>::type;
constexpr int64_t kLanes = sizeof(Packet) / sizeof(float);

// The last elements are padded to a packet, so that a value's result does not
// depend on its position.
template <typename Function, size_t... kInput>
[[gnu::flatten]] void PacketLoop(const void* const* inputs, void* output,
                                 int64_t count, float /*parameter*/) {
  const float* const sources[] = {static_cast<const float*>(inputs[kInput])...};
  auto* results = static_cast<float*>(output);
  for (int64_t next = 0; next < count; next += kLanes) {
    const int64_t lanes = count - next;
    const auto load = [&](const float* source) {
      if (lanes >= kLanes) [[likely]]
        return simd::ploadu<Packet>(source + next);
      Packet padded = simd::pset1<Packet>(source[next]);
      for (int64_t i = 1; i < lanes; ++i) padded[i] = source[next + i];
      return padded;
    };
    const Packet result = Function()(load(sources[kInput])...);
    if (lanes >= kLanes) [[likely]] {
      simd::pstoreu(results + next, result);
    } else {
      for (int64_t i = 0; i < kLanes; ++i) {
        if (i < lanes) results[next + i] = result[i];
      }
    }
  }
}

template <typename Function>
LoopTable UnaryLoops(Function function) {
  return LoopTable{{DType::kFloat, PacketLoop<Function, 0>}} |
         Loops<1>(TypeList<double>(), function);
}

template <typename Function>
KernelFactory Gradient(Function function) {
  return Elementwise(LoopTable{{DType::kFloat, PacketLoop<Function, 0, 1>}} |
                         Loops<2>(TypeList<double>(), function),
                     {.cost = kVectorMathElement, .check = ExpectSameShapes});
}

// The highest power's coefficient comes first.
template <size_t kCount>
Packet Polynomial(const float (&coefficients)[kCount], Packet x) {
  Packet sum = simd::pset1<Packet>(coefficients[0]);
#pragma GCC unroll 16
  for (size_t i = 1; i < kCount; ++i) sum = sum * x + coefficients[i];
  return sum;
}

// exp(x) = 2^n exp(r), where r = x - n log(2) is small enough for a short
// Taylor series. Results too small to be normal floats are zero, as in
// TensorFlow. That lets n be added straight to the exponent's bits, where
// Eigen's pexp spends half its time on subnormal results.
Packet Exp(Packet x) {
  using Bits [[gnu::vector_size(sizeof(Packet))]] = uint32_t;
  constexpr float kLogOfSmallestNormal = -87.3365F;
  constexpr float kLogOfLargest = 88.72283F;
  // Short, so that multiples are exact.
  constexpr float kLog2High = 0x1.63p-1F;
  constexpr float kLog2Low = std::numbers::ln2 - kLog2High;
  // Leaves an integer in a sum's low bits.
  constexpr float kRounder = 0x1.8p23F;
  constexpr float kSeries[] = {1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24,
                               1.0F / 6,    0.5F,       1,          1};
  const Packet rounded = x * std::numbers::log2e_v<float> + kRounder;
  const Packet n = rounded - kRounder;
  const Packet fraction = Polynomial(kSeries, x - n * kLog2High - n * kLog2Low);
  const auto result = std::bit_cast<Packet>(
      std::bit_cast<Bits>(fraction) + (std::bit_cast<Bits>(rounded) << 23));
  const Packet infinity_or_nan = x + std::numeric_limits<float>::infinity();
  return x < kLogOfSmallestNormal ? Packet{}
         : x <= kLogOfLargest     ? result
                                  : infinity_or_nan;
}
double Exp(double x) { return std::exp(x); }

// For x >= 0, erfc(x) = exp(-x^2) t P(t), where t = 1 / (1 + x/2). P is a
// least-squares fit on [0, 10.1], past which the result underflows.
Packet Erfc(Packet x) {
  constexpr float kCoefficients[] = {
      -0.0624810234F, 0.299886763F, -0.516156673F, 0.308092088F, -0.0452185608F,
      0.209698603F,   0.241537347F, 0.282564223F,  0.282077014F};
  constexpr float kLimit = 10.1F;
  Packet magnitude = simd::pabs(x);
  magnitude = magnitude > kLimit ? simd::pset1<Packet>(kLimit) : magnitude;
  const Packet t = 1 / (1 + magnitude / 2);
  // The exponential would magnify the rounding error of the square.
  const Packet square = magnitude * magnitude;
  const Packet square_error =
      simd::pmadd(magnitude, magnitude, Packet{-square});
  const Packet tail =
      Exp(-square) * (1 - square_error) * t * Polynomial(kCoefficients, t);
  return x < 0 ? 2 - tail : tail;
}
double Erfc(double x) { return std::erfc(x); }

constexpr double kSeluScale = 1.0507009873554804934;
constexpr double kSeluScaledAlpha = 1.7580993408473768599;

template <typename P>
P Splat(double value) {
  return simd::pset1<P>(value);
}

}  // namespace

void AddTranscendentalKernels(KernelRegistry& kernels) {
  const auto add = [&](const char* op, const LoopTable& loops) {
    kernels.Add(op, Elementwise(loops, {.cost = kVectorMathElement}));
  };
  add("Exp", UnaryLoops([](auto x) { return Exp(x); }) |
                 Loops<1>(ComplexTypes(), [](auto z) { return std::exp(z); }));
  add("Log", UnaryLoops([](auto x) { return simd::plog(x); }) |
                 Loops<1>(ComplexTypes(), [](auto z) { return std::log(z); }));
  add("Expm1", UnaryLoops([](auto x) { return simd::pexpm1(x); }));
  add("Log1p", UnaryLoops([](auto x) { return simd::plog1p(x); }));
  add("Sin", UnaryLoops([](auto x) { return simd::psin(x); }));
  add("Cos", UnaryLoops([](auto x) { return simd::pcos(x); }));
  add("Tanh", UnaryLoops([](auto x) { return simd::ptanh(x); }));
  add("Erf", UnaryLoops([](auto x) { return simd::perf(x); }));
  add("Erfc", UnaryLoops([](auto x) { return Erfc(x); }));
  add("Sigmoid", UnaryLoops([](auto x) { return 1 / (1 + Exp(-x)); }));
  add("Softplus", UnaryLoops([]<typename P>(P x) {
        return (x < 0 ? P{} : x) + simd::plog1p(Exp(-simd::pabs(x)));
      }));
  add("Elu", UnaryLoops([](auto x) { return x < 0 ? Exp(x) - 1 : x; }));
  add("Selu", UnaryLoops([]<typename P>(P x) {
        return x < 0 ? Splat<P>(kSeluScaledAlpha) * (Exp(x) - 1)
                     : Splat<P>(kSeluScale) * x;
      }));

  kernels.Add("SoftplusGrad",
              Gradient([](auto dy, auto x) { return dy / (1 + Exp(-x)); }));
  kernels.Add("EluGrad", Gradient([](auto dy, auto y) {
                return y < 0 ? dy * (y + 1) : dy;
              }));
  kernels.Add("SeluGrad", Gradient([]<typename P>(P dy, P y) {
                return dy * (y < 0 ? y + Splat<P>(kSeluScaledAlpha)
                                   : Splat<P>(kSeluScale));
              }));
}

}  // namespace troupe
