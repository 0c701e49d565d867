// Decoding serialized Example and SequenceExample records.
#ifndef TROUPE_RUNTIME_IO_PROTOS_EXAMPLE_H_
#define TROUPE_RUNTIME_IO_PROTOS_EXAMPLE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "runtime/core/tensor.h"

namespace troupe {

// One feature's values in one record. It points into its ExampleBatch.
struct FeatureValues {
  // Writes the values into a tensor of `dtype`, from flat element `offset` on.
  void CopyTo(Tensor& tensor, int64_t offset) const;

  DType dtype = DType::kInvalid;  // Invalid if the record lacks the feature.
  int64_t size = 0;
  const void* data = nullptr;  // Numbers, or pointers to strings.
};

// One feature list in every record of a batch.
struct FeatureSteps {
  std::vector<FeatureValues> steps;  // Those of each record in turn.
  // Record i has the steps [splits[i], splits[i + 1]).
  std::vector<int64_t> splits = {0};
  int64_t missing_from = -1;  // The first record that lacks the list, if any.
};

// Some features of a batch of records. Copies share the values. It never
// changes once it is made, so any thread may use it.
class ExampleBatch {
 public:
  // Keeps the features called `names`. If a record has one twice, the last
  // counts. A damaged record is INVALID_ARGUMENT.
  static absl::StatusOr<ExampleBatch> Parse(
      absl::Span<const std::string> records,
      absl::Span<const std::string> names);

  // The same for SequenceExample records, where `names` are in the context.
  static absl::StatusOr<ExampleBatch> ParseSequences(
      absl::Span<const std::string> records,
      absl::Span<const std::string> names,
      absl::Span<const std::string> list_names);

  const FeatureSteps& list(size_t name) const { return lists_[name]; }

  // The feature names[name] in each record.
  absl::Span<const FeatureValues> feature(size_t name) const {
    return features_[name];
  }

 private:
  std::shared_ptr<void> storage_;
  std::vector<std::vector<FeatureValues>> features_;
  std::vector<FeatureSteps> lists_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_PROTOS_EXAMPLE_H_
