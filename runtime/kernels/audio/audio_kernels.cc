// From a WAV file to the features that a model of speech takes. A sound is
// [frames, channels], and its features are [channels, windows, features].
#include "runtime/kernels/audio/audio_kernels.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <vector>

#include "runtime/device/string_memory.h"
#include "runtime/kernels/audio/wav.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/math/fourier.h"
#include "runtime/kernels/product/matrix_product.h"

namespace troupe {
namespace {

// A sound that is too short ends in silence, and missing channels repeat the
// last one.
class ReadSound final : public Kernel {
 public:
  explicit ReadSound(KernelSetup& setup)
      : frames_(setup.attrs.Int("desired_samples")),
        channels_(setup.attrs.Int("desired_channels")) {
    if (std::min(frames_, channels_) < -1)
      setup.Fail(InvalidArgument(
          "desired_samples and desired_channels must be sizes, or -1"));
  }

  absl::Status Compute(KernelContext& context) override {
    TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(0), 0, "contents"));
    TROUPE_ASSIGN_OR_RETURN(
        const WavSound sound,
        WavSound::Parse(context.input(0).scalar<std::string>()));
    const int64_t frames = frames_ < 0 ? sound.frames() : frames_;
    const int64_t channels = channels_ < 0 ? sound.channels : channels_;
    TROUPE_ASSIGN_OR_RETURN(Tensor * audio,
                            context.AllocateOutput(0, {frames, channels}));
    const int64_t known = std::min(frames, sound.frames());
    float* next = audio->data<float>();
    for (int64_t frame = 0; frame < known; ++frame) {
      for (int64_t channel = 0; channel < channels; ++channel)
        *next++ = sound.Sample(frame, std::min(channel, sound.channels - 1));
    }
    std::fill_n(next, (frames - known) * channels, 0.0F);
    return context.SetScalarOutput(1, static_cast<int32_t>(sound.rate));
  }

 private:
  const int64_t frames_;
  const int64_t channels_;
};

absl::Status WriteSound(KernelContext& context) {
  const Tensor& audio = context.input(0);
  TROUPE_RETURN_IF_ERROR(ExpectRank(audio, 2, "audio"));
  TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(1), 0, "sample_rate"));
  TROUPE_ASSIGN_OR_RETURN(Tensor * contents, context.AllocateOutput(0, {}));
  TROUPE_ASSIGN_OR_RETURN(
      const std::string file,
      EncodeWav(audio.flat<float>(), audio.dim(1),
                context.input(1).scalar<int32_t>(), RoomForString(*contents)));
  return SetString(*contents, 0, {file});
}

// The spectra of Hann windows, each padded to a power of two.
class Spectrogram final : public Kernel {
 public:
  explicit Spectrogram(KernelSetup& setup)
      : size_(setup.attrs.Int("window_size")),
        stride_(setup.attrs.Int("stride")),
        gives_power_(setup.attrs.Bool("magnitude_squared")) {
    if (size_ < 2 || size_ > kMaxFourierLength || stride_ < 1)
      setup.Fail(InvalidArgument(
          "window_size must be from 2 to ", kMaxFourierLength,
          " and stride positive, not ", size_, " and ", stride_));
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& audio = context.input(0);
    TROUPE_RETURN_IF_ERROR(ExpectRank(audio, 2, "input"));
    const int64_t channels = audio.dim(1);
    const int64_t windows =
        audio.dim(0) < size_ ? 0 : 1 + (audio.dim(0) - size_) / stride_;
    const auto length = static_cast<int64_t>(std::bit_ceil<uint64_t>(size_));
    const int64_t bins = length / 2 + 1;
    TROUPE_ASSIGN_OR_RETURN(
        Tensor * output, context.AllocateOutput(0, {channels, windows, bins}));
    if (output->size() == 0) return absl::OkStatus();
    for (auto i = std::ssize(hann_); i < size_; ++i)
      hann_.push_back(
          0.5 - 0.5 * std::cos(2 * std::numbers::pi * static_cast<double>(i) /
                               static_cast<double>(size_)));
    TransformLines(
        context.device(), channels * windows, length,
        [&](int64_t index, std::complex<double>* line) {
          const float* from = audio.data<float>() + index / windows +
                              index % windows * stride_ * channels;
          for (int64_t i = 0; i < length; ++i)
            line[i] = i < size_ ? from[i * channels] * hann_[i] : 0;
        },
        [&](int64_t index, const std::complex<double>* line) {
          float* to = output->data<float>() + index * bins;
          for (int64_t i = 0; i < bins; ++i) {
            const double power = line[i].real() * line[i].real() +
                                 line[i].imag() * line[i].imag();
            to[i] = static_cast<float>(gives_power_ ? power : std::sqrt(power));
          }
        });
    return absl::OkStatus();
  }

 private:
  const int64_t size_;
  const int64_t stride_;
  const bool gives_power_;
  std::vector<double> hann_;
};

