// Functions that are defined by integrals, with SciPy's conventions.
#ifndef TROUPE_RUNTIME_KERNELS_NUMERICS_INTEGRALS_H_
#define TROUPE_RUNTIME_KERNELS_NUMERICS_INTEGRALS_H_

namespace troupe {

// exp(-x^2) times the integral of exp(t^2) from 0 to x.
double DawsonIntegral(double x);

// The integral of exp(t) / t up to x. As in TensorFlow, NaN for a negative x.
double ExponentialIntegral(double x);

// The integrals of cos(pi t^2 / 2) and sin(pi t^2 / 2) from 0 to x.
double FresnelCosine(double x);
double FresnelSine(double x);

// The integral of log(t) / (1 - t) from 1 to x.
double SpenceIntegral(double x);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_NUMERICS_INTEGRALS_H_
