// Ops that read a shape, change it without moving elements, or fill one.
#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

#include "runtime/core/variant.h"
#include "runtime/kernels/array/array_kernels.h"
#include "runtime/kernels/array/strided_copy.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/broadcast.h"
#include "runtime/kernels/common/convert.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/common/new_shape.h"
#include "runtime/kernels/numerics/csr_matrix.h"

namespace troupe {
namespace {

absl::Status Shapes(KernelContext& context) {
  for (int i = 0; i < context.num_inputs(); ++i) {
    TROUPE_RETURN_IF_ERROR(
        SetIntVectorOutput(context, i, context.input(i).shape()));
  }
  return absl::OkStatus();
}

absl::Status Size(KernelContext& context) {
  return SetIntOutput(context, 0, {}, {context.input(0).size()});
}

absl::Status Rank(KernelContext& context) {
  return context.SetScalarOutput<int32_t>(0, context.input(0).rank());
}

absl::Status Reshape(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(
      const Shape shape,
      ReadNewShape(context.input(1), context.input(0).shape()));
  return context.ForwardInput(0, 0).Reshape(shape);
}

absl::Status ExpandDims(KernelContext& context) {
  Shape shape = context.input(0).shape();
  TROUPE_ASSIGN_OR_RETURN(const int64_t dim, ReadInt(context.input(1), "dim"));
  TROUPE_ASSIGN_OR_RETURN(const int axis,
                          NormalizeAxis(dim, context.input(0).rank() + 1));
  shape.insert(shape.begin() + axis, 1);
  return context.ForwardInput(0, 0).Reshape(shape);
}

class SqueezeKernel : public Kernel {
 public:
  explicit SqueezeKernel(KernelSetup& setup)
      : axes_(setup.attrs.Ints("squeeze_dims")) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor& input = context.input(0);
    constexpr int64_t kDropped = -1;
    Shape shape = input.shape();
    for (int64_t given : axes_) {
      TROUPE_ASSIGN_OR_RETURN(const int axis,
                              NormalizeAxis(given, input.rank()));
      if (input.dim(axis) != 1) {
        return InvalidArgument("cannot squeeze axis ", axis, " of shape ",
                               input.shape());
      }
      shape[axis] = kDropped;
    }
    shape.erase(
        std::remove(shape.begin(), shape.end(), axes_.empty() ? 1 : kDropped),
        shape.end());
    return context.ForwardInput(0, 0).Reshape(shape);
  }

 private:
  const std::vector<int64_t> axes_;
};

absl::Status Bitcast(KernelContext& context) {
  const Tensor& input = context.input(0);
  const DType dtype = context.output_type(0);
  const auto from_size = static_cast<int64_t>(ElementSize(input.dtype()));
  const auto to_size = static_cast<int64_t>(ElementSize(dtype));
  if (!IsPlain(input.dtype())) return UnsupportedType(input.dtype());
  if (!IsPlain(dtype) || dtype == DType::kBool || to_size == 0) {
    return UnsupportedType(dtype);
  }
  Shape shape = input.shape();
  if (from_size > to_size) {
    shape.push_back(from_size / to_size);
  } else if (from_size < to_size) {
    if (shape.empty() || shape.back() != to_size / from_size) {
      return InvalidArgument("a bitcast from ", input.dtype(), " to ", dtype,
                             " needs a last dimension of ", to_size / from_size,
                             ", but the shape is ", shape);
    }
    shape.pop_back();
  }
  if (from_size == to_size &&
      reinterpret_cast<uintptr_t>(input.raw()) % to_size == 0) {
    context.SetOutput(0, input.Reinterpreted(dtype, shape));
    return absl::OkStatus();
  }
  TROUPE_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutput(0, shape));
  CopyElements(dtype, input.raw(), output->raw(), output->size());
  return absl::OkStatus();
}

absl::Status Fill(KernelContext& context) {
  const Tensor& value = context.input(1);
  if (context.input(0).rank() > 1) {
    return ExpectRank(context.input(0), 1, "dims");
  }
  if (value.rank() > 1 || value.size() != 1) {
    return ExpectRank(value, 0, "value");
  }
  TROUPE_ASSIGN_OR_RETURN(const Shape shape,
                          ReadInts(context.input(0), "dims"));
  TROUPE_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutput(0, shape));
  return FillWith(context.device(), value, *output);
}

// Zeros even when `init` is false, so that results repeat from run to run.
absl::Status Empty(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const Shape shape,
                          ReadIntVector(context.input(0), "shape"));
  TROUPE_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutput(0, shape));
  SetZero(*output);
  return absl::OkStatus();
}

