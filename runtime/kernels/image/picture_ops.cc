// The ops that read and write image files' bytes.
#include <algorithm>
#include <vector>

#include "runtime/device/string_memory.h"
#include "runtime/io/image/image.h"
#include "runtime/kernels/image/image_kernels.h"
#include "runtime/kernels/image/pixels.h"

namespace troupe {
namespace {

absl::StatusOr<absl::string_view> ImageBytes(const KernelContext& context) {
  TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(0), 0, "contents"));
  return absl::string_view(context.input(0).scalar<std::string>());
}

absl::Status ExpectFormat(ImageFormat format,
                          absl::Span<const ImageFormat> accepted) {
  if (std::ranges::count(accepted, format) > 0) return absl::OkStatus();
  return InvalidArgument("the contents are a ", ImageFormatName(format),
                         " image, which this op does not read; use "
                         "tf.io.decode_image");
}

// When a decoder's result has an axis for frames.
enum class FrameAxis : uint8_t { kNever, kAlways, kIfAsked };

class DecodeImageKernel final : public Kernel {
 public:
  DecodeImageKernel(KernelSetup& setup, std::vector<ImageFormat> formats,
                    FrameAxis frame_axis)
      : formats_(std::move(formats)), frame_axis_(frame_axis) {
    const Attributes& attrs = setup.attrs;
    const DType dtype = setup.output_types[0];
    if (dtype != DType::kUint8 && dtype != DType::kUint16 &&
        (dtype != DType::kFloat || frame_axis != FrameAxis::kIfAsked)) {
      setup.Fail(InvalidArgument("an image cannot be decoded as ", dtype));
    }
    const int64_t channels =
        frame_axis == FrameAxis::kAlways ? 3 : attrs.Int("channels");
    if (channels < 0 || channels == 2 || channels > 4)
      setup.Fail(
          InvalidArgument("channels must be 0, 1, 3 or 4, not ", channels));
    options_ = {.channels = static_cast<int>(channels),
                .all_frames = frame_axis == FrameAxis::kAlways ||
                              attrs.Bool("expand_animations"),
                .keep_16_bits = dtype != DType::kUint8,
                .as_tensorflow = true};
    if (attrs.Find("ratio") != nullptr) ReadJpegAttributes(setup);
  }

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const absl::string_view bytes, ImageBytes(context));
    TROUPE_ASSIGN_OR_RETURN(const ImageFormat format, ImageFormatOf(bytes));
    TROUPE_RETURN_IF_ERROR(ExpectFormat(format, formats_));
    if (format == ImageFormat::kGif && frame_axis_ == FrameAxis::kNever)
      TROUPE_RETURN_IF_ERROR(ExpectOneFrame(bytes));
    if (context.num_inputs() > 1) {
      TROUPE_RETURN_IF_ERROR(ExpectShape(context.input(1), {4}, "crop_window"));
      const auto* window = context.input(1).data<int32_t>();
      options_.jpeg.window = {window[0], window[1], window[2], window[3]};
    }
    TROUPE_ASSIGN_OR_RETURN(
        Tensor image, DecodeImage(bytes, options_, context.device().allocator(),
                                  context.stop()));
    if (frame_axis_ == FrameAxis::kAlways && image.rank() == 3) {
      TROUPE_RETURN_IF_ERROR(
          image.Reshape({1, image.dim(0), image.dim(1), image.dim(2)}));
    }
    return SetScaledOutput(context, image, format);
  }

 private:
  void ReadJpegAttributes(KernelSetup& setup) {
    const int64_t ratio = setup.attrs.Int("ratio");
    if (ratio != 1 && ratio != 2 && ratio != 4 && ratio != 8)
      setup.Fail(InvalidArgument("ratio must be 1, 2, 4 or 8, not ", ratio));
    const std::string dct = setup.attrs.String("dct_method");
    if (!dct.empty() && dct != "INTEGER_FAST" && dct != "INTEGER_ACCURATE") {
      setup.Fail(InvalidArgument(
          "dct_method must be INTEGER_FAST or INTEGER_ACCURATE, not ", dct));
    }
    options_.jpeg = {.shrink = static_cast<int>(ratio),
                     .smooth_chroma = setup.attrs.Bool("fancy_upscaling"),
                     .accurate_dct = dct == "INTEGER_ACCURATE",
                     .recover = setup.attrs.Bool("try_recover_truncated"),
                     .least_part = setup.attrs.Float("acceptable_fraction")};
  }

  static absl::Status ExpectOneFrame(absl::string_view bytes) {
    TROUPE_ASSIGN_OR_RETURN(const ImageHeader header, ReadImageHeader(bytes));
    if (header.frames == 1) return absl::OkStatus();
    return InvalidArgument(
        "the contents are a GIF of ", header.frames,
        " frames; use tf.io.decode_gif or tf.io.decode_image");
  }

  // A byte of a PNG is repeated to make 16 bits, also on the way to a float. In
  // other formats it is shifted.
  static absl::Status SetScaledOutput(KernelContext& context,
                                      const Tensor& image, ImageFormat format) {
    TROUPE_RETURN_IF_ERROR(SetConvertedOutput(context, 0, image));
    Tensor& output = context.output(0);
    if (output.dtype() == image.dtype()) return absl::OkStatus();
    const bool is_png = format == ImageFormat::kPng;
    if (output.dtype() == DType::kUint16) {
      for (uint16_t& value : output.flat<uint16_t>())
        value *= is_png ? 257 : 256;
      return absl::OkStatus();
    }
    const float repeat = is_png && image.dtype() == DType::kUint8 ? 257 : 1;
    const float scale = 1.0F / (is_png ? UINT16_MAX : UINT8_MAX);
    for (float& value : output.flat<float>()) value = value * repeat * scale;
    return absl::OkStatus();
  }

  const std::vector<ImageFormat> formats_;
  const FrameAxis frame_axis_;
  ImageDecoding options_;
};

