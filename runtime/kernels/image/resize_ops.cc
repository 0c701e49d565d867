// Resizing, one axis after the other.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <numbers>

#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/image/image_kernels.h"
#include "runtime/kernels/image/resize_axis.h"

namespace troupe {
namespace {

enum class Method : uint8_t {
  kNearest,
  kBilinear,
  kBicubic,
  kArea,
  kScaleAndTranslate
};

// A weight as a function of a distance in pixels, and where it ends.
struct SamplingKernel {
  const char* name;
  float radius;
  float (*weight)(float distance);
};

template <int kRadius>
float Lanczos(float x) {
  if (x > kRadius) return 0;
  const float angle = std::numbers::pi_v<float> * x;
  return x <= 1e-3F ? 1
                    : kRadius * std::sin(angle) * std::sin(angle / kRadius) /
                          (angle * angle);
}

// Keys' cubic, with the given slope at a distance of one.
float Cubic(float x, float slope) {
  if (x >= 2) return 0;
  return x >= 1 ? slope * (((x - 5) * x + 8) * x - 4)
                : ((slope + 2) * x - (slope + 3)) * x * x + 1;
}

float Mitchell(float x) {
  if (x >= 2) return 0;
  return (x >= 1 ? ((-7 * x + 36) * x - 60) * x + 32
                 : (21 * x - 36) * x * x + 16) /
         18;
}

constexpr SamplingKernel kSamplingKernels[] = {
    {"lanczos1", 1, Lanczos<1>},
    {"lanczos3", 3, Lanczos<3>},
    {"lanczos5", 5, Lanczos<5>},
    {"gaussian", 1.5,
     [](float x) { return x >= 1.5F ? 0 : std::exp(-2 * x * x); }},
    {"box", 1, [](float x) { return x < 0.5F    ? 1
                                    : x == 0.5F ? 0.5F
                                                : 0; }},
    {"triangle", 1, [](float x) { return std::max(1 - x, 0.0F); }},
    {"keyscubic", 2, [](float x) { return Cubic(x, -0.5F); }},
    {"mitchellcubic", 2, Mitchell},
};

// Receives the source pixels of one resized pixel, and their weights.
using TapVisitor = absl::FunctionRef<void(int64_t source, float weight)>;

void VisitBicubicTaps(const ResizeAxis& axis, int64_t i, TapVisitor visit) {
  const float position = axis.SourceOf(i);
  const float origin = std::floor(position);
  // TensorFlow's weights come from a table with this many steps.
  const float fraction = std::rint((position - origin) * 1024) / 1024;
  float weights[4];
  float total = 0;
  for (int tap = 0; tap < 4; ++tap) {
    const auto offset = static_cast<float>(tap - 1);
    const bool dropped =
        axis.half_pixel_centers &&
        static_cast<float>(axis.Clamped(origin + offset)) != origin + offset;
    weights[tap] = dropped ? 0
                           : Cubic(std::abs(offset - fraction),
                                   axis.half_pixel_centers ? -0.5F : -0.75F);
    total += weights[tap];
  }
  for (int tap = 0; tap < 4; ++tap) {
    visit(axis.Clamped(origin + static_cast<float>(tap - 1)),
          axis.half_pixel_centers ? weights[tap] / total : weights[tap]);
  }
}

void VisitAreaTaps(const ResizeAxis& axis, int64_t i, TapVisitor visit) {
  const float begin = axis.SourceOf(i);
  const float end = axis.SourceOf(i + 1);
  for (auto source = static_cast<int64_t>(begin);
       static_cast<float>(source) < end; ++source) {
    const auto left = static_cast<float>(source);
    visit(axis.Clamped(left),
          (std::min(left + 1, end) - std::max(left, begin)) / axis.step);
  }
}

void VisitKernelTaps(const ResizeAxis& axis, int64_t i,
                     const SamplingKernel& kernel, bool antialias,
                     TapVisitor visit) {
  const float centre =
      RoundedProduct(static_cast<float>(i) + 0.5F, axis.step) + axis.shift;
  if (!(centre >= 0 && centre <= static_cast<float>(axis.source_size))) return;
  const float spread = antialias ? std::max(axis.step, 1.0F) : 1;
  const int64_t first =
      axis.Clamped(std::ceil(centre - kernel.radius * spread - 0.5F));
  const int64_t last = axis.Clamped(centre + kernel.radius * spread - 0.5F);
  const auto weight = [&](int64_t source) {
    return kernel.weight(
        std::abs((static_cast<float>(source) + 0.5F - centre) / spread));
  };
  float total = 0;
  for (int64_t source = first; source <= last; ++source)
    total += weight(source);
  if (std::abs(total) < 1000 * FLT_MIN) return;
  for (int64_t source = first; source <= last; ++source)
    visit(source, weight(source) / total);
}

class ResizeKernel final : public Kernel {
 public:
  ResizeKernel(KernelSetup& setup, Method method)
      : method_(method),
        is_gradient_(setup.op.ends_with("Grad")),
        align_corners_(setup.attrs.Bool("align_corners")),
        half_pixel_centers_(setup.attrs.Bool("half_pixel_centers")),
        antialias_(setup.attrs.Bool("antialias")) {
    if (align_corners_ && half_pixel_centers_)
      setup.Fail(InvalidArgument(
          "align_corners and half_pixel_centers cannot both be set"));
    if (!IsPlain(setup.input_types[0]))
      setup.Fail(UnsupportedType(setup.input_types[0]));
    if (method != Method::kScaleAndTranslate) return;
    const std::string name = setup.attrs.String("kernel_type");
    kernel_ = std::ranges::find(kSamplingKernels, name, &SamplingKernel::name);
    if (kernel_ == std::end(kSamplingKernels))
      setup.Fail(InvalidArgument("kernel_type '", name, "' is unknown"));
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& input = context.input(0);
    TROUPE_ASSIGN_OR_RETURN(const ImageSize given, SizeOfImages(input.shape()));
    const bool has_original = is_gradient_ && method_ != Method::kNearest;
    TROUPE_ASSIGN_OR_RETURN(const ImageSize wanted,
                            has_original
                                ? SizeOfImages(context.input(1).shape())
                                : ReadImageSize(context.input(1), "size"));
    TROUPE_ASSIGN_OR_RETURN(const ResizeAxis rows,
                            AxisOf(context, 0, given.height, wanted.height));
    TROUPE_ASSIGN_OR_RETURN(const ResizeAxis columns,
                            AxisOf(context, 1, given.width, wanted.width));
    const Shape shape = {input.dim(0), wanted.height, wanted.width,
                         input.dim(3)};
    if (input.size() == 0) return context.AllocateOutput(0, shape).status();
    if (!is_gradient_ && method_ == Method::kNearest)
      return CopyNearest(context, shape, rows, columns);

    TROUPE_ASSIGN_OR_RETURN(Tensor images,
                            Converted(context, input, DType::kFloat));
    if (!is_gradient_ && method_ == Method::kBilinear)
      return InterpolateBilinear(context, images, shape, rows, columns);
    TROUPE_ASSIGN_OR_RETURN(images, ResampleAxis(context, images, 1, rows));
    TROUPE_ASSIGN_OR_RETURN(images, ResampleAxis(context, images, 2, columns));
    return SetConvertedOutput(context, 0, images);
  }

