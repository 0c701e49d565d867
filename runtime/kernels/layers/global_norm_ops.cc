// The first batch normalization, which graphs such as the Inception of 2015
// still hold. The statistics are inputs, and channels are last.
#include <cmath>

#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/common/widen.h"
#include "runtime/kernels/layers/layer_kernels.h"

namespace troupe {
namespace {

class GlobalNormKernel final : public Kernel {
 public:
  GlobalNormKernel(KernelSetup& setup, bool is_gradient)
      : is_gradient_(is_gradient),
        scales_(setup.attrs.Bool("scale_after_normalization")),
        epsilon_(setup.attrs.Float("variance_epsilon")) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor& x = context.input(0);
    TROUPE_RETURN_IF_ERROR(ExpectRank(x, 4, "t"));
    const Shape per_channel = {x.dim(3)};
    for (int i = 1; i < (is_gradient_ ? 4 : 5); ++i) {
      TROUPE_RETURN_IF_ERROR(ExpectShape(context.input(i), per_channel,
                                         "each of m, v, beta and gamma"));
    }
    if (is_gradient_)
      TROUPE_RETURN_IF_ERROR(
          ExpectShape(context.input(4), x.shape(), "backprop"));
    for (int i = 0; i < context.num_outputs(); ++i) {
      TROUPE_RETURN_IF_ERROR(
          context.AllocateOutput(i, i == 0 ? x.shape() : per_channel).status());
    }
    TROUPE_ASSIGN_OR_RETURN(Tensor factors,
                            context.Allocate(x.dtype(), per_channel));
    return Dispatch(FloatTypes(), x.dtype(), [&]<typename T>() {
      const T* variance = context.input(2).data<T>();
      const T* gamma = context.input(is_gradient_ ? 3 : 4).data<T>();
      T* factor = factors.data<T>();
      for (int64_t c = 0; c < factors.size(); ++c)
        factor[c] =
            (scales_ ? gamma[c] : 1) / std::sqrt(variance[c] + epsilon_);
      is_gradient_ ? Backward(context, factor) : Forward(context, factor);
      return absl::OkStatus();
    });
  }

 private:
  template <typename T>
  static void Forward(KernelContext& context, const T* factor) {
    const int64_t size = context.input(0).size();
    const int64_t channels = context.input(0).dim(3);
    const T* x = context.input(0).data<T>();
    const T* mean = context.input(1).data<T>();
    const T* beta = context.input(3).data<T>();
    T* out = context.output(0).data<T>();
    for (int64_t pixel = 0; pixel < size; pixel += channels) {
      for (int64_t c = 0; c < channels; ++c)
        out[pixel + c] = (x[pixel + c] - mean[c]) * factor[c] + beta[c];
    }
  }

  template <typename T>
  void Backward(KernelContext& context, const T* factor) const {
    const int64_t size = context.input(0).size();
    const int64_t channels = context.input(0).dim(3);
    const T* x = context.input(0).data<T>();
    const T* gradient = context.input(4).data<T>();
    const auto out = [&](int index) { return context.output(index).data<T>(); };
    T* x_gradient = out(0);
    for (int64_t c = 0; c < channels; ++c) {
      const T mean = context.input(1).data<T>()[c];
      const double variance = context.input(2).data<T>()[c] + epsilon_;
      double sum = 0;
      double moment = 0;
      for (int64_t i = c; i < size; i += channels) {
        x_gradient[i] = gradient[i] * factor[c];
        sum += gradient[i];
        moment += gradient[i] * (x[i] - mean);
      }
      out(1)[c] = static_cast<T>(-sum * factor[c]);
      out(2)[c] = static_cast<T>(-moment * factor[c] / (2 * variance));
      out(3)[c] = static_cast<T>(sum);
      out(4)[c] = static_cast<T>(scales_ ? moment / std::sqrt(variance) : 0);
    }
  }

  const bool is_gradient_;
  const bool scales_;
  const float epsilon_;
};

}  // namespace

void AddGlobalNormKernels(KernelRegistry& kernels) {
  kernels.Add("BatchNormWithGlobalNormalization",
              Widened(KernelOf<GlobalNormKernel>(false)));
  kernels.Add("BatchNormWithGlobalNormalizationGrad",
              Widened(KernelOf<GlobalNormKernel>(true)));
}

}  // namespace troupe
