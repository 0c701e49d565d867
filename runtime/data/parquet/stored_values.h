// From the values that a Parquet column holds to those that a model can take.
#ifndef TROUPE_RUNTIME_DATA_PARQUET_STORED_VALUES_H_
#define TROUPE_RUNTIME_DATA_PARQUET_STORED_VALUES_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "runtime/core/tensor.h"
#include "runtime/data/parquet/arrow_module.h"

namespace troupe {

// Fails, naming the column and its type, unless it can be read as `wanted`.
absl::Status CheckReadableAs(const StoredColumn& column, DType wanted);

// `stored` as strings if those are `wanted`, and otherwise as numbers. It has
// the column's dtype and the shape [rows, width], and starts at the file's row
// `first_row`. As in a CSV file, text may hold numbers, and integers may be
// read as text.
absl::StatusOr<Tensor> ValuesAs(DType wanted, const StoredColumn& column,
                                const Tensor& stored, int64_t first_row);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_PARQUET_STORED_VALUES_H_
