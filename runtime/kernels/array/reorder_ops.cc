// Ops that repeat elements or put them in another order.
#include <complex>

#include "runtime/kernels/array/array_kernels.h"
#include "runtime/kernels/array/rows.h"
#include "runtime/kernels/array/strided_copy.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/dispatch.h"

namespace troupe {
namespace {

absl::Status Tile(KernelContext& context) {
  const Tensor& input = context.input(0);
  TROUPE_RETURN_IF_ERROR(
      ExpectShape(context.input(1), {input.rank()}, "multiples"));
  TROUPE_ASSIGN_OR_RETURN(const Shape multiples,
                          ReadInts(context.input(1), "multiples"));
  const Layout dense = DenseLayout(input.shape());
  Shape shape;
  Shape extents;
  Layout layout;
  for (int axis = 0; axis < input.rank(); ++axis) {
    shape.push_back(NumElements({multiples[axis], input.dim(axis)}));
    if (shape.back() < 0) {
      return InvalidArgument("cannot tile shape ", input.shape(), " by ",
                             multiples);
    }
    extents.push_back(multiples[axis]);
    layout.strides.push_back(0);
    extents.push_back(input.dim(axis));
    layout.strides.push_back(dense.strides[axis]);
  }
  return SetOutputToBox(context, 0, shape, extents, input, layout);
}

absl::Status BroadcastTo(KernelContext& context) {
  const Tensor& input = context.input(0);
  TROUPE_ASSIGN_OR_RETURN(const Shape shape,
                          ReadIntVector(context.input(1), "shape"));
  TROUPE_ASSIGN_OR_RETURN(const Layout layout,
                          BroadcastLayout(input.shape(), shape));
  return SetOutputToBox(context, 0, shape, shape, input, layout);
}

absl::StatusOr<Shape> Inverse(const Shape& permutation) {
  Shape inverse(permutation.size(), -1);
  for (int64_t i = 0; i < std::ssize(permutation); ++i) {
    const int64_t target = permutation[i];
    if (target < 0 || target >= std::ssize(inverse) || inverse[target] >= 0) {
      return InvalidArgument("not a permutation of ", inverse.size(),
                             " numbers: ", target,
                             " is out of range or repeated");
    }
    inverse[target] = i;
  }
  return inverse;
}

absl::Status InvertPermutation(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const Shape permutation,
                          ReadIntVector(context.input(0), "x"));
  TROUPE_ASSIGN_OR_RETURN(const Shape inverse, Inverse(permutation));
  return SetIntVectorOutput(context, 0, inverse);
}

absl::Status Transpose(KernelContext& context) {
  const Tensor& input = context.input(0);
  TROUPE_RETURN_IF_ERROR(ExpectShape(context.input(1), {input.rank()}, "perm"));
  TROUPE_ASSIGN_OR_RETURN(Shape permutation,
                          ReadInts(context.input(1), "perm"));
  for (int64_t& axis : permutation) {
    if (axis < 0) axis += input.rank();
  }
  TROUPE_RETURN_IF_ERROR(Inverse(permutation).status());
  const Layout dense = DenseLayout(input.shape());
  Shape shape;
  Layout layout;
  for (int64_t axis : permutation) {
    shape.push_back(input.shape()[axis]);
    layout.strides.push_back(dense.strides[axis]);
  }
  return SetOutputToBox(context, 0, shape, shape, input, layout);
}

absl::Status ConjugateTranspose(KernelContext& context) {
  TROUPE_RETURN_IF_ERROR(Transpose(context));
  Tensor& output = context.output(0);
  if (output.dtype() != DType::kComplex64 &&
      output.dtype() != DType::kComplex128) {
    return absl::OkStatus();
  }
  if (!output.IsSoleOwner()) {
    TROUPE_ASSIGN_OR_RETURN(output, context.device().allocator().Copy(output));
  }
  using Types = TypeList<std::complex<float>, std::complex<double>>;
  return Dispatch(Types(), output.dtype(), [&]<typename T>() {
    for (T& value : output.flat<T>()) value = std::conj(value);
    return absl::OkStatus();
  });
}

// Makes `layout` run backwards through the first `extent` elements of `axis`.
void Flip(int axis, int64_t extent, Layout& layout) {
  if (extent == 0) return;
  layout.offset += (extent - 1) * layout.strides[axis];
  layout.strides[axis] = -layout.strides[axis];
}

absl::Status Reverse(KernelContext& context) {
  const Tensor& input = context.input(0);
  TROUPE_RETURN_IF_ERROR(ExpectShape(context.input(1), {input.rank()}, "dims"));
  Layout layout = DenseLayout(input.shape());
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (context.input(1).data<bool>()[axis])
      Flip(axis, input.dim(axis), layout);
  }
  return SetOutputToBox(context, 0, input.shape(), input.shape(), input,
                        layout);
}

