// The geometry of windows that slide over channels-last images, shared by
// convolutions, pooling and patch extraction.
#ifndef TROUPE_RUNTIME_KERNELS_CONVOLUTION_WINDOW_H_
#define TROUPE_RUNTIME_KERNELS_CONVOLUTION_WINDOW_H_

#include <algorithm>
#include <array>
#include <cstdint>

#include "runtime/device/kernel.h"
#include "runtime/kernels/array/layout.h"

namespace troupe {

// A window's taps along one spatial axis that fall inside the image.
struct TapRange {
  int64_t first_tap;
  int64_t count;
  int64_t first_position;
};

struct WindowAxis {
  int64_t span() const { return (size - 1) * dilation + 1; }
  TapRange TapsAt(int64_t output_position) const {
    const int64_t origin = output_position * stride - pad_before;
    if (origin >= 0 && origin + span() <= input) return {0, size, origin};
    const int64_t first = origin >= 0 ? 0 : (dilation - 1 - origin) / dilation;
    const int64_t end =
        std::min(size, (input - origin + dilation - 1) / dilation);
    if (end <= first) return {0, 0, 0};
    return {first, end - first, origin + first * dilation};
  }
  bool operator==(const WindowAxis&) const = default;

  int64_t input = 1;
  int64_t output = 1;
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
  int64_t pad_after = 0;
};

// Images with fewer than three spatial axes have leading axes of size one.
using WindowAxes = std::array<WindowAxis, 3>;

// One window. Taps are numbered within it, and pixels within its image.
struct Window {
  int64_t TapsInside() const {
    return taps[0].count * taps[1].count * taps[2].count;
  }

  // Calls `visit(tap, pixel)` for the first of each row's taps[2].count taps.
  template <typename Visitor>
  void ForEachRow(const Visitor& visit) const {
    const auto& [depth, height, width] = axes;
    for (int64_t z = 0; z < taps[0].count; ++z) {
      for (int64_t y = 0; y < taps[1].count; ++y) {
        const int64_t plane = taps[0].first_position + z * depth.dilation;
        const int64_t row = taps[1].first_position + y * height.dilation;
        visit(((taps[0].first_tap + z) * height.size + taps[1].first_tap + y) *
                      width.size +
                  taps[2].first_tap,
              (plane * height.input + row) * width.input +
                  taps[2].first_position);
      }
    }
  }

  // Calls `visit(tap, pixel)` for each tap inside the image, in order.
  template <typename Visitor>
  void ForEachTap(const Visitor& visit) const {
    ForEachRow([&](int64_t tap, int64_t pixel) {
      for (int64_t x = 0; x < taps[2].count; ++x)
        visit(tap + x, pixel + x * axes[2].dilation);
    });
  }

  const WindowAxes& axes;
  int64_t index;         // Among the output pixels of the whole batch.
  int64_t image_offset;  // The first input element of this window's image.
  std::array<TapRange, 3> taps;
};

// All the windows over a batch. One image's pixels, in and out, and one
// window's taps can be counted in int32.
struct Windows {
  int64_t InputPixels() const {
    return axes[0].input * axes[1].input * axes[2].input;
  }
  int64_t OutputPixels() const {
    return axes[0].output * axes[1].output * axes[2].output;
  }
  int64_t Taps() const { return axes[0].size * axes[1].size * axes[2].size; }
  int64_t count() const { return batch * OutputPixels(); }
  absl::Span<const WindowAxis> SpatialAxes() const {
    return absl::MakeSpan(axes).last(spatial_rank);
  }
  Shape OutputShape(int64_t output_channels) const;

  // Visits the windows [begin, end) in order.
  void ForEach(int64_t begin, int64_t end,
               absl::FunctionRef<void(const Window&)> visit) const;

  // Visits all windows, on several threads.
  void ForEachInParallel(const CpuDevice& device,
                         absl::FunctionRef<void(const Window&)> visit) const;

  // The same, but with each image on one thread, so that `visit` may add to it.
  void ForEachByImage(const CpuDevice& device,
                      absl::FunctionRef<void(const Window&)> visit) const;

  bool operator==(const Windows&) const = default;

  int64_t batch = 0;
  int64_t channels = 0;
  int spatial_rank = 0;
  WindowAxes axes;
};

// A node's strides, dilations (or rates), padding and data format. It never
// changes once it is made, so any thread may use it.
class WindowRule {
 public:
  WindowRule(KernelSetup& setup, int spatial_rank);

  const ChannelOrder& order() const { return order_; }
  int rank() const { return spatial_rank_ + 2; }

  // The spatial items of a list that has one for each axis, in the node's
  // order. Those for the batch and the channels must be 1.
  absl::StatusOr<Shape> SpatialItems(absl::Span<const int64_t> items,
                                     absl::string_view what) const;

  // For ops whose strides are an input.
  absl::Status SetStrides(absl::Span<const int64_t> strides);

  // `image_shape` is in the node's order; `sizes` are the window's.
  absl::StatusOr<Windows> Over(absl::Span<const int64_t> image_shape,
                               absl::Span<const int64_t> sizes) const;

 private:
  absl::Status Read(const Attributes& attrs);
  absl::Status ReadPadding(const Attributes& attrs);

  ChannelOrder order_;
  int spatial_rank_;
  bool pads_to_same_ = false;
  WindowAxes axes_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_CONVOLUTION_WINDOW_H_
