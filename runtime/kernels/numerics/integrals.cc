// Each is a power series near zero and an expansion at infinity beyond, with
// the border where both are exact to about the last bit of a double.
#include "runtime/kernels/numerics/integrals.h"

#include <cmath>
#include <complex>
#include <limits>
#include <numbers>

namespace troupe {
namespace {

constexpr double kNegligibleTerm = 0x1p-55;

// The sum of x^n / (n! (step n + offset)) over n from 1.
template <typename T>
T ExponentialSeries(T x, int step, int offset) {
  T sum = 0;
  T power = x;
  for (int n = 1;
       std::norm(power) > std::norm(sum) * (kNegligibleTerm * kNegligibleTerm);
       ++n) {
    sum += power / static_cast<double>(step * n + offset);
    power *= x / (n + 1.0);
  }
  return sum;
}

// 1 + a / x + a (a + 1) / x^2 + ..., up to its least term.
double AsymptoticSeries(double a, double x) {
  double sum = 1;
  for (double term = 1; a < x && term > kNegligibleTerm; ++a)
    sum += term *= a / x;
  return sum;
}

// The cosine's integral is the real part, and the sine's the imaginary.
std::complex<double> FresnelIntegrals(double x) {
  using std::numbers::pi;
  constexpr std::complex<double> kLimit(0.5, 0.5);
  if (std::isnan(x)) return {x, x};
  if (x < 0) return -FresnelIntegrals(-x);
  if (x > 1e16) return kLimit;
  if (x < 2) {
    const std::complex<double> phase(0, pi / 2 * x * x);
    const std::complex<double> first_terms = 1.0 + phase / 3.0;
    return x * (x < 1e-5 ? first_terms : 1.0 + ExponentialSeries(phase, 2, 1));
  }
  // It is kLimit erf(z). This is Laplace's continued fraction for erfc.
  const std::complex<double> z = std::sqrt(pi) * x * std::conj(kLimit);
  std::complex<double> fraction = z;
  for (int n = 12 + static_cast<int>(260 / (x * x)); n > 0; --n)
    fraction = z + 0.5 * n / fraction;
  return kLimit * (1.0 - std::polar(std::numbers::inv_sqrtpi,
                                    pi / 2 * std::fmod(x * x, 4)) /
                             fraction);
}

// For x in [0, 1/2].
double Dilogarithm(double x) {
  double sum = 0;
  double power = x;
  for (int n = 1; power > sum * kNegligibleTerm; ++n, power *= x)
    sum += power / (n * n);
  return sum;
}

}  // namespace

double DawsonIntegral(double x) {
  const double square = x * x;
  if (square < 40)
    return x * std::exp(-square) * (1 + ExponentialSeries(square, 2, 1));
  return 0.5 / x * AsymptoticSeries(0.5, square);
}

double ExponentialIntegral(double x) {
  if (x < 0) return std::numeric_limits<double>::quiet_NaN();
  if (x < 42)
    return std::numbers::egamma + std::log(x) + ExponentialSeries(x, 1, 0);
  return std::exp(x) / x * AsymptoticSeries(1, x);
}

double FresnelCosine(double x) { return FresnelIntegrals(x).real(); }
double FresnelSine(double x) { return FresnelIntegrals(x).imag(); }

double SpenceIntegral(double x) {
  constexpr double kAtZero = std::numbers::pi * std::numbers::pi / 6;
  if (!std::isfinite(x) || x < 0)
    return std::numeric_limits<double>::quiet_NaN();
  if (x == 0) return kAtZero;
  if (x < 0.5) return kAtZero - std::log(x) * std::log1p(-x) - Dilogarithm(x);
  if (x <= 1) return Dilogarithm(1 - x);
  const double mirrored =
      x <= 2 ? Dilogarithm((x - 1) / x) : SpenceIntegral(1 / x);
  return -mirrored - std::log(x) * std::log(x) / 2;
}

}  // namespace troupe
