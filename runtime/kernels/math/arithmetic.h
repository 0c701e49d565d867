// The basic operations on two elements of one type. Integers wrap around, and
// NaN spreads. Those that a reduction can use have an Identity.
#ifndef TROUPE_RUNTIME_KERNELS_MATH_ARITHMETIC_H_
#define TROUPE_RUNTIME_KERNELS_MATH_ARITHMETIC_H_

#include <functional>
#include <limits>
#include <type_traits>

#include "runtime/kernels/math/elementwise.h"

namespace troupe {

template <typename Operation>
struct Wrapping {
  template <typename T>
  T operator()(T x, T y) const {
    if constexpr (std::is_integral_v<T>) {
      using Unsigned = std::make_unsigned_t<decltype(+x)>;
      return static_cast<T>(
          Operation()(static_cast<Unsigned>(x), static_cast<Unsigned>(y)));
    } else {
      return Operation()(x, y);
    }
  }
};

using Minus = Wrapping<std::minus<>>;

struct Plus : Wrapping<std::plus<>> {
  template <typename T>
  static constexpr T Identity() {
    return T{0};
  }
};

struct Times : Wrapping<std::multiplies<>> {
  template <typename T>
  static constexpr T Identity() {
    return T{1};
  }
};

struct Larger {
  template <typename T>
  T operator()(T x, T y) const {
    const T larger = y > x ? y : x;
    return y != y ? y : larger;
  }
  template <typename T>
  static constexpr T Identity() {
    using Limits = std::numeric_limits<T>;
    return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  }
};

struct Smaller {
  template <typename T>
  T operator()(T x, T y) const {
    const T smaller = y < x ? y : x;
    return y != y ? y : smaller;
  }
  template <typename T>
  static constexpr T Identity() {
    using Limits = std::numeric_limits<T>;
    return Limits::has_infinity ? Limits::infinity() : Limits::max();
  }
};

// The loops of AddV2, Mul, Maximum and Minimum, for other ops to build on.
LoopTable AddLoops();
LoopTable MultiplyLoops();
LoopTable MaximumLoops();
LoopTable MinimumLoops();

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_MATH_ARITHMETIC_H_
