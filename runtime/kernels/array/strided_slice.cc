#include "runtime/kernels/array/strided_slice.h"

#include <algorithm>
#include <bit>

#include "runtime/kernels/array/array_kernels.h"
#include "runtime/kernels/common/arguments.h"

namespace troupe {
namespace {

constexpr int kMaxSliceItems = 32;  // The bits in a mask.

// Takes the axes of a shape one by one, each with its item of the slice.
class SliceBuilder {
 public:
  SliceBuilder(const Shape& shape, ResolvedSlice& slice)
      : shape_(shape), slice_(slice) {
    slice_.layout = DenseLayout(shape);
  }

  int axes_left() const {
    return static_cast<int>(shape_.size() - slice_.extents.size());
  }

  void TakeWholeAxes(int count) {
    for (int i = 0; i < count; ++i) {
      slice_.shape.push_back(dim());
      Take(0, dim(), 1);
    }
  }

  absl::Status TakeIndex(int64_t index, int64_t stride) {
    if (stride < 0) return InvalidArgument("an index needs a positive stride");
    if (index < -dim() || index >= dim()) {
      return InvalidArgument("slice index ", index, " of dimension ",
                             slice_.extents.size(), " is out of bounds for ",
                             shape_);
    }
    Take(index < 0 ? index + dim() : index, 1, 1);
    return absl::OkStatus();
  }

  // A bound that is masked runs to the end of the axis.
  void TakeRange(int64_t begin, bool begin_masked, int64_t end, bool end_masked,
                 int64_t stride) {
    const bool forward = stride > 0;
    const int64_t low = forward ? 0 : -1;
    const int64_t high = low + dim();
    const auto clamp = [&](int64_t bound) {
      return std::clamp(bound < 0 ? bound + dim() : bound, low, high);
    };
    begin = begin_masked ? (forward ? low : high) : clamp(begin);
    end = end_masked ? (forward ? high : low) : clamp(end);
    const bool is_empty = forward ? end <= begin : end >= begin;
    const int64_t extent =
        is_empty ? 0 : (end - begin + (forward ? -1 : 1)) / stride + 1;
    slice_.shape.push_back(extent);
    Take(is_empty ? 0 : begin, extent, extent > 1 ? stride : 1);
  }

 private:
  int64_t dim() const { return shape_[slice_.extents.size()]; }

  void Take(int64_t begin, int64_t extent, int64_t stride) {
    int64_t& step = slice_.layout.strides[slice_.extents.size()];
    slice_.layout.offset += begin * step;
    step *= stride;
    slice_.extents.push_back(extent);
    slice_.begin.push_back(begin);
    slice_.steps.push_back(stride);
  }

  const Shape& shape_;
  ResolvedSlice& slice_;
};

// The layout of a dense or broadcast tensor of the slice's shape, restated for
// the slice's extents. The two differ only by axes of one element.
Layout OverExtents(const ResolvedSlice& slice, const Layout& over_shape) {
  Layout layout{Shape(slice.extents.size(), 0)};
  size_t shape_axis = 0;
  for (size_t axis = 0; axis < slice.extents.size(); ++axis) {
    if (slice.extents[axis] == 1) continue;
    while (slice.shape[shape_axis] == 1) ++shape_axis;
    layout.strides[axis] = over_shape.strides[shape_axis++];
  }
  return layout;
}

absl::Status StridedSlice(KernelContext& context, const SliceMasks& masks) {
  const Tensor& input = context.input(0);
  TROUPE_ASSIGN_OR_RETURN(const ResolvedSlice& slice,
                          ResolveStridedSlice(context, masks, input.shape()));
  return SetOutputToBox(context, 0, slice.shape, slice.extents, input,
                        slice.layout);
}

absl::Status StridedSliceGrad(KernelContext& context, const SliceMasks& masks) {
  TROUPE_ASSIGN_OR_RETURN(const Shape shape,
                          ReadIntVector(context.input(0), "shape"));
  TROUPE_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutput(0, shape));
  TROUPE_ASSIGN_OR_RETURN(const ResolvedSlice& slice,
                          ResolveStridedSlice(context, masks, shape));
  TROUPE_RETURN_IF_ERROR(ExpectShape(context.input(4), slice.shape, "dy"));
  SetZero(*output);
  return CopyStrided(context.device(), slice.extents, context.input(4),
                     DenseLayout(slice.extents), *output, slice.layout);
}

absl::Status StridedSliceUpdate(KernelContext& context,
                                const SliceMasks& masks) {
  TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                          SetOutputToWritableInput(context, 0));
  return AssignStridedSlice(context, masks, *output);
}

class MaskedKernel : public Kernel {
 public:
  using Function = absl::Status (*)(KernelContext&, const SliceMasks&);

  MaskedKernel(KernelSetup& setup, Function function)
      : masks_(setup.attrs), function_(function) {}

  absl::Status Compute(KernelContext& context) override {
    return function_(context, masks_);
  }

 private:
  const SliceMasks masks_;
  const Function function_;
};

