#include "runtime/kernels/array/gather.h"

#include <string>

#include "runtime/kernels/array/array_kernels.h"
#include "runtime/kernels/array/strided_copy.h"
#include "runtime/kernels/common/arguments.h"

namespace troupe {
namespace {

absl::Status GatherFirstAxis(KernelContext& context) {
  return Gather(context, context.input(0), context.input(1), 0, 0);
}

class GatherV2Kernel : public Kernel {
 public:
  explicit GatherV2Kernel(KernelSetup& setup)
      : batch_dims_(setup.attrs.Int("batch_dims")) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(2), 0, "axis"));
    TROUPE_ASSIGN_OR_RETURN(const int64_t axis,
                            ReadInt(context.input(2), "axis"));
    return Gather(context, context.input(0), context.input(1), axis,
                  batch_dims_);
  }

 private:
  const int64_t batch_dims_;
};

class GatherNdKernel : public Kernel {
 public:
  explicit GatherNdKernel(KernelSetup& setup)
      : bad_indices_(ReadBadIndicesPolicy(setup)) {}

  absl::Status Compute(KernelContext& context) override {
    return GatherNd(context, context.input(0), context.input(1), bad_indices_);
  }

 private:
  const BadIndices bad_indices_;
};

class ScatterNdKernel : public Kernel {
 public:
  explicit ScatterNdKernel(KernelSetup& setup)
      : bad_indices_(ReadBadIndicesPolicy(setup)) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const Shape shape,
                            ReadIntVector(context.input(2), "shape"));
    TROUPE_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutput(0, shape));
    SetZero(*output);
    return ScatterNd(context, ScatterMode::kAdd, context.input(0),
                     context.input(1), *output, bad_indices_);
  }

 private:
  const BadIndices bad_indices_;
};

class TensorScatterKernel : public Kernel {
 public:
  TensorScatterKernel(KernelSetup& setup, ScatterMode mode)
      : mode_(mode), bad_indices_(ReadBadIndicesPolicy(setup)) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                            SetOutputToWritableInput(context, 0));
    return ScatterNd(context, mode_, context.input(1), context.input(2),
                     *output, bad_indices_);
  }

 private:
  const ScatterMode mode_;
  const BadIndices bad_indices_;
};

// Row numbers wrap around, as in Python.
class InplaceKernel : public Kernel {
 public:
  InplaceKernel(KernelSetup& /*setup*/, ScatterMode mode) : mode_(mode) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(context.input(0), 1, "x"));
    TROUPE_ASSIGN_OR_RETURN(Shape rows, ReadIntVector(context.input(1), "i"));
    Shape shape = context.input(0).shape();
    const int64_t limit = std::exchange(shape[0], context.input(1).size());
    TROUPE_RETURN_IF_ERROR(ExpectShape(context.input(2), shape, "v"));
    TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                            SetOutputToWritableInput(context, 0));
    if (output->size() == 0) return absl::OkStatus();
    for (int64_t& row : rows) row = (row % limit + limit) % limit;
    return ScatterRows(context, mode_, context.input(2), rows, *output);
  }

 private:
  const ScatterMode mode_;
};

// The shape of the slices of `tensor` that the N-d `indices` pick.
absl::StatusOr<Shape> SlicesShape(const Tensor& tensor, const Tensor& indices) {
  TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(tensor, 1, "the indexed tensor"));
  TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(indices, 1, "indices"));
  const int64_t depth = indices.shape().back();
  if (depth > tensor.rank()) {
    return InvalidArgument("indices of shape ", indices.shape(),
                           " have too many components for shape ",
                           tensor.shape());
  }
  Shape shape;
  AppendDims(indices.shape(), 0, indices.rank() - 1, shape);
  AppendDims(tensor.shape(), static_cast<int>(depth), tensor.rank(), shape);
  return shape;
}

// The numbers of those slices.
absl::StatusOr<Tensor> SliceNumbers(const KernelContext& context,
                                    const Tensor& tensor, const Tensor& indices,
                                    BadIndices bad_indices) {
  return FlatIndices(
      context, indices, DimProduct(indices.shape(), 0, indices.rank() - 1),
      absl::MakeConstSpan(tensor.shape()).first(indices.shape().back()),
      bad_indices);
}

}  // namespace

BadIndices ReadBadIndicesPolicy(KernelSetup& setup) {
  const std::string policy = setup.attrs.String("bad_indices_policy");
  if (policy == "IGNORE") return BadIndices::kIgnore;
  if (!policy.empty() && policy != "DEFAULT" && policy != "ERROR") {
    setup.Fail(InvalidArgument("bad_indices_policy '", policy,
                               "' is not DEFAULT, ERROR or IGNORE"));
  }
  return BadIndices::kFail;
}

