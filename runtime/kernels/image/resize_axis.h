#ifndef TROUPE_RUNTIME_KERNELS_IMAGE_RESIZE_AXIS_H_
#define TROUPE_RUNTIME_KERNELS_IMAGE_RESIZE_AXIS_H_

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "runtime/kernels/image/pixels.h"

namespace troupe {

// How one axis is resized.
struct ResizeAxis {
  static ResizeAxis Of(int64_t source, int64_t resized, bool align_corners,
                       bool half_pixel_centers) {
    const int corner = align_corners && resized > 1 ? 1 : 0;
    return {source, resized, align_corners, half_pixel_centers,
            static_cast<float>(source - corner) /
                static_cast<float>(resized - corner)};
  }

  int64_t Clamped(float position) const {
    return std::min(
        static_cast<int64_t>(position > 0 ? std::min(position, 0x1p31F) : 0),
        source_size - 1);
  }
  float SourceOf(int64_t i) const {
    const auto position = static_cast<float>(i);
    return half_pixel_centers ? RoundedProduct(position + 0.5F, step) - 0.5F
                              : RoundedProduct(position, step);
  }
  int64_t NearestTo(int64_t i) const {
    const float position =
        (static_cast<float>(i) + (half_pixel_centers ? 0.5F : 0)) * step;
    return Clamped(align_corners ? std::round(position) : position);
  }
  Between Around(int64_t i) const {
    const float position = SourceOf(i);
    return {Clamped(position), Clamped(std::ceil(position)),
            position - std::floor(position)};
  }

  int64_t source_size;
  int64_t resized_size;
  bool align_corners;
  bool half_pixel_centers;
  float step;       // In source pixels, for each resized pixel.
  float shift = 0;  // Likewise; for ScaleAndTranslate.
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_IMAGE_RESIZE_AXIS_H_
