#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/common/inner_kernel.h"
#include "runtime/kernels/common/widen.h"
#include "runtime/kernels/convolution/window.h"
#include "runtime/kernels/nn/nn_kernels.h"

namespace troupe {
namespace {

// Of 64-bit integers only the maxima's places are found, by a plainer loop.
using MaxTypes = TypeList<float, double, int32_t>;
using PlaceTypes = TypeList<float, double, int32_t, int64_t, uint64_t>;

// What a pooling op works on, with channels last.
struct Pooling {
  KernelContext& context;
  const Windows& windows;
  const Tensor& input;     // Without a value for AvgPoolGrad.
  const Tensor& gradient;  // Without a value for a forward op.
  Tensor& result;
};

// Some consecutive channels of one pixel, as vectors of at most 32 bytes.
template <typename T, int kCount,
          int kLanes = std::min<int>(kCount, 32 / sizeof(T))>
struct Run {
  // GCC drops the attribute from a dependent `using`.
  typedef T Vector  // NOLINT(modernize-use-using)
      __attribute__((vector_size(kLanes * sizeof(T))));

  static Vector Load(const T* from) {
    Vector lanes;
    std::memcpy(&lanes, from, sizeof(lanes));
    return lanes;
  }
  static void Store(Vector lanes, T* to) {
    std::memcpy(to, &lanes, sizeof(lanes));
  }

  Vector& At(int channel) { return vectors[channel / kLanes]; }

  // Calls `visit(vector, its first channel)`.
  template <typename Visitor>
  void ForEach(const Visitor& visit) {
#pragma GCC unroll 8
    for (int i = 0; i < kCount / kLanes; ++i) visit(vectors[i], i * kLanes);
  }

