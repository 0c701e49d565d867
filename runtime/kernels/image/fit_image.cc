#include "runtime/kernels/image/fit_image.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "runtime/io/image/image.h"
#include "runtime/kernels/image/resize_axis.h"

namespace troupe {
namespace {

// A pixel of up to four channels.
using PixelLanes = float __attribute__((vector_size(16)));
constexpr int kPixelLanes = 4;

// Reads four bytes, whether or not they all belong to the pixel.
PixelLanes LoadPixel(const uint8_t* pixel) {
  using Ints = int32_t __attribute__((vector_size(16)));
  int32_t word;
  std::memcpy(&word, pixel, sizeof word);
  const Ints words = {word, word, word, word};
  return __builtin_convertvector((words >> Ints{0, 8, 16, 24}) & 0xff,
                                 PixelLanes);
}

// The lines of a picture, each resized across when it is first asked for.
class StretchedLines {
 public:
  static absl::StatusOr<StretchedLines> Of(const Tensor& image, int64_t width,
                                           Allocator& allocator) {
    StretchedLines lines(image);
    TROUPE_ASSIGN_OR_RETURN(
        lines.taps_,
        allocator.Allocate(DType::kUint8, {width, sizeof(Between)}));
    TROUPE_ASSIGN_OR_RETURN(
        lines.kept_,
        allocator.Allocate(DType::kFloat,
                           {2, width * image.dim(2) + kPixelLanes}));
    const ResizeAxis axis = ResizeAxis::Of(image.dim(1), width, false, true);
    for (int64_t x = 0; x < width; ++x) {
      Between tap = axis.Around(x);
      tap.low *= image.dim(2);
      tap.high *= image.dim(2);
      lines.taps_.data<Between>()[x] = tap;
      if (tap.high + kPixelLanes <= image.dim(1) * image.dim(2))
        lines.whole_loads_ = x + 1;
    }
    return lines;
  }

  // Stays valid when a neighbouring line is asked for.
  const float* Line(int64_t y) {
    float* line = kept_.data<float>() + y % 2 * kept_.dim(1);
    if (std::exchange(kept_lines_[y % 2], y) != y) Stretch(y, line);
    return line;
  }

 private:
  explicit StretchedLines(const Tensor& image) : image_(&image) {}

  void Stretch(int64_t y, float* out) const {
    const int64_t channels = image_->dim(2);
    const uint8_t* in = image_->data<uint8_t>() + y * image_->dim(1) * channels;
    const Between* tap = taps_.data<Between>();
    const Between* const end = tap + taps_.dim(0);
    for (const Between* last = tap + whole_loads_; tap < last; ++tap) {
      const PixelLanes low = LoadPixel(in + tap->low);
      const PixelLanes pixel =
          low + (LoadPixel(in + tap->high) - low) * tap->fraction;
      std::memcpy(out, &pixel, sizeof pixel);
      out += channels;
    }
    for (; tap < end; ++tap) {
      for (int64_t c = 0; c < channels; ++c)
        *out++ =
            Interpolate(in[tap->low + c], in[tap->high + c], tap->fraction);
    }
  }

  const Tensor* image_;
  Tensor taps_;              // For each column, offsets into a line's bytes.
  int64_t whole_loads_ = 0;  // The taps for which LoadPixel stays in the line.
  Tensor kept_;              // An even line and an odd one.
  std::array<int64_t, 2> kept_lines_ = {-1, -1};
};

// As ResizeBilinear with half-pixel centres, from uint8 [height, width,
// channels] to float [1, height, width, channels].
absl::Status StretchImage(const Tensor& image, Tensor& out,
                          Allocator& allocator) {
  TROUPE_ASSIGN_OR_RETURN(StretchedLines lines,
                          StretchedLines::Of(image, out.dim(2), allocator));
  const ResizeAxis axis = ResizeAxis::Of(image.dim(0), out.dim(1), false, true);
  const int64_t length = out.dim(2) * out.dim(3);
  for (int64_t y = 0; y < out.dim(1); ++y) {
    const Between tap = axis.Around(y);
    const float* top = lines.Line(tap.low);
    const float* bottom = lines.Line(tap.high);
    float* line = out.data<float>() + y * length;
    for (int64_t i = 0; i < length; ++i)
      line[i] = Interpolate(top[i], bottom[i], tap.fraction);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status FitImage(absl::string_view bytes, Tensor& batch, int64_t row,
                      Allocator& allocator, const StopSignal& stop) {
  TROUPE_ASSIGN_OR_RETURN(const ImageSize size, SizeOfImages(batch.shape()));
  const int64_t channels = batch.dim(3);
  if (channels != 1 && channels != 3 && channels != 4) {
    return InvalidArgument("images can be read in 1, 3 or 4 channels, not ",
                           channels);
  }
  if (row < 0 || row >= batch.dim(0))
    return OutOfRange("a batch of ", batch.dim(0), " images has no row ", row);
  TROUPE_ASSIGN_OR_RETURN(
      const Tensor image,
      DecodeImage(bytes, {.channels = static_cast<int>(channels)}, allocator,
                  stop));
  Tensor out = batch.Rows(row, row + 1);
  if (image.dim(0) == size.height && image.dim(1) == size.width)
    return ConvertElements(image, out);
  if (out.dtype() == DType::kFloat) return StretchImage(image, out, allocator);
  TROUPE_ASSIGN_OR_RETURN(Tensor floats,
                          allocator.Allocate(DType::kFloat, out.shape()));
  TROUPE_RETURN_IF_ERROR(StretchImage(image, floats, allocator));
  return ConvertElements(floats, out);
}

}  // namespace troupe
