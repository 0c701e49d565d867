// Ops that count how often each number occurs in each row of a dense, sparse or
// ragged matrix, or in a vector. The counts are a sparse tensor.
#include <algorithm>

#include "runtime/kernels/array/rows.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/composite/composite_kernels.h"
#include "runtime/kernels/composite/sparse_tensor.h"

namespace troupe {
namespace {

struct CountedRows {
  Tensor values;
  Tensor row_of;  // For each value.
  Shape shape;    // The number of rows, unless the values are one vector.
};

absl::StatusOr<CountedRows> DenseRowsToCount(const KernelContext& context) {
  CountedRows rows = {.values = context.input(0)};
  if (rows.values.rank() != 1)
    TROUPE_RETURN_IF_ERROR(ExpectRank(rows.values, 2, "values"));
  TROUPE_ASSIGN_OR_RETURN(rows.row_of,
                          IndexVector(context, rows.values.size()));
  if (rows.values.rank() == 1) return rows;
  rows.shape = {rows.values.dim(0)};
  for (int64_t i = 0; i < rows.values.size(); ++i)
    rows.row_of.data<int64_t>()[i] = i / rows.values.dim(1);
  return rows;
}

absl::StatusOr<CountedRows> SparseRowsToCount(const KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const SparseTensor sparse,
                          SparseTensor::OfInputs(context, 0));
  if (sparse.rank() == 0)
    return InvalidArgument("the dense shape must not be empty");
  TROUPE_RETURN_IF_ERROR(sparse.CheckBounds());
  CountedRows rows = {.values = sparse.values};
  if (sparse.rank() > 1) rows.shape = {sparse.shape[0]};
  TROUPE_ASSIGN_OR_RETURN(
      rows.row_of,
      PickColumns(context, sparse.indices, {sparse.rank() > 1 ? 0 : -1}));
  return rows;
}

absl::StatusOr<CountedRows> RaggedRowsToCount(const KernelContext& context) {
  CountedRows rows = {.values = context.input(1)};
  const int64_t count = rows.values.size();
  TROUPE_ASSIGN_OR_RETURN(const Tensor splits,
                          ReadRowSplits(context, context.input(0), count));
  if (splits.flat<int64_t>().back() != count)
    return InvalidArgument("row splits must end at ", count);
  rows.shape = {splits.size() - 1};
  TROUPE_ASSIGN_OR_RETURN(rows.row_of, IndexVector(context, count));
  for (int64_t i = 0, row = 0; i < count; ++i) {
    while (splits.data<int64_t>()[row + 1] <= i) ++row;
    rows.row_of.data<int64_t>()[i] = row;
  }
  return rows;
}

class CountKernel final : public Kernel {
 public:
  using Reader = absl::StatusOr<CountedRows> (*)(const KernelContext&);

  CountKernel(KernelSetup& setup, Reader read)
      : read_(read),
        min_length_(setup.attrs.Int("minlength")),
        max_length_(setup.attrs.Int("maxlength")),
        is_binary_(setup.attrs.Bool("binary_output")) {
    if (!IsInteger(setup.attrs.Type("T")))
      setup.Fail(UnsupportedType(setup.attrs.Type("T")));
    RequireReal(setup, setup.output_types[1]);
  }

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const CountedRows rows, read_(context));
    const Tensor& weights = context.input(context.num_inputs() - 1);
    if (weights.size() > 0) {
      TROUPE_RETURN_IF_ERROR(
          ExpectShape(weights, rows.values.shape(), "weights"));
    }
    TROUPE_ASSIGN_OR_RETURN(const Tensor values,
                            AsIndices(context, rows.values));
    SparseTensor counts = {.shape = rows.shape};
    counts.shape.push_back(
        max_length_ >= 0 ? max_length_ : std::max<int64_t>(min_length_, 1));
    TROUPE_ASSIGN_OR_RETURN(
        Tensor keys,
        context.Allocate(DType::kInt64, {values.size(), counts.rank()}));
    TROUPE_ASSIGN_OR_RETURN(Tensor kept, IndexVector(context, values.size()));
    int64_t* key = keys.data<int64_t>();
    int64_t count = 0;
    for (int64_t i = 0; i < values.size(); ++i) {
      const int64_t value = values.data<int64_t>()[i];
      if (value < 0 || value == INT64_MAX)
        return InvalidArgument("the value ", value, " cannot be counted");
      if (max_length_ >= 0 && value >= max_length_) continue;
      counts.shape.back() = std::max(counts.shape.back(), value + 1);
      if (counts.rank() > 1) *key++ = rows.row_of.data<int64_t>()[i];
      *key++ = value;
      kept.data<int64_t>()[count++] = i;
    }
    TROUPE_ASSIGN_OR_RETURN(const EntryGroups groups,
                            EntryGroups::OfRows(context, keys.Rows(0, count)));
    TROUPE_ASSIGN_OR_RETURN(
        counts.indices, PickRows(context, keys, groups.firsts.flat<int64_t>()));
    TROUPE_ASSIGN_OR_RETURN(
        counts.values,
        is_binary_ || weights.size() == 0
            ? GroupSizes(context, groups)
            : GroupWeights(context, groups, weights, kept.Rows(0, count)));
    return counts.SetOutputs(context);
  }

 private:
  absl::StatusOr<Tensor> GroupSizes(const KernelContext& context,
                                    const EntryGroups& groups) const {
    TROUPE_ASSIGN_OR_RETURN(Tensor sizes,
                            IndexVector(context, groups.size(), 1));
    for (int64_t group = 0; !is_binary_ && group < groups.size(); ++group)
      sizes.data<int64_t>()[group] = std::ssize(groups.entries(group));
    return Converted(context, sizes, context.output_type(1));
  }

  static absl::StatusOr<Tensor> GroupWeights(const KernelContext& context,
                                             const EntryGroups& groups,
                                             const Tensor& weights,
                                             const Tensor& kept) {
    TROUPE_ASSIGN_OR_RETURN(
        const Tensor terms,
        PickRows(context,
                 weights.Reinterpreted(weights.dtype(), {weights.size()}),
                 kept.flat<int64_t>()));
    TROUPE_ASSIGN_OR_RETURN(Tensor sums,
                            context.Allocate(weights.dtype(), {groups.size()}));
    SetZero(sums);
    TROUPE_RETURN_IF_ERROR(ScatterRows(context, ScatterMode::kAdd, terms,
                                       groups.group_of.flat<int64_t>(), sums));
    return sums;
  }

  const Reader read_;
  const int64_t min_length_;
  const int64_t max_length_;  // Negative: no limit.
  const bool is_binary_;
};

}  // namespace

void AddCountKernels(KernelRegistry& kernels) {
  kernels.Add("DenseCountSparseOutput",
              KernelOf<CountKernel>(DenseRowsToCount));
  kernels.Add("RaggedCountSparseOutput",
              KernelOf<CountKernel>(RaggedRowsToCount));
  kernels.Add("SparseCountSparseOutput",
              KernelOf<CountKernel>(SparseRowsToCount));
}

}  // namespace troupe
