// Drawing boxes on images, and choosing a random crop that covers one. A box is
// [top, left, bottom, right], in fractions of the image.
#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/common/widen.h"
#include "runtime/kernels/image/image_kernels.h"
#include "runtime/kernels/image/pixels.h"
#include "runtime/kernels/random/random_source.h"

namespace troupe {
namespace {

// In pixels.
struct PixelBox {
  static PixelBox Of(const float* box, int64_t height, int64_t width) {
    const auto scaled = [](float fraction, int64_t size) {
      const float position = fraction * static_cast<float>(size);
      return static_cast<int64_t>(
          std::fmin(std::fmax(position, -0x1p40F), 0x1p40F));
    };
    return {scaled(box[0], height), scaled(box[1], width),
            scaled(box[2], height), scaled(box[3], width)};
  }

  PixelBox Within(const PixelBox& other) const {
    return {std::max(top, other.top), std::max(left, other.left),
            std::min(bottom, other.bottom), std::min(right, other.right)};
  }
  bool IsInverted() const { return top > bottom || left > right; }
  float Area() const {
    return static_cast<float>((bottom - top) * (right - left));
  }

  int64_t top;
  int64_t left;
  int64_t bottom;
  int64_t right;
};

absl::Status ExpectBoxes(const Tensor& boxes) {
  if (boxes.rank() == 3 && boxes.dim(2) == 4) return absl::OkStatus();
  return InvalidArgument("boxes must have the shape [batch, boxes, 4], not ",
                         boxes.shape());
}

// Its sides are rows and columns of `image`. Those outside it are left out.
void DrawOutline(const PixelBox& box, const float* color, const Shape& images,
                 float* image) {
  if (box.IsInverted()) return;
  const PixelBox sides[] = {{box.top, box.left, box.top, box.right},
                            {box.bottom, box.left, box.bottom, box.right},
                            {box.top, box.left, box.bottom, box.left},
                            {box.top, box.right, box.bottom, box.right}};
  for (const PixelBox& side : sides) {
    const PixelBox seen = side.Within({0, 0, images[1] - 1, images[2] - 1});
    for (int64_t y = seen.top; y <= seen.bottom; ++y) {
      for (int64_t x = seen.left; x <= seen.right; ++x)
        std::copy_n(color, images[3], image + (y * images[2] + x) * images[3]);
    }
  }
}

absl::Status DrawBoundingBoxes(KernelContext& context) {
  static constexpr float kColors[][4] = {
      {1, 1, 0, 1},     {0, 0, 1, 1},     {1, 0, 0, 1},   {0, 1, 0, 1},
      {0.5, 0, 0.5, 1}, {0.5, 0.5, 0, 1}, {0.5, 0, 0, 1}, {0, 0, 0.5, 1},
      {0, 1, 1, 1},     {1, 0, 1, 1}};
  const Tensor& images = context.input(0);
  const Tensor& boxes = context.input(1);
  if (images.dtype() != DType::kFloat) return UnsupportedType(images.dtype());
  TROUPE_RETURN_IF_ERROR(ExpectRank(images, 4, "images"));
  TROUPE_RETURN_IF_ERROR(ExpectBoxes(boxes));
  TROUPE_RETURN_IF_ERROR(
      ExpectShape(boxes, {images.dim(0), boxes.dim(1), 4}, "boxes"));
  const int64_t channels = images.dim(3);
  if (channels != 1 && channels != 3 && channels != 4)
    return InvalidArgument("images must have 1, 3 or 4 channels, not ",
                           channels);
  const Tensor* colors = context.num_inputs() > 2 ? &context.input(2) : nullptr;
  if (colors != nullptr && (colors->rank() != 2 || colors->dim(1) < channels)) {
    return InvalidArgument("colors must be rows of at least ", channels,
                           " channels, but have the shape ", colors->shape());
  }
  const auto color_of = [&](int64_t box) -> const float* {
    if (colors != nullptr && colors->size() > 0)
      return colors->data<float>() + box % colors->dim(0) * colors->dim(1);
    return kColors[channels == 1 ? 0 : box % std::ssize(kColors)];
  };
  TROUPE_ASSIGN_OR_RETURN(Tensor * result,
                          context.AllocateOutput(0, images.shape()));
  if (images.size() == 0) return absl::OkStatus();
  std::copy_n(images.data<float>(), images.size(), result->data<float>());
  for (int64_t i = 0; i < boxes.size() / 4; ++i) {
    DrawOutline(PixelBox::Of(boxes.data<float>() + 4 * i, images.dim(1) - 1,
                             images.dim(2) - 1),
                color_of(i % boxes.dim(1)), images.shape(),
                result->data<float>() +
                    i / boxes.dim(1) * DimProduct(images.shape(), 1, 4));
  }
  return absl::OkStatus();
}

using FloatRange = std::array<float, 2>;

// Draws and rounds as TensorFlow does, so that a seed gives the same crops.
class CropSampler {
 public:
  CropSampler(Philox start, ImageSize image, FloatRange area)
      : words_(start), image_(image) {
    for (const int end : {0, 1}) {
      pixels_[end] = area[end] * static_cast<float>(image.width) *
                     static_cast<float>(image.height);
    }
  }

