// Ops that read an image at computed positions: crops and projective warps.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>

#include "runtime/kernels/image/image_kernels.h"
#include "runtime/kernels/image/pixels.h"

namespace troupe {
namespace {

// Where pixel `i` of `count` lies in an axis of `size` pixels, when they span
// [from, to] of it; nothing if that is outside.
std::optional<Between> CropPosition(float from, float to, int64_t i,
                                    int64_t count, int64_t size, bool nearest) {
  const auto last = static_cast<float>(size - 1);
  float position = 0.5F * (from + to) * last;
  if (count > 1) {
    const float step = (to - from) * last / static_cast<float>(count - 1);
    position = RoundedProduct(from, last) +
               RoundedProduct(static_cast<float>(i), step);
  }
  if (!(position >= 0 && position <= last)) return std::nullopt;
  if (nearest) position = std::round(position);
  const auto pixel = [&](float value) {
    return std::min(static_cast<int64_t>(value), size - 1);
  };
  return Between{pixel(position), pixel(std::ceil(position)),
                 position - std::floor(position)};
}

absl::Status CheckCropBoxes(const Tensor& boxes, const Tensor& owners,
                            int64_t images) {
  if (boxes.size() == 0 && owners.size() == 0) return absl::OkStatus();
  TROUPE_RETURN_IF_ERROR(ExpectRank(owners, 1, "box_ind"));
  TROUPE_RETURN_IF_ERROR(ExpectShape(boxes, {owners.size(), 4}, "boxes"));
  for (float edge : boxes.flat<float>()) {
    if (!std::isfinite(edge)) return InvalidArgument("boxes must be finite");
  }
  for (int32_t owner : owners.flat<int32_t>()) {
    if (owner < 0 || owner >= images)
      return OutOfRange("box_ind ", owner, " is outside [0, ", images, ")");
  }
  return absl::OkStatus();
}

// CropAndResize and its gradient with respect to the image.
class CropKernel final : public Kernel {
 public:
  explicit CropKernel(KernelSetup& setup)
      : is_gradient_(setup.op != "CropAndResize"),
        nearest_(setup.attrs.String("method") == "nearest"),
        outside_(setup.attrs.Float("extrapolation_value")) {
    if (!nearest_ && setup.attrs.String("method") != "bilinear")
      setup.Fail(InvalidArgument("method must be 'bilinear' or 'nearest'"));
  }

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(
        const Tensor input,
        Converted(context, context.input(0), DType::kFloat));
    TROUPE_RETURN_IF_ERROR(SizeOfImages(input.shape()).status());
    const int64_t boxes = context.input(2).size();
    Shape shape;
    if (is_gradient_) {
      TROUPE_ASSIGN_OR_RETURN(shape,
                              ReadIntVector(context.input(3), "image_size"));
      TROUPE_RETURN_IF_ERROR(SizeOfImages(shape).status());
      TROUPE_RETURN_IF_ERROR(ExpectShape(
          input, {boxes, input.dim(1), input.dim(2), shape[3]}, "grads"));
    } else {
      TROUPE_ASSIGN_OR_RETURN(const ImageSize size,
                              ReadImageSize(context.input(3), "crop_size"));
      shape = {boxes, size.height, size.width, input.dim(3)};
    }
    TROUPE_RETURN_IF_ERROR(
        CheckCropBoxes(context.input(1), context.input(2),
                       is_gradient_ ? shape[0] : input.dim(0)));
    TROUPE_ASSIGN_OR_RETURN(Tensor result,
                            context.Allocate(DType::kFloat, shape));
    if (is_gradient_) {
      SetZero(result);
      for (int64_t box = 0; result.size() > 0 && box < boxes; ++box)
        Transfer(context, box, input, result);
    } else if (result.size() > 0) {
      context.device().ParallelFor(boxes, 4 * result.size() / boxes,
                                   [&](int64_t begin, int64_t end) {
                                     for (int64_t box = begin; box < end; ++box)
                                       Transfer(context, box, input, result);
                                   });
    }
    return SetConvertedOutput(context, 0, result);
  }

