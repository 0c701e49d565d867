#include "runtime/kernels/convolution/patch_convolution.h"

#include <algorithm>
#include <type_traits>

#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/vector/simd.h"

namespace troupe {
namespace {

// Patches are made a chunk at a time, so that they are used while in the cache.
constexpr int64_t kChunkElements = int64_t{48} << 10;
constexpr int64_t kChunkUnit = 48;  // Windows; a whole number of tiles.

// Some consecutive windows and one group of channels.
struct Chunk {
  int64_t first;
  int64_t count;
  int64_t group;
};

template <typename T>
class PatchConvolver {
 public:
  PatchConvolver(const KernelContext& context, const Convolution& convolution,
                 const ConvolutionTensors& tensors, const Epilogue& epilogue)
      : context_(context),
        convolution_(convolution),
        windows_(convolution.windows),
        tensors_(tensors),
        epilogue_(epilogue),
        packed_filter_{convolution.groups == 1 ? tensors.of_filter : nullptr},
        pointwise_(IsPointwise(convolution)),
        patch_size_(windows_.Taps() * convolution.GroupInputs()) {}

  absl::Status Run() {
    int64_t chunk_size = windows_.count();
    Tensor scratch;
    if (pointwise_) {
      patches_ = tensors_.input.data<T>();
    } else {
      chunk_size = std::min(
          chunk_size,
          kChunkUnit *
              std::max<int64_t>(2, kChunkElements / kChunkUnit / patch_size_) *
              context_.device().threads());
      TROUPE_ASSIGN_OR_RETURN(
          scratch, context_.Allocate(kDTypeOf<T>, {chunk_size, patch_size_}));
      patches_ = scratch.data<T>();
      if (convolution_.pass == ConvolutionPass::kInputGradient)
        SetZero(tensors_.input);
    }
    for (int64_t first = 0; first < windows_.count(); first += chunk_size) {
      if (first > 0) TROUPE_RETURN_IF_ERROR(context_.stop().Check());
      for (int64_t group = 0; group < convolution_.groups; ++group) {
        TROUPE_RETURN_IF_ERROR(RunChunk(
            {first, std::min(chunk_size, windows_.count() - first), group}));
      }
    }
    return absl::OkStatus();
  }

 private:
  absl::Status RunChunk(const Chunk& chunk) {
    const int64_t stride = convolution_.output_channels;
    const int64_t outputs = convolution_.GroupOutputs();
    const int64_t first_channel = chunk.group * outputs;
    const int64_t output_offset = chunk.first * stride + first_channel;
    T* filter = tensors_.filter.data<T>() + first_channel;
    T* output = tensors_.output.data<T>() + output_offset;
    const CpuDevice& device = context_.device();

    if (convolution_.pass == ConvolutionPass::kInputGradient) {
      Multiply<T>(device, {chunk.count,
                           patch_size_,
                           outputs,
                           {output, stride, 1},
                           {filter, 1, stride},
                           patches_,
                           patch_size_});
      if (!pointwise_) AddPatchesToInput(chunk);
      return absl::OkStatus();
    }
    if (!pointwise_) GatherPatches(chunk);
    if (convolution_.pass == ConvolutionPass::kFilterGradient) {
      Multiply<T>(device, {patch_size_,
                           outputs,
                           chunk.count,
                           {patches_, 1, patch_size_},
                           {output, stride, 1},
                           filter,
                           stride,
                           chunk.first == 0 ? nullptr : filter});
      return absl::OkStatus();
    }
    Product<T> product{
        chunk.count,         outputs, patch_size_, {patches_, patch_size_, 1},
        {filter, stride, 1}, output,  stride};
    if constexpr (std::is_same_v<T, float>) {
      product.addend = epilogue_.AddendAt(output_offset);
      product.bias = epilogue_.BiasAt(first_channel);
      product.activation = epilogue_.activation;
      product.gate = {tensors_.gate, windows_.OutputPixels()};
      TROUPE_RETURN_IF_ERROR(packed_filter_.AttachTo(context_, product));
    }
    Multiply(device, product);
    return absl::OkStatus();
  }

  // Calls `visit(in_patch, in_image, count)` for each run of elements that is
  // contiguous in both.
  template <typename Visitor>
  void ForEachRun(const Chunk& chunk, const Window& window,
                  const Visitor& visit) const {
    const int64_t inputs = convolution_.GroupInputs();
    const int64_t channels = windows_.channels;
    T* patch = patches_ + (window.index - chunk.first) * patch_size_;
    T* image =
        tensors_.input.data<T>() + window.image_offset + chunk.group * inputs;
    if (inputs == channels && windows_.axes[2].dilation == 1) {
      const int64_t run = window.taps[2].count * inputs;
      window.ForEachRow([&](int64_t tap, int64_t pixel) {
        visit(patch + tap * inputs, image + pixel * channels, run);
      });
    } else {
      window.ForEachTap([&](int64_t tap, int64_t pixel) {
        visit(patch + tap * inputs, image + pixel * channels, inputs);
      });
    }
  }

  void GatherPatches(const Chunk& chunk) const {
    const auto gather = [&](const Window& window) {
      if (window.TapsInside() < windows_.Taps()) {
        std::fill_n(patches_ + (window.index - chunk.first) * patch_size_,
                    patch_size_, T{});
      }
      ForEachRun(chunk, window,
                 [](T* in_patch, const T* in_image, int64_t count) {
                   simd::CopyShort(in_image, count, in_patch);
                 });
    };
    context_.device().ParallelFor(
        chunk.count, 20 + patch_size_ / 2, [&](int64_t begin, int64_t end) {
          windows_.ForEach(chunk.first + begin, chunk.first + end, gather);
        });
  }

  void AddPatchesToInput(const Chunk& chunk) const {
    windows_.ForEach(
        chunk.first, chunk.first + chunk.count, [&](const Window& window) {
          ForEachRun(chunk, window,
                     [](const T* in_patch, T* in_image, int64_t count) {
                       for (int64_t i = 0; i < count; ++i)
                         in_image[i] += in_patch[i];
                     });
        });
  }

  const KernelContext& context_;
  const Convolution& convolution_;
  const Windows& windows_;
  const ConvolutionTensors& tensors_;
  const Epilogue& epilogue_;
  const PackedOperand packed_filter_;
  const bool pointwise_;
  const int64_t patch_size_;
  T* patches_ = nullptr;
};

}  // namespace

bool IsPointwise(const Convolution& convolution) {
  return convolution.groups == 1 &&
         std::ranges::all_of(convolution.windows.axes,
                             [](const WindowAxis& axis) {
                               return axis.size == 1 && axis.stride == 1 &&
                                      axis.output == axis.input;
                             });
}

absl::Status ConvolveByPatches(const KernelContext& context,
                               const Convolution& convolution,
                               const ConvolutionTensors& tensors,
                               const Epilogue& epilogue) {
  return Dispatch(FloatTypes(), tensors.input.dtype(), [&]<typename T>() {
    return PatchConvolver<T>(context, convolution, tensors, epilogue).Run();
  });
}

}  // namespace troupe
