// Batch normalisation and local response normalisation.
#include <algorithm>
#include <cmath>

#include "runtime/kernels/array/layout.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/common/widen.h"
#include "runtime/kernels/nn/nn_kernels.h"

namespace troupe {
namespace {

void RequireFloat(KernelSetup& setup) {
  for (DType dtype : setup.input_types) {
    if (dtype != DType::kFloat) setup.Fail(UnsupportedType(dtype));
  }
}

int64_t PixelsOf(const Tensor& image) {
  return image.size() == 0 ? 0 : image.size() / image.shape().back();
}

// Calls `visit(offset of the pixel's first channel)` for each pixel.
template <typename Visitor>
void ForEachPixel(const KernelContext& context, const Tensor& image,
                  int64_t cycles_per_element, const Visitor& visit) {
  const int64_t channels = image.shape().back();
  context.device().ParallelFor(PixelsOf(image), channels * cycles_per_element,
                               [&](int64_t begin, int64_t end) {
                                 for (int64_t pixel = begin; pixel < end;
                                      ++pixel)
                                   visit(pixel * channels);
                               });
}

// For each channel, the sum over all pixels of u (the first row of the result)
// and of u * (x - centre) (the second). u is `weights`, or x - centre if null.
absl::StatusOr<Tensor> ChannelSums(const KernelContext& context,
                                   const Tensor& x, const float* centre,
                                   const float* weights) {
  const int64_t channels = x.shape().back();
  const int64_t pixels = PixelsOf(x);
  // The parts do not depend on the number of threads, so neither do the sums.
  const int64_t parts = std::clamp<int64_t>(pixels / 256, 1, 64);
  TROUPE_ASSIGN_OR_RETURN(
      Tensor sums, context.Allocate(DType::kDouble, {parts, 2, channels}));
  SetZero(sums);
  context.device().ParallelFor(
      parts, x.size() / parts, [&](int64_t begin, int64_t end) {
        for (int64_t part = begin; part < end; ++part) {
          double* first = sums.data<double>() + part * 2 * channels;
          double* second = first + channels;
          for (int64_t pixel = pixels * part / parts;
               pixel < pixels * (part + 1) / parts; ++pixel) {
            const float* values = x.data<float>() + pixel * channels;
            const float* source =
                weights == nullptr ? values : weights + pixel * channels;
            const float centring = weights == nullptr ? 1 : 0;
            for (int64_t c = 0; c < channels; ++c) {
              const double u = source[c] - centring * centre[c];
              first[c] += u;
              second[c] += u * (values[c] - centre[c]);
            }
          }
        }
      });
  double* total = sums.data<double>();
  for (int64_t part = 1; part < parts; ++part) {
    for (int64_t i = 0; i < 2 * channels; ++i)
      total[i] += total[part * 2 * channels + i];
  }
  return sums;
}

class BatchNormBase : public Kernel {
 protected:
  explicit BatchNormBase(KernelSetup& setup)
      : order_(setup),
        epsilon_(setup.attrs.Float("epsilon")),
        is_training_(setup.attrs.Bool("is_training")) {
    RequireFloat(setup);
  }

  absl::StatusOr<Tensor> ReadImage(KernelContext& context, int input) const {
    const Tensor image = context.TakeInput(input);
    if (image.rank() != 4 && image.rank() != 5)
      return InvalidArgument("the input must have rank 4 or 5, but has shape ",
                             image.shape());
    return order_.ToChannelsLast(context, image);
  }

  // Output 0 in the shape of `image`, and in its memory if that is free.
  static absl::StatusOr<Tensor*> AllocateOver(KernelContext& context,
                                              const Tensor& image) {
    if (!image.IsSoleOwner()) return context.AllocateOutput(0, image.shape());
    context.SetOutput(0, image);
    return &context.output(0);
  }

  // Checks that inputs [first, end) have a value for each channel.
  static absl::Status ExpectChannelInputs(const KernelContext& context,
                                          int first, int end,
                                          int64_t channels) {
    for (int input = first; input < end; ++input) {
      TROUPE_RETURN_IF_ERROR(
          ExpectShape(context.input(input), {channels},
                      "each of scale, offset, mean and variance"));
    }
    return absl::OkStatus();
  }

