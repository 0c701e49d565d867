// Householder reflections H = I - tau v v*, and the QR factorisations that are
// made of them. The first element of v is 1 and is not stored.
#ifndef TROUPE_RUNTIME_KERNELS_ALGEBRA_REFLECTIONS_H_
#define TROUPE_RUNTIME_KERNELS_ALGEBRA_REFLECTIONS_H_

#include <vector>

#include "runtime/kernels/algebra/matrix.h"

namespace troupe::algebra {

// Returns tau of the reflection that turns `x` into a real multiple of the
// first axis, with the sign opposite to that of x[0]. Leaves that multiple in
// x[0], and the rest of v after it.
template <typename T>
T MakeReflection(T* x, int64_t count);

// H a and a H*. v[0] is not read.
template <typename T>
void ReflectColumns(const T* v, T tau, const Block<T>& a);
template <typename T>
void ReflectRows(const T* v, T tau, const Block<T>& a);

// The unitary matrix Q = H0* H1* ..., where the v of reflection k starts on the
// diagonal in column k of `vectors`.
template <typename T>
struct Reflections {
  void Apply(const Work& work, const Block<T>& a) const;         // Q a
  void ApplyAdjoint(const Work& work, const Block<T>& a) const;  // Q* a

  Block<T> vectors;
  std::vector<T> taus;
};

// a = Q R. Leaves R on and above the diagonal of `a`, and Q's vectors below it.
template <typename T>
Reflections<T> FactorQr(const Work& work, const Block<T>& a);

// The same for the columns in the `order` that this sets, which always takes
// the longest that is left. The diagonal of R thus falls in magnitude.
template <typename T>
Reflections<T> FactorPivotedQr(const Work& work, const Block<T>& a,
                               std::vector<int64_t>& order);

}  // namespace troupe::algebra

#endif  // TROUPE_RUNTIME_KERNELS_ALGEBRA_REFLECTIONS_H_
