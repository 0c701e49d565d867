// Ops that turn serialized Example records into dense, sparse and ragged
// tensors.
#include <algorithm>
#include <string>
#include <vector>

#include "runtime/device/string_memory.h"
#include "runtime/io/example.h"
#include "runtime/kernels/array/strided_copy.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/text/text_kernels.h"

namespace troupe {
namespace {

// One feature in every record of a batch.
struct Column {
  absl::Span<const FeatureValues> records;
  bool is_batch;  // If not, there is one record and no output has a batch axis.
  int64_t total = 0;
  int64_t widest = 0;
};

absl::StatusOr<Column> CheckedColumn(absl::Span<const FeatureValues> records,
                                     bool is_batch, DType dtype) {
  if (dtype != DType::kFloat && dtype != DType::kInt64 &&
      dtype != DType::kString) {
    return UnsupportedType(dtype);
  }
  Column column{records, is_batch};
  for (const FeatureValues& values : records) {
    if (values.dtype != dtype && values.dtype != DType::kInvalid) {
      return InvalidArgument("record ", &values - records.data(), " holds ",
                             values.dtype, " where ", dtype, " is expected");
    }
    column.total += values.size;
    column.widest = std::max(column.widest, values.size);
  }
  return column;
}

absl::Status SetValues(KernelContext& context, int index,
                       const Column& column) {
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
                             int shape_index, const Column& column) {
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
                          const Column& column) {
  Shape splits = {0};
  for (const FeatureValues& values : column.records)
    splits.push_back(splits.back() + values.size);
  return SetIntVectorOutput(context, index, splits);
}

absl::StatusOr<Tensor*> AllocateDense(KernelContext& context, int index,
                                      const Column& column, Shape shape) {
  if (column.is_batch) shape.insert(shape.begin(), std::ssize(column.records));
  return context.AllocateOutput(index, shape);
}

// A record that lacks the feature gets `fallback`, unless that is empty.
absl::Status SetFixedDense(KernelContext& context, int index,
                           const Column& column, const Shape& shape,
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

// The first dimension of `shape` is that of the longest record.
absl::Status SetPaddedDense(KernelContext& context, int index,
                            const Column& column, Shape shape,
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

// Features are numbered in the order sparse, dense, ragged. Their names are the
// string inputs between the record names and the defaults, or are attributes.
class ParseExampleKernel : public Kernel {
 public:
  explicit ParseExampleKernel(KernelSetup& setup)
      : dense_shapes_(setup.attrs.Shapes("dense_shapes")),
        sparse_(std::ssize(setup.attrs.Types("sparse_types"))),
        dense_(std::ssize(setup.attrs.Types("Tdense"))),
        ragged_(std::ssize(setup.attrs.Types("ragged_value_types"))),
        names_(setup.attrs.Strings("sparse_keys")) {
    for (const std::string& name : setup.attrs.Strings("dense_keys"))
      names_.push_back(name);
    if (std::ssize(dense_shapes_) != dense_ ||
        setup.attrs.Int("num_sparse") + setup.attrs.Int("Nsparse") != sparse_ ||
        std::ssize(setup.output_types) != 3 * sparse_ + dense_ + 2 * ragged_) {
      setup.Fail(
          InvalidArgument("the features' counts, types and shapes disagree"));
    }
    for (const PartialShape& shape : dense_shapes_) {
      if (!shape.has_rank())
        setup.Fail(InvalidArgument("a dense shape needs a rank"));
    }
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& records = context.input(0);
    if (records.rank() > 1) return ExpectRank(records, 1, "serialized");
    std::vector<std::string> names = names_;
    for (int i = 2; i < context.num_inputs() - dense_ && names_.empty(); ++i) {
      const absl::Span<const std::string> keys =
          context.input(i).flat<std::string>();
      names.insert(names.end(), keys.begin(), keys.end());
    }
    if (std::ssize(names) != sparse_ + dense_ + ragged_) {
      return InvalidArgument("got ", names.size(), " keys for ",
                             sparse_ + dense_ + ragged_, " features");
    }
    TROUPE_ASSIGN_OR_RETURN(
        const ExampleBatch batch,
        ExampleBatch::Parse(records.flat<std::string>(), names));
    for (int feature = 0; feature < std::ssize(names); ++feature) {
      const absl::Status status =
          SetFeature(context, feature, batch.feature(feature));
      if (!status.ok())
        return Annotate(status, "feature '" + names[feature] + "'");
    }
    return absl::OkStatus();
  }

 private:
  absl::Status SetFeature(KernelContext& context, int feature,
                          absl::Span<const FeatureValues> records) const {
    const int index = feature + (feature < sparse_ ? sparse_ : 2 * sparse_);
    TROUPE_ASSIGN_OR_RETURN(const Column column,
                            CheckedColumn(records, context.input(0).rank() == 1,
                                          context.output_type(index)));
    TROUPE_RETURN_IF_ERROR(SetOutputs(context, feature, index, column));
    // At once, since any number of outputs may be copies of one feature.
    return context.output_type(index) == DType::kString
               ? CountStrings(context.output(index))
               : absl::OkStatus();
  }

  // `index` is the output of the feature's values.
  absl::Status SetOutputs(KernelContext& context, int feature, int index,
                          const Column& column) const {
    const int dense = feature - sparse_;
    if (dense < 0 || dense >= dense_) {
      TROUPE_RETURN_IF_ERROR(SetValues(context, index, column));
      return dense < 0
                 ? SetSparseLayout(context, feature, index + sparse_, column)
                 : SetRowSplits(context, index + ragged_, column);
    }
    const Shape& shape = dense_shapes_[dense].dims();
    const Tensor& fallback =
        context.input(context.num_inputs() - dense_ + dense);
    return !shape.empty() && shape[0] == PartialShape::kUnknownDim
               ? SetPaddedDense(context, index, column, shape, fallback)
               : SetFixedDense(context, index, column, shape, fallback);
  }

  const std::vector<PartialShape> dense_shapes_;
  // This and below: how many features there are of each kind.
  const int sparse_;
  const int dense_;
  const int ragged_;
  std::vector<std::string> names_;
};

}  // namespace

void AddExampleKernels(KernelRegistry& kernels) {
  for (const char* op :
       {"ParseExample", "ParseExampleV2", "ParseSingleExample"}) {
    kernels.Add(op, KernelOf<ParseExampleKernel>());
  }
}

}  // namespace troupe
