// The singular value decomposition. Its vectors are defined only up to their
// signs, which follow from the method. So the methods, and the sizes at which
// one gives way to another, are those that TensorFlow uses.
#ifndef TROUPE_RUNTIME_KERNELS_ALGEBRA_SVD_H_
#define TROUPE_RUNTIME_KERNELS_ALGEBRA_SVD_H_

#include <vector>

#include "runtime/kernels/algebra/matrix.h"

namespace troupe::algebra {

// a = u diag(values) v*
template <typename T>
struct Svd {
  std::vector<double> values;  // Falling.
  Matrix<T> u;
  Matrix<T> v;
};

enum class SingularVectors {
  kNone,  // `u` and `v` are meaningless.
  kThin,  // One for each value.
  kFull,  // Both matrices are square.
};

// `a` is not empty, and has been through Normalize.
template <typename T>
Svd<T> FactorSvd(const Work& work, Matrix<T> a, SingularVectors vectors);

// Its parts. Matrices with fewer columns than this go to the first.
inline constexpr int64_t kJacobiColumns = 16;
template <typename T>
Svd<T> JacobiSvd(const Work& work, Matrix<T> a, SingularVectors vectors);
// The full decomposition of the (size + 1) x size matrix with this diagonal and
// these elements under it.
Svd<double> BidiagonalSvd(const Work& work, const double* diagonal,
                          const double* below, int64_t size);

}  // namespace troupe::algebra

#endif  // TROUPE_RUNTIME_KERNELS_ALGEBRA_SVD_H_
