#ifndef TROUPE_CLUSTER_SCORING_PARTIAL_RESULTS_H_
#define TROUPE_CLUSTER_SCORING_PARTIAL_RESULTS_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cluster/scoring/batches.h"
#include "cluster/scoring/result_column.h"
#include "runtime/core/cancellation.h"
#include "runtime/core/mutex.h"
#include "runtime/core/tensor.h"
#include "runtime/io/file_system.h"

namespace troupe {

// Checksums of all that decides a scoring job's results.
struct ScoringIdentity {
  uint64_t model = 0;
  uint64_t data = 0;
  uint64_t request = 0;  // The batch size, the outputs and the like.
};

// The batches that a job has scored, in whatever order they came. They are
// appended to one file as records with checksums, so a kill or an error at any
// moment leaves a shorter list. docs/formats.md has the layout. The caller
// keeps other runs from the file. Thread-safe.
class PartialResults {
 public:
  // The results of consecutive batches that are not yet stored.
  struct Record {
    BatchRange batches;
    std::string elements;
  };

  // Gives all the batches in order, and holds one record at a time. For one
  // thread, once no batch is missing.
  class Reader {
   public:
    explicit Reader(const PartialResults& results) : results_(results) {}

    // A tensor for each column, or none after the last batch.
    absl::StatusOr<std::vector<Tensor>> Next();

   private:
    const PartialResults& results_;
    BatchRange batches_;                       // What is left of the record.
    std::shared_ptr<const std::string> body_;  // Of the record.
    absl::string_view elements_;
    std::vector<ResultColumn> columns_;
  };

  struct Options {
    std::string path;
    ScoringIdentity identity;
    Batching batching;
    std::vector<ResultColumn> columns;
    bool resumes = true;  // Whether what is in the file may count.
    std::function<void(const std::string&)> log;  // Only Open calls it.
  };

  // Takes up the intact records that the file has. One of another identity is
  // started afresh, and one of a later version is FAILED_PRECONDITION.
  static absl::StatusOr<std::unique_ptr<PartialResults>> Open(
      Options options, const FileSystem& disk = FileSystem::Local());

  const std::string& path() const { return options_.path; }
  const Batching& batching() const { return options_.batching; }
  std::vector<ResultColumn> columns() const;
  int64_t stored_batches() const;
  int64_t stored_rows() const;
  std::vector<BatchRange> Missing() const;

  // Adds a batch's results to `record`, which must be empty or end at `batch`.
  // Each must have a row for each of the batch's, and rows of the shape that it
  // had in other batches.
  absl::Status Add(int64_t batch, absl::Span<const Tensor> results,
                   Record& record);

  // Writes `record` and empties it. After one error, every call returns it.
  absl::Status Store(Record& record);

  // Ends the storing, with all of it on disk.
  absl::Status Close();
  absl::Status Remove();

 private:
  struct Place {
    int64_t end_batch = 0;
    int64_t offset = 0;
  };

  PartialResults(Options options, const FileSystem& disk)
      : options_(std::move(options)), disk_(disk), columns_(options_.columns) {}

  std::string Header() const;
  // Leaves `size_` at 0 if there is nothing to go on from.
  absl::Status Recover() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<bool> HasOwnHeader(absl::string_view file) const;
  // Notes the record at `size_`. False if it is damaged, or does not fit in.
  bool TakeUp(absl::string_view body) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CheckShapes(int64_t batch, absl::Span<const Tensor> results);

  const Options options_;
  const FileSystem& disk_;

  mutable Mutex mutex_;
  std::vector<ResultColumn> columns_ ABSL_GUARDED_BY(mutex_);
  // The batch that their shapes are from.
  std::optional<int64_t> shaped_by_ ABSL_GUARDED_BY(mutex_);
  std::map<int64_t, Place> places_ ABSL_GUARDED_BY(mutex_);  // By first batch.
  std::unique_ptr<OpenFile> file_ ABSL_GUARDED_BY(mutex_);
  int64_t size_ ABSL_GUARDED_BY(mutex_) = 0;  // Of its intact part.
  Clock::time_point next_sync_ ABSL_GUARDED_BY(mutex_);
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_SCORING_PARTIAL_RESULTS_H_