  // Nothing if the drawn ratio of width to height leaves no such crop.
  std::optional<PixelBox> Try(FloatRange ratios) {
    ratio_ =
        RoundedProduct(words_.UnitFloat(), ratios[1] - ratios[0]) + ratios[0];
    if (!(ratio_ > 0) || pixels_[0] > pixels_[1] || pixels_[1] == 0)
      return std::nullopt;
    const int64_t most = GreatestHeight();
    int64_t height = std::min(HeightFor(pixels_[0]), most);
    if (height < most) height += Below(most - height + 1);
    // The width is rounded, which can put the area just outside its range.
    if (AreaAt(height) < pixels_[0]) ++height;
    if (AreaAt(height) > pixels_[1]) --height;
    const int64_t width = WidthAt(height);
    if (AreaAt(height) < pixels_[0] || AreaAt(height) > pixels_[1] ||
        height < 1 || height > image_.height || width < 1 ||
        width > image_.width)
      return std::nullopt;
    const int64_t top = Below(image_.height - height);
    const int64_t left = Below(image_.width - width);
    return PixelBox{top, left, top + height, left + width};
  }

 private:
  static int64_t Rounded(float size) {
    return std::lrint(std::fmin(size, 0x1p31F));
  }
  int64_t HeightFor(float pixels) const {
    return Rounded(std::sqrt(pixels / ratio_));
  }
  int64_t WidthAt(int64_t height) const {
    return Rounded(static_cast<float>(height) * ratio_);
  }
  float AreaAt(int64_t height) const {
    return static_cast<float>(height * WidthAt(height));
  }
  int64_t Below(int64_t bound) { return bound > 0 ? words_.Word() % bound : 0; }

  int64_t GreatestHeight() const {
    int64_t height = HeightFor(pixels_[1]);
    if (WidthAt(height) > image_.width) {
      const double widest = static_cast<double>(image_.width) + 0.5 - 1e-7F;
      height = static_cast<int64_t>(widest / ratio_);
      if (WidthAt(height) > image_.width) --height;
    }
    return std::min(height, image_.height);
  }

  WordReader words_;
  const ImageSize image_;
  FloatRange pixels_;
  float ratio_ = 1;
};

class SampleCropKernel final : public Kernel {
 public:
  SampleCropKernel(KernelSetup& setup, RandomSource::Kind kind)
      : source_(setup, kind, 3),
        ratios_(ReadRange(setup, "aspect_ratio_range", INFINITY)),
        areas_(ReadRange(setup, "area_range", 1)),
        cover_(setup.attrs.Float("min_object_covered")),
        attempts_(setup.attrs.Int("max_attempts")),
        may_have_no_boxes_(setup.attrs.Bool("use_image_if_no_bounding_boxes")) {
    if (attempts_ <= 0)
      setup.Fail(
          InvalidArgument("max_attempts must be positive, not ", attempts_));
  }

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const ImageSize image, ReadSize(context));
    if (context.num_inputs() > 2) {
      TROUPE_ASSIGN_OR_RETURN(
          cover_, ReadFloat(context.input(2), "min_object_covered"));
    }
    if (!(cover_ >= 0))
      return InvalidArgument("min_object_covered must not be negative, but is ",
                             cover_);
    TROUPE_RETURN_IF_ERROR(CheckObjects(context.input(1)));
    TROUPE_ASSIGN_OR_RETURN(const Philox start,
                            source_.Reserve(context, attempts_));
    CropSampler sampler(start, image, areas_);
    for (int64_t attempt = 0; attempt < attempts_; ++attempt) {
      if (attempt % 256 == 255) TROUPE_RETURN_IF_ERROR(context.stop().Check());
      const std::optional<PixelBox> crop = sampler.Try(ratios_);
      if (crop && CoversAnObject(*crop, context.input(1), image))
        return SetCrop(context, *crop, image);
    }
    return SetCrop(context, {0, 0, image.height, image.width}, image);
  }

