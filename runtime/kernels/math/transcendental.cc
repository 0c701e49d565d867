// Exponentials, logarithms and the activations built on them. A function that
// chains lack is written once, for a packet of floats and for a single double.
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "Eigen/Core"
#include "runtime/kernels/chain/tile.h"
#include "runtime/kernels/math/complex_functions.h"
#include "runtime/kernels/math/elementwise.h"
#include "runtime/kernels/math/math_kernels.h"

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

template <ElementFunction kFunction>
void ChainLoop(const void* const* inputs, void* output, int64_t count,
               float /*parameter*/) {
  const chain::TileInstruction map = {.function = kFunction, .x = 1, .y = 1};
  float* const addresses[] = {
      static_cast<float*>(output),
      static_cast<float*>(const_cast<void*>(inputs[0]))};
  TROUPE_FOR_ISA(chain::RunTile)(&map, 1, addresses, {1, count});
}

// Floats get the very results that they would in a chain.
template <ElementFunction kFunction, typename Function>
LoopTable AsInChains(Function of_double) {
  return LoopTable{{DType::kFloat, ChainLoop<kFunction>}} |
         Loops<1>(TypeList<double>(), of_double);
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
  using enum ElementFunction;
  add("Exp", AsInChains<kExp>([](double x) { return std::exp(x); }) |
                 Loops<1>(ComplexTypes(), [](auto z) { return std::exp(z); }));
  add("Log", AsInChains<kLog>([](double x) { return std::log(x); }) |
                 Loops<1>(ComplexTypes(), [](auto z) { return std::log(z); }));
  add("Expm1", UnaryLoops([](auto x) { return simd::pexpm1(x); }) |
                   Loops<1>(ComplexTypes(), []<typename T>(T z) {
                     return T(ComplexExpm1(z));
                   }));
  add("Log1p", UnaryLoops([](auto x) { return simd::plog1p(x); }) |
                   Loops<1>(ComplexTypes(), [](auto z) { return Log1p(z); }));
  add("Sin", UnaryLoops([](auto x) { return simd::psin(x); }) |
                 Loops<1>(ComplexTypes(), [](auto z) { return std::sin(z); }));
  add("Cos", UnaryLoops([](auto x) { return simd::pcos(x); }) |
                 Loops<1>(ComplexTypes(), [](auto z) { return std::cos(z); }));
  add("Tanh",
      AsInChains<kTanh>([](double x) { return std::tanh(x); }) |
          Loops<1>(ComplexTypes(), [](auto z) { return std::tanh(z); }));
  add("Erf", AsInChains<kErf>([](double x) { return std::erf(x); }));
  add("Erfc", AsInChains<kErfc>([](double x) { return std::erfc(x); }));
  add("Sigmoid", AsInChains<kSigmoid>([](double x) {
                   return 1 / (1 + std::exp(-x));
                 }) | Loops<1>(ComplexTypes(), []<typename T>(T z) {
                   return T(ComplexSigmoid(z));
                 }));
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
