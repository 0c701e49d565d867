#include "runtime/data/source/piece_source.h"

#include <algorithm>
#include <utility>

#include "runtime/core/status.h"
#include "runtime/data/records/described_file.h"

namespace troupe {
namespace {

// A shuffle by blocks has a read under way for each piece that it keeps.
size_t ReadsUnderWay(const pb::Source& source) {
  constexpr int64_t kInOrder = 32;
  return source.order().stretch_pieces() > 1
             ? std::max(source.pieces().most_kept(), kInOrder)
             : kInOrder;
}

}  // namespace

bool PieceSource::HasPieces(const pb::Source& source) {
  const pb::Pieces& pieces = source.pieces();
  return pieces.rows() > 0 && pieces.rows() <= INT32_MAX && pieces.run() > 0 &&
         pieces.most_kept() >= 0;
}

PieceSource::PieceSource(const pb::Source& source, const SourceTools& tools)
    : source_(source),
      tools_(tools),
      joined_files_(source),
      rows_(RowsOf(source)),
      piece_rows_(source.pieces().rows()),
      paused_(ReadsUnderWay(source)),
      opened_(source.file_size()) {}

absl::Status PieceSource::Read(absl::Span<RowBatch> batches,
                               const StopSignal& stop) {
  const LockGuard lock(mutex_);
  ++calls_;
  TROUPE_RETURN_IF_ERROR(Load(MissingPieces(batches), stop));
  for (RowBatch& batch : batches) {
    const std::vector<int64_t>& rows = batch.rows;
    for (int64_t i = 0, count = 0; i < std::ssize(rows); i += count) {
      Piece& piece = pieces_.find(rows[i] / piece_rows_)->second;
      const int64_t first = rows[i] % piece_rows_;
      count = 1;
      while (i + count < std::ssize(rows) && first + count < piece_rows_ &&
             rows[i + count] == rows[i] + count)
        ++count;
      for (size_t field = 0; field < piece.fields.size(); ++field)
        CopyRows(piece.fields[field], first, batch.fields[field], i, count);
      piece.rows_given += count;
      piece.last_call = calls_;
    }
  }
  Evict();
  return absl::OkStatus();
}

std::vector<int64_t> PieceSource::MissingPieces(
    absl::Span<const RowBatch> batches) {
  std::vector<int64_t> missing;
  // A shuffle wants them all soon, and they are best read in order.
  if (source_.pieces().most_kept() == 0 && source_.order().shuffle()) {
    for (int64_t number = 0; pieces_.empty() && number * piece_rows_ < rows_;
         ++number)
      missing.push_back(number);
    return missing;
  }
  int64_t previous = -1;
  for (const RowBatch& batch : batches) {
    for (const int64_t row : batch.rows) {
      const int64_t number = row / piece_rows_;
      if (std::exchange(previous, number) != number &&
          !pieces_.contains(number))
        missing.push_back(number);
    }
  }
  std::ranges::sort(missing);
  missing.erase(std::unique(missing.begin(), missing.end()), missing.end());
  return missing;
}

absl::Status PieceSource::Load(absl::Span<const int64_t> numbers,
                               const StopSignal& stop) {
  const int64_t run = source_.pieces().run();
  std::vector<size_t> starts;  // Of the runs.
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (i == 0 || numbers[i] / run != numbers[i - 1] / run) starts.push_back(i);
  }
  starts.push_back(numbers.size());
  std::vector<Piece> loaded(numbers.size());
  TROUPE_RETURN_IF_ERROR(
      tools_.ForEach(std::ssize(starts) - 1, [&](int64_t task) -> absl::Status {
        for (size_t i = starts[task]; i < starts[task + 1]; ++i) {
          TROUPE_ASSIGN_OR_RETURN(loaded[i], ReadPiece(numbers[i], stop));
        }
        return absl::OkStatus();
      }));
  for (size_t i = 0; i < numbers.size(); ++i)
    pieces_[numbers[i]] = std::move(loaded[i]);
  return absl::OkStatus();
}

void PieceSource::Evict() {
  const int64_t most = source_.pieces().most_kept();
  if (most == 0) return;
  std::vector<std::pair<int64_t, int64_t>> idle;  // Its last call and number.
  for (auto at = pieces_.begin(); at != pieces_.end();) {
    const auto& [number, piece] = *at;
    if (piece.rows_given >= piece.fields[0].dim(0)) {
      pieces_.erase(at++);
      continue;
    }
    if (piece.last_call < calls_) idle.emplace_back(piece.last_call, number);
    ++at;
  }
  if (std::ssize(pieces_) <= most) return;
  std::ranges::sort(idle);
  for (size_t i = 0; i < idle.size() && std::ssize(pieces_) > most; ++i)
    pieces_.erase(idle[i].second);
}

absl::StatusOr<PieceSource::Piece> PieceSource::ReadPiece(
    int64_t number, const StopSignal& stop) {
  const int64_t begin = number * piece_rows_;
  const int64_t count = std::min(piece_rows_, rows_ - begin);
  Piece piece;
  for (const pb::SourceField& field : source_.field()) {
    TROUPE_ASSIGN_OR_RETURN(
        piece.fields.emplace_back(),
        Tensor::Allocate(static_cast<DType>(field.dtype()),
                         {count, NumElements(field.row_shape())}));
  }
  for (int64_t done = 0; done < count;) {
    TROUPE_RETURN_IF_ERROR(stop.Check());
    const auto [file, row] = joined_files_.Locate(begin + done);
    const pb::SourceFile& described = source_.file(file);
    const int64_t end = std::min(count, done + described.rows() - row);
    std::vector<Tensor> parts;
    parts.reserve(piece.fields.size());
    for (const Tensor& field : piece.fields)
      parts.push_back(field.Rows(done, end));
    TROUPE_ASSIGN_OR_RETURN(const Shard* shard, ShardOf(file, stop));
    TROUPE_RETURN_IF_ERROR(Annotate(
        shard->Read(row, absl::MakeSpan(parts), stop), described.path()));
    done = end;
  }
  return piece;
}

absl::StatusOr<const PieceSource::Shard*> PieceSource::ShardOf(
    int file, const StopSignal& stop) {
  LazyShard& lazy = opened_[file];
  const LockGuard lock(lazy.mutex);
  if (lazy.shard != nullptr) return lazy.shard.get();
  const pb::SourceFile& described = source_.file(file);
  TROUPE_ASSIGN_OR_RETURN(const std::string path,
                          tools_.files->Resolve(described.path()));
  TROUPE_ASSIGN_OR_RETURN(const DataFile found, DataFile::Open(path));
  TROUPE_RETURN_IF_ERROR(
      Annotate(CheckIsDescribed(found, described, stop), described.path()));
  absl::StatusOr<std::unique_ptr<Shard>> shard =
      OpenShard(path, found.stamp(), described, paused_);
  TROUPE_RETURN_IF_ERROR(Annotate(shard.status(), described.path()));
  lazy.shard = *std::move(shard);
  return lazy.shard.get();
}

}  // namespace troupe
