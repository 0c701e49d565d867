// Ops on each window of an image: copying it out, and grey-scale dilation.
#include <cstring>
#include <limits>

#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/common/widen.h"
#include "runtime/kernels/convolution/window.h"
#include "runtime/kernels/image/image_kernels.h"
#include "runtime/kernels/math/arithmetic.h"

namespace troupe {
namespace {

class ExtractPatchesKernel final : public Kernel {
 public:
  ExtractPatchesKernel(KernelSetup& setup, int spatial_rank)
      : rule_(setup, spatial_rank) {
    const absl::StatusOr<Shape> sizes =
        rule_.SpatialItems(setup.attrs.Ints("ksizes"), "ksizes");
    setup.Fail(sizes.status());
    if (sizes.ok()) sizes_ = *sizes;
    if (!IsPlain(setup.input_types[0]))
      setup.Fail(UnsupportedType(setup.input_types[0]));
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& images = context.input(0);
    TROUPE_ASSIGN_OR_RETURN(const Windows windows,
                            rule_.Over(images.shape(), sizes_));
    const int64_t taps = windows.Taps();
    TROUPE_ASSIGN_OR_RETURN(
        Tensor * patches,
        context.AllocateOutput(
            0, windows.OutputShape(NumElements({taps, windows.channels}))));
    SetZero(*patches);
    const size_t element = ElementSize(images.dtype());
    const size_t pixel_bytes = windows.channels * element;
    windows.ForEachInParallel(context.device(), [&](const Window& window) {
      window.ForEachTap([&](int64_t tap, int64_t pixel) {
        std::memcpy(
            patches->raw() + (window.index * taps + tap) * pixel_bytes,
            images.raw() + window.image_offset * element + pixel * pixel_bytes,
            pixel_bytes);
      });
    });
    return absl::OkStatus();
  }

 private:
  const WindowRule rule_;
  Shape sizes_;
};

// Narrow integers are not widened, since their sums wrap before they compare.
using DilationTypes = TypeList<float, double, int8_t, int16_t, int32_t, int64_t,
                               uint8_t, uint16_t, uint32_t, uint64_t>;

// The largest sum of an input and a filter element, and which they are.
template <typename T>
struct Peak {
  T value = std::numeric_limits<T>::lowest();
  int64_t input_element = -1;
  int64_t filter_element = -1;
};

template <typename T>
Peak<T> FindPeak(const Window& window, const Tensor& input,
                 const Tensor& filter, int64_t channel) {
  const int64_t channels = input.dim(3);
  Peak<T> peak;
  window.ForEachTap([&](int64_t tap, int64_t pixel) {
    const int64_t in_input = window.image_offset + pixel * channels + channel;
    const int64_t in_filter = tap * channels + channel;
    const T value =
        Plus()(input.data<T>()[in_input], filter.data<T>()[in_filter]);
    // If no sum is above the type's least, TensorFlow takes these.
    if (peak.input_element < 0) peak = {peak.value, in_input, channel};
    if (value > peak.value) peak = {value, in_input, in_filter};
  });
  return peak;
}

class DilationKernel final : public Kernel {
 public:
  explicit DilationKernel(KernelSetup& setup)
      : rule_(setup, 2), of_filter_(setup.op.ends_with("Filter")) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor& input = context.input(0);
    const Tensor& filter = context.input(1);
    TROUPE_RETURN_IF_ERROR(ExpectRank(filter, 3, "filter"));
    TROUPE_ASSIGN_OR_RETURN(
        const Windows windows,
        rule_.Over(input.shape(), {filter.dim(0), filter.dim(1)}));
    const int64_t channels = windows.channels;
    TROUPE_RETURN_IF_ERROR(ExpectShape(
        filter, {filter.dim(0), filter.dim(1), channels}, "filter"));
    const bool is_gradient = context.num_inputs() > 2;
    Shape shape = windows.OutputShape(channels);
    if (is_gradient) {
      TROUPE_RETURN_IF_ERROR(
          ExpectShape(context.input(2), shape, "out_backprop"));
      shape = (of_filter_ ? filter : input).shape();
    }
    TROUPE_ASSIGN_OR_RETURN(Tensor * result, context.AllocateOutput(0, shape));
    if (is_gradient) SetZero(*result);
    return Dispatch(DilationTypes(), input.dtype(), [&]<typename T>() {
      T* out = result->data<T>();
      const auto visit = [&](const Window& window) {
        for (int64_t c = 0; c < channels; ++c) {
          const Peak<T> peak = FindPeak<T>(window, input, filter, c);
          const int64_t element = window.index * channels + c;
          if (!is_gradient) {
            out[element] = peak.value;
          } else if (peak.input_element >= 0) {
            T& sum = out[of_filter_ ? peak.filter_element : peak.input_element];
            sum = Plus()(sum, context.input(2).data<T>()[element]);
          }
        }
      };
      if (!is_gradient) {
        windows.ForEachInParallel(context.device(), visit);
      } else if (channels > 0) {
        windows.ForEach(0, windows.count(), visit);
      }
      return absl::OkStatus();
    });
  }

 private:
  const WindowRule rule_;
  const bool of_filter_;
};

}  // namespace

void AddPatchKernels(KernelRegistry& kernels) {
  kernels.Add("ExtractImagePatches", KernelOf<ExtractPatchesKernel>(2));
  kernels.Add("ExtractVolumePatches", KernelOf<ExtractPatchesKernel>(3));
  for (const char* op :
       {"Dilation2D", "Dilation2DBackpropInput", "Dilation2DBackpropFilter"}) {
    kernels.Add(op, Widened(KernelOf<DilationKernel>()));
  }
}

}  // namespace troupe