absl::Status ExtractJpegShape(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const absl::string_view bytes, ImageBytes(context));
  TROUPE_ASSIGN_OR_RETURN(const ImageHeader header, ReadImageHeader(bytes));
  TROUPE_RETURN_IF_ERROR(ExpectFormat(header.format, {ImageFormat::kJpeg}));
  return SetIntVectorOutput(context, 0,
                            {header.height, header.width, header.channels});
}

absl::Status SetJpegOutput(KernelContext& context, JpegEncoding& options,
                           int64_t quality) {
  if (quality < 0 || quality > 100)
    return InvalidArgument("quality must be from 0 to 100, not ", quality);
  options.quality = static_cast<int>(quality);
  TROUPE_ASSIGN_OR_RETURN(Tensor * contents, context.AllocateOutput(0, {}));
  TROUPE_ASSIGN_OR_RETURN(
      const std::string bytes,
      EncodeJpeg(context.input(0), options, RoomForString(*contents),
                 context.device().allocator()));
  return SetString(*contents, 0, {bytes});
}

class EncodeJpegKernel final : public Kernel {
 public:
  explicit EncodeJpegKernel(KernelSetup& setup)
      : format_(setup.attrs.String("format")),
        quality_(setup.attrs.Int("quality")) {
    const Attributes& attrs = setup.attrs;
    if (!format_.empty() && format_ != "grayscale" && format_ != "rgb")
      setup.Fail(
          InvalidArgument("format must be grayscale or rgb, not ", format_));
    const std::string unit = attrs.String("density_unit");
    if (unit != "in" && unit != "cm")
      setup.Fail(InvalidArgument("density_unit must be in or cm, not ", unit));
    options_ = {.progressive = attrs.Bool("progressive"),
                .optimize_size = attrs.Bool("optimize_size"),
                .halve_chroma = attrs.Bool("chroma_downsampling"),
                .density_per_centimetre = unit == "cm",
                .x_density = static_cast<uint16_t>(attrs.Int("x_density")),
                .y_density = static_cast<uint16_t>(attrs.Int("y_density")),
                .xmp = attrs.String("xmp_metadata")};
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& image = context.input(0);
    TROUPE_RETURN_IF_ERROR(ExpectRank(image, 3, "image"));
    if (!format_.empty() && image.dim(2) != (format_ == "rgb" ? 3 : 1)) {
      return InvalidArgument("an image of shape ", image.shape(),
                             " is not in the format ", format_);
    }
    return SetJpegOutput(context, options_, quality_);
  }

