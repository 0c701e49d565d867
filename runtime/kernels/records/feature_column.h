// From the values of one feature to the outputs of an op that parses records.
#ifndef TROUPE_RUNTIME_KERNELS_RECORDS_FEATURE_COLUMN_H_
#define TROUPE_RUNTIME_KERNELS_RECORDS_FEATURE_COLUMN_H_

#include <cstdint>
#include <vector>

#include "runtime/device/kernel.h"
#include "runtime/io/protos/example.h"

namespace troupe {

// Fail the setup unless features, or row splits, can have those types.
void RequireFeatureTypes(KernelSetup& setup, const std::vector<DType>& types);
void RequireSplitTypes(KernelSetup& setup, const std::vector<DType>& types);

// One feature in every record of a batch, or in every step of their lists.
struct FeatureColumn {
  absl::Span<const FeatureValues> records;
  bool is_batch;  // If not, there is one record and no output has a batch axis.
  int64_t total = 0;
  int64_t widest = 0;
};

// Fails if a record holds another type. `unit` is what an error calls a record.
absl::StatusOr<FeatureColumn> CheckedColumn(
    absl::Span<const FeatureValues> records, bool is_batch, DType dtype,
    absl::string_view unit = "record");

// The parts of a sparse or a ragged tensor.
absl::Status SetValues(KernelContext& context, int index,
                       const FeatureColumn& column);
absl::Status SetSparseLayout(KernelContext& context, int indices_index,
                             int shape_index, const FeatureColumn& column);
absl::Status SetRowSplits(KernelContext& context, int index,
                          const FeatureColumn& column);

// Of `shape` for each record, and uninitialised.
absl::StatusOr<Tensor*> AllocateDense(KernelContext& context, int index,
                                      const FeatureColumn& column, Shape shape);

// A record that lacks the feature gets `fallback`, unless that is empty.
absl::Status SetFixedDense(KernelContext& context, int index,
                           const FeatureColumn& column, const Shape& shape,
                           const Tensor& fallback);

// The first dimension of `shape` is that of the longest record.
absl::Status SetPaddedDense(KernelContext& context, int index,
                            const FeatureColumn& column, Shape shape,
                            const Tensor& padding);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_RECORDS_FEATURE_COLUMN_H_
