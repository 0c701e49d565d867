// Windows bitmaps without compression: rows of blue, green and red, or of
// indices into a palette, each padded to four bytes.
#include <cstdlib>
#include <cstring>

#include "runtime/io/image/codecs.h"

namespace troupe {
namespace {

constexpr int kBmpFileHeaderBytes = 14;
constexpr int kBmpHeadersBytes = kBmpFileHeaderBytes + 40;  // At least.

// A little-endian number, or zero past the end.
template <typename T>
T BmpField(absl::string_view bytes, size_t offset) {
  T value = 0;
  if (offset + sizeof value <= bytes.size())
    std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

struct BmpLayout {
  int64_t LineBytes() const { return (header.width * bits + 31) / 32 * 4; }

  ImageHeader header;
  int bits;  // In a pixel.
  bool is_top_down;
  int64_t first_line;  // An offset in the file.
};

absl::StatusOr<BmpLayout> ReadBmpLayout(absl::string_view bytes) {
  if (bytes.size() < 32)
    return DamagedImage(ImageFormat::kBmp, kImageIsCutShort);
  const int64_t width = BmpField<int32_t>(bytes, 18);
  const int64_t height = BmpField<int32_t>(bytes, 22);
  const int bits = BmpField<uint16_t>(bytes, 28);
  if (bits != 1 && bits != 4 && bits != 8 && bits != 24 && bits != 32) {
    return DamagedImage(
        ImageFormat::kBmp,
        absl::StrCat("pixels of ", bits, " bits are not supported"));
  }
  if (width <= 0 || height == 0)
    return DamagedImage(ImageFormat::kBmp, "it has no pixels");
  return BmpLayout{
      {ImageFormat::kBmp, std::abs(height), width, bits == 32 ? 4 : 3},
      bits,
      height < 0,
      BmpField<uint32_t>(bytes, 10)};
}

absl::Status CheckBmpIsPlain(absl::string_view bytes, int bits) {
  constexpr uint32_t kUncompressed = 0;
  constexpr uint32_t kMasked = 3;
  const auto kind = BmpField<uint32_t>(bytes, 30);
  const auto mask = [&](int i) {
    return BmpField<uint32_t>(bytes, kBmpHeadersBytes + 4 * i);
  };
  if (kind == kUncompressed ||
      (kind == kMasked && bits == 32 && mask(0) == 0xff0000 &&
       mask(1) == 0xff00 && mask(2) == 0xff)) {
    return absl::OkStatus();
  }
  return DamagedImage(ImageFormat::kBmp,
                      "compression and colour masks are not supported");
}

// TensorFlow looks at neither the palette nor the kind of compression. It wants
// whole bytes for a pixel, and a file that ends with its last line.
absl::Status CheckBmpForTensorFlow(const BmpLayout& layout, int channels,
                                   int64_t spare_bytes) {
  if (channels == 1)
    return InvalidArgument("a BMP image cannot be decoded with channels=1");
  if (layout.bits < 8)
    return DamagedImage(ImageFormat::kBmp, "pixels must have 8, 24 or 32 bits");
  if (spare_bytes > 0) {
    return DamagedImage(ImageFormat::kBmp,
                        absl::StrCat(spare_bytes, " bytes follow its pixels"));
  }
  return absl::OkStatus();
}

// `palette` has four bytes for each colour. False if one is not there.
bool LookUpBmpLine(const uint8_t* in, const BmpLayout& layout,
                   absl::string_view palette, uint8_t* out) {
  const int bits = layout.bits;
  for (int64_t bit = 0; bit < layout.header.width * bits; bit += bits) {
    const size_t index = (in[bit / 8] >> (8 - bits - bit % 8)) % (1 << bits);
    if (index >= palette.size() / 4) return false;
    for (int c = 2; c >= 0; --c) *out++ = palette[4 * index + c];
  }
  return true;
}

void CopyBmpLine(const uint8_t* in, int64_t width, int channels, uint8_t* out) {
  std::memcpy(out, in, width * channels);
  if (channels == 1) return;
  for (int64_t x = 0; x < width; ++x)
    std::swap(out[x * channels], out[x * channels + 2]);
}

}  // namespace

absl::StatusOr<ImageHeader> ReadBmpHeader(absl::string_view bytes) {
  TROUPE_ASSIGN_OR_RETURN(const BmpLayout layout, ReadBmpLayout(bytes));
  return layout.header;
}

absl::StatusOr<Tensor> DecodeBmp(const DecodeRequest& request) {
  const absl::string_view bytes = request.bytes;
  const bool as_tensorflow = request.options.as_tensorflow;
  TROUPE_ASSIGN_OR_RETURN(const BmpLayout layout, ReadBmpLayout(bytes));
  const ImageHeader& header = layout.header;
  TROUPE_RETURN_IF_ERROR(CheckImageSize(header));
  const int64_t spare_bytes = std::ssize(bytes) - layout.first_line -
                              header.height * layout.LineBytes();
  TROUPE_RETURN_IF_ERROR(
      as_tensorflow
          ? CheckBmpForTensorFlow(layout, request.options.channels, spare_bytes)
          : CheckBmpIsPlain(bytes, layout.bits));
  if (spare_bytes < 0) return DamagedImage(header.format, kImageIsCutShort);

  const bool uses_palette = layout.bits <= 8 && !as_tensorflow;
  const absl::string_view palette = absl::ClippedSubstr(
      bytes.substr(0, layout.first_line),
      kBmpFileHeaderBytes + size_t{BmpField<uint32_t>(bytes, 14)});
  const int channels = uses_palette ? 3 : layout.bits / 8;
  TROUPE_ASSIGN_OR_RETURN(
      Tensor image,
      request.allocator.Allocate(DType::kUint8,
                                 {header.height, header.width, channels}));
  for (int64_t y = 0; y < header.height; ++y) {
    const int64_t line = layout.is_top_down ? y : header.height - 1 - y;
    const uint8_t* in = reinterpret_cast<const uint8_t*>(bytes.data()) +
                        layout.first_line + line * layout.LineBytes();
    uint8_t* out = image.data<uint8_t>() + y * header.width * channels;
    if (!uses_palette) {
      CopyBmpLine(in, header.width, channels, out);
    } else if (!LookUpBmpLine(in, layout, palette, out)) {
      return DamagedImage(header.format,
                          "a pixel's colour is not in its palette");
    }
  }
  return image;
}

}  // namespace troupe
