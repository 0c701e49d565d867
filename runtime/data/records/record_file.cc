#include "runtime/data/records/record_file.h"

#include <algorithm>
#include <utility>

#include "runtime/core/status.h"

namespace troupe {
namespace {

// For a whole source. They decide its block_rows, and so a large one's order.
constexpr int64_t kMostMarks = 32 << 10;
constexpr int64_t kLeastMarkBytes = 32 << 10;
constexpr int64_t kMostAccessPoints = 256;
constexpr int64_t kLeastAccessPointBytes = 128 << 10;

constexpr int64_t kRowsBetweenStopChecks = 256;

}  // namespace

absl::Status IndexRecords(const DataFile& file, const RecordFormat& format,
                          int64_t first_offset, int64_t records_before,
                          int64_t source_bytes, const StopSignal& stop,
                          pb::SourceFile& described) {
  pb::RecordIndex& index = *described.mutable_index();
  const bool is_plain = index.packing() == pb::RecordIndex::PLAIN;
  const int64_t spacing =
      is_plain
          ? std::max(kLeastMarkBytes, source_bytes / kMostMarks)
          : std::max(kLeastAccessPointBytes, source_bytes / kMostAccessPoints);
  ByteStream stream(file, index.packing());
  stream.Survey(index, spacing);
  TROUPE_RETURN_IF_ERROR(stream.Skip(first_offset));
  FileRecord record = {.number = records_before};
  int64_t rows = 0;
  int64_t next_mark = 0;
  int points_passed = 0;
  for (;; ++rows) {
    const int64_t offset = stream.offset();
    bool is_marked = rows == 0 || (is_plain && offset >= next_mark);
    for (; points_passed < index.point_size() &&
           index.point(points_passed).offset() <= offset;
         ++points_passed)
      is_marked = true;
    if (is_marked) {
      TROUPE_RETURN_IF_ERROR(stop.Check());
      index.add_row(rows);
      index.add_offset(offset);
      index.add_records_before(record.number);
      next_mark = offset + spacing;
    }
    TROUPE_ASSIGN_OR_RETURN(const bool has_row, format.Next(stream, record));
    if (!has_row) break;
  }
  described.set_rows(rows);
  described.set_block_rows(std::max<int64_t>(rows / index.row_size(), 1));
  described.set_unpacked_bytes(stream.offset());
  described.set_checked_end(stream.stored_offset());
  described.set_checksum(stream.checksum());
  return file.CheckUnchanged(file.stamp());
}

PausedReads::Cursor PausedReads::Take(const void* file, int64_t first,
                                      int64_t last) {
  const LockGuard lock(mutex_);
  auto best = cursors_.end();
  for (auto at = cursors_.begin(); at != cursors_.end(); ++at) {
    if (at->file != file || at->row < first || at->row > last) continue;
    best = at;
    first = at->row;
  }
  if (best == cursors_.end()) return {};
  Cursor taken = std::move(*best);
  cursors_.erase(best);
  return taken;
}

void PausedReads::Put(Cursor cursor) {
  cursor.stream->Pause();
  const LockGuard lock(mutex_);
  cursors_.push_back(std::move(cursor));
  if (cursors_.size() > most_) cursors_.pop_front();
}

RecordFile::RecordFile(std::string path, DataFile::Stamp stamp,
                       const pb::SourceFile& described,
                       std::unique_ptr<const RecordFormat> format,
                       PausedReads& paused)
    : path_(std::move(path)),
      stamp_(stamp),
      described_(described),
      format_(std::move(format)),
      paused_(paused) {}

absl::StatusOr<PausedReads::Cursor> RecordFile::CursorBefore(
    int64_t row, const DataFile& file) const {
  const pb::RecordIndex& index = described_.index();
  const auto mark = static_cast<int>(
      std::upper_bound(index.row().begin(), index.row().end(), row) -
      index.row().begin() - 1);
  if (mark < 0 || mark >= index.offset_size() ||
      mark >= index.records_before_size() || index.row(mark) > row)
    return InvalidArgument("the file's index is malformed");
  PausedReads::Cursor cursor = paused_.Take(this, index.row(mark), row);
  if (cursor.stream != nullptr) {
    cursor.stream->Resume(file);
    return cursor;
  }
  cursor = {this, index.row(mark), index.records_before(mark),
            std::make_unique<ByteStream>(file, index.packing())};
  TROUPE_RETURN_IF_ERROR(cursor.stream->Seek(index, index.offset(mark)));
  return cursor;
}

absl::Status RecordFile::Read(
    int64_t begin, int64_t end, const StopSignal& stop,
    absl::FunctionRef<absl::Status(const FileRecord&)> use) const {
  TROUPE_ASSIGN_OR_RETURN(const DataFile file, DataFile::Open(path_));
  const auto read = [&]() -> absl::Status {
    TROUPE_ASSIGN_OR_RETURN(PausedReads::Cursor cursor,
                            CursorBefore(begin, file));
    FileRecord record = {.number = cursor.records_before};
    for (; cursor.row < end; ++cursor.row) {
      if (cursor.row % kRowsBetweenStopChecks == 0)
        TROUPE_RETURN_IF_ERROR(stop.Check());
      TROUPE_ASSIGN_OR_RETURN(const bool has_row,
                              format_->Next(*cursor.stream, record));
      if (!has_row) return FileHasChanged();
      if (cursor.row >= begin) TROUPE_RETURN_IF_ERROR(use(record));
    }
    cursor.records_before = record.number;
    if (end < described_.rows()) paused_.Put(std::move(cursor));
    return absl::OkStatus();
  };
  absl::Status status = read();
  // A change is the cause of whatever else went wrong.
  TROUPE_RETURN_IF_ERROR(file.CheckUnchanged(stamp_));
  return status;
}

}  // namespace troupe
