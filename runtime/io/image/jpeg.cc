#include <algorithm>
#include <array>
#include <cstdio>  // jpeglib.h needs FILE.
#include <cstring>

// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "runtime/io/image/codecs.h"

namespace troupe {
namespace {

std::string LastJpegMessage(j_common_ptr codec) {
  char text[JMSG_LENGTH_MAX];
  codec->err->format_message(codec, text);
  return text;
}

// libjpeg holds every coefficient of a picture that it passes over more than
// once. It has no hook for its memory, so a tensor that nobody touches stands
// for that in the allocator.
absl::StatusOr<Tensor> ReserveCoefficients(Allocator& allocator, int64_t height,
                                           int64_t width, int64_t components) {
  return allocator.Allocate(DType::kInt16, {height, width, components});
}

class JpegReader {
 public:
  JpegReader(absl::string_view bytes, const ImageDecoding& options,
             const StopSignal& stop)
      : options_(options), stop_(stop) {
    codec_.err = jpeg_std_error(&errors_);
    codec_.client_data = this;
    errors_.error_exit = Fail;
    errors_.emit_message = Warn;
    progress_.progress_monitor = Watch;
    source_ = {.next_input_byte = reinterpret_cast<const JOCTET*>(bytes.data()),
               .bytes_in_buffer = bytes.size(),
               .init_source = [](j_decompress_ptr) {},
               .fill_input_buffer = ReadPastEnd,
               .skip_input_data = Skip,
               .resync_to_restart = jpeg_resync_to_restart,
               .term_source = [](j_decompress_ptr) {}};
  }
  ~JpegReader() { jpeg_destroy_decompress(&codec_); }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;

  absl::StatusOr<ImageHeader> ReadHeader() {
    TROUPE_RETURN_IF_ERROR(guard_.Run([&] {
      jpeg_create_decompress(&codec_);
      codec_.src = &source_;
      codec_.progress = &progress_;
      jpeg_read_header(&codec_, TRUE);
    }));
    return ImageHeader{ImageFormat::kJpeg, codec_.image_height,
                       codec_.image_width, codec_.num_components};
  }

  absl::StatusOr<Tensor> Decode(Allocator& allocator) {
    TROUPE_ASSIGN_OR_RETURN(const ImageHeader header, ReadHeader());
    bool has_scans = false;
    TROUPE_RETURN_IF_ERROR(guard_.Run([&] {
      ChooseOutput();
      has_scans = jpeg_has_multiple_scans(&codec_) != 0;
    }));
    const int channels = std::min(codec_.out_color_components, 3);
    TROUPE_RETURN_IF_ERROR(CheckImageSize(
        {header.format, has_scans ? header.height : codec_.output_height,
         has_scans ? header.width : codec_.output_width,
         std::max(header.channels, channels)}));
    TROUPE_ASSIGN_OR_RETURN(const ImageWindow window, Window());
    TROUPE_ASSIGN_OR_RETURN(
        const Tensor reserved,
        ReserveCoefficients(allocator, has_scans ? header.height : 0,
                            header.width, header.channels));
    TROUPE_ASSIGN_OR_RETURN(
        Tensor image,
        allocator.Allocate(DType::kUint8,
                           {window.height, window.width, channels}));
    int64_t lines = 0;
    TROUPE_RETURN_IF_ERROR(
        guard_.Run([&] { lines = ReadLines(window, image); }));
    if (lines == window.height) return image;
    if (static_cast<float>(lines) / static_cast<float>(window.height) <
        options_.jpeg.least_part) {
      return DamagedImage(header.format, kImageIsCutShort);
    }
    Tensor missing = image.Rows(lines, window.height);
    SetZero(missing);
    return image;
  }

 private:
  template <typename Codec>
  static JpegReader& Of(Codec* codec) {
    return *static_cast<JpegReader*>(codec->client_data);
  }

  static void Fail(j_common_ptr codec) {
    Of(codec).guard_.Note(
        DamagedImage(ImageFormat::kJpeg, LastJpegMessage(codec)));
    Of(codec).guard_.Escape();
  }

