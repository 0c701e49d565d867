#include "runtime/kernels/algebra/matrix.h"

#include <algorithm>
#include <cstring>

#include "runtime/kernels/product/packed_product.h"

namespace troupe::algebra {
namespace {

// Four real numbers or two complex ones.
using Lanes [[gnu::vector_size(32)]] = double;

template <typename T>
constexpr int64_t kPerLanes = 32 / sizeof(T);

[[gnu::always_inline]] inline Lanes LanesAt(const void* first) {
  Lanes lanes;
  std::memcpy(&lanes, first, sizeof(lanes));
  return lanes;
}
[[gnu::always_inline]] inline void SetLanes(void* first, const Lanes& lanes) {
  std::memcpy(first, &lanes, sizeof(lanes));
}

[[gnu::always_inline]] inline Lanes PartsSwapped(const Lanes& x) {
  return Lanes{x[1], x[0], x[3], x[2]};
}
[[gnu::always_inline]] inline Lanes Scaled(double factor, const Lanes& x) {
  return factor * x;
}
[[gnu::always_inline]] inline Lanes Scaled(Complex factor, const Lanes& x) {
  const double y = factor.imag();
  return factor.real() * x + Lanes{-y, y, -y, y} * PartsSwapped(x);
}

}  // namespace

template <typename T>
Matrix<T>::Matrix(int64_t rows, int64_t columns) {
  // Columns that lie a power of two apart would evict each other from caches.
  const int64_t stride = rows > 0 && rows % 64 == 0 ? rows + 8 : rows;
  storage_.reset(new T[stride * columns]());
  static_cast<Block<T>&>(*this) = {storage_.get(), rows, columns, stride};
}

template <typename T>
Matrix<T>::Matrix(const Block<T>& elements)
    : Matrix(elements.rows, elements.columns) {
  Copy(elements, *this);
}

template <typename T>
Matrix<T> Matrix<T>::Identity(int64_t rows, int64_t columns) {
  Matrix identity(rows, columns);
  for (int64_t i = 0; i < std::min(rows, columns); ++i) identity(i, i) = 1;
  return identity;
}

template <typename T>
T Dot(const T* x, const T* y, int64_t count) {
  constexpr int64_t kStep = kPerLanes<T>;
  Lanes even = {};
  Lanes odd = {};
  Lanes crossed = {};
  int64_t i = 0;
  for (; i + 2 * kStep <= count; i += 2 * kStep) {
    even += LanesAt(x + i) * LanesAt(y + i);
    odd += LanesAt(x + i + kStep) * LanesAt(y + i + kStep);
    if constexpr (kIsComplex<T>) {
      crossed += LanesAt(x + i) * PartsSwapped(LanesAt(y + i)) +
                 LanesAt(x + i + kStep) * PartsSwapped(LanesAt(y + i + kStep));
    }
  }
  even += odd;
  T sum = even[0] + even[1] + even[2] + even[3];
  if constexpr (kIsComplex<T>)
    sum.imag(crossed[0] - crossed[1] + crossed[2] - crossed[3]);
  for (; i < count; ++i) sum += Conj(x[i]) * y[i];
  return sum;
}

template <typename T>
void AddMultiple(T factor, const T* x, T* y, int64_t count) {
  int64_t i = 0;
  for (; i + kPerLanes<T> <= count; i += kPerLanes<T>)
    SetLanes(y + i, LanesAt(y + i) + Scaled(factor, LanesAt(x + i)));
  for (; i < count; ++i) y[i] += factor * x[i];
}

template <typename T>
void Fill(const Block<T>& a, T value) {
  for (int64_t j = 0; j < a.columns; ++j)
    std::fill_n(a.column(j), a.rows, value);
}

template <typename T>
void Scale(const Block<T>& a, T factor) {
  for (int64_t j = 0; j < a.columns; ++j) {
    for (int64_t i = 0; i < a.rows; ++i) a(i, j) *= factor;
  }
}

template <typename T>
void SwapColumns(const Block<T>& a, int64_t j, int64_t k) {
  if (j != k) std::swap_ranges(a.column(j), a.column(j) + a.rows, a.column(k));
}

template <typename T>
void ClearAboveDiagonal(const Block<T>& a) {
  for (int64_t j = 1; j < a.columns; ++j)
    std::fill_n(a.column(j), std::min(j, a.rows), T{});
}

template <typename T>
void ClearBelowDiagonal(const Block<T>& a) {
  for (int64_t j = 0; j < std::min(a.columns, a.rows - 1); ++j)
    std::fill_n(&a(j + 1, j), a.rows - j - 1, T{});
}

template <typename T>
void CopyTransposed(const Block<T>& from, const Block<T>& to, bool conjugate) {
  constexpr int64_t kBand = 8;
  for (int64_t left = 0; left < from.columns; left += kBand) {
    const int64_t right = std::min(left + kBand, from.columns);
    for (int64_t i = 0; i < from.rows; ++i) {
      for (int64_t j = left; j < right; ++j)
        to(j, i) = conjugate ? Conj(from(i, j)) : from(i, j);
    }
  }
}

template <typename T>
Matrix<T> Adjoint(const Block<T>& a) {
  Matrix<T> adjoint(a.columns, a.rows);
  CopyTransposed(a, adjoint, /*conjugate=*/true);
  return adjoint;
}

template <typename T>
double Normalize(const Block<T>& a) {
  double largest = 0;
  for (int64_t j = 0; j < a.columns; ++j) {
    for (int64_t i = 0; i < a.rows; ++i) {
      const double magnitude = std::abs(a(i, j));
      if (!std::isfinite(magnitude)) return kNan;
      largest = std::max(largest, magnitude);
    }
  }
  if (largest < kTiny) return 1;
  for (int64_t j = 0; j < a.columns; ++j) {
    for (int64_t i = 0; i < a.rows; ++i) a(i, j) /= largest;
  }
  return largest;
}

template <typename T>
void AddProduct(const Work& work, const Block<T>& a, const Block<T>& b,
                const Block<T>& sum, Form form, bool subtract) {
  constexpr int64_t kBand = 120;
  const int64_t depth = form == Form::kAdjointLeft ? a.rows : a.columns;
  // Read by rows, each matrix is its transpose, so the factors change places.
  const auto transposed = [](const Block<T>& x, bool adjoint) {
    return adjoint ? PackedFactor<T>{x.data, 1, x.stride, true}
                   : PackedFactor<T>{x.data, x.stride, 1};
  };
  const auto add_band = [&](int64_t band) {
    if (work.stopped()) return;
    const int64_t first = band * kBand;
    PackedFactor<T> left = transposed(b, form == Form::kAdjointRight);
    left.data += first * left.row_stride;
    AddPackedProduct(std::min(kBand, sum.columns - first), sum.rows, depth,
                     left, transposed(a, form == Form::kAdjointLeft), subtract,
                     sum.column(first), sum.stride);
  };
  const int64_t bands = (sum.columns + kBand - 1) / kBand;
  if (work.threads != nullptr && bands > 1) {
    const double terms = static_cast<double>(sum.rows * sum.columns) * depth;
    return work.threads->ForEachTask(bands, terms / 4, add_band);
  }
  for (int64_t band = 0; band < bands; ++band) add_band(band);
}

template <typename T>
Matrix<T> Times(const Work& work, const Block<T>& a, const Block<T>& b,
                Form form) {
  Matrix<T> product(form == Form::kAdjointLeft ? a.columns : a.rows,
                    form == Form::kAdjointRight ? b.rows : b.columns);
  AddProduct(work, a, b, product, form, /*subtract=*/false);
  return product;
}

template <typename T>
Rotation<T> Rotation<T>::Clearing(T p, T q) {
  double length = std::sqrt(std::norm(p) + std::norm(q));
  if (!(length > 0x1p-400 && length < 0x1p400))
    length = std::hypot(std::abs(p), std::abs(q));
  if (length == 0) return {1, 0};
  if constexpr (kIsComplex<T>) {
    if (const double magnitude = std::abs(p); magnitude > 0) {
      const double side = p.real() < 0 ? -magnitude : magnitude;
      return {side / length, q / length * Conj(p / side)};
    }
  }
  return {p / length, q / length};
}

template <typename T>
void Rotation<T>::OnColumns(const Block<T>& a, int64_t j, int64_t k) const {
  T* const x = a.column(j);
  T* const y = a.column(k);
  const auto [cosine, sine] = *this;
  const int64_t count = a.rows;
  int64_t i = 0;
  for (; i + kPerLanes<T> <= count; i += kPerLanes<T>) {
    const Lanes first = LanesAt(x + i);
    const Lanes second = LanesAt(y + i);
    SetLanes(x + i, Scaled(cosine, first) + Scaled(sine, second));
    SetLanes(y + i, Scaled(Conj(cosine), second) - Scaled(Conj(sine), first));
  }
  for (; i < count; ++i) {
    const T first = x[i];
    x[i] = cosine * first + sine * y[i];
    y[i] = Conj(cosine) * y[i] - Conj(sine) * first;
  }
}

template <typename T>
void Rotation<T>::OnRows(const Block<T>& a, int64_t i, int64_t k) const {
  for (int64_t j = 0; j < a.columns; ++j) {
    const T first = a(i, j);
    const T second = a(k, j);
    a(i, j) = Conj(c) * first + Conj(s) * second;
    a(k, j) = c * second - s * first;
  }
}

template class Matrix<double>;
template class Matrix<Complex>;
template struct Rotation<double>;
template struct Rotation<Complex>;
TROUPE_FOR_REAL_AND_COMPLEX(Dot);
TROUPE_FOR_REAL_AND_COMPLEX(AddMultiple);
TROUPE_FOR_REAL_AND_COMPLEX(Fill);
TROUPE_FOR_REAL_AND_COMPLEX(Scale);
TROUPE_FOR_REAL_AND_COMPLEX(SwapColumns);
TROUPE_FOR_REAL_AND_COMPLEX(ClearAboveDiagonal);
TROUPE_FOR_REAL_AND_COMPLEX(ClearBelowDiagonal);
TROUPE_FOR_REAL_AND_COMPLEX(CopyTransposed);
TROUPE_FOR_REAL_AND_COMPLEX(Adjoint);
TROUPE_FOR_REAL_AND_COMPLEX(Normalize);
TROUPE_FOR_REAL_AND_COMPLEX(AddProduct);
TROUPE_FOR_REAL_AND_COMPLEX(Times);

}  // namespace troupe::algebra