absl::Status Slice(KernelContext& context) {
  const Tensor& input = context.input(0);
  TROUPE_RETURN_IF_ERROR(
      ExpectShape(context.input(1), {input.rank()}, "begin"));
  TROUPE_RETURN_IF_ERROR(ExpectShape(context.input(2), {input.rank()}, "size"));
  TROUPE_ASSIGN_OR_RETURN(const Shape begin,
                          ReadInts(context.input(1), "begin"));
  TROUPE_ASSIGN_OR_RETURN(Shape size, ReadInts(context.input(2), "size"));
  Layout layout = DenseLayout(input.shape());
  for (int axis = 0; axis < input.rank(); ++axis) {
    const int64_t dim = input.dim(axis);
    if (begin[axis] < 0 || begin[axis] > dim || size[axis] < -1 ||
        size[axis] > dim - begin[axis]) {
      return InvalidArgument("a slice of size ", size[axis], " from ",
                             begin[axis], " does not fit axis ", axis,
                             " of shape ", input.shape());
    }
    if (size[axis] == -1) size[axis] = dim - begin[axis];
    if (size[axis] > 0) layout.offset += begin[axis] * layout.strides[axis];
  }
  return SetOutputToBox(context, 0, size, size, input, layout);
}

}  // namespace

SliceMasks::SliceMasks(const Attributes& attrs)
    : begin(attrs.Int("begin_mask")),
      end(attrs.Int("end_mask")),
      ellipsis(attrs.Int("ellipsis_mask")),
      new_axis(attrs.Int("new_axis_mask")),
      shrink_axis(attrs.Int("shrink_axis_mask")) {}

absl::StatusOr<ResolvedSlice> ResolveStridedSlice(const Tensor& begin,
                                                  const Tensor& end,
                                                  const Tensor& strides,
                                                  const SliceMasks& masks,
                                                  const Shape& shape) {
  const int64_t count = begin.size();
  for (const Tensor* input : {&begin, &end, &strides}) {
    const Tensor& bounds = *input;
    if (bounds.rank() != 1 || bounds.size() != count ||
        count > kMaxSliceItems ||
        (bounds.dtype() != DType::kInt32 && bounds.dtype() != DType::kInt64 &&
         bounds.dtype() != DType::kInt16)) {
      return InvalidArgument(
          "begin, end and strides must be integer vectors of one length, at "
          "most 32, but one has shape ",
          bounds.shape(), " and dtype ", bounds.dtype());
    }
  }
  if (std::popcount(masks.ellipsis) > 1) {
    return InvalidArgument("a slice may have only one ellipsis");
  }
  const auto read = [](const Tensor& bounds, int item) -> int64_t {
    if (bounds.dtype() == DType::kInt32) return bounds.data<int32_t>()[item];
    if (bounds.dtype() == DType::kInt64) return bounds.data<int64_t>()[item];
    return bounds.data<int16_t>()[item];
  };
  const auto items = static_cast<uint32_t>((uint64_t{1} << count) - 1);
  const int axes_named =
      std::popcount(items & ~masks.ellipsis & ~masks.new_axis);
  const int axes_unnamed = static_cast<int>(shape.size()) - axes_named;
  if (axes_unnamed < 0) {
    return InvalidArgument("a slice of ", axes_named,
                           " axes is out of range for shape ", shape);
  }

  ResolvedSlice slice;
  SliceBuilder builder(shape, slice);
  for (int item = 0; item < count; ++item) {
    const auto has = [&](uint32_t mask) { return (mask >> item & 1) != 0; };
    const int64_t stride = read(strides, item);
    if (has(masks.ellipsis)) {
      builder.TakeWholeAxes(axes_unnamed);
    } else if (has(masks.new_axis)) {
      slice.shape.push_back(1);
    } else if (stride == 0) {
      return InvalidArgument("strides[", item, "] must not be zero");
    } else if (has(masks.shrink_axis)) {
      TROUPE_RETURN_IF_ERROR(builder.TakeIndex(read(begin, item), stride));
    } else {
      builder.TakeRange(read(begin, item), has(masks.begin), read(end, item),
                        has(masks.end), stride);
    }
  }
  builder.TakeWholeAxes(builder.axes_left());
  return slice;
}

absl::Status AssignStridedSlice(const KernelContext& context,
                                const SliceMasks& masks, Tensor& target) {
  TROUPE_ASSIGN_OR_RETURN(const ResolvedSlice& slice,
                          ResolveStridedSlice(context, masks, target.shape()));
  Tensor value = context.input(4);
  if (value.IsAliased()) {  // It may be a part of the target.
    TROUPE_ASSIGN_OR_RETURN(value, context.device().allocator().Copy(value));
  }
  absl::Span<const int64_t> value_shape = value.shape();
  while (value_shape.size() > slice.shape.size() && value_shape[0] == 1) {
    value_shape.remove_prefix(1);
  }
  TROUPE_ASSIGN_OR_RETURN(const Layout layout,
                          BroadcastLayout(value_shape, slice.shape));
  return CopyStrided(context.device(), slice.extents, value,
                     OverExtents(slice, layout), target, slice.layout);
}

void AddSliceKernels(KernelRegistry& kernels) {
  kernels.Add("Slice", Slice);
  kernels.Add("StridedSlice", KernelOf<MaskedKernel>(StridedSlice));
  kernels.Add("StridedSliceGrad", KernelOf<MaskedKernel>(StridedSliceGrad));
  kernels.Add("TensorStridedSliceUpdate",
              KernelOf<MaskedKernel>(StridedSliceUpdate));
}

}  // namespace troupe
