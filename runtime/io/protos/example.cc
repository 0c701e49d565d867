#include "runtime/io/protos/example.h"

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

using NameNumbers = std::unordered_multimap<std::string_view, size_t>;

NameNumbers NumberNames(absl::Span<const std::string> names) {
  NameNumbers numbers;
  for (size_t name = 0; name < names.size(); ++name)
    numbers.emplace(names[name], name);
  return numbers;
}

void KeepFeatures(const pb::Example::Features& features,
                  const NameNumbers& wanted, size_t record,
                  std::vector<std::vector<FeatureValues>>& kept) {
  for (const auto& entry : features.feature()) {
    for (auto [match, end] = wanted.equal_range(entry.key()); match != end;
         ++match)
      kept[match->second][record] = ValuesOfFeature(entry.value());
  }
}

void KeepLists(const pb::SequenceExample::FeatureLists& lists,
               const NameNumbers& wanted, int64_t record,
               std::vector<FeatureSteps>& kept) {
  std::vector<const pb::SequenceExample::FeatureList*> found(kept.size());
  for (const auto& entry : lists.feature_list()) {
    for (auto [match, end] = wanted.equal_range(entry.key()); match != end;
         ++match)
      found[match->second] = &entry.value();
  }
  for (size_t name = 0; name < kept.size(); ++name) {
    FeatureSteps& list = kept[name];
    if (found[name] != nullptr) {
      for (const pb::Example::Feature& step : found[name]->feature())
        list.steps.push_back(ValuesOfFeature(step));
    } else if (list.missing_from < 0) {
      list.missing_from = record;
    }
    list.splits.push_back(std::ssize(list.steps));
  }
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
  const NameNumbers wanted = NumberNames(names);
  for (size_t record = 0; record < records.size(); ++record) {
    auto* example = pb::Example::default_instance().New(arena.get());
    if (!example->ParseFromString(records[record])) {
      return InvalidArgument("record ", record, " is not a serialized Example");
    }
    KeepFeatures(example->features(), wanted, record, batch.features_);
  }
  return batch;
}

absl::StatusOr<ExampleBatch> ExampleBatch::ParseSequences(
    absl::Span<const std::string> records, absl::Span<const std::string> names,
    absl::Span<const std::string> list_names) {
  const auto arena = std::make_shared<google::protobuf::Arena>();
  ExampleBatch batch;
  batch.storage_ = arena;
  batch.features_.assign(names.size(),
                         std::vector<FeatureValues>(records.size()));
  batch.lists_.resize(list_names.size());
  const NameNumbers wanted = NumberNames(names);
  const NameNumbers wanted_lists = NumberNames(list_names);
  for (int64_t record = 0; record < std::ssize(records); ++record) {
    auto* example = pb::SequenceExample::default_instance().New(arena.get());
    if (!example->ParseFromString(records[record])) {
      return InvalidArgument("record ", record,
                             " is not a serialized SequenceExample");
    }
    KeepFeatures(example->context(), wanted, record, batch.features_);
    KeepLists(example->feature_lists(), wanted_lists, record, batch.lists_);
  }
  return batch;
}

}  // namespace troupe
