#include "runtime/kernels/common/tensor_map.h"

#include <algorithm>
#include <cstring>
#include <string>

namespace troupe {
namespace {

bool KeyComesBefore(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype()) return a.dtype() < b.dtype();
  if (a.shape() != b.shape()) return a.shape() < b.shape();
  if (a.dtype() == DType::kString)
    return a.flat<std::string>() < b.flat<std::string>();
  return a.size() > 0 && std::memcmp(a.raw(), b.raw(), a.bytes()) < 0;
}

int64_t PlaceOfKey(const Variant& map, const Tensor& key) {
  return std::lower_bound(map.layout.begin(), map.layout.end(), key,
                          KeyComesBefore) -
         map.layout.begin();
}

}  // namespace

absl::Status ExpectMap(const Variant* variant) {
  if (variant == nullptr || variant->kind != Variant::Kind::kMap ||
      variant->items.size() != variant->layout.size())
    return InvalidArgument("the variant is not a tensor map");
  return absl::OkStatus();
}

std::optional<int64_t> FindMapEntry(const Variant& map, const Tensor& key) {
  const int64_t place = PlaceOfKey(map, key);
  if (place == std::ssize(map.layout) || KeyComesBefore(key, map.layout[place]))
    return std::nullopt;
  return place;
}

Tensor& MapEntry(Variant& map, const Tensor& key) {
  if (const std::optional<int64_t> found = FindMapEntry(map, key))
    return map.items[*found];
  const int64_t place = PlaceOfKey(map, key);
  map.layout.insert(map.layout.begin() + place, key);
  return *map.items.insert(map.items.begin() + place, Tensor());
}

}  // namespace troupe
