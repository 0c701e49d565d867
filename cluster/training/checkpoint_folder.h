#ifndef TROUPE_CLUSTER_TRAINING_CHECKPOINT_FOLDER_H_
#define TROUPE_CLUSTER_TRAINING_CHECKPOINT_FOLDER_H_

#include <cstdint>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "proto/job.pb.h"
#include "runtime/io/file_lock.h"
#include "runtime/io/model/model.h"
#include "runtime/io/tensor_source.h"

namespace troupe {

// All that a job needs to go on from a step.
struct JobCheckpoint {
  int64_t step = 0;
  std::map<std::string, TensorSource> tensors;
  // When it is written: each checkpoint that is kept also keeps the latest of
  // these steps that is not after its own.
  std::set<int64_t> best_steps;
};

// Of the graph and the initial variables, as a checkpoint records them.
absl::StatusOr<int64_t> ChecksumOfModel(const Model& model);

// A job's checkpoints, which docs/training.md describes. Only one run at a time
// can have a folder open. For one thread; it writes on another of its own.
class CheckpointFolder {
 public:
  using Log = std::function<void(const std::string&)>;

  // What decides the order of the training data, beside the job's fields.
  struct Data {
    int64_t rows = 0;
    std::vector<int64_t> blocks_of_order;
  };

  // `model` must outlive the result.
  static absl::StatusOr<std::unique_ptr<CheckpointFolder>> Open(
      const pb::Job& job, const Model& model, const Data& data, Log log,
      const FileSystem& disk = FileSystem::Local());
  ~CheckpointFolder();  // Waits for a write.

  // The newest that is undamaged; nothing if there are none at all. One of
  // another model, or of another order of the data, is FAILED_PRECONDITION.
  absl::StatusOr<std::optional<JobCheckpoint>> ReadNewest();
  absl::StatusOr<JobCheckpoint> Read(int64_t step) const;

  // Waits for the write before, and returns its error if it failed. Then, on
  // another thread, writes `checkpoint` and removes old ones. It lets go of
  // each tensor once that is written, and so of all before it waits for the
  // disk.
  absl::Status StartWriting(JobCheckpoint checkpoint);

  // The error of a write that has failed, without and with waiting for it.
  absl::Status Poll();
  absl::Status Finish();

  // The step of the newest good checkpoint, or 0. Call Finish first.
  int64_t saved_step() const { return saved_step_; }
  std::string PrefixOf(int64_t step) const;

 private:
  CheckpointFolder(const Model& model, const FileSystem& disk)
      : model_(model), disk_(disk), folder_lock_(disk), file_lock_(disk) {}

  absl::Status Lock();
  absl::Status CheckHeader(const Tensor& header, int64_t step) const;
  absl::Status Write(JobCheckpoint checkpoint);
  absl::Status Prune(const std::set<int64_t>& best_steps) const;

  const Model& model_;
  const FileSystem& disk_;
  std::string folder_;
  int keep_ = 0;
  int64_t model_checksum_ = 0;
  std::vector<int64_t> data_order_;
  Log log_;
  FileLock folder_lock_;
  FileLock file_lock_;
  std::set<int64_t> damaged_steps_;
  int64_t saved_step_ = 0;
  std::future<absl::Status> writing_;
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_TRAINING_CHECKPOINT_FOLDER_H_
