#include "runtime/data/parquet/parquet_file.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/core/status.h"
#include "runtime/data/parquet/load_arrow.h"
#include "runtime/data/parquet/stored_values.h"
#include "runtime/data/table/column_names.h"

namespace troupe {
namespace {

// So that the values in a group can be counted without overflow.
constexpr int64_t kMostRowsInGroup = int64_t{1} << 36;

// Values that are made once, when they are first needed, and then never move.
// Thread-safe; two threads may both make one, and the first counts.
template <typename Key, typename Value>
class MadeOnce {
 public:
  absl::StatusOr<const Value*> Get(
      const Key& key, absl::FunctionRef<absl::StatusOr<Value>()> make) const {
    {
      const LockGuard lock(mutex_);
      if (const auto found = values_.find(key); found != values_.end())
        return &found->second;
    }
    TROUPE_ASSIGN_OR_RETURN(Value value, make());
    const LockGuard lock(mutex_);
    return &values_.try_emplace(key, std::move(value)).first->second;
  }

 private:
  mutable Mutex mutex_;
  mutable std::map<Key, Value> values_ ABSL_GUARDED_BY(mutex_);
};

// Copies decoded values into `to`, from element `at`.
void StoreDecoded(const void* values, int64_t count, Tensor& to, int64_t at) {
  if (to.dtype() == DType::kString) {
    std::copy_n(static_cast<const std::string_view*>(values), count,
                to.data<std::string>() + at);
  } else {
    const size_t size = ElementSize(to.dtype());
    std::memcpy(to.raw() + at * size, values, count * size);
  }
}

class ParquetFile final : public TableFile {
 public:
  ParquetFile(const ArrowModule& arrow, std::string path, DataFile::Stamp stamp,
              ParquetFooter footer, std::shared_ptr<PausedCursors> paused)
      : arrow_(arrow),
        path_(std::move(path)),
        stamp_(stamp),
        columns_(std::move(footer.columns)),
        groups_(std::move(footer.groups)),
        paused_(std::move(paused)) {
    for (const StoredColumn& column : columns_) names_.push_back(column.name);
    std::erase_if(groups_,
                  [](const StoredGroup& group) { return group.rows == 0; });
    for (const StoredGroup& group : groups_)
      starts_.push_back(starts_.back() + group.rows);
  }

  ~ParquetFile() override {
    for (const StoredGroup& group : groups_) paused_->Forget(group.chunks);
  }

  const std::vector<std::string>& columns() const override { return names_; }
  int64_t rows() const override { return starts_.back(); }

  // A writer ends pages at a size or at a count of rows. The largest chunk of
  // the first group shows how large they are.
  int64_t block_rows() const override {
    if (groups_.empty() || columns_.empty()) return 1;
    const StoredGroup& group = groups_.front();
    const auto largest =
        std::ranges::max_element(group.chunks, {}, &StoredChunk::plain_bytes);
    const auto pages = WithFile([&](const DataFile& file) {
      return PagesOf(file,
                     {0, static_cast<int>(largest - group.chunks.begin())});
    });
    // A read reports the error, if the column is wanted.
    if (!pages.ok() || (*pages)->empty()) return group.rows;
    const int64_t page_bytes = largest->plain_bytes / std::ssize(**pages);
    double first_pages = 1;
    double all_pages = 1;
    for (const StoredChunk& chunk : group.chunks) {
      first_pages += std::min(chunk.plain_bytes, page_bytes);
      all_pages += chunk.plain_bytes;
    }
    return std::max<int64_t>(group.rows * (first_pages / all_pages), 1);
  }

  DType TypeOf(int column) const override {
    const StoredColumn& stored = columns_[column];
    return stored.dtype != DType::kInvalid ? stored.dtype : DType::kString;
  }

  absl::StatusOr<Shape> CellShape(const Request& request) const override {
    TROUPE_RETURN_IF_ERROR(
        CheckReadableAs(columns_[request.column], request.dtype));
    TROUPE_ASSIGN_OR_RETURN(const RowPattern* pattern,
                            PatternOf(request.column));
    const std::optional<Shape> shape =
        ShapeOfRow(*pattern, columns_[request.column].depth);
    if (shape) return *shape;
    return AtCell(InvalidArgument("the inner lists differ in length; pad them"),
                  0, request.column);
  }

