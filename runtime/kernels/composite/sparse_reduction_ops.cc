// Sums, maxima and softmaxes along axes of a sparse tensor. Only its entries
// take part, so the maximum of negative ones is not zero.
#include <algorithm>
#include <cmath>

#include "runtime/kernels/array/rows.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/composite/composite_kernels.h"
#include "runtime/kernels/composite/sparse_tensor.h"

namespace troupe {
namespace {

// The result is sparse if the op has three outputs.
class SparseReduceKernel final : public Kernel {
 public:
  SparseReduceKernel(KernelSetup& setup, ScatterMode mode)
      : mode_(mode), keep_dims_(setup.attrs.Bool("keep_dims")) {
    (mode == ScatterMode::kAdd ? RequireNumber : RequireReal)(
        setup, setup.attrs.Type("T"));
  }

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const SparseTensor input,
                            SparseTensor::OfInputs(context, 0));
    TROUPE_ASSIGN_OR_RETURN(const Shape axes, KeptAxes(context, input.rank()));
    SparseTensor result;
    for (int64_t axis : axes)
      result.shape.push_back(axis < 0 ? 1 : input.shape[axis]);
    TROUPE_ASSIGN_OR_RETURN(const Tensor keys,
                            PickColumns(context, input.indices, axes));
    TROUPE_ASSIGN_OR_RETURN(EntryGroups groups,
                            EntryGroups::OfRows(context, keys));
    const IndexSpan firsts = groups.firsts.flat<int64_t>();
    TROUPE_ASSIGN_OR_RETURN(result.indices, PickRows(context, keys, firsts));
    TROUPE_ASSIGN_OR_RETURN(result.values,
                            PickRows(context, input.values, firsts));
    for (int64_t first : firsts)
      groups.group_of.data<int64_t>()[first] = kNoRow;
    TROUPE_RETURN_IF_ERROR(ScatterRows(context, mode_, input.values,
                                       groups.group_of.flat<int64_t>(),
                                       result.values));
    if (context.num_outputs() > 1) return result.SetOutputs(context);

    TROUPE_ASSIGN_OR_RETURN(Tensor * dense,
                            context.AllocateOutput(0, result.shape));
    SetZero(*dense);
    TROUPE_ASSIGN_OR_RETURN(
        const Tensor places,
        FlatIndices(context, result.indices, result.size(), result.shape));
    return ScatterRows(context, ScatterMode::kUpdate, result.values,
                       places.flat<int64_t>(), *dense);
  }

 private:
  // The input's axis for each of the result's, or -1 for one that is reduced.
  absl::StatusOr<Shape> KeptAxes(const KernelContext& context, int rank) const {
    const Tensor& reduced = context.input(3);
    if (reduced.rank() > 1) return ExpectRank(reduced, 1, "reduction_axes");
    Shape axes = FirstAxes(rank);
    for (int32_t given : reduced.flat<int32_t>()) {
      TROUPE_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(given, rank));
      axes[axis] = -1;
    }
    if (!keep_dims_)
      axes.erase(std::remove(axes.begin(), axes.end(), -1), axes.end());
    return axes;
  }

  const ScatterMode mode_;
  const bool keep_dims_;
};

// As in TensorFlow, the results are in the order of the sorted indices.
absl::Status SparseSoftmax(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const SparseTensor input,
                          SparseTensor::OfInputs(context, 0));
  if (input.rank() < 2)
    return InvalidArgument("a sparse softmax needs two or more axes");
  TROUPE_ASSIGN_OR_RETURN(const EntryGroups sorted,
                          EntryGroups::OfRows(context, input.indices));
  const IndexSpan order = sorted.order.flat<int64_t>();
  TROUPE_ASSIGN_OR_RETURN(Tensor values,
                          PickRows(context, input.values, order));
  TROUPE_ASSIGN_OR_RETURN(values, Converted(context, values, DType::kDouble));
  const auto row_of = [&](int64_t i) {
    return IndexAt(input.indices, order[i]).first(input.rank() - 1);
  };
  for (int64_t begin = 0, end = 0; begin < input.size(); begin = end) {
    while (end < input.size() && row_of(end) == row_of(begin)) ++end;
    const absl::Span<double> row =
        values.flat<double>().subspan(begin, end - begin);
    const double most = *std::ranges::max_element(row);
    double sum = 0;
    for (double& value : row) sum += value = std::exp(value - most);
    for (double& value : row) value /= sum;
  }
  return SetConvertedOutput(context, 0, values);
}

void RequireFloating(KernelSetup& setup, DType dtype) {
  if (!IsFloating(dtype)) setup.Fail(UnsupportedType(dtype));
}

}  // namespace

void AddSparseReductionKernels(KernelRegistry& kernels) {
  for (const char* op : {"SparseReduceMax", "SparseReduceMaxSparse"})
    kernels.Add(op, KernelOf<SparseReduceKernel>(ScatterMode::kMax));
  for (const char* op : {"SparseReduceSum", "SparseReduceSumSparse"})
    kernels.Add(op, KernelOf<SparseReduceKernel>(ScatterMode::kAdd));
  kernels.Add("SparseSoftmax",
              KernelOf<TypedKernel>(SparseSoftmax, RequireFloating, "T"));
}

}  // namespace troupe
