#include "runtime/core/attributes.h"

#include <algorithm>

namespace troupe {
namespace {

template <typename Entries>
auto LowerBound(Entries& entries, absl::string_view name) {
  return std::lower_bound(
      entries.begin(), entries.end(), name,
      [](const Attributes::Entry& entry, absl::string_view key) {
        return entry.first < key;
      });
}

template <typename T>
T FirstOrDefault(const std::vector<T>& values) {
  return values.empty() ? T() : values.front();
}

template <typename T>
AttrValue Single(AttrKind kind, std::vector<T> AttrValue::*field, T value) {
  AttrValue result;
  result.kind = kind;
  (result.*field).push_back(std::move(value));
  return result;
}

}  // namespace

const std::vector<Attributes::Entry>& Attributes::entries() const {
  static const auto* const kNoEntries = new std::vector<Entry>;
  return entries_ ? *entries_ : *kNoEntries;
}

std::vector<Attributes::Entry>& Attributes::Mutable() {
  if (entries_.use_count() != 1)
    entries_ = std::make_shared<std::vector<Entry>>(entries());
  return *entries_;
}

const AttrValue* Attributes::Find(absl::string_view name) const {
  const auto found = LowerBound(entries(), name);
  return found != entries().end() && found->first == name ? &found->second
                                                          : nullptr;
}

const AttrValue& Attributes::Get(absl::string_view name) const {
  static const auto* const kUnset = new AttrValue;
  const AttrValue* value = Find(name);
  return value != nullptr ? *value : *kUnset;
}

void Attributes::Set(absl::string_view name, AttrValue value) {
  std::vector<Entry>& all = Mutable();
  const auto found = LowerBound(all, name);
  if (found != all.end() && found->first == name) {
    found->second = std::move(value);
  } else {
    all.emplace(found, std::string(name), std::move(value));
  }
}

void Attributes::Erase(absl::string_view name) {
  if (Find(name) == nullptr) return;
  std::vector<Entry>& all = Mutable();
  all.erase(LowerBound(all, name));
}

int64_t Attributes::Int(absl::string_view name) const {
  return FirstOrDefault(Get(name).ints);
}
float Attributes::Float(absl::string_view name) const {
  return FirstOrDefault(Get(name).floats);
}
bool Attributes::Bool(absl::string_view name) const { return Int(name) != 0; }
DType Attributes::Type(absl::string_view name) const {
  return static_cast<DType>(Int(name));
}
std::string Attributes::String(absl::string_view name) const {
  return FirstOrDefault(Get(name).strings);
}
PartialShape Attributes::Shape(absl::string_view name) const {
  return FirstOrDefault(Get(name).shapes);
}
Tensor Attributes::TensorValue(absl::string_view name) const {
  return FirstOrDefault(Get(name).tensors);
}
const std::vector<int64_t>& Attributes::Ints(absl::string_view name) const {
  return Get(name).ints;
}
const std::vector<float>& Attributes::Floats(absl::string_view name) const {
  return Get(name).floats;
}
const std::vector<std::string>& Attributes::Strings(
    absl::string_view name) const {
  return Get(name).strings;
}
const std::vector<PartialShape>& Attributes::Shapes(
    absl::string_view name) const {
  return Get(name).shapes;
}

std::vector<DType> Attributes::Types(absl::string_view name) const {
  std::vector<DType> types;
  for (int64_t number : Ints(name)) types.push_back(static_cast<DType>(number));
  return types;
}

AttrValue AttrValue::Int(int64_t value) {
  return Single(AttrKind::kInt, &AttrValue::ints, value);
}
AttrValue AttrValue::Float(float value) {
  return Single(AttrKind::kFloat, &AttrValue::floats, value);
}
AttrValue AttrValue::Bool(bool value) {
  return Single(AttrKind::kBool, &AttrValue::ints, int64_t{value});
}
AttrValue AttrValue::Type(DType value) {
  return Single(AttrKind::kType, &AttrValue::ints, static_cast<int64_t>(value));
}
AttrValue AttrValue::String(std::string value) {
  return Single(AttrKind::kString, &AttrValue::strings, std::move(value));
}
AttrValue AttrValue::Shape(PartialShape value) {
  return Single(AttrKind::kShape, &AttrValue::shapes, std::move(value));
}
AttrValue AttrValue::OfTensor(Tensor value) {
  return Single(AttrKind::kTensor, &AttrValue::tensors, std::move(value));
}
AttrValue AttrValue::Function(FunctionRef value) {
  return Single(AttrKind::kFunction, &AttrValue::functions, std::move(value));
}

AttrValue AttrValue::Ints(std::vector<int64_t> values) {
  return {.kind = AttrKind::kInt, .is_list = true, .ints = std::move(values)};
}

AttrValue AttrValue::Types(const std::vector<DType>& values) {
  AttrValue list = {.kind = AttrKind::kType, .is_list = true};
  for (DType value : values) list.ints.push_back(static_cast<int64_t>(value));
  return list;
}

AttrValue AttrValue::Strings(std::vector<std::string> values) {
  return {
      .kind = AttrKind::kString, .is_list = true, .strings = std::move(values)};
}

size_t AttrValue::size() const {
  return ints.size() + floats.size() + strings.size() + shapes.size() +
         tensors.size() + functions.size();
}

}  // namespace troupe
