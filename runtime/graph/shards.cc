#include "runtime/graph/shards.h"

#include <algorithm>

namespace troupe {
namespace {

constexpr char kShardDevicesAttr[] = "_shard_devices";
constexpr char kShardAxisAttr[] = "_shard_axis";
constexpr char kAmongReplicasAttr[] = "_shard_among_replicas";

}  // namespace

std::optional<Shards> Shards::Of(const Attributes& attrs) {
  if (attrs.Find(kShardDevicesAttr) == nullptr) return std::nullopt;
  const PartialShape shape = attrs.Shape("shape");
  const int64_t axis = attrs.Int(kShardAxisAttr);
  const std::vector<std::string>& devices = attrs.Strings(kShardDevicesAttr);
  if (!shape.IsFullyKnown() || axis < 0 || axis >= shape.rank() ||
      devices.empty() || shape.dims()[axis] < std::ssize(devices))
    return std::nullopt;
  return Shards{shape.dims(), static_cast<int>(axis), devices,
                attrs.Bool(kAmongReplicasAttr)};
}

void Shards::Erase(Attributes& attrs) {
  for (const char* name :
       {kShardDevicesAttr, kShardAxisAttr, kAmongReplicasAttr}) {
    if (attrs.Find(name) != nullptr) attrs.Erase(name);
  }
}

void Shards::Record(Attributes& attrs) const {
  attrs.Set(kShardDevicesAttr, AttrValue::Strings(devices));
  attrs.Set(kShardAxisAttr, AttrValue::Int(axis));
  attrs.Set(kAmongReplicasAttr, AttrValue::Bool(among_replicas));
}

Shape Shards::ShapeOf(int shard) const {
  Shape own = shape;
  own[axis] = ShareOf(shard).end - ShareOf(shard).first;
  return own;
}

std::string Shards::NameOfShards(const std::string& whole) const {
  return absl::StrCat(whole, " (one of ", count(),
                      among_replicas ? " replicas'" : "", " shards along axis ",
                      axis, ")");
}

std::optional<int> Shards::AxisFor(const PartialShape& shape, int count) {
  // With this many rows each, one more makes little difference.
  constexpr int64_t kEnoughRows = 16;
  if (!shape.IsFullyKnown() || NumElements(shape.dims()) <= 0 ||
      shape.rank() == 0)
    return std::nullopt;
  const Shape& dims = shape.dims();
  auto axis = std::ranges::find_if(dims, [&](int64_t rows) {
    return rows % count == 0 || rows / count >= kEnoughRows;
  });
  if (axis == dims.end()) axis = std::ranges::max_element(dims);
  if (*axis < count) return std::nullopt;
  return static_cast<int>(axis - dims.begin());
}

}  // namespace troupe
