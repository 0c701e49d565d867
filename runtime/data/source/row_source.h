// A source takes a row's number to the row. Each kind of data has one; the
// order of the rows is no concern of theirs.
#ifndef TROUPE_RUNTIME_DATA_SOURCE_ROW_SOURCE_H_
#define TROUPE_RUNTIME_DATA_SOURCE_ROW_SOURCE_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "runtime/core/cancellation.h"
#include "runtime/core/tensor.h"
#include "runtime/device/cpu_device.h"
#include "runtime/device/file_access.h"

namespace troupe {

namespace pb {
class Source;
}  // namespace pb

// What sources work with. All of it must outlive them.
struct SourceTools {
  // Calls `task` for each number below `count`, on as many threads as the
  // device has, until one fails. The error is that of the lowest number that
  // does.
  absl::Status ForEach(int64_t count,
                       absl::FunctionRef<absl::Status(int64_t)> task) const;

  CpuDevice* device = nullptr;
  const FileAccess* files = nullptr;
  // ConvertLosslessly and FitImage, which are in the layer of the kernels.
  absl::StatusOr<Tensor> (*convert)(const Tensor&, DType) = nullptr;
  absl::Status (*fit_image)(absl::string_view, Tensor&, int64_t, Allocator&,
                            const StopSignal&) = nullptr;
};

// Some rows of a source, in a tensor for each of its fields.
struct RowBatch {
  // With tensors that are yet to be filled.
  static absl::StatusOr<RowBatch> Allocate(const pb::Source& source,
                                           std::vector<int64_t> rows,
                                           Allocator& allocator);

  std::vector<int64_t> rows;
  std::vector<Tensor> fields;
};

// Thread-safe. Errors name the file, and the row if one is at fault.
class RowSource {
 public:
  // Opens the files that `source` describes, which must outlive the result.
  static absl::StatusOr<std::unique_ptr<RowSource>> Open(
      const pb::Source& source, const SourceTools& tools,
      const StopSignal& stop);

  virtual ~RowSource() = default;

  // Fills the batches, whose rows must exist. More of them at once give more
  // work to share among threads.
  virtual absl::Status Read(absl::Span<RowBatch> batches,
                            const StopSignal& stop) = 0;

  // Whether reading only copies memory, and so is not worth doing ahead.
  virtual bool is_in_memory() const { return false; }
};

int64_t RowsOf(const pb::Source& source);

// Of one row of a tensor that has some.
inline int64_t ElementsInRow(const Tensor& batch) {
  return batch.size() / batch.dim(0);
}

// Between tensors whose rows have one type and size.
void CopyRows(const Tensor& from, int64_t from_row, Tensor& to, int64_t to_row,
              int64_t count = 1);

// Finds rows in files that are laid end to end.
class JoinedFiles {
 public:
  struct Place {
    int file = 0;
    int64_t row = 0;
  };

  explicit JoinedFiles(const pb::Source& source);

  Place Locate(int64_t row) const;

 private:
  std::vector<int64_t> first_rows_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_SOURCE_ROW_SOURCE_H_