  const ChannelOrder order_;
  const float epsilon_;
  const bool is_training_;
};

class BatchNormKernel final : public BatchNormBase {
 public:
  explicit BatchNormKernel(KernelSetup& setup)
      : BatchNormBase(setup),
        averaging_factor_(setup.attrs.Float("exponential_avg_factor")) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const Tensor x, ReadImage(context, 0));
    const int64_t channels = x.shape().back();
    const bool reads_statistics = !is_training_ || averaging_factor_ != 1;
    TROUPE_RETURN_IF_ERROR(
        ExpectChannelInputs(context, 1, reads_statistics ? 5 : 3, channels));
    if (is_training_) {
      TROUPE_RETURN_IF_ERROR(MeasureStatistics(context, x));
    } else {
      for (int output = 1; output < 5; ++output)
        context.SetOutput(output, context.input(output % 2 == 1 ? 3 : 4));
    }
    if (context.num_outputs() > 5)
      TROUPE_RETURN_IF_ERROR(context.SetScalarOutput(5, 0.0F));

    TROUPE_ASSIGN_OR_RETURN(Tensor gains,
                            context.Allocate(DType::kFloat, {channels}));
    float* gain = gains.data<float>();
    const float* scale = context.input(1).data<float>();
    const float* offset = context.input(2).data<float>();
    const float* mean = context.output(3).data<float>();
    const float* variance = context.output(4).data<float>();
    for (int64_t c = 0; c < channels; ++c)
      gain[c] = scale[c] / std::sqrt(variance[c] + epsilon_);
    TROUPE_ASSIGN_OR_RETURN(Tensor * y, AllocateOver(context, x));
    ForEachPixel(context, x, 1, [&](int64_t first) {
      const float* in = x.data<float>() + first;
      float* out = y->data<float>() + first;
#pragma omp simd
      for (int64_t c = 0; c < channels; ++c)
        out[c] = (in[c] - mean[c]) * gain[c] + offset[c];
    });
    return order_.Restore(context, *y);
  }

 private:
  // Outputs 1 and 2 are the running mean and unbiased variance; 3 and 4 are
  // this batch's mean and plain variance. An empty batch gives NaN.
  absl::Status MeasureStatistics(KernelContext& context,
                                 const Tensor& x) const {
    const int64_t channels = x.shape().back();
    const auto pixels = static_cast<double>(PixelsOf(x));
    for (int output = 1; output < 5; ++output)
      TROUPE_RETURN_IF_ERROR(
          context.AllocateOutput(output, {channels}).status());
    // Measuring from the first pixel keeps one pass precise.
    const float* centre = x.data<float>();
    TROUPE_ASSIGN_OR_RETURN(const Tensor sums,
                            ChannelSums(context, x, centre, nullptr));
    for (int64_t c = 0; c < channels; ++c) {
      const double shift = sums.data<double>()[c] / pixels;
      const double mean = pixels == 0 ? shift : centre[c] + shift;
      const double variance = std::max(
          sums.data<double>()[channels + c] / pixels - shift * shift, 0.0);
      const auto averaged = [&](int input, double value) {
        if (averaging_factor_ == 1) return value;
        return (1 - averaging_factor_) * context.input(input).data<float>()[c] +
               averaging_factor_ * value;
      };
      const double results[] = {
          averaged(3, mean),
          averaged(4, variance * pixels / std::max(pixels - 1, 1.0)), mean,
          variance};
      for (int i = 0; i < 4; ++i)
        context.output(i + 1).data<float>()[c] = static_cast<float>(results[i]);
    }
    return absl::OkStatus();
  }

  const float averaging_factor_;
};

class BatchNormGradKernel final : public BatchNormBase {
 public:
  explicit BatchNormGradKernel(KernelSetup& setup) : BatchNormBase(setup) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_RETURN_IF_ERROR(
        ExpectShape(context.input(0), context.input(1).shape(), "y_backprop"));
    TROUPE_ASSIGN_OR_RETURN(const Tensor x, ReadImage(context, 1));
    TROUPE_ASSIGN_OR_RETURN(const Tensor dy, ReadImage(context, 0));
    const int64_t channels = x.shape().back();
    TROUPE_RETURN_IF_ERROR(ExpectChannelInputs(context, 2, 5, channels));
    for (int output = 1; output < 5; ++output)
      TROUPE_RETURN_IF_ERROR(
          context.AllocateOutput(output, {output < 3 ? channels : 0}).status());
    const float* mean = context.input(3).data<float>();
    TROUPE_ASSIGN_OR_RETURN(const Tensor sums,
                            ChannelSums(context, x, mean, dy.data<float>()));

