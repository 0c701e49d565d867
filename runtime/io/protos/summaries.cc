#include "runtime/io/protos/summaries.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <utility>
#include <vector>

#include "proto/event.pb.h"
#include "runtime/graph/codec/tensor_proto.h"

namespace troupe {
namespace {

pb::Summary::Value& AddTagged(pb::Summary& summary, const std::string& tag) {
  pb::Summary::Value& value = *summary.add_value();
  value.set_tag(tag);
  return value;
}

// A bucket takes the values below its limit that no earlier one takes.
std::vector<double> BucketLimits() {
  std::vector<double> positive = {1e-12};
  while (positive.back() * 1.1 < 1e20)
    positive.push_back(positive.back() * 1.1);
  positive.push_back(std::numeric_limits<double>::max());
  std::vector<double> limits(positive.rbegin(), positive.rend());
  for (double& limit : limits) limit = -limit;
  limits.push_back(0);
  limits.insert(limits.end(), positive.begin(), positive.end());
  return limits;
}

}  // namespace

std::string SummaryOfScalar(const std::string& tag, float value) {
  pb::Summary summary;
  AddTagged(summary, tag).set_simple_value(value);
  return summary.SerializeAsString();
}

absl::StatusOr<std::string> SummaryOfHistogram(
    const std::string& tag, absl::Span<const double> values) {
  const std::vector<double> limits = BucketLimits();
  std::vector<double> counts(limits.size());
  pb::Summary summary;
  pb::Histogram& histogram = *AddTagged(summary, tag).mutable_histo();
  histogram.set_min(limits.back());
  histogram.set_max(limits.front());
  histogram.set_num(static_cast<double>(values.size()));
  for (const double value : values) {
    if (!std::isfinite(value))
      return InvalidArgument("the histogram '", tag, "' was given ", value);
    ++counts[std::upper_bound(limits.begin(), limits.end() - 1, value) -
             limits.begin()];
    histogram.set_min(std::min(histogram.min(), value));
    histogram.set_max(std::max(histogram.max(), value));
    histogram.set_sum(histogram.sum() + value);
    histogram.set_sum_squares(histogram.sum_squares() + value * value);
  }
  // Empty buckets in a row become one.
  for (size_t i = 0; i < limits.size(); ++i) {
    if (i + 1 < limits.size() && counts[i] == 0 && counts[i + 1] == 0) continue;
    histogram.add_bucket_limit(limits[i]);
    histogram.add_bucket(counts[i]);
  }
  return summary.SerializeAsString();
}

std::string SummaryOfImage(const std::string& tag, const Shape& shape,
                           std::string png) {
  pb::Summary summary;
  pb::Summary::Image& image = *AddTagged(summary, tag).mutable_image();
  image.set_height(static_cast<int32_t>(shape[0]));
  image.set_width(static_cast<int32_t>(shape[1]));
  image.set_colorspace(static_cast<int32_t>(shape[2]));
  image.set_encoded_image_string(std::move(png));
  return summary.SerializeAsString();
}

std::string SummaryOfSound(const std::string& tag, float rate, int64_t frames,
                           int64_t channels, std::string wav) {
  pb::Summary summary;
  pb::Summary::Audio& audio = *AddTagged(summary, tag).mutable_audio();
  audio.set_sample_rate(rate);
  audio.set_num_channels(channels);
  audio.set_length_frames(frames);
  audio.set_encoded_audio_string(std::move(wav));
  audio.set_content_type("audio/wav");
  return summary.SerializeAsString();
}

absl::StatusOr<std::string> SummaryOfTensor(const TensorLabels& labels,
                                            const Tensor& tensor) {
  pb::Summary summary;
  pb::Summary::Value& value = AddTagged(summary, labels.tag);
  value.set_node_name(labels.node_name);
  if (labels.metadata) value.set_metadata(*labels.metadata);
  TROUPE_RETURN_IF_ERROR(EncodeTensor(tensor, *value.mutable_tensor()));
  if (summary.ByteSizeLong() > INT32_MAX)
    return ResourceExhausted("a tensor of shape ", tensor.shape(),
                             " is too large for a summary");
  return summary.SerializeAsString();
}

absl::StatusOr<std::string> MergeSummaries(
    absl::Span<const absl::string_view> summaries) {
  std::string merged;
  std::set<std::string> tags;
  for (const absl::string_view bytes : summaries) {
    pb::Summary summary;
    if (merged.size() + bytes.size() > INT32_MAX)
      return ResourceExhausted("the summaries are too large to be merged");
    if (!summary.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())))
      return InvalidArgument("one of the strings is no serialized Summary");
    for (const pb::Summary::Value& value : summary.value()) {
      if (!value.tag().empty() && !tags.insert(value.tag()).second)
        return InvalidArgument("two summaries have the tag '", value.tag(),
                               "'");
    }
    merged.append(bytes.data(), bytes.size());
  }
  return merged;
}

}  // namespace troupe
