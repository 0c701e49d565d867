// Eigenvalues and eigenvectors. Their order, signs and phases follow from the
// shifts and rotations of the QR iterations, so those are chosen as TensorFlow
// chooses them. Each function gives nothing if the matrix is not finite or the
// iterations do not converge.
#ifndef TROUPE_RUNTIME_KERNELS_ALGEBRA_EIGENVALUES_H_
#define TROUPE_RUNTIME_KERNELS_ALGEBRA_EIGENVALUES_H_

#include <optional>
#include <vector>

#include "runtime/kernels/algebra/matrix.h"

namespace troupe::algebra {

template <typename Value, typename T>
struct Eigensystem {
  std::vector<Value> values;
  Matrix<T> vectors;  // Columns of length one, if they were asked for.
};

// Reads the lower triangle. The values rise.
template <typename T>
std::optional<Eigensystem<double, T>> HermitianEigensystem(const Work& work,
                                                           Matrix<T> a,
                                                           bool with_vectors);

// The values of a complex matrix rise in magnitude. Those of a real one are in
// the order of its Schur form.
template <typename T>
std::optional<Eigensystem<Complex, Complex>> GeneralEigensystem(
    const Work& work, Matrix<T> a, bool with_vectors);

// a = scale u t u*, where u is unitary and t is upper triangular. A real
// matrix's real eigenvalues are exactly real in t. The others are pairs of
// neighbours, of which the first has the positive imaginary part.
struct SchurForm {
  Matrix<Complex> t;
  Matrix<Complex> u;  // Without rows, unless it was asked for.
  double scale;
};

template <typename T>
std::optional<SchurForm> FactorSchur(const Work& work, Matrix<T> a,
                                     bool with_vectors);

}  // namespace troupe::algebra

#endif  // TROUPE_RUNTIME_KERNELS_ALGEBRA_EIGENVALUES_H_
