// Ops that join tensors along an axis, or cut one apart.
#include <algorithm>

#include "runtime/device/string_memory.h"
#include "runtime/kernels/array/array_kernels.h"
#include "runtime/kernels/array/rows.h"
#include "runtime/kernels/array/strided_copy.h"
#include "runtime/kernels/common/arguments.h"

namespace troupe {
namespace {

absl::StatusOr<int> ReadAxis(const Tensor& axis, int rank) {
  TROUPE_ASSIGN_OR_RETURN(const int64_t value, ReadInt(axis, "axis"));
  return NormalizeAxis(value, rank);
}

// Grows `total` by a shape that may differ from it only along `axis`.
absl::Status Extend(const Shape& shape, int axis, Shape& total) {
  bool agrees = shape.size() == total.size();
  for (int i = 0; agrees && i < std::ssize(shape); ++i) {
    agrees = i == axis || shape[i] == total[i];
  }
  if (!agrees) {
    return InvalidArgument("cannot join shape ", shape, " to ", total,
                           " along axis ", axis);
  }
  total[axis] = SizeSum({total[axis], shape[axis]});
  return absl::OkStatus();
}

// Sets output 0 to inputs [begin, end), side by side after the axes that come
// before `axis`.
absl::Status Join(KernelContext& context, int begin, int end,
                  const Shape& shape, int axis) {
  constexpr int64_t kSmallSize = 4096;
  TROUPE_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutput(0, shape));
  if (output->size() == 0) return absl::OkStatus();
  const int64_t rows = DimProduct(shape, 0, axis);
  int64_t offset = 0;
  for (int i = begin; i < end; ++i) {
    const Tensor& part = context.input(i);
    const int64_t width = part.size() / rows;
    if (rows == 1 && width <= kSmallSize) {
      TROUPE_RETURN_IF_ERROR(CopyRange(part, 0, *output, offset, width));
    } else {
      TROUPE_RETURN_IF_ERROR(CopyStrided(context.device(), {rows, width}, part,
                                         {{width, 1}}, *output,
                                         {{output->size() / rows, 1}, offset}));
    }
    offset += width;
  }
  return absl::OkStatus();
}

absl::Status Concatenate(KernelContext& context, int begin, int end, int axis) {
  Shape shape = context.input(begin).shape();
  for (int i = begin + 1; i < end; ++i) {
    TROUPE_RETURN_IF_ERROR(Extend(context.input(i).shape(), axis, shape));
  }
  return Join(context, begin, end, shape, axis);
}

absl::Status Concat(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const int axis,
                          ReadAxis(context.input(0), context.input(1).rank()));
  return Concatenate(context, 1, context.num_inputs(), axis);
}

absl::Status ConcatV2(KernelContext& context) {
  const int count = context.num_inputs() - 1;
  TROUPE_ASSIGN_OR_RETURN(
      const int axis, ReadAxis(context.input(count), context.input(0).rank()));
  return Concatenate(context, 0, count, axis);
}

absl::Status ParallelConcat(KernelContext& context) {
  TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(context.input(0), 1, "values"));
  return Concatenate(context, 0, context.num_inputs(), 0);
}

absl::Status ConcatOffset(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(Shape total,
                          ReadIntVector(context.input(1), "shape"));
  TROUPE_ASSIGN_OR_RETURN(
      const int axis,
      ReadAxis(context.input(0), static_cast<int>(total.size())));
  total[axis] = 0;
  Shape offset(total.size(), 0);
  for (int i = 0; i < context.num_outputs(); ++i) {
    offset[axis] = total[axis];
    TROUPE_RETURN_IF_ERROR(SetIntVectorOutput(context, i, offset));
    TROUPE_ASSIGN_OR_RETURN(const Shape shape,
                            ReadIntVector(context.input(i + 1), "shape"));
    TROUPE_RETURN_IF_ERROR(Extend(shape, axis, total));
  }
  return absl::OkStatus();
}

class PackKernel : public Kernel {
 public:
  explicit PackKernel(KernelSetup& setup) : axis_(setup.attrs.Int("axis")) {}