  Vector vectors[kCount / kLanes];
};

// Calls `visit<kCount>(first channel)` for runs of channels whose lengths are
// constants, so that a run stays in vector registers from tap to tap.
template <typename Visitor>
[[gnu::always_inline]] inline void ForEachChannelRun(int64_t channels,
                                                     const Visitor& visit) {
  int64_t first = 0;
  for (; first + 32 <= channels; first += 32)
    visit.template operator()<32>(first);
  for (; first + 8 <= channels; first += 8) visit.template operator()<8>(first);
  for (; first < channels; ++first) visit.template operator()<1>(first);
}

template <typename T, typename Combine>
[[gnu::flatten]] T* ReduceWindow(const Pooling& pooling, const Window& window,
                                 T initial, Combine combine) {
  const int64_t channels = pooling.windows.channels;
  const T* image = pooling.input.data<T>() + window.image_offset;
  T* out = pooling.result.data<T>() + window.index * channels;
  ForEachChannelRun(channels, [&]<int kCount>(int64_t first) {
    Run<T, kCount> run;
    run.ForEach(
        [&](auto& lanes, int) { lanes = initial + decltype(+lanes){}; });
    window.ForEachTap([&](int64_t, int64_t pixel) {
      const T* in = image + pixel * channels + first;
      run.ForEach([&](auto& lanes, int c) {
        lanes = combine(lanes, run.Load(in + c));
      });
    });
    run.ForEach([&](auto& lanes, int c) { run.Store(lanes, out + first + c); });
  });
  return out;
}

constexpr int64_t kChannelBlock = 64;

// For `count` channels, the first pixel of the window that has the maximum.
template <typename T>
[[gnu::noinline]] void FindMaxima(const Window& window, const T* image,
                                  int64_t channels, int64_t count,
                                  int32_t* __restrict pixels) {
  T maxima[kChannelBlock];
  bool started = false;
  window.ForEachTap([&](int64_t, int64_t pixel) {
    const T* in = image + pixel * channels;
    const auto here = static_cast<int32_t>(pixel);
    if (!std::exchange(started, true)) {
      std::copy_n(in, count, maxima);
      std::fill_n(pixels, count, here);
      return;
    }
    for (int64_t c = 0; c < count; ++c) {
      const T value = in[c];
      const T maximum = maxima[c];
      pixels[c] += (here - pixels[c]) & -static_cast<int32_t>(value > maximum);
      maxima[c] = std::max(maximum, value);
    }
  });
}

// For each pooled element, the first input element that has its maximum.
absl::StatusOr<Tensor> PlacesOfMaxima(const Pooling& pooling) {
  const Windows& windows = pooling.windows;
  const int64_t channels = windows.channels;
  TROUPE_ASSIGN_OR_RETURN(
      Tensor places,
      pooling.context.Allocate(DType::kInt64, windows.OutputShape(channels)));
  return Dispatch(PlaceTypes(), pooling.input.dtype(), [&]<typename T>() {
    windows.ForEachInParallel(
        pooling.context.device(), [&](const Window& window) {
          int32_t pixels[kChannelBlock];
          for (int64_t first = 0; first < channels; first += kChannelBlock) {
            const int64_t count = std::min(kChannelBlock, channels - first);
            const int64_t origin = window.image_offset + first;
            int64_t* out =
                places.data<int64_t>() + window.index * channels + first;
            FindMaxima(window, pooling.input.data<T>() + origin, channels,
                       count, pixels);
            for (int64_t c = 0; c < count; ++c)
              out[c] = origin + pixels[c] * channels + c;
          }
        });
    return absl::StatusOr<Tensor>(places);
  });
}

// result[i] = from[places[i]], for elements of four or eight bytes.
void TakeFromPlaces(const Tensor& from, const Tensor& places, Tensor& result) {
  const auto take = [&]<typename T>() {
    for (int64_t i = 0; i < places.size(); ++i)
      result.data<T>()[i] = from.data<T>()[places.data<int64_t>()[i]];
  };
  ElementSize(from.dtype()) == 4 ? take.operator()<uint32_t>()
                                 : take.operator()<uint64_t>();
}

// Makes the result the sum of the gradient's elements at each place. Integers
// wrap around.
absl::Status AddAtPlaces(const Pooling& pooling, const Tensor& places) {
  SetZero(pooling.result);
  DType dtype = pooling.result.dtype();
  if (IsInteger(dtype))
    dtype = ElementSize(dtype) == 4 ? DType::kUint32 : DType::kUint64;
  return Dispatch(TypeList<float, double, uint32_t, uint64_t>(), dtype,
                  [&]<typename T>() {
                    for (int64_t i = 0; i < places.size(); ++i)
                      pooling.result.data<T>()[places.data<int64_t>()[i]] +=
                          pooling.gradient.data<T>()[i];
                    return absl::OkStatus();
                  });
}

absl::Status MaxPool(const Pooling& pooling) {
  if (pooling.input.dtype() == DType::kInt64 ||
      pooling.input.dtype() == DType::kUint64) {
    TROUPE_ASSIGN_OR_RETURN(const Tensor places, PlacesOfMaxima(pooling));
    TakeFromPlaces(pooling.input, places, pooling.result);
    return absl::OkStatus();
  }
  return Dispatch(MaxTypes(), pooling.input.dtype(), [&]<typename T>() {
    pooling.windows.ForEachInParallel(
        pooling.context.device(), [&](const Window& window) {
          ReduceWindow(pooling, window, std::numeric_limits<T>::lowest(),
                       [](auto a, auto b) { return b > a ? b : a; });
        });
    return absl::OkStatus();
  });
}

absl::Status AvgPool(const Pooling& pooling) {
  return Dispatch(FloatTypes(), pooling.input.dtype(), [&]<typename T>() {
    const int64_t channels = pooling.windows.channels;
    pooling.windows.ForEachInParallel(
        pooling.context.device(), [&](const Window& window) {
          T* sums = ReduceWindow(pooling, window, T{},
                                 [](auto a, auto b) { return a + b; });
          const T count = static_cast<T>(window.TapsInside());
          for (int64_t c = 0; c < channels; ++c) sums[c] /= count;
        });
    return absl::OkStatus();
  });
}

// Adds `share(1 / taps, pooled element, input element)` to each tapped element.
template <typename T, typename Share>
absl::Status SpreadGradient(const Pooling& pooling, Share share) {
  const int64_t channels = pooling.windows.channels;
  SetZero(pooling.result);
  pooling.windows.ForEachByImage(
      pooling.context.device(), [&](const Window& window) {
        const T weight = 1 / static_cast<T>(window.TapsInside());
        T* result = pooling.result.data<T>();
        const int64_t pooled = window.index * channels;
        window.ForEachTap([&](int64_t, int64_t pixel) {
          const int64_t source = window.image_offset + pixel * channels;
          for (int64_t c = 0; c < channels; ++c)
            result[source + c] += share(weight, pooled + c, source + c);
        });
      });
  return absl::OkStatus();
}

absl::Status AvgPoolGrad(const Pooling& pooling) {
  return Dispatch(FloatTypes(), pooling.result.dtype(), [&]<typename T>() {
    const T* gradient = pooling.gradient.data<T>();
    return SpreadGradient<T>(pooling, [=](T weight, int64_t pooled, int64_t) {
      return weight * gradient[pooled];
    });
  });
}

// As in TensorFlow, every element close to the maximum gets the whole gradient.
absl::Status MaxPool3DGrad(const Pooling& pooling) {
  TROUPE_ASSIGN_OR_RETURN(Tensor maxima,
                          pooling.context.Allocate(pooling.input.dtype(),
                                                   pooling.gradient.shape()));
  TROUPE_RETURN_IF_ERROR(MaxPool({pooling.context, pooling.windows,
                                  pooling.input, pooling.gradient, maxima}));
  return Dispatch(FloatTypes(), pooling.result.dtype(), [&]<typename T>() {
    return SpreadGradient<T>(pooling, [&](T, int64_t pooled, int64_t source) {
      const bool is_maximum =
          std::abs(pooling.input.data<T>()[source] - maxima.data<T>()[pooled]) <
          static_cast<T>(1e-5);
      return is_maximum ? pooling.gradient.data<T>()[pooled] : T{};
    });
  });
}

// Whether each input is in exactly one window.
bool TileExactly(const Windows& windows) {
  return std::ranges::all_of(windows.axes, [](const WindowAxis& axis) {
    return axis.size == axis.stride && axis.dilation == 1 &&
           axis.pad_before == 0 && axis.output * axis.size >= axis.input;
  });
}

// Gives a window's gradient to the first of its inputs that has the maximum.
// Unless it adds to the result, that may be the input's own memory.
template <typename T, bool kAdds>
[[gnu::flatten]] void RouteGradient(const Pooling& pooling,
                                    const Window& window) {
  const int64_t channels = pooling.windows.channels;
  const T* image = pooling.input.data<T>() + window.image_offset;
  const T* gradient = pooling.gradient.data<T>() + window.index * channels;
  T* result = pooling.result.data<T>() + window.image_offset;
  ForEachChannelRun(channels, [&]<int kCount>(int64_t first) {
    Run<T, kCount> maxima{};
    bool started = false;
    window.ForEachTap([&](int64_t, int64_t pixel) {
      const T* in = image + pixel * channels + first;
      maxima.ForEach([&](auto& maximum, int c) {
        const auto value = maxima.Load(in + c);
        maximum = started ? (value > maximum ? value : maximum) : value;
      });
      started = true;
    });
    Run<T, kCount> unplaced;
    unplaced.ForEach([&](auto& lanes, int c) {
      lanes = unplaced.Load(gradient + first + c);
    });
    window.ForEachTap([&](int64_t, int64_t pixel) {
      const int64_t offset = pixel * channels + first;
      unplaced.ForEach([&](auto& lanes, int c) {
        // A NaN is the maximum only if it comes first.
        const auto value = unplaced.Load(image + offset + c);
        const auto takes =
            (value == maxima.At(c)) | (maxima.At(c) != maxima.At(c));
        const decltype(+lanes) zero{};
        auto share = takes ? lanes : zero;
        if (kAdds) share += unplaced.Load(result + offset + c);
        unplaced.Store(share, result + offset + c);
        lanes = takes ? zero : lanes;
      });
    });
  });
}

absl::Status MaxPoolGrad(const Pooling& pooling) {
  const Windows& windows = pooling.windows;
  if (IsInteger(pooling.input.dtype())) {
    TROUPE_ASSIGN_OR_RETURN(const Tensor places, PlacesOfMaxima(pooling));
    return AddAtPlaces(pooling, places);
  }
  if (windows.count() == 0) SetZero(pooling.result);
  return Dispatch(FloatTypes(), pooling.input.dtype(), [&]<typename T>() {
    const CpuDevice& device = pooling.context.device();
    if (TileExactly(windows)) {
      windows.ForEachInParallel(device, [&](const Window& window) {
        RouteGradient<T, /*kAdds=*/false>(pooling, window);
      });
      return absl::OkStatus();
    }
    const int64_t image_size = windows.InputPixels() * windows.channels;
    const int64_t pixels = windows.OutputPixels();
    windows.ForEachByImage(device, [&](const Window& window) {
      // An image at a time, so that its zeros are still in the cache.
      if (window.index % pixels == 0)
        std::fill_n(pooling.result.data<T>() + window.image_offset, image_size,
                    T{});
      RouteGradient<T, /*kAdds=*/true>(pooling, window);
    });
    return absl::OkStatus();
  });
}

absl::Status MaxPoolGradGrad(const Pooling& pooling) {
  TROUPE_ASSIGN_OR_RETURN(const Tensor places, PlacesOfMaxima(pooling));
  TakeFromPlaces(pooling.gradient, places, pooling.result);
  return absl::OkStatus();
}

template <bool kIndexCoversBatch>
absl::Status MaxPoolWithArgmax(const Pooling& pooling) {
  const int64_t image_size =
      pooling.windows.InputPixels() * pooling.windows.channels;
  TROUPE_ASSIGN_OR_RETURN(Tensor places, PlacesOfMaxima(pooling));
  TakeFromPlaces(pooling.input, places, pooling.result);
  for (int64_t i = 0; !kIndexCoversBatch && i < places.size(); ++i)
    places.data<int64_t>()[i] %= image_size;
  return SetConvertedOutput(pooling.context, 1, places);
}

// The places in the whole batch that input 2 stands for.
absl::StatusOr<Tensor> ReadArgmax(const Pooling& pooling,
                                  bool index_covers_batch) {
  const Windows& windows = pooling.windows;
  const Tensor& argmax = pooling.context.input(2);
  TROUPE_RETURN_IF_ERROR(
      ExpectShape(argmax, windows.OutputShape(windows.channels), "argmax"));
  TROUPE_ASSIGN_OR_RETURN(
      Tensor places, pooling.context.Allocate(DType::kInt64, argmax.shape()));
  TROUPE_RETURN_IF_ERROR(ConvertElements(argmax, places));
  const int64_t image_size = windows.InputPixels() * windows.channels;
  for (int64_t i = 0; i < places.size(); ++i) {
    const int64_t origin =
        i / (windows.OutputPixels() * windows.channels) * image_size;
    const int64_t first = index_covers_batch ? origin : 0;
    int64_t& place = places.data<int64_t>()[i];
    if (place < first || place >= first + image_size)
      return InvalidArgument("argmax ", place, " is outside its image");
    place += origin - first;
  }
  return places;
}

template <bool kIndexCoversBatch>
absl::Status MaxPoolGradWithArgmax(const Pooling& pooling) {
  TROUPE_ASSIGN_OR_RETURN(const Tensor places,
                          ReadArgmax(pooling, kIndexCoversBatch));
  return AddAtPlaces(pooling, places);
}

template <bool kIndexCoversBatch>
absl::Status MaxPoolGradGradWithArgmax(const Pooling& pooling) {
  if (!IsFloating(pooling.result.dtype()) && !IsInteger(pooling.result.dtype()))
    return UnsupportedType(pooling.result.dtype());
  TROUPE_ASSIGN_OR_RETURN(const Tensor places,
                          ReadArgmax(pooling, kIndexCoversBatch));
  TakeFromPlaces(pooling.gradient, places, pooling.result);
  return absl::OkStatus();
}

// How an op's inputs and result relate to its windows.
struct PoolingOp {
  absl::Status (*compute)(const Pooling&);
  int gradient_input = -1;
  bool result_is_pooled = true;  // If so, any gradient has the input's shape.
};

class PoolingKernel final : public Kernel {
 public:
  PoolingKernel(KernelSetup& setup, PoolingOp op)
      : op_(op),
        rule_(setup, setup.op.find("3D") == std::string::npos ? 2 : 3),
        sizes_are_inputs_(setup.op.ends_with("V2")) {
    if (!sizes_are_inputs_) setup.Fail(SetSizes(setup.attrs.Ints("ksize")));
    if (op_.compute != AvgPoolGrad &&
        setup.input_types[0] != setup.output_types[0])
      setup.Fail(Unimplemented("T and TInput must be the same type"));
  }