 private:
  // From the image to one crop, or back for the gradient.
  void Transfer(const KernelContext& context, int64_t box, const Tensor& from,
                Tensor& to) const {
    const Shape& images = (is_gradient_ ? to : from).shape();
    const Shape& crops = (is_gradient_ ? from : to).shape();
    const int64_t channels = images[3];
    const float* edges = context.input(1).data<float>() + 4 * box;
    const int64_t image =
        context.input(2).data<int32_t>()[box] * DimProduct(images, 1, 4);
    int64_t pixel = box * DimProduct(crops, 1, 4);
    for (int64_t row = 0; row < crops[1]; ++row) {
      const std::optional y =
          CropPosition(edges[0], edges[2], row, crops[1], images[1], nearest_);
      for (int64_t column = 0; column < crops[2]; ++column, pixel += channels) {
        const std::optional x = CropPosition(edges[1], edges[3], column,
                                             crops[2], images[2], nearest_);
        if (nearest_ && y && x) {
          // Not by weights, since zero times an infinity is NaN.
          const int64_t at = image + (y->low * images[2] + x->low) * channels;
          for (int64_t c = 0; is_gradient_ && c < channels; ++c)
            to.data<float>()[at + c] += from.data<float>()[pixel + c];
          if (!is_gradient_)
            std::copy_n(from.data<float>() + at, channels,
                        to.data<float>() + pixel);
        } else if (is_gradient_) {
          if (y && x)
            Spread(from.data<float>() + pixel, images[2], channels, *y, *x,
                   to.data<float>() + image);
        } else if (y && x) {
          InterpolatePixel(from.data<float>() + image, images[2], channels, *y,
                           *x, to.data<float>() + pixel);
        } else {
          std::fill_n(to.data<float>() + pixel, channels, outside_);
        }
      }
    }
  }

  static void Spread(const float* gradient, int64_t width, int64_t channels,
                     Between y, Between x, float* image) {
    for (int corner = 0; corner < 4; ++corner) {
      const bool below = corner >= 2;
      const bool right = corner % 2 == 1;
      const float weight = (below ? y.fraction : 1 - y.fraction) *
                           (right ? x.fraction : 1 - x.fraction);
      float* pixel = image + ((below ? y.high : y.low) * width +
                              (right ? x.high : x.low)) *
                                 channels;
      for (int64_t c = 0; c < channels; ++c) pixel[c] += weight * gradient[c];
    }
  }

