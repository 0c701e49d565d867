#include "runtime/data/parquet/chunk_cursor.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <optional>
#include <string_view>
#include <utility>

#include "runtime/core/status.h"

namespace troupe {
namespace {

constexpr int64_t kMostValuesInCell = int64_t{1} << 26;
constexpr int64_t kMostPausedCursorBytes = int64_t{32} << 20;
constexpr int64_t kAnyEntries = std::numeric_limits<int64_t>::max();

absl::Status NullCell(const StoredColumn& column) {
  return InvalidArgument(column.depth == 0
                             ? "the value is missing (null)"
                             : "the list is null or empty, or holds a null",
                         "; fill it in, or remove the row");
}

absl::Status ChunkEndsEarly() {
  return DataLoss("the file is damaged: the column ends before its row group");
}

}  // namespace

std::optional<Shape> ShapeOfRow(const RowPattern& pattern, int depth) {
  Shape shape;
  int64_t outer_stride = std::ssize(pattern);
  for (int level = 1; level <= depth; ++level) {
    // The elements of the lists at this level must start at equal distances.
    const auto starts_one = [&](int16_t repeat) { return repeat <= level; };
    const int64_t stride =
        std::find_if(pattern.begin() + 1, pattern.end(), starts_one) -
        pattern.begin();
    if (outer_stride % stride != 0) return std::nullopt;
    for (int64_t i = 0; i < std::ssize(pattern); ++i) {
      if (starts_one(pattern[i]) != (i % stride == 0)) return std::nullopt;
    }
    shape.push_back(outer_stride / stride);
    outer_stride = stride;
  }
  return shape;
}

ByteReader LentFile::Reader() {
  return [this](int64_t offset, int64_t size, char* target) {
    read_status_.Update(file_->Read(offset, absl::MakeSpan(target, size)));
    return read_status_.ok();
  };
}

absl::Status LentFile::Explain(const ArrowFailure& failure) const {
  TROUPE_RETURN_IF_ERROR(read_status_);
  if (!failure) return absl::OkStatus();
  return DataLoss("cannot be read as Parquet: ", *failure);
}

ChunkCursor::ChunkCursor(const ArrowModule& arrow, const StoredColumn& column,
                         const StoredChunk& chunk, int64_t first_row)
    : arrow_(arrow),
      column_(column),
      chunk_(chunk),
      first_row_(first_row),
      row_(first_row) {}

absl::StatusOr<RowPattern> ChunkCursor::FirstRowPattern() {
  RowPattern pattern;
  for (;; ++used_) {
    TROUPE_ASSIGN_OR_RETURN(const int64_t ready, Fill(kAnyEntries));
    if (!pattern.empty() && (ready == 0 || entries_.repeats[used_] == 0))
      return pattern;
    if (ready == 0) return ChunkEndsEarly();
    if (used_ >= entries_.leading_values) return NullCell(column_);
    if (std::ssize(pattern) == kMostValuesInCell)
      return InvalidArgument("the list has more than ", kMostValuesInCell,
                             " values, which is the limit");
    pattern.push_back(pattern.empty() ? int16_t{0} : entries_.repeats[used_]);
  }
}

absl::StatusOr<std::vector<StoredPage>> ChunkCursor::ListPages() {
  std::vector<StoredPage> pages;
  TROUPE_RETURN_IF_ERROR(
      file_.Explain(arrow_.ListPages(file_.Reader(), column_, chunk_, pages)));
  return pages;
}

absl::Status ChunkCursor::StartAt(const StoredPage& page, int64_t row,
                                  int64_t width) {
  row_ = row;
  TROUPE_RETURN_IF_ERROR(file_.Explain(
      arrow_.OpenChunk(file_.Reader(), column_, chunk_, page, decoder_)));
  return SkipEntries((row - first_row_) * width - page.first_entry);
}

absl::Status ChunkCursor::SkipTo(int64_t row, int64_t width) {
  return SkipEntries((row - std::exchange(row_, row)) * width);
}

absl::Status ChunkCursor::SkipEntries(int64_t count) {
  const int64_t decoded = std::min(count, entries_.count - used_);
  used_ += decoded;
  if (count == decoded) return absl::OkStatus();
  return file_.Explain(decoder_->Skip(count - decoded));
}

absl::Status ChunkCursor::ReadTo(int64_t end, const RowPattern& pattern,
                                 const StopSignal& stop, Consumer use) {
  const int64_t width = std::ssize(pattern);
  const size_t value_bytes = column_.dtype == DType::kString
                                 ? sizeof(std::string_view)
                                 : ElementSize(column_.dtype);
  for (int64_t place = 0; row_ < end;) {
    TROUPE_RETURN_IF_ERROR(stop.Check());
    const int64_t wanted = (end - row_) * width - place;
    TROUPE_ASSIGN_OR_RETURN(const int64_t ready, Fill(wanted));
    const int64_t count = CountRegular(pattern, place, std::min(ready, wanted));
    if (count == 0) return Irregular(pattern, place);
    use(static_cast<const char*>(entries_.values) + used_ * value_bytes, count);
    used_ += count;
    row_ += (place + count) / width;
    place = (place + count) % width;
  }
  if (column_.depth == 0) return absl::OkStatus();
  // Only the next entry shows that the last list has ended.
  TROUPE_ASSIGN_OR_RETURN(const int64_t ready, Fill(1));
  if (ready > 0 && entries_.repeats[used_] != 0) return Irregular(pattern, 0);
  return absl::OkStatus();
}

absl::StatusOr<int64_t> ChunkCursor::Fill(int64_t most) {
  if (decoder_ == nullptr)
    TROUPE_RETURN_IF_ERROR(StartAt({.offset = chunk_.offset}, first_row_, 0));
  if (used_ == entries_.count) {
    TROUPE_RETURN_IF_ERROR(file_.Explain(decoder_->Next(most, entries_)));
    used_ = 0;
  }
  return entries_.count - used_;
}

int64_t ChunkCursor::CountRegular(const RowPattern& pattern, int64_t place,
                                  int64_t count) const {
  count = std::clamp<int64_t>(entries_.leading_values - used_, 0, count);
  if (column_.depth == 0) return count;
  for (int64_t i = 0; i < count; ++i) {
    if (entries_.repeats[used_ + i] != pattern[place]) return i;
    if (++place == std::ssize(pattern)) place = 0;
  }
  return count;
}

absl::Status ChunkCursor::Irregular(const RowPattern& pattern, int64_t place) {
  const bool has_ended = used_ == entries_.count;
  if (has_ended && place == 0) return ChunkEndsEarly();
  const int repeat =
      has_ended || column_.depth == 0 ? 0 : entries_.repeats[used_];
  if (repeat == pattern[place]) return NullCell(column_);
  const char* difference = "is nested otherwise";
  if (repeat == 0) difference = "is shorter";
  if (place == 0) {
    difference = "is longer";
    row_ = std::max(row_ - 1, first_row_);
  }
  return InvalidArgument(
      "the list ", difference, " than that of the first row, which has ",
      pattern.size(), " values; pad the lists to the same length");
}

std::unique_ptr<ChunkCursor> PausedCursors::Take(const StoredChunk& chunk,
                                                 int64_t first, int64_t last) {
  const LockGuard lock(mutex_);
  std::optional<size_t> best;
  for (size_t i = 0; i < cursors_.size(); ++i) {
    const ChunkCursor& cursor = *cursors_[i];
    if (&cursor.chunk() == &chunk && cursor.row() >= first &&
        cursor.row() <= last &&
        (!best || cursor.row() > cursors_[*best]->row()))
      best = i;
  }
  return best ? Remove(*best) : nullptr;
}

void PausedCursors::Put(std::unique_ptr<ChunkCursor> cursor) {
  const LockGuard lock(mutex_);
  bytes_ += cursor->held_bytes();
  cursors_.push_back(std::move(cursor));
  // Reads go round the columns and the places, so the oldest cursor is the next
  // to be needed, unless it never is. Chance drops a fair part of both kinds.
  while (bytes_ > kMostPausedCursorBytes && cursors_.size() > 1)
    Remove(random_() % cursors_.size());
}

void PausedCursors::Forget(absl::Span<const StoredChunk> chunks) {
  const LockGuard lock(mutex_);
  for (size_t i = cursors_.size(); i-- > 0;) {
    const StoredChunk* chunk = &cursors_[i]->chunk();
    if (!std::less()(chunk, chunks.begin()) && std::less()(chunk, chunks.end()))
      Remove(i);
  }
}

std::unique_ptr<ChunkCursor> PausedCursors::Remove(size_t index) {
  std::unique_ptr<ChunkCursor> cursor = std::move(cursors_[index]);
  cursors_[index] = std::move(cursors_.back());
  cursors_.pop_back();
  bytes_ -= cursor->held_bytes();
  return cursor;
}

}  // namespace troupe