  // After these warnings libjpeg makes pixels up. Others are harmless.
  static void Warn(j_common_ptr codec, int /*level*/) {
    const int code = codec->err->msg_code;
    if (!Of(codec).options_.as_tensorflow &&
        (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
         code == JWRN_MUST_RESYNC || code == JWRN_ARITH_BAD_CODE)) {
      Fail(codec);
    }
  }

  // Called before every row, so it looks at the clock only now and then.
  static void Watch(j_common_ptr codec) {
    JpegReader& reader = Of(codec);
    if (reader.codec_.input_scan_number > kMaxJpegScans) {
      reader.guard_.Note(InvalidArgument("the JPEG image has more than ",
                                         kMaxJpegScans, " scans"));
    }
    if (++reader.calls_ % 64 == 0) reader.guard_.Note(reader.stop_.Check());
    reader.guard_.EscapeIfFailed();
  }

  // Here the source still shows the bytes that libjpeg has taken since it last
  // finished something, such as a block. True has it read on, and false has it
  // give no more lines.
  static boolean ReadPastEnd(j_decompress_ptr codec) {
    static constexpr JOCTET kEnd[] = {0xff, JPEG_EOI};
    JpegReader& reader = Of(codec);
    const ImageDecoding& options = reader.options_;
    const absl::Span<const JOCTET> taken(codec->src->next_input_byte,
                                         codec->src->bytes_in_buffer);
    if (options.jpeg.recover) {
      // TensorFlow reads them again. Padding alone would be read for ever.
      if (std::ranges::any_of(taken, [](JOCTET byte) { return byte != 0xff; }))
        return TRUE;
    } else if (options.as_tensorflow && reader.is_at_lines_ && !taken.empty()) {
      return FALSE;
    }
    // Given an end, Warn tells a file that lacks only that from one that lacks
    // pixels. A file of several scans, which are read earlier, may lack some.
    const bool may_end =
        options.jpeg.recover || (!options.as_tensorflow && reader.is_at_lines_);
    if (std::exchange(reader.has_ended_, true) || !may_end) {
      reader.guard_.Note(DamagedImage(ImageFormat::kJpeg, kImageIsCutShort));
      reader.guard_.Escape();
    }
    codec->src->next_input_byte = kEnd;
    codec->src->bytes_in_buffer = sizeof kEnd;
    return TRUE;
  }

  static void Skip(j_decompress_ptr codec, int64_t count) {
    if (count <= 0) return;
    if (static_cast<size_t>(count) > codec->src->bytes_in_buffer) {
      codec->src->bytes_in_buffer = 0;
      ReadPastEnd(codec);
      return;
    }
    codec->src->next_input_byte += count;
    codec->src->bytes_in_buffer -= count;
  }

  void ChooseOutput() {
    const bool is_grey = options_.channels == 1 ||
                         (options_.channels == 0 && codec_.num_components == 1);
    if (codec_.out_color_space != JCS_CMYK)
      codec_.out_color_space = is_grey ? JCS_GRAYSCALE : JCS_RGB;
    codec_.scale_num = 1;
    codec_.scale_denom = options_.jpeg.shrink;
    codec_.do_fancy_upsampling = options_.jpeg.smooth_chroma ? TRUE : FALSE;
    codec_.dct_method = options_.jpeg.accurate_dct ? JDCT_ISLOW : JDCT_IFAST;
    jpeg_calc_output_dimensions(&codec_);
  }

  absl::StatusOr<ImageWindow> Window() const {
    const ImageWindow whole = {0, 0, codec_.output_height, codec_.output_width};
    const ImageWindow window = options_.jpeg.window.value_or(whole);
    if (window.top < 0 || window.left < 0 || window.height <= 0 ||
        window.width <= 0 || window.height > whole.height - window.top ||
        window.width > whole.width - window.left) {
      return InvalidArgument(
          "the crop window [y, x, height, width] = ",
          Shape{window.top, window.left, window.height, window.width},
          " is empty or not within the image, whose height and width are ",
          Shape{whole.height, whole.width});
    }
    return window;
  }

