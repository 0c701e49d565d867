// Functions of complex numbers that the standard library lacks, or that it
// defines otherwise than TensorFlow.
#ifndef TROUPE_RUNTIME_KERNELS_MATH_COMPLEX_FUNCTIONS_H_
#define TROUPE_RUNTIME_KERNELS_MATH_COMPLEX_FUNCTIONS_H_

#include <cmath>
#include <complex>
#include <concepts>

namespace troupe {

// Both keep their precision near zero.
std::complex<double> ComplexExpm1(std::complex<double> z);
std::complex<double> ComplexLog1p(std::complex<double> z);

std::complex<double> ComplexSigmoid(std::complex<double> z);
std::complex<double> ComplexPower(std::complex<double> base,
                                  std::complex<double> exponent);

// These two take real numbers too, and keep their argument's type.
template <typename T>
T Conjugate(T x) {
  if constexpr (std::floating_point<T>) {
    return x;
  } else {
    return std::conj(x);
  }
}

template <typename T>
T Log1p(T x) {
  if constexpr (std::floating_point<T>) {
    return std::log1p(x);
  } else {
    return T(ComplexLog1p(x));
  }
}

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_MATH_COMPLEX_FUNCTIONS_H_
