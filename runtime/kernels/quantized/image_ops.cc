// Pooling, resizing and normalising batches of quantised images.
#include <algorithm>
#include <cmath>

#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/common/inner_kernel.h"
#include "runtime/kernels/convolution/window.h"
#include "runtime/kernels/image/resize_axis.h"
#include "runtime/kernels/quantized/levels.h"
#include "runtime/kernels/quantized/quantized_kernels.h"

namespace troupe {
namespace quantized {
namespace {

// An average drops its fraction.
class Pool final : public Kernel {
 public:
  Pool(KernelSetup& setup, bool averages)
      : rule_(setup, 2), averages_(averages) {
    ExpectTypes(setup, {"T"}, {DType::kQuint8, DType::kQint8});
    const absl::StatusOr<Shape> sizes =
        rule_.SpatialItems(setup.attrs.Ints("ksize"), "ksize");
    setup.Fail(sizes.status());
    if (sizes.ok()) sizes_ = *sizes;
  }

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const Range range,
                            Range::Read(context, context.output_type(0), 1, 2));
    TROUPE_ASSIGN_OR_RETURN(const Tensor images,
                            LevelsOf(context, context.input(0)));
    TROUPE_ASSIGN_OR_RETURN(const Windows windows,
                            rule_.Over(images.shape(), sizes_));
    const int64_t depth = windows.channels;
    TROUPE_ASSIGN_OR_RETURN(
        Tensor pooled,
        context.Allocate(DType::kInt64, windows.OutputShape(depth)));
    if (pooled.size() == 0) return SetQuantizedOutput(context, pooled, range);
    windows.ForEachInParallel(context.device(), [&](const Window& window) {
      int64_t* const out = pooled.data<int64_t>() + window.index * depth;
      std::fill_n(out, depth, averages_ ? 0 : LowestLevel(range.dtype));
      window.ForEachTap([&](int64_t /*tap*/, int64_t pixel) {
        const int32_t* in =
            images.data<int32_t>() + window.image_offset + pixel * depth;
        for (int64_t c = 0; c < depth; ++c)
          out[c] =
              averages_ ? out[c] + in[c] : std::max<int64_t>(out[c], in[c]);
      });
      for (int64_t c = 0; averages_ && c < depth; ++c)
        out[c] /= std::max<int64_t>(window.TapsInside(), 1);
    });
    return SetQuantizedOutput(context, pooled, range);
  }

 private:
  const WindowRule rule_;
  const bool averages_;
  Shape sizes_;
};

// Levels are interpolated in fixed point.
class ResizeBilinear final : public Kernel {
 public:
  explicit ResizeBilinear(KernelSetup& setup)
      : align_corners_(setup.attrs.Bool("align_corners")),
        half_pixel_centers_(setup.attrs.Bool("half_pixel_centers")),
        of_floats_(setup, "ResizeBilinear", setup.attrs,
                   {DType::kFloat, DType::kInt32}, {DType::kFloat}) {
    ExpectTypes(setup, {"T"}, {DType::kQuint8, DType::kQint32, DType::kFloat});
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& images = context.input(0);
    TROUPE_ASSIGN_OR_RETURN(const Range range,
                            Range::Read(context, images.dtype(), 2, 3));
    if (images.dtype() == DType::kFloat) {
      TROUPE_ASSIGN_OR_RETURN(
          const std::vector<Tensor> resized,
          of_floats_.Run(context, {images, context.input(1)}));
      return SetQuantizedOutput(context, resized[0], range);
    }
    TROUPE_RETURN_IF_ERROR(ExpectRank(images, 4, "images"));
    TROUPE_RETURN_IF_ERROR(ExpectShape(context.input(1), {2}, "size"));
    const auto* size = context.input(1).data<int32_t>();
    if (size[0] <= 0 || size[1] <= 0 || DimProduct(images.shape(), 1, 4) == 0)
      return InvalidArgument("an image and its new size must not be empty");
    TROUPE_ASSIGN_OR_RETURN(const Tensor levels, LevelsOf(context, images));
    TROUPE_ASSIGN_OR_RETURN(
        Tensor resized,
        context.Allocate(DType::kInt32,
                         {images.dim(0), size[0], size[1], images.dim(3)}));
    Interpolate(levels, images.dtype() == DType::kQuint8 ? 1 << 7 : 1 << 30,
                resized);
    return SetQuantizedOutput(context, resized, range);
  }