  // Gives the number of lines that the file had.
  int64_t ReadLines(const ImageWindow& window, Tensor& image) {
    jpeg_start_decompress(&codec_);
    if (options_.jpeg.window) {
      auto left = static_cast<JDIMENSION>(window.left);
      auto width = static_cast<JDIMENSION>(window.width);
      jpeg_crop_scanline(&codec_, &left, &width);  // Widens it to the left.
      jpeg_skip_scanlines(&codec_, window.top);
    }
    is_at_lines_ = true;
    const int64_t line_bytes = window.width * image.dim(2);
    const int64_t margin =
        (codec_.output_width - window.width) * codec_.output_components;
    const bool is_cmyk = codec_.out_color_space == JCS_CMYK;
    JSAMPROW spare = *codec_.mem->alloc_sarray(
        reinterpret_cast<j_common_ptr>(&codec_), JPOOL_IMAGE,
        codec_.output_width * codec_.output_components, 1);
    for (int64_t y = 0; y < window.height; ++y) {
      uint8_t* line = image.data<uint8_t>() + y * line_bytes;
      JSAMPROW target = is_cmyk || margin > 0 ? spare : line;
      if (jpeg_read_scanlines(&codec_, &target, 1) == 0) return y;
      if (is_cmyk) {
        CmykToRgb(spare + margin, window.width, line);
      } else if (margin > 0) {
        std::memcpy(line, spare + margin, line_bytes);
      }
    }
    if (codec_.output_scanline == codec_.output_height)
      jpeg_finish_decompress(&codec_);
    return window.height;
  }

  void CmykToRgb(const uint8_t* in, int64_t pixels, uint8_t* out) const {
    // Adobe's files hold the light that each ink leaves, and others the ink.
    const int flip = codec_.saw_Adobe_marker != 0 ? 0 : UINT8_MAX;
    for (; pixels > 0; --pixels, in += 4, out += 3) {
      for (int c = 0; c < 3; ++c)
        out[c] = (in[c] ^ flip) * (in[3] ^ flip) / UINT8_MAX;
    }
  }

  const ImageDecoding& options_;
  const StopSignal& stop_;
  JumpGuard guard_;
  jpeg_decompress_struct codec_ = {};
  jpeg_error_mgr errors_ = {};
  jpeg_progress_mgr progress_ = {};
  jpeg_source_mgr source_ = {};
  int64_t calls_ = 0;
  bool is_at_lines_ = false;
  bool has_ended_ = false;
};

class JpegWriter {
 public:
  explicit JpegWriter(int64_t max_bytes) : file_{max_bytes} {
    codec_.err = jpeg_std_error(&errors_);
    codec_.client_data = this;
    errors_.error_exit = [](j_common_ptr codec) {
      Of(codec).guard_.Note(InvalidArgument(
          "the image cannot be written as a JPEG: ", LastJpegMessage(codec)));
      Of(codec).guard_.Escape();
    };
    errors_.emit_message = [](j_common_ptr, int) {};
    destination_ = {
        .init_destination = [](j_compress_ptr codec) { Of(codec).Flush(0); },
        .empty_output_buffer = [](j_compress_ptr codec) -> boolean {
          Of(codec).Flush(kBufferBytes);
          return TRUE;
        },
        .term_destination =
            [](j_compress_ptr codec) {
              Of(codec).Flush(kBufferBytes - codec->dest->free_in_buffer);
            }};
  }
  ~JpegWriter() { jpeg_destroy_compress(&codec_); }
  JpegWriter(const JpegWriter&) = delete;
  JpegWriter& operator=(const JpegWriter&) = delete;