  // A dictionary hides the size from the footer, so the first rows count too.
  int64_t TextBytes(int column) const override {
    constexpr int64_t kSampledRows = 16;
    constexpr double kMostBytes = 1e18;
    double stored = 0;
    for (const StoredGroup& group : groups_)
      stored += group.chunks[column].plain_bytes;
    double sampled = 0;
    const int64_t count = std::min(rows(), kSampledRows);
    const auto sample = Read(0, count, {{column, DType::kString}}, {});
    if (sample.ok()) {
      for (const std::string& text : sample->front().values.flat<std::string>())
        sampled += static_cast<double>(text.size()) * rows() / count;
    }
    return std::min(std::max(stored, sampled), kMostBytes);
  }

  absl::StatusOr<std::vector<Cells>> Read(
      int64_t begin, int64_t end, absl::Span<const Request> requests,
      const StopSignal& stop) const override {
    return WithFile(
        [&](const DataFile& file) -> absl::StatusOr<std::vector<Cells>> {
          std::vector<Cells> cells;
          for (const Request& request : requests) {
            TROUPE_ASSIGN_OR_RETURN(
                cells.emplace_back().values,
                ReadColumn(file, begin, end, request, stop));
          }
          return cells;
        });
  }

 private:
  struct ChunkPlace {
    auto operator<=>(const ChunkPlace&) const = default;

    size_t group = 0;
    int column = 0;
  };

  // A change to the file explains any other error, so it comes first.
  template <typename Work>
  std::invoke_result_t<Work, const DataFile&> WithFile(const Work& work) const {
    TROUPE_ASSIGN_OR_RETURN(const DataFile file, DataFile::Open(path_));
    auto result = work(file);
    TROUPE_RETURN_IF_ERROR(file.CheckUnchanged(stamp_));
    return result;
  }

  const StoredChunk& ChunkAt(ChunkPlace place) const {
    return groups_[place.group].chunks[place.column];
  }

  std::unique_ptr<ChunkCursor> NewCursor(const DataFile& file,
                                         ChunkPlace place) const {
    auto cursor = std::make_unique<ChunkCursor>(
        arrow_, columns_[place.column], ChunkAt(place), starts_[place.group]);
    cursor->Lend(&file);
    return cursor;
  }

  absl::Status AtCell(const absl::Status& status, int64_t row,
                      int column) const {
    if (status.ok()) return status;
    return Annotate(status, CellName(RowNumber(row), names_[column]));
  }

  absl::StatusOr<const RowPattern*> PatternOf(int column) const {
    return patterns_.Get(column, [&]() -> absl::StatusOr<RowPattern> {
      if (columns_[column].depth == 0 || groups_.empty()) return RowPattern(1);
      return WithFile([&](const DataFile& file) -> absl::StatusOr<RowPattern> {
        auto pattern = NewCursor(file, {0, column})->FirstRowPattern();
        TROUPE_RETURN_IF_ERROR(AtCell(pattern.status(), 0, column));
        return pattern;
      });
    });
  }

  absl::StatusOr<const std::vector<StoredPage>*> PagesOf(
      const DataFile& file, ChunkPlace place) const {
    return pages_.Get(place,
                      [&] { return NewCursor(file, place)->ListPages(); });
  }

  absl::StatusOr<Tensor> ReadColumn(const DataFile& file, int64_t begin,
                                    int64_t end, const Request& request,
                                    const StopSignal& stop) const {
    const StoredColumn& column = columns_[request.column];
    TROUPE_RETURN_IF_ERROR(CheckReadableAs(column, request.dtype));
    TROUPE_ASSIGN_OR_RETURN(const RowPattern* pattern,
                            PatternOf(request.column));
    TROUPE_ASSIGN_OR_RETURN(
        Tensor stored,
        Tensor::Allocate(column.dtype, {end - begin, std::ssize(*pattern)}));
    int64_t filled = 0;
    const auto store = [&](const void* values, int64_t count) {
      StoreDecoded(values, count, stored,
                   std::exchange(filled, filled + count));
    };
    size_t group =
        std::ranges::upper_bound(starts_, begin) - starts_.begin() - 1;
    for (int64_t row = begin; row < end; row = starts_[++group]) {
      const ChunkPlace place = {group, request.column};
      const absl::Status read =
          ReadChunk(file, place, *pattern, row,
                    std::min(end, starts_[group + 1]), stop, store);
      if (read.ok()) continue;
      if (column.depth > 0)
        TROUPE_RETURN_IF_ERROR(CheckAllRows(file, place, *pattern, stop));
      return read;
    }
    return ValuesAs(request.dtype, column, stored, begin);
  }

