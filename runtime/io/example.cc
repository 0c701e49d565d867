#include "runtime/io/example.h"

#include <string_view>
#include <unordered_map>

#include "proto/example.pb.h"
#include "runtime/core/status.h"

namespace troupe {
namespace {

FeatureValues ValuesOfFeature(const pb::Example::Feature& feature) {
  if (feature.has_float_list()) {
    const auto& values = feature.float_list().value();
    return {DType::kFloat, values.size(),
            values.empty() ? nullptr : values.data()};
  }
  if (feature.has_int64_list()) {
    const auto& values = feature.int64_list().value();
    return {DType::kInt64, values.size(),
            values.empty() ? nullptr : values.data()};
  }
  if (feature.has_bytes_list()) {
    const auto& values = feature.bytes_list().value();
    return {DType::kString, values.size(), values.data()};
  }
  return {};
}

}  // namespace

void FeatureValues::CopyTo(Tensor& tensor, int64_t offset) const {
  if (dtype != DType::kString) {
    CopyElements(dtype, data, tensor.raw() + offset * ElementSize(dtype), size);
    return;
  }
  for (int64_t i = 0; i < size; ++i) {
    tensor.data<std::string>()[offset + i] =
        *static_cast<const std::string* const*>(data)[i];
  }
}

absl::StatusOr<ExampleBatch> ExampleBatch::Parse(
    absl::Span<const std::string> records,
    absl::Span<const std::string> names) {
  const auto arena = std::make_shared<google::protobuf::Arena>();
  ExampleBatch batch;
  batch.storage_ = arena;
  batch.features_.assign(names.size(),
                         std::vector<FeatureValues>(records.size()));
  std::unordered_multimap<std::string_view, size_t> wanted;
  for (size_t name = 0; name < names.size(); ++name)
    wanted.emplace(names[name], name);

  for (size_t record = 0; record < records.size(); ++record) {
    auto* example =
        google::protobuf::Arena::CreateMessage<pb::Example>(arena.get());
    if (!example->ParseFromString(records[record])) {
      return InvalidArgument("record ", record, " is not a serialized Example");
    }
    for (const auto& entry : example->features().feature()) {
      for (auto [match, end] = wanted.equal_range(entry.key()); match != end;
           ++match) {
        batch.features_[match->second][record] = ValuesOfFeature(entry.value());
      }
    }
  }
  return batch;
}

}  // namespace troupe