absl::Status ReverseV2(KernelContext& context) {
  const Tensor& input = context.input(0);
  if (input.rank() == 0 || input.size() == 0) {
    context.ForwardInput(0, 0);
    return absl::OkStatus();
  }
  TROUPE_ASSIGN_OR_RETURN(const Shape axes,
                          ReadIntVector(context.input(1), "axis"));
  Layout layout = DenseLayout(input.shape());
  for (int64_t given : axes) {
    TROUPE_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(given, input.rank()));
    if (layout.strides[axis] < 0) {
      return InvalidArgument("axis ", axis, " is given more than once");
    }
    Flip(axis, input.dim(axis), layout);
  }
  return SetOutputToBox(context, 0, input.shape(), input.shape(), input,
                        layout);
}

class ReverseSequenceKernel : public Kernel {
 public:
  explicit ReverseSequenceKernel(KernelSetup& setup)
      : batch_axis_(setup.attrs.Int("batch_dim")),
        sequence_axis_(setup.attrs.Int("seq_dim")) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor& input = context.input(0);
    TROUPE_ASSIGN_OR_RETURN(const int batch_axis,
                            NormalizeAxis(batch_axis_, input.rank()));
    TROUPE_ASSIGN_OR_RETURN(const int axis,
                            NormalizeAxis(sequence_axis_, input.rank()));
    if (axis == batch_axis) {
      return InvalidArgument("batch_dim and seq_dim are both ", axis);
    }
    TROUPE_RETURN_IF_ERROR(
        ExpectShape(context.input(1), {input.dim(batch_axis)}, "seq_lengths"));
    TROUPE_ASSIGN_OR_RETURN(const Shape lengths,
                            ReadInts(context.input(1), "seq_lengths"));
    TROUPE_RETURN_IF_ERROR(
        CheckIndices(lengths, SizeSum({input.dim(axis), 1}), "seq_lengths"));
    TROUPE_ASSIGN_OR_RETURN(context.output(0),
                            context.device().allocator().Copy(input));
    Layout forward = DenseLayout(input.shape());
    Shape extents = input.shape();
    extents[batch_axis] = 1;
    for (int64_t length : lengths) {
      extents[axis] = length;
      Layout backward = forward;
      Flip(axis, length, backward);
      TROUPE_RETURN_IF_ERROR(CopyStrided(context.device(), extents, input,
                                         backward, context.output(0), forward));
      forward.offset += forward.strides[batch_axis];
    }
    return absl::OkStatus();
  }

 private:
  const int64_t batch_axis_;
  const int64_t sequence_axis_;
};

// `shift` is in [0, the axis's size).
absl::StatusOr<Tensor> Rolled(const KernelContext& context, const Tensor& input,
                              int axis, int64_t shift) {
  TROUPE_ASSIGN_OR_RETURN(Tensor rolled,
                          context.Allocate(input.dtype(), input.shape()));
  const int64_t rows = DimProduct(input.shape(), 0, axis);
  const int64_t width = input.size() / rows;
  const int64_t wrapped = shift * (width / input.dim(axis));
  const Shape strides = {width, 1};
  TROUPE_RETURN_IF_ERROR(CopyStrided(context.device(), {rows, width - wrapped},
                                     input, {strides}, rolled,
                                     {strides, wrapped}));
  TROUPE_RETURN_IF_ERROR(CopyStrided(context.device(), {rows, wrapped}, input,
                                     {strides, width - wrapped}, rolled,
                                     {strides}));
  return rolled;
}

absl::Status Roll(KernelContext& context) {
  TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(context.input(0), 1, "input"));
  if (context.input(1).rank() > 1) {
    return ExpectRank(context.input(1), 1, "shift");
  }
  TROUPE_RETURN_IF_ERROR(
      ExpectShape(context.input(2), context.input(1).shape(), "axis"));
  TROUPE_ASSIGN_OR_RETURN(const Shape shifts,
                          ReadInts(context.input(1), "shift"));
  TROUPE_ASSIGN_OR_RETURN(const Shape axes, ReadInts(context.input(2), "axis"));
  Tensor& output = context.ForwardInput(0, 0);
  Shape totals(output.rank(), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    TROUPE_ASSIGN_OR_RETURN(const int axis,
                            NormalizeAxis(axes[i], output.rank()));
    if (output.size() == 0) continue;
    const int64_t dim = output.dim(axis);
    totals[axis] = (totals[axis] + shifts[i] % dim + dim) % dim;
  }
  for (int axis = 0; axis < output.rank(); ++axis) {
    if (totals[axis] == 0) continue;
    TROUPE_ASSIGN_OR_RETURN(output,
                            Rolled(context, output, axis, totals[axis]));
  }
  return absl::OkStatus();
}

}  // namespace

void AddReorderKernels(KernelRegistry& kernels) {
  kernels.Add("BroadcastTo", BroadcastTo);
  kernels.Add("ConjugateTranspose", ConjugateTranspose);
  kernels.Add("InvertPermutation", InvertPermutation);
  kernels.Add("Reverse", Reverse);
  kernels.Add("ReverseSequence", KernelOf<ReverseSequenceKernel>());
  kernels.Add("ReverseV2", ReverseV2);
  kernels.Add("Roll", Roll);
  kernels.Add("Tile", Tile);
  kernels.Add("Transpose", Transpose);
}

}  // namespace troupe
