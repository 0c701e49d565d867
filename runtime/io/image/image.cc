#include "runtime/io/image/image.h"

#include <algorithm>

#include "runtime/io/image/codecs.h"

namespace troupe {
namespace {

struct Codec {
  absl::string_view name;
  absl::string_view magic;
  absl::StatusOr<ImageHeader> (*read_header)(absl::string_view bytes);
  absl::StatusOr<Tensor> (*decode)(const DecodeRequest& request);
};

// In the order of ImageFormat.
constexpr Codec kCodecs[] = {
    {"JPEG", "\xff\xd8\xff", ReadJpegHeader, DecodeJpeg},
    {"PNG", "\x89PNG\r\n\x1a\n", ReadPngHeader, DecodePng},
    {"GIF", "GIF8", ReadGifHeader, DecodeGif},
    {"BMP", "BM", ReadBmpHeader, DecodeBmp},
};

const Codec& CodecOf(ImageFormat format) {
  return kCodecs[static_cast<int>(format)];
}

// Phones and browsers often save these under a name that ends in .jpg.
struct ForeignFormat {
  absl::string_view name;
  size_t offset;
  absl::string_view magic;
};
constexpr ForeignFormat kForeignFormats[] = {
    {"WebP", 8, "WEBP"}, {"HEIC", 4, "ftyphei"},    {"AVIF", 4, "ftypavi"},
    {"TIFF", 0, "II*"},  {"TIFF", 0, {"MM\0*", 4}},
};

// From uint8 in 1, 3 or 4 channels to another of those.
absl::StatusOr<Tensor> WithChannels(const Tensor& image, int channels,
                                    Allocator& allocator) {
  Shape shape = image.shape();
  const int64_t given = std::exchange(shape.back(), channels);
  TROUPE_ASSIGN_OR_RETURN(Tensor result,
                          allocator.Allocate(DType::kUint8, shape));
  const auto* in = image.data<uint8_t>();
  auto* out = result.data<uint8_t>();
  for (int64_t left = image.size() / given; left > 0; --left) {
    if (channels == 1) {  // With the weights of JPEG's own luminance.
      *out = (299 * in[0] + 587 * in[1] + 114 * in[2] + 500) / 1000;
    } else {
      for (int c = 0; c < 3; ++c) out[c] = in[given == 1 ? 0 : c];
      if (channels == 4) out[3] = UINT8_MAX;
    }
    in += given;
    out += channels;
  }
  return result;
}

}  // namespace

absl::string_view ImageFormatName(ImageFormat format) {
  return CodecOf(format).name;
}

absl::StatusOr<ImageFormat> ImageFormatOf(absl::string_view bytes) {
  const auto has = [&](size_t offset, absl::string_view magic) {
    return absl::ClippedSubstr(bytes, offset, magic.size()) == magic;
  };
  for (const Codec& codec : kCodecs) {
    if (has(0, codec.magic)) return static_cast<ImageFormat>(&codec - kCodecs);
  }
  if (bytes.empty()) return InvalidArgument("the image is empty");
  for (const ForeignFormat& format : kForeignFormats) {
    if (has(format.offset, format.magic)) {
      return InvalidArgument("the image is in the ", format.name,
                             " format; convert it to JPEG, PNG, GIF or BMP");
    }
  }
  return InvalidArgument("the bytes are not a JPEG, PNG, GIF or BMP image");
}

absl::StatusOr<ImageHeader> ReadImageHeader(absl::string_view bytes) {
  TROUPE_ASSIGN_OR_RETURN(const ImageFormat format, ImageFormatOf(bytes));
  return CodecOf(format).read_header(bytes);
}

absl::StatusOr<Tensor> DecodeImage(absl::string_view bytes,
                                   const ImageDecoding& options,
                                   Allocator& allocator,
                                   const StopSignal& stop) {
  const int channels = options.channels;
  if (channels < 0 || channels == 2 || channels > 4)
    return InvalidArgument("an image can be read in 1, 3 or 4 channels, not ",
                           channels);
  TROUPE_ASSIGN_OR_RETURN(const ImageFormat format, ImageFormatOf(bytes));
  TROUPE_ASSIGN_OR_RETURN(
      Tensor image, CodecOf(format).decode({bytes, options, allocator, stop}));
  if (channels == 0 || channels == image.shape().back()) return image;
  if (options.as_tensorflow && format != ImageFormat::kBmp) {
    return InvalidArgument("this ", ImageFormatName(format),
                           " image cannot be decoded with channels=", channels);
  }
  return WithChannels(image, channels, allocator);
}

}  // namespace troupe