 private:
  absl::StatusOr<ResizeAxis> AxisOf(const KernelContext& context, int index,
                                    int64_t given, int64_t wanted) const {
    ResizeAxis axis = ResizeAxis::Of(is_gradient_ ? wanted : given,
                                     is_gradient_ ? given : wanted,
                                     align_corners_, half_pixel_centers_);
    if (method_ != Method::kScaleAndTranslate) return axis;
    TROUPE_RETURN_IF_ERROR(ExpectShape(context.input(2), {2}, "scale"));
    TROUPE_RETURN_IF_ERROR(ExpectShape(context.input(3), {2}, "translation"));
    const float scale = context.input(2).data<float>()[index];
    if (!(scale > 0))
      return InvalidArgument("scale must be positive, not ", scale);
    axis.step = 1 / scale;
    axis.shift = -axis.step * context.input(3).data<float>()[index];
    return axis;
  }

  void VisitTaps(const ResizeAxis& axis, int64_t i, TapVisitor visit) const {
    switch (method_) {
      case Method::kNearest:
        return visit(axis.NearestTo(i), 1);
      case Method::kBilinear: {
        const Between between = axis.Around(i);
        visit(between.low, 1 - between.fraction);
        return visit(between.high, between.fraction);
      }
      case Method::kBicubic:
        return VisitBicubicTaps(axis, i, visit);
      case Method::kArea:
        return VisitAreaTaps(axis, i, visit);
      case Method::kScaleAndTranslate:
        return VisitKernelTaps(axis, i, *kernel_, antialias_, visit);
    }
  }

