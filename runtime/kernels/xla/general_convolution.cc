#include "runtime/kernels/xla/general_convolution.h"

#include <algorithm>

#include "runtime/kernels/product/matrix_product.h"

namespace troupe::xla {
namespace {

// The items for the spatial axes, of a list that is in the input's order.
Shape Spatial(const Shape& items) {
  return {items.begin() + 1, items.end() - 1};
}

}  // namespace

GeneralConvolution::GeneralConvolution(int rank)
    : input_axes(*OtherAxes({}, rank)),
      output_axes(input_axes),
      filter_axes(input_axes),
      sliding(rank) {}

// An image's patches are copied out, and multiplied by the filter.
absl::StatusOr<Tensor> GeneralConvolution::Of(const KernelContext& context,
                                              const Tensor& input,
                                              const Tensor& filter) const {
  const int rank = static_cast<int>(sliding.sizes.size());
  TROUPE_ASSIGN_OR_RETURN(const Tensor images,
                          Transposed(context, input, input_axes));
  TROUPE_ASSIGN_OR_RETURN(const Tensor weights,
                          Transposed(context, filter, filter_axes));
  const int64_t groups = std::max(feature_groups, batch_groups);
  if (images.rank() != rank || weights.rank() != rank ||
      std::ssize(output_axes) != rank || !OtherAxes(output_axes, rank).ok() ||
      std::min(feature_groups, batch_groups) != 1 ||
      images.dim(0) % batch_groups != 0 ||
      images.dim(rank - 1) % feature_groups != 0 ||
      images.dim(rank - 1) / feature_groups != weights.dim(rank - 2) ||
      weights.dim(rank - 1) % groups != 0) {
    return InvalidArgument("cannot convolve shape ", input.shape(), " with ",
                           filter.shape(), " in ", feature_groups,
                           " groups of features and ", batch_groups,
                           " of the batch, along the axes given");
  }
  const int64_t batch = images.dim(0) / batch_groups;
  const int64_t inputs = weights.dim(rank - 2);
  const int64_t outputs = weights.dim(rank - 1) / groups;
  Sliding window = sliding;
  std::copy_n(weights.shape().begin(), rank - 2, window.sizes.begin() + 1);
  TROUPE_ASSIGN_OR_RETURN(Tensor zero, context.Allocate(input.dtype(), {}));
  SetZero(zero);
  TROUPE_ASSIGN_OR_RETURN(const Slid slid,
                          Slide(context, images, zero, window));

  const Shape places = Spatial(slid.places);
  const Shape ordered = Joined({{batch}, places, {groups * outputs}});
  Shape shape(rank);
  for (int axis = 0; axis < rank; ++axis)
    shape[output_axes[axis]] = ordered[axis];
  TROUPE_ASSIGN_OR_RETURN(Tensor result, Filled(context, zero, shape));
  if (result.size() == 0 || weights.size() == 0) return result;

  const int64_t pixels = NumElements(places);
  const int64_t depth = weights.size() / (groups * outputs);
  const int64_t image_size = slid.padded.size() / images.dim(0);
  TROUPE_ASSIGN_OR_RETURN(const Tensor columns,
                          BoxOf(context, weights, {groups, depth, outputs},
                                {{outputs, groups * outputs, 1}}));
  const Shape patch_extents =
      Joined({{groups}, places, Spatial(window.sizes), {inputs}});
  const Shape patch_strides =
      Joined({{batch_groups > 1 ? batch * image_size : inputs},
              Spatial(slid.place_strides),
              Spatial(slid.tap_strides),
              {1}});
  const Shape steps = ItemsAt(DenseLayout(shape).strides, output_axes);
  const Shape extents = Joined({{groups}, places, {outputs}});
  const Shape strides =
      Joined({{outputs * steps.back()}, Spatial(steps), {steps.back()}});
  TROUPE_ASSIGN_OR_RETURN(
      Tensor sums, context.Allocate(input.dtype(), {groups, pixels, outputs}));
  for (int64_t image = 0; image < batch; ++image) {
    TROUPE_RETURN_IF_ERROR(context.stop().Check());
    TROUPE_ASSIGN_OR_RETURN(Tensor patches,
                            BoxOf(context, slid.padded, patch_extents,
                                  {patch_strides, image * image_size}));
    TROUPE_RETURN_IF_ERROR(patches.Reshape({groups, pixels, depth}));
    const MatrixStacks stacks = {patches, columns};
    TROUPE_RETURN_IF_ERROR(stacks.MultiplyInto(context, sums));
    TROUPE_RETURN_IF_ERROR(CopyStrided(context.device(), extents, sums,
                                       DenseLayout(extents), result,
                                       {strides, image * steps[0]}));
  }
  return result;
}

}  // namespace troupe::xla