    // dx = gain * (dy - drift - (x - mean) * slope), where the last two terms
    // come from the statistics' dependence on x.
    TROUPE_ASSIGN_OR_RETURN(Tensor factors,
                            context.Allocate(DType::kFloat, {3, channels}));
    float* gain = factors.data<float>();
    float* drift = gain + channels;
    float* slope = drift + channels;
    const double share =
        is_training_ ? 1 / static_cast<double>(PixelsOf(x)) : 0;
    for (int64_t c = 0; c < channels; ++c) {
      const double inverse =
          x.size() == 0
              ? 0
              : 1 / std::sqrt(double{context.input(4).data<float>()[c]} +
                              epsilon_);
      const double offset_gradient = sums.data<double>()[c];
      const double scale_gradient = sums.data<double>()[channels + c] * inverse;
      context.output(1).data<float>()[c] = static_cast<float>(scale_gradient);
      context.output(2).data<float>()[c] = static_cast<float>(offset_gradient);
      gain[c] = static_cast<float>(context.input(2).data<float>()[c] * inverse);
      drift[c] = static_cast<float>(offset_gradient * share);
      slope[c] = static_cast<float>(scale_gradient * inverse * share);
    }
    TROUPE_ASSIGN_OR_RETURN(Tensor * dx, AllocateOver(context, dy));
    ForEachPixel(context, x, 1, [&](int64_t first) {
      const float* values = x.data<float>() + first;
      const float* in = dy.data<float>() + first;
      float* out = dx->data<float>() + first;
#pragma omp simd
      for (int64_t c = 0; c < channels; ++c)
        out[c] =
            gain[c] * (in[c] - drift[c] - (values[c] - mean[c]) * slope[c]);
    });
    return order_.Restore(context, *dx);
  }
};

// LRN and LRNGrad.
class LocalResponseKernel final : public Kernel {
 public:
  explicit LocalResponseKernel(KernelSetup& setup)
      : radius_(setup.attrs.Int("depth_radius")),
        bias_(setup.attrs.Float("bias")),
        alpha_(setup.attrs.Float("alpha")),
        beta_(setup.attrs.Float("beta")) {
    RequireFloat(setup);
    if (radius_ < 0 || radius_ > INT32_MAX)
      setup.Fail(InvalidArgument("depth_radius ", radius_, " is out of range"));
  }

  absl::Status Compute(KernelContext& context) override {
    const bool is_gradient = context.num_inputs() > 1;
    const Tensor& image = context.input(is_gradient ? 1 : 0);
    TROUPE_RETURN_IF_ERROR(ExpectRank(image, 4, "the image"));
    for (int input = 0; input < context.num_inputs(); ++input) {
      TROUPE_RETURN_IF_ERROR(
          ExpectShape(context.input(input), image.shape(), "each input"));
    }
    TROUPE_ASSIGN_OR_RETURN(Tensor * result,
                            context.AllocateOutput(0, image.shape()));
    if (image.size() == 0) return absl::OkStatus();
    if (is_gradient) SetZero(*result);
    const int64_t channels = image.dim(3);
    ForEachPixel(context, image, 40, [&](int64_t first) {
      const float* x = image.data<float>() + first;
      float* out = result->data<float>() + first;
      for (int64_t c = 0; c < channels; ++c) {
        const int64_t begin = std::max<int64_t>(0, c - radius_);
        const int64_t end = std::min(channels, c + radius_ + 1);
        float squares = 0;
        for (int64_t k = begin; k < end; ++k) squares += x[k] * x[k];
        const float norm = bias_ + alpha_ * squares;
        const float gain = std::pow(norm, -beta_);
        if (!is_gradient) {
          out[c] = x[c] * gain;
          continue;
        }
        const float dy = context.input(0).data<float>()[first + c];
        const float slope = -2 * alpha_ * beta_ *
                            context.input(2).data<float>()[first + c] / norm;
        for (int64_t k = begin; k < end; ++k) out[k] += dy * slope * x[k];
        out[c] += dy * gain;
      }
    });
    return absl::OkStatus();
  }

 private:
  const int64_t radius_;
  const float bias_;
  const float alpha_;
  const float beta_;
};

}  // namespace

void AddNormalizationKernels(KernelRegistry& kernels) {
  for (const char* version : {"", "V2", "V3"}) {
    kernels.Add(absl::StrCat("FusedBatchNorm", version),
                Widened(KernelOf<BatchNormKernel>()));
    kernels.Add(absl::StrCat("FusedBatchNormGrad", version),
                Widened(KernelOf<BatchNormGradKernel>()));
  }
  kernels.Add("LRN", Widened(KernelOf<LocalResponseKernel>()));
  kernels.Add("LRNGrad", Widened(KernelOf<LocalResponseKernel>()));
}

}  // namespace troupe
