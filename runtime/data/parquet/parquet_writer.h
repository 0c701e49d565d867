// Writing tensors as the columns of a Parquet file.
#ifndef TROUPE_RUNTIME_DATA_PARQUET_PARQUET_WRITER_H_
#define TROUPE_RUNTIME_DATA_PARQUET_PARQUET_WRITER_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "runtime/core/tensor.h"
#include "runtime/io/output_file.h"

namespace troupe {

// Writes rows as they come, and holds one row group of a few megabytes. The
// bytes depend only on the rows, and not on how they were divided into calls.
//
// A row with dimensions becomes a fixed-size list, nested for each dimension.
// A column of strings is text if all of them are UTF-8, and otherwise binary.
// bfloat16 is stored as float32. One thread at a time may use it.
class ParquetWriter {
 public:
  struct Column {
    std::string name;
    DType dtype = DType::kInvalid;
    Shape row_shape;  // Empty for one value in each row.
  };

  // FAILED_PRECONDITION, with what to install, if no writer could be created.
  // This lets a job fail before it has computed anything.
  static absl::Status CheckAvailable();

  // `file` must be empty, and outlive the writer. A type that Parquet lacks,
  // such as complex64, is UNIMPLEMENTED.
  static absl::StatusOr<std::unique_ptr<ParquetWriter>> Create(
      std::vector<Column> columns, OutputFile& file);

  virtual ~ParquetWriter() = default;

  // Takes a tensor for each column, in the host's memory, whose first axis
  // counts the rows. After an error the file cannot be finished.
  virtual absl::Status Append(absl::Span<const Tensor> batch) = 0;

  // Writes the last rows and the footer. The caller then commits the file.
  virtual absl::Status Finish() = 0;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_PARQUET_PARQUET_WRITER_H_
