// Dense matrices for the factorisations, stored by columns, and the few
// operations in which those spend their time. Throughout this folder T is
// double or Complex: narrower types are converted.
#ifndef TROUPE_RUNTIME_KERNELS_ALGEBRA_MATRIX_H_
#define TROUPE_RUNTIME_KERNELS_ALGEBRA_MATRIX_H_

#include <cmath>
#include <complex>
#include <cstdint>
#include <limits>
#include <memory>
#include <type_traits>

#include "runtime/core/cancellation.h"
#include "runtime/device/cpu_device.h"

// Instantiates a function template, given its declaration in terms of T.
// NOLINTBEGIN(bugprone-macro-parentheses): a template's name cannot have them.
#define TROUPE_FOR_REAL_AND_COMPLEX(function)           \
  template decltype(function<double>) function<double>; \
  template decltype(function<Complex>) function<Complex>
// NOLINTEND(bugprone-macro-parentheses)

namespace troupe::algebra {

using Complex = std::complex<double>;

template <typename T>
inline constexpr bool kIsComplex = std::is_same_v<T, Complex>;

inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kTiny = std::numeric_limits<double>::min();
inline constexpr double kEpsilon = std::numeric_limits<double>::epsilon();

inline double Conj(double x) { return x; }
inline Complex Conj(Complex z) { return std::conj(z); }

// NaN in each part.
template <typename T>
T NotANumber() {
  return T{1} * kNan;
}

// What an algorithm may use, and how exact it must be.
struct Work {
  // Once this is true, algorithms return soon, with meaningless results.
  bool stopped() const { return !stop.Check().ok(); }

  const StopSignal& stop;
  const CpuDevice* threads;  // Null: this thread only.
  // The precision of the op's own type. Iterations end where they would in
  // that type, since their number decides the signs of vectors.
  double epsilon;
};

// A view of part of a matrix.
template <typename T>
struct Block {
  T& operator()(int64_t i, int64_t j) const { return data[j * stride + i]; }
  T* column(int64_t j) const { return data + j * stride; }

  Block Part(int64_t i, int64_t j, int64_t height, int64_t width) const {
    return {data + j * stride + i, height, width, stride};
  }
  Block From(int64_t i, int64_t j) const {
    return Part(i, j, rows - i, columns - j);
  }

  T* data = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;
};

template <typename T>
class Matrix : public Block<T> {
 public:
  Matrix() = default;
  Matrix(int64_t rows, int64_t columns);  // Of zeros.
  explicit Matrix(const Block<T>& elements);

  static Matrix Identity(int64_t rows, int64_t columns);

 private:
  std::unique_ptr<T[]> storage_;
};

// The sum of conj(x) y.
template <typename T>
T Dot(const T* x, const T* y, int64_t count);

// y += factor x
template <typename T>
void AddMultiple(T factor, const T* x, T* y, int64_t count);

template <typename T>
void Fill(const Block<T>& a, T value);
template <typename T>
void Scale(const Block<T>& a, T factor);
template <typename T>
void SwapColumns(const Block<T>& a, int64_t j, int64_t k);
template <typename T>
void ClearAboveDiagonal(const Block<T>& a);
template <typename T>
void ClearBelowDiagonal(const Block<T>& a);

// Copies `from` to the top left of `to`.
template <typename From, typename To>
void Copy(const Block<From>& from, const Block<To>& to) {
  for (int64_t j = 0; j < from.columns; ++j) {
    for (int64_t i = 0; i < from.rows; ++i) to(i, j) = from(i, j);
  }
}
template <typename T>
void CopyTransposed(const Block<T>& from, const Block<T>& to, bool conjugate);
template <typename T>
Matrix<T> Adjoint(const Block<T>& a);

// Divides `a` by its largest magnitude, so that no square overflows, and
// returns that. It is 1 for zeros, and NaN unless all elements are finite.
template <typename T>
double Normalize(const Block<T>& a);

// Which factor of a product stands for its adjoint.
enum class Form { kPlain, kAdjointLeft, kAdjointRight };

template <typename T>
void AddProduct(const Work& work, const Block<T>& a, const Block<T>& b,
                const Block<T>& sum, Form form, bool subtract);
template <typename T>
void SubtractProduct(const Work& work, const Block<T>& a, const Block<T>& b,
                     const Block<T>& sum, Form form = Form::kPlain) {
  AddProduct(work, a, b, sum, form, /*subtract=*/true);
}
template <typename T>
Matrix<T> Times(const Work& work, const Block<T>& a, const Block<T>& b,
                Form form = Form::kPlain);

// The unitary matrix G = [c, -conj(s); s, conj(c)], in the plane of two axes.
template <typename T>
struct Rotation {
  // The one whose adjoint turns (p, q) into (r, 0). For real numbers r is not
  // negative. For complex ones c is real and the real part of r not negative.
  static Rotation Clearing(T p, T q);

  void OnColumns(const Block<T>& a, int64_t j, int64_t k) const;  // a G
  void OnRows(const Block<T>& a, int64_t i, int64_t k) const;     // G* a

  T c;
  T s;
};

}  // namespace troupe::algebra

#endif  // TROUPE_RUNTIME_KERNELS_ALGEBRA_MATRIX_H_
