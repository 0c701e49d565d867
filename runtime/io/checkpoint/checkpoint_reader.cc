#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "runtime/core/mutex.h"
#include "runtime/core/near_names.h"
#include "runtime/core/status.h"
#include "runtime/graph/codec/tensor_proto.h"
#include "runtime/io/checkpoint/checkpoint.h"
#include "runtime/io/checkpoint/checkpoint_index.h"
#include "runtime/io/checkpoint/stored_tensor.h"
#include "runtime/io/crc32c.h"

namespace troupe {
namespace {

// An entry that holds elements, and where in their tensor they belong.
struct Part {
  std::string key;
  TensorSlice slice;
};

std::vector<Part> PartsOf(const std::string& name,
                          const pb::BundleEntry& entry) {
  const Shape shape = ShapeOf(entry);
  if (entry.slices().empty()) return {{name, TensorSlice::Whole(shape)}};
  std::vector<Part> parts;
  for (const pb::TensorSlice& proto : entry.slices()) {
    const TensorSlice slice = DecodeSlice(proto, shape);
    parts.push_back({SliceKey(name, slice), slice});
  }
  return parts;
}

// Whether any element of `wanted` lies in two of the parts.
bool AnyOverlap(const std::vector<StoredPart>& parts,
                const TensorSlice& wanted) {
  if (wanted.starts.empty()) return parts.size() > 1;
  std::vector<TensorSlice> boxes;
  boxes.reserve(parts.size());
  for (const StoredPart& part : parts)
    boxes.push_back(part.slice.Intersect(wanted));
  std::ranges::sort(boxes, {},
                    [](const TensorSlice& box) { return box.starts[0]; });
  for (auto box = boxes.begin(); box != boxes.end(); ++box) {
    const int64_t end = box->starts[0] + box->lengths[0];
    for (auto next = box + 1; next != boxes.end() && next->starts[0] < end;
         ++next) {
      if (NumElements(box->Intersect(*next).lengths) > 0) return true;
    }
  }
  return false;
}

}  // namespace

struct CheckpointReader::IntactKeys {
  Mutex mutex;
  absl::flat_hash_set<std::string> keys ABSL_GUARDED_BY(mutex);
};

absl::StatusOr<CheckpointReader> CheckpointReader::Open(
    const std::string& prefix, const FileAccess& files) {
  TROUPE_ASSIGN_OR_RETURN(CheckpointIndex index,
                          CheckpointIndex::Read(prefix, files));
  CheckpointReader reader;
  reader.prefix_ = prefix;
  reader.intact_ = std::make_shared<IntactKeys>();
  constexpr int kMostOpenShards = 64;
  for (int shard = 0; shard < index.num_shards; ++shard) {
    absl::StatusOr<FileRange>& file = reader.shards_.emplace_back(
        files.Open(DataFileName(prefix, shard, index.num_shards)));
    if (file.ok() && shard >= kMostOpenShards) file = file->Closed();
  }
  reader.index_ = std::make_shared<CheckpointIndex>(std::move(index));
  return reader;
}

std::vector<CheckpointTensor> CheckpointReader::List() const {
  std::vector<CheckpointTensor> tensors;
  for (const auto& [key, entry] : index_->entries) {
    if (!IsSliceKey(key))
      tensors.push_back({key, DecodeType(entry.dtype()), ShapeOf(entry)});
  }
  return tensors;
}

absl::StatusOr<CheckpointTensor> CheckpointReader::Find(
    const std::string& name) const {
  if (const auto found = index_->entries.find(name);
      found != index_->entries.end())
    return CheckpointTensor{name, DecodeType(found->second.dtype()),
                            ShapeOf(found->second)};
  std::vector<absl::string_view> names;
  for (const auto& [key, entry] : index_->entries) {
    if (!IsSliceKey(key)) names.emplace_back(key);
  }
  return NotFound("checkpoint ", prefix_, " has no tensor ", KeyText(name),
                  SuggestNames(name, names));
}

std::vector<std::string> CheckpointReader::Files() const {
  std::vector<std::string> paths = {IndexFileName(prefix_)};
  for (int shard = 0; shard < index_->num_shards; ++shard) {
    if (shards_[shard].ok())
      paths.push_back(DataFileName(prefix_, shard, index_->num_shards));
  }
  return paths;
}

absl::Status CheckpointReader::Damage(const std::string& key,
                                      const char* problem) const {
  const int shard = index_->entries.at(key).shard_id();
  return DataLoss("cannot read tensor ", KeyText(key), ": ",
                  DataFileName(prefix_, shard, index_->num_shards), " is ",
                  problem);
}

absl::StatusOr<FileRange> CheckpointReader::IntactBytes(
    const std::string& key) const {
  const pb::BundleEntry& entry = index_->entries.at(key);
  const absl::StatusOr<FileRange>& shard = shards_[entry.shard_id()];
  if (absl::IsNotFound(shard.status())) return Damage(key, "missing");
  TROUPE_RETURN_IF_ERROR(shard.status());
  if (entry.size() > shard->size() - entry.offset())
    return Damage(key, "cut short");
  FileRange stored = shard->Part(entry.offset(), entry.offset() + entry.size());
  if (const LockGuard lock(intact_->mutex); intact_->keys.contains(key))
    return stored;
  const DType dtype = DecodeType(entry.dtype());
  bool is_intact = true;
  bool has_odd_bool = false;
  if (dtype == DType::kString) {
    TROUPE_ASSIGN_OR_RETURN(
        is_intact,
        AreIntactStrings(stored, NumElements(ShapeOf(entry)), entry.crc32c()));
  } else if (IsPlain(dtype)) {
    Crc32c checksum;
    TROUPE_RETURN_IF_ERROR(stored.ForEachPiece([&](absl::string_view piece) {
      checksum.Add(piece);
      has_odd_bool |= dtype == DType::kBool &&
                      piece.find_first_not_of(absl::string_view("\0\1", 2)) !=
                          absl::string_view::npos;
      return absl::OkStatus();
    }));
    is_intact = checksum.Masked() == entry.crc32c();
  }
  if (!is_intact) return Damage(key, "damaged (its checksum does not match)");
  if (has_odd_bool) return Damage(key, "damaged (a bool is neither 0 nor 1)");
  const LockGuard lock(intact_->mutex);
  intact_->keys.insert(key);
  return stored;
}

absl::Status CheckpointReader::Verify() const {
  for (const auto& [key, entry] : index_->entries) {
    if (entry.slices().empty())
      TROUPE_RETURN_IF_ERROR(IntactBytes(key).status());
  }
  return absl::OkStatus();
}

absl::StatusOr<TensorSource> CheckpointReader::Source(
    const std::string& name) const {
  TROUPE_ASSIGN_OR_RETURN(const CheckpointTensor saved, Find(name));
  return Source(name, TensorSlice::Whole(saved.shape));
}

absl::StatusOr<TensorSource> CheckpointReader::Source(
    const std::string& name, const TensorSlice& slice) const {
  TROUPE_ASSIGN_OR_RETURN(const CheckpointTensor saved, Find(name));
  const std::string what =
      absl::StrCat("tensor ", KeyText(name), " of ", prefix_);
  const DType dtype = saved.dtype;
  if (ElementSize(dtype) == 0 || (!IsPlain(dtype) && dtype != DType::kString))
    return Unimplemented(what, " has type ", dtype,
                         ", which cannot be restored");
  if (slice.full_shape != saved.shape)
    return InvalidArgument(what, " has shape ", saved.shape, ", not ",
                           slice.full_shape);
  if (!slice.IsWithinBounds())
    return InvalidArgument("the slice lies outside ", what);
  const Shape shape = slice.shape();
  std::vector<StoredPart> parts;
  int64_t uncovered = NumElements(shape);
  for (const Part& part : PartsOf(name, index_->entries.at(name))) {
    const bool is_exact =
        part.slice.starts == slice.starts && part.slice.shape() == shape;
    const int64_t shared = NumElements(part.slice.Intersect(slice).lengths);
    if (shared == 0 && !is_exact) continue;
    TROUPE_ASSIGN_OR_RETURN(FileRange bytes, IntactBytes(part.key));
    parts.push_back({part.slice, std::move(bytes)});
    if (is_exact) return JoinStoredParts(dtype, slice, {parts.back()});
    uncovered -= std::min(shared, uncovered);
  }
  if (uncovered > 0)
    return InvalidArgument("the saved slices of ", what,
                           " do not cover the part that is asked for");
  if (AnyOverlap(parts, slice))
    return DataLoss("the slices of ", KeyText(name), " in ",
                    IndexFileName(prefix_), " overlap");
  return JoinStoredParts(dtype, slice, parts);
}

absl::StatusOr<TensorSource> CheckpointReader::SourceToRestore(
    const std::string& name, absl::string_view slice, DType dtype) const {
  TROUPE_ASSIGN_OR_RETURN(const CheckpointTensor saved, Find(name));
  if (saved.dtype != dtype)
    return InvalidArgument("tensor '", name, "' of ", prefix_, " has type ",
                           saved.dtype, ", not ", dtype);
  TROUPE_ASSIGN_OR_RETURN(const TensorSlice parsed,
                          TensorSlice::ParseOrWhole(slice, saved.shape));
  return Source(name, parsed);
}

absl::StatusOr<Tensor> CheckpointReader::Read(const std::string& name,
                                              Allocator* allocator) const {
  TROUPE_ASSIGN_OR_RETURN(const TensorSource source, Source(name));
  return source.ReadAll(allocator);
}

absl::StatusOr<Tensor> CheckpointReader::ReadSlice(const std::string& name,
                                                   const TensorSlice& slice,
                                                   Allocator* allocator) const {
  TROUPE_ASSIGN_OR_RETURN(const TensorSource source, Source(name, slice));
  return source.ReadAll(allocator);
}

}  // namespace troupe
