// Ops that choose at random among places or neighbouring values.
#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "runtime/device/string_memory.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/random/random_source.h"
#include "runtime/kernels/sampling/sampling_kernels.h"

namespace troupe {
namespace {

// A permutation of the numbers of an even count of bits: the Simon cipher, cut
// down to few rounds.
class SimonCipher {
 public:
  SimonCipher(int bits, const uint64_t* key, int64_t rounds)
      : width_(bits / 2), mask_((uint64_t{1} << width_) - 1), keys_(rounds) {
    constexpr uint64_t kSequence = 0x7369f885192c0ef5;
    for (int i = 0; i < 3; ++i) keys_[i] = key[i] & mask_;
    uint64_t sequence = kSequence & mask_;
    for (int64_t i = 3; i < rounds; ++i, sequence >>= 1)
      keys_[i] = mask_ ^ 3 ^ (sequence & 1) ^ keys_[i - 3] ^
                 Rotated(keys_[i - 1], width_ - 3) ^
                 Rotated(keys_[i - 1], width_ - 4);
  }

  uint64_t Apply(uint64_t value) const {
    uint64_t high = value >> width_ & mask_;
    uint64_t low = value & mask_;
    for (const uint64_t key : keys_) {
      high ^= (Rotated(low, 1) & Rotated(low, 8)) ^ Rotated(low, 2) ^ key;
      std::swap(high, low);
    }
    return high << width_ | low;
  }

 private:
  uint64_t Rotated(uint64_t word, int left) const {
    return (word << left | word >> (width_ - left)) & mask_;
  }

  const int width_;
  const uint64_t mask_;
  std::vector<uint64_t> keys_;
};

// Where each index goes in a permutation of [0, max_index] that is never made.
class ShuffleIndex final : public Kernel {
 public:
  explicit ShuffleIndex(KernelSetup& setup)
      : rounds_(setup.attrs.Int("rounds")) {
    if (rounds_ < 4 || rounds_ > 1000 || rounds_ % 2 != 0)
      setup.Fail(InvalidArgument(
          "rounds must be an even number from 4 to 1000, not ", rounds_));
    for (const DType dtype : setup.input_types) {
      if (!IsInteger(dtype)) setup.Fail(UnsupportedType(dtype));
    }
  }

  absl::Status Compute(KernelContext& context) override {
    Tensor inputs[3];
    Shape shape;
    for (int i = 0; i < 3; ++i) {
      TROUPE_ASSIGN_OR_RETURN(
          inputs[i], Converted(context, context.input(i), DType::kUint64));
      if (inputs[i].rank() > (i == 1 ? 1 : 0)) shape = {inputs[i].dim(0)};
    }
    const auto& [indices, seeds, maxima] = inputs;
    const int64_t count = NumElements(shape);
    for (const Tensor* input : {&indices, &maxima}) {
      if (input->rank() > 0)
        TROUPE_RETURN_IF_ERROR(
            ExpectShape(*input, shape, "each of index and max_index"));
    }
    TROUPE_RETURN_IF_ERROR(ExpectShape(
        seeds, seeds.rank() > 1 ? Shape{count, 3} : Shape{3}, "seed"));
    TROUPE_ASSIGN_OR_RETURN(Tensor places,
                            context.Allocate(DType::kUint64, shape));
    const bool is_signed = context.input(0).dtype() != DType::kUint64;
    for (int64_t i = 0; i < count; ++i) {
      uint64_t place = indices.data<uint64_t>()[i % indices.size()];
      const uint64_t last = maxima.data<uint64_t>()[i % maxima.size()];
      if (place > last || (is_signed && last > INT64_MAX))
        return InvalidArgument("index ", static_cast<int64_t>(place),
                               " is outside [0, ", static_cast<int64_t>(last),
                               "]");
      const int bits = static_cast<int>(
          std::ceil(std::log2(std::max(static_cast<double>(last), 0x1p16))));
      const SimonCipher cipher(bits + bits % 2,
                               seeds.data<uint64_t>() + 3 * i % seeds.size(),
                               rounds_);
      // The cipher's cycle leads back into the range.
      do {
        place = cipher.Apply(place);
      } while (place > last);
      places.data<uint64_t>()[i] = place;
      TROUPE_RETURN_IF_ERROR(context.stop().Check());
    }
    return SetConvertedOutput(context, 0, places);
  }

