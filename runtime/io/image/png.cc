#include <png.h>
#include <zlib.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "runtime/io/image/codecs.h"

namespace troupe {
namespace {

// PNG's samples are big-endian.
static_assert(std::endian::native == std::endian::little);

constexpr int64_t kMostDeflateRatio = 1032;

void IgnorePngWarning(png_structp /*codec*/, png_const_charp /*message*/) {}

class PngReader {
 public:
  explicit PngReader(absl::string_view bytes) : unread_(bytes) {}
  ~PngReader() { png_destroy_read_struct(&codec_, &info_, nullptr); }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;

  absl::StatusOr<ImageHeader> ReadHeader() {
    TROUPE_RETURN_IF_ERROR(guard_.Run([&] {
      codec_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, Fail,
                                      IgnorePngWarning);
      info_ = png_create_info_struct(codec_);
      if (info_ == nullptr) return;
      png_set_read_fn(codec_, this, Read);
      // These may be repeated, and inflate to gigabytes that nobody reads.
      static constexpr png_byte kUnread[] = "tEXt\0zTXt\0iTXt\0sPLT";
      png_set_keep_unknown_chunks(codec_, PNG_HANDLE_CHUNK_NEVER, kUnread,
                                  sizeof kUnread / 5);
      png_read_info(codec_, info_);
    }));
    if (info_ == nullptr) return ResourceExhausted("libpng could not start");
    return ImageHeader{ImageFormat::kPng, png_get_image_height(codec_, info_),
                       png_get_image_width(codec_, info_),
                       HasPalette() ? (HasTransparency() ? 4 : 3)
                                    : png_get_channels(codec_, info_)};
  }

  absl::StatusOr<Tensor> Decode(const DecodeRequest& request) {
    const ImageDecoding& options = request.options;
    TROUPE_ASSIGN_OR_RETURN(ImageHeader header, ReadHeader());
    if (options.channels != 0) header.channels = options.channels;
    TROUPE_RETURN_IF_ERROR(CheckImageSize(header));
    if (header.height * png_get_rowbytes(codec_, info_) / kMostDeflateRatio >
        unread_.size()) {
      return DamagedImage(
          header.format,
          absl::StrCat("it is too short for the ", header.width, " by ",
                       header.height, " pixels that it claims"));
    }
    const bool is_wide =
        options.keep_16_bits && png_get_bit_depth(codec_, info_) == 16;
    int passes = 0;
    TROUPE_RETURN_IF_ERROR(guard_.Run([&] {
      ChooseColors(header.channels);
      ChooseAlpha(header.channels, options.as_tensorflow);
      png_set_packing(codec_);
      is_wide ? png_set_swap(codec_) : png_set_strip_16(codec_);
      passes = png_set_interlace_handling(codec_);
      png_read_update_info(codec_, info_);
    }));
    TROUPE_ASSIGN_OR_RETURN(
        Tensor image, request.allocator.Allocate(
                          is_wide ? DType::kUint16 : DType::kUint8,
                          {header.height, header.width, header.channels}));
    const size_t line_bytes = png_get_rowbytes(codec_, info_);
    if (line_bytes * header.height != image.bytes())
      return Internal("libpng would not give ", header.channels, " channels");
    TROUPE_RETURN_IF_ERROR(guard_.Run([&] {
      for (int64_t line = 0; line < passes * header.height; ++line) {
        if (line % 64 == 63) guard_.Note(request.stop.Check());
        guard_.EscapeIfFailed();
        png_read_row(codec_,
                     image.data<uint8_t>() + line % header.height * line_bytes,
                     nullptr);
      }
      png_read_end(codec_, info_);
    }));
    return image;
  }

 private:
  static void Fail(png_structp codec, png_const_charp message) {
    JumpGuard& guard =
        static_cast<PngReader*>(png_get_error_ptr(codec))->guard_;
    guard.Note(DamagedImage(ImageFormat::kPng, message));
    guard.Escape();
  }

  static void Read(png_structp codec, png_bytep to, size_t size) {
    absl::string_view& unread =
        static_cast<PngReader*>(png_get_io_ptr(codec))->unread_;
    if (size > unread.size()) png_error(codec, kImageIsCutShort);
    std::memcpy(to, unread.data(), size);
    unread.remove_prefix(size);
  }

  bool HasPalette() const {
    return png_get_color_type(codec_, info_) == PNG_COLOR_TYPE_PALETTE;
  }
  bool HasTransparency() const {
    return png_get_valid(codec_, info_, PNG_INFO_tRNS) != 0;
  }

