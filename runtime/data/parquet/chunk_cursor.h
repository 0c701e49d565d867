// Reading the rows of one column of one row group, a range at a time.
#ifndef TROUPE_RUNTIME_DATA_PARQUET_CHUNK_CURSOR_H_
#define TROUPE_RUNTIME_DATA_PARQUET_CHUNK_CURSOR_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <random>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "runtime/core/cancellation.h"
#include "runtime/core/mutex.h"
#include "runtime/core/shape.h"
#include "runtime/data/parquet/arrow_module.h"
#include "runtime/device/files/data_file.h"

namespace troupe {

// Lets the module read a file that is open only now and then.
class LentFile {
 public:
  void Lend(const DataFile* file) { file_ = file; }
  // Valid for as long as this is.
  ByteReader Reader();
  // The file's own error if it could not be read, and otherwise DATA_LOSS.
  absl::Status Explain(const ArrowFailure& failure) const;

 private:
  const DataFile* file_ = nullptr;
  absl::Status read_status_;
};

// The DecodedEntries::repeats of one row, which every row must have. Its size
// is the number of values in a row.
using RowPattern = std::vector<int16_t>;

// The lengths of the row's `depth` lists, outermost first, unless it is ragged.
std::optional<Shape> ShapeOfRow(const RowPattern& pattern, int depth);

// For one thread at a time. After an error it is of no further use. Errors name
// neither the file nor the cell, whose row is then row().
class ChunkCursor {
 public:
  // Takes so many values of the column's dtype, as in DecodedEntries.
  using Consumer = absl::FunctionRef<void(const void* values, int64_t count)>;

  // The chunk's first row is row `first_row` of the file. All the references
  // must outlive the cursor.
  ChunkCursor(const ArrowModule& arrow, const StoredColumn& column,
              const StoredChunk& chunk, int64_t first_row);
  ChunkCursor(const ChunkCursor&) = delete;
  ChunkCursor& operator=(const ChunkCursor&) = delete;

  // The other calls need a file. It is null between reads.
  void Lend(const DataFile* file) { file_.Lend(file); }

  // These two are for a new cursor, and use it up.
  absl::StatusOr<RowPattern> FirstRowPattern();
  absl::StatusOr<std::vector<StoredPage>> ListPages();

  // Both move on to `row`, on the assumption that each row before it has
  // `width` entries. The first is for a new cursor, and the page in which the
  // row starts. The second is for one that has read.
  absl::Status StartAt(const StoredPage& page, int64_t row, int64_t width);
  absl::Status SkipTo(int64_t row, int64_t width);

  // Gives `use` the values of the rows before `end`. A null and a list that
  // differs from `pattern` are INVALID_ARGUMENT.
  absl::Status ReadTo(int64_t end, const RowPattern& pattern,
                      const StopSignal& stop, Consumer use);

  const StoredChunk& chunk() const { return chunk_; }
  int64_t row() const { return row_; }
  int64_t held_bytes() const { return decoder_ ? decoder_->held_bytes() : 0; }

 private:
  absl::Status SkipEntries(int64_t count);
  // Makes sure that some entries are decoded and unused, unless the chunk has
  // ended. Gives how many are.
  absl::StatusOr<int64_t> Fill(int64_t most);
  // How many of the next `count` entries continue the rows as they should.
  int64_t CountRegular(const RowPattern& pattern, int64_t place,
                       int64_t count) const;
  // The error for the next entry, which was to be at `place` in its row.
  absl::Status Irregular(const RowPattern& pattern, int64_t place);

  const ArrowModule& arrow_;
  const StoredColumn& column_;
  const StoredChunk& chunk_;
  const int64_t first_row_;
  LentFile file_;
  std::unique_ptr<ChunkDecoder> decoder_;  // Null until it is needed.
  DecodedEntries entries_;
  int64_t used_ = 0;  // Of those.
  int64_t row_;
};

// Where the latest reads of a source's Parquet files ended, so that the next
// need not decode a page again. What it keeps has a bound. Thread-safe.
class PausedCursors {
 public:
  // The furthest in the rows [first, last] of `chunk`, or null.
  std::unique_ptr<ChunkCursor> Take(const StoredChunk& chunk, int64_t first,
                                    int64_t last);
  void Put(std::unique_ptr<ChunkCursor> cursor);
  // Drops the cursors of those chunks, which are about to go.
  void Forget(absl::Span<const StoredChunk> chunks);

 private:
  std::unique_ptr<ChunkCursor> Remove(size_t index)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Mutex mutex_;
  std::vector<std::unique_ptr<ChunkCursor>> cursors_ ABSL_GUARDED_BY(mutex_);
  int64_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::minstd_rand random_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_PARQUET_CHUNK_CURSOR_H_