  absl::Status Compute(KernelContext& context) override {
    if (sizes_are_inputs_) TROUPE_RETURN_IF_ERROR(ReadSizesAndStrides(context));
    const ChannelOrder& order = rule_.order();
    const bool has_input = op_.compute != AvgPoolGrad;
    Shape input_shape = context.input(0).shape();
    if (!has_input) {
      TROUPE_ASSIGN_OR_RETURN(
          input_shape, ReadIntVector(context.input(0), "orig_input_shape"));
    }
    TROUPE_ASSIGN_OR_RETURN(const Windows windows, WindowsOver(input_shape));
    input_shape = order.ToChannelsLast(input_shape);
    const Shape pooled_shape = windows.OutputShape(windows.channels);

    const bool overwrites = op_.compute == MaxPoolGrad &&
                            !order.channels_first() && TileExactly(windows);
    TROUPE_ASSIGN_OR_RETURN(
        Tensor * result,
        overwrites ? context.AllocateOutputOver(0, 0)
                   : context.AllocateOutput(
                         0, op_.result_is_pooled ? pooled_shape : input_shape));
    Tensor input;
    if (has_input) {
      TROUPE_ASSIGN_OR_RETURN(input,
                              order.ToChannelsLast(context, context.input(0)));
    }
    Tensor gradient;
    if (op_.gradient_input >= 0) {
      TROUPE_ASSIGN_OR_RETURN(
          gradient, ReadGradient(context, op_.result_is_pooled ? input_shape
                                                               : pooled_shape));
    }
    TROUPE_RETURN_IF_ERROR(
        op_.compute({context, windows, input, gradient, *result}));
    return order.Restore(context, *result);
  }

