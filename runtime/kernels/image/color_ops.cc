#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/common/widen.h"
#include "runtime/kernels/image/image_kernels.h"
#include "runtime/kernels/image/pixels.h"

namespace troupe {
namespace {

using Triple = std::array<double, 3>;

// A colour as its largest component, the gap to its smallest, and a hue in
// turns. Unlike a saturation, the gap has a meaning for negative components.
struct Color {
  static Color FromRgb(Triple rgb) {
    const auto [red, green, blue] = rgb;
    const double value = std::max({red, green, blue});
    const double chroma = value - std::min({red, green, blue});
    if (!(chroma > 0)) return {0, 0, value};
    const double sixths = red == value     ? (green - blue) / chroma
                          : green == value ? (blue - red) / chroma + 2
                                           : (red - green) / chroma + 4;
    return {sixths / 6 + (sixths < 0 ? 1 : 0), chroma, value};
  }

  Triple ToRgb() const {
    const auto component = [&](double ramp) {
      return value - chroma * (1 - std::clamp(ramp, 0.0, 1.0));
    };
    return {component(std::abs(6 * hue - 3) - 1),
            component(2 - std::abs(6 * hue - 2)),
            component(2 - std::abs(6 * hue - 4))};
  }

  double Saturation() const { return value > 0 ? chroma / value : 0; }

  double hue;
  double chroma;
  double value;
};

template <typename Map>
absl::Status MapPixels(KernelContext& context, int least_rank, Map map) {
  const Tensor& images = context.input(0);
  TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(images, least_rank, "images"));
  if (images.shape().back() != 3) {
    const std::string problem =
        absl::StrCat("images must have 3 channels, but have shape ",
                     ShapeText(images.shape()));
    // TensorFlow's conversions and its adjustments differ in the code.
    return context.num_inputs() == 1 ? FailedPrecondition(problem)
                                     : InvalidArgument(problem);
  }
  TROUPE_ASSIGN_OR_RETURN(Tensor * result, context.AllocateOutputOver(0, 0));
  return Dispatch(FloatTypes(), images.dtype(), [&]<typename T>() {
    context.device().ParallelFor(
        images.size() / 3, 50, [&](int64_t begin, int64_t end) {
          for (int64_t i = 3 * begin; i < 3 * end; i += 3) {
            const T* in = images.data<T>() + i;
            const Triple out = map({in[0], in[1], in[2]});
            for (int c = 0; c < 3; ++c)
              result->data<T>()[i + c] = static_cast<T>(out[c]);
          }
        });
    return absl::OkStatus();
  });
}

absl::Status RgbToHsv(KernelContext& context) {
  return MapPixels(context, 1, [](Triple rgb) {
    const Color color = Color::FromRgb(rgb);
    return Triple{color.hue, color.Saturation(), color.value};
  });
}

absl::Status HsvToRgb(KernelContext& context) {
  return MapPixels(context, 1, [](Triple hsv) {
    return Color{hsv[0], hsv[1] * hsv[2], hsv[2]}.ToRgb();
  });
}

absl::Status AdjustHue(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const float delta,
                          ReadFloat(context.input(1), "delta"));
  return MapPixels(context, 3, [delta](Triple rgb) {
    Color color = Color::FromRgb(rgb);
    color.hue += delta - std::floor(color.hue + delta);
    return color.ToRgb();
  });
}

absl::Status AdjustSaturation(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const float scale,
                          ReadFloat(context.input(1), "scale"));
  return MapPixels(context, 3, [scale](Triple rgb) {
    Color color = Color::FromRgb(rgb);
    color.chroma =
        std::clamp(color.Saturation() * scale, 0.0, 1.0) * color.value;
    return color.ToRgb();
  });
}

// The first version of the op also has bounds for the result.
absl::Status AdjustContrast(KernelContext& context) {
  TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(context.input(0), 3, "images"));
  TROUPE_ASSIGN_OR_RETURN(const Tensor images,
                          Converted(context, context.input(0), DType::kFloat));
  std::array<float, 3> settings = {1, -INFINITY, INFINITY};
  for (int i = 1; i < context.num_inputs(); ++i) {
    TROUPE_ASSIGN_OR_RETURN(
        settings[i - 1],
        ReadFloat(context.input(i), "the contrast factor or a bound"));
  }
  if (context.output_type(0) != DType::kFloat)
    return UnsupportedType(context.output_type(0));
  TROUPE_ASSIGN_OR_RETURN(Tensor * result,
                          context.AllocateOutput(0, images.shape()));
  if (images.size() == 0) return absl::OkStatus();
  const int64_t channels = images.shape().back();
  const int64_t pixels =
      DimProduct(images.shape(), images.rank() - 3, images.rank() - 1);
  context.device().ParallelFor(
      images.size() / pixels, 6 * pixels, [&](int64_t begin, int64_t end) {
        for (int64_t plane = begin; plane < end; ++plane) {
          const int64_t first =
              plane / channels * pixels * channels + plane % channels;
          const float* in = images.data<float>() + first;
          float* out = result->data<float>() + first;
          double sum = 0;
          for (int64_t i = 0; i < pixels; ++i) sum += in[i * channels];
          const auto mean =
              static_cast<float>(sum / static_cast<double>(pixels));
          for (int64_t i = 0; i < pixels; ++i) {
            out[i * channels] = std::max(
                std::min(Interpolate(mean, in[i * channels], settings[0]),
                         settings[2]),
                settings[1]);
          }
        }
      });
  return absl::OkStatus();
}

}  // namespace

void AddColorKernels(KernelRegistry& kernels) {
  kernels.Add("RGBToHSV", Widened(RgbToHsv));
  kernels.Add("HSVToRGB", Widened(HsvToRgb));
  kernels.Add("AdjustHue", Widened(AdjustHue));
  kernels.Add("AdjustSaturation", Widened(AdjustSaturation));
  kernels.Add("AdjustContrast", Widened(AdjustContrast));
  kernels.Add("AdjustContrastv2", Widened(AdjustContrast));
}

}  // namespace troupe