  absl::Status Compute(KernelContext& context) override {
    Shape shape = context.input(0).shape();
    TROUPE_ASSIGN_OR_RETURN(const int axis,
                            NormalizeAxis(axis_, context.input(0).rank() + 1));
    for (int i = 1; i < context.num_inputs(); ++i) {
      TROUPE_RETURN_IF_ERROR(
          ExpectShape(context.input(i), shape, "each value"));
    }
    shape.insert(shape.begin() + axis, context.num_inputs());
    if (context.num_inputs() == 1) {
      return context.ForwardInput(0, 0).Reshape(shape);
    }
    return Join(context, 0, context.num_inputs(), shape, axis);
  }

 private:
  const int64_t axis_;
};

// Sets the outputs to consecutive parts of `value`, whose sizes along `axis`
// add up to its own.
absl::Status Cut(KernelContext& context, const Tensor& value, int axis,
                 const Shape& sizes, bool drop_axis) {
  Layout layout = DenseLayout(value.shape());
  Shape extents = value.shape();
  Shape dropped = extents;
  dropped.erase(dropped.begin() + axis);
  for (int i = 0; i < context.num_outputs(); ++i) {
    extents[axis] = sizes[i];
    TROUPE_RETURN_IF_ERROR(SetOutputToBox(
        context, i, drop_axis ? dropped : extents, extents, value, layout));
    layout.offset += sizes[i] * layout.strides[axis];
  }
  return absl::OkStatus();
}

class UnpackKernel : public Kernel {
 public:
  explicit UnpackKernel(KernelSetup& setup) : axis_(setup.attrs.Int("axis")) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor& value = context.input(0);
    TROUPE_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(axis_, value.rank()));
    if (value.dim(axis) != context.num_outputs()) {
      return InvalidArgument("cannot unpack axis ", axis, " of shape ",
                             value.shape(), " into ", context.num_outputs(),
                             " tensors");
    }
    return Cut(context, value, axis, Shape(context.num_outputs(), 1), true);
  }

 private:
  const int64_t axis_;
};

absl::Status Split(KernelContext& context) {
  const Tensor& value = context.input(1);
  const int count = context.num_outputs();
  TROUPE_ASSIGN_OR_RETURN(const int axis,
                          ReadAxis(context.input(0), value.rank()));
  if (value.dim(axis) % count != 0) {
    return InvalidArgument("cannot split axis ", axis, " of shape ",
                           value.shape(), " into ", count, " equal parts");
  }
  return Cut(context, value, axis, Shape(count, value.dim(axis) / count),
             false);
}

absl::Status SplitV(KernelContext& context) {
  const Tensor& value = context.input(0);
  TROUPE_ASSIGN_OR_RETURN(const int axis,
                          ReadAxis(context.input(2), value.rank()));
  TROUPE_RETURN_IF_ERROR(
      ExpectShape(context.input(1), {context.num_outputs()}, "size_splits"));
  TROUPE_ASSIGN_OR_RETURN(const Tensor given,
                          AsIndices(context, context.input(1)));
  TROUPE_ASSIGN_OR_RETURN(Shape sizes, ReadInts(given, "size_splits"));
  const auto rest = std::find(sizes.begin(), sizes.end(), -1);
  if (rest != sizes.end()) *rest = 0;
  int64_t total = 0;
  for (int64_t size : sizes) total = SizeSum({total, size});
  if (total < 0 || total > value.dim(axis) ||
      (rest == sizes.end() && total != value.dim(axis))) {
    return InvalidArgument("sizes ", given.flat<int64_t>(),
                           " do not add up to axis ", axis, " of shape ",
                           value.shape());
  }
  if (rest != sizes.end()) *rest = value.dim(axis) - total;
  return Cut(context, value, axis, sizes, false);
}

}  // namespace

void AddConcatKernels(KernelRegistry& kernels) {
  kernels.Add("Concat", Concat);
  kernels.Add("ConcatOffset", ConcatOffset);
  kernels.Add("ConcatV2", ConcatV2);
  kernels.Add("Pack", KernelOf<PackKernel>());
  kernels.Add("ParallelConcat", ParallelConcat);
  kernels.Add("Split", Split);
  kernels.Add("SplitV", SplitV);
  kernels.Add("Unpack", KernelOf<UnpackKernel>());
}

}  // namespace troupe
