// What the image kernels share: they compute in float, whatever the pixels'
// type.
#ifndef TROUPE_RUNTIME_KERNELS_IMAGE_PIXELS_H_
#define TROUPE_RUNTIME_KERNELS_IMAGE_PIXELS_H_

#include <cstdint>
#include <utility>

#include "runtime/device/kernel.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/converted.h"

namespace troupe {

struct ImageSize {
  int64_t height;
  int64_t width;
};

// From a vector of two positive integers.
inline absl::StatusOr<ImageSize> ReadImageSize(const Tensor& tensor,
                                               absl::string_view what) {
  TROUPE_ASSIGN_OR_RETURN(const Shape size, ReadIntVector(tensor, what));
  if (size.size() != 2 || size[0] <= 0 || size[1] <= 0)
    return InvalidArgument(what, " must be a positive height and width, not ",
                           size);
  return ImageSize{size[0], size[1]};
}

// Of [batch, height, width, channels], which must have a height and a width.
inline absl::StatusOr<ImageSize> SizeOfImages(const Shape& shape) {
  if (shape.size() != 4 || shape[1] <= 0 || shape[2] <= 0 ||
      shape[1] > INT32_MAX || shape[2] > INT32_MAX) {
    return InvalidArgument(
        "images must be [batch, height, width, channels] with sides in [1, "
        "2^31), not ",
        shape);
  }
  return ImageSize{shape[1], shape[2]};
}

inline absl::StatusOr<float> ReadFloat(const Tensor& tensor,
                                       absl::string_view what) {
  TROUPE_RETURN_IF_ERROR(ExpectRank(tensor, 0, what));
  if (tensor.dtype() != DType::kFloat)
    return Unimplemented(what, " of dtype ", tensor.dtype(),
                         " is not supported");
  return tensor.scalar<float>();
}

// a * b, rounded even if a sum follows. Positions are computed as TensorFlow
// computes them, since the last bit can decide which pixels are read.
inline float RoundedProduct(float a, float b) {
  const volatile float product = a * b;
  return product;
}

// Between two pixels of an axis, `fraction` of the way from `low` to `high`.
struct Between {
  int64_t low;
  int64_t high;
  float fraction;
};

// In this form, equal pixels give exactly their value.
inline float Interpolate(float low, float high, float fraction) {
  return low + (high - low) * fraction;
}

// Writes one pixel from the four that surround it.
inline void InterpolatePixel(const float* image, int64_t width,
                             int64_t channels, Between y, Between x,
                             float* out) {
  const float* top = image + y.low * width * channels;
  const float* bottom = image + y.high * width * channels;
  const int64_t left = x.low * channels;
  const int64_t right = x.high * channels;
  for (int64_t c = 0; c < channels; ++c) {
    out[c] = Interpolate(
        Interpolate(top[left + c], top[right + c], x.fraction),
        Interpolate(bottom[left + c], bottom[right + c], x.fraction),
        y.fraction);
  }
}

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_IMAGE_PIXELS_H_
