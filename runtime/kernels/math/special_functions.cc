// The gamma function and its kin, inverse error functions, Bessel functions and
// integrals. All are computed in double, whatever the type.
#include <cmath>
#include <limits>
#include <numbers>

#include "Eigen/Core"
#include "runtime/kernels/math/elementwise.h"
#include "runtime/kernels/math/math_kernels.h"
#include "runtime/kernels/numerics/integrals.h"
#include "unsupported/Eigen/SpecialFunctions"

namespace troupe {
namespace {

namespace special = Eigen::numext;

// The series behind Zeta and Polygamma has a term for each unit by which its
// offset is below zero. Past this it would run for too long, and gives NaN.
constexpr double kLowestSeriesOffset = -1e5;

bool SeriesIsTooLong(double offset) {
  return offset < kLowestSeriesOffset && offset != std::floor(offset);
}

double Zeta(double x, double q) {
  return SeriesIsTooLong(q) ? std::numeric_limits<double>::quiet_NaN()
                            : special::zeta(x, q);
}

double Polygamma(double order, double x) {
  return order != 0 && SeriesIsTooLong(x)
             ? std::numeric_limits<double>::quiet_NaN()
             : special::polygamma(order, x);
}

double Ndtri(double probability) {
  return probability >= 0 && probability <= 1
             ? special::ndtri(probability)
             : std::numeric_limits<double>::quiet_NaN();
}

double Erfinv(double x) { return Ndtri(0.5 * x + 0.5) / std::numbers::sqrt2; }

double RandomGammaGrad(double alpha, double sample) {
  return special::gamma_sample_der_alpha(alpha, sample);
}

// kFunction takes and returns doubles.
template <int kArity, auto kFunction>
KernelFactory InDouble(absl::Status (*check)(const KernelContext&) = nullptr) {
  constexpr int kCost = 200;
  return Elementwise(
      Loops<kArity>(FloatTypes(),
                    []<typename T>(T x, auto... rest) {
                      return static_cast<T>(kFunction(x, rest...));
                    }),
      {.cost = kCost, .check = check});
}

void AddBesselKernels(KernelRegistry& kernels) {
  kernels.Add("BesselI0", InDouble<1, special::bessel_i0<double>>());
  kernels.Add("BesselI0e", InDouble<1, special::bessel_i0e<double>>());
  kernels.Add("BesselI1", InDouble<1, special::bessel_i1<double>>());
  kernels.Add("BesselI1e", InDouble<1, special::bessel_i1e<double>>());
  kernels.Add("BesselJ0", InDouble<1, special::bessel_j0<double>>());
  kernels.Add("BesselJ1", InDouble<1, special::bessel_j1<double>>());
  kernels.Add("BesselK0", InDouble<1, special::bessel_k0<double>>());
  kernels.Add("BesselK0e", InDouble<1, special::bessel_k0e<double>>());
  kernels.Add("BesselK1", InDouble<1, special::bessel_k1<double>>());
  kernels.Add("BesselK1e", InDouble<1, special::bessel_k1e<double>>());
  kernels.Add("BesselY0", InDouble<1, special::bessel_y0<double>>());
  kernels.Add("BesselY1", InDouble<1, special::bessel_y1<double>>());
}

}  // namespace

void AddSpecialFunctionKernels(KernelRegistry& kernels) {
  kernels.Add("Lgamma", InDouble<1, special::lgamma<double>>());
  kernels.Add("Digamma", InDouble<1, special::digamma<double>>());
  kernels.Add("Ndtri", InDouble<1, Ndtri>());
  kernels.Add("Erfinv", InDouble<1, Erfinv>());
  kernels.Add("Igamma", InDouble<2, special::igamma<double>>());
  kernels.Add("Igammac", InDouble<2, special::igammac<double>>());
  kernels.Add("IgammaGradA", InDouble<2, special::igamma_der_a<double>>());
  kernels.Add("RandomGammaGrad", InDouble<2, RandomGammaGrad>());
  kernels.Add("Zeta", InDouble<2, Zeta>());
  kernels.Add("Polygamma", InDouble<2, Polygamma>());
  kernels.Add("Betainc",
              InDouble<3, special::betainc<double>>(ExpectSameShapesOrScalars));
  kernels.Add("Dawsn", InDouble<1, DawsonIntegral>());
  kernels.Add("Expint", InDouble<1, ExponentialIntegral>());
  kernels.Add("FresnelCos", InDouble<1, FresnelCosine>());
  kernels.Add("FresnelSin", InDouble<1, FresnelSine>());
  kernels.Add("Spence", InDouble<1, SpenceIntegral>());
  AddBesselKernels(kernels);
}

}  // namespace troupe
