// Reading and writing pictures in memory: JPEG, PNG, GIF and BMP.
//
// Everything here is thread-safe, prints nothing, and takes hostile bytes.
// Pixels come from the given allocator, which also counts a library's own
// memory where that grows with the picture. Bytes that are no picture, or a
// damaged or enormous one, are INVALID_ARGUMENT.
#ifndef TROUPE_RUNTIME_IO_IMAGE_IMAGE_H_
#define TROUPE_RUNTIME_IO_IMAGE_IMAGE_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "runtime/core/cancellation.h"
#include "runtime/core/tensor.h"
#include "runtime/device/allocator.h"

namespace troupe {

// Frames times pixels times channels must be less than this.
inline constexpr int64_t kImageSampleLimit = int64_t{1} << 29;
// Each scan of a progressive JPEG costs a pass over it, and may take few bytes.
inline constexpr int kMaxJpegScans = 100;

enum class ImageFormat : uint8_t { kJpeg, kPng, kGif, kBmp };

// Such as "JPEG".
absl::string_view ImageFormatName(ImageFormat format);

// Looks at the first 12 bytes only.
absl::StatusOr<ImageFormat> ImageFormatOf(absl::string_view bytes);

// What a file says of itself, however large that is.
struct ImageHeader {
  ImageFormat format;
  int64_t height;
  int64_t width;
  int channels;
  int64_t frames = 1;
};

absl::StatusOr<ImageHeader> ReadImageHeader(absl::string_view bytes);

struct ImageWindow {
  int64_t top;
  int64_t left;
  int64_t height;
  int64_t width;
};

struct JpegDecoding {
  int shrink = 1;                     // Divides each side: 1, 2, 4 or 8.
  std::optional<ImageWindow> window;  // Of the shrunk picture.
  bool smooth_chroma = true;
  bool accurate_dct = false;
  // These two serve `as_tensorflow`. A file that is cut short has its missing
  // pixels made up, or else black if it has at least this part of its lines.
  bool recover = false;
  float least_part = 1;
};

struct ImageDecoding {
  // 1 is grey, 3 is RGB and 4 is RGBA. 0 is what the file has, which may also
  // be 2, for grey with alpha.
  int channels = 0;
  // Whether a GIF gives [frames, height, width, channels], or its first frame.
  bool all_frames = false;
  // Whether a PNG of 16 bits gives uint16, or its high bytes.
  bool keep_16_bits = false;
  // TensorFlow's decoders give a BMP's indices into its palette, paint over the
  // damaged part of a JPEG, and refuse a few files and conversions that are
  // sound. Graphs expect all that. Other pixels are the same without this.
  bool as_tensorflow = false;
  JpegDecoding jpeg;
};

// Gives uint8 [height, width, channels], unless the options say otherwise.
absl::StatusOr<Tensor> DecodeImage(absl::string_view bytes,
                                   const ImageDecoding& options,
                                   Allocator& allocator,
                                   const StopSignal& stop = {});

struct JpegEncoding {
  int quality = 95;  // From 0 to 100.
  bool progressive = false;
  bool optimize_size = false;
  bool halve_chroma = true;
  bool density_per_centimetre = false;  // Otherwise per inch.
  uint16_t x_density = 300;
  uint16_t y_density = 300;
  std::string xmp;
};

// The encoders fail with RESOURCE_EXHAUSTED rather than write more than
// `max_bytes`. This one takes uint8 [height, width, 1 or 3].
absl::StatusOr<std::string> EncodeJpeg(const Tensor& image,
                                       const JpegEncoding& options,
                                       int64_t max_bytes, Allocator& allocator);

// Takes uint8 or uint16 [height, width, 1 to 4]. `compression` is zlib's level,
// from 0 to 9, or -1 for its default.
absl::StatusOr<std::string> EncodePng(const Tensor& image, int compression,
                                      int64_t max_bytes);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_IMAGE_IMAGE_H_
