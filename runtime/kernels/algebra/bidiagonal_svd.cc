// Divide and conquer, as in Gu and Eisenstat's "A divide-and-conquer algorithm
// for the bidiagonal SVD". The middle column divides the matrix in two. In the
// bases of their singular vectors it is an arrow: a diagonal d with d[0] = 0,
// beside a first column z. The squares of its singular values are the roots of
//
//   f(x) = 1 + sum of z[i]^2 / (d[i]^2 - x),
//
// of which one lies after each pole.
#include <algorithm>
#include <numeric>
#include <utility>

#include "runtime/kernels/algebra/svd.h"

namespace troupe::algebra {
namespace {

// The indices of `values` from the least to the greatest. Equal ones stay in
// their order.
std::vector<int64_t> RisingOrder(const std::vector<double>& values) {
  std::vector<int64_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](int64_t i, int64_t j) {
    return values[i] < values[j] || (values[i] == values[j] && i < j);
  });
  return order;
}

// d[i]^2 - d[j]^2, without cancellation.
double SquaresApart(const std::vector<double>& d, int64_t i, int64_t j) {
  return (d[i] - d[j]) * (d[i] + d[j]);
}

// The root in (0, gap) of c - near / x + far / (gap - x).
double RootOfTwoPoles(double c, double near, double far, double gap) {
  const double b = c * gap + near + far;
  const double root = std::sqrt(std::abs(b * b - 4 * c * near * gap));
  return b > 0 ? 2 * near * gap / (b + root) : (b - root) / (2 * c);
}

// Returns the singular value after d[k], and sets `gaps` to each d[i]^2 less
// its square. The root is sought as an offset from the nearer pole, which keeps
// even the least of those exact.
double SecularRoot(const std::vector<double>& d, const std::vector<double>& z,
                   int64_t k, double* gaps) {
  const int64_t size = std::ssize(d);
  const bool is_last = k + 1 == size;
  const double span =
      is_last ? Dot(z.data(), z.data(), size) : SquaresApart(d, k + 1, k);
  int64_t origin = k;
  double offset = is_last ? span : span / 2;
  double low = 0;
  double high = offset;
  constexpr int kMostSteps = 200;  // About five are needed.
  for (int step = 0; step < kMostSteps; ++step) {
    double sums[2] = {};  // Over the poles before the root, and after it.
    double slopes[2] = {};
    for (const int side : {0, 1}) {
      double sum = 0;
      double slope = 0;
      for (int64_t i = side * (k + 1); i < (side == 0 ? k + 1 : size); ++i) {
        gaps[i] = SquaresApart(d, i, origin) - offset;
        const double ratio = z[i] / gaps[i];
        sum += z[i] * ratio;
        slope += ratio * ratio;
      }
      sums[side] = sum;
      slopes[side] = slope;
    }
    const double f = 1 + sums[0] + sums[1];
    if (std::abs(f) <= 8 * kEpsilon * (1 - sums[0] + sums[1])) break;
    if (step == 0 && f < 0 && !is_last) {
      origin = k + 1;
      offset = -offset;
      high = 0;
    }
    (f < 0 ? low : high) = offset;
    // Each side's poles are taken for one, with the same value and slope.
    const double after = is_last ? 0 : gaps[k + 1];
    const double c = f - gaps[k] * slopes[0] - after * slopes[1];
    const double left = gaps[k] * gaps[k] * slopes[0];
    const double right = after * after * slopes[1];
    double next = is_last       ? left / c
                  : origin == k ? RootOfTwoPoles(c, left, right, span)
                                : -RootOfTwoPoles(-c, right, left, span);
    if (next == offset) break;
    if (!(next > low && next < high)) next = (low + high) / 2;
    if (!(next > low && next < high) || step + 1 == kMostSteps) break;
    offset = next;
  }
  return std::sqrt(d[origin] * d[origin] + offset);
}

// The decomposition of an arrow whose d rises strictly and whose z has no
// zeros. Its values rise.
Svd<double> ArrowSvd(const std::vector<double>& d, std::vector<double> z) {
  const int64_t size = std::ssize(d);
  Svd<double> svd = {std::vector<double>(size), Matrix<double>(size, size),
                     Matrix<double>(size, size)};
  const Block<double> gaps = svd.u;
  for (int64_t k = 0; k < size; ++k)
    svd.values[k] = SecularRoot(d, z, k, gaps.column(k));
  // The vectors are orthogonal only for the z whose roots are exactly those.
  std::vector<double> squares(size, 1);
  for (int64_t k = 0; k < size; ++k) {
    for (int64_t i = 0; i < size; ++i) {
      squares[i] *= k + 1 == size
                        ? -gaps(i, k)
                        : gaps(i, k) / SquaresApart(d, i, k < i ? k : k + 1);
    }
  }
  for (int64_t i = 0; i < size; ++i)
    z[i] = std::copysign(std::sqrt(std::abs(squares[i])), z[i]);
  for (int64_t k = 0; k < size; ++k) {
    for (int64_t i = 0; i < size; ++i) {
      svd.u(i, k) = z[i] / gaps(i, k);
      svd.v(i, k) = i == 0 ? -1 : d[i] * svd.u(i, k);
    }
    for (double* const x : {svd.u.column(k), svd.v.column(k)})
      Scale<double>({x, size, 1, 0}, 1 / std::sqrt(Dot(x, x, size)));
  }
  return svd;
}

