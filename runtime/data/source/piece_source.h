#ifndef TROUPE_RUNTIME_DATA_SOURCE_PIECE_SOURCE_H_
#define TROUPE_RUNTIME_DATA_SOURCE_PIECE_SOURCE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "proto/data.pb.h"
#include "runtime/core/mutex.h"
#include "runtime/data/records/record_file.h"
#include "runtime/data/source/row_source.h"

namespace troupe {

// A source whose files are read a range of rows at a time. It divides the rows
// into the equal pieces of pb::Pieces. A piece is read when one of its rows is
// wanted, and kept until all have been, or until there are too many pieces.
class PieceSource : public RowSource {
 public:
  // One file. Thread-safe. Its errors do not name it.
  class Shard {
   public:
    virtual ~Shard() = default;

    // Fills a tensor for each field with the rows from `begin` on.
    virtual absl::Status Read(int64_t begin, absl::Span<Tensor> fields,
                              const StopSignal& stop) const = 0;
  };

  // Whether the constructor may be given `source`.
  static bool HasPieces(const pb::Source& source);

  PieceSource(const pb::Source& source, const SourceTools& tools);

  absl::Status Read(absl::Span<RowBatch> batches, const StopSignal& stop) final;

 protected:
  // The file at `path` has `stamp`, and is the one that is described. Called
  // once for each file that is read, on several threads.
  virtual absl::StatusOr<std::unique_ptr<Shard>> OpenShard(
      const std::string& path, DataFile::Stamp stamp,
      const pb::SourceFile& described, PausedReads& paused) const = 0;

  const pb::Source& source() const { return source_; }
  const SourceTools& tools() const { return tools_; }

 private:
  struct Piece {
    std::vector<Tensor> fields;
    int64_t rows_given = 0;
    int64_t last_call = 0;
  };
  struct LazyShard {
    Mutex mutex;
    std::unique_ptr<Shard> shard ABSL_GUARDED_BY(mutex);
  };

  std::vector<int64_t> MissingPieces(absl::Span<const RowBatch> batches)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Load(absl::Span<const int64_t> numbers, const StopSignal& stop)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Evict() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<Piece> ReadPiece(int64_t number, const StopSignal& stop);
  absl::StatusOr<const Shard*> ShardOf(int file, const StopSignal& stop);

  const pb::Source& source_;
  const SourceTools tools_;
  const JoinedFiles joined_files_;
  const int64_t rows_;
  const int64_t piece_rows_;
  PausedReads paused_;
  std::vector<LazyShard> opened_;
  Mutex mutex_;  // Held for a whole Read.
  absl::flat_hash_map<int64_t, Piece> pieces_ ABSL_GUARDED_BY(mutex_);
  int64_t calls_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_SOURCE_PIECE_SOURCE_H_