 private:
  static FloatRange ReadRange(KernelSetup& setup, const char* name,
                              float most) {
    const std::vector<float>& ends = setup.attrs.Floats(name);
    if (ends.size() == 2 && std::ranges::all_of(ends, [&](float end) {
          return end > 0 && end <= most;
        })) {
      return {ends[0], ends[1]};
    }
    setup.Fail(
        InvalidArgument(name, " must be two numbers in (0, ", most, "]"));
    return {};
  }

  static absl::StatusOr<ImageSize> ReadSize(const KernelContext& context) {
    TROUPE_RETURN_IF_ERROR(ExpectShape(context.input(0), {3}, "image_size"));
    TROUPE_ASSIGN_OR_RETURN(
        const Tensor size, Converted(context, context.input(0), DType::kInt64));
    const auto* sides = size.data<int64_t>();
    if (std::min(sides[0], sides[1]) < 0 ||
        std::max(sides[0], sides[1]) >= INT32_MAX)
      return InvalidArgument("image_size ", size.flat<int64_t>(),
                             " is negative or too large");
    return ImageSize{sides[0], sides[1]};
  }

  absl::Status CheckObjects(const Tensor& boxes) const {
    TROUPE_RETURN_IF_ERROR(ExpectBoxes(boxes));
    if (boxes.size() == 0 && !may_have_no_boxes_) {
      return InvalidArgument(
          "there are no bounding boxes; give some, or set "
          "use_image_if_no_bounding_boxes");
    }
    for (const float edge : boxes.flat<float>()) {
      if (!(edge >= 0 && edge <= 1))
        return InvalidArgument("a bounding box's edge must be in [0, 1], not ",
                               edge);
    }
    return absl::OkStatus();
  }

  bool CoversAnObject(const PixelBox& crop, const Tensor& boxes,
                      ImageSize image) const {
    const auto covers = [&](const PixelBox& object) {
      const PixelBox both = crop.Within(object);
      return object.Area() >= 1 &&
             (both.IsInverted() ? 0 : both.Area()) / object.Area() >= cover_;
    };
    if (boxes.size() == 0) return covers({0, 0, image.height, image.width});
    for (int64_t i = 0; i < boxes.size(); i += 4) {
      if (covers(
              PixelBox::Of(boxes.data<float>() + i, image.height, image.width)))
        return true;
    }
    return false;
  }

  // As the arguments of Slice, and as a box.
  static absl::Status SetCrop(KernelContext& context, const PixelBox& crop,
                              ImageSize image) {
    TROUPE_RETURN_IF_ERROR(SetConvertedOutput(
        context, 0, Tensor::Vector<int64_t>({crop.top, crop.left, 0})));
    TROUPE_RETURN_IF_ERROR(SetConvertedOutput(
        context, 1,
        Tensor::Vector<int64_t>(
            {crop.bottom - crop.top, crop.right - crop.left, -1})));
    TROUPE_ASSIGN_OR_RETURN(Tensor * box, context.AllocateOutput(2, {1, 1, 4}));
    const int64_t edges[] = {crop.top, crop.left, crop.bottom, crop.right};
    for (int i = 0; i < 4; ++i) {
      box->data<float>()[i] =
          static_cast<float>(edges[i]) /
          static_cast<float>(i % 2 == 0 ? image.height : image.width);
    }
    return absl::OkStatus();
  }

  const RandomSource source_;
  const FloatRange ratios_;
  const FloatRange areas_;
  float cover_;
  const int64_t attempts_;
  const bool may_have_no_boxes_;
};

}  // namespace

void AddBoxKernels(KernelRegistry& kernels) {
  using enum RandomSource::Kind;
  kernels.Add("DrawBoundingBoxes", Widened(DrawBoundingBoxes));
  kernels.Add("DrawBoundingBoxesV2", Widened(DrawBoundingBoxes));
  kernels.Add("SampleDistortedBoundingBox",
              KernelOf<SampleCropKernel>(kStateful));
  kernels.Add("SampleDistortedBoundingBoxV2",
              KernelOf<SampleCropKernel>(kStateful));
  kernels.Add("StatelessSampleDistortedBoundingBox",
              KernelOf<SampleCropKernel>(kSeed));
}

}  // namespace troupe
