#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/strip.h"
#include "runtime/core/near_names.h"
#include "runtime/core/status.h"
#include "runtime/graph/codec/tensor_proto.h"
#include "runtime/io/checkpoint/checkpoint.h"
#include "runtime/io/checkpoint/checkpoint_index.h"
#include "runtime/io/crc32c.h"

namespace troupe {
namespace {

constexpr size_t kMaxVarintBytes = 10;

absl::StatusOr<Tensor> Allocate(Allocator* allocator, DType dtype,
                                const Shape& shape) {
  return allocator != nullptr ? allocator->Allocate(dtype, shape)
                              : Tensor::Allocate(dtype, shape);
}

bool ConsumeVarint(absl::string_view& bytes, uint64_t& value) {
  google::protobuf::io::CodedInputStream stream(
      reinterpret_cast<const uint8_t*>(bytes.data()),
      static_cast<int>(std::min(bytes.size(), kMaxVarintBytes)));
  if (!stream.ReadVarint64(&value)) return false;
  bytes.remove_prefix(stream.CurrentPosition());
  return true;
}

// Whether the bytes are intact. If so, fills `strings` unless it is null.
bool DecodeStoredStrings(const pb::BundleEntry& entry, absl::string_view bytes,
                         std::string* strings) {
  const int64_t count = NumElements(ShapeOf(entry));
  absl::string_view text = bytes;
  Crc32c checksum;
  uint64_t length = 0;
  uint64_t total = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (!ConsumeVarint(text, length) || length > bytes.size() - total)
      return false;
    AddStringLength(length, checksum);
    total += length;
  }
  const uint32_t of_lengths = checksum.Masked();
  if (checksum.Add(text).Masked() != entry.crc32c() ||
      !absl::ConsumePrefix(&text, BytesOfValue(of_lengths)) ||
      text.size() != total) {
    return false;
  }
  for (int64_t i = 0; strings != nullptr && i < count; ++i) {
    ConsumeVarint(bytes, length);
    strings[i].assign(text.data(), length);
    text.remove_prefix(length);
  }
  return true;
}

// Copies what two slices of one tensor share, and marks it in `filled`, which
// has a byte for each element of `to`. False if any was marked already.
bool CopyShared(const Tensor& from, const TensorSlice& from_slice, Tensor& to,
                const TensorSlice& to_slice, char* filled) {
  const TensorSlice shared = from_slice.Intersect(to_slice);
  const int last = to.rank() - 1;
  const int64_t run = last < 0 ? 1 : shared.lengths[last];
  const size_t element_size = ElementSize(to.dtype());
  Shape position = shared.starts;
  for (int64_t left = NumElements(shared.lengths); left > 0; left -= run) {
    int64_t source = 0;
    int64_t target = 0;
    for (int axis = 0; axis <= last; ++axis) {
      source =
          source * from.dim(axis) + position[axis] - from_slice.starts[axis];
      target = target * to.dim(axis) + position[axis] - to_slice.starts[axis];
    }
    if (std::memchr(filled + target, 1, run) != nullptr) return false;
    std::memset(filled + target, 1, run);
    CopyElements(to.dtype(), from.raw() + source * element_size,
                 to.raw() + target * element_size, run);
    for (int axis = last - 1; axis >= 0; --axis) {
      if (++position[axis] < shared.starts[axis] + shared.lengths[axis]) break;
      position[axis] = shared.starts[axis];
    }
  }
  return true;
}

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

}  // namespace