  const bool is_gradient_;
  const bool nearest_;
  const float outside_;
};

// Adds to the gradient of a box's two edges along one axis, given that of the
// position of pixel `i` of `count`.
void AddToEdges(float gradient, int64_t i, int64_t count, int64_t size,
                float* edges) {
  const float part =
      count > 1 ? static_cast<float>(i) / static_cast<float>(count - 1) : 0.5F;
  edges[0] += gradient * static_cast<float>(size - 1) * (1 - part);
  edges[2] += gradient * static_cast<float>(size - 1) * part;
}

void AddBoxGradient(const float* crop, const Shape& crops, const float* image,
                    const Shape& images, const float* edges, float* result) {
  const int64_t channels = images[3];
  for (int64_t i = 0; i < crops[1] * crops[2]; ++i, crop += channels) {
    const int64_t row = i / crops[2];
    const int64_t column = i % crops[2];
    const std::optional y =
        CropPosition(edges[0], edges[2], row, crops[1], images[1], false);
    const std::optional x =
        CropPosition(edges[1], edges[3], column, crops[2], images[2], false);
    if (!y || !x) continue;
    float down = 0;
    float across = 0;
    for (int64_t c = 0; c < channels; ++c) {
      const auto at = [&](int64_t line, int64_t place) {
        return image[(line * images[2] + place) * channels + c];
      };
      const float top_left = at(y->low, x->low);
      const float top_right = at(y->low, x->high);
      const float bottom_left = at(y->high, x->low);
      const float bottom_right = at(y->high, x->high);
      down += crop[c] * Interpolate(bottom_left - top_left,
                                    bottom_right - top_right, x->fraction);
      across += crop[c] * Interpolate(top_right - top_left,
                                      bottom_right - bottom_left, y->fraction);
    }
    AddToEdges(down, row, crops[1], images[1], result);
    AddToEdges(across, column, crops[2], images[2], result + 1);
  }
}

class CropBoxGradientKernel final : public Kernel {
 public:
  explicit CropBoxGradientKernel(KernelSetup& setup) {
    if (setup.attrs.String("method") != "bilinear")
      setup.Fail(InvalidArgument("method must be 'bilinear'"));
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& crops = context.input(0);
    const Tensor& owners = context.input(3);
    TROUPE_ASSIGN_OR_RETURN(
        const Tensor images,
        Converted(context, context.input(1), DType::kFloat));
    TROUPE_RETURN_IF_ERROR(SizeOfImages(images.shape()).status());
    TROUPE_ASSIGN_OR_RETURN(const ImageSize size, SizeOfImages(crops.shape()));
    TROUPE_RETURN_IF_ERROR(ExpectShape(
        crops, {owners.size(), size.height, size.width, images.dim(3)},
        "grads"));
    TROUPE_RETURN_IF_ERROR(
        CheckCropBoxes(context.input(2), owners, images.dim(0)));
    TROUPE_ASSIGN_OR_RETURN(Tensor * result,
                            context.AllocateOutput(0, {owners.size(), 4}));
    SetZero(*result);
    for (int64_t box = 0; crops.size() > 0 && box < owners.size(); ++box) {
      const int64_t owner = owners.data<int32_t>()[box];
      AddBoxGradient(
          crops.data<float>() + box * DimProduct(crops.shape(), 1, 4),
          crops.shape(),
          images.data<float>() + owner * DimProduct(images.shape(), 1, 4),
          images.shape(), context.input(2).data<float>() + 4 * box,
          result->data<float>() + 4 * box);
    }
    return absl::OkStatus();
  }
};

// These bring a position into an axis of `size` pixels, as a fill_mode says.
float Unchanged(float position, float /*size*/) { return position; }

float ToEdge(float position, float size) {
  return std::max(std::min(position, size - 1), 0.0F);
}

float Reflected(float position, float size) {
  position = std::fmod(position, 2 * size);
  if (position < 0)
    return ToEdge(position < -size ? position + 2 * size : -position - 1, size);
  return ToEdge(position >= size ? 2 * size - position - 1 : position, size);
}

float Wrapped(float position, float size) {
  if (size <= 1) return 0;
  const float turns = std::trunc(position / (size - 1));
  if (position < 0) return ToEdge(position + size * (1 - turns), size);
  return ToEdge(position > size - 1 ? position - size * turns : position, size);
}

class ProjectiveKernel final : public Kernel {
 public:
  explicit ProjectiveKernel(KernelSetup& setup)
      : nearest_(setup.attrs.String("interpolation") == "NEAREST") {
    if (!nearest_ && setup.attrs.String("interpolation") != "BILINEAR")
      setup.Fail(InvalidArgument("interpolation must be NEAREST or BILINEAR"));
    const std::string mode = setup.attrs.String("fill_mode");
    if (mode == "NEAREST") confine_ = ToEdge;
    if (mode == "REFLECT") confine_ = Reflected;
    if (mode == "WRAP") confine_ = Wrapped;
    if (confine_ == Unchanged && mode != "CONSTANT")
      setup.Fail(InvalidArgument("fill_mode '", mode, "' is unknown"));
  }