// Mel-frequency cepstral coefficients of a spectrogram of powers: the cosine
// transform of the logarithms of triangular bands.
class Cepstrum final : public Kernel {
 public:
  explicit Cepstrum(KernelSetup& setup)
      : low_(setup.attrs.Float("lower_frequency_limit")),
        high_(setup.attrs.Float("upper_frequency_limit")),
        bands_(setup.attrs.Int("filterbank_channel_count")),
        count_(setup.attrs.Int("dct_coefficient_count")) {
    if (!(low_ >= 0 && low_ < high_) || std::isinf(high_))
      setup.Fail(InvalidArgument("the frequencies from ", low_, " to ", high_,
                                 " are no range"));
    if (count_ < 1 || count_ > bands_)
      setup.Fail(InvalidArgument(
          "dct_coefficient_count must be from 1 to filterbank_channel_count, ",
          bands_, ", not ", count_));
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& powers = context.input(0);
    TROUPE_RETURN_IF_ERROR(ExpectRank(powers, 3, "spectrogram"));
    TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(1), 0, "sample_rate"));
    const int32_t rate = context.input(1).scalar<int32_t>();
    const int64_t bins = powers.dim(2);
    if (rate < 1 || bins < 2)
      return InvalidArgument("cannot find frequencies in ", bins,
                             " bins at the sample rate ", rate);
    const int64_t windows = powers.dim(0) * powers.dim(1);
    TROUPE_ASSIGN_OR_RETURN(
        Tensor result,
        context.Allocate(DType::kDouble,
                         {powers.dim(0), powers.dim(1), count_}));
    const double bin_width = 0.5 * rate / static_cast<double>(bins - 1);
    // TensorFlow gives zeros for bands that reach past the spectrum's end.
    if (windows == 0 || high_ / bin_width >= static_cast<double>(bins)) {
      SetZero(result);
      return SetConvertedOutput(context, 0, result);
    }
    TROUPE_ASSIGN_OR_RETURN(
        Tensor levels, context.Allocate(DType::kDouble, {windows, bands_}));
    SumBands(powers, bin_width, levels);
    for (double& level : levels.flat<double>())
      level = std::log(std::max(level, 1e-12));
    TROUPE_ASSIGN_OR_RETURN(Tensor cosines,
                            context.Allocate(DType::kDouble, {bands_, count_}));
    const auto bands = static_cast<double>(bands_);
    double* next = cosines.data<double>();
    for (int64_t band = 0; band < bands_; ++band) {
      for (int64_t i = 0; i < count_; ++i)
        *next++ = std::sqrt(2 / bands) *
                  std::cos(std::numbers::pi / bands * static_cast<double>(i) *
                           (static_cast<double>(band) + 0.5));
    }
    Multiply<double>(context.device(), {windows,
                                        count_,
                                        bands_,
                                        {levels.data<double>(), bands_, 1},
                                        {cosines.data<double>(), count_, 1},
                                        result.data<double>(),
                                        count_});
    return SetConvertedOutput(context, 0, result);
  }

 private:
  static double Mel(double hertz) { return 1127 * std::log1p(hertz / 700); }

  // The bands' peaks are evenly spaced in mels, and each bin's magnitude is
  // shared between the two peaks around it. The bins start after the one
  // nearest to the lower limit.
  void SumBands(const Tensor& powers, double bin_width, Tensor& levels) const {
    SetZero(levels);
    const double spacing =
        (Mel(high_) - Mel(low_)) / static_cast<double>(bands_ + 1);
    for (auto bin = static_cast<int64_t>(low_ / bin_width + 1.5);
         bin <= static_cast<int64_t>(high_ / bin_width); ++bin) {
      const double place =
          (Mel(static_cast<double>(bin) * bin_width) - Mel(low_)) / spacing;
      const int64_t above =
          place < static_cast<double>(bands_)
              ? std::max<int64_t>(static_cast<int64_t>(place), 0)
              : bands_;
      const double share = place - static_cast<double>(above);
      for (int64_t window = 0; window < levels.dim(0); ++window) {
        const double magnitude = std::sqrt(
            double{powers.data<float>()[window * powers.dim(2) + bin]});
        double* row = levels.data<double>() + window * bands_;
        if (above > 0) row[above - 1] += magnitude * (1 - share);
        if (above < bands_) row[above] += magnitude * share;
      }
    }
  }

  const double low_;
  const double high_;
  const int64_t bands_;
  const int64_t count_;
};

}  // namespace

void AddAudioKernels(KernelRegistry& kernels) {
  kernels.Add("AudioSpectrogram", KernelOf<Spectrogram>());
  kernels.Add("DecodeWav", KernelOf<ReadSound>());
  kernels.Add("EncodeWav", WriteSound);
  kernels.Add("Mfcc", KernelOf<Cepstrum>());
}

}  // namespace troupe