 private:
  const std::string format_;
  const int64_t quality_;
  JpegEncoding options_;
};

absl::Status EncodeJpegVariableQuality(KernelContext& context) {
  TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(1), 0, "quality"));
  JpegEncoding options;
  return SetJpegOutput(context, options, context.input(1).scalar<int32_t>());
}

// Axes before an image's three give a string for each image.
class EncodePngKernel final : public Kernel {
 public:
  explicit EncodePngKernel(KernelSetup& setup)
      : compression_(setup.attrs.Int("compression")) {
    if (compression_ < -1 || compression_ > 9) {
      setup.Fail(InvalidArgument("compression must be from -1 to 9, not ",
                                 compression_));
    }
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& input = context.input(0);
    TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(input, 3, "image"));
    const absl::Span<const int64_t> dims = input.shape();
    const absl::Span<const int64_t> sides = dims.last(3);
    if (NumElements(sides) == 0)
      return InvalidArgument("an image of shape ", sides, " has no pixels");
    TROUPE_ASSIGN_OR_RETURN(
        Tensor * contents,
        context.AllocateOutput(0, dims.first(dims.size() - 3)));
    TROUPE_ASSIGN_OR_RETURN(
        const Tensor images,
        input.Reshaped({contents->size(), sides[0], sides[1], sides[2]}));
    for (int64_t i = 0; i < contents->size(); ++i) {
      TROUPE_RETURN_IF_ERROR(context.stop().Check());
      TROUPE_ASSIGN_OR_RETURN(const Tensor image,
                              images.Rows(i, i + 1).Reshaped(sides));
      TROUPE_ASSIGN_OR_RETURN(const std::string bytes,
                              EncodePng(image, static_cast<int>(compression_),
                                        RoomForString(*contents)));
      TROUPE_RETURN_IF_ERROR(SetString(*contents, i, {bytes}));
    }
    return absl::OkStatus();
  }

 private:
  const int64_t compression_;
};

}  // namespace

void AddPictureKernels(KernelRegistry& kernels) {
  using enum ImageFormat;
  const auto add_decoder = [&](const char* op,
                               const std::vector<ImageFormat>& formats,
                               FrameAxis frame_axis) {
    kernels.Add(op, KernelOf<DecodeImageKernel>(formats, frame_axis));
  };
  add_decoder("DecodeAndCropJpeg", {kJpeg}, FrameAxis::kNever);
  add_decoder("DecodeBmp", {kBmp}, FrameAxis::kNever);
  add_decoder("DecodeGif", {kJpeg, kPng, kGif}, FrameAxis::kAlways);
  add_decoder("DecodeImage", {kJpeg, kPng, kGif, kBmp}, FrameAxis::kIfAsked);
  add_decoder("DecodeJpeg", {kJpeg, kPng, kGif}, FrameAxis::kNever);
  add_decoder("DecodePng", {kJpeg, kPng, kGif}, FrameAxis::kNever);
  kernels.Add("ExtractJpegShape", ExtractJpegShape);
  kernels.Add("EncodeJpeg", KernelOf<EncodeJpegKernel>());
  kernels.Add("EncodeJpegVariableQuality", EncodeJpegVariableQuality);
  kernels.Add("EncodePng", KernelOf<EncodePngKernel>());
}

}  // namespace troupe