absl::StatusOr<CheckpointReader> CheckpointReader::Open(
    const std::string& prefix, const FileAccess& files) {
  TROUPE_ASSIGN_OR_RETURN(CheckpointIndex index,
                          CheckpointIndex::Read(prefix, files));
  CheckpointReader reader;
  reader.prefix_ = prefix;
  for (int shard = 0; shard < index.num_shards; ++shard)
    reader.shards_.push_back(
        files.Read(DataFileName(prefix, shard, index.num_shards)));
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

absl::StatusOr<absl::string_view> CheckpointReader::StoredBytes(
    const std::string& key) const {
  const pb::BundleEntry& entry = index_->entries.at(key);
  const absl::StatusOr<Tensor>& shard = shards_[entry.shard_id()];
  if (absl::IsNotFound(shard.status())) return Damage(key, "missing");
  TROUPE_RETURN_IF_ERROR(shard.status());
  if (entry.size() > shard->size() - entry.offset())
    return Damage(key, "cut short");
  return absl::string_view(shard->raw() + entry.offset(), entry.size());
}

// Checks an entry's bytes, and copies them to `elements` unless that is null.
absl::Status CheckpointReader::ReadEntry(const std::string& key,
                                         void* elements) const {
  const pb::BundleEntry& entry = index_->entries.at(key);
  TROUPE_ASSIGN_OR_RETURN(const absl::string_view bytes, StoredBytes(key));
  const DType dtype = DecodeType(entry.dtype());
  bool is_intact = true;
  if (dtype == DType::kString) {
    is_intact =
        DecodeStoredStrings(entry, bytes, static_cast<std::string*>(elements));
  } else if (IsPlain(dtype)) {
    is_intact = Crc32c().Add(bytes).Masked() == entry.crc32c();
    if (is_intact && dtype == DType::kBool &&
        bytes.find_first_not_of(absl::string_view("\0\1", 2)) !=
            absl::string_view::npos)
      return Damage(key, "damaged (a bool is neither 0 nor 1)");
    if (elements != nullptr) std::memcpy(elements, bytes.data(), bytes.size());
  }
  return is_intact ? absl::OkStatus()
                   : Damage(key, "damaged (its checksum does not match)");
}

absl::Status CheckpointReader::Verify() const {
  for (const auto& [key, entry] : index_->entries) {
    if (entry.slices().empty()) TROUPE_RETURN_IF_ERROR(ReadEntry(key, nullptr));
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> CheckpointReader::Read(const std::string& name,
                                              Allocator* allocator) const {
  TROUPE_ASSIGN_OR_RETURN(const CheckpointTensor saved, Find(name));
  const DType dtype = saved.dtype;
  if (ElementSize(dtype) == 0 || (!IsPlain(dtype) && dtype != DType::kString))
    return Unimplemented("tensor ", KeyText(name), " of ", prefix_,
                         " has type ", dtype, ", which cannot be restored");
  if (!index_->entries.at(name).slices().empty())
    return ReadSlice(name, TensorSlice::Whole(saved.shape), allocator);
  // Only a size that the file bears out is allocated.
  TROUPE_RETURN_IF_ERROR(StoredBytes(name).status());
  TROUPE_ASSIGN_OR_RETURN(Tensor tensor,
                          Allocate(allocator, dtype, saved.shape));
  TROUPE_RETURN_IF_ERROR(ReadEntry(name, tensor.raw()));
  return tensor;
}

absl::StatusOr<Tensor> CheckpointReader::ReadSlice(const std::string& name,
                                                   const TensorSlice& slice,
                                                   Allocator* allocator) const {
  TROUPE_ASSIGN_OR_RETURN(const CheckpointTensor saved, Find(name));
  const std::string what =
      absl::StrCat("tensor ", KeyText(name), " of ", prefix_);
  if (slice.full_shape != saved.shape)
    return InvalidArgument(what, " has shape ", saved.shape, ", not ",
                           slice.full_shape);
  if (!slice.IsWithinBounds())
    return InvalidArgument("the slice lies outside ", what);
  const Shape shape = slice.shape();
  std::vector<Part> parts;
  int64_t uncovered = NumElements(shape);
  for (Part& part : PartsOf(name, index_->entries.at(name))) {
    if (part.slice.starts == slice.starts && part.slice.shape() == shape)
      return Read(part.key, allocator);
    const int64_t shared = NumElements(part.slice.Intersect(slice).lengths);
    if (shared == 0) continue;
    TROUPE_RETURN_IF_ERROR(StoredBytes(part.key).status());
    uncovered -= std::min(shared, uncovered);
    parts.push_back(std::move(part));
  }
  if (uncovered > 0)
    return InvalidArgument("the saved slices of ", what,
                           " do not cover the part that is asked for");

  TROUPE_ASSIGN_OR_RETURN(Tensor result,
                          Allocate(allocator, saved.dtype, shape));
  TROUPE_ASSIGN_OR_RETURN(Tensor filled,
                          Allocate(allocator, DType::kUint8, shape));
  SetZero(filled);
  for (const Part& part : parts) {
    TROUPE_ASSIGN_OR_RETURN(const Tensor stored, Read(part.key, allocator));
    if (!CopyShared(stored, part.slice, result, slice, filled.raw()))
      return DataLoss("the slices of ", KeyText(name), " in ",
                      IndexFileName(prefix_), " overlap");
  }
  return result;
}

}  // namespace troupe
