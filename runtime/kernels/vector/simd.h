// A register of floats at a time, in the compiler's portable vector types. That
// is sixteen in the loops that are compiled for AVX-512, and eight elsewhere.
#ifndef TROUPE_RUNTIME_KERNELS_VECTOR_SIMD_H_
#define TROUPE_RUNTIME_KERNELS_VECTOR_SIMD_H_

#include <cstdint>
#include <cstring>
#include <initializer_list>

#include "runtime/kernels/vector/isa.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace troupe::simd {
inline namespace TROUPE_ISA_NAMESPACE {

inline constexpr int kLanes = LanesOf(kOwnIsa);
using Floats = float __attribute__((vector_size(kLanes * sizeof(float))));
using Ints = int32_t __attribute__((vector_size(kLanes * sizeof(int32_t))));

// Subtracting zero changes no value, not even -0, and so costs nothing.
inline Floats Splat(float x) { return x - Floats{}; }

inline Floats Load(const float* from) {
  Floats x;
  std::memcpy(&x, from, sizeof(x));
  return x;
}
inline void Store(Floats x, float* to) { std::memcpy(to, &x, sizeof(x)); }

// For runs so short that a call to memcpy would cost more than the copy.
template <typename T>
inline void CopyShort(const T* from, int64_t count, T* to) {
  const auto copy = [&](int64_t first, int64_t size) {
    std::memcpy(to + first, from + first, size * sizeof(T));
  };
  if (count >= 8) {
    for (int64_t i = 0; i < count - 8; i += 8) copy(i, 8);
    copy(count - 8, 8);
  } else if (count >= 4) {
    copy(0, 4);
    copy(count - 4, 4);
  } else if (count > 0) {
    copy(0, 1);
    copy(count / 2, 1);
    copy(count - 1, 1);
  }
}

// These touch only the first `count` floats, from 0 to kLanes. The other lanes
// are loaded as zero.
inline Floats LoadFirst(const float* from, int64_t count) {
#ifdef TROUPE_WIDE_VECTORS
  return _mm512_maskz_loadu_ps((1U << count) - 1, from);
#elif defined(__AVX2__)
  if (count == kLanes) return Load(from);
  return _mm256_maskload_ps(
      from, __builtin_bit_cast(__m256i, Ints{0, 1, 2, 3, 4, 5, 6, 7} <
                                            static_cast<int32_t>(count)));
#else
  if (count == kLanes) return Load(from);
  Floats x{};
  for (int lane = 0; lane < count; ++lane) x[lane] = from[lane];
  return x;
#endif
}
[[gnu::always_inline]] inline void StoreFirst(Floats x, int64_t count,
                                              float* to) {
#ifdef TROUPE_WIDE_VECTORS
  _mm512_mask_storeu_ps(to, (1U << count) - 1, x);
#else
  if (count >= kLanes) [[likely]]
    return Store(x, to);
  // AVX2's masked store is very slow on some processors. A call would make the
  // caller put all its vectors away.
  float lanes[kLanes];
  Store(x, lanes);
  if ((count & 4) != 0) std::memcpy(to, lanes, 4 * sizeof(float));
  if ((count & 2) != 0)
    std::memcpy(to + (count & 4), lanes + (count & 4), 2 * sizeof(float));
  if ((count & 1) != 0) to[count - 1] = lanes[count - 1];
#endif
}

inline float Sum(Floats x) {
#ifdef TROUPE_WIDE_VECTORS
  x += __builtin_shufflevector(x, x, 8, 9, 10, 11, 12, 13, 14, 15, 0, 1, 2, 3,
                               4, 5, 6, 7);
#endif
  return ((x[0] + x[4]) + (x[1] + x[5])) + ((x[2] + x[6]) + (x[3] + x[7]));
}

// NaN stays NaN.
inline Floats Clamp(Floats x, float low, float high) {
  x = Splat(low) > x ? Splat(low) : x;
  return Splat(high) < x ? Splat(high) : x;
}

// Within two units in the last place for x <= 0, which is all that it accepts.
// Results below the smallest normal number are zero.
inline Floats ExpOfNonPositive(Floats x) {
  constexpr float kUnderflow = -87.3F;
  // Adding this rounds to an integer and leaves it in the low bits.
  constexpr float kRounder = 12582912.0F + 127;
  const Floats shifted = x * 1.44269504F + kRounder;
  const Floats exponent = shifted - kRounder;
  const Floats r = x - exponent * 0.693359375F + exponent * 2.12194440e-4F;
  Floats series = Splat(1.0F / 5040);
#pragma GCC unroll 8
  for (float term :
       {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = series * r + term;
  }
  const Ints scale = (__builtin_bit_cast(Ints, shifted) & 0xff) << 23;
  return x < kUnderflow ? Floats{} : series * __builtin_bit_cast(Floats, scale);
}

// Within two units in the last place. A result that is too small to be a normal
// float may be zero, and one above 2^127.5 may be infinite.
inline Floats PowerOfTwo(Floats x) {
  const auto of_fraction = [](Floats r) __attribute__((always_inline)) {
    Floats series = Splat(0.00132647273F);  // A minimax fit for |r| <= 1/2.
#pragma GCC unroll 8
    for (float term :
         {0.00967151299F, 0.0555073358F, 0.240222424F, 0.693147004F, 1.0F}) {
      series = series * r + term;
    }
    return series;
  };
#ifdef TROUPE_WIDE_VECTORS
  const Floats r = _mm512_reduce_ps(x, _MM_FROUND_TO_NEAREST_INT);
  return _mm512_maskz_scalef_ps(0xffff, of_fraction(r), x - r);
#else
  constexpr float kRounder = 12582912.0F + 127;
  x = Clamp(x, -127, 128);
  const Floats shifted = x + kRounder;
  const Ints scale = (__builtin_bit_cast(Ints, shifted) & 0xff) << 23;
  return of_fraction(x - (shifted - kRounder)) *
         __builtin_bit_cast(Floats, scale);
#endif
}

// exp(x * factor), about as exact as that product is.
inline Floats QuickExp(Floats x, float factor = 1) {
  return PowerOfTwo(x * (factor * 1.44269504F));
}

inline Floats Sigmoid(Floats x) { return 1 / (1 + QuickExp(x, -1)); }

inline Floats Tanh(Floats x) {
  const Floats magnitude = x < 0 ? -x : x;
  const Floats decay = ExpOfNonPositive(-2 * magnitude);
  const Floats far = (1 - decay) / (1 + decay);
  // Near zero that subtraction cancels, and the series is exact enough.
  const Floats s = x * x;
  const Floats near =
      x + x * s *
              (-1.0F / 3 +
               s * (2.0F / 15 + s * (-17.0F / 315 + s * (62.0F / 2835))));
  return magnitude < 0.25F ? near : x < 0 ? -far : far;
}

// to[i] = function(from[i]). The arrays may be the same.
template <typename Function>
void Map(const float* from, float* to, int64_t count,
         const Function& function) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes)
    Store(function(Load(from + i)), to + i);
  if (i < count)
    StoreFirst(function(LoadFirst(from + i, count - i)), count - i, to + i);
}

}  // namespace TROUPE_ISA_NAMESPACE
}  // namespace troupe::simd

#endif  // TROUPE_RUNTIME_KERNELS_VECTOR_SIMD_H_
