#ifndef TROUPE_CLUSTER_TRAINING_PREPARE_JOB_DATA_H_
#define TROUPE_CLUSTER_TRAINING_PREPARE_JOB_DATA_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cluster/training/prepare/job.h"
#include "proto/job.pb.h"
#include "runtime/core/dtype.h"
#include "runtime/core/shape.h"
#include "runtime/data/source/input_data.h"
#include "runtime/io/file_system.h"

namespace troupe {

// The input's `file`, or else its `images`.
const std::string& PathOfInput(const pb::Job::Input& input);

// Such as "train.input[1].images", for BlameField.
std::string FieldOfInput(const std::string& step, int index,
                         const pb::Job::Input& input);

// The file of that name, or else those that match it, sorted. A folder on the
// way that cannot be listed is an error. A folder of Parquet files stands for
// those.
absl::StatusOr<std::vector<std::string>> FilesMatching(
    const std::string& pattern, const FileSystem& disk = FileSystem::Local());

struct DataOptions {
  Indexing indexing;
  // Whether to pass over the pictures that lie beside the classes' folders.
  bool skips_loose_pictures = false;
};

// Finds an input's files or pictures, and checks that their rows suit a tensor
// of `dtype` whose batches have `shape`. Errors name the file.
absl::StatusOr<InputData> FindInputData(const pb::Job::Input& input,
                                        DType dtype, const PartialShape& shape,
                                        const DataOptions& options = {});

}  // namespace troupe

#endif  // TROUPE_CLUSTER_TRAINING_PREPARE_JOB_DATA_H_
