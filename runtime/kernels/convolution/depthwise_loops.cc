#include "runtime/kernels/convolution/depthwise_loops.h"

#include <algorithm>

#include "runtime/kernels/product/activation_math.h"

namespace troupe {
namespace {

using simd::Floats;
using simd::kLanes;
using simd::LoadFirst;
using simd::StoreFirst;

// Enough sums in flight for two multipliers.
constexpr int kMostWindows = 8;
// Where part of a vector costs no more, one loop serves all channels.
constexpr bool kHasMasks = kOwnIsa == Isa::kAvx512;

// Some windows of a line, in some of its channels.
struct Block {
  int64_t first;
  int64_t windows;
  int64_t first_channel;
  int64_t end_channel;
};

template <int kWindows>
[[gnu::always_inline]] inline void ActivateSums(Activation activation,
                                                Floats (&sums)[kWindows]) {
  const auto apply = [&](auto function) __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (Floats& sum : sums) sum = function(sum);
  };
  if (activation == Activation::kNone) return;
  if (const float ceiling = CeilingOf(activation); ceiling != 0)
    return apply([&](Floats x) { return simd::Clamp(x, 0, ceiling); });
  if (activation == Activation::kHardSwish) return apply(simd::HardSwish);
  if (activation == Activation::kSwish) return apply(simd::Swish);
  float values[kWindows * kLanes];
#pragma GCC unroll 8
  for (int i = 0; i < kWindows; ++i) simd::Store(sums[i], values + i * kLanes);
  Activate<kOwnIsa>(activation, values, kWindows * kLanes);
#pragma GCC unroll 8
  for (int i = 0; i < kWindows; ++i) sums[i] = simd::Load(values + i * kLanes);
}

// With one tap, kStride is 1 and the line's own stride counts.
template <int kTaps, int kStride, int kWindows, bool kWholeVectors>
[[gnu::flatten]] void FilterBlock(const DepthwiseLine& line,
                                  const float* filter,
                                  const DepthwiseResults& results,
                                  const Block& block) {
  constexpr int kPixels = (kWindows - 1) * kStride + kTaps;
  const int64_t gap = kTaps == 1 ? line.stride : 1;
  const int64_t step = gap * line.pixel_step;
  const int64_t start = block.first * line.stride;
  const int64_t width = line.width;
  const int64_t windows = block.windows;
  for (int64_t c = block.first_channel; c < block.end_channel; c += kLanes) {
    const int64_t lanes =
        kWholeVectors ? kLanes
                      : std::min<int64_t>(kLanes, block.end_channel - c);
    const Floats bias =
        results.bias != nullptr ? LoadFirst(results.bias + c, lanes) : Floats{};
    Floats sums[kWindows];
#pragma GCC unroll 8
    for (Floats& sum : sums) sum = bias;
    for (const TapRun* run = line.runs; run < line.runs + line.run_count;
         ++run) {
      Floats weights[kTaps];
#pragma GCC unroll 8
      for (int tap = 0; tap < kTaps; ++tap)
        weights[tap] = LoadFirst(
            filter + run->filter_offset + tap * line.tap_step + c, lanes);
      const int64_t x = run->first_x + start;
      const float* pixel = run->pixels + x * line.pixel_step + c;
      if (run->ahead != 0) {
        const float* next = pixel + run->ahead + kTaps / 2 * step;
#pragma GCC unroll 16
        for (int i = 0; i < kWindows * kStride; ++i, next += step) {
          asm("" : "+r"(next));
          __builtin_prefetch(next, /*rw=*/0, /*locality=*/2);
        }
      }
      const auto add = [&](auto is_inside) __attribute__((always_inline)) {
#pragma GCC unroll 32
        for (int i = 0; i < kPixels; ++i, pixel += step) {
          asm("" : "+r"(pixel));  // One register, and not one for each.
          if (!is_inside(i)) continue;
          const Floats value = LoadFirst(pixel, lanes);
#pragma GCC unroll 8
          for (int window = 0; window < kWindows; ++window) {
            const int tap = i - window * kStride;
            if (tap >= 0 && tap < kTaps) sums[window] += value * weights[tap];
          }
        }
      };
      if (x >= 0 && x + (kPixels - 1) * gap < width) {
        add([](int) { return true; });
      } else {
        const int64_t before = -x;
        const int64_t end = width - x;
        add([&](int i) { return i * gap >= before && i * gap < end; });
      }
    }
    const int64_t out_step = line.out_step;
    const int64_t offset = block.first * out_step + c;
    if (const float* const addend = results.addend) {
#pragma GCC unroll 8
      for (int i = 0; i < kWindows; ++i) {
        if (i < windows)
          sums[i] += LoadFirst(addend + offset + i * out_step, lanes);
      }
    }
    ActivateSums(results.activation, sums);
    Floats total{};
    float* out = results.out + offset;
    const int64_t next_out = line.next_out;
#pragma GCC unroll 8
    for (int i = 0; i < kWindows; ++i, out += out_step) {
      if (i >= windows) break;
      asm("" : "+r"(out));
      StoreFirst(sums[i], lanes, out);
      __builtin_prefetch(out + next_out, /*rw=*/1, /*locality=*/2);
      total += sums[i];
    }
    if (float* const totals = results.totals)
      StoreFirst(LoadFirst(totals + c, lanes) + total, lanes, totals + c);
  }
}

template <int kTaps, int kStride>
void FilterBlocks(const DepthwiseLine& line, const float* filter,
                  const DepthwiseResults& results) {
  const int64_t whole =
      kHasMasks ? line.channels : line.channels / kLanes * kLanes;
  int64_t blocks = (line.windows + kMostWindows - 1) / kMostWindows;
  for (int64_t first = 0; first < line.windows; --blocks) {
    // Blocks of one window fewer come last, so that few are computed in vain.
    const int64_t left = line.windows - first;
    const bool is_full = left > blocks * (kMostWindows - 1);
    const int64_t windows = std::min<int64_t>(left, kMostWindows - !is_full);
    (is_full ? FilterBlock<kTaps, kStride, kMostWindows, !kHasMasks>
             : FilterBlock<kTaps, kStride, kMostWindows - 1,
                           !kHasMasks>)(line, filter, results,
                                        {first, windows, 0, whole});
    if (whole < line.channels)
      FilterBlock<kTaps, kStride, kMostWindows, false>(
          line, filter, results, {first, windows, whole, line.channels});
    first += windows;
  }
}

// With one tap, kStride is 1 and the line's own stride counts.
template <int kTaps, int kStride>
[[gnu::flatten]] void AddToRuns(const DepthwiseLine& line,
                                const float* gradient, float* sums) {
  constexpr int kPixels = (kMostWindows - 1) * kStride + kTaps;
  const int64_t gap = kTaps == 1 ? line.stride : 1;
  const int64_t step = gap * line.pixel_step;
  for (int64_t first = 0; first < line.windows; first += kMostWindows) {
    const int64_t windows =
        std::min<int64_t>(kMostWindows, line.windows - first);
    for (int64_t c = 0; c < line.channels; c += kLanes) {
      const int64_t lanes = std::min<int64_t>(kLanes, line.channels - c);
      Floats factors[kMostWindows];
#pragma GCC unroll 8
      for (int i = 0; i < kMostWindows; ++i) {
        const float* const factor = gradient + (first + i) * line.out_step + c;
        factors[i] = i < windows ? LoadFirst(factor, lanes) : Floats{};
        __builtin_prefetch(factor + line.next_out, /*rw=*/0, /*locality=*/2);
      }
      for (const TapRun* run = line.runs; run < line.runs + line.run_count;
           ++run) {
        const int64_t x = run->first_x + first * line.stride;
        const float* pixel = run->pixels + x * line.pixel_step + c;
        Floats totals[kTaps] = {};
        // A window past the last must add nothing, not even zero times a NaN.
        const auto add = [&](auto is_inside, int64_t count)
            __attribute__((always_inline)) {
#pragma GCC unroll 32
          for (int i = 0; i < kPixels; ++i, pixel += step) {
            asm("" : "+r"(pixel));
            if (!is_inside(i)) continue;
            const Floats value = LoadFirst(pixel, lanes);
#pragma GCC unroll 8
            for (int window = 0; window < kMostWindows; ++window) {
              const int tap = i - window * kStride;
              if (tap >= 0 && tap < kTaps && window < count)
                totals[tap] += value * factors[window];
            }
          }
        };
        const int64_t end = line.width - x;
        if (x >= 0 && (kPixels - 1) * gap < end && windows == kMostWindows) {
          add([](int) { return true; }, kMostWindows);
        } else {
          add([&](int i) { return i * gap >= -x && i * gap < end; }, windows);
        }
        float* sum = sums + run->filter_offset + c;
#pragma GCC unroll 8
        for (int tap = 0; tap < kTaps; ++tap, sum += line.tap_step)
          StoreFirst(LoadFirst(sum, lanes) + totals[tap], lanes, sum);
      }
    }
  }
}

}  // namespace

template <>
void FilterLine<kOwnIsa>(const DepthwiseLine& line, const float* filter,
                         const DepthwiseResults& results) {
  const bool skips = line.stride == 2;
  (line.run_taps == 3   ? skips ? FilterBlocks<3, 2> : FilterBlocks<3, 1>
     : line.run_taps == 5 ? skips ? FilterBlocks<5, 2> : FilterBlocks<5, 1>
     : line.run_taps == 7 ? FilterBlocks<7, 1>
                        : FilterBlocks<1, 1>)(line, filter, results);
}

template <>
void AddToTaps<kOwnIsa>(const DepthwiseLine& line, const float* gradient,
                        float* sums) {
  const bool skips = line.stride == 2;
  (line.run_taps == 3   ? skips ? AddToRuns<3, 2> : AddToRuns<3, 1>
     : line.run_taps == 5 ? skips ? AddToRuns<5, 2> : AddToRuns<5, 1>
     : line.run_taps == 7 ? AddToRuns<7, 1>
                        : AddToRuns<1, 1>)(line, gradient, sums);
}

}  // namespace troupe
