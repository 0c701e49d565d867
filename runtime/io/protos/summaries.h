// The values that TensorBoard shows, each as a serialized Summary message. Such
// messages can be joined end to end, which makes one of all their values.
#ifndef TROUPE_RUNTIME_IO_PROTOS_SUMMARIES_H_
#define TROUPE_RUNTIME_IO_PROTOS_SUMMARIES_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/core/tensor.h"

namespace troupe {

std::string SummaryOfScalar(const std::string& tag, float value);

// The buckets' limits grow by a tenth from 1e-12 to 1e20, on both sides of
// zero. A value that is not finite is INVALID_ARGUMENT.
absl::StatusOr<std::string> SummaryOfHistogram(const std::string& tag,
                                               absl::Span<const double> values);

// `shape` is [height, width, channels].
std::string SummaryOfImage(const std::string& tag, const Shape& shape,
                           std::string png);

std::string SummaryOfSound(const std::string& tag, float rate, int64_t frames,
                           int64_t channels, std::string wav);

struct TensorLabels {
  std::string tag;
  std::string node_name;                // What old graphs give in its place.
  std::optional<std::string> metadata;  // A serialized SummaryMetadata.
};
absl::StatusOr<std::string> SummaryOfTensor(const TensorLabels& labels,
                                            const Tensor& tensor);

// Takes hostile bytes. What is no Summary is INVALID_ARGUMENT, and so is a tag
// that comes twice.
absl::StatusOr<std::string> MergeSummaries(
    absl::Span<const absl::string_view> summaries);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_PROTOS_SUMMARIES_H_