 private:
  const int64_t rounds_;
};

// Rounds up with a chance that is the fraction, so the mean stays as it is.
class RoundAtRandom final : public Kernel {
 public:
  explicit RoundAtRandom(KernelSetup& setup)
      : source_(setup, RandomSource::Kind::kKeyCounter, 1) {
    if (!IsFloating(setup.input_types[0]))
      setup.Fail(UnsupportedType(setup.input_types[0]));
    const DType to = setup.output_types[0];
    if (to != DType::kInt8 && to != DType::kInt16 && to != DType::kInt32)
      setup.Fail(UnsupportedType(to));
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& input = context.input(0);
    TROUPE_ASSIGN_OR_RETURN(const Philox given, source_.Reserve(context, 0));
    // In TensorFlow's kernel the key and the counter change places.
    Philox place = Philox::FromParts(given.counter_low(), 0, given.key);
    TROUPE_ASSIGN_OR_RETURN(Tensor values,
                            context.Allocate(DType::kDouble, input.shape()));
    TROUPE_RETURN_IF_ERROR(ConvertElements(input, values));
    const double limit = std::ldexp(
        1.0, 8 * static_cast<int>(ElementSize(context.output_type(0))) - 1);
    for (double& value : values.flat<double>()) {
      value = std::isnan(value) ? 0 : std::clamp(value, -limit, limit - 1);
      if (value == std::floor(value)) continue;
      const double point = WordReader(place).UnitOf(input.dtype());
      place = place.Skipped(1);
      value = std::floor(value + (value < 0 ? point : 1 - point));
    }
    return SetConvertedOutput(context, 0, values);
  }

 private:
  const RandomSource source_;
};

class CropAtRandom final : public Kernel {
 public:
  explicit CropAtRandom(KernelSetup& setup)
      : source_(setup, RandomSource::Kind::kStateful, 1) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor& image = context.input(0);
    TROUPE_RETURN_IF_ERROR(ExpectRank(image, 3, "image"));
    TROUPE_RETURN_IF_ERROR(ExpectShape(context.input(1), {2}, "size"));
    const absl::Span<const int64_t> size = context.input(1).flat<int64_t>();
    if (size[0] > image.dim(0) || size[1] > image.dim(1))
      return FailedPrecondition("cannot crop ", size,
                                " from an image of shape ", image.shape());
    const int64_t channels = image.dim(2);
    TROUPE_ASSIGN_OR_RETURN(
        Tensor * crop, context.AllocateOutput(0, {size[0], size[1], channels}));
    TROUPE_ASSIGN_OR_RETURN(const Philox start, source_.Reserve(context, 1));
    WordReader reader(start);
    const auto offset = [&](int axis) -> int64_t {
      const uint64_t slack = image.dim(axis) - size[axis];
      return slack > 0 ? static_cast<int64_t>(reader.Word() % (slack + 1)) : 0;
    };
    const int64_t left = offset(1);
    const int64_t top = offset(0);
    for (int64_t y = 0; y < size[0] && crop->size() > 0; ++y)
      TROUPE_RETURN_IF_ERROR(
          CopyRange(image, ((top + y) * image.dim(1) + left) * channels, *crop,
                    y * size[1] * channels, size[1] * channels));
    return absl::OkStatus();
  }