 private:
  absl::Status SetSizes(absl::Span<const int64_t> sizes) {
    TROUPE_ASSIGN_OR_RETURN(sizes_, rule_.SpatialItems(sizes, "ksize"));
    return absl::OkStatus();
  }

  absl::Status ReadSizesAndStrides(const KernelContext& context) {
    TROUPE_ASSIGN_OR_RETURN(
        const Shape sizes,
        ReadInts(context.input(context.num_inputs() - 2), "ksize"));
    TROUPE_ASSIGN_OR_RETURN(
        const Shape strides,
        ReadInts(context.input(context.num_inputs() - 1), "strides"));
    absl::Status status = SetSizes(sizes);
    if (status.ok()) status = rule_.SetStrides(strides);
    // These are inputs, so no attribute or type is at fault.
    return status.ok() ? status : InvalidArgument(status.message());
  }

  // Each of these windows has a tap inside the image.
  absl::StatusOr<Windows> WindowsOver(const Shape& shape) const {
    TROUPE_ASSIGN_OR_RETURN(const Windows windows, rule_.Over(shape, sizes_));
    for (const WindowAxis& axis : windows.axes) {
      if (axis.output > 0 && (axis.TapsAt(0).count == 0 ||
                              axis.TapsAt(axis.output - 1).count == 0)) {
        return InvalidArgument(
            "a window of ", sizes_,
            " lies wholly in the padding of an input of shape ", shape);
      }
    }
    return windows;
  }

