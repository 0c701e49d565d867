// The .index file of a checkpoint, for its reader and its writer.
#ifndef TROUPE_RUNTIME_IO_CHECKPOINT_CHECKPOINT_INDEX_H_
#define TROUPE_RUNTIME_IO_CHECKPOINT_CHECKPOINT_INDEX_H_

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "proto/checkpoint.pb.h"
#include "runtime/device/file_access.h"
#include "runtime/io/checkpoint/tensor_slice.h"
#include "runtime/io/crc32c.h"

namespace troupe {

struct CheckpointIndex {
  static constexpr int kMaxShards = 99999;

  // Checks that every entry's shape, size, shard and slices agree, and that
  // each slice has its entry.
  static absl::StatusOr<CheckpointIndex> Read(const std::string& prefix,
                                              const FileAccess& files);

  std::string Serialize() const;

  // A key may be added twice only to give more slices of the same tensor.
  absl::Status Add(const std::string& key, const pb::BundleEntry& entry);

  int num_shards = 1;
  std::map<std::string, pb::BundleEntry> entries;
};

std::string IndexFileName(const std::string& prefix);
std::string DataFileName(const std::string& prefix, int shard, int num_shards);

// The number of shards in `path`, or 0 unless it is a DataFileName of `prefix`.
int ShardsOfDataFile(const std::string& path, const std::string& prefix);

Shape ShapeOf(const pb::BundleEntry& entry);
TensorSlice DecodeSlice(const pb::TensorSlice& proto, const Shape& full_shape);
void EncodeSlice(const TensorSlice& slice, pb::TensorSlice& proto);

// The key of the entry that holds a slice's elements.
std::string SliceKey(const std::string& name, const TensorSlice& slice);
inline bool IsSliceKey(const std::string& key) { return key.starts_with('\0'); }

// Checksums take a string's length in four bytes, or eight if it needs them.
inline void AddStringLength(uint64_t length, Crc32c& checksum) {
  checksum.Add(BytesOfValue(length).substr(0, length >> 32 == 0 ? 4 : 8));
}

// A key, quoted for an error.
std::string KeyText(const std::string& key);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_CHECKPOINT_CHECKPOINT_INDEX_H_