 private:
  const RandomSource source_;
};

// A window of each image. What lies outside the image is noise like its pixels.
class Glimpse final : public Kernel {
 public:
  explicit Glimpse(KernelSetup& setup)
      : source_(setup, RandomSource::Kind::kStateful, 1),
        is_first_version_(setup.op == "ExtractGlimpse"),
        is_centered_(setup.attrs.Bool("centered")),
        is_normalized_(setup.attrs.Bool("normalized")),
        noise_(setup.attrs.String("noise")) {
    const bool asks_uniform = setup.attrs.Bool("uniform_noise");
    if (noise_.empty()) noise_ = asks_uniform ? "uniform" : "gaussian";
    if (noise_ != "uniform" && noise_ != "gaussian" && noise_ != "zero") {
      setup.Fail(InvalidArgument(
          "noise must be uniform, gaussian or zero, not '", noise_, "'"));
    } else if (asks_uniform && noise_ != "uniform") {
      setup.Fail(
          InvalidArgument("uniform_noise is set, but noise is '", noise_, "'"));
    }
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& images = context.input(0);
    TROUPE_RETURN_IF_ERROR(ExpectRank(images, 4, "input"));
    TROUPE_RETURN_IF_ERROR(ExpectShape(context.input(1), {2}, "size"));
    TROUPE_RETURN_IF_ERROR(
        ExpectShape(context.input(2), {images.dim(0), 2}, "offsets"));
    const int64_t height = context.input(1).data<int32_t>()[0];
    const int64_t width = context.input(1).data<int32_t>()[1];
    const int64_t channels = images.dim(3);
    TROUPE_ASSIGN_OR_RETURN(
        Tensor * output,
        context.AllocateOutput(0, {images.dim(0), height, width, channels}));
    if (output->size() == 0) return absl::OkStatus();
    TROUPE_ASSIGN_OR_RETURN(const Philox start,
                            source_.Reserve(context, output->size()));
    WordReader reader(start);
    for (int64_t i = 0; i < images.dim(0); ++i) {
      const float* offset = context.input(2).data<float>() + 2 * i;
      if (!std::isfinite(offset[0]) || !std::isfinite(offset[1]))
        return InvalidArgument("the offsets of image ", i, " are not finite");
      const int64_t top = Corner(offset[0], images.dim(1), height);
      const int64_t left = Corner(offset[1], images.dim(2), width);
      const Tensor image = images.Rows(i, i + 1);
      Tensor window = output->Rows(i, i + 1);
      const int64_t rows[] = {std::max<int64_t>(top, 0),
                              std::min(top + height, images.dim(1))};
      const int64_t first = std::max<int64_t>(left, 0);
      const int64_t columns = std::min(left + width, images.dim(2)) - first;
      if (rows[1] - rows[0] < height || columns < width)
        FillWithNoise(image, reader, window);
      for (int64_t y = rows[0]; y < rows[1] && columns > 0; ++y)
        std::copy_n(
            image.data<float>() + (y * images.dim(2) + first) * channels,
            columns * channels,
            window.data<float>() +
                ((y - top) * width + first - left) * channels);
    }
    return absl::OkStatus();
  }

 private:
  // An offset names the window's centre in the first version. In the second it
  // names the corner, unless it is both normalised and centred.
  int64_t Corner(float offset, int64_t image_size, int64_t window_size) const {
    const auto size = static_cast<float>(image_size);
    const bool names_centre =
        is_first_version_ || (is_normalized_ && is_centered_);
    if (is_normalized_) offset *= size;
    if (is_centered_) offset = (names_centre ? offset / 2 : offset) + size / 2;
    if (names_centre) offset -= static_cast<float>(window_size) / 2;
    return static_cast<int64_t>(std::clamp(offset, -0x1p60F, 0x1p60F));
  }

  // Uniform noise spans the image's values. Gaussian noise has each channel's
  // mean and deviation, and stays within that channel's values.
  void FillWithNoise(const Tensor& image, WordReader& reader,
                     Tensor& window) const {
    if (noise_ == "zero" || image.size() == 0) return SetZero(window);
    const bool is_uniform = noise_ == "uniform";
    const int64_t groups = is_uniform ? 1 : image.dim(3);
    const int64_t each = image.size() / groups;
    for (int64_t group = 0; group < groups; ++group) {
      double low = std::numeric_limits<double>::infinity();
      double high = -low;
      double mean = 0;
      double square = 0;
      for (int64_t i = group; i < image.size(); i += groups) {
        const double value = image.data<float>()[i];
        low = std::min(low, value);
        high = std::max(high, value);
        mean += value / static_cast<double>(each);
        square += value * value / static_cast<double>(each);
      }
      const double deviation = std::sqrt(std::max(square - mean * mean, 0.0));
      for (int64_t i = group; i < window.size(); i += groups) {
        const double value =
            is_uniform ? low + reader.UnitFloat() * (high - low)
                       : mean + reader.Normals(DType::kFloat)[0] * deviation;
        window.data<float>()[i] =
            static_cast<float>(std::max(std::min(value, high), low));
      }
    }
  }

  const RandomSource source_;
  const bool is_first_version_;
  const bool is_centered_;
  const bool is_normalized_;
  std::string noise_;
};

}  // namespace

void AddRandomChoiceKernels(KernelRegistry& kernels) {
  for (const char* op : {"ExtractGlimpse", "ExtractGlimpseV2"})
    kernels.Add(op, KernelOf<Glimpse>());
  kernels.Add("RandomCrop", KernelOf<CropAtRandom>());
  kernels.Add("RandomIndexShuffle", KernelOf<ShuffleIndex>());
  kernels.Add("StochasticCastToInt", KernelOf<RoundAtRandom>());
}

}  // namespace troupe
