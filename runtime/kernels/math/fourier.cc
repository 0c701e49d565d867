// Discrete Fourier transforms over the last one to three axes, in double.
#include "runtime/kernels/math/fourier.h"

#include <algorithm>
#include <bit>
#include <complex>
#include <numbers>
#include <string>
#include <vector>

#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/math/math_kernels.h"
#include "unsupported/Eigen/FFT"

namespace troupe {
namespace {

using Complex = std::complex<double>;
using Line = std::vector<Complex>;

constexpr int64_t kCostPerPoint = 50;

// The forward transform of lines of one length.
class LineTransform {
 public:
  explicit LineTransform(int64_t length) : length_(length), scratch_(length) {
    if (!HasLargePrimeFactor(length)) return;
    const size_t padded = std::bit_ceil(static_cast<size_t>(2 * length - 1));
    scratch_.resize(padded);
    filter_.resize(padded);
    for (int64_t i = 0; i < length; ++i) {
      const double turns = static_cast<double>(i * i % (2 * length)) /
                           static_cast<double>(length);
      chirp_.push_back(std::polar(1.0, -std::numbers::pi * turns));
      filter_[i] = filter_[(padded - i) % padded] =
          std::conj(chirp_[i]) / static_cast<double>(padded);
    }
    Forward(filter_);
  }

  void Apply(Line& line) {
    if (chirp_.empty()) return Forward(line);
    // Bluestein's method: a convolution, by transforms of a power-of-two
    // length.
    for (int64_t i = 0; i < length_; ++i) line[i] *= chirp_[i];
    line.resize(filter_.size());
    Forward(line);
    for (size_t i = 0; i < line.size(); ++i)
      line[i] = std::conj(line[i] * filter_[i]);
    Forward(line);
    line.resize(length_);
    for (int64_t i = 0; i < length_; ++i)
      line[i] = std::conj(line[i]) * chirp_[i];
  }

 private:
  // Eigen's time is proportional to the largest prime factor.
  static bool HasLargePrimeFactor(int64_t length) {
    constexpr int kLargestSmallFactor = 31;
    for (int factor = 2; factor <= kLargestSmallFactor; ++factor) {
      while (length % factor == 0) length /= factor;
    }
    return length > 1;
  }

  void Forward(Line& line) {
    if (line.size() == 1) return;
    fft_.fwd(scratch_.data(), line.data(), std::ssize(line));
    line.swap(scratch_);
  }

  const int64_t length_;
  Eigen::FFT<double> fft_;
  Line scratch_;
  Line chirp_;  // Empty if lines are transformed directly.
  Line filter_;
};

class Fourier final : public Kernel {
 public:
  // A `real` transform has a real signal, whose spectrum is stored without the
  // redundant half of its last axis.
  Fourier(KernelSetup& /*setup*/, int axes, bool inverse, bool real)
      : axes_(axes), inverse_(inverse), real_(real) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor& input = context.input(0);
    TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(input, axes_, "input"));
    Shape lengths(input.shape().end() - axes_, input.shape().end());
    if (real_) {
      TROUPE_RETURN_IF_ERROR(
          ExpectShape(context.input(1), {axes_}, "fft_length"));
      TROUPE_ASSIGN_OR_RETURN(lengths,
                              ReadInts(context.input(1), "fft_length"));
    }
    TROUPE_ASSIGN_OR_RETURN(Tensor values,
                            Converted(context, input, DType::kComplex128));
    // The halved axis comes last: only then is a real signal's spectrum
    // symmetric along it alone.
    for (int i = 0; i < axes_; ++i) {
      TROUPE_ASSIGN_OR_RETURN(
          values,
          TransformAxis(context, values, input.rank() - axes_ + i, lengths[i]));
    }
    return SetConvertedOutput(context, 0, values);
  }

 private:
  absl::StatusOr<Tensor> TransformAxis(const KernelContext& context,
                                       const Tensor& input, int axis,
                                       int64_t length) const {
    if (length < 0)
      return InvalidArgument("fft_length must not be negative, but is ",
                             length);
    if (length > kMaxFourierLength)
      return ResourceExhausted("cannot transform ", length,
                               " points; the limit is ", kMaxFourierLength);
    const bool halved = real_ && axis == input.rank() - 1 && length > 0;
    const int64_t spectrum = halved ? length / 2 + 1 : length;
    const int64_t read = inverse_ ? spectrum : length;
    const int64_t written = inverse_ ? length : spectrum;
    if (input.dim(axis) != 0 && input.dim(axis) < read) {
      return InvalidArgument("axis ", axis, " has size ", input.dim(axis),
                             ", but fft_length needs at least ", read);
    }
    Shape shape = input.shape();
    shape[axis] = written;
    TROUPE_ASSIGN_OR_RETURN(Tensor output,
                            context.Allocate(DType::kComplex128, shape));
    if (input.size() == 0 || output.size() == 0) {
      SetZero(output);
      return output;
    }
    const int64_t stride = DimProduct(shape, axis + 1, input.rank());
    context.device().ParallelFor(
        output.size() / written, length * kCostPerPoint,
        [&](int64_t begin, int64_t end) {
          LineTransform transform(length);
          Line line(length);
          for (int64_t index = begin; index < end; ++index) {
            const int64_t start = index / stride * stride;
            const Complex* from = input.data<Complex>() +
                                  start * input.dim(axis) + index % stride;
            Complex* to =
                output.data<Complex>() + start * written + index % stride;
            // The inverse is the forward transform of the conjugate,
            // conjugated.
            for (int64_t i = 0; i < read; ++i)
              line[i] =
                  inverse_ ? std::conj(from[i * stride]) : from[i * stride];
            for (int64_t i = read; i < length; ++i)
              line[i] = std::conj(line[length - i]);
            transform.Apply(line);
            for (int64_t i = 0; i < written; ++i)
              to[i * stride] =
                  inverse_ ? std::conj(line[i]) / static_cast<double>(length)
                           : line[i];
          }
        });
    return output;
  }

  const int axes_;
  const bool inverse_;
  const bool real_;
};

}  // namespace

void TransformLines(const CpuDevice& device, int64_t count, int64_t length,
                    absl::FunctionRef<void(int64_t, Complex*)> fill,
                    absl::FunctionRef<void(int64_t, const Complex*)> use) {
  device.ParallelFor(count, length * kCostPerPoint,
                     [&](int64_t begin, int64_t end) {
                       LineTransform transform(length);
                       Line line(length);
                       for (int64_t index = begin; index < end; ++index) {
                         fill(index, line.data());
                         transform.Apply(line);
                         use(index, line.data());
                       }
                     });
}

void AddFourierKernels(KernelRegistry& kernels) {
  for (const int axes : {1, 2, 3}) {
    for (const bool inverse : {false, true}) {
      for (const bool real : {false, true}) {
        kernels.Add(absl::StrCat(inverse ? "I" : "", real ? "RFFT" : "FFT",
                                 axes > 1 ? absl::StrCat(axes, "D") : ""),
                    KernelOf<Fourier>(axes, inverse, real));
      }
    }
  }
}

}  // namespace troupe
