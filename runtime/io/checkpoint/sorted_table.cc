#include "runtime/io/checkpoint/sorted_table.h"

#include <google/protobuf/io/coded_stream.h>
#include <leveldb/env.h>
#include <leveldb/options.h>
#include <leveldb/table.h>
#include <leveldb/table_builder.h>
#include <snappy.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

#include "absl/strings/match.h"
#include "runtime/core/status.h"
#include "runtime/io/crc32c.h"

namespace troupe {
namespace {

using google::protobuf::io::CodedInputStream;

constexpr size_t kMaxFileBytes = 1 << 30;
constexpr size_t kFooterBytes = 48;
constexpr size_t kTrailerBytes = 5;  // After each block: a type and a checksum.
constexpr uint64_t kMagic = 0xdb4775248b80fb57;
constexpr size_t kMaxSnappyRatio = 32;
// Shared prefixes and compression let keys outgrow their file, but not so far.
constexpr size_t kMaxKeyRatio = 16 * kMaxSnappyRatio;

class MemoryReader final : public leveldb::RandomAccessFile {
 public:
  explicit MemoryReader(absl::string_view bytes) : bytes_(bytes) {}

  leveldb::Status Read(uint64_t offset, size_t count, leveldb::Slice* result,
                       char* /*scratch*/) const override {
    const absl::string_view part = absl::ClippedSubstr(bytes_, offset, count);
    *result = {part.data(), part.size()};
    return {};
  }

 private:
  absl::string_view bytes_;
};

struct MemoryWriter final : leveldb::WritableFile {
  leveldb::Status Append(const leveldb::Slice& data) override {
    bytes.append(data.data(), data.size());
    return {};
  }
  leveldb::Status Close() override { return {}; }
  leveldb::Status Flush() override { return {}; }
  leveldb::Status Sync() override { return {}; }

