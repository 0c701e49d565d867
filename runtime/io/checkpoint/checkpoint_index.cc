#include "runtime/io/checkpoint/checkpoint_index.h"

#include <bit>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "runtime/core/status.h"
#include "runtime/graph/codec/tensor_proto.h"
#include "runtime/io/checkpoint/sorted_table.h"

namespace troupe {
namespace {

constexpr int kFormatVersion = 1;
constexpr char kHeaderKey[] = "";

// Big-endian in as few bytes as leave room for a run of ones, one for each
// byte, and a zero. So keys sort as their numbers do.
void AppendOrderedNumber(int64_t value, std::string& key) {
  if (value == TensorSlice::kWholeAxis) return key.push_back('\x7f');
  const auto bits = static_cast<uint64_t>(value);
  const int length = static_cast<int>(std::bit_width(bits)) / 7 + 1;
  const unsigned run = 0xffff0000U >> length;  // In the first two bytes.
  for (int i = 0; i < length; ++i) {
    const int shift = 8 * (length - 1 - i);
    const uint64_t digit = shift < 64 ? bits >> shift : 0;
    key.push_back(static_cast<char>(digit | (i < 2 ? run >> (8 - 8 * i) : 0)));
  }
}

bool SizeFitsShape(const pb::BundleEntry& entry, int64_t count) {
  const DType dtype = DecodeType(entry.dtype());
  if (dtype == DType::kString) return entry.size() >= count;
  const auto element_size = static_cast<int64_t>(ElementSize(dtype));
  if (!IsPlain(dtype) || element_size == 0) return true;  // Never read.
  return entry.size() == NumElements({count, element_size});
}

bool IsConsistent(const CheckpointIndex& index, const std::string& key,
                  const pb::BundleEntry& entry) {
  const Shape shape = ShapeOf(entry);
  const int64_t count = NumElements(shape);
  if (count < 0 || shape.size() > kMaxRank) return false;
  if (entry.slices().empty()) {
    return entry.shard_id() >= 0 && entry.shard_id() < index.num_shards &&
           entry.offset() >= 0 && entry.size() >= 0 &&
           SizeFitsShape(entry, count);
  }
  for (const pb::TensorSlice& proto : entry.slices()) {
    const TensorSlice slice = DecodeSlice(proto, shape);
    if (!slice.IsWithinBounds()) return false;
    const auto part = index.entries.find(SliceKey(key, slice));
    if (part == index.entries.end() || !part->second.slices().empty() ||
        part->second.dtype() != entry.dtype() ||
        ShapeOf(part->second) != slice.shape()) {
      return false;
    }
  }
  return true;
}

absl::StatusOr<CheckpointIndex> ParseIndex(absl::string_view file) {
  TROUPE_ASSIGN_OR_RETURN(SortedTable table, ParseSortedTable(file));
  pb::BundleHeader header;
  if (!header.ParseFromString(table[kHeaderKey]) || header.num_shards() < 1)
    return DataLoss("its header is missing or malformed");
  if (header.num_shards() > CheckpointIndex::kMaxShards)
    return DataLoss("it has ", header.num_shards(),
                    " shards, and the limit is ", CheckpointIndex::kMaxShards);
  if (header.big_endian())
    return Unimplemented("it was written on a big-endian machine");
  if (header.version().min_consumer() > kFormatVersion)
    return Unimplemented("it needs version ", header.version().min_consumer(),
                         " of the format");
  table.erase(kHeaderKey);
  CheckpointIndex index{.num_shards = header.num_shards()};
  for (const auto& [key, value] : table) {
    if (!index.entries[key].ParseFromString(value))
      return DataLoss("entry ", KeyText(key), " is malformed");
  }
  for (const auto& [key, entry] : index.entries) {
    if (!IsConsistent(index, key, entry))
      return DataLoss("entry ", KeyText(key), " contradicts itself");
  }
  return index;
}

}  // namespace

absl::StatusOr<CheckpointIndex> CheckpointIndex::Read(const std::string& prefix,
                                                      const FileAccess& files) {
  const std::string path = IndexFileName(prefix);
  const absl::StatusOr<Tensor> file = files.Read(path);
  if (absl::IsNotFound(file.status())) {
    return NotFound("there is no checkpoint at ", prefix, ": ", path,
                    " is missing",
                    files.Open(prefix).ok()
                        ? "; give a checkpoint's path without its last suffix, "
                          "or if it is a single "
                          "file from before TensorFlow 0.12, save it again"
                        : "");
  }
  TROUPE_RETURN_IF_ERROR(file.status());
  absl::StatusOr<CheckpointIndex> index =
      ParseIndex({file->raw(), file->bytes()});
  if (index.ok()) return index;
  return Annotate(index.status(), "cannot read the checkpoint index " + path);
}

std::string CheckpointIndex::Serialize() const {
  pb::BundleHeader header;
  header.set_num_shards(num_shards);
  header.mutable_version()->set_producer(kFormatVersion);
  SortedTable table{{kHeaderKey, header.SerializeAsString()}};
  for (const auto& [key, entry] : entries)
    table[key] = entry.SerializeAsString();
  return SerializeSortedTable(table);
}

absl::Status CheckpointIndex::Add(const std::string& key,
                                  const pb::BundleEntry& entry) {
  const auto [place, is_new] = entries.try_emplace(key, entry);
  if (is_new) return absl::OkStatus();
  pb::BundleEntry& old = place->second;
  if (old.slices().empty() || entry.slices().empty())
    return InvalidArgument("tensor ", KeyText(key), " is saved twice");
  if (old.dtype() != entry.dtype() || ShapeOf(old) != ShapeOf(entry))
    return InvalidArgument("the slices of ", KeyText(key),
                           " disagree on its type or shape");
  old.mutable_slices()->MergeFrom(entry.slices());
  return absl::OkStatus();
}

std::string IndexFileName(const std::string& prefix) {
  return prefix + ".index";
}

std::string DataFileName(const std::string& prefix, int shard, int num_shards) {
  return absl::StrFormat("%s.data-%05d-of-%05d", prefix, shard, num_shards);
}

int ShardsOfDataFile(const std::string& path, const std::string& prefix) {
  const std::pair<absl::string_view, absl::string_view> numbers =
      absl::StrSplit(absl::StripPrefix(path, prefix + ".data-"), "-of-");
  int shard = 0;
  int num_shards = 0;
  return absl::SimpleAtoi(numbers.first, &shard) &&
                 absl::SimpleAtoi(numbers.second, &num_shards) && shard >= 0 &&
                 shard < num_shards &&
                 path == DataFileName(prefix, shard, num_shards)
             ? num_shards
             : 0;
}

Shape ShapeOf(const pb::BundleEntry& entry) {
  Shape shape;
  for (const auto& dim : entry.shape().dim()) shape.push_back(dim.size());
  return shape;
}

TensorSlice DecodeSlice(const pb::TensorSlice& proto, const Shape& full_shape) {
  TensorSlice slice{.full_shape = full_shape};
  for (const pb::TensorSlice::Extent& extent : proto.extent()) {
    slice.starts.push_back(extent.start());
    slice.lengths.push_back(extent.has_length() ? extent.length()
                                                : TensorSlice::kWholeAxis);
  }
  return slice;
}

void EncodeSlice(const TensorSlice& slice, pb::TensorSlice& proto) {
  for (size_t axis = 0; axis < slice.starts.size(); ++axis) {
    pb::TensorSlice::Extent& extent = *proto.add_extent();
    extent.set_start(slice.starts[axis]);
    if (slice.lengths[axis] != TensorSlice::kWholeAxis)
      extent.set_length(slice.lengths[axis]);
  }
}

std::string SliceKey(const std::string& name, const TensorSlice& slice) {
  std::string key(1, '\0');
  for (char letter : name) {
    key.push_back(letter);
    if (letter == '\0' || letter == '\xff')
      key.push_back(static_cast<char>(~letter));
  }
  key += {'\0', '\1'};
  // The rank, after its length in bytes.
  if (!slice.starts.empty()) key.push_back('\1');
  key.push_back(static_cast<char>(slice.starts.size()));
  for (size_t axis = 0; axis < slice.starts.size(); ++axis) {
    AppendOrderedNumber(slice.starts[axis], key);
    AppendOrderedNumber(slice.lengths[axis], key);
  }
  return key;
}

std::string KeyText(const std::string& key) {
  const std::string name =
      IsSliceKey(key) ? key.substr(1, key.find('\0', 1) - 1) : key;
  return absl::StrCat("'", absl::Utf8SafeCHexEscape(name),
                      IsSliceKey(key) ? "' (a slice)" : "'");
}

}  // namespace troupe
