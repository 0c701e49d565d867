#include "runtime/kernels/math/complex_functions.h"

namespace troupe {

std::complex<double> ComplexExpm1(std::complex<double> z) {
  const double half_sine = std::sin(z.imag() / 2);
  const double growth = std::exp(z.real());
  return {std::expm1(z.real()) - 2 * growth * half_sine * half_sine,
          growth * std::sin(z.imag())};
}

std::complex<double> ComplexLog1p(std::complex<double> z) {
  if (!(std::norm(z) < 0.25)) return std::log(1.0 + z);
  return {std::log1p(2 * z.real() + std::norm(z)) / 2,
          std::atan2(z.imag(), 1 + z.real())};
}

std::complex<double> ComplexSigmoid(std::complex<double> z) {
  if (z.real() > 0) return 1.0 / (1.0 + std::exp(-z));
  return std::exp(z) / (1.0 + std::exp(z));
}

std::complex<double> ComplexPower(std::complex<double> base,
                                  std::complex<double> exponent) {
  return std::pow(base, exponent);
}

}  // namespace troupe
