// Finding out what an input's data holds, before a job starts.
#ifndef TROUPE_RUNTIME_DATA_SOURCE_INPUT_DATA_H_
#define TROUPE_RUNTIME_DATA_SOURCE_INPUT_DATA_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "proto/data.pb.h"
#include "runtime/core/mutex.h"
#include "runtime/data/source/row_source.h"

namespace troupe {

// An input of a model, and where a job says that its rows are.
struct InputRequest {
  std::string name;
  DType dtype = DType::kInvalid;
  PartialShape shape;  // Of a batch, and so no scalar.
  std::vector<std::string> files;
  std::string array;
  std::vector<std::string> columns;
  std::string images;  // In place of files.
  // Whether to pass over the pictures that lie beside the classes' folders.
  bool skips_loose_pictures = false;
  StopSignal stop;  // Ends the indexing of a file.
};

// The rows that one input of a job takes.
struct InputData {
  int64_t rows = 0;
  Shape row_shape;  // As the model is to see it.
  // Its files or pictures. They are equal for inputs that can be read together.
  std::shared_ptr<const pb::Source> source;
  pb::SourceField field;
  std::vector<std::string> classes;   // In order, if the input takes a class.
  std::vector<std::string> warnings;  // For the job's log.
};

// The paths of its files or pictures. An input that takes a class has none.
std::vector<std::string> FilesOf(const InputData& data);

// Remembers files' indexes, so that several inputs and several looks at a job
// read a large file only once. Thread-safe.
class DataCatalog {
 public:
  // `file` has all that a look at its start tells, and is part of a source of
  // `source_bytes`. Completes it as the same was before, or else with `index`.
  absl::Status Complete(pb::SourceFile& file, int64_t source_bytes,
                        absl::FunctionRef<absl::Status()> index);

 private:
  Mutex mutex_;
  std::map<std::string, pb::SourceFile> files_ ABSL_GUARDED_BY(mutex_);
};

// The shape that a row takes in a batch of the shape `batch`, if it fits. It
// may gain or lose dimensions of 1, or be flattened. `batch` is no scalar.
std::optional<Shape> FitRow(const Shape& row, const PartialShape& batch);

// Checks that the data suits the input. Small data is read in full, so that a
// bad value shows now. Errors name the file.
absl::StatusOr<InputData> DescribeInput(const InputRequest& request,
                                        const SourceTools& tools,
                                        DataCatalog& catalog);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_SOURCE_INPUT_DATA_H_
