// The Xla ops that cut, pad and reshape, and those that only pass values on.
#include <algorithm>

#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/xla/arrays.h"
#include "runtime/kernels/xla/xla_kernels.h"

namespace troupe {
namespace xla {
namespace {

// Where a box lies whose start, in an input, is moved until the box fits.
absl::StatusOr<Layout> ClampedBox(const KernelContext& context, int starts,
                                  const Shape& extents) {
  const Tensor& x = context.input(0);
  TROUPE_ASSIGN_OR_RETURN(
      const Shape start,
      ReadItems(context, starts, x.rank(), "the start indices"));
  Layout layout = DenseLayout(x.shape());
  bool fits = std::ssize(extents) == x.rank();
  for (int axis = 0; fits && axis < x.rank(); ++axis) {
    fits = extents[axis] >= 0 && extents[axis] <= x.dim(axis);
    if (!fits || x.size() == 0) continue;
    layout.offset +=
        std::clamp<int64_t>(start[axis], 0, x.dim(axis) - extents[axis]) *
        layout.strides[axis];
  }
  if (fits) return layout;
  return InvalidArgument("a slice of shape ", extents,
                         " does not fit in shape ", x.shape());
}

absl::Status DynamicSlice(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const Shape sizes,
                          ReadIntVector(context.input(2), "size_indices"));
  TROUPE_ASSIGN_OR_RETURN(const Layout box, ClampedBox(context, 1, sizes));
  return SetOutputToBox(context, 0, sizes, sizes, context.input(0), box);
}

absl::Status DynamicUpdateSlice(KernelContext& context) {
  // A copy, since the update may be the very tensor that is updated.
  const Tensor update = context.input(1);
  TROUPE_ASSIGN_OR_RETURN(const Layout box,
                          ClampedBox(context, 2, update.shape()));
  TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                          SetOutputToWritableInput(context, 0));
  return CopyStrided(context.device(), update.shape(), update,
                     DenseLayout(update.shape()), *output, box);
}

// XLA keeps the elements past the new size, but no op may look at them.
absl::Status SetDynamicDimensionSize(KernelContext& context) {
  const Tensor& x = context.input(0);
  TROUPE_ASSIGN_OR_RETURN(const int64_t axis,
                          ReadInt(context.input(1), "dim_index"));
  TROUPE_ASSIGN_OR_RETURN(const int64_t size,
                          ReadInt(context.input(2), "size"));
  if (axis < 0 || axis >= x.rank() || size < 0 || size > x.shape()[axis]) {
    return InvalidArgument("cannot give axis ", axis, " of shape ", x.shape(),
                           " the size ", size);
  }
  Shape shape = x.shape();
  shape[axis] = size;
  return SetOutputToBox(context, 0, shape, shape, x, DenseLayout(x.shape()));
}

absl::Status Pad(KernelContext& context) {
  const Tensor& x = context.input(0);
  Padding padding;
  TROUPE_ASSIGN_OR_RETURN(padding.before,
                          ReadItems(context, 2, x.rank(), "padding_low"));
  TROUPE_ASSIGN_OR_RETURN(padding.after,
                          ReadItems(context, 3, x.rank(), "padding_high"));
  TROUPE_ASSIGN_OR_RETURN(padding.between,
                          ReadItems(context, 4, x.rank(), "padding_interior"));
  TROUPE_ASSIGN_OR_RETURN(context.output(0),
                          Padded(context, x, context.input(1), padding));
  return absl::OkStatus();
}

// Gives the operand of lower rank that of the other, with its axes at
// `broadcast_dims`.
absl::Status BroadcastHelper(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const Shape axes,
                          ReadIntVector(context.input(2), "broadcast_dims"));
  context.SetOutput(0, context.input(0));
  context.SetOutput(1, context.input(1));
  const int lower = context.input(0).rank() < context.input(1).rank() ? 0 : 1;
  Tensor& small = context.output(lower);
  const int rank = context.input(1 - lower).rank();
  if (axes.empty() && (small.rank() == 0 || small.rank() == rank))
    return absl::OkStatus();
  if (std::ssize(axes) != small.rank() || !OtherAxes(axes, rank).ok() ||
      !std::is_sorted(axes.begin(), axes.end())) {
    return InvalidArgument("broadcast_dims ", axes, " does not suit shapes ",
                           context.input(0).shape(), " and ",
                           context.input(1).shape());
  }
  Shape shape(rank, 1);
  for (int axis = 0; axis < small.rank(); ++axis)
    shape[axes[axis]] = small.dim(axis);
  return small.Reshape(shape);
}

KernelFactory OnPlainTypes(KernelFunction function) {
  return [function](KernelSetup& setup) {
    ExpectPlainTypes(setup);
    return KernelOf(function)(setup);
  };
}

}  // namespace
}  // namespace xla

void AddXlaSliceKernels(KernelRegistry& kernels) {
  kernels.Add("XlaBroadcastHelper", xla::BroadcastHelper);
  kernels.Add("XlaDynamicSlice", xla::OnPlainTypes(xla::DynamicSlice));
  kernels.Add("XlaDynamicUpdateSlice",
              xla::OnPlainTypes(xla::DynamicUpdateSlice));
  kernels.Add("XlaPad", xla::OnPlainTypes(xla::Pad));
  kernels.Add("XlaSetDynamicDimensionSize",
              xla::OnPlainTypes(xla::SetDynamicDimensionSize));
}

}  // namespace troupe