 private:
  void Interpolate(const Tensor& from, int64_t one, Tensor& to) const {
    const auto axis = [&](int index) {
      return ResizeAxis::Of(from.dim(index), to.dim(index), align_corners_,
                            half_pixel_centers_);
    };
    const auto weight = [&](const Between& between) {
      return static_cast<int64_t>(between.fraction * static_cast<float>(one));
    };
    const ResizeAxis rows = axis(1);
    const ResizeAxis columns = axis(2);
    const int64_t depth = from.dim(3);
    auto* out = to.data<int32_t>();
    for (int64_t row = 0; row < to.dim(0) * to.dim(1); ++row) {
      const Between y = rows.Around(row % to.dim(1));
      const int64_t first_row = row / to.dim(1) * from.dim(1);
      for (int64_t column = 0; column < to.dim(2); ++column) {
        const Between x = columns.Around(column);
        const auto across = [&](int64_t line, int64_t channel) {
          const int32_t* in = from.data<int32_t>() +
                              (first_row + line) * from.dim(2) * depth +
                              channel;
          // TensorFlow reads each level as a float32.
          const auto level = [&](int64_t place) {
            return static_cast<int64_t>(static_cast<float>(in[place * depth]));
          };
          const int64_t left = level(x.low);
          return left * one + (level(x.high) - left) * weight(x);
        };
        for (int64_t channel = 0; channel < depth; ++channel) {
          const int64_t top = across(y.low, channel);
          const int64_t down = (across(y.high, channel) - top) / one;
          *out++ =
              static_cast<int32_t>((top + down * weight(y) + one / 2) / one);
        }
      }
    }
  }

  const bool align_corners_;
  const bool half_pixel_centers_;
  InnerKernel of_floats_;
};

class InstanceNorm final : public Kernel {
 public:
  explicit InstanceNorm(KernelSetup& setup)
      : has_range_(setup.attrs.Bool("output_range_given")),
        given_{DType::kQuint8, setup.attrs.Float("given_y_min"),
               setup.attrs.Float("given_y_max")},
        epsilon_(setup.attrs.Float("variance_epsilon")),
        least_range_(setup.attrs.Float("min_separation")) {
    ExpectTypes(setup, {"T"}, {DType::kQuint8});
    if (has_range_ && !(given_.min < given_.max))
      setup.Fail(InvalidArgument("given_y_min must be below given_y_max"));
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& x = context.input(0);
    TROUPE_RETURN_IF_ERROR(ExpectRank(x, 4, "x"));
    TROUPE_ASSIGN_OR_RETURN(const Range from,
                            Range::Read(context, x.dtype(), 1, 2));
    if (!(from.min < from.max))
      return InvalidArgument("x_min must be below x_max");
    TROUPE_ASSIGN_OR_RETURN(Tensor values,
                            Converted(context, x, DType::kFloat));
    const int64_t pixels = x.dim(1) * x.dim(2);
    const int64_t depth = x.dim(3);
    for (int64_t image = 0; image < x.size(); image += pixels * depth) {
      for (int64_t channel = 0; channel < depth; ++channel) {
        Normalize(values.data<float>() + image + channel, pixels, depth,
                  (from.max - from.min) / 255);
      }
    }
    Range to = given_;
    if (!has_range_ && x.size() > 0) {
      to.min = to.max = values.scalar<float>();
      for (const float value : values.flat<float>()) {
        to.min = std::min(to.min, value);
        to.max = std::max(to.max, value);
      }
    }
    if (to.max - to.min < least_range_) to.max = to.min + least_range_;
    TROUPE_ASSIGN_OR_RETURN(const Tensor levels, to.Levels(context, values));
    return SetQuantizedOutput(context, levels, to);
  }

