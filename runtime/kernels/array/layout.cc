#include "runtime/kernels/array/layout.h"

#include <algorithm>

namespace troupe {
namespace {

Shape WithLastAxisSecond(Shape items) {
  std::rotate(items.begin() + 1, items.end() - 1, items.end());
  return items;
}

}  // namespace

absl::StatusOr<Tensor> Restrided(const KernelContext& context,
                                 const Tensor& tensor, const Shape& shape,
                                 const Shape& strides) {
  if (NumElements(shape) <= 0) return context.Allocate(tensor.dtype(), shape);
  const Layout dense = DenseLayout(shape);
  bool is_dense = true;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    is_dense &= shape[axis] == 1 || strides[axis] == dense.strides[axis];
  }
  if (is_dense) return tensor.Reshaped(shape);
  TROUPE_ASSIGN_OR_RETURN(Tensor result,
                          context.Allocate(tensor.dtype(), shape));
  TROUPE_RETURN_IF_ERROR(
      CopyStrided(context.device(), shape, tensor, {strides}, result, dense));
  return result;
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
                   ToChannelsLast(DenseLayout(image.shape()).strides));
}

absl::Status ChannelOrder::Restore(const KernelContext& context,
                                   Tensor& image) const {
  if (!channels_first_) return absl::OkStatus();
  TROUPE_ASSIGN_OR_RETURN(
      image, Restrided(context, image, WithLastAxisSecond(image.shape()),
                       WithLastAxisSecond(DenseLayout(image.shape()).strides)));
  return absl::OkStatus();
}

}  // namespace troupe
