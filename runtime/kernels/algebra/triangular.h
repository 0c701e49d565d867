// Triangular systems, and the factorisations that lead to them. All work in
// place.
#ifndef TROUPE_RUNTIME_KERNELS_ALGEBRA_TRIANGULAR_H_
#define TROUPE_RUNTIME_KERNELS_ALGEBRA_TRIANGULAR_H_

#include <vector>

#include "runtime/kernels/algebra/matrix.h"

namespace troupe::algebra {

// The part of a square matrix that is read.
enum class Triangle { kLower, kLowerWithUnitDiagonal, kUpper };

// Replaces `b` by the x for which a x = b.
template <typename T>
void SolveTriangular(const Work& work, const Block<T>& a, Triangle triangle,
                     const Block<T>& b);

// Replaces a square `a` by L, without its diagonal of ones, and U. Step k has
// exchanged row k with the row that element k of the result names.
template <typename T>
std::vector<int64_t> FactorLu(const Work& work, const Block<T>& a);

// Whether no pivot of those factors is zero or NaN.
template <typename T>
bool HasAllPivots(const Block<T>& factors);

// Replaces `b` by the x for which a x = b, and `a` by its factors. False if it
// has no inverse.
template <typename T>
bool SolveByLu(const Work& work, const Block<T>& a, const Block<T>& b);

// Replaces a Hermitian matrix, of which the lower triangle is read, by its
// lower Cholesky factor. False if it is not positive definite.
template <typename T>
bool FactorCholesky(const Work& work, const Block<T>& a);

}  // namespace troupe::algebra

#endif  // TROUPE_RUNTIME_KERNELS_ALGEBRA_TRIANGULAR_H_