  absl::StatusOr<Tensor> ReadGradient(const KernelContext& context,
                                      const Shape& shape) const {
    const Tensor& given = context.input(op_.gradient_input);
    TROUPE_RETURN_IF_ERROR(ExpectRank(given, rule_.rank(), "grad"));
    TROUPE_ASSIGN_OR_RETURN(Tensor gradient,
                            rule_.order().ToChannelsLast(context, given));
    TROUPE_RETURN_IF_ERROR(
        ExpectShape(gradient, shape, "grad, with channels last,"));
    return gradient;
  }

  const PoolingOp op_;
  WindowRule rule_;
  const bool sizes_are_inputs_;
  Shape sizes_;
};

// MaxPool and MaxPoolV2, which may also take the maxima of groups of
// neighbouring channels, as a maxout layer does.
class MaxPoolKernel final : public Kernel {
 public:
  explicit MaxPoolKernel(KernelSetup& setup)
      : may_group_(setup.attrs.String("data_format") == "NHWC" &&
                   setup.attrs.String("padding") != "EXPLICIT"),
        group_(
            GroupOf(setup.attrs.Ints("ksize"), setup.attrs.Ints("strides"))) {
    if (group_ == 0)
      in_space_ = std::make_unique<PoolingKernel>(setup, PoolingOp{MaxPool});
    if (group_ > 0 || setup.op == "MaxPoolV2")
      reduce_ = std::make_unique<InnerKernel>(
          setup, "Max", Attributes(),
          std::vector{setup.input_types[0], DType::kInt32}, setup.output_types);
  }

