#include "runtime/kernels/nn/layout.h"

#include <algorithm>

#include "runtime/kernels/common/dispatch.h"

namespace troupe {
namespace {

// Fills `to` and returns its end.
template <typename T>
T* Gather(const T* from, const int64_t* shape, const int64_t* strides,
          size_t rank, T* to) {
  const int64_t count = *shape;
  const int64_t stride = *strides;
  if (rank > 1) {
    for (int64_t i = 0; i < count; ++i) {
      to = Gather(from + i * stride, shape + 1, strides + 1, rank - 1, to);
    }
    return to;
  }
  if (stride == 1) return std::copy_n(from, count, to);
  for (int64_t i = 0; i < count; ++i) to[i] = from[i * stride];
  return to + count;
}

Shape WithLastAxisSecond(Shape items) {
  std::rotate(items.begin() + 1, items.end() - 1, items.end());
  return items;
}

}  // namespace

Shape DenseStrides(absl::Span<const int64_t> shape) {
  Shape strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

absl::StatusOr<Tensor> Restrided(const KernelContext& context,
                                 const Tensor& tensor, const Shape& shape,
                                 const Shape& strides) {
  if (NumElements(shape) <= 0) return context.Allocate(tensor.dtype(), shape);
  Shape run_sizes;
  Shape run_strides;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (!run_sizes.empty() &&
        run_strides.back() == strides[axis] * shape[axis]) {
      run_sizes.back() *= shape[axis];
      run_strides.back() = strides[axis];
    } else {
      run_sizes.push_back(shape[axis]);
      run_strides.push_back(strides[axis]);
    }
  }
  if (run_sizes.empty() || (run_sizes.size() == 1 && run_strides[0] == 1)) {
    return tensor.Reshaped(shape);
  }
  TROUPE_ASSIGN_OR_RETURN(Tensor result,
                          context.Allocate(tensor.dtype(), shape));
  TROUPE_RETURN_IF_ERROR(DispatchBySize(tensor.dtype(), [&]<typename T>() {
    if constexpr (std::is_trivially_copyable_v<T>) {
      Gather(tensor.data<T>(), run_sizes.data(), run_strides.data(),
             run_sizes.size(), result.data<T>());
      return absl::OkStatus();
    }
    return UnsupportedType(tensor.dtype());
  }));
  return result;
}

absl::StatusOr<Shape> CommonShape(absl::Span<const int64_t> a,
                                  absl::Span<const int64_t> b) {
  Shape common(std::max(a.size(), b.size()));
  for (size_t back = 1; back <= common.size(); ++back) {
    const int64_t of_a = back <= a.size() ? a[a.size() - back] : 1;
    const int64_t of_b = back <= b.size() ? b[b.size() - back] : 1;
    if (of_a != of_b && of_a != 1 && of_b != 1) {
      return InvalidArgument("shapes ", a, " and ", b, " do not broadcast");
    }
    common[common.size() - back] = of_a == 1 ? of_b : of_a;
  }
  return common;
}

Shape RepeatingStrides(absl::Span<const int64_t> shape, size_t rank) {
  Shape strides(rank);
  int64_t stride = 1;
  for (size_t back = 1; back <= shape.size(); ++back) {
    const int64_t size = shape[shape.size() - back];
    strides[rank - back] = size == 1 ? 0 : stride;
    stride *= size;
  }
  return strides;
}

absl::StatusOr<Tensor> Repeated(const KernelContext& context,
                                const Tensor& tensor, const Shape& shape) {
  if (tensor.shape() == shape) return tensor;
  return Restrided(context, tensor, shape,
                   RepeatingStrides(tensor.shape(), shape.size()));
}

ChannelOrder::ChannelOrder(KernelSetup& setup) {
  if (setup.attrs.Find("data_format") == nullptr) return;
  const std::string format = setup.attrs.String("data_format");
  channels_first_ =
      format == "NCHW" || format == "NCDHW" || format == "CHANNELS_FIRST";
  if (!channels_first_ && format != "NHWC" && format != "NDHWC" &&
      format != "CHANNELS_LAST") {
    setup.Fail(Unimplemented("data_format '", format, "' is not supported"));
  }
}

Shape ChannelOrder::ToChannelsLast(absl::Span<const int64_t> items) const {
  Shape result(items.begin(), items.end());
  if (channels_first_)
    std::rotate(result.begin() + 1, result.begin() + 2, result.end());
  return result;
}

absl::StatusOr<Tensor> ChannelOrder::ToChannelsLast(
    const KernelContext& context, const Tensor& image) const {
  if (!channels_first_) return image;
  return Restrided(context, image, ToChannelsLast(image.shape()),
                   ToChannelsLast(DenseStrides(image.shape())));
}

absl::Status ChannelOrder::Restore(const KernelContext& context,
                                   Tensor& image) const {
  if (!channels_first_) return absl::OkStatus();
  TROUPE_ASSIGN_OR_RETURN(
      image, Restrided(context, image, WithLastAxisSecond(image.shape()),
                       WithLastAxisSecond(DenseStrides(image.shape()))));
  return absl::OkStatus();
}

}  // namespace troupe
