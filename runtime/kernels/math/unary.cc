// Functions of one tensor that are plain arithmetic or a call to the C library,
// and their gradients.
#include <algorithm>
#include <cmath>

#include "runtime/kernels/math/arithmetic.h"
#include "runtime/kernels/math/complex_functions.h"
#include "runtime/kernels/math/elementwise.h"
#include "runtime/kernels/math/math_kernels.h"
#include "runtime/kernels/numerics/csr_matrix.h"

namespace troupe {
namespace {

constexpr auto kNegate = []<typename T>(T x) -> T {
  if constexpr (std::is_integral_v<T>) {
    return Minus()(T{0}, x);
  } else {
    return -x;
  }
};

constexpr auto kAbs = []<typename T>(T x) -> T {
  if constexpr (std::is_integral_v<T>) {
    return x < 0 ? kNegate(x) : x;
  } else {
    return std::abs(x);
  }
};

template <typename Types, typename Function>
KernelFactory Unary(Function function, int cost = kCheapElement) {
  return Elementwise(Loops<1>(Types(), function), {.cost = cost});
}

template <typename Function>
KernelFactory ActivationGradient(Function function,
                                 const char* parameter = nullptr) {
  return Elementwise(Loops<2>(FloatTypes(), function),
                     {.parameter = parameter, .check = ExpectSameShapes});
}

// The gradient of a function whose result is y, for real and complex numbers.
template <typename Function>
KernelFactory FieldGradient(Function function) {
  return Elementwise(Loops<2>(FieldTypes(), function),
                     {.check = ExpectSameShapes});
}

void AddAlgebraicKernels(KernelRegistry& kernels) {
  kernels.Add("Abs", Unary<NumberTypes>(kAbs));
  kernels.Add("Neg", Unary<ArithmeticTypes>(kNegate));
  const LoopTable complex_sign = Loops<1>(ComplexTypes(), []<typename T>(T z) {
    return z == T{} ? T{} : z / std::abs(z);
  });
  kernels.Add(
      "Sign",
      Elementwise(
          complex_sign | Loops<1>(NumberTypes(), []<typename T>(T x) -> T {
            return x != x ? x : (x > 0 ? T{1} : T{0}) - (x < 0 ? T{1} : T{0});
          })));
  kernels.Add("Square",
              Unary<ArithmeticTypes>([](auto x) { return Times()(x, x); }));
  kernels.Add("Sqrt", Unary<FieldTypes>([](auto x) { return std::sqrt(x); }));
  kernels.Add("Rsqrt", Unary<FieldTypes>([]<typename T>(T x) {
                return T{1} / std::sqrt(x);
              }));
  for (const char* op : {"Reciprocal", "Inv"})
    kernels.Add(op,
                Unary<FieldTypes>([]<typename T>(T x) { return T{1} / x; }));

  kernels.Add("SqrtGrad", FieldGradient([]<typename T>(T y, T dy) {
                return dy == T{} ? T{} : dy * T{0.5} / Conjugate(y);
              }));
  kernels.Add("RsqrtGrad", FieldGradient([]<typename T>(T y, T dy) {
                y = Conjugate(y);
                return dy == T{} ? T{} : dy * y * T{-0.5} * (y * y);
              }));
  for (const char* op : {"ReciprocalGrad", "InvGrad"})
    kernels.Add(op, FieldGradient([]<typename T>(T y, T dy) {
                  return dy == T{} ? T{} : -dy * Conjugate(y) * Conjugate(y);
                }));
  // The graph conjugates y for these two.
  kernels.Add("TanhGrad", FieldGradient([]<typename T>(T y, T dy) {
                return dy * (T{1} - y * y);
              }));
  kernels.Add("SigmoidGrad", FieldGradient([]<typename T>(T y, T dy) {
                return dy * y * (T{1} - y);
              }));
}

void AddRoundingKernels(KernelRegistry& kernels) {
  kernels.Add("Floor", Unary<FloatTypes>([](auto x) { return std::floor(x); }));
  kernels.Add("Ceil", Unary<FloatTypes>([](auto x) { return std::ceil(x); }));
  const LoopTable to_nearest_even =
      Loops<1>(FloatTypes(), [](auto x) { return std::rint(x); }) |
      Loops<1>(IndexTypes(), [](auto x) { return x; });
  kernels.Add("Round", Elementwise(to_nearest_even));
  kernels.Add("Rint", Elementwise(to_nearest_even));
  kernels.Add("IsNan", Unary<FloatTypes>([](auto x) { return std::isnan(x); }));
  kernels.Add("IsInf", Unary<FloatTypes>([](auto x) { return std::isinf(x); }));
  kernels.Add("IsFinite",
              Unary<FloatTypes>([](auto x) { return std::isfinite(x); }));
}

void AddTrigonometricKernels(KernelRegistry& kernels) {
  const auto add = [&](const char* op, auto function) {
    kernels.Add(op, Unary<FieldTypes>(function, kScalarMathElement));
  };
  add("Tan", [](auto x) { return std::tan(x); });
  add("Asin", [](auto x) { return std::asin(x); });
  add("Acos", [](auto x) { return std::acos(x); });
  add("Atan", [](auto x) { return std::atan(x); });
  add("Sinh", [](auto x) { return std::sinh(x); });
  add("Cosh", [](auto x) { return std::cosh(x); });
  add("Asinh", [](auto x) { return std::asinh(x); });
  add("Acosh", [](auto x) { return std::acosh(x); });
  add("Atanh", [](auto x) { return std::atanh(x); });
}

void AddActivationKernels(KernelRegistry& kernels) {
  kernels.Add("Relu", Unary<NumberTypes>([](auto x) { return x < 0 ? 0 : x; }));
  kernels.Add("Relu6", Unary<NumberTypes>([](auto x) {
                const auto positive = x < 0 ? 0 : x;
                return positive > 6 ? 6 : positive;
              }));
  kernels.Add("LeakyRelu", Elementwise(Loops<1>(FloatTypes(),
                                                [](auto x, float alpha) {
                                                  return x > 0 ? x : x * alpha;
                                                }),
                                       {.parameter = "alpha"}));
  kernels.Add("Softsign",
              Unary<FloatTypes>([](auto x) { return x / (1 + std::abs(x)); }));

  // Multiplying by zero, unlike selecting it, lets a NaN gradient through.
  kernels.Add("ReluGrad", ActivationGradient([]<typename T>(T dy, T x) {
                return dy * (x > 0 ? T{1} : T{0});
              }));
  kernels.Add("Relu6Grad", ActivationGradient([]<typename T>(T dy, T x) {
                return dy * (((x > 0) & (x < 6)) ? T{1} : T{0});
              }));
  kernels.Add("LeakyReluGrad", ActivationGradient(
                                   [](auto dy, auto x, float alpha) {
                                     return x > 0 ? dy : dy * alpha;
                                   },
                                   "alpha"));
  kernels.Add("SoftsignGrad", ActivationGradient([](auto dy, auto x) {
                return dy / ((1 + std::abs(x)) * (1 + std::abs(x)));
              }));
}

void AddComplexPartKernels(KernelRegistry& kernels) {
  // The loops fix the output's type, which the node must declare.
  const auto declaring = [](KernelFactory factory) -> KernelFactory {
    return [factory](KernelSetup& setup) {
      const DType input = setup.input_types[0];
      const DType output = setup.output_types[0];
      const auto [real, complex] = std::minmax(input, output);
      if (!(real == DType::kFloat && complex == DType::kComplex64) &&
          !(real == DType::kDouble && complex == DType::kComplex128)) {
        setup.Fail(Unimplemented("dtype ", input, " cannot give ", output));
      }
      return factory(setup);
    };
  };
  const auto add_part = [&](const char* op, auto function) {
    kernels.Add(op, declaring(Unary<ComplexTypes>(function)));
  };
  add_part("Real", [](auto z) { return z.real(); });
  add_part("Imag", [](auto z) { return z.imag(); });
  add_part("ComplexAbs", [](auto z) { return std::abs(z); });
  add_part("Angle", [](auto z) { return std::arg(z); });
  kernels.Add("Complex",
              declaring(Elementwise(Loops<2>(FloatTypes(), [](auto x, auto y) {
                return std::complex(x, y);
              }))));
  kernels.Add("Conj", [](KernelSetup& setup) {
    if (setup.input_types[0] == DType::kVariant)
      return KernelOf(ConjugateCsrMatrix)(setup);
    return Unary<ComplexTypes>([](auto z) { return std::conj(z); })(setup);
  });
}

}  // namespace

void AddUnaryKernels(KernelRegistry& kernels) {
  AddAlgebraicKernels(kernels);
  AddRoundingKernels(kernels);
  AddTrigonometricKernels(kernels);
  AddActivationKernels(kernels);
  AddComplexPartKernels(kernels);
}

}  // namespace troupe