  // The gradient sends each value back along the same taps.
  absl::StatusOr<Tensor> ResampleAxis(const KernelContext& context,
                                      const Tensor& images, int dimension,
                                      const ResizeAxis& axis) const {
    Shape shape = images.shape();
    shape[dimension] = is_gradient_ ? axis.source_size : axis.resized_size;
    TROUPE_ASSIGN_OR_RETURN(Tensor result,
                            context.Allocate(DType::kFloat, shape));
    SetZero(result);
    const int64_t run = DimProduct(shape, dimension + 1, 4);
    const int64_t from_line = images.dim(dimension) * run;
    const int64_t to_line = shape[dimension] * run;
    context.device().ParallelFor(
        DimProduct(shape, 0, dimension), 2 * (from_line + to_line),
        [&](int64_t begin, int64_t end) {
          for (int64_t i = 0; i < axis.resized_size; ++i) {
            VisitTaps(axis, i, [&](int64_t source, float weight) {
              for (int64_t line = begin; line < end; ++line) {
                const float* from = images.data<float>() + line * from_line +
                                    (is_gradient_ ? i : source) * run;
                float* to = result.data<float>() + line * to_line +
                            (is_gradient_ ? source : i) * run;
                for (int64_t k = 0; k < run; ++k) to[k] += weight * from[k];
              }
            });
          }
        });
    return result;
  }

  static absl::Status CopyNearest(KernelContext& context, const Shape& shape,
                                  const ResizeAxis& rows,
                                  const ResizeAxis& columns) {
    const Tensor& images = context.input(0);
    TROUPE_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutput(0, shape));
    const int64_t pixel_bytes =
        shape[3] * static_cast<int64_t>(ElementSize(images.dtype()));
    context.device().ParallelFor(
        shape[0] * shape[1], shape[2] * (10 + pixel_bytes / 16),
        [&](int64_t begin, int64_t end) {
          for (int64_t row = begin; row < end; ++row) {
            const int64_t first = (row / shape[1] * rows.source_size +
                                   rows.NearestTo(row % shape[1])) *
                                  columns.source_size;
            for (int64_t x = 0; x < shape[2]; ++x) {
              std::memcpy(
                  out->raw() + (row * shape[2] + x) * pixel_bytes,
                  images.raw() + (first + columns.NearestTo(x)) * pixel_bytes,
                  pixel_bytes);
            }
          }
        });
    return absl::OkStatus();
  }

  static absl::Status InterpolateBilinear(KernelContext& context,
                                          const Tensor& images,
                                          const Shape& shape,
                                          const ResizeAxis& rows,
                                          const ResizeAxis& columns) {
    TROUPE_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutput(0, shape));
    TROUPE_ASSIGN_OR_RETURN(
        Tensor table,
        context.Allocate(DType::kUint8, {shape[2], sizeof(Between)}));
    Between* across = table.data<Between>();
    for (int64_t x = 0; x < shape[2]; ++x) across[x] = columns.Around(x);
    const int64_t channels = shape[3];
    context.device().ParallelFor(
        shape[0] * shape[1], shape[2] * (10 + channels),
        [&](int64_t begin, int64_t end) {
          for (int64_t row = begin; row < end; ++row) {
            const float* image = images.data<float>() +
                                 row / shape[1] * (images.size() / shape[0]);
            const Between y = rows.Around(row % shape[1]);
            for (int64_t x = 0; x < shape[2]; ++x) {
              InterpolatePixel(
                  image, columns.source_size, channels, y, across[x],
                  out->data<float>() + (row * shape[2] + x) * channels);
            }
          }
        });
    return absl::OkStatus();
  }

  const Method method_;
  const bool is_gradient_;
  const bool align_corners_;
  const bool half_pixel_centers_;
  const bool antialias_;
  const SamplingKernel* kernel_ = nullptr;
};

}  // namespace

void AddResizeKernels(KernelRegistry& kernels) {
  const auto add_with_gradient = [&](const std::string& op, Method method) {
    kernels.Add(op, KernelOf<ResizeKernel>(method));
    kernels.Add(op + "Grad", KernelOf<ResizeKernel>(method));
  };
  add_with_gradient("ResizeNearestNeighbor", Method::kNearest);
  add_with_gradient("ResizeBilinear", Method::kBilinear);
  add_with_gradient("ResizeBicubic", Method::kBicubic);
  add_with_gradient("ScaleAndTranslate", Method::kScaleAndTranslate);
  kernels.Add("ResizeArea", KernelOf<ResizeKernel>(Method::kArea));
}

}  // namespace troupe