absl::Status Gather(KernelContext& context, const Tensor& params,
                    const Tensor& indices, int64_t axis, int64_t batch_dims) {
  TROUPE_ASSIGN_OR_RETURN(const int along, NormalizeAxis(axis, params.rank()));
  const int64_t leading =
      batch_dims < 0 ? batch_dims + indices.rank() : batch_dims;
  if (leading < 0 || leading > indices.rank() || leading > along ||
      !std::equal(params.shape().begin(), params.shape().begin() + leading,
                  indices.shape().begin())) {
    return InvalidArgument("batch_dims ", batch_dims, " does not suit axis ",
                           axis, " of params ", params.shape(), " and indices ",
                           indices.shape());
  }
  const int batch_rank = static_cast<int>(leading);
  Shape shape;
  AppendDims(params.shape(), 0, along, shape);
  AppendDims(indices.shape(), batch_rank, indices.rank(), shape);
  AppendDims(params.shape(), along + 1, params.rank(), shape);
  TROUPE_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutput(0, shape));
  if (output->size() == 0) return absl::OkStatus();

  TROUPE_ASSIGN_OR_RETURN(const Tensor wide, AsIndices(context, indices));
  const int64_t limit = params.dim(along);
  TROUPE_RETURN_IF_ERROR(CheckIndices(wide.flat<int64_t>(), limit, "indices"));
  // A group is one position on the axes before `along`.
  const int64_t groups = DimProduct(params.shape(), 0, along);
  const int64_t groups_per_batch =
      DimProduct(params.shape(), batch_rank, along);
  const int64_t picks = DimProduct(indices.shape(), batch_rank, indices.rank());
  return CopyRowsInParallel(
      context.device(), params, *output,
      DimProduct(params.shape(), along + 1, params.rank()), groups * picks,
      [&](const auto copy, int64_t row, int64_t end) {
        for (int64_t group = row / picks; row < end; ++group) {
          const int64_t* picked =
              wide.data<int64_t>() + group / groups_per_batch * picks;
          const int64_t first = group * picks;
          for (const int64_t last = std::min(end, first + picks); row < last;
               ++row) {
            copy(group * limit + picked[row - first], row);
          }
        }
      });
}

absl::Status GatherNd(KernelContext& context, const Tensor& params,
                      const Tensor& indices, BadIndices bad_indices) {
  TROUPE_ASSIGN_OR_RETURN(const Shape shape, SlicesShape(params, indices));
  TROUPE_ASSIGN_OR_RETURN(const Tensor rows,
                          SliceNumbers(context, params, indices, bad_indices));
  return SetOutputToRows(context, 0, shape, params, rows.flat<int64_t>());
}

absl::Status ScatterNd(KernelContext& context, ScatterMode mode,
                       const Tensor& indices, const Tensor& updates,
                       Tensor& target, BadIndices bad_indices) {
  // A vector of indices may also be a list of positions on the first axis.
  if (indices.rank() == 1 && updates.rank() == target.rank() &&
      indices.size() > 0) {
    return ScatterNd(
        context, mode,
        indices.Reinterpreted(indices.dtype(), {indices.size(), 1}), updates,
        target, bad_indices);
  }
  if (indices.size() == 0 && updates.size() == 0) return absl::OkStatus();
  TROUPE_ASSIGN_OR_RETURN(const Shape shape, SlicesShape(target, indices));
  TROUPE_RETURN_IF_ERROR(ExpectShape(updates, shape, "updates"));
  TROUPE_ASSIGN_OR_RETURN(const Tensor rows,
                          SliceNumbers(context, target, indices, bad_indices));
  return ScatterRows(context, mode, updates, rows.flat<int64_t>(), target);
}

void AddGatherKernels(KernelRegistry& kernels) {
  kernels.Add("Gather", GatherFirstAxis);
  kernels.Add("GatherNd", KernelOf<GatherNdKernel>());
  kernels.Add("GatherV2", KernelOf<GatherV2Kernel>());
  kernels.Add("InplaceAdd", KernelOf<InplaceKernel>(ScatterMode::kAdd));
  kernels.Add("InplaceSub", KernelOf<InplaceKernel>(ScatterMode::kSub));
  kernels.Add("InplaceUpdate", KernelOf<InplaceKernel>(ScatterMode::kUpdate));
  kernels.Add("ScatterNd", KernelOf<ScatterNdKernel>());
  for (const auto& [op, mode] :
       {std::pair{"ScatterNdNonAliasingAdd", ScatterMode::kAdd},
        {"TensorScatterAdd", ScatterMode::kAdd},
        {"TensorScatterMax", ScatterMode::kMax},
        {"TensorScatterMin", ScatterMode::kMin},
        {"TensorScatterSub", ScatterMode::kSub},
        {"TensorScatterUpdate", ScatterMode::kUpdate}}) {
    kernels.Add(op, KernelOf<TensorScatterKernel>(mode));
  }
}

}  // namespace troupe
