#include "runtime/kernels/records/feature_column.h"

#include <algorithm>

#include "runtime/device/string_memory.h"
#include "runtime/kernels/array/strided_copy.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/dispatch.h"

namespace troupe {

void RequireFeatureTypes(KernelSetup& setup, const std::vector<DType>& types) {
  for (DType dtype : types) {
    if (dtype != DType::kFloat && dtype != DType::kInt64 &&
        dtype != DType::kString)
      setup.Fail(UnsupportedType(dtype));
  }
}

void RequireSplitTypes(KernelSetup& setup, const std::vector<DType>& types) {
  for (DType dtype : types) {
    if (dtype != DType::kInt32 && dtype != DType::kInt64)
      setup.Fail(UnsupportedType(dtype));
  }
}

absl::StatusOr<FeatureColumn> CheckedColumn(
    absl::Span<const FeatureValues> records, bool is_batch, DType dtype,
    absl::string_view unit) {
  FeatureColumn column{records, is_batch};
  for (const FeatureValues& values : records) {
    if (values.dtype != dtype && values.dtype != DType::kInvalid) {
      return InvalidArgument(unit, " ", &values - records.data(), " holds ",
                             values.dtype, " where ", dtype, " is expected");
    }
    column.total += values.size;
    column.widest = std::max(column.widest, values.size);
  }
  return column;
}

absl::Status SetValues(KernelContext& context, int index,
                       const FeatureColumn& column) {
  TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                          context.AllocateOutput(index, {column.total}));
  int64_t offset = 0;
  for (const FeatureValues& values : column.records) {
    values.CopyTo(*output, offset);
    offset += values.size;
  }
  return absl::OkStatus();
}

absl::Status SetSparseLayout(KernelContext& context, int indices_index,
                             int shape_index, const FeatureColumn& column) {
  Shape shape = {std::ssize(column.records), column.widest};
  if (!column.is_batch) shape.erase(shape.begin());
  TROUPE_ASSIGN_OR_RETURN(
      Tensor * indices,
      context.AllocateOutput(indices_index, {column.total, std::ssize(shape)}));
  int64_t* next = indices->data<int64_t>();
  for (int64_t record = 0; record < std::ssize(column.records); ++record) {
    for (int64_t i = 0; i < column.records[record].size; ++i) {
      if (column.is_batch) *next++ = record;
      *next++ = i;
    }
  }
  return SetIntVectorOutput(context, shape_index, shape);
}

absl::Status SetRowSplits(KernelContext& context, int index,
                          const FeatureColumn& column) {
  Shape splits = {0};
  for (const FeatureValues& values : column.records)
    splits.push_back(splits.back() + values.size);
  return SetIntVectorOutput(context, index, splits);
}

absl::StatusOr<Tensor*> AllocateDense(KernelContext& context, int index,
                                      const FeatureColumn& column,
                                      Shape shape) {
  if (column.is_batch) shape.insert(shape.begin(), std::ssize(column.records));
  return context.AllocateOutput(index, shape);
}

absl::Status SetFixedDense(KernelContext& context, int index,
                           const FeatureColumn& column, const Shape& shape,
                           const Tensor& fallback) {
  if (fallback.size() > 0)
    TROUPE_RETURN_IF_ERROR(ExpectShape(fallback, shape, "the default"));
  TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                          AllocateDense(context, index, column, shape));
  const int64_t size = NumElements(shape);
  for (int64_t record = 0; record < std::ssize(column.records); ++record) {
    const FeatureValues& values = column.records[record];
    if (values.dtype == DType::kInvalid) {
      if (fallback.size() == 0) {
        return InvalidArgument("it is required, but missing from record ",
                               record);
      }
      TROUPE_RETURN_IF_ERROR(
          CopyRange(fallback, 0, *output, record * size, size));
    } else if (values.size == size) {
      values.CopyTo(*output, record * size);
    } else {
      return InvalidArgument("record ", record, " has ", values.size,
                             " values for shape ", shape);
    }
  }
  return absl::OkStatus();
}

absl::Status SetPaddedDense(KernelContext& context, int index,
                            const FeatureColumn& column, Shape shape,
                            const Tensor& padding) {
  if (padding.size() != 1) return ExpectRank(padding, 0, "the padding");
  shape[0] = 1;
  const int64_t item_size = NumElements(shape);
  for (const FeatureValues& values : column.records) {
    if (item_size < 1 || values.size % item_size != 0) {
      return InvalidArgument(
          values.size, " values do not make whole items of shape ", shape);
    }
  }
  shape[0] = column.widest == 0 ? 0 : column.widest / item_size;
  TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                          AllocateDense(context, index, column, shape));
  TROUPE_RETURN_IF_ERROR(FillWith(context.device(), padding, *output));
  for (int64_t record = 0; record < std::ssize(column.records); ++record) {
    column.records[record].CopyTo(*output, record * column.widest);
  }
  return absl::OkStatus();
}

}  // namespace troupe