  std::string bytes;
};

CodedInputStream StreamOf(absl::string_view bytes) {
  return CodedInputStream(reinterpret_cast<const uint8_t*>(bytes.data()),
                          static_cast<int>(bytes.size()));
}

uint32_t Fixed32At(const char* bytes) {
  uint32_t value = 0;
  std::memcpy(&value, bytes, sizeof(value));
  return value;
}

struct Block {
  absl::string_view bytes;
  int compression;
};

// The block whose offset and size come next in `handle`.
absl::StatusOr<Block> FindBlock(absl::string_view file,
                                CodedInputStream& handle) {
  uint64_t offset = 0;
  uint64_t size = 0;
  if (!handle.ReadVarint64(&offset) || !handle.ReadVarint64(&size) ||
      offset > file.size() || size > file.size() ||
      offset + size + kTrailerBytes > file.size()) {
    return DataLoss("a block lies outside the file");
  }
  const absl::string_view checked = file.substr(offset, size + 1);
  if (Crc32c().Add(checked).Masked() != Fixed32At(checked.end()))
    return DataLoss("a block does not match its checksum");
  return Block{file.substr(offset, size), checked.back()};
}

// The values of an uncompressed block, if all its lengths stay within it.
absl::StatusOr<std::vector<absl::string_view>> ValuesOf(
    absl::string_view block) {
  const auto malformed = [] { return DataLoss("a block is malformed"); };
  if (block.size() < 8) return malformed();
  const uint64_t restarts = Fixed32At(block.end() - 4);
  if (restarts == 0 || 4 * (restarts + 1) > block.size()) return malformed();
  block.remove_suffix(4 * (restarts + 1));
  if (Fixed32At(block.end()) != 0) return malformed();
  std::vector<absl::string_view> values;
  while (!block.empty()) {
    CodedInputStream entry = StreamOf(block);
    uint32_t shared = 0;
    uint32_t key = 0;
    uint32_t value = 0;
    if (!entry.ReadVarint32(&shared) || !entry.ReadVarint32(&key) ||
        !entry.ReadVarint32(&value))
      return malformed();
    block.remove_prefix(entry.CurrentPosition());
    if (uint64_t{key} + value > block.size()) return malformed();
    values.push_back(block.substr(key, value));
    block.remove_prefix(key + value);
  }
  return values;
}

// The block's bytes, which are put in `storage` if they were compressed.
absl::StatusOr<absl::string_view> Uncompressed(const Block& block,
                                               std::string& storage) {
  if (block.compression == leveldb::kNoCompression) return block.bytes;
  if (block.compression != leveldb::kSnappyCompression)
    return Unimplemented("compression of type ", block.compression,
                         " is not supported");
  size_t size = 0;
  if (!snappy::GetUncompressedLength(block.bytes.data(), block.bytes.size(),
                                     &size) ||
      size > std::min(block.bytes.size() * kMaxSnappyRatio, kMaxFileBytes) ||
      !snappy::Uncompress(block.bytes.data(), block.bytes.size(), &storage))
    return DataLoss("a compressed block is malformed");
  return absl::string_view(storage);
}

// LevelDB allocates and copies as much as a file tells it to, so it is given
// only files whose sizes and checksums hold.
absl::Status CheckBlocks(absl::string_view file) {
  if (file.size() > kMaxFileBytes)
    return DataLoss("it is over the limit of 1 GiB");
  if (file.size() < kFooterBytes || !absl::EndsWith(file, BytesOfValue(kMagic)))
    return DataLoss("it is cut short, or is another kind of file");
  CodedInputStream footer = StreamOf(file.substr(file.size() - kFooterBytes));
  TROUPE_RETURN_IF_ERROR(FindBlock(file, footer).status());  // Unused metadata.
  TROUPE_ASSIGN_OR_RETURN(const Block index, FindBlock(file, footer));
  std::string index_storage;
  TROUPE_ASSIGN_OR_RETURN(const absl::string_view index_bytes,
                          Uncompressed(index, index_storage));
  TROUPE_ASSIGN_OR_RETURN(const auto handles, ValuesOf(index_bytes));
  size_t total = 0;
  for (absl::string_view handle : handles) {
    CodedInputStream stream = StreamOf(handle);
    TROUPE_ASSIGN_OR_RETURN(const Block block, FindBlock(file, stream));
    total += block.bytes.size();
    if (total > file.size()) return DataLoss("its blocks overlap");
    std::string storage;
    TROUPE_ASSIGN_OR_RETURN(const absl::string_view bytes,
                            Uncompressed(block, storage));
    TROUPE_RETURN_IF_ERROR(ValuesOf(bytes).status());
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<SortedTable> ParseSortedTable(absl::string_view file) {
  TROUPE_RETURN_IF_ERROR(CheckBlocks(file));
  MemoryReader reader(file);
  leveldb::Table* opened = nullptr;
  const leveldb::Status status =
      leveldb::Table::Open({}, &reader, file.size(), &opened);
  if (!status.ok()) return DataLoss(status.ToString());
  const std::unique_ptr<leveldb::Table> table(opened);
  const std::unique_ptr<leveldb::Iterator> row(table->NewIterator({}));
  SortedTable rows;
  size_t key_bytes = 0;
  for (row->SeekToFirst(); row->Valid(); row->Next()) {
    key_bytes += row->key().size();
    if (key_bytes > file.size() * kMaxKeyRatio)
      return DataLoss("its keys are impossibly long");
    if (!rows.emplace(row->key().ToString(), row->value().ToString()).second)
      return DataLoss("a key is there twice");
  }
  if (!row->status().ok()) return DataLoss(row->status().ToString());
  return rows;
}

std::string SerializeSortedTable(const SortedTable& table) {
  leveldb::Options options;
  options.compression = leveldb::kNoCompression;
  MemoryWriter writer;
  leveldb::TableBuilder builder(options, &writer);
  for (const auto& [key, value] : table) builder.Add(key, value);
  builder.Finish();  // Only the writer could make it fail.
  return std::move(writer.bytes);
}

}  // namespace troupe
