// Joining sparse tensors along an axis, and cutting them apart.
#include <algorithm>
#include <vector>

#include "runtime/kernels/array/rows.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/composite/composite_kernels.h"
#include "runtime/kernels/composite/sparse_tensor.h"

namespace troupe {
namespace {

// Adds `offset` to one column of the indices, which wrap around.
void ShiftIndices(Tensor indices, int axis, int64_t offset) {
  for (int64_t at = axis; at < indices.size(); at += indices.dim(1))
    indices.data<uint64_t>()[at] += offset;
}

// The result's entries are sorted.
class SparseConcatKernel final : public Kernel {
 public:
  explicit SparseConcatKernel(KernelSetup& setup)
      : axis_(setup.attrs.Int("concat_dim")) {
    RequireElements(setup, setup.attrs.Type("T"));
  }

  absl::Status Compute(KernelContext& context) override {
    const int count = context.num_inputs() / 3;
    std::vector<Tensor> indices;
    std::vector<Tensor> values;
    Shape offsets;
    SparseTensor joined;
    int axis = 0;
    for (int i = 0; i < count; ++i) {
      TROUPE_ASSIGN_OR_RETURN(SparseTensor part,
                              SparseTensor::OfInputs(context, i, count));
      TROUPE_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis_, part.rank()));
      if (i == 0) {
        joined.shape = part.shape;
        joined.shape[axis] = 0;
      }
      Shape others = part.shape;
      if (part.rank() == joined.rank()) others[axis] = joined.shape[axis];
      if (others != joined.shape) {
        return InvalidArgument("sparse tensor ", i, " has shape ", part.shape,
                               ", which differs from the first beyond axis ",
                               axis);
      }
      offsets.push_back(joined.shape[axis]);
      joined.shape[axis] = SizeSum({joined.shape[axis], part.shape[axis]});
      indices.push_back(std::move(part.indices));
      values.push_back(std::move(part.values));
    }
    if (joined.shape[axis] < 0)
      return InvalidArgument("the joined axis is too long");
    TROUPE_ASSIGN_OR_RETURN(joined.indices, JoinRows(context, indices));
    TROUPE_ASSIGN_OR_RETURN(joined.values, JoinRows(context, values));
    for (int64_t i = 0, begin = 0; i < count; begin += values[i++].size()) {
      ShiftIndices(joined.indices.Rows(begin, begin + values[i].size()), axis,
                   offsets[i]);
    }
    TROUPE_ASSIGN_OR_RETURN(const EntryGroups sorted,
                            EntryGroups::OfRows(context, joined.indices));
    for (Tensor* part : {&joined.indices, &joined.values}) {
      TROUPE_ASSIGN_OR_RETURN(
          *part, PickRows(context, *part, sorted.order.flat<int64_t>()));
    }
    return joined.SetOutputs(context);
  }

 private:
  const int64_t axis_;
};

// If the axis does not divide evenly, the first parts are longer by one.
absl::Status SparseSplit(KernelContext& context) {
  TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(0), 0, "split_dim"));
  TROUPE_ASSIGN_OR_RETURN(const SparseTensor whole,
                          SparseTensor::OfInputs(context, 1));
  TROUPE_ASSIGN_OR_RETURN(
      const int axis,
      NormalizeAxis(context.input(0).scalar<int64_t>(), whole.rank()));
  const int count = context.num_outputs() / 3;
  if (count > whole.shape[axis]) {
    return InvalidArgument("cannot split an axis of ", whole.shape[axis],
                           " into ", count, " parts");
  }
  TROUPE_RETURN_IF_ERROR(whole.CheckBounds());
  const int64_t length = whole.shape[axis] / count;
  const int64_t longer = whole.shape[axis] % count;
  const auto start_of = [&](int64_t part) {
    return part * length + std::min(part, longer);
  };
  const auto part_of = [&](int64_t entry) {
    const int64_t index = IndexAt(whole.indices, entry)[axis];
    return index < start_of(longer) ? index / (length + 1)
                                    : (index - longer) / length;
  };
  TROUPE_ASSIGN_OR_RETURN(
      const EntryGroups groups,
      EntryGroups::Of(context, whole.size(), [&](int64_t a, int64_t b) {
        return static_cast<int>(part_of(a) - part_of(b));
      }));
  for (int i = 0, group = 0; i < count; ++i) {
    IndexSpan entries;
    if (group < groups.size() && part_of(groups.entries(group)[0]) == i)
      entries = groups.entries(group++);
    SparseTensor part = {.shape = whole.shape};
    part.shape[axis] = start_of(i + 1) - start_of(i);
    TROUPE_ASSIGN_OR_RETURN(part.indices,
                            PickRows(context, whole.indices, entries));
    TROUPE_ASSIGN_OR_RETURN(part.values,
                            PickRows(context, whole.values, entries));
    ShiftIndices(part.indices, axis, -start_of(i));
    TROUPE_RETURN_IF_ERROR(part.SetOutputs(context, i, count));
  }
  return absl::OkStatus();
}

// A slice keeps its entries in the order that they had.
absl::Status SparseSliceGrad(KernelContext& context) {
  const Tensor& gradient = context.input(0);
  const Tensor& indices = context.input(1);
  const Tensor& start = context.input(2);
  TROUPE_RETURN_IF_ERROR(ExpectRank(gradient, 1, "backprop_val_grad"));
  TROUPE_RETURN_IF_ERROR(ExpectRank(indices, 2, "input_indices"));
  TROUPE_RETURN_IF_ERROR(ExpectShape(start, {indices.dim(1)}, "input_start"));
  TROUPE_RETURN_IF_ERROR(ExpectShape(
      context.input(3), {gradient.size(), indices.dim(1)}, "output_indices"));
  TROUPE_ASSIGN_OR_RETURN(Tensor kept,
                          context.device().allocator().Copy(context.input(3)));
  for (int axis = 0; kept.size() > 0 && axis < start.size(); ++axis)
    ShiftIndices(kept, axis, start.data<int64_t>()[axis]);
  TROUPE_ASSIGN_OR_RETURN(Tensor rows,
                          IndexVector(context, indices.dim(0), kNoRow));
  int64_t found = 0;
  for (int64_t i = 0; i < rows.size() && found < gradient.size(); ++i) {
    if (IndexAt(indices, i) == IndexAt(kept, found))
      rows.data<int64_t>()[i] = found++;
  }
  if (found < gradient.size()) {
    return InvalidArgument("output_indices[", found,
                           "] is not an entry of the tensor that was sliced");
  }
  return SetOutputToRows(context, 0, rows.shape(), gradient,
                         rows.flat<int64_t>());
}

}  // namespace

void AddSparsePartKernels(KernelRegistry& kernels) {
  kernels.Add("SparseConcat", KernelOf<SparseConcatKernel>());
  kernels.Add("SparseSliceGrad",
              KernelOf<TypedKernel>(SparseSliceGrad, RequireNumber, "T"));
  kernels.Add("SparseSplit",
              KernelOf<TypedKernel>(SparseSplit, RequireElements, "T"));
}

}  // namespace troupe