  absl::Status Compute(KernelContext& context) override {
    const DType dtype = context.output_type(0);
    const Tensor& transforms = context.input(1);
    TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(0), 4, "images"));
    // Copying the nearest pixel is exact in any type.
    TROUPE_ASSIGN_OR_RETURN(
        const Tensor images,
        Converted(context, context.input(0), nearest_ ? dtype : DType::kFloat));
    const bool shared = transforms.size() == 8;
    TROUPE_RETURN_IF_ERROR(
        ExpectShape(transforms, {shared ? 1 : images.dim(0), 8}, "transforms"));
    TROUPE_ASSIGN_OR_RETURN(const ImageSize size,
                            ReadImageSize(context.input(2), "output_shape"));
    TROUPE_ASSIGN_OR_RETURN(const Tensor fill,
                            FillValue(context, images.dtype()));
    TROUPE_ASSIGN_OR_RETURN(
        Tensor result,
        context.Allocate(images.dtype(), {images.dim(0), size.height,
                                          size.width, images.dim(3)}));
    const int64_t rows = result.size() == 0 ? 0 : images.dim(0) * size.height;
    context.device().ParallelFor(
        rows, rows == 0 ? 0 : 30 * result.size() / rows,
        [&](int64_t begin, int64_t end) {
          for (int64_t row = begin; row < end; ++row) {
            WarpRow(
                {images, row / size.height, fill},
                transforms.data<float>() + (shared ? 0 : row / size.height * 8),
                row, result);
          }
        });
    return SetConvertedOutput(context, 0, result);
  }

 private:
  // One image, surrounded by the fill value.
  struct Source {
    // The first element of the pixel at whole coordinates, or -1 outside.
    int64_t Find(double y, double x) const {
      const auto is_inside = [&](double position, int axis) {
        return position >= 0 &&
               position < static_cast<double>(images.dim(axis));
      };
      if (!is_inside(y, 1) || !is_inside(x, 2)) return -1;
      return ((image * images.dim(1) + static_cast<int64_t>(y)) *
                  images.dim(2) +
              static_cast<int64_t>(x)) *
             images.dim(3);
    }

    void CopyPixel(int64_t pixel, char* out) const {
      const size_t bytes = fill.bytes();
      for (int64_t c = 0; c < images.dim(3); ++c) {
        std::memcpy(out + c * bytes,
                    pixel < 0 ? fill.raw() : images.raw() + (pixel + c) * bytes,
                    bytes);
      }
    }

    void InterpolateAt(float y, float x, float* out) const {
      const float top = std::floor(y);
      const float left = std::floor(x);
      const int64_t corners[] = {Find(top, left), Find(top, left + 1),
                                 Find(top + 1, left), Find(top + 1, left + 1)};
      for (int64_t c = 0; c < images.dim(3); ++c) {
        const auto at = [&](int corner) {
          return corners[corner] < 0
                     ? fill.scalar<float>()
                     : images.data<float>()[corners[corner] + c];
        };
        out[c] = Interpolate(Interpolate(at(0), at(1), x - left),
                             Interpolate(at(2), at(3), x - left), y - top);
      }
    }

    const Tensor& images;
    int64_t image;
    const Tensor& fill;
  };

  static absl::StatusOr<Tensor> FillValue(const KernelContext& context,
                                          DType dtype) {
    const Tensor given =
        context.num_inputs() > 3 ? context.input(3) : Tensor::Scalar(0.0F);
    TROUPE_RETURN_IF_ERROR(ExpectRank(given, 0, "fill_value"));
    TROUPE_ASSIGN_OR_RETURN(const Tensor as_pixel,
                            Converted(context, given, context.output_type(0)));
    return Converted(context, as_pixel, dtype);
  }

  void WarpRow(const Source& source, const float* transform, int64_t row,
               Tensor& result) const {
    const auto out_y = static_cast<float>(row % result.dim(1));
    for (int64_t column = 0; column < result.dim(2); ++column) {
      const auto out_x = static_cast<float>(column);
      const int64_t offset = (row * result.dim(2) + column) * result.dim(3);
      const float depth = transform[6] * out_x + transform[7] * out_y + 1;
      const auto position = [&](const float* line, int axis) {
        return confine_((line[0] * out_x + line[1] * out_y + line[2]) / depth,
                        static_cast<float>(source.images.dim(axis)));
      };
      const float x = position(transform, 2);
      const float y = position(transform + 3, 1);
      if (nearest_ || depth == 0) {
        source.CopyPixel(
            depth == 0 ? -1 : source.Find(std::round(y), std::round(x)),
            result.raw() + offset * source.fill.bytes());
      } else {
        source.InterpolateAt(y, x, result.data<float>() + offset);
      }
    }
  }

  const bool nearest_;
  float (*confine_)(float, float) = Unchanged;
};

}  // namespace

void AddSamplingKernels(KernelRegistry& kernels) {
  kernels.Add("CropAndResize", KernelOf<CropKernel>());
  kernels.Add("CropAndResizeGradBoxes", KernelOf<CropBoxGradientKernel>());
  kernels.Add("CropAndResizeGradImage", KernelOf<CropKernel>());
  kernels.Add("ImageProjectiveTransformV2", KernelOf<ProjectiveKernel>());
  kernels.Add("ImageProjectiveTransformV3", KernelOf<ProjectiveKernel>());
}

}  // namespace troupe