  absl::StatusOr<std::string> Encode(const Tensor& image,
                                     const JpegEncoding& options) {
    // The marker's content starts with the name of its schema, and a zero.
    std::string xmp = "http://ns.adobe.com/xap/1.0/";
    xmp.append(1, '\0').append(options.xmp);
    TROUPE_RETURN_IF_ERROR(guard_.Run([&] {
      jpeg_create_compress(&codec_);
      codec_.dest = &destination_;
      Describe(image.shape(), options);
      jpeg_start_compress(&codec_, TRUE);
      if (!options.xmp.empty()) {
        jpeg_write_marker(&codec_, JPEG_APP0 + 1,
                          reinterpret_cast<const JOCTET*>(xmp.data()),
                          xmp.size());
      }
      for (int64_t y = 0; y < image.dim(0); ++y) {
        auto* line = const_cast<JSAMPROW>(image.data<uint8_t>() +
                                          y * image.dim(1) * image.dim(2));
        jpeg_write_scanlines(&codec_, &line, 1);
      }
      jpeg_finish_compress(&codec_);
    }));
    return std::move(file_.bytes);
  }

 private:
  static constexpr size_t kBufferBytes = 16384;

  template <typename Codec>
  static JpegWriter& Of(Codec* codec) {
    return *static_cast<JpegWriter*>(codec->client_data);
  }

  void Flush(size_t used) {
    guard_.Note(file_.Append(buffer_.data(), used));
    guard_.EscapeIfFailed();
    destination_.next_output_byte = buffer_.data();
    destination_.free_in_buffer = kBufferBytes;
  }

  void Describe(const Shape& shape, const JpegEncoding& options) {
    codec_.image_height = shape[0];
    codec_.image_width = shape[1];
    codec_.input_components = static_cast<int>(shape[2]);
    codec_.in_color_space = shape[2] == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(&codec_);
    jpeg_set_quality(&codec_, options.quality, /*force_baseline=*/TRUE);
    codec_.optimize_coding = options.optimize_size ? TRUE : FALSE;
    codec_.density_unit = options.density_per_centimetre ? 2 : 1;
    codec_.X_density = options.x_density;
    codec_.Y_density = options.y_density;
    if (options.progressive) jpeg_simple_progression(&codec_);
    if (!options.halve_chroma)  // The factors are relative: this is luminance.
      codec_.comp_info[0].h_samp_factor = codec_.comp_info[0].v_samp_factor = 1;
  }

  EncodedImage file_;
  JumpGuard guard_;
  jpeg_compress_struct codec_ = {};
  jpeg_error_mgr errors_ = {};
  jpeg_destination_mgr destination_ = {};
  std::array<JOCTET, kBufferBytes> buffer_;
};

}  // namespace

absl::StatusOr<ImageHeader> ReadJpegHeader(absl::string_view bytes) {
  return JpegReader(bytes, {}, {}).ReadHeader();
}

absl::StatusOr<Tensor> DecodeJpeg(const DecodeRequest& request) {
  return JpegReader(request.bytes, request.options, request.stop)
      .Decode(request.allocator);
}

absl::StatusOr<std::string> EncodeJpeg(const Tensor& image,
                                       const JpegEncoding& options,
                                       int64_t max_bytes,
                                       Allocator& allocator) {
  if (image.dtype() != DType::kUint8 || image.rank() != 3 ||
      image.size() == 0 || (image.dim(2) != 1 && image.dim(2) != 3) ||
      std::max(image.dim(0), image.dim(1)) > JPEG_MAX_DIMENSION) {
    return InvalidArgument(
        "a JPEG is made from uint8 [height, width, 1 or 3] with sides from 1 "
        "to ",
        JPEG_MAX_DIMENSION, ", not from ", image.dtype(), " ", image.shape());
  }
  const bool has_passes = options.progressive || options.optimize_size;
  TROUPE_ASSIGN_OR_RETURN(
      const Tensor reserved,
      ReserveCoefficients(allocator, has_passes ? image.dim(0) : 0,
                          image.dim(1), image.dim(2)));
  return JpegWriter(max_bytes).Encode(image, options);
}

}  // namespace troupe