  // Rows [begin, end) of the file, which lie in one group.
  absl::Status ReadChunk(const DataFile& file, ChunkPlace place,
                         const RowPattern& pattern, int64_t begin, int64_t end,
                         const StopSignal& stop,
                         ChunkCursor::Consumer use) const {
    auto cursor = CursorAt(file, place, std::ssize(pattern), begin);
    TROUPE_RETURN_IF_ERROR(AtCell(cursor.status(), begin, place.column));
    const absl::Status read = (*cursor)->ReadTo(end, pattern, stop, use);
    TROUPE_RETURN_IF_ERROR(AtCell(read, (*cursor)->row(), place.column));
    (*cursor)->Lend(nullptr);
    if (end < starts_[place.group + 1]) paused_->Put(*std::move(cursor));
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<ChunkCursor>> CursorAt(const DataFile& file,
                                                        ChunkPlace place,
                                                        int64_t width,
                                                        int64_t row) const {
    const StoredChunk& chunk = ChunkAt(place);
    if (chunk.entries % width != 0 ||
        chunk.entries / width != groups_[place.group].rows)
      return DataLoss("the file is damaged: the footer gives the column ",
                      chunk.entries, " values for ", groups_[place.group].rows,
                      " rows");
    const int64_t first_row = starts_[place.group];
    TROUPE_ASSIGN_OR_RETURN(const auto* pages, PagesOf(file, place));
    const StoredPage& page = std::ranges::upper_bound(
        *pages, (row - first_row) * width, {}, &StoredPage::first_entry)[-1];
    std::unique_ptr<ChunkCursor> cursor =
        paused_->Take(chunk, first_row + page.first_entry / width, row);
    if (cursor != nullptr) {
      cursor->Lend(&file);
      TROUPE_RETURN_IF_ERROR(cursor->SkipTo(row, width));
    } else {
      cursor = NewCursor(file, place);
      TROUPE_RETURN_IF_ERROR(cursor->StartAt(page, row, width));
    }
    return cursor;
  }

  // A list of another length moves all the later rows of its chunk, so the row
  // that is at fault can be found only from the chunk's start.
  absl::Status CheckAllRows(const DataFile& file, ChunkPlace place,
                            const RowPattern& pattern,
                            const StopSignal& stop) const {
    const std::unique_ptr<ChunkCursor> cursor = NewCursor(file, place);
    const absl::Status read = cursor->ReadTo(starts_[place.group + 1], pattern,
                                             stop, [](const void*, int64_t) {});
    return AtCell(read, cursor->row(), place.column);
  }

  const ArrowModule& arrow_;
  const std::string path_;
  const DataFile::Stamp stamp_;
  const std::vector<StoredColumn> columns_;
  std::vector<std::string> names_;
  std::vector<StoredGroup> groups_;    // Those that have rows.
  std::vector<int64_t> starts_ = {0};  // Each one's first row, and the end.
  const std::shared_ptr<PausedCursors> paused_;
  MadeOnce<int, RowPattern> patterns_;
  MadeOnce<ChunkPlace, std::vector<StoredPage>> pages_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<TableFile>> OpenParquet(
    std::string path, const DataFile& file,
    std::shared_ptr<PausedCursors> paused) {
  TROUPE_ASSIGN_OR_RETURN(const ArrowModule* arrow, LoadArrow());
  LentFile lent;
  lent.Lend(&file);
  ParquetFooter footer;
  TROUPE_RETURN_IF_ERROR(
      lent.Explain(arrow->ReadFooter(lent.Reader(), file.bytes(), footer)));
  for (const StoredGroup& group : footer.groups) {
    if (group.rows > kMostRowsInGroup)
      return DataLoss("the file is damaged: a row group has ", group.rows,
                      " rows");
  }
  return std::make_unique<ParquetFile>(*arrow, std::move(path), file.stamp(),
                                       std::move(footer), std::move(paused));
}

}  // namespace troupe
