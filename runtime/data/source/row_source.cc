#include "runtime/data/source/row_source.h"

#include <algorithm>
#include <atomic>
#include <limits>
#include <utility>

#include "proto/data.pb.h"
#include "runtime/core/status.h"
#include "runtime/data/source/source_kinds.h"
#include "runtime/device/flush_denormals.h"

namespace troupe {
namespace {

// A graph may hold any description, so readers rely only on what this checks.
bool IsWellFormed(const pb::Source& source) {
  int64_t room = std::numeric_limits<int64_t>::max() / 8;
  for (const pb::SourceFile& file : source.file()) {
    if (file.rows() < 0 || file.rows() > room) return false;
    room -= file.rows();
  }
  return source.has_images() == source.file().empty() &&
         source.images().rows() >= 0 && !source.field().empty() &&
         std::ranges::all_of(source.field(), [](const pb::SourceField& field) {
           return NumElements(field.row_shape()) >= 0;
         });
}

}  // namespace

absl::Status SourceTools::ForEach(
    int64_t count, absl::FunctionRef<absl::Status(int64_t)> task) const {
  constexpr int64_t kWorthAThread = 1'000'000;
  std::atomic<int64_t> next = 0;
  Mutex mutex;
  int64_t first_failed = count;
  absl::Status error;
  // The tasks are taken in their order, so that none before a failure is left.
  device->ParallelFor(count, kWorthAThread, [&](int64_t, int64_t) {
    const FlushDenormals flush;  // As the device's threads do.
    for (int64_t index = next++; index < count; index = next++) {
      absl::Status status = task(index);
      if (status.ok()) continue;
      next = count;
      const LockGuard lock(mutex);
      if (index > first_failed) continue;
      first_failed = index;
      error = std::move(status);
    }
  });
  return error;
}

absl::StatusOr<RowBatch> RowBatch::Allocate(const pb::Source& source,
                                            std::vector<int64_t> rows,
                                            Allocator& allocator) {
  RowBatch batch = {std::move(rows)};
  for (const pb::SourceField& field : source.field()) {
    Shape shape(field.row_shape().begin(), field.row_shape().end());
    shape.insert(shape.begin(), std::ssize(batch.rows));
    TROUPE_ASSIGN_OR_RETURN(
        batch.fields.emplace_back(),
        allocator.Allocate(static_cast<DType>(field.dtype()), shape));
  }
  return batch;
}

absl::StatusOr<std::unique_ptr<RowSource>> RowSource::Open(
    const pb::Source& source, const SourceTools& tools,
    const StopSignal& stop) {
  if (!IsWellFormed(source)) return MalformedSource();
  if (source.has_images()) return OpenImages(source, tools);
  switch (source.file(0).format()) {
    case pb::SourceFile::ARRAY:
      return OpenArrays(source, tools, stop);
    case pb::SourceFile::TFRECORD:
      return OpenTfRecords(source, tools);
    default:
      return OpenTables(source, tools);
  }
}

absl::Status MalformedSource() {
  return InvalidArgument("the description of the data is malformed");
}

int64_t RowsOf(const pb::Source& source) {
  int64_t rows = source.images().rows();
  for (const pb::SourceFile& file : source.file()) rows += file.rows();
  return rows;
}

void CopyRows(const Tensor& from, int64_t from_row, Tensor& to, int64_t to_row,
              int64_t count) {
  const int64_t elements = ElementsInRow(to);
  const auto bytes = static_cast<int64_t>(elements * ElementSize(to.dtype()));
  CopyElements(to.dtype(), from.raw() + from_row * bytes,
               to.raw() + to_row * bytes, count * elements);
}

JoinedFiles::JoinedFiles(const pb::Source& source) {
  int64_t rows = 0;
  for (const pb::SourceFile& file : source.file())
    first_rows_.push_back(std::exchange(rows, rows + file.rows()));
}

JoinedFiles::Place JoinedFiles::Locate(int64_t row) const {
  const auto first = std::prev(std::ranges::upper_bound(first_rows_, row));
  return {static_cast<int>(first - first_rows_.begin()), row - *first};
}

}  // namespace troupe
