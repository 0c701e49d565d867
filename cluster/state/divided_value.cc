#include "cluster/state/divided_value.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "runtime/graph/codec/attr_proto.h"

namespace troupe {
namespace {

// Where one shard's elements lie among the whole's, in row-major order: a run
// of them in each of many equal blocks.
class ShardLayout {
 public:
  ShardLayout(const Shards& shards, int shard) {
    const int64_t row =
        NumElements(absl::MakeConstSpan(shards.shape).subspan(shards.axis + 1));
    const Share share = shards.ShareOf(shard);
    block_ = share.rows * row;
    first_ = share.first * row;
    run_ = (share.end - share.first) * row;
  }

  // How many of them come before an element of the whole.
  int64_t Before(int64_t element) const {
    return element / block_ * run_ +
           std::clamp<int64_t>(element % block_ - first_, 0, run_);
  }

  // Calls `copy(in_whole, in_shard, count)` for those in the whole's range,
  // with places that count from the range's start.
  template <typename Copy>
  void ForEachRun(int64_t begin, int64_t end, const Copy& copy) const {
    for (int64_t next = Before(begin), last = Before(end); next < last;) {
      const int64_t count = std::min(run_ - next % run_, last - next);
      copy(next / run_ * block_ + first_ + next % run_ - begin,
           next - Before(begin), count);
      next += count;
    }
  }

 private:
  int64_t block_;
  int64_t first_;
  int64_t run_;
};

void CopyRun(const Tensor& from, int64_t from_element, Tensor& to,
             int64_t to_element, int64_t count) {
  const size_t size = ElementSize(to.dtype());
  std::memcpy(to.raw() + to_element * size, from.raw() + from_element * size,
              count * size);
}

}  // namespace

std::optional<Shards> ShardsOf(const pb::NodeDef& holder) {
  return Shards::Of(DecodeAttrs(holder.attr()).value_or(Attributes()));
}

pb::NodeDef UndividedHolder(pb::NodeDef holder) {
  Attributes division;
  Shards().Record(division);
  for (const auto& [name, value] : division.entries())
    holder.mutable_attr()->erase(name);
  return holder;
}

pb::NodeDef HolderOfShard(const pb::NodeDef& holder, const Shards& shards,
                          int shard) {
  pb::NodeDef own = UndividedHolder(holder);
  own.set_device(shards.devices[shard]);
  pb::AttrValue& name = (*own.mutable_attr())["shared_name"];
  name.set_s(shards.NameOfShards(name.s()));
  pb::AttrValue& shape = (*own.mutable_attr())["shape"] = {};
  EncodeAttr(AttrValue::Shape(PartialShape(shards.ShapeOf(shard))), shape);
  return own;
}

TensorSource JoinShards(const Shards& shards, std::vector<TensorSource> parts) {
  TensorSource whole = {parts[0].dtype, shards.shape};
  for (const TensorSource& part : parts) whole.bytes += part.bytes;
  whole.read = [shards, parts = std::move(parts)](
                   int64_t begin, int64_t end) -> absl::StatusOr<Tensor> {
    TROUPE_ASSIGN_OR_RETURN(Tensor joined,
                            Tensor::Allocate(parts[0].dtype, {end - begin}));
    for (int shard = 0; shard < shards.count(); ++shard) {
      const ShardLayout layout(shards, shard);
      if (layout.Before(begin) == layout.Before(end)) continue;
      TROUPE_ASSIGN_OR_RETURN(
          const Tensor piece,
          parts[shard].read(layout.Before(begin), layout.Before(end)));
      layout.ForEachRun(begin, end,
                        [&](int64_t in_whole, int64_t in_shard, int64_t count) {
                          CopyRun(piece, in_shard, joined, in_whole, count);
                        });
    }
    return joined;
  };
  return whole;
}

absl::Status ForEachPieceOfShards(
    const Shards& shards, const TensorSource& whole,
    absl::FunctionRef<absl::Status(int shard, int64_t begin,
                                   const Tensor& piece)>
        use) {
  int64_t end = 0;
  return whole.ForEachPiece([&](const Tensor& piece) {
    const int64_t begin = std::exchange(end, end + piece.size());
    for (int shard = 0; shard < shards.count(); ++shard) {
      const ShardLayout layout(shards, shard);
      const int64_t size = layout.Before(end) - layout.Before(begin);
      if (size == 0) continue;
      TROUPE_ASSIGN_OR_RETURN(Tensor own,
                              Tensor::Allocate(whole.dtype, {size}));
      layout.ForEachRun(begin, end,
                        [&](int64_t in_whole, int64_t in_shard, int64_t count) {
                          CopyRun(piece, in_whole, own, in_shard, count);
                        });
      TROUPE_RETURN_IF_ERROR(use(shard, layout.Before(begin), own));
    }
    return absl::OkStatus();
  });
}

}  // namespace troupe