// The zeros of a variant are one of the same form, holding zeros. Those of a
// map or a CSR matrix are an empty one.
absl::StatusOr<Tensor> ZerosOf(const KernelContext& context,
                               const Tensor& model) {
  TROUPE_ASSIGN_OR_RETURN(Tensor zeros,
                          context.Allocate(model.dtype(), model.shape()));
  if (model.dtype() != DType::kVariant) {
    SetZero(zeros);
    return zeros;
  }
  for (int64_t i = 0; i < model.size(); ++i) {
    const VariantPtr& variant = model.data<VariantPtr>()[i];
    if (variant == nullptr) continue;
    if (variant->kind == Variant::Kind::kCsrMatrix) {
      TROUPE_ASSIGN_OR_RETURN(zeros.data<VariantPtr>()[i],
                              ZerosOfCsrMatrix(context, *variant));
      continue;
    }
    auto copy = variant->kind == Variant::Kind::kMap
                    ? std::make_shared<Variant>(Variant{.kind = variant->kind})
                    : std::make_shared<Variant>(*variant);
    for (Tensor& item : copy->items) {
      if (!item.has_value()) continue;
      TROUPE_ASSIGN_OR_RETURN(item, ZerosOf(context, item));
    }
    zeros.data<VariantPtr>()[i] = std::move(copy);
  }
  return zeros;
}

absl::Status ZerosLike(KernelContext& context) {
  if (context.output_type(0) == DType::kVariant) {
    TROUPE_ASSIGN_OR_RETURN(context.output(0),
                            ZerosOf(context, context.input(0)));
    return absl::OkStatus();
  }
  TROUPE_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutputOver(0, 0));
  SetZero(*output);
  return absl::OkStatus();
}

class OnesLikeKernel : public Kernel {
 public:
  explicit OnesLikeKernel(KernelSetup& setup) {
    absl::StatusOr<Tensor> one = Tensor::Allocate(setup.output_types[0], {});
    setup.Fail(one.ok() ? ConvertElements(Tensor::Scalar(1.0F), *one)
                        : one.status());
    if (one.ok()) one_ = *std::move(one);
  }

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutputOver(0, 0));
    return FillWith(context.device(), one_, *output);
  }

 private:
  Tensor one_;
};

// The shape that the two input shapes broadcast to. `shapes` gets those two,
// with ones in front up to its rank.
absl::StatusOr<Shape> BroadcastInputs(const KernelContext& context,
                                      Shape (&shapes)[2]) {
  TROUPE_ASSIGN_OR_RETURN(shapes[0], ReadIntVector(context.input(0), "s0"));
  TROUPE_ASSIGN_OR_RETURN(shapes[1], ReadIntVector(context.input(1), "s1"));
  TROUPE_ASSIGN_OR_RETURN(Shape result, BroadcastShapes(shapes[0], shapes[1]));
  for (Shape& shape : shapes)
    shape.insert(shape.begin(), result.size() - shape.size(), 1);
  return result;
}

absl::Status BroadcastArgs(KernelContext& context) {
  Shape shapes[2];
  TROUPE_ASSIGN_OR_RETURN(const Shape result, BroadcastInputs(context, shapes));
  return SetIntVectorOutput(context, 0, result);
}

absl::Status BroadcastGradientArgs(KernelContext& context) {
  Shape shapes[2];
  TROUPE_RETURN_IF_ERROR(BroadcastInputs(context, shapes).status());
  const bool same = context.input(0).size() == context.input(1).size() &&
                    shapes[0] == shapes[1];
  for (int side = 0; side < 2; ++side) {
    Shape axes;
    for (size_t axis = 0; !same && axis < shapes[side].size(); ++axis) {
      if (shapes[side][axis] == 1) axes.push_back(static_cast<int64_t>(axis));
    }
    TROUPE_RETURN_IF_ERROR(SetIntVectorOutput(context, side, axes));
  }
  return absl::OkStatus();
}

}  // namespace

void AddShapeKernels(KernelRegistry& kernels) {
  kernels.Add("Bitcast", Bitcast);
  kernels.Add("BroadcastArgs", BroadcastArgs);
  kernels.Add("BroadcastGradientArgs", BroadcastGradientArgs);
  kernels.Add("Empty", Empty);
  kernels.Add("ExpandDims", ExpandDims);
  kernels.Add("Fill", Fill);
  kernels.Add("OnesLike", KernelOf<OnesLikeKernel>());
  kernels.Add("Rank", Rank);
  kernels.Add("Reshape", Reshape);
  kernels.Add("Shape", Shapes);
  kernels.Add("ShapeN", Shapes);
  kernels.Add("Size", Size);
  kernels.Add("Squeeze", KernelOf<SqueezeKernel>());
  kernels.Add("ZerosLike", ZerosLike);
}

}  // namespace troupe