// Rotates away each element of z that is negligible or whose pole is all but
// another's, and returns the others by rising d. The arrow is svd.values and z.
std::vector<int64_t> Deflate(const Work& work, double scale,
                             std::vector<double>& z, Svd<double>& svd) {
  const std::vector<double>& d = svd.values;
  const double close = 8 * kEpsilon * scale;
  const double negligible =
      std::max(close, work.epsilon * *std::max_element(d.begin(), d.end()));
  z[0] = std::max(z[0], close);
  std::vector<int64_t> kept = {0};
  for (const int64_t i : RisingOrder(d)) {
    if (i == 0 || std::abs(z[i]) < negligible) continue;
    const int64_t last = kept.back();
    if (d[i] - d[last] > close) {
      kept.push_back(i);
      continue;
    }
    const auto rotation = Rotation<double>::Clearing(z[last], z[i]);
    z[last] = std::hypot(z[last], z[i]);
    rotation.OnColumns(svd.u, last, i);
    if (last != 0) rotation.OnColumns(svd.v, last, i);
  }
  return kept;
}

Matrix<double> ColumnsOf(const Block<double>& a,
                         const std::vector<int64_t>& indices) {
  Matrix<double> chosen(a.rows, std::ssize(indices));
  for (int64_t j = 0; j < chosen.columns; ++j)
    std::copy_n(a.column(indices[j]), a.rows, chosen.column(j));
  return chosen;
}

// Makes the singular vectors of the bases in `svd`.
void SolveArrow(const Work& work, std::vector<double> z, Svd<double>& svd) {
  double scale = 0;
  for (size_t i = 0; i < z.size(); ++i)
    scale = std::max({scale, svd.values[i], std::abs(z[i])});
  if (scale < kTiny / kEpsilon) return;
  const std::vector<int64_t> kept = Deflate(work, scale, z, svd);
  std::vector<double> poles(kept.size());
  std::vector<double> weights(kept.size());
  for (size_t i = 0; i < kept.size(); ++i) {
    poles[i] = svd.values[kept[i]] / scale;
    weights[i] = z[kept[i]] / scale;
  }
  const Svd<double> arrow = ArrowSvd(poles, std::move(weights));
  const Matrix<double> u = Times(work, ColumnsOf(svd.u, kept), arrow.u);
  const Matrix<double> v = Times(work, ColumnsOf(svd.v, kept), arrow.v);
  for (size_t j = 0; j < kept.size(); ++j) {
    svd.values[kept[j]] = arrow.values[j] * scale;
    std::copy_n(u.column(j), u.rows, svd.u.column(kept[j]));
    std::copy_n(v.column(j), v.rows, svd.v.column(kept[j]));
  }
}

Svd<double> SmallBidiagonalSvd(const Work& work, const double* diagonal,
                               const double* below, int64_t size) {
  Matrix<double> a(size + 1, size);
  for (int64_t j = 0; j < size; ++j) {
    a(j, j) = diagonal[j];
    a(j + 1, j) = below[j];
  }
  const double scale = Normalize(a);
  Svd<double> svd = JacobiSvd(work, std::move(a), SingularVectors::kFull);
  for (double& value : svd.values) value *= scale;
  return svd;
}

}  // namespace

Svd<double> BidiagonalSvd(const Work& work, const double* diagonal,
                          const double* below, int64_t size) {
  if (size < kJacobiColumns)
    return SmallBidiagonalSvd(work, diagonal, below, size);
  Svd<double> svd = {std::vector<double>(size),
                     Matrix<double>(size + 1, size + 1),
                     Matrix<double>(size, size)};
  if (work.stopped()) return svd;
  // The bases are in this order: what the halves' spare left vectors share with
  // the middle column, the first half, the second, and the new spare vector.
  const int64_t k = size / 2;
  {
    const Svd<double> first = BidiagonalSvd(work, diagonal, below, k);
    const Svd<double> second =
        BidiagonalSvd(work, diagonal + k + 1, below + k + 1, size - k - 1);
    std::copy(first.values.begin(), first.values.end(), &svd.values[1]);
    std::copy(second.values.begin(), second.values.end(), &svd.values[k + 1]);
    Copy(first.u.From(0, k), svd.u);
    Copy(first.u.Part(0, 0, k + 1, k), svd.u.From(0, 1));
    Copy(second.u, svd.u.From(k + 1, k + 1));
    svd.v(k, 0) = 1;
    Copy(first.v, svd.v.From(0, 1));
    Copy(second.v, svd.v.From(k + 1, k + 1));
  }
  const auto middle = [&](int64_t j) {
    return diagonal[k] * svd.u(k, j) + below[k] * svd.u(k + 1, j);
  };
  Rotation<double>::Clearing(middle(0), middle(size)).OnColumns(svd.u, 0, size);
  std::vector<double> z(size);
  for (int64_t j = 0; j < size; ++j) z[j] = middle(j);
  SolveArrow(work, std::move(z), svd);

  std::vector<double> negated = svd.values;
  for (double& value : negated) value = -value;
  std::vector<int64_t> order = RisingOrder(negated);
  for (int64_t j = 0; j < size; ++j) svd.values[j] = -negated[order[j]];
  svd.v = ColumnsOf(svd.v, order);
  order.push_back(size);
  svd.u = ColumnsOf(svd.u, order);
  return svd;
}

}  // namespace troupe::algebra
