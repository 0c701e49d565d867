// The inner loops of depthwise convolutions. They read an image where it lies,
// and pass over the taps that fall on its padding.
#ifndef TROUPE_RUNTIME_KERNELS_CONVOLUTION_DEPTHWISE_LOOPS_H_
#define TROUPE_RUNTIME_KERNELS_CONVOLUTION_DEPTHWISE_LOOPS_H_

#include <cstdint>

#include "runtime/kernels/product/activation.h"
#include "runtime/kernels/vector/isa.h"

namespace troupe {

// Whether the loops take runs of so many neighbouring taps, and so load each
// pixel once for all of them. Runs of one tap suit any stride.
constexpr bool HasLoopsForRun(int64_t taps, int64_t stride) {
  return ((taps == 3 || taps == 5) && stride <= 2) ||
         (taps == 7 && stride == 1);
}

// Some neighbouring taps, and the line of the image that they meet.
struct TapRun {
  const float* pixels;
  int64_t first_x;  // Where the first tap of the first window falls.
  int64_t filter_offset;
  int64_t ahead;  // From the line to one that will be new soon, or zero.
};

// One line of windows, in some of the channels. Steps are in floats.
struct DepthwiseLine {
  int64_t windows;
  int64_t channels;
  int64_t stride;  // In pixels, as is the image's width.
  int64_t width;
  int64_t pixel_step;
  const TapRun* runs;
  int64_t run_count;
  int64_t run_taps;
  int64_t tap_step;  // In the filter.
  int64_t out_step;  // From pixel to pixel.
  int64_t next_out;  // From line to line.
};

struct DepthwiseResults {
  float* out;
  const float* addend;  // Optional, and laid out as `out`.
  const float* bias;    // Optional.
  Activation activation;
  float* totals;  // Optional. Each channel's results are added to it.
};

template <Isa>
void FilterLine(const DepthwiseLine& line, const float* filter,
                const DepthwiseResults& results);

// Adds each tap's products with the gradient of the results to `sums`, which is
// laid out as the filter.
template <Isa>
void AddToTaps(const DepthwiseLine& line, const float* gradient, float* sums);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_CONVOLUTION_DEPTHWISE_LOOPS_H_
