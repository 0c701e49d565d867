#ifndef TROUPE_CLUSTER_TRAINING_PREPARE_JOB_DATA_H_
#define TROUPE_CLUSTER_TRAINING_PREPARE_JOB_DATA_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/job.pb.h"
#include "runtime/core/dtype.h"
#include "runtime/core/shape.h"
#include "runtime/io/file_system.h"

namespace troupe {

// The arrays that one input of a job takes its rows from.
struct InputData {
  std::vector<std::string> files;
  // For each file, a member of a .npz or nothing.
  std::vector<std::string> arrays;
  int64_t rows = 0;
  Shape row_shape;  // As the model is to see it.
};

// The shape that a row takes in a batch of the shape `batch`, if it fits. It
// may gain or lose dimensions of 1, or be flattened. `batch` is no scalar.
std::optional<Shape> FitRow(const Shape& row, const PartialShape& batch);

// The file of that name, or else those that match it, sorted. A folder on the
// way that cannot be listed is an error.
absl::StatusOr<std::vector<std::string>> FilesMatching(
    const std::string& pattern, const FileSystem& disk = FileSystem::Local());

// Finds an input's files, and checks that their rows suit a tensor of `dtype`
// whose batches have `shape`. Of a large file only the header is read. Errors
// name the file.
absl::StatusOr<InputData> FindInputData(const pb::Job::Input& input,
                                        DType dtype, const PartialShape& shape);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_TRAINING_PREPARE_JOB_DATA_H_
