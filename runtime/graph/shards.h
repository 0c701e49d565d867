// A variable or a large constant may be divided along one axis. Each of several
// devices then holds its share of the rows.
#ifndef TROUPE_RUNTIME_GRAPH_SHARDS_H_
#define TROUPE_RUNTIME_GRAPH_SHARDS_H_

#include <optional>
#include <string>
#include <vector>

#include "runtime/core/attributes.h"
#include "runtime/core/share.h"

namespace troupe {

struct Shards {
  // What a holder's attributes say, or nothing if it is whole.
  static std::optional<Shards> Of(const Attributes& attrs);
  static void Erase(Attributes& attrs);
  void Record(Attributes& attrs) const;

  // The axis along which a shape divides into `count` nearly equal parts, or
  // else into any that are not empty. It is the first if that can be.
  static std::optional<int> AxisFor(const PartialShape& shape, int count);

  int count() const { return static_cast<int>(devices.size()); }
  int64_t rows() const { return shape[axis]; }
  Share ShareOf(int shard) const { return Share::Of(rows(), shard, count()); }
  Shape ShapeOf(int shard) const;
  // The `shared_name` of each shard. It is not the whole's, so a session that
  // shares the container and has another split cannot take a part for the
  // whole.
  std::string NameOfShards(const std::string& whole) const;

  Shape shape;  // Of the whole, as the holder declares it.
  int axis = 0;
  std::vector<std::string> devices;
  // Each replica has one shard. Otherwise the devices are replica 0's, and
  // every replica has all the shards.
  bool among_replicas = false;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_SHARDS_H_