  void ChooseColors(int channels) {
    if (HasPalette()) png_set_palette_to_rgb(codec_);
    if ((png_get_color_type(codec_, info_) & PNG_COLOR_MASK_COLOR) != 0) {
      if (channels < 3)
        png_set_rgb_to_gray(codec_, PNG_ERROR_ACTION_NONE, 0.299, 0.587);
      return;
    }
    if (png_get_bit_depth(codec_, info_) < 8)
      png_set_expand_gray_1_2_4_to_8(codec_);
    if (channels >= 3) png_set_gray_to_rgb(codec_);
  }

  void ChooseAlpha(int channels, bool as_tensorflow) {
    if (channels % 2 == 1) return png_set_strip_alpha(codec_);
    if ((png_get_color_type(codec_, info_) & PNG_COLOR_MASK_ALPHA) != 0) return;
    if (HasTransparency()) return png_set_tRNS_to_alpha(codec_);
    // TensorFlow's opaque is the greatest value that the file's depth holds.
    const int depth = as_tensorflow ? png_get_bit_depth(codec_, info_) : 16;
    png_set_add_alpha(codec_, (1 << depth) - 1, PNG_FILLER_AFTER);
  }

  absl::string_view unread_;
  JumpGuard guard_;
  png_structp codec_ = nullptr;
  png_infop info_ = nullptr;
};

class PngWriter {
 public:
  explicit PngWriter(int64_t max_bytes) : file_{max_bytes} {}
  ~PngWriter() { png_destroy_write_struct(&codec_, &info_); }
  PngWriter(const PngWriter&) = delete;
  PngWriter& operator=(const PngWriter&) = delete;

  absl::StatusOr<std::string> Encode(const Tensor& image, int compression) {
    static constexpr int kColorTypes[] = {
        PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GRAY_ALPHA, PNG_COLOR_TYPE_RGB,
        PNG_COLOR_TYPE_RGB_ALPHA};
    TROUPE_RETURN_IF_ERROR(guard_.Run([&] {
      codec_ = png_create_write_struct(PNG_LIBPNG_VER_STRING, this, Fail,
                                       IgnorePngWarning);
      info_ = png_create_info_struct(codec_);
      if (info_ == nullptr) return;
      png_set_write_fn(codec_, this, Write, [](png_structp) {});
      png_set_compression_level(codec_, compression);
      png_set_compression_mem_level(codec_, MAX_MEM_LEVEL);
      png_set_IHDR(codec_, info_, image.dim(1), image.dim(0),
                   image.dtype() == DType::kUint8 ? 8 : 16,
                   kColorTypes[image.dim(2) - 1], PNG_INTERLACE_NONE,
                   PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
      png_write_info(codec_, info_);
      png_set_swap(codec_);
      const size_t line_bytes = image.bytes() / image.dim(0);
      for (int64_t y = 0; y < image.dim(0); ++y)
        png_write_row(codec_, image.data<uint8_t>() + y * line_bytes);
      png_write_end(codec_, nullptr);
    }));
    if (info_ == nullptr) return ResourceExhausted("libpng could not start");
    return std::move(file_.bytes);
  }

 private:
  static void Fail(png_structp codec, png_const_charp message) {
    JumpGuard& guard =
        static_cast<PngWriter*>(png_get_error_ptr(codec))->guard_;
    guard.Note(
        InvalidArgument("the image cannot be written as a PNG: ", message));
    guard.Escape();
  }

  static void Write(png_structp codec, png_bytep data, size_t size) {
    PngWriter& writer = *static_cast<PngWriter*>(png_get_io_ptr(codec));
    writer.guard_.Note(writer.file_.Append(data, size));
    writer.guard_.EscapeIfFailed();
  }

  EncodedImage file_;
  JumpGuard guard_;
  png_structp codec_ = nullptr;
  png_infop info_ = nullptr;
};

}  // namespace

absl::StatusOr<ImageHeader> ReadPngHeader(absl::string_view bytes) {
  return PngReader(bytes).ReadHeader();
}

absl::StatusOr<Tensor> DecodePng(const DecodeRequest& request) {
  return PngReader(request.bytes).Decode(request);
}

absl::StatusOr<std::string> EncodePng(const Tensor& image, int compression,
                                      int64_t max_bytes) {
  if ((image.dtype() != DType::kUint8 && image.dtype() != DType::kUint16) ||
      image.rank() != 3 || image.size() == 0 || image.dim(2) > 4 ||
      image.dim(0) > PNG_USER_HEIGHT_MAX || image.dim(1) > PNG_USER_WIDTH_MAX) {
    return InvalidArgument(
        "a PNG is made from uint8 or uint16 [height, width, 1 to 4] with sides "
        "from 1 to ",
        PNG_USER_WIDTH_MAX, ", not from ", image.dtype(), " ", image.shape());
  }
  return PngWriter(max_bytes).Encode(image, compression);
}

}  // namespace troupe