 private:
  // Turns levels that are `step` apart into normalised values.
  void Normalize(float* levels, int64_t count, int64_t stride,
                 float step) const {
    double sum = 0;
    double squares = 0;
    for (int64_t i = 0; i < count; ++i) {
      sum += levels[i * stride];
      squares += levels[i * stride] * levels[i * stride];
    }
    const double mean = sum / static_cast<double>(count);
    const double variance = squares / static_cast<double>(count) - mean * mean;
    const double scale = step / std::sqrt(step * step * variance + epsilon_);
    for (int64_t i = 0; i < count; ++i)
      levels[i * stride] =
          static_cast<float>((levels[i * stride] - mean) * scale);
  }

  const bool has_range_;
  const Range given_;
  const float epsilon_;
  const float least_range_;
};

// Each of its five tensors is followed by its bounds. It computes in fixed
// point, in which the result's range is always the same.
class BatchNorm final : public Kernel {
 public:
  explicit BatchNorm(KernelSetup& setup)
      : epsilon_(setup.attrs.Float("variance_epsilon")),
        has_gamma_(setup.attrs.Bool("scale_after_normalization")) {
    ExpectTypes(setup, {"Tinput"}, {DType::kQuint8});
    ExpectTypes(setup, {"out_type"}, {DType::kQint32});
  }

  absl::Status Compute(KernelContext& context) override {
    enum Operand { kImages, kMean, kVariance, kBeta, kGamma, kOperands };
    const Tensor& images = context.input(0);
    TROUPE_RETURN_IF_ERROR(ExpectRank(images, 4, "t"));
    const int64_t depth = images.dim(3);
    Range ranges[kOperands];
    for (int i = kImages; i < kOperands; ++i) {
      TROUPE_ASSIGN_OR_RETURN(ranges[i], Range::Read(context, DType::kQuint8,
                                                     3 * i + 1, 3 * i + 2));
      if (i == kImages) continue;
      TROUPE_RETURN_IF_ERROR(ExpectShape(context.input(3 * i), {depth},
                                         "each of m, v, beta and gamma"));
    }
    const auto value = [&](int operand, int64_t index) {
      return ranges[operand].ValueOf(
          context.input(3 * operand).data<uint8_t>()[index]);
    };
    const Range to = {DType::kQint32, -0x1p20F, 0x1p20F};
    const int32_t one = to.LevelOf(1);
    uint32_t wide[256];
    for (int level = 0; level < 256; ++level)
      wide[level] = to.LevelOf(ranges[kImages].ValueOf(level));
    TROUPE_ASSIGN_OR_RETURN(Tensor * result,
                            context.AllocateOutput(0, images.shape()));
    for (int64_t channel = 0; channel < depth; ++channel) {
      float scale = 1 / std::sqrt(value(kVariance, channel) + epsilon_);
      if (has_gamma_) scale *= value(kGamma, channel);
      const uint32_t factor = to.LevelOf(scale);
      const uint32_t offset =
          to.LevelOf(RoundedProduct(-value(kMean, channel), scale) +
                     value(kBeta, channel));
      for (int64_t i = channel; i < images.size(); i += depth) {
        const auto product =
            static_cast<int32_t>(wide[images.data<uint8_t>()[i]] * factor);
        result->data<uint32_t>()[i] = product / one + offset;
      }
    }
    return to.SetBounds(context);
  }

 private:
  const float epsilon_;
  const bool has_gamma_;
};

}  // namespace
}  // namespace quantized

void AddQuantizedImageKernels(KernelRegistry& kernels) {
  kernels.Add("QuantizedAvgPool", KernelOf<quantized::Pool>(/*averages=*/true));
  kernels.Add("QuantizedMaxPool",
              KernelOf<quantized::Pool>(/*averages=*/false));
  kernels.Add("QuantizedBatchNormWithGlobalNormalization",
              KernelOf<quantized::BatchNorm>());
  kernels.Add("QuantizedInstanceNorm", KernelOf<quantized::InstanceNorm>());
  kernels.Add("QuantizedResizeBilinear", KernelOf<quantized::ResizeBilinear>());
}

}  // namespace troupe