  absl::Status Compute(KernelContext& context) override {
    int64_t group = group_;
    if (context.num_inputs() > 1) {
      TROUPE_ASSIGN_OR_RETURN(const Shape sizes,
                              ReadInts(context.input(1), "ksize"));
      TROUPE_ASSIGN_OR_RETURN(const Shape strides,
                              ReadInts(context.input(2), "strides"));
      group = GroupOf(sizes, strides);
    }
    if (group == 0) return in_space_->Compute(context);
    TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(0), 4, "input"));
    Shape shape = context.input(0).shape();
    if (shape[3] % group != 0)
      return Unimplemented("cannot pool ", shape[3], " channels in groups of ",
                           group);
    shape[3] /= group;
    shape.push_back(group);
    TROUPE_ASSIGN_OR_RETURN(const Tensor groups,
                            context.input(0).Reshaped(shape));
    TROUPE_ASSIGN_OR_RETURN(
        const std::vector<Tensor> maxima,
        reduce_->Run(context, {groups, Tensor::Scalar<int32_t>(4)}));
    context.SetOutput(0, maxima[0]);
    return absl::OkStatus();
  }

 private:
  // How many channels a window has, or 0 unless it lies along them alone.
  int64_t GroupOf(absl::Span<const int64_t> sizes,
                  absl::Span<const int64_t> strides) const {
    const bool groups = may_group_ && sizes.size() == 4 && sizes[3] > 1 &&
                        sizes == strides && std::ranges::count(sizes, 1) == 3;
    return groups ? sizes[3] : 0;
  }

  const bool may_group_;
  const int64_t group_;
  std::unique_ptr<PoolingKernel> in_space_;
  std::unique_ptr<InnerKernel> reduce_;
};

}  // namespace

void AddPoolingKernels(KernelRegistry& kernels) {
  const auto add = [&](std::initializer_list<const char*> names, PoolingOp op) {
    for (const char* name : names)
      kernels.Add(
          name, Widened(KernelOf<PoolingKernel>(op), Widening::kFloatsAndInts));
  };
  add({"AvgPool", "AvgPool3D"}, {AvgPool});
  add({"AvgPoolGrad", "AvgPool3DGrad"}, {AvgPoolGrad, 1, false});
  for (const char* op : {"MaxPool", "MaxPoolV2"})
    kernels.Add(op,
                Widened(KernelOf<MaxPoolKernel>(), Widening::kFloatsAndInts));
  add({"MaxPool3D"}, {MaxPool});
  add({"MaxPoolGrad", "MaxPoolGradV2"}, {MaxPoolGrad, 2, false});
  add({"MaxPool3DGrad"}, {MaxPool3DGrad, 2, false});
  add({"MaxPoolGradGrad", "MaxPoolGradGradV2", "MaxPool3DGradGrad"},
      {MaxPoolGradGrad, 2});

  const auto add_with_argmax = [&](const char* name, PoolingOp in_image,
                                   PoolingOp in_batch) {
    kernels.Add(name, Widened(
                          [=](KernelSetup& setup) {
                            return KernelOf<PoolingKernel>(
                                setup.attrs.Bool("include_batch_in_index")
                                    ? in_batch
                                    : in_image)(setup);
                          },
                          Widening::kFloatsAndInts));
  };
  add_with_argmax("MaxPoolWithArgmax", {MaxPoolWithArgmax<false>},
                  {MaxPoolWithArgmax<true>});
  add_with_argmax("MaxPoolGradWithArgmax",
                  {MaxPoolGradWithArgmax<false>, 1, false},
                  {MaxPoolGradWithArgmax<true>, 1, false});
  add_with_argmax("MaxPoolGradGradWithArgmax",
                  {MaxPoolGradGradWithArgmax<false>, 1},
                  {MaxPoolGradGradWithArgmax<true>, 1});
}

}  // namespace troupe
